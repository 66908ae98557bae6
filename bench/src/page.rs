//! Writes the report: one page that needs no other file, each of its plots, and a CSV of every run.

use std::path::Path;

use crate::Result;
use crate::plot::{escape, plot};
use crate::record::{Record, write_csv};
use crate::spread::Spread;
use crate::sweep::Case;

const STYLE: &str = "body{font:14px/1.5 sans-serif;margin:2em auto;max-width:1300px;padding:0 1em;color:#222}\
    svg{max-width:100%;height:auto}h2{margin-top:2em;border-top:1px solid #ccc;padding-top:1em}\
    td,th{padding:1px 10px;text-align:right}td:nth-child(-n+2),th:nth-child(-n+2){text-align:left}\
    tr:nth-child(even){background:#f3f3f3}table{border-collapse:collapse}.failed{color:#d7301f}";

const BOUNDS: &str = "The bound on files is what the target file size requires. The bounds on imbalance and on bytes are the \
    best that a strategy can do if it sends each partition, as rows, to one worker. Writing more files beats them, \
    and so does stitching.";

const TABLE_HEAD: &str = "<tr><th>processes<th>strategy<th>runs<th>seconds<th>median file, KiB<th>spilled, MiB\
    <th>batch p50, ms<th>batch p99, ms<th>epoch p99, s<th>busiest worker, s<th>idlest worker, s<th>counters";

/// Writes the page, its plots and the CSV file into `out`.
pub(crate) fn write(out: &Path, records: &[Record]) -> Result<()> {
    let first = records.first().ok_or("there is nothing to report")?;
    let title = if first.is_simulation {
        "Simulation of exchange strategies"
    } else {
        "Exchange strategies"
    };
    let method = method(records);
    let mut page = format!(
        "<!doctype html><html lang=en><meta charset=utf-8><title>{title}</title><style>{STYLE}</style>\
         <h1>{title}</h1><p>Tideload {}. {}<p>{BOUNDS}",
        escape(&first.version),
        escape(&method)
    );
    for workload in records.chunk_by(|one, other| one.case.workload == other.case.workload) {
        let case = &workload[0].case;
        page += &workload_heading(case);
        for record in workload {
            if let Some(error) = &record.error {
                page += &failure(&record.case, error);
            }
        }
        let cases = successes_by_case(workload);
        if !cases.is_empty() {
            let svg = plot(&cases);
            std::fs::write(out.join(format!("{}.svg", case.workload)), &svg)?;
            page += &svg;
        }
        if !first.is_simulation {
            let rows: String = cases.iter().map(|runs| table_row(runs)).collect();
            page += &format!(
                "<details><summary>More measures</summary><table>{TABLE_HEAD}{rows}</table></details>"
            );
        }
    }
    write_csv(&out.join("results.csv"), records)?;
    std::fs::write(out.join("report.html"), page)?;
    eprintln!("The report is {}", out.join("report.html").display());
    Ok(())
}

/// The name of a workload, and a line that describes its input and its settings.
fn workload_heading(case: &Case) -> String {
    let json = serde_json::json!(case.input).to_string();
    let bare = json.replace(['"', '{', '}'], "");
    let spaced = bare.replace(',', ", ").replace(':', ": ");
    let mut description = spaced.replace(", skew: null", "");
    for (name, value) in &case.settings {
        description += &format!(", {name} = {value}");
    }
    format!(
        "<h2>{}</h2><p>{}</p>",
        escape(&case.workload),
        escape(&description)
    )
}

fn failure(case: &Case, error: &str) -> String {
    let text = format!("{}, {}: {error}", case.setting(), case.strategy);
    format!("<p class=failed>{}</p>", escape(&text))
}

/// Groups the runs that succeeded, in the order in which their cases first come.
fn successes_by_case(records: &[Record]) -> Vec<Vec<&Record>> {
    let mut cases: Vec<Vec<&Record>> = Vec::new();
    for record in records {
        if record.error.is_some() {
            continue;
        }
        match cases.iter_mut().find(|runs| runs[0].case == record.case) {
            Some(runs) => runs.push(record),
            None => cases.push(vec![record]),
        }
    }
    cases
}

/// Says how the figures were obtained. There is at least one record.
fn method(records: &[Record]) -> String {
    if records[0].is_simulation {
        return "Nothing was loaded: these counts come from replaying the strategies over keys."
            .to_owned();
    }
    let widest = records
        .iter()
        .max_by_key(|record| record.hosts.len())
        .unwrap_or(&records[0]);
    let build = if widest.is_release_build {
        "Release build"
    } else {
        "DEBUG BUILD, whose times mean little,"
    };
    format!(
        "{build} on {}; hosts: {}. Each run is a new process with a fresh table, timed from statement to commit, \
         and its rows have the checksum that one thread gives.",
        widest.machine,
        widest.hosts.join(", ")
    )
}

/// How long the workers of one run were busy.
fn busy_seconds(run: &Record) -> Spread {
    let workers = &run.report.measures.workers;
    Spread::of(workers.iter().map(|worker| worker.seconds.values().sum()))
}

/// The row of the table for one case, with the medians of its runs.
fn table_row(runs: &[&Record]) -> String {
    let median = |measure: fn(&Record) -> f64| {
        let spread = Spread::of(runs.iter().map(|run| measure(run)));
        format!("{:.2}", spread.median)
    };
    let mut counters = Vec::new();
    for (name, count) in &runs[0].report.exchange.counters {
        counters.push(format!("{name} {count}"));
    }
    let cells = [
        runs[0].case.setting(),
        runs[0].case.strategy.clone(),
        runs.len().to_string(),
        median(|run| run.report.seconds),
        median(|run| run.report.measures.file_bytes.p50 / 1024.0),
        median(|run| run.report.spilled_bytes as f64 / f64::from(1 << 20)),
        median(|run| run.report.measures.batch_seconds.p50 * 1e3),
        median(|run| run.report.measures.batch_seconds.p99 * 1e3),
        median(|run| run.report.measures.epoch_seconds.p99),
        median(|run| busy_seconds(run).greatest),
        median(|run| busy_seconds(run).least),
        counters.join(", "),
    ];
    let mut row = "<tr>".to_owned();
    for cell in cells {
        row += "<td>";
        row += &escape(&cell);
    }
    row
}
