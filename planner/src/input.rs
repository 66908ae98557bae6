//! The inputs of a load, and how they are cut into splits.
//!
//! A plan holds no input. They are listed while the load runs, and each split carries its own.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tideload_base::{Error, FileVersion, Result};
use tideload_formats::ReadSpec;
use tideload_formats::table::Entry;

use crate::{Settings, SourcePlan};

/// A load is refused if its bytes would make more splits than this.
const MAX_SPLITS: u64 = 4_000_000;
/// Unless the user chose their size, splits grow so that there are no more than this.
const TUNED_SPLITS: u64 = 500_000;
/// Small splits of text stay in the cache, and take little memory while they wait to be confirmed.
const LOCAL_TEXT_SPLIT_BYTES: u64 = 2 << 20;
/// A store's requests and a columnar file's footer cost too much for small splits.
const OTHER_SPLIT_BYTES: u64 = 8 << 20;
/// With less than this for each process, which one asks first is chance and says nothing of its speed.
const ON_REQUEST_FROM_BYTES: u64 = 16 << 20;

/// One file of a load, or the rows that stand in for a file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Input {
    /// The index of its source in the plan.
    pub source: usize,
    /// How it is decoded.
    pub spec: InputSpec,
    /// The values that its `key=value` directories give the source's path keys.
    pub path_values: Vec<Option<String>>,
    /// Where its rows come from.
    pub kind: InputKind,
    /// What its Iceberg table says about it, if it is in one.
    pub entry: Entry,
}

/// How an input is decoded.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum InputSpec {
    /// By the spec with this index in its source.
    Planned(usize),
    /// By a spec of its own, because no file of its format had been listed when the plan was made.
    Own(Arc<ReadSpec>),
}

/// Where the rows of an input come from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum InputKind {
    /// One version of a file.
    File(FileVersion),
    /// The table function `numbers()`.
    Numbers {
        /// How many rows there are.
        count: u64,
        /// The value of every row. Without it, the rows count up from 0.
        constant: Option<i64>,
    },
    /// Batches that process 0 computes. They cannot be split or read again.
    Batches,
}

impl Input {
    /// An input that is in no table and has no path values, and uses the first spec of its source.
    pub fn plain(source: usize, kind: InputKind) -> Self {
        Self {
            source,
            spec: InputSpec::Planned(0),
            path_values: Vec::new(),
            kind,
            entry: Entry::default(),
        }
    }

    /// Its size in the unit that its splits count: bytes for a file, and rows for numbers.
    pub fn size(&self) -> u64 {
        match &self.kind {
            InputKind::File(file) => file.size,
            InputKind::Numbers { count, .. } => *count,
            InputKind::Batches => 1,
        }
    }

    /// The bytes that a report counts for it.
    pub fn bytes(&self) -> u64 {
        self.size() * self.bytes_per_unit()
    }

    /// The bytes that one unit of [`Self::size`] stands for.
    pub fn bytes_per_unit(&self) -> u64 {
        match self.kind {
            InputKind::File(_) => 1,
            InputKind::Numbers { .. } => 8,
            InputKind::Batches => 0,
        }
    }

    /// What messages call it.
    pub fn name(&self) -> &str {
        match &self.kind {
            InputKind::File(file) => file.name(),
            InputKind::Numbers { .. } => "numbers()",
            InputKind::Batches => "the inserted rows",
        }
    }

    /// The file, if the input is one.
    pub fn file(&self) -> Option<&FileVersion> {
        match &self.kind {
            InputKind::File(file) => Some(file),
            _ => None,
        }
    }

    /// The spec that decodes it, given the sources of its plan.
    pub fn spec<'a>(&'a self, sources: &'a [SourcePlan]) -> &'a Arc<ReadSpec> {
        match &self.spec {
            InputSpec::Planned(index) => &sources[self.source].specs[*index],
            InputSpec::Own(spec) => spec,
        }
    }

    /// Whether it is a file of text, where only the split before knows at which byte a split's first record starts.
    pub fn is_chained(&self, sources: &[SourcePlan]) -> bool {
        self.file().is_some() && !self.spec(sources).is_columnar()
    }

    /// The size of each of its splits but the last, in the unit of [`Self::size`].
    pub fn split_size(&self, sources: &[SourcePlan], split_bytes: u64) -> u64 {
        match self.kind {
            InputKind::File(_) if self.spec(sources).is_splittable() => split_bytes,
            InputKind::Numbers { .. } => split_bytes.div_ceil(8),
            _ => self.size().max(1),
        }
    }

    /// How many splits it makes.
    pub fn split_count(&self, sources: &[SourcePlan], split_bytes: u64) -> u64 {
        self.size().div_ceil(self.split_size(sources, split_bytes))
    }
}

/// The part of an input that one worker reads at a time. It holds all that the worker needs, beside the plan.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Split {
    /// Its place among all the splits of the load, from 0.
    pub number: usize,
    /// The number of the first split of its input.
    pub first_of_input: usize,
    /// The place of its input among all the inputs of the load, from 0.
    pub input_number: usize,
    /// The input that it is a part of.
    pub input: Arc<Input>,
    /// The part, in the unit of [`Input::size`]. The split owns the records that start within it.
    pub range: Range<u64>,
}

