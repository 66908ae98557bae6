//! Between our values and those of a manifest entry: partition tuples and column bounds.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, Date32Array, Decimal128Array, Int32Array, Int64Array, StringArray, TimestampMicrosecondArray,
};
use iceberg::spec::{
    DataContentType, DataFileBuilder, DataFileFormat, Datum, Literal, PrimitiveLiteral, PrimitiveType, Schema, Struct,
    StructType,
};
use tideload_formats::Result;
use tideload_formats::deletes::PATH_FIELD_ID;
use tideload_formats::encode::{lower_bound, upper_bound};
use tideload_planner::WrittenFile;
use tideload_routing::{PartitionKey, Value};

use super::invalid;

/// Iceberg's default, `truncate(16)`.
const BOUND_LENGTH: usize = 16;

pub(super) fn partition_tuple(key: &PartitionKey, fields: &StructType) -> Struct {
    let literal = |(value, field): (&Value, &iceberg::spec::NestedFieldRef)| {
        Some(match (value, field.field_type.as_primitive_type()?) {
            (Value::Null, _) => return None,
            (Value::Int(value), PrimitiveType::Boolean) => Literal::bool(*value != 0),
            // Truncating the least integers wraps around, as it does in Java.
            (Value::Int(value), PrimitiveType::Int | PrimitiveType::Date) => Literal::int(*value as i32),
            (Value::Int(bits), PrimitiveType::Float) => Literal::float(f64::from_bits(*bits as u64) as f32),
            (Value::Int(bits), PrimitiveType::Double) => Literal::double(f64::from_bits(*bits as u64)),
            (Value::Int(value), PrimitiveType::Decimal { .. }) => Literal::decimal((*value).into()),
            (Value::Int(value), _) => Literal::long(*value),
            (Value::Wide(value), _) => Literal::decimal(*value),
            (Value::Bytes(bytes), PrimitiveType::String) => Literal::string(String::from_utf8_lossy(bytes)),
            (Value::Bytes(bytes), _) => Literal::binary(bytes.iter().copied()),
        })
    };
    key.0.iter().zip(fields.fields()).map(literal).collect()
}

pub(super) fn partition_key(tuple: &Struct, fields: &StructType) -> PartitionKey {
    let value = |(literal, field): (Option<&Literal>, &iceberg::spec::NestedFieldRef)| {
        let is_narrow =
            matches!(field.field_type.as_primitive_type(), Some(PrimitiveType::Decimal { precision: ..=18, .. }));
        match literal.and_then(Literal::as_primitive_literal) {
            Some(PrimitiveLiteral::Boolean(value)) => Value::Int(value.into()),
            Some(PrimitiveLiteral::Int(value)) => Value::Int(value.into()),
            Some(PrimitiveLiteral::Long(value)) => Value::Int(value),
            Some(PrimitiveLiteral::Float(value)) => Value::Int(f64::from(value.0).to_bits() as i64),
            Some(PrimitiveLiteral::Double(value)) => Value::Int(value.0.to_bits() as i64),
            Some(PrimitiveLiteral::Int128(value)) if is_narrow => Value::Int(value as i64),
            Some(PrimitiveLiteral::Int128(value)) => Value::Wide(value),
            Some(PrimitiveLiteral::String(text)) => Value::Bytes(text.into_bytes()),
            Some(PrimitiveLiteral::Binary(bytes)) => Value::Bytes(bytes),
            _ => Value::Null,
        }
    };
    PartitionKey(tuple.iter().zip(fields.fields()).map(value).collect())
}

/// A bound as an array of one value, for the types that scans prune by.
pub(super) fn bound_array(bound: &Datum) -> Option<ArrayRef> {
    Some(match (bound.literal(), bound.data_type()) {
        (PrimitiveLiteral::Int(value), PrimitiveType::Int) => Arc::new(Int32Array::from(vec![*value])),
        (PrimitiveLiteral::Int(value), PrimitiveType::Date) => Arc::new(Date32Array::from(vec![*value])),
        (PrimitiveLiteral::Long(value), PrimitiveType::Long) => Arc::new(Int64Array::from(vec![*value])),
        (PrimitiveLiteral::Long(value), PrimitiveType::Timestamp) => {
            Arc::new(TimestampMicrosecondArray::from(vec![*value]))
        }
        (PrimitiveLiteral::String(text), _) => Arc::new(StringArray::from(vec![text.as_str()])),
        (PrimitiveLiteral::Int128(value), PrimitiveType::Decimal { precision, scale }) => {
            Arc::new(Decimal128Array::from(vec![*value]).with_precision_and_scale(*precision as u8, *scale as i8).ok()?)
        }
        _ => return None,
    })
}

/// From Parquet's plain encoding.
fn datum(plain: &[u8], kind: &PrimitiveType, is_lower: bool, length: usize) -> Result<Option<Datum>> {
    let is_text = *kind == PrimitiveType::String;
    let bytes = match kind {
        PrimitiveType::String | PrimitiveType::Binary if is_lower => Some(lower_bound(plain, length, is_text).to_vec()),
        PrimitiveType::String | PrimitiveType::Binary => upper_bound(plain, length, is_text),
        // Parquet holds these as little-endian integers, and Iceberg's bounds are big-endian.
        PrimitiveType::Decimal { precision: ..=18, .. } => Some(plain.iter().rev().copied().collect()),
        _ => Some(plain.to_vec()),
    };
    bytes.map(|bytes| Datum::try_from_bytes(&bytes, kind.clone()).map_err(invalid)).transpose()
}

/// The entry of a file, but for its partition.
pub(super) fn describe(file: &WrittenFile, schema: &Schema) -> Result<DataFileBuilder> {
    let (mut sizes, mut values, mut nulls, mut nans) = <[HashMap<i32, u64>; 4]>::default().into();
    let (mut lower, mut upper) = (HashMap::new(), HashMap::new());
    for column in &file.metrics.columns {
        let id = column.field_id;
        sizes.insert(id, column.bytes);
        let kind = schema.field_by_id(id).and_then(|field| field.field_type.as_primitive_type());
        let Some((kind, null_count)) = kind.zip(column.nulls) else { continue };
        values.insert(id, column.values);
        nulls.insert(id, null_count);
        if matches!(kind, PrimitiveType::Float | PrimitiveType::Double) {
            nans.insert(id, column.nans);
        }
        for (bounds, plain, is_lower) in [(&mut lower, &column.lower, true), (&mut upper, &column.upper, false)] {
            let bound = plain.as_ref().map(|plain| datum(plain, kind, is_lower, BOUND_LENGTH)).transpose()?;
            bounds.extend(bound.flatten().map(|bound| (id, bound)));
        }
    }
    if let Some(data_file) = &file.deletes_from {
        // Whole, so that a reader applies it to that file alone.
        [&mut lower, &mut upper]
            .into_iter()
            .for_each(|bounds| _ = bounds.insert(PATH_FIELD_ID, Datum::string(data_file)));
    }
    let mut entry = DataFileBuilder::default();
    entry
        .content(if file.deletes_from.is_some() { DataContentType::PositionDeletes } else { DataContentType::Data })
        .file_path(file.location.clone())
        .file_format(DataFileFormat::Parquet)
        .record_count(file.metrics.rows)
        .file_size_in_bytes(file.metrics.bytes)
        .split_offsets(Some(file.metrics.row_group_offsets.clone()))
        .column_sizes(sizes)
        .value_counts(values)
        .null_value_counts(nulls)
        .nan_value_counts(nans)
        .lower_bounds(lower)
        .upper_bounds(upper);
    Ok(entry)
}
