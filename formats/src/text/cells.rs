//! The fields of one column in a block of text, as a column builder takes them.

use std::cell::RefCell;
use std::hint::select_unpredictable;
use std::ops::Range;

use tideload_base::vectorised;

use super::tokenize::Record;
use super::unquote::{Marks, Unquoter};
use crate::convert::{Cell, Cells, ColumnBuilder};
use crate::spec::Escapes;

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
    /// Whether values must be searched for escapes, and for quotes other than their outer two.
    pub may_have_escapes: bool,
    /// Whether some records lack their last fields.
    pub is_ragged: bool,
    /// The rules that make a value of a field.
    pub unquoter: &'a Unquoter,
    /// The buffer in which a value is unescaped.
    pub unescaped: RefCell<Vec<u8>>,
}

impl TextColumn<'_> {
    /// Gives each cell the span of its field, as it is written.
    fn find_fields(&self, records: &[Record], cells: &mut [Cell]) {
        let records = &records[..cells.len()];
        let Some(before) = self.position.checked_sub(1) else {
            let ends = self.ends;
            for (cell, record) in cells.iter_mut().zip(records) {
                *cell = Cell::at(record.start as usize..ends[record.first as usize] as usize);
            }
            return;
        };
        let separator_length = self.separator_length as u32;
        let ends = &self.ends[before..];
        // The cells first get the two ends around their field, which is one load and one store.
        let around = |pair: &[u32]| Cell {
            start: pair[0],
            length: pair[1],
        };
        let width = records[0].count as usize;
        let first = records[0].first as usize;
        let last = records[records.len() - 1].first as usize;
        if last - first == width * (records.len() - 1) && width >= 2 && !self.is_ragged {
            // No record has been dropped from among these, so their fields lie evenly apart.
            for (cell, fields) in cells.iter_mut().zip(ends[first..last].chunks_exact(width)) {
                *cell = around(fields);
            }
            cells[records.len() - 1] = around(&ends[last..]);
        } else {
            for (cell, record) in cells.iter_mut().zip(records) {
                *cell = around(&ends[record.first as usize..]);
            }
        }
        vectorised(
            #[inline(always)]
            move || {
                for cell in cells {
                    cell.start += separator_length;
                    cell.length -= cell.start;
                }
            },
        );
    }

    /// Returns whether some field starts as only a quoted one or a NULL can.
    fn has_special_field(&self, cells: &[Cell]) -> bool {
        let data = self.data;
        let is_special = &self.unquoter.is_special;
        let first_byte = |cell: &Cell| data.get(cell.start as usize).copied().unwrap_or(0);
        cells
            .iter()
            .any(|cell| is_special[usize::from(first_byte(cell))])
    }

    /// Returns whether every field is in quotes, as many writers have them.
    #[inline(always)]
    fn are_all_quoted(&self, cells: &[Cell]) -> bool {
        let data = self.data;
        let Some(quote) = self
            .unquoter
            .quote
            .filter(|quote| self.unquoter.null.first() != Some(quote))
        else {
            return false;
        };
        cells.iter().all(|cell| matches!(data[cell.span()], [first, .., last] if first == quote && last == quote))
    }

    /// Takes the quotes off the fields that have them, and marks those that stand for NULL.
    #[inline(always)]
    fn unwrap_fields(&self, cells: &mut [Cell]) {
        let data = self.data;
        let unquoter = self.unquoter;
        let null = &unquoter.null[..];
        let empty_is_null = unquoter.empty_is_null;
        // No byte is 256, which stands for the lack of a quote.
        let quote = unquoter.quote.map_or(256, u16::from);
        let trimmed = if unquoter.trim_double_quotes {
            b'"'.into()
        } else {
            quote
        };
        for cell in cells {
            let field = &data[cell.span()];
            if field.len() == null.len() && field.first() == null.first() && field == null {
                *cell = Cell::NULL;
            } else if let [first, .., last] = *field {
                let is_quote = (u16::from(first) == quote) | (u16::from(first) == trimmed);
                let quotes = u32::from(is_quote & (first == last));
                cell.start += quotes;
                cell.length -= 2 * quotes;
            } else if field.is_empty() && empty_is_null {
                *cell = Cell::NULL;
            }
        }
    }

    /// Marks the values that hold a quote or an escape.
    #[inline(always)]
    fn find_escaped(&self, cells: &mut [Cell], marks: Marks) {
        let data = self.data;
        for cell in cells {
            if cell.is_verbatim() {
                *cell = select_unpredictable(
                    has_marks(data, cell.span(), marks),
                    Cell::INDIRECT,
                    *cell,
                );
            }
        }
    }
}

