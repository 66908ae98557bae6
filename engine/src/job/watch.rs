//! Launches a plan and watches it: its epochs, its progress, and the reasons to stop it.

use std::sync::Arc;
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use futures::StreamExt;
use tideload_base::{Error, ErrorKind, Result};
use tideload_operators::{Event, Job};
use tideload_planner::LoadPlan;
use tideload_stores::runtime;

use super::Status;
use super::run::Run;
use crate::cluster::{Launched, News};

const TICK: Duration = Duration::from_millis(100);
/// How often progress is saved, and so how soon a CANCEL LOAD is noticed.
const SAVING: Duration = Duration::from_millis(500);
/// How long the workers of a failed job get to wind down.
const WIND_DOWN: Duration = Duration::from_secs(10);

/// The rows that process 0 gives the plan, if it takes any.
#[derive(Default)]
pub(super) struct Feed {
    pub values: Option<RecordBatch>,
    pub stream: Option<BatchStream>,
}

pub(super) type BatchStream = futures::stream::BoxStream<'static, Result<RecordBatch>>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Phase {
    Load,
    /// Of staged updates.
    Merge,
}

/// However the feeder of a job ends, the job must look at its channel once more.
struct WakeOnDrop(Arc<Job>);

impl Drop for WakeOnDrop {
    fn drop(&mut self) {
        self.0.wake();
    }
}

impl Run<'_> {
    pub(super) fn run(&mut self, plan: LoadPlan, feed: Feed, phase: Phase) -> Result<()> {
        let (sender, batches) = tokio::sync::mpsc::channel(4);
        if let Some(values) = feed.values {
            _ = sender
                .try_send(Some(Ok(values)))
                .and_then(|()| sender.try_send(None));
        }
        let launched = self.context.engine.cluster().launch(plan, Some(batches))?;
        self.work
            .plan
            .get_or_insert_with(|| launched.job.plan.clone());
        let feeder = feed.stream.map(|stream| {
            let mut batches = stream.map(Some).chain(futures::stream::iter([None]));
            let wake = WakeOnDrop(launched.job.clone());
            runtime().spawn(async move {
                // Dropped last, when the channel has closed.
                let wake = wake;
                let sender = sender;
                while let Some(batch) = batches.next().await
                    && sender.send(batch).await.is_ok()
                {
                    wake.0.wake();
                }
            })
        });
        let outcome = self.watch(&launched, phase);
        feeder.iter().for_each(tokio::task::JoinHandle::abort);
        outcome
    }

    fn watch(&mut self, launched: &Launched, phase: Phase) -> Result<()> {
        let (mut failure, mut stopped_at): (Option<Error>, Option<Instant>) = (None, None);
        let (mut saved, mut cut, mut has_lost_rows) = (Instant::now(), Instant::now(), false);
        loop {
            let mut verdict = Ok(());
            match launched.news.recv_timeout(TICK.min(self.epoch_length)) {
                Ok(News::Event(Event::Epoch {
                    files,
                    tally,
                    is_whole,
                })) => {
                    has_lost_rows |= !is_whole;
                    verdict = match phase {
                        Phase::Load => {
                            self.take_epoch(files, *tally, is_whole && failure.is_none())
                        }
                        Phase::Merge => self.take_merged(files, *tally, &launched.job.plan),
                    }
                }
                // A bad row may be the mere sign of a broken file.
                Ok(News::Event(Event::Failed(error))) => {
                    failure = failure
                        .filter(|first| first.kind != ErrorKind::Quality)
                        .or(Some(error))
                }
                Ok(News::Event(Event::Ended)) if failure.is_none() && has_lost_rows => {
                    return Err(Error::internal("the job stopped, and no worker said why"));
                }
                Ok(News::Event(Event::Ended)) => return failure.map_or(Ok(()), Err),
                Ok(News::Lost(error)) => return Err(failure.unwrap_or(error)),
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(Error::internal("the job vanished"));
                }
                Err(RecvTimeoutError::Timeout) => {}
            }
            if phase == Phase::Load {
                self.show_progress(launched);
            }
            if let Some(error) = failure
                .as_ref()
                .filter(|_| stopped_at.is_some_and(|at| at.elapsed() > WIND_DOWN))
            {
                return Err(error.clone());
            }
            if let (Err(error), None) = (verdict.and_then(|()| self.check(&mut saved)), stopped_at)
            {
                (failure, stopped_at) = (failure.or(Some(error)), Some(Instant::now()));
                launched.job.stop();
            }
            // Epochs that no one can resume from would only make more files.
            let has_use =
                self.request.is_resumable() || self.request.settings.epoch_seconds.is_some();
            if cut.elapsed() >= self.epoch_length && has_use && !launched.job.plan.is_one_epoch() {
                launched.job.cut_epoch();
                cut = Instant::now();
            }
        }
    }

    fn show_progress(&mut self, launched: &Launched) {
        let (mut progress, details, plan) = (
            launched.progress(),
            &mut self.lease.record.details,
            &launched.job.plan,
        );
        progress.bytes += (0..plan.start.split)
            .map(|split| plan.split_bytes(split))
            .sum::<u64>();
        (details.splits_read, details.bytes_read, details.rows_read) = (
            progress.splits + plan.start.split as u64,
            progress.bytes,
            progress.rows,
        );
        self.listener.progress(Some(Status {
            label: &self.request.label,
            total_bytes: details.input_bytes,
            progress,
        }));
    }

    /// Fails if the load is not to go on.
    fn check(&self, saved: &mut Instant) -> Result<()> {
        let (engine, timeout) = (&self.context.engine, self.request.settings.timeout);
        self.context.interruption.check()?;
        if (self.waited + self.began.elapsed()).as_secs() >= timeout {
            return Err(Error::new(
                ErrorKind::Timeout,
                format_args!("it ran past its timeout of {timeout} s"),
            ));
        }
        if saved.elapsed() < SAVING {
            return Ok(());
        }
        *saved = Instant::now();
        // A busy catalog is no reason to stop: sealing and publishing check the lease again.
        engine
            .warehouse
            .save_progress(&self.lease)
            .or_else(|error| {
                if error.kind == ErrorKind::Unavailable {
                    Ok(())
                } else {
                    Err(error)
                }
            })
    }
}
