//! MySQL's `information_schema`, for the databases of one catalog that the user may see.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema};
use tideload_base::{ColumnType, DatabaseName, Error, Result, TableName};
use tideload_planner::{Column, Table};

use crate::context::Context;

const NAME: &str = "information_schema";
pub(crate) const CHARACTER_SET: &str = "utf8mb4";
pub(crate) const COLLATION: &str = "utf8mb4_bin";

/// Tools ask for these, and Tideload has nothing to put in them. A column with `#` holds numbers.
const EMPTY_TABLES: &[(&str, &str)] = &[
    (
        "key_column_usage",
        "CONSTRAINT_CATALOG CONSTRAINT_SCHEMA CONSTRAINT_NAME TABLE_CATALOG TABLE_SCHEMA TABLE_NAME COLUMN_NAME \
        #ORDINAL_POSITION REFERENCED_TABLE_SCHEMA REFERENCED_TABLE_NAME REFERENCED_COLUMN_NAME",
    ),
    (
        "referential_constraints",
        "CONSTRAINT_CATALOG CONSTRAINT_SCHEMA CONSTRAINT_NAME UNIQUE_CONSTRAINT_NAME UPDATE_RULE DELETE_RULE \
        TABLE_NAME REFERENCED_TABLE_NAME",
    ),
    (
        "routines",
        "SPECIFIC_NAME ROUTINE_CATALOG ROUTINE_SCHEMA ROUTINE_NAME ROUTINE_TYPE ROUTINE_COMMENT",
    ),
    (
        "statistics",
        "TABLE_CATALOG TABLE_SCHEMA TABLE_NAME #NON_UNIQUE INDEX_SCHEMA INDEX_NAME #SEQ_IN_INDEX COLUMN_NAME COLLATION \
        #CARDINALITY INDEX_TYPE",
    ),
    (
        "table_constraints",
        "CONSTRAINT_CATALOG CONSTRAINT_SCHEMA CONSTRAINT_NAME TABLE_SCHEMA TABLE_NAME CONSTRAINT_TYPE",
    ),
    (
        "views",
        "TABLE_CATALOG TABLE_SCHEMA TABLE_NAME VIEW_DEFINITION",
    ),
];

/// Returns whether a table is one of `information_schema`. A real database of that name comes first.
pub(crate) fn is_information_schema(name: &TableName, context: &Context) -> Result<bool> {
    let database = context.database.complete(name.database.as_ref());
    if database.name != NAME {
        return Ok(false);
    }
    if !context.rights.sees(&database) {
        return Ok(true);
    }
    Ok(!context
        .catalog(&database)?
        .databases()?
        .contains(&database.name))
}

/// Makes a column of text that holds `value` of each row. `None` becomes NULL.
pub(crate) fn texts<T>(rows: &[T], value: impl Fn(&T) -> Option<String>) -> ArrayRef {
    Arc::new(rows.iter().map(value).collect::<StringArray>())
}

fn numbers<T>(rows: &[T], value: impl Fn(&T) -> Option<i64>) -> ArrayRef {
    Arc::new(rows.iter().map(value).collect::<Int64Array>())
}

fn constant<T>(rows: &[T], text: &str) -> ArrayRef {
    texts(rows, |_| Some(text.to_owned()))
}

/// Returns the databases that the user may see, in the catalog of `within`.
pub(crate) fn visible_databases(
    within: &DatabaseName,
    context: &Context,
) -> Result<Vec<DatabaseName>> {
    let mut databases = Vec::new();
    if context
        .rights
        .sees_catalog(within.catalog.as_deref().unwrap_or_default())
    {
        for name in context.catalog(within)?.databases()? {
            databases.push(DatabaseName {
                catalog: within.catalog.clone(),
                name,
            });
        }
    }
    databases.retain(|database| context.rights.sees(database));
    Ok(databases)
}

fn visible_tables(within: &DatabaseName, context: &Context) -> Result<Vec<TableName>> {
    let mut names = Vec::new();
    for database in visible_databases(within, context)? {
        for table in context.catalog(&database)?.tables(&database.name)? {
            names.push(TableName {
                database: Some(database.clone()),
                table,
            });
        }
    }
    Ok(names)
}

