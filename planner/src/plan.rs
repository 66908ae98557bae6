//! The plan of a load: a plain value that process 0 makes and every worker builds its dataflow from.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tideload_base::{ColumnType, Error, FileVersion, Properties, Result};
use tideload_formats::encode::{FileMetrics, WriteSpec};
use tideload_formats::table::Entry;
use tideload_formats::{Field, Format, ReadSpec};
use tideload_routing::PartitionKey;

use crate::ast::Action;
use crate::expr::{Clock, Expression};
use crate::{Settings, Table};

const MAX_SPLITS: u64 = 4_000_000;
/// Splits grow so that a plan has no more.
const TUNED_SPLITS: u64 = 500_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LoadPlan {
    pub clock: Clock,
    pub settings: Settings,
    pub tables: Vec<TablePlan>,
    pub sources: Vec<SourcePlan>,
    pub inputs: Vec<Input>,
    /// In source order.
    pub splits: Vec<Split>,
    /// How many processes read: the first so many.
    pub scanners: usize,
    pub start: Position,
}

/// A place in source order, between two splits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    /// The split that follows.
    pub split: usize,
    /// If that split goes on with a file of text: where its first record starts, and the lines before that.
    pub offset: u64,
    pub lines: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TablePlan {
    pub table: Table,
    /// Starts the name of every file that this plan writes.
    pub stem: String,
    /// The directory of data files.
    pub data_location: String,
    /// The properties and credentials of its store.
    pub store: Properties,
    /// The name of each partition field, as directories show it.
    pub partition_names: Vec<String>,
    pub write: WriteSpec,
    pub row_group_rows: usize,
    pub target_file_bytes: u64,
    /// How its files are read.
    pub fields: Vec<Field>,
    /// For a keyed table: the files that may hold the keys of a load.
    pub existing: Vec<ExistingFile>,
    /// Whether replaced rows are marked in deletion vectors, as format version 3 demands.
    pub writes_vectors: bool,
    /// This is JSON of all that a process needs to write the table's manifests, which only the
    /// catalog reads. It is `None` for a Hive table.
    pub manifests: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ExistingFile {
    pub file: FileVersion,
    pub format: Format,
    /// `None` if it was written under another spec, and so may hold rows of any partition.
    pub partition: Option<PartitionKey>,
    pub entry: Entry,
}

/// One DATA INFILE clause, or the query of an insert.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SourcePlan {
    pub table: usize,
    /// The properties and credentials of its store.
    pub store: Properties,
    /// The files of one clause may differ in format. All specs have the same fields and wanted columns.
    pub specs: Vec<Arc<ReadSpec>>,
    pub mapping: Mapping,
}

/// How decoded columns become a table's columns. The parts apply in this order.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Mapping {
    /// The decoded columns that expressions read, each with its name in lower case.
    pub named: Vec<(String, usize)>,
    /// Names for the values of [`Input::path_values`], in lower case.
    pub path_keys: Vec<String>,
    /// Their types, if they are not text.
    pub path_kinds: Vec<ColumnType>,
    pub preceding_filter: Option<Expression>,
    pub steps: Vec<Step>,
    /// One for each of the table's columns.
    pub feeds: Vec<Feed>,
    /// Sees the table's columns, and behind them the other names.
    pub filter: Option<Expression>,
    pub action: Action,
    /// If there are any, a row of another named partition is a bad row.
    pub only_partitions: Vec<String>,
    /// Whether the source is staged updates, whose last two columns are each row's place and retraction.
    pub is_staged: bool,
}

