//! The parts of one nested value, whichever syntax it was written in.

use tideload_base::ColumnType;

use super::spelling::Writer;
use super::{ColumnBuilder, hive_parts, postgres_parts, push_json_value, python_parts};
use crate::json_object::{elements, entries};

/// An element, a map's value or a member. One that is nested itself is still its text.
pub(super) enum Part<'a> {
    Null,
    Text(Vec<u8>),
    /// A number by the syntax of its container.
    Number(&'a [u8]),
    Json(&'a str),
}

pub(super) enum Parts<'a> {
    /// The elements of an array, or the members of a struct in their order.
    Elements(Vec<Part<'a>>),
    /// Keys, or the names of members, with their values.
    Entries(Vec<(Part<'a>, Part<'a>)>),
}

impl Part<'_> {
    pub(super) fn push_to(&self, builder: &mut ColumnBuilder) {
        match self {
            Self::Null => builder.push_null(),
            Self::Text(text) => builder.push(text),
            Self::Number(text) => builder.push_number(text),
            Self::Json(text) => push_json_value(text.as_bytes(), builder),
        }
    }

    /// Returns the text of a key.
    pub(super) fn as_name(&self) -> &[u8] {
        match self {
            Self::Null => b"",
            Self::Text(text) => text,
            Self::Number(text) => text,
            Self::Json(text) => text.as_bytes(),
        }
    }
}

/// Takes a value of a nested type apart. Returns `None` if it has no syntax that fits the type.
pub(super) fn split<'a>(text: &'a [u8], kind: &ColumnType, writer: &Writer) -> Option<Parts<'a>> {
    let trimmed = text.trim_ascii();
    match writer {
        Writer::Hive(nesting) if !nesting.takes_json => hive_parts::split(text, kind, nesting),
        Writer::Hive(nesting) => {
            of_json(trimmed, kind).or_else(|| hive_parts::split(text, kind, nesting))
        }
        Writer::Postgres => of_json(trimmed, kind).or_else(|| postgres_parts::split(trimmed, kind)),
        Writer::MySql | Writer::Unknown => {
            let is_array = matches!(kind, ColumnType::Array(_));
            if is_array && trimmed.starts_with(b"{") && !trimmed.starts_with(b"{'") {
                // An object is no array, although PostgreSQL's syntax would take some.
                if trimmed != b"{}" && entries(str::from_utf8(trimmed).ok()?).is_ok() {
                    return None;
                }
                return postgres_parts::split(trimmed, kind);
            }
            of_json(trimmed, kind).or_else(|| python_parts::split(trimmed, kind))
        }
    }
}

fn of_json<'a>(text: &'a [u8], kind: &ColumnType) -> Option<Parts<'a>> {
    let text = str::from_utf8(text).ok()?;
    if matches!(kind, ColumnType::Array(_)) {
        return Some(Parts::Elements(
            elements(text).ok()?.into_iter().map(Part::Json).collect(),
        ));
    }
    let mut parts = Vec::new();
    for (key, value) in entries(text).ok()? {
        parts.push((Part::Text(key.into_owned().into_bytes()), Part::Json(value)));
    }
    Some(Parts::Entries(parts))
}
