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

/// Of the first `columns` columns. Sums are comparable within one build.
pub(crate) fn checksum(slice: Slice, columns: usize) -> Result<u64> {
    let mut rows = vec![0u64; slice.rows];
    for column in &slice.batch.columns()[..columns] {
        let column = column.slice(slice.offset, slice.rows);
        let (mut values, nulls) = (hashes(&column)?, column.logical_nulls());
        nulls.iter().for_each(|nulls| {
            (!nulls.inner())
                .set_indices()
                .for_each(|row| values[row] = 0x6e75_6c6c)
        });
        rows.iter_mut()
            .zip(values)
            .for_each(|(row, value)| *row = HASHER.hash_one((*row, value)));
    }
    Ok(rows.into_iter().fold(0, u64::wrapping_add))
}

/// Any value stands for a NULL.
fn hashes(column: &ArrayRef) -> Result<Vec<u64>> {
    if let Some(integers) = Integers::of(column) {
        let mut values = Vec::new();
        integers.append_to(&mut values, 0..column.len());
        return Ok(values.into_iter().map(i64::cast_unsigned).collect());
    }
    let data = column.to_data();
    Ok(
        match (column.data_type(), column.data_type().primitive_width()) {
            (_, Some(4)) => data.buffer::<u32>(0)[..column.len()]
                .iter()
                .map(|value| u64::from(*value))
                .collect(),
            (_, Some(8)) => data.buffer::<u64>(0)[..column.len()].to_vec(),
            (DataType::Utf8, _) => column
                .as_string::<i32>()
                .iter()
                .map(|text| HASHER.hash_one(text))
                .collect(),
            (DataType::Dictionary(..), _) => {
                let dictionary = column.as_dictionary::<UInt16Type>();
                let entries = hashes(dictionary.values())?;
                dictionary
                    .keys()
                    .values()
                    .iter()
                    .map(|code| entries.get(usize::from(*code)).copied().unwrap_or(0))
                    .collect()
            }
            (kind, _) => {
                let rows = RowConverter::new(vec![SortField::new(kind.clone())])?
                    .convert_columns(std::slice::from_ref(column))?;
                rows.iter()
                    .map(|row| HASHER.hash_one(row.as_ref()))
                    .collect()
            }
        },
    )
}
