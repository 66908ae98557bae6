//! One load or insert, from claiming its label to publishing its files.
//!
//! `request` looks up a statement's names, `prepare` lists its sources and makes its plan, `run` takes it to its end,
//! and `report` says what came of it. `arrivals` chooses the files that are new to a label, `follow` polls for them,
//! and `undo` takes a label back.

mod arrivals;
mod explain;
mod follow;
mod listener;
mod prepare;
mod queued;
mod report;
mod request;
mod run;
mod undo;

use std::time::{Duration, Instant};

use tideload_base::{Error, ErrorKind, Result};
use tideload_catalog::{Claim, Details, LabelUse, LoadRecord, State, check_same_load};

pub(crate) use self::explain::{Detail, explain};
pub(crate) use self::follow::follow;
pub(crate) use self::listener::{Listener, Status, with_notes};
use self::prepare::Draft;
pub(crate) use self::prepare::bind_clause;
pub(crate) use self::queued::{check_unlisted, run_queued, submit};
pub use self::report::{
    Epochs, Exchange, Failure, Measures, ProcessMeasures, Report, Rows, SourceFiles, Spread,
    WorkerMeasures,
};
pub(crate) use self::report::{ReportFile, analysis};
pub(crate) use self::request::{Request, digest_of};
use self::run::Claimed;
pub(crate) use self::run::{discard_sealed, read_rejects};
pub(crate) use self::undo::{reconcile_table, undo};
use crate::context::Context;

/// How often a statement looks whether the job that has its label has ended.
const WAITING_TICK: Duration = Duration::from_millis(100);

/// Runs a request to its end, or ends as the job that already has its label does.
pub(crate) fn execute(
    request: &Request,
    context: &Context,
    listener: &mut dyn Listener,
) -> Result<Report> {
    let began = Instant::now();
    let warehouse = &context.engine.warehouse;
    warehouse.check_at_home()?;
    request.check_publishing()?;
    let request = &request.clone().with_rejects_table(context)?;
    let details = request.details(context)?;
    let database = request.database.to_string();
    undo::reconcile_label(request, context)?;
    if request.settings.dry_run
        && let Some(first) = earlier_load(request, &details, context)?
    {
        return replay(request, context, &first, listener);
    }
    let _catches_signals = context.interruption.guard();
    let mut has_waited = false;
    loop {
        match warehouse.claim(&request.label_in(&database), &details)? {
            Claim::Won(lease) => {
                let request = request.clone();
                let job = Claimed {
                    request,
                    context,
                    listener,
                    lease,
                    turns: Vec::new(),
                    began,
                    waited: Duration::ZERO,
                    warned: Vec::new(),
                };
                return run::finish(job, &[]);
            }
            Claim::Held(first) if first.state == State::Finished => {
                return replay(request, context, &first, listener);
            }
            Claim::Held(running) => {
                if !has_waited {
                    listener.note(&format!(
                        "{} is running as job {}: waiting for it",
                        request.label, running.id
                    ));
                    has_waited = true;
                }
                let has_left = context.leave_place().is_some();
                wait_for(&running, request, context, began)?;
                if has_left {
                    context.take_place(|| Ok(()))?;
                }
            }
        }
    }
}

/// Returns the job that a load would end as, were it no dry run.
fn earlier_load(
    request: &Request,
    details: &Details,
    context: &Context,
) -> Result<Option<LoadRecord>> {
    let details = Details {
        label_use: request.label_use(),
        ..details.clone()
    };
    let loads = context
        .engine
        .warehouse
        .loads(Some(&request.database.to_string()), Some(&request.label))?;
    let Some(holder) = loads.into_iter().find(LoadRecord::has_published) else {
        return Ok(None);
    };
    check_same_load(&holder, &details)?;
    Ok((holder.state != State::Partial && details.label_use == LabelUse::Once).then_some(holder))
}

/// Returns when the job is no longer running. Fails if it failed for good.
fn wait_for(
    running: &LoadRecord,
    request: &Request,
    context: &Context,
    began: Instant,
) -> Result<()> {
    loop {
        std::thread::sleep(WAITING_TICK);
        context.interruption.check()?;
        if began.elapsed().as_secs() >= request.settings.timeout {
            let message = format!("job {} is still running after the timeout", running.id);
            return Err(Error::new(ErrorKind::Timeout, message));
        }
        let Some(job) = context.engine.warehouse.load(running.id)? else {
            return Ok(());
        };
        if job.state == State::Loading {
            continue;
        }
        // The error of a pending job is that of an attempt, and the server will make another.
        // Another run of a label with a ledger may have been another statement, with other files.
        if job.state != State::Pending
            && !request.settings.new_files_only
            && let Some(error) = job.details.error
            && !error.is_retryable()
        {
            return Err(error.at(format_args!("load {} was cancelled", request.label)));
        }
        return Ok(());
    }
}

/// Gives the report of the job that has loaded this label, and warns if its sources have changed since.
fn replay(
    request: &Request,
    context: &Context,
    first: &LoadRecord,
    listener: &mut dyn Listener,
) -> Result<Report> {
    let digest =
        Draft::new(request, context, &mut Vec::new()).and_then(|draft| draft.sources.digest());
    let mut report: Report =
        serde_json::from_value(first.details.report.clone()).map_err(Error::internal)?;
    if digest.as_ref() != Ok(&first.details.sources) {
        let how = if digest.is_ok() {
            "have changed"
        } else {
            "have changed, or are gone,"
        };
        let warning = format!(
            "the source files {how} since job {} loaded them. To load them again, use a new label",
            first.id
        );
        listener.warn(&warning);
        report.warnings.push(warning);
    }
    report.replayed = true;
    listener.report(&report)?;
    Ok(report)
}
