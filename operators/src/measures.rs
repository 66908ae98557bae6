//! Where the time and the memory of a load went.

use std::collections::BTreeMap;
use std::time::Duration;

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use crate::trace::Trace;

/// What a worker's time is charged to. Reports have these names as keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// Opening files, in `read`.
    Source,
    /// The rest of `read`.
    Parse,
    /// The operator `transform`.
    Transform,
    /// The operators `route`, `send` and `relay`.
    Route,
    /// The operators `stitch`, `compose` and `merge`.
    Stitch,
    /// The operator `write`.
    Sink,
}

/// The measures of some operators over some time. A seal stores it as JSON.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Measures {
    /// The seconds that each worker spent in each stage.
    pub seconds: BTreeMap<usize, BTreeMap<Stage, f64>>,
    /// The seconds for which each worker's work was on a core.
    pub cpu_seconds: BTreeMap<usize, f64>,
    /// What each process has used.
    pub processes: BTreeMap<usize, ProcessUse>,
    /// What the workers did and when, if that is asked for. `commit` takes it out, so no seal has it.
    pub trace: Vec<Trace>,
    /// The most memory that any process has had since it started.
    pub peak_memory_bytes: u64,
    /// The times from when rows were routed until their writer's credit was back.
    pub batch_micros: Distribution,
    /// The counters of the exchange strategy.
    pub counters: BTreeMap<String, u64>,
}

/// What one process has used.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ProcessUse {
    /// Its host and port.
    pub address: String,
    /// The seconds for which any of its threads was on a core while the job ran.
    pub cpu_seconds: f64,
    /// The most memory that it has had since it started.
    pub peak_memory_bytes: u64,
}

impl Measures {
    pub(crate) fn is_empty(&self) -> bool {
        self.seconds.is_empty() && self.counters.is_empty() && self.batch_micros.0.is_none()
    }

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
            for (stage, seconds) in stages {
                self.charge(worker, stage, Duration::from_secs_f64(seconds));
            }
        }
        for (worker, seconds) in other.cpu_seconds {
            *self.cpu_seconds.entry(worker).or_default() += seconds;
        }
        for (process, used) in other.processes {
            let own = self.processes.entry(process).or_default();
            own.address = used.address;
            own.cpu_seconds += used.cpu_seconds;
            own.peak_memory_bytes = own.peak_memory_bytes.max(used.peak_memory_bytes);
        }
        self.trace.extend(other.trace);
        self.peak_memory_bytes = self.peak_memory_bytes.max(other.peak_memory_bytes);
        if let Some(histogram) = other.batch_micros.0 {
            *self.batch_micros.histogram() += *histogram;
        }
        for (name, count) in other.counters {
            *self.counters.entry(name).or_default() += count;
        }
    }
}

/// A histogram to two significant digits. It travels as its values and their counts, and takes no room while empty.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "Vec<(u64, u64)>", into = "Vec<(u64, u64)>")]
pub struct Distribution(Option<Box<Histogram<u64>>>);

impl Distribution {
    fn histogram(&mut self) -> &mut Histogram<u64> {
        self.0
            .get_or_insert_with(|| Box::new(Histogram::new(2).expect("two digits are allowed")))
    }

    /// Records one value.
    pub fn add(&mut self, value: u64) {
        *self.histogram() += value;
    }

    /// How many values it has.
    pub fn count(&self) -> u64 {
        self.0.as_ref().map_or(0, |histogram| histogram.len())
    }

    /// The value that this share of all values is at or below.
    pub fn quantile(&self, share: f64) -> u64 {
        self.0
            .as_ref()
            .map_or(0, |histogram| histogram.value_at_quantile(share))
    }
}

impl From<Vec<(u64, u64)>> for Distribution {
    fn from(counts: Vec<(u64, u64)>) -> Self {
        let mut distribution = Self::default();
        for (value, count) in counts {
            distribution
                .histogram()
                .record_n(value, count)
                .expect("the histogram grows to fit");
        }
        distribution
    }
}

impl From<Distribution> for Vec<(u64, u64)> {
    fn from(distribution: Distribution) -> Self {
        let Some(histogram) = distribution.0 else {
            return Vec::new();
        };
        histogram
            .iter_recorded()
            .map(|step| (step.value_iterated_to(), step.count_at_value()))
            .collect()
    }
}
