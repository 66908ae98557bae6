//! Makes a job's report from its ledger.

use std::collections::{BTreeMap, HashSet};

use tideload_base::Error;
use tideload_catalog::{FileList, State};
use tideload_operators::{Resources, Tally, traffic_group};
use tideload_planner::{Settings, WrittenFile};
use tideload_routing::exchange::Bounds;

use super::claimed::Claimed;
use super::ledger::{EpochState, Ledger};
use crate::job::report::{
    Epochs, Exchange, Failure, Measures, ProcessMeasures, Report, Rows, SourceFiles, Spread,
    WorkerMeasures,
};

/// Writes the end of the load into its record, which is not saved yet.
pub(super) fn record(job: &mut Claimed, ledger: &Ledger, error: Option<&Error>) -> Report {
    let report = report(job, ledger, error);
    let tally = &ledger.tally;
    let details = &mut job.lease.record.details;
    details.finished = Some(chrono::Utc::now().timestamp_millis());
    details.rows_read = tally.loaded + tally.filtered + tally.unselected;
    details.error = error.cloned();
    details.report = serde_json::json!(report);
    report
}

/// Of a load that has failed, the report counts only what it published.
pub(super) fn report(job: &Claimed, ledger: &Ledger, error: Option<&Error>) -> Report {
    let record = &job.lease.record;
    let settings = &job.request.settings;
    let tally = &ledger.tally;
    let cluster = job.context.engine.cluster();
    let workers = cluster.resources().workers();

    let mut files: Vec<&WrittenFile> = ledger.published.iter().collect();
    let mut loaded = 0;
    for epoch in &ledger.epochs {
        if error.is_none() || epoch.state == EpochState::Published {
            loaded += epoch.tally.loaded;
        }
    }
    let state = if error.is_none() {
        files.extend(ledger.pending_files());
        State::Finished
    } else if ledger.count(EpochState::Published) > 0 {
        State::Partial
    } else {
        State::Cancelled
    };
    files.retain(|file| Some(file.table) != job.request.rejects);
    let has_succeeded = error.is_none();
    let chosen = job.request.chosen_files.as_ref();
    let source_files = chosen.map_or(record.details.input_files, |lists| {
        lists.iter().map(FileList::count).sum()
    });
    let delete_files = files
        .iter()
        .filter(|file| file.deletes_from.is_some())
        .count();
    let partitions: HashSet<_> = files
        .iter()
        .map(|file| (file.table, &file.partition))
        .collect();
    let skipped_rows = ledger.setup.as_ref().map_or(0, |setup| setup.skipped_rows);
    let seconds = job.began.elapsed().as_secs_f64();
    Report {
        label: record.label.clone(),
        state: state.to_string(),
        seconds,
        input_bytes: record.details.input_bytes,
        output_bytes: files.iter().map(|file| file.metrics.bytes).sum(),
        files: (files.len() - delete_files) as u64,
        delete_files: delete_files as u64,
        partitions: partitions.len() as u64,
        rows: Rows {
            loaded,
            filtered: tally.filtered,
            unselected: tally.unselected + skipped_rows,
            deleted: job.request.retracts().then_some(if has_succeeded {
                ledger.deleted_rows
            } else {
                0
            }),
        },
        source_files: SourceFiles {
            loaded: if has_succeeded { source_files } else { 0 },
            skipped: ledger.skipped_files,
        },
        dry_run: settings.dry_run,
        epochs: Epochs {
            total: ledger.epochs.len() as u64,
            resumed: ledger.resumed,
        },
        exchange: exchange(settings, ledger, workers),
        job_id: record.id,
        database: record.database.clone(),
        workers,
        processes: cluster.resources().processes,
        spilled_bytes: tally.spilled_bytes,
        warnings: record.details.warnings.clone(),
        rejected_rows: record.details.rejects.clone(),
        error: error.map(Failure::of),
        replayed: false,
        tables: job
            .request
            .targets()
            .iter()
            .map(|table| table.definition.name.to_string())
            .collect(),
        measures: measures(ledger, &files, cluster.resources(), seconds),
        checksum: settings
            .discards
            .then(|| format!("{:016x}", tally.checksum)),
    }
}

