//! Runs the cases of a sweep, each into a fresh warehouse, and checks their rows.

use std::collections::BTreeMap;
use std::path::Path;

use tideload::WorkerFlags;
use tideload::report::Report;

use crate::hosts::Hosts;
use crate::record::{Record, Results};
use crate::sweep::{Case, End, Sweep};
use crate::{Result, page};

pub(crate) fn run(sweep: &Sweep, out: &Path, workers: &WorkerFlags) -> Result<()> {
    let mut hosts = Hosts::new(workers, out)?;
    if hosts.process > 0 {
        return hosts.follow();
    }
    let processes = workers
        .spawn
        .map_or(hosts.addresses.len().max(1), usize::from);
    let cores = std::thread::available_parallelism()?.get() / workers.spawn.map_or(1, usize::from);
    let by_flags = (processes, workers.threads.map_or(cores.max(1), usize::from));
    let (mut results, mut records) = (Results::open(out)?, Vec::new());
    for entry in &sweep.workloads {
        let (cases, mut expected) = (sweep.cases(entry, by_flags), BTreeMap::new());
        let (mut warmups, repeats) = sweep.runs(entry);
        for repeat in 0..repeats {
            // Each lap starts elsewhere, so that no case always follows the same one.
            for case in cases.iter().cycle().skip(repeat).take(cases.len()) {
                if let Some(earlier) = results.find(case, repeat) {
                    records.push(earlier);
                    continue;
                }
                let mut record = Record::new(case, repeat, &hosts.addresses);
                (0..std::mem::take(&mut warmups)).for_each(|_| _ = load(case, out, &mut hosts));
                match load_and_check(case, out, &mut hosts, &mut expected) {
                    Ok(report) => record.report = report,
                    Err(error) => record.error = Some(error.to_string()),
                }
                let outcome = record
                    .error
                    .clone()
                    .unwrap_or(format!("{:.2} s", record.report.seconds));
                eprintln!(
                    "{} {}/{repeats}, {}, {}: {outcome}",
                    case.workload,
                    repeat + 1,
                    case.setting(),
                    case.strategy
                );
                results.add(&record)?;
                records.push(record);
            }
        }
    }
    page::write(out, &records)?;
    match records
        .iter()
        .filter(|record| record.error.is_some())
        .count()
    {
        0 => Ok(()),
        failed => Err(format!(
            "{failed} run(s) failed. The report says why, and running the sweep again retries them"
        )
        .into()),
    }
}

/// `expected` has the checksums of one thread, by whether the source and the sink are null.
fn load_and_check(
    case: &Case,
    out: &Path,
    hosts: &mut Hosts,
    expected: &mut BTreeMap<[bool; 2], String>,
) -> Result<Report> {
    let ends = [case.source, case.sink].map(|end| end == End::Null);
    if !expected.contains_key(&ends) {
        let mut alone = Case {
            strategy: "hash".to_owned(),
            processes: 1,
            threads: 1,
            ..case.clone()
        };
        alone
            .settings
            .retain(|name, _| name != "slow_worker" && name != "max_open_partitions");
        expected.extend([(ends, load(&alone, out, hosts)?.1)]);
    }
    match load(case, out, hosts)? {
        (report, checksum) if checksum == expected[&ends] => Ok(report),
        (_, checksum) => Err(format!(
            "WRONG ROWS: {checksum}, where one thread has {}",
            expected[&ends]
        )
        .into()),
    }
}

/// Returns the report of the last load, and the counts and checksums of all rows.
fn load(case: &Case, out: &Path, hosts: &mut Hosts) -> Result<(Report, String)> {
    let statements = case.input.arguments(case.source, &out.join("inputs"))?;
    let scratch = tempfile::Builder::new().prefix("run-").tempdir_in(out)?;
    let mut run =
        |name: &str, settings: Vec<String>, statements: Vec<String>| -> Result<Vec<Report>> {
            let (warehouse, report) = (scratch.path().join("warehouse"), scratch.path().join(name));
            let files = [
                format!("--warehouse={}", warehouse.display()),
                format!("--report={}", report.display()),
            ];
            // Every process reads, however small the input.
            let settings = ["min_bytes_per_broker_scanner=1".to_owned()]
                .into_iter()
                .chain(settings);
            let arguments: Vec<_> = files
                .into_iter()
                .chain(settings.map(|pair| format!("--set={pair}")))
                .chain(statements)
                .collect();
            hosts.run((case.processes, case.threads), &arguments)?;
            std::fs::read_to_string(report)?
                .lines()
                .map(|line| Ok(serde_json::from_str(line)?))
                .collect()
        };
    let sink = if case.sink == End::Null {
        "discard"
    } else {
        "table"
    };
    let own = [
        format!("exchange={}", case.strategy),
        format!("wire={}", case.wire),
        format!("sink={sink}"),
    ];
    let reports = run(
        "load",
        case.settings
            .iter()
            .map(|(name, value)| format!("{name}={value}"))
            .chain(own)
            .collect(),
        statements,
    )?;
    let mut tables: Vec<&String> = reports.iter().flat_map(|report| &report.tables).collect();
    tables.sort();
    tables.dedup();
    let report = reports.last().ok_or("the script loads nothing")?.clone();
    let summed = match case.sink {
        End::Null => reports.clone(),
        End::Real => {
            let read_back = tables
                .iter()
                .map(|table| format!("--execute=INSERT INTO {table} SELECT * FROM {table}"));
            run(
                "check",
                vec!["sink=discard".to_owned()],
                read_back.collect(),
            )?
        }
    };
    let sums = summed.iter().map(|report| {
        format!(
            "{} rows with checksum {}",
            report.rows.loaded,
            report.checksum.as_deref().unwrap_or("?")
        )
    });
    Ok((report, sums.collect::<Vec<_>>().join(" and ")))
}
