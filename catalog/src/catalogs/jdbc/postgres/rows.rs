//! Turns the text of COPY into columns.

use tideload_base::{ColumnType, Error, Result};
use tideload_planner::Column;

use crate::catalogs::jdbc::scans::Batch;
use crate::source::SourceRows;

/// Undoes COPY's escapes. It writes none by number.
fn unescape(value: &[u8], plain: &mut Vec<u8>) {
    let mut bytes = value.iter().copied();
    while let Some(byte) = bytes.next() {
        if byte != b'\\' {
            plain.push(byte);
            continue;
        }
        plain.extend(bytes.next().map(|letter| match letter {
            b'b' => 8,
            b'f' => 12,
            b'n' => b'\n',
            b'r' => b'\r',
            b't' => b'\t',
            b'v' => 11,
            other => other,
        }));
    }
}

/// Parses whole rows.
pub(super) fn parse(text: &[u8], columns: &[Column]) -> Result<SourceRows> {
    let mut batch = Batch::new(columns);
    let mut start = 0;
    let mut index = 0;
    let mut plain = Vec::new();
    let has_escapes = memchr::memchr(b'\\', text).is_some();
    for end in memchr::memchr2_iter(b'\t', b'\n', text) {
        let value = &text[start..end];
        if let Some(builder) = batch.builders.get_mut(index) {
            if value == b"\\N" {
                builder.push_option(None);
            } else if columns[index].kind == ColumnType::Binary {
                builder.push(&hex::decode(value).map_err(Error::source)?);
            } else if has_escapes && value.contains(&b'\\') {
                plain.clear();
                unescape(value, &mut plain);
                builder.push(&plain);
            } else {
                builder.push(value);
            }
        }
        start = end + 1;
        index += 1;
        if text[end] == b'\n' {
            batch.count += 1;
            index = 0;
        }
    }
    batch.finish()
}
