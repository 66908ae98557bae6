//! Holds integers, dates and decimals in as few bytes as a batch's values need, and repetitive text
//! as codes.
//!
//! Rows wait in memory, and cross the wire, between the scatter and the Parquet encoder. There a
//! column of small numbers that are not negative is an unsigned array, a type that no column has
//! otherwise. The table's schema says what the numbers mean.

use std::collections::BTreeMap;
use std::ops::{BitOrAssign, Range};
use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, PrimitiveArray, RecordBatch, make_array};
use arrow::buffer::{Buffer, NullBuffer};
use arrow::datatypes::*;
use tideload_base::{Result, vectorised};

pub use crate::convert::strings::Coder;
use crate::convert::strings::MAX_CODED_COLUMNS;

/// The values of a column that is stored as 32 or 64 bits, narrowed or not.
#[derive(Clone, Copy)]
pub enum Integers<'a> {
    /// Values that were narrowed to 8 bits.
    U8(&'a [u8]),
    /// Values that were narrowed to 16 bits.
    U16(&'a [u16]),
    /// Values that were narrowed from 64 bits to 32.
    U32(&'a [u32]),
    /// Values of 32 bits that were not narrowed.
    I32(&'a [i32]),
    /// Values of 64 bits that were not narrowed.
    I64(&'a [i64]),
}

/// Evaluates `$body` with `$values` bound to the slice inside an `Integers`, whatever its type.
/// Each type so gets a loop of its own.
macro_rules! with_values {
    ($integers:expr, $values:ident => $body:expr) => {
        match $integers {
            Integers::U8($values) => $body,
            Integers::U16($values) => $body,
            Integers::U32($values) => $body,
            Integers::I32($values) => $body,
            Integers::I64($values) => $body,
        }
    };
}

/// Has the processor start to fetch the first of the values. Buffered rows lie in many runs that
/// are too short for it to see the next one coming.
#[inline(always)]
pub(crate) fn prefetch<T>(values: &[T]) {
    const CACHE_LINE_BYTES: usize = 64;
    // On a longer run, the processor's own prefetcher takes over.
    const MAX_LINES: usize = 12;
    let values_per_line = CACHE_LINE_BYTES / size_of::<T>();
    for line in values.chunks(values_per_line).take(MAX_LINES) {
        prefetch_line(line.as_ptr().cast());
    }
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub(crate) fn prefetch_line(address: *const i8) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    // SAFETY: every x86-64 processor has SSE, and a prefetch changes nothing.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(address) };
}

#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
pub(crate) fn prefetch_line(_address: *const i8) {}

fn wide(value: impl Into<i64>) -> i64 {
    value.into()
}

impl<'a> Integers<'a> {
    /// Returns the values of an array, or `None` if its type is not stored as such integers.
    pub fn of(array: &'a dyn Array) -> Option<Self> {
        Some(match array.data_type() {
            DataType::UInt8 => Self::U8(array.as_primitive::<UInt8Type>().values()),
            DataType::UInt16 => Self::U16(array.as_primitive::<UInt16Type>().values()),
            DataType::UInt32 => Self::U32(array.as_primitive::<UInt32Type>().values()),
            DataType::Int32 => Self::I32(array.as_primitive::<Int32Type>().values()),
            DataType::Date32 => Self::I32(array.as_primitive::<Date32Type>().values()),
            DataType::Int64 => Self::I64(array.as_primitive::<Int64Type>().values()),
            DataType::Decimal64(..) => Self::I64(array.as_primitive::<Decimal64Type>().values()),
            DataType::Timestamp(TimeUnit::Microsecond, _) => {
                Self::I64(array.as_primitive::<TimestampMicrosecondType>().values())
            }
            DataType::Timestamp(TimeUnit::Nanosecond, _) => {
                Self::I64(array.as_primitive::<TimestampNanosecondType>().values())
            }
            DataType::Time64(TimeUnit::Microsecond) => {
                Self::I64(array.as_primitive::<Time64MicrosecondType>().values())
            }
            _ => return None,
        })
    }

    /// Returns the value of one row. It means nothing if the row is NULL.
    pub fn get(self, row: usize) -> i64 {
        with_values!(self, values => wide(values[row]))
    }

    /// Has the processor start to fetch the rows.
    pub(crate) fn prefetch(self, rows: Range<usize>) {
        with_values!(self, values => prefetch(&values[rows]))
    }

    /// Appends the values of the rows to `out`.
    #[inline(always)]
    pub fn append_to(self, out: &mut Vec<i64>, rows: Range<usize>) {
        with_values!(self, values => out.extend(values[rows].iter().map(|value| wide(*value))))
    }
}

/// Narrows each column of a batch that can be narrowed. `coders` holds the dictionary of each text
/// column by its index, so pass the same map for every batch of a table.
pub fn narrow(batch: &RecordBatch, coders: &mut BTreeMap<usize, Coder>) -> Result<RecordBatch> {
    let mut columns = Vec::with_capacity(batch.num_columns());
    for (index, field) in batch.schema_ref().fields().iter().enumerate() {
        let column = batch.column(index);
        let narrowed = match column.as_string_opt() {
            Some(_) if coders.len() == MAX_CODED_COLUMNS && !coders.contains_key(&index) => None,
            Some(text) => coders.entry(index).or_default().code(text),
            None => narrow_integers(column),
        };
        let array = narrowed.unwrap_or_else(|| column.clone());
        let is_nullable = true;
        columns.push((field.name(), array, is_nullable));
    }
    Ok(RecordBatch::try_from_iter_with_nullable(columns)?)
}

/// Returns an integer column in the smallest unsigned type that holds it, if there is one.
fn narrow_integers(column: &ArrayRef) -> Option<ArrayRef> {
    vectorised(
        #[inline(always)]
        || narrowed_integers(column),
    )
}

#[inline(always)]
fn narrowed_integers(column: &ArrayRef) -> Option<ArrayRef> {
    let integers = Integers::of(column)?;
    // The union of all bits is as wide as the widest value, and negative if any value is.
    let all_bits = with_values!(integers, values => wide(union_of_bits(values)));
    match all_bits {
        0..0x100 => Some(truncate::<UInt8Type>(column, integers, |value| value as u8)),
        0x100..0x1_0000 => Some(truncate::<UInt16Type>(column, integers, |value| {
            value as u16
        })),
        0x1_0000..0x1_0000_0000 if matches!(integers, Integers::I64(_)) => {
            Some(truncate::<UInt32Type>(column, integers, |value| {
                value as u32
            }))
        }
        _ => None,
    }
}

#[inline(always)]
fn union_of_bits<T: Copy + Default + BitOrAssign>(values: &[T]) -> T {
    let mut bits = T::default();
    for &value in values {
        bits |= value;
    }
    bits
}

/// Builds an array of a smaller type from the integers of `column`, with the same NULLs.
#[inline(always)]
fn truncate<T: ArrowPrimitiveType>(
    column: &ArrayRef,
    integers: Integers,
    cast: impl Fn(i64) -> T::Native,
) -> ArrayRef {
    let mut values = vec![T::Native::default(); column.len()];
    with_values!(integers, wide_values => for (value, wide_value) in values.iter_mut().zip(wide_values) {
        *value = cast(wide(*wide_value));
    });
    let nulls = column.nulls().cloned();
    Arc::new(PrimitiveArray::<T>::new(values.into(), nulls))
}

/// Gathers rows of one column from batches that were narrowed differently, into the widest of their
/// types. Each of `rows` is the index of an array and a row in it, as in Arrow's `interleave`.
/// Returns `None` if the arrays are not integers.
pub fn interleave(arrays: &[&dyn Array], rows: &[(usize, usize)]) -> Option<Result<ArrayRef>> {
    let mut integers = Vec::with_capacity(arrays.len());
    for array in arrays {
        integers.push(Integers::of(*array)?);
    }
    let types = arrays.iter().map(|array| array.data_type());
    let widest = types.max_by_key(|data_type| data_type.primitive_width())?;
    let values = rows.iter().map(|(array, row)| integers[*array].get(*row));
    let buffer = match widest.primitive_width()? {
        1 => Buffer::from_iter(values.map(|value| value as u8)),
        2 => Buffer::from_iter(values.map(|value| value as u16)),
        4 => Buffer::from_iter(values.map(|value| value as u32)),
        _ => Buffer::from_iter(values),
    };
    let mut builder = ArrayData::builder(widest.clone())
        .len(rows.len())
        .add_buffer(buffer);
    if arrays.iter().any(|array| array.null_count() > 0) {
        let validity = rows
            .iter()
            .map(|(array, row)| arrays[*array].is_valid(*row));
        builder = builder.nulls(Some(NullBuffer::from_iter(validity)));
    }
    match builder.build() {
        Ok(data) => Some(Ok(make_array(data))),
        Err(error) => Some(Err(error.into())),
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{Date32Array, Int64Array};

    use super::*;

    fn narrowed(array: impl Array + 'static) -> ArrayRef {
        let column: ArrayRef = Arc::new(array);
        let batch = RecordBatch::try_from_iter([("", column)]).unwrap();
        let narrowed = narrow(&batch, &mut BTreeMap::new()).unwrap();
        narrowed.column(0).clone()
    }

    fn interleaved(arrays: &[ArrayRef], rows: &[(usize, usize)]) -> ArrayRef {
        let arrays: Vec<&dyn Array> = arrays.iter().map(AsRef::as_ref).collect();
        interleave(&arrays, rows).unwrap().unwrap()
    }

    #[test]
    fn values_survive_at_every_boundary() {
        let edges = [0, 255, 256, 65_535, 65_536, (1 << 32) - 1, 1 << 32, -1];
        let mut arrays = Vec::new();
        let mut widths = Vec::new();
        for edge in edges {
            let array = narrowed(Int64Array::from(vec![Some(edge), None]));
            widths.push(array.data_type().primitive_width().unwrap());
            arrays.push(array);
        }
        assert_eq!(widths, [1, 1, 2, 2, 4, 4, 8, 8]);

        // Take the value of each array, and then the NULL of one.
        let mut rows: Vec<_> = (0..8).map(|array| (array, 0)).collect();
        rows.push((2, 1));
        let mut expected = edges.map(Some).to_vec();
        expected.push(None);
        let joined = interleaved(&arrays, &rows);
        assert_eq!(joined.as_primitive(), &Int64Array::from(expected));

        let days = [7, -7].map(|day| narrowed(Date32Array::from(vec![day])));
        let joined = interleaved(&days, &[(1, 0), (0, 0)]);
        assert_eq!(joined.as_primitive(), &Date32Array::from(vec![-7, 7]));
    }
}
