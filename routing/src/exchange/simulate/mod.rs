//! Replays a strategy over a stream of keys, with no rows and no threads. It gives counts, never
//! times.
//!
//! The workers take one batch each in turn, and messages arrive between rounds. There is one epoch,
//! memory runs short only for held rows, and no receiver is ever slow.

mod replay;

use std::collections::BTreeMap;

use self::replay::Replay;
use super::{Bounds, Portion, definitions};
use crate::PartitionKey;

/// What a worker may hold before its strategy feels pressure.
const HELD_BYTES: u64 = 96 << 20;

/// The cluster and the table that are simulated.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Simulation {
    /// The name of the strategy.
    pub strategy: String,
    /// The strategy's settings that are not at their defaults, by their full names.
    pub settings: BTreeMap<String, f64>,
    /// The number of processes.
    pub processes: usize,
    /// The number of workers in each process.
    pub threads: usize,
    /// The size of a row in memory.
    pub row_bytes: u64,
    /// The size of a row in a file.
    pub encoded_row_bytes: u64,
    /// The size of rows on the wire, for each byte that they take in memory.
    pub wire_ratio: f64,
    /// The least that an encoder can write into another worker's file. On S3 it is 5 MiB.
    pub least_part_bytes: u64,
    /// The number of rows in a full row group.
    pub row_group_rows: u64,
    /// The size at which a file is closed.
    pub target_file_bytes: u64,
}

impl Simulation {
    /// Describes a simulation with a table's default sizes, and rows of 100 bytes that encode to
    /// 25.
    pub fn new(strategy: &str, processes: usize, threads: usize) -> Self {
        Self {
            strategy: strategy.to_owned(),
            settings: BTreeMap::new(),
            processes,
            threads,
            row_bytes: 100,
            encoded_row_bytes: 25,
            wire_ratio: 1.0,
            least_part_bytes: 0,
            row_group_rows: 128 << 10,
            target_file_bytes: 512 << 20,
        }
    }

    /// Returns the number of rows that reach the target size of a file.
    fn file_rows(&self) -> u64 {
        (self.target_file_bytes / self.encoded_row_bytes).max(1)
    }

    /// Returns the number of files that one writer makes of a partition's rows.
    fn files_for(&self, rows: u64) -> u64 {
        // A file ends with the row group that takes it past the target.
        rows.div_ceil(self.file_rows().next_multiple_of(self.row_group_rows))
    }
}

/// The counts that a report would have.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Simulated {
    /// The number of rows that were written.
    pub rows: u64,
    /// The number of files that were written.
    pub files: u64,
    /// The rows that the busiest worker encoded, divided by a fair share.
    pub imbalance: f64,
    /// The bytes in memory that went from one worker to another.
    pub bytes_between_workers: u64,
    /// The bytes on the wire that went from one process to another.
    pub bytes_between_processes: u64,
    /// The same traffic, by its size in memory.
    pub memory_bytes_between_processes: u64,
    /// What each worker did.
    pub workers: Vec<SimulatedWorker>,
    /// The strategy's own counters, summed over the workers.
    pub counters: BTreeMap<String, u64>,
    /// The best that a strategy could have done with this input.
    pub bounds: Bounds,
}

/// The counts of one worker.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct SimulatedWorker {
    /// The rows that it read.
    pub rows_read: u64,
    /// The rows that it encoded.
    pub rows_encoded: u64,
    /// The bytes on the wire that it sent to other processes.
    pub bytes_sent: u64,
    /// The bytes on the wire that other processes sent to it.
    pub bytes_received: u64,
}

/// Runs a simulation, and returns its counts.
///
/// The input is `batches` batches, each a file of its own. `batch` takes the number of one, and
/// returns how many rows it has of each partition.
pub fn simulate(
    simulation: &Simulation,
    batches: usize,
    mut batch: impl FnMut(usize) -> Vec<(PartitionKey, u32)>,
) -> Result<Simulated, String> {
    simulate_sized(simulation, batches, |number| {
        let mut sized = Vec::new();
        for (key, rows) in batch(number) {
            sized.push((key, rows, u64::from(rows) * simulation.row_bytes));
        }
        sized
    })
}

/// Like [`simulate`], for rows of unequal width. `batch` returns each partition's key, its rows,
/// and their bytes in memory.
pub fn simulate_sized(
    simulation: &Simulation,
    batches: usize,
    mut batch: impl FnMut(usize) -> Vec<(PartitionKey, u32, u64)>,
) -> Result<Simulated, String> {
    let processes = simulation.processes;
    let threads = simulation.threads;
    let workers = processes * threads;
    let known = definitions();
    let Some(definition) = known.iter().find(|known| known.name == simulation.strategy) else {
        return Err(format!("there is no exchange {}", simulation.strategy));
    };
    if workers == 0
        || simulation.row_bytes == 0
        || simulation.encoded_row_bytes == 0
        || simulation.row_group_rows == 0
    {
        return Err("a simulation needs workers, and rows and row groups of some size".to_owned());
    }
    let mut replay = Replay::new(simulation, definition, batches);
    let queues = deal_batches(batches, processes, definition.reads_whole_files);
    for round in 0..batches.div_ceil(processes).div_ceil(threads) {
        for worker in 0..workers {
            let queue = &queues[worker / threads];
            let turn = round * threads + worker % threads;
            if let Some(number) = queue.get(turn) {
                let unread_batches = (queue.len() - turn - 1) / threads;
                let runs = batch(*number);
                replay.place(worker, &portions(&runs), unread_batches as u64)?;
            }
        }
        replay.press_and_deliver(HELD_BYTES)?;
    }
    replay.press_and_deliver(0)?;
    replay.finish()
}

/// Returns the numbers of the batches that each process reads.
fn deal_batches(batches: usize, processes: usize, reads_whole_files: bool) -> Vec<Vec<usize>> {
    let mut queues = vec![Vec::new(); processes];
    for number in 0..batches {
        let process = if reads_whole_files {
            // A batch goes to the process whose stretch of the input holds its midpoint.
            (2 * number + 1) * processes / (2 * batches)
        } else {
            number % processes
        };
        queues[process].push(number);
    }
    queues
}

fn portions(runs: &[(PartitionKey, u32, u64)]) -> Vec<Portion<'_>> {
    let mut portions = Vec::new();
    for (key, rows, bytes) in runs {
        if *rows > 0 {
            portions.push(Portion {
                key,
                rows: u64::from(*rows),
                bytes: *bytes,
            });
        }
    }
    portions
}
