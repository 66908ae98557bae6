//! The `range` strategy, which is Flink's range distribution for Iceberg.
//!
//! Worker 0 merges the senders' key counts, walks the keys in order, and fills each writer to its
//! share. A key that straddles a boundary is split. With too many keys, ranges come from samples.
//!
//! Flink closes its files at the checkpoint that brings an assignment, so it can start round-robin.
//! Files here stay open, so rows are held until the first assignment, as Spark samples before it
//! writes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::exchange::{Arrival, Definition, Event, PartitionKey, Placement, Post, Setup, Strategy};

const MIB: f64 = (1 << 20) as f64;
/// Worker 0 treats the merged counts as a sample once they have this many times `max_keys` keys.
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

/// The bytes of each partition.
type Counts = BTreeMap<PartitionKey, u64>;

#[derive(Serialize, Deserialize)]
enum Letter {
    /// A sender that has had this many assignments asks worker 0 for the next.
    Due(u64),
    /// Worker 0 asks every sender for its counts.
    Poll,
    /// A sender answers a poll.
    Counts { counts: Counts, is_sample: bool },
    /// Worker 0 tells every sender the new assignment.
    Assignment(Assignment),
}

#[derive(Serialize, Deserialize)]
enum Assignment {
    /// Each key has its own list of writers.
    Map(BTreeMap<PartitionKey, Vec<Share>>),
    /// Each writer has a range of keys, given by the last key in it.
    Bounds(Vec<PartitionKey>),
}

/// One writer's part of a key. A sender keeps what it has `sent` in proportion to `weight`.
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
    /// What this worker has read since the last poll.
    counts: Counts,
    /// The sum of `counts`.
    bytes: u64,
    /// What waits for the first assignment.
    held: Counts,
    assignment: Option<Assignment>,
    assignments: u64,
    has_asked: bool,
    poll: Poll,
}

/// Worker 0's record of the poll that is under way.
#[derive(Default)]
struct Poll {
    /// The number of polls that have been started.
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

    /// Chooses the writer of some bytes of a key, or returns `None` before the first assignment.
    /// `turn` spreads the keys that the assignment does not know.
    fn writer(
        &mut self,
        key: &PartitionKey,
        bytes: u64,
        turn: u64,
        post: &mut Post,
    ) -> Option<usize> {
        let map = match self.assignment.as_mut()? {
            Assignment::Bounds(bounds) => return Some(bounds.partition_point(|last| last < key)),
            Assignment::Map(map) => map,
        };
        if let Some(shares) = map.get_mut(key)
            && let Some(share) = emptiest_share(shares, bytes)
        {
            share.sent += bytes;
            return Some(share.writer);
        }
        post.count("unseen_runs", 1);
        Some((self.worker + turn as usize) % self.workers)
    }

    fn ask_for_assignment(&mut self, post: &mut Post) {
        if !self.has_asked {
            self.has_asked = true;
            post.send(0, &Letter::Due(self.assignments));
        }
    }

    fn assign(&self, counts: Counts, is_sample: bool) -> Assignment {
        let total: u64 = counts.values().sum();
        let fair_share = total as f64 / self.workers as f64;
        if is_sample {
            let keys = evenly_spaced(&counts, fair_share, 1.0);
            let bounds = keys.into_iter().take(self.workers - 1);
            return Assignment::Bounds(bounds.cloned().collect());
        }
        let file_cost = (fair_share * self.file_cost) as u64;
        // A key pays for a file on each writer that it is expected to need.
        let charged =
            |bytes: u64| bytes + file_cost * (bytes * self.workers as u64).div_ceil(total.max(1));
        let total_charged: u64 = counts.values().map(|bytes| charged(*bytes)).sum();
        let capacity = total_charged.div_ceil(self.workers as u64);
        let mut filler = Filler {
            last_writer: self.workers - 1,
            capacity,
            file_cost,
            writer: 0,
            room: capacity,
        };
        let mut map = BTreeMap::new();
        for (key, bytes) in counts {
            map.insert(key, filler.place(charged(bytes)));
        }
        Assignment::Map(map)
    }

    fn tell_all(&self, letter: &Letter, post: &mut Post) {
        for worker in 0..self.workers {
            post.send(worker, letter);
        }
    }

    fn receive(&mut self, letter: Letter, post: &mut Post) {
        match letter {
            Letter::Due(assignments) => {
                // Otherwise another sender has already asked for the same assignment.
                if assignments == self.poll.started {
                    self.poll.started += 1;
                    self.tell_all(&Letter::Poll, post);
                }
            }
            Letter::Poll => self.answer_poll(post),
            Letter::Counts { counts, is_sample } => self.merge_answer(counts, is_sample, post),
            Letter::Assignment(assignment) => self.adopt(assignment, post),
        }
    }

