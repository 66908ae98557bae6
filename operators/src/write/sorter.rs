//! Sorts the rows of a partition, however many: what does not fit in memory is sorted in runs, spilled, and merged.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, Decimal128Array, RecordBatch, UInt32Array};
use arrow::compute::SortOptions;
use arrow::row::{RowConverter, Rows, SortField};
use tideload_base::Result;
use tideload_formats::convert::widen;
use tideload_planner::{SortKey, Table};
use tideload_routing::{Partitioner, Transform, Value, take_rows};

use super::keyed::consolidate;
use crate::buffers::{Amount, Partition, Piece, SpillFile, StoredBatch};
use crate::gather::{gather, size_of_batch, whole};
use crate::job::{Job, Resources};
use crate::shell::Cancel;

const MAX_SORTED_BYTES: usize = 512 << 20;
/// Rows are taken for a sort in this many steps, since coded text grows when it is gathered.
const STEPS: usize = 32;

/// The batches of a sorted run that are on the disk, in order.
type Spilled = VecDeque<Arc<StoredBatch>>;

pub(super) struct Sorter<'a> {
    table: &'a Table,
    /// The bytes that are sorted at once.
    limit: usize,
    /// The whole partition, if it fits in memory.
    only: Option<RecordBatch>,
    runs: Vec<SortedRun>,
}

/// Sorted rows on the disk, whose next batch is in memory.
struct SortedRun {
    batch: RecordBatch,
    keys: Rows,
    /// How many rows of `batch` have been given out.
    taken: usize,
    rest: Spilled,
}

fn as_bytes(value: &Value) -> Option<&[u8]> {
    match value {
        Value::Bytes(bytes) => Some(bytes),
        _ => None,
    }
}

fn as_number(value: &Value) -> Option<i128> {
    match *value {
        Value::Int(number) => Some(number.into()),
        Value::Wide(number) => Some(number),
        _ => None,
    }
}

/// The values that one key of a sort order compares.
fn transformed(table: &Table, key: &SortKey, batch: &RecordBatch) -> Result<ArrayRef> {
    let column = batch.column(key.field.column);
    if key.field.transform == Transform::Identity {
        return widen(column);
    }
    let mut partitioner = Partitioner::new(&[table.as_run(&key.field)]);
    let numbers = partitioner.assign(batch)?;
    let values = numbers
        .iter()
        .map(|number| &partitioner.keys()[*number as usize].0[0]);
    let is_text =
        matches!(key.field.transform, Transform::Truncate(_)) && !column.data_type().is_numeric();
    if is_text {
        Ok(Arc::new(values.map(as_bytes).collect::<BinaryArray>()))
    } else {
        Ok(Arc::new(values.map(as_number).collect::<Decimal128Array>()))
    }
}

/// Each row's sort key, as bytes that compare as it does. `columns` has one array for each key.
pub(super) fn sort_keys(order: &[SortKey], columns: Vec<ArrayRef>) -> Result<Rows> {
    let mut fields = Vec::new();
    for (key, column) in order.iter().zip(&columns) {
        let options = SortOptions::new(key.is_descending, key.are_nulls_first);
        fields.push(SortField::new_with_options(
            column.data_type().clone(),
            options,
        ));
    }
    Ok(RowConverter::new(fields)?.convert_columns(&columns)?)
}

/// The sort keys of rows that have the table's columns.
pub(super) fn keys_of(table: &Table, batch: &RecordBatch) -> Result<Rows> {
    let mut columns = Vec::new();
    for key in &table.order {
        columns.push(transformed(table, key, batch)?);
    }
    sort_keys(&table.order, columns)
}

fn sort(table: &Table, batch: RecordBatch) -> Result<RecordBatch> {
    let keys = keys_of(table, &batch)?;
    if keys.iter().is_sorted() {
        return Ok(batch);
    }
    let rows = sorted_rows(&keys);
    let mut columns = Vec::with_capacity(batch.num_columns());
    for column in batch.columns() {
        columns.push(take_rows(column, &rows)?);
    }
    Ok(RecordBatch::try_new(batch.schema(), columns)?)
}

/// The rows in the order of their keys. Rows with equal keys keep their order.
fn sorted_rows(keys: &Rows) -> UInt32Array {
    // The first bytes of a key and its row make one number, which sorts without a call or a pointer.
    const HEAD_BYTES: usize = 12;
    let mut entries = Vec::with_capacity(keys.num_rows());
    let mut has_long_keys = false;
    for (row, key) in (0u32..).zip(keys) {
        let key = key.data();
        let head = &key[..key.len().min(HEAD_BYTES)];
        let mut bytes = [0; 16];
        bytes[..head.len()].copy_from_slice(head);
        entries.push(u128::from_be_bytes(bytes) | u128::from(row));
        has_long_keys |= key.len() > HEAD_BYTES;
    }
    entries.sort_unstable();
    if has_long_keys {
        for alike in entries.chunk_by_mut(|one, next| one >> 32 == next >> 32) {
            alike.sort_by_key(|entry| keys.row(*entry as u32 as usize));
        }
    }
    UInt32Array::from_iter_values(entries.into_iter().map(|entry| entry as u32))
}

/// The bytes that are sorted at once. A batch is in memory three times while it is sorted.
pub(super) fn sorted_bytes(resources: &Resources) -> usize {
    (resources.memory() / 8).min(MAX_SORTED_BYTES)
}

