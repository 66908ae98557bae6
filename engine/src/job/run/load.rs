//! Runs the plan of an attempt, and seals its epochs as they end.

use std::collections::HashMap;
use std::time::Duration;

use serde_json::json;
use tideload_base::{Error, ErrorKind, Result};
use tideload_operators::{EndedEpoch, Progress};
use tideload_planner::{LoadPlan, TablePlan, WrittenFile};

use super::basis::SealRecord;
use super::claimed::Claimed;
use super::ledger::{Epoch, EpochState, Ledger};
use super::publish::{Scope, publish};
use super::resume;
use super::watch::{self, Watcher};
use crate::job::listener::Status;
use crate::job::prepare::{Feed, InputTotals, Totals};

const FIRST_EPOCH_SECONDS: f64 = 600.0;
/// Files of this size count as full, however large a table's target size is.
const LARGE_FILE_BYTES: u64 = 512 << 20;

/// Writes all the rows of the job that no earlier attempt has sealed.
pub(super) fn load(job: &mut Claimed, ledger: &mut Ledger) -> Result<()> {
    let prepared = resume::plan(job, ledger)?;
    // Staged rows meet their table only when they are merged, so others need not wait until then.
    if prepared.plan.tables.iter().any(TablePlan::is_staging) {
        job.turns.clear();
    }
    job.lease.record.details.started = Some(chrono::Utc::now().timestamp_millis());
    record_totals(job, &prepared.totals);
    job.context
        .engine
        .cluster()
        .check_shared(&job.request.tables)?;

    let settings = &job.request.settings;
    // Epochs that no one can resume from would only make more files.
    let has_use = job.request.is_resumable() || settings.epoch_seconds.is_some();
    let first_length =
        Duration::from_secs_f64(settings.epoch_seconds.unwrap_or(FIRST_EPOCH_SECONDS));
    let mut loading = Loading {
        plan: &prepared.plan,
        totals: &prepared.totals,
        ledger,
        epoch_length: (has_use && !prepared.plan.is_one_epoch()).then_some(first_length),
    };
    let outcome = watch::run(
        job,
        prepared.plan.clone(),
        prepared.inputs,
        prepared.existing,
        &prepared.feed,
        &mut loading,
    );
    record_totals(job, &prepared.totals);
    if let Feed::Query(query) = &prepared.feed {
        for note in query.notes() {
            job.warn(note);
        }
    }
    outcome?;
    check_quality(job, ledger)
}

fn record_totals(job: &mut Claimed, totals: &Totals) {
    let unknown = InputTotals::default();
    let totals = totals.get().unwrap_or(&unknown);
    let details = &mut job.lease.record.details;
    details.sources.clone_from(&totals.digest);
    details.input_files = totals.files;
    details.input_bytes = totals.bytes;
    details.splits = totals.splits;
}

fn check_quality(job: &Claimed, ledger: &Ledger) -> Result<()> {
    if job
        .request
        .settings
        .is_quality_met(ledger.tally.loaded, ledger.tally.filtered)
    {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Quality, "too many bad rows"))
}

/// Seals the epochs that are whole and follow only sealed ones, if the job can be resumed.
pub(super) fn seal(job: &Claimed, ledger: &mut Ledger) -> Result<()> {
    let Some(setup) = &ledger.setup else {
        return Ok(());
    };
    let Some(totals) = setup.totals.get() else {
        return Ok(());
    };
    // Merged rows hold only against the snapshot that they were merged with.
    if !job.request.is_resumable() || setup.plan.is_one_epoch() || job.request.settings.is_trial() {
        return Ok(());
    }
    let mut basis = setup.basis.clone();
    basis.sources = totals.digest.clone();
    for epoch in &mut ledger.epochs {
        match epoch.state {
            EpochState::Sealed | EpochState::Published => continue,
            EpochState::Abandoned | EpochState::InDoubt => break,
            EpochState::Whole => {}
        }
        let account = json!(SealRecord {
            basis: basis.clone(),
            tally: epoch.tally.clone()
        });
        let sealed = job.context.engine.warehouse.seal(
            &job.lease,
            &job.request.tables,
            &epoch.written,
            &account,
        );
        epoch.state = match &sealed {
            Ok(()) => EpochState::Sealed,
            // The catalog gives these when it refuses. After any other error it may have the seal all the same.
            Err(error) if matches!(error.kind, ErrorKind::Cancelled | ErrorKind::Cluster) => {
                EpochState::Abandoned
            }
            Err(_) => EpochState::InDoubt,
        };
        sealed?;
        tracing::info!(
            job = job.lease.record.id,
            files = epoch.written.files.len(),
            "an epoch is sealed"
        );
    }
    Ok(())
}

