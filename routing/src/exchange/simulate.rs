//! Replays a strategy over a stream of keys, with no rows and no threads. It gives counts, never
//! times.
//!
//! The workers take one batch each in turn, and messages arrive between rounds. There is one epoch,
//! memory runs short only for held rows, and no receiver is ever slow.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use super::{Bounds, Definition, Driver, Facts, Placement, Reads, Topology, definitions};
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
    /// The bytes that went from one worker to another.
    pub bytes_between_workers: u64,
    /// The bytes that went from one process to another.
    pub bytes_between_processes: u64,
    /// The strategy's own counters, summed over the workers.
    pub counters: BTreeMap<String, u64>,
    /// The best that a strategy could have done with this input.
    pub bounds: Bounds,
}

/// The rows of a partition that are still where they were read.
#[derive(Default)]
struct Pending {
    /// The rows that are not encoded yet.
    rows: u64,
    /// The rows that are encoded, and wait to fill a file.
    encoded_rows: u64,
    /// The worker that stitches the partition. Without one, the rows are held.
    owner: Option<usize>,
}

/// One simulated worker. The maps count rows.
struct Worker {
    driver: Driver,
    pending: HashMap<PartitionKey, Pending>,
    held_rows: u64,
    encoded_rows: u64,
    read: HashMap<PartitionKey, u64>,
    written: HashMap<PartitionKey, u64>,
}

/// The way that rows take from the worker that read them to the one that writes them.
#[derive(Clone, Copy)]
struct Route {
    from: usize,
    to: usize,
}

