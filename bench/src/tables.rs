//! The tables of a report.

use crate::bars::escape;
use crate::calibrate::{Calibration, Ceilings};
use crate::hosts::host_of;
use crate::plot_axis::short_number;
use crate::record::Record;
use crate::spread::Spread;
use crate::statistics::{Interval, Verdict};

const MIB: f64 = (1 << 20) as f64;

fn table(head: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut html = "<table><tr>".to_owned();
    for title in head {
        html += &format!("<th>{}", escape(title));
    }
    for row in rows {
        html += "<tr>";
        for cell in row {
            html += &format!("<td>{}", escape(&cell));
        }
    }
    html + "</table>"
}

fn median(runs: &[&Record], measure: impl Fn(&Record) -> f64) -> f64 {
    Spread::of(runs.iter().map(|run| measure(run))).median
}

/// Compares a case with the baseline's case of the same setting, lap by lap.
fn verdict(runs: &[&Record], cases: &[Vec<&Record>], baseline: &str) -> String {
    let case = &runs[0].case;
    if case.strategy == baseline {
        return String::new();
    }
    let mut ratios = Vec::new();
    for others in cases {
        if others[0].case.strategy != baseline || others[0].case.setting() != case.setting() {
            continue;
        }
        for run in runs {
            if let Some(other) = others.iter().find(|other| other.repeat == run.repeat) {
                ratios.push(other.report.seconds / run.report.seconds);
            }
        }
    }
    Verdict::of(&ratios)
        .map(|verdict| verdict.to_string())
        .unwrap_or_default()
}

/// The share of each ceiling that a run used: the busiest link, the store and the cores.
fn shares_of_ceilings(run: &Record, ceilings: Ceilings) -> [f64; 3] {
    let report = &run.report;
    let mut hosts: Vec<&str> = report
        .measures
        .processes
        .iter()
        .map(|own| host_of(&own.address))
        .collect();
    hosts.sort_unstable();
    hosts.dedup();
    let host_seconds = hosts.len() as f64 * report.seconds;
    let busiest = report
        .measures
        .processes
        .iter()
        .map(|own| own.bytes_sent.max(own.bytes_received))
        .max();
    [
        busiest.unwrap_or(0) as f64 / report.seconds / ceilings.link,
        report.output_bytes as f64 / host_seconds / ceilings.store,
        run.cpu_seconds() / host_seconds / ceilings.cores,
    ]
}

/// Each case's time with its interval, its verdict, and how near it came to the ceilings.
pub(crate) fn times(cases: &[Vec<&Record>], baseline: &str, ceilings: Option<Ceilings>) -> String {
    let against = format!("speed against {baseline}");
    let mut head = vec![
        "setting",
        "strategy",
        "runs",
        "seconds",
        "95% interval",
        &against,
    ];
    if ceilings.is_some() {
        head.extend(["of the link", "of the store", "of the cores"]);
    }
    let rows = cases.iter().map(|runs| {
        let seconds = Interval::of(
            &runs
                .iter()
                .map(|run| run.report.seconds)
                .collect::<Vec<_>>(),
        );
        let mut interval = String::new();
        if runs.len() > 1 {
            interval = format!("{:.3} to {:.3}", seconds.low, seconds.high);
        }
        let mut row = vec![
            runs[0].case.setting(),
            runs[0].case.strategy.clone(),
            runs.len().to_string(),
            format!("{:.3}", seconds.mean),
            interval,
            verdict(runs, cases, baseline),
        ];
        if let Some(ceilings) = ceilings {
            for index in 0..3 {
                let share = median(runs, |run| shares_of_ceilings(run, ceilings)[index]);
                row.push(format!("{:.0}%", share * 100.0));
            }
        }
        row
    });
    table(&head, rows)
}

/// The predicted time of each simulated case.
pub(crate) fn predictions(cases: &[Vec<&Record>]) -> String {
    let rows = cases.iter().filter_map(|runs| {
        let case = &runs[0].case;
        let prediction = runs[0].prediction.as_ref()?;
        Some(vec![
            case.setting(),
            case.strategy.clone(),
            format!("{:.3}", prediction.seconds),
            prediction.limit.clone(),
        ])
    });
    table(&["setting", "strategy", "PREDICTED seconds", "limit"], rows)
}

/// How long the workers of one run were busy.
fn busy_seconds(run: &Record) -> Spread {
    let workers = &run.report.measures.workers;
    Spread::of(workers.iter().map(|worker| worker.seconds.values().sum()))
}

/// The medians of each case's other measures.
pub(crate) fn more_measures(cases: &[Vec<&Record>]) -> String {
    let head = [
        "setting",
        "strategy",
        "CPU, s",
        "on the wire, MiB",
        "median file, KiB",
        "spilled, MiB",
        "batch p50, ms",
        "batch p99, ms",
        "epoch p99, s",
        "busiest worker, s",
        "idlest worker, s",
        "counters",
    ];
    let rows = cases.iter().map(|runs| {
        let cell = |measure: fn(&Record) -> f64| format!("{:.2}", median(runs, measure));
        let mut counters = Vec::new();
        for (name, count) in &runs[0].report.exchange.counters {
            counters.push(format!("{name} {count}"));
        }
        vec![
            runs[0].case.setting(),
            runs[0].case.strategy.clone(),
            cell(Record::cpu_seconds),
            cell(|run| run.report.exchange.bytes_between_processes as f64 / MIB),
            cell(|run| run.report.measures.file_bytes.p50 / 1024.0),
            cell(|run| run.report.spilled_bytes as f64 / MIB),
            cell(|run| run.report.measures.batch_seconds.p50 * 1e3),
            cell(|run| run.report.measures.batch_seconds.p99 * 1e3),
            cell(|run| run.report.measures.epoch_seconds.p99),
            cell(|run| busy_seconds(run).greatest),
            cell(|run| busy_seconds(run).least),
            counters.join(", "),
        ]
    });
    table(&head, rows)
}

/// What each process did in some runs.
pub(crate) fn processes(runs: &[&Record]) -> String {
    let mut rows = Vec::new();
    for run in runs {
        let measures = &run.report.measures;
        for (process, own) in measures.processes.iter().enumerate() {
            let mark = if measures.straggler == Some(process) {
                ", the straggler"
            } else {
                ""
            };
            rows.push(vec![
                run.case.strategy.clone(),
                format!("{process} on {}{mark}", host_of(&own.address)),
                format!("{:.1}", own.bytes_sent as f64 / MIB),
                format!("{:.1}", own.bytes_received as f64 / MIB),
                format!("{:.2}", own.waiting_seconds),
                format!("{:.2}", own.cpu_seconds),
                format!("{:.0}", own.peak_memory_bytes as f64 / MIB),
            ]);
        }
    }
    table(
        &[
            "strategy",
            "process",
            "sent, MiB",
            "received, MiB",
            "waited, s",
            "CPU, s",
            "peak MiB",
        ],
        rows.into_iter(),
    )
}

/// What `calibrate` measured.
pub(crate) fn calibration(calibration: &Calibration) -> String {
    let rows = calibration.processes.iter().map(|own| {
        let mut row = vec![host_of(&own.address).to_owned()];
        row.extend(
            [own.link, own.disk, own.store].map(|rate| format!("{}B/s", short_number(rate))),
        );
        row.push(format!("{:.1}", own.cores));
        row
    });
    table(&["host", "link", "disk", "store", "cores"], rows)
}
