//! Describes how a Parquet file stores the columns of a table, where that differs from how batches
//! carry them.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, FixedSizeBinaryBuilder};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Schema};
use parquet::arrow::ArrowSchemaConverter;
use parquet::basic::{LogicalType, Type as Physical};
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};
use tideload_base::{Error, Result};

use crate::convert::widen;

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

/// Gives an array the type of fixed-length bytes that the table's schema has. The text of a UUID
/// becomes its bytes.
pub(super) fn to_fixed(array: &ArrayRef, stored_type: &DataType) -> Result<ArrayRef> {
    if *array.data_type() == DataType::Binary {
        return Ok(cast(array, stored_type)?);
    }
    uuids_to_bytes(array)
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
