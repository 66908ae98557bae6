//! The sweep file, and the cases that it stands for.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use tideload::exchange::definitions;
use toml::Table;

use crate::Result;
use crate::axes::{Combination, MAX_CASES, combinations, text_of};
use crate::case::{Case, End, Workers};
use crate::curves::Curve;
use crate::workload::Input;

const DEFAULT_MAX_REPEATS: usize = 30;

/// A sweep file: some workloads, and what to vary over them.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Sweep {
    /// The number of unrecorded runs before those of each workload.
    warmup: Option<usize>,
    repeats: Option<usize>,
    precision: Option<f64>,
    max_repeats: Option<usize>,
    new_seed_each_repeat: Option<bool>,
    /// The strategy that the others are called faster or slower than.
    pub baseline: Option<String>,
    #[serde(default)]
    vary: Axes,
    #[serde(default)]
    settings: Table,
    /// The workloads, in the order in which they run.
    #[serde(rename = "workload")]
    pub workloads: Vec<Entry>,
    /// The folder of the file, which paths in it start from.
    #[serde(skip)]
    directory: PathBuf,
}

/// One workload of a sweep. Its own counts, axes and settings override the sweep's.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Entry {
    /// The name that the workload has in the report.
    pub name: String,
    input: Table,
    /// Whether even `sweep` only simulates it.
    #[serde(default)]
    pub simulated: bool,
    warmup: Option<usize>,
    repeats: Option<usize>,
    precision: Option<f64>,
    max_repeats: Option<usize>,
    new_seed_each_repeat: Option<bool>,
    #[serde(default)]
    vary: Axes,
    #[serde(default)]
    settings: Table,
    /// The curves to draw. Without any, each axis of numbers gets the usual ones.
    #[serde(default)]
    pub curves: Vec<Curve>,
}

/// How often the cases of a workload are run.
pub(crate) struct Repeats {
    /// The number of unrecorded runs before the first.
    pub warmups: usize,
    /// The least number of recorded runs of each case.
    pub least: usize,
    /// The greatest number.
    pub most: usize,
    /// Runs go on until the interval of each case's time reaches at most this share to either side.
    pub precision: Option<f64>,
    /// Whether each repeat of a generated input has other rows.
    pub has_new_seeds: bool,
}

/// The values to try for each thing that can vary. An empty list leaves the choice open.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Axes {
    strategy: Vec<String>,
    /// Pairs of a number of processes and the threads in each.
    workers: Vec<(usize, usize)>,
    processes_per_host: Vec<usize>,
    wire: Vec<String>,
    source: Vec<End>,
    sink: Vec<End>,
}

fn check_strategy(name: &str) -> Result<()> {
    let known: Vec<_> = definitions().iter().map(|known| known.name).collect();
    if known.contains(&name) {
        return Ok(());
    }
    Err(format!("there is no strategy {name}, only {}", known.join(", ")).into())
}

impl Axes {
    fn check(&self) -> Result<()> {
        for name in &self.strategy {
            check_strategy(name)?;
        }
        for (processes, threads) in &self.workers {
            if *processes == 0 || *threads == 0 {
                return Err("workers are pairs of processes and threads, each above 0".into());
            }
        }
        if self.processes_per_host.contains(&0) {
            return Err("processes_per_host must be above 0".into());
        }
        Ok(())
    }
}

/// Chooses the values of an axis: the workload's own, or else the sweep's. There may be none.
fn axis<'a, T>(own: &'a [T], common: &'a [T]) -> &'a [T] {
    if own.is_empty() { common } else { own }
}

