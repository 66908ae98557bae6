//! Tideload loads files into partitioned tables, exactly once. This crate is the `tideload` command.

mod cli;
mod cluster;
mod inspect;
mod job;
mod query;
mod session;

pub use cli::main;
pub use cluster::WorkerFlags;
pub use tideload_formats::{Error, ErrorKind};
pub use tideload_routing::exchange;

/// What a load says of itself. `--report` writes the same as JSON.
pub mod report {
    pub use crate::job::{Epochs, Exchange, Failure, Measures, Report, Rows, Spread, WorkerMeasures};
}
