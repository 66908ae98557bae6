//! Merges on write. The owner of a partition folds the rows of each key into one, finds the key's old row, and
//! deletes that by its position, so that any Iceberg reader sees merged rows.

mod bounds;
mod consolidate;
mod fold;
mod partial;

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, DynComparator, RecordBatch, UInt32Array, make_comparator,
};
use arrow::compute::{SortOptions, take, take_record_batch};
use arrow::datatypes::Int64Type;
use arrow::row::Rows;
use foldhash::HashMap;
use tideload_base::{ColumnType, FileVersion, Result};
use tideload_formats::convert::{Zone, to_text, widen};
use tideload_formats::table::{InTable, vector};
use tideload_formats::{
    BatchLimit, Comparison, Decoder, FieldFilter, Origin, ReadSpec, Span, Wanted,
};
use tideload_planner::{Aggregate, Doris, ExistingFile, KeyModel, Table, TablePlan};
use tideload_routing::PartitionKey;

use self::bounds::KeyValues;
pub(super) use self::consolidate::{consolidate, has_hot_keys};
use super::sorter::{keys_of, sort_keys};
use crate::job::{Job, StoreOf};
use crate::shell::Cancel;

pub(super) struct Merger<'a> {
    job: &'a Job,
    table: usize,
    doris: &'a Doris,
    cancel: &'a Cancel,
    /// The table's files by partition. Under `None` are those of other specs, which every partition looks into.
    existing: HashMap<Option<&'a PartitionKey>, Vec<&'a ExistingFile>>,
    /// The columns that are read of old rows, after the keys.
    compared: Vec<usize>,
    /// The rows that the partition at hand has replaced, by data file.
    deleted: BTreeMap<&'a str, Replaced<'a>>,
}

/// The positions of the rows of one file that a load replaces.
pub(super) struct Replaced<'a> {
    pub(super) file: &'a ExistingFile,
    pub(super) rows: vector::Rows,
}

/// Old rows of one file that have keys of the batch.
struct Matches<'a> {
    file: &'a ExistingFile,
    /// For each old row: the group of new rows that has its key, and its position in the file.
    rows: Vec<(usize, u64)>,
    /// One array for each of [`Merger::compared`].
    columns: Vec<ArrayRef>,
}

/// The ranges of rows that have equal keys. The keys are sorted.
fn groups_of(keys: &Rows) -> Vec<Range<usize>> {
    let mut groups: Vec<Range<usize>> = Vec::new();
    for row in 0..keys.num_rows() {
        match groups.last_mut() {
            Some(group) if keys.row(row - 1) == keys.row(row) => group.end = row + 1,
            _ => groups.push(row..row + 1),
        }
    }
    groups
}

/// Returns the key of a row, as a message shows it.
fn key_text(table: &Table, batch: &RecordBatch, row: usize) -> Result<String> {
    let mut parts = Vec::new();
    for key in &table.order {
        let value = batch.column(key.field.column).slice(row, 1);
        let text = to_text(&value, Zone::UTC)?.remove(0);
        parts.push(text.unwrap_or("NULL".into()));
    }
    Ok(parts.join(", "))
}

/// Compares two arrays of the sequence column, if the table has one.
fn compare_sequences(
    one: Option<&ArrayRef>,
    other: Option<&ArrayRef>,
) -> Result<Option<DynComparator>> {
    match (one, other) {
        (Some(one), Some(other)) => Ok(Some(make_comparator(one, other, SortOptions::default())?)),
        _ => Ok(None),
    }
}

impl<'a> Merger<'a> {
    /// `None` for a table whose rows are not merged. `files` are those that may hold the keys that will come.
    pub(super) fn new(
        job: &'a Job,
        table: usize,
        files: &'a [ExistingFile],
        cancel: &'a Cancel,
    ) -> Result<Option<Self>> {
        let plan = &job.plan.tables[table];
        let Some(doris) = plan.table.keyed() else {
            return Ok(None);
        };
        if !plan.merges() {
            return Ok(None);
        }
        let mut existing: HashMap<_, Vec<_>> = HashMap::default();
        for file in files {
            existing
                .entry(file.partition.as_ref())
                .or_default()
                .push(file);
        }
        let mut compared = Vec::new();
        if let Some(name) = &doris.sequence {
            compared.push(plan.table.require(name)?);
        }
        for (name, aggregate) in &doris.aggregates {
            if *aggregate != Aggregate::Replace {
                compared.push(plan.table.require(name)?);
            }
        }
        compared.extend(&plan.partial.kept);
        Ok(Some(Self {
            job,
            table,
            doris,
            cancel,
            existing,
            compared,
            deleted: BTreeMap::new(),
        }))
    }

