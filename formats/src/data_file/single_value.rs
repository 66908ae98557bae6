//! Iceberg's binary form of one value, which bounds, partition values and defaults all take here.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Decimal128Array, Float32Array, Float64Array, Int32Array,
    Int64Array, StringArray,
};
use arrow::compute::cast;
use tideload_base::ColumnType;

/// Returns an array of one value, or `None` if the bytes are no value of this type. Bytes that were
/// written before the column's type was promoted are shorter, and are widened.
pub fn single_value(bytes: &[u8], kind: &ColumnType) -> Option<ArrayRef> {
    let stored = as_stored(bytes, kind)?;
    let array = cast(&stored, &kind.arrow_type()).ok()?;
    if array.is_null(0) {
        return None;
    }
    Some(array)
}

/// Reads the value in the type that its bytes were written as.
fn as_stored(bytes: &[u8], kind: &ColumnType) -> Option<ArrayRef> {
    let array: ArrayRef = match (kind, bytes.len()) {
        (ColumnType::Boolean, 1) => Arc::new(BooleanArray::from(vec![bytes[0] != 0])),
        (ColumnType::Int | ColumnType::Date | ColumnType::BigInt, 4) => {
            let value = i32::from_le_bytes(bytes.try_into().ok()?);
            Arc::new(Int32Array::from(vec![value]))
        }
        (ColumnType::DateTime(_), 4) => single_value(bytes, &ColumnType::Date)?,
        (ColumnType::Float | ColumnType::Double, 4) => {
            let value = f32::from_le_bytes(bytes.try_into().ok()?);
            Arc::new(Float32Array::from(vec![value]))
        }
        (ColumnType::Double, 8) => {
            let value = f64::from_le_bytes(bytes.try_into().ok()?);
            Arc::new(Float64Array::from(vec![value]))
        }
        (_, 8) if kind.is_temporal() || matches!(kind, ColumnType::BigInt | ColumnType::Time) => {
            let value = i64::from_le_bytes(bytes.try_into().ok()?);
            Arc::new(Int64Array::from(vec![value]))
        }
        (ColumnType::Decimal(..), 1..=16) => {
            // A decimal is big-endian, in as few bytes as it needs, so its sign is extended.
            let sign = if bytes[0] < 0x80 { 0 } else { 0xff };
            let mut wide = [sign; 16];
            wide[16 - bytes.len()..].copy_from_slice(bytes);
            let unscaled = Decimal128Array::from(vec![i128::from_be_bytes(wide)]);
            Arc::new(unscaled.with_data_type(kind.arrow_type()))
        }
        (ColumnType::String, _) => {
            let text = str::from_utf8(bytes).ok()?;
            Arc::new(StringArray::from(vec![text]))
        }
        (ColumnType::Uuid, _) => {
            let uuid = uuid::Uuid::from_slice(bytes).ok()?;
            Arc::new(StringArray::from(vec![uuid.to_string()]))
        }
        (ColumnType::Binary | ColumnType::Fixed(_), _) => Arc::new(BinaryArray::from(vec![bytes])),
        _ => return None,
    };
    Some(array)
}
