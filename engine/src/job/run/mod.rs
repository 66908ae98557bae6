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
mod turns;
mod upkeep;
mod watch;

use tideload_base::{Error, ErrorKind, Result};
use tideload_catalog::{Earlier, Replace, State};

pub(crate) use self::basis::discard_sealed;
pub(super) use self::claimed::Claimed;
use self::claimed::{RERUNS, pause_before};
use self::ledger::{EpochState, Ledger};
pub(crate) use self::outcome::read_rejects;
use self::publish::Scope;
use super::report::Report;
use super::request::RowSource;

/// How an attempt that did not fail has ended.
enum Ending {
    Published,
    /// A table of another catalog has this snapshot under the label, which another run made.
    FoundEarlier(Earlier),
}

/// Runs the job. After an error of a kind in `requeued_by`, it goes back into the server's queue.
pub(super) fn finish(mut job: Claimed, requeued_by: &[ErrorKind]) -> Result<Report> {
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
    if matches!(outcome, Ok(Ending::Published)) {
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
    let mut earlier = job
        .request
        .tables
        .iter()
        .find_map(|table| table.earlier_load(&job.request.label));
    if earlier.is_none() {
        let loaded = load::load(job, ledger);
        job.listener.progress(None);
        outcome::record_warnings(job, ledger, loaded.is_ok());
        loaded.map_err(|error| outcome::explain(job, ledger, error))?;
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
        let reads_it = table.definition.keyed().is_some() || !matches!(replace, Replace::Nothing);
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

fn start_over(job: &mut Claimed, ledger: &mut Ledger, rerun: u32) -> Result<()> {
    discard_all(job, ledger)?;
    *ledger = Ledger::default();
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

/// Ends as the run did whose snapshot has the label.
fn replay_earlier(mut job: Claimed, mut ledger: Ledger, earlier: Earlier) -> Result<Report> {
    discard_all(&job, &mut ledger)?;
    let mut summaries = Vec::new();
    for table in &job.request.tables {
        if let Some(known) = table.earlier_load(&job.request.label) {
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
