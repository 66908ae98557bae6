//! Reads files as a script's load would, to find the values that its guesses do not hold for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tideload_base::{ColumnType, FileVersion, Result};
use tideload_formats::convert::{Change, Zone, to_text};
use tideload_formats::{Decoded, Decoder, ReadSpec, Span, Wanted};
use tideload_stores::Stores;

use super::layout::Layout;
use super::script::BoundLoad;

/// A trial ends once it has decoded this much.
const MAX_DECODED_BYTES: usize = 512 << 20;
const MAX_FILES: usize = 200;
/// It keeps this many values of a column that do not fit, and then only ever longer ones.
const MAX_MISFITS: usize = 200;
const MAX_WARNINGS: usize = 10;

#[derive(Default)]
pub(super) struct Trial {
    /// Some values that would be changed or refused, by the index of their column.
    pub misfits: BTreeMap<usize, Vec<String>>,
    rows: usize,
    broken: usize,
    first_fault: Option<String>,
    warnings: BTreeSet<String>,
    decoded_bytes: usize,
    has_seen_all: bool,
}

impl Trial {
    pub(super) fn run(load: &BoundLoad, stores: &Stores, files: &[FileVersion]) -> Result<Self> {
        let mut trial = Self::default();
        for file in files.iter().take(MAX_FILES) {
            let spec = load.bound.complete(load.options.spec(
                &file.location,
                Zone::UTC,
                &mut Vec::new(),
            )?)?;
            trial
                .read(file, spec, stores)
                .map_err(|error| error.at(file.name()))?;
            if trial.is_full() {
                return Ok(trial);
            }
        }
        trial.has_seen_all = files.len() <= MAX_FILES;
        Ok(trial)
    }

    fn is_full(&self) -> bool {
        self.decoded_bytes > MAX_DECODED_BYTES
    }

    fn read(&mut self, file: &FileVersion, mut spec: ReadSpec, stores: &Stores) -> Result<()> {
        // An issue shows only some values, so each field is also read as text.
        let typed = spec.wanted.clone();
        if !spec.is_columnar() {
            spec.wanted.extend(typed.iter().map(|wanted| Wanted {
                field: wanted.field,
                kind: Some(ColumnType::String),
            }));
        }
        let mut decoder = Decoder::new(Arc::new(spec));
        let mut reader = decoder.open(
            stores.at(&file.location)?.open(file, 0..0)?,
            Span::whole(file.size),
        )?;
        while !self.is_full()
            && let Some(batch) = decoder.next(&mut reader)?
        {
            self.add(&batch, &typed)?;
        }
        Ok(())
    }

    fn add(&mut self, batch: &Decoded, typed: &[Wanted]) -> Result<()> {
        self.rows += batch.rows;
        self.decoded_bytes += batch.memory_bytes();
        self.broken += batch.broken.len();
        if let Some(record) = batch.broken.first() {
            self.first_fault
                .get_or_insert_with(|| record.reason.clone());
        }
        self.warnings.extend(batch.notes.iter().cloned());
        for (index, wanted) in typed.iter().enumerate() {
            let as_text = &batch
                .columns
                .get(typed.len() + index)
                .unwrap_or(&batch.columns[index])
                .array;
            for issue in &batch.columns[index].issues {
                if issue.change == Change::CenturyAssumed {
                    continue;
                }
                let text = to_text(&as_text.slice(issue.row, 1), Zone::UTC)?
                    .remove(0)
                    .unwrap_or(issue.value.clone());
                let misfits = self.misfits.entry(wanted.field).or_default();
                if misfits.len() < MAX_MISFITS
                    || misfits.last().is_some_and(|last| text.len() > last.len())
                {
                    misfits.push(text);
                }
            }
        }
        Ok(())
    }

    /// Says what the trial has covered, and what a load would complain of.
    pub(super) fn doubts(&self, layout: &Layout) -> Vec<String> {
        let mut doubts = Vec::new();
        if !self.has_seen_all && !layout.is_typed {
            doubts.push(format!(
                "The types fit the first {} rows. A later value that does not fit is a bad row, \
                 and one with more decimal places is rounded, with a warning.",
                self.rows
            ));
        }
        if let Some(fault) = &self.first_fault {
            doubts.push(format!(
                "{} row(s) are bad, and cancel the load unless max_filter_ratio is set: {fault}",
                self.broken
            ));
        }
        for (column, values) in &self.misfits {
            let column = &layout.columns[*column];
            doubts.push(format!(
                "{} has values that {} cannot hold exactly, such as {:?}.",
                column.name, column.kind, values[0]
            ));
        }
        for warning in self.warnings.iter().take(MAX_WARNINGS) {
            doubts.push(format!("The load will warn: {warning}"));
        }
        doubts
    }
}
