//! The result of one run, and its line in `results.csv`.

use std::collections::BTreeSet;
use std::path::Path;

use serde::{Deserialize, Serialize};
use tideload::report::Report;

use crate::Result;
use crate::case::Case;
use crate::predict::Prediction;

/// The stages of a load, as its report names them.
pub(crate) const STAGES: [&str; 6] = ["source", "parse", "transform", "route", "stitch", "sink"];
const VERSION: &str = env!("CARGO_PKG_VERSION");
const IS_RELEASE_BUILD: bool = !cfg!(debug_assertions);

/// A line of `results.jsonl`. Its keys are a public interface.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Record {
    /// What was run.
    #[serde(flatten)]
    pub case: Case,
    /// Which run of its case this is, from 0.
    pub repeat: usize,
    /// The seed of its rows, if they are generated.
    pub seed: Option<u32>,
    /// A digest of the build, the flags, the hosts and the user's own file. A sweep resumes only
    /// from runs with its own.
    #[serde(default)]
    pub conditions: String,
    /// The time that a simulation predicts, if it had a calibration.
    pub prediction: Option<Prediction>,
    /// Whether the counts come from a simulation, and not from a load.
    pub is_simulation: bool,
    /// The version of Tideload.
    pub version: String,
    /// Whether the program was built for release.
    pub is_release_build: bool,
    /// The processor and the cores of process 0.
    pub machine: String,
    /// The addresses of the processes that took part.
    pub hosts: Vec<String>,
    /// Why the run failed, if it did.
    pub error: Option<String>,
    /// The report of the load. It is empty if the run failed.
    pub report: Report,
}

/// Names the processor, and says how many cores this process may use.
fn describe_machine() -> String {
    let about = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = about.lines().find_map(processor_model);
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    format!("{}, {cores} cores", model.unwrap_or(std::env::consts::ARCH))
}

/// The model of processor that a line of `/proc/cpuinfo` names, if it does.
fn processor_model(line: &str) -> Option<&str> {
    let (_, model) = line.strip_prefix("model name")?.split_once(':')?;
    Some(model.trim())
}

/// One value of a line of the CSV file, with the name of its column.
struct Cell {
    column: String,
    text: String,
}

impl Cell {
    fn new(column: &str, text: impl ToString) -> Self {
        Self {
            column: column.to_owned(),
            text: text.to_string(),
        }
    }

    /// A number that is not known is left empty.
    fn number(column: &str, value: Option<f64>) -> Self {
        match value {
            Some(value) => Self::new(column, value),
            None => Self::new(column, ""),
        }
    }
}

/// Empties the cells, and keeps their columns.
fn blank(cells: &mut [Cell]) {
    for cell in cells {
        cell.text.clear();
    }
}

impl Record {
    /// Starts the record of a run, with an empty report. `addresses` are those of its processes, or none on one host.
    pub(crate) fn new(case: &Case, repeat: usize, addresses: &[String]) -> Self {
        let hosts = if addresses.is_empty() {
            vec!["localhost".to_owned()]
        } else {
            addresses.to_vec()
        };
        Self {
            case: case.clone(),
            repeat,
            seed: case.input.seed(),
            conditions: String::new(),
            prediction: None,
            is_simulation: false,
            version: VERSION.to_owned(),
            is_release_build: IS_RELEASE_BUILD,
            machine: describe_machine(),
            hosts,
            error: None,
            report: Report::default(),
        }
    }

    /// The seconds that all workers together spent in a stage.
    pub(crate) fn stage_seconds(&self, stage: &str) -> f64 {
        let mut sum = 0.0;
        for worker in &self.report.measures.workers {
            if let Some(seconds) = worker.seconds.get(stage) {
                sum += seconds;
            }
        }
        sum
    }

    /// The cells that say which run this is.
    fn case_cells(&self) -> Vec<Cell> {
        let case = &self.case;
        vec![
            Cell::new("workload", &case.workload),
            Cell::new("strategy", &case.strategy),
            Cell::new("processes", case.processes),
            Cell::new("threads", case.threads),
            Cell::new("wire", &case.wire),
            Cell::new("source", format!("{:?}", case.source).to_lowercase()),
            Cell::new("sink", format!("{:?}", case.sink).to_lowercase()),
            Cell::new("repeat", self.repeat),
            Cell::new("is_simulation", self.is_simulation),
            Cell::new("error", self.error.as_deref().unwrap_or_default()),
        ]
    }

