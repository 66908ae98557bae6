//! Runs the streaming jobs, each on a thread of its own that polls for files.
//!
//! The catalog says which jobs should run, so PAUSE JOB works from any process. A job that stops
//! anywhere loses nothing, since its label's ledger says what it has loaded.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde_json::json;
use tideload_base::{Error, ErrorKind, Properties, Result};
use tideload_catalog::{StreamingJob, Submission};
use tideload_planner::ast::{CreateJob, Statement};
use tideload_planner::{Settings, parse_text};

use super::queue::{check_directory, session_of};
use super::{Server, log};
use crate::context::Interruption;
use crate::job::{self, Listener, Report, Request, with_notes};
use crate::session::{Session, guarded};

/// Doris's default for `max_interval`, in seconds.
const DEFAULT_POLL: &str = "10";
/// Doris's limits to one run. Here a run takes all the files that have arrived.
const WITHOUT_EFFECT: [&str; 2] = ["s3.max_batch_files", "s3.max_batch_bytes"];

/// What the server knows of the streaming jobs beyond the catalog, by their ids.
#[derive(Default)]
pub(super) struct Streams {
    jobs: Mutex<HashMap<i64, Tracked>>,
}

#[derive(Clone, Default)]
struct Tracked {
    /// The statement with its secrets, or `None` if the job was created before a restart.
    statement: Option<Statement>,
    /// The store properties, secrets included, of the connection's earlier statements.
    lent: Vec<Properties>,
    /// It stops the job's thread, while there is one.
    running: Option<Interruption>,
}

/// Returns the statement that a job repeats. An insert is labelled with the job's name, unless it
/// has a label.
fn repeated(create: &CreateJob) -> Statement {
    let mut statement = create.statement.clone();
    if let Statement::Insert(insert) = &mut statement {
        insert.label.get_or_insert(create.name.clone());
    }
    statement
}

fn settings_of(
    create: &CreateJob,
    of_session: &Settings,
    notes: &mut Vec<String>,
) -> Result<Settings> {
    let mut settings = of_session.clone();
    settings.set("new_files_only", "true")?;
    if settings.poll_seconds.is_none() {
        settings.set("poll_seconds", DEFAULT_POLL)?;
    }
    for (key, value) in &create.properties.0 {
        let key = key.to_lowercase();
        if WITHOUT_EFFECT.contains(&key.as_str()) {
            notes.push(format!("{key} has no effect in Tideload"));
        } else if key == "max_interval" {
            settings.set("poll_seconds", value)?;
        } else {
            notes.extend(settings.set(key.strip_prefix("session.").unwrap_or(&key), value)?);
        }
    }
    Ok(settings)
}

impl Streams {
    fn jobs(&self) -> MutexGuard<'_, HashMap<i64, Tracked>> {
        self.jobs.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Tells every job to stop, and returns how many have not yet.
    pub(super) fn stop_all(&self) -> usize {
        let jobs = self.jobs();
        let running = jobs.values().filter_map(|job| job.running.as_ref());
        running
            .inspect(|interruption| interruption.set(true))
            .count()
    }

    /// Runs CREATE JOB. `text` is the statement as the client sent it.
    pub(super) fn create(
        &self,
        create: &CreateJob,
        text: &str,
        session: &mut Session,
        listener: &mut dyn Listener,
    ) -> Result<()> {
        let statement = repeated(create);
        let mut settings = with_notes(listener, |notes| {
            settings_of(create, &session.context.settings, notes)
        })?;
        std::mem::swap(&mut settings, &mut session.context.settings);
        let request = with_notes(listener, |notes| {
            Request::of(&statement, &session.context, notes)
        });
        std::mem::swap(&mut settings, &mut session.context.settings);
        let request = request?;
        if request.settings.poll_seconds.is_none() || request.settings.is_trial() {
            return Err(Error::statement(
                "a streaming job loads the new files of s3(), hdfs(), local() or DATA INFILE, and is no trial",
            ));
        }
        let context = &session.context;
        let needs_secret = request.needs_secret()?;
        if needs_secret {
            listener.note(
                "secrets are not stored, so this job will pause when the server restarts. \
                 To have it go on, give each as \"env:NAME\"",
            );
        }
        let job = StreamingJob {
            name: create.name.clone(),
            comment: create.comment.clone(),
            created: chrono::Utc::now().timestamp_millis(),
            submission: Submission {
                statement: (!needs_secret).then(|| text.to_owned()),
                user: context.rights.user().map(str::to_owned),
                database: context.database.clone(),
                directory: job::check_unlisted(&request, context)?,
                settings: settings.given,
                priority: request.settings.priority,
            },
            ..StreamingJob::default()
        };
        // The lock is taken first, so that the job is not started before its secrets are here.
        let mut jobs = self.jobs();
        let id = context.engine.warehouse.create_streaming_job(&job)?;
        let tracked = Tracked {
            statement: Some(statement),
            lent: context.lent(),
            running: None,
        };
        jobs.insert(id, tracked);
        log::info("stream_created", json!({ "stream": job.name }));
        Ok(())
    }
}

