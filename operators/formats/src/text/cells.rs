//! The value of a field: quotes, escapes and NULL.

use std::borrow::Cow;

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
        let &Dialect { quote, escape, trim_double_quotes, empty_is_null, ref null, escapes_line_breaks, .. } = dialect;
        let mut is_special = [false; 256];
        for byte in
            [quote, trim_double_quotes.then_some(b'"'), Some(b'\\'), null.first().copied()].into_iter().flatten()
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

    /// The field's value, or `None` for NULL.
    pub(super) fn value<'a>(&self, field: &'a [u8]) -> Option<Cow<'a, [u8]>> {
        let (inner, quote) = match field {
            _ if field == self.null => return None,
            [] if self.empty_is_null => return None,
            [first, inner @ .., last] if first == last && Some(*first) == self.quote => (inner, self.quote),
            [b'"', inner @ .., b'"'] if self.trim_double_quotes => (inner, None),
            _ => (field, None),
        };
        let is_mark = |byte: &u8| Some(*byte) == quote || Some(*byte) == self.escape;
        let Some(first_mark) = inner.iter().position(is_mark) else { return Some(inner.into()) };
        let mut value = Vec::with_capacity(inner.len());
        value.extend_from_slice(&inner[..first_mark]);
        let mut rest = inner[first_mark..].iter().copied().peekable();
        while let Some(byte) = rest.next() {
            let is_dropped = |next: &u8| Some(byte) == self.escape || (Some(byte) == quote && *next == byte);
            value.push(match rest.next_if(is_dropped) {
                Some(b'n') if self.escapes_line_breaks => b'\n',
                Some(b'r') if self.escapes_line_breaks => b'\r',
                kept => kept.unwrap_or(byte),
            });
        }
        Some(value.into())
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

    fn has_marks(&self, start: usize, end: usize) -> bool {
        let Unquoter { quote, escape, .. } = *self.unquoter;
        match (quote.or(escape), escape.or(quote)) {
            (Some(one), Some(other)) => memchr::memchr2(one, other, &self.data[start..end]).is_some(),
            _ => false,
        }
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
            let is_escaped = self.may_have_escapes && self.unquoter.escape.is_some() && self.has_marks(start, end);
            return (!is_escaped).then_some((start, end));
        }
        let is_quote = Some(first) == self.unquoter.quote || (first == b'"' && self.unquoter.trim_double_quotes);
        let is_quoted = is_quote && end - start >= 2 && self.data[end - 1] == first;
        (is_quoted && !(self.may_have_escapes && self.has_marks(start + 1, end - 1))).then_some((start + 1, end - 1))
    }

    fn push_cell(&self, row: usize, builder: &mut ColumnBuilder) {
        let (start, end) = self.span(row);
        match self.unquoter.value(&self.data[start..end]) {
            Some(value) => builder.push(&value),
            None => builder.push_null(),
        }
    }
}
