//! Encodes the columns that are neither nested nor of variable length: numbers, dates, times,
//! booleans and fixed-length bytes.

use std::ops::Range;

use arrow::array::{Array, ArrowPrimitiveType, AsArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Decimal128Type, Float32Type, Float64Type};
use parquet::basic::Encoding;
use tideload_base::{Error, Result};

use super::bounds::Bounds;
use super::integers::IntegerEncoder;
use super::pages::PageWriter;
use super::stored::to_stored;
use super::{Chunk, Slice};
use crate::narrow::Integers;

/// Returns which rows of an array are NULL, if any is.
pub(super) fn nulls_of(array: &dyn Array) -> Option<&NullBuffer> {
    array.nulls().filter(|nulls| nulls.null_count() > 0)
}

/// Encodes a column that Parquet stores as integers of `size` bytes.
pub(super) fn encode_integers(
    slices: &[Slice],
    column: usize,
    size: usize,
    allows_delta: bool,
    encoder: &mut IntegerEncoder,
    pages: &mut PageWriter,
) -> Result<Chunk> {
    encoder.values.clear();
    gather_integers(slices, column, pages, &mut encoder.values)?;
    let bounds = encoder.write(size, allows_delta, pages)?;
    Ok(pages.finish(little_endian(bounds, size)))
}

/// Encodes a column of floats that have `size` bytes. They pass through the encoder as their bits.
pub(super) fn encode_floats(
    slices: &[Slice],
    column: usize,
    size: usize,
    encoder: &mut IntegerEncoder,
    pages: &mut PageWriter,
) -> Result<Chunk> {
    let values = &mut encoder.values;
    values.clear();
    if size == 4 {
        gather::<Float32Type, _>(slices, column, pages, values, |value| {
            value.to_bits().into()
        });
    } else {
        gather::<Float64Type, _>(slices, column, pages, values, |value| {
            value.to_bits() as i64
        });
    }
    // The encoder's bounds are those of the bits, which sort differently from the floats.
    encoder.write(size, false, pages)?;

    let mut nans = 0;
    let mut bounds = None;
    for &bits in &encoder.values {
        let value = float_from_bits(bits, size);
        if value.is_nan() {
            nans += 1;
            continue;
        }
        let known = bounds.get_or_insert(Bounds {
            least: bits,
            greatest: bits,
        });
        if value.total_cmp(&float_from_bits(known.least, size)).is_lt() {
            known.least = bits;
        }
        if value
            .total_cmp(&float_from_bits(known.greatest, size))
            .is_gt()
        {
            known.greatest = bits;
        }
    }
    let mut chunk = pages.finish(little_endian(bounds, size));
    chunk.nans = nans;
    Ok(chunk)
}

#[inline(always)]
fn float_from_bits(bits: i64, size: usize) -> f64 {
    if size == 4 {
        f32::from_bits(bits as u32).into()
    } else {
        f64::from_bits(bits as u64)
    }
}

/// Gives bounds the plain encoding of a type with `size` bytes.
fn little_endian(bounds: Option<Bounds<i64>>, size: usize) -> Option<Bounds<Vec<u8>>> {
    Some(bounds?.map(|value| value.to_le_bytes()[..size].to_vec()))
}

/// Encodes a column of booleans, eight to a byte.
pub(super) fn encode_booleans(
    slices: &[Slice],
    column: usize,
    pages: &mut PageWriter,
) -> Result<Chunk> {
    let mut values = Vec::new();
    for slice in slices {
        let array = slice.batch.column(column).as_boolean();
        for value in &array.slice(slice.offset, slice.rows) {
            match value {
                Some(value) => {
                    values.push(u8::from(value));
                    pages.add_present(1);
                }
                None => pages.add_null(),
            }
        }
    }
    pages.write_values(Encoding::PLAIN, values.len() / 8, |range, page| {
        page.extend(values[range].chunks(8).map(pack_bits));
    })?;
    let bounds = Bounds::of(&values).map(|bounds| bounds.map(|value| vec![value]));
    Ok(pages.finish(bounds))
}

/// Packs up to eight zeros and ones into a byte, with the first in its lowest bit.
fn pack_bits(bits: &[u8]) -> u8 {
    let mut byte = 0;
    for bit in bits.iter().rev() {
        byte = byte << 1 | bit;
    }
    byte
}

