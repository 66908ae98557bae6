//! Copies some rows of a column. Arrow's `take` calls `memcpy` for each text and each list, where
//! short ones are quicker in a loop of our own.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, StringArray, StructArray, UInt32Array,
};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow::compute::take;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use tideload_base::vectorised;

/// A text of up to this length is copied with this fixed size, which needs no call.
const SHORT_TEXT_BYTES: usize = 64;
/// The rows of a list of up to this length are listed with no branch on its length.
const SHORT_LIST_LENGTH: usize = 8;

/// Does what Arrow's `take` does, for indices that are not NULL.
pub fn take_rows(column: &dyn Array, rows: &UInt32Array) -> Result<ArrayRef, ArrowError> {
    let nulls = || take_nulls(column, rows.values());
    Ok(match column.data_type() {
        DataType::Utf8 => Arc::new(take_text(column.as_string(), rows.values(), nulls())),
        DataType::Struct(fields) if !fields.is_empty() => {
            let mut members = Vec::with_capacity(fields.len());
            for member in column.as_struct().columns() {
                members.push(take_rows(member, rows)?);
            }
            Arc::new(StructArray::try_new(fields.clone(), members, nulls())?)
        }
        DataType::List(field) => {
            let list = column.as_list::<i32>();
            let offsets = take_offsets(list.value_offsets(), rows.values());
            let inner_rows = inner_rows(list.value_offsets(), rows.values(), &offsets);
            let elements = take_rows(list.values(), &inner_rows)?;
            Arc::new(ListArray::try_new(
                field.clone(),
                offsets,
                elements,
                nulls(),
            )?)
        }
        DataType::Map(field, is_sorted) => {
            let map = column.as_map();
            let offsets = take_offsets(map.value_offsets(), rows.values());
            let inner_rows = inner_rows(map.value_offsets(), rows.values(), &offsets);
            let entries = take_rows(map.entries(), &inner_rows)?.as_struct().clone();
            Arc::new(MapArray::try_new(
                field.clone(),
                offsets,
                entries,
                nulls(),
                *is_sorted,
            )?)
        }
        _ => take(column, rows, None)?,
    })
}

fn take_nulls(column: &dyn Array, rows: &[u32]) -> Option<NullBuffer> {
    let nulls = column.nulls().filter(|nulls| nulls.null_count() > 0)?;
    let is_valid = |index: usize| nulls.is_valid(rows[index] as usize);
    Some(BooleanBuffer::collect_bool(rows.len(), is_valid).into())
}

#[inline(always)]
fn span(offsets: &[i32], row: u32) -> Range<usize> {
    offsets[row as usize] as usize..offsets[row as usize + 1] as usize
}

fn take_offsets(offsets: &[i32], rows: &[u32]) -> OffsetBuffer<i32> {
    let lengths = rows
        .iter()
        .map(|row| span(offsets, *row))
        .map(|span| span.end - span.start);
    OffsetBuffer::from_lengths(lengths)
}

/// Returns the rows of the elements of some lists, whose offsets will be `taken`.
fn inner_rows(offsets: &[i32], rows: &[u32], taken: &[i32]) -> UInt32Array {
    let total = taken[rows.len()] as usize;
    let mut inner = vec![0; total + SHORT_LIST_LENGTH];
    for (row, at) in rows.iter().zip(taken) {
        let span = span(offsets, *row);
        let room = &mut inner[*at as usize..];
        for (index, inner_row) in room[..SHORT_LIST_LENGTH].iter_mut().enumerate() {
            *inner_row = (span.start + index) as u32;
        }
        let later_rows = span.start + SHORT_LIST_LENGTH..span.end;
        for (inner_row, place) in later_rows.zip(&mut room[SHORT_LIST_LENGTH..]) {
            *place = inner_row as u32;
        }
    }
    inner.truncate(total);
    inner.into()
}

fn take_text(text: &StringArray, rows: &[u32], nulls: Option<NullBuffer>) -> StringArray {
    let data = text.value_data();
    let offsets = text.value_offsets();
    let taken = take_offsets(offsets, rows);
    let total = taken[rows.len()] as usize;
    let bytes = vectorised(
        #[inline(always)]
        || {
            let mut bytes = Vec::with_capacity(total + SHORT_TEXT_BYTES);
            for row in rows {
                let Range { start, end } = span(offsets, *row);
                let length = bytes.len() + end - start;
                match data[start..].first_chunk::<SHORT_TEXT_BYTES>() {
                    Some(chunk) if end - start <= SHORT_TEXT_BYTES => {
                        bytes.extend_from_slice(chunk)
                    }
                    _ => bytes.extend_from_slice(&data[start..end]),
                }
                bytes.truncate(length);
            }
            bytes
        },
    );
    // SAFETY: the offsets are the running lengths of the values copied, each of which was a whole
    // UTF-8 string.
    unsafe { StringArray::new_unchecked(taken, bytes.into(), nulls) }
}

#[cfg(test)]
mod tests {
    use arrow::array::{Int32Builder, ListBuilder, MapBuilder, StringBuilder};
    use arrow::datatypes::Field;

    use super::*;

    #[test]
    fn nested_rows_are_those_that_arrow_takes() {
        let mut random = fastrand::Rng::with_seed(12);
        let mut maps = MapBuilder::new(
            None,
            StringBuilder::new(),
            ListBuilder::new(Int32Builder::new()),
        );
        for _ in 0..500 {
            for _ in 0..random.usize(..3) {
                maps.keys().append_value("ø".repeat(random.usize(..50)));
                let numbers: Vec<_> = (0..random.i32(0..20))
                    .map(|number| (number != 3).then_some(number))
                    .collect();
                maps.values()
                    .append_option((random.u8(..9) > 0).then_some(numbers));
            }
            maps.append(random.u8(..9) > 0).unwrap();
        }
        let maps: ArrayRef = Arc::new(maps.finish());
        let fields = vec![Field::new("maps", maps.data_type().clone(), true)];
        let nulls = (0..500).map(|row| row % 7 > 0).collect();
        let column = StructArray::new(fields.into(), vec![maps], Some(nulls)).slice(30, 400);
        let rows: UInt32Array = (0..300).map(|_| random.u32(..400)).collect();

        let taken = take_rows(&column, &rows).unwrap();
        taken.to_data().validate_full().unwrap();
        assert!(*taken == *take(&column, &rows, None).unwrap());
    }
}
