//! ARRAY, MAP and STRUCT values: from JSON text, from other nested columns, and to JSON text.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, new_null_array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field};
use serde_json::value::RawValue;
use tideload_base::{ColumnType, Result};

use super::array::{Printer, convert_array, widen};
use super::{Change, ColumnBuilder, Converted, Issue, Zone};
use crate::json::{Entries, push_json_value};

pub(super) struct NestedValues {
    kind: ColumnType,
    /// Where each value's children end. A struct has one child row for each value.
    ends: Vec<i32>,
    children: Vec<ColumnBuilder>,
}

impl NestedValues {
    pub(super) fn new(kind: &ColumnType, zone: Zone) -> Self {
        let children = match kind {
            ColumnType::Array(element) => vec![&**element],
            ColumnType::Map(key, value) => vec![&**key, &**value],
            ColumnType::Struct(members) => members.iter().map(|member| &member.kind).collect(),
            _ => Vec::new(),
        };
        let children = children
            .into_iter()
            .map(|kind| ColumnBuilder::new(kind, zone))
            .collect();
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
        self.ends
            .push(self.children.first().map_or(0, ColumnBuilder::len) as i32);
    }

    /// Makes room for a NULL.
    pub(super) fn push_placeholder(&mut self) {
        if matches!(self.kind, ColumnType::Struct(_)) {
            self.children.iter_mut().for_each(ColumnBuilder::push_null);
        }
        self.end_value();
    }

    /// Pushes nothing, and returns false, if the text is not JSON of the right shape.
    pub(super) fn push_json(&mut self, text: &[u8]) -> bool {
        if let ColumnType::Array(_) = self.kind {
            let Ok(elements) = serde_json::from_slice::<Vec<&RawValue>>(text) else {
                return false;
            };
            elements.iter().for_each(|element| {
                push_json_value(element.get().as_bytes(), &mut self.children[0])
            });
        } else {
            let Ok(Entries(entries)) = serde_json::from_slice(text) else {
                return false;
            };
            if let ColumnType::Struct(members) = &self.kind {
                let find = |name: &str| {
                    entries
                        .iter()
                        .find(|(key, _)| key.eq_ignore_ascii_case(name))
                };
                if !entries.is_empty() && members.iter().all(|member| find(&member.name).is_none())
                {
                    return false;
                }
                for (member, child) in members.iter().zip(&mut self.children) {
                    push_json_value(
                        find(&member.name)
                            .map_or("null", |(_, value)| value.get())
                            .as_bytes(),
                        child,
                    );
                }
            } else {
                for (key, value) in &entries {
                    self.children[0].push(key.as_bytes());
                    push_json_value(value.get().as_bytes(), &mut self.children[1]);
                }
            }
        }
        self.end_value();
        true
    }

    pub(super) fn finish(
        &mut self,
        kind: &ColumnType,
        nulls: Option<NullBuffer>,
        issues: &mut Vec<Issue>,
    ) -> ArrayRef {
        let offsets = OffsetBuffer::new([0].into_iter().chain(self.ends.drain(..)).collect());
        let children = self
            .children
            .iter_mut()
            .map(ColumnBuilder::finish)
            .collect();
        assemble(kind, offsets, children, nulls, issues)
            .expect("the children were built for this type")
    }
}

/// Converts a nested column child by child, if it has the shape of `kind`.
pub(super) fn convert_nested(
    array: &ArrayRef,
    kind: &ColumnType,
    zone: Zone,
) -> Result<Option<Converted>> {
    // A slice of a list shares all its parent's children; only its own are converted.
    let own = |offsets: &OffsetBuffer<i32>, child: &ArrayRef| {
        child.slice(
            offsets[0] as usize,
            (offsets[offsets.len() - 1] - offsets[0]) as usize,
        )
    };
    let rebased = |offsets: &OffsetBuffer<i32>| OffsetBuffer::from_lengths(offsets.lengths());
    let (offsets, children) = match (array.data_type(), kind) {
        (DataType::LargeList(element) | DataType::FixedSizeList(element, _), _) => {
            let list = DataType::List(Arc::new(Field::new(
                "element",
                element.data_type().clone(),
                true,
            )));
            return convert_nested(&cast(array, &list)?, kind, zone);
        }
        (DataType::List(_), ColumnType::Array(element)) => {
            let list = array.as_list::<i32>();
            (
                rebased(list.offsets()),
                vec![convert_array(
                    &own(list.offsets(), list.values()),
                    element,
                    zone,
                )?],
            )
        }
        (DataType::Map(..), ColumnType::Map(key, value)) => {
            let map = array.as_map();
            let keys = convert_array(&own(map.offsets(), map.keys()), key, zone)?;
            (
                rebased(map.offsets()),
                vec![
                    keys,
                    convert_array(&own(map.offsets(), map.values()), value, zone)?,
                ],
            )
        }
        (DataType::Struct(fields), ColumnType::Struct(members)) => {
            let named: Vec<_> = members
                .iter()
                .map(|member| {
                    fields
                        .iter()
                        .position(|field| field.name().eq_ignore_ascii_case(&member.name))
                })
                .collect();
            // `struct(1, 'a')` has no names to go by.
            let by_position = named.iter().all(Option::is_none);
            if by_position && fields.len() != members.len() {
                return Ok(None);
            }
            let children = members.iter().enumerate().map(|(index, member)| {
                match named[index].or(by_position.then_some(index)) {
                    Some(found) => {
                        convert_array(array.as_struct().column(found), &member.kind, zone)
                    }
                    None => Ok(new_null_array(&member.kind.arrow_type(), array.len()).into()),
                }
            });
            (
                OffsetBuffer::from_repeated_length(1, array.len()),
                children.collect::<Result<_>>()?,
            )
        }
        _ => return Ok(None),
    };
    let mut issues = Vec::new();
    let array = assemble(kind, offsets, children, array.logical_nulls(), &mut issues)?;
    Ok(Some(Converted { array, issues }))
}

