//! Builds ARRAY, MAP and STRUCT columns, from text and from other nested columns.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, ListArray, MapArray, StructArray, new_null_array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{cast, filter};
use arrow::datatypes::{DataType, Field, Fields};
use tideload_base::{ColumnType, Member, Result};

use super::array::{convert_spelled, widen};
use super::builder::Values;
use super::parts::{self, Part, Parts};
use super::spelling::{Spelling, Writer};
use super::{Change, ColumnBuilder, Converted, Issue, Zone};

/// The values of a nested column that is being built from text.
pub(super) struct NestedValues {
    kind: ColumnType,
    writer: Writer,
    /// Where each value's children end. A struct has one child row for each value.
    ends: Vec<i32>,
    children: Vec<ColumnBuilder>,
}

/// What was pushed of a text.
pub(super) enum Pushed {
    Whole,
    /// A struct was pushed, without the member of this name.
    Without(String),
    /// The text does not have the shape of the type.
    Nothing,
}

impl NestedValues {
    pub(super) fn new(kind: &ColumnType, zone: Zone, spelling: &Spelling) -> Self {
        let of_parts = spelling.of_parts(kind);
        let builder = |kind: &ColumnType| ColumnBuilder::spelled(kind, zone, &of_parts);
        Self {
            kind: kind.clone(),
            writer: spelling.writer.clone(),
            ends: Vec::new(),
            children: kind.parts().into_iter().map(builder).collect(),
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

    pub(super) fn push_text(&mut self, text: &[u8]) -> Pushed {
        let mut pushed = Pushed::Whole;
        match (parts::split(text, &self.kind, &self.writer), &self.kind) {
            (Some(Parts::Elements(elements)), ColumnType::Array(_)) => {
                for element in elements {
                    element.push_to(&mut self.children[0]);
                }
            }
            (Some(Parts::Elements(values)), ColumnType::Struct(members))
                if values.len() == members.len() =>
            {
                for (value, child) in values.iter().zip(&mut self.children) {
                    value.push_to(child);
                }
            }
            (Some(Parts::Entries(entries)), ColumnType::Struct(members)) => {
                pushed = push_members(&entries, members, &mut self.children);
            }
            (Some(Parts::Entries(entries)), ColumnType::Map(..)) => {
                for (key, value) in entries {
                    key.push_to(&mut self.children[0]);
                    value.push_to(&mut self.children[1]);
                }
            }
            _ => return Pushed::Nothing,
        }
        self.end_value();
        pushed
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

/// Pushes the value of each member's name, or NULL where there is none.
fn push_members(
    entries: &[(Part, Part)],
    members: &[Member],
    children: &mut [ColumnBuilder],
) -> Pushed {
    let names =
        |key: &Part, member: &Member| key.as_name().eq_ignore_ascii_case(member.name.as_bytes());
    for (member, child) in members.iter().zip(children) {
        match entries.iter().find(|(key, _)| names(key, member)) {
            Some((_, value)) => value.push_to(child),
            None => child.push_null(),
        }
    }
    for (key, _) in entries {
        if !members.iter().any(|member| names(key, member)) {
            return Pushed::Without(String::from_utf8_lossy(key.as_name()).into_owned());
        }
    }
    Pushed::Whole
}

/// Converts a nested column child by child. Returns `None` if it lacks the shape of `kind`.
pub(super) fn convert_nested(
    array: &ArrayRef,
    kind: &ColumnType,
    zone: Zone,
    spelling: &Spelling,
) -> Result<Option<Converted>> {
    let mut issues = Vec::new();
    let offsets;
    let children;
    match (array.data_type(), kind) {
        (
            DataType::LargeList(element)
            | DataType::FixedSizeList(element, _)
            | DataType::ListView(element)
            | DataType::LargeListView(element),
            _,
        ) => {
            let element = Field::new("element", element.data_type().clone(), true);
            let list = cast(array, &DataType::List(Arc::new(element)))?;
            return convert_spelled(&list, kind, zone, spelling).map(Some);
        }
        (DataType::List(_), ColumnType::Array(element)) => {
            let list = array.as_list::<i32>();
            let elements = own_children(list.offsets(), list.values());
            offsets = offsets_from_zero(list.offsets());
            children = vec![convert_spelled(&elements, element, zone, spelling)?];
        }
        (DataType::Map(..), ColumnType::Map(key, value)) => {
            let map = array.as_map();
            let keys = own_children(map.offsets(), map.keys());
            let values = own_children(map.offsets(), map.values());
            offsets = offsets_from_zero(map.offsets());
            children = vec![
                convert_spelled(&keys, key, zone, spelling)?,
                convert_spelled(&values, value, zone, spelling)?,
            ];
        }
        (DataType::Struct(_), ColumnType::Struct(members)) => {
            let Some(positions) = positions_of(members, array.as_struct().fields()) else {
                return refuse_all(array, kind, zone).map(Some);
            };
            let mut fields = array.as_struct().fields().iter().enumerate();
            if let Some((_, dropped)) = fields.find(|(index, _)| !positions.contains(&Some(*index)))
                && !array.is_empty()
            {
                issues.push(Issue::of_dropped_member(dropped.name().clone()));
            }
            offsets = OffsetBuffer::from_repeated_length(1, array.len());
            children = convert_members(array.as_struct(), members, &positions, zone, spelling)?;
        }
        _ => return Ok(None),
    }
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

/// Returns the field of each member's name, or `None` if no member has one.
fn positions_of(members: &[Member], fields: &Fields) -> Option<Vec<Option<usize>>> {
    let mut positions = Vec::with_capacity(members.len());
    for member in members {
        positions.push(
            fields
                .iter()
                .position(|field| field.name().eq_ignore_ascii_case(&member.name)),
        );
    }
    if positions.iter().any(Option::is_some) {
        return Some(positions);
    }
    // `struct(1, 'a')` has no names to go by, so its fields are taken in order.
    let are_unnamed = fields.iter().all(|field| is_placeholder(field.name()));
    (are_unnamed && fields.len() == members.len()).then(|| (0..members.len()).map(Some).collect())
}

/// Returns whether a name is one that engines give to a member that has none, such as `col1`.
fn is_placeholder(name: &str) -> bool {
    let prefix = name.trim_end_matches(|letter: char| letter.is_ascii_digit());
    let is_numbered = prefix.len() < name.len();
    name.is_empty()
        || (is_numbered && ["", "_", "c", "f", "col", "_col", "field"].contains(&prefix))
}

/// Makes each value of a column invalid.
fn refuse_all(array: &ArrayRef, kind: &ColumnType, zone: Zone) -> Result<Converted> {
    let mut builder = ColumnBuilder::new(kind, zone);
    for text in super::to_text(array, zone)? {
        match text {
            Some(text) => builder.push_invalid(text.as_bytes()),
            None => builder.push_null(),
        }
    }
    Ok(builder.finish())
}

/// Converts the field at each member's position, or gives NULLs where there is none.
fn convert_members(
    array: &StructArray,
    members: &[Member],
    positions: &[Option<usize>],
    zone: Zone,
    spelling: &Spelling,
) -> Result<Vec<Converted>> {
    let mut children = Vec::with_capacity(members.len());
    for (member, position) in members.iter().zip(positions) {
        children.push(match position {
            Some(position) => {
                convert_spelled(array.column(*position), &member.kind, zone, spelling)?
            }
            None => new_null_array(&member.kind.arrow_type(), array.len()).into(),
        });
    }
    Ok(children)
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
        issues.retain(|issue| {
            issue.change.is_fault()
                || issue.change == Change::MemberDropped
                || nulls.is_valid(issue.row)
        });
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
