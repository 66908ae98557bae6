//! Converts Arrow columns to the types and the text values of MySQL's results.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, TimeUnit};
use bytes::BufMut;
use mysql_common::constants::{ColumnFlags, ColumnType as MysqlType};
use mysql_common::io::BufMutExt;
use tideload_base::{ColumnType, Result};
use tideload_formats::convert::{Zone, to_text};

use super::rows::TextColumn;

/// MySQL's number for the collation `utf8mb4_bin`, in which all text is sent.
pub(super) const UTF8MB4: u8 = 46;
/// MySQL's number for the collation of everything that is not text.
const BINARY: u8 = 63;
/// The scale of a floating-point column, which has no fixed one.
const FLOATING: u8 = 31;
/// The length of the fields of fixed size that end a column's definition.
const FIXED_FIELDS_BYTES: u8 = 12;

/// How a column is described to a client.
struct Description {
    mysql_type: MysqlType,
    /// The greatest length of a value, in bytes.
    width: u32,
    /// The number of digits after the point.
    scale: u8,
}

impl Description {
    fn new(mysql_type: MysqlType, width: u32, scale: u8) -> Self {
        Self {
            mysql_type,
            width,
            scale,
        }
    }

    fn of(data_type: &DataType) -> Self {
        if data_type.is_unsigned_integer() {
            return Self::new(MysqlType::MYSQL_TYPE_LONGLONG, 20, 0);
        }
        match ColumnType::holding(data_type).arrow_type() {
            DataType::Boolean => Self::new(MysqlType::MYSQL_TYPE_TINY, 1, 0),
            DataType::Int8 | DataType::Int16 | DataType::Int32 => {
                Self::new(MysqlType::MYSQL_TYPE_LONG, 11, 0)
            }
            DataType::Int64 => Self::new(MysqlType::MYSQL_TYPE_LONGLONG, 20, 0),
            DataType::Float32 => Self::new(MysqlType::MYSQL_TYPE_FLOAT, 12, FLOATING),
            DataType::Float64 => Self::new(MysqlType::MYSQL_TYPE_DOUBLE, 22, FLOATING),
            DataType::Decimal128(digits, scale) => {
                let sign_and_point = if scale > 0 { 2 } else { 1 };
                let width = u32::from(digits) + sign_and_point;
                Self::new(MysqlType::MYSQL_TYPE_NEWDECIMAL, width, scale.max(0) as u8)
            }
            DataType::Date32 => Self::new(MysqlType::MYSQL_TYPE_DATE, 10, 0),
            DataType::Timestamp(_, None) => Self::new(MysqlType::MYSQL_TYPE_DATETIME, 26, 6),
            DataType::Timestamp(..) => Self::new(MysqlType::MYSQL_TYPE_TIMESTAMP, 26, 6),
            DataType::Binary | DataType::LargeBinary => {
                Self::new(MysqlType::MYSQL_TYPE_BLOB, u32::MAX, 0)
            }
            _ => Self::new(MysqlType::MYSQL_TYPE_VAR_STRING, 65_533 * 4, 0),
        }
    }
}

/// Makes the packet that defines a column of a result.
///
/// mysql_common can write it too, but with the collation and the width in each other's places.
pub(super) fn definition(field: &Field) -> Vec<u8> {
    let description = Description::of(field.data_type());
    let is_text = description.mysql_type == MysqlType::MYSQL_TYPE_VAR_STRING;
    let collation = if is_text { UTF8MB4 } else { BINARY };
    let mut flags = ColumnFlags::empty();
    flags.set(ColumnFlags::BINARY_FLAG, !is_text);
    flags.set(
        ColumnFlags::UNSIGNED_FLAG,
        field.data_type().is_unsigned_integer(),
    );

    let mut packet = Vec::new();
    let name = field.name().as_str();
    // These are the catalog, the database, the table's alias and name, and the column's.
    for text in ["def", "", "", "", name, name] {
        packet.put_lenenc_str(text.as_bytes());
    }
    packet.put_u8(FIXED_FIELDS_BYTES);
    packet.put_u16_le(collation.into());
    packet.put_u32_le(description.width);
    packet.put_u8(description.mysql_type as u8);
    packet.put_u16_le(flags.bits());
    packet.put_u8(description.scale);
    // The last two bytes are reserved.
    packet.put_u16_le(0);
    packet
}

/// Returns the values of a column as a client gets them.
pub(super) fn as_text(column: &ArrayRef, zone: Zone) -> Result<TextColumn> {
    Ok(TextColumn {
        mysql_type: Description::of(column.data_type()).mysql_type,
        values: values(column, zone)?,
    })
}

/// NULL is `None`.
fn values(column: &ArrayRef, zone: Zone) -> Result<Vec<Option<Vec<u8>>>> {
    let texts = match Description::of(column.data_type()).mysql_type {
        MysqlType::MYSQL_TYPE_BLOB => return binary_values(column),
        MysqlType::MYSQL_TYPE_TIMESTAMP => return timestamp_values(column, zone),
        MysqlType::MYSQL_TYPE_TINY => to_text(&cast(column, &DataType::Int8)?, zone)?,
        _ => to_text(column, zone)?,
    };
    Ok(into_bytes(texts))
}

fn into_bytes(texts: Vec<Option<String>>) -> Vec<Option<Vec<u8>>> {
    texts
        .into_iter()
        .map(|text| text.map(String::into_bytes))
        .collect()
}

fn binary_values(column: &ArrayRef) -> Result<Vec<Option<Vec<u8>>>> {
    let column = cast(column, &DataType::LargeBinary)?;
    let values = column.as_binary::<i64>().iter();
    Ok(values.map(|value| value.map(Vec::from)).collect())
}

/// MySQL sends a TIMESTAMP in the connection's zone, and without its offset.
fn timestamp_values(column: &ArrayRef, zone: Zone) -> Result<Vec<Option<Vec<u8>>>> {
    let unit = if ColumnType::exactly(column.data_type()).is_in_nanoseconds() {
        TimeUnit::Nanosecond
    } else {
        TimeUnit::Microsecond
    };
    let in_zone = DataType::Timestamp(unit, Some(String::from(zone).into()));
    let mut values = into_bytes(to_text(&cast(column, &in_zone)?, zone)?);
    for value in values.iter_mut().flatten() {
        value.truncate(value.len().saturating_sub("+00:00".len()));
    }
    Ok(values)
}
