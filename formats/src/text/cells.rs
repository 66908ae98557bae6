//! The value of a field: quotes, escapes and NULL.

use std::cell::RefCell;

use super::Dialect;
use super::tokenize::Record;
use crate::convert::{Cells, ColumnBuilder};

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

impl Unquoter {
    pub(super) fn new(dialect: &Dialect) -> Self {
        let &Dialect {
            quote,
            escape,
            trim_double_quotes,
            empty_is_null,
            ref null,
            escapes_line_breaks,
            ..
        } = dialect;
        let mut is_special = [false; 256];
        for byte in [
            quote,
            trim_double_quotes.then_some(b'"'),
            Some(b'\\'),
            null.first().copied(),
        ]
        .into_iter()
        .flatten()
        {
            is_special[usize::from(byte)] = true;
        }
        Self {
            quote,
            escape,
            trim_double_quotes,
            empty_is_null: empty_is_null || null.is_empty(),
            null: null.clone(),
            escapes_line_breaks,
            is_special,
        }
    }

    /// The field's value, or `None` for NULL. One that needs unescaping is made in `value`.
    pub(super) fn value<'a>(&self, field: &'a [u8], value: &'a mut Vec<u8>) -> Option<&'a [u8]> {
        let (inner, quote) = match field {
            _ if field == self.null => return None,
            [] if self.empty_is_null => return None,
            [first, inner @ .., last] if first == last && Some(*first) == self.quote => {
                (inner, self.quote)
            }
            [b'"', inner @ .., b'"'] if self.trim_double_quotes => (inner, None),
            _ => (field, None),
        };
        let Some((one, other)) = quote.or(self.escape).zip(self.escape.or(quote)) else {
            return Some(inner);
        };
        let mut rest = inner;
        value.clear();
        while let Some(at) = memchr::memchr2(one, other, rest) {
            value.extend_from_slice(&rest[..at]);
            let mark = rest[at];
            let next = rest
                .get(at + 1)
                .copied()
                .filter(|next| Some(mark) == self.escape || *next == mark);
            value.push(match next {
                Some(b'n') if self.escapes_line_breaks => b'\n',
                Some(b'r') if self.escapes_line_breaks => b'\r',
                kept => kept.unwrap_or(mark),
            });
            rest = &rest[at + 1 + usize::from(next.is_some())..];
        }
        value.extend_from_slice(rest);
        Some(value)
    }
}

/// One field of each good record in a block.
pub(super) struct TextColumn<'a> {
    pub data: &'a [u8],
    pub records: &'a [Record],
    pub ends: &'a [u32],
    pub position: usize,
    pub separator_length: usize,
    pub may_have_escapes: bool,
    pub unquoter: &'a Unquoter,
    pub unescaped: RefCell<Vec<u8>>,
}

impl TextColumn<'_> {
    #[inline(always)]
    fn span(&self, row: usize) -> (usize, usize) {
        let record = self.records[row];
        let index = record.first as usize + self.position;
        let start = if self.position == 0 {
            record.start as usize
        } else {
            self.ends[index - 1] as usize + self.separator_length
        };
        (start, self.ends[index] as usize)
    }

    #[inline(always)]
    fn has_marks(&self, start: usize, end: usize) -> bool {
        let Unquoter { quote, escape, .. } = *self.unquoter;
        let Some((one, other)) = quote.or(escape).zip(escape.or(quote)) else {
            return false;
        };
        // A short value is searched in a register, with no call.
        let Some(bytes) = self.data[start..]
            .first_chunk::<16>()
            .filter(|_| end - start <= 16)
        else {
            return memchr::memchr2(one, other, &self.data[start..end]).is_some();
        };
        let marks = u128::from_le_bytes(bytes.map(|byte| u8::from(byte == one || byte == other)));
        (marks.trailing_zeros() as usize / 8) < end - start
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
        let (start, end) = self.span(row);
        if start == end {
            return (!self.unquoter.empty_is_null).then_some((start, end));
        }
        let first = self.data[start];
        if !self.unquoter.is_special[usize::from(first)] {
            // Outside quotes only an escape can change a value.
            let is_escaped = self.may_have_escapes
                && self.unquoter.escape.is_some()
                && self.has_marks(start, end);
            return (!is_escaped).then_some((start, end));
        }
        let is_quote = Some(first) == self.unquoter.quote
            || (first == b'"' && self.unquoter.trim_double_quotes);
        let is_quoted = is_quote && end - start >= 2 && self.data[end - 1] == first;
        (is_quoted && !(self.may_have_escapes && self.has_marks(start + 1, end - 1)))
            .then_some((start + 1, end - 1))
    }

    fn push_cell(&self, row: usize, builder: &mut ColumnBuilder) {
        let (start, end) = self.span(row);
        match self
            .unquoter
            .value(&self.data[start..end], &mut self.unescaped.borrow_mut())
        {
            Some(value) => builder.push(value),
            None => builder.push_null(),
        }
    }
}
