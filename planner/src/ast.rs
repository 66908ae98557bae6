//! Statements as they were written. Names of databases and tables are in lower case.

use serde::{Deserialize, Serialize};
use sqlparser::tokenizer::{Location, Span};
use tideload_base::{ColumnType, DatabaseName, Properties, TableName};
use tideload_formats::encode::DelimitedText;
use tideload_routing::Transform;

pub use crate::accounts::{AccountStatement, Password, Privilege, Scope};
use crate::expr::Expression;
use crate::syntax::quote_text;
use crate::{Aggregate, Column, Doris, NamedPartition, Query, StoredAs};

/// Holds a statement with its place in the script.
#[derive(Clone, Debug)]
pub struct Located {
    /// The statement starts on this line, which counts from 1.
    pub line: u64,
    /// This is the parsed statement.
    pub statement: Statement,
    pub(crate) span: Span,
}

impl Located {
    /// Returns the statement's own text, out of the `script` that [`crate::parse_text`] was given.
    pub fn text<'a>(&self, script: &'a str) -> &'a str {
        let start = byte_offset(script, self.span.start);
        let end = byte_offset(script, self.span.end);
        &script[start..end]
    }
}

/// Finds a place whose line and column count from 1, and whose column counts characters.
fn byte_offset(script: &str, place: Location) -> usize {
    let lines_before = script.split_inclusive('\n').take(place.line as usize - 1);
    let line_start: usize = lines_before.map(str::len).sum();
    let chars_before = script[line_start..].chars().take(place.column as usize - 1);
    line_start + chars_before.map(char::len_utf8).sum::<usize>()
}

