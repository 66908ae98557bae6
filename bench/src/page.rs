//! Writes the report: one page that needs no other file, each of its plots, and a CSV of every run.

use std::path::Path;

use crate::bars::{self, escape};
use crate::calibrate::{Calibration, Ceilings};
use crate::case::Case;
use crate::curves::Curve;
use crate::record::{Record, write_csv};
use crate::sweep::{Entry, Sweep};
use crate::{Result, tables, traffic};

const STYLE: &str = "body{font:14px/1.5 sans-serif;margin:2em auto;max-width:1300px;padding:0 1em;color:#222}\
    svg{max-width:100%;height:auto}h2{margin-top:2em;border-top:1px solid #ccc;padding-top:1em}\
    td,th{padding:1px 10px;text-align:right}td:nth-child(-n+2),th:nth-child(-n+2){text-align:left}\
    tr:nth-child(even){background:#f3f3f3}table{border-collapse:collapse}.failed{color:#d7301f}";

const BOUNDS: &str = "The bound on files is what the target file size requires. The bounds on imbalance and on bytes are the \
    best that a strategy can do if it sends each partition, as rows, to one worker. Writing more files beats them, \
    and so does stitching.";

/// Writes the page, its plots and the CSV file into `out`. A calibration is looked for in `results`.
pub(crate) fn write(out: &Path, results: &Path, sweep: &Sweep, records: &[Record]) -> Result<()> {
    let first = records.first().ok_or("there is nothing to report")?;
    let title = if records.iter().all(|record| record.is_simulation) {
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
    let calibration = Calibration::find(results)?;
    if let Some(calibration) = &calibration {
        page += &format!("<h2>Ceilings</h2>{}", tables::calibration(calibration));
    }
    let workloads = records.chunk_by(|one, other| one.case.workload == other.case.workload);
    for (entry, records) in sweep.workloads.iter().zip(workloads) {
        let section = Section {
            out,
            entry,
            baseline: sweep.baseline.as_deref(),
            ceilings: calibration.as_ref().map(Calibration::ceilings),
        };
        page += &section.write(records)?;
    }
    write_csv(&out.join("results.csv"), records)?;
    std::fs::write(out.join("report.html"), page)?;
    eprintln!("The report is {}", out.join("report.html").display());
    Ok(())
}

/// The part of the page for one workload.
struct Section<'a> {
    out: &'a Path,
    entry: &'a Entry,
    baseline: Option<&'a str>,
    ceilings: Option<Ceilings>,
}

fn folded(summary: &str, html: &str) -> String {
    format!(
        "<details><summary>{}</summary>{html}</details>",
        escape(summary)
    )
}

impl Section<'_> {
    /// Writes the plots of the workload to their files, and returns its part of the page.
    fn write(&self, records: &[Record]) -> Result<String> {
        let first = &records[0];
        let mut html = workload_heading(&first.case);
        for record in records {
            if let Some(error) = &record.error {
                html += &failure(&record.case, error);
            }
        }
        let cases = successes_by_case(records);
        if cases.is_empty() {
            return Ok(html);
        }
        if let Some(warning) = idle_workers(&cases) {
            eprintln!("warning: {}: {warning}", self.entry.name);
            html += &format!("<p class=failed>Warning: {}</p>", escape(&warning));
        }
        let curves = self.write_curves(&cases)?;
        let bars = bars::plot(&cases);
        std::fs::write(self.out.join(format!("{}.svg", self.entry.name)), &bars)?;
        if curves.is_empty() {
            html += &bars;
        } else {
            html += &curves;
            html += &folded("Each case beside its bounds", &bars);
        }
        if first.prediction.is_some() {
            html += &tables::predictions(&cases);
        }
        if !first.is_simulation {
            html += &tables::times(&cases, self.baseline(&cases), self.ceilings);
            html += &folded("More measures", &tables::more_measures(&cases));
            html += &last_setting(&cases)?;
        }
        Ok(html)
    }

    fn write_curves(&self, cases: &[Vec<&Record>]) -> Result<String> {
        let mut curves = self.entry.curves.clone();
        if curves.is_empty() {
            curves = Curve::usual(cases[0][0]);
        }
        let mut html = String::new();
        let mut names = Vec::new();
        for curve in curves {
            for figure in curve.draw(cases)? {
                // A workload's name has no dot, so no other workload's plot can have this name.
                let mut name = format!("{}.{}", self.entry.name, figure.name);
                while names.contains(&name) {
                    name += "+";
                }
                std::fs::write(self.out.join(format!("{name}.svg")), &figure.svg)?;
                html += &figure.svg;
                names.push(name);
            }
        }
        Ok(html)
    }

    /// The sweep's baseline, or else `hash`, or else the first strategy.
    fn baseline<'a>(&'a self, cases: &'a [Vec<&Record>]) -> &'a str {
        let wanted = self.baseline.unwrap_or("hash");
        if cases.iter().any(|runs| runs[0].case.strategy == wanted) {
            return wanted;
        }
        &cases[0][0].case.strategy
    }
}

/// The traffic and the processes of one run of each strategy. The page would grow too large with
/// those of every setting, which `results.jsonl` has.
fn last_setting(cases: &[Vec<&Record>]) -> Result<String> {
    let last = &cases[cases.len() - 1][0].case;
    if last.workers() == 1 {
        return Ok(String::new());
    }
    let mut runs = Vec::new();
    let mut html = String::new();
    for own in cases {
        if own[0].case.setting() == last.setting() {
            runs.push(own[0]);
            html += &traffic::draw(own[0])?;
        }
    }
    html += &tables::processes(&runs);
    Ok(folded(
        &format!("Traffic and processes on {}", last.setting()),
        &html,
    ))
}

/// Says so if an input was too small to give every worker something to read.
fn idle_workers(cases: &[Vec<&Record>]) -> Option<String> {
    let idle_in = |run: &Record| {
        run.report
            .measures
            .workers
            .iter()
            .filter(|worker| worker.rows_read == 0)
            .count()
    };
    let worst = cases.iter().flatten().max_by_key(|run| idle_in(run))?;
    let idle = idle_in(worst);
    if idle == 0 {
        return None;
    }
    Some(format!(
        "{idle} of {} workers read nothing on {}. Give the input more rows, or set a smaller split_bytes",
        worst.case.workers(),
        worst.case.setting()
    ))
}

/// The name of a workload, and a line that describes its input and its settings.
fn workload_heading(case: &Case) -> String {
    let mut parts = Vec::new();
    let input = serde_json::json!(case.input);
    for (name, value) in input.as_object().into_iter().flatten() {
        let varies = case.axes.contains_key(name) || (name == "rows" && case.is_weak_scaling);
        if !value.is_null() && !varies {
            parts.push(format!(
                "{name}: {}",
                value.as_str().map_or(value.to_string(), str::to_owned)
            ));
        }
    }
    for (name, value) in &case.settings {
        if !case.axes.contains_key(name) {
            parts.push(format!("{name} = {value}"));
        }
    }
    let description = parts.join(", ");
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
    if records.iter().all(|record| record.is_simulation) {
        return "These counts come from replaying the strategies over keys. Any time is a prediction."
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