/// Encodes a column of UUIDs, or of other bytes of a fixed length.
pub(super) fn encode_fixed(
    slices: &[Slice],
    column: usize,
    stored_type: &DataType,
    pages: &mut PageWriter,
) -> Result<Chunk> {
    let mut arrays = Vec::new();
    for slice in slices {
        arrays.push(to_stored(&slice.column(column), stored_type)?);
    }
    let mut values: Vec<&[u8]> = Vec::new();
    for array in &arrays {
        for value in array.as_fixed_size_binary() {
            match value {
                Some(bytes) => {
                    values.push(bytes);
                    pages.add_present(1);
                }
                None => pages.add_null(),
            }
        }
    }
    let plain_bytes = values.iter().map(|bytes| bytes.len()).sum();
    pages.write_values(Encoding::PLAIN, plain_bytes, |range, page| {
        for bytes in &values[range] {
            page.extend_from_slice(bytes);
        }
    })?;
    let bounds = Bounds::of(&values).map(|bounds| bounds.map(|bytes| bytes.to_vec()));
    Ok(pages.finish(bounds))
}

/// Encodes decimals that are too wide for 64 bits, as big-endian numbers of `size` bytes.
pub(super) fn encode_wide_decimals(
    slices: &[Slice],
    column: usize,
    size: usize,
    pages: &mut PageWriter,
) -> Result<Chunk> {
    let mut values = Vec::new();
    gather::<Decimal128Type, _>(slices, column, pages, &mut values, |value| value);
    pages.write_values(Encoding::PLAIN, values.len() * size, |range, page| {
        for value in &values[range] {
            page.extend_from_slice(&value.to_be_bytes()[16 - size..]);
        }
    })?;
    let plain = |value: i128| value.to_be_bytes()[16 - size..].to_vec();
    Ok(pages.finish(Bounds::of(&values).map(|bounds| bounds.map(plain))))
}

/// Collects the values that are not NULL, and tells `pages` which rows have one.
fn gather<T: ArrowPrimitiveType, V>(
    slices: &[Slice],
    column: usize,
    pages: &mut PageWriter,
    out: &mut Vec<V>,
    convert: impl Fn(T::Native) -> V,
) {
    for slice in slices {
        let array = slice.batch.column(column).as_primitive::<T>();
        let values = &array.values()[slice.row_range()];
        let Some(nulls) = nulls_of(array) else {
            out.extend(values.iter().map(|value| convert(*value)));
            pages.add_present(values.len());
            continue;
        };
        for (index, value) in values.iter().enumerate() {
            if nulls.is_valid(slice.offset + index) {
                out.push(convert(*value));
                pages.add_present(1);
            } else {
                pages.add_null();
            }
        }
    }
}

/// One slice of an integer column.
struct IntegerRun<'a> {
    integers: Integers<'a>,
    rows: Range<usize>,
    nulls: Option<&'a NullBuffer>,
}

/// Does what [`gather`] does, from batches that may have narrowed the column.
fn gather_integers(
    slices: &[Slice],
    column: usize,
    pages: &mut PageWriter,
    out: &mut Vec<i64>,
) -> Result<()> {
    let mut runs = Vec::with_capacity(slices.len());
    for slice in slices {
        let array = slice.batch.column(column).as_ref();
        let Some(integers) = Integers::of(array) else {
            return Err(Error::internal(format_args!(
                "{} is no integer",
                array.data_type()
            )));
        };
        runs.push(IntegerRun {
            integers,
            rows: slice.row_range(),
            nulls: nulls_of(array),
        });
    }
    for (index, run) in runs.iter().enumerate() {
        if let Some(ahead) = runs.get(index + 2) {
            ahead.integers.prefetch(ahead.rows.clone());
        }
        let integers = run.integers;
        let Some(nulls) = run.nulls else {
            pages.add_present(run.rows.len());
            integers.append_to(out, run.rows.clone());
            continue;
        };
        for row in run.rows.clone() {
            if nulls.is_valid(row) {
                out.push(integers.get(row));
                pages.add_present(1);
            } else {
                pages.add_null();
            }
        }
    }
    Ok(())
}
