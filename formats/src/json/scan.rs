//! Finds where the tokens of JSON end, eight bytes at a time. It accepts only valid JSON, and NaN. `None`
//! means only that the full parser must decide.

const ONES: u64 = u64::from_ne_bytes([1; 8]);
const HIGH_BITS: u64 = ONES << 7;
/// A value that is skipped may nest this deeply.
const MAX_SKIPPED_DEPTH: usize = 32;

/// One row of a block. Offsets count from the start of the block.
pub(super) struct Row<'a> {
    /// The whole block, so that a word can be loaded past the end of the row.
    pub data: &'a [u8],
    pub end: usize,
}

/// What follows an opening bracket, an element or an entry.
pub(super) enum Next {
    /// Another one starts here.
    Item(usize),
    /// The closing bracket, which ends here.
    End(usize),
}

impl Row<'_> {
    /// Returns 0, which JSON allows nowhere, past the end of the block.
    #[inline(always)]
    pub(super) fn byte(&self, at: usize) -> u8 {
        self.data.get(at).copied().unwrap_or(0)
    }

    #[inline(always)]
    fn word(&self, at: usize) -> u64 {
        match self.data.get(at..at + 8) {
            Some(bytes) => u64::from_le_bytes(bytes.try_into().expect("there are eight")),
            None => self.last_word(at),
        }
    }

    #[cold]
    fn last_word(&self, at: usize) -> u64 {
        u64::from_le_bytes(std::array::from_fn(|index| self.byte(at + index)))
    }

    #[inline(always)]
    pub(super) fn after_spaces(&self, mut at: usize) -> usize {
        while self.byte(at) <= b' '
            && at < self.end
            && matches!(self.byte(at), b' ' | b'\t' | b'\r' | b'\n')
        {
            at += 1;
        }
        at
    }

    /// Says what follows the opening bracket at `at`.
    #[inline(always)]
    pub(super) fn first_item(&self, at: usize, closer: u8) -> Next {
        let at = self.after_spaces(at + 1);
        if self.byte(at) == closer {
            return Next::End(at + 1);
        }
        Next::Item(at)
    }

    /// Says what follows the item that ends at `at`.
    #[inline(always)]
    pub(super) fn next_item(&self, mut at: usize, closer: u8) -> Option<Next> {
        if self.byte(at) != b',' {
            at = self.after_spaces(at);
            if self.byte(at) == closer {
                return Some(Next::End(at + 1));
            }
            if self.byte(at) != b',' {
                return None;
            }
        }
        Some(Next::Item(self.after_spaces(at + 1)))
    }

    /// Returns the offset after the closing quote of a key that has no escapes.
    #[inline(always)]
    pub(super) fn key_end(&self, start: usize) -> Option<usize> {
        let closer = self.next_special(start + 1);
        (self.byte(start) == b'"' && self.byte(closer) == b'"').then_some(closer + 1)
    }

    /// Returns where the value of the key that ends at `at` starts.
    #[inline(always)]
    pub(super) fn after_colon(&self, at: usize) -> Option<usize> {
        let at = self.after_spaces(at);
        (self.byte(at) == b':').then(|| self.after_spaces(at + 1))
    }

    #[inline(always)]
    pub(super) fn value_end(&self, start: usize) -> Option<usize> {
        match self.byte(start) {
            b'"' => self.string_end(start),
            first @ (b'-' | b'0'..=b'9') => self.number_end(start + usize::from(first == b'-')),
            _ => self.any_value_end(start, 0),
        }
    }

    fn any_value_end(&self, start: usize, depth: usize) -> Option<usize> {
        let literal_end = |literal: &[u8]| {
            let end = start + literal.len();
            (self.data.get(start..end)? == literal).then_some(end)
        };
        match self.byte(start) {
            b'n' => literal_end(b"null"),
            b'N' => literal_end(b"NaN"),
            b't' => literal_end(b"true"),
            b'f' => literal_end(b"false"),
            b'"' | b'-' | b'0'..=b'9' => self.value_end(start),
            b'[' => self.container_end(start, b']', depth),
            b'{' => self.container_end(start, b'}', depth),
            _ => None,
        }
    }

    fn container_end(&self, start: usize, closer: u8, depth: usize) -> Option<usize> {
        if depth == MAX_SKIPPED_DEPTH {
            return None;
        }
        let mut next = self.first_item(start, closer);
        loop {
            let value = match next {
                Next::End(end) => return Some(end),
                Next::Item(key) if closer == b'}' => self.after_colon(self.key_end(key)?)?,
                Next::Item(value) => value,
            };
            next = self.next_item(self.any_value_end(value, depth + 1)?, closer)?;
        }
    }

    /// Returns the end of a number whose digits start at `start`.
    #[inline(always)]
    fn number_end(&self, start: usize) -> Option<usize> {
        let mut end = self.digits_end(start)?;
        // JSON allows no leading zero.
        if (self.byte(start) == b'0') & (end != start + 1) {
            return None;
        }
        if self.byte(end) == b'.' {
            end = self.digits_end(end + 1)?;
        }
        if self.byte(end) | 0x20 == b'e' {
            let has_sign = matches!(self.byte(end + 1), b'+' | b'-');
            end = self.digits_end(end + 1 + usize::from(has_sign))?;
        }
        Some(end)
    }

    /// Returns the offset of the byte that follows one or more digits.
    #[inline(always)]
    fn digits_end(&self, start: usize) -> Option<usize> {
        let end = self.next_marked(start, |word| {
            // Adding 0x76 sets the high bit of a byte that is above 9.
            let digits = word ^ (ONES * u64::from(b'0'));
            digits | digits.wrapping_add(ONES * 0x76)
        });
        (end > start).then_some(end)
    }

    #[inline(always)]
    fn string_end(&self, start: usize) -> Option<usize> {
        let mut at = self.next_special(start + 1);
        while self.byte(at) != b'"' {
            at = self.next_special(self.escape_end(at)?);
        }
        Some(at + 1)
    }

    fn escape_end(&self, start: usize) -> Option<usize> {
        match self.data.get(start..)? {
            [
                b'\\',
                b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't',
                ..,
            ] => Some(start + 2),
            [b'\\', b'u', rest @ ..] if rest.get(..4)?.iter().all(u8::is_ascii_hexdigit) => {
                Some(start + 6)
            }
            _ => None,
        }
    }

    /// Returns the offset of the next quote, backslash or control character.
    #[inline(always)]
    fn next_special(&self, start: usize) -> usize {
        self.next_marked(start, |word| {
            let below = |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit)) & !word;
            let quotes = below(word ^ (ONES * u64::from(b'"')), 1);
            let backslashes = below(word ^ (ONES * u64::from(b'\\')), 1);
            quotes | backslashes | below(word, b' ')
        })
    }

    /// Returns the offset of the first byte whose high bit `mark` sets. It must set that of a zero.
    #[inline(always)]
    fn next_marked(&self, mut at: usize, mark: impl Fn(u64) -> u64) -> usize {
        loop {
            let marks = mark(self.word(at)) & HIGH_BITS;
            if marks != 0 {
                return at + marks.trailing_zeros() as usize / 8;
            }
            at += 8;
        }
    }
}
