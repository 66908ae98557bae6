//! Takes a job that has won its label to its end: finished, or given up.
//!
//! An attempt plans the job or resumes it, loads it, and publishes it. If another writer has changed what it was
//! planned against, it starts over. All that an attempt has written is in its `Ledger`.

mod basis;
mod claimed;
mod ledger;
mod load;
mod outcome;
mod publish;
mod reporting;
mod resume;
mod retract;
mod sources;
mod turns;
mod upkeep;
mod watch;

use tideload_base::{Error, ErrorKind, Result};
use tideload_catalog::{Earlier, LabelUse, Replace, State, StoredTable};

pub(crate) use self::basis::discard_sealed;
pub(super) use self::claimed::Claimed;
use self::claimed::{RERUNS, pause_before};
use self::ledger::{EpochState, Ledger};
pub(crate) use self::outcome::read_rejects;
use self::publish::Scope;
use self::sources::Work;
use super::report::Report;
use super::request::RowSource;

/// How an attempt that did not fail has ended.
enum Ending {
    Published,
    /// No file is new, or none is there and the settings allow that.
    NoFiles,
    /// A table of another catalog has this snapshot under the label, which another run made.
    FoundEarlier(Earlier),
}

/// Runs the job. After an error of a kind in `requeued_by`, it goes back into the server's queue.
pub(super) fn finish(job: Claimed, requeued_by: &[ErrorKind]) -> Result<Report> {
    let warehouse = &job.context.engine.warehouse;
    let dry_run = job
        .request
        .settings
        .dry_run
        .then(|| job.lease.record.clone());
    let outcome = try_until_done(job, requeued_by);
    if let Some(record) = dry_run {
        warehouse.forget_load(&record)?;
    }
    outcome
}

fn try_until_done(mut job: Claimed, requeued_by: &[ErrorKind]) -> Result<Report> {
    tracing::info!(
        job = job.lease.record.id,
        label = job.request.label,
        "a load starts"
    );
    let mut ledger = Ledger::default();
    let mut outcome = attempt(&mut job, &mut ledger);
    for rerun in 0..RERUNS {
        let Err(error) = &mut outcome else { break };
        let is_expired = lost_its_snapshot(&job, error);
        if is_expired {
            let message = format!(
                "another writer committed, and VACUUM took the files that it was reading ({error})"
            );
            *error = Error::new(ErrorKind::Conflict, message);
        }
        if has_lost_its_ledger(&job, error) {
            *error = Error::new(
                ErrorKind::Conflict,
                "another run has changed the label's ledger meanwhile",
            );
        }
        let is_rewrite = matches!(job.request.rows, RowSource::Rewrite(_));
        let may_rerun = job.may_rerun(error) || (is_expired && is_rewrite);
        if !may_rerun || ledger.count(EpochState::Published) > 0 {
            break;
        }
        job.listener.note(&format!("{error}: running it again"));
        outcome =
            start_over(&mut job, &mut ledger, rerun).and_then(|()| attempt(&mut job, &mut ledger));
    }

    job.turns.clear();
    if matches!(outcome, Ok(Ending::Published)) && !job.request.settings.is_trial() {
        if let Some(warning) = outcome::partitions_left(&job.request, &ledger) {
            job.warn(warning);
        }
        upkeep::after_commit(&mut job, &ledger);
    }
    for warning in job.lease.record.details.warnings.clone() {
        job.warn(warning);
    }
    match outcome {
        Ok(Ending::Published) => {
            let report = reporting::report(&job, &ledger, None);
            job.listener.report(&report)?;
            Ok(report)
        }
        Ok(Ending::NoFiles) => end_without_files(job, ledger),
        Ok(Ending::FoundEarlier(earlier)) => replay_earlier(job, ledger, earlier),
        // The commit stands, and only what follows it has failed.
        Err(error) if job.lease.record.state == State::Finished => {
            let report = reporting::report(&job, &ledger, None);
            job.listener.report(&report)?;
            Err(error)
        }
        Err(error) => give_up(job, ledger, error, requeued_by),
    }
}

fn attempt(job: &mut Claimed, ledger: &mut Ledger) -> Result<Ending> {
    turns::take(job)?;
    // The run that had the label before may have ended only now.
    if job.request.settings.new_files_only {
        for index in 0..job.request.tables.len() {
            if !job
                .context
                .engine
                .warehouse
                .is_unchanged(&job.request.tables[index])?
            {
                job.request.refresh(index, job.context)?;
            }
        }
    }
    let mut earlier = sources::earlier_use(job)?;
    if earlier.is_none() {
        if sources::write(job, ledger)? == Work::NoFiles {
            return Ok(Ending::NoFiles);
        }
        earlier = publish::publish(job, ledger, Scope::WholeLoad)?;
    }
    let Some(earlier) = earlier else {
        return Ok(Ending::Published);
    };
    if earlier.statement != job.lease.record.details.statement {
        return Err(Error::statement(format_args!(
            "Label [{}] has already been used, in a snapshot of the table, by a different statement",
            job.request.label
        )));
    }
    Ok(Ending::FoundEarlier(earlier))
}

