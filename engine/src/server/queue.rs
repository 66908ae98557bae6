//! Starts the jobs that wait in the catalog, and decides which failures are worth another attempt.
//!
//! The catalog is the truth about every job. Here is only what must not be stored, and what a restart may forget.

use std::collections::HashMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use serde_json::json;
use tideload_base::{Error, ErrorKind, Properties, Result};
use tideload_catalog::{LoadRecord, State, Submission};
use tideload_planner::ast::{Load, Located, Statement};
use tideload_planner::{Setter, Settings, parse_text};
use tideload_stores::holds_secret;

use super::{Server, log};
use crate::job::{self, Listener, Report, Request, with_notes};
use crate::session::{Session, guarded};

/// After a store's outage or a worker's panic. A lost process is waited for until the job's timeout.
const RETRIES: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LOOK_EVERY: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Queue {
    jobs: Mutex<HashMap<i64, Tracked>>,
    changed: Condvar,
}

#[derive(Clone, Default)]
struct Tracked {
    is_running: bool,
    /// An attempt has reported the job's end.
    is_reported: bool,
    /// With its secrets, unless it was submitted before a restart.
    statement: Option<Load>,
    /// The secrets of the connection's earlier statements.
    lent: Vec<Properties>,
    failures: u32,
    not_before: Option<Instant>,
}

impl Queue {
    fn jobs(&self) -> MutexGuard<'_, HashMap<i64, Tracked>> {
        self.jobs
            .lock()
            .unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    pub(super) fn wake(&self) {
        self.changed.notify_all();
    }

    pub(super) fn running(&self) -> usize {
        self.jobs().values().filter(|job| job.is_running).count()
    }

    /// `text` is the statement as the client sent it.
    pub(super) fn submit(
        &self,
        load: &Load,
        text: &str,
        session: &Session,
        listener: &mut dyn Listener,
    ) -> Result<()> {
        let request = with_notes(listener, |notes| {
            Request::of_load(load, &session.context, notes)
        })?;
        let stores = request
            .tables
            .iter()
            .map(|table| table.stores().properties());
        let needs_secret = stores.chain([&load.store]).any(holds_secret);
        let submission = Submission {
            statement: (!needs_secret).then(|| text.to_owned()),
            database: session.context.database.clone(),
            directory: None,
            settings: session.context.settings.given.clone(),
            priority: request.settings.priority,
        };
        // Held, so that the job is not started before its secrets are here.
        let mut jobs = self.jobs();
        let (job, is_new) = job::submit(&request, submission, &session.context)?;
        if is_new {
            jobs.insert(
                job.id,
                Tracked {
                    statement: Some(load.clone()),
                    lent: session.context.lent(),
                    ..Tracked::default()
                },
            );
            log::info(
                "job_submitted",
                json!({ "job": job.id, "database": job.database, "label": job.label }),
            );
            self.wake();
        } else {
            listener.note(&format!(
                "{} is {} already, as job {}. Nothing was submitted",
                job.label, job.state, job.id
            ));
        }
        Ok(())
    }
}

pub(super) fn dispatch(server: &Arc<Server>) {
    guarded(|| finish_moves(server)).unwrap_or_else(|error| log::failure("queue_failed", &error));
    let mut jobs = server.queue.jobs();
    while server.stop.check().is_ok() {
        guarded(|| start_due(server, &mut jobs))
            .unwrap_or_else(|error| log::failure("queue_failed", &error));
        jobs = server
            .queue
            .changed
            .wait_timeout(jobs, LOOK_EVERY)
            .unwrap_or_else(|poisoned| poisoned.into_inner())
            .0;
    }
}

/// A crash may have left a job COMMITTED. Looking at its Hive tables moves their files into place.
fn finish_moves(server: &Server) -> Result<()> {
    let session = Session::new(
        server.engine.clone(),
        Settings::default(),
        server.stop.clone(),
    );
    for job in server
        .engine
        .warehouse
        .loads(None, None)?
        .iter()
        .filter(|job| job.state == State::Committed)
    {
        for name in job.details.report["tables"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|name| name.as_str())
        {
            session
                .context
                .table(&tideload_planner::parse_table_name(name)?)?
                .files(&[])?;
        }
    }
    Ok(())
}

