//! Where the time and the memory of a load went.

use std::collections::BTreeMap;
use std::time::Duration;

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

/// A worker's time is charged to one of these. `Stitch` is the encoding that route does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Source,
    Parse,
    Transform,
    Route,
    Stitch,
    Sink,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Measures {
    /// By worker.
    pub seconds: BTreeMap<usize, BTreeMap<Stage, f64>>,
    /// Of the largest process, since it started.
    pub peak_memory_bytes: u64,
    /// From when rows are routed until their receiver's credit is back.
    pub batch_micros: Distribution,
    /// Of the exchange strategy.
    pub counters: BTreeMap<String, u64>,
}

impl Measures {
    pub(crate) fn charge(&mut self, worker: usize, stage: Stage, time: Duration) {
        *self
            .seconds
            .entry(worker)
            .or_default()
            .entry(stage)
            .or_default() += time.as_secs_f64();
    }

    pub(crate) fn merge(&mut self, other: Self) {
        for (worker, stages) in other.seconds {
            stages.into_iter().for_each(|(stage, seconds)| {
                self.charge(worker, stage, Duration::from_secs_f64(seconds))
            });
        }
        self.peak_memory_bytes = self.peak_memory_bytes.max(other.peak_memory_bytes);
        self.batch_micros.0 += other.batch_micros.0;
        other
            .counters
            .into_iter()
            .for_each(|(name, count)| *self.counters.entry(name).or_default() += count);
    }
}

/// A histogram to two significant digits. It travels as its values and their counts.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "Vec<(u64, u64)>", into = "Vec<(u64, u64)>")]
pub struct Distribution(pub Histogram<u64>);

impl Default for Distribution {
    fn default() -> Self {
        Self(Histogram::new(2).expect("two digits are allowed"))
    }
}

impl From<Vec<(u64, u64)>> for Distribution {
    fn from(counts: Vec<(u64, u64)>) -> Self {
        let mut distribution = Self::default();
        for (value, count) in counts {
            distribution
                .0
                .record_n(value, count)
                .expect("the histogram grows to fit");
        }
        distribution
    }
}

impl From<Distribution> for Vec<(u64, u64)> {
    fn from(distribution: Distribution) -> Self {
        distribution
            .0
            .iter_recorded()
            .map(|step| (step.value_iterated_to(), step.count_at_value()))
            .collect()
    }
}

/// Linux's `getrusage` would include the peak of the process that started this one.
#[cfg(target_os = "linux")]
pub(crate) fn peak_memory_bytes() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak = status.lines().find_map(|line| {
        line.strip_prefix("VmHWM:")?
            .split_whitespace()
            .next()?
            .parse()
            .ok()
    });
    peak.map_or(0, |kibibytes: u64| kibibytes << 10)
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn peak_memory_bytes() -> u64 {
    // SAFETY: a `rusage` is plain numbers, and the call only fills it in.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage
    };
    usage.ru_maxrss as u64 * if cfg!(target_os = "macos") { 1 } else { 1024 }
}