/// Whether the error may have come of reading a table's snapshot that has expired since the load was planned.
fn lost_its_snapshot(job: &Claimed, error: &Error) -> bool {
    let is_unreadable = matches!(error.kind, ErrorKind::Source | ErrorKind::Storage);
    if !is_unreadable || job.lease.is_in_doubt || job.lease.record.state == State::Finished {
        return false;
    }
    for (table, replace) in job.request.tables.iter().zip(&job.request.replace) {
        let reads_it = table.definition.keyed().is_some()
            || job.request.retracts()
            || !matches!(replace, Replace::Nothing);
        if reads_it
            && job
                .context
                .table(&table.definition.name)
                .is_ok_and(|now| table.has_expired_in(&now))
        {
            return true;
        }
    }
    false
}

/// Whether the error may have come of reading a segment of a ledger that another run has merged into a new one.
fn has_lost_its_ledger(job: &Claimed, error: &Error) -> bool {
    let is_unreadable = matches!(error.kind, ErrorKind::Source | ErrorKind::Storage);
    if !is_unreadable
        || !job.request.settings.new_files_only
        || job.lease.is_in_doubt
        || job.lease.commits > 0
    {
        return false;
    }
    let label = &job.request.label;
    let has_changed = |table: &StoredTable| -> Result<bool> {
        let now = job.context.table(&table.definition.name)?;
        Ok(!table
            .file_ledger(label)?
            .is_same_as(&now.file_ledger(label)?))
    };
    job.request
        .targets()
        .iter()
        .any(|table| has_changed(table) == Ok(true))
}

fn start_over(job: &mut Claimed, ledger: &mut Ledger, rerun: u32) -> Result<()> {
    discard_all(job, ledger)?;
    *ledger = Ledger::default();
    job.request.chosen_files = None;
    pause_before(rerun);
    for index in 0..job.request.tables.len() {
        job.request.refresh(index, job.context)?;
    }
    Ok(())
}

/// Deletes all that the job has written and not published, its sealed epochs too.
fn discard_all(job: &Claimed, ledger: &mut Ledger) -> Result<()> {
    job.delete(&ledger.take_unsealed())?;
    discard_sealed(
        job.context,
        job.context.engine.warehouse.unseal(&job.lease)?,
    )
}

/// Ends a job that has found nothing to load. A label that is loaded once stays free for the files that come late.
fn end_without_files(mut job: Claimed, mut ledger: Ledger) -> Result<Report> {
    discard_all(&job, &mut ledger)?;
    let details = &mut job.lease.record.details;
    if details.label_use == LabelUse::Once {
        details.label_use = LabelUse::Trial;
    }
    // An earlier attempt may have counted files that another run has loaded since.
    details.input_files = 0;
    details.input_bytes = 0;
    let report = reporting::record(&mut job, &ledger, None);
    job.context.engine.warehouse.settle(job.lease)?;
    job.listener.report(&report)?;
    Ok(report)
}

/// Ends as the run did whose snapshot has the label.
fn replay_earlier(mut job: Claimed, mut ledger: Ledger, earlier: Earlier) -> Result<Report> {
    discard_all(&job, &mut ledger)?;
    let mut summaries = Vec::new();
    for table in job.request.targets() {
        if let Some(known) = table.earlier_load(&job.request.label)? {
            summaries.push(known.summary);
        }
    }
    if summaries.is_empty() {
        summaries.push(earlier.summary);
    }
    let mut report = reporting::record(&mut job, &ledger, None);
    report.count_from_summaries(&summaries);
    job.lease.record.details.report = serde_json::json!(report);
    job.context.engine.warehouse.settle(job.lease)?;
    report.replayed = true;
    job.listener.report(&report)?;
    Ok(report)
}

fn give_up(
    mut job: Claimed,
    mut ledger: Ledger,
    mut error: Error,
    requeued_by: &[ErrorKind],
) -> Result<Report> {
    let keeps_seals = error.is_retryable() && error.kind != ErrorKind::Conflict;
    // The last epoch goes straight into the commit, so it is sealed only now that this has failed.
    if keeps_seals && let Err(error) = load::seal(&job, &mut ledger) {
        tracing::warn!(%error, "the last epochs of a failed load could not be sealed");
    }
    reporting::record(&mut job, &ledger, Some(&error));
    let recorded = job
        .context
        .engine
        .warehouse
        .give_up(&mut job.lease, requeued_by.contains(&error.kind));
    let is_requeued = job.lease.record.state == State::Pending;
    // Until the catalog says that the load failed, a commit may need the files.
    if recorded.is_ok() && !job.lease.is_in_doubt {
        let discarded = if keeps_seals || is_requeued {
            job.delete(&ledger.take_unsealed())
        } else {
            discard_all(&job, &mut ledger)
        };
        if let Err(error) = discarded {
            job.warn(format!("files are left for VACUUM: {error}"));
        }
    }
    if is_requeued {
        return Err(error);
    }
    let report = reporting::report(&job, &ledger, Some(&error));
    job.listener.report(&report)?;

    let label = &job.request.label;
    let published = ledger.count(EpochState::Published);
    if job.lease.record.state == State::Partial {
        error = error.at(format_args!(
            "{label} is PARTIAL, with {published} epoch(s) published"
        ));
    } else if !job.request.is_insert() {
        error = error.at(format_args!("load {label} was cancelled"));
    }
    let sealed = published + ledger.count(EpochState::Sealed);
    if keeps_seals && sealed > 0 {
        error.message +=
            &format!("\n{sealed} epoch(s) are sealed: run it again to go on from there");
    }
    Err(error)
}
