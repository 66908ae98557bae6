//! Delimited text, read one byte at a time from start to end: what the vector decoder must agree
//! with.

use tideload_formats::count_lines;
use tideload_formats::text::Dialect;

/// A record that is not blank.
#[derive(Debug, PartialEq)]
pub(crate) struct Record {
    /// The line that the record starts on, from 0.
    pub line: u64,
    /// The record's values, or `None` if it is a bad row.
    pub values: Option<Vec<Option<String>>>,
}

/// The fields of a record as they are written.
struct RawRecord<'a> {
    fields: Vec<&'a [u8]>,
    /// Whether the data ended inside quotes.
    is_unclosed: bool,
}

/// Reads all the records of `data`. A good one has `width` fields.
pub(crate) fn decode(data: &[u8], dialect: &Dialect, width: usize) -> Vec<Record> {
    let mut records = Vec::new();
    let mut at = 0;
    while at < data.len() {
        let line = count_lines(&data[..at], &dialect.terminator);
        let RawRecord {
            mut fields,
            is_unclosed,
        } = cut_record(data, &mut at, dialect);
        if dialect.terminator == b"\n"
            && let Some(last) = fields.last_mut()
        {
            *last = last.strip_suffix(b"\r").unwrap_or(last);
        }
        let is_blank = fields.iter().all(|field| field.trim_ascii().is_empty());
        if is_blank && !is_unclosed {
            continue;
        }
        let is_text = fields.iter().all(|field| str::from_utf8(field).is_ok());
        let values = if is_text && !is_unclosed && fields.len() == width {
            Some(fields.iter().map(|field| value(field, dialect)).collect())
        } else {
            None
        };
        records.push(Record { line, values });
    }
    records
}

/// Cuts the record that starts at `at`, and moves `at` past it.
fn cut_record<'a>(data: &'a [u8], at: &mut usize, dialect: &Dialect) -> RawRecord<'a> {
    let mut fields = Vec::new();
    let mut start = *at;
    let mut is_quoted = false;
    while *at < data.len() {
        let rest = &data[*at..];
        let is_quote = Some(rest[0]) == dialect.quote;
        let is_doubled_quote = is_quoted && is_quote && rest.get(1) == Some(&rest[0]);
        if Some(rest[0]) == dialect.escape || is_doubled_quote {
            *at += 2;
        } else if is_quoted {
            is_quoted = !is_quote;
            *at += 1;
        } else if is_quote {
            is_quoted = *at == start;
            *at += 1;
        } else if rest.starts_with(&dialect.terminator) {
            fields.push(&data[start..*at]);
            *at += dialect.terminator.len();
            return RawRecord {
                fields,
                is_unclosed: false,
            };
        } else if rest.starts_with(&dialect.separator) {
            fields.push(&data[start..*at]);
            *at += dialect.separator.len();
            start = *at;
        } else {
            *at += 1;
        }
    }
    fields.push(&data[start..]);
    RawRecord {
        fields,
        is_unclosed: is_quoted,
    }
}

/// Returns the value of a field, or `None` for NULL.
fn value(field: &[u8], dialect: &Dialect) -> Option<String> {
    if field == b"\\N" || (field.is_empty() && dialect.empty_is_null) {
        return None;
    }
    let quote = dialect.quote.filter(|quote| is_wrapped_in(field, *quote));
    let mut inner = field;
    if quote.is_some() || (dialect.trim_double_quotes && is_wrapped_in(field, b'"')) {
        inner = &field[1..field.len() - 1];
    }
    let mut value = Vec::new();
    let mut at = 0;
    while at < inner.len() {
        let is_escape = Some(inner[at]) == dialect.escape;
        let is_doubled_quote = Some(inner[at]) == quote && inner.get(at + 1).copied() == quote;
        if (is_escape || is_doubled_quote) && at + 1 < inner.len() {
            at += 1;
        }
        value.push(inner[at]);
        at += 1;
    }
    Some(String::from_utf8(value).expect("the field is UTF-8, and marks are ASCII"))
}

fn is_wrapped_in(field: &[u8], mark: u8) -> bool {
    field.len() >= 2 && field[0] == mark && field[field.len() - 1] == mark
}
