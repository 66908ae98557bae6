//! Replays a sweep's strategies over its keys.

use std::collections::HashMap;
use std::path::Path;

use tideload::exchange::{PartitionKey, Simulation, Value, definitions, simulate};

use crate::record::Record;
use crate::sweep::{Case, Sweep};
use crate::workload::{ROW_BYTES, Workload};
use crate::{Result, page};

const MAX_WORKERS: usize = 1024;

pub(crate) fn run(sweep: &Sweep, out: &Path) -> Result<()> {
    let mut records = Vec::new();
    for entry in &sweep.workloads {
        let Workload::Generated(generated) = &entry.input else {
            eprintln!(
                "note: {} is left out: only a generated workload has keys without a load",
                entry.name
            );
            continue;
        };
        let keys = generated.key_stream();
        let batches: Vec<_> = (0..generated.files())
            .map(|file| runs(keys(file)))
            .collect();
        for case in sweep.cases(entry, (4, 1)) {
            let outcome = simulate(&simulation(&case)?, batches.len(), |batch| {
                batches[batch].clone()
            })?;
            let mut record = Record {
                is_simulation: true,
                ..Record::new(&case, 0, &[])
            };
            let (report, exchange) = (&mut record.report.rows, &mut record.report.exchange);
            (report.loaded, record.report.files, exchange.imbalance) =
                (outcome.rows, outcome.files, outcome.imbalance);
            exchange.bytes_between_workers = outcome.bytes_between_workers;
            exchange.bytes_between_processes = outcome.bytes_between_processes;
            (exchange.strategy, exchange.counters, exchange.bounds) =
                (case.strategy, outcome.counters, Some(outcome.bounds));
            records.push(record);
        }
    }
    let directory = out.join("simulation");
    std::fs::create_dir_all(&directory)?;
    let lines = records
        .iter()
        .map(|record| format!("{}\n", serde_json::json!(record)));
    std::fs::write(directory.join("results.jsonl"), lines.collect::<String>())?;
    page::write(&directory, &records)
}

/// In the order that the keys first come, as a load meets them.
fn runs(keys: Vec<u64>) -> Vec<(PartitionKey, u32)> {
    let (mut places, mut runs) = (HashMap::new(), Vec::new());
    for key in keys {
        let place = *places.entry(key).or_insert_with(|| {
            runs.push((PartitionKey([Value::Int(key as i64)].into()), 0));
            runs.len() - 1
        });
        runs[place].1 += 1;
    }
    runs
}

fn simulation(case: &Case) -> Result<Simulation> {
    if case.processes.saturating_mul(case.threads) > MAX_WORKERS {
        return Err(format!("a simulation has at most {MAX_WORKERS} workers").into());
    }
    let (mut simulation, strategies) = (
        Simulation::new(&case.strategy, case.processes, case.threads),
        definitions(),
    );
    (simulation.row_bytes, simulation.encoded_row_bytes) = ROW_BYTES;
    for (name, value) in &case.settings {
        let setting = strategies
            .iter()
            .flat_map(|strategy| &strategy.settings)
            .find(|setting| setting.name == *name);
        let setting = setting.ok_or_else(|| {
            format!(
                "{}: only the settings of strategies are simulated, not {name}",
                case.workload
            )
        })?;
        let number = value
            .parse()
            .ok()
            .filter(|number| setting.range.contains(number));
        simulation.settings.insert(
            name.clone(),
            number
                .ok_or_else(|| format!("{name} must be a plain number in {:?}", setting.range))?,
        );
    }
    Ok(simulation)
}
