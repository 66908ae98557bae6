//! Prints the rows of a result.

use std::io::{self, Write};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::SchemaRef;
use arrow::util::pretty::pretty_format_batches;
use tideload_base::{Error, ErrorKind, Result};
use tideload_formats::convert::{Zone, to_json, to_text};

use super::terminal::printable;

/// A longer table is printed as several, so that it need not fit in memory.
const TABLE_ROWS: usize = 10_000;

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub(super) enum Format {
    #[default]
    Table,
    /// With a header. NULL is an empty field, and empty text is ""
    Csv,
    /// With a header. NULL is \N, and tabs and line breaks are escaped
    Tsv,
    /// One object a row. Decimals and dates are strings
    Json,
}

pub(super) struct Printer {
    format: Format,
    names: Vec<String>,
    zone: Zone,
    has_printed: bool,
    /// By column, for a table.
    waiting: Vec<Vec<String>>,
}

/// A reader that has had enough, such as `head`, ends us quietly, as it does any other program.
pub(super) fn written(outcome: io::Result<()>) -> Result<()> {
    if outcome
        .as_ref()
        .is_err_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
    {
        std::process::exit(128 + libc::SIGPIPE);
    }
    outcome.map_err(|error| {
        Error::new(
            ErrorKind::Storage,
            format_args!("cannot write the results: {error}"),
        )
    })
}

impl Printer {
    pub(super) fn new(format: Format, schema: &SchemaRef, zone: Zone) -> Self {
        let names: Vec<String> = schema
            .fields()
            .iter()
            .map(|field| field.name().clone())
            .collect();
        Self {
            format,
            waiting: vec![Vec::new(); names.len()],
            names,
            zone,
            has_printed: false,
        }
    }

    pub(super) fn print(&mut self, batch: &RecordBatch) -> Result<()> {
        let mut out = String::new();
        if self.format == Format::Json {
            for row in 0..batch.num_rows() {
                for (index, (name, column)) in self.names.iter().zip(batch.columns()).enumerate() {
                    out += &format!(
                        "{}{}:",
                        if index == 0 { '{' } else { ',' },
                        serde_json::json!(name)
                    );
                    to_json(column, row, self.zone, &mut out)?;
                }
                out += "}\n";
            }
            return written(io::stdout().write_all(out.as_bytes()));
        }
        let columns = batch
            .columns()
            .iter()
            .map(|column| to_text(column, self.zone))
            .collect::<Result<Vec<_>>>()?;
        if self.format == Format::Table {
            for (waiting, column) in self.waiting.iter_mut().zip(columns) {
                waiting.extend(
                    column
                        .iter()
                        .map(|text| text.as_deref().map_or("NULL".to_owned(), printable)),
                );
            }
            return if self.waiting.iter().any(|column| column.len() >= TABLE_ROWS) {
                self.flush()
            } else {
                Ok(())
            };
        }
        self.flush()?;
        (0..batch.num_rows()).for_each(|row| {
            self.line(
                columns.iter().map(|column| column[row].as_deref()),
                &mut out,
            )
        });
        written(io::stdout().write_all(out.as_bytes()))
    }

    pub(super) fn finish(mut self) -> Result<()> {
        self.flush()?;
        written(io::stdout().flush())
    }

    /// Prints the table so far, or the header of the other formats if it is still due.
    fn flush(&mut self) -> Result<()> {
        let (mut out, is_first) = (
            String::new(),
            !std::mem::replace(&mut self.has_printed, true),
        );
        match self.format {
            Format::Table if is_first || self.waiting.iter().any(|column| !column.is_empty()) => {
                let columns = self
                    .waiting
                    .iter_mut()
                    .map(|column| Arc::new(StringArray::from(std::mem::take(column))) as ArrayRef);
                let table = RecordBatch::try_from_iter(
                    self.names.iter().map(|name| printable(name)).zip(columns),
                )?;
                out = format!("{}\n", pretty_format_batches(&[table])?);
            }
            Format::Csv | Format::Tsv if is_first => {
                self.line(self.names.iter().map(|name| Some(name.as_str())), &mut out)
            }
            _ => {}
        }
        written(io::stdout().write_all(out.as_bytes()))
    }

    fn line<'a>(&self, values: impl Iterator<Item = Option<&'a str>>, out: &mut String) {
        let is_csv = self.format == Format::Csv;
        for (index, value) in values.enumerate() {
            out.extend((index > 0).then_some(if is_csv { ',' } else { '\t' }));
            match value {
                None if is_csv => {}
                None => *out += "\\N",
                Some(text) if !is_csv => {
                    *out += &text
                        .replace('\\', "\\\\")
                        .replace('\t', "\\t")
                        .replace('\n', "\\n")
                        .replace('\r', "\\r")
                }
                Some(text) if text.is_empty() || text.contains([',', '"', '\n', '\r']) => {
                    *out += &format!("\"{}\"", text.replace('"', "\"\""))
                }
                Some(text) => *out += text,
            }
        }
        out.push('\n');
    }
}
