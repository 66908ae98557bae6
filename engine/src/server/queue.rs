//! Starts the jobs that wait in the catalog, and decides which failures are worth another attempt.
//!
//! The catalog is the truth about every job. The queue holds only what must not be stored, and what
//! a restart may forget.

use std::collections::HashMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use serde_json::json;
use tideload_base::{Error, ErrorKind, Properties, Result};
use tideload_catalog::{LoadRecord, State, Submission};
use tideload_planner::ast::{Load, Statement};
use tideload_planner::{Setter, Settings, parse_text};

use super::{Server, log, streams};
use crate::context::Rights;
use crate::job::{self, Listener, Report, Request};
use crate::session::{Session, guarded};

/// How many more attempts a job gets after a store's outage or a worker's panic.
const RETRIES: u32 = 3;
/// The pause before the first retry. Each later one is twice as long.
const FIRST_PAUSE: Duration = Duration::from_secs(2);
/// How often the catalog is read, since other processes may change it.
const LOOK_EVERY: Duration = Duration::from_millis(250);

/// The failures after which a job always waits again, until its timeout.
const ALWAYS_RETRIED: &[ErrorKind] = &[ErrorKind::Cluster, ErrorKind::Interrupted];
/// The failures after which a job waits again while it has retries left.
const RETRIED_AT_FIRST: &[ErrorKind] = &[
    ErrorKind::Cluster,
    ErrorKind::Interrupted,
    ErrorKind::Unavailable,
    ErrorKind::Internal,
];

/// What the server remembers about the unfinished jobs, by their ids.
#[derive(Default)]
pub(super) struct Queue {
    jobs: Mutex<HashMap<i64, Tracked>>,
    changed: Condvar,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Waiting,
    /// A thread of this server is making an attempt.
    Running,
    /// The last attempt has reported the job's end.
    Reported,
}

#[derive(Clone, Default)]
struct Tracked {
    phase: Phase,
    /// The statement with its secrets, or `None` if it was submitted before a restart.
    statement: Option<Load>,
    /// The store properties, secrets included, of the connection's earlier statements.
    lent: Vec<Properties>,
    /// The number of failed attempts, less those that lost a process.
    failures: u32,
    /// The end of the pause after the last failure.
    not_before: Option<Instant>,
}

impl Tracked {
    fn is_due(&self) -> bool {
        self.not_before.is_none_or(|time| time <= Instant::now())
    }
}

fn count_running(jobs: &HashMap<i64, Tracked>) -> usize {
    jobs.values()
        .filter(|job| job.phase == Phase::Running)
        .count()
}

impl Queue {
    fn jobs(&self) -> MutexGuard<'_, HashMap<i64, Tracked>> {
        self.jobs.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Has the dispatcher look for jobs to start now.
    pub(super) fn wake(&self) {
        self.changed.notify_all();
    }

    /// Returns the number of jobs that this server is running.
    pub(super) fn running(&self) -> usize {
        count_running(&self.jobs())
    }

