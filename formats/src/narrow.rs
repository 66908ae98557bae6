//! Integers, dates and decimals in as few bytes as a batch's values need, and repetitive text as codes.
//!
//! Rows wait in memory, and cross the wire, between the scatter and the Parquet encoder. There a column of small
//! numbers that are not negative is an unsigned array, a type that no column has otherwise. The table says what it means.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, PrimitiveArray, RecordBatch, make_array};
use arrow::buffer::{Buffer, NullBuffer};
use arrow::datatypes::*;
use tideload_base::Result;

pub use crate::convert::strings::Coder;

/// The values of a column that is stored as 32 or 64 bits, narrowed or not.
#[derive(Clone, Copy)]
pub enum Integers<'a> {
    U8(&'a [u8]),
    U16(&'a [u16]),
    U32(&'a [u32]),
    I32(&'a [i32]),
    I64(&'a [i64]),
}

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

/// Buffered rows lie in many short runs, too short for the processor to see the next coming. It takes over on a long one.
#[inline(always)]
pub(crate) fn prefetch<T>(_values: &[T]) {
    #[cfg(target_arch = "x86_64")]
    for line in _values.chunks(64 / size_of::<T>()).take(12) {
        // SAFETY: every x86-64 processor has SSE, and a prefetch changes nothing.
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(
                line.as_ptr().cast(),
            )
        };
    }
}

fn wide(value: impl Into<i64>) -> i64 {
    value.into()
}

impl<'a> Integers<'a> {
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

    pub fn get(self, row: usize) -> i64 {
        with_values!(self, values => wide(values[row]))
    }

    /// Has the processor start to fetch the rows.
    pub(crate) fn prefetch(self, rows: Range<usize>) {
        with_values!(self, values => prefetch(&values[rows]))
    }

    pub fn append_to(self, out: &mut Vec<i64>, rows: Range<usize>) {
        with_values!(self, values => out.extend(values[rows].iter().map(|value| wide(*value))))
    }
}

/// Of the columns, those that can be narrowed are. `coders` serve one batch of a table after another.
pub fn narrow(batch: &RecordBatch, coders: &mut BTreeMap<usize, Coder>) -> Result<RecordBatch> {
    fn to<T: ArrowPrimitiveType>(column: &ArrayRef, values: Vec<T::Native>) -> ArrayRef {
        Arc::new(PrimitiveArray::<T>::new(
            values.into(),
            column.nulls().cloned(),
        ))
    }
    let mut narrowed = |index: usize, column: &ArrayRef| {
        if let Some(coded) = column
            .as_string_opt()
            .and_then(|text| coders.entry(index).or_default().code(text))
        {
            return coded;
        }
        let Some(integers) = Integers::of(column) else {
            return column.clone();
        };
        with_values!(integers, values => match wide(values.iter().fold(0, |bits, value| bits | value)) {
            0..0x100 => to::<UInt8Type>(column, values.iter().map(|value| wide(*value) as u8).collect()),
            0x100..0x1_0000 => to::<UInt16Type>(column, values.iter().map(|value| wide(*value) as u16).collect()),
            0x1_0000..0x1_0000_0000 if matches!(integers, Integers::I64(_)) => {
                to::<UInt32Type>(column, values.iter().map(|value| wide(*value) as u32).collect())
            }
            _ => column.clone(),
        })
    };
    let columns = batch
        .schema_ref()
        .fields()
        .iter()
        .zip(batch.columns())
        .enumerate();
    Ok(RecordBatch::try_from_iter_with_nullable(columns.map(
        |(index, (field, column))| (field.name(), narrowed(index, column), true),
    ))?)
}

/// Rows of one column from batches that were narrowed differently, in the widest of their types. Each of `rows` is an
/// array and a row in it. Returns `None` if the arrays are not integers.
pub fn interleave(arrays: &[&dyn Array], rows: &[(usize, usize)]) -> Option<Result<ArrayRef>> {
    let integers = arrays
        .iter()
        .map(|array| Integers::of(*array))
        .collect::<Option<Vec<_>>>()?;
    let kind = arrays
        .iter()
        .map(|array| array.data_type())
        .max_by_key(|kind| kind.primitive_width())?;
    let values = rows.iter().map(|(array, row)| integers[*array].get(*row));
    let values = match kind.primitive_width()? {
        1 => Buffer::from_iter(values.map(|value| value as u8)),
        2 => Buffer::from_iter(values.map(|value| value as u16)),
        4 => Buffer::from_iter(values.map(|value| value as u32)),
        _ => Buffer::from_iter(values),
    };
    let has_nulls = arrays.iter().any(|array| array.null_count() > 0);
    let nulls = has_nulls.then(|| {
        NullBuffer::from_iter(
            rows.iter()
                .map(|(array, row)| arrays[*array].is_valid(*row)),
        )
    });
    let data = ArrayData::builder(kind.clone())
        .len(rows.len())
        .add_buffer(values)
        .nulls(nulls)
        .build();
    Some(data.map(make_array).map_err(Into::into))
}

#[cfg(test)]
mod tests {
    use arrow::array::{Date32Array, Int64Array};

    use super::*;

    #[test]
    fn values_survive_at_every_boundary() {
        let edges = [0, 255, 256, 65_535, 65_536, (1 << 32) - 1, 1 << 32, -1];
        let narrowed = |array: ArrayRef| {
            narrow(
                &RecordBatch::try_from_iter([("", array)]).unwrap(),
                &mut BTreeMap::new(),
            )
            .unwrap()
            .column(0)
            .clone()
        };
        let arrays = edges.map(|edge| narrowed(Arc::new(Int64Array::from(vec![Some(edge), None]))));
        assert_eq!(
            arrays
                .each_ref()
                .map(|array| array.data_type().primitive_width().unwrap()),
            [1, 1, 2, 2, 4, 4, 8, 8]
        );
        let rows: Vec<_> = (0..8).map(|array| (array, 0)).chain([(2, 1)]).collect();
        let joined = interleave(&arrays.each_ref().map(AsRef::as_ref), &rows)
            .unwrap()
            .unwrap();
        assert_eq!(
            joined.as_primitive(),
            &edges
                .map(Some)
                .into_iter()
                .chain([None])
                .collect::<Int64Array>()
        );

        let days = [7, -7].map(|day| narrowed(Arc::new(Date32Array::from(vec![day]))));
        let joined = interleave(&days.each_ref().map(AsRef::as_ref), &[(1, 0), (0, 0)])
            .unwrap()
            .unwrap();
        assert_eq!(joined.as_primitive(), &Date32Array::from(vec![-7, 7]));
    }
}
