//! The best that any strategy could have done, given which worker read which rows.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

/// Lower bounds of a load's counts. All but `files` hold for strategies that send each partition's
/// rows, as rows, to one worker. More files, or stitching, can beat them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Bounds {
    /// The number of files that the target size requires, summed over partitions and epochs.
    pub files: u64,
    /// The rows of the largest partition divided by a worker's fair share, and at least 1.
    pub imbalance: f64,
    /// The bytes in memory that would move if each partition went to the worker that read most of it.
    pub bytes_between_workers: u64,
    /// The bytes in memory that would move if each partition went to the process that read most of it.
    pub bytes_between_processes: u64,
}

/// Sums what the workers read of the partitions of one epoch.
#[derive(Default)]
pub struct Reads {
    /// What was read of each partition, by the hash of its key.
    partitions: HashMap<u64, PartitionReads>,
    in_process: HashMap<PartitionInProcess, u64>,
}

/// What one worker read of one partition.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct PartitionRead {
    /// The hash of the partition's table and key.
    pub partition: u64,
    /// The number of rows.
    pub rows: u64,
    /// Their size in memory.
    pub bytes: u64,
}

/// The rows and bytes that were read of one partition.
#[derive(Default)]
struct PartitionReads {
    rows: u64,
    total: u64,
    most_by_one_worker: u64,
    most_by_one_process: u64,
}

#[derive(PartialEq, Eq, Hash)]
struct PartitionInProcess {
    partition: u64,
    process: usize,
}

impl Reads {
    /// Records all that one worker of `process` read of a partition.
    pub fn add(&mut self, process: usize, read: PartitionRead) {
        let PartitionRead {
            partition,
            rows,
            bytes,
        } = read;
        let key = PartitionInProcess { partition, process };
        let in_process = self.in_process.entry(key).or_default();
        *in_process += bytes;
        let reads = self.partitions.entry(partition).or_default();
        reads.rows += rows;
        reads.total += bytes;
        reads.most_by_one_worker = reads.most_by_one_worker.max(bytes);
        reads.most_by_one_process = reads.most_by_one_process.max(*in_process);
    }

    /// Returns the bounds that follow from the reads. `files` does not, and is left at 0.
    pub fn bounds(&self, workers: usize) -> Bounds {
        let mut bounds = Bounds::default();
        let mut total = 0;
        let mut largest = 0;
        for reads in self.partitions.values() {
            total += reads.rows;
            largest = reads.rows.max(largest);
            bounds.bytes_between_workers += reads.total - reads.most_by_one_worker;
            bounds.bytes_between_processes += reads.total - reads.most_by_one_process;
        }
        bounds.imbalance = (largest as f64 * workers as f64 / total.max(1) as f64).max(1.0);
        bounds
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_partition_could_stay_where_most_of_it_was_read() {
        let mut reads = Reads::default();
        for (partition, process, bytes) in [(1, 0, 30), (1, 0, 20), (1, 1, 40), (2, 1, 10)] {
            let rows = bytes / 10;
            reads.add(
                process,
                PartitionRead {
                    partition,
                    rows,
                    bytes,
                },
            );
        }
        let expected = Bounds {
            files: 0,
            imbalance: 3.6,
            bytes_between_workers: 50,
            bytes_between_processes: 40,
        };
        assert_eq!(reads.bounds(4), expected);
    }
}
