//! Sends the answer to one statement. Rows go out as they come.

use std::io;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use mysql_common::constants::StatusFlags;
use mysql_common::io::BufMutExt;
use tideload_base::{Error, ErrorKind, Result};
use tideload_formats::convert::Zone;

use super::codes::code_of;
use super::rows::Encoding;
use super::wire::Wire;
use super::{Server, columns};
use crate::job::{Listener, Report};

/// A row of SHOW WARNINGS.
#[derive(Clone)]
pub(super) struct Warning {
    /// It is `Note`, `Warning` or `Error`.
    pub level: &'static str,
    /// The text for the user.
    pub message: String,
}

/// The listener of a statement that a client waits for.
pub(super) struct Reply<'a> {
    server: &'a Server,
    pub wire: &'a mut Wire,
    pub encoding: Encoding,
    /// The connection's status before the statement.
    status: StatusFlags,
    /// The zone of the result's timestamps, or `None` if no result has begun.
    zone: Option<Zone>,
    /// The report of the statement, if it was a load or an insert.
    report: Option<Report>,
    warnings: Vec<Warning>,
}

fn unsent(error: io::Error) -> Error {
    Error::new(
        ErrorKind::Interrupted,
        format_args!("the client does not read its result: {error}"),
    )
}

impl<'a> Reply<'a> {
    /// Starts an answer. `status` is that of the connection before the statement.
    pub(super) fn new(server: &'a Server, wire: &'a mut Wire, status: StatusFlags) -> Self {
        Self {
            server,
            wire,
            encoding: Encoding::Text,
            status,
            zone: None,
            report: None,
            warnings: Vec::new(),
        }
    }

    /// Sends the last packet, which may be an error in the middle of rows, and returns the
    /// statement's warnings. `status` is that of the connection after the statement.
    pub(super) fn finish(
        mut self,
        outcome: &Result<()>,
        status: StatusFlags,
    ) -> io::Result<Vec<Warning>> {
        let warnings = self.warnings.len().try_into().unwrap_or(u16::MAX);
        if let Err(error) = outcome {
            self.add_warning("Error", &error.message);
            self.wire.send_error(code_of(error), &error.message)?;
        } else if self.zone.is_some() {
            self.wire.send_eof(status, warnings)?;
        } else if let Some(report) = &self.report {
            let rows = if report.replayed {
                0
            } else {
                report.rows.loaded + report.rows.deleted.unwrap_or(0)
            };
            let label = &report.label;
            let job_id = report.job_id;
            let info = format!("{{'label':'{label}', 'status':'VISIBLE', 'txnId':'{job_id}'}}");
            self.wire.send_ok(rows, status, warnings, &info)?;
        } else {
            self.wire.send_ok(0, status, warnings, "")?;
        }
        self.wire.flush()?;
        Ok(self.warnings)
    }

    fn add_warning(&mut self, level: &'static str, message: &str) {
        self.warnings.push(Warning {
            level,
            message: message.to_owned(),
        });
    }

    fn send_columns(&mut self, schema: &SchemaRef) -> io::Result<()> {
        let mut count = Vec::new();
        count.put_lenenc_int(schema.fields().len() as u64);
        self.wire.send(&count)?;
        for field in schema.fields() {
            self.wire.send(&columns::definition(field))?;
        }
        self.wire.send_eof(self.status, 0)
    }
}

impl Listener for Reply<'_> {
    fn note(&mut self, text: &str) {
        self.add_warning("Note", text);
    }

    fn warn(&mut self, text: &str) {
        self.add_warning("Warning", text);
    }

    fn report(&mut self, report: &Report) -> Result<()> {
        if report.replayed {
            self.note(&format!(
                "job {} has already loaded this label. Nothing was loaded now",
                report.job_id
            ));
        }
        self.report = Some(report.clone());
        self.server.record(report);
        Ok(())
    }

    fn may_stall(&self) -> bool {
        true
    }

    fn start_rows(&mut self, schema: &SchemaRef, zone: Zone) -> Result<()> {
        self.zone = Some(zone);
        self.send_columns(schema).map_err(unsent)
    }

    fn rows(&mut self, batch: &RecordBatch) -> Result<()> {
        let zone = self.zone.unwrap_or(Zone::UTC);
        let mut columns = Vec::new();
        for column in batch.columns() {
            columns.push(columns::as_text(column, zone)?);
        }
        let mut packet = Vec::new();
        for row in 0..batch.num_rows() {
            packet.clear();
            self.encoding.put_row(&columns, row, &mut packet)?;
            self.wire.send(&packet).map_err(unsent)?;
        }
        self.wire.flush().map_err(unsent)
    }
}