fn exchange(settings: &Settings, ledger: &Ledger, workers: usize) -> Exchange {
    let tally = &ledger.tally;
    let mut counters = BTreeMap::new();
    if let Ok(strategy) = settings.strategy() {
        for name in &strategy.counters {
            counters.insert((*name).to_owned(), 0);
        }
    }
    counters.extend(tally.measures.counters.clone());
    let all_rows: u64 = tally.rows_encoded.values().sum();
    let most_rows = tally.rows_encoded.values().copied().max().unwrap_or(0);
    Exchange {
        strategy: settings.exchange.clone(),
        wire: serde_json::json!(settings.wire)
            .as_str()
            .unwrap_or_default()
            .to_owned(),
        counters,
        bounds: bounds(ledger),
        bytes_between_workers: tally.bytes_between_workers,
        bytes_between_processes: tally.bytes_between_processes,
        memory_bytes_between_processes: tally.memory_bytes_between_processes,
        traffic: traffic(tally, workers),
        traffic_group: traffic_group(workers),
        imbalance: if all_rows == 0 {
            1.0
        } else {
            most_rows as f64 * workers as f64 / all_rows as f64
        },
    }
}

fn traffic(tally: &Tally, workers: usize) -> Vec<Vec<u64>> {
    let groups = workers.div_ceil(traffic_group(workers));
    let mut matrix = vec![vec![0; groups]; groups];
    // An earlier attempt may have had more workers.
    for (sender, row) in tally.traffic.range(..groups) {
        for (receiver, bytes) in row.range(..groups) {
            matrix[*sender][*receiver] = *bytes;
        }
    }
    matrix
}

fn to_micros(seconds: f64) -> f64 {
    (seconds * 1e6).round() / 1e6
}

fn process_measures(
    tally: &Tally,
    process: usize,
    workers: &[WorkerMeasures],
    seconds: f64,
) -> ProcessMeasures {
    let used = tally
        .measures
        .processes
        .get(&process)
        .cloned()
        .unwrap_or_default();
    let busy: f64 = workers
        .iter()
        .flat_map(|worker| worker.seconds.values())
        .sum();
    ProcessMeasures {
        address: used.address,
        bytes_sent: tally.bytes_sent.get(&process).copied().unwrap_or(0),
        bytes_received: tally.bytes_received.get(&process).copied().unwrap_or(0),
        waiting_seconds: to_micros((seconds - busy / workers.len() as f64).max(0.0)),
        cpu_seconds: to_micros(used.cpu_seconds),
        peak_memory_bytes: used.peak_memory_bytes,
    }
}

fn straggler(processes: &[ProcessMeasures]) -> Option<usize> {
    if processes.len() == 1 {
        return None;
    }
    let waited = |process: &usize| processes[*process].waiting_seconds;
    (0..processes.len()).min_by(|one, other| waited(one).total_cmp(&waited(other)))
}

fn bounds(ledger: &Ledger) -> Option<Bounds> {
    if ledger.tally.lacks_bounds {
        return None;
    }
    let mut all = Bounds::default();
    for epoch in &ledger.epochs {
        all.files += epoch.tally.bounds.files;
        all.bytes_between_workers += epoch.tally.bounds.bytes_between_workers;
        all.bytes_between_processes += epoch.tally.bounds.bytes_between_processes;
    }
    // One epoch's hot partition may be made up for in another.
    all.imbalance = match &ledger.epochs[..] {
        [only] => only.tally.bounds.imbalance,
        _ => 1.0,
    };
    Some(all)
}

fn measures(
    ledger: &Ledger,
    files: &[&WrittenFile],
    resources: &Resources,
    seconds: f64,
) -> Measures {
    let tally = &ledger.tally;
    let mut by_worker = vec![WorkerMeasures::default(); resources.workers()];
    for (worker, own) in by_worker.iter_mut().enumerate() {
        own.rows_encoded = tally.rows_encoded.get(&worker).copied().unwrap_or(0);
        own.rows_read = tally.rows_read.get(&worker).copied().unwrap_or(0);
        own.cpu_seconds = to_micros(
            tally
                .measures
                .cpu_seconds
                .get(&worker)
                .copied()
                .unwrap_or(0.0),
        );
        for (stage, seconds) in tally.measures.seconds.get(&worker).into_iter().flatten() {
            own.seconds
                .insert(format!("{stage:?}").to_lowercase(), to_micros(*seconds));
        }
    }
    let mut processes = Vec::new();
    for (process, workers) in by_worker.chunks(resources.threads).enumerate() {
        processes.push(process_measures(tally, process, workers, seconds));
    }
    Measures {
        straggler: straggler(&processes),
        processes,
        workers: by_worker,
        peak_memory_bytes: tally.measures.peak_memory_bytes,
        file_bytes: Spread::of(files.iter().map(|file| file.metrics.bytes), 1.0),
        batch_seconds: Spread::new(&tally.measures.batch_micros, 1e6),
        epoch_seconds: Spread::of(ledger.epochs.iter().map(|epoch| epoch.tally.micros), 1e6),
    }
}
