//! The UUIDs of typed files. They are 16 bytes, and only a mark on their field tells them from others.

use arrow::datatypes::{DataType, Field};
use tideload_base::{ColumnType, Member};

use super::leaves::map_fields;

/// The key and the value that mark a UUID in Arrow. Avro's own mark is the second.
const MARKS: [(&str, &str); 2] = [
    ("ARROW:extension:name", "arrow.uuid"),
    ("logicalType", "uuid"),
];

pub(super) fn marked(mut field: Field) -> Field {
    let (key, value) = MARKS[0];
    field.metadata_mut().insert(key.into(), value.into());
    field
}

fn is_uuid(field: &Field) -> bool {
    let has_mark =
        |(key, value): &(&str, &str)| field.metadata().get(*key).is_some_and(|own| own == value);
    *field.data_type() == DataType::FixedSizeBinary(16) && MARKS.iter().any(has_mark)
}

/// Returns the type that a column first takes on its way to the `wanted` one, if it has UUIDs. They
/// become text, unless they are wanted as bytes.
pub(super) fn first_kind(field: &Field, wanted: Option<&ColumnType>) -> Option<ColumnType> {
    let kind = kind_with_uuids(field, wanted);
    kind.has_leaf(&|leaf| *leaf == ColumnType::Uuid)
        .then_some(kind)
}

/// Returns the type that a table function gives a column.
pub(super) fn shown_kind(field: &Field) -> ColumnType {
    let as_text = map_fields(field, &mut |leaf| {
        if is_uuid(&leaf) {
            leaf.with_data_type(DataType::Utf8)
        } else {
            leaf
        }
    });
    ColumnType::holding(as_text.data_type())
}

fn kind_with_uuids(field: &Field, wanted: Option<&ColumnType>) -> ColumnType {
    let wanted_parts = wanted.map(ColumnType::parts).unwrap_or_default();
    let part = |field: &Field, index: usize| {
        Box::new(kind_with_uuids(field, wanted_parts.get(index).copied()))
    };
    match field.data_type() {
        _ if is_uuid(field) && !wanted.is_some_and(ColumnType::is_binary) => ColumnType::Uuid,
        DataType::List(element) | DataType::LargeList(element) => {
            ColumnType::Array(part(element, 0))
        }
        DataType::Map(entries, _) => match entries.data_type() {
            DataType::Struct(pair) if pair.len() == 2 => {
                ColumnType::Map(part(&pair[0], 0), part(&pair[1], 1))
            }
            _ => ColumnType::String,
        },
        DataType::Struct(fields) => {
            let wanted_members = match wanted {
                Some(ColumnType::Struct(members)) => &members[..],
                _ => &[],
            };
            let mut members = Vec::with_capacity(fields.len());
            for field in fields {
                let namesake = wanted_members
                    .iter()
                    .find(|member| member.name.eq_ignore_ascii_case(field.name()));
                members.push(Member {
                    name: field.name().clone(),
                    kind: kind_with_uuids(field, namesake.map(|member| &member.kind)),
                });
            }
            ColumnType::Struct(members)
        }
        other => ColumnType::exactly(other),
    }
}
