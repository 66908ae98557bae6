//! What becomes of MySQL's types, and which comparisons the server can be trusted with.

use tideload_base::ColumnType;
use tideload_formats::{Comparison, FieldFilter};
use tideload_planner::{Column, parse_type};

use crate::catalogs::jdbc::scans::operator_of;

/// A column of the server's.
#[derive(Clone)]
pub(super) struct ServerColumn {
    pub column: Column,
    /// This is the first word of the server's name for its type.
    type_name: String,
    pub is_in_primary_key: bool,
}

pub(super) fn quoted_name(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// Any type that we lack is read as the text that the server prints, which loses nothing.
fn kind_of(type_name: &str, full_type: &str) -> ColumnType {
    let is_unsigned = full_type.contains("unsigned");
    match type_name {
        "tinyint" if !is_unsigned => ColumnType::TinyInt,
        "smallint" if is_unsigned => ColumnType::Int,
        "tinyint" | "smallint" | "year" => ColumnType::SmallInt,
        "int" if is_unsigned => ColumnType::BigInt,
        "mediumint" | "int" => ColumnType::Int,
        "bigint" if !is_unsigned => ColumnType::BigInt,
        "bigint" | "bit" => ColumnType::Decimal(20, 0),
        "float" => ColumnType::Float,
        "double" => ColumnType::Double,
        "decimal" => parse_type(full_type.split(' ').next().unwrap_or_default())
            .unwrap_or(ColumnType::String),
        "date" => ColumnType::Date,
        "datetime" => ColumnType::DateTime(6),
        "timestamp" => ColumnType::TimestampTz,
        "geometry" | "point" | "linestring" | "polygon" | "vector" => ColumnType::Binary,
        name if name.ends_with("binary")
            || name.ends_with("blob")
            || name.starts_with("multi")
            || name.ends_with("collection") =>
        {
            ColumnType::Binary
        }
        _ => ColumnType::String,
    }
}

impl ServerColumn {
    /// `full_type` is as in `int(10) unsigned`.
    pub(super) fn new(name: String, full_type: &str, is_in_primary_key: bool) -> Self {
        let type_name = full_type
            .split(['(', ' '])
            .next()
            .unwrap_or_default()
            .to_owned();
        Self {
            column: Column::new(name, kind_of(&type_name, full_type)),
            type_name,
            is_in_primary_key,
        }
    }

    pub(super) fn is_integer(&self) -> bool {
        matches!(
            self.type_name.as_str(),
            "tinyint" | "smallint" | "mediumint" | "int" | "bigint"
        )
    }

    /// Returns the expression that prints its values as our parsers read them.
    pub(super) fn selected(&self) -> String {
        let name = quoted_name(&self.column.name);
        match self.type_name.as_str() {
            // The server prints only six digits of a FLOAT.
            "float" => format!("{name} * 1e0"),
            "bit" => format!("CAST({name} AS UNSIGNED)"),
            _ => name,
        }
    }

    /// Returns a filter as the server's SQL, if the server would keep every row that we would. A
    /// collation finds more texts equal than we do, and orders them in its own way.
    pub(super) fn condition(&self, filter: &FieldFilter) -> Option<String> {
        let operator = operator_of(filter, &self.column)?;
        let literal = &filter.literal;
        // Without quotes and backslashes, a text means the same in every SQL mode.
        let is_plain = literal
            .bytes()
            .all(|byte| (b' '..=b'~').contains(&byte) && !b"'\\".contains(&byte));
        let name = quoted_name(&self.column.name);
        match self.type_name.as_str() {
            _ if filter.is_number && (self.is_integer() || self.type_name == "decimal") => {
                Some(format!("{name} {operator} {literal}"))
            }
            // Earlier years are outside the range that the server promises to compare.
            "date" | "datetime" if is_plain && !literal.starts_with('0') => {
                Some(format!("{name} {operator} '{literal}'"))
            }
            "varchar" | "text" if is_plain && filter.comparison == Comparison::Equal => {
                Some(format!("{name} = '{literal}'"))
            }
            _ => None,
        }
    }
}
