//! The names under which strategies are known, with their settings and counters.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::{Arc, LazyLock, PoisonError, RwLock};

use super::{Strategy, strategies};

static DEFINITIONS: LazyLock<RwLock<Vec<Arc<Definition>>>> =
    LazyLock::new(|| RwLock::new(strategies::built_in().into_iter().map(Arc::new).collect()));

/// Makes a strategy known to this process. Fails if its name is taken, or is not a plain word in
/// lower case.
pub fn register(definition: Definition) -> Result<(), String> {
    let name = definition.name;
    let mut known = DEFINITIONS.write().unwrap_or_else(PoisonError::into_inner);
    let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_');
    if name.is_empty() || !name.bytes().all(is_allowed) {
        return Err(format!(
            "the name {name:?} of a strategy must be lower-case letters, digits and _"
        ));
    }
    if known.iter().any(|other| other.name == name) {
        return Err(format!("there is a strategy named {name} already"));
    }
    known.push(Arc::new(definition));
    Ok(())
}

/// Returns the built-in strategies, and then the registered ones.
pub fn definitions() -> Vec<Arc<Definition>> {
    DEFINITIONS
        .read()
        .unwrap_or_else(PoisonError::into_inner)
        .clone()
}

/// All that the engine knows of a strategy.
#[non_exhaustive]
pub struct Definition {
    /// The name by which `SET exchange` chooses the strategy.
    pub name: &'static str,
    /// A line that tells users what the strategy does.
    pub summary: &'static str,
    /// The settings that [`Self::setting`] declared.
    pub settings: Vec<Setting>,
    /// The names of the counters that [`Self::counter`] declared.
    pub counters: Vec<&'static str>,
    /// Whether all workers name the same worker for a partition. See [`Self::one_writer`].
    pub has_one_writer: bool,
    /// Whether only tables whose files can be stitched may use it. See [`Self::stitching`].
    pub needs_stitching: bool,
    /// Whether each process reads neighbouring files. See [`Self::reading_whole_files`].
    pub reads_whole_files: bool,
    /// Whether only tables whose files can be composed may use it. See [`Self::composing`].
    pub needs_composing: bool,
    /// The least number of workers on which it relays rows. See [`Self::relaying`].
    pub relays_from_workers: Option<usize>,
    pub(super) build: Box<Build>,
}

type Build = dyn Fn(&Setup) -> Box<dyn Strategy> + Send + Sync;

/// A number that users give as they do any setting. It may be written as a size, such as `64MiB`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Setting {
    /// The full name, which starts with the strategy's name, as in `skewed_threshold`.
    pub name: String,
    /// The value that applies when the user gives none.
    pub default: f64,
    /// The values that a user may give.
    pub range: RangeInclusive<f64>,
}

impl Definition {
    /// Describes a strategy that has no settings or counters yet. `build` makes the instance of one
    /// worker.
    pub fn new<S: Strategy + 'static>(
        name: &'static str,
        summary: &'static str,
        build: impl Fn(&Setup) -> S + Send + Sync + 'static,
    ) -> Self {
        let build: Box<Build> = Box::new(move |setup| Box::new(build(setup)));
        Self {
            name,
            summary,
            settings: Vec::new(),
            counters: Vec::new(),
            has_one_writer: false,
            needs_stitching: false,
            reads_whole_files: false,
            needs_composing: false,
            relays_from_workers: None,
            build,
        }
    }

    /// Declares a setting. Users know it as the strategy's name, `_`, and this name.
    pub fn setting(mut self, name: &str, default: f64, range: RangeInclusive<f64>) -> Self {
        self.settings.push(Setting {
            name: format!("{}_{name}", self.name),
            default,
            range,
        });
        self
    }

    /// Declares a counter, which [`Post::count`](super::Post::count) adds to and the report shows.
    pub fn counter(mut self, name: &'static str) -> Self {
        self.counters.push(name);
        self
    }

    /// Promises that all workers name the same worker for a partition, which keyed and bucketed
    /// tables need.
    pub fn one_writer(self) -> Self {
        Self {
            has_one_writer: true,
            ..self
        }
    }

    /// Has the strategy refused for a table whose files cannot be stitched. Otherwise such a table
    /// gets [`Stitch`](super::Placement::Stitch) and [`Fill`](super::Placement::Fill) as
    /// [`To`](super::Placement::To).
    pub fn stitching(self) -> Self {
        Self {
            needs_stitching: true,
            ..self
        }
    }

    /// Has the strategy refused for a table whose store cannot let several workers write one file.
    /// Otherwise such a table gets [`Compose`](super::Placement::Compose) as
    /// [`Stitch`](super::Placement::Stitch).
    pub fn composing(self) -> Self {
        Self {
            needs_composing: true,
            ..self.stitching()
        }
    }

    /// Allows [`Via`](super::Placement::Via) on clusters of at least so many workers. Their
    /// dataflows get a second exchange for it.
    pub fn relaying(self, least_workers: usize) -> Self {
        Self {
            relays_from_workers: Some(least_workers),
            ..self
        }
    }

    /// Returns whether the strategy may relay rows on a cluster of this size.
    pub fn relays_on(&self, workers: usize) -> bool {
        self.relays_from_workers
            .is_some_and(|least| workers >= least)
    }

    /// Has each process read a stretch of neighbouring files, and not every n-th split.
    pub fn reading_whole_files(self) -> Self {
        Self {
            reads_whole_files: true,
            ..self
        }
    }
}

/// Where one instance of a strategy runs.
#[non_exhaustive]
pub struct Setup {
    /// The index of the worker that this instance runs on.
    pub worker: usize,
    /// The number of workers in the cluster.
    pub workers: usize,
    /// The number of workers in each process. Worker `w` is in process `w / threads`.
    pub threads: usize,
    /// The number of processes that read input. They are those with the lowest indices.
    pub scanners: usize,
    /// The number of workers that can read at once.
    pub readers: usize,
    /// What the table and its store allow.
    pub table: Allowed,
    pub(super) strategy: &'static str,
    pub(super) values: BTreeMap<String, f64>,
}

/// What a table and its store allow.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Allowed {
    /// Whether row groups from several workers can share a file.
    pub can_stitch: bool,
    /// Whether several workers may each write files of one partition.
    pub can_split: bool,
    /// Whether several workers can write into one file.
    pub can_compose: bool,
    /// Whether the rows of each file are sorted.
    pub is_sorted: bool,
    /// Whether the files are in an object store, and not in a file system.
    pub is_in_object_store: bool,
}

impl Setup {
    /// Returns the value of a setting, by the name that [`Definition::setting`] was given. It
    /// panics on any other name.
    pub fn setting(&self, name: &str) -> f64 {
        let value = self.values.get(&format!("{}_{name}", self.strategy));
        *value.unwrap_or_else(|| panic!("{} declares no setting {name}", self.strategy))
    }
}
