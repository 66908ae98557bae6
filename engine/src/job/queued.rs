//! A job of the server: entered in the queue by one session, and run later by another.

use std::time::{Duration, Instant};

use tideload_base::{ErrorKind, Result};
use tideload_catalog::{Details, LoadRecord, Submission};
use tideload_stores::Stores;

use super::request::{Request, Rows};
use super::run::Run;
use super::{Listener, Report, load};
use crate::context::Context;

/// Refuses at once what can be seen to be wrong without asking a store. Returns the job that has the label, and
/// whether it is new.
pub(crate) fn submit(
    request: &Request,
    mut submission: Submission,
    context: &Context,
) -> Result<(LoadRecord, bool)> {
    request.check_publishing()?;
    context.engine.cluster().check_settings(&request.settings)?;
    if let Rows::Files(sources, store) = &request.rows {
        let stores = Stores::new(store.clone());
        for (table, source) in sources {
            load::bind(
                source,
                &request.tables[*table].definition,
                request.clock,
                &mut Vec::new(),
            )?;
            for path in &source.patterns {
                stores.patterns(path)?;
                if !path.starts_with('/') && !path.contains("://") {
                    submission.directory = std::env::current_dir().ok();
                }
            }
        }
    }
    let details = Details {
        submission: Some(submission),
        ..request.details(context)?
    };
    let (database, most) = (
        request.database.to_string(),
        request.settings.desired_max_waiting_jobs,
    );
    context
        .engine
        .warehouse
        .submit(&request.label_in(&database), &details, most)
}

/// One attempt. After an error of a kind in `requeued_by` the job waits again. Returns `None` if it was cancelled first.
pub(crate) fn run_queued(
    job: &LoadRecord,
    request: Request,
    requeued_by: &'static [ErrorKind],
    context: &Context,
    listener: &mut dyn Listener,
) -> Result<Option<Report>> {
    let Some(lease) = context
        .engine
        .warehouse
        .start_queued(job.id, &request.details(context)?)?
    else {
        return Ok(None);
    };
    let waited = Duration::from_millis(
        (chrono::Utc::now().timestamp_millis() - job.details.created).max(0) as u64,
    );
    Run {
        waited,
        requeued_by,
        ..Run::new(request, context, listener, lease, Instant::now())
    }
    .finish()
    .map(Some)
}
