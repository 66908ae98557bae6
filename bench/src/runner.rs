//! Runs the cases of a sweep in laps, and checks their rows.

use std::collections::HashMap;
use std::path::Path;

use tideload::WorkerFlags;
use tideload::report::Report;

use crate::case::{Case, Workers};
use crate::hosts::Hosts;
use crate::load::{Loaded, Loader};
use crate::record::Record;
use crate::results::Results;
use crate::statistics::Interval;
use crate::sweep::{Repeats, Sweep};
use crate::workload::digest;
use crate::{Result, page, simulate};

/// Runs every case of a sweep that has no result in `out` yet, and writes the report there.
pub(crate) fn run(sweep: &Sweep, out: &Path, flags: &WorkerFlags) -> Result<()> {
    let mut hosts = Hosts::new(flags, out)?;
    if hosts.process > 0 {
        return hosts.follow();
    }
    let workers = default_workers(flags, &hosts)?;
    let mut results = Results::open(out)?;
    let mut records = Vec::new();
    for entry in &sweep.workloads {
        let cases = sweep.cases(entry, workers)?;
        if entry.simulated {
            records.extend(simulate::workload(&cases, out)?);
            continue;
        }
        let repeats = sweep.repeats(entry);
        let conditions = conditions_of(&cases, &repeats, &hosts)?;
        results.set_aside_stale(&entry.name, &conditions)?;
        let mut runner = WorkloadRunner {
            loader: Loader {
                out,
                hosts: &mut hosts,
            },
            warmups_left: repeats.warmups,
            repeats,
            conditions,
            expected: HashMap::new(),
        };
        records.extend(runner.run_laps(&cases, &mut results)?);
    }
    page::write(out, out, sweep, &records)?;
    let failed = records.iter().filter(|run| run.error.is_some()).count();
    if failed > 0 {
        return Err(format!(
            "{failed} run(s) failed. The report says why, and running the sweep again retries them"
        )
        .into());
    }
    Ok(())
}

/// The workers that the command line asks for. Spawned processes share the cores of this host.
fn default_workers(flags: &WorkerFlags, hosts: &Hosts) -> Result<Workers> {
    let spawned = flags.spawn.map(usize::from);
    let cores = std::thread::available_parallelism()?.get() / spawned.unwrap_or(1);
    Ok(Workers {
        processes: spawned.unwrap_or(hosts.addresses.len().max(1)),
        threads: flags.threads.map_or(cores.max(1), usize::from),
    })
}

fn print_progress(record: &Record, repeats: usize) {
    let case = &record.case;
    let outcome = match &record.error {
        Some(error) => error.clone(),
        None => format!("{:.2} s", record.report.seconds),
    };
    eprintln!(
        "{} {}/{repeats}, {}, {}: {outcome}",
        case.workload,
        record.repeat + 1,
        case.setting(),
        case.strategy
    );
}

/// Describes all that could change the results of some cases, and is not part of them.
fn conditions_of(cases: &[Case], repeats: &Repeats, hosts: &Hosts) -> Result<String> {
    let mut texts = Vec::new();
    for same_input in cases.chunk_by(|one, other| one.input == other.input) {
        texts.push(digest(&same_input[0].input.own_text()?));
    }
    texts.dedup();
    Ok(digest(&(hosts.conditions()?, texts, repeats.has_new_seeds)))
}

/// Whether the time of every case is known as closely as is asked. A case that fails has no time.
fn is_precise(cases: &[Case], records: &[Record], precision: f64) -> bool {
    for case in cases {
        let runs = records.iter().filter(|run| run.case == *case);
        let seconds: Vec<f64> = runs.filter_map(|run| run.measure("seconds")).collect();
        if seconds.len() == 1 || (seconds.len() > 1 && Interval::of(&seconds).reach() > precision) {
            return false;
        }
    }
    true
}

/// Runs the cases of one workload.
struct WorkloadRunner<'a> {
    loader: Loader<'a>,
    repeats: Repeats,
    conditions: String,
    warmups_left: usize,
    /// The checksums that one thread gives, by the input, the source and the sink.
    expected: HashMap<String, String>,
}

impl WorkloadRunner<'_> {
    /// Every lap runs all cases, so that any two can be compared lap by lap.
    fn run_laps(&mut self, cases: &[Case], results: &mut Results) -> Result<Vec<Record>> {
        let mut records = Vec::new();
        for repeat in 0..self.repeats.most {
            // Each lap starts elsewhere, so that no case always follows the same one.
            for step in 0..cases.len() {
                let case = &cases[(repeat + step) % cases.len()];
                if let Some(earlier) = results.find(case, repeat) {
                    records.push(earlier);
                    continue;
                }
                let record = self.measure(case, repeat);
                print_progress(&record, self.repeats.most);
                results.add(&record)?;
                records.push(record);
            }
            let Some(precision) = self.repeats.precision else {
                continue;
            };
            if repeat + 1 >= self.repeats.least && is_precise(cases, &records, precision) {
                break;
            }
            if repeat + 1 == self.repeats.most {
                let name = &cases[0].workload;
                eprintln!(
                    "warning: {name} has reached max_repeats, and some intervals are still wider than its precision"
                );
            }
        }
        Ok(records)
    }

    /// Runs a case once, after any warm-ups that are due. A failure is kept in the record.
    fn measure(&mut self, case: &Case, repeat: usize) -> Record {
        let mut record = Record::new(case, repeat, &self.loader.hosts.addresses_of(case));
        record.conditions.clone_from(&self.conditions);
        let mut seeded = case.clone();
        if self.repeats.has_new_seeds {
            seeded.input = case.input.reseeded(repeat as u32);
            record.seed = seeded.input.seed();
        }
        while self.warmups_left > 0 {
            self.warmups_left -= 1;
            // Only the outcome of the recorded run counts.
            _ = self.loader.load(&seeded, &[]);
        }
        match self.load_and_check(&seeded) {
            Ok(report) => record.report = report,
            Err(error) => record.error = Some(error.to_string()),
        }
        record
    }

    /// Returns the checksum of a case's rows on one thread, which is run the first time.
    fn expected_checksum(&mut self, case: &Case) -> Result<String> {
        // A setting such as `timezone` can change the rows, so each value of an axis has its own.
        let rows =
            serde_json::json!([case.input, case.source, case.sink, case.settings]).to_string();
        if let Some(checksum) = self.expected.get(&rows) {
            return Ok(checksum.clone());
        }
        let checksum = self.loader.load_and_sum(&case.alone())?.checksum;
        self.expected.insert(rows, checksum.clone());
        Ok(checksum)
    }

    fn load_and_check(&mut self, case: &Case) -> Result<Report> {
        let expected = self.expected_checksum(case)?;
        let Loaded { report, checksum } = self.loader.load_and_sum(case)?;
        if checksum != expected {
            return Err(format!("WRONG ROWS: {checksum}, where one thread has {expected}").into());
        }
        Ok(report)
    }
}