    /// The cells that a simulation has too.
    fn counted_cells(&self) -> Vec<Cell> {
        let report = &self.report;
        let exchange = &report.exchange;
        let bounds = exchange.bounds;
        vec![
            Cell::new("rows", report.rows.loaded as f64),
            Cell::new("files", report.files as f64),
            Cell::number("files_bound", bounds.map(|bounds| bounds.files as f64)),
            Cell::new("imbalance", exchange.imbalance),
            Cell::number("imbalance_bound", bounds.map(|bounds| bounds.imbalance)),
            Cell::new(
                "bytes_between_workers",
                exchange.bytes_between_workers as f64,
            ),
            Cell::number(
                "bytes_between_workers_bound",
                bounds.map(|bounds| bounds.bytes_between_workers as f64),
            ),
            Cell::new(
                "bytes_between_processes",
                exchange.bytes_between_processes as f64,
            ),
            Cell::number(
                "bytes_between_processes_bound",
                bounds.map(|bounds| bounds.bytes_between_processes as f64),
            ),
        ]
    }

    /// The cells that only a real load has.
    fn measured_cells(&self) -> Vec<Cell> {
        let report = &self.report;
        let measures = &report.measures;
        let mut cells = vec![
            Cell::new("seconds", report.seconds),
            Cell::new(
                "rows_per_second",
                report.rows.loaded as f64 / report.seconds,
            ),
            Cell::new(
                "input_bytes_per_second",
                report.input_bytes as f64 / report.seconds,
            ),
            Cell::new("output_bytes", report.output_bytes as f64),
            Cell::new("file_bytes_p50", measures.file_bytes.p50),
            Cell::new("file_bytes_max", measures.file_bytes.max),
            Cell::new("peak_memory_bytes", measures.peak_memory_bytes as f64),
            Cell::new("spilled_bytes", report.spilled_bytes as f64),
            Cell::new("batch_seconds_p50", measures.batch_seconds.p50),
            Cell::new("batch_seconds_p99", measures.batch_seconds.p99),
            Cell::new("epoch_seconds_p50", measures.epoch_seconds.p50),
            Cell::new("epoch_seconds_p99", measures.epoch_seconds.p99),
        ];
        for stage in STAGES {
            cells.push(Cell::new(
                &format!("{stage}_seconds"),
                self.stage_seconds(stage),
            ));
        }
        cells.push(Cell::new("cpu_seconds", self.cpu_seconds()));
        cells
    }

    /// The seconds for which the threads of all processes were on a core.
    pub(crate) fn cpu_seconds(&self) -> f64 {
        self.report
            .measures
            .processes
            .iter()
            .map(|process| process.cpu_seconds)
            .sum()
    }

    /// The cells of all measures. A run that failed has no numbers.
    fn number_cells(&self) -> Vec<Cell> {
        let mut cells = self.counted_cells();
        let mut measured = self.measured_cells();
        if self.is_simulation {
            blank(&mut measured);
        }
        cells.extend(measured);
        let memory_bytes = self.report.exchange.memory_bytes_between_processes;
        cells.push(Cell::new("memory_bytes_between_processes", memory_bytes));
        cells.push(Cell::number(
            "predicted_seconds",
            self.prediction.as_ref().map(|time| time.seconds),
        ));
        if self.error.is_some() {
            blank(&mut cells);
        }
        cells
    }

    /// The names of the measures that a run has.
    pub(crate) fn measure_names(case: &Case) -> Vec<String> {
        let cells = Self::new(case, 0, &[]).number_cells();
        cells.into_iter().map(|cell| cell.column).collect()
    }

    /// The value in a column of the CSV file, if the run has it.
    pub(crate) fn measure(&self, column: &str) -> Option<f64> {
        let cell = self
            .number_cells()
            .into_iter()
            .find(|cell| cell.column == column)?;
        cell.text.parse().ok()
    }

    /// The line of the CSV file. Each of `axes` gets a column, unless one has its name already.
    fn cells(&self, axes: &BTreeSet<&String>) -> Vec<Cell> {
        let mut cells = self.case_cells();
        cells.extend(self.number_cells());
        cells.push(Cell::number("seed", self.seed.map(f64::from)));
        for axis in axes {
            if cells.iter().all(|cell| cell.column != **axis) {
                cells.push(Cell::new(
                    axis,
                    self.case.axes.get(*axis).map_or("", String::as_str),
                ));
            }
        }
        cells
    }
}

/// Writes a header, and one line for each run.
pub(crate) fn write_csv(path: &Path, records: &[Record]) -> Result<()> {
    let axes = records
        .iter()
        .flat_map(|record| record.case.axes.keys())
        .collect();
    let mut out = csv::Writer::from_path(path)?;
    if let Some(first) = records.first() {
        out.write_record(first.cells(&axes).iter().map(|cell| &cell.column))?;
    }
    for record in records {
        out.write_record(record.cells(&axes).iter().map(|cell| &cell.text))?;
    }
    Ok(out.flush()?)
}