    /// Checks a LOAD LABEL, and queues its job. `text` is the statement as the client sent it.
    pub(super) fn submit(
        &self,
        load: &Load,
        request: &Request,
        text: &str,
        session: &Session,
        listener: &mut dyn Listener,
    ) -> Result<()> {
        // The catalog keeps no secret, so a job that needs one cannot outlive this process.
        let stored_text = if request.needs_secret()? {
            None
        } else {
            Some(text.to_owned())
        };
        let submission = Submission {
            statement: stored_text,
            user: session.context.rights.user().map(str::to_owned),
            database: session.context.database.clone(),
            directory: None,
            settings: session.context.settings.given.clone(),
            priority: request.settings.priority,
        };
        // The lock is taken first, so that the job is not started before its secrets are here.
        let mut jobs = self.jobs();
        let (job, is_new) = job::submit(request, submission, &session.context)?;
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

/// Starts jobs as their turn comes, until the server stops.
pub(super) fn dispatch(server: &Arc<Server>) {
    if let Err(error) = guarded(|| finish_moves(server)) {
        log::failure("queue_failed", &error);
    }
    let mut jobs = server.queue.jobs();
    while server.stop.check().is_ok() {
        if let Err(error) = guarded(|| start_due(server, &mut jobs)) {
            log::failure("queue_failed", &error);
        }
        if let Err(error) = guarded(|| streams::tend(server)) {
            log::failure("queue_failed", &error);
        }
        let waited = server.queue.changed.wait_timeout(jobs, LOOK_EVERY);
        let (relocked, _timeout) = waited.unwrap_or_else(PoisonError::into_inner);
        jobs = relocked;
    }
}

/// Finishes the jobs that a crash left COMMITTED. Listing the files of a Hive table moves them into
/// place.
fn finish_moves(server: &Server) -> Result<()> {
    let session = Session::new(
        server.engine.clone(),
        Settings::default(),
        server.stop.clone(),
    );
    for job in server.engine.warehouse.loads(None, None)? {
        if job.state != State::Committed {
            continue;
        }
        for name in job.table_names() {
            let table = session.context.table(&name)?;
            table.files()?;
        }
    }
    Ok(())
}

/// Fails the waiting jobs that have timed out, and starts as many others as the pool has room for.
fn start_due(server: &Arc<Server>, jobs: &mut HashMap<i64, Tracked>) -> Result<()> {
    let mut queued = server.engine.warehouse.queued()?;
    forget_ended(server, jobs, &queued)?;
    // The sort is stable, so jobs of one priority stay in the order of their age.
    queued.sort_by_key(|job| Some(job.details.submission.as_ref()?.priority));
    let pool_size = if server.engine.cluster().check().is_ok() {
        server.settings.async_pending_load_task_pool_size
    } else {
        0
    };
    let mut running = count_running(jobs);
    for job in queued {
        if job.state != State::Pending {
            continue;
        }
        let tracked = jobs.entry(job.id).or_default();
        if tracked.phase == Phase::Running {
            continue;
        }
        let timeout = job.details.timeout;
        let waited_millis = chrono::Utc::now().timestamp_millis() - job.details.created;
        if waited_millis >= timeout as i64 * 1000 {
            let error = Error::new(
                ErrorKind::Timeout,
                format_args!("it still waited at its timeout of {timeout} s"),
            );
            server.engine.warehouse.fail_queued(job.id, &error)?;
        } else if running < pool_size && tracked.is_due() {
            let copy = tracked.clone();
            server.spawn("job", move |server| attempt(server, &job, copy))?;
            tracked.phase = Phase::Running;
            running += 1;
        }
    }
    Ok(())
}

/// Forgets the jobs that are no longer queued.
///
/// The end of one that was still waiting is recorded here, even if another process ended it.
fn forget_ended(
    server: &Server,
    jobs: &mut HashMap<i64, Tracked>,
    queued: &[LoadRecord],
) -> Result<()> {
    let is_queued = |id: i64| queued.iter().any(|job| job.id == id);
    let ended = jobs.extract_if(|id, tracked| tracked.phase != Phase::Running && !is_queued(*id));
    for (id, tracked) in ended {
        if tracked.phase == Phase::Waiting
            && let Some(job) = server.engine.warehouse.load(id)?
            && let Some(error) = &job.details.error
        {
            server.record(&Report::of_unstarted(&job, error));
        }
    }
    Ok(())
}

/// Runs a job once, on its own thread, and notes when it may be tried again.
fn attempt(server: &Server, job: &LoadRecord, tracked: Tracked) {
    let _in_span = tracing::info_span!("job", id = job.id).entered();
    let failures = tracked.failures;
    let retried = if failures < RETRIES {
        RETRIED_AT_FIRST
    } else {
        ALWAYS_RETRIED
    };
    log::info("job_started", json!({ "job": job.id }));
    let mut job_log = JobLog {
        server,
        job: job.id,
        has_reported: false,
    };
    let outcome = guarded(|| {
        let submission = job.details.submission.clone().unwrap_or_default();
        let load = statement_of(&submission, tracked.statement)?;
        check_directory(&submission).map_err(submit_again)?;
        let mut session = session_of(server, submission, &tracked.lent)?;
        session.authorize(&Statement::Load(load.clone()))?;
        let request = Request::of_load(&load, &session.context, &mut Vec::new())?;
        job::run_queued(job, request, retried, &session.context, &mut job_log)
    });
    if let Err(error) = &outcome {
        if retried.contains(&error.kind) {
            log::warning("job_interrupted", json!({ "job": job.id, "error": error }));
        } else {
            fail_unstarted(server, job, error);
        }
    }

    let mut jobs = server.queue.jobs();
    let tracked = jobs.entry(job.id).or_default();
    tracked.phase = if job_log.has_reported {
        Phase::Reported
    } else {
        Phase::Waiting
    };
    if outcome.is_err_and(|error| error.kind != ErrorKind::Cluster) {
        let pause = FIRST_PAUSE * 2_u32.pow(failures.min(RETRIES));
        tracked.failures = failures + 1;
        tracked.not_before = Some(Instant::now() + pause);
    }
    server.queue.wake();
}

/// Ends a job that failed before it ran. One that got as far as running has recorded its own end.
fn fail_unstarted(server: &Server, job: &LoadRecord, cause: &Error) {
    if let Err(error) = server.engine.warehouse.fail_queued(job.id, cause) {
        log::failure("queue_failed", &error);
    }
}

fn submit_again(cause: &str) -> Error {
    Error::statement(format_args!(
        "{cause}. Submit it again: it will go on from its sealed epochs"
    ))
}

/// Returns a job's statement: the one in memory, which has its secrets, or else the stored one.
fn statement_of(submission: &Submission, in_memory: Option<Load>) -> Result<Load> {
    let stored = match &submission.statement {
        Some(text) => parse_text(text)?.pop(),
        None => None,
    };
    if let Some(load) = in_memory {
        return Ok(load);
    }
    if let Some(located) = stored
        && let Statement::Load(load) = located.statement
    {
        return Ok(load);
    }
    Err(submit_again(
        "the server restarted, and the job's credentials were never stored",
    ))
}

/// Says why a job's paths no longer mean what they did, if they do not.
pub(super) fn check_directory(submission: &Submission) -> Result<(), &'static str> {
    if submission.directory.is_some() && submission.directory != std::env::current_dir().ok() {
        return Err("the server restarted in another directory, and the job has a relative path");
    }
    Ok(())
}

/// Makes a session like the one that submitted a job.
pub(super) fn session_of(
    server: &Server,
    submission: Submission,
    lent: &[Properties],
) -> Result<Session> {
    let mut settings = Settings::default();
    settings.setter = Setter::Operator;
    for (name, value) in &submission.settings {
        settings.set(name, value)?;
    }
    // These describe the workers of this server, which may not be the one that took the job.
    settings.slow_worker = server.settings.slow_worker;
    settings.slow_worker_factor = server.settings.slow_worker_factor;

    let mut session = Session::new(server.engine.clone(), settings, server.stop.clone());
    session.context.database = submission.database;
    if let Some(name) = submission.user {
        let user = server.engine.warehouse.user(&name)?;
        let user =
            user.ok_or_else(|| Error::statement(format_args!("its user {name} has been dropped")))?;
        session.context.rights = Rights::Granted(user);
    }
    for store in lent {
        session.context.lend(store);
    }
    Ok(session)
}

/// The listener of a queued job, whose client may have gone. It writes to the server's log.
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