/// Starts the jobs that should run and do not, and stops those that should not and do.
pub(super) fn tend(server: &Arc<Server>) -> Result<()> {
    let mut jobs = server.streams.jobs();
    let stored = server.engine.warehouse.streaming_jobs()?;
    for (id, tracked) in jobs.iter() {
        if let Some(interruption) = &tracked.running
            && !stored.iter().any(|job| job.id == *id && !job.is_paused)
        {
            interruption.set(true);
        }
    }
    jobs.retain(|id, tracked| tracked.running.is_some() || stored.iter().any(|job| job.id == *id));
    if server.engine.cluster().check().is_err() {
        return Ok(());
    }
    for job in stored {
        let tracked = jobs.entry(job.id).or_default();
        if job.is_paused || tracked.running.is_some() {
            continue;
        }
        let interruption = Interruption::by("the job's pause or the server's stop");
        let started = Tracked {
            running: Some(interruption),
            ..tracked.clone()
        };
        let copy = started.clone();
        server.spawn("stream", move |server| run(server, &job, copy))?;
        *tracked = started;
    }
    Ok(())
}

fn create_again(cause: &str) -> Error {
    Error::statement(format_args!(
        "{cause}. Drop the job and create it again: its label still knows what it has loaded"
    ))
}

fn statement_of(job: &StreamingJob, in_memory: Option<Statement>) -> Result<Statement> {
    if let Some(statement) = in_memory {
        return Ok(statement);
    }
    if let Some(text) = &job.submission.statement
        && let Some(located) = parse_text(text)?.pop()
        && let Statement::CreateJob(create) = located.statement
    {
        return Ok(repeated(&create));
    }
    Err(create_again(
        "the server restarted, and the job's credentials were never stored",
    ))
}

/// Polls until the job is stopped or fails. A failure pauses it, unless the cluster was lost.
fn run(server: &Server, job: &StreamingJob, tracked: Tracked) {
    let _in_span = tracing::info_span!("stream", name = job.name).entered();
    let warehouse = &server.engine.warehouse;
    let may_load = || {
        if warehouse
            .streaming_jobs()?
            .iter()
            .any(|now| now.id == job.id && !now.is_paused)
        {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Interrupted, "the job is paused"))
    };
    let outcome = guarded(|| {
        let statement = statement_of(job, tracked.statement)?;
        check_directory(&job.submission).map_err(create_again)?;
        let mut session = session_of(server, job.submission.clone(), &tracked.lent)?;
        session.authorize(&statement)?;
        if let Some(interruption) = tracked.running {
            session.context.interruption = interruption;
        }
        job::follow(
            &statement,
            &session.context,
            &mut StreamLog { server, job },
            &may_load,
        )
    });
    if let Err(error) = outcome {
        let pauses = !matches!(error.kind, ErrorKind::Cluster | ErrorKind::Unavailable);
        let event = if pauses {
            "stream_paused"
        } else {
            "stream_interrupted"
        };
        log::warning(event, json!({ "stream": job.name, "error": error }));
        let recorded = warehouse.change_streaming_job(job.id, |job| {
            job.is_paused |= pauses;
            job.error = Some(error);
        });
        if let Err(error) = recorded {
            log::failure("queue_failed", &error);
        }
    }
    server.streams.jobs().entry(job.id).or_default().running = None;
}

/// The listener of a streaming job. It writes to the server's log, and counts in the job's record.
struct StreamLog<'a> {
    server: &'a Server,
    job: &'a StreamingJob,
}

impl Listener for StreamLog<'_> {
    fn note(&mut self, text: &str) {
        log::info("note", json!({ "stream": self.job.name, "message": text }));
    }

    fn warn(&mut self, text: &str) {
        log::warning(
            "warning",
            json!({ "stream": self.job.name, "message": text }),
        );
    }

    fn report(&mut self, report: &Report) -> Result<()> {
        self.server.record(report);
        if report
            .error
            .as_ref()
            .is_some_and(|failure| failure.kind == ErrorKind::Interrupted)
        {
            return Ok(());
        }
        self.server
            .engine
            .warehouse
            .change_streaming_job(self.job.id, |job| {
                job.error = report
                    .error
                    .as_ref()
                    .map(|failure| Error::new(failure.kind, &failure.message));
                if job.error.is_some() {
                    job.failed += 1;
                    return;
                }
                job.succeeded += 1;
                job.files += report.source_files.loaded;
                job.bytes += report.input_bytes;
                job.rows += report.rows.loaded;
            })
    }
}
