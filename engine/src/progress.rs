//! Tells a program how far its call has come, and lets it stop the call.

use std::ops::ControlFlow;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::Thread;
use std::time::{Duration, Instant};

use crate::context::Interruption;
use crate::job::Status;

const TICK: Duration = Duration::from_millis(100);

/// How far a call has come.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Progress {
    /// The label of the load that is running, or `None` while none is.
    pub label: Option<String>,
    /// The rows that the load has read.
    pub rows: u64,
    /// The bytes of its files that it has read.
    pub bytes: u64,
    /// The size of all its files. It is 0 if the rows come from a program.
    pub total_bytes: u64,
}

pub(crate) type Observer = Box<dyn FnMut(&Progress) -> ControlFlow<()> + Send>;

/// The latest progress, which the statement's thread writes and the caller's reads.
#[derive(Default)]
pub(crate) struct Latest(Mutex<Progress>);

impl Latest {
    pub(crate) fn set(&self, status: Option<Status>) {
        let progress = status.map(|status| Progress {
            label: Some(status.label.to_owned()),
            rows: status.progress.rows,
            bytes: status.progress.bytes,
            total_bytes: status.total_bytes,
        });
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = progress.unwrap_or_default();
    }

    fn get(&self) -> Progress {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Does the waiting of the caller's thread, and calls the observer meanwhile.
pub(crate) struct Waiter<'a> {
    pub observer: Option<&'a mut Observer>,
    pub latest: &'a Latest,
    pub interruption: Interruption,
    pub observed_at: Instant,
}

impl Waiter<'_> {
    /// Tokio's own ways to block would panic if the caller is inside a runtime.
    pub(crate) fn wait_for<T>(&mut self, future: impl Future<Output = T>) -> T {
        let waker = Waker::from(Arc::new(Unpark(std::thread::current())));
        let mut future = std::pin::pin!(future);
        loop {
            if self.observed_at.elapsed() >= TICK {
                self.observed_at = Instant::now();
                self.observe();
            }
            if let Poll::Ready(outcome) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                return outcome;
            }
            std::thread::park_timeout(TICK);
        }
    }

    fn observe(&mut self) {
        if let Some(observer) = &mut self.observer
            && observer(&self.latest.get()).is_break()
        {
            self.interruption.set(true);
            self.observer = None;
        }
    }
}
