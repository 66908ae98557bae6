//! The identity of a partition, and the worker that it hashes to.

use std::hash::BuildHasher;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::transform::murmur3;

/// The transformed value of one partition field. The table's schema says what it means.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Value {
    /// The field is NULL.
    Null,
    /// An integer, boolean, date, time or narrow decimal, or the bits of a float as a double.
    Int(i64),
    /// The unscaled value of a wide decimal.
    Wide(i128),
    /// The bytes of a text or binary value.
    Bytes(Vec<u8>),
}

/// The identity of a partition, which is one value for each partition field.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PartitionKey(pub Arc<[Value]>);

fn mix(value: u64) -> u64 {
    let value = (value ^ value >> 31)
        .wrapping_add(1)
        .wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (value ^ value >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 16
}

impl PartitionKey {
    /// Returns a hash of the key that is the same in every process. Each seed gives another hash.
    pub fn digest(&self, seed: u64) -> u64 {
        foldhash::quality::FixedState::with_seed(seed).hash_one(self)
    }

    /// Returns the worker that owns the partition, which is the same in every process.
    ///
    /// Days, months and buckets are consecutive integers, which a plain hash deals unevenly when
    /// they are few. So each run of `workers` integers goes round the workers, from a hashed start
    /// that breaks up strides.
    pub fn owner(&self, workers: usize) -> usize {
        let workers = workers as u64;
        let mut start = 0;
        let mut steps = 0;
        for value in self.0.iter() {
            match value {
                Value::Null => start = mix(start),
                Value::Int(value) => {
                    start = mix(start ^ (*value as u64 / workers));
                    steps += *value as u64 % workers;
                }
                Value::Wide(value) => start = mix(start ^ u64::from(murmur3(&value.to_le_bytes()))),
                Value::Bytes(bytes) => start = mix(start ^ u64::from(murmur3(bytes))),
            }
        }
        ((start + steps) % workers) as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shares(values: impl Iterator<Item = i64>, workers: usize) -> Vec<usize> {
        let mut shares = vec![0; workers];
        for value in values {
            let key = PartitionKey([Value::Int(value)].into());
            shares[key.owner(workers)] += 1;
        }
        shares
    }

    #[test]
    fn consecutive_values_are_dealt_evenly_and_strides_are_spread() {
        assert_eq!(shares(0..16, 4), [4; 4]);
        let weeks = (0..700).map(|week| week * 7);
        for share in shares(weeks, 7) {
            assert!((70..130).contains(&share));
        }
    }
}