fn start_due(server: &Arc<Server>, jobs: &mut HashMap<i64, Tracked>) -> Result<()> {
    let mut queued = server.engine.warehouse.queued()?;
    for (id, tracked) in
        jobs.extract_if(|id, tracked| !tracked.is_running && queued.iter().all(|job| job.id != *id))
    {
        // Whoever ended it while it waited, even another process, the end is logged here.
        if !tracked.is_reported
            && let Some(job) = server.engine.warehouse.load(id)?
            && let Some(error) = &job.details.error
        {
            server.record(&Report::of_unstarted(&job, error));
        }
    }
    queued.sort_by_key(|job| {
        job.details
            .submission
            .as_ref()
            .map(|submission| submission.priority)
    });
    let pool = if server.engine.cluster().check().is_ok() {
        server.settings.async_pending_load_task_pool_size
    } else {
        0
    };
    let mut running = jobs.values().filter(|job| job.is_running).count();
    for job in queued.into_iter().filter(|job| job.state == State::Pending) {
        let (tracked, timeout) = (jobs.entry(job.id).or_default(), job.details.timeout);
        if tracked.is_running {
            continue;
        }
        if chrono::Utc::now().timestamp_millis() - job.details.created >= timeout as i64 * 1000 {
            let error = Error::new(
                ErrorKind::Timeout,
                format_args!("it still waited at its timeout of {timeout} s"),
            );
            server.engine.warehouse.fail_queued(job.id, &error)?;
        } else if running < pool && tracked.not_before.is_none_or(|time| time <= Instant::now()) {
            let own = tracked.clone();
            server.spawn("job", move |server| attempt(server, &job, own))?;
            (tracked.is_running, running) = (true, running + 1);
        }
    }
    Ok(())
}

fn attempt(server: &Server, job: &LoadRecord, tracked: Tracked) {
    use ErrorKind::*;
    let (failures, retried): (u32, &[ErrorKind]) = match tracked.failures {
        failures @ ..RETRIES => (failures, &[Cluster, Interrupted, Unavailable, Internal]),
        failures => (failures, &[Cluster, Interrupted]),
    };
    log::info("job_started", json!({ "job": job.id }));
    let mut job_log = JobLog {
        server,
        job: job.id,
        has_reported: false,
    };
    let outcome = guarded(|| {
        let (request, session) = plan(server, job, tracked)?;
        job::run_queued(job, request, retried, &session.context, &mut job_log)
    });
    match &outcome {
        Err(error) if retried.contains(&error.kind) => {
            log::warning("job_interrupted", json!({ "job": job.id, "error": error }))
        }
        // One that got as far as running has recorded its own end.
        Err(error) => server
            .engine
            .warehouse
            .fail_queued(job.id, error)
            .unwrap_or_else(|error| log::failure("queue_failed", &error)),
        Ok(_) => {}
    }
    let mut jobs = server.queue.jobs();
    let tracked = jobs.entry(job.id).or_default();
    (tracked.is_running, tracked.is_reported) = (false, job_log.has_reported);
    if outcome.is_err_and(|error| error.kind != Cluster) {
        (tracked.failures, tracked.not_before) = (
            failures + 1,
            Some(Instant::now() + FIRST_PAUSE * (1 << failures.min(RETRIES))),
        );
    }
    server.queue.wake();
}

/// In a session like the one that submitted it.
fn plan(server: &Server, job: &LoadRecord, tracked: Tracked) -> Result<(Request, Session)> {
    let submission = job.details.submission.clone().unwrap_or_default();
    let again = |cause: &str| {
        Error::statement(format_args!(
            "{cause}. Submit it again: it will go on from its sealed epochs"
        ))
    };
    let stored = submission
        .statement
        .as_deref()
        .map(parse_text)
        .transpose()?
        .and_then(|mut statements| statements.pop());
    let load = match (tracked.statement, stored) {
        (Some(load), _)
        | (
            _,
            Some(Located {
                statement: Statement::Load(load),
                ..
            }),
        ) => load,
        _ => {
            return Err(again(
                "the server restarted, and the job's credentials were never stored",
            ));
        }
    };
    if submission
        .directory
        .is_some_and(|directory| std::env::current_dir().ok() != Some(directory))
    {
        return Err(again(
            "the server restarted in another directory, and the job has a relative path",
        ));
    }
    let mut settings = Settings::default();
    settings.setter = Setter::Operator;
    submission
        .settings
        .iter()
        .try_for_each(|(name, value)| settings.set(name, value).map(drop))?;
    // These describe the workers of this server, which may not be the one that took the job.
    (settings.slow_worker, settings.slow_worker_factor) = (
        server.settings.slow_worker,
        server.settings.slow_worker_factor,
    );
    let mut session = Session::new(server.engine.clone(), settings, server.stop.clone());
    session.context.database = submission.database;
    tracked
        .lent
        .iter()
        .for_each(|store| session.context.lend(store));
    Ok((
        Request::of_load(&load, &session.context, &mut Vec::new())?,
        session,
    ))
}

struct JobLog<'a> {
    server: &'a Server,
    job: i64,
    has_reported: bool,
}

impl Listener for JobLog<'_> {
    fn note(&mut self, text: &str) {
        log::info("note", json!({ "job": self.job, "message": text }));
    }

    fn warn(&mut self, text: &str) {
        log::warning("warning", json!({ "job": self.job, "message": text }));
    }

    fn report(&mut self, report: &Report) -> Result<()> {
        self.server.record(report);
        self.has_reported = true;
        Ok(())
    }
}
