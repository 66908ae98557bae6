//! The values of one field in a block of JSON, as a column builder takes them.

use std::ops::Range;

use crate::convert::push_json_value;
use crate::convert::{Cells, ColumnBuilder};

/// Where a JSON value lies in its block.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct ValueSpan {
    /// The offset of the value's first byte.
    pub start: u32,
    /// The offset just after the value.
    pub end: u32,
}

impl ValueSpan {
    /// The span of a value that the object lacks. No real value is empty.
    pub(super) const MISSING: Self = Self { start: 0, end: 0 };

    /// Returns where `part`, which is borrowed from `data`, lies in it.
    #[inline]
    pub(super) fn of(part: &str, data: &[u8]) -> Self {
        let start = part.as_ptr().addr() - data.as_ptr().addr();
        Self {
            start: start as u32,
            end: (start + part.len()) as u32,
        }
    }

    #[inline(always)]
    fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

/// One field of each row in a block.
pub(super) struct JsonColumn<'a> {
    /// The text of the block.
    pub data: &'a [u8],
    /// Where each field's value lies, for one row after another.
    pub spans: &'a [ValueSpan],
    /// The index of this column's field.
    pub field: usize,
    /// The number of fields in a row.
    pub width: usize,
    /// The text that stands in where an object lacks the field.
    pub default: Option<&'a str>,
    /// This is false only if the block holds no backslash.
    pub may_have_escapes: bool,
}

impl JsonColumn<'_> {
    #[inline(always)]
    fn span(&self, row: usize) -> ValueSpan {
        self.spans[row * self.width + self.field]
    }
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
        let Range { start, end } = self.span(row).range();
        match &self.data[start..end] {
            // The value is missing or null.
            [] | [b'n', ..] => None,
            [b'"', inner @ .., _] => {
                if self.may_have_escapes && inner.contains(&b'\\') {
                    return None;
                }
                Some((start + 1, end - 1))
            }
            _ => Some((start, end)),
        }
    }

    fn push_cell(&self, row: usize, builder: &mut ColumnBuilder) {
        let span = self.span(row);
        if span == ValueSpan::MISSING {
            builder.push_option(self.default);
        } else {
            push_json_value(&self.data[span.range()], builder);
        }
    }
}
