//! The part of a report that says where a load's time and memory went.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tideload_operators::Distribution;

/// Where a load's time and memory went.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Measures {
    /// What each worker did, in the order of the workers.
    pub workers: Vec<WorkerMeasures>,
    /// What each process did, in the order of the processes.
    pub processes: Vec<ProcessMeasures>,
    /// The process whose workers waited least, and so kept the others waiting. One process alone has none.
    pub straggler: Option<usize>,
    /// The most memory that any process has had since it started.
    pub peak_memory_bytes: u64,
    /// The sizes of the files that it added.
    pub file_bytes: Spread,
    /// The times from when rows were routed until their writer had taken them in, and said so.
    pub batch_seconds: Spread,
    /// The times from when an epoch's first split was dealt until its files were durable.
    pub epoch_seconds: Spread,
}

/// What one worker did.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct WorkerMeasures {
    /// How many rows it read for the tables.
    pub rows_read: u64,
    /// The seconds for which its work was on a core. They fall short of its busy `seconds` when it waits for a disk or
    /// a store, or shares a core.
    pub cpu_seconds: f64,
    /// How many rows it encoded.
    pub rows_encoded: u64,
    /// The seconds that it spent in `source`, `parse`, `transform`, `route`, `stitch` and `sink`. It waited for the
    /// rest of the time.
    pub seconds: BTreeMap<String, f64>,
}

/// What one process did.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ProcessMeasures {
    /// Its host and port.
    pub address: String,
    /// The bytes on the wire that it sent to other processes.
    pub bytes_sent: u64,
    /// The bytes on the wire that they sent to it.
    pub bytes_received: u64,
    /// The seconds of the load for which its average worker had nothing to do.
    pub waiting_seconds: f64,
    /// The seconds for which any of its threads was on a core. On a server, they include those of other jobs.
    pub cpu_seconds: f64,
    /// The most memory that it has had since it started.
    pub peak_memory_bytes: u64,
}

/// A distribution, to two significant digits.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Spread {
    /// How many values there were.
    pub count: u64,
    /// The least value.
    pub min: f64,
    /// The median.
    pub p50: f64,
    /// The value that 99 in 100 are at or below.
    pub p99: f64,
    /// The greatest value.
    pub max: f64,
}

impl Spread {
    /// The distribution counts in a smaller unit, of which `per_unit` make one of the spread's.
    pub(in crate::job) fn new(distribution: &Distribution, per_unit: f64) -> Self {
        let at = |share: f64| distribution.quantile(share) as f64 / per_unit;
        Self {
            count: distribution.count(),
            min: at(0.0),
            p50: at(0.5),
            p99: at(0.99),
            max: at(1.0),
        }
    }

    pub(in crate::job) fn of(values: impl Iterator<Item = u64>, per_unit: f64) -> Self {
        let mut distribution = Distribution::default();
        for value in values {
            distribution.add(value);
        }
        Self::new(&distribution, per_unit)
    }
}
