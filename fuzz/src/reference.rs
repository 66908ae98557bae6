//! Delimited text, read one byte at a time from start to end: what the vector decoder must agree with.

use tideload_formats::text::Dialect;

/// The line that a record starts on, from 0, and its values unless it is a bad row.
pub(crate) type Record = (u64, Option<Vec<Option<String>>>);

pub(crate) fn decode(data: &[u8], dialect: &Dialect, width: usize) -> Vec<Record> {
    let (mut records, mut at) = (Vec::new(), 0);
    while at < data.len() {
        let line = tideload_formats::count_lines(&data[..at], &dialect.terminator);
        let (mut fields, is_unclosed) = cut_record(data, &mut at, dialect);
        if let Some(last) = fields.last_mut().filter(|_| dialect.terminator == b"\n") {
            *last = last.strip_suffix(b"\r").unwrap_or(last);
        }
        if is_unclosed || !fields.iter().all(|field| field.trim_ascii().is_empty()) {
            let is_good = !is_unclosed
                && fields.len() == width
                && fields.iter().all(|field| str::from_utf8(field).is_ok());
            records.push((
                line,
                is_good.then(|| fields.iter().map(|field| value(field, dialect)).collect()),
            ));
        }
    }
    records
}

/// Returns the fields, and whether the data ended inside quotes.
fn cut_record<'a>(data: &'a [u8], at: &mut usize, dialect: &Dialect) -> (Vec<&'a [u8]>, bool) {
    let (mut fields, mut start, mut is_quoted) = (Vec::new(), *at, false);
    while let Some(rest @ [first, ..]) = data.get(*at..) {
        let is_quote = Some(*first) == dialect.quote;
        if Some(*first) == dialect.escape || (is_quoted && is_quote && rest.get(1) == Some(first)) {
            *at += 2;
        } else if is_quoted || is_quote {
            is_quoted = if is_quoted { !is_quote } else { *at == start };
            *at += 1;
        } else if rest.starts_with(&dialect.terminator) {
            fields.push(&data[start..*at]);
            *at += dialect.terminator.len();
            return (fields, false);
        } else if rest.starts_with(&dialect.separator) {
            fields.push(&data[start..*at]);
            *at += dialect.separator.len();
            start = *at;
        } else {
            *at += 1;
        }
    }
    fields.push(&data[start..]);
    (fields, is_quoted)
}

fn value(field: &[u8], dialect: &Dialect) -> Option<String> {
    if field == b"\\N" || (field.is_empty() && dialect.empty_is_null) {
        return None;
    }
    let is_wrapped_in =
        |mark: u8| field.len() >= 2 && field[0] == mark && field[field.len() - 1] == mark;
    let quote = dialect.quote.filter(|quote| is_wrapped_in(*quote));
    let is_wrapped = quote.is_some() || (dialect.trim_double_quotes && is_wrapped_in(b'"'));
    let (inner, mut value, mut at) = (
        if is_wrapped {
            &field[1..field.len() - 1]
        } else {
            field
        },
        Vec::new(),
        0,
    );
    while at < inner.len() {
        let is_mark = Some(inner[at]) == dialect.escape
            || (Some(inner[at]) == quote && inner.get(at + 1).copied() == quote);
        at += usize::from(is_mark && at + 1 < inner.len());
        value.push(inner[at]);
        at += 1;
    }
    Some(String::from_utf8(value).expect("the field is UTF-8, and marks are ASCII"))
}
