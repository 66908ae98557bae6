//! Names the directory of a partition. Iceberg finds files by its manifests, so the name is only for people.

use arrow::datatypes::{Decimal128Type, DecimalType};
use arrow::temporal_conversions::{date32_to_datetime, timestamp_us_to_datetime};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use tideload_formats::ColumnType;
use tideload_planner::TablePlan;
use tideload_routing::{PartitionKey, Transform, Value};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-').remove(b'.');
/// Of a name or a value, before escaping triples it.
const SHOWN_BYTES: usize = 40;

pub(super) fn partition_directory(plan: &TablePlan, key: &PartitionKey) -> String {
    let escape = |text: &[u8]| percent_encode(&text[..text.len().min(SHOWN_BYTES)], ESCAPED).to_string();
    let mut directory = plan.data_location.clone();
    for ((field, name), value) in plan.table.partitioning.iter().zip(&plan.partition_names).zip(&*key.0) {
        let text = value_text(value, field.transform, &plan.table.columns[field.column].kind);
        directory += &format!("/{}={}", escape(name.as_bytes()), escape(&text));
    }
    directory
}

fn value_text(value: &Value, transform: Transform, kind: &ColumnType) -> Vec<u8> {
    let time = |micros: i64, format| timestamp_us_to_datetime(micros).map(|time| time.format(format).to_string());
    let text = match (value, transform, kind) {
        (Value::Null, ..) => Some("null".to_owned()),
        (Value::Bytes(bytes), ..) => return bytes.clone(),
        (Value::Int(bucket), Transform::Bucket(_), _) => Some(bucket.to_string()),
        (Value::Int(years), Transform::Year, _) => Some(format!("{:04}", 1970 + years)),
        (Value::Int(months), Transform::Month, _) => {
            Some(format!("{:04}-{:02}", 1970 + months.div_euclid(12), months.rem_euclid(12) + 1))
        }
        (Value::Int(hours), Transform::Hour, _) => time(hours * 3_600_000_000, "%Y-%m-%d-%H"),
        (Value::Int(days), Transform::Day, _) | (Value::Int(days), _, ColumnType::Date) => {
            date32_to_datetime(*days as i32).map(|midnight| midnight.date().to_string())
        }
        (Value::Int(micros), _, kind) if kind.is_temporal() => time(*micros, "%Y-%m-%dT%H:%M:%S%.f"),
        (Value::Int(flag), _, ColumnType::Boolean) => Some((*flag != 0).to_string()),
        (Value::Int(bits), _, kind) if kind.is_float() => Some(format!("{:?}", f64::from_bits(*bits as u64))),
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