/// Holds one parsed statement.
#[derive(Clone, Debug)]
pub enum Statement {
    /// `CREATE CATALOG` attaches an external catalog.
    CreateCatalog {
        /// The catalog gets this name.
        name: String,
        /// Whether it is no error that the catalog exists.
        if_not_exists: bool,
        /// These say what kind of catalog it is, and how to reach it.
        properties: Properties,
    },
    /// `DROP CATALOG` detaches an external catalog.
    DropCatalog {
        /// This is the catalog's name.
        name: String,
        /// Whether it is no error that the catalog is missing.
        if_exists: bool,
    },
    /// `SWITCH` makes the named catalog the current one.
    Switch(String),
    /// `CREATE DATABASE` makes an empty database.
    CreateDatabase {
        /// The database gets this name.
        name: DatabaseName,
        /// Whether it is no error that the database exists.
        if_not_exists: bool,
        /// These are Doris's properties, which mean nothing here.
        properties: Properties,
    },
    /// `DROP DATABASE` removes a database.
    DropDatabase {
        /// This is the database's name.
        name: DatabaseName,
        /// Whether it is no error that the database is missing.
        if_exists: bool,
    },
    /// `USE` makes the named database the current one.
    Use(DatabaseName),
    /// `SET` gives values to settings. Each pair is a name and its value.
    Set(Vec<(String, Assigned)>),
    /// `CREATE INDEX` is accepted from clients that send it, and does nothing to this table.
    CreateIndex(TableName),
    /// The statement is about the server's users.
    Account(AccountStatement),
    /// `CREATE TABLE` makes a table, and may fill it from a query.
    CreateTable(Box<CreateTable>),
    /// `ALTER TABLE` changes what a table is, or goes back in its history.
    AlterTable(TableName, Alteration),
    /// `TRUNCATE` empties the chosen partitions, or the whole table if none are chosen.
    Truncate(TableName, PartitionChoice),
    /// `DROP TABLE` removes a table.
    DropTable {
        /// This is the table's name.
        name: TableName,
        /// Whether it is no error that the table is missing.
        if_exists: bool,
    },
    /// `LOAD LABEL` loads files into tables.
    Load(Load),
    /// `CANCEL LOAD` stops jobs. The query is the SHOW LOAD that lists them.
    CancelLoad(Query),
    /// `CLEAN LABEL` forgets the labels of loads that have ended.
    CleanLabel {
        /// Only this label is forgotten, if one is given.
        label: Option<WrittenLabel>,
        /// The labels are those of this database, or else of the current one.
        database: Option<DatabaseName>,
    },
    /// `UNDO LOAD` takes out what a label has added.
    UndoLoad {
        /// This is the label.
        label: String,
        /// The label is of this database, or else of the current one.
        database: Option<DatabaseName>,
    },
    /// `DELETE` removes the rows of a table that meet a condition.
    Delete(TableName, Expression),
    /// `CREATE JOB` has the server load files as they arrive.
    CreateJob(Box<CreateJob>),
    /// `PAUSE JOB`, `RESUME JOB` or `DROP JOB` acts on the job of this name.
    ControlJob(String, JobControl),
    /// `OPTIMIZE` rewrites a table's files into fewer.
    Optimize(TableName),
    /// `VACUUM` deletes old snapshots, and the files that a table no longer needs.
    Vacuum {
        /// This is the table's name.
        table: TableName,
        /// This is the period of the RETAIN clause, in hours.
        retain_hours: Option<u64>,
    },
    /// Hive's `LOAD DATA` loads the files at one path.
    LoadData(LoadData),
    /// MySQL's `LOAD DATA INFILE` loads one file.
    LoadInfile(Box<LoadInfile>),
    /// `INSERT` writes literal rows, or the rows of a query.
    Insert(Insert),
    /// A query returns rows.
    Select(Query),
    /// `EXPLAIN SHAPE PLAN` shows the operators of a load or an insert, without running it.
    ExplainShape(Box<Statement>),
    /// `EXPLAIN` shows its files, columns and partitioning too.
    Explain(Box<Statement>),
    /// `EXPLAIN ANALYZE` runs a load or an insert, and shows what it measured.
    ExplainAnalyze(Box<Statement>),
    /// `EXPLAIN` shows the plan of a query.
    ExplainSelect(Query),
    /// `DESCRIBE` lists a table's columns.
    Describe(TableName),
    /// `DESCRIBE FORMATTED` shows how a table is stored too.
    DescribeFormatted(TableName),
    /// `SHOW PARTITIONS` lists a table's partitions.
    ShowPartitions(TableName),
    /// `SHOW CATALOGS` lists the catalogs.
    ShowCatalogs,
    /// `DESCRIBE FUNCTION` lists the columns of a table function. The query is `SELECT * FROM` that
    /// function.
    DescribeFunction(Query),
    /// `SHOW DATABASES` lists databases.
    ShowDatabases {
        /// They are those of this catalog, or else of the current one.
        catalog: Option<String>,
        /// Only names that match this pattern are listed.
        like: Option<String>,
    },
    /// `SHOW TABLES` lists tables.
    ShowTables {
        /// They are those of this database, or else of the current one.
        database: Option<DatabaseName>,
        /// Only names that match this pattern are listed.
        like: Option<String>,
    },
    /// `SHOW FULL COLUMNS` lists a table's columns as MySQL does.
    ShowFullColumns {
        /// This is the table's name.
        table: TableName,
        /// Only names that match this pattern are listed.
        like: Option<String>,
    },
    /// `SHOW CREATE TABLE` prints the statement that would make a table.
    ShowCreateTable(TableName),
    /// `SHOW LOAD` lists jobs. The query selects from the relation of the database's loads.
    ShowLoad(Query),
    /// `SHOW LOAD WARNINGS` lists the bad rows of a load.
    ShowLoadWarnings {
        /// The load belongs to this database, or else to the current one.
        database: Option<DatabaseName>,
        /// This says which load is meant.
        of: WarningsOf,
        /// At most this many rows are listed.
        limit: Option<usize>,
    },
    /// The statement begins or ends a client's transaction.
    Transaction(Transaction),
    /// The statement is about the server's connections.
    Client(ClientStatement),
}

/// Holds the value of one item of SET.
#[derive(Clone, Debug)]
pub enum Assigned {
    /// The value is written out.
    Text(String),
    /// This query computes it. Drivers add to `sql_mode` in this way.
    Computed(Query),
}

/// Holds MySQL's LOAD DATA INFILE.
#[derive(Clone, Debug)]
pub struct LoadInfile {
    /// Whether the file is the client's.
    pub is_local: bool,
    /// This is what ESCAPED BY says, if the statement has that clause.
    pub(crate) escapes: Option<crate::Backslashes>,
    /// This is the same load as LOAD LABEL would say it, but for its escapes. Without a label, that
    /// is empty.
    pub load: Load,
}

impl LoadInfile {
    /// Returns the load with MySQL's rules for escapes and NULL. `usual` holds without ESCAPED BY.
    pub fn with_escapes(&self, usual: crate::Backslashes) -> Load {
        let mut load = self.load.clone();
        let properties = &mut load.sources[0].properties;
        let mut nulls = Vec::new();
        if self.escapes.unwrap_or(usual) == crate::Backslashes::Escape {
            properties
                .0
                .insert("dialect".to_owned(), "mysql".to_owned());
            nulls.push("\\N");
        }
        if properties.get("enclose").is_some() {
            nulls.push("NULL");
        }
        // No text is NULL then, which is said by one that no field can hold.
        if nulls.is_empty() {
            nulls.push(
                self.load.sources[0]
                    .properties
                    .get("line_delimiter")
                    .unwrap_or("\n"),
            );
        }
        properties.0.insert(
            "null_format".to_owned(),
            serde_json::json!(nulls).to_string(),
        );
        load
    }
}

