//! What becomes of PostgreSQL's types, and which comparisons the server can be trusted with.

use tideload_base::ColumnType;
use tideload_formats::{Comparison, FieldFilter};
use tideload_planner::Column;

use crate::catalogs::jdbc::scans::operator_of;

/// A column of the server's.
#[derive(Clone)]
pub(super) struct ServerColumn {
    pub column: Column,
    /// This is the server's name for its type, or for the type that a domain is based on.
    type_name: String,
}

pub(super) fn quoted_name(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// A modifier of `numeric` holds the precision in its upper half and the scale in its lower, plus 4.
fn decimal_of(modifier: i32) -> Option<ColumnType> {
    let precision = u8::try_from((modifier - 4) >> 16).ok()?;
    let scale = u8::try_from((modifier - 4) & 0xffff).ok()?;
    ((1..=38).contains(&precision) && scale <= precision)
        .then_some(ColumnType::Decimal(precision, scale))
}

/// Any type that we lack is read as the text that the server prints, which loses nothing.
fn kind_of(type_name: &str, modifier: i32) -> ColumnType {
    match type_name {
        "bool" => ColumnType::Boolean,
        "int2" => ColumnType::SmallInt,
        "int4" => ColumnType::Int,
        "int8" => ColumnType::BigInt,
        "float4" => ColumnType::Float,
        "float8" => ColumnType::Double,
        "numeric" => decimal_of(modifier).unwrap_or(ColumnType::String),
        "date" => ColumnType::Date,
        "timestamp" => ColumnType::DateTime(6),
        "timestamptz" => ColumnType::TimestampTz,
        "bytea" => ColumnType::Binary,
        "_bool" | "_int2" | "_int4" | "_int8" | "_float4" | "_float8" | "_text" | "_varchar" => {
            ColumnType::Array(Box::new(kind_of(&type_name[1..], modifier)))
        }
        _ => ColumnType::String,
    }
}

impl ServerColumn {
    pub(super) fn new(name: String, type_name: String, modifier: i32) -> Self {
        Self {
            column: Column::new(name, kind_of(&type_name, modifier)),
            type_name,
        }
    }

    /// Returns the expression that prints its values as our parsers read them.
    pub(super) fn selected(&self) -> String {
        let name = quoted_name(&self.column.name);
        match self.column.kind {
            ColumnType::Boolean => format!("{name}::int"),
            ColumnType::Binary => format!("encode({name}, 'hex')"),
            ColumnType::Array(_) => format!("to_json({name})"),
            _ => name,
        }
    }

    /// Returns a filter as the server's SQL, if the server would keep every row that we would. It
    /// orders text by a collation, and has its own views of NaN.
    pub(super) fn condition(&self, filter: &FieldFilter) -> Option<String> {
        let operator =
            operator_of(filter, &self.column).filter(|_| !filter.literal.contains('\0'))?;
        let literal_type = match (self.type_name.as_str(), &self.column.kind) {
            ("int2" | "int4" | "int8", _) => "int8",
            ("numeric", ColumnType::Decimal(..)) => "numeric",
            // The server has no year 0.
            (time @ ("date" | "timestamp" | "timestamptz"), _)
                if !filter.literal.starts_with("0000") =>
            {
                time
            }
            // Other letters may be missing from the database's encoding.
            ("text" | "varchar", _)
                if filter.comparison == Comparison::Equal && filter.literal.is_ascii() =>
            {
                "text"
            }
            _ => return None,
        };
        let literal = filter.literal.replace('\'', "''");
        Some(format!(
            "{} {operator} '{literal}'::{literal_type}",
            quoted_name(&self.column.name)
        ))
    }
}
