//! Finds NULL inside a nested value, where the table's schema forbids it.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::DataType;

use crate::spec::TableField;

/// A NULL in a part of a nested value that is required.
pub struct MissingValue<'a> {
    /// The row whose value holds the NULL.
    pub row: usize,
    /// The name of the member, the element or the value that is required.
    pub name: &'a str,
}

/// Finds the forbidden NULLs inside the values of a column. It does not look at whether the values
/// are NULL themselves.
pub fn missing_values<'a>(field: &'a TableField, array: &ArrayRef) -> Vec<MissingValue<'a>> {
    let mut missing = Vec::new();
    for (index, child) in field.children.iter().enumerate() {
        let values = match array.data_type() {
            DataType::Struct(_) => array.as_struct().column(index),
            DataType::List(_) => array.as_list::<i32>().values(),
            DataType::Map(..) => array.as_map().entries().column(index),
            _ => continue,
        };
        let mut inside = missing_values(child, values);
        if child.is_required
            && let Some(nulls) = values.nulls()
        {
            let is_null = !nulls.inner();
            for row in is_null.set_indices() {
                let name = &child.name;
                inside.push(MissingValue { row, name });
            }
        }
        for MissingValue { row, name } in inside {
            // A NULL parent, or one outside a slice, may have any children.
            if let Some(row) = parent_row(array, row)
                && row < array.len()
                && array.is_valid(row)
            {
                missing.push(MissingValue { row, name });
            }
        }
    }
    missing
}

/// Returns the row of a nested array that a row of its children belongs to.
fn parent_row(array: &ArrayRef, child_row: usize) -> Option<usize> {
    let offsets = match array.data_type() {
        DataType::List(_) => array.as_list::<i32>().value_offsets(),
        DataType::Map(..) => array.as_map().value_offsets(),
        _ => return Some(child_row),
    };
    let started = offsets.partition_point(|start| *start as usize <= child_row);
    started.checked_sub(1)
}
