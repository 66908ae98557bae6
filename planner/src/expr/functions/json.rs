//! The functions that read and make JSON.

use serde::de::IgnoredAny;
use tideload_base::ColumnType;

use super::{BIGINT, BOOLEAN, DOUBLE, INT, Registry, TEXT};
use crate::expr::compiled;
use crate::expr::row_function::Takes::{Json, Text};
use crate::expr::row_function::{Gives, Row, RowValue};

pub(super) fn add(all: &mut Registry) {
    for (ending, gives) in [
        ("string", TEXT),
        ("int", INT),
        ("bigint", BIGINT),
        ("largeint", Gives::Type(ColumnType::LargeInt)),
        ("double", DOUBLE),
        ("bool", BOOLEAN),
    ] {
        let names = format!("get_json_{ending} json_extract_{ending} jsonb_extract_{ending}");
        all.add(&names, &[Text], 2..=2, gives, value_as_text);
    }
    all.add(
        "get_json_object json_extract_no_quotes",
        &[Text],
        2..=2,
        TEXT,
        value_as_text,
    );
    all.add(
        "json_extract jsonb_extract",
        &[Text],
        2..=usize::MAX,
        TEXT,
        extract,
    );
    all.add(
        "json_extract_isnull jsonb_extract_isnull",
        &[Text],
        2..=2,
        BOOLEAN,
        |row| Some(RowValue::Int((find(row, 1)? == "null").into())),
    );
    all.add("json_exists_path", &[Text], 2..=2, BOOLEAN, |row| {
        Some(RowValue::Int(find(row, 1).is_some().into()))
    });
    all.add("json_valid", &[Text], 1..=1, INT, |row| {
        Some(RowValue::Int(
            serde_json::from_str::<IgnoredAny>(row.text(0)?)
                .is_ok()
                .into(),
        ))
    });
    all.add("json_unquote", &[Text], 1..=1, TEXT, |row| {
        unquoted(row.text(0)?)
    });
    // The arguments of these two have been spelt as JSON, by the third.
    all.add("json_object", &[Text], 0..=usize::MAX, TEXT, object);
    all.add("json_array", &[Text], 0..=usize::MAX, TEXT, |row| {
        let elements: Vec<&str> = (0..row.count())
            .filter_map(|index| row.text(index))
            .collect();
        Some(RowValue::owned(format!("[{}]", elements.join(","))))
    });
    all.add("to_json", &[Json], 1..=1, TEXT, |row| {
        Some(RowValue::Text(row.text(0)?.into()))
    });
}

/// Returns whether a function's arguments after the first are paths.
pub(super) fn takes_paths(function: &str) -> bool {
    function.contains("json")
        && ["get_", "_extract", "_path"]
            .iter()
            .any(|part| function.contains(part))
}

/// Returns the part of the first argument that the path in another leads to.
fn find<'a>(row: &Row<'a>, path: usize) -> Option<&'a str> {
    compiled::json_path(row.text(path)?)?
        .find(row.text(0)?)
        .ok()?
}

fn unquoted(value: &str) -> Option<RowValue<'_>> {
    if value.len() > 1 && value.starts_with('"') && value.ends_with('"') {
        return Some(RowValue::owned(serde_json::from_str(value).ok()?));
    }
    Some(RowValue::Text(value.into()))
}

fn value_as_text<'a>(row: &Row<'a>) -> Option<RowValue<'a>> {
    unquoted(find(row, 1).filter(|found| *found != "null")?)
}

/// Computes `json_extract(document, path, ...)`. Several paths give an array of what they find.
fn extract<'a>(row: &Row<'a>) -> Option<RowValue<'a>> {
    if row.count() == 2 {
        return Some(RowValue::Text(find(row, 1)?.into()));
    }
    let found: Vec<&str> = (1..row.count())
        .filter_map(|path| find(row, path))
        .collect();
    (!found.is_empty()).then(|| RowValue::owned(format!("[{}]", found.join(","))))
}

fn object<'a>(row: &Row<'a>) -> Option<RowValue<'a>> {
    let mut entries = Vec::new();
    for key in (0..row.count()).step_by(2) {
        entries.push(format!(
            "{}:{}",
            serde_json::Value::from(row.text(key)?),
            row.text(key + 1)?
        ));
    }
    Some(RowValue::owned(format!("{{{}}}", entries.join(","))))
}
