//! How one worker of a large cluster gets the plan, and follows it.
//!
//! It holds its rows until the plan comes. A partition's owner never changes after that, so it has
//! one file. Its encoders may: one that has grown far heavier than planned is spread at once.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::plan::{
    CLUSTER_ROWS, DOMINANT_SHARE, Encoders, Entry, GOOD_GROUP_ROWS, MAX_KEYS, Plan, Planner,
    Sample, Sighting,
};
use super::{WORTH_ENCODING, share_of};
use crate::exchange::{Arrival, Event, PartitionKey, Placement, Post, Setup};

/// Worker 0 plans when it has this many samples, or one for each reader.
const ENOUGH_SAMPLES: usize = 32;
/// An encoder takes on at most this part of its fair share for a partition that was not foreseen.
const SURPRISE_WEIGHT: f64 = 0.25;
/// A light partition may well stay for the whole load, so it is spread more thinly.
const LEAST_SURPRISE_ENCODERS: usize = 4;
/// Fewer rows in a batch say nothing of a partition's weight.
const SURPRISE_ROWS: u64 = 16;
/// A partition is a surprise when it weighs this many times what was planned.
const SURPRISE_FACTOR: f64 = 3.0;
/// The multiples of this number fall more evenly between 0 and 1 than random draws do.
const GOLDEN_RATIO: f64 = 0.618_033_988_749_895;

#[derive(Serialize, Deserialize)]
enum Letter {
    /// A sender tells worker 0 what a batch brought.
    Sample(Sample),
    /// A sender asks worker 0 to plan now.
    Urge,
    /// Worker 0 tells everyone the plan.
    Plan(Plan),
    /// A sender proposes an owner to the worker that a partition hashes to.
    Claim(PartitionKey, usize),
    /// The answer is the first owner that was proposed.
    Owner(PartitionKey, usize),
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Sampling,
    Weighted,
    Clustered,
}

/// What this worker sees of a partition.
#[derive(Clone, Copy)]
struct Seen {
    rows: u64,
    /// The partition's share of its batch. For held rows it is the greatest share of any batch.
    share: f64,
}

pub(super) struct Planned {
    worker: usize,
    workers: usize,
    readers: usize,
    readers_encode: bool,
    phase: Phase,
    entries: HashMap<PartitionKey, Entry>,
    held: BTreeMap<PartitionKey, Seen>,
    /// The sample of the batch in hand.
    sample: Sample,
    batches: u64,
    rows_read: u64,
    /// An estimate of the rows of the whole load.
    all_rows: f64,
    /// Worker 0 has it until it has planned.
    planner: Option<Planner>,
    /// The owners of the claimed partitions that hash to this worker.
    claims: HashMap<PartitionKey, usize>,
}

impl Planned {
    pub(super) fn new(setup: &Setup, has_readers: bool) -> Self {
        Self {
            worker: setup.worker,
            workers: setup.workers,
            readers: setup.readers.max(1),
            readers_encode: has_readers && setup.table.can_stitch,
            phase: Phase::Sampling,
            entries: HashMap::default(),
            held: BTreeMap::new(),
            sample: Sample::default(),
            batches: 0,
            rows_read: 0,
            all_rows: 0.0,
            planner: (setup.worker == 0).then(Planner::default),
            claims: HashMap::default(),
        }
    }

    pub(super) fn place(&mut self, arrival: &Arrival, post: &mut Post) -> Placement {
        let batch = arrival.batch;
        self.rows_read += arrival.rows;
        self.all_rows = match batch.total_bytes {
            Some(total) => total as f64 * batch.rows as f64 / batch.bytes.max(1) as f64,
            None => 0.0,
        };
        self.all_rows = self
            .all_rows
            .max(self.rows_read as f64 * self.readers as f64);
        if self.phase == Phase::Sampling {
            self.sample.bytes = batch.bytes;
            self.sample.keys.push(Sighting {
                key: arrival.key.clone(),
                rows: arrival.rows,
                bytes: arrival.bytes,
            });
        }
        let seen = Seen {
            rows: arrival.rows,
            share: share_of(arrival),
        };
        self.place_or_hold(arrival.key, seen, post)
    }

    fn place_or_hold(&mut self, key: &PartitionKey, seen: Seen, post: &mut Post) -> Placement {
        if let Some(entry) = self.entries.get(key) {
            return self.follow(key, *entry, seen, post);
        }
        if self.phase == Phase::Weighted {
            return self.follow(key, unplanned(key.owner(self.workers)), seen, post);
        }
        if let Some(held) = self.held.get_mut(key) {
            held.rows += seen.rows;
            held.share = held.share.max(seen.share);
            return Placement::Hold;
        }
        self.held.insert(key.clone(), seen);
        if self.phase == Phase::Clustered {
            let referee = key.owner(self.workers);
            let proposed = if seen.rows >= CLUSTER_ROWS {
                self.worker
            } else {
                referee
            };
            post.send(referee, &Letter::Claim(key.clone(), proposed));
        }
        Placement::Hold
    }

