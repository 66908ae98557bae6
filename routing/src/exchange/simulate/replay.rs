//! Carries out a strategy's placements on counts, as the operators do on rows.

use std::sync::Arc;

use foldhash::HashMap;

use super::{Simulated, SimulatedWorker, Simulation};
use crate::PartitionKey;
use crate::exchange::{
    Allowed, Bounds, Definition, Driver, Facts, PartitionRead, Placement, Portion, Reads,
    SMALLEST_GROUP_ROWS, Topology,
};

/// Some rows, and their size in memory.
#[derive(Clone, Copy, Default)]
struct Amount {
    rows: u64,
    bytes: u64,
}

impl Amount {
    fn add(&mut self, other: Self) {
        self.rows += other.rows;
        self.bytes += other.bytes;
    }

    fn take(&mut self, rows: u64) -> Self {
        let bytes = (self.bytes as f64 * rows as f64 / self.rows.max(1) as f64) as u64;
        self.rows -= rows;
        self.bytes -= bytes.min(self.bytes);
        Self { rows, bytes }
    }
}

/// The rows of a partition that one worker encodes for another.
struct Encoding {
    /// The latest placement, which says what becomes of the row groups.
    placement: Placement,
    owner: usize,
    unencoded: Amount,
    /// The rows that are encoded, and have not left.
    encoded: Amount,
}

struct Worker {
    driver: Driver,
    held: HashMap<PartitionKey, Amount>,
    held_bytes: u64,
    encodings: HashMap<PartitionKey, Encoding>,
    read: HashMap<PartitionKey, Amount>,
    /// The rows in this worker's files.
    written: HashMap<PartitionKey, u64>,
}

/// The way from one worker to another.
#[derive(Clone, Copy)]
struct Route {
    from: usize,
    to: usize,
}

/// A simulation while it runs.
pub(super) struct Replay<'a> {
    simulation: &'a Simulation,
    batches: usize,
    workers: Vec<Worker>,
    outcome: Simulated,
}

