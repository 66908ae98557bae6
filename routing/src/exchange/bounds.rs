//! The best that any strategy could have done, given which worker read which rows.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

/// Lower bounds of a load's counts. All but `files` hold for strategies that send each partition's rows, as rows, to
/// one worker: more files, or stitching, can beat them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Bounds {
    /// What the target size requires, in each partition and epoch.
    pub files: u64,
    /// The largest partition over a worker's fair share, or 1.
    pub imbalance: f64,
    /// If each partition went to the worker that read most of it.
    pub bytes_between_workers: u64,
    /// If each partition went to the process that read most of it.
    pub bytes_between_processes: u64,
}

/// Sums what the workers read of the partitions of one epoch.
#[derive(Default)]
pub struct Reads {
    /// By the hash of a partition: all its bytes, the most on one worker, and the most in one process.
    partitions: HashMap<u64, [u64; 3]>,
    in_process: HashMap<(u64, usize), u64>,
}

impl Reads {
    /// All that one worker of this process read of a partition.
    pub fn add(&mut self, partition: u64, process: usize, bytes: u64) {
        let in_process = self.in_process.entry((partition, process)).or_default();
        *in_process += bytes;
        let [all, by_worker, by_process] = self.partitions.entry(partition).or_default();
        (*all, *by_worker, *by_process) = (
            *all + bytes,
            bytes.max(*by_worker),
            (*in_process).max(*by_process),
        );
    }

    /// Without `files`.
    pub fn bounds(&self, workers: usize) -> Bounds {
        let sum = |of: usize| self.partitions.values().map(|bytes| bytes[of]).sum::<u64>();
        let largest = self
            .partitions
            .values()
            .map(|bytes| bytes[0])
            .max()
            .unwrap_or(0);
        Bounds {
            files: 0,
            imbalance: (largest as f64 * workers as f64 / sum(0).max(1) as f64).max(1.0),
            bytes_between_workers: sum(0) - sum(1),
            bytes_between_processes: sum(0) - sum(2),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_partition_could_stay_where_most_of_it_was_read() {
        let mut reads = Reads::default();
        for (partition, process, bytes) in [(1, 0, 30), (1, 0, 20), (1, 1, 40), (2, 1, 10)] {
            reads.add(partition, process, bytes);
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
