//! The functions of URLs. They give each part as it is written, which a parser that normalises would not.

use percent_encoding::percent_decode_str;

use super::{Registry, TEXT};
use crate::expr::row_function::Takes::Text;
use crate::expr::row_function::{Row, RowValue};

const PARTS: [&str; 9] = [
    "protocol",
    "authority",
    "userinfo",
    "host",
    "port",
    "path",
    "file",
    "query",
    "ref",
];

pub(super) fn add(all: &mut Registry) {
    all.add("parse_url", &[Text], 2..=3, TEXT, parse_url);
    all.add("url_decode", &[Text], 1..=1, TEXT, |row| {
        let spaced = row.text(0)?.replace('+', " ");
        Some(RowValue::owned(
            percent_decode_str(&spaced).decode_utf8().ok()?.into_owned(),
        ))
    });
}

pub(super) fn is_part(name: &str) -> bool {
    PARTS.contains(&name.to_lowercase().as_str())
}

/// Splits a text at a mark, which it need not have.
fn before_and_after(text: &str, mark: char) -> (&str, Option<&str>) {
    match text.split_once(mark) {
        Some((before, after)) => (before, Some(after)),
        None => (text, None),
    }
}

/// Computes `parse_url(url, part[, key of the query])`.
fn parse_url<'a>(row: &Row<'a>) -> Option<RowValue<'a>> {
    let (protocol, rest) = row.text(0)?.trim().split_once("://")?;
    let (rest, fragment) = before_and_after(rest, '#');
    let (authority, file) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    let (path, query) = before_and_after(file, '?');
    let user = authority.rsplit_once('@');
    let address = user.map_or(authority, |(_, address)| address);
    // The colons of an IPv6 address are inside brackets.
    let port = address
        .rsplit_once(':')
        .filter(|(_, port)| !port.contains(']'));
    let part = match (row.text(1)?.to_lowercase().as_str(), row.text(2)) {
        ("protocol", None) => protocol,
        ("authority", None) => authority,
        ("userinfo", None) => user?.0,
        ("host", None) => port.map_or(address, |(host, _)| host),
        ("port", None) => port?.1,
        ("path", None) => path,
        ("file", None) => file,
        ("query", None) => query?,
        ("query", Some(key)) => query?
            .split('&')
            .find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))?,
        ("ref", None) => fragment?,
        _ => return None,
    };
    Some(RowValue::Text(part.into()))
}
