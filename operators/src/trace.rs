//! A record of what each worker did and when, for `--trace`.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

/// Shorter turns are left out, or an idle cluster would fill the trace with its chatter.
pub(crate) const SHORTEST_TRACED: Duration = Duration::from_micros(20);

/// One thing that happened in one operator of one worker.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trace {
    /// The process of the worker.
    pub process: usize,
    /// The worker.
    pub worker: usize,
    /// The name of the operator.
    pub operator: String,
    /// When it began, in microseconds since 1970 by the clock of the worker's host.
    pub micros: u64,
    /// What happened.
    pub activity: Activity,
}

/// What an operator did.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Activity {
    /// It worked for so many microseconds on the worker's thread.
    Worked(u64),
    /// It worked for so many microseconds on an I/O thread.
    WorkedAside(u64),
    /// So many bytes wait in it from now on.
    Queued(u64),
}

/// The time that a trace gives for now.
pub(crate) fn now_micros() -> u64 {
    let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    since_1970.as_micros() as u64
}