struct Loading<'a> {
    plan: &'a LoadPlan,
    totals: &'a Totals,
    ledger: &'a mut Ledger,
    epoch_length: Option<Duration>,
}

impl Loading<'_> {
    /// Every epoch closes its files, so epochs grow while those come out small.
    fn adapt_length(&mut self, files: &[WrittenFile]) {
        let mut fullness = 0.0;
        for file in files {
            let full_bytes = self.plan.tables[file.table]
                .target_file_bytes
                .min(LARGE_FILE_BYTES);
            fullness += file.metrics.bytes as f64 / full_bytes as f64;
        }
        if fullness < files.len() as f64 / 4.0 && self.plan.settings.epoch_seconds.is_none() {
            self.epoch_length = self.epoch_length.map(|length| length.saturating_mul(2));
        }
    }
}

impl Watcher for Loading<'_> {
    fn take_epoch(&mut self, job: &mut Claimed, ended: EndedEpoch) -> Result<()> {
        let EndedEpoch {
            written,
            mut tally,
            is_whole,
        } = ended;
        self.adapt_length(&written.files);
        tally.bounds.files = fewest_files(&written.files, self.plan);
        let splits_read = tally.end.split as u64;
        self.ledger.push(Epoch {
            written,
            tally,
            state: EpochState::Abandoned,
        });
        if !is_whole {
            return Ok(());
        }
        let publishes_each_epoch = self.plan.settings.publishes_each_epoch;
        if publishes_each_epoch {
            check_quality(job, self.ledger)?;
        }
        self.ledger
            .epochs
            .last_mut()
            .expect("it was just added")
            .state = EpochState::Whole;
        // An epoch waits for the listing to end, and the last one goes straight into the commit.
        if self
            .totals
            .get()
            .is_none_or(|totals| totals.splits == splits_read)
        {
            return Ok(());
        }
        record_totals(job, self.totals);
        seal(job, self.ledger)?;
        if publishes_each_epoch {
            publish(job, self.ledger, Scope::SealedEpochs)?;
        }
        Ok(())
    }

    fn show_progress(&mut self, job: &mut Claimed, progress: Progress) {
        record_totals(job, self.totals);
        let details = &mut job.lease.record.details;
        details.splits_read = progress.splits;
        details.bytes_read = progress.bytes;
        details.rows_read = progress.rows;
        job.listener.progress(Some(Status {
            label: &job.request.label,
            total_bytes: details.input_bytes,
            progress,
        }));
    }

    fn epoch_length(&self) -> Option<Duration> {
        self.epoch_length
    }
}

/// The fewest files that could hold what one epoch has written.
fn fewest_files(files: &[WrittenFile], plan: &LoadPlan) -> u64 {
    let mut partitions: HashMap<_, Vec<u64>> = HashMap::new();
    for file in files {
        if file.deletes_from.is_none() {
            partitions
                .entry((file.table, &file.partition))
                .or_default()
                .push(file.metrics.bytes);
        }
    }
    let mut fewest = 0;
    for ((table, _), sizes) in partitions {
        let by_size = sizes
            .iter()
            .sum::<u64>()
            .div_ceil(plan.tables[table].target_file_bytes);
        // A file ends with the row group that passes the target, so there can be fewer than the sizes suggest.
        fewest += by_size.min(sizes.len() as u64);
    }
    fewest
}
