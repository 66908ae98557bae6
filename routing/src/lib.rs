//! Decides which partition a row belongs to, and which worker writes it.
//!
//! This crate does no I/O and knows no dataflow.

pub mod exchange;
mod hive;
mod key;
mod partitioner;
mod scatter;
mod take;
mod transform;
mod widths;

pub use hive::{HashedAs, hive_hashes};
pub use key::{PartitionKey, Value};
pub use partitioner::{PartitionField, Partitioner};
pub use scatter::{Rows, Run, Tallied, count_partitions};
pub use take::take_rows;
pub use transform::{Transform, murmur3, murmur3_with};
