//! The fields of a table as the reader of its files needs them: with their ids, the names that
//! files without ids may give them, and their defaults.

use std::collections::{HashMap, HashSet};

use iceberg::spec::{
    Literal, MappedField, NameMapping, NestedField, NestedFieldRef, PrimitiveLiteral, Type,
};
use tideload_base::{ColumnType, Member, Result};
use tideload_formats::Field;
use tideload_formats::table::{
    EqualityKey, LAST_UPDATED_SEQUENCE_NUMBER, Naming, ROW_ID, TableField,
};

use super::schema::column_type;
use super::{IcebergTable, invalid};

const NAME_MAPPING: &str = "schema.name-mapping.default";

/// How the fields of a table are found in a file that has no field ids.
enum Names {
    /// The table has a name mapping, which gives the names for each field id.
    Mapped(HashMap<i32, Vec<String>>),
    /// The table has no name mapping. These are the fields that were renamed, or whose name another
    /// field has had.
    Unmapped { ambiguous: HashSet<i32> },
}

fn children(kind: &Type) -> Vec<&NestedFieldRef> {
    match kind {
        Type::Primitive(_) | Type::Variant(_) => Vec::new(),
        Type::Struct(members) => members.fields().iter().collect(),
        Type::List(list) => vec![&list.element_field],
        Type::Map(map) => vec![&map.key_field, &map.value_field],
    }
}

fn collect_mapped(field: &MappedField, names: &mut HashMap<i32, Vec<String>>) {
    if let Some(id) = field.field_id() {
        names.insert(id, field.names().to_vec());
    }
    for child in field.fields() {
        collect_mapped(child, names);
    }
}

/// A field under one name, in some schema of the table.
#[derive(PartialEq, Eq, Hash)]
struct Appearance<'a> {
    id: i32,
    name: ScopedName<'a>,
}

/// A name, and the field that it is nested in. A column has no parent.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct ScopedName<'a> {
    parent_id: Option<i32>,
    name: &'a str,
}

fn collect_appearances<'a>(
    field: &'a NestedField,
    parent_id: Option<i32>,
    all: &mut HashSet<Appearance<'a>>,
) {
    all.insert(Appearance {
        id: field.id,
        name: ScopedName {
            parent_id,
            name: &field.name,
        },
    });
    for child in children(&field.field_type) {
        collect_appearances(child, Some(field.id), all);
    }
}

/// Returns Iceberg's binary form of a value. A nested value has none, and gives no bytes, which the
/// reader refuses.
fn literal_bytes(literal: &Literal) -> Vec<u8> {
    match literal.as_primitive_literal() {
        Some(PrimitiveLiteral::Boolean(flag)) => vec![flag.into()],
        Some(PrimitiveLiteral::Int(number)) => number.to_le_bytes().into(),
        Some(PrimitiveLiteral::Long(number)) => number.to_le_bytes().into(),
        Some(PrimitiveLiteral::Float(number)) => number.0.to_le_bytes().into(),
        Some(PrimitiveLiteral::Double(number)) => number.0.to_le_bytes().into(),
        Some(PrimitiveLiteral::Int128(unscaled)) => unscaled.to_be_bytes().into(),
        Some(PrimitiveLiteral::UInt128(uuid)) => uuid.to_be_bytes().into(),
        Some(PrimitiveLiteral::String(text)) => text.into_bytes(),
        Some(PrimitiveLiteral::Binary(bytes)) => bytes,
        _ => Vec::new(),
    }
}

impl Names {
    fn describe(&self, field: &NestedField) -> Result<TableField> {
        let naming = match self {
            Self::Mapped(names) => {
                Naming::Mapped(names.get(&field.id).cloned().unwrap_or_default())
            }
            Self::Unmapped { ambiguous } if ambiguous.contains(&field.id) => Naming::Ambiguous,
            Self::Unmapped { .. } => Naming::Unchanged,
        };
        let kind = column_type(&field.field_type)?;
        let mut described_children = Vec::new();
        for child in children(&field.field_type) {
            described_children.push(self.describe(child)?);
        }
        Ok(TableField {
            id: field.id,
            name: field.name.clone(),
            kind,
            is_required: field.required,
            naming,
            initial_default: field.initial_default.as_ref().map(literal_bytes),
            children: described_children,
        })
    }
}

