//! Names the directory of a partition. Hive finds its partitions by these names. Iceberg finds files by its
//! manifests, so there only a named partition is ever read back from a path.

use arrow::datatypes::{Decimal128Type, DecimalType};
use arrow::temporal_conversions::{
    date32_to_datetime, timestamp_ns_to_datetime, timestamp_us_to_datetime,
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode, percent_encode_byte};
use tideload_base::ColumnType;
use tideload_routing::{PartitionKey, Transform, Value};

use super::{HIVE_NULL_PARTITION, Table};
use crate::TablePlan;

/// No field's name has a hyphen.
pub const NAMED_PARTITION_DIRECTORY: &str = "/doris-partition=";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-').remove(b'.');
/// Of a name or a value, before escaping triples it.
const SHOWN_BYTES: usize = 40;

impl TablePlan {
    /// Where a worker writes. The files of a Hive table are moved to their partitions when they are published.
    pub fn directory(&self, key: &PartitionKey) -> String {
        let escape =
            |text: &[u8]| percent_encode(&text[..text.len().min(SHOWN_BYTES)], ESCAPED).to_string();
        let mut directory = self.data_location.clone();
        if let (Some(_), Some(Value::Bytes(name))) = (self.table.named_partitions(), key.0.last()) {
            directory += &format!(
                "{NAMED_PARTITION_DIRECTORY}{}",
                String::from_utf8_lossy(name)
            );
        }
        for ((field, name), value) in self
            .table
            .partitioning
            .iter()
            .zip(&self.partition_names)
            .zip(&*key.0)
        {
            let text = value_text(
                value,
                field.transform,
                &self.table.columns[field.column].kind,
            );
            directory += &format!("/{}={}", escape(name.as_bytes()), escape(&text));
        }
        directory
    }
}

impl Table {
    /// `key=value/key=value` as Hive writes it, or the name of a named partition.
    pub fn partition_name(&self, key: &PartitionKey) -> String {
        let escape = |text: &str| -> String {
            let is_escaped =
                |letter: char| letter.is_ascii_control() || "\"#%'*/:=?\\{[]^".contains(letter);
            text.chars()
                .map(|letter| {
                    if is_escaped(letter) {
                        percent_encode_byte(letter as u8).into()
                    } else {
                        letter.to_string()
                    }
                })
                .collect()
        };
        if let (Some(_), [Value::Bytes(name)]) = (self.named_partitions(), self.partition_of(key)) {
            return String::from_utf8_lossy(name).into_owned();
        }
        let parts = self
            .partitioning
            .iter()
            .zip(self.partition_of(key))
            .map(|(field, value)| {
                let column = &self.columns[field.column];
                let name = if field.transform == Transform::Identity {
                    column.name.clone()
                } else {
                    self.describe_field(field).replace('`', "")
                };
                let text =
                    String::from_utf8_lossy(&value_text(value, field.transform, &column.kind))
                        .into_owned();
                format!(
                    "{}={}",
                    escape(&name),
                    if *value == Value::Null {
                        HIVE_NULL_PARTITION.to_owned()
                    } else {
                        escape(&text)
                    }
                )
            });
        parts.collect::<Vec<_>>().join("/")
    }
}

fn value_text(value: &Value, transform: Transform, kind: &ColumnType) -> Vec<u8> {
    let time = |micros: i64, format| {
        timestamp_us_to_datetime(micros).map(|time| time.format(format).to_string())
    };
    let text = match (value, transform, kind) {
        (Value::Null, ..) => Some("null".to_owned()),
        (Value::Bytes(bytes), ..) => return bytes.clone(),
        (Value::Int(bucket), Transform::Bucket(_), _) => Some(bucket.to_string()),
        (Value::Int(years), Transform::Year, _) => Some(format!("{:04}", 1970 + years)),
        (Value::Int(months), Transform::Month, _) => Some(format!(
            "{:04}-{:02}",
            1970 + months.div_euclid(12),
            months.rem_euclid(12) + 1
        )),
        (Value::Int(hours), Transform::Hour, _) => time(hours * 3_600_000_000, "%Y-%m-%d-%H"),
        (Value::Int(days), Transform::Day, _) | (Value::Int(days), _, ColumnType::Date) => {
            date32_to_datetime(*days as i32).map(|midnight| midnight.date().to_string())
        }
        (Value::Int(nanos), _, kind) if kind.is_in_nanoseconds() => {
            timestamp_ns_to_datetime(*nanos)
                .map(|time| time.format("%Y-%m-%d %H:%M:%S%.f").to_string())
        }
        (Value::Int(micros), _, ColumnType::Time) => time(*micros, "%H:%M:%S%.f"),
        (Value::Int(micros), _, kind) if kind.is_temporal() => {
            time(*micros, "%Y-%m-%d %H:%M:%S%.f")
        }
        (Value::Int(flag), _, ColumnType::Boolean) => Some((*flag != 0).to_string()),
        (Value::Int(bits), _, ColumnType::Float) => {
            Some(format!("{:?}", f64::from_bits(*bits as u64) as f32))
        }
        (Value::Int(bits), _, ColumnType::Double) => {
            Some(format!("{:?}", f64::from_bits(*bits as u64)))
        }
        (Value::Int(number), _, kind) => Some(number_text((*number).into(), kind)),
        (Value::Wide(number), _, kind) => Some(number_text(*number, kind)),
    };
    text.unwrap_or_default().into_bytes()
}

fn number_text(unscaled: i128, kind: &ColumnType) -> String {
    match kind {
        ColumnType::Decimal(_, scale) => Decimal128Type::format_decimal(unscaled, 39, *scale as i8),
        _ => unscaled.to_string(),
    }
}
