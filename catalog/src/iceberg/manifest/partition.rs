//! The values of a partition, as manifests hold them.

use std::cmp::Ordering;

use apache_avro::types::Value as Avro;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use tideload_base::{ColumnType, Result};
use tideload_routing::{PartitionKey, Value};
use uuid::Uuid;

use super::avro::{self, Record};
use super::list::FieldSummary;
use crate::iceberg::invalid;

/// A field of a partition spec.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct PartitionColumn {
    /// The id of the partition field.
    pub id: i32,
    /// The name of the partition field.
    pub name: String,
    /// The type that its values have today. A manifest that is older than a type promotion holds a
    /// narrower type.
    pub kind: ColumnType,
    /// The id of the source field, if the transform is the identity.
    pub identity_of: Option<i32>,
}

/// The fewest bytes that hold every decimal of a precision.
fn decimal_size(precision: u8) -> usize {
    let greatest = 10u128.pow(precision.min(38).into()) - 1;
    // One more bit holds the sign.
    let bits = 128 - greatest.leading_zeros() + 1;
    bits.div_ceil(8) as usize
}

/// The digits of a decimal, as an integer.
fn unscaled(value: &Value) -> Option<i128> {
    match value {
        Value::Int(number) => Some((*number).into()),
        Value::Wide(number) => Some(*number),
        _ => None,
    }
}

/// Reads a big-endian number in two's complement. Returns `None` if there are no bytes.
fn signed_big_endian(bytes: &[u8]) -> Option<i128> {
    let is_negative = *bytes.first()? >= 0x80;
    let mut number: i128 = if is_negative { -1 } else { 0 };
    for byte in bytes {
        number = (number << 8) | i128::from(*byte);
    }
    Some(number)
}

/// Returns `None` if the stored value cannot be one of this type.
fn decode_value(stored: Avro, kind: &ColumnType) -> Option<Value> {
    let Some(stored) = avro::present(stored) else {
        return Some(Value::Null);
    };
    Some(match (stored, kind) {
        (Avro::Boolean(flag), _) => Value::Int(flag.into()),
        (Avro::Int(number), _) => Value::Int(number.into()),
        (Avro::Long(number), _) => Value::Int(number),
        (Avro::Float(number), _) => Value::Int(f64::from(number).to_bits() as i64),
        (Avro::Double(number), _) => Value::Int(number.to_bits() as i64),
        (Avro::String(text), _) => Value::Bytes(text.into_bytes()),
        (Avro::Bytes(bytes) | Avro::Fixed(_, bytes), ColumnType::Decimal(precision, _)) => {
            let number = signed_big_endian(&bytes)?;
            if *precision <= ColumnType::NARROW_DIGITS {
                Value::Int(number as i64)
            } else {
                Value::Wide(number)
            }
        }
        (Avro::Bytes(bytes) | Avro::Fixed(_, bytes), ColumnType::Uuid) => {
            Value::Bytes(Uuid::from_slice(&bytes).ok()?.to_string().into_bytes())
        }
        (Avro::Bytes(bytes) | Avro::Fixed(_, bytes), _) => Value::Bytes(bytes),
        _ => return None,
    })
}

/// Reads the partition of a file. Values are matched to columns by their order, since writers
/// disagree on how to spell the names.
pub(super) fn decode(stored: Record, columns: &[PartitionColumn]) -> Result<PartitionKey> {
    let stored = stored.into_values();
    if stored.len() != columns.len() {
        return Err(invalid(format_args!(
            "a partition has {} values for {} fields",
            stored.len(),
            columns.len()
        )));
    }
    let mut values = Vec::new();
    for (stored, column) in stored.into_iter().zip(columns) {
        values.push(decode_value(stored, &column.kind).ok_or_else(|| wrong_type(column))?);
    }
    Ok(PartitionKey(values.into()))
}

fn wrong_type(column: &PartitionColumn) -> tideload_base::Error {
    invalid(format_args!(
        "a value of partition field {} is no {}",
        column.name, column.kind
    ))
}

