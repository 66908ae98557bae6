//! Tideload loads files into partitioned tables, exactly once. This crate is the `tideload` command.

mod cli;
mod cluster;
mod inspect;
mod job;
mod query;
mod session;

#[doc(hidden)]
pub use cli::main;
