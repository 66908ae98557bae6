//! Nested values as PostgreSQL prints them: `{a,"b c",NULL}` for an array, `(1,"a b",)` for a row,
//! and `"k"=>"v"` for an hstore.

use tideload_base::ColumnType;

use super::parts::{Part, Parts};

pub(super) fn split<'a>(text: &[u8], kind: &ColumnType) -> Option<Parts<'a>> {
    match kind {
        ColumnType::Array(_) => array(text).map(Parts::Elements),
        ColumnType::Struct(_) => row(text).map(Parts::Elements),
        _ => hstore(text).map(Parts::Entries),
    }
}

fn array<'a>(mut text: &[u8]) -> Option<Vec<Part<'a>>> {
    // An array whose first index is not 1 starts with its bounds, as in `[0:1]={a,b}`.
    if text.starts_with(b"[") {
        text = &text[memchr::memchr(b'=', text)? + 1..];
    }
    let mut rest = text.strip_prefix(b"{")?.strip_suffix(b"}")?.trim_ascii();
    let mut elements = Vec::new();
    while !rest.is_empty() {
        elements.push(match rest[0] {
            b'"' => Part::Text(take_quoted(&mut rest)?),
            b'{' => Part::Text(take_braces(&mut rest)?.to_vec()),
            _ => word_or_null(take_bare(&mut rest).trim_ascii())?,
        });
        take_comma(&mut rest)?;
    }
    Some(elements)
}

fn row<'a>(text: &[u8]) -> Option<Vec<Part<'a>>> {
    let mut rest = text.strip_prefix(b"(")?.strip_suffix(b")")?;
    let mut members = Vec::new();
    loop {
        members.push(match rest.first() {
            None | Some(b',') => Part::Null,
            Some(b'"') => Part::Text(take_quoted(&mut rest)?),
            Some(_) => Part::Text(take_bare(&mut rest).to_vec()),
        });
        if rest.is_empty() {
            return Some(members);
        }
        rest = rest.strip_prefix(b",")?;
    }
}

fn hstore<'a>(mut rest: &[u8]) -> Option<Vec<(Part<'a>, Part<'a>)>> {
    let mut entries = Vec::new();
    while !rest.is_empty() {
        let key = Part::Text(take_quoted(&mut rest)?);
        rest = rest.strip_prefix(b"=>")?;
        let value = match rest.first()? {
            b'"' => Part::Text(take_quoted(&mut rest)?),
            _ => word_or_null(take_bare(&mut rest))?,
        };
        entries.push((key, value));
        take_comma(&mut rest)?;
    }
    Some(entries)
}

fn word_or_null<'a>(word: &[u8]) -> Option<Part<'a>> {
    if word.is_empty() || word.iter().any(|byte| b"\"\\{}".contains(byte)) {
        return None;
    }
    if word.eq_ignore_ascii_case(b"NULL") {
        return Some(Part::Null);
    }
    Some(Part::Text(word.to_vec()))
}

/// Moves to the next item. Returns `None` unless that follows a comma, or the text ends.
fn take_comma(rest: &mut &[u8]) -> Option<()> {
    *rest = rest.trim_ascii_start();
    if rest.is_empty() {
        return Some(());
    }
    *rest = rest.strip_prefix(b",")?.trim_ascii_start();
    (!rest.is_empty()).then_some(())
}

fn take_bare<'a>(rest: &mut &'a [u8]) -> &'a [u8] {
    let (word, after) = rest.split_at(memchr::memchr(b',', rest).unwrap_or(rest.len()));
    *rest = after;
    word
}

/// Takes a text in double quotes. Arrays escape a quote with a backslash, and rows double it.
fn take_quoted(rest: &mut &[u8]) -> Option<Vec<u8>> {
    let mut value = Vec::new();
    *rest = rest.strip_prefix(b"\"")?;
    loop {
        match *rest {
            [b'\\', byte, after @ ..] | [b'"', byte @ b'"', after @ ..] => {
                value.push(*byte);
                *rest = after;
            }
            [b'"', after @ ..] => {
                *rest = after;
                return Some(value);
            }
            [byte, after @ ..] => {
                value.push(*byte);
                *rest = after;
            }
            [] => return None,
        }
    }
}

/// Takes an inner array as it is written.
fn take_braces<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let whole = *rest;
    let mut depth = 0;
    loop {
        match rest.first()? {
            b'"' => {
                take_quoted(rest)?;
                continue;
            }
            b'{' => depth += 1,
            b'}' => depth -= 1,
            _ => {}
        }
        *rest = &rest[1..];
        if depth == 0 {
            return Some(&whole[..whole.len() - rest.len()]);
        }
    }
}
