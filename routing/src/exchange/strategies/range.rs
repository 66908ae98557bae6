//! Flink's range distribution for Iceberg. Worker 0 merges the senders' key counts, walks the keys in order, and fills
//! each writer to its share; a key that straddles a boundary is split. With too many keys it cuts ranges from samples.
//!
//! Flink closes its files at the checkpoint that brings an assignment, so it can start round-robin. Files here stay
//! open, so rows are held until the first assignment, as Spark samples before it writes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::exchange::{Arrival, Definition, Event, PartitionKey, Placement, Post, Setup, Strategy};

const MIB: f64 = (1 << 20) as f64;
/// How many times the keys of one sender worker 0 merges before it takes them as samples.
const MERGED_KEYS_FACTOR: usize = 10;

pub(super) fn definition() -> Definition {
    Definition::new(
        "range",
        "keys in order fill each worker to its share, by counts that worker 0 merges",
        Range::new,
    )
    .setting("sample_bytes", 16.0 * MIB, 0.0..=1e18)
    .setting("interval_bytes", 4096.0 * MIB, 1.0..=1e18)
    .setting("file_cost", 0.0, 0.0..=1.0)
    .setting("max_keys", 10_000.0, 1.0..=1e7)
    .counter("assignments")
    .counter("sampled_assignments")
    .counter("unseen_runs")
}

type Counts = BTreeMap<PartitionKey, u64>;

#[derive(Serialize, Deserialize)]
enum Letter {
    /// To worker 0: an assignment is due, unless there have been more than so many.
    Due(u64),
    Poll,
    /// With whether they are a sample.
    Counts(Counts, bool),
    Assignment(Assignment),
}

#[derive(Serialize, Deserialize)]
enum Assignment {
    Map(BTreeMap<PartitionKey, Vec<Share>>),
    /// The last key of each writer.
    Bounds(Vec<PartitionKey>),
}

#[derive(Serialize, Deserialize)]
struct Share {
    writer: usize,
    weight: u64,
    sent: u64,
}

#[derive(Default)]
struct Range {
    worker: usize,
    workers: usize,
    sample_bytes: u64,
    interval_bytes: u64,
    file_cost: f64,
    max_keys: usize,
    /// Since the last poll.
    counts: Counts,
    bytes: u64,
    held: Counts,
    assignment: Option<Assignment>,
    assignments: u64,
    has_asked: bool,
    poll: Poll,
}

/// On worker 0.
#[derive(Default)]
struct Poll {
    started: u64,
    answers: usize,
    counts: Counts,
    is_sample: bool,
}

impl Range {
    fn new(setup: &Setup) -> Self {
        Self {
            worker: setup.worker,
            workers: setup.workers,
            sample_bytes: setup.setting("sample_bytes") as u64,
            interval_bytes: setup.setting("interval_bytes") as u64,
            file_cost: setup.setting("file_cost"),
            max_keys: setup.setting("max_keys") as usize,
            ..Self::default()
        }
    }

    fn writer(
        &mut self,
        key: &PartitionKey,
        bytes: u64,
        turn: u64,
        post: &mut Post,
    ) -> Option<usize> {
        let shares = match self.assignment.as_mut()? {
            Assignment::Bounds(bounds) => return Some(bounds.partition_point(|last| last < key)),
            Assignment::Map(map) => map.get_mut(key).into_iter().flatten(),
        };
        let fullness = |share: &Share| (share.sent + bytes / 2) as f64 / share.weight as f64;
        let Some(share) = shares.min_by(|one, other| fullness(one).total_cmp(&fullness(other)))
        else {
            post.count("unseen_runs", 1);
            return Some((self.worker + turn as usize) % self.workers);
        };
        share.sent += bytes;
        Some(share.writer)
    }

    fn ask(&mut self, post: &mut Post) {
        if !std::mem::replace(&mut self.has_asked, true) {
            post.send(0, &Letter::Due(self.assignments));
        }
    }

