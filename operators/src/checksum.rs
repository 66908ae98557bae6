//! A sum of the hashes of rows. It depends neither on their order nor on how a batch holds them.

use std::hash::BuildHasher;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, UInt16Type};
use arrow::row::{RowConverter, SortField};
use foldhash::quality::FixedState;
use tideload_base::Result;
use tideload_formats::encode::Slice;
use tideload_formats::narrow::Integers;

const HASHER: FixedState = FixedState::with_seed(0);

/// This stands for the hash of a NULL. Its bytes spell "null".
const NULL_HASH: u64 = 0x6e75_6c6c;

/// Sums the hashes of a slice's rows, over its first `columns` columns. Sums are comparable only
/// within one build.
pub(crate) fn checksum(slice: Slice, columns: usize) -> Result<u64> {
    let mut rows = vec![0u64; slice.rows];
    for column in &slice.batch.columns()[..columns] {
        let column = column.slice(slice.offset, slice.rows);
        let mut values = hashes(&column)?;
        if let Some(nulls) = column.logical_nulls() {
            let is_null = !nulls.inner();
            for row in is_null.set_indices() {
                values[row] = NULL_HASH;
            }
        }
        for (row, value) in rows.iter_mut().zip(values) {
            *row = HASHER.hash_one((*row, value));
        }
    }
    Ok(rows.into_iter().fold(0, u64::wrapping_add))
}

/// Returns a number for each value of a column. That of a NULL may be anything.
fn hashes(column: &ArrayRef) -> Result<Vec<u64>> {
    if let Some(integers) = Integers::of(column) {
        let mut values = Vec::new();
        integers.append_to(&mut values, 0..column.len());
        return Ok(values.into_iter().map(i64::cast_unsigned).collect());
    }
    let data = column.to_data();
    let width = column.data_type().primitive_width();
    if width == Some(4) {
        let values = &data.buffer::<u32>(0)[..column.len()];
        return Ok(values.iter().map(|value| u64::from(*value)).collect());
    }
    if width == Some(8) {
        return Ok(data.buffer::<u64>(0)[..column.len()].to_vec());
    }
    match column.data_type() {
        DataType::Utf8 => {
            let texts = column.as_string::<i32>();
            Ok(texts.iter().map(|text| HASHER.hash_one(text)).collect())
        }
        DataType::Dictionary(..) => {
            let dictionary = column.as_dictionary::<UInt16Type>();
            let entries = hashes(dictionary.values())?;
            // The code of a NULL may lie outside the dictionary.
            let entry = |code: &u16| entries.get(usize::from(*code)).copied().unwrap_or(0);
            Ok(dictionary.keys().values().iter().map(entry).collect())
        }
        other => {
            let converter = RowConverter::new(vec![SortField::new(other.clone())])?;
            let rows = converter.convert_columns(std::slice::from_ref(column))?;
            Ok(rows
                .iter()
                .map(|row| HASHER.hash_one(row.as_ref()))
                .collect())
        }
    }
}
