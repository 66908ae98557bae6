//! Records which rows of a growing column are NULL. A column that has none pays nothing.

use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};

#[derive(Default)]
pub(super) struct NullRows {
    /// A bit for each row, which is set if it is NULL. The rows past the end are not.
    words: Vec<u64>,
}

impl NullRows {
    pub(super) fn mark(&mut self, row: usize) {
        self.mark_all(row, 1);
    }

    /// Marks the row `first_row + i` for each bit `i` that is set.
    #[inline(always)]
    pub(super) fn mark_all(&mut self, first_row: usize, bits: u64) {
        if bits == 0 {
            return;
        }
        let word = first_row / 64;
        if self.words.len() < word + 2 {
            self.words.resize(word + 2, 0);
        }
        let shifted = u128::from(bits) << (first_row % 64);
        self.words[word] |= shifted as u64;
        self.words[word + 1] |= (shifted >> 64) as u64;
    }

    /// Takes the record for a column of so many rows, if any of them is NULL.
    pub(super) fn take(&mut self, rows: usize) -> Option<NullBuffer> {
        if self.words.is_empty() {
            return None;
        }
        self.words.resize(rows.div_ceil(64), 0);
        let valid: Vec<u64> = self.words.drain(..).map(|nulls| (!nulls).to_le()).collect();
        Some(BooleanBuffer::new(Buffer::from_vec(valid), 0, rows).into())
    }
}
