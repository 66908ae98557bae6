//! A job of the server: entered in the queue by one connection, and run later by another thread.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use tideload_base::{ErrorKind, Result};
use tideload_catalog::{LoadRecord, Submission};
use tideload_planner::bind::loosen_for_partial_update;
use tideload_stores::Pipe;

use super::listener::Listener;
use super::prepare::bind_clause;
use super::report::Report;
use super::request::{Request, RowSource};
use super::run::{self, Claimed};
use super::undo::reconcile_label;
use crate::context::Context;

/// Refuses what can be seen to be wrong without asking a store. Returns the working directory, if a path is relative
/// to it.
pub(crate) fn check_unlisted(request: &Request, context: &Context) -> Result<Option<PathBuf>> {
    request.check_publishing()?;
    context.engine.cluster().check_settings(&request.settings)?;
    if let RowSource::Files { clauses, .. } = &request.rows {
        for clause in clauses {
            let mut table = request.tables[clause.table].definition.clone();
            if request.settings.partial_columns {
                table = loosen_for_partial_update(&table)?;
            }
            bind_clause(&clause.infile, &table, request.clock, &mut Vec::new())?;
        }
    }
    let mut directory = None;
    for source in request.file_sources()? {
        for path in &source.globs {
            Pipe::at(path)?;
            source.stores.patterns(path)?;
            if !path.starts_with('/') && !path.contains("://") {
                directory = std::env::current_dir().ok();
            }
        }
    }
    Ok(directory)
}

/// Enters a job in the queue. Returns the job that has the label, and whether that is new.
pub(crate) fn submit(
    request: &Request,
    mut submission: Submission,
    context: &Context,
) -> Result<(LoadRecord, bool)> {
    submission.directory = check_unlisted(request, context)?;
    let request = &request.clone().with_rejects_table(context)?;
    reconcile_label(request, context)?;
    let mut details = request.details(context)?;
    details.submission = Some(submission);
    let database = request.database.to_string();
    let most_waiting = request.settings.desired_max_waiting_jobs;
    context
        .engine
        .warehouse
        .submit(&request.label_in(&database), &details, most_waiting)
}

/// Makes one attempt at a queued job. After an error of a kind in `requeued_by`, the job waits again. Returns `None`
/// if the job was cancelled first.
pub(crate) fn run_queued(
    job: &LoadRecord,
    request: Request,
    requeued_by: &[ErrorKind],
    context: &Context,
    listener: &mut dyn Listener,
) -> Result<Option<Report>> {
    let request = request.with_rejects_table(context)?;
    let Some(lease) = context
        .engine
        .warehouse
        .start_queued(job.id, &request.details(context)?)?
    else {
        return Ok(None);
    };
    let waited_millis = chrono::Utc::now().timestamp_millis() - job.details.created;
    let waited = Duration::from_millis(waited_millis.max(0) as u64);
    let job = Claimed {
        request,
        context,
        listener,
        lease,
        turns: Vec::new(),
        warned: Vec::new(),
        began: Instant::now(),
        waited,
    };
    run::finish(job, requeued_by).map(Some)
}