/// Returns `None` for NULL, and for a value that cannot be one of this type.
fn encode_value(value: &Value, kind: &ColumnType) -> Option<Avro> {
    Some(match (value, kind) {
        (Value::Int(flag), ColumnType::Boolean) => Avro::Boolean(*flag != 0),
        // Truncating the least integers wraps around, as it does in Java.
        (Value::Int(number), ColumnType::Int | ColumnType::Date) => Avro::Int(*number as i32),
        (Value::Int(bits), ColumnType::Float) => Avro::Float(f64::from_bits(*bits as u64) as f32),
        (Value::Int(bits), ColumnType::Double) => Avro::Double(f64::from_bits(*bits as u64)),
        (_, ColumnType::Decimal(precision, _)) => {
            let size = decimal_size(*precision);
            Avro::Fixed(size, unscaled(value)?.to_be_bytes()[16 - size..].to_vec())
        }
        (Value::Int(number), _) => Avro::Long(*number),
        (Value::Bytes(text), ColumnType::String) => {
            Avro::String(String::from_utf8_lossy(text).into_owned())
        }
        (Value::Bytes(text), ColumnType::Uuid) => {
            Avro::Fixed(16, Uuid::try_parse_ascii(text).ok()?.into())
        }
        (Value::Bytes(bytes), ColumnType::Fixed(_)) => Avro::Fixed(bytes.len(), bytes.clone()),
        (Value::Bytes(bytes), _) => Avro::Bytes(bytes.clone()),
        _ => return None,
    })
}

/// Builds the record that holds the partition of a file.
pub(super) fn encode(key: &PartitionKey, columns: &[PartitionColumn]) -> Result<Avro> {
    let mut fields = Vec::new();
    for (value, column) in key.0.iter().zip(columns) {
        let encoded = match value {
            Value::Null => None,
            _ => Some(encode_value(value, &column.kind).ok_or_else(|| wrong_type(column))?),
        };
        fields.push((column.id, avro::optional(encoded)));
    }
    Ok(avro::record(fields))
}

/// Returns Iceberg's binary form of a value, or `None` for NULL.
pub(crate) fn value_bytes(value: &Value, kind: &ColumnType) -> Option<Vec<u8>> {
    if let (Some(number), ColumnType::Decimal(..)) = (unscaled(value), kind) {
        // A decimal drops the leading bytes that only repeat its sign.
        let spare_bits = (number ^ (number >> 127)).leading_zeros() - 1;
        return Some(number.to_be_bytes()[spare_bits as usize / 8..].to_vec());
    }
    Some(match encode_value(value, kind)? {
        Avro::Boolean(flag) => vec![flag.into()],
        Avro::Int(number) => number.to_le_bytes().into(),
        Avro::Long(number) => number.to_le_bytes().into(),
        Avro::Float(number) => number.to_le_bytes().into(),
        Avro::Double(number) => number.to_le_bytes().into(),
        Avro::String(text) => text.into_bytes(),
        Avro::Bytes(bytes) | Avro::Fixed(_, bytes) => bytes,
        _ => return None,
    })
}

/// Reads Iceberg's binary form of a value. Returns `None` for a float or a UUID, and for bytes that
/// are no value of this type.
pub(crate) fn value_of_bytes(bytes: &[u8], kind: &ColumnType) -> Option<Value> {
    let stored = match (kind, bytes.len()) {
        (ColumnType::Boolean, 1) => Avro::Boolean(bytes[0] != 0),
        (ColumnType::Int | ColumnType::Date | ColumnType::BigInt, 4) => {
            Avro::Int(i32::from_le_bytes(bytes.try_into().ok()?))
        }
        (ColumnType::Date, _) => return None,
        (_, 8) if kind.is_temporal() || matches!(kind, ColumnType::BigInt | ColumnType::Time) => {
            Avro::Long(i64::from_le_bytes(bytes.try_into().ok()?))
        }
        (
            ColumnType::Decimal(..)
            | ColumnType::String
            | ColumnType::Binary
            | ColumnType::Fixed(_),
            _,
        ) => Avro::Bytes(bytes.to_vec()),
        _ => return None,
    };
    decode_value(stored, kind)
}