/// Makes a copy of each case for each value. With no values, the cases stay as they are.
fn multiply<T>(cases: Vec<Case>, values: &[T], set: impl Fn(&mut Case, &T)) -> Result<Vec<Case>> {
    if values.is_empty() {
        return Ok(cases);
    }
    if cases.len() * values.len() > MAX_CASES {
        return Err(format!("its lists make more than {MAX_CASES} cases").into());
    }
    let mut copies = Vec::new();
    for case in &cases {
        for value in values {
            let mut copy = case.clone();
            set(&mut copy, value);
            copies.push(copy);
        }
    }
    Ok(copies)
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
        sweep.directory = path.parent().unwrap_or(path).to_owned();
        sweep.vary.check()?;
        if let Some(baseline) = &sweep.baseline {
            check_strategy(baseline)?;
        }
        let mut names = Vec::new();
        for entry in &sweep.workloads {
            let name = &entry.name;
            if !is_valid_name(name) {
                return Err(format!("the name {name:?} must be letters, digits, - and _").into());
            }
            if names.contains(&name) {
                return Err(format!("two workloads are named {name}").into());
            }
            sweep
                .check(entry)
                .map_err(|error| format!("workload {name}: {error}"))?;
            names.push(name);
        }
        Ok(sweep)
    }

    fn check(&self, entry: &Entry) -> Result<()> {
        entry.vary.check()?;
        let repeats = self.repeats(entry);
        if repeats.least == 0 {
            return Err("repeats must be above 0".into());
        }
        if repeats
            .precision
            .is_some_and(|share| !(share > 0.0 && share < 1.0))
        {
            return Err("precision is a share between 0 and 1, such as 0.05".into());
        }
        if repeats.precision.is_none() && entry.max_repeats.or(self.max_repeats).is_some() {
            return Err("max_repeats needs a precision".into());
        }
        if repeats.most < repeats.least {
            return Err("max_repeats is below repeats".into());
        }
        let cases = self.cases(
            entry,
            Workers {
                processes: 1,
                threads: 1,
            },
        )?;
        for curve in &entry.curves {
            curve.check(&cases[0])?;
        }
        Ok(())
    }

    /// How often the cases of a workload are run.
    pub(crate) fn repeats(&self, entry: &Entry) -> Repeats {
        let least = entry.repeats.or(self.repeats).unwrap_or(3);
        let precision = entry.precision.or(self.precision);
        let most = match precision {
            Some(_) => entry
                .max_repeats
                .or(self.max_repeats)
                .unwrap_or(DEFAULT_MAX_REPEATS.max(least)),
            None => least,
        };
        Repeats {
            warmups: entry.warmup.or(self.warmup).unwrap_or(1),
            least,
            most,
            precision,
            has_new_seeds: entry.new_seed_each_repeat.or(self.new_seed_each_repeat) == Some(true),
        }
    }

    /// Lists every combination of a workload's axes. `default` applies if the file gives no
    /// workers.
    pub(crate) fn cases(&self, entry: &Entry, default: Workers) -> Result<Vec<Case>> {
        let own = &entry.vary;
        let common = &self.vary;
        let mut cases = Vec::new();
        for combination in combinations(&entry.input)? {
            let input = Input::read(combination.values, &self.directory)?;
            cases.push(Case {
                workload: entry.name.clone(),
                input: input.workload,
                layout: input.layout,
                strategy: String::new(),
                processes: default.processes,
                threads: default.threads,
                processes_per_host: None,
                wire: "arrow".to_owned(),
                source: End::Real,
                sink: End::Real,
                settings: BTreeMap::new(),
                axes: combination.varied,
                is_weak_scaling: input.is_per_worker,
            });
        }
        let mut settings = self.settings.clone();
        settings.extend(entry.settings.clone());
        cases = multiply(cases, &combinations(&settings)?, apply_settings)?;
        cases = multiply(cases, axis(&own.source, &common.source), |case, end| {
            case.source = *end
        })?;
        cases = multiply(cases, axis(&own.sink, &common.sink), |case, end| {
            case.sink = *end
        })?;
        cases = multiply(
            cases,
            axis(&own.workers, &common.workers),
            |case, workers| {
                (case.processes, case.threads) = *workers;
            },
        )?;
        cases = multiply(
            cases,
            axis(&own.processes_per_host, &common.processes_per_host),
            |case, count| {
                case.processes_per_host = Some(*count);
                case.axes
                    .insert("processes_per_host".to_owned(), count.to_string());
            },
        )?;
        let wires = axis(&own.wire, &common.wire);
        cases = multiply(cases, wires, |case, wire| case.wire.clone_from(wire))?;
        // One process uses no wire, so it runs with only the first.
        cases.retain(|case| {
            case.processes > 1 || wires.first().is_none_or(|first| *first == case.wire)
        });

        let mut strategies = axis(&own.strategy, &common.strategy).to_vec();
        if strategies.is_empty() {
            strategies.extend(definitions().iter().map(|known| known.name.to_owned()));
        }
        cases = multiply(cases, &strategies, |case, name| {
            case.strategy.clone_from(name)
        })?;
        for case in &mut cases {
            if case.is_weak_scaling {
                case.input = case.input.times(case.workers() as u64);
            }
        }
        Ok(cases)
    }
}

fn apply_settings(case: &mut Case, settings: &Combination) {
    for (name, value) in &settings.values {
        case.settings.insert(name.clone(), text_of(value));
    }
    case.axes.extend(settings.varied.clone());
}
