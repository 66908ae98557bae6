//! Replays a strategy over a stream of keys, with no rows and no threads. It gives counts, never times.
//!
//! The workers take one batch each in turn, and messages arrive between rounds. There is one epoch, memory runs
//! short only for held rows, and no receiver is ever slow.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::{Bounds, Driver, Facts, Placement, Reads, definitions};
use crate::PartitionKey;

/// What a worker may hold before its strategy feels pressure.
const HELD_BYTES: u64 = 96 << 20;

/// The cluster and the table that are simulated.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Simulation {
    pub strategy: String,
    /// The strategy's own, by their full names.
    pub settings: BTreeMap<String, f64>,
    pub processes: usize,
    pub threads: usize,
    /// In memory.
    pub row_bytes: u64,
    pub encoded_row_bytes: u64,
    pub row_group_rows: u64,
    pub target_file_bytes: u64,
}

impl Simulation {
    /// With rows of 100 bytes that encode to 25, and a table's default sizes.
    pub fn new(strategy: &str, processes: usize, threads: usize) -> Self {
        let (strategy, settings) = (strategy.to_owned(), BTreeMap::new());
        let (row_bytes, encoded_row_bytes, row_group_rows, target_file_bytes) =
            (100, 25, 128 << 10, 512 << 20);
        Self {
            strategy,
            settings,
            processes,
            threads,
            row_bytes,
            encoded_row_bytes,
            row_group_rows,
            target_file_bytes,
        }
    }
}

/// The counts that a report would have.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Simulated {
    pub rows: u64,
    pub files: u64,
    pub imbalance: f64,
    pub bytes_between_workers: u64,
    pub bytes_between_processes: u64,
    pub counters: BTreeMap<String, u64>,
    pub bounds: Bounds,
}

/// Rows of a partition that are still where they were read.
#[derive(Default)]
struct Kept {
    rows: u64,
    /// Encoded, and waiting to fill a file.
    parked: u64,
    owner: Option<usize>,
}

struct Replay<'a> {
    of: &'a Simulation,
    drivers: Vec<Driver>,
    kept: Vec<HashMap<PartitionKey, Kept>>,
    held_rows: Vec<u64>,
    encoded: Vec<u64>,
    read: HashMap<(PartitionKey, usize), u64>,
    written: HashMap<(PartitionKey, usize), u64>,
    outcome: Simulated,
}

/// The input is `batches` batches, each a file of its own. `batch` gives the rows that one has of each partition.
pub fn simulate(
    simulation: &Simulation,
    batches: usize,
    mut batch: impl FnMut(usize) -> Vec<(PartitionKey, u32)>,
) -> Result<Simulated, String> {
    let Simulation {
        processes, threads, ..
    } = *simulation;
    let definition = definitions()
        .into_iter()
        .find(|known| known.name == simulation.strategy);
    let definition =
        definition.ok_or_else(|| format!("there is no exchange {}", simulation.strategy))?;
    let workers = processes * threads;
    if [
        workers as u64,
        simulation.encoded_row_bytes,
        simulation.row_group_rows,
    ]
    .contains(&0)
    {
        return Err("a simulation needs workers, and rows and row groups of some size".to_owned());
    }
    let shape = |worker| [worker, workers, threads, processes, workers.min(batches)];
    let mut replay = Replay {
        of: simulation,
        drivers: (0..workers)
            .map(|worker| Driver::new(definition.clone(), &simulation.settings, shape(worker)))
            .collect(),
        kept: (0..workers).map(|_| HashMap::default()).collect(),
        held_rows: vec![0; workers],
        encoded: vec![0; workers],
        read: HashMap::default(),
        written: HashMap::default(),
        outcome: Simulated::default(),
    };
    replay
        .outcome
        .counters
        .extend(definition.counters.iter().map(|name| (name.to_string(), 0)));
    let mut queues = vec![Vec::new(); processes];
    for number in 0..batches {
        let by_midpoint = (2 * number + 1) * processes / (2 * batches);
        queues[if definition.reads_whole_files {
            by_midpoint
        } else {
            number % processes
        }]
        .push(number);
    }
    for round in 0..batches.div_ceil(processes).div_ceil(threads) {
        for worker in 0..workers {
            let (queue, turn) = (
                &queues[worker / threads],
                round * threads + worker % threads,
            );
            if let Some(number) = queue.get(turn) {
                replay.place(
                    worker,
                    &batch(*number),
                    batches as u64,
                    ((queue.len() - turn - 1) / threads) as u64,
                )?;
            }
        }
        replay.talk(HELD_BYTES)?;
    }
    replay.talk(0)?;
    replay.finish()
}

