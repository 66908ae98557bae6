//! Calls a strategy and checks its answers, for both the route operator and the simulation.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{
    Allowed, Arrival, Batch, Definition, Event, Message, Placement, Post, Setup, Strategy,
};
use crate::PartitionKey;

/// The worker that a message is for, and the bytes of the message.
pub type Letter = (usize, Vec<u8>);

/// One worker's instance of a strategy. An answer that breaks the rules becomes an error message.
pub struct Driver {
    definition: Arc<Definition>,
    strategy: Box<dyn Strategy>,
    worker: usize,
    workers: usize,
    table: Allowed,
    batches: u64,
    post: Post,
}

/// An encoder that gets no more rows of a partition encodes what it has left, if that is at least
/// this many rows. Fewer are sent to the owner. Plain stitching sends any remainder.
pub const SMALLEST_GROUP_ROWS: usize = 1024;

/// The rows that one batch has for one partition.
#[derive(Clone, Copy)]
pub struct Portion<'a> {
    /// The partition.
    pub key: &'a PartitionKey,
    /// The number of rows.
    pub rows: u64,
    /// Their size in memory.
    pub bytes: u64,
}

/// What the caller knows about a batch and the load. The strategy sees it as a [`Batch`].
pub struct Facts<'a> {
    /// The size of the batch in memory.
    pub bytes: u64,
    /// An estimate of all the table's input, if there is one.
    pub total_bytes: Option<u64>,
    /// An estimate of what this worker has yet to read, if there is one.
    pub unread_bytes: Option<u64>,
    /// An estimate of the size in memory of the rows that fill one file.
    pub file_bytes: u64,
    /// The workers that earlier rows are still queueing for, in ascending order.
    pub backed_up: &'a [usize],
}

/// The cluster that a driver runs in, and its place there. The strategy sees it as a [`Setup`].
#[derive(Clone, Copy, Debug)]
pub struct Topology {
    /// The index of this worker.
    pub worker: usize,
    /// The number of workers in the cluster.
    pub workers: usize,
    /// The number of workers in each process.
    pub threads: usize,
    /// The number of processes that read input.
    pub scanners: usize,
    /// The number of workers that can read at once.
    pub readers: usize,
    /// What the table and its store allow.
    pub table: Allowed,
}

impl Driver {
    /// Builds a strategy for one worker. `given` has the settings that are not at their defaults.
    pub fn new(
        definition: Arc<Definition>,
        given: &BTreeMap<String, f64>,
        topology: Topology,
    ) -> Self {
        let mut values = BTreeMap::new();
        for setting in &definition.settings {
            let value = given.get(&setting.name).unwrap_or(&setting.default);
            values.insert(setting.name.clone(), *value);
        }
        let setup = Setup {
            worker: topology.worker,
            workers: topology.workers,
            threads: topology.threads,
            scanners: topology.scanners,
            readers: topology.readers,
            table: topology.table,
            strategy: definition.name,
            values,
        };
        Self {
            strategy: (definition.build)(&setup),
            definition,
            worker: topology.worker,
            workers: topology.workers,
            table: topology.table,
            batches: 0,
            post: Post::default(),
        }
    }

    /// Places the portions of a batch. Each placement is one that the table allows.
    pub fn place(&mut self, portions: &[Portion], facts: Facts) -> Result<Vec<Placement>, String> {
        let batch = Batch {
            number: self.batches,
            rows: portions.iter().map(|portion| portion.rows).sum(),
            bytes: facts.bytes,
            total_bytes: facts.total_bytes,
            unread_bytes: facts.unread_bytes,
            file_bytes: facts.file_bytes,
            backed_up: facts.backed_up,
        };
        self.batches += 1;
        let mut placements = Vec::with_capacity(portions.len());
        for portion in portions {
            let arrival = Arrival {
                key: portion.key,
                rows: portion.rows,
                bytes: portion.bytes,
                batch: &batch,
            };
            let placement = self.strategy.place(&arrival, &mut self.post);
            self.check(placement)?;
            placements.push(self.as_allowed(placement));
        }
        self.strategy.react(Event::Placed, &mut self.post);
        Ok(placements)
    }

    fn check(&self, placement: Placement) -> Result<(), String> {
        let name = self.definition.name;
        if let Some(owner) = placement.owner() {
            self.check_worker(owner)?;
        }
        match placement {
            Placement::Via { .. } if !self.definition.relays_on(self.workers) => Err(format!(
                "exchange {name} relays rows, but is not defined as relaying on {} workers",
                self.workers
            )),
            Placement::Via { encoder, .. } => self.check_worker(encoder),
            Placement::Split { count: 0, .. } => {
                Err(format!("exchange {name} splits rows among no workers"))
            }
            Placement::Split { first, count } => self.check_worker(first.saturating_add(count - 1)),
            _ => Ok(()),
        }
    }

    /// Returns the nearest placement that the table allows, in its simplest form.
    fn as_allowed(&self, placement: Placement) -> Placement {
        let Some(owner) = placement.owner() else {
            return placement;
        };
        match placement {
            _ if !self.table.can_stitch => Placement::To(owner),
            Placement::Compose(_) if self.table.can_compose => placement,
            Placement::Via { encoder, .. } if encoder == owner => Placement::To(owner),
            Placement::Via { .. } | Placement::To(_) => placement,
            _ if owner == self.worker => Placement::To(owner),
            Placement::Fill(_) if self.table.can_split => placement,
            _ => Placement::Stitch(owner),
        }
    }

    /// Tells the strategy that it must soon release the rows that it holds.
    pub fn press(&mut self) {
        self.strategy.react(Event::Pressure, &mut self.post);
    }

    /// Hands the strategy a message from the worker `from`.
    pub fn deliver(&mut self, from: usize, bytes: &[u8]) {
        self.strategy
            .react(Event::Message(Message { from, bytes }), &mut self.post);
    }

    /// Returns the messages that the strategy has sent since the last call.
    pub fn take_letters(&mut self) -> Result<Vec<Letter>, String> {
        let workers = self.post.letters.iter().map(|(worker, _)| *worker);
        if let Some(highest) = workers.max() {
            self.check_worker(highest)?;
        }
        Ok(std::mem::take(&mut self.post.letters))
    }

    /// Returns the partitions that have been released since the last call, each with its placement.
    pub fn take_releases(&mut self) -> Result<Vec<(PartitionKey, Placement)>, String> {
        let mut releases = Vec::new();
        for (key, placement) in std::mem::take(&mut self.post.releases) {
            self.check(placement)?;
            if placement != Placement::Hold {
                releases.push((key, self.as_allowed(placement)));
            }
        }
        Ok(releases)
    }

    /// Adds to `counters` what the strategy has counted since the last call.
    pub fn take_counts(&mut self, counters: &mut BTreeMap<String, u64>) -> Result<(), String> {
        for (name, count) in std::mem::take(&mut self.post.counts) {
            if !self.definition.counters.contains(&name) {
                return Err(format!(
                    "exchange {} counts {name}, which it does not declare",
                    self.definition.name
                ));
            }
            *counters.entry(name.to_owned()).or_default() += count;
        }
        Ok(())
    }

    fn check_worker(&self, worker: usize) -> Result<(), String> {
        if worker < self.workers {
            return Ok(());
        }
        Err(format!(
            "exchange {} names worker {worker}, but the last is {}",
            self.definition.name,
            self.workers - 1
        ))
    }
}
