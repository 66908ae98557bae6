//! The `locality` strategy. It places each partition with the process that has read most of it,
//! unless that process is full.
//!
//! A sender holds the rows of a partition that has no owner, and tells worker 0 how many. Worker 0
//! decides when it has heard enough of the partition, or when a sender can wait no longer. An owner
//! never changes.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use crate::exchange::{Arrival, Definition, Event, PartitionKey, Placement, Post, Setup, Strategy};

pub(super) fn definition() -> Definition {
    Definition::new(
        "locality",
        "a partition goes to the process that holds most of its bytes",
        Locality::new,
    )
    .setting("balance", 1.1, 1.0..=1e6)
    .setting("sample_bytes", f64::from(4 << 20), 0.0..=1e18)
    .counter("placed_with_their_bytes")
    .counter("placed_for_balance")
    .one_writer()
    .reading_whole_files()
}

#[derive(Serialize, Deserialize)]
enum Letter {
    /// A sender tells worker 0 what a batch brought.
    Seen(Seen),
    /// A sender asks worker 0 to decide on all that it holds.
    Urge,
    /// Worker 0 tells a sender the owner of each of some partitions.
    Owners(Vec<(PartitionKey, usize)>),
}

/// What one batch brought.
#[derive(Default, Serialize, Deserialize)]
struct Seen {
    /// The bytes of each partition that has no owner yet.
    held: Vec<(PartitionKey, u64)>,
    /// The bytes that went to each owner.
    placed: BTreeMap<usize, u64>,
    total_bytes: Option<u64>,
}

struct Locality {
    owners: HashMap<PartitionKey, usize>,
    seen: Seen,
    /// Only worker 0 has a referee.
    referee: Option<Referee>,
}

/// The part of the strategy that chooses owners.
#[derive(Default)]
struct Referee {
    threads: usize,
    scanners: usize,
    balance: f64,
    sample_bytes: u64,
    /// The bytes of each partition without an owner, by the worker that holds them.
    open: BTreeMap<PartitionKey, BTreeMap<usize, u64>>,
    owners: HashMap<PartitionKey, usize>,
    /// The load of each worker.
    loads: Vec<Load>,
    processes_heard: HashSet<usize>,
    read_bytes: u64,
    total_bytes: u64,
    /// The owners that each worker has yet to be told.
    answers: BTreeMap<usize, Vec<(PartitionKey, usize)>>,
}

/// The bytes of the partitions that one worker owns.
#[derive(Clone, Copy, Default)]
struct Load {
    /// What the partitions were expected to bring when they were placed.
    expected: u64,
    /// What they have brought so far.
    received: u64,
}

impl Load {
    fn bytes(&self) -> u64 {
        self.expected.max(self.received)
    }
}

impl Locality {
    fn new(setup: &Setup) -> Self {
        let referee = if setup.worker == 0 {
            Some(Referee::new(setup))
        } else {
            None
        };
        Self {
            owners: HashMap::default(),
            seen: Seen::default(),
            referee,
        }
    }

    fn receive(&mut self, sender: usize, letter: Letter, post: &mut Post) {
        match letter {
            Letter::Owners(owners) => {
                for (key, owner) in owners {
                    post.release(&key, owner);
                    self.owners.insert(key, owner);
                }
            }
            Letter::Seen(seen) => {
                if let Some(referee) = &mut self.referee {
                    referee.hear(sender, seen, post);
                }
            }
            Letter::Urge => {
                if let Some(referee) = &mut self.referee {
                    referee.decide(referee.held_by(sender), post);
                }
            }
        }
    }
}

impl Strategy for Locality {
    fn place(&mut self, arrival: &Arrival, _: &mut Post) -> Placement {
        self.seen.total_bytes = arrival.batch.total_bytes;
        let Some(&owner) = self.owners.get(arrival.key) else {
            self.seen.held.push((arrival.key.clone(), arrival.bytes));
            return Placement::Hold;
        };
        *self.seen.placed.entry(owner).or_default() += arrival.bytes;
        Placement::To(owner)
    }

    fn react(&mut self, event: Event, post: &mut Post) {
        match event {
            Event::Placed => post.send(0, &Letter::Seen(std::mem::take(&mut self.seen))),
            Event::Message(message) => self.receive(message.sender(), message.read(), post),
            _ => post.send(0, &Letter::Urge),
        }
    }
}

impl Referee {
    fn new(setup: &Setup) -> Self {
        Self {
            threads: setup.threads,
            scanners: setup.scanners,
            balance: setup.setting("balance"),
            sample_bytes: setup.setting("sample_bytes") as u64,
            loads: vec![Load::default(); setup.workers],
            ..Self::default()
        }
    }

