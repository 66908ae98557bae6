//! Merges on write. The owner of a partition folds the rows of each key into one, finds the key's old row, and
//! deletes that by its position, so that any Iceberg reader sees merged rows.

mod fold;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array, make_comparator};
use arrow::compute::{SortOptions, take, take_record_batch};
use arrow::datatypes::Int64Type;
use foldhash::HashMap;
use tideload_base::{ColumnType, FileVersion, Result};
use tideload_formats::convert::{to_text, widen};
use tideload_formats::table::InTable;
use tideload_formats::{Comparison, Decoder, FieldFilter, Origin, ReadSpec, Span, Wanted};
use tideload_planner::{Aggregate, Doris, ExistingFile, KeyModel, TablePlan};
use tideload_routing::PartitionKey;

use super::sorter::{keys_of, sort_keys};
use crate::{Job, StoreOf};

pub(super) struct Merger<'a> {
    job: &'a Job,
    table: usize,
    doris: &'a Doris,
    /// Under `None` are the files of other specs, which every partition looks into.
    existing: HashMap<Option<&'a PartitionKey>, Vec<&'a ExistingFile>>,
    /// The columns that are read of old rows, after the keys.
    compared: Vec<usize>,
    /// By data file, for the partition at hand.
    deleted: BTreeMap<&'a str, Replaced<'a>>,
}

/// The positions of the rows of one file that a load replaces.
pub(super) struct Replaced<'a> {
    pub(super) file: &'a ExistingFile,
    pub(super) rows: Vec<u64>,
}

/// Old rows of one file that have keys of the batch.
struct Matches<'a> {
    file: &'a ExistingFile,
    /// The group that has the key, and the row's position in the file.
    rows: Vec<(usize, u64)>,
    /// One for each of [`Merger::compared`].
    columns: Vec<ArrayRef>,
}