#[inline(always)]
fn has_marks(data: &[u8], span: Range<usize>, Marks { one, other }: Marks) -> bool {
    let length = span.end - span.start;
    // A short value is searched in a register, with no call.
    if length <= 64
        && let Some(bytes) = data.get(span.start..span.start + 64)
    {
        let mut is_found = false;
        for (index, byte) in (0..64u8).zip(bytes) {
            is_found |= ((*byte == one) | (*byte == other)) & (index < length as u8);
        }
        return is_found;
    }
    memchr::memchr2(one, other, &data[span]).is_some()
}

impl Cells for TextColumn<'_> {
    fn data(&self) -> &[u8] {
        self.data
    }

    fn locate(&self, first_row: usize, cells: &mut [Cell]) {
        self.find_fields(&self.records[first_row..], cells);
        if self.unquoter.trims {
            for cell in &mut *cells {
                *cell = cell.trimmed(self.data);
            }
        }
        let mut other_nulls = 0u128;
        if !self.unquoter.other_nulls.is_empty() {
            for (index, cell) in cells.iter().enumerate() {
                other_nulls |=
                    u128::from(self.unquoter.is_other_null(&self.data[cell.span()])) << index;
            }
        }
        let is_special = self.has_special_field(cells);
        // Outside quotes only an escape can change a value.
        let may_be_escaped =
            self.may_have_escapes && (is_special || self.unquoter.escape.is_some());
        vectorised(
            #[inline(always)]
            || {
                if is_special && self.are_all_quoted(cells) {
                    for cell in &mut *cells {
                        cell.start += 1;
                        cell.length -= 2;
                    }
                } else if is_special {
                    self.unwrap_fields(cells);
                } else if self.unquoter.empty_is_null {
                    for cell in &mut *cells {
                        *cell = if cell.length == 0 { Cell::NULL } else { *cell };
                    }
                }
                if may_be_escaped
                    && let Some(marks) = Marks::new(self.unquoter.quote, self.unquoter.escape)
                {
                    self.find_escaped(cells, marks);
                }
            },
        );
        while other_nulls != 0 {
            cells[other_nulls.trailing_zeros() as usize] = Cell::NULL;
            other_nulls &= other_nulls - 1;
        }
    }

    fn locate_roughly(&self, first_row: usize, cells: &mut [Cell]) {
        if self.unquoter.has_marks_in_numbers() {
            return self.locate(first_row, cells);
        }
        self.find_fields(&self.records[first_row..], cells);
    }

    fn push_cell(&self, row: usize, builder: &mut ColumnBuilder) {
        let mut field = [Cell::NULL];
        self.find_fields(&self.records[row..], &mut field);
        let mut buffer = self.unescaped.borrow_mut();
        match self
            .unquoter
            .value(&self.data[field[0].span()], &mut buffer)
        {
            // An escape can spell any byte.
            Some(value)
                if self.unquoter.escapes == Escapes::Postgres
                    && !builder.kind().is_binary()
                    && str::from_utf8(value).is_err() =>
            {
                builder.push_invalid(value)
            }
            Some(value) => builder.push(value),
            None => builder.push_null(),
        }
    }
}
