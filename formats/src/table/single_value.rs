//! Iceberg's binary form of one value, which bounds, partition values and defaults all take here.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Decimal128Array, Float32Array, Float64Array, Int32Array,
    Int64Array, StringArray,
};
use arrow::compute::cast;
use tideload_base::ColumnType;

/// An array of one value, or `None` if the bytes are no value of this type. Bytes that were written before the
/// column's type was promoted are shorter, and are widened.
pub fn single_value(bytes: &[u8], kind: &ColumnType) -> Option<ArrayRef> {
    let array: ArrayRef = match (kind, bytes.len()) {
        (ColumnType::Boolean, 1) => Arc::new(BooleanArray::from(vec![bytes[0] != 0])),
        (ColumnType::Int | ColumnType::Date | ColumnType::BigInt, 4) => Arc::new(Int32Array::from(
            vec![i32::from_le_bytes(bytes.try_into().ok()?)],
        )),
        (ColumnType::DateTime(_), 4) => single_value(bytes, &ColumnType::Date)?,
        (ColumnType::Float | ColumnType::Double, 4) => {
            Arc::new(Float32Array::from(vec![f32::from_le_bytes(
                bytes.try_into().ok()?,
            )]))
        }
        (ColumnType::Double, 8) => Arc::new(Float64Array::from(vec![f64::from_le_bytes(
            bytes.try_into().ok()?,
        )])),
        (_, 8) if kind.is_temporal() || matches!(kind, ColumnType::BigInt | ColumnType::Time) => {
            Arc::new(Int64Array::from(vec![i64::from_le_bytes(
                bytes.try_into().ok()?,
            )]))
        }
        (ColumnType::Decimal(..), 1..=16) => {
            let sign = if bytes[0] < 0x80 { 0 } else { 0xff };
            let mut wide = [sign; 16];
            wide[16 - bytes.len()..].copy_from_slice(bytes);
            Arc::new(
                Decimal128Array::from(vec![i128::from_be_bytes(wide)])
                    .with_data_type(kind.arrow_type()),
            )
        }
        (ColumnType::String, _) => Arc::new(StringArray::from(vec![str::from_utf8(bytes).ok()?])),
        (ColumnType::Uuid, _) => Arc::new(StringArray::from(vec![
            uuid::Uuid::from_slice(bytes).ok()?.to_string(),
        ])),
        (ColumnType::Binary | ColumnType::Fixed(_), _) => Arc::new(BinaryArray::from(vec![bytes])),
        _ => return None,
    };
    let array = cast(&array, &kind.arrow_type()).ok()?;
    array.is_valid(0).then_some(array)
}
