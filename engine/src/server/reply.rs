//! The answer to one statement, in MySQL's types and error codes. Rows go out as they come.

use std::io;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, SchemaRef, TimeUnit};
use bytes::BufMut;
use mysql_common::constants::{ColumnFlags, ColumnType as Sent, StatusFlags};
use mysql_common::io::BufMutExt;
use tideload_base::{ColumnType, Error, ErrorKind, Result};
use tideload_formats::convert::{Zone, to_text};

use super::Server;
use super::wire::{Code, Wire};
use crate::job::{Listener, Report};

/// The numbers of two collations.
pub(super) const UTF8MB4: u8 = 46;
const BINARY: u8 = 63;
/// In place of a scale.
const FLOATING: u8 = 31;
const NULL: u8 = 0xfb;

/// A row of SHOW WARNINGS.
pub(super) type Warning = (&'static str, String);

pub(super) struct Reply<'a> {
    server: &'a Server,
    wire: &'a mut Wire,
    status: StatusFlags,
    /// Once a result has begun.
    zone: Option<Zone>,
    report: Option<Report>,
    warnings: Vec<Warning>,
}

/// Our errors are classed by what the user does next. MySQL's clients also want to know what was missing.
fn code_of(error: &Error) -> Code {
    let says =
        |start: &str, rest: &str| error.message.starts_with(start) && error.message.contains(rest);
    match error.kind {
        ErrorKind::Syntax => Code(1064, "42000"),
        ErrorKind::Interrupted | ErrorKind::Cancelled => Code(1317, "70100"),
        ErrorKind::Timeout => Code(3024, "HY000"),
        ErrorKind::Conflict => Code(1213, "40001"),
        ErrorKind::Quality => Code(1366, "22007"),
        ErrorKind::Statement if says("table ", " does not exist") => Code(1146, "42S02"),
        ErrorKind::Statement if says("database ", " does not exist") => Code(1049, "42000"),
        ErrorKind::Statement if says("connection ", " does not exist") => Code(1094, "HY000"),
        ErrorKind::Statement if says("table ", " already exists") => Code(1050, "42S01"),
        ErrorKind::Statement if says("database ", " already exists") => Code(1007, "HY000"),
        ErrorKind::Statement if says("", "no column") || says("", "No field named") => {
            Code(1054, "42S22")
        }
        ErrorKind::Statement if says("unknown setting", "") => Code(1193, "HY000"),
        ErrorKind::Statement if says("ROLLBACK", "") => Code(1196, "HY000"),
        ErrorKind::Statement if says("", "--local-root") || says("", "--trusted-endpoint") => {
            Code(1290, "HY000")
        }
        _ => Code(1105, "HY000"),
    }
}

/// A column's type, its greatest width, and its scale.
fn sent_as(kind: &DataType) -> (Sent, u32, u8) {
    if kind.is_unsigned_integer() {
        return (Sent::MYSQL_TYPE_LONGLONG, 20, 0);
    }
    match ColumnType::holding(kind).arrow_type() {
        DataType::Boolean => (Sent::MYSQL_TYPE_TINY, 1, 0),
        DataType::Int8 | DataType::Int16 | DataType::Int32 => (Sent::MYSQL_TYPE_LONG, 11, 0),
        DataType::Int64 => (Sent::MYSQL_TYPE_LONGLONG, 20, 0),
        DataType::Float32 => (Sent::MYSQL_TYPE_FLOAT, 12, FLOATING),
        DataType::Float64 => (Sent::MYSQL_TYPE_DOUBLE, 22, FLOATING),
        DataType::Decimal128(digits, scale) => (
            Sent::MYSQL_TYPE_NEWDECIMAL,
            u32::from(digits) + 1 + u32::from(scale > 0),
            scale.max(0) as u8,
        ),
        DataType::Date32 => (Sent::MYSQL_TYPE_DATE, 10, 0),
        DataType::Timestamp(_, None) => (Sent::MYSQL_TYPE_DATETIME, 26, 6),
        DataType::Timestamp(..) => (Sent::MYSQL_TYPE_TIMESTAMP, 26, 6),
        DataType::Binary | DataType::LargeBinary => (Sent::MYSQL_TYPE_BLOB, u32::MAX, 0),
        _ => (Sent::MYSQL_TYPE_VAR_STRING, 65_533 * 4, 0),
    }
}

/// mysql_common can write this packet, but with the collation and the width in each other's places.
fn definition(field: &Field) -> Vec<u8> {
    let ((kind, width, scale), name, mut packet) = (
        sent_as(field.data_type()),
        field.name().as_str(),
        Vec::new(),
    );
    let is_text = kind == Sent::MYSQL_TYPE_VAR_STRING;
    let mut flags = if is_text {
        ColumnFlags::empty()
    } else {
        ColumnFlags::BINARY_FLAG
    };
    flags.set(
        ColumnFlags::UNSIGNED_FLAG,
        field.data_type().is_unsigned_integer(),
    );
    // The catalog, the database, the table and the column, the last two with and without their aliases.
    ["def", "", "", "", name, name]
        .iter()
        .for_each(|text| packet.put_lenenc_str(text.as_bytes()));
    packet.put_slice(&[12, if is_text { UTF8MB4 } else { BINARY }, 0]);
    packet.put_u32_le(width);
    packet.put_u8(kind as u8);
    packet.put_u16_le(flags.bits());
    packet.put_slice(&[scale, 0, 0]);
    packet
}

