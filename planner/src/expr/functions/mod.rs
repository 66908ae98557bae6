//! The MySQL and Doris functions that DataFusion lacks, or has with other rules. Input that one
//! cannot read gives NULL.

mod bytes;
mod calendar;
mod clock;
mod json;
mod numbers;
mod text;
mod urls;
mod weeks;

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::ArrayRef;
use chrono::NaiveDateTime;
use datafusion::logical_expr::ScalarUDF;
use regex::Regex;
use tideload_base::ColumnType;
use tideload_formats::JsonPath;
use tideload_formats::convert::{TimePattern, Zone};

use super::compiled::time_pattern;
use super::row_function::{ColumnBody, Gives, Row, RowFunction, RowValue, Takes, Values};
use super::{Clock, Conversions, dates};

const TEXT: Gives = Gives::Type(ColumnType::String);
const INT: Gives = Gives::Type(ColumnType::Int);
const BIGINT: Gives = Gives::Type(ColumnType::BigInt);
const DATE: Gives = Gives::Type(ColumnType::Date);
const TIME: Gives = Gives::Type(ColumnType::DateTime(6));
const DOUBLE: Gives = Gives::Type(ColumnType::Double);
const BOOLEAN: Gives = Gives::Type(ColumnType::Boolean);
const BINARY: Gives = Gives::Type(ColumnType::Binary);

/// Collects the functions of one statement.
struct Registry {
    clock: Clock,
    conversions: Conversions,
    functions: Vec<Arc<ScalarUDF>>,
}

impl Registry {
    /// Adds a function under each of `names`, which are synonyms with spaces between them.
    fn add(
        &mut self,
        names: &str,
        takes: &'static [Takes],
        arity: RangeInclusive<usize>,
        gives: Gives,
        body: impl for<'a> Fn(&Row<'a>) -> Option<RowValue<'a>> + Send + Sync + 'static,
    ) {
        let body = Arc::new(body);
        for name in names.split(' ') {
            let function = RowFunction {
                name: name.into(),
                takes,
                arity: arity.clone(),
                gives: gives.clone(),
                body: body.clone(),
                column_body: column_body(name),
                clock: self.clock,
                conversions: self.conversions.clone(),
            };
            self.functions.push(Arc::new(function.into()));
        }
    }
}

/// Makes all the functions of this module, for one statement.
pub(super) fn all(clock: Clock, conversions: &Conversions) -> Vec<Arc<ScalarUDF>> {
    let mut registry = Registry {
        clock,
        conversions: conversions.clone(),
        functions: Vec::new(),
    };
    bytes::add(&mut registry);
    calendar::add(&mut registry);
    clock::add(&mut registry);
    json::add(&mut registry);
    numbers::add(&mut registry);
    text::add(&mut registry);
    urls::add(&mut registry);
    weeks::add(&mut registry);
    registry.functions
}

/// Returns the way to compute a function for a whole column, if it has one.
fn column_body(name: &str) -> Option<ColumnBody> {
    fn by_pattern(column: &Values, pattern: &str) -> Option<ArrayRef> {
        let pattern = time_pattern(pattern)?;
        match column {
            Values::Text(texts) => Some(Arc::new(pattern.parse_all(texts))),
            Values::Time(times) => Some(Arc::new(pattern.print_all(times))),
            _ => None,
        }
    }
    matches!(name, "str_to_date" | "date_format").then_some(by_pattern)
}

fn printed<'a>(micros: i64, format: &str) -> Option<RowValue<'a>> {
    time_pattern(format)?.print(micros).map(RowValue::owned)
}

/// Returns whether NULL is one of a function's answers, and no sign of a value that it cannot read.
pub(super) fn may_find_nothing(function: &str) -> bool {
    function.contains("json") || ["split_part", "parse_url"].contains(&function)
}

/// Says why a constant argument would make every result NULL, or wrong, if it would.
pub(super) fn constant_fault(function: &str, index: usize, text: &str) -> Option<&'static str> {
    match (function, index) {
        ("regexp_extract", 1) if Regex::new(text).is_err() => Some("is not a regular expression"),
        ("date_trunc", 1) | ("alignment_timestamp" | "timestampdiff", 0) if !is_unit(text) => {
            Some("is not a unit of time")
        }
        ("convert_tz", 1 | 2) if text.parse::<Zone>().is_err() => Some("is not a time zone"),
        ("date_format" | "str_to_date" | "from_unixtime", 1)
            if TimePattern::has_unsupported_code(text) =>
        {
            Some("has %D, %u, %V or %X, which are not supported")
        }
        ("parse_url", 1) if !urls::is_part(text) => Some("is not a part of a URL"),
        (_, 1..) if json::takes_paths(function) && text.parse::<JsonPath>().is_err() => {
            Some("is not a JSON path")
        }
        _ => None,
    }
}

fn is_unit(text: &str) -> bool {
    dates::truncate(NaiveDateTime::default(), text).is_some()
}
