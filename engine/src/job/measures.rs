//! The measures of a load, as its report has them and as EXPLAIN ANALYZE prints them.

use std::collections::{BTreeMap, HashMap};

use indicatif::HumanBytes;
use serde::{Deserialize, Serialize};
use tideload_operators::Distribution;
use tideload_planner::{LoadPlan, WrittenFile};
use tideload_routing::exchange::Bounds;

use super::report::Report;
use super::run::Work;

/// Where a load's time and memory went.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Measures {
    /// By worker.
    pub workers: Vec<WorkerMeasures>,
    /// Of the largest process, since it started.
    pub peak_memory_bytes: u64,
    pub file_bytes: Spread,
    /// From when rows are routed until their receiver has taken them in, and said so.
    pub batch_seconds: Spread,
    /// From an epoch's first rows until its files are durable.
    pub epoch_seconds: Spread,
}

/// What one worker did.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct WorkerMeasures {
    pub rows_encoded: u64,
    /// Spent in `source`, `parse`, `transform`, `route`, `stitch` and `sink`. The rest of its time it waited.
    pub seconds: BTreeMap<String, f64>,
}

/// A distribution, to two significant digits.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Spread {
    pub count: u64,
    pub min: f64,
    pub p50: f64,
    pub p99: f64,
    pub max: f64,
}

impl Spread {
    fn new(Distribution(histogram): &Distribution, per_unit: f64) -> Self {
        let [min, p50, p99, max] =
            [0.0, 0.5, 0.99, 1.0].map(|share| histogram.value_at_quantile(share) as f64 / per_unit);
        Self {
            count: histogram.len(),
            min,
            p50,
            p99,
            max,
        }
    }

    fn of(values: impl Iterator<Item = u64>, per_unit: f64) -> Self {
        Self::new(
            &values.map(|value| (value, 1)).collect::<Vec<_>>().into(),
            per_unit,
        )
    }
}

impl Measures {
    pub(super) fn new(work: &Work, files: &[&WrittenFile], workers: usize) -> Self {
        let (tally, measures) = (&work.tally, &work.tally.measures);
        let of_worker = |worker| WorkerMeasures {
            rows_encoded: tally.rows_encoded.get(&worker).copied().unwrap_or(0),
            seconds: (measures.seconds.get(&worker).into_iter().flatten())
                .map(|(stage, seconds)| {
                    (
                        format!("{stage:?}").to_lowercase(),
                        (seconds * 1e6).round() / 1e6,
                    )
                })
                .collect(),
        };
        Self {
            workers: (0..workers).map(of_worker).collect(),
            peak_memory_bytes: measures.peak_memory_bytes,
            file_bytes: Spread::of(files.iter().map(|file| file.metrics.bytes), 1.0),
            batch_seconds: Spread::new(&measures.batch_micros, 1e6),
            epoch_seconds: Spread::of(work.epochs.iter().map(|epoch| epoch.tally.micros), 1e6),
        }
    }
}

/// The fewest files that could hold what one epoch has written.
pub(super) fn fewest_files(files: &[WrittenFile], plan: &LoadPlan) -> u64 {
    let mut partitions = HashMap::<_, (u64, u64)>::new();
    for file in files.iter().filter(|file| file.deletes_from.is_none()) {
        let (count, bytes) = partitions.entry((file.table, &file.partition)).or_default();
        (*count, *bytes) = (*count + 1, *bytes + file.metrics.bytes);
    }
    // A file ends with the row group that passes the target, so there can be fewer than the sizes suggest.
    partitions
        .iter()
        .map(|((table, _), (count, bytes))| {
            bytes
                .div_ceil(plan.tables[*table].target_file_bytes)
                .min(*count)
        })
        .sum()
}

pub(super) fn bounds(work: &Work) -> Option<Bounds> {
    let mut all = Bounds::default();
    for epoch in work.epochs.iter().map(|epoch| epoch.tally.bounds) {
        all.files += epoch.files;
        all.bytes_between_workers += epoch.bytes_between_workers;
        all.bytes_between_processes += epoch.bytes_between_processes;
    }
    // One epoch's hot partition may be made up for in another.
    all.imbalance = if let [only] = &work.epochs[..] {
        only.tally.bounds.imbalance
    } else {
        1.0
    };
    (!work.tally.lacks_bounds).then_some(all)
}

/// The lines of EXPLAIN ANALYZE.
pub(crate) fn analysis(report: &Report) -> Vec<String> {
    let (exchange, measures) = (&report.exchange, &report.measures);
    let bound = |of: &dyn Fn(Bounds) -> String| exchange.bounds.map_or("unknown".to_owned(), of);
    let size = |bytes: u64| HumanBytes(bytes).to_string();
    let spread = |spread: Spread, show: &dyn Fn(f64) -> String| {
        format!(
            "min {}, median {}, p99 {}, max {}",
            show(spread.min),
            show(spread.p50),
            show(spread.p99),
            show(spread.max)
        )
    };
    let time = |seconds: f64| format!("{:.1} ms", seconds * 1e3);
    let per_second = |amount: u64| (amount as f64 / report.seconds) as u64;
    let mut lines = vec![
        format!(
            "exchange: {}, wire {}, {} workers in {} process(es)",
            exchange.strategy, exchange.wire, report.workers, report.processes
        ),
        format!(
            "rows: {} in {:.3} s, {} rows/s, {}/s",
            report.rows.loaded,
            report.seconds,
            per_second(report.rows.loaded),
            size(per_second(report.input_bytes))
        ),
        format!(
            "files: {} (bound {})",
            report.files,
            bound(&|bounds| bounds.files.to_string())
        ),
        format!(
            "file size: {}",
            spread(measures.file_bytes, &|bytes| size(bytes as u64))
        ),
        format!(
            "imbalance: {:.2} (bound {})",
            exchange.imbalance,
            bound(&|bounds| format!("{:.2}", bounds.imbalance))
        ),
        format!(
            "between workers: {} (bound {})",
            size(exchange.bytes_between_workers),
            bound(&|bounds| size(bounds.bytes_between_workers))
        ),
        format!(
            "between processes: {} (bound {})",
            size(exchange.bytes_between_processes),
            bound(&|bounds| size(bounds.bytes_between_processes))
        ),
        format!(
            "memory: peak {}, spilled {}",
            size(measures.peak_memory_bytes),
            size(report.spilled_bytes)
        ),
        format!("batch latency: {}", spread(measures.batch_seconds, &time)),
        format!("epoch latency: {}", spread(measures.epoch_seconds, &time)),
    ];
    lines.extend(
        exchange
            .counters
            .iter()
            .map(|(name, count)| format!("counter {name}: {count}")),
    );
    for (worker, own) in measures.workers.iter().enumerate() {
        let stages = ["source", "parse", "transform", "route", "stitch", "sink"].map(|stage| {
            format!(
                "{stage} {}",
                time(own.seconds.get(stage).copied().unwrap_or(0.0))
            )
        });
        lines.push(format!(
            "worker {worker}: {} rows encoded; {}",
            own.rows_encoded,
            stages.join(", ")
        ));
    }
    lines
}
