//! Measures the part of each row whose size varies, so that a strategy sees a partition's true bytes.

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::DataType;

/// Returns the bytes that each row has in text, binary values, lists and maps.
pub(crate) fn varying_widths(batch: &RecordBatch) -> Vec<u32> {
    let mut widths = vec![0; batch.num_rows()];
    for column in batch.columns() {
        add_widths(column, &mut widths);
    }
    widths
}

fn add_widths(array: &dyn Array, widths: &mut [u32]) {
    match array.data_type() {
        DataType::Utf8 => add_lengths(array.as_string::<i32>().value_offsets(), widths),
        DataType::Binary => add_lengths(array.as_binary::<i32>().value_offsets(), widths),
        DataType::Struct(_) => {
            for field in array.as_struct().columns() {
                add_widths(field, widths);
            }
        }
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            add_elements(list.value_offsets(), list.values(), widths);
        }
        DataType::Map(..) => {
            let map = array.as_map();
            add_elements(map.value_offsets(), map.entries(), widths);
        }
        _ => {}
    }
}

fn add_lengths(offsets: &[i32], widths: &mut [u32]) {
    for (width, ends) in widths.iter_mut().zip(offsets.windows(2)) {
        *width = width.wrapping_add((ends[1] - ends[0]) as u32);
    }
}

/// Each element counts with its own varying bytes, and with its value or its offset.
fn add_elements(offsets: &[i32], elements: &dyn Array, widths: &mut [u32]) {
    let fixed = elements
        .data_type()
        .primitive_width()
        .unwrap_or(size_of::<i32>()) as u32;
    for (width, ends) in widths.iter_mut().zip(offsets.windows(2)) {
        *width = width.wrapping_add(fixed.wrapping_mul((ends[1] - ends[0]) as u32));
    }
    add_spans(offsets, elements, widths);
}

/// Adds to each width the varying bytes of the array's rows from one of `bounds` to the next.
fn add_spans(bounds: &[i32], array: &dyn Array, widths: &mut [u32]) {
    let inner = |offsets: &[i32]| -> Vec<i32> {
        bounds
            .iter()
            .map(|bound| offsets[*bound as usize])
            .collect()
    };
    match array.data_type() {
        DataType::Utf8 => add_lengths(&inner(array.as_string::<i32>().value_offsets()), widths),
        DataType::Binary => add_lengths(&inner(array.as_binary::<i32>().value_offsets()), widths),
        DataType::Struct(_) => {
            for field in array.as_struct().columns() {
                add_spans(bounds, field, widths);
            }
        }
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            add_elements(&inner(list.value_offsets()), list.values(), widths);
        }
        DataType::Map(..) => {
            let map = array.as_map();
            add_elements(&inner(map.value_offsets()), map.entries(), widths);
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, Int64Array, ListArray, StringArray};
    use arrow::datatypes::Int64Type;

    use super::*;

    #[test]
    fn text_and_lists_count_and_numbers_do_not() {
        let lists = [Some(vec![Some(1), Some(2)]), None];
        let columns: [ArrayRef; 3] = [
            Arc::new(Int64Array::from(vec![1, 2])),
            Arc::new(StringArray::from(vec!["a", "bcd"])),
            Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(lists)),
        ];
        let batch = RecordBatch::try_from_iter(columns.map(|column| ("", column))).unwrap();
        assert_eq!(varying_widths(&batch), [17, 3]);
        assert_eq!(varying_widths(&batch.slice(1, 1)), [3]);
    }
}
