//! The report of a load. Its keys are a public interface: one may be added, and none renamed.

use std::collections::{BTreeMap, HashSet};
use std::fs::{File, OpenOptions};
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tideload_base::{Error, ErrorKind, Result};
use tideload_catalog::{LoadRecord, State};
use tideload_operators::Resources;
use tideload_routing::exchange::Bounds;

use super::measures::{Measures, bounds};
use super::request::Request;
use super::run::Work;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Report {
    pub label: String,
    /// FINISHED, CANCELLED or PARTIAL.
    pub state: String,
    pub seconds: f64,
    pub input_bytes: u64,
    pub output_bytes: u64,
    /// The data files that it added.
    pub files: u64,
    /// Those that got files.
    pub partitions: u64,
    pub rows: Rows,
    pub epochs: Epochs,
    pub exchange: Exchange,
    /// Files of position deletes, from an upsert.
    pub delete_files: u64,
    pub job_id: i64,
    pub database: String,
    /// Threads, over all processes.
    pub workers: usize,
    pub processes: usize,
    pub spilled_bytes: u64,
    pub warnings: Vec<String>,
    /// Each as `database.table`.
    pub tables: Vec<String>,
    pub measures: Measures,
    /// Of the rows, under `sink = discard`. Comparable within one build.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checksum: Option<String>,
    /// The path of the file that holds them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rejected_rows: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Failure>,
    /// Whether an earlier job had loaded this label. The report is then that job's.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub replayed: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Rows {
    pub loaded: u64,
    /// Bad rows.
    pub filtered: u64,
    /// Those that a filter left out.
    pub unselected: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Epochs {
    pub total: u64,
    /// Those that an earlier attempt had sealed.
    pub resumed: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Exchange {
    pub strategy: String,
    pub bytes_between_workers: u64,
    pub bytes_between_processes: u64,
    /// The most rows that a worker encoded, over the mean.
    pub imbalance: f64,
    pub wire: String,
    /// Those that the strategy declares.
    pub counters: BTreeMap<String, u64>,
    /// Unknown when workers times partitions pass 16 million.
    pub bounds: Option<Bounds>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Failure {
    pub kind: ErrorKind,
    pub message: String,
    pub retryable: bool,
}

/// Where `--report` appends, if it is given.
pub(crate) struct ReportFile(Option<File>);

impl ReportFile {
    pub(crate) fn open(path: Option<&Path>) -> Result<Self> {
        let open = |path: &Path| {
            OpenOptions::new()
                .append(true)
                .create(true)
                .open(path)
                .map_err(|error| {
                    Error::new(
                        ErrorKind::Usage,
                        format_args!("cannot write the report to {}: {error}", path.display()),
                    )
                })
        };
        path.map(open).transpose().map(Self)
    }

    pub(crate) fn append(&self, report: &Report) -> Result<()> {
        let Some(mut file) = self.0.as_ref() else {
            return Ok(());
        };
        // One write, so that the lines of several writers do not mix.
        file.write_all(format!("{}\n", serde_json::json!(report)).as_bytes())
            .map_err(|error| {
                Error::new(
                    ErrorKind::Storage,
                    format_args!(
                        "the load is {}, but its report is lost: {error}",
                        report.state
                    ),
                )
            })
    }
}

impl Failure {
    fn of(error: &Error) -> Self {
        Self {
            kind: error.kind,
            message: error.message.clone(),
            retryable: error.is_retryable(),
        }
    }
}

impl Report {
    /// Of a job that ended in the server's queue.
    pub(crate) fn of_unstarted(job: &LoadRecord, error: &Error) -> Self {
        let (label, database, state) = (
            job.label.clone(),
            job.database.clone(),
            State::Cancelled.to_string(),
        );
        Self {
            label,
            database,
            state,
            job_id: job.id,
            error: Some(Failure::of(error)),
            ..Self::default()
        }
    }

    /// With the counts of the snapshot that an earlier run committed.
    pub(super) fn of_earlier(
        self,
        summaries: &[std::collections::HashMap<String, String>],
    ) -> Self {
        let count = |key: &str| {
            summaries
                .iter()
                .filter_map(|summary| summary.get(key)?.parse::<u64>().ok())
                .sum()
        };
        let rows = Rows {
            loaded: count("added-records"),
            ..Rows::default()
        };
        Self {
            rows,
            files: count("added-data-files"),
            output_bytes: count("added-files-size"),
            partitions: count("changed-partition-count"),
            ..self
        }
    }

    pub(super) fn new(
        (request, record): (&Request, &LoadRecord),
        work: &Work,
        resources: &Resources,
        elapsed: Duration,
        error: Option<&Error>,
    ) -> Self {
        // Of a load that failed, only what it published is left.
        let pending = work
            .plan
            .iter()
            .filter(|_| error.is_none())
            .flat_map(|plan| work.pending(plan));
        let (files, tally): (Vec<_>, _) =
            (work.published.iter().chain(pending).collect(), &work.tally);
        let loaded = work
            .epochs
            .iter()
            .filter(|epoch| error.is_none() || epoch.is_published)
            .map(|epoch| epoch.tally.loaded)
            .sum();
        let failed = if work.epochs.iter().any(|epoch| epoch.is_published) {
            State::Partial
        } else {
            State::Cancelled
        };
        let (workers, settings) = (resources.threads * resources.processes, &request.settings);
        let declared = settings
            .strategy()
            .into_iter()
            .flat_map(|strategy| strategy.counters.clone());
        let (most, all) = tally
            .rows_encoded
            .values()
            .fold((0, 0), |(most, all), rows| (most.max(*rows), all + rows));
        Self {
            label: record.label.clone(),
            state: if error.is_some() {
                failed
            } else {
                State::Finished
            }
            .to_string(),
            seconds: elapsed.as_secs_f64(),
            input_bytes: record.details.input_bytes,
            output_bytes: files.iter().map(|file| file.metrics.bytes).sum(),
            files: files
                .iter()
                .filter(|file| file.deletes_from.is_none())
                .count() as u64,
            delete_files: files
                .iter()
                .filter(|file| file.deletes_from.is_some())
                .count() as u64,
            partitions: files
                .iter()
                .map(|file| (file.table, &file.partition))
                .collect::<HashSet<_>>()
                .len() as u64,
            rows: Rows {
                loaded,
                filtered: tally.filtered,
                unselected: tally.unselected + work.skipped,
            },
            epochs: Epochs {
                total: work.epochs.len() as u64,
                resumed: work.resumed,
            },
            exchange: Exchange {
                strategy: settings.exchange.clone(),
                wire: serde_json::json!(settings.wire)
                    .as_str()
                    .unwrap_or_default()
                    .to_owned(),
                counters: declared
                    .map(|name| (name.to_owned(), 0))
                    .chain(tally.measures.counters.clone())
                    .collect(),
                bounds: bounds(work),
                bytes_between_workers: tally.bytes_between_workers,
                bytes_between_processes: tally.bytes_between_processes,
                imbalance: if all == 0 {
                    1.0
                } else {
                    most as f64 * workers as f64 / all as f64
                },
            },
            job_id: record.id,
            database: record.database.clone(),
            workers,
            processes: resources.processes,
            spilled_bytes: tally.spilled_bytes,
            warnings: record.details.warnings.clone(),
            rejected_rows: record.details.rejects.clone(),
            error: error.map(Failure::of),
            replayed: false,
            tables: request
                .tables
                .iter()
                .map(|table| table.definition.name.to_string())
                .collect(),
            measures: Measures::new(work, &files, workers),
            checksum: settings
                .discards
                .then(|| format!("{:016x}", tally.checksum)),
        }
    }
}