impl Split {
    /// The bytes of input that it stands for.
    pub fn bytes(&self) -> u64 {
        (self.range.end - self.range.start) * self.input.bytes_per_unit()
    }

    /// Whether its input ends with it.
    pub fn is_last_of_input(&self) -> bool {
        self.range.end == self.input.size()
    }
}

/// A place in source order, between two splits. Seals store it, so its serialised form must stay as it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    /// The number of the split that follows.
    pub split: usize,
    /// If that split goes on with a file of text, its first record starts at this byte.
    pub offset: u64,
    /// The lines of the file before that record.
    pub lines: u64,
}

/// How the splits of a load are shared among the processes that read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Dealing {
    /// Each split goes to the worker that asks next, so a slow host reads less.
    OnRequest,
    /// The processes take turns, so that a small load is shared in the same way each time.
    InTurn,
    /// Each process gets stretches of neighbouring files, for a strategy that keeps rows where they are read.
    ByStretch,
}

/// The inputs that have been listed when a plan is made.
#[derive(Clone, Copy)]
pub struct FirstInputs<'a> {
    /// The inputs, in source order.
    pub inputs: &'a [Input],
    /// Whether the load has no others.
    pub are_all: bool,
    /// The sources that they belong to.
    pub sources: &'a [SourcePlan],
}

impl FirstInputs<'_> {
    fn bytes(&self) -> u64 {
        self.inputs.iter().map(Input::bytes).sum()
    }

    fn is_local_text(&self, input: &Input) -> bool {
        let is_local = input
            .file()
            .is_some_and(|file| file.location.starts_with("file://"));
        is_local && !input.spec(self.sources).is_columnar()
    }

    fn tuned_split_bytes(&self) -> u64 {
        let least = if self.inputs.iter().all(|input| self.is_local_text(input)) {
            LOCAL_TEXT_SPLIT_BYTES
        } else {
            OTHER_SPLIT_BYTES
        };
        least.max(self.bytes() / TUNED_SPLITS)
    }
}

/// How a plan reads its inputs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scan {
    /// The size that inputs are cut to.
    pub split_bytes: u64,
    /// How many processes read. They are the first so many.
    pub scanners: usize,
    /// How many splits there are, if all inputs had been listed when the plan was made.
    pub splits: Option<usize>,
    /// How the processes share the splits.
    pub dealing: Dealing,
    /// Where reading starts. An earlier attempt has sealed all that lies before.
    pub start: Position,
}

impl Scan {
    /// Chooses how a cluster of so many processes reads a load that has these first inputs.
    pub fn choose(
        settings: &Settings,
        first: FirstInputs,
        processes: usize,
        start: Position,
    ) -> Result<Self> {
        let split_bytes = settings
            .split_bytes
            .unwrap_or_else(|| first.tuned_split_bytes());
        let bytes = first.bytes();
        let mut scanners = processes.min(settings.max_broker_concurrency.unwrap_or(usize::MAX));
        let mut splits = None;
        // A load with more files than are listed by now is worth every process, whatever their sizes.
        if first.are_all {
            let by_size = bytes / settings.min_bytes_per_broker_scanner;
            scanners = scanners.min(usize::try_from(by_size).unwrap_or(usize::MAX));
            let counts = first
                .inputs
                .iter()
                .map(|input| input.split_count(first.sources, split_bytes));
            splits = Some(counts.sum::<u64>() as usize);
        }
        // Only process 0 has what came through a pipe.
        if first
            .inputs
            .iter()
            .filter_map(Input::file)
            .any(FileVersion::is_piped)
        {
            scanners = 1;
        }
        let scanners = scanners.max(1);
        let dealing = if settings.strategy()?.reads_whole_files {
            Dealing::ByStretch
        } else if first.are_all && bytes < ON_REQUEST_FROM_BYTES * scanners as u64 {
            Dealing::InTurn
        } else {
            Dealing::OnRequest
        };
        let scan = Self {
            split_bytes,
            scanners,
            splits,
            dealing,
            start,
        };
        scan.check_limits(settings, bytes, processes)?;
        Ok(scan)
    }

    /// Fails if inputs of so many bytes are more than the settings allow.
    pub fn check_limits(&self, settings: &Settings, bytes: u64, processes: usize) -> Result<()> {
        let scanners = self.scanners;
        if let Some(limit) = settings.max_bytes_per_broker_scanner
            && bytes.div_ceil(scanners as u64) > limit
        {
            return Err(Error::statement(format_args!(
                "Scan bytes per file scanner exceed limit: {limit}. {scanners} of {processes} processes would scan {bytes} bytes: \
                 raise max_bytes_per_broker_scanner or max_broker_concurrency, or add processes"
            )));
        }
        if bytes / self.split_bytes > MAX_SPLITS {
            return Err(Error::statement(format_args!(
                "the input would make more than {MAX_SPLITS} splits: raise split_bytes"
            )));
        }
        Ok(())
    }
}
