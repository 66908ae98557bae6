//! The value of a field: quotes, escapes and NULL.

use std::cell::RefCell;
use std::ops::Range;

use super::tokenize::Record;
use crate::convert::{Cells, ColumnBuilder};
use crate::spec::Dialect;

/// Turns a field, as it is written, into its value.
pub(super) struct Unquoter {
    quote: Option<u8>,
    escape: Option<u8>,
    trim_double_quotes: bool,
    empty_is_null: bool,
    null: Vec<u8>,
    escapes_line_breaks: bool,
    /// The first bytes that may make a value differ from its field.
    is_special: [bool; 256],
}

/// The quote and the escape, which a value is searched for. With only one, both fields hold it.
#[derive(Clone, Copy)]
struct Marks {
    one: u8,
    other: u8,
}

impl Marks {
    #[inline(always)]
    fn new(quote: Option<u8>, escape: Option<u8>) -> Option<Self> {
        let one = quote.or(escape)?;
        let other = escape.unwrap_or(one);
        Some(Self { one, other })
    }
}

impl Unquoter {
    /// Makes the unquoter of a dialect.
    pub(super) fn new(dialect: &Dialect) -> Self {
        let mut is_special = [false; 256];
        is_special[usize::from(b'\\')] = true;
        if let Some(quote) = dialect.quote {
            is_special[usize::from(quote)] = true;
        }
        if dialect.trim_double_quotes {
            is_special[usize::from(b'"')] = true;
        }
        if let Some(&first) = dialect.null.first() {
            is_special[usize::from(first)] = true;
        }
        Self {
            quote: dialect.quote,
            escape: dialect.escape,
            trim_double_quotes: dialect.trim_double_quotes,
            empty_is_null: dialect.empty_is_null || dialect.null.is_empty(),
            null: dialect.null.clone(),
            escapes_line_breaks: dialect.escapes_line_breaks,
            is_special,
        }
    }

    /// Returns the field's value, or `None` for NULL. One that needs unescaping is made in `buffer`.
    pub(super) fn value<'a>(&self, field: &'a [u8], buffer: &'a mut Vec<u8>) -> Option<&'a [u8]> {
        if field == self.null || (field.is_empty() && self.empty_is_null) {
            return None;
        }
        let value = match field {
            [first, inner @ .., last] if first == last && Some(*first) == self.quote => {
                self.unescape(inner, self.quote, buffer)
            }
            [b'"', inner @ .., b'"'] if self.trim_double_quotes => {
                self.unescape(inner, None, buffer)
            }
            _ => self.unescape(field, None, buffer),
        };
        Some(value)
    }

    /// Removes the escapes from a text, and halves each doubled `quote`.
    #[inline]
    fn unescape<'a>(&self, text: &'a [u8], quote: Option<u8>, buffer: &'a mut Vec<u8>) -> &'a [u8] {
        let Some(marks) = Marks::new(quote, self.escape) else {
            return text;
        };
        let mut rest = text;
        buffer.clear();
        while let Some(at) = memchr::memchr2(marks.one, marks.other, rest) {
            buffer.extend_from_slice(&rest[..at]);
            let mark = rest[at];
            if let Some(&next) = rest.get(at + 1)
                && (Some(mark) == self.escape || next == mark)
            {
                buffer.push(match next {
                    b'n' if self.escapes_line_breaks => b'\n',
                    b'r' if self.escapes_line_breaks => b'\r',
                    _ => next,
                });
                rest = &rest[at + 2..];
            } else {
                // A lone quote, or an escape at the very end, is data.
                buffer.push(mark);
                rest = &rest[at + 1..];
            }
        }
        buffer.extend_from_slice(rest);
        buffer
    }
}

/// One field of each good record in a block.
pub(super) struct TextColumn<'a> {
    /// The text of the block.
    pub data: &'a [u8],
    /// The records that are rows.
    pub records: &'a [Record],
    /// Where each field of the block ends.
    pub ends: &'a [u32],
    /// The place of this column's field in a record.
    pub position: usize,
    /// The number of bytes between two fields.
    pub separator_length: usize,
    /// This is false only if no field holds an escape, or a quote other than its outer two.
    pub may_have_escapes: bool,
    /// The rules that make a value of a field.
    pub unquoter: &'a Unquoter,
    /// The buffer in which a value is unescaped.
    pub unescaped: RefCell<Vec<u8>>,
}

impl TextColumn<'_> {
    /// Returns where a row's field lies in the block.
    #[inline(always)]
    fn span(&self, row: usize) -> Range<usize> {
        let record = self.records[row];
        let index = record.first as usize + self.position;
        let start = if self.position == 0 {
            record.start as usize
        } else {
            self.ends[index - 1] as usize + self.separator_length
        };
        start..self.ends[index] as usize
    }

    /// Returns whether there is a quote or an escape from `start` to `end`.
    #[inline(always)]
    fn has_marks(&self, start: usize, end: usize) -> bool {
        let Some(Marks { one, other }) = Marks::new(self.unquoter.quote, self.unquoter.escape)
        else {
            return false;
        };
        // A short value is searched in a register, with no call.
        if let Some(bytes) = self.data[start..].first_chunk::<16>()
            && end - start <= 16
        {
            let is_mark = bytes.map(|byte| u8::from(byte == one || byte == other));
            let first_mark = u128::from_le_bytes(is_mark).trailing_zeros() as usize / 8;
            return first_mark < end - start;
        }
        memchr::memchr2(one, other, &self.data[start..end]).is_some()
    }
}

impl Cells for TextColumn<'_> {
    fn data(&self) -> &[u8] {
        self.data
    }

    fn len(&self) -> usize {
        self.records.len()
    }

    #[inline(always)]
    fn verbatim(&self, row: usize) -> Option<(usize, usize)> {
        let Range { start, end } = self.span(row);
        if start == end {
            if self.unquoter.empty_is_null {
                return None;
            }
            return Some((start, end));
        }
        let first = self.data[start];
        if !self.unquoter.is_special[usize::from(first)] {
            // Outside quotes only an escape can change a value.
            if self.may_have_escapes && self.unquoter.escape.is_some() && self.has_marks(start, end)
            {
                return None;
            }
            return Some((start, end));
        }
        let is_quote = Some(first) == self.unquoter.quote
            || (first == b'"' && self.unquoter.trim_double_quotes);
        let is_quoted = is_quote && end - start >= 2 && self.data[end - 1] == first;
        if !is_quoted || (self.may_have_escapes && self.has_marks(start + 1, end - 1)) {
            return None;
        }
        Some((start + 1, end - 1))
    }

    fn push_cell(&self, row: usize, builder: &mut ColumnBuilder) {
        let field = &self.data[self.span(row)];
        let mut buffer = self.unescaped.borrow_mut();
        match self.unquoter.value(field, &mut buffer) {
            Some(value) => builder.push(value),
            None => builder.push_null(),
        }
    }
}
