//! Properties of Tideload's readers, for seeded tests and for libFuzzer.
//!
//! Each `check` takes any bytes, and panics if a property of ours does not hold for them.

mod reference;
#[cfg(feature = "sql")]
pub mod sql;
pub mod text;