/// Holds a label as a statement spells it.
#[derive(Clone, Debug)]
pub struct WrittenLabel {
    /// This is the database that was written before the label.
    pub database: Option<DatabaseName>,
    /// This is the label itself, in the case in which it was written.
    pub name: String,
    /// If the database and the label share their quotes, this is all that is between those. It is
    /// the label, dots and all, unless there is such a database.
    pub undivided: Option<String>,
}

/// Holds Doris's `CREATE JOB ... ON STREAMING`.
#[derive(Clone, Debug)]
pub struct CreateJob {
    /// The job gets this name. It is the label too, unless the statement has one.
    pub name: String,
    /// These are the job's properties, and the settings that it runs with.
    pub properties: Properties,
    /// This is the text of the COMMENT clause.
    pub comment: Option<String>,
    /// This is the INSERT or the LOAD LABEL that the job repeats.
    pub statement: Statement,
}

/// Says what is done to a streaming job.
#[derive(Clone, Copy, Debug)]
pub enum JobControl {
    /// The job stops until it is resumed.
    Pause,
    /// A paused job goes on.
    Resume,
    /// The job stops for good.
    Drop {
        /// Whether it is no error that the job is missing.
        if_exists: bool,
    },
}

/// Marks what a client takes to be a transaction. Every statement commits by itself all the same.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transaction {
    /// The client sent `BEGIN` or `START TRANSACTION`.
    Begin,
    /// The client sent `START TRANSACTION READ ONLY`.
    BeginReadOnly,
    /// The client sent `SET TRANSACTION READ ONLY`, which holds for its next transaction.
    NextIsReadOnly,
    /// The client sent `COMMIT`.
    Commit,
    /// The client sent `ROLLBACK`.
    Rollback,
}

/// Holds a statement that only the server can answer.
#[derive(Clone, Copy, Debug)]
pub enum ClientStatement {
    /// `KILL` ends a connection, or the statement that it runs.
    Kill {
        /// This is the connection's id.
        connection: u32,
        /// Whether only the running statement ends, as with `KILL QUERY`.
        is_query: bool,
    },
    /// `SHOW WARNINGS` lists the warnings of the last statement.
    ShowWarnings,
    /// `SHOW PROCESSLIST` lists the connections.
    ShowProcesslist,
}

/// Says which load SHOW LOAD WARNINGS is about.
#[derive(Clone, Debug)]
pub enum WarningsOf {
    /// It is the load with this label.
    Label(String),
    /// It is the load with this job id.
    Job(i64),
    /// It is the load whose bad rows are at this URL.
    Url(String),
}

/// Holds a CREATE TABLE statement, which has not been checked yet.
#[derive(Clone, Debug, Default)]
pub struct CreateTable {
    /// The table gets this name.
    pub name: TableName,
    /// Whether it is no error that the table exists.
    pub if_not_exists: bool,
    /// These are the declared columns. There are none if they come from a query.
    pub columns: Vec<Column>,
    /// These are Iceberg's partition fields.
    pub partitioning: Vec<TransformedColumn>,
    /// The rows of each file are sorted by these keys.
    pub order: Vec<OrderKey>,
    /// These are Doris's clauses, if there were any.
    pub doris: Option<DorisClauses>,
    /// These are Hive's clauses, if there were any.
    pub hive: Option<HiveClauses>,
    /// This is the text of the COMMENT clause.
    pub comment: Option<String>,
    /// These are the table's properties. The LOCATION clause is among them, as `location`.
    pub properties: Properties,
    /// These clauses were accepted, and mean nothing here.
    pub without_effect: Vec<String>,
    /// This is the query of `AS SELECT`.
    pub query: Option<Query>,
}

/// Names a column with the transform that is applied to it, as in `month(shipped)`.
#[derive(Clone, Debug)]
pub struct TransformedColumn {
    /// This is the column's name, as it was written.
    pub column: String,
    /// This is `Identity` for a bare column.
    pub transform: Transform,
}

