//! Tideload loads files, queries and Arrow batches into partitioned Iceberg and Hive tables,
//! exactly once.
//!
//! This crate is the `tideload` command, and the same engine as a library. Start at [`Loader`]. To
//! add an exchange strategy, see [`exchange`].
//!
//! ```
//! # let directory = tempfile::tempdir()?;
//! let mut loader = tideload::Loader::open(&directory)?;
//! let outcome = loader.execute(
//!     "CREATE TABLE events (id BIGINT) PARTITIONED BY (bucket(4, id));
//!      INSERT INTO events WITH LABEL first SELECT * FROM numbers('number' = '1000')",
//! )?;
//! assert_eq!((outcome.reports[0].rows.loaded, outcome.reports[0].files), (1000, 4));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod cli;
mod cluster;
mod context;
mod inspect;
#[doc(hidden)]
pub mod invocation;
mod job;
mod loader;
mod monitoring;
mod progress;
mod query;
mod server;
mod session;
#[cfg(test)]
mod simulation;

/// The version of Arrow that [`Loader`] takes and gives.
pub use arrow;
pub use cli::main;
pub use cluster::{Encryption, WorkerFlags};
pub use loader::{Loader, Outcome};
pub use progress::Progress;
pub use tideload_base::{Error, ErrorKind};
pub use tideload_routing::exchange;

/// The types that describe how a load went. `--report` writes the same as JSON.
pub mod report {
    pub use crate::job::{
        Epochs, Exchange, Failure, Measures, ProcessMeasures, Report, Rows, SourceFiles, Spread,
        WorkerMeasures,
    };
}
