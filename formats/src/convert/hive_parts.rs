//! Nested values as Hive's text files have them: each level has a separator, and no brackets.

use tideload_base::ColumnType;

use super::parts::{Part, Parts};
use super::spelling::HiveNesting;

pub(super) fn split<'a>(
    text: &[u8],
    kind: &ColumnType,
    nesting: &HiveNesting,
) -> Option<Parts<'a>> {
    let kinds = kind.parts();
    let mut items = pieces(text, *nesting.separators.first()?, nesting.escape);
    if text.is_empty() && !matches!(kind, ColumnType::Struct(_)) {
        items.clear();
    }
    if let ColumnType::Map(key_kind, value_kind) = kind {
        let mut entries = Vec::with_capacity(items.len());
        for item in items {
            let key = pieces(item, *nesting.separators.get(1)?, nesting.escape)[0];
            let value = item.get(key.len() + 1..).unwrap_or(&nesting.null);
            entries.push((
                part(key, key_kind, nesting),
                part(value, value_kind, nesting),
            ));
        }
        return Some(Parts::Entries(entries));
    }
    if matches!(kind, ColumnType::Struct(_)) && items.len() < kinds.len() {
        // As in Hive, the members that a value lacks are NULL.
        items.resize(kinds.len(), &nesting.null);
    }
    let mut elements = Vec::with_capacity(items.len());
    for (item, kind) in items.into_iter().zip(kinds.into_iter().cycle()) {
        elements.push(part(item, kind, nesting));
    }
    Some(Parts::Elements(elements))
}

/// Cuts a text at each separator that is not escaped.
fn pieces(text: &[u8], separator: u8, escape: Option<u8>) -> Vec<&[u8]> {
    let mut pieces = Vec::new();
    let mut start = 0;
    let mut at = 0;
    while at < text.len() {
        if Some(text[at]) == escape {
            at += 1;
        } else if text[at] == separator {
            pieces.push(&text[start..at]);
            start = at + 1;
        }
        at += 1;
    }
    pieces.push(&text[start..]);
    pieces
}

/// A part that is nested keeps its escapes, which protect the separators of the levels below.
fn part<'a>(text: &[u8], kind: &ColumnType, nesting: &HiveNesting) -> Part<'a> {
    if text == nesting.null {
        return Part::Null;
    }
    if kind.is_nested() {
        return Part::Text(text.to_vec());
    }
    let mut value = Vec::with_capacity(text.len());
    let mut rest = text.iter().copied();
    while let Some(mut byte) = rest.next() {
        if Some(byte) == nesting.escape {
            byte = match rest.next().unwrap_or(byte) {
                b'n' if nesting.escapes_line_breaks => b'\n',
                b'r' if nesting.escapes_line_breaks => b'\r',
                other => other,
            };
        }
        value.push(byte);
    }
    Part::Text(value)
}
