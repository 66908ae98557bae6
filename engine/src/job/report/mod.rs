//! The report of a load. Its keys are a public interface: one may be added, and none renamed.

mod analysis;
mod file;
mod measures;

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use tideload_base::{Error, ErrorKind};
use tideload_catalog::{LoadRecord, State};
use tideload_routing::exchange::Bounds;

pub(crate) use self::analysis::analysis;
pub(crate) use self::file::ReportFile;
pub use self::measures::{Measures, ProcessMeasures, Spread, WorkerMeasures};

/// What a load says of itself when it has ended.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Report {
    /// The label of the load.
    pub label: String,
    /// How it ended: FINISHED, CANCELLED or PARTIAL.
    pub state: String,
    /// How long it took.
    pub seconds: f64,
    /// The size of its source files.
    pub input_bytes: u64,
    /// The size of the files that it added.
    pub output_bytes: u64,
    /// How many data files it added.
    pub files: u64,
    /// How many partitions got files.
    pub partitions: u64,
    /// What became of its rows.
    pub rows: Rows,
    /// What became of its source files.
    pub source_files: SourceFiles,
    /// How many epochs it had.
    pub epochs: Epochs,
    /// How its rows moved between the workers.
    pub exchange: Exchange,
    /// How many files of deletes an upsert added.
    pub delete_files: u64,
    /// The number of its job, as SHOW LOAD has it.
    pub job_id: i64,
    /// The database that its label is in.
    pub database: String,
    /// How many worker threads it had, over all processes.
    pub workers: usize,
    /// How many processes it had.
    pub processes: usize,
    /// The bytes that did not fit in memory, and waited on the disk.
    pub spilled_bytes: u64,
    /// What happened to the data that the user may not have meant.
    pub warnings: Vec<String>,
    /// The tables that it loaded, each as `database.table`.
    pub tables: Vec<String>,
    /// Where its time and memory went.
    pub measures: Measures,
    /// The checksum of its rows, under `sink = discard`. It is comparable within one build.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checksum: Option<String>,
    /// The path of the file that holds its bad rows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rejected_rows: Option<String>,
    /// Why it failed, if it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Failure>,
    /// Whether an earlier job had loaded this label. The report is then that job's.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub replayed: bool,
    /// Whether it was a dry run, which kept nothing of what the report counts.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub dry_run: bool,
}

/// What became of the rows of a load.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Rows {
    /// The rows that were loaded.
    pub loaded: u64,
    /// The bad rows.
    pub filtered: u64,
    /// The rows that a filter left out.
    pub unselected: u64,
    /// The rows that it took out of its tables, if it is a DELETE or has `changed_files = replace`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deleted: Option<u64>,
}

/// What became of the files that the globs of a load match.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct SourceFiles {
    /// The files that were loaded.
    pub loaded: u64,
    /// The files that `new_files_only` passed over.
    pub skipped: u64,
}

/// The epochs of a load.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Epochs {
    /// How many there were in all.
    pub total: u64,
    /// How many of them an earlier attempt had sealed.
    pub resumed: u64,
}

/// How the rows of a load moved between its workers.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Exchange {
    /// The name of the exchange strategy.
    pub strategy: String,
    /// The bytes in memory of all that one worker sent to another.
    pub bytes_between_workers: u64,
    /// The bytes on the wire of all that one process sent to another.
    pub bytes_between_processes: u64,
    /// The same traffic by its size in memory, which is the unit of its bound.
    pub memory_bytes_between_processes: u64,
    /// The bytes in memory that each worker sent to each, itself included: a row for each sender.
    pub traffic: Vec<Vec<u64>>,
    /// How many neighbouring workers share a row and a column of `traffic`. Up to 64 workers, it is 1.
    pub traffic_group: usize,
    /// The most rows that a worker encoded, over the mean.
    pub imbalance: f64,
    /// The name of the codec that rows crossed processes in.
    pub wire: String,
    /// The counters that the strategy declares.
    pub counters: BTreeMap<String, u64>,
    /// The best that any strategy could have done. It is unknown when workers times partitions pass 16 million.
    pub bounds: Option<Bounds>,
}

/// Why a load failed.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Failure {
    /// The class of the error.
    pub kind: ErrorKind,
    /// The place and the cause.
    pub message: String,
    /// Whether the same statement may succeed if it is run again.
    pub retryable: bool,
}

impl Failure {
    pub(super) fn of(error: &Error) -> Self {
        Self {
            kind: error.kind.general(),
            message: error.message.clone(),
            retryable: error.is_retryable(),
        }
    }
}

impl Report {
    /// The report of a job that ended in the server's queue.
    pub(crate) fn of_unstarted(job: &LoadRecord, error: &Error) -> Self {
        Self {
            label: job.label.clone(),
            database: job.database.clone(),
            state: State::Cancelled.to_string(),
            job_id: job.id,
            error: Some(Failure::of(error)),
            ..Self::default()
        }
    }

    /// Takes its counts from the summaries of the snapshots that an earlier run committed.
    pub(super) fn count_from_summaries(&mut self, summaries: &[HashMap<String, String>]) {
        let count = |key: &str| {
            summaries
                .iter()
                .filter_map(|summary| summary.get(key)?.parse::<u64>().ok())
                .sum()
        };
        self.rows = Rows {
            loaded: count("added-records"),
            ..Rows::default()
        };
        self.files = count("added-data-files");
        self.output_bytes = count("added-files-size");
        self.partitions = count("changed-partition-count");
    }
}
