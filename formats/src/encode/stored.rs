//! Describes how a Parquet file stores the columns of a table, where that differs from how batches
//! carry them.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, FixedSizeBinaryBuilder, ListArray, MapArray, StructArray,
};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Schema};
use parquet::arrow::ArrowSchemaConverter;
use parquet::basic::{LogicalType, Type as Physical};
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};
use tideload_base::{Error, Result};

use crate::convert::{offsets_from_zero, own_children, widen};

/// Returns the Parquet types that the Iceberg specification asks for.
pub(super) fn parquet_schema(schema: &Schema, uuid_fields: &[i32]) -> Result<SchemaDescriptor> {
    let converted = ArrowSchemaConverter::new().convert(schema)?;
    let root = mend(&converted.root_schema_ptr(), uuid_fields)?;
    Ok(SchemaDescriptor::new(root))
}

/// Corrects the parquet crate, which leaves a UUID unmarked and stores a decimal of one digit in 64
/// bits.
fn mend(node: &TypePtr, uuid_fields: &[i32]) -> Result<TypePtr> {
    let info = node.get_basic_info();
    let id = if info.has_id() { Some(info.id()) } else { None };
    let is_uuid = id.is_some_and(|id| uuid_fields.contains(&id));
    let leaf = |physical| {
        Type::primitive_type_builder(info.name(), physical)
            .with_repetition(info.repetition())
            .with_id(id)
    };
    let mended = match &**node {
        Type::GroupType { fields, .. } => {
            let mut mended_fields = Vec::with_capacity(fields.len());
            for field in fields {
                mended_fields.push(mend(field, uuid_fields)?);
            }
            Type::GroupType {
                basic_info: info.clone(),
                fields: mended_fields,
            }
        }
        _ if is_uuid => leaf(Physical::FIXED_LEN_BYTE_ARRAY)
            .with_length(16)
            .with_logical_type(Some(LogicalType::Uuid))
            .build()?,
        Type::PrimitiveType {
            precision: 1,
            scale,
            ..
        } => leaf(Physical::INT32)
            .with_logical_type(info.logical_type_ref().cloned())
            .with_precision(1)
            .with_scale(*scale)
            .build()?,
        _ => return Ok(node.clone()),
    };
    Ok(Arc::new(mended))
}

/// Gives an array the type that the table's schema has. The text of a UUID becomes its bytes, at
/// any depth.
pub(super) fn to_stored(array: &ArrayRef, stored_type: &DataType) -> Result<ArrayRef> {
    let nulls = array.nulls().cloned();
    Ok(match stored_type {
        DataType::Struct(members) => {
            let mut columns = Vec::new();
            for (column, member) in array.as_struct().columns().iter().zip(members) {
                columns.push(to_stored(column, member.data_type())?);
            }
            Arc::new(StructArray::try_new(members.clone(), columns, nulls)?)
        }
        DataType::List(element) => {
            let list = array.as_list::<i32>();
            let offsets = offsets_from_zero(list.offsets());
            let values = own_children(list.offsets(), list.values());
            let values = to_stored(&values, element.data_type())?;
            Arc::new(ListArray::try_new(element.clone(), offsets, values, nulls)?)
        }
        DataType::Map(entries, is_sorted) => {
            let map = array.as_map();
            let offsets = offsets_from_zero(map.offsets());
            let pairs = own_children(map.offsets(), map.entries());
            let pairs = to_stored(&pairs, entries.data_type())?.as_struct().clone();
            let map = MapArray::try_new(entries.clone(), offsets, pairs, nulls, *is_sorted)?;
            Arc::new(map)
        }
        DataType::FixedSizeBinary(_) if *array.data_type() != DataType::Binary => {
            uuids_to_bytes(array)?
        }
        _ => cast(array, stored_type)?,
    })
}

fn uuids_to_bytes(array: &ArrayRef) -> Result<ArrayRef> {
    let mut bytes = FixedSizeBinaryBuilder::with_capacity(array.len(), 16);
    for text in widen(array)?.as_string::<i32>() {
        match text {
            Some(text) => {
                let uuid = uuid::Uuid::try_parse(text).map_err(Error::internal)?;
                bytes.append_value(uuid)?;
            }
            None => bytes.append_null(),
        }
    }
    Ok(Arc::new(bytes.finish()))
}
