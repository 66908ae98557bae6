//! Writes the report: one page that needs no other file, each of its plots, and a CSV of every run.

use std::path::Path;

use crate::Result;
use crate::plot::{escape, plot, spread};
use crate::record::{Record, write_csv};

const STYLE: &str = "body{font:14px/1.5 sans-serif;margin:2em auto;max-width:1300px;padding:0 1em;color:#222}\
    svg{max-width:100%;height:auto}h2{margin-top:2em;border-top:1px solid #ccc;padding-top:1em}\
    td,th{padding:1px 10px;text-align:right}td:nth-child(-n+2),th:nth-child(-n+2){text-align:left}\
    tr:nth-child(even){background:#f3f3f3}table{border-collapse:collapse}.failed{color:#d7301f}";

const BOUNDS: &str = "The bound on files is what the target file size requires. The bounds on imbalance and on bytes are the \
    best that a strategy can do if it sends each partition, as rows, to one worker. Writing more files beats them, \
    and so does stitching.";

const TABLE_HEAD: &str = "<tr><th>processes<th>strategy<th>runs<th>seconds<th>median file, KiB<th>spilled, MiB\
    <th>batch p50, ms<th>batch p99, ms<th>epoch p99, s<th>busiest worker, s<th>idlest worker, s<th>counters";

pub(crate) fn write(out: &Path, records: &[Record]) -> Result<()> {
    let first = records.first().ok_or("there is nothing to report")?;
    let (title, method) = match first.is_simulation {
        true => (
            "Simulation of exchange strategies",
            "Nothing was loaded: these counts come from replaying the strategies over keys."
                .to_owned(),
        ),
        false => ("Exchange strategies", method(records)),
    };
    let mut page = format!(
        "<!doctype html><html lang=en><meta charset=utf-8><title>{title}</title><style>{STYLE}</style>\
         <h1>{title}</h1><p>Tideload {}. {}<p>{BOUNDS}",
        escape(&first.version),
        escape(&method)
    );
    for workload in records.chunk_by(|one, other| one.case.workload == other.case.workload) {
        let case = &workload[0].case;
        let settings: String = case
            .settings
            .iter()
            .map(|(name, value)| format!(", {name} = {value}"))
            .collect();
        let input = serde_json::json!(case.input)
            .to_string()
            .replace(['"', '{', '}'], "")
            .replace(',', ", ")
            .replace(':', ": ");
        page += &format!(
            "<h2>{}</h2><p>{}</p>",
            escape(&case.workload),
            escape(&(input.replace(", skew: null", "") + &settings))
        );
        let mut cases: Vec<Vec<&Record>> = Vec::new();
        for record in workload {
            match (
                &record.error,
                cases.iter_mut().find(|runs| runs[0].case == record.case),
            ) {
                (Some(error), _) => {
                    let failure = format!(
                        "{}, {}: {error}",
                        record.case.setting(),
                        record.case.strategy
                    );
                    page += &format!("<p class=failed>{}</p>", escape(&failure));
                }
                (None, Some(runs)) => runs.push(record),
                (None, None) => cases.push(vec![record]),
            }
        }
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

fn method(records: &[Record]) -> String {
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

fn table_row(runs: &[&Record]) -> String {
    let median =
        |of: &dyn Fn(&Record) -> f64| format!("{:.2}", spread(runs.iter().map(|run| of(run)))[1]);
    let busy = |run: &Record| {
        spread(
            run.report
                .measures
                .workers
                .iter()
                .map(|worker| worker.seconds.values().sum()),
        )
    };
    let counters = runs[0]
        .report
        .exchange
        .counters
        .iter()
        .map(|(name, count)| format!("{name} {count}"));
    let cells = [
        runs[0].case.setting(),
        runs[0].case.strategy.clone(),
        runs.len().to_string(),
        median(&|run| run.report.seconds),
        median(&|run| run.report.measures.file_bytes.p50 / 1024.0),
        median(&|run| run.report.spilled_bytes as f64 / f64::from(1 << 20)),
        median(&|run| run.report.measures.batch_seconds.p50 * 1e3),
        median(&|run| run.report.measures.batch_seconds.p99 * 1e3),
        median(&|run| run.report.measures.epoch_seconds.p99),
        median(&|run| busy(run)[2]),
        median(&|run| busy(run)[0]),
        counters.collect::<Vec<_>>().join(", "),
    ];
    cells
        .iter()
        .fold("<tr>".to_owned(), |row, cell| row + "<td>" + &escape(cell))
}