/// Returns the rows of one of its tables.
pub(super) fn rows(
    name: &TableName,
    context: &Context,
    notes: &mut Vec<String>,
) -> Result<RecordBatch> {
    let within = context.database.complete(name.database.as_ref());
    let catalog = within.catalog.as_deref().unwrap_or_default();
    match name.table.as_str() {
        "schemata" => schemata(catalog, &visible_databases(&within, context)?),
        "tables" => tables(catalog, &visible_tables(&within, context)?),
        "columns" => {
            let mut definitions = Vec::new();
            for table in visible_tables(&within, context)? {
                context.interruption.check()?;
                match context.definition(&table) {
                    Ok(definition) => definitions.push(definition),
                    Err(error) => notes.push(format!("{table} is left out: {error}")),
                }
            }
            columns(catalog, &definitions)
        }
        other => empty_table(other),
    }
}

fn empty_table(name: &str) -> Result<RecordBatch> {
    let Some((_, columns)) = EMPTY_TABLES.iter().find(|(known, _)| *known == name) else {
        let message =
            format!("table {NAME}.{name} does not exist. There are schemata, tables and columns");
        return Err(Error::new(tideload_base::ErrorKind::MissingTable, message));
    };
    let field = |column: &str| match column.strip_prefix('#') {
        Some(name) => Field::new(name, DataType::Int64, true),
        None => Field::new(column, DataType::Utf8, true),
    };
    let fields: Vec<Field> = columns.split_whitespace().map(field).collect();
    Ok(RecordBatch::new_empty(Schema::new(fields).into()))
}

fn schemata(catalog: &str, rows: &[DatabaseName]) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter([
        ("CATALOG_NAME", constant(rows, catalog)),
        ("SCHEMA_NAME", texts(rows, |row| Some(row.name.clone()))),
        ("DEFAULT_CHARACTER_SET_NAME", constant(rows, CHARACTER_SET)),
        ("DEFAULT_COLLATION_NAME", constant(rows, COLLATION)),
        ("SQL_PATH", texts(rows, |_| None)),
    ])?)
}

/// It opens no table, so that it is quick in a large catalog. What only a table knows is NULL.
fn tables(catalog: &str, rows: &[TableName]) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter([
        ("TABLE_CATALOG", constant(rows, catalog)),
        (
            "TABLE_SCHEMA",
            texts(rows, |row| Some(row.database().name.clone())),
        ),
        ("TABLE_NAME", texts(rows, |row| Some(row.table.clone()))),
        ("TABLE_TYPE", constant(rows, "BASE TABLE")),
        ("ENGINE", constant(rows, "Tideload")),
        ("TABLE_ROWS", numbers(rows, |_| None)),
        ("DATA_LENGTH", numbers(rows, |_| None)),
        ("CREATE_TIME", texts(rows, |_| None)),
        ("UPDATE_TIME", texts(rows, |_| None)),
        ("TABLE_COLLATION", constant(rows, COLLATION)),
        ("TABLE_COMMENT", texts(rows, |_| None)),
    ])?)
}

/// A column, with what MySQL says of one.
pub(crate) struct ColumnFacts<'a> {
    table: &'a Table,
    pub column: &'a Column,
    /// It counts from 1.
    position: i64,
}

impl<'a> ColumnFacts<'a> {
    pub(crate) fn all_of(table: &'a Table) -> impl Iterator<Item = Self> {
        let visible = table.visible().zip(1..);
        visible.map(move |(index, position)| Self {
            table,
            column: &table.columns[index],
            position,
        })
    }

    pub(crate) fn column_type(&self) -> String {
        self.column.kind.mysql_name()
    }

    fn data_type(&self) -> Option<String> {
        self.column_type()
            .split(['(', ' '])
            .next()
            .map(str::to_owned)
    }

    pub(crate) fn is_nullable(&self) -> String {
        if self.column.is_nullable { "YES" } else { "NO" }.to_owned()
    }

