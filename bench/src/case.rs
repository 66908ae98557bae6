//! One case of a sweep: all that decides a run.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::workload::{Layout, Workload};

/// A source or a sink.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum End {
    /// Rows are read from files, or written to a table.
    Real,
    /// Rows are computed, or discarded.
    Null,
}

/// All that decides a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Case {
    /// The name of the workload.
    pub workload: String,
    /// What is loaded.
    pub input: Workload,
    /// The sizes of the table's row groups and files.
    #[serde(default)]
    pub layout: Layout,
    /// The name of the exchange strategy.
    pub strategy: String,
    /// The number of processes.
    pub processes: usize,
    /// The number of worker threads in each process.
    pub threads: usize,
    /// How many of the processes share a host, if the sweep says.
    pub processes_per_host: Option<usize>,
    /// The codec of the rows that pass between processes.
    pub wire: String,
    /// Whether rows are read or computed.
    pub source: End,
    /// Whether rows are written or discarded.
    pub sink: End,
    /// Further settings of the load, by name.
    pub settings: BTreeMap<String, String>,
    /// The value that this case has from each list in the input and the settings.
    #[serde(default)]
    pub axes: BTreeMap<String, String>,
    /// Whether its rows grow with its workers.
    #[serde(default)]
    pub is_weak_scaling: bool,
}

/// The processes of a run, and the threads in each.
#[derive(Clone, Copy)]
pub(crate) struct Workers {
    /// The number of processes.
    pub processes: usize,
    /// The number of worker threads in each process.
    pub threads: usize,
}

impl Case {
    /// The number of workers over all processes.
    pub(crate) fn workers(&self) -> usize {
        self.processes.saturating_mul(self.threads)
    }

    /// The same load on one thread.
    pub(crate) fn alone(&self) -> Self {
        let mut alone = Self {
            strategy: "hash".to_owned(),
            processes: 1,
            threads: 1,
            processes_per_host: None,
            ..self.clone()
        };
        alone.settings.remove("slow_worker");
        alone.settings.remove("max_open_partitions");
        alone
    }

    /// Describes what the cases that are compared with each other have in common.
    pub(crate) fn setting(&self) -> String {
        let mut setting = format!("{} × {} threads", self.processes, self.threads);
        if self.processes != 1 {
            setting += &format!(", {}", self.wire);
        }
        if self.source == End::Null {
            setting += ", null source";
        }
        if self.sink == End::Null {
            setting += ", null sink";
        }
        for (name, value) in &self.axes {
            setting += &format!(", {name} {value}");
        }
        setting
    }
}