impl<'a> Merger<'a> {
    /// `None` for a table without keys.
    pub(super) fn new(job: &'a Job, table: usize) -> Result<Option<Self>> {
        let plan = &job.plan.tables[table];
        let Some(doris) = plan.table.keyed().filter(|_| plan.merges()) else {
            return Ok(None);
        };
        let mut existing: HashMap<_, Vec<_>> = HashMap::default();
        plan.existing.iter().for_each(|file| {
            existing
                .entry(file.partition.as_ref())
                .or_default()
                .push(file)
        });
        let folded = doris
            .aggregates
            .iter()
            .filter(|(_, aggregate)| **aggregate != Aggregate::Replace)
            .map(|(name, _)| name);
        let compared = doris
            .sequence
            .iter()
            .chain(folded)
            .map(|name| plan.table.require(name))
            .collect::<Result<_>>()?;
        Ok(Some(Self {
            job,
            table,
            doris,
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
        let (keys, rows) = (keys_of(&self.plan().table, batch)?, batch.num_rows());
        let starts: Vec<usize> = (0..rows)
            .filter(|row| *row == 0 || keys.row(row - 1) != keys.row(*row))
            .chain([rows])
            .collect();
        let groups: Vec<Range<usize>> = starts.windows(2).map(|pair| pair[0]..pair[1]).collect();
        let files: Vec<&ExistingFile> = [Some(partition), None]
            .iter()
            .filter_map(|key| self.existing.get(key))
            .flatten()
            .copied()
            .collect();
        let mut matches = Vec::new();
        if !files.is_empty() {
            let by_key = groups
                .iter()
                .enumerate()
                .map(|(group, rows)| (keys.row(rows.start).data(), group))
                .collect();
            for file in files.into_iter().take_while(|_| !self.job.is_stopped()) {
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

    /// The greatest sequence wins, and then the latest row.
    fn choose(
        &mut self,
        batch: &RecordBatch,
        groups: &[Range<usize>],
        matches: &[Matches<'a>],
    ) -> Result<RecordBatch> {
        let [.., positions, is_delete] = batch.columns() else {
            unreachable!("transform adds both")
        };
        let (positions, is_delete) = (
            positions.as_primitive::<Int64Type>().values(),
            is_delete.as_boolean(),
        );
        let sequence = self
            .compared
            .first()
            .map(|column| widen(batch.column(*column)))
            .transpose()?;
        let against = |other: Option<&ArrayRef>| {
            sequence
                .as_ref()
                .zip(other)
                .map(|(own, other)| make_comparator(own, other, SortOptions::default()))
                .transpose()
        };
        let among = against(sequence.as_ref())?;
        let order = |one: &usize, other: &usize| {
            among
                .as_ref()
                .map_or(std::cmp::Ordering::Equal, |compare| compare(*one, *other))
                .then(positions[*one].cmp(&positions[*other]))
        };
        let winners: Vec<usize> = groups
            .iter()
            .filter_map(|rows| rows.clone().max_by(order))
            .collect();
        let mut is_written: Vec<bool> = winners.iter().map(|row| !is_delete.value(*row)).collect();
        for found in matches {
            let compare = against(found.columns.first())?;
            for (old, &(group, position)) in found.rows.iter().enumerate() {
                match compare
                    .as_ref()
                    .is_some_and(|compare| compare(winners[group], old).is_lt())
                {
                    true => is_written[group] = false,
                    false => self.delete(found.file, position),
                }
            }
        }
        let written: Vec<u32> = winners
            .into_iter()
            .zip(is_written)
            .filter(|(_, is_written)| *is_written)
            .map(|(row, _)| row as u32)
            .collect();
        Ok(if written.len() == batch.num_rows() {
            batch.clone()
        } else {
            take_record_batch(batch, &UInt32Array::from(written))?
        })
    }

    /// Reads the keys of an old file, skipping the row groups that lie outside the batch's range of the first.
    fn find(
        &self,
        file: &'a ExistingFile,
        batch: &RecordBatch,
        by_key: &HashMap<&[u8], usize>,
        matches: &mut Vec<Matches<'a>>,
    ) -> Result<()> {
        let (plan, zone) = (self.plan(), self.job.plan.clock.zone);
        let (table, order) = (&plan.table, &plan.table.order);
        let wanted = |field: usize| Wanted {
            field,
            kind: Some(ColumnType::exactly(&table.columns[field].kind.arrow_type())),
        };
        let mut spec = ReadSpec {
            fields: plan.fields.clone(),
            ..ReadSpec::new(file.format.clone(), zone)
        };
        spec.wanted = order
            .iter()
            .map(|key| key.field.column)
            .chain(self.compared.iter().copied())
            .map(wanted)
            .collect();
        let (field, first) = (order[0].field.column, batch.column(order[0].field.column));
        for (row, comparison) in [
            (0, Comparison::GreaterOrEqual),
            (batch.num_rows() - 1, Comparison::LessOrEqual),
        ] {
            // Bounds say nothing of NULL.
            let literal = to_text(&first.slice(row, 1), zone)?
                .remove(0)
                .filter(|_| first.logical_null_count() == 0);
            let (is_number, converted_to) =
                (table.columns[field].kind.is_number(), wanted(field).kind);
            spec.filters.extend(literal.map(|literal| FieldFilter {
                field,
                comparison,
                literal,
                is_number,
                converted_to,
            }));
        }
        let open = |file: &FileVersion| self.job.host.open(StoreOf::Table(self.table), file, 0..0);
        let in_table = InTable {
            location: &file.file.location,
            entry: &file.entry,
            open: &open,
        };
        let spec = Arc::new(spec);
        let mut decoder = Decoder::new(spec.clone());
        let mut reader =
            decoder.open_in_table(open(&file.file)?, Span::whole(file.file.size), in_table)?;
        while let Some(decoded) = decoder.next(&mut reader)? {
            let (Origin::Rows(positions), 1..) = (&decoded.origin, decoded.rows) else {
                continue;
            };
            decoded.require_exact(&spec)?;
            let (key_columns, compared) = decoded.columns.split_at(order.len());
            let keys = sort_keys(
                order,
                key_columns
                    .iter()
                    .map(|column| widen(&column.array))
                    .collect::<Result<_>>()?,
            )?;
            let mut rows = Vec::new();
            let mut picked = Vec::new();
            for (row, key) in keys.iter().enumerate() {
                if let Some(group) = by_key.get(key.data()) {
                    rows.push((*group, positions.of(row)));
                    picked.push(row as u32);
                }
            }
            let picked = UInt32Array::from(picked);
            let columns = compared
                .iter()
                .map(|column| widen(&take(&column.array, &picked, None)?))
                .collect::<Result<_>>()?;
            matches.extend((!rows.is_empty()).then_some(Matches {
                file,
                rows,
                columns,
            }));
        }
        Ok(())
    }

    fn delete(&mut self, file: &'a ExistingFile, position: u64) {
        let replaced = self
            .deleted
            .entry(&file.file.location)
            .or_insert_with(|| Replaced {
                file,
                rows: Vec::new(),
            });
        replaced.rows.push(position);
    }

    /// The rows that the partition's batches have replaced, by data file.
    pub(super) fn take_deletes(&mut self) -> Vec<Replaced<'a>> {
        self.deleted
            .values_mut()
            .for_each(|replaced| replaced.rows.sort_unstable());
        std::mem::take(&mut self.deleted).into_values().collect()
    }
}
