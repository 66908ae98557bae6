//! Converts a column whose values have several types, as one of Avro or Arrow may.

use std::collections::HashMap;

use arrow::array::{Array, ArrayRef, UnionArray};
use arrow::compute::interleave;
use tideload_base::Result;

use super::{Converted, Issue, widen};

/// Converts the values of each type by themselves, and puts them back in their order.
pub(super) fn convert_union(
    union: &UnionArray,
    convert: &dyn Fn(ArrayRef) -> Result<Converted>,
) -> Result<Converted> {
    let mut arrays = Vec::new();
    let mut place_of_type = HashMap::new();
    let mut issue_at = HashMap::new();
    for (type_id, _) in union.fields().iter() {
        let converted = convert(union.child(type_id).clone())?;
        for issue in converted.issues {
            issue_at.insert((arrays.len(), issue.row), issue);
        }
        place_of_type.insert(type_id, arrays.len());
        arrays.push(widen(&converted.array)?);
    }
    let mut places = Vec::with_capacity(union.len());
    let mut issues = Vec::new();
    for row in 0..union.len() {
        let place = (place_of_type[&union.type_id(row)], union.value_offset(row));
        if let Some(issue) = issue_at.get(&place) {
            issues.push(Issue {
                row,
                ..issue.clone()
            });
        }
        places.push(place);
    }
    let arrays: Vec<&dyn Array> = arrays.iter().map(AsRef::as_ref).collect();
    let array = interleave(&arrays, &places)?;
    Ok(Converted { array, issues })
}