impl<'a> Replay<'a> {
    pub(super) fn new(
        simulation: &'a Simulation,
        definition: &Arc<Definition>,
        batches: usize,
    ) -> Self {
        let count = simulation.processes * simulation.threads;
        let table = Allowed {
            can_stitch: true,
            can_split: true,
            can_compose: true,
            is_sorted: false,
            is_in_object_store: simulation.least_part_bytes > 0,
        };
        let mut workers = Vec::with_capacity(count);
        for worker in 0..count {
            let topology = Topology {
                worker,
                workers: count,
                threads: simulation.threads,
                scanners: simulation.processes,
                readers: count.min(batches),
                table,
            };
            workers.push(Worker {
                driver: Driver::new(definition.clone(), &simulation.settings, topology),
                held: HashMap::default(),
                held_bytes: 0,
                encodings: HashMap::default(),
                read: HashMap::default(),
                written: HashMap::default(),
            });
        }
        let mut outcome = Simulated {
            workers: vec![SimulatedWorker::default(); count],
            ..Simulated::default()
        };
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
    pub(super) fn place(
        &mut self,
        from: usize,
        portions: &[Portion],
        unread_batches: u64,
    ) -> Result<(), String> {
        let bytes = portions.iter().map(|portion| portion.bytes).sum();
        let facts = Facts {
            bytes,
            total_bytes: Some(bytes * self.batches as u64),
            unread_bytes: Some(bytes * unread_batches),
            file_bytes: self.simulation.file_rows() * self.simulation.row_bytes,
            backed_up: &[],
        };
        let placements = self.workers[from].driver.place(portions, facts)?;
        for (placement, portion) in placements.into_iter().zip(portions) {
            let amount = Amount {
                rows: portion.rows,
                bytes: portion.bytes,
            };
            self.outcome.workers[from].rows_read += amount.rows;
            let read = &mut self.workers[from].read;
            read.entry(portion.key.clone()).or_default().add(amount);
            self.carry_out(placement, portion.key, from, amount);
        }
        Ok(())
    }

    fn carry_out(
        &mut self,
        placement: Placement,
        key: &PartitionKey,
        from: usize,
        mut amount: Amount,
    ) {
        match placement {
            Placement::To(to) => self.send_rows(key, Route { from, to }, amount),
            Placement::Split { first, count } => {
                for index in 0..count {
                    let share = amount.take(amount.rows / (count - index) as u64);
                    self.send_rows(
                        key,
                        Route {
                            from,
                            to: first + index,
                        },
                        share,
                    );
                }
            }
            Placement::Stitch(to) | Placement::Fill(to) | Placement::Compose(to) => {
                amount.add(self.take_held(key, from));
                self.encode(placement, key, Route { from, to }, amount);
            }
            Placement::Via { encoder, owner } => {
                self.carry_rows(Route { from, to: encoder }, amount);
                self.encode(
                    placement,
                    key,
                    Route {
                        from: encoder,
                        to: owner,
                    },
                    amount,
                );
            }
            Placement::Hold => {
                let worker = &mut self.workers[from];
                worker.held.entry(key.clone()).or_default().add(amount);
                worker.held_bytes += amount.bytes;
            }
        }
    }

    fn take_held(&mut self, key: &PartitionKey, worker: usize) -> Amount {
        let worker = &mut self.workers[worker];
        let held = worker.held.remove(key).unwrap_or_default();
        worker.held_bytes -= held.bytes;
        held
    }

    /// Adds rows to those that an encoder has, and encodes the row groups that are then full.
    fn encode(&mut self, placement: Placement, key: &PartitionKey, route: Route, amount: Amount) {
        let group_rows = self.simulation.row_group_rows;
        let encodings = &mut self.workers[route.from].encodings;
        let encoding = encodings.entry(key.clone()).or_insert(Encoding {
            placement,
            owner: route.to,
            unencoded: Amount::default(),
            encoded: Amount::default(),
        });
        encoding.placement = placement;
        encoding.owner = route.to;
        encoding.unencoded.add(amount);
        let full_rows = encoding.unencoded.rows / group_rows * group_rows;
        encoding.encoded.add(encoding.unencoded.take(full_rows));
        self.outcome.workers[route.from].rows_encoded += full_rows;

        let writer = match placement {
            Placement::Compose(_) => return,
            Placement::Fill(_) if encoding.encoded.rows < self.simulation.file_rows() => return,
            Placement::Fill(_) => route.from,
            _ => route.to,
        };
        let groups = std::mem::take(&mut encoding.encoded);
        self.send_row_groups(
            key,
            Route {
                from: route.from,
                to: writer,
            },
            groups,
        );
    }

    /// Gives the owner what an encoder has left at the end.
    fn finish_encoding(&mut self, key: &PartitionKey, from: usize, mut encoding: Encoding) {
        let route = Route {
            from,
            to: encoding.owner,
        };
        let is_plain = matches!(encoding.placement, Placement::Stitch(_));
        if is_plain || encoding.unencoded.rows < SMALLEST_GROUP_ROWS as u64 {
            self.send_rows(key, route, encoding.unencoded);
        } else {
            self.outcome.workers[from].rows_encoded += encoding.unencoded.rows;
            encoding.encoded.add(encoding.unencoded);
        }
        let is_composed = matches!(encoding.placement, Placement::Compose(_));
        if is_composed && self.encoded_bytes(encoding.encoded) >= self.simulation.least_part_bytes {
            self.write(key, route.to, encoding.encoded.rows);
        } else {
            self.send_row_groups(key, route, encoding.encoded);
        }
    }

    fn encoded_bytes(&self, amount: Amount) -> u64 {
        amount.bytes * self.simulation.encoded_row_bytes / self.simulation.row_bytes
    }

    /// Sends rows that their receiver encodes and writes.
    fn send_rows(&mut self, key: &PartitionKey, route: Route, amount: Amount) {
        self.carry_rows(route, amount);
        self.outcome.workers[route.to].rows_encoded += amount.rows;
        self.write(key, route.to, amount.rows);
    }

    /// Sends rows that are encoded already.
    fn send_row_groups(&mut self, key: &PartitionKey, route: Route, amount: Amount) {
        let bytes = self.encoded_bytes(amount);
        self.carry(route, bytes, bytes);
        self.write(key, route.to, amount.rows);
    }

    fn carry_rows(&mut self, route: Route, amount: Amount) {
        let wire_bytes = (amount.bytes as f64 * self.simulation.wire_ratio) as u64;
        self.carry(route, amount.bytes, wire_bytes);
    }

    fn carry(&mut self, route: Route, memory_bytes: u64, wire_bytes: u64) {
        let threads = self.simulation.threads;
        let outcome = &mut self.outcome;
        if route.from != route.to {
            outcome.bytes_between_workers += memory_bytes;
        }
        if route.from / threads != route.to / threads {
            outcome.memory_bytes_between_processes += memory_bytes;
            outcome.bytes_between_processes += wire_bytes;
            outcome.workers[route.from].bytes_sent += wire_bytes;
            outcome.workers[route.to].bytes_received += wire_bytes;
        }
    }

    fn write(&mut self, key: &PartitionKey, writer: usize, rows: u64) {
        if rows > 0 {
            *self.workers[writer].written.entry(key.clone()).or_default() += rows;
        }
    }

    /// Presses the workers that hold more than `limit` bytes, and delivers messages until there are
    /// none.
    pub(super) fn press_and_deliver(&mut self, limit: u64) -> Result<(), String> {
        for worker in &mut self.workers {
            if !worker.held.is_empty() && worker.held_bytes >= limit {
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
                for (key, placement) in self.workers[from].driver.take_releases()? {
                    let held = self.take_held(&key, from);
                    if held.rows > 0 {
                        self.carry_out(placement, &key, from, held);
                    }
                }
            }
            if !has_delivered {
                return Ok(());
            }
        }
    }

    /// Sends what the encoders have left, and sums up.
    pub(super) fn finish(mut self) -> Result<Simulated, String> {
        if self.workers.iter().any(|worker| !worker.held.is_empty()) {
            return Err(format!(
                "exchange {} holds rows, and does not release them under pressure",
                self.simulation.strategy
            ));
        }
        for from in 0..self.workers.len() {
            for (key, encoding) in std::mem::take(&mut self.workers[from].encodings) {
                self.finish_encoding(&key, from, encoding);
            }
            let driver = &mut self.workers[from].driver;
            driver.take_counts(&mut self.outcome.counters)?;
        }
        for worker in &self.workers {
            for rows in worker.written.values() {
                self.outcome.files += self.simulation.files_for(*rows);
            }
        }
        let mut most_rows = 0;
        for worker in &self.outcome.workers {
            self.outcome.rows += worker.rows_encoded;
            most_rows = worker.rows_encoded.max(most_rows);
        }
        let all_rows = self.outcome.rows.max(1) as f64;
        self.outcome.imbalance = (most_rows as f64 * self.workers.len() as f64 / all_rows).max(1.0);
        self.outcome.bounds = self.bounds();
        Ok(self.outcome)
    }

    fn bounds(&self) -> Bounds {
        let mut reads = Reads::default();
        let mut partition_rows: HashMap<&PartitionKey, u64> = HashMap::default();
        for (index, worker) in self.workers.iter().enumerate() {
            for (key, amount) in &worker.read {
                let read = PartitionRead {
                    partition: key.digest(0),
                    rows: amount.rows,
                    bytes: amount.bytes,
                };
                reads.add(index / self.simulation.threads, read);
                *partition_rows.entry(key).or_default() += amount.rows;
            }
        }
        let mut bounds = reads.bounds(self.workers.len());
        for rows in partition_rows.into_values() {
            bounds.files += self.simulation.files_for(rows);
        }
        bounds
    }
}