/// Holds one key of ORDER BY or SORTED BY.
#[derive(Clone, Debug)]
pub struct OrderKey {
    /// Rows are compared by this column, after its transform.
    pub field: TransformedColumn,
    /// Whether greater values come first.
    pub is_descending: bool,
    /// Whether NULLs come before all values.
    pub are_nulls_first: bool,
}

/// Holds the clauses of CREATE TABLE that make a Doris table.
#[derive(Clone, Debug, Default)]
pub struct DorisClauses {
    /// Whether the statement says `ENGINE=OLAP`.
    pub is_olap: bool,
    /// This is the definition, with names as they were written and no partition declared yet.
    pub definition: Doris,
    /// These are the partitions that the statement declares.
    pub declared: Vec<DeclaredPartition>,
}

/// Holds a named partition as a statement declares it.
#[derive(Clone, Debug)]
pub struct DeclaredPartition {
    /// This has the partition's name and its values.
    pub partition: NamedPartition,
    /// Whether it was declared with LESS THAN, and so starts where the range below it ends.
    pub follows_previous: bool,
    /// Whether it is skipped if a partition of its name exists.
    pub if_not_exists: bool,
}

/// Holds the clauses of CREATE TABLE that make a Hive table.
#[derive(Clone, Debug, Default)]
pub struct HiveClauses {
    /// Whether the table is EXTERNAL.
    pub is_external: bool,
    /// Whether the statement says `ENGINE=hive`, with which the partition columns are in the column
    /// list.
    pub is_doris_style: bool,
    /// These are the columns that PARTITIONED BY declares.
    pub partition_columns: Vec<Column>,
    /// This is the CLUSTERED BY clause.
    pub clustering: Option<Clustering>,
    /// This is what ROW FORMAT DELIMITED says.
    pub text: DelimitedText,
    /// This is the format that STORED AS names.
    pub stored_as: Option<StoredAs>,
}

/// Holds Hive's `CLUSTERED BY (columns) INTO n BUCKETS`.
#[derive(Clone, Debug)]
pub struct Clustering {
    /// The columns with these names are hashed.
    pub columns: Vec<String>,
    /// This is the number of buckets.
    pub buckets: u32,
}

/// Holds the items of a PARTITION clause. Each is the name of a partition, or a partition column
/// with or without a value. The serialised form goes into stored digests.
pub type PartitionChoice = Vec<(String, Option<String>)>;

/// Says what ALTER TABLE changes.
#[derive(Clone, Debug)]
pub enum Alteration {
    /// These named partitions are added.
    AddPartitions(Vec<DeclaredPartition>),
    /// Partitions are dropped, with their rows.
    DropPartitions {
        /// This says which partitions.
        choice: PartitionChoice,
        /// Whether it is no error that they are missing.
        if_exists: bool,
    },
    /// The table gets these properties.
    SetProperties(Properties),
    /// The table loses the properties of these names.
    UnsetProperties(Vec<String>),
    /// Columns and partition keys change, in this order and in one commit.
    Reshape(Vec<ShapeChange>),
    /// The table gets another name.
    Rename(TableName),
    /// The table goes back to the snapshot with this id.
    RollBack(i64),
}

/// Holds one change to the columns or the partition keys of a table.
#[derive(Clone, Debug)]
pub enum ShapeChange {
    /// A column is added.
    AddColumn {
        /// This is the new column.
        declared: DeclaredColumn,
        /// Whether it is no error that the column exists.
        if_not_exists: bool,
    },
    /// A column is dropped.
    DropColumn {
        /// This is the column's name.
        name: String,
        /// Whether it is no error that the column is missing.
        if_exists: bool,
    },
    /// The column of the first name gets the second.
    RenameColumn(String, String),
    /// The column of this name is declared anew.
    ModifyColumn(DeclaredColumn),
    /// The column of this name gets another type, and keeps all else.
    SetType(String, ColumnType),
    /// The column of this name gets this comment.
    SetComment(String, String),
    /// New files are partitioned by this field too.
    AddPartitionKey(TransformedColumn),
    /// New files are no longer partitioned by this field.
    DropPartitionKey(TransformedColumn),
}

/// Holds a column as ALTER TABLE declares it.
#[derive(Clone, Debug)]
pub struct DeclaredColumn {
    /// This has the column's name, type, default and comment.
    pub column: Column,
    /// An AGGREGATE KEY table combines the column's values in this way.
    pub aggregate: Option<Aggregate>,
    /// This is the place that the statement gives the column, if it gives one.
    pub place: Option<ColumnPlace>,
}

/// Says where a column stands among the others.
#[derive(Clone, Debug)]
pub enum ColumnPlace {
    /// It comes before all.
    First,
    /// It follows the column of this name.
    After(String),
}

