//! The sweep file, and the cases that it stands for.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
use tideload::exchange::definitions;

use crate::Result;
use crate::workload::Workload;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Sweep {
    /// Unrecorded runs before those of each workload.
    #[serde(default = "one")]
    warmup: usize,
    #[serde(default = "three")]
    repeats: usize,
    #[serde(default)]
    vary: Axes,
    #[serde(default)]
    settings: BTreeMap<String, toml::Value>,
    #[serde(rename = "workload")]
    pub workloads: Vec<Entry>,
}

fn one() -> usize {
    1
}

fn three() -> usize {
    3
}

/// A workload's own counts, axes and settings override the sweep's.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Entry {
    pub name: String,
    pub input: Workload,
    warmup: Option<usize>,
    repeats: Option<usize>,
    #[serde(default)]
    vary: Axes,
    #[serde(default)]
    settings: BTreeMap<String, toml::Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Axes {
    strategy: Vec<String>,
    /// Processes, and threads in each.
    workers: Vec<(usize, usize)>,
    wire: Vec<String>,
    source: Vec<End>,
    sink: Vec<End>,
}

/// A source or a sink.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum End {
    Real,
    Null,
}

/// All that decides a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Case {
    pub workload: String,
    pub input: Workload,
    pub strategy: String,
    pub processes: usize,
    pub threads: usize,
    pub wire: String,
    pub source: End,
    pub sink: End,
    pub settings: BTreeMap<String, String>,
}

impl Sweep {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let mut sweep: Self = toml::from_str(&std::fs::read_to_string(path)?)?;
        let mut names = Vec::new();
        for entry in &mut sweep.workloads {
            let name = entry.name.clone();
            // It names files.
            if name.is_empty()
                || !name
                    .chars()
                    .all(|letter| letter.is_alphanumeric() || "-_".contains(letter))
            {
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
                .settle(path.parent().unwrap_or(path))
                .map_err(|error| format!("workload {name}: {error}"))?;
            names.push(name);
        }
        let known: Vec<_> = definitions().iter().map(|known| known.name).collect();
        for axes in sweep
            .workloads
            .iter()
            .map(|entry| &entry.vary)
            .chain([&sweep.vary])
        {
            if let Some(unknown) = axes
                .strategy
                .iter()
                .find(|name| !known.contains(&name.as_str()))
            {
                return Err(
                    format!("there is no strategy {unknown}, only {}", known.join(", ")).into(),
                );
            }
            if axes
                .workers
                .iter()
                .any(|(processes, threads)| *processes == 0 || *threads == 0)
            {
                return Err("workers are pairs of processes and threads, each above 0".into());
            }
        }
        Ok(sweep)
    }

    /// The warm-up runs of a workload, and the repeats of each of its cases.
    pub(crate) fn runs(&self, entry: &Entry) -> (usize, usize) {
        (
            entry.warmup.unwrap_or(self.warmup),
            entry.repeats.unwrap_or(self.repeats),
        )
    }

    /// `workers` stands in if the file gives none.
    pub(crate) fn cases(&self, entry: &Entry, workers: (usize, usize)) -> Vec<Case> {
        fn axis<T: Clone>(own: &[T], common: &[T], default: &[T]) -> Vec<T> {
            [own, common, default]
                .into_iter()
                .find(|values| !values.is_empty())
                .unwrap_or_default()
                .to_vec()
        }
        let (own, common) = (&entry.vary, &self.vary);
        let all: Vec<String> = definitions()
            .iter()
            .map(|known| known.name.to_owned())
            .collect();
        let text = |value: &toml::Value| {
            value
                .as_str()
                .map_or_else(|| serde_json::json!(value).to_string(), str::to_owned)
        };
        let settings = self
            .settings
            .iter()
            .chain(&entry.settings)
            .map(|(name, value)| (name.clone(), text(value)));
        let mut cases = Vec::new();
        for source in axis(&own.source, &common.source, &[End::Real]) {
            for sink in axis(&own.sink, &common.sink, &[End::Real]) {
                for (processes, threads) in axis(&own.workers, &common.workers, &[workers]) {
                    let wires = axis(&own.wire, &common.wire, &["arrow".to_owned()]);
                    // One process uses no wire.
                    for wire in wires
                        .into_iter()
                        .take(if processes == 1 { 1 } else { usize::MAX })
                    {
                        cases.extend(axis(&own.strategy, &common.strategy, &all).into_iter().map(
                            |strategy| Case {
                                workload: entry.name.clone(),
                                input: entry.input.clone(),
                                strategy,
                                processes,
                                threads,
                                wire: wire.clone(),
                                source,
                                sink,
                                settings: settings.clone().collect(),
                            },
                        ));
                    }
                }
            }
        }
        cases
    }
}

impl Case {
    /// What the cases that are compared with each other have in common.
    pub(crate) fn setting(&self) -> String {
        let null = |end, name| {
            if end == End::Null {
                format!(", null {name}")
            } else {
                String::new()
            }
        };
        let wire = if self.processes == 1 {
            String::new()
        } else {
            format!(", {}", self.wire)
        };
        format!(
            "{} × {} threads{wire}{}{}",
            self.processes,
            self.threads,
            null(self.source, "source"),
            null(self.sink, "sink")
        )
    }
}