/// Computes a value, which later expressions see under its name.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    pub name: String,
    pub expression: Expression,
    /// The table column whose type the value is converted to.
    pub column: Option<usize>,
    /// Whether strict mode filters a row whose value does not convert. If not, the value becomes NULL.
    pub is_strict: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Feed {
    /// A decoded column, which has the table column's type already.
    Decoded(usize),
    Step(usize),
    /// The same value for every row, as text.
    Constant(Option<String>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Input {
    pub source: usize,
    pub spec: usize,
    pub path_values: Vec<Option<String>>,
    pub kind: InputKind,
    pub entry: Entry,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum InputKind {
    File(FileVersion),
    /// `0..count`, or `count` times one value.
    Numbers {
        count: u64,
        constant: Option<i64>,
    },
    /// Batches that process 0 computes. They cannot be split or read again.
    Batches,
}

impl Input {
    /// In bytes, or in rows for numbers.
    pub fn size(&self) -> u64 {
        match &self.kind {
            InputKind::File(file) => file.size,
            InputKind::Numbers { count, .. } => *count,
            InputKind::Batches => 1,
        }
    }

    pub fn bytes(&self) -> u64 {
        self.size() * self.bytes_per_unit()
    }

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
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Split {
    pub input: usize,
    pub range: Range<u64>,
    /// Which reads it.
    pub process: usize,
}

impl TablePlan {
    pub fn merges(&self) -> bool {
        self.table.keyed().is_some() && !self.is_staging()
    }

    /// Whether the rows of a keyed table are written as they come, for a later plan to merge.
    pub fn is_staging(&self) -> bool {
        self.table.keyed().is_some() && self.table.order.is_empty()
    }
}

impl LoadPlan {
    pub fn spec(&self, input: usize) -> &Arc<ReadSpec> {
        let input = &self.inputs[input];
        &self.sources[input.source].specs[input.spec]
    }

    /// The rows of a key must all meet before any is merged.
    pub fn is_one_epoch(&self) -> bool {
        self.tables.iter().any(TablePlan::merges)
    }

    pub fn input_bytes(&self) -> u64 {
        self.inputs.iter().map(Input::bytes).sum()
    }

    pub fn split_bytes(&self, split: usize) -> u64 {
        let Split { input, range, .. } = &self.splits[split];
        (range.end - range.start) * self.inputs[*input].bytes_per_unit()
    }

    /// Whether the split's first record is found by the split before it.
    pub fn is_chained(&self, split: usize) -> bool {
        let input = self.splits[split].input;
        matches!(self.inputs[input].kind, InputKind::File(_)) && !self.spec(input).is_columnar()
    }

    /// Small splits of text stay in the cache, and take little memory while they wait to be confirmed. A store's
    /// requests and a columnar file's footer cost too much for that.
    pub fn split_size(&self) -> u64 {
        let is_local_text = |(index, input): (usize, &Input)| {
            matches!(&input.kind, InputKind::File(file) if file.location.starts_with("file://"))
                && !self.spec(index).is_columnar()
        };
        let tuned = || {
            if self.inputs.iter().enumerate().all(is_local_text) {
                2 << 20
            } else {
                8 << 20
            }
        };
        self.settings
            .split_bytes
            .unwrap_or_else(|| (self.input_bytes() / TUNED_SPLITS).max(tuned()))
    }

    /// Cuts the inputs into splits, and chooses how many processes scan.
    pub fn cut_splits(&mut self, processes: usize) -> Result<()> {
        let (bytes, split_bytes) = (self.input_bytes(), self.split_size());
        self.settings.split_bytes = Some(split_bytes);
        let settings = &self.settings;
        let by_size =
            usize::try_from(bytes / settings.min_bytes_per_broker_scanner).unwrap_or(usize::MAX);
        let scanners = by_size
            .min(settings.max_broker_concurrency.unwrap_or(usize::MAX))
            .min(processes)
            .max(1);
        if let Some(limit) = settings
            .max_bytes_per_broker_scanner
            .filter(|limit| bytes.div_ceil(scanners as u64) > *limit)
        {
            return Err(Error::statement(format_args!(
                "Scan bytes per file scanner exceed limit: {limit}. {scanners} of {processes} processes would scan {bytes} bytes: \
                 raise max_bytes_per_broker_scanner or max_broker_concurrency, or add processes"
            )));
        }
        if bytes / split_bytes > MAX_SPLITS {
            return Err(Error::statement(format_args!(
                "the input would make more than {MAX_SPLITS} splits: raise split_bytes"
            )));
        }
        let mut splits = Vec::new();
        for (index, input) in self.inputs.iter().enumerate() {
            let step = match input.kind {
                InputKind::File(_) if self.spec(index).is_splittable() => split_bytes,
                InputKind::Numbers { .. } => split_bytes.div_ceil(8),
                _ => input.size().max(1),
            };
            let starts = (0..input.size()).step_by(step as usize);
            splits.extend(starts.map(|start| Split {
                input: index,
                range: start..input.size().min(start + step),
                process: 0,
            }));
        }
        (self.splits, self.scanners) = (splits, scanners);
        self.deal_splits()
    }
}

/// A finished file of a table. The serialised form is part of the warehouse format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WrittenFile {
    pub table: usize,
    pub location: String,
    pub partition: PartitionKey,
    pub metrics: FileMetrics,
    /// For a file of deletes: the data file whose rows it deletes.
    pub deletes_from: Option<String>,
    /// For a deletion vector: the bytes of the file that hold it.
    #[serde(default)]
    pub vector: Option<Range<u64>>,
    /// This is true if a manifest describes the file. Its metrics then hold only its rows and bytes.
    #[serde(default)]
    pub is_in_manifest: bool,
}

/// A durable manifest of some data files, which no snapshot names yet. The serialised form is part
/// of the warehouse format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WrittenManifest {
    /// This is the number of its table in the load.
    pub table: usize,
    /// This is the location of the manifest file.
    pub location: String,
    /// This is JSON that only the catalog reads.
    pub description: String,
}

/// Some finished files, and the manifests that describe them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Written {
    /// These are all the files, whether or not they are in a manifest.
    pub files: Vec<WrittenFile>,
    /// These manifests hold the files that say that they are in one.
    pub manifests: Vec<WrittenManifest>,
}
