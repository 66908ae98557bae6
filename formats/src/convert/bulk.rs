//! Pushes whole blocks of cells into a column. Each run of usual values goes through one tight loop
//! for the column's type, and any other value through the full grammar.

use arrow::array::{Array, StringArray};
use tideload_base::ColumnType;

use super::builder::Values;
use super::strings::{Plain, Strings};
use super::{ColumnBuilder, fast};

/// The values of one column, lying in a buffer of valid UTF-8.
pub(crate) trait Cells {
    /// Returns the buffer.
    fn data(&self) -> &[u8];

    /// Returns the number of cells.
    fn len(&self) -> usize;

    /// Returns where a value starts and ends in the buffer, unless the cell is NULL or needs
    /// unescaping.
    fn verbatim(&self, row: usize) -> Option<(usize, usize)>;

    /// Pushes any cell, with no concern for speed.
    fn push_cell(&self, row: usize, builder: &mut ColumnBuilder);
}

impl Cells for StringArray {
    fn data(&self) -> &[u8] {
        self.value_data()
    }

    fn len(&self) -> usize {
        Array::len(self)
    }

    #[inline(always)]
    fn verbatim(&self, row: usize) -> Option<(usize, usize)> {
        if !self.is_valid(row) {
            return None;
        }
        let offsets = self.value_offsets();
        Some((offsets[row] as usize, offsets[row + 1] as usize))
    }

    fn push_cell(&self, row: usize, builder: &mut ColumnBuilder) {
        if self.is_valid(row) {
            builder.push(self.value(row).as_bytes());
        } else {
            builder.push_null();
        }
    }
}

impl ColumnBuilder {
    /// Pushes a block of cells.
    pub(crate) fn extend(&mut self, cells: &impl Cells) {
        let mut row = 0;
        while row < cells.len() {
            row = self.extend_fast(cells, row);
            if row < cells.len() {
                cells.push_cell(row, self);
                row += 1;
            }
        }
    }

    /// Pushes cells from the row `from` on, and returns the first row that needs the full grammar.
    fn extend_fast(&mut self, cells: &impl Cells, from: usize) -> usize {
        use ColumnType::*;
        let max_bytes = self.kind.max_bytes();
        // The parsers are wrapped in closures so that each is inlined into its own copy of `fill`.
        match (&mut self.values, &self.kind) {
            (_, Uuid | Fixed(_)) => from,
            (Values::Int32(values), Date) => fill(values, cells, from, |data, start, end| {
                fast::date(data, start, end)
            }),
            (Values::Int32(values), kind) => {
                let greatest = match kind.integer_range() {
                    Some((_, greatest)) => greatest as i64,
                    None => 0,
                };
                fill(values, cells, from, |data, start, end| {
                    let value = fast::integer(data, start, end)?;
                    if value.abs() <= greatest {
                        Some(value as i32)
                    } else {
                        None
                    }
                })
            }
            (Values::Int64(values), BigInt) => fill(values, cells, from, |data, start, end| {
                fast::integer(data, start, end)
            }),
            (Values::Int64(values), &Decimal(precision, scale)) => {
                fill(values, cells, from, |data, start, end| {
                    fast::decimal(data, start, end, precision.into(), scale.into())
                })
            }
            (Values::Int64(values), &DateTime(digits @ ..=6)) => {
                fill(values, cells, from, |data, start, end| {
                    fast::date_time(data, start, end, digits.into())
                })
            }
            (Values::Int128(values), &Decimal(_, scale @ ..=ColumnType::NARROW_DIGITS)) => {
                fill(values, cells, from, |data, start, end| {
                    fast::decimal(data, start, end, 18, scale.into()).map(i128::from)
                })
            }
            (Values::Double(values), _) => fill(values, cells, from, |data, start, end| {
                fast::double(data, start, end)
            }),
            (Values::Float(values), _) => fill(values, cells, from, |data, start, end| {
                fast::float(data, start, end)
            }),
            (Values::Strings(Strings::Coded { codes, dictionary }), _) => {
                fill(codes, cells, from, |data, start, end| {
                    if end - start <= max_bytes {
                        dictionary.code(data, start, end)
                    } else {
                        None
                    }
                })
            }
            (Values::Strings(Strings::Plain(plain)), _) => {
                fill_plain(plain, cells, from, max_bytes)
            }
            _ => from,
        }
    }
}

/// Pushes cells from the row `from` on for as long as `parse` accepts them, and returns the first
/// row that was not pushed.
#[inline(never)]
fn fill<T>(
    values: &mut Vec<T>,
    cells: &impl Cells,
    from: usize,
    mut parse: impl FnMut(&[u8], usize, usize) -> Option<T>,
) -> usize {
    // A local vector keeps its length in a register.
    let mut filled = std::mem::take(values);
    let data = cells.data();
    let length_before = filled.len();
    for row in from..cells.len() {
        let Some((start, end)) = cells.verbatim(row) else {
            break;
        };
        let Some(value) = parse(data, start, end) else {
            break;
        };
        filled.push(value);
    }
    *values = filled;
    from + values.len() - length_before
}

/// Does what [`fill`] does, for text that is stored plainly.
#[inline(always)]
fn fill_plain(plain: &mut Plain, cells: &impl Cells, from: usize, max_bytes: usize) -> usize {
    for row in from..cells.len() {
        let Some((start, end)) = cells.verbatim(row) else {
            return row;
        };
        if end - start > max_bytes {
            return row;
        }
        plain.push(cells.data(), start, end);
    }
    cells.len()
}
