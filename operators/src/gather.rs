//! Measures batches, and copies rows of many into one.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, DictionaryArray, RecordBatch, StringArray, StringBuilder, UInt16Array,
};
use arrow::compute::{concat, interleave};
use arrow::datatypes::{DataType, UInt16Type};
use foldhash::HashMap;
use tideload_base::Result;
use tideload_formats::encode::Slice;
use tideload_formats::narrow;

/// The memory that a batch's own rows take, with its share of each dictionary.
pub(crate) fn size_of_batch(batch: &RecordBatch) -> usize {
    const ARRAY_OVERHEAD: usize = 200;
    let own = |array: &dyn Array| {
        array
            .to_data()
            .get_slice_memory_size()
            .unwrap_or_else(|_| array.get_array_memory_size())
    };
    let size = |column: &ArrayRef| match column.as_dictionary_opt::<UInt16Type>() {
        Some(coded) => own(coded.keys()) + own(coded.values()) / Arc::strong_count(coded.values()),
        None => own(column),
    };
    batch
        .columns()
        .iter()
        .map(|column| size(column) + ARRAY_OVERHEAD)
        .sum()
}

pub(crate) fn whole(batch: &RecordBatch) -> Slice<'_> {
    Slice {
        batch,
        offset: 0,
        rows: batch.num_rows(),
    }
}

/// There is at least one slice.
pub(crate) fn gather(slices: &[Slice]) -> Result<RecordBatch> {
    let (mut batches, mut numbers, mut rows) = (Vec::new(), HashMap::default(), Vec::new());
    for slice in slices {
        let number = *numbers
            .entry(std::ptr::from_ref(slice.batch))
            .or_insert_with(|| {
                batches.push(slice.batch);
                batches.len() - 1
            });
        rows.extend((slice.offset..slice.offset + slice.rows).map(|row| (number, row)));
    }
    gather_rows(&batches, &rows)
}

/// Each of `rows` is a batch and a row in it. Text comes out plain.
pub(crate) fn gather_rows(
    batches: &[&RecordBatch],
    rows: &[(usize, usize)],
) -> Result<RecordBatch> {
    let schema = batches[0].schema();
    let columns = schema.fields().iter().enumerate().map(|(column, field)| {
        let arrays: Vec<&dyn Array> = batches
            .iter()
            .map(|batch| batch.column(column).as_ref())
            .collect();
        Ok((field.name(), gather_column(&arrays, rows)?, true))
    });
    Ok(RecordBatch::try_from_iter_with_nullable(
        columns.collect::<Result<Vec<_>>>()?,
    )?)
}

/// There is at least one batch. Each column is freed as soon as it is copied.
pub(crate) fn concatenate(mut batches: Vec<RecordBatch>) -> Result<RecordBatch> {
    if batches.len() == 1 {
        return Ok(batches.remove(0));
    }
    let (schema, mut columns) = (batches[0].schema(), Vec::new());
    let mut parts: Vec<_> = batches
        .into_iter()
        .map(|batch| batch.into_parts().1.into_iter())
        .collect();
    for field in schema.fields() {
        let arrays: Vec<ArrayRef> = parts.iter_mut().filter_map(Iterator::next).collect();
        columns.push((
            field.name(),
            concatenate_column(&arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>())?,
            true,
        ));
    }
    Ok(RecordBatch::try_from_iter_with_nullable(columns)?)
}

fn concatenate_column(arrays: &[&dyn Array]) -> Result<ArrayRef> {
    let coded: Vec<_> = arrays
        .iter()
        .filter_map(|array| array.as_dictionary_opt::<UInt16Type>())
        .collect();
    // The dictionary of a text decoder only grows, so its last one serves all batches.
    let last = coded
        .last()
        .map(|last| last.values())
        .filter(|_| coded.len() == arrays.len());
    let starts = |last: &ArrayRef, own: &ArrayRef| {
        Arc::ptr_eq(own, last) || (own.len() <= last.len() && own == &last.slice(0, own.len()))
    };
    if let Some(last) = last.filter(|last| coded.iter().all(|own| starts(last, own.values()))) {
        let codes = concat(
            &coded
                .iter()
                .map(|own| own.keys() as &dyn Array)
                .collect::<Vec<_>>(),
        )?;
        return Ok(Arc::new(DictionaryArray::<UInt16Type>::try_new(
            codes.as_primitive().clone(),
            last.clone(),
        )?));
    }
    if coded.is_empty() && have_one_type(arrays) {
        return Ok(concat(arrays)?);
    }
    let rows = arrays
        .iter()
        .enumerate()
        .flat_map(|(number, array)| (0..array.len()).map(move |row| (number, row)));
    gather_column(arrays, &rows.collect::<Vec<_>>())
}

fn have_one_type(arrays: &[&dyn Array]) -> bool {
    arrays
        .iter()
        .all(|array| array.data_type() == arrays[0].data_type())
}

fn gather_column(arrays: &[&dyn Array], rows: &[(usize, usize)]) -> Result<ArrayRef> {
    if arrays
        .iter()
        .any(|array| matches!(array.data_type(), DataType::Dictionary(..)))
    {
        return Ok(gather_text(arrays, rows));
    }
    let mixed = (!have_one_type(arrays))
        .then(|| narrow::interleave(arrays, rows))
        .flatten();
    mixed.unwrap_or_else(|| Ok(interleave(arrays, rows)?))
}

fn gather_text(arrays: &[&dyn Array], rows: &[(usize, usize)]) -> ArrayRef {
    let parts = arrays
        .iter()
        .map(|array| match array.as_dictionary_opt::<UInt16Type>() {
            Some(dictionary) => (Some(dictionary.keys()), dictionary.values().as_string()),
            None => (None, array.as_string()),
        });
    let parts: Vec<(Option<&UInt16Array>, &StringArray)> = parts.collect();
    let mut text = StringBuilder::with_capacity(rows.len(), rows.len() * 8);
    for &(array, row) in rows {
        text.append_option(match parts[array] {
            (Some(codes), values) => codes
                .is_valid(row)
                .then(|| values.value(codes.value(row).into())),
            (None, values) => values.is_valid(row).then(|| values.value(row)),
        });
    }
    Arc::new(text.finish())
}
