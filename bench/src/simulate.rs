//! Replays a sweep's strategies over its keys.

use std::collections::HashMap;
use std::path::Path;

use tideload::exchange::{PartitionKey, Simulation, Value, definitions, simulate};

use crate::record::Record;
use crate::sweep::{Case, Sweep, Workers};
use crate::workload::{ENCODED_ROW_BYTES, ROW_BYTES, Workload};
use crate::{Result, page};

const MAX_WORKERS: usize = 1024;
const DEFAULT_WORKERS: Workers = Workers {
    processes: 4,
    threads: 1,
};

/// The keys of a batch, each with its number of rows.
type Batch = Vec<(PartitionKey, u32)>;

/// Simulates every case of the generated workloads, and writes the report below `out`.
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
            .map(|file| count_keys(keys.of_file(file)))
            .collect();
        for case in sweep.cases(entry, DEFAULT_WORKERS) {
            records.push(simulate_case(&case, &batches)?);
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

fn simulate_case(case: &Case, batches: &[Batch]) -> Result<Record> {
    let outcome = simulate(&simulation(case)?, batches.len(), |batch| {
        batches[batch].clone()
    })?;
    let mut record = Record::new(case, 0, &[]);
    record.is_simulation = true;
    record.report.rows.loaded = outcome.rows;
    record.report.files = outcome.files;
    let exchange = &mut record.report.exchange;
    exchange.strategy = case.strategy.clone();
    exchange.imbalance = outcome.imbalance;
    exchange.bytes_between_workers = outcome.bytes_between_workers;
    exchange.bytes_between_processes = outcome.bytes_between_processes;
    exchange.counters = outcome.counters;
    exchange.bounds = Some(outcome.bounds);
    Ok(record)
}

/// Counts the rows of each key, in the order in which the keys first come, as a load meets them.
fn count_keys(keys: Vec<u64>) -> Batch {
    let mut positions = HashMap::new();
    let mut batch = Batch::new();
    for key in keys {
        let position = *positions.entry(key).or_insert(batch.len());
        if position == batch.len() {
            batch.push((PartitionKey([Value::Int(key as i64)].into()), 0));
        }
        let (_, rows) = &mut batch[position];
        *rows += 1;
    }
    batch
}

fn simulation(case: &Case) -> Result<Simulation> {
    if case.processes.saturating_mul(case.threads) > MAX_WORKERS {
        return Err(format!("a simulation has at most {MAX_WORKERS} workers").into());
    }
    let mut simulation = Simulation::new(&case.strategy, case.processes, case.threads);
    simulation.row_bytes = ROW_BYTES;
    simulation.encoded_row_bytes = ENCODED_ROW_BYTES;
    let strategies = definitions();
    for (name, value) in &case.settings {
        let mut settings = strategies.iter().flat_map(|strategy| &strategy.settings);
        let Some(setting) = settings.find(|setting| setting.name == *name) else {
            return Err(format!(
                "{}: only the settings of strategies are simulated, not {name}",
                case.workload
            )
            .into());
        };
        if let Ok(number) = value.parse()
            && setting.range.contains(&number)
        {
            simulation.settings.insert(name.clone(), number);
        } else {
            return Err(format!("{name} must be a plain number in {:?}", setting.range).into());
        }
    }
    Ok(simulation)
}