/// Keeps only the members of a field that lead to `id`. Returns `None` if `id` is not in the field.
fn cut_down_to(mut field: TableField, id: i32) -> Option<TableField> {
    if field.id == id {
        return Some(field);
    }
    let ColumnType::Struct(_) = field.kind else {
        return None;
    };
    let member = std::mem::take(&mut field.children)
        .into_iter()
        .find_map(|child| cut_down_to(child, id))?;
    field.kind = ColumnType::Struct(vec![Member {
        name: member.name.clone(),
        kind: member.kind.clone(),
    }]);
    field.children = vec![member];
    Some(field)
}

fn readable(field: TableField) -> Field {
    Field {
        name: field.name.clone(),
        in_table: Some(field),
        optional: true,
        ..Field::default()
    }
}

impl IcebergTable {
    fn names(&self) -> Result<Names> {
        let Some(json) = self.metadata.properties().get(NAME_MAPPING) else {
            return Ok(Names::Unmapped {
                ambiguous: self.ambiguous_fields(),
            });
        };
        let mapping: NameMapping =
            serde_json::from_str(json).map_err(|error| invalid(error).at(NAME_MAPPING))?;
        let mut names = HashMap::new();
        for field in mapping.fields() {
            collect_mapped(field, &mut names);
        }
        Ok(Names::Mapped(names))
    }

    /// The ids of the fields that were renamed, or whose name another field has had.
    fn ambiguous_fields(&self) -> HashSet<i32> {
        let mut appearances = HashSet::new();
        for schema in self.metadata.schemas_iter() {
            for field in schema.as_struct().fields() {
                collect_appearances(field, None, &mut appearances);
            }
        }
        let mut names_of_field: HashMap<i32, usize> = HashMap::new();
        let mut fields_of_name: HashMap<ScopedName, usize> = HashMap::new();
        for appearance in &appearances {
            *names_of_field.entry(appearance.id).or_default() += 1;
            *fields_of_name.entry(appearance.name).or_default() += 1;
        }
        let mut ambiguous = HashSet::new();
        for appearance in &appearances {
            if names_of_field[&appearance.id] > 1 || fields_of_name[&appearance.name] > 1 {
                ambiguous.insert(appearance.id);
            }
        }
        ambiguous
    }

    /// Describes each column of the table for the reader of its files.
    pub(crate) fn fields(&self) -> Result<Vec<Field>> {
        let names = self.names()?;
        let mut fields = Vec::new();
        for field in self.schema.as_struct().fields() {
            fields.push(readable(names.describe(field)?));
        }
        Ok(fields)
    }

    /// The two columns that a rewrite carries along, so that rows keep their lineage. Only version
    /// 3 has them.
    pub(crate) fn lineage_fields(&self) -> Vec<Field> {
        if self.format_version() < 3 {
            return Vec::new();
        }
        vec![
            readable(TableField::reserved(ROW_ID, "_row_id", ColumnType::BigInt)),
            readable(TableField::reserved(
                LAST_UPDATED_SEQUENCE_NUMBER,
                "_last_updated_sequence_number",
                ColumnType::BigInt,
            )),
        ]
    }

    /// Describes a field that equality deletes compare. They still compare it after it has been
    /// dropped.
    pub(super) fn equality_key(&self, field_id: i32) -> Result<EqualityKey> {
        let names = self.names()?;
        let schema = self
            .schemas_newest_first()
            .find(|schema| schema.field_by_id(field_id).is_some());
        if let Some(schema) = schema {
            for column in schema.as_struct().fields() {
                if let Some(column) = cut_down_to(names.describe(column)?, field_id) {
                    return Ok(EqualityKey { field_id, column });
                }
            }
        }
        Err(invalid(format_args!(
            "equality deletes compare field {field_id}, which is no column and in no struct"
        )))
    }

    /// The ids of the fields, at any depth, that are UUIDs.
    pub(super) fn uuid_fields(&self) -> Vec<i32> {
        let mut pending: Vec<&NestedFieldRef> = self.schema.as_struct().fields().iter().collect();
        let mut ids = Vec::new();
        while let Some(field) = pending.pop() {
            if field.field_type.as_primitive_type() == Some(&iceberg::spec::PrimitiveType::Uuid) {
                ids.push(field.id);
            }
            pending.extend(children(&field.field_type));
        }
        ids
    }
}
