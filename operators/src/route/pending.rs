//! Batches that wait to be scattered together. With thousands of partitions, one batch has a few rows for each, and
//! every later step would pay for each of those runs.

use arrow::array::RecordBatch;
use tideload_base::Result;

use crate::gather::{concatenate, size_of_batch};

/// Runs of this many rows cost little more than longer ones.
const GOOD_RUN_ROWS: usize = 128;

#[derive(Default)]
pub(super) struct Pending {
    batches: Vec<RecordBatch>,
    /// The partition of each row.
    numbers: Vec<u32>,
    bytes: usize,
    input_bytes: u64,
    /// The most partitions that one batch has.
    partitions: usize,
}

impl Pending {
    /// `numbers` are below `known`.
    pub(super) fn push(
        &mut self,
        batch: RecordBatch,
        (numbers, known): (Vec<u32>, usize),
        input_bytes: u64,
    ) {
        let mut is_present = vec![false; known];
        numbers
            .iter()
            .for_each(|number| is_present[*number as usize] = true);
        self.partitions = self
            .partitions
            .max(is_present.into_iter().filter(|is| *is).count());
        self.bytes += size_of_batch(&batch);
        self.input_bytes += input_bytes;
        self.numbers.extend(numbers);
        self.batches.push(batch);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    pub(super) fn is_ripe(&self, max_bytes: usize) -> bool {
        self.numbers.len() >= self.partitions * GOOD_RUN_ROWS || self.bytes >= max_bytes
    }

    /// One batch, the partitions of its rows, and how much input they came from.
    pub(super) fn take(&mut self) -> Result<(RecordBatch, Vec<u32>, u64)> {
        let Self {
            batches,
            numbers,
            input_bytes,
            ..
        } = std::mem::take(self);
        Ok((concatenate(batches)?, numbers, input_bytes))
    }
}
