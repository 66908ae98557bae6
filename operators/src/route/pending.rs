//! Batches that wait to be scattered together. With thousands of partitions, one batch has a few rows for each, and
//! every later step would pay for each of those runs.

use arrow::array::RecordBatch;
use tideload_base::Result;
use tideload_routing::count_partitions;

use crate::gather::{concatenate, size_of_batch};

/// Runs of this many rows cost little more than longer ones.
const GOOD_RUN_ROWS: usize = 128;

#[derive(Default)]
pub(super) struct Pending {
    batches: Vec<RecordBatch>,
    /// The number of each row's partition.
    pub numbers: Vec<u32>,
    bytes: usize,
    /// How much of the input the rows came from.
    pub input_bytes: u64,
    /// The most partitions that one of the batches has.
    partitions: usize,
}

impl Pending {
    /// `numbers` has the partition of each row. Each is below `known_partitions`.
    pub(super) fn push(
        &mut self,
        batch: RecordBatch,
        numbers: Vec<u32>,
        known_partitions: usize,
        input_bytes: u64,
    ) {
        let partitions = count_partitions(&numbers, known_partitions);
        self.partitions = self.partitions.max(partitions);
        self.bytes += size_of_batch(&batch);
        self.input_bytes += input_bytes;
        self.numbers.extend(numbers);
        self.batches.push(batch);
    }

    /// Whether waiting for more batches would gain little, or take too much memory.
    pub(super) fn is_ripe(&self, max_bytes: usize) -> bool {
        self.numbers.len() >= self.partitions * GOOD_RUN_ROWS || self.bytes >= max_bytes
    }

    /// Takes the rows out, as one batch.
    pub(super) fn take_batch(&mut self) -> Result<RecordBatch> {
        concatenate(std::mem::take(&mut self.batches))
    }
}
