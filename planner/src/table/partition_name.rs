//! Spells a partition and its values as text. Hive finds its partitions by these names.

use arrow::datatypes::{Decimal128Type, DecimalType};
use arrow::temporal_conversions::{
    date32_to_datetime, timestamp_ns_to_datetime, timestamp_us_to_datetime,
};
use percent_encoding::percent_encode_byte;
use tideload_base::ColumnType;
use tideload_routing::{PartitionKey, Transform, Value};

use super::{HIVE_NULL_PARTITION, Table};

const DATE_TIME_FORMAT: &str = "%Y-%m-%d %H:%M:%S%.f";

impl Table {
    /// Returns `key=value/key=value` as Hive writes it, or the name of a named partition.
    pub fn partition_name(&self, key: &PartitionKey) -> String {
        let partition = self.partition_of(key);
        if self.named_partitions().is_some()
            && let [Value::Bytes(name)] = partition
        {
            return String::from_utf8_lossy(name).into_owned();
        }
        let mut parts = Vec::new();
        for (field, value) in self.partitioning.iter().zip(partition) {
            let column = &self.columns[field.column];
            let name = if field.transform == Transform::Identity {
                column.name.clone()
            } else {
                self.describe_field(field).replace('`', "")
            };
            let text = if *value == Value::Null {
                HIVE_NULL_PARTITION.to_owned()
            } else {
                let bytes = value_text(value, field.transform, &column.kind);
                escape_as_hive(&String::from_utf8_lossy(&bytes))
            };
            parts.push(format!("{}={text}", escape_as_hive(&name)));
        }
        parts.join("/")
    }
}

fn escape_as_hive(text: &str) -> String {
    let mut escaped = String::new();
    for letter in text.chars() {
        if letter.is_ascii_control() || "\"#%'*/:=?\\{[]^".contains(letter) {
            escaped += percent_encode_byte(letter as u8);
        } else {
            escaped.push(letter);
        }
    }
    escaped
}

/// Spells one part of a partition key, which `transform` made from a column of type `kind`.
pub(crate) fn value_text(value: &Value, transform: Transform, kind: &ColumnType) -> Vec<u8> {
    let text = match value {
        Value::Null => "null".to_owned(),
        Value::Bytes(bytes) => return bytes.clone(),
        Value::Int(number) => transformed_text(*number, transform, kind).unwrap_or_default(),
        Value::Wide(number) => number_text(*number, kind),
    };
    text.into_bytes()
}

/// Spells the result of a transform. Returns `None` for a time outside the calendar.
fn transformed_text(number: i64, transform: Transform, kind: &ColumnType) -> Option<String> {
    match transform {
        Transform::Bucket(_) => Some(number.to_string()),
        Transform::Year => Some(format!("{:04}", 1970 + number)),
        Transform::Month => {
            let year = 1970 + number.div_euclid(12);
            let month = number.rem_euclid(12) + 1;
            Some(format!("{year:04}-{month:02}"))
        }
        Transform::Hour => time_text(number * 3_600_000_000, "%Y-%m-%d-%H"),
        Transform::Day => date_text(number),
        _ => column_text(number, kind),
    }
}

/// Spells a column's own value, which a key holds as 64 bits whatever its type.
fn column_text(number: i64, kind: &ColumnType) -> Option<String> {
    match kind {
        ColumnType::Date => date_text(number),
        _ if kind.is_in_nanoseconds() => {
            let time = timestamp_ns_to_datetime(number)?;
            Some(time.format(DATE_TIME_FORMAT).to_string())
        }
        ColumnType::Time => time_text(number, "%H:%M:%S%.f"),
        _ if kind.is_temporal() => time_text(number, DATE_TIME_FORMAT),
        ColumnType::Boolean => Some((number != 0).to_string()),
        ColumnType::Float => Some(format!("{:?}", f64::from_bits(number as u64) as f32)),
        ColumnType::Double => Some(format!("{:?}", f64::from_bits(number as u64))),
        _ => Some(number_text(number.into(), kind)),
    }
}

fn date_text(days: i64) -> Option<String> {
    let midnight = date32_to_datetime(days as i32)?;
    Some(midnight.date().to_string())
}

fn time_text(micros: i64, format: &str) -> Option<String> {
    let time = timestamp_us_to_datetime(micros)?;
    Some(time.format(format).to_string())
}

fn number_text(unscaled: i128, kind: &ColumnType) -> String {
    match kind {
        ColumnType::Decimal(_, scale) => Decimal128Type::format_decimal(unscaled, 39, *scale as i8),
        _ => unscaled.to_string(),
    }
}
