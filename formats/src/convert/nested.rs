//! Builds ARRAY, MAP and STRUCT columns, from JSON text and from other nested columns.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, ListArray, MapArray, StructArray, new_null_array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{cast, filter};
use arrow::datatypes::{DataType, Field};
use serde_json::value::RawValue;
use tideload_base::{ColumnType, Member, Result};

use super::array::{convert_array, widen};
use super::builder::Values;
use super::json_value::push_json_value;
use super::{Change, ColumnBuilder, Converted, Issue, Zone};
use crate::json_object::Entries;

/// The values of a nested column that is being built from JSON.
pub(super) struct NestedValues {
    kind: ColumnType,
    /// Where each value's children end. A struct has one child row for each value.
    ends: Vec<i32>,
    children: Vec<ColumnBuilder>,
}

impl NestedValues {
    pub(super) fn new(kind: &ColumnType, zone: Zone) -> Self {
        let builder = |kind: &ColumnType| ColumnBuilder::new(kind, zone);
        let children = match kind {
            ColumnType::Array(element) => vec![builder(element)],
            ColumnType::Map(key, value) => vec![builder(key), builder(value)],
            ColumnType::Struct(members) => {
                members.iter().map(|member| builder(&member.kind)).collect()
            }
            _ => Vec::new(),
        };
        Self {
            kind: kind.clone(),
            ends: Vec::new(),
            children,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.ends.len()
    }

    fn end_value(&mut self) {
        let end = self.children.first().map_or(0, ColumnBuilder::len);
        self.ends.push(end as i32);
    }

    /// Makes room for a NULL.
    pub(super) fn push_placeholder(&mut self) {
        if matches!(self.kind, ColumnType::Struct(_)) {
            for child in &mut self.children {
                child.push_null();
            }
        }
        self.end_value();
    }

    /// Pushes a value. If the text is not JSON of the right shape, it pushes nothing and returns
    /// false.
    pub(super) fn push_json(&mut self, text: &[u8]) -> bool {
        let is_pushed = match &self.kind {
            ColumnType::Array(_) => push_elements(text, &mut self.children[0]),
            ColumnType::Struct(members) => push_members(text, members, &mut self.children),
            _ => push_entries(text, &mut self.children),
        };
        if is_pushed {
            self.end_value();
        }
        is_pushed
    }

    /// Takes the column, and adds the issues of its children to `issues`.
    pub(super) fn finish(
        &mut self,
        kind: &ColumnType,
        nulls: Option<NullBuffer>,
        issues: &mut Vec<Issue>,
    ) -> ArrayRef {
        let mut offsets = Vec::with_capacity(self.ends.len() + 1);
        offsets.push(0);
        offsets.append(&mut self.ends);
        let offsets = OffsetBuffer::new(offsets.into());
        let children = self
            .children
            .iter_mut()
            .map(ColumnBuilder::finish)
            .collect();
        assemble(kind, offsets, children, nulls, issues)
            .expect("the children were built for this type")
    }
}

impl ColumnBuilder {
    /// Returns the builders of a nested column's elements, of its keys and values, or of its members.
    pub(crate) fn children(&mut self) -> &mut [ColumnBuilder] {
        match &mut self.values {
            Values::Nested(nested) => &mut nested.children,
            _ => &mut [],
        }
    }

