//! Sorts the rows of a partition, however many: what does not fit in memory is sorted in runs, spilled, and merged.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, Decimal128Array, RecordBatch, UInt32Array};
use arrow::compute::{SortOptions, take_record_batch};
use arrow::row::{RowConverter, Rows, SortField};
use tideload_base::Result;
use tideload_formats::convert::widen;
use tideload_planner::{SortKey, Table};
use tideload_routing::{Partitioner, Transform, Value};

use crate::Job;
use crate::buffers::{Amount, Held, Partition, Piece, SpillFile};
use crate::gather::{gather, size_of_batch, whole};

pub(super) struct Sorter<'a> {
    table: &'a Table,
    /// Of a batch that is given out.
    limit: usize,
    /// The whole partition, if it fits.
    only: Option<RecordBatch>,
    runs: Vec<Run>,
}

struct Run {
    batch: RecordBatch,
    keys: Rows,
    /// Rows of `batch` that have been given out.
    taken: usize,
    rest: VecDeque<Rc<Held>>,
}

fn transformed(table: &Table, key: &SortKey, batch: &RecordBatch) -> Result<ArrayRef> {
    if key.field.transform == Transform::Identity {
        return widen(batch.column(key.field.column));
    }
    let mut partitioner = Partitioner::new(&[table.as_run(&key.field)]);
    let numbers = partitioner.assign(batch)?;
    let values = numbers
        .iter()
        .map(|number| &partitioner.keys()[*number as usize].0[0]);
    let is_text = matches!(key.field.transform, Transform::Truncate(_))
        && !batch.column(key.field.column).data_type().is_numeric();
    let number = |value: &Value| match *value {
        Value::Int(value) => Some(value.into()),
        Value::Wide(value) => Some(value),
        _ => None,
    };
    Ok(match is_text {
        true => Arc::new(
            values
                .map(|value| {
                    if let Value::Bytes(bytes) = value {
                        Some(bytes)
                    } else {
                        None
                    }
                })
                .collect::<BinaryArray>(),
        ),
        false => Arc::new(values.map(number).collect::<Decimal128Array>()),
    })
}

/// Each row's sort key, as bytes that compare as it does.
pub(super) fn sort_keys(order: &[SortKey], columns: Vec<ArrayRef>) -> Result<Rows> {
    let field = |(key, array): (&SortKey, &ArrayRef)| {
        SortField::new_with_options(
            array.data_type().clone(),
            SortOptions::new(key.is_descending, key.are_nulls_first),
        )
    };
    Ok(
        RowConverter::new(order.iter().zip(&columns).map(field).collect())?
            .convert_columns(&columns)?,
    )
}

pub(super) fn keys_of(table: &Table, batch: &RecordBatch) -> Result<Rows> {
    sort_keys(
        &table.order,
        table
            .order
            .iter()
            .map(|key| transformed(table, key, batch))
            .collect::<Result<_>>()?,
    )
}

fn sort(table: &Table, batch: RecordBatch) -> Result<RecordBatch> {
    let keys = keys_of(table, &batch)?;
    if keys.iter().is_sorted() {
        return Ok(batch);
    }
    let mut order: Vec<(&[u8], u32)> = keys.iter().map(|key| key.data()).zip(0..).collect();
    order.sort_by_key(|(key, _)| *key);
    Ok(take_record_batch(
        &batch,
        &UInt32Array::from_iter_values(order.into_iter().map(|(_, row)| row)),
    )?)
}

impl Run {
    fn start(table: &Table, mut batches: VecDeque<Rc<Held>>) -> Result<Option<Self>> {
        let Some(first) = batches.pop_front() else {
            return Ok(None);
        };
        let batch = first.batch()?.clone();
        Ok(Some(Self {
            keys: keys_of(table, &batch)?,
            batch,
            taken: 0,
            rest: batches,
        }))
    }
}

impl<'a> Sorter<'a> {
    /// Takes all the rows of the partition.
    pub(super) fn new(job: &'a Job, table: usize, partition: &mut Partition) -> Result<Self> {
        let (table, resources) = (&job.plan.tables[table].table, &job.resources);
        // A batch is in memory three times while it is sorted.
        let mut sorter = Self {
            table,
            limit: (resources.memory() / 8).min(512 << 20),
            only: None,
            runs: Vec::new(),
        };
        let mut file = None;
        while !partition.is_empty() && !job.is_stopped() {
            let pieces = partition.take(Amount {
                rows: u32::MAX as usize,
                bytes: sorter.limit,
            });
            let batch = gather(
                &pieces
                    .iter()
                    .map(Piece::slice)
                    .collect::<Result<Vec<_>>>()?,
            )?;
            drop(pieces);
            let batch = sort(table, batch)?;
            if partition.is_empty() && file.is_none() {
                sorter.only = Some(batch);
                break;
            }
            let file = file.insert(
                file.clone()
                    .map_or_else(|| SpillFile::create(&resources.scratch), Ok)?,
            );
            let step =
                (batch.num_rows() * resources.spill_batch_bytes() / size_of_batch(&batch)).max(1);
            let (keys, mut start, mut batches) = (keys_of(table, &batch)?, 0, VecDeque::new());
            while start < batch.num_rows() {
                // Rows with equal keys stay together, if they are to be merged.
                let is_cut =
                    |row: &usize| table.keyed().is_none() || keys.row(row - 1) != keys.row(*row);
                let end = (start + step..batch.num_rows())
                    .find(is_cut)
                    .unwrap_or(batch.num_rows());
                batches.push_back(Held::spilled(&batch.slice(start, end - start), file)?);
                start = end;
            }
            sorter.runs.extend(Run::start(table, batches)?);
        }
        Ok(sorter)
    }

    /// The next rows, in order. In a keyed table, no key is in two batches.
    pub(super) fn next(&mut self) -> Result<Option<RecordBatch>> {
        let (mut parts, mut bytes) = (Vec::new(), 0);
        // No run has a row below the least of the last keys in memory, beyond those in memory.
        while let Some(mark) = self
            .runs
            .iter()
            .filter_map(|run| run.keys.iter().next_back())
            .min()
            .filter(|_| bytes < self.limit)
        {
            let mark = mark.data().to_vec();
            for mut run in std::mem::take(&mut self.runs) {
                let count = (run.taken..run.batch.num_rows())
                    .take_while(|row| run.keys.row(*row).data() <= &mark[..])
                    .count();
                if count > 0 {
                    parts.push(run.batch.slice(run.taken, count));
                    bytes += size_of_batch(&parts[parts.len() - 1]);
                    run.taken += count;
                }
                self.runs.extend(if run.taken == run.batch.num_rows() {
                    Run::start(self.table, run.rest)?
                } else {
                    Some(run)
                });
            }
        }
        if parts.is_empty() {
            return Ok(self.only.take());
        }
        sort(
            self.table,
            gather(&parts.iter().map(whole).collect::<Vec<_>>())?,
        )
        .map(Some)
    }
}
