//! Describes bad rows: in short for a message, or in full for `rejects_table`.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use tideload_base::{ColumnType, Result};
use tideload_formats::convert::{Change, ColumnBuilder, Converted, Zone};
use tideload_formats::{ReadSpec, abridge};

use super::verdicts::show;
use crate::{MAX_REJECTS, Reject};

/// How much of a rejected row a message has.
const RAW_BYTES: usize = 4096;

/// Which bad rows are described.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kept {
    /// The first few are, in short.
    Samples,
    /// All are, with nothing left out.
    All,
}

impl Kept {
    pub(super) fn most_rows(self) -> usize {
        match self {
            Self::Samples => MAX_REJECTS,
            Self::All => usize::MAX,
        }
    }
}

/// Returns a text record without its line break.
pub(super) fn raw_record(record: &[u8], terminator: &[u8], kept: Kept) -> String {
    if kept == Kept::Samples {
        let raw = String::from_utf8_lossy(&record[..record.len().min(RAW_BYTES)]);
        return raw.trim_end_matches(['\r', '\n']).to_owned();
    }
    let mut record = record.strip_suffix(terminator).unwrap_or(record);
    if terminator == b"\n" {
        record = record.strip_suffix(b"\r").unwrap_or(record);
    }
    // A column of text cannot hold other bytes, so they are spelt as `\xe9`.
    let mut raw = String::with_capacity(record.len());
    for chunk in record.utf8_chunks() {
        raw += chunk.valid();
        raw += &chunk.invalid().escape_ascii().to_string();
    }
    raw
}

/// Returns a value as text. One that conversion changed is shown as it was read.
fn raw_value(column: &Converted, row: usize, zone: Zone) -> Option<String> {
    let from = column.issues.partition_point(|issue| issue.row < row);
    let mut of_row = column.issues[from..]
        .iter()
        .take_while(|issue| issue.row == row);
    match of_row.find(|issue| issue.change != Change::MemberDropped) {
        Some(issue) => Some(issue.value.clone()),
        None => show(&column.array, row, zone),
    }
}

/// Returns a row of a columnar file as text. In full, it is a JSON object of texts.
pub(super) fn raw_row(columns: &[Converted], spec: &ReadSpec, row: usize, kept: Kept) -> String {
    let values = columns
        .iter()
        .map(|column| raw_value(column, row, spec.zone));
    if kept == Kept::All {
        let mut object = serde_json::Map::new();
        for (wanted, value) in spec.wanted.iter().zip(values) {
            object.insert(spec.fields[wanted.field].name.clone(), value.into());
        }
        return serde_json::Value::Object(object).to_string();
    }
    let mut texts = Vec::with_capacity(columns.len());
    for value in values {
        texts.push(abridge(value.as_deref().unwrap_or("NULL").as_bytes()));
    }
    let mut raw = texts.join(", ");
    raw.truncate(raw.floor_char_boundary(RAW_BYTES));
    raw
}

/// Returns the first of a batch's bad rows, in short.
pub(super) fn samples(mut rejects: Vec<Reject>) -> Vec<Reject> {
    rejects.truncate(MAX_REJECTS);
    for reject in &mut rejects {
        reject
            .raw
            .truncate(reject.raw.floor_char_boundary(RAW_BYTES));
        reject.raw.shrink_to_fit();
    }
    rejects
}

/// Makes the rows of `rejects_table` from the bad rows of one batch, which are all in one file.
pub(super) fn table_rows(label: &str, input_name: &str, rejects: &[Reject]) -> Result<RecordBatch> {
    let mut file = input_name.to_owned();
    if let Some(member) = rejects.first().and_then(|reject| reject.member.as_ref()) {
        file = format!("{file}/{member}");
    }
    let lines = rejects.iter().map(|reject| reject.line as i64);
    let columns = [
        texts(rejects.iter().map(|_| Some(label))),
        texts(rejects.iter().map(|_| Some(file.as_str()))),
        Arc::new(Int64Array::from_iter_values(lines)),
        texts(rejects.iter().map(|reject| reject.column.as_deref())),
        texts(rejects.iter().map(|reject| Some(reject.reason.as_str()))),
        texts(rejects.iter().map(|reject| Some(reject.raw.as_str()))),
    ];
    Ok(RecordBatch::try_from_iter_with_nullable(
        columns.map(|column| ("", column, true)),
    )?)
}

fn texts<'a>(values: impl Iterator<Item = Option<&'a str>>) -> ArrayRef {
    let mut builder = ColumnBuilder::new(&ColumnType::String, Zone::UTC);
    for value in values {
        builder.push_option(value);
    }
    builder.finish().array
}
