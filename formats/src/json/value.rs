//! From the text of a JSON value to a column.

use std::borrow::Cow;

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::convert::{Cells, ColumnBuilder};

/// The span of a value that the object lacks.
pub(super) const MISSING: (u32, u32) = (0, 0);

#[derive(Deserialize)]
pub(super) struct Key<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// An object's entries in order, their values unparsed.
pub(crate) struct Entries<'a>(pub Vec<(Cow<'a, str>, &'a RawValue)>);

impl<'de> Deserialize<'de> for Entries<'de> {
    fn deserialize<D: Deserializer<'de>>(parser: D) -> Result<Self, D::Error> {
        parser.deserialize_map(Entries(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Entries<'de> {
    type Value = Self;

    fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut object: A) -> Result<Self, A::Error> {
        while let Some((Key(key), value)) = object.next_entry()? {
            self.0.push((key, value));
        }
        Ok(self)
    }
}

/// Pushes one valid JSON value. A string gives its content; an array or an object in a text column stays JSON.
pub(crate) fn push_json_value(value: &[u8], builder: &mut ColumnBuilder) {
    match value {
        b"null" => builder.push_null(),
        b"true" if builder.kind().is_number() => builder.push(b"1"),
        b"false" if builder.kind().is_number() => builder.push(b"0"),
        [b'"', ..] => match serde_json::from_slice(value) {
            Ok(Key(text)) => builder.push(text.as_bytes()),
            // Half a surrogate pair.
            Err(_) => builder.push_invalid(value),
        },
        _ => builder.push(value),
    }
}

/// One field of each row in a block.
pub(super) struct JsonColumn<'a> {
    pub data: &'a [u8],
    pub spans: &'a [(u32, u32)],
    pub field: usize,
    pub width: usize,
    pub default: Option<&'a str>,
    pub may_have_escapes: bool,
}

impl Cells for JsonColumn<'_> {
    fn data(&self) -> &[u8] {
        self.data
    }

    fn len(&self) -> usize {
        self.spans.len() / self.width
    }

    #[inline(always)]
    fn verbatim(&self, row: usize) -> Option<(usize, usize)> {
        let (start, end) = self.spans[row * self.width + self.field];
        let (start, end) = (start as usize, end as usize);
        match &self.data[start..end] {
            [] | [b'n', ..] => None,
            [b'"', inner @ .., _] => {
                (!self.may_have_escapes || !inner.contains(&b'\\')).then_some((start + 1, end - 1))
            }
            _ => Some((start, end)),
        }
    }

    fn push_cell(&self, row: usize, builder: &mut ColumnBuilder) {
        match self.spans[row * self.width + self.field] {
            MISSING => builder.push_option(self.default),
            (start, end) => push_json_value(&self.data[start as usize..end as usize], builder),
        }
    }
}
