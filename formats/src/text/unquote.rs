//! The value of a field: quotes, escapes and NULL.

use tideload_base::{ColumnType, vectorised};

use super::escapes::unescape;
use crate::convert::{HiveNesting, Spelling, Writer};
use crate::spec::{Dialect, Escapes};

/// The quotes of a value of up to this length are all found at once.
const SHORT_VALUE_BYTES: usize = 64;

/// Turns a field, as it is written, into its value.
pub(super) struct Unquoter {
    pub quote: Option<u8>,
    pub escape: Option<u8>,
    pub trim_double_quotes: bool,
    pub empty_is_null: bool,
    pub null: Vec<u8>,
    /// The other fields that mean NULL.
    pub other_nulls: Vec<Vec<u8>>,
    /// Whether the spaces around a field are dropped, before its quotes are.
    pub trims: bool,
    pub escapes: Escapes,
    /// This is set for a nested column of Hive text.
    nesting: Option<HiveNesting>,
    /// The first bytes that may make a value differ from its field.
    pub is_special: [bool; 256],
}

/// The quote and the escape, which a value is searched for. With only one, both fields hold it.
#[derive(Clone, Copy)]
pub(super) struct Marks {
    pub one: u8,
    pub other: u8,
}

impl Marks {
    #[inline(always)]
    pub(super) fn new(quote: Option<u8>, escape: Option<u8>) -> Option<Self> {
        let one = quote.or(escape)?;
        let other = escape.unwrap_or(one);
        Some(Self { one, other })
    }
}

impl Unquoter {
    /// Makes the unquoter of a dialect.
    pub(super) fn new(dialect: &Dialect) -> Self {
        let mut is_special = [false; 256];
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
            other_nulls: Vec::new(),
            trims: dialect.quotes_after_spaces,
            escapes: dialect.escapes,
            nesting: None,
            is_special,
        }
    }

    /// Makes the unquoter of a column. In text, the column's own NULLs replace the dialect's, which
    /// could be data there. The builder of any other column knows its NULLs, quoted or not.
    pub(super) fn of_column(dialect: &Dialect, spelling: &Spelling, kind: &ColumnType) -> Self {
        let mut own = dialect.clone();
        let mut other_nulls = Vec::new();
        if kind.is_text() || kind.is_binary() {
            other_nulls.extend(spelling.nulls.iter().map(|text| text.clone().into_bytes()));
            own.empty_is_null |= spelling.nulls.iter().any(String::is_empty);
            own.null = other_nulls.pop().unwrap_or(own.null);
        }
        Self {
            other_nulls,
            trims: spelling.trims_spaces,
            nesting: match &dialect.writer {
                Writer::Hive(nesting) if kind.is_nested() => Some(nesting.clone()),
                _ => None,
            },
            ..Self::new(&own)
        }
    }

    /// Returns whether a number, a time or a boolean could hold the quote or the escape, or stand
    /// for NULL. If not, their parsers refuse each field that is not its own value.
    #[inline]
    pub(super) fn has_marks_in_numbers(&self) -> bool {
        let is_in_numbers = |mark: u8| mark.is_ascii_alphanumeric() || b" +-.:".contains(&mark);
        self.quote.is_some_and(is_in_numbers)
            || self.escape.is_some_and(is_in_numbers)
            || matches!(
                self.null.first(),
                Some(b'0'..=b'9' | b'-' | b'.' | b't' | b'T' | b'f' | b'F')
            )
    }

    /// Returns the field's value, or `None` for NULL. One that needs unescaping is made in `buffer`.
    pub(super) fn value<'a>(
        &self,
        mut field: &'a [u8],
        buffer: &'a mut Vec<u8>,
    ) -> Option<&'a [u8]> {
        if self.trims {
            field = field.trim_ascii();
        }
        if field == self.null
            || (field.is_empty() && self.empty_is_null)
            || self.is_other_null(field)
        {
            return None;
        }
        let value = match field {
            [first, inner @ .., last] if first == last && Some(*first) == self.quote => {
                self.unescape(inner, self.quote, buffer)
            }
            [b'"', inner @ .., b'"'] if self.trim_double_quotes => {
                self.unescape(inner, None, buffer)
            }
            _ if self.escapes == Escapes::InQuotes || self.has_escapes_in_parts(field) => field,
            _ => self.unescape(field, None, buffer),
        };
        Some(value)
    }

    /// Returns whether a field's escapes protect the separators inside it, and so must stay until
    /// it is taken apart.
    fn has_escapes_in_parts(&self, field: &[u8]) -> bool {
        let is_json = matches!(field, [b'[' | b'{', ..]);
        self.nesting
            .as_ref()
            .is_some_and(|nesting| !(nesting.takes_json && is_json))
    }

    #[inline]
    pub(super) fn is_other_null(&self, field: &[u8]) -> bool {
        self.other_nulls.iter().any(|null| null == field)
    }

    /// Removes the escapes from a text, and halves each doubled `quote`.
    #[inline]
    fn unescape<'a>(&self, text: &'a [u8], quote: Option<u8>, buffer: &'a mut Vec<u8>) -> &'a [u8] {
        let Some(marks) = Marks::new(quote, self.escape) else {
            return text;
        };
        if self.escape.is_none() && text.len() <= SHORT_VALUE_BYTES {
            return vectorised(
                #[inline(always)]
                move || halve_quotes(text, marks.one, buffer),
            );
        }
        buffer.clear();
        let mut rest = text;
        while let Some(at) = memchr::memchr2(marks.one, marks.other, rest) {
            buffer.extend_from_slice(&rest[..at]);
            let mark = rest[at];
            let after = &rest[at + 1..];
            let next = after.first().copied();
            let meant = if Some(mark) == self.escape {
                unescape(self.escapes, after, next == quote || next == self.escape)
            } else {
                (next == Some(mark)).then_some((mark, 1))
            };
            // A lone quote is data, and so is an escape that escapes nothing.
            let (byte, length) = meant.unwrap_or((mark, 0));
            buffer.push(byte);
            rest = &after[length..];
        }
        buffer.extend_from_slice(rest);
        buffer
    }
}

/// Drops the second of each pair of quotes in a short text. Every copy has one size, and so needs no
/// call.
#[inline(always)]
fn halve_quotes<'a>(text: &[u8], quote: u8, buffer: &'a mut Vec<u8>) -> &'a [u8] {
    let mut padded = [!quote; 2 * SHORT_VALUE_BYTES];
    padded[..text.len()].copy_from_slice(text);
    let mut quotes = 0u64;
    for (index, byte) in padded[..SHORT_VALUE_BYTES].iter().enumerate() {
        quotes |= u64::from(*byte == quote) << index;
    }
    buffer.resize(2 * SHORT_VALUE_BYTES, 0);
    let mut copy = |from: usize, to: usize| {
        buffer[to..][..SHORT_VALUE_BYTES].copy_from_slice(&padded[from..][..SHORT_VALUE_BYTES]);
    };
    copy(0, 0);
    let mut dropped = 0;
    let mut firsts = quotes & (quotes >> 1);
    while firsts != 0 {
        let first = firsts.trailing_zeros() as usize;
        dropped += 1;
        copy(first + 2, first + 2 - dropped);
        firsts &= !(0b11 << first);
    }
    &buffer[..text.len() - dropped]
}