    fn follow(&self, key: &PartitionKey, entry: Entry, seen: Seen, post: &mut Post) -> Placement {
        let owner = entry.owner;
        let encoder = match self.encoders_now(key, entry, seen) {
            Encoders::Owner => return Placement::To(owner),
            Encoders::Readers => self.worker - self.worker % self.stride(),
            Encoders::Stretch { start, length } => self.encoder_along(start, length),
        };
        if self.stride() >= self.workers {
            return Placement::To(owner);
        }
        if encoder != self.worker && encoder != owner {
            post.count("relayed_rows", seen.rows);
        }
        Placement::Via { encoder, owner }
    }

    /// Returns who encodes a partition, given how heavy it is now.
    fn encoders_now(&self, key: &PartitionKey, entry: Entry, seen: Seen) -> Encoders {
        let local_share = if self.phase == Phase::Clustered {
            WORTH_ENCODING
        } else {
            DOMINANT_SHARE
        };
        if self.readers_encode && seen.share >= local_share {
            return Encoders::Readers;
        }
        let mut planned = entry;
        // A partition that was hot may have cooled, and its rows would then be scraps everywhere.
        let weight = seen.share * self.workers as f64;
        if matches!(entry.encoders, Encoders::Readers) && weight * SURPRISE_FACTOR < entry.weight {
            planned = unplanned(entry.owner);
        }
        let is_surprise = seen.rows >= SURPRISE_ROWS
            && weight >= SURPRISE_WEIGHT
            && weight >= planned.weight * SURPRISE_FACTOR;
        if !is_surprise {
            return planned.encoders;
        }
        // In clustered input the other readers have other partitions.
        if self.phase == Phase::Clustered && seen.rows >= CLUSTER_ROWS && entry.owner == self.worker
        {
            return Encoders::Owner;
        }
        // Rounding lets senders whose batches differ a little agree on the stretch, and so fill it evenly.
        let encoders = ((weight / SURPRISE_WEIGHT).ceil() as usize)
            .next_power_of_two()
            .max(LEAST_SURPRISE_ENCODERS);
        Encoders::Stretch {
            start: key.owner(self.workers) as f64,
            length: encoders.min(self.workers) as f64,
        }
    }

    /// A small load uses only every so-many-th worker as an encoder, so that its row groups are not
    /// tiny.
    fn stride(&self) -> usize {
        let rows_per_worker = self.all_rows / self.workers as f64;
        (GOOD_GROUP_ROWS / rows_per_worker.max(1.0)).ceil() as usize
    }

    fn encoder_along(&self, start: f64, length: f64) -> usize {
        let turn = self.batches * self.readers as u64 + self.worker as u64;
        let point = start + (turn as f64 * GOLDEN_RATIO).fract() * length;
        let first = start as usize;
        let steps = point as usize - first;
        (first + steps - steps % self.stride()) % self.workers
    }

    pub(super) fn react(&mut self, event: Event, post: &mut Post) {
        match event {
            Event::Placed => {
                self.batches += 1;
                if self.phase == Phase::Sampling {
                    self.send_sample(post);
                }
            }
            Event::Pressure => post.send(0, &Letter::Urge),
            Event::Message(message) => self.receive(message.sender(), message.read(), post),
        }
    }

    fn send_sample(&mut self, post: &mut Post) {
        let mut sample = std::mem::take(&mut self.sample);
        sample.rows_per_reader = self.all_rows / self.readers as f64;
        sample.keys.sort_by_key(|sighting| Reverse(sighting.bytes));
        sample.keys.truncate(MAX_KEYS);
        post.send(0, &Letter::Sample(sample));
    }

    fn receive(&mut self, sender: usize, letter: Letter, post: &mut Post) {
        match letter {
            Letter::Sample(sample) => {
                let Some(planner) = &mut self.planner else {
                    return;
                };
                planner.add(sample);
                if planner.batches >= self.readers.min(ENOUGH_SAMPLES) {
                    self.plan(post);
                }
            }
            Letter::Urge => self.plan(post),
            Letter::Plan(plan) => self.adopt(plan, post),
            Letter::Claim(key, proposed) => {
                let owner = *self.claims.entry(key.clone()).or_insert(proposed);
                post.send(sender, &Letter::Owner(key, owner));
            }
            Letter::Owner(key, owner) => {
                self.entries.insert(key.clone(), unplanned(owner));
                if let Some(seen) = self.held.remove(&key) {
                    self.release(&key, seen, post);
                }
            }
        }
    }

    fn plan(&mut self, post: &mut Post) {
        let Some(planner) = self.planner.take() else {
            return;
        };
        let letter = Letter::Plan(planner.plan(self.workers, self.readers_encode));
        for worker in 0..self.workers {
            post.send(worker, &letter);
        }
    }

    fn adopt(&mut self, plan: Plan, post: &mut Post) {
        match plan {
            Plan::Weighted(entries) => {
                self.entries.extend(entries);
                self.phase = Phase::Weighted;
            }
            Plan::Clustered => self.phase = Phase::Clustered,
        }
        for (key, seen) in std::mem::take(&mut self.held) {
            self.release(&key, seen, post);
        }
        // The held rows have taken a turn of their own.
        self.batches += 1;
    }

    fn release(&mut self, key: &PartitionKey, seen: Seen, post: &mut Post) {
        let placement = self.place_or_hold(key, seen, post);
        post.release_as(key, placement);
    }
}

fn unplanned(owner: usize) -> Entry {
    Entry {
        owner,
        weight: 0.0,
        encoders: Encoders::Owner,
    }
}
