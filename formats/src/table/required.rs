//! Finds NULL inside a nested value, where the table's schema forbids it.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::DataType;

use super::TableField;

pub struct MissingValue<'a> {
    pub row: usize,
    /// Of the member, the element or the value that is required.
    pub name: &'a str,
}

/// Looks at what lies inside the values of a column, not at whether they are NULL themselves.
pub fn missing_values<'a>(field: &'a TableField, array: &ArrayRef) -> Vec<MissingValue<'a>> {
    let mut missing = Vec::new();
    for (index, child) in field.children.iter().enumerate() {
        let (values, offsets) = match array.data_type() {
            DataType::Struct(_) => (array.as_struct().column(index), None),
            DataType::List(_) => (
                array.as_list::<i32>().values(),
                Some(array.as_list::<i32>().value_offsets()),
            ),
            DataType::Map(..) => (
                array.as_map().entries().column(index),
                Some(array.as_map().value_offsets()),
            ),
            _ => continue,
        };
        let mut inside = missing_values(child, values);
        if let (true, Some(nulls)) = (child.is_required, values.nulls()) {
            inside.extend((!nulls.inner()).set_indices().map(|row| MissingValue {
                row,
                name: &child.name,
            }));
        }
        for MissingValue { row, name } in inside {
            let owner = match offsets {
                Some(offsets) => offsets
                    .partition_point(|start| *start as usize <= row)
                    .checked_sub(1),
                None => Some(row),
            };
            if let Some(row) = owner.filter(|row| *row < array.len() && array.is_valid(*row)) {
                missing.push(MissingValue { row, name });
            }
        }
    }
    missing
}
