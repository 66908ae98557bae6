//! A report as EXPLAIN ANALYZE prints it.

use indicatif::HumanBytes;
use tideload_routing::exchange::Bounds;

use super::Report;
use super::measures::Spread;

const STAGES: [&str; 6] = ["source", "parse", "transform", "route", "stitch", "sink"];

fn size(bytes: u64) -> String {
    HumanBytes(bytes).to_string()
}

fn time(seconds: f64) -> String {
    format!("{:.1} ms", seconds * 1e3)
}

fn spread(spread: Spread, show: fn(f64) -> String) -> String {
    format!(
        "min {}, median {}, p99 {}, max {}",
        show(spread.min),
        show(spread.p50),
        show(spread.p99),
        show(spread.max)
    )
}

/// The lines of EXPLAIN ANALYZE.
pub(crate) fn analysis(report: &Report) -> Vec<String> {
    let exchange = &report.exchange;
    let measures = &report.measures;
    let bound = |show: fn(Bounds) -> String| exchange.bounds.map_or("unknown".to_owned(), show);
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
            bound(|bounds| bounds.files.to_string())
        ),
        format!(
            "file size: {}",
            spread(measures.file_bytes, |bytes| size(bytes as u64))
        ),
        format!(
            "imbalance: {:.2} (bound {})",
            exchange.imbalance,
            bound(|bounds| format!("{:.2}", bounds.imbalance))
        ),
        format!(
            "between workers: {} (bound {})",
            size(exchange.bytes_between_workers),
            bound(|bounds| size(bounds.bytes_between_workers))
        ),
        format!(
            "between processes: {} (bound {})",
            size(exchange.memory_bytes_between_processes),
            bound(|bounds| size(bounds.bytes_between_processes))
        ),
        format!("on the wire: {}", size(exchange.bytes_between_processes)),
        format!(
            "memory: peak {}, spilled {}",
            size(measures.peak_memory_bytes),
            size(report.spilled_bytes)
        ),
        format!("batch latency: {}", spread(measures.batch_seconds, time)),
        format!("epoch latency: {}", spread(measures.epoch_seconds, time)),
    ];
    for (name, count) in &exchange.counters {
        lines.push(format!("counter {name}: {count}"));
    }
    for (worker, own) in measures.workers.iter().enumerate() {
        let mut stages = Vec::new();
        for stage in STAGES {
            stages.push(format!(
                "{stage} {}",
                time(own.seconds.get(stage).copied().unwrap_or(0.0))
            ));
        }
        lines.push(format!(
            "worker {worker}: {} rows encoded; {}; CPU {}",
            own.rows_encoded,
            stages.join(", "),
            time(own.cpu_seconds)
        ));
    }
    if let Some(straggler) = measures.straggler {
        for (process, own) in measures.processes.iter().enumerate() {
            lines.push(format!(
                "process {process} ({}): sent {}, received {}; waited {}, CPU {}; peak {}",
                own.address,
                size(own.bytes_sent),
                size(own.bytes_received),
                time(own.waiting_seconds),
                time(own.cpu_seconds),
                size(own.peak_memory_bytes)
            ));
        }
        lines.push(format!(
            "straggler: process {straggler} ({})",
            measures.processes[straggler].address
        ));
    }
    lines
}
