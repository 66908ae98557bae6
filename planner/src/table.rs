//! A table as the planner sees it.

use serde::{Deserialize, Serialize};
use tideload_formats::{ColumnType, Error, Result};
use tideload_routing::{PartitionField, Transform};

use crate::ast::TableName;
use crate::{Properties, suggestion};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Table {
    pub name: TableName,
    pub columns: Vec<Column>,
    pub partitioning: Vec<PartitionField>,
    pub comment: Option<String>,
    pub properties: Properties,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub kind: ColumnType,
    pub is_nullable: bool,
    pub default: Option<ColumnDefault>,
    pub comment: Option<String>,
}

/// The serialised form is part of the warehouse format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ColumnDefault {
    Value(String),
    CurrentDate,
    CurrentTimestamp,
}

impl Column {
    pub fn new(name: String, kind: ColumnType) -> Self {
        Self { name, kind, is_nullable: true, default: None, comment: None }
    }
}

pub(crate) fn same_name(one: &str, other: &str) -> bool {
    one.to_lowercase() == other.to_lowercase()
}

pub fn quote_name(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

pub fn quote_text(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}

impl Table {
    pub fn position(&self, column: &str) -> Option<usize> {
        self.columns.iter().position(|own| same_name(&own.name, column))
    }

    pub fn require(&self, column: &str) -> Result<usize> {
        self.position(column).ok_or_else(|| {
            let hint = suggestion(column, self.columns.iter().map(|own| own.name.as_str()));
            Error::statement(format_args!("table {} has no column {column}{hint}", self.name))
        })
    }

    /// A partition field as CREATE TABLE spells it.
    pub fn describe_field(&self, field: &PartitionField) -> String {
        let column = quote_name(&self.columns[field.column].name);
        match field.transform {
            Transform::Identity => column,
            Transform::Bucket(buckets) => format!("bucket({buckets}, {column})"),
            Transform::Truncate(width) => format!("truncate({width}, {column})"),
            other => format!("{other}({column})"),
        }
    }

    /// A CREATE TABLE statement that makes a table like this one.
    pub fn create_statement(&self) -> String {
        let comment = |comment: &Option<String>| {
            comment.as_ref().map(|text| format!(" COMMENT {}", quote_text(text))).unwrap_or_default()
        };
        let columns = self.columns.iter().map(|column| {
            let default = match &column.default {
                None => String::new(),
                Some(ColumnDefault::Value(value)) => format!(" DEFAULT {}", quote_text(value)),
                Some(ColumnDefault::CurrentDate) => " DEFAULT CURRENT_DATE".into(),
                Some(ColumnDefault::CurrentTimestamp) => " DEFAULT CURRENT_TIMESTAMP".into(),
            };
            let null = if column.is_nullable { "" } else { " NOT NULL" };
            format!("  {} {}{null}{default}{}", quote_name(&column.name), column.kind, comment(&column.comment))
        });
        let columns = columns.collect::<Vec<_>>().join(",\n");
        let mut sql =
            format!("CREATE TABLE {} (\n{columns}\n){}", quote_name(&self.name.table), comment(&self.comment));
        if !self.partitioning.is_empty() {
            let fields: Vec<_> = self.partitioning.iter().map(|field| self.describe_field(field)).collect();
            sql += &format!("\nPARTITION BY LIST ({}) ()", fields.join(", "));
        }
        let properties: Vec<_> = self
            .properties
            .0
            .iter()
            .map(|(key, value)| format!("  {} = {}", quote_text(key), quote_text(value)))
            .collect();
        if !properties.is_empty() {
            sql += &format!("\nPROPERTIES (\n{}\n)", properties.join(",\n"));
        }
        sql
    }
}
