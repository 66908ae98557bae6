//! Places each partition with the process that has read most of it, unless that process is full.
//!
//! A sender holds the rows of a partition that has no owner, and tells worker 0 how many. Worker 0 decides when it has
//! heard enough of the partition, or when a sender can wait no longer. An owner never changes.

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
    Seen(Seen),
    /// To worker 0: decide on all that I hold.
    Urge,
    Owners(Vec<(PartitionKey, usize)>),
}

/// What one batch brought.
#[derive(Default, Serialize, Deserialize)]
struct Seen {
    held: Vec<(PartitionKey, u64)>,
    /// By owner.
    placed: BTreeMap<usize, u64>,
    total_bytes: Option<u64>,
}

struct Locality {
    owners: HashMap<PartitionKey, usize>,
    seen: Seen,
    referee: Option<Referee>,
}

/// On worker 0.
#[derive(Default)]
struct Referee {
    threads: usize,
    scanners: usize,
    balance: f64,
    sample_bytes: u64,
    /// The bytes of each partition without an owner, by the worker that holds them.
    open: BTreeMap<PartitionKey, BTreeMap<usize, u64>>,
    owners: HashMap<PartitionKey, usize>,
    /// By worker: what its partitions were expected to bring, and what they have brought.
    loads: Vec<(u64, u64)>,
    processes_heard: HashSet<usize>,
    read_bytes: u64,
    total_bytes: u64,
    /// By worker.
    answers: BTreeMap<usize, Vec<(PartitionKey, usize)>>,
}

impl Locality {
    fn new(setup: &Setup) -> Self {
        let referee = (setup.worker == 0).then(|| Referee {
            threads: setup.threads,
            scanners: setup.scanners,
            balance: setup.setting("balance"),
            sample_bytes: setup.setting("sample_bytes") as u64,
            loads: vec![(0, 0); setup.workers],
            ..Referee::default()
        });
        Self {
            owners: HashMap::default(),
            seen: Seen::default(),
            referee,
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
        let message = match event {
            Event::Placed => return post.send(0, &Letter::Seen(std::mem::take(&mut self.seen))),
            Event::Message(message) => message,
            _ => return post.send(0, &Letter::Urge),
        };
        match (message.read(), &mut self.referee) {
            (Letter::Owners(owners), _) => {
                owners
                    .iter()
                    .for_each(|(key, owner)| post.release(key, *owner));
                self.owners.extend(owners);
            }
            (Letter::Seen(seen), Some(referee)) => referee.hear(message.sender(), seen, post),
            (Letter::Urge, Some(referee)) => {
                let held = referee
                    .open
                    .iter()
                    .filter(|(_, holders)| holders.contains_key(&message.sender()));
                referee.decide(held.map(|(key, _)| key.clone()).collect(), post);
            }
            _ => {}
        }
    }
}

impl Referee {
    fn hear(&mut self, sender: usize, seen: Seen, post: &mut Post) {
        self.processes_heard.insert(sender / self.threads);
        self.read_bytes += seen
            .placed
            .values()
            .chain(seen.held.iter().map(|(_, bytes)| bytes))
            .sum::<u64>();
        self.total_bytes = seen.total_bytes.unwrap_or(0).max(self.read_bytes);
        seen.placed
            .into_iter()
            .for_each(|(owner, bytes)| self.loads[owner].1 += bytes);
        let mut ripe = Vec::new();
        for (key, bytes) in seen.held {
            if let Some(&owner) = self.owners.get(&key) {
                self.loads[owner].1 += bytes;
                self.answers.entry(sender).or_default().push((key, owner));
                continue;
            }
            let holders = self.open.entry(key.clone()).or_default();
            *holders.entry(sender).or_default() += bytes;
            // Until every process has spoken, a partition that all of them read looks like one's own.
            if self.processes_heard.len() == self.scanners
                && holders.values().sum::<u64>() >= self.sample_bytes
            {
                ripe.push(key);
            }
        }
        self.decide(ripe, post);
    }

    fn decide(&mut self, keys: Vec<PartitionKey>, post: &mut Post) {
        let mut cases: Vec<_> = keys
            .into_iter()
            .filter_map(|key| self.open.remove_entry(&key))
            .collect();
        cases.sort_by_cached_key(|(_, holders)| std::cmp::Reverse(holders.values().sum::<u64>()));
        for (key, holders) in cases {
            let owner = self.choose(&holders, post);
            holders.into_keys().for_each(|holder| {
                self.answers
                    .entry(holder)
                    .or_default()
                    .push((key.clone(), owner))
            });
            self.owners.insert(key, owner);
        }
        for (worker, owners) in std::mem::take(&mut self.answers) {
            post.send(worker, &Letter::Owners(owners));
        }
    }

    fn choose(&mut self, holders: &BTreeMap<usize, u64>, post: &mut Post) -> usize {
        let load = |worker: &(u64, u64)| worker.0.max(worker.1);
        let loads: Vec<u64> = self
            .loads
            .chunks(self.threads)
            .map(|workers| workers.iter().map(load).sum())
            .collect();
        let mut held = vec![0; loads.len()];
        holders
            .iter()
            .for_each(|(worker, bytes)| held[worker / self.threads] += bytes);
        // What every scanner sees alike will go on coming; the rest is a cluster that may end at any time.
        let (bytes, everywhere) = (
            held.iter().sum::<u64>(),
            held[..self.scanners].iter().min().unwrap_or(&0),
        );
        let growth = self.total_bytes as f64 / self.read_bytes.max(1) as f64 - 1.0;
        let expected = bytes + ((everywhere * self.scanners as u64) as f64 * growth) as u64;
        let limit = self.balance * self.total_bytes as f64 / loads.len() as f64;
        // Half of a partition may stick out, or the last one of an even share would never fit.
        let has_room = |process: &usize| (loads[*process] + expected / 2) as f64 <= limit;
        let nearest = (0..loads.len())
            .filter(|process| held[*process] > 0)
            .filter(has_room);
        let lightest = (0..loads.len())
            .min_by_key(|process| loads[*process])
            .unwrap_or(0);
        // A lead of a few bytes is chance, and not worth any imbalance.
        let has_lead =
            |process: &usize| held[*process] as f64 > held[lightest] as f64 * self.balance;
        let process = nearest
            .max_by_key(|process| held[*process])
            .filter(has_lead)
            .unwrap_or(lightest);
        let is_nearest = held.iter().all(|other| *other <= held[process]);
        post.count(
            if is_nearest {
                "placed_with_their_bytes"
            } else {
                "placed_for_balance"
            },
            1,
        );
        let workers = process * self.threads..(process + 1) * self.threads;
        let owner = workers
            .min_by_key(|worker| load(&self.loads[*worker]))
            .expect("a process has a worker");
        self.loads[owner] = (self.loads[owner].0 + expected, self.loads[owner].1 + bytes);
        owner
    }
}
