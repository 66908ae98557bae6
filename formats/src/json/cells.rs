//! The values at one place in a block of JSON, as a column builder takes them.

use std::ops::Range;

use crate::convert::{Cell, Cells, ColumnBuilder, push_json_value};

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
        Self::at(start..start + part.len())
    }

    #[inline(always)]
    pub(super) fn at(span: Range<usize>) -> Self {
        Self {
            start: span.start as u32,
            end: span.end as u32,
        }
    }

    #[inline(always)]
    fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

/// The values at one place in the rows of a block.
#[derive(Clone, Copy)]
pub(super) struct JsonColumn<'a> {
    /// The text of the block.
    pub data: &'a [u8],
    /// Where each value lies.
    pub spans: &'a [ValueSpan],
    /// The text that stands in where an object lacks the value.
    pub default: Option<&'a str>,
    /// This is false only if the block holds no backslash.
    pub may_have_escapes: bool,
}

impl<'a> JsonColumn<'a> {
    /// Makes a column that has no values yet.
    pub(super) fn of_block(data: &'a [u8], may_have_escapes: bool) -> Self {
        Self {
            data,
            spans: &[],
            default: None,
            may_have_escapes,
        }
    }
}

impl Cells for JsonColumn<'_> {
    fn data(&self) -> &[u8] {
        self.data
    }

    fn locate(&self, first_row: usize, cells: &mut [Cell]) {
        for (cell, span) in cells.iter_mut().zip(&self.spans[first_row..]) {
            let Range { start, end } = span.range();
            *cell = match &self.data[start..end] {
                [b'"', inner @ .., _] => {
                    if self.may_have_escapes && memchr::memchr(b'\\', inner).is_some() {
                        Cell::INDIRECT
                    } else {
                        Cell::at(start + 1..end - 1)
                    }
                }
                [] if self.default.is_some() => Cell::INDIRECT,
                [] | [b'n', ..] => Cell::NULL,
                _ => Cell::at(start..end),
            };
        }
    }

    fn has_own_numbers(&self) -> bool {
        true
    }

    fn push_cell(&self, row: usize, builder: &mut ColumnBuilder) {
        let span = self.spans[row];
        if span == ValueSpan::MISSING {
            builder.push_default(self.default);
        } else {
            push_json_value(&self.data[span.range()], builder);
        }
    }
}
