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

/// The memory that an array takes beside its values.
const ARRAY_OVERHEAD: usize = 200;

/// Returns the memory that a batch's own rows take, with its share of each dictionary.
pub(crate) fn size_of_batch(batch: &RecordBatch) -> usize {
    let mut size = 0;
    for column in batch.columns() {
        size += ARRAY_OVERHEAD;
        if let Some(coded) = column.as_dictionary_opt::<UInt16Type>() {
            let sharers = Arc::strong_count(coded.values());
            size += size_of_array(coded.keys()) + size_of_array(coded.values()) / sharers;
        } else {
            size += size_of_array(column);
        }
    }
    size
}

fn size_of_array(array: &dyn Array) -> usize {
    match array.to_data().get_slice_memory_size() {
        Ok(size) => size,
        Err(_) => array.get_array_memory_size(),
    }
}

/// Returns a slice of all rows of a batch.
pub(crate) fn whole(batch: &RecordBatch) -> Slice<'_> {
    Slice {
        batch,
        offset: 0,
        rows: batch.num_rows(),
    }
}

/// Copies the rows of some slices into one batch. There must be at least one slice.
pub(crate) fn gather(slices: &[Slice]) -> Result<RecordBatch> {
    let mut batches = Vec::new();
    let mut numbers = HashMap::default();
    let mut rows = Vec::new();
    for slice in slices {
        // Several slices may be of the same batch, which is then listed once.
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

/// Copies rows into one batch. Each of `rows` is the index of a batch and of a row in it. Text
/// comes out plain, with no dictionary.
pub(crate) fn gather_rows(
    batches: &[&RecordBatch],
    rows: &[(usize, usize)],
) -> Result<RecordBatch> {
    let schema = batches[0].schema();
    let mut columns = Vec::with_capacity(schema.fields().len());
    for (index, field) in schema.fields().iter().enumerate() {
        let arrays: Vec<&dyn Array> = batches
            .iter()
            .map(|batch| batch.column(index).as_ref())
            .collect();
        columns.push((field.name(), gather_column(&arrays, rows)?, true));
    }
    Ok(RecordBatch::try_from_iter_with_nullable(columns)?)
}

/// Joins batches into one, and frees each column as soon as it is copied. There must be at least
/// one batch.
pub(crate) fn concatenate(mut batches: Vec<RecordBatch>) -> Result<RecordBatch> {
    if batches.len() == 1 {
        return Ok(batches.remove(0));
    }
    let schema = batches[0].schema();
    let mut uncopied = Vec::with_capacity(batches.len());
    for batch in batches {
        let (_schema, columns, _rows) = batch.into_parts();
        uncopied.push(columns.into_iter());
    }
    let mut columns = Vec::new();
    for field in schema.fields() {
        let owned: Vec<ArrayRef> = uncopied.iter_mut().filter_map(Iterator::next).collect();
        let arrays: Vec<&dyn Array> = owned.iter().map(AsRef::as_ref).collect();
        columns.push((field.name(), concatenate_column(&arrays)?, true));
    }
    Ok(RecordBatch::try_from_iter_with_nullable(columns)?)
}

fn concatenate_column(arrays: &[&dyn Array]) -> Result<ArrayRef> {
    let coded: Vec<_> = arrays
        .iter()
        .filter_map(|array| array.as_dictionary_opt::<UInt16Type>())
        .collect();
    // The dictionary of a text decoder only grows, so its last one often serves all batches.
    if coded.len() == arrays.len()
        && let Some(last) = coded.last()
        && coded
            .iter()
            .all(|own| starts_with(last.values(), own.values()))
    {
        let codes: Vec<_> = coded.iter().map(|own| own.keys() as &dyn Array).collect();
        let codes = concat(&codes)?.as_primitive::<UInt16Type>().clone();
        let dictionary = DictionaryArray::try_new(codes, last.values().clone())?;
        return Ok(Arc::new(dictionary));
    }
    if coded.is_empty() && have_one_type(arrays) {
        return Ok(concat(arrays)?);
    }
    let mut rows = Vec::new();
    for (number, array) in arrays.iter().enumerate() {
        rows.extend((0..array.len()).map(|row| (number, row)));
    }
    gather_column(arrays, &rows)
}

fn starts_with(array: &ArrayRef, prefix: &ArrayRef) -> bool {
    Arc::ptr_eq(prefix, array)
        || (prefix.len() <= array.len() && prefix == &array.slice(0, prefix.len()))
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
    if !have_one_type(arrays)
        && let Some(outcome) = narrow::interleave(arrays, rows)
    {
        return outcome;
    }
    Ok(interleave(arrays, rows)?)
}

/// A text column, with or without a dictionary.
enum TextColumn<'a> {
    Plain(&'a StringArray),
    Coded {
        codes: &'a UInt16Array,
        entries: &'a StringArray,
    },
}

impl<'a> TextColumn<'a> {
    fn of(array: &'a dyn Array) -> Self {
        match array.as_dictionary_opt::<UInt16Type>() {
            Some(dictionary) => Self::Coded {
                codes: dictionary.keys(),
                entries: dictionary.values().as_string(),
            },
            None => Self::Plain(array.as_string()),
        }
    }

    #[inline]
    fn get(&self, row: usize) -> Option<&'a str> {
        match *self {
            Self::Plain(values) if values.is_valid(row) => Some(values.value(row)),
            Self::Coded { codes, entries } if codes.is_valid(row) => {
                Some(entries.value(codes.value(row).into()))
            }
            _ => None,
        }
    }
}

fn gather_text(arrays: &[&dyn Array], rows: &[(usize, usize)]) -> ArrayRef {
    let columns: Vec<_> = arrays.iter().map(|array| TextColumn::of(*array)).collect();
    let mut text = StringBuilder::with_capacity(rows.len(), rows.len() * 8);
    for &(array, row) in rows {
        text.append_option(columns[array].get(row));
    }
    Arc::new(text.finish())
}
