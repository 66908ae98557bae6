//! All that is left to chance in one simulation, drawn from one seed: the order of steps, the faults and the time.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::ThreadId;
use std::time::Duration;

use bytes::Bytes;

/// The clock moves on by this much whenever an operator looks at it.
const TICK: Duration = Duration::from_micros(10);

/// What unwinds the statement when its process is killed.
pub struct Crash;

#[derive(Clone)]
pub struct File {
    pub bytes: Bytes,
    pub version: u64,
    pub is_durable: bool,
}

pub struct State {
    pub random: fastrand::Rng,
    pub files: BTreeMap<String, File>,
    pub last_version: u64,
    pub now: Duration,
    /// The chance of a fault in each request to the store. It is 0 while a result is checked.
    pub fault_rate: f64,
    /// A killed process can do nothing more, not even clean up.
    pub is_killed: bool,
    /// Whether an operator or its task is running, rather than the statement.
    pub is_in_worker: bool,
    /// How often each kind of fault has struck.
    pub faults: BTreeMap<&'static str, u64>,
    trace: DefaultHasher,
    thread: ThreadId,
}

#[derive(Clone)]
pub struct World(Arc<Mutex<State>>);

impl World {
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(State {
            random: fastrand::Rng::with_seed(seed),
            files: BTreeMap::new(),
            last_version: 0,
            now: Duration::ZERO,
            fault_rate: 0.0,
            is_killed: false,
            is_in_worker: false,
            faults: BTreeMap::new(),
            trace: DefaultHasher::new(),
            thread: std::thread::current().id(),
        })))
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    /// Ends the statement where it stands, if its process has been killed.
    pub fn die_if_killed(&self) {
        let state = self.state();
        let must_die = state.is_killed && !state.is_in_worker && !std::thread::panicking();
        drop(state);
        if must_die {
            std::panic::resume_unwind(Box::new(Crash));
        }
    }
}

impl State {
    pub fn tick(&mut self) -> Duration {
        self.now += TICK;
        self.now
    }

    /// The catalog reads manifests on several threads. Their order is not ours to choose, so they meet no faults.
    pub fn is_on_own_thread(&self) -> bool {
        std::thread::current().id() == self.thread
    }

    /// Whether a fault strikes now. `weight` makes it more or less likely than one in a request to the store.
    pub fn strikes(&mut self, fault: &'static str, weight: f64) -> bool {
        let strikes = self.fault_rate > 0.0 && self.random.f64() < self.fault_rate * weight;
        if strikes {
            *self.faults.entry(fault).or_default() += 1;
            self.record(fault);
        }
        strikes
    }

    /// Adds something that happened to the trace.
    pub fn record(&mut self, event: impl Hash) {
        event.hash(&mut self.trace);
    }

    /// The digest of all that has been recorded.
    pub fn trace(&self) -> u64 {
        self.trace.finish()
    }

    pub fn put(&mut self, location: &str, bytes: Bytes, is_durable: bool) {
        self.last_version += 1;
        self.files.insert(
            location.to_owned(),
            File {
                bytes,
                version: self.last_version,
                is_durable,
            },
        );
    }

    /// Starts the process again. A crash may have taken the files that were not synced, or left them.
    pub fn restart(&mut self) {
        if self.is_killed && self.random.bool() {
            self.files.retain(|_, file| file.is_durable);
        }
        self.is_killed = false;
        self.is_in_worker = false;
    }
}