/// Holds Hive's LOAD DATA statement.
#[derive(Clone, Debug)]
pub struct LoadData {
    /// Whether the statement says LOCAL.
    pub is_local: bool,
    /// The file or the directory at this path is loaded.
    pub path: String,
    /// Whether the new rows replace old ones.
    pub is_overwrite: bool,
    /// The rows go to this table.
    pub table: TableName,
    /// This is the PARTITION clause.
    pub partitions: PartitionChoice,
}

/// Says what the rows of a source do to those with the same keys. The `Debug` form goes into stored
/// digests.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Action {
    /// The rows are added, as the table's key model says.
    #[default]
    Append,
    /// The rows are subtracted from the sums.
    Negative,
    /// The rows delete those with their keys.
    Delete,
    /// Rows for which this condition holds are deletes, and the others are added.
    Merge(Expression),
}

/// Holds Doris's LOAD LABEL statement.
#[derive(Clone, Debug)]
pub struct Load {
    /// This names the load, so that it runs only once.
    pub label: WrittenLabel,
    /// These are the DATA INFILE clauses.
    pub sources: Vec<DataInfile>,
    /// These are the properties of the WITH clause, which say how to reach the files.
    pub store: Properties,
    /// These are settings for this load alone.
    pub properties: Properties,
    /// This is the text of the COMMENT clause.
    pub comment: Option<String>,
}

/// Holds one DATA INFILE clause: some files, and how their fields become a table's columns.
#[derive(Clone, Debug, Default)]
pub struct DataInfile {
    /// Says what the rows do to those with the same keys.
    pub action: Action,
    /// This is the PARTITION clause.
    pub partitions: PartitionChoice,
    /// This field gives each row's sequence.
    pub order_by: Option<String>,
    /// These are the paths of the files, which may have wildcards.
    pub patterns: Vec<String>,
    /// The rows go to this table.
    pub table: TableName,
    /// These name the fields of the files. With `None`, the fields are the table's columns.
    pub fields: Option<Vec<String>>,
    /// These are the names of COLUMNS FROM PATH, whose values are in each file's path.
    pub path_keys: Vec<String>,
    /// These are the items of SET, each a name and the expression that computes it.
    pub assignments: Vec<(String, Expression)>,
    /// This condition picks rows by their fields, before SET.
    pub preceding_filter: Option<Expression>,
    /// This condition of WHERE picks rows after SET.
    pub filter: Option<Expression>,
    /// These are the clause's properties. The separators, format and compression are here too,
    /// under the names that table functions use.
    pub properties: Properties,
}

/// Holds an INSERT statement.
#[derive(Clone, Debug)]
pub struct Insert {
    /// Whether the new rows replace old ones.
    pub is_overwrite: bool,
    /// This is the PARTITION clause.
    pub partitions: PartitionChoice,
    /// Whether the statement says `PARTITION(*)`, with which Doris too replaces only the partitions
    /// that get rows.
    pub detects_partitions: bool,
    /// The rows go to this table.
    pub table: TableName,
    /// This is the label of WITH LABEL.
    pub label: Option<String>,
    /// The rows give values for these columns, or with `None` for all.
    pub columns: Option<Vec<String>>,
    /// This says where the rows come from.
    pub rows: InsertRows,
}

/// Says where the rows of an insert come from.
#[derive(Clone, Debug)]
pub enum InsertRows {
    /// The rows are written out after VALUES.
    Values(Vec<Vec<InsertValue>>),
    /// This query computes the rows.
    Query(Query),
}

/// Holds one value of INSERT ... VALUES.
#[derive(Clone, Debug)]
pub enum InsertValue {
    /// The column gets its default.
    Default,
    /// The column gets NULL.
    Null,
    /// The value is a string or a number, which its column converts as it would a field of a text
    /// file.
    Literal(String),
    /// This expression computes the value.
    Computed(Expression),
}

impl InsertValue {
    /// Returns the value as SQL. The text goes into stored digests.
    pub fn sql(&self) -> String {
        match self {
            Self::Default => "DEFAULT".to_owned(),
            Self::Null => "NULL".to_owned(),
            Self::Literal(text) => quote_text(text),
            Self::Computed(expression) => expression.sql().to_owned(),
        }
    }
}

impl Action {
    /// Returns the DELETE ON condition of a merge.
    pub fn condition(&self) -> Option<&Expression> {
        if let Self::Merge(condition) = self {
            Some(condition)
        } else {
            None
        }
    }
}
