//! What became of the rows of an epoch.

use std::collections::BTreeMap;
use std::time::Instant;

use serde::{Deserialize, Serialize};
use tideload_base::Result;
use tideload_formats::convert::Change;
use tideload_formats::encode::Slice;
use tideload_planner::{Position, Table};
use tideload_routing::exchange::Bounds;

use crate::Measures;
use crate::checksum::checksum;

/// A load keeps this many of its rejected rows: the first, in source order.
pub const MAX_REJECTS: usize = 1000;
const MAX_NOTES: usize = 50;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Reject {
    pub input: usize,
    /// The line of a text file, or the row of anything else. From 1.
    pub line: u64,
    pub is_text: bool,
    pub column: Option<String>,
    pub reason: String,
    /// The start of the row.
    pub raw: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Changed {
    pub count: u64,
    pub example: String,
}

/// A sealed epoch stores it as JSON: a field may be added, and never renamed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Tally {
    pub loaded: u64,
    pub filtered: u64,
    pub unselected: u64,
    pub rejects: Vec<Reject>,
    /// Values of loaded rows that are not as the source had them, by column.
    pub changes: BTreeMap<String, BTreeMap<Change, Changed>>,
    /// Each with the first input that it is about.
    pub notes: BTreeMap<String, usize>,
    /// The end of the last split.
    pub end: Position,
    pub bytes_between_workers: u64,
    pub bytes_between_processes: u64,
    pub spilled_bytes: u64,
    /// By worker.
    pub rows_encoded: BTreeMap<usize, u64>,
    /// Of the rows that were discarded.
    pub checksum: u64,
    /// From a worker's first rows of the epoch until its files are durable, on the slowest worker.
    pub micros: u64,
    pub measures: Measures,
    /// Of one epoch, without its files.
    pub bounds: Bounds,
    pub lacks_bounds: bool,
    /// Until commit has them: the bytes that one worker read of each partition, by its digest.
    pub(crate) reads: Vec<(u64, u64)>,
    #[serde(skip)]
    pub(crate) opened: Option<Instant>,
}

impl Tally {
    pub(crate) fn note(&mut self, note: String, input: usize) {
        if self.notes.len() < MAX_NOTES || self.notes.contains_key(&note) {
            let first = self.notes.entry(note).or_insert(input);
            *first = input.min(*first);
        }
    }

    pub(crate) fn count_change(&mut self, column: &str, change: Change, count: u64, example: &str) {
        let changes = self.changes.entry(column.to_owned()).or_default();
        let changed = changes.entry(change).or_default();
        changed.count += count;
        // A decoder keeps the text of only its first few harmless changes.
        if changed.example.is_empty() {
            example.clone_into(&mut changed.example);
        }
    }

    pub(crate) fn add_rejects(&mut self, rejects: Vec<Reject>) {
        if !rejects.is_empty() {
            self.rejects.extend(rejects);
            self.rejects.sort();
            self.rejects.truncate(MAX_REJECTS);
        }
    }

    pub(crate) fn add_to_checksum(&mut self, rows: Slice, table: &Table) -> Result<()> {
        self.checksum = self
            .checksum
            .wrapping_add(checksum(rows, table.columns.len())?);
        Ok(())
    }

    pub fn merge(&mut self, other: Self) {
        self.loaded += other.loaded;
        self.filtered += other.filtered;
        self.unselected += other.unselected;
        self.add_rejects(other.rejects);
        for (column, changes) in other.changes {
            changes.into_iter().for_each(|(change, more)| {
                self.count_change(&column, change, more.count, &more.example)
            });
        }
        other
            .notes
            .into_iter()
            .for_each(|(note, input)| self.note(note, input));
        self.end = self.end.max(other.end);
        self.bytes_between_workers += other.bytes_between_workers;
        self.bytes_between_processes += other.bytes_between_processes;
        self.spilled_bytes += other.spilled_bytes;
        self.checksum = self.checksum.wrapping_add(other.checksum);
        self.micros = self.micros.max(other.micros);
        self.measures.merge(other.measures);
        self.lacks_bounds |= other.lacks_bounds;
        other
            .rows_encoded
            .into_iter()
            .for_each(|(worker, rows)| *self.rows_encoded.entry(worker).or_default() += rows);
    }
}
