//! The values of one column as a decoder finds them: spans of a block of text.

use std::ops::Range;

use arrow::array::{Array, StringArray};

use super::ColumnBuilder;

/// Where the text of one value lies in its buffer, exactly as it is to be parsed.
#[derive(Clone, Copy, PartialEq)]
#[repr(align(8))]
pub(crate) struct Cell {
    pub start: u32,
    pub length: u32,
}

impl Cell {
    pub(crate) const NULL: Self = Self {
        start: 0,
        length: u32::MAX,
    };
    /// A value that is not in the buffer as it reads, such as one with escapes.
    pub(crate) const INDIRECT: Self = Self {
        start: 0,
        length: u32::MAX - 1,
    };

    #[inline(always)]
    pub(crate) fn at(span: Range<usize>) -> Self {
        Self {
            start: span.start as u32,
            length: (span.end - span.start) as u32,
        }
    }

    #[inline(always)]
    pub(crate) fn is_null(self) -> bool {
        self.length == Self::NULL.length
    }

    /// Returns whether the cell is neither [`Self::NULL`] nor [`Self::INDIRECT`].
    #[inline(always)]
    pub(crate) fn is_verbatim(self) -> bool {
        self.length < Self::INDIRECT.length
    }

    /// Returns a verbatim cell without the spaces around it.
    #[inline]
    pub(crate) fn trimmed(self, data: &[u8]) -> Self {
        let span = self.span();
        let rest = data[span.clone()].trim_ascii_start();
        let start = span.end - rest.len();
        Self::at(start..start + rest.trim_ascii_end().len())
    }

    /// Returns where a verbatim cell lies.
    #[inline(always)]
    pub(crate) fn span(self) -> Range<usize> {
        self.start as usize..self.start as usize + self.length as usize
    }
}

/// Returns the length of the longest verbatim cell.
#[inline(always)]
pub(super) fn longest(cells: &[Cell]) -> usize {
    let mut longest = 0;
    for cell in cells {
        longest = longest.max(if cell.is_verbatim() { cell.length } else { 0 });
    }
    longest as usize
}

/// The values of one column, lying in a buffer. Each is valid UTF-8, unless the column is binary.
pub(crate) trait Cells {
    /// Returns the buffer.
    fn data(&self) -> &[u8];

    /// Fills `cells` with those of the rows from `first_row` on. There are at most 128.
    fn locate(&self, first_row: usize, cells: &mut [Cell]);

    /// Does as `locate`, but may leave a cell with its quotes or its spelling of NULL, if no parser
    /// of numbers and times accepts that.
    fn locate_roughly(&self, first_row: usize, cells: &mut [Cell]) {
        self.locate(first_row, cells);
    }

    /// Returns whether some values may be numbers by their own syntax, and so have no separators.
    fn has_own_numbers(&self) -> bool {
        false
    }

    /// Pushes the value of any row, with no concern for speed.
    fn push_cell(&self, row: usize, builder: &mut ColumnBuilder);
}

impl Cells for StringArray {
    fn data(&self) -> &[u8] {
        self.value_data()
    }

    fn locate(&self, first_row: usize, cells: &mut [Cell]) {
        let offsets = self.value_offsets();
        for (row, cell) in (first_row..).zip(cells) {
            *cell = if self.is_valid(row) {
                Cell::at(offsets[row] as usize..offsets[row + 1] as usize)
            } else {
                Cell::NULL
            };
        }
    }

    fn push_cell(&self, row: usize, builder: &mut ColumnBuilder) {
        if self.is_valid(row) {
            builder.push(self.value(row).as_bytes());
        } else {
            builder.push_null();
        }
    }
}