    /// Returns the partitions without an owner of which a worker holds rows.
    fn held_by(&self, worker: usize) -> Vec<PartitionKey> {
        let mut keys = Vec::new();
        for (key, holders) in &self.open {
            if holders.contains_key(&worker) {
                keys.push(key.clone());
            }
        }
        keys
    }

    /// Counts a sender's batch, and decides on the partitions of which enough has been seen.
    fn hear(&mut self, sender: usize, seen: Seen, post: &mut Post) {
        self.processes_heard.insert(sender / self.threads);
        for (owner, bytes) in seen.placed {
            self.read_bytes += bytes;
            self.loads[owner].received += bytes;
        }
        let mut ripe = Vec::new();
        for (key, bytes) in seen.held {
            self.read_bytes += bytes;
            if let Some(&owner) = self.owners.get(&key) {
                self.loads[owner].received += bytes;
                self.answers.entry(sender).or_default().push((key, owner));
                continue;
            }
            let holders = self.open.entry(key.clone()).or_default();
            *holders.entry(sender).or_default() += bytes;
            // Until every process has spoken, a partition that all of them read looks like the
            // sender's own.
            if self.processes_heard.len() == self.scanners
                && holders.values().sum::<u64>() >= self.sample_bytes
            {
                ripe.push(key);
            }
        }
        self.total_bytes = seen.total_bytes.unwrap_or(0).max(self.read_bytes);
        self.decide(ripe, post);
    }

    /// Gives partitions their owners, the largest first, and tells those who hold their rows.
    fn decide(&mut self, keys: Vec<PartitionKey>, post: &mut Post) {
        let mut cases = Vec::new();
        for key in keys {
            if let Some(holders) = self.open.remove(&key) {
                cases.push((key, holders));
            }
        }
        cases.sort_by_cached_key(|(_, holders)| Reverse(holders.values().sum::<u64>()));
        for (key, holders) in cases {
            let owner = self.choose_owner(&holders, post);
            for holder in holders.into_keys() {
                let answers = self.answers.entry(holder).or_default();
                answers.push((key.clone(), owner));
            }
            self.owners.insert(key, owner);
        }
        for (worker, owners) in std::mem::take(&mut self.answers) {
            post.send(worker, &Letter::Owners(owners));
        }
    }

    /// Chooses a partition's owner from the bytes that each worker holds of it.
    fn choose_owner(&mut self, holders: &BTreeMap<usize, u64>, post: &mut Post) -> usize {
        let mut held = vec![0; self.loads.len().div_ceil(self.threads)];
        for (worker, bytes) in holders {
            held[worker / self.threads] += bytes;
        }
        let bytes: u64 = held.iter().sum();
        let expected = bytes + self.bytes_to_come(&held);
        let process = self.choose_process(&held, expected);
        if held.iter().all(|other| *other <= held[process]) {
            post.count("placed_with_their_bytes", 1);
        } else {
            post.count("placed_for_balance", 1);
        }
        let workers = process * self.threads..(process + 1) * self.threads;
        let owner = workers
            .min_by_key(|worker| self.loads[*worker].bytes())
            .expect("a process has a worker");
        self.loads[owner].expected += expected;
        self.loads[owner].received += bytes;
        owner
    }

    /// Estimates the rest of a partition from the bytes that each process holds of it.
    ///
    /// What every scanner sees alike will go on coming. Anything more is a cluster of rows that may
    /// end at any time.
    fn bytes_to_come(&self, held: &[u64]) -> u64 {
        let everywhere = held[..self.scanners].iter().min().unwrap_or(&0);
        let growth = self.total_bytes as f64 / self.read_bytes.max(1) as f64 - 1.0;
        ((everywhere * self.scanners as u64) as f64 * growth) as u64
    }

    /// Chooses the process that holds most of a partition and has room for its `expected` bytes, or
    /// else the process with the lightest load.
    fn choose_process(&self, held: &[u64], expected: u64) -> usize {
        let mut loads: Vec<u64> = Vec::with_capacity(held.len());
        for workers in self.loads.chunks(self.threads) {
            loads.push(workers.iter().map(Load::bytes).sum());
        }
        let limit = self.balance * self.total_bytes as f64 / loads.len() as f64;
        // Half of a partition may stick out, or the last one of an even share would never fit.
        let has_room = |process: usize| (loads[process] + expected / 2) as f64 <= limit;
        let nearest = (0..loads.len())
            .filter(|process| held[*process] > 0 && has_room(*process))
            .max_by_key(|process| held[*process]);
        let lightest = (0..loads.len())
            .min_by_key(|process| loads[*process])
            .unwrap_or(0);
        match nearest {
            // A lead of a few bytes is chance, and not worth any imbalance.
            Some(nearest) if held[nearest] as f64 > held[lightest] as f64 * self.balance => nearest,
            _ => lightest,
        }
    }
}
