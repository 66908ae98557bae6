//! Lets an operator do a step of its work on an I/O thread, so that its worker neither waits for a store nor keeps
//! other jobs waiting. The state that the step needs goes to that thread and comes back, and so is never shared.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crossbeam_channel::{Receiver, TryRecvError};
use tideload_base::catch_panic;

use super::stopwatch::{Took, timed};
use super::turn::Turn;
use crate::trace::Activity;

/// Where a step runs.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Thread {
    Worker,
    Io,
}

/// Tells a long step that its result is no longer wanted.
#[derive(Clone, Default)]
pub(crate) struct Cancel(Arc<AtomicBool>);

impl Cancel {
    pub(crate) fn is_raised(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// Some state `S`, and at most one step on it, which gives an `R`.
pub(crate) struct Offload<S, R> {
    /// `None` while the state is on an I/O thread.
    state: Option<S>,
    /// The result of a step that ran on the worker, until it is taken.
    result: Option<R>,
    away: Option<Receiver<Returned<S, R>>>,
    cancel: Cancel,
}

struct Returned<S, R> {
    state: S,
    /// An error is the message of the step's panic.
    result: Result<R, String>,
    took: Took,
}

impl<S: Send + 'static, R: Send + 'static> Offload<S, R> {
    pub(crate) fn new(state: S) -> Self {
        Self {
            state: Some(state),
            result: None,
            away: None,
            cancel: Cancel::default(),
        }
    }

    /// Whether a step may start: the result of the last one has been taken.
    pub(crate) fn is_idle(&self) -> bool {
        self.state.is_some() && self.result.is_none()
    }

    /// Starts a step. [`Self::finish`] gives its result: at once if it ran on the worker, and else in a later turn.
    pub(crate) fn start<T>(
        &mut self,
        thread: Thread,
        turn: &Turn<T>,
        step: impl FnOnce(&mut S, &Cancel) -> R + Send + 'static,
    ) {
        let mut state = self.state.take().expect("one step runs at a time");
        if thread == Thread::Worker {
            self.result = Some(step(&mut state, &self.cancel));
            self.state = Some(state);
            return;
        }
        let (sender, receiver) = crossbeam_channel::bounded(1);
        self.away = Some(receiver);
        let job = turn.job.clone();
        let worker = turn.worker;
        let waker = turn.waker.clone();
        let cancel = self.cancel.clone();
        turn.job.host.spawn(Box::new(move || {
            let (result, took) = timed(&job, worker, || catch_panic(|| step(&mut state, &cancel)));
            if sender
                .send(Returned {
                    state,
                    result,
                    took,
                })
                .is_ok()
            {
                waker.wake();
            }
        }));
    }

    /// The result of the step, if it has ended. A step's panic goes on here, as if it had run on the worker.
    pub(crate) fn finish<T>(&mut self, turn: &mut Turn<T>) -> Option<R> {
        let Some(away) = &self.away else {
            return self.result.take();
        };
        let returned = match away.try_recv() {
            Ok(returned) => returned,
            Err(TryRecvError::Empty) => return None,
            Err(TryRecvError::Disconnected) => panic!("an I/O thread dropped its task"),
        };
        self.away = None;
        self.state = Some(returned.state);
        turn.charge(turn.stage, returned.took.busy);
        turn.record(returned.took, Activity::WorkedAside);
        match returned.result {
            Ok(result) => Some(result),
            Err(message) => panic!("{message}"),
        }
    }

    /// Asks the step that is running, and every later one, to end early.
    pub(crate) fn cancel(&self) {
        self.cancel.0.store(true, Ordering::Relaxed);
    }
}

impl<S, R> Drop for Offload<S, R> {
    /// Waits for the state, since dropping that is what deletes its unfinished files when a cluster breaks.
    fn drop(&mut self) {
        self.cancel.0.store(true, Ordering::Relaxed);
        if let Some(away) = self.away.take() {
            drop(away.recv());
        }
    }
}
