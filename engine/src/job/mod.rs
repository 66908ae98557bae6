//! One load or insert, from claiming its label to publishing its files.

mod epochs;
mod insert;
mod listener;
mod load;
mod measures;
mod optimize;
mod outcome;
mod publish;
mod queued;
mod report;
mod request;
mod run;
mod supplied;
mod watch;

use std::time::{Duration, Instant};

use tideload_base::{Error, ErrorKind, Result};
use tideload_catalog::{Claim, Details, LoadRecord, State};
use tideload_planner::shape;

pub(crate) use self::epochs::discard_sealed;
pub(crate) use self::listener::{Listener, Status, with_notes};
pub(crate) use self::measures::analysis;
pub use self::measures::{Measures, Spread, WorkerMeasures};
pub(crate) use self::outcome::read_rejects;
pub(crate) use self::queued::{run_queued, submit};
pub(crate) use self::report::ReportFile;
pub use self::report::{Epochs, Exchange, Failure, Report, Rows};
pub(crate) use self::request::{Request, digest_of};
use self::run::{Run, announce};
use crate::context::Context;

/// Runs a request to its end, or ends as the job that already has its label does.
pub(crate) fn execute(
    request: &Request,
    context: &Context,
    listener: &mut dyn Listener,
) -> Result<Report> {
    let (warehouse, began) = (&context.engine.warehouse, Instant::now());
    warehouse.check_at_home()?;
    let (details, database) = (request.details(context)?, request.database.to_string());
    request.check_publishing()?;
    let _loading = context.interruption.guard();
    let mut has_waited = false;
    loop {
        match warehouse.claim(&request.label_in(&database), &details)? {
            Claim::Won(lease) => {
                return Run::new(request.clone(), context, listener, lease, began).finish();
            }
            Claim::Held(first) if first.state == State::Finished => {
                return replay(request, context, &first, listener);
            }
            Claim::Held(running) => {
                if !std::mem::replace(&mut has_waited, true) {
                    listener.note(&format!(
                        "{} is running as job {}: waiting for it",
                        request.label, running.id
                    ));
                }
                wait_for(&running, request, context, began)?;
            }
        }
    }
}

/// Returns when the job is not running, and fails as it does.
fn wait_for(
    running: &LoadRecord,
    request: &Request,
    context: &Context,
    began: Instant,
) -> Result<()> {
    loop {
        std::thread::sleep(Duration::from_millis(100));
        context.interruption.check()?;
        if began.elapsed().as_secs() >= request.settings.timeout {
            return Err(Error::new(
                ErrorKind::Timeout,
                format_args!("job {} is still running after the timeout", running.id),
            ));
        }
        match context.engine.warehouse.load(running.id)? {
            Some(job) if job.state == State::Loading => {}
            // Its error is that of an attempt, and the server will make another.
            Some(job) if job.state == State::Pending => return Ok(()),
            Some(LoadRecord {
                details: Details {
                    error: Some(error), ..
                },
                ..
            }) if !error.is_retryable() => {
                return Err(error.at(format_args!("load {} was cancelled", request.label)));
            }
            _ => return Ok(()),
        }
    }
}

fn replay(
    request: &Request,
    context: &Context,
    first: &LoadRecord,
    listener: &mut dyn Listener,
) -> Result<Report> {
    let sources = request
        .prepare(context, &mut Vec::new())
        .map(|prepared| prepared.sources);
    if sources.as_ref() != Ok(&first.details.sources) {
        let how = if sources.is_ok() {
            "have changed"
        } else {
            "have changed, or are gone,"
        };
        listener.warn(&format!(
            "the source files {how} since job {} loaded them. To load them again, use a new label",
            first.id
        ));
    }
    let report = serde_json::from_value(first.details.report.clone()).map_err(Error::internal)?;
    announce(
        Report {
            replayed: true,
            ..report
        },
        listener,
    )
}

/// EXPLAIN SHAPE PLAN.
pub(crate) fn explain(
    request: &Request,
    context: &Context,
    notes: &mut Vec<String>,
) -> Result<Vec<String>> {
    let prepared = request.prepare(context, notes)?;
    Ok(shape(
        &prepared.plan,
        prepared.relation,
        &prepared
            .query
            .map(|query| query.lines())
            .unwrap_or_default(),
    ))
}
