//! Measures batches, and copies rows of many into one.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray, StringBuilder, UInt16Array};
use arrow::compute::interleave;
use arrow::datatypes::{DataType, UInt16Type};
use foldhash::HashMap;
use tideload_formats::Result;
use tideload_formats::encode::Slice;

/// The memory that a batch's own rows take.
pub(crate) fn size_of_batch(batch: &RecordBatch) -> usize {
    const ARRAY_OVERHEAD: usize = 200;
    let size =
        |column: &ArrayRef| column.to_data().get_slice_memory_size().unwrap_or_else(|_| column.get_array_memory_size());
    batch.columns().iter().map(|column| size(column) + ARRAY_OVERHEAD).sum()
}

pub(crate) fn whole(batch: &RecordBatch) -> Slice<'_> {
    Slice { batch, offset: 0, rows: batch.num_rows() }
}

/// There is at least one slice.
pub(crate) fn gather(slices: &[Slice]) -> Result<RecordBatch> {
    let (mut batches, mut numbers, mut rows) = (Vec::new(), HashMap::default(), Vec::new());
    for slice in slices {
        let number = *numbers.entry(std::ptr::from_ref(slice.batch)).or_insert_with(|| {
            batches.push(slice.batch);
            batches.len() - 1
        });
        rows.extend((slice.offset..slice.offset + slice.rows).map(|row| (number, row)));
    }
    gather_rows(&batches, &rows)
}

/// Each of `rows` is a batch and a row in it. Text comes out plain.
pub(crate) fn gather_rows(batches: &[&RecordBatch], rows: &[(usize, usize)]) -> Result<RecordBatch> {
    let schema = batches[0].schema();
    let columns = schema.fields().iter().enumerate().map(|(column, field)| {
        let arrays: Vec<&dyn Array> = batches.iter().map(|batch| batch.column(column).as_ref()).collect();
        let has_dictionary = arrays.iter().any(|array| matches!(array.data_type(), DataType::Dictionary(..)));
        Ok((field.name(), if has_dictionary { gather_text(&arrays, rows) } else { interleave(&arrays, rows)? }, true))
    });
    Ok(RecordBatch::try_from_iter_with_nullable(columns.collect::<Result<Vec<_>>>()?)?)
}

fn gather_text(arrays: &[&dyn Array], rows: &[(usize, usize)]) -> ArrayRef {
    let parts = arrays.iter().map(|array| match array.as_dictionary_opt::<UInt16Type>() {
        Some(dictionary) => (Some(dictionary.keys()), dictionary.values().as_string()),
        None => (None, array.as_string()),
    });
    let parts: Vec<(Option<&UInt16Array>, &StringArray)> = parts.collect();
    let mut text = StringBuilder::with_capacity(rows.len(), rows.len() * 8);
    for &(array, row) in rows {
        text.append_option(match parts[array] {
            (Some(codes), values) => codes.is_valid(row).then(|| values.value(codes.value(row).into())),
            (None, values) => values.is_valid(row).then(|| values.value(row)),
        });
    }
    Arc::new(text.finish())
}