    fn plan(&self) -> &'a TablePlan {
        &self.job.plan.tables[self.table]
    }

    /// The rows to write. `batch` is sorted by key, and has all the load's rows of each key in it.
    pub(super) fn merge(
        &mut self,
        partition: &PartitionKey,
        batch: &RecordBatch,
    ) -> Result<RecordBatch> {
        let keys = keys_of(&self.plan().table, batch)?;
        let groups = groups_of(&keys);
        let mut files: Vec<&ExistingFile> = Vec::new();
        let mut key_values = KeyValues::of(&self.plan().table, batch);
        for key in [Some(partition), None] {
            for file in self.existing.get(&key).into_iter().flatten() {
                if key_values.may_be_in(file)? {
                    files.push(file);
                }
            }
        }
        let mut matches = Vec::new();
        if !files.is_empty() {
            let by_key = groups
                .iter()
                .enumerate()
                .map(|(group, rows)| (keys.row(rows.start).data(), group))
                .collect();
            for file in files {
                if self.cancel.is_raised() {
                    break;
                }
                self.find(file, batch, &by_key, &mut matches)
                    .map_err(|error| error.at(file.file.name()))?;
            }
        }
        if self.doris.model == KeyModel::Unique {
            return self.choose(batch, &groups, &matches);
        }
        for found in &matches {
            for (_, position) in &found.rows {
                self.delete(found.file, *position);
            }
        }
        fold::fold(&self.plan().table, batch, &groups, &matches, &self.compared)
    }

    /// Keeps one row of each key. The greatest sequence wins, and then the latest row.
    fn choose(
        &mut self,
        batch: &RecordBatch,
        groups: &[Range<usize>],
        matches: &[Matches<'a>],
    ) -> Result<RecordBatch> {
        let [.., places, is_delete] = batch.columns() else {
            unreachable!("transform adds both")
        };
        let places = places.as_primitive::<Int64Type>().values();
        let is_delete = is_delete.as_boolean();
        let mut sequence = None;
        if self.doris.sequence.is_some() {
            sequence = Some(widen(batch.column(self.compared[0]))?);
        }

        let among_new = compare_sequences(sequence.as_ref(), sequence.as_ref())?;
        let order = |one: &usize, other: &usize| {
            let by_sequence = among_new
                .as_ref()
                .map_or(Ordering::Equal, |compare| compare(*one, *other));
            by_sequence.then(places[*one].cmp(&places[*other]))
        };
        let winners: Vec<usize> = groups
            .iter()
            .filter_map(|rows| rows.clone().max_by(order))
            .collect();

        let mut is_written: Vec<bool> = winners.iter().map(|row| !is_delete.value(*row)).collect();
        // For each key, this is the match that has its old row, and that row.
        let mut old_rows = vec![None; winners.len()];
        for (at, found) in matches.iter().enumerate() {
            let against_old = compare_sequences(sequence.as_ref(), found.columns.first())?;
            for (old, &(group, position)) in found.rows.iter().enumerate() {
                if against_old
                    .as_ref()
                    .is_some_and(|compare| compare(winners[group], old).is_lt())
                {
                    is_written[group] = false;
                } else {
                    self.delete(found.file, position);
                    old_rows[group] = Some((at, old));
                }
            }
        }

        let mut written = Vec::with_capacity(winners.len());
        let mut replaced = Vec::with_capacity(winners.len());
        for (group, row) in winners.into_iter().enumerate() {
            if is_written[group] {
                written.push(row as u32);
                replaced.push(old_rows[group]);
            }
        }
        let rows = if written.len() == batch.num_rows() {
            batch.clone()
        } else {
            take_record_batch(batch, &UInt32Array::from(written))?
        };
        partial::keep_old_values(self.plan(), rows, &replaced, matches)
    }

    /// How an old file's keys are read. Row groups outside the batch's range of the first key are skipped.
    fn spec_for(&self, file: &ExistingFile, batch: &RecordBatch) -> Result<ReadSpec> {
        let plan = self.plan();
        let table = &plan.table;
        let zone = self.job.plan.clock.zone;
        let kind_of = |column: usize| {
            Some(ColumnType::exactly(
                &table.columns[column].kind.arrow_type(),
            ))
        };

        let mut spec = ReadSpec::new(file.format.clone(), zone);
        spec.limit = BatchLimit::within(self.job.resources.memory());
        spec.fields = plan.fields.clone();
        for field in table
            .order
            .iter()
            .map(|key| key.field.column)
            .chain(self.compared.iter().copied())
        {
            spec.wanted.push(Wanted {
                field,
                kind: kind_of(field),
            });
        }

        let field = table.order[0].field.column;
        let first_key = batch.column(field);
        // Bounds say nothing of NULL.
        if first_key.logical_null_count() > 0 {
            return Ok(spec);
        }
        for (row, comparison) in [
            (0, Comparison::GreaterOrEqual),
            (batch.num_rows() - 1, Comparison::LessOrEqual),
        ] {
            if let Some(literal) = to_text(&first_key.slice(row, 1), zone)?.remove(0) {
                let is_number = table.columns[field].kind.is_number();
                spec.filters.push(FieldFilter {
                    field,
                    comparison,
                    literal,
                    is_number,
                    converted_to: kind_of(field),
                });
            }
        }
        Ok(spec)
    }

    /// Adds the rows of an old file whose keys are in `by_key` to `matches`.
    fn find(
        &self,
        file: &'a ExistingFile,
        batch: &RecordBatch,
        by_key: &HashMap<&[u8], usize>,
        matches: &mut Vec<Matches<'a>>,
    ) -> Result<()> {
        let order = &self.plan().table.order;
        let spec = Arc::new(self.spec_for(file, batch)?);
        let open = |file: &FileVersion| self.job.host.open(StoreOf::Table(self.table), file, 0..0);
        let in_table = InTable {
            location: &file.file.location,
            entry: &file.entry,
            open: &open,
        };
        let mut decoder = Decoder::new(spec.clone());
        let mut reader =
            decoder.open_in_table(open(&file.file)?, Span::whole(file.file.size), in_table)?;
        while let Some(decoded) = decoder.next(&mut reader)? {
            let Origin::Rows(positions) = &decoded.origin else {
                continue;
            };
            if decoded.rows == 0 {
                continue;
            }
            decoded.require_exact(&spec)?;
            let (key_columns, compared) = decoded.columns.split_at(order.len());
            let key_columns = key_columns
                .iter()
                .map(|column| widen(&column.array))
                .collect::<Result<_>>()?;
            let mut rows = Vec::new();
            let mut picked = Vec::new();
            for (row, key) in sort_keys(order, key_columns)?.iter().enumerate() {
                if let Some(group) = by_key.get(key.data()) {
                    rows.push((*group, positions.of(row)));
                    picked.push(row as u32);
                }
            }
            if rows.is_empty() {
                continue;
            }
            let picked = UInt32Array::from(picked);
            let mut columns = Vec::new();
            for column in compared {
                columns.push(widen(&take(&column.array, &picked, None)?)?);
            }
            matches.push(Matches {
                file,
                rows,
                columns,
            });
        }
        Ok(())
    }

    fn delete(&mut self, file: &'a ExistingFile, position: u64) {
        let replaced = self
            .deleted
            .entry(&file.file.location)
            .or_insert_with(|| Replaced {
                file,
                rows: vector::Rows::new(),
            });
        replaced.rows.insert(position);
    }

    /// Takes the rows that the partition's batches have replaced, by data file.
    pub(super) fn take_deletes(&mut self) -> Vec<Replaced<'a>> {
        let mut deletes: Vec<Replaced> = std::mem::take(&mut self.deleted).into_values().collect();
        // The files lie in one list. Its order is the same in every run, and their names are not.
        deletes.sort_by_key(|replaced| std::ptr::from_ref(replaced.file));
        deletes
    }
}