impl Replay<'_> {
    fn file_rows(&self) -> u64 {
        (self.of.target_file_bytes / self.of.encoded_row_bytes).max(1)
    }

    fn place(
        &mut self,
        worker: usize,
        runs: &[(PartitionKey, u32)],
        all: u64,
        unread: u64,
    ) -> Result<(), String> {
        let runs: Vec<_> = runs
            .iter()
            .filter(|(_, rows)| *rows > 0)
            .map(|(key, rows)| (key, *rows))
            .collect();
        let (file_rows, group) = (self.file_rows(), self.of.row_group_rows);
        let bytes = runs
            .iter()
            .map(|(_, rows)| u64::from(*rows) * self.of.row_bytes)
            .sum();
        let (total_bytes, unread_bytes) = (Some(bytes * all), Some(bytes * unread));
        let facts = Facts {
            bytes,
            total_bytes,
            unread_bytes,
            file_bytes: file_rows * self.of.row_bytes,
            backed_up: &[],
        };
        for (placement, (key, rows)) in self.drivers[worker]
            .place(&runs, facts)?
            .into_iter()
            .zip(runs)
        {
            let rows = u64::from(rows);
            *self.read.entry((key.clone(), worker)).or_default() += rows;
            match placement {
                Placement::Stitch(owner) | Placement::Fill(owner) if owner != worker => {
                    let kept = self.kept[worker].entry(key.clone()).or_default();
                    self.held_rows[worker] -= if kept.owner.replace(owner).is_none() {
                        kept.rows
                    } else {
                        0
                    };
                    let full = (kept.rows + rows) / group * group;
                    (kept.rows, kept.parked) = (kept.rows + rows - full, kept.parked + full);
                    self.encoded[worker] += full;
                    let is_filling = placement == Placement::Fill(owner);
                    if !is_filling || kept.parked >= file_rows {
                        let parked = std::mem::take(&mut kept.parked);
                        self.ship(
                            key,
                            (worker, if is_filling { worker } else { owner }),
                            parked,
                            true,
                        );
                    }
                }
                Placement::To(to) | Placement::Stitch(to) | Placement::Fill(to) => {
                    self.ship(key, (worker, to), rows, false)
                }
                Placement::Hold => {
                    let kept = self.kept[worker].entry(key.clone()).or_default();
                    self.held_rows[worker] += rows + kept.owner.take().map_or(0, |_| kept.rows);
                    kept.rows += rows;
                }
            }
        }
        Ok(())
    }

    fn ship(
        &mut self,
        key: &PartitionKey,
        (from, to): (usize, usize),
        rows: u64,
        is_encoded: bool,
    ) {
        if rows > 0 {
            let bytes = rows
                * if is_encoded {
                    self.of.encoded_row_bytes
                } else {
                    self.of.row_bytes
                };
            self.outcome.bytes_between_workers += if from == to { 0 } else { bytes };
            self.outcome.bytes_between_processes +=
                if from / self.of.threads == to / self.of.threads {
                    0
                } else {
                    bytes
                };
            self.encoded[to] += if is_encoded { 0 } else { rows };
            *self.written.entry((key.clone(), to)).or_default() += rows;
        }
    }

    /// Presses the workers that hold more than `limit` bytes, and delivers messages until there are none.
    fn talk(&mut self, limit: u64) -> Result<(), String> {
        let holders = self.drivers.iter_mut().zip(&self.held_rows);
        holders
            .filter(|(_, rows)| **rows * self.of.row_bytes > limit)
            .for_each(|(driver, _)| driver.press());
        let mut is_quiet = false;
        while !std::mem::replace(&mut is_quiet, true) {
            for from in 0..self.drivers.len() {
                for (to, message) in self.drivers[from].take_letters()? {
                    self.drivers[to].deliver(from, &message);
                    is_quiet = false;
                }
                for (key, to) in self.drivers[from].take_releases()? {
                    let held = self.kept[from]
                        .get_mut(&key)
                        .filter(|kept| kept.owner.is_none());
                    let (rows, parked) = held
                        .map(std::mem::take)
                        .map_or((0, 0), |kept| (kept.rows, kept.parked));
                    self.held_rows[from] -= rows;
                    self.ship(&key, (from, to), rows, false);
                    self.ship(&key, (from, to), parked, true);
                }
            }
        }
        Ok(())
    }

    fn finish(mut self) -> Result<Simulated, String> {
        if self.held_rows.iter().any(|rows| *rows > 0) {
            return Err(format!(
                "exchange {} holds rows, and does not release them under pressure",
                self.of.strategy
            ));
        }
        for (from, kept) in std::mem::take(&mut self.kept).into_iter().enumerate() {
            for (
                key,
                Kept {
                    rows,
                    parked,
                    owner,
                },
            ) in kept
            {
                self.ship(&key, (from, owner.unwrap_or(from)), rows, false);
                self.ship(&key, (from, owner.unwrap_or(from)), parked, true);
            }
            self.drivers[from].take_counts(&mut self.outcome.counters)?;
        }
        let (mut reads, mut partitions) = (Reads::default(), HashMap::<_, u64>::default());
        for ((key, worker), rows) in &self.read {
            reads.add(
                key.digest(0),
                worker / self.of.threads,
                rows * self.of.row_bytes,
            );
            *partitions.entry(key).or_default() += rows;
        }
        // A file ends with the row group that takes it past the target.
        let files =
            |rows: &u64| rows.div_ceil(self.file_rows().next_multiple_of(self.of.row_group_rows));
        let (rows, most) = (
            self.encoded.iter().sum::<u64>(),
            self.encoded.iter().copied().max().unwrap_or(0),
        );
        Ok(Simulated {
            rows,
            files: self.written.values().map(files).sum(),
            imbalance: (most as f64 * self.encoded.len() as f64 / rows.max(1) as f64).max(1.0),
            bounds: Bounds {
                files: partitions.values().map(files).sum(),
                ..reads.bounds(self.encoded.len())
            },
            ..self.outcome.clone()
        })
    }
}