fn values(column: &ArrayRef, zone: Zone) -> Result<Vec<Option<Vec<u8>>>> {
    let kind = sent_as(column.data_type()).0;
    if kind == Sent::MYSQL_TYPE_BLOB {
        let bytes = cast(column, &DataType::LargeBinary)?;
        return Ok(bytes
            .as_binary::<i64>()
            .iter()
            .map(|value| value.map(Vec::from))
            .collect());
    }
    let texts = match kind {
        Sent::MYSQL_TYPE_TINY => to_text(&cast(column, &DataType::Int8)?, zone),
        Sent::MYSQL_TYPE_TIMESTAMP => {
            let is_in_nanoseconds = ColumnType::exactly(column.data_type()).is_in_nanoseconds();
            let unit = if is_in_nanoseconds {
                TimeUnit::Nanosecond
            } else {
                TimeUnit::Microsecond
            };
            to_text(
                &cast(
                    column,
                    &DataType::Timestamp(unit, Some(String::from(zone).into())),
                )?,
                zone,
            )
        }
        _ => to_text(column, zone),
    };
    // A TIMESTAMP is in the connection's zone, which MySQL leaves unsaid.
    let unsaid = if kind == Sent::MYSQL_TYPE_TIMESTAMP {
        "+00:00".len()
    } else {
        0
    };
    let bytes = |text: String| {
        let mut bytes = text.into_bytes();
        bytes.truncate(bytes.len().saturating_sub(unsaid));
        bytes
    };
    Ok(texts?.into_iter().map(|text| text.map(bytes)).collect())
}

fn unsent(error: io::Error) -> Error {
    Error::new(
        ErrorKind::Interrupted,
        format_args!("the client does not read its result: {error}"),
    )
}

impl<'a> Reply<'a> {
    pub(super) fn new(server: &'a Server, wire: &'a mut Wire, status: StatusFlags) -> Self {
        Self {
            server,
            wire,
            status,
            zone: None,
            report: None,
            warnings: Vec::new(),
        }
    }

    /// Sends the last packet, which may be an error in the middle of rows. `status` is that after the statement.
    pub(super) fn finish(
        mut self,
        outcome: &Result<()>,
        status: StatusFlags,
    ) -> io::Result<Vec<Warning>> {
        let warnings = self.warnings.len().try_into().unwrap_or(u16::MAX);
        match (outcome, &self.report) {
            (Err(error), _) => {
                self.warnings.push(("Error", error.message.clone()));
                self.wire.send_error(code_of(error), &error.message)
            }
            _ if self.zone.is_some() => self.wire.send_eof(status, warnings),
            (
                _,
                Some(Report {
                    label,
                    job_id,
                    rows,
                    replayed,
                    ..
                }),
            ) => {
                let info = format!("{{'label':'{label}', 'status':'VISIBLE', 'txnId':'{job_id}'}}");
                self.wire.send_ok(
                    if *replayed { 0 } else { rows.loaded },
                    status,
                    warnings,
                    &info,
                )
            }
            _ => self.wire.send_ok(0, status, warnings, ""),
        }?;
        self.wire.flush().map(|()| self.warnings)
    }
}

impl Listener for Reply<'_> {
    fn note(&mut self, text: &str) {
        self.warnings.push(("Note", text.to_owned()));
    }

    fn warn(&mut self, text: &str) {
        self.warnings.push(("Warning", text.to_owned()));
    }

    fn report(&mut self, report: &Report) -> Result<()> {
        if report.replayed {
            self.note(&format!(
                "job {} has already loaded this label. Nothing was loaded now",
                report.job_id
            ));
        }
        self.server.record(self.report.insert(report.clone()));
        Ok(())
    }

    fn start_rows(&mut self, schema: &SchemaRef, zone: Zone) -> Result<()> {
        let mut count = Vec::new();
        count.put_lenenc_int(schema.fields().len() as u64);
        self.zone = Some(zone);
        let mut packets =
            std::iter::once(count).chain(schema.fields().iter().map(|field| definition(field)));
        packets
            .try_for_each(|packet| self.wire.send(&packet))
            .and_then(|()| self.wire.send_eof(self.status, 0))
            .map_err(unsent)
    }

    fn rows(&mut self, batch: &RecordBatch) -> Result<()> {
        let zone = self.zone.unwrap_or(Zone::UTC);
        let columns = batch
            .columns()
            .iter()
            .map(|column| values(column, zone))
            .collect::<Result<Vec<_>>>()?;
        let mut packet = Vec::new();
        for row in 0..batch.num_rows() {
            packet.clear();
            for column in &columns {
                match &column[row] {
                    Some(value) => packet.put_lenenc_str(value),
                    None => packet.put_u8(NULL),
                }
            }
            self.wire.send(&packet).map_err(unsent)?;
        }
        self.wire.flush().map_err(unsent)
    }
}
