//! The sweep file, and the cases that it stands for.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
use tideload::exchange::definitions;

use crate::Result;
use crate::workload::Workload;

/// A sweep file: some workloads, and what to vary over them.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Sweep {
    /// The number of unrecorded runs before those of each workload.
    #[serde(default = "one")]
    warmup: usize,
    #[serde(default = "three")]
    repeats: usize,
    #[serde(default)]
    vary: Axes,
    #[serde(default)]
    settings: BTreeMap<String, toml::Value>,
    /// The workloads, in the order in which they run.
    #[serde(rename = "workload")]
    pub workloads: Vec<Entry>,
}

fn one() -> usize {
    1
}

fn three() -> usize {
    3
}

/// One workload of a sweep. Its own counts, axes and settings override the sweep's.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Entry {
    /// The name that the workload has in the report.
    pub name: String,
    /// What is loaded.
    pub input: Workload,
    warmup: Option<usize>,
    repeats: Option<usize>,
    #[serde(default)]
    vary: Axes,
    #[serde(default)]
    settings: BTreeMap<String, toml::Value>,
}

/// The values to try for each thing that can vary. An empty list leaves the choice open.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Axes {
    strategy: Vec<String>,
    /// Pairs of a number of processes and the threads in each.
    workers: Vec<(usize, usize)>,
    wire: Vec<String>,
    source: Vec<End>,
    sink: Vec<End>,
}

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
    /// The name of the exchange strategy.
    pub strategy: String,
    /// The number of processes.
    pub processes: usize,
    /// The number of worker threads in each process.
    pub threads: usize,
    /// The codec of the rows that pass between processes.
    pub wire: String,
    /// Whether rows are read or computed.
    pub source: End,
    /// Whether rows are written or discarded.
    pub sink: End,
    /// Further settings of the load, by name.
    pub settings: BTreeMap<String, String>,
}

/// The processes of a run, and the threads in each.
#[derive(Clone, Copy)]
pub(crate) struct Workers {
    /// The number of processes.
    pub processes: usize,
    /// The number of worker threads in each process.
    pub threads: usize,
}

impl Axes {
    fn check(&self) -> Result<()> {
        let known: Vec<_> = definitions().iter().map(|known| known.name).collect();
        for name in &self.strategy {
            if !known.contains(&name.as_str()) {
                let known = known.join(", ");
                return Err(format!("there is no strategy {name}, only {known}").into());
            }
        }
        for (processes, threads) in &self.workers {
            if *processes == 0 || *threads == 0 {
                return Err("workers are pairs of processes and threads, each above 0".into());
            }
        }
        Ok(())
    }
}

/// Chooses the values of an axis: the workload's own, or else the sweep's, or else the default.
fn axis<T: Clone>(own: &[T], common: &[T], default: &[T]) -> Vec<T> {
    if !own.is_empty() {
        own.to_vec()
    } else if !common.is_empty() {
        common.to_vec()
    } else {
        default.to_vec()
    }
}

/// Whether a workload may have this name, which becomes part of the names of files.
fn is_valid_name(name: &str) -> bool {
    let is_allowed = |letter: char| letter.is_alphanumeric() || letter == '-' || letter == '_';
    !name.is_empty() && name.chars().all(is_allowed)
}

impl Sweep {
    /// Reads a sweep file, and checks it.
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let mut sweep: Self = toml::from_str(&std::fs::read_to_string(path)?)?;
        let directory = path.parent().unwrap_or(path);
        let mut names = Vec::new();
        for entry in &mut sweep.workloads {
            let name = entry.name.clone();
            if !is_valid_name(&name) {
                return Err(format!("the name {name:?} must be letters, digits, - and _").into());
            }
            if names.contains(&name) {
                return Err(format!("two workloads are named {name}").into());
            }
            if entry.repeats.unwrap_or(sweep.repeats) == 0 {
                return Err(format!("workload {name}: repeats must be above 0").into());
            }
            entry
                .input
                .settle(directory)
                .map_err(|error| format!("workload {name}: {error}"))?;
            names.push(name);
        }
        for entry in &sweep.workloads {
            entry.vary.check()?;
        }
        sweep.vary.check()?;
        Ok(sweep)
    }

    /// The number of unrecorded runs before those of a workload.
    pub(crate) fn warmups(&self, entry: &Entry) -> usize {
        entry.warmup.unwrap_or(self.warmup)
    }

    /// The number of recorded runs of each case of a workload.
    pub(crate) fn repeats(&self, entry: &Entry) -> usize {
        entry.repeats.unwrap_or(self.repeats)
    }

    /// The settings of a workload, as `--set` takes them.
    fn settings(&self, entry: &Entry) -> BTreeMap<String, String> {
        let mut settings = BTreeMap::new();
        for (name, value) in self.settings.iter().chain(&entry.settings) {
            let text = match value.as_str() {
                Some(text) => text.to_owned(),
                None => serde_json::json!(value).to_string(),
            };
            settings.insert(name.clone(), text);
        }
        settings
    }

    /// Lists every combination of a workload's axes. `default` applies if the file gives no
    /// workers.
    pub(crate) fn cases(&self, entry: &Entry, default: Workers) -> Vec<Case> {
        let own = &entry.vary;
        let common = &self.vary;
        let all_strategies: Vec<String> = definitions()
            .iter()
            .map(|known| known.name.to_owned())
            .collect();
        let sources = axis(&own.source, &common.source, &[End::Real]);
        let sinks = axis(&own.sink, &common.sink, &[End::Real]);
        let workers = axis(
            &own.workers,
            &common.workers,
            &[(default.processes, default.threads)],
        );
        let wires = axis(&own.wire, &common.wire, &["arrow".to_owned()]);
        let strategies = axis(&own.strategy, &common.strategy, &all_strategies);
        let settings = self.settings(entry);

        let mut cases = Vec::new();
        for &source in &sources {
            for &sink in &sinks {
                for &(processes, threads) in &workers {
                    // One process uses no wire, so it runs with only the first.
                    let wires = if processes == 1 { &wires[..1] } else { &wires };
                    for wire in wires {
                        for strategy in &strategies {
                            cases.push(Case {
                                workload: entry.name.clone(),
                                input: entry.input.clone(),
                                strategy: strategy.clone(),
                                processes,
                                threads,
                                wire: wire.clone(),
                                source,
                                sink,
                                settings: settings.clone(),
                            });
                        }
                    }
                }
            }
        }
        cases
    }
}

impl Case {
    /// The processes and threads that the case runs on.
    pub(crate) fn workers(&self) -> Workers {
        Workers {
            processes: self.processes,
            threads: self.threads,
        }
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
        setting
    }
}
