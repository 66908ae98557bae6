//! Worker 0's plan for a large cluster, which it makes once, from the first batches.
//!
//! The workers are laid end to end, and the heavier partitions are laid along them, each as long as
//! its weight. A partition is encoded by the workers that it covers, so each gets the same work.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::WORTH_ENCODING;
use crate::exchange::PartitionKey;

/// Samples and plans list at most this many partitions. The lightest are left to the hash.
pub(super) const MAX_KEYS: usize = 4096;
/// An encoder should get about this many rows of a partition, to make a good row group.
pub(super) const GOOD_GROUP_ROWS: f64 = 32_768.0;
/// A partition with this share of a batch is encoded where it is read.
pub(super) const DOMINANT_SHARE: f64 = 0.25;
/// A partition with this many rows in one batch, and none in most others, is no accident.
pub(super) const CLUSTER_ROWS: u64 = 64;
/// A partition that weighs less than this part of a worker's share has one encoder.
const WORTH_SPLITTING: f64 = 0.1;
/// A partition that weighs less than this is left to the hash.
const WORTH_PLANNING: f64 = 0.005;

/// The heaviest partitions of one batch.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Sample {
    pub keys: Vec<Sighting>,
    /// The size of the whole batch.
    pub bytes: u64,
    /// An estimate of the rows that each reader will have.
    pub rows_per_reader: f64,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Sighting {
    pub key: PartitionKey,
    pub rows: u64,
    pub bytes: u64,
}

/// Where one partition is encoded and written.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Entry {
    pub owner: usize,
    /// Its bytes, over a worker's fair share of all bytes.
    pub weight: f64,
    pub encoders: Encoders,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Encoders {
    Owner,
    Readers,
    /// The workers along this stretch, where worker `w` reaches from `w` to `w + 1`.
    Stretch {
        start: f64,
        length: f64,
    },
}

#[derive(Serialize, Deserialize)]
pub(super) enum Plan {
    /// All readers see the same partitions. One that is not listed belongs to the worker that it
    /// hashes to.
    Weighted(Vec<(PartitionKey, Entry)>),
    /// Each partition lies in one part of the input, and belongs to the first worker that reads it.
    Clustered,
}

/// What the samples say of one partition.
#[derive(Default)]
struct Total {
    bytes: u64,
    batches: usize,
    most_rows: u64,
}

/// Collects samples.
#[derive(Default)]
pub(super) struct Planner {
    totals: BTreeMap<PartitionKey, Total>,
    bytes: u64,
    rows_per_reader: f64,
    pub batches: usize,
}

impl Planner {
    pub(super) fn add(&mut self, sample: Sample) {
        self.batches += 1;
        self.bytes += sample.bytes;
        self.rows_per_reader = self.rows_per_reader.max(sample.rows_per_reader);
        for sighting in sample.keys {
            let total = self.totals.entry(sighting.key).or_default();
            total.bytes += sighting.bytes;
            total.batches += 1;
            total.most_rows = total.most_rows.max(sighting.rows);
        }
    }

    fn is_clustered(&self) -> bool {
        let mut clustered_bytes = 0;
        for total in self.totals.values() {
            if total.batches * 2 <= self.batches && total.most_rows >= CLUSTER_ROWS {
                clustered_bytes += total.bytes;
            }
        }
        clustered_bytes * 2 > self.bytes
    }

    /// Returns the partitions that are worth planning, each with its weight, the heaviest first.
    fn weights(&self, workers: usize) -> Vec<(&PartitionKey, f64)> {
        let mut totals: Vec<_> = self.totals.iter().collect();
        totals.sort_by_key(|(_, total)| Reverse(total.bytes));
        totals.truncate(MAX_KEYS);
        let mut weights = Vec::new();
        for (key, total) in totals {
            let weight = total.bytes as f64 * workers as f64 / self.bytes.max(1) as f64;
            if weight >= WORTH_PLANNING {
                weights.push((key, weight));
            }
        }
        weights
    }

    /// Returns whether each reader sees enough of a partition to make good row groups of it.
    fn suits_readers(&self, share: f64) -> bool {
        share >= DOMINANT_SHARE
            || (share >= WORTH_ENCODING && share * self.rows_per_reader >= GOOD_GROUP_ROWS)
    }

    /// `readers_encode` says whether most workers read, and may encode for others.
    pub(super) fn plan(&self, workers: usize, readers_encode: bool) -> Plan {
        if readers_encode && self.is_clustered() {
            return Plan::Clustered;
        }
        let mut entries = Vec::new();
        let mut laid = Vec::new();
        for (key, weight) in self.weights(workers) {
            if readers_encode && self.suits_readers(weight / workers as f64) {
                let owner = key.owner(workers);
                entries.push((
                    key.clone(),
                    Entry {
                        owner,
                        weight,
                        encoders: Encoders::Readers,
                    },
                ));
            } else {
                laid.push((key, weight));
            }
        }
        // All other work falls evenly, so these partitions are stretched to cover every worker.
        let scale = workers as f64 / laid.iter().map(|(_, weight)| weight).sum::<f64>();
        let mut start = 0.0;
        for (key, weight) in laid {
            let length = weight * scale;
            let encoders = if weight >= WORTH_SPLITTING {
                Encoders::Stretch { start, length }
            } else {
                Encoders::Owner
            };
            let owner = ((start + length / 2.0) as usize).min(workers - 1);
            entries.push((
                key.clone(),
                Entry {
                    owner,
                    weight,
                    encoders,
                },
            ));
            start += length;
        }
        Plan::Weighted(entries)
    }
}