/// Takes the oldest rows of a partition, which must have some, up to about `limit` bytes. Returns them sorted.
pub(super) fn take_sorted(
    table: &Table,
    partition: &mut Partition,
    limit: usize,
) -> Result<RecordBatch> {
    let step = Amount {
        bytes: limit.div_ceil(STEPS),
        ..Amount::ALL
    };
    let mut pieces = Vec::new();
    let mut bytes = 0;
    while bytes < limit && !partition.is_empty() {
        for piece in partition.take(step) {
            bytes += piece.plain_bytes()?;
            pieces.push(piece);
        }
    }
    let unsorted = gather(&Piece::slices(&pieces)?)?;
    drop(pieces);
    sort(table, unsorted)
}

/// Writes sorted rows to the disk, in pieces of about `piece_bytes`.
fn spill(
    table: &Table,
    mut batch: RecordBatch,
    file: &Arc<SpillFile>,
    piece_bytes: usize,
) -> Result<Spilled> {
    // The rows of a key stay together, if they are to be merged. So they must be few.
    let is_keyed = table.keyed().is_some();
    if is_keyed {
        batch = consolidate(table, batch)?;
    }
    let rows = batch.num_rows();
    let piece_rows = (rows * piece_bytes / size_of_batch(&batch)).max(1);
    let keys = keys_of(table, &batch)?;
    let mut batches = VecDeque::new();
    let mut start = 0;
    while start < rows {
        let mut end = rows.min(start + piece_rows);
        while end < rows && is_keyed && keys.row(end - 1) == keys.row(end) {
            end += 1;
        }
        batches.push_back(StoredBatch::spilled(
            &batch.slice(start, end - start),
            file,
        )?);
        start = end;
    }
    Ok(batches)
}

impl SortedRun {
    /// `None` if there are no batches.
    fn start(table: &Table, mut batches: Spilled) -> Result<Option<Self>> {
        let Some(first) = batches.pop_front() else {
            return Ok(None);
        };
        let batch = first.batch()?.clone();
        let keys = keys_of(table, &batch)?;
        Ok(Some(Self {
            batch,
            keys,
            taken: 0,
            rest: batches,
        }))
    }

    /// Takes the rows in memory whose keys are at most `mark`.
    fn take_up_to(&mut self, mark: &[u8]) -> RecordBatch {
        let start = self.taken;
        while self.taken < self.batch.num_rows() && self.keys.row(self.taken).data() <= mark {
            self.taken += 1;
        }
        self.batch.slice(start, self.taken - start)
    }
}

impl<'a> Sorter<'a> {
    /// Takes all the rows of the partition.
    pub(super) fn new(
        job: &'a Job,
        table: usize,
        partition: &mut Partition,
        cancel: &Cancel,
    ) -> Result<Self> {
        let table = &job.plan.tables[table].table;
        let resources = &job.resources;
        let limit = sorted_bytes(resources);
        let mut sorter = Self {
            table,
            limit,
            only: None,
            runs: Vec::new(),
        };
        if partition.is_empty() {
            return Ok(sorter);
        }
        let first = take_sorted(table, partition, limit)?;
        if partition.is_empty() {
            sorter.only = Some(first);
            return Ok(sorter);
        }

        let file = SpillFile::create(&resources.scratch)?;
        let piece_bytes = resources.spill_batch_bytes();
        let mut runs = VecDeque::from([spill(table, first, &file, piece_bytes)?]);
        while !partition.is_empty() && !cancel.is_raised() {
            let batch = take_sorted(table, partition, limit)?;
            runs.push_back(spill(table, batch, &file, piece_bytes)?);
        }
        // A merge has a batch of each run in memory, so too many runs are merged in several passes.
        let most_runs = (limit / piece_bytes).max(8);
        while runs.len() > most_runs && !cancel.is_raised() {
            let count = most_runs.min(runs.len() - most_runs + 1);
            sorter.start(runs.drain(..count))?;
            let mut merged = Spilled::new();
            while !cancel.is_raised()
                && let Some(batch) = sorter.next()?
            {
                merged.extend(spill(table, batch, &file, piece_bytes)?);
            }
            runs.push_back(merged);
        }
        if !cancel.is_raised() {
            sorter.start(runs.into_iter())?;
        }
        Ok(sorter)
    }

    /// Starts to merge these runs.
    fn start(&mut self, runs: impl Iterator<Item = Spilled>) -> Result<()> {
        for run in runs {
            self.runs.extend(SortedRun::start(self.table, run)?);
        }
        Ok(())
    }

    /// The least of the last keys that the runs have in memory. No row on the disk sorts before it.
    fn mark(&self) -> Option<Vec<u8>> {
        let last_keys = self
            .runs
            .iter()
            .filter_map(|run| run.keys.iter().next_back());
        last_keys.min().map(|key| key.data().to_vec())
    }

    /// The next rows, in order. In a keyed table, no key is in two batches.
    pub(super) fn next(&mut self) -> Result<Option<RecordBatch>> {
        let mut parts = Vec::new();
        let mut bytes = 0;
        while bytes < self.limit
            && let Some(mark) = self.mark()
        {
            for mut run in std::mem::take(&mut self.runs) {
                let part = run.take_up_to(&mark);
                if part.num_rows() > 0 {
                    bytes += size_of_batch(&part);
                    parts.push(part);
                }
                if run.taken < run.batch.num_rows() {
                    self.runs.push(run);
                } else if let Some(rest) = SortedRun::start(self.table, run.rest)? {
                    self.runs.push(rest);
                }
            }
        }
        if parts.is_empty() {
            return Ok(self.only.take());
        }
        let slices: Vec<_> = parts.iter().map(whole).collect();
        sort(self.table, gather(&slices)?).map(Some)
    }
}
