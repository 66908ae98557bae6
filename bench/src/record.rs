//! The result of one run, and the files that keep results.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use serde::{Deserialize, Serialize};
use tideload::report::Report;

use crate::Result;
use crate::sweep::Case;

pub(crate) const STAGES: [&str; 6] = ["source", "parse", "transform", "route", "stitch", "sink"];
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// A line of `results.jsonl`. Its keys are a public interface.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Record {
    #[serde(flatten)]
    pub case: Case,
    pub repeat: usize,
    pub is_simulation: bool,
    pub version: String,
    pub is_release_build: bool,
    /// Of process 0.
    pub machine: String,
    pub hosts: Vec<String>,
    pub error: Option<String>,
    pub report: Report,
}

impl Record {
    pub(crate) fn new(case: &Case, repeat: usize, addresses: &[String]) -> Self {
        let about = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let model = about
            .lines()
            .find_map(|line| Some(line.strip_prefix("model name")?.split_once(':')?.1.trim()));
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            case: case.clone(),
            repeat,
            is_simulation: false,
            version: VERSION.to_owned(),
            is_release_build: !cfg!(debug_assertions),
            machine: format!("{}, {cores} cores", model.unwrap_or(std::env::consts::ARCH)),
            hosts: if addresses.is_empty() {
                vec!["localhost".to_owned()]
            } else {
                addresses.iter().take(case.processes).cloned().collect()
            },
            error: None,
            report: Report::default(),
        }
    }

    /// Summed over the workers.
    pub(crate) fn stage_seconds(&self, stage: &str) -> f64 {
        self.report
            .measures
            .workers
            .iter()
            .filter_map(|worker| worker.seconds.get(stage))
            .fold(0.0, |sum, own| sum + own)
    }

    fn columns(&self) -> Vec<(String, String)> {
        let (case, report, exchange, measures) = (
            &self.case,
            &self.report,
            &self.report.exchange,
            &self.report.measures,
        );
        let named = [
            ("workload", case.workload.clone()),
            ("strategy", case.strategy.clone()),
            ("processes", case.processes.to_string()),
            ("threads", case.threads.to_string()),
            ("wire", case.wire.clone()),
            ("source", format!("{:?}", case.source).to_lowercase()),
            ("sink", format!("{:?}", case.sink).to_lowercase()),
            ("repeat", self.repeat.to_string()),
            ("is_simulation", self.is_simulation.to_string()),
            ("error", self.error.clone().unwrap_or_default()),
        ];
        let counted = [
            ("rows", Some(report.rows.loaded as f64)),
            ("files", Some(report.files as f64)),
            (
                "files_bound",
                exchange.bounds.map(|bounds| bounds.files as f64),
            ),
            ("imbalance", Some(exchange.imbalance)),
            (
                "imbalance_bound",
                exchange.bounds.map(|bounds| bounds.imbalance),
            ),
            (
                "bytes_between_workers",
                Some(exchange.bytes_between_workers as f64),
            ),
            (
                "bytes_between_workers_bound",
                exchange
                    .bounds
                    .map(|bounds| bounds.bytes_between_workers as f64),
            ),
            (
                "bytes_between_processes",
                Some(exchange.bytes_between_processes as f64),
            ),
            (
                "bytes_between_processes_bound",
                exchange
                    .bounds
                    .map(|bounds| bounds.bytes_between_processes as f64),
            ),
        ];
        let measured = [
            ("seconds", report.seconds),
            (
                "rows_per_second",
                report.rows.loaded as f64 / report.seconds,
            ),
            (
                "input_bytes_per_second",
                report.input_bytes as f64 / report.seconds,
            ),
            ("output_bytes", report.output_bytes as f64),
            ("file_bytes_p50", measures.file_bytes.p50),
            ("file_bytes_max", measures.file_bytes.max),
            ("peak_memory_bytes", measures.peak_memory_bytes as f64),
            ("spilled_bytes", report.spilled_bytes as f64),
            ("batch_seconds_p50", measures.batch_seconds.p50),
            ("batch_seconds_p99", measures.batch_seconds.p99),
            ("epoch_seconds_p50", measures.epoch_seconds.p50),
            ("epoch_seconds_p99", measures.epoch_seconds.p99),
        ];
        let stages = STAGES.map(|stage| (format!("{stage}_seconds"), self.stage_seconds(stage)));
        let measured = measured
            .map(|(name, value)| (name.to_owned(), value))
            .into_iter()
            .chain(stages);
        let measured =
            measured.map(|(name, value)| (name, Some(value).filter(|_| !self.is_simulation)));
        let numbers = counted
            .map(|(name, value)| (name.to_owned(), value))
            .into_iter()
            .chain(measured);
        let text = |value: Option<f64>| {
            value
                .filter(|_| self.error.is_none())
                .map(|value| value.to_string())
                .unwrap_or_default()
        };
        named
            .map(|(name, value)| (name.to_owned(), value))
            .into_iter()
            .chain(numbers.map(|(name, value)| (name, text(value))))
            .collect()
    }
}

pub(crate) fn write_csv(path: &Path, records: &[Record]) -> Result<()> {
    let mut out = csv::Writer::from_path(path)?;
    records
        .first()
        .map(|first| out.write_record(first.columns().iter().map(|(name, _)| name)))
        .transpose()?;
    records
        .iter()
        .try_for_each(|record| out.write_record(record.columns().iter().map(|(_, value)| value)))?;
    Ok(out.flush()?)
}

/// `results.jsonl`, which a sweep adds to after each run, and resumes from.
pub(crate) struct Results {
    file: File,
    earlier: Vec<Record>,
}

impl Results {
    pub(crate) fn open(out: &Path) -> Result<Self> {
        let path = out.join("results.jsonl");
        let file = File::options().append(true).create(true).open(&path)?;
        let text = std::fs::read_to_string(&path)?;
        // An interrupted sweep may have left half a line.
        let whole = &text[..text.rfind('\n').map_or(0, |end| end + 1)];
        file.set_len(whole.len() as u64)?;
        let parse = |(number, line)| {
            serde_json::from_str(line)
                .map_err(|error| format!("{}, line {number}: {error}", path.display()))
        };
        let earlier: Vec<Record> = (1..)
            .zip(whole.lines())
            .map(parse)
            .collect::<std::result::Result<_, _>>()?;
        if earlier.iter().any(|record| {
            record.version != VERSION || record.is_release_build == cfg!(debug_assertions)
        }) {
            return Err(format!(
                "{} is from another version or build profile: choose another --out",
                path.display()
            )
            .into());
        }
        Ok(Self { file, earlier })
    }

    pub(crate) fn find(&self, case: &Case, repeat: usize) -> Option<Record> {
        self.earlier
            .iter()
            .find(|record| {
                record.case == *case && record.repeat == repeat && record.error.is_none()
            })
            .cloned()
    }

    pub(crate) fn add(&mut self, record: &Record) -> Result<()> {
        Ok(self
            .file
            .write_all(format!("{}\n", serde_json::json!(record)).as_bytes())?)
    }
}
