//! The results of SHOW, DESCRIBE and EXPLAIN.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use tideload_catalog::StoredTable;
use tideload_catalog::store::without_secrets;
use tideload_formats::Result;
use tideload_planner::{Column, ColumnDefault};

pub(super) fn texts<T>(rows: &[T], value: impl Fn(&T) -> Option<String>) -> ArrayRef {
    Arc::new(rows.iter().map(value).collect::<StringArray>())
}

pub(super) fn lines(lines: Vec<String>) -> Result<RecordBatch> {
    names("Explain String", lines, &None)
}

pub(super) fn names(title: &str, names: Vec<String>, like: &Option<String>) -> Result<RecordBatch> {
    let (names, pattern) = (StringArray::from(names), StringArray::new_scalar(like.as_deref().unwrap_or("%")));
    let matching = arrow::compute::filter(&names, &arrow::compute::kernels::comparison::ilike(&names, &pattern)?)?;
    Ok(RecordBatch::try_from_iter([(title, matching)])?)
}

pub(super) fn describe(columns: &[Column]) -> Result<RecordBatch> {
    let default = |column: &Column| {
        column.default.as_ref().map(|default| match default {
            ColumnDefault::Value(value) => value.clone(),
            ColumnDefault::CurrentDate => "CURRENT_DATE".to_owned(),
            ColumnDefault::CurrentTimestamp => "CURRENT_TIMESTAMP".to_owned(),
        })
    };
    Ok(RecordBatch::try_from_iter([
        ("Field", texts(columns, |column| Some(column.name.clone()))),
        ("Type", texts(columns, |column| Some(column.kind.to_string()))),
        ("Null", texts(columns, |column| Some(if column.is_nullable { "Yes" } else { "No" }.into()))),
        ("Key", texts(columns, |_| Some("false".into()))),
        ("Default", texts(columns, default)),
        ("Extra", texts(columns, |_| Some(String::new()))),
    ])?)
}

pub(super) fn create_table(table: &StoredTable) -> Result<RecordBatch> {
    let mut definition = table.definition.clone();
    definition.properties.fill_from(&without_secrets(table.stores().properties()));
    definition.properties.0.insert("location".into(), table.location().into());
    definition.properties.0.insert("metadata_location".into(), table.metadata_location().into());
    let row = [definition];
    Ok(RecordBatch::try_from_iter([
        ("Table", texts(&row, |table| Some(table.name.table.clone()))),
        ("Create Table", texts(&row, |table| Some(table.create_statement()))),
    ])?)
}
