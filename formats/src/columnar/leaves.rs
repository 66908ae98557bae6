//! Replaces the parts of a column that are not nested themselves, at any depth and in order.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, make_array};
use arrow::datatypes::{DataType, Field, FieldRef};
use tideload_base::Result;

fn children_of(data_type: &DataType) -> &[FieldRef] {
    match data_type {
        DataType::Struct(members) => members,
        DataType::List(child) | DataType::Map(child, _) => std::slice::from_ref(child),
        _ => &[],
    }
}

fn with_children(data_type: &DataType, mut children: Vec<FieldRef>) -> DataType {
    match data_type {
        DataType::List(_) => DataType::List(children.remove(0)),
        DataType::Map(_, is_sorted) => DataType::Map(children.remove(0), *is_sorted),
        _ => DataType::Struct(children.into()),
    }
}

/// Returns whether the type of any leaf passes a test.
pub(super) fn has_leaf(data_type: &DataType, test: fn(&DataType) -> bool) -> bool {
    match children_of(data_type) {
        [] => test(data_type),
        children => children
            .iter()
            .any(|child| has_leaf(child.data_type(), test)),
    }
}

/// Returns a field in which each leaf is replaced.
pub(super) fn map_fields(field: &Field, replace: &mut dyn FnMut(Field) -> Field) -> Field {
    let mut children = Vec::new();
    for child in children_of(field.data_type()) {
        children.push(Arc::new(map_fields(child, replace)));
    }
    if children.is_empty() {
        return replace(field.clone());
    }
    field
        .clone()
        .with_data_type(with_children(field.data_type(), children))
}

/// Returns a column in which the values of each leaf are replaced by as many others.
pub(super) fn map_arrays(
    array: ArrayRef,
    replace: &mut dyn FnMut(ArrayRef) -> ArrayRef,
) -> Result<ArrayRef> {
    let own_fields = children_of(array.data_type());
    if own_fields.is_empty() {
        return Ok(replace(array));
    }
    let data = array.to_data();
    let mut fields = Vec::new();
    let mut children = Vec::new();
    for (field, child) in own_fields.iter().zip(data.child_data()) {
        let child = map_arrays(make_array(child.clone()), replace)?;
        fields.push(Arc::new(
            Field::clone(field).with_data_type(child.data_type().clone()),
        ));
        children.push(child.into_data());
    }
    let data_type = with_children(array.data_type(), fields);
    Ok(make_array(
        data.into_builder()
            .data_type(data_type)
            .child_data(children)
            .build()?,
    ))
}