    /// Pushes a nested value that is made of the next so many rows of the children.
    #[inline]
    pub(crate) fn end_nested(&mut self, child_rows: u32, is_null: bool) {
        let Values::Nested(NestedValues { ends, .. }) = &mut self.values else {
            unreachable!("{} is not nested", self.kind)
        };
        self.nulls.mark_all(ends.len(), is_null.into());
        ends.push(ends.last().unwrap_or(&0) + child_rows as i32);
    }
}

/// Pushes the elements of a JSON array. Returns false if the text is not one.
fn push_elements(text: &[u8], child: &mut ColumnBuilder) -> bool {
    let Ok(elements) = serde_json::from_slice::<Vec<&RawValue>>(text) else {
        return false;
    };
    for element in elements {
        push_json_value(element.get().as_bytes(), child);
    }
    true
}

/// Pushes one value for each member of a struct. Returns false if the text is not a JSON object, or
/// has keys of which none names a member.
fn push_members(text: &[u8], members: &[Member], children: &mut [ColumnBuilder]) -> bool {
    let Ok(Entries(entries)) = serde_json::from_slice(text) else {
        return false;
    };
    let find = |name: &str| {
        entries
            .iter()
            .find(|(key, _)| key.eq_ignore_ascii_case(name))
    };
    if !entries.is_empty() && members.iter().all(|member| find(&member.name).is_none()) {
        return false;
    }
    for (member, child) in members.iter().zip(children) {
        let json = match find(&member.name) {
            Some((_, value)) => value.get(),
            None => "null",
        };
        push_json_value(json.as_bytes(), child);
    }
    true
}

/// Pushes the keys of a JSON object to the first child, and its values to the second. Returns false
/// if the text is not an object.
fn push_entries(text: &[u8], children: &mut [ColumnBuilder]) -> bool {
    let Ok(Entries(entries)) = serde_json::from_slice(text) else {
        return false;
    };
    for (key, value) in &entries {
        children[0].push(key.as_bytes());
        push_json_value(value.get().as_bytes(), &mut children[1]);
    }
    true
}

/// Converts a nested column child by child. Returns `None` if it lacks the shape of `kind`.
pub(super) fn convert_nested(
    array: &ArrayRef,
    kind: &ColumnType,
    zone: Zone,
) -> Result<Option<Converted>> {
    let offsets;
    let children;
    match (array.data_type(), kind) {
        (DataType::LargeList(element) | DataType::FixedSizeList(element, _), _) => {
            let element = Field::new("element", element.data_type().clone(), true);
            let list = cast(array, &DataType::List(Arc::new(element)))?;
            return convert_nested(&list, kind, zone);
        }
        (DataType::List(_), ColumnType::Array(element)) => {
            let list = array.as_list::<i32>();
            let elements = own_children(list.offsets(), list.values());
            offsets = offsets_from_zero(list.offsets());
            children = vec![convert_array(&elements, element, zone)?];
        }
        (DataType::Map(..), ColumnType::Map(key, value)) => {
            let map = array.as_map();
            let keys = own_children(map.offsets(), map.keys());
            let values = own_children(map.offsets(), map.values());
            offsets = offsets_from_zero(map.offsets());
            children = vec![
                convert_array(&keys, key, zone)?,
                convert_array(&values, value, zone)?,
            ];
        }
        (DataType::Struct(_), ColumnType::Struct(members)) => {
            let Some(converted) = convert_members(array.as_struct(), members, zone)? else {
                return Ok(None);
            };
            offsets = OffsetBuffer::from_repeated_length(1, array.len());
            children = converted;
        }
        _ => return Ok(None),
    }
    let mut issues = Vec::new();
    let array = assemble(kind, offsets, children, array.logical_nulls(), &mut issues)?;
    Ok(Some(Converted { array, issues }))
}

/// A slice of a list shares all the children of the whole list. This returns only its own.
fn own_children(offsets: &OffsetBuffer<i32>, children: &dyn Array) -> ArrayRef {
    let start = offsets[0] as usize;
    let end = offsets[offsets.len() - 1] as usize;
    children.slice(start, end - start)
}

/// Returns the offsets that go with [`own_children`].
fn offsets_from_zero(offsets: &OffsetBuffer<i32>) -> OffsetBuffer<i32> {
    if offsets[0] == 0 {
        return offsets.clone();
    }
    OffsetBuffer::from_lengths(offsets.lengths())
}

/// Converts the field of each member's name, or gives NULLs where there is none. Returns `None` if
/// the fields match the members neither by name nor in number.
fn convert_members(
    array: &StructArray,
    members: &[Member],
    zone: Zone,
) -> Result<Option<Vec<Converted>>> {
    let fields = array.fields();
    let mut positions = Vec::with_capacity(members.len());
    for member in members {
        positions.push(
            fields
                .iter()
                .position(|field| field.name().eq_ignore_ascii_case(&member.name)),
        );
    }
    // `struct(1, 'a')` has no names to go by, so its fields are taken in order.
    if positions.iter().all(Option::is_none) {
        if fields.len() != members.len() {
            return Ok(None);
        }
        positions = (0..members.len()).map(Some).collect();
    }
    let mut children = Vec::with_capacity(members.len());
    for (member, position) in members.iter().zip(positions) {
        let child = match position {
            Some(position) => convert_array(array.column(position), &member.kind, zone)?,
            None => new_null_array(&member.kind.arrow_type(), array.len()).into(),
        };
        children.push(child);
    }
    Ok(Some(children))
}

/// Joins children into their parent column, and adds their issues to `issues` under the parent's
/// rows.
pub(crate) fn assemble(
    kind: &ColumnType,
    mut offsets: OffsetBuffer<i32>,
    children: Vec<Converted>,
    nulls: Option<NullBuffer>,
    issues: &mut Vec<Issue>,
) -> Result<ArrayRef> {
    let mut arrays = Vec::new();
    for child in children {
        arrays.push(widen(&child.array)?);
        for mut issue in child.issues {
            issue.row = parent_row(&offsets, issue.row);
            issues.push(issue);
        }
    }
    if matches!(kind, ColumnType::Map(..)) {
        drop_null_keys(&mut offsets, &mut arrays, issues)?;
    }
    // A harmless change inside a value that is NULL anyway is not worth reporting.
    if let Some(nulls) = &nulls {
        issues.retain(|issue| issue.change.is_fault() || nulls.is_valid(issue.row));
    }
    issues.sort_by_key(|issue| issue.row);
    Ok(match kind.arrow_type() {
        DataType::List(element) => {
            let elements = arrays.remove(0);
            Arc::new(ListArray::try_new(element, offsets, elements, nulls)?)
        }
        DataType::Struct(fields) => Arc::new(StructArray::try_new(fields, arrays, nulls)?),
        DataType::Map(entries, sorted) => {
            let DataType::Struct(pair) = entries.data_type() else {
                unreachable!("a map's entries are a struct")
            };
            let pairs = StructArray::try_new(pair.clone(), arrays, None)?;
            Arc::new(MapArray::try_new(entries, offsets, pairs, nulls, sorted)?)
        }
        other => unreachable!("{other} is not nested"),
    })
}

/// Returns the row of the value that a child belongs to.
fn parent_row(offsets: &OffsetBuffer<i32>, child_row: usize) -> usize {
    offsets.partition_point(|start| *start as usize <= child_row) - 1
}

/// A map cannot hold a NULL key, so each such entry is dropped and its map counts as invalid.
fn drop_null_keys(
    offsets: &mut OffsetBuffer<i32>,
    keys_and_values: &mut [ArrayRef],
    issues: &mut Vec<Issue>,
) -> Result<()> {
    let key_nulls = match keys_and_values[0].nulls() {
        Some(nulls) if nulls.null_count() > 0 => nulls.clone(),
        _ => return Ok(()),
    };
    for entry in 0..key_nulls.len() {
        if key_nulls.is_null(entry) {
            issues.push(Issue {
                row: parent_row(offsets, entry),
                change: Change::Invalid,
                value: "a NULL key".into(),
            });
        }
    }
    let mut lengths = Vec::with_capacity(offsets.len());
    for pair in offsets.windows(2) {
        let entries = pair[0] as usize..pair[1] as usize;
        lengths.push(entries.filter(|entry| key_nulls.is_valid(*entry)).count());
    }
    *offsets = OffsetBuffer::from_lengths(lengths);
    let has_key = BooleanArray::from(key_nulls.into_inner());
    for array in keys_and_values {
        *array = filter(array.as_ref(), &has_key)?;
    }
    Ok(())
}
