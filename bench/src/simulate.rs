//! Replays a sweep's strategies over its keys.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use tideload::exchange::{Simulated, Simulation, definitions, simulate_sized};
use tideload::report::WorkerMeasures;

use crate::axes::number_in;
use crate::calibrate::{Calibration, Ceilings};
use crate::case::{Case, Workers};
use crate::hosts::Hosts;
use crate::load::Loader;
use crate::predict::predict;
use crate::profile::{Profile, wire_ratio};
use crate::record::Record;
use crate::sweep::Sweep;
use crate::{Result, page, results};

const MAX_WORKERS: usize = 1024;
const DEFAULT_WORKERS: Workers = Workers {
    processes: 4,
    threads: 1,
};

/// Simulates every case, and writes the report below `out`.
pub(crate) fn run(sweep: &Sweep, out: &Path) -> Result<()> {
    let mut records = Vec::new();
    for entry in &sweep.workloads {
        records.extend(workload(&sweep.cases(entry, DEFAULT_WORKERS)?, out)?);
    }
    let directory = out.join("simulation");
    std::fs::create_dir_all(&directory)?;
    results::write(&directory.join("results.jsonl"), &records)?;
    page::write(&directory, out, sweep, &records)
}

/// Simulates the cases of one workload. `out` has the inputs, and may have a calibration.
pub(crate) fn workload(cases: &[Case], out: &Path) -> Result<Vec<Record>> {
    let name = &cases[0].workload;
    if cases.iter().any(|case| case.workers() > MAX_WORKERS) {
        return Err(
            format!("workload {name}: a simulation has at most {MAX_WORKERS} workers").into(),
        );
    }
    note_ignored_settings(cases);
    let ceilings = Calibration::find(out)?.map(|calibration| calibration.ceilings());
    let mut loader = Loader {
        out,
        hosts: &mut Hosts::alone(out),
    };
    let mut records = Vec::new();
    for same_input in cases.chunk_by(|one, other| one.input == other.input) {
        let simulated = simulate_input(same_input, &mut loader, ceilings);
        records.extend(simulated.map_err(|error| format!("workload {name}: {error}"))?);
    }
    Ok(records)
}

fn is_of_a_strategy(name: &str) -> bool {
    let strategies = definitions();
    strategies
        .iter()
        .flat_map(|strategy| &strategy.settings)
        .any(|setting| setting.name == name)
}

fn note_ignored_settings(cases: &[Case]) {
    let names: BTreeSet<&String> = cases.iter().flat_map(|case| case.settings.keys()).collect();
    for name in names {
        if !is_of_a_strategy(name) && name != "link_bytes_per_second" {
            eprintln!(
                "note: {}: the setting {name} is not simulated",
                cases[0].workload
            );
        }
    }
}

/// Simulates cases that all have the same input.
fn simulate_input(
    cases: &[Case],
    loader: &mut Loader,
    ceilings: Option<Ceilings>,
) -> Result<Vec<Record>> {
    let profile = Profile::measure(&cases[0], loader)?;
    let mut wire_ratios = BTreeMap::new();
    let mut records = Vec::new();
    for case in cases {
        let mut simulation = simulation(case, &profile)?;
        if case.processes > 1 {
            if !wire_ratios.contains_key(&case.wire) {
                wire_ratios.insert(&case.wire, wire_ratio(case, loader)?);
            }
            simulation.wire_ratio = wire_ratios[&case.wire];
        }
        let batches = &profile.batches;
        let counts = simulate_sized(&simulation, batches.len(), |batch| batches[batch].clone())?;
        let prediction =
            ceilings.map(|ceilings| predict(case, &simulation, &counts, &profile, ceilings));
        records.push(Record {
            prediction,
            ..record_of(case, counts)
        });
    }
    Ok(records)
}

fn record_of(case: &Case, counts: Simulated) -> Record {
    let mut record = Record::new(case, 0, &[]);
    record.is_simulation = true;
    record.report.rows.loaded = counts.rows;
    record.report.files = counts.files;
    for worker in &counts.workers {
        let mut measures = WorkerMeasures::default();
        measures.rows_read = worker.rows_read;
        measures.rows_encoded = worker.rows_encoded;
        record.report.measures.workers.push(measures);
    }
    let exchange = &mut record.report.exchange;
    exchange.strategy = case.strategy.clone();
    exchange.wire = case.wire.clone();
    exchange.imbalance = counts.imbalance;
    exchange.bytes_between_workers = counts.bytes_between_workers;
    exchange.bytes_between_processes = counts.bytes_between_processes;
    exchange.memory_bytes_between_processes = counts.memory_bytes_between_processes;
    exchange.counters = counts.counters;
    exchange.bounds = Some(counts.bounds);
    record
}

fn simulation(case: &Case, profile: &Profile) -> Result<Simulation> {
    let mut simulation = Simulation::new(&case.strategy, case.processes, case.threads);
    simulation.row_bytes = (profile.row_bytes.round() as u64).max(1);
    simulation.encoded_row_bytes = (profile.encoded_row_bytes.round() as u64).max(1);
    simulation.row_group_rows = case
        .layout
        .row_group_rows
        .unwrap_or(simulation.row_group_rows);
    simulation.target_file_bytes = case
        .layout
        .target_file_bytes
        .unwrap_or(simulation.target_file_bytes);
    for strategy in definitions() {
        for setting in &strategy.settings {
            let name = &setting.name;
            let Some(text) = case.settings.get(name) else {
                continue;
            };
            match number_in(text) {
                Some(number) if setting.range.contains(&number) => {
                    simulation.settings.insert(name.clone(), number)
                }
                _ => return Err(format!("{name} must be a number in {:?}", setting.range).into()),
            };
        }
    }
    Ok(simulation)
}
