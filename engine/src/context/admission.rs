//! Limits how many statements load or query at once, so that each has a share of the memory that it
//! can work in. The others wait in the order that they came.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tideload_base::Result;

/// A statement is given at least this much of each worker's memory, if there is enough for the
/// fewest places.
const BYTES_PER_PLACE: usize = 32 << 20;
/// With fewer, a couple of long statements would hold up all others.
const FEWEST_PLACES: usize = 4;
/// How often a waiting statement looks whether it should give up.
const TICK: Duration = Duration::from_millis(100);

/// The places of one process.
pub(crate) struct Admission {
    places: usize,
    line: Mutex<Line>,
}

#[derive(Default)]
struct Line {
    taken: usize,
    /// Each waiting statement has its own signal, so that a free place wakes only the first.
    waiting: VecDeque<Arc<Condvar>>,
}

impl Line {
    fn wake_first(&self) {
        if let Some(first) = self.waiting.front() {
            first.notify_one();
        }
    }
}

/// One statement's leave to run. It ends when it is dropped.
pub(crate) struct Place(Arc<Admission>);

impl Drop for Place {
    fn drop(&mut self) {
        let mut line = self.0.line();
        line.taken -= 1;
        line.wake_first();
    }
}

impl Admission {
    pub(crate) fn new(worker_memory: usize) -> Arc<Self> {
        Arc::new(Self {
            places: FEWEST_PLACES.max(worker_memory / BYTES_PER_PLACE),
            line: Mutex::default(),
        })
    }

    fn line(&self) -> MutexGuard<'_, Line> {
        self.line.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits for a place, for as long as `may_wait` does not fail.
    pub(crate) fn enter(self: &Arc<Self>, may_wait: impl Fn() -> Result<()>) -> Result<Place> {
        let signal = Arc::new(Condvar::new());
        let mut line = self.line();
        line.waiting.push_back(signal.clone());
        let mut outcome = Ok(());
        while outcome.is_ok()
            && (line.taken == self.places || !Arc::ptr_eq(&line.waiting[0], &signal))
        {
            let waited = signal.wait_timeout(line, TICK);
            line = waited.unwrap_or_else(PoisonError::into_inner).0;
            outcome = may_wait();
        }
        line.waiting.retain(|other| !Arc::ptr_eq(other, &signal));
        line.wake_first();
        outcome?;
        line.taken += 1;
        Ok(Place(self.clone()))
    }

    /// Returns whether any statement waits for a place.
    pub(crate) fn is_crowded(&self) -> bool {
        !self.line().waiting.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use tideload_base::Error;

    use super::*;

    #[test]
    fn a_statement_waits_for_a_free_place_or_gives_up() {
        let admission = Admission::new(0);
        let enter = || admission.enter(|| Err(Error::statement("no time")));
        let mut places: Vec<Place> = (0..FEWEST_PLACES).map(|_| enter().unwrap()).collect();
        assert!(enter().is_err());
        assert!(!admission.is_crowded());

        std::thread::scope(|scope| {
            let waiter = scope.spawn(|| admission.enter(|| Ok(())));
            while !admission.is_crowded() {
                std::thread::yield_now();
            }
            places.pop();
            assert!(waiter.join().unwrap().is_ok());
        });
    }
}
