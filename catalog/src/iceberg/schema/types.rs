//! Converts between our column types and Iceberg's.

use iceberg::spec::{
    ListType, MapType, NestedField, NestedFieldRef, PrimitiveType, StructType, Type,
};
use tideload_base::{ColumnType, Error, Member, Result};

use crate::iceberg::invalid;

/// Builds a field inside a nested type, with the next free id.
fn nested_field(
    name: &str,
    kind: &ColumnType,
    is_required: bool,
    last_id: &mut i32,
) -> NestedFieldRef {
    *last_id += 1;
    let id = *last_id;
    NestedField::new(id, name, iceberg_type(kind, last_id), is_required).into()
}

/// Returns the Iceberg type that stores `kind`. The fields nested in it are numbered after
/// `last_id`, which is advanced.
pub(super) fn iceberg_type(kind: &ColumnType, last_id: &mut i32) -> Type {
    use ColumnType::*;
    Type::Primitive(match kind {
        Boolean => PrimitiveType::Boolean,
        TinyInt | SmallInt | Int => PrimitiveType::Int,
        BigInt => PrimitiveType::Long,
        LargeInt => PrimitiveType::Decimal {
            precision: 38,
            scale: 0,
        },
        Float => PrimitiveType::Float,
        Double => PrimitiveType::Double,
        Decimal(precision, scale) => PrimitiveType::Decimal {
            precision: (*precision).into(),
            scale: (*scale).into(),
        },
        Date => PrimitiveType::Date,
        DateTime(..=6) => PrimitiveType::Timestamp,
        DateTime(_) => PrimitiveType::TimestampNs,
        TimestampTzNanos => PrimitiveType::TimestamptzNs,
        Time => PrimitiveType::Time,
        Uuid => PrimitiveType::Uuid,
        Fixed(bytes) => PrimitiveType::Fixed((*bytes).into()),
        TimestampTz => PrimitiveType::Timestamptz,
        Char(_) | Varchar(_) | String | Json => PrimitiveType::String,
        Binary => PrimitiveType::Binary,
        Array(element) => {
            let element = nested_field("element", element, false, last_id);
            return Type::List(ListType::new(element));
        }
        Map(key, value) => {
            let key = nested_field("key", key, true, last_id);
            let value = nested_field("value", value, false, last_id);
            return Type::Map(MapType::new(key, value));
        }
        Struct(members) => {
            let mut fields = Vec::new();
            for member in members {
                fields.push(nested_field(&member.name, &member.kind, false, last_id));
            }
            return Type::Struct(StructType::new(fields));
        }
    })
}

/// Returns the column type that an Iceberg type is read as.
pub(crate) fn column_type(theirs: &Type) -> Result<ColumnType> {
    let inner = |field: &NestedField| column_type(&field.field_type).map(Box::new);
    Ok(match theirs {
        Type::Primitive(PrimitiveType::Boolean) => ColumnType::Boolean,
        Type::Primitive(PrimitiveType::Int) => ColumnType::Int,
        Type::Primitive(PrimitiveType::Long) => ColumnType::BigInt,
        Type::Primitive(PrimitiveType::Float) => ColumnType::Float,
        Type::Primitive(PrimitiveType::Double) => ColumnType::Double,
        Type::Primitive(PrimitiveType::Decimal { precision, scale }) => {
            ColumnType::Decimal(*precision as u8, *scale as u8)
        }
        Type::Primitive(PrimitiveType::Date) => ColumnType::Date,
        Type::Primitive(PrimitiveType::Timestamp) => ColumnType::DateTime(6),
        Type::Primitive(PrimitiveType::Timestamptz) => ColumnType::TimestampTz,
        Type::Primitive(PrimitiveType::TimestampNs) => ColumnType::DateTime(9),
        Type::Primitive(PrimitiveType::TimestamptzNs) => ColumnType::TimestampTzNanos,
        Type::Primitive(PrimitiveType::Time) => ColumnType::Time,
        Type::Primitive(PrimitiveType::Uuid) => ColumnType::Uuid,
        Type::Primitive(PrimitiveType::Fixed(bytes)) => {
            ColumnType::Fixed(u32::try_from(*bytes).map_err(invalid)?)
        }
        Type::Primitive(PrimitiveType::String) => ColumnType::String,
        Type::Primitive(PrimitiveType::Binary) => ColumnType::Binary,
        Type::Variant(_) => return Err(Error::statement("Tideload cannot read the type variant")),
        Type::List(list) => ColumnType::Array(inner(&list.element_field)?),
        Type::Map(map) => ColumnType::Map(inner(&map.key_field)?, inner(&map.value_field)?),
        Type::Struct(fields) => {
            let mut members = Vec::new();
            for field in fields.fields() {
                members.push(Member {
                    name: field.name.clone(),
                    kind: column_type(&field.field_type)?,
                });
            }
            ColumnType::Struct(members)
        }
    })
}

/// The type that a column of this type reads back as, without our property.
pub(super) fn plain_type(kind: &ColumnType) -> Result<ColumnType> {
    column_type(&iceberg_type(kind, &mut 0))
}