/// A simulation while it runs.
struct Replay<'a> {
    simulation: &'a Simulation,
    batches: usize,
    workers: Vec<Worker>,
    outcome: Simulated,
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
    let processes = simulation.processes;
    let threads = simulation.threads;
    let workers = processes * threads;
    let known = definitions();
    let Some(definition) = known.iter().find(|known| known.name == simulation.strategy) else {
        return Err(format!("there is no exchange {}", simulation.strategy));
    };
    if workers == 0 || simulation.encoded_row_bytes == 0 || simulation.row_group_rows == 0 {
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
                replay.place(worker, &batch(*number), unread_batches as u64)?;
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

impl<'a> Replay<'a> {
    fn new(simulation: &'a Simulation, definition: &Arc<Definition>, batches: usize) -> Self {
        let count = simulation.processes * simulation.threads;
        let mut workers = Vec::with_capacity(count);
        for worker in 0..count {
            let topology = Topology {
                worker,
                workers: count,
                threads: simulation.threads,
                scanners: simulation.processes,
                readers: count.min(batches),
            };
            workers.push(Worker {
                driver: Driver::new(definition.clone(), &simulation.settings, topology),
                pending: HashMap::default(),
                held_rows: 0,
                encoded_rows: 0,
                read: HashMap::default(),
                written: HashMap::default(),
            });
        }
        let mut outcome = Simulated::default();
        for name in &definition.counters {
            outcome.counters.insert(name.to_string(), 0);
        }
        Self {
            simulation,
            batches,
            workers,
            outcome,
        }
    }

    /// Lets a worker read one batch, and carries out what its strategy decides.
    fn place(
        &mut self,
        from: usize,
        batch: &[(PartitionKey, u32)],
        unread_batches: u64,
    ) -> Result<(), String> {
        let row_bytes = self.simulation.row_bytes;
        let mut runs = Vec::new();
        let mut bytes = 0;
        for (key, rows) in batch {
            if *rows > 0 {
                runs.push((key, *rows));
                bytes += u64::from(*rows) * row_bytes;
            }
        }
        let facts = Facts {
            bytes,
            total_bytes: Some(bytes * self.batches as u64),
            unread_bytes: Some(bytes * unread_batches),
            file_bytes: self.simulation.file_rows() * row_bytes,
            backed_up: &[],
        };
        let placements = self.workers[from].driver.place(&runs, facts)?;
        for (placement, (key, rows)) in placements.into_iter().zip(runs) {
            let rows = u64::from(rows);
            *self.workers[from].read.entry(key.clone()).or_default() += rows;
            match placement {
                Placement::Stitch(to) if to != from => {
                    let pending = self.encode_full_groups(key, Route { from, to }, rows);
                    let encoded_rows = std::mem::take(&mut pending.encoded_rows);
                    self.send_row_groups(key, Route { from, to }, encoded_rows);
                }
                Placement::Fill(to) if to != from => {
                    let file_rows = self.simulation.file_rows();
                    let pending = self.encode_full_groups(key, Route { from, to }, rows);
                    if pending.encoded_rows >= file_rows {
                        let encoded_rows = std::mem::take(&mut pending.encoded_rows);
                        self.send_row_groups(key, Route { from, to: from }, encoded_rows);
                    }
                }
                Placement::To(to) | Placement::Stitch(to) | Placement::Fill(to) => {
                    self.send_rows(key, Route { from, to }, rows);
                }
                Placement::Hold => self.hold(key, from, rows),
            }
        }
        Ok(())
    }

    /// Adds rows to those that the reader stitches, and encodes the row groups that are then full.
    fn encode_full_groups(&mut self, key: &PartitionKey, route: Route, rows: u64) -> &mut Pending {
        let group_rows = self.simulation.row_group_rows;
        let worker = &mut self.workers[route.from];
        let pending = worker.pending.entry(key.clone()).or_default();
        if pending.owner.is_none() {
            worker.held_rows -= pending.rows;
        }
        pending.owner = Some(route.to);
        pending.rows += rows;
        let full = pending.rows / group_rows * group_rows;
        pending.rows -= full;
        pending.encoded_rows += full;
        worker.encoded_rows += full;
        pending
    }

    fn hold(&mut self, key: &PartitionKey, worker: usize, rows: u64) {
        let worker = &mut self.workers[worker];
        let pending = worker.pending.entry(key.clone()).or_default();
        // The rows that were waiting to be stitched are held from now on too.
        if pending.owner.take().is_some() {
            worker.held_rows += pending.rows;
        }
        worker.held_rows += rows;
        pending.rows += rows;
    }

    /// Sends rows that their receiver encodes.
    fn send_rows(&mut self, key: &PartitionKey, route: Route, rows: u64) {
        self.workers[route.to].encoded_rows += rows;
        self.send(key, route, rows, self.simulation.row_bytes);
    }

    /// Sends rows that are encoded already.
    fn send_row_groups(&mut self, key: &PartitionKey, route: Route, rows: u64) {
        self.send(key, route, rows, self.simulation.encoded_row_bytes);
    }

    fn send_pending(&mut self, key: &PartitionKey, route: Route, pending: Pending) {
        self.send_rows(key, route, pending.rows);
        self.send_row_groups(key, route, pending.encoded_rows);
    }

    fn send(&mut self, key: &PartitionKey, route: Route, rows: u64, row_bytes: u64) {
        if rows == 0 {
            return;
        }
        let threads = self.simulation.threads;
        if route.from != route.to {
            self.outcome.bytes_between_workers += rows * row_bytes;
        }
        if route.from / threads != route.to / threads {
            self.outcome.bytes_between_processes += rows * row_bytes;
        }
        let written = &mut self.workers[route.to].written;
        *written.entry(key.clone()).or_default() += rows;
    }

    /// Presses the workers that hold more than `limit` bytes, and delivers messages until there are
    /// none.
    fn press_and_deliver(&mut self, limit: u64) -> Result<(), String> {
        for worker in &mut self.workers {
            if worker.held_rows * self.simulation.row_bytes > limit {
                worker.driver.press();
            }
        }
        loop {
            let mut has_delivered = false;
            for from in 0..self.workers.len() {
                for (to, message) in self.workers[from].driver.take_letters()? {
                    self.workers[to].driver.deliver(from, &message);
                    has_delivered = true;
                }
                for (key, to) in self.workers[from].driver.take_releases()? {
                    self.release(&key, Route { from, to });
                }
            }
            if !has_delivered {
                return Ok(());
            }
        }
    }

    fn release(&mut self, key: &PartitionKey, route: Route) {
        let worker = &mut self.workers[route.from];
        if let Some(pending) = worker.pending.get_mut(key)
            && pending.owner.is_none()
        {
            let held = std::mem::take(pending);
            worker.held_rows -= held.rows;
            self.send_pending(key, route, held);
        }
    }

    /// Sends what is still pending, and sums up.
    fn finish(mut self) -> Result<Simulated, String> {
        if self.workers.iter().any(|worker| worker.held_rows > 0) {
            return Err(format!(
                "exchange {} holds rows, and does not release them under pressure",
                self.simulation.strategy
            ));
        }
        for from in 0..self.workers.len() {
            for (key, pending) in std::mem::take(&mut self.workers[from].pending) {
                let to = pending.owner.unwrap_or(from);
                self.send_pending(&key, Route { from, to }, pending);
            }
            let driver = &mut self.workers[from].driver;
            driver.take_counts(&mut self.outcome.counters)?;
        }
        let mut most_rows = 0;
        for worker in &self.workers {
            self.outcome.rows += worker.encoded_rows;
            most_rows = worker.encoded_rows.max(most_rows);
            for rows in worker.written.values() {
                self.outcome.files += self.simulation.files_for(*rows);
            }
        }
        let all_rows = self.outcome.rows.max(1) as f64;
        self.outcome.imbalance = (most_rows as f64 * self.workers.len() as f64 / all_rows).max(1.0);
        self.outcome.bounds = self.bounds();
        Ok(self.outcome)
    }

    fn bounds(&self) -> Bounds {
        let simulation = self.simulation;
        let mut reads = Reads::default();
        let mut partition_rows: HashMap<&PartitionKey, u64> = HashMap::default();
        for (index, worker) in self.workers.iter().enumerate() {
            let process = index / simulation.threads;
            for (key, rows) in &worker.read {
                reads.add(key.digest(0), process, rows * simulation.row_bytes);
                *partition_rows.entry(key).or_default() += rows;
            }
        }
        let mut bounds = reads.bounds(self.workers.len());
        for rows in partition_rows.into_values() {
            bounds.files += simulation.files_for(rows);
        }
        bounds
    }
}
