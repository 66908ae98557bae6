//! Launches a plan and watches it: its epochs, its progress, and the reasons to stop it.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use tideload_base::{Error, ErrorKind, Result};
use tideload_catalog::ExistingFiles;
use tideload_operators::{BatchStream, EndedEpoch, Event, Inputs, Progress};
use tideload_planner::LoadPlan;
use tideload_planner::expr::query_error;

use super::claimed::Claimed;
use crate::cluster::Launch;
use crate::job::prepare::Feed;
use crate::query::runtime;

const TICK: Duration = Duration::from_millis(100);
/// How often progress is saved, and so how soon a CANCEL LOAD is noticed.
const SAVING: Duration = Duration::from_millis(500);
/// How long the workers of a failed job get to wind down.
const WIND_DOWN: Duration = Duration::from_secs(10);
/// How many batches a query may compute before the dataflow has taken them.
const BATCHES_AHEAD: usize = 2;

/// What is done with a plan's epochs and progress.
pub(super) trait Watcher {
    /// Takes an epoch that has ended. An error stops the plan.
    fn take_epoch(&mut self, job: &mut Claimed, epoch: EndedEpoch) -> Result<()>;

    /// Hears how far the plan has come, at every tick.
    fn show_progress(&mut self, _job: &mut Claimed, _progress: Progress) {}

    /// After how long an epoch is cut, if epochs are cut by time.
    fn epoch_length(&self) -> Option<Duration> {
        None
    }
}

/// Runs a plan to its end.
pub(super) fn run(
    job: &mut Claimed,
    plan: Arc<LoadPlan>,
    inputs: Inputs,
    existing: Vec<Option<ExistingFiles>>,
    feed: &Feed,
    watcher: &mut dyn Watcher,
) -> Result<()> {
    let launch = Launch {
        plan,
        inputs,
        existing,
        batches: batches_of(feed)?,
    };
    let mut running = job.context.engine.cluster().launch(launch)?;
    let mut failure: Option<Error> = None;
    let mut has_lost_rows = false;
    let mut progress = Progress::default();
    let mut stopped_at = None;
    let mut saved_at = Duration::ZERO;
    let mut cut_at = Duration::ZERO;
    loop {
        let mut verdict = Ok(());
        match running.next_event(watcher.epoch_length().unwrap_or(TICK).min(TICK)) {
            None => {}
            Some(Event::Progress(now)) => progress = now,
            Some(Event::Epoch(mut epoch)) => {
                has_lost_rows |= !epoch.is_whole;
                epoch.is_whole &= failure.is_none();
                verdict = watcher.take_epoch(job, *epoch);
            }
            Some(Event::Traced(traces)) => job.listener.trace(traces),
            Some(Event::Failed(error)) => failure = Some(most_telling(failure, error)),
            Some(Event::Lost(error)) => return Err(most_telling(failure, error)),
            Some(Event::Ended) => {
                return match failure {
                    Some(error) => Err(error),
                    None if has_lost_rows => {
                        Err(Error::internal("the job stopped, and no worker said why"))
                    }
                    None => Ok(()),
                };
            }
        }
        watcher.show_progress(job, progress);

        let now = running.elapsed();
        if let (Some(error), Some(stopped_at)) = (&failure, stopped_at)
            && now > stopped_at + WIND_DOWN
        {
            job.listener
                .warn("some workers have not stopped yet: files may be left for VACUUM");
            return Err(error.clone());
        }
        // After a bad row the workers read on, in search of an earlier one. After any other error they wind down.
        if let Some(error) = &failure
            && error.kind != ErrorKind::Quality
        {
            verdict = Err(error.clone());
        }
        verdict = verdict.and_then(|()| check_may_go_on(job));
        if verdict.is_ok() && now >= saved_at + SAVING {
            saved_at = now;
            verdict = save_progress(job);
        }
        if let Err(error) = verdict
            && stopped_at.is_none()
        {
            failure.get_or_insert(error);
            stopped_at = Some(now);
            running.controls().stop();
        }
        if watcher
            .epoch_length()
            .is_some_and(|length| now - cut_at >= length)
        {
            running.controls().cut_epoch();
            cut_at = now;
        }
    }
}

/// The first error stands, unless it is about a bad row. That may be the mere sign of a broken file,
/// and a process that is lost may take the row's place and cause with it.
fn most_telling(first: Option<Error>, later: Error) -> Error {
    match first {
        Some(first) if first.kind != ErrorKind::Quality => first,
        _ => later,
    }
}

pub(super) fn check_may_go_on(job: &Claimed) -> Result<()> {
    job.context.interruption.check()?;
    let timeout = job.request.settings.timeout;
    if (job.waited + job.began.elapsed()).as_secs() >= timeout {
        return Err(Error::new(
            ErrorKind::Timeout,
            format_args!("it ran past its timeout of {timeout} s"),
        ));
    }
    Ok(())
}

/// Fails if the job has been cancelled.
pub(super) fn save_progress(job: &Claimed) -> Result<()> {
    match job.context.engine.warehouse.save_progress(&job.lease) {
        // A busy catalog is no reason to stop, since sealing and publishing check the lease again.
        Err(error) if error.kind == ErrorKind::Unavailable => {
            tracing::debug!(%error, "the progress of a load could not be saved");
            Ok(())
        }
        saved => saved,
    }
}

fn batches_of(feed: &Feed) -> Result<Option<BatchStream>> {
    Ok(match feed {
        Feed::Nothing => None,
        Feed::Values(batch) => Some(stream::iter([Ok(batch.clone())]).boxed()),
        Feed::Query(query) => Some(computed_ahead(query.stream()?.map_err(query_error).boxed())),
        Feed::Supplied(supplied) => {
            let batches = supplied.batches.lock().expect("no holder panics").take();
            let cut_off = Error::source("the program stopped supplying batches before their end");
            batches.map(|batches| until_end_mark(batches, cut_off))
        }
    })
}

/// The batches of a channel. A sender that goes without saying that it has ended must not pass for one that has.
fn until_end_mark(mut batches: crate::cluster::Batches, cut_off: Error) -> BatchStream {
    let poll = move |context: &mut std::task::Context| {
        batches
            .poll_recv(context)
            .map(|next| next.unwrap_or_else(|| Some(Err(cut_off.clone()))))
    };
    stream::poll_fn(poll).boxed()
}

/// Computes a query's batches on the runtime, for as long as the stream that this returns lives.
fn computed_ahead(query: BatchStream) -> BatchStream {
    let (sender, batches) = tokio::sync::mpsc::channel(BATCHES_AHEAD);
    let mut marked = query.map(Some).chain(stream::iter([None]));
    runtime().spawn(async move {
        loop {
            let next = tokio::select! {
                next = marked.next() => next,
                () = sender.closed() => return,
            };
            let Some(batch) = next else { return };
            if sender.send(batch).await.is_err() {
                return;
            }
        }
    });
    until_end_mark(
        batches,
        Error::internal("the source of the rows went away before their end"),
    )
}
