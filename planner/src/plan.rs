//! The plan of a load: a plain value that process 0 makes, and that every thread builds its dataflow from. It holds
//! tables, mappings and settings, and nothing that grows with the source files.

use std::sync::Arc;

use arrow::array::ArrayRef;
use serde::{Deserialize, Serialize};
use tideload_base::{ColumnType, FileVersion, Properties};
use tideload_formats::encode::WriteSpec;
use tideload_formats::table::Entry;
use tideload_formats::{Field, Format, Growth, ReadSpec};
use tideload_routing::PartitionKey;

use crate::ast::Action;
use crate::expr::{Clock, Expression};
use crate::{Scan, Settings, Table};

/// What a load does. It does not change once it is made.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LoadPlan {
    /// The moment and the time zone that expressions see.
    pub clock: Clock,
    /// The settings of the statement.
    pub settings: Settings,
    /// The tables that it writes.
    pub tables: Vec<TablePlan>,
    /// The sources that it reads.
    pub sources: Vec<SourcePlan>,
    /// How it reads them.
    pub scan: Scan,
    /// Where its bad rows go, if they go to a table.
    pub rejects: Option<Rejects>,
}

/// Says where the bad rows of a load go.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rejects {
    /// The index of their table in the plan.
    pub table: usize,
    /// The label that each of them is stored with.
    pub label: String,
}

impl Rejects {
    /// The columns of such a table.
    pub const COLUMNS: [(&str, ColumnType); 6] = [
        ("label", ColumnType::String),
        ("file", ColumnType::String),
        ("line", ColumnType::BigInt),
        ("column", ColumnType::String),
        ("reason", ColumnType::String),
        ("raw", ColumnType::String),
    ];
}

/// Says which columns of a UNIQUE KEY table a load leaves as they are. The default leaves none.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PartialUpdate {
    /// A key that the table has keeps its values in the columns with these indexes.
    pub kept: Vec<usize>,
    /// This one of them is NOT NULL and has no default, so no new key can be added.
    pub required: Option<String>,
}

/// All that a worker needs in order to write one table.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TablePlan {
    /// The definition of the table.
    pub table: Table,
    /// The start of the name of every file that this plan writes.
    pub stem: String,
    /// The directory of its data files.
    pub data_location: String,
    /// The properties and credentials of its store.
    pub store: Properties,
    /// The name of each partition field, as directories show it.
    pub partition_names: Vec<String>,
    /// How its files are encoded.
    pub write: WriteSpec,
    /// The most rows in a row group.
    pub row_group_rows: usize,
    /// A file is closed with the row group that takes it past this size.
    pub target_file_bytes: u64,
    /// How a reader finds each column in the table's files.
    pub fields: Vec<Field>,
    /// If the rows are merged with the table's own, this is JSON from which a process other than 0
    /// finds those. Only the catalog reads it.
    pub existing: Option<String>,
    /// Whether replaced rows are marked in deletion vectors, as format version 3 demands.
    pub writes_vectors: bool,
    /// This is JSON of all that a process needs to write the table's manifests, which only the
    /// catalog reads. It is `None` for a Hive table.
    pub manifests: Option<String>,
    /// Which columns the load leaves as they are.
    pub partial: PartialUpdate,
}

/// A data file that a keyed table has before the load.
#[derive(Clone, Debug)]
pub struct ExistingFile {
    /// The file itself.
    pub file: FileVersion,
    /// The format that it is in.
    pub format: Format,
    /// Its partition. It is `None` if the file was written under another spec, and so may hold rows of any.
    pub partition: Option<PartitionKey>,
    /// What the table says about it, such as which of its rows are deleted.
    pub entry: Entry,
    /// The known bounds of its key columns.
    pub bounds: Vec<ColumnBounds>,
}

/// No value of one column of a file lies outside these, but for NULL and NaN.
#[derive(Clone, Debug)]
pub struct ColumnBounds {
    /// The index of the column in its table.
    pub column: usize,
    /// The lower bound, as an array of one value.
    pub least: ArrayRef,
    /// The upper bound, as an array of one value.
    pub greatest: ArrayRef,
    /// Whether the column is known to have no NULL.
    pub has_no_nulls: bool,
}

/// One DATA INFILE clause, or the query of an insert.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SourcePlan {
    /// The index of the table that it loads.
    pub table: usize,
    /// The properties and credentials of its store.
    pub store: Properties,
    /// The ways in which its files are read. They may differ in format, but all have the same fields and columns.
    pub specs: Vec<Arc<ReadSpec>>,
    /// How its columns become the table's.
    pub mapping: Mapping,
}

/// How decoded columns become a table's columns. The parts apply in this order.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Mapping {
    /// The decoded columns that expressions read, each as its name in lower case and its index.
    pub named: Vec<(String, usize)>,
    /// Whether an expression reads `input_file_name()`.
    pub reads_file_name: bool,
    /// Whether an expression reads `input_line_number()`.
    pub reads_line_number: bool,
    /// The names, in lower case, of the values in [`crate::Input::path_values`].
    pub path_keys: Vec<String>,
    /// The types of those values. If this is empty, they are text.
    pub path_kinds: Vec<ColumnType>,
    /// The condition of PRECEDING FILTER, which sees the source's columns.
    pub preceding_filter: Option<Expression>,
    /// The expressions of SET, and the conversions.
    pub steps: Vec<Step>,
    /// Where each of the table's columns comes from.
    pub feeds: Vec<Feed>,
    /// The condition of WHERE. It sees the table's columns, and behind them the other names.
    pub filter: Option<Expression>,
    /// Whether the rows are added to a keyed table or taken from it.
    pub action: Action,
    /// If any partitions are named here, a row of another one is a bad row.
    pub only_partitions: Vec<String>,
    /// Whether the source is staged updates, whose last two columns are each row's place and retraction.
    pub is_staged: bool,
    /// How much larger all this makes a decoded row.
    pub growth: Growth,
}

/// Computes a value, which later expressions see under its name.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    /// The name of the value, in lower case.
    pub name: String,
    /// The expression that computes it.
    pub expression: Expression,
    /// The index of the table column whose type the value is converted to.
    pub column: Option<usize>,
    /// Whether strict mode filters a row whose value does not convert. If not, the value becomes NULL.
    pub is_strict: bool,
}

/// Where one column of a table comes from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Feed {
    /// The decoded column with this index, which has the table column's type already.
    Decoded(usize),
    /// The value of the step with this index.
    Step(usize),
    /// The same value for every row, as text.
    Constant(Option<String>),
}

impl TablePlan {
    /// Whether this plan merges the rows that have one key.
    pub fn merges(&self) -> bool {
        self.table.keyed().is_some() && !self.is_staging()
    }

    /// Whether the rows of a keyed table are written as they come, for a later plan to merge.
    pub fn is_staging(&self) -> bool {
        self.table.keyed().is_some() && self.table.order.is_empty()
    }
}

impl LoadPlan {
    /// Whether the load cannot be cut into epochs, because the rows of a key must all meet before any is merged.
    pub fn is_one_epoch(&self) -> bool {
        self.tables.iter().any(TablePlan::merges)
    }
}