    fn answer_poll(&mut self, post: &mut Post) {
        let mut counts = std::mem::take(&mut self.counts);
        let bytes = std::mem::take(&mut self.bytes);
        let is_sample = counts.len() > self.max_keys;
        if is_sample {
            let step = bytes as f64 / self.max_keys as f64;
            let mut sample = Counts::new();
            for key in evenly_spaced(&counts, step, 0.5) {
                *sample.entry(key.clone()).or_default() += step.ceil() as u64;
            }
            counts = sample;
        }
        post.send(0, &Letter::Counts { counts, is_sample });
    }

    /// Adds one sender's counts to the poll. The last answer brings a new assignment.
    fn merge_answer(&mut self, counts: Counts, is_sample: bool, post: &mut Post) {
        let poll = &mut self.poll;
        for (key, bytes) in counts {
            *poll.counts.entry(key).or_default() += bytes;
        }
        if is_sample || poll.counts.len() > self.max_keys * MERGED_KEYS_FACTOR {
            poll.is_sample = true;
        }
        poll.answers += 1;
        if poll.answers != self.workers {
            return;
        }
        let finished = std::mem::take(poll);
        poll.started = finished.started;
        post.count("assignments", 1);
        post.count("sampled_assignments", finished.is_sample.into());
        let assignment = self.assign(finished.counts, finished.is_sample);
        self.tell_all(&Letter::Assignment(assignment), post);
    }

    /// Switches to a new assignment, and releases the rows that waited for one.
    fn adopt(&mut self, assignment: Assignment, post: &mut Post) {
        self.assignment = Some(assignment);
        self.has_asked = false;
        self.assignments += 1;
        let held = std::mem::take(&mut self.held);
        for (turn, (key, bytes)) in held.into_iter().enumerate() {
            let writer = self
                .writer(&key, bytes, turn as u64, post)
                .expect("there is an assignment");
            post.release(&key, writer);
        }
    }
}

/// Fills the writers with keys, one writer after another.
struct Filler {
    last_writer: usize,
    /// The bytes that each writer should get.
    capacity: u64,
    /// The cost of one more file, in bytes.
    file_cost: u64,
    /// The writer that is being filled.
    writer: usize,
    /// The bytes that this writer still has room for.
    room: u64,
}

impl Filler {
    /// Divides the bytes of the next key among the writers.
    fn place(&mut self, bytes: u64) -> Vec<Share> {
        let mut left = bytes;
        let mut shares = Vec::new();
        while left > 0 {
            // No piece is smaller than the cost of its file.
            let is_whole = left <= self.room + self.file_cost || self.writer == self.last_writer;
            let weight = if is_whole {
                left
            } else {
                self.room.max(self.file_cost).max(1)
            };
            shares.push(Share {
                writer: self.writer,
                weight,
                sent: 0,
            });
            left -= weight;
            self.room = self.room.saturating_sub(weight);
            if self.room == 0 && self.writer < self.last_writer {
                self.writer += 1;
                self.room = self.capacity;
            }
        }
        shares
    }
}

/// Finds the share that would be least full with half of `bytes` added.
fn emptiest_share(shares: &mut [Share], bytes: u64) -> Option<&mut Share> {
    let fullness = |share: &Share| (share.sent + bytes / 2) as f64 / share.weight as f64;
    shares
        .iter_mut()
        .min_by(|one, other| fullness(one).total_cmp(&fullness(other)))
}

/// Returns the keys that lie `offset` steps into the bytes, and at each step from there. A key that
/// is larger than a step may come several times.
fn evenly_spaced(counts: &Counts, step: f64, offset: f64) -> Vec<&PartitionKey> {
    let mut keys = Vec::new();
    let mut passed = 0;
    for (key, bytes) in counts {
        passed += bytes;
        let due = (passed as f64 / step + 1.0 - offset) as usize;
        while keys.len() < due {
            keys.push(key);
        }
    }
    keys
}

impl Strategy for Range {
    fn place(&mut self, arrival: &Arrival, post: &mut Post) -> Placement {
        let bytes = arrival.bytes.max(1);
        *self.counts.entry(arrival.key.clone()).or_default() += bytes;
        self.bytes += bytes;
        if let Some(writer) = self.writer(arrival.key, bytes, arrival.batch.number, post) {
            return Placement::To(writer);
        }
        *self.held.entry(arrival.key.clone()).or_default() += bytes;
        Placement::Hold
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
            _ => self.ask_for_assignment(post),
        }
    }
}
