//! The identity of a partition, and the worker that it hashes to.

use std::hash::BuildHasher;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::transform::murmur3;

/// The transformed value of one partition field. The table's schema says what it means.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Value {
    Null,
    /// Integers, booleans, dates, times, narrow decimals, and the bits of a float as a double.
    Int(i64),
    /// Wide decimals.
    Wide(i128),
    /// Text and binary.
    Bytes(Vec<u8>),
}

/// One value for each partition field.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PartitionKey(pub Arc<[Value]>);

fn mix(value: u64) -> u64 {
    let value = (value ^ value >> 31)
        .wrapping_add(1)
        .wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (value ^ value >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 16
}

impl PartitionKey {
    /// A hash of the key, which is the same in every process. Each seed gives another.
    pub fn digest(&self, seed: u64) -> u64 {
        foldhash::quality::FixedState::with_seed(seed).hash_one(self)
    }

    /// The worker that owns the partition; the same in every process.
    ///
    /// Days, months and buckets are consecutive integers, which a plain hash deals unevenly when they are few.
    /// So each run of `workers` integers goes round the workers, from a hashed start that breaks up strides.
    pub fn owner(&self, workers: usize) -> usize {
        let workers = workers as u64;
        let (start, steps) = self
            .0
            .iter()
            .fold((0, 0), |(hash, steps), value| match value {
                Value::Null => (mix(hash), steps),
                Value::Int(value) => (
                    mix(hash ^ (*value as u64 / workers)),
                    steps + *value as u64 % workers,
                ),
                Value::Wide(value) => (mix(hash ^ u64::from(murmur3(&value.to_le_bytes()))), steps),
                Value::Bytes(bytes) => (mix(hash ^ u64::from(murmur3(bytes))), steps),
            });
        ((start + steps) % workers) as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shares(values: impl Iterator<Item = i64>, workers: usize) -> Vec<usize> {
        let mut shares = vec![0; workers];
        values
            .for_each(|value| shares[PartitionKey([Value::Int(value)].into()).owner(workers)] += 1);
        shares
    }

    #[test]
    fn consecutive_values_are_dealt_evenly_and_strides_are_spread() {
        assert_eq!(shares(0..16, 4), [4; 4]);
        assert!(
            shares((0..700).map(|week| week * 7), 7)
                .iter()
                .all(|share| (70..130).contains(share))
        );
    }
}
