//! Statements as they were written. Names of databases and tables are in lower case.

use std::fmt;

use serde::{Deserialize, Serialize};
use tideload_routing::Transform;

use crate::expr::Expression;
use crate::{Column, Properties, Query};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TableName {
    pub database: Option<String>,
    pub table: String,
}

impl TableName {
    /// From text such as `database.table`.
    pub fn from_dotted(text: &str) -> tideload_formats::Result<Self> {
        crate::parse::parse_table_name(text)
    }

    /// Of a name that has been completed.
    pub fn database(&self) -> &str {
        self.database.as_deref().unwrap_or("default")
    }

    pub fn in_database(&self, current: &str) -> Self {
        Self { database: Some(self.database.clone().unwrap_or_else(|| current.to_owned())), table: self.table.clone() }
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.database.iter().try_for_each(|database| write!(out, "{database}."))?;
        out.write_str(&self.table)
    }
}

#[derive(Clone, Debug)]
pub struct Located {
    pub line: u64,
    pub statement: Statement,
}

#[derive(Clone, Debug)]
pub enum Statement {
    CreateDatabase {
        name: String,
        if_not_exists: bool,
    },
    DropDatabase {
        name: String,
        if_exists: bool,
    },
    Use(String),
    Set(Vec<(String, String)>),
    CreateTable(CreateTable),
    DropTable {
        name: TableName,
        if_exists: bool,
    },
    Load(Load),
    Insert(Insert),
    Select(Query),
    /// Of a load or an insert.
    ExplainShape(Box<Statement>),
    ExplainSelect(Query),
    Describe(TableName),
    /// Holds `SELECT * FROM` the function.
    DescribeFunction(Query),
    ShowDatabases {
        like: Option<String>,
    },
    ShowTables {
        database: Option<String>,
        like: Option<String>,
    },
    ShowCreateTable(TableName),
    /// The query selects from the relation of the database's loads.
    ShowLoad(Query),
    ShowLoadWarnings {
        database: Option<String>,
        of: WarningsOf,
        limit: Option<usize>,
    },
}

#[derive(Clone, Debug)]
pub enum WarningsOf {
    Label(String),
    Job(i64),
    Url(String),
}

#[derive(Clone, Debug)]
pub struct CreateTable {
    pub name: TableName,
    pub if_not_exists: bool,
    pub columns: Vec<Column>,
    pub partitioning: Vec<(String, Transform)>,
    pub comment: Option<String>,
    pub properties: Properties,
    pub query: Option<Query>,
}

#[derive(Clone, Debug)]
pub struct Load {
    pub database: Option<String>,
    pub label: String,
    pub sources: Vec<DataInfile>,
    /// The properties of the WITH clause.
    pub store: Properties,
    pub properties: Properties,
    pub comment: Option<String>,
}

#[derive(Clone, Debug)]
pub struct DataInfile {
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
