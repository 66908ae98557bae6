//! Statements as they were written. Names of databases and tables are in lower case.

use serde::{Deserialize, Serialize};
use sqlparser::tokenizer::{Location, Span};
use tideload_base::{DatabaseName, Properties, TableName};
use tideload_formats::encode::DelimitedText;
use tideload_routing::Transform;

use crate::expr::Expression;
use crate::{Column, Doris, NamedPartition, Query, StoredAs};

#[derive(Clone, Debug)]
pub struct Located {
    pub line: u64,
    pub statement: Statement,
    pub(crate) span: Span,
}

impl Located {
    /// Its part of what [`crate::parse_text`] was given.
    pub fn text<'a>(&self, script: &'a str) -> &'a str {
        let offset = |place: Location| {
            let line: usize = script
                .split_inclusive('\n')
                .take(place.line as usize - 1)
                .map(str::len)
                .sum();
            line + script[line..]
                .chars()
                .take(place.column as usize - 1)
                .map(char::len_utf8)
                .sum::<usize>()
        };
        &script[offset(self.span.start)..offset(self.span.end)]
    }
}

#[derive(Clone, Debug)]
pub enum Statement {
    CreateCatalog {
        name: String,
        if_not_exists: bool,
        properties: Properties,
    },
    DropCatalog {
        name: String,
        if_exists: bool,
    },
    Switch(String),
    CreateDatabase {
        name: DatabaseName,
        if_not_exists: bool,
    },
    DropDatabase {
        name: DatabaseName,
        if_exists: bool,
    },
    Use(DatabaseName),
    Set(Vec<(String, String)>),
    CreateTable(Box<CreateTable>),
    AlterTable(TableName, Alteration),
    Truncate(TableName, PartitionChoice),
    DropTable {
        name: TableName,
        if_exists: bool,
    },
    Load(Load),
    /// Holds the SHOW LOAD that lists the jobs.
    CancelLoad(Query),
    CleanLabel {
        label: Option<String>,
        database: Option<DatabaseName>,
    },
    Optimize(TableName),
    Vacuum {
        table: TableName,
        retain_hours: Option<u64>,
    },
    LoadData(LoadData),
    Insert(Insert),
    Select(Query),
    /// Of a load or an insert.
    ExplainShape(Box<Statement>),
    /// Runs it too.
    ExplainAnalyze(Box<Statement>),
    ExplainSelect(Query),
    Describe(TableName),
    DescribeFormatted(TableName),
    ShowPartitions(TableName),
    ShowCatalogs,
    /// Holds `SELECT * FROM` the function.
    DescribeFunction(Query),
    ShowDatabases {
        catalog: Option<String>,
        like: Option<String>,
    },
    ShowTables {
        database: Option<DatabaseName>,
        like: Option<String>,
    },
    ShowCreateTable(TableName),
    /// The query selects from the relation of the database's loads.
    ShowLoad(Query),
    ShowLoadWarnings {
        database: Option<DatabaseName>,
        of: WarningsOf,
        limit: Option<usize>,
    },
    Transaction(Transaction),
    Client(ClientStatement),
}

/// Every statement commits by itself, so these only mark what a client takes to be one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transaction {
    Begin,
    Commit,
    Rollback,
}

/// Those that only the server can answer.
#[derive(Clone, Copy, Debug)]
pub enum ClientStatement {
    Kill { connection: u32, is_query: bool },
    ShowWarnings,
    ShowProcesslist,
}

#[derive(Clone, Debug)]
pub enum WarningsOf {
    Label(String),
    Job(i64),
    Url(String),
}

#[derive(Clone, Debug, Default)]
pub struct CreateTable {
    pub name: TableName,
    pub if_not_exists: bool,
    pub columns: Vec<Column>,
    pub partitioning: Vec<(String, Transform)>,
    pub order: Vec<OrderKey>,
    pub doris: Option<DorisClauses>,
    pub hive: Option<HiveClauses>,
    pub comment: Option<String>,
    pub properties: Properties,
    /// Clauses that were accepted and mean nothing here.
    pub without_effect: Vec<String>,
    pub query: Option<Query>,
}

