//! Runs the cases of a sweep, each into a fresh warehouse, and checks their rows.

use std::collections::HashMap;
use std::path::Path;

use tideload::WorkerFlags;
use tideload::report::Report;

use crate::hosts::Hosts;
use crate::record::{Record, Results};
use crate::sweep::{Case, End, Sweep, Workers};
use crate::{Result, page};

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
        let cases = sweep.cases(entry, workers);
        let repeats = sweep.repeats(entry);
        let mut runner = WorkloadRunner {
            out,
            hosts: &mut hosts,
            warmups_left: sweep.warmups(entry),
            expected: HashMap::new(),
        };
        for repeat in 0..repeats {
            // Each lap starts elsewhere, so that no case always follows the same one.
            for step in 0..cases.len() {
                let case = &cases[(repeat + step) % cases.len()];
                if let Some(earlier) = results.find(case, repeat) {
                    records.push(earlier);
                    continue;
                }
                let record = runner.measure(case, repeat);
                print_progress(&record, repeats);
                results.add(&record)?;
                records.push(record);
            }
        }
    }
    page::write(out, &records)?;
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

/// The source and the sink of a case. Cases of one workload that agree in them load the same rows.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Ends {
    source: End,
    sink: End,
}

/// What one run of a case gave.
struct Loaded {
    /// The report of its last load.
    report: Report,
    /// The counts and checksums of all its rows.
    checksum: String,
}

/// Runs the cases of one workload.
struct WorkloadRunner<'a> {
    out: &'a Path,
    hosts: &'a mut Hosts,
    warmups_left: usize,
    /// The checksums that one thread gives.
    expected: HashMap<Ends, String>,
}

impl WorkloadRunner<'_> {
    /// Runs a case once, after any warm-ups that are due. A failure is kept in the record.
    fn measure(&mut self, case: &Case, repeat: usize) -> Record {
        let mut record = Record::new(case, repeat, &self.hosts.addresses);
        while self.warmups_left > 0 {
            self.warmups_left -= 1;
            // Only the outcome of the recorded run counts.
            _ = self.load(case);
        }
        match self.load_and_check(case) {
            Ok(report) => record.report = report,
            Err(error) => record.error = Some(error.to_string()),
        }
        record
    }

    /// Returns the checksum of a case's rows on one thread, which is run the first time.
    fn expected_checksum(&mut self, case: &Case) -> Result<String> {
        let ends = Ends {
            source: case.source,
            sink: case.sink,
        };
        if let Some(checksum) = self.expected.get(&ends) {
            return Ok(checksum.clone());
        }
        let mut alone = Case {
            strategy: "hash".to_owned(),
            processes: 1,
            threads: 1,
            ..case.clone()
        };
        alone.settings.remove("slow_worker");
        alone.settings.remove("max_open_partitions");
        let checksum = self.load(&alone)?.checksum;
        self.expected.insert(ends, checksum.clone());
        Ok(checksum)
    }

    fn load_and_check(&mut self, case: &Case) -> Result<Report> {
        let expected = self.expected_checksum(case)?;
        let Loaded { report, checksum } = self.load(case)?;
        if checksum != expected {
            return Err(format!("WRONG ROWS: {checksum}, where one thread has {expected}").into());
        }
        Ok(report)
    }

    /// Runs a case into a fresh warehouse, and reads its rows back.
    fn load(&mut self, case: &Case) -> Result<Loaded> {
        let statements = case
            .input
            .arguments(case.source, &self.out.join("inputs"))?;
        let scratch = tempfile::Builder::new()
            .prefix("run-")
            .tempdir_in(self.out)?;
        let mut arguments = setting_flags(case);
        arguments.extend(statements);
        let reports = self.run_statements(case, scratch.path(), "load", arguments)?;
        let report = reports.last().ok_or("the script loads nothing")?.clone();
        let summed = match case.sink {
            End::Null => reports,
            End::Real => self.run_statements(case, scratch.path(), "check", read_back(&reports))?,
        };
        Ok(Loaded {
            report,
            checksum: checksums(&summed),
        })
    }

    /// Runs `tideload run` on the warehouse in `scratch`, and returns the report of each load.
    fn run_statements(
        &mut self,
        case: &Case,
        scratch: &Path,
        report_name: &str,
        own_arguments: Vec<String>,
    ) -> Result<Vec<Report>> {
        let report_path = scratch.join(report_name);
        let mut arguments = vec![
            format!("--warehouse={}", scratch.join("warehouse").display()),
            format!("--report={}", report_path.display()),
            // Every process reads, however small the input.
            "--set=min_bytes_per_broker_scanner=1".to_owned(),
        ];
        arguments.extend(own_arguments);
        self.hosts.run(case.workers(), &arguments)?;
        let mut reports = Vec::new();
        for line in std::fs::read_to_string(report_path)?.lines() {
            reports.push(serde_json::from_str(line)?);
        }
        Ok(reports)
    }
}

/// The `--set` flags of a case's load.
fn setting_flags(case: &Case) -> Vec<String> {
    let mut flags = Vec::new();
    for (name, value) in &case.settings {
        flags.push(format!("--set={name}={value}"));
    }
    let sink = match case.sink {
        End::Null => "discard",
        End::Real => "table",
    };
    flags.push(format!("--set=exchange={}", case.strategy));
    flags.push(format!("--set=wire={}", case.wire));
    flags.push(format!("--set=sink={sink}"));
    flags
}

/// The arguments that read each loaded table into a sink which only counts and checksums its rows.
fn read_back(reports: &[Report]) -> Vec<String> {
    let mut tables: Vec<&String> = reports.iter().flat_map(|report| &report.tables).collect();
    tables.sort();
    tables.dedup();
    let mut arguments = vec!["--set=sink=discard".to_owned()];
    for table in tables {
        arguments.push(format!(
            "--execute=INSERT INTO {table} SELECT * FROM {table}"
        ));
    }
    arguments
}

/// Describes the rows of each load by their count and their checksum.
fn checksums(reports: &[Report]) -> String {
    let mut sums = Vec::new();
    for report in reports {
        let rows = report.rows.loaded;
        let checksum = report.checksum.as_deref().unwrap_or("?");
        sums.push(format!("{rows} rows with checksum {checksum}"));
    }
    sums.join(" and ")
}
