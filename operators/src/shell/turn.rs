//! An operator's view of the dataflow during one activation. It knows nothing of timely, so a test can make one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use tideload_base::Error;

use super::stopwatch::Took;
use crate::Epoch;
use crate::counts::Counts;
use crate::job::Job;
use crate::measures::{Measures, Stage};
use crate::stop::{Failure, Stop};
use crate::trace::{Activity, SHORTEST_TRACED, Trace};

/// A message that an operator has given, and that the shell is about to send.
pub(crate) struct Emitted<T> {
    pub epoch: Epoch,
    /// Timely's index of the thread that it is for, if its edge crosses threads.
    pub peer: usize,
    pub message: T,
}

/// Takes an operator's messages of the type `T`, its counts and its errors.
pub(crate) struct Turn<T> {
    pub job: Arc<Job>,
    /// `None` on a coordinator.
    pub worker: Option<usize>,
    /// The name of the operator, for a trace.
    pub operator: &'static str,
    /// The stage that the operator's time is charged to.
    pub stage: Stage,
    /// Gives the operator another turn. Any thread may use it.
    pub waker: Waker,
    /// The first epoch of which the input may still bring messages, if there is one.
    pub first_open_epoch: Option<Epoch>,
    pub measures: Measures,
    pub emitted: Vec<Emitted<T>>,
    pub counts: BTreeMap<Epoch, Counts>,
    pub failures: Vec<Failure>,
    /// How soon the operator wants another turn, even if no message comes.
    pub alarm: Option<Duration>,
    /// The part of this turn's time that has been charged to another stage.
    pub charged_elsewhere: Duration,
}

impl<T> Turn<T> {
    pub(crate) fn new(job: Arc<Job>, worker: Option<usize>, stage: Stage, waker: Waker) -> Self {
        Self {
            job,
            worker,
            operator: "",
            stage,
            waker,
            first_open_epoch: Some(0),
            measures: Measures::default(),
            emitted: Vec::new(),
            counts: BTreeMap::new(),
            failures: Vec::new(),
            alarm: None,
            charged_elsewhere: Duration::ZERO,
        }
    }

    /// Gives a message to the next operator on this thread.
    ///
    /// The operator must have got a message of this epoch in this turn, or have held the epoch since it got one.
    pub(crate) fn emit(&mut self, epoch: Epoch, message: T) {
        self.emit_to(0, epoch, message);
    }

    /// Like [`Self::emit`], on an edge that crosses threads. `peer` is timely's index of the receiver.
    pub(crate) fn emit_to(&mut self, peer: usize, epoch: Epoch, message: T) {
        self.emitted.push(Emitted {
            epoch,
            peer,
            message,
        });
    }

    /// The operator's counts for an epoch. They leave when it is done with the epoch.
    pub(crate) fn counts(&mut self, epoch: Epoch) -> &mut Counts {
        self.counts.entry(epoch).or_default()
    }

    /// Whether no operator before this one, on any thread, has anything left of the epoch.
    pub(crate) fn is_complete(&self, epoch: Epoch) -> bool {
        self.first_open_epoch.is_none_or(|first| epoch < first)
    }

    /// Stops the job. An error that an operator returns does the same, with no split still wanted.
    pub(crate) fn fail(&mut self, error: Error, stop: Stop) {
        self.failures.push(Failure { error, stop });
    }

    /// Asks for another turn, after the other operators and jobs of this thread have had theirs.
    pub(crate) fn again(&mut self) {
        self.again_after(Duration::ZERO);
    }

    pub(crate) fn again_after(&mut self, delay: Duration) {
        self.alarm = Some(delay.min(self.alarm.unwrap_or(Duration::MAX)));
    }

    /// Adds to the time of a stage. A coordinator's time is not counted.
    pub(crate) fn charge(&mut self, stage: Stage, time: Duration) {
        if let Some(worker) = self.worker {
            self.measures.charge(worker, stage, time);
        }
    }

    /// Counts the CPU time of some work, and traces it as an activity of so many microseconds.
    pub(super) fn record(&mut self, took: Took, activity: fn(u64) -> Activity) {
        let Some(worker) = self.worker else { return };
        *self.measures.cpu_seconds.entry(worker).or_default() += took.cpu.as_secs_f64();
        if took.busy >= SHORTEST_TRACED {
            self.trace(took.began_micros, activity(took.busy.as_micros() as u64));
        }
    }

    pub(super) fn trace(&mut self, micros: u64, activity: Activity) {
        if self.job.plan.settings.traces
            && let Some(worker) = self.worker
        {
            self.measures.trace.push(Trace {
                process: self.job.resources.process,
                worker,
                operator: self.operator.to_owned(),
                micros,
                activity,
            });
        }
    }

    /// Does a part of the turn's work that belongs to another stage.
    pub(crate) fn as_stage<R>(&mut self, stage: Stage, work: impl FnOnce() -> R) -> R {
        let began = self.job.host.now();
        let result = work();
        let took = self.job.host.now() - began;
        self.charged_elsewhere += took;
        self.charge(stage, took);
        result
    }
}