    pub(crate) fn key(&self) -> String {
        let is_key = self
            .table
            .keyed()
            .is_some_and(|keyed| keyed.keys.contains(&self.column.name));
        if is_key { "UNI" } else { "" }.to_owned()
    }

    pub(crate) fn collation(&self) -> Option<String> {
        (self.column.kind.arrow_type() == DataType::Utf8).then(|| COLLATION.to_owned())
    }

    fn length(&self) -> Option<i64> {
        match self.column.kind {
            ColumnType::Char(bytes) | ColumnType::Varchar(bytes) | ColumnType::Fixed(bytes) => {
                Some(bytes.into())
            }
            ColumnType::Uuid => Some(36),
            ColumnType::String | ColumnType::Binary | ColumnType::Json => Some(i32::MAX.into()),
            _ => None,
        }
    }

    /// Returns the precision and the scale of a number.
    fn digits(&self) -> Option<(i64, Option<i64>)> {
        match self.column.kind {
            ColumnType::Boolean | ColumnType::TinyInt => Some((3, Some(0))),
            ColumnType::SmallInt => Some((5, Some(0))),
            ColumnType::Int => Some((10, Some(0))),
            ColumnType::BigInt => Some((19, Some(0))),
            ColumnType::LargeInt => Some((38, Some(0))),
            ColumnType::Decimal(precision, scale) => Some((precision.into(), Some(scale.into()))),
            ColumnType::Float => Some((12, None)),
            ColumnType::Double => Some((22, None)),
            _ => None,
        }
    }

    fn digits_after_second(&self) -> Option<i64> {
        match self.column.kind {
            ColumnType::DateTime(digits) => Some(digits.into()),
            ColumnType::TimestampTz | ColumnType::Time => Some(6),
            ColumnType::TimestampTzNanos => Some(9),
            _ => None,
        }
    }
}

fn columns(catalog: &str, tables: &[Table]) -> Result<RecordBatch> {
    let rows: Vec<ColumnFacts> = tables.iter().flat_map(ColumnFacts::all_of).collect();
    let rows = &rows[..];
    Ok(RecordBatch::try_from_iter([
        ("TABLE_CATALOG", constant(rows, catalog)),
        (
            "TABLE_SCHEMA",
            texts(rows, |row| Some(row.table.name.database().name.clone())),
        ),
        (
            "TABLE_NAME",
            texts(rows, |row| Some(row.table.name.table.clone())),
        ),
        (
            "COLUMN_NAME",
            texts(rows, |row| Some(row.column.name.clone())),
        ),
        ("ORDINAL_POSITION", numbers(rows, |row| Some(row.position))),
        (
            "COLUMN_DEFAULT",
            texts(rows, |row| row.column.default_text()),
        ),
        ("IS_NULLABLE", texts(rows, |row| Some(row.is_nullable()))),
        ("DATA_TYPE", texts(rows, ColumnFacts::data_type)),
        (
            "CHARACTER_MAXIMUM_LENGTH",
            numbers(rows, ColumnFacts::length),
        ),
        ("CHARACTER_OCTET_LENGTH", numbers(rows, ColumnFacts::length)),
        (
            "NUMERIC_PRECISION",
            numbers(rows, |row| Some(row.digits()?.0)),
        ),
        ("NUMERIC_SCALE", numbers(rows, |row| row.digits()?.1)),
        (
            "DATETIME_PRECISION",
            numbers(rows, ColumnFacts::digits_after_second),
        ),
        (
            "CHARACTER_SET_NAME",
            texts(rows, |row| {
                row.collation().and(Some(CHARACTER_SET.to_owned()))
            }),
        ),
        ("COLLATION_NAME", texts(rows, ColumnFacts::collation)),
        ("COLUMN_TYPE", texts(rows, |row| Some(row.column_type()))),
        ("COLUMN_KEY", texts(rows, |row| Some(row.key()))),
        ("EXTRA", constant(rows, "")),
        ("PRIVILEGES", constant(rows, "")),
        (
            "COLUMN_COMMENT",
            texts(rows, |row| {
                Some(row.column.comment.clone().unwrap_or_default())
            }),
        ),
    ])?)
}