    fn assign(&self, counts: Counts, is_sample: bool) -> Assignment {
        let total: u64 = counts.values().sum();
        if is_sample {
            let bounds = evenly_spaced(&counts, total as f64 / self.workers as f64, 1.0);
            return Assignment::Bounds(bounds.take(self.workers - 1).cloned().collect());
        }
        let cost = (total as f64 / self.workers as f64 * self.file_cost) as u64;
        // A key pays for a file on each writer that it is expected to need.
        let charged =
            |bytes: u64| bytes + cost * (bytes * self.workers as u64).div_ceil(total.max(1));
        let share = counts
            .values()
            .map(|bytes| charged(*bytes))
            .sum::<u64>()
            .div_ceil(self.workers as u64);
        let (mut writer, mut room) = (0, share);
        let place = |(key, bytes): (PartitionKey, u64)| {
            let (mut left, mut shares) = (charged(bytes), Vec::new());
            while left > 0 {
                // No piece is smaller than the cost of its file.
                let is_whole = left <= room + cost || writer == self.workers - 1;
                let weight = if is_whole {
                    left
                } else {
                    room.max(cost).max(1)
                };
                shares.push(Share {
                    writer,
                    weight,
                    sent: 0,
                });
                (left, room) = (left - weight, room.saturating_sub(weight));
                if room == 0 && writer < self.workers - 1 {
                    (writer, room) = (writer + 1, share);
                }
            }
            (key, shares)
        };
        Assignment::Map(counts.into_iter().map(place).collect())
    }

    fn receive(&mut self, letter: Letter, post: &mut Post) {
        let workers = self.workers;
        let tell_all = |post: &mut Post, letter: Letter| {
            (0..workers).for_each(|worker| post.send(worker, &letter))
        };
        match letter {
            Letter::Due(assignments) if assignments == self.poll.started => {
                self.poll.started += 1;
                tell_all(post, Letter::Poll);
            }
            Letter::Due(_) => {}
            Letter::Poll => {
                let (mut counts, bytes) = (
                    std::mem::take(&mut self.counts),
                    std::mem::take(&mut self.bytes),
                );
                let is_sample = counts.len() > self.max_keys;
                if is_sample {
                    let (step, mut sample) = (bytes as f64 / self.max_keys as f64, Counts::new());
                    let keys = evenly_spaced(&counts, step, 0.5);
                    keys.for_each(|key| {
                        *sample.entry(key.clone()).or_default() += step.ceil() as u64
                    });
                    counts = sample;
                }
                post.send(0, &Letter::Counts(counts, is_sample));
            }
            Letter::Counts(counts, is_sample) => {
                let poll = &mut self.poll;
                counts
                    .into_iter()
                    .for_each(|(key, bytes)| *poll.counts.entry(key).or_default() += bytes);
                poll.is_sample |=
                    is_sample || poll.counts.len() > self.max_keys * MERGED_KEYS_FACTOR;
                poll.answers += 1;
                if poll.answers == workers {
                    let next = Poll {
                        started: poll.started,
                        ..Poll::default()
                    };
                    let Poll {
                        counts, is_sample, ..
                    } = std::mem::replace(poll, next);
                    post.count("assignments", 1);
                    post.count("sampled_assignments", is_sample.into());
                    tell_all(post, Letter::Assignment(self.assign(counts, is_sample)));
                }
            }
            Letter::Assignment(assignment) => {
                (self.assignment, self.has_asked) = (Some(assignment), false);
                self.assignments += 1;
                for (turn, (key, bytes)) in (0..).zip(std::mem::take(&mut self.held)) {
                    let writer = self
                        .writer(&key, bytes, turn, post)
                        .expect("there is an assignment");
                    post.release(&key, writer);
                }
            }
        }
    }
}

/// The keys that lie at `offset` steps into the bytes, and at each step from there.
fn evenly_spaced(counts: &Counts, step: f64, offset: f64) -> impl Iterator<Item = &PartitionKey> {
    let (mut passed, mut taken) = (0, 0);
    counts.iter().flat_map(move |(key, bytes)| {
        passed += bytes;
        let due = (passed as f64 / step + 1.0 - offset) as usize;
        std::iter::repeat_n(key, due - std::mem::replace(&mut taken, due))
    })
}

impl Strategy for Range {
    fn place(&mut self, arrival: &Arrival, post: &mut Post) -> Placement {
        let bytes = arrival.bytes.max(1);
        *self.counts.entry(arrival.key.clone()).or_default() += bytes;
        self.bytes += bytes;
        self.writer(arrival.key, bytes, arrival.batch.number, post)
            .map(Placement::To)
            .unwrap_or_else(|| {
                *self.held.entry(arrival.key.clone()).or_default() += bytes;
                Placement::Hold
            })
    }

    fn react(&mut self, event: Event, post: &mut Post) {
        let due = if self.assignment.is_none() {
            self.sample_bytes
        } else {
            self.interval_bytes
        };
        match event {
            Event::Placed if self.bytes < due => {}
            Event::Message(message) => self.receive(message.read(), post),
            _ => self.ask(post),
        }
    }
}
