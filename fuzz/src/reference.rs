//! Delimited text, read one byte at a time from start to end: what the vector decoder must agree
//! with.

use tideload_formats::count_lines;
use tideload_formats::text::{BlankRows, Dialect, Escapes};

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
            && !dialect.keeps_returns
            && let Some(last) = fields.last_mut()
        {
            *last = last.strip_suffix(b"\r").unwrap_or(last);
        }
        let is_blank = fields.iter().all(|field| field.trim_ascii().is_empty());
        let is_kept = dialect.blank_rows == BlankRows::Kept && fields.len() == width;
        let is_end_mark = dialect.escapes == Escapes::Postgres && fields == [br"\."];
        if ((is_blank && !is_kept) || is_end_mark) && !is_unclosed {
            continue;
        }
        let is_text = fields.iter().all(|field| str::from_utf8(field).is_ok());
        let has_width =
            fields.len() == width || (fields.len() < width && dialect.fills_missing_fields);
        let values = if is_text && !is_unclosed && has_width {
            Some(
                (0..width)
                    .map(|index| value(fields.get(index)?, dialect))
                    .collect(),
            )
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
        let is_escape =
            Some(rest[0]) == dialect.escape && (is_quoted || dialect.escapes != Escapes::InQuotes);
        if is_escape || is_doubled_quote {
            *at += 2;
        } else if is_quoted {
            is_quoted = !is_quote;
            *at += 1;
        } else if is_quote {
            is_quoted = *at == start
                || (dialect.quotes_after_spaces && data[start..*at].trim_ascii().is_empty());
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
fn value(mut field: &[u8], dialect: &Dialect) -> Option<String> {
    if dialect.quotes_after_spaces {
        field = field.trim_ascii();
    }
    if field == dialect.null || (field.is_empty() && dialect.empty_is_null) {
        return None;
    }
    let quote = dialect.quote.filter(|quote| is_wrapped_in(field, *quote));
    let is_wrapped = quote.is_some() || (dialect.trim_double_quotes && is_wrapped_in(field, b'"'));
    let mut rest = if is_wrapped {
        &field[1..field.len() - 1]
    } else {
        field
    };
    let mut value = Vec::new();
    while let Some(&byte) = rest.split_off_first() {
        let next = rest.first().copied();
        let mut is_escape = Some(byte) == dialect.escape && next.is_some();
        if dialect.escapes == Escapes::InQuotes {
            is_escape &= is_wrapped && (next == quote || next == dialect.escape);
        }
        if is_escape || (Some(byte) == quote && next == quote) {
            value.push(take_escaped(&mut rest, dialect.escapes));
        } else {
            value.push(byte);
        }
    }
    // A value whose escapes spell no text is invalid, and so NULL.
    String::from_utf8(value).ok()
}

/// Takes what follows an escape, which is not nothing, and returns the byte that it stands for.
fn take_escaped(rest: &mut &[u8], escapes: Escapes) -> u8 {
    let (letters, bytes): (&[u8], &[u8]) = match escapes {
        Escapes::Postgres => (b"bfnrtv", b"\x08\x0c\n\r\t\x0b"),
        Escapes::MySql => (b"0bnrtZ", b"\0\x08\n\r\t\x1a"),
        _ => (b"", b""),
    };
    if escapes == Escapes::Postgres {
        let (skipped, radix, most) = if rest[0] == b'x' {
            (1, 16, 2)
        } else {
            (0, 8, 3)
        };
        let digits = rest[skipped..]
            .iter()
            .take(most)
            .map(|byte| char::from(*byte));
        let digits: String = digits.take_while(|digit| digit.is_digit(radix)).collect();
        if let Ok(code) = u32::from_str_radix(&digits, radix) {
            *rest = &rest[skipped + digits.len()..];
            return code as u8;
        }
    }
    let letter = rest[0];
    *rest = &rest[1..];
    letters
        .iter()
        .position(|own| *own == letter)
        .map_or(letter, |index| bytes[index])
}

fn is_wrapped_in(field: &[u8], mark: u8) -> bool {
    field.len() >= 2 && field[0] == mark && field[field.len() - 1] == mark
}