/// Joins children into their parent, which takes over their issues.
pub(crate) fn assemble(
    kind: &ColumnType,
    mut offsets: OffsetBuffer<i32>,
    children: Vec<Converted>,
    nulls: Option<NullBuffer>,
    issues: &mut Vec<Issue>,
) -> Result<ArrayRef> {
    let parent_of = |offsets: &OffsetBuffer<i32>, child: usize| {
        offsets.partition_point(|start| *start as usize <= child) - 1
    };
    let mut arrays = Vec::new();
    for child in children {
        arrays.push(widen(&child.array)?);
        issues.extend(child.issues.into_iter().map(|issue| Issue {
            row: parent_of(&offsets, issue.row),
            ..issue
        }));
    }
    // A map cannot hold a NULL key, so that entry goes and the value counts as invalid.
    if let (ColumnType::Map(..), Some(has_key)) = (
        kind,
        arrays[0]
            .nulls()
            .filter(|nulls| nulls.null_count() > 0)
            .cloned(),
    ) {
        let keyless = (0..has_key.len()).filter(|entry| has_key.is_null(*entry));
        issues.extend(keyless.map(|entry| Issue {
            row: parent_of(&offsets, entry),
            change: Change::Invalid,
            value: "a NULL key".into(),
        }));
        let lengths = offsets.windows(2).map(|span| {
            (span[0]..span[1])
                .filter(|entry| has_key.is_valid(*entry as usize))
                .count()
        });
        offsets = OffsetBuffer::from_lengths(lengths);
        let keep = has_key.into_inner().into();
        arrays = arrays
            .iter()
            .map(|array| arrow::compute::filter(array, &keep))
            .collect::<Result<_, _>>()?;
    }
    issues.retain(|issue| {
        issue.change.is_fault() || nulls.as_ref().is_none_or(|nulls| nulls.is_valid(issue.row))
    });
    issues.sort_by_key(|issue| issue.row);
    Ok(match kind.arrow_type() {
        DataType::List(element) => Arc::new(ListArray::try_new(
            element,
            offsets,
            arrays.remove(0),
            nulls,
        )?),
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

/// Appends one value as JSON. Decimals, dates and floats that JSON cannot spell are strings.
pub fn to_json(array: &dyn Array, row: usize, zone: Zone, out: &mut String) -> Result<()> {
    let quoted = |text: &str| serde_json::Value::from(text).to_string();
    let printed =
        |array: &dyn Array, row| Printer::new(array, zone).and_then(|printer| printer.print(row));
    if array.is_null(row) || array.data_type().is_null() {
        out.push_str("null");
        return Ok(());
    }
    let (brackets, items): (_, Vec<(Option<String>, ArrayRef, usize)>) = match array.data_type() {
        DataType::List(_) | DataType::LargeList(_) | DataType::FixedSizeList(..) => {
            let elements = match array.data_type() {
                DataType::List(_) => array.as_list::<i32>().value(row),
                DataType::LargeList(_) => array.as_list::<i64>().value(row),
                _ => array.as_fixed_size_list().value(row),
            };
            (
                ['[', ']'],
                (0..elements.len())
                    .map(|index| (None, elements.clone(), index))
                    .collect(),
            )
        }
        DataType::Map(..) => {
            let entries = array.as_map().value(row);
            let entry = |index| {
                Ok((
                    Some(printed(entries.column(0), index)?),
                    entries.column(1).clone(),
                    index,
                ))
            };
            (
                ['{', '}'],
                (0..entries.len()).map(entry).collect::<Result<_>>()?,
            )
        }
        DataType::Struct(fields) => {
            let members = fields.iter().zip(array.as_struct().columns());
            (
                ['{', '}'],
                members
                    .map(|(field, column)| (Some(field.name().clone()), column.clone(), row))
                    .collect(),
            )
        }
        scalar => {
            let text = printed(array, row)?;
            let is_finite_float =
                scalar.is_floating() && text.ends_with(|last: char| last.is_ascii_digit());
            let is_bare = scalar.is_integer() || *scalar == DataType::Boolean || is_finite_float;
            out.push_str(&if is_bare { text } else { quoted(&text) });
            return Ok(());
        }
    };
    out.push(brackets[0]);
    for (position, (key, values, index)) in items.iter().enumerate() {
        if position > 0 {
            out.push(',');
        }
        if let Some(key) = key {
            out.push_str(&quoted(key));
            out.push(':');
        }
        to_json(values, *index, zone, out)?;
    }
    out.push(brackets[1]);
    Ok(())
}