fn avro_type(column: &PartitionColumn) -> Json {
    let name = format!("fixed_{}", column.id);
    let kind = &column.kind;
    match kind {
        ColumnType::Boolean => json!("boolean"),
        ColumnType::Int => json!("int"),
        ColumnType::BigInt => json!("long"),
        ColumnType::Float => json!("float"),
        ColumnType::Double => json!("double"),
        ColumnType::Date => json!({"type": "int", "logicalType": "date"}),
        ColumnType::Time => json!({"type": "long", "logicalType": "time-micros"}),
        _ if kind.is_temporal() => {
            let unit = if kind.is_in_nanoseconds() {
                "timestamp-nanos"
            } else {
                "timestamp-micros"
            };
            json!({"type": "long", "logicalType": unit, "adjust-to-utc": kind.is_instant()})
        }
        ColumnType::Decimal(precision, scale) => json!({
            "type": "fixed", "name": name, "size": decimal_size(*precision),
            "logicalType": "decimal", "precision": precision, "scale": scale,
        }),
        ColumnType::Uuid => {
            json!({"type": "fixed", "name": name, "size": 16, "logicalType": "uuid"})
        }
        ColumnType::Fixed(size) => json!({"type": "fixed", "name": name, "size": size}),
        ColumnType::Binary => json!("bytes"),
        _ => json!("string"),
    }
}

/// The Avro schema of the record that holds a file's partition.
pub(super) fn schema(columns: &[PartitionColumn]) -> Json {
    let mut fields = Vec::new();
    for column in columns {
        let name = avro::avro_name(&column.name);
        let mut field = avro::optional_field(column.id, &name, avro_type(column));
        if name != column.name {
            field["iceberg-field-name"] = json!(column.name);
        }
        fields.push(field);
    }
    avro::record_type("r102", fields)
}

/// Returns the number that a value holds, if its type is a floating-point one.
fn as_float(value: &Value, kind: &ColumnType) -> Option<f64> {
    match value {
        Value::Int(bits) if kind.is_float() => Some(f64::from_bits(*bits as u64)),
        _ => None,
    }
}

/// Orders two values of a type as a reader of the manifest will.
fn compare(one: &Value, other: &Value, kind: &ColumnType) -> Ordering {
    if let Some(one) = as_float(one, kind)
        && let Some(other) = as_float(other, kind)
    {
        return one.total_cmp(&other);
    }
    match (one, other) {
        // These are written as 32 bits, so they are compared after they have wrapped around.
        (Value::Int(one), Value::Int(other)) if *kind == ColumnType::Int => {
            (*one as i32).cmp(&(*other as i32))
        }
        _ => one.cmp(other),
    }
}

/// Finds the range of one partition field over the files of a manifest.
pub(super) fn summarise<'a>(
    values: impl Iterator<Item = &'a Value>,
    kind: &ColumnType,
) -> FieldSummary {
    let mut contains_null = false;
    let mut contains_nan = false;
    let mut ordinary = Vec::new();
    for value in values {
        if *value == Value::Null {
            contains_null = true;
        } else if as_float(value, kind).is_some_and(f64::is_nan) {
            contains_nan = true;
        } else {
            ordinary.push(value);
        }
    }
    let least = ordinary.iter().min_by(|a, b| compare(a, b, kind));
    let greatest = ordinary.iter().max_by(|a, b| compare(a, b, kind));
    FieldSummary {
        contains_null,
        contains_nan: Some(contains_nan),
        lower: least.and_then(|value| value_bytes(value, kind)),
        upper: greatest.and_then(|value| value_bytes(value, kind)),
    }
}
