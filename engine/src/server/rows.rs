//! Encodes the rows of a result: as text for a query, and in binary for a prepared statement.

use bytes::BufMut;
use chrono::{Datelike, NaiveDate, NaiveDateTime, Timelike};
use mysql_common::constants::ColumnType as MysqlType;
use mysql_common::io::BufMutExt;
use tideload_base::{Error, Result};

/// The byte that stands for NULL in a row of text.
const NULL: u8 = 0xfb;
/// The first bits of a binary row's map of NULLs are reserved.
const RESERVED_BITS: usize = 2;

/// How the client expects its rows.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Encoding {
    Text,
    Binary,
}

/// A column of a result, with its values as text.
pub(super) struct TextColumn {
    pub mysql_type: MysqlType,
    pub values: Vec<Option<Vec<u8>>>,
}

impl Encoding {
    /// Appends the row with this index to an empty packet.
    pub(super) fn put_row(
        self,
        columns: &[TextColumn],
        row: usize,
        packet: &mut Vec<u8>,
    ) -> Result<()> {
        if self == Self::Binary {
            packet.resize(1 + (columns.len() + RESERVED_BITS).div_ceil(8), 0);
        }
        for (index, column) in columns.iter().enumerate() {
            match (&column.values[row], self) {
                (Some(value), Self::Text) => packet.put_lenenc_str(value),
                (None, Self::Text) => packet.put_u8(NULL),
                (Some(value), Self::Binary) => put_binary(value, column.mysql_type, packet)
                    .ok_or_else(|| {
                        Error::statement(format_args!(
                            "a prepared statement cannot give the value {}: CAST it to a string",
                            String::from_utf8_lossy(value)
                        ))
                    })?,
                (None, Self::Binary) => {
                    let bit = index + RESERVED_BITS;
                    packet[1 + bit / 8] |= 1 << (bit % 8);
                }
            }
        }
        Ok(())
    }
}

/// Returns `None` if the protocol has no room for the value.
fn put_binary(value: &[u8], mysql_type: MysqlType, packet: &mut Vec<u8>) -> Option<()> {
    let text = || std::str::from_utf8(value).ok();
    match mysql_type {
        MysqlType::MYSQL_TYPE_TINY => packet.put_i8(text()?.parse().ok()?),
        MysqlType::MYSQL_TYPE_LONG => packet.put_i32_le(text()?.parse().ok()?),
        // The low bytes are right whether the column is signed or not.
        MysqlType::MYSQL_TYPE_LONGLONG => packet.put_u64_le(text()?.parse::<i128>().ok()? as u64),
        MysqlType::MYSQL_TYPE_FLOAT => packet.put_f32_le(text()?.parse().ok()?),
        MysqlType::MYSQL_TYPE_DOUBLE => packet.put_f64_le(text()?.parse().ok()?),
        MysqlType::MYSQL_TYPE_DATE => {
            packet.put_u8(4);
            put_date(text()?.parse().ok()?, packet)?;
        }
        MysqlType::MYSQL_TYPE_DATETIME | MysqlType::MYSQL_TYPE_TIMESTAMP => {
            let time = NaiveDateTime::parse_from_str(text()?, "%F %T%.f").ok()?;
            if time.nanosecond() % 1000 != 0 {
                return None;
            }
            packet.put_u8(11);
            put_date(time.date(), packet)?;
            packet.put_slice(&[time.hour() as u8, time.minute() as u8, time.second() as u8]);
            packet.put_u32_le(time.nanosecond() / 1000);
        }
        _ => packet.put_lenenc_str(value),
    }
    Some(())
}

fn put_date(date: NaiveDate, packet: &mut Vec<u8>) -> Option<()> {
    packet.put_u16_le(date.year().try_into().ok()?);
    packet.put_slice(&[date.month() as u8, date.day() as u8]);
    Some(())
}
