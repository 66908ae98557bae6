//! Tests of what the crate's modules do together.

mod listing;
mod mounts;