#[derive(Clone, Debug)]
pub struct OrderKey {
    pub field: (String, Transform),
    pub is_descending: bool,
    pub are_nulls_first: bool,
}

#[derive(Clone, Debug, Default)]
pub struct DorisClauses {
    /// Whether ENGINE says so.
    pub is_olap: bool,
    /// With names as they were written, and no partition declared yet.
    pub definition: Doris,
    pub declared: Vec<DeclaredPartition>,
}

#[derive(Clone, Debug)]
pub struct DeclaredPartition {
    pub partition: NamedPartition,
    /// LESS THAN: it starts where the range below it ends.
    pub follows_previous: bool,
    pub if_not_exists: bool,
}

#[derive(Clone, Debug, Default)]
pub struct HiveClauses {
    pub is_external: bool,
    /// ENGINE=hive, where the partition columns are in the column list.
    pub is_doris_style: bool,
    pub partition_columns: Vec<Column>,
    pub clustering: Option<Clustering>,
    pub text: DelimitedText,
    pub stored_as: Option<StoredAs>,
}

#[derive(Clone, Debug)]
pub struct Clustering {
    pub columns: Vec<String>,
    pub buckets: u32,
}

/// Names of partitions, or Hive's partition columns with or without a value.
pub type PartitionChoice = Vec<(String, Option<String>)>;

#[derive(Clone, Debug)]
pub enum Alteration {
    AddPartitions(Vec<DeclaredPartition>),
    DropPartitions {
        choice: PartitionChoice,
        if_exists: bool,
    },
}

/// Hive's LOAD DATA.
#[derive(Clone, Debug)]
pub struct LoadData {
    pub is_local: bool,
    pub path: String,
    pub is_overwrite: bool,
    pub table: TableName,
    pub partitions: PartitionChoice,
}

/// What the rows of a source do to those with the same keys.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Action {
    #[default]
    Append,
    /// Sums are subtracted.
    Negative,
    Delete,
    /// Rows for which this holds are deletes.
    Merge(Expression),
}

#[derive(Clone, Debug)]
pub struct Load {
    pub database: Option<DatabaseName>,
    pub label: String,
    pub sources: Vec<DataInfile>,
    /// The properties of the WITH clause.
    pub store: Properties,
    pub properties: Properties,
    pub comment: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct DataInfile {
    pub action: Action,
    pub partitions: PartitionChoice,
    /// The field that gives the sequence.
    pub order_by: Option<String>,
    pub patterns: Vec<String>,
    pub table: TableName,
    pub fields: Option<Vec<String>>,
    pub path_keys: Vec<String>,
    pub assignments: Vec<(String, Expression)>,
    pub preceding_filter: Option<Expression>,
    pub filter: Option<Expression>,
    /// The separators, format and compression are here too, under the names that table functions use.
    pub properties: Properties,
}

#[derive(Clone, Debug)]
pub struct Insert {
    pub is_overwrite: bool,
    pub partitions: PartitionChoice,
    /// `PARTITION(*)`, with which Doris too replaces only the partitions that get rows.
    pub detects_partitions: bool,
    pub table: TableName,
    pub label: Option<String>,
    pub columns: Option<Vec<String>>,
    pub rows: InsertRows,
}

#[derive(Clone, Debug)]
pub enum InsertRows {
    Values(Vec<Vec<InsertValue>>),
    Query(Query),
}

#[derive(Clone, Debug)]
pub enum InsertValue {
    Default,
    Null,
    /// A string or a number, which its column converts as it would a field of a text file.
    Literal(String),
    Computed(Expression),
}

impl InsertValue {
    pub fn sql(&self) -> String {
        match self {
            Self::Default => "DEFAULT".to_owned(),
            Self::Null => "NULL".to_owned(),
            Self::Literal(text) => crate::quote_text(text),
            Self::Computed(expression) => expression.sql().to_owned(),
        }
    }
}

impl Action {
    pub fn condition(&self) -> Option<&Expression> {
        if let Self::Merge(condition) = self {
            Some(condition)
        } else {
            None
        }
    }
}
