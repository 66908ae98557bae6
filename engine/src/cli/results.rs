//! Prints the rows of a result to standard output, as a table, CSV, TSV or JSON.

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
/// A table also ends at this size, with every cell as wide as the widest in its column.
const TABLE_BYTES: usize = 16 << 20;
/// What a cell takes besides its text.
const CELL_BYTES: usize = 64;

/// How the rows of a result are printed.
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

/// Prints one result, batch by batch.
pub(super) struct Printer {
    format: Format,
    names: Vec<String>,
    zone: Zone,
    has_printed: bool,
    /// The cells of a table that are not printed yet, by column.
    waiting: Vec<Vec<String>>,
    /// The length of the longest waiting cell in each column.
    widths: Vec<usize>,
}

/// Writes to standard output.
pub(super) fn write_output(bytes: impl AsRef<[u8]>) -> Result<()> {
    check_write(io::stdout().write_all(bytes.as_ref()))
}

/// A reader that has had enough, such as `head`, ends this program quietly, as it does any other.
fn check_write(outcome: io::Result<()>) -> Result<()> {
    let Err(error) = outcome else {
        return Ok(());
    };
    if error.kind() == io::ErrorKind::BrokenPipe {
        std::process::exit(128 + libc::SIGPIPE);
    }
    Err(Error::new(
        ErrorKind::Storage,
        format_args!("cannot write the results: {error}"),
    ))
}

impl Printer {
    /// Starts a result with these columns. Its timestamps are shown in `zone`.
    pub(super) fn new(format: Format, schema: &SchemaRef, zone: Zone) -> Self {
        let names: Vec<String> = schema
            .fields()
            .iter()
            .map(|field| field.name().clone())
            .collect();
        Self {
            format,
            waiting: vec![Vec::new(); names.len()],
            widths: vec![0; names.len()],
            names,
            zone,
            has_printed: false,
        }
    }

    /// Prints a batch. The rows of a table wait for more, so that its columns line up.
    pub(super) fn print(&mut self, batch: &RecordBatch) -> Result<()> {
        match self.format {
            Format::Table => self.add_to_table(batch),
            Format::Csv | Format::Tsv => self.print_lines(batch),
            Format::Json => self.print_json(batch),
        }
    }

    /// Prints what is left. A result without rows still gets its header.
    pub(super) fn finish(mut self) -> Result<()> {
        match self.format {
            Format::Table => self.print_table()?,
            Format::Csv | Format::Tsv => self.print_header_once()?,
            Format::Json => {}
        }
        check_write(io::stdout().flush())
    }

    fn print_json(&self, batch: &RecordBatch) -> Result<()> {
        let mut out = String::new();
        for row in 0..batch.num_rows() {
            let mut separator = '{';
            for (name, column) in self.names.iter().zip(batch.columns()) {
                out += &format!("{separator}{}:", serde_json::json!(name));
                to_json(column, row, self.zone, &mut out)?;
                separator = ',';
            }
            out += "}\n";
        }
        write_output(out)
    }

    /// Converts each column to text. NULL is `None`.
    fn columns_as_text(&self, batch: &RecordBatch) -> Result<Vec<Vec<Option<String>>>> {
        let columns = batch.columns().iter();
        columns.map(|column| to_text(column, self.zone)).collect()
    }

    fn add_to_table(&mut self, batch: &RecordBatch) -> Result<()> {
        let columns = self.columns_as_text(batch)?;
        for row in 0..batch.num_rows() {
            for (index, column) in columns.iter().enumerate() {
                let cell = printable(column[row].as_deref().unwrap_or("NULL"));
                self.widths[index] = self.widths[index].max(cell.len());
                self.waiting[index].push(cell);
            }
            let row_bytes = self.widths.iter().sum::<usize>() + CELL_BYTES * columns.len();
            if self.waiting_rows() * row_bytes >= TABLE_BYTES {
                self.print_table()?;
            }
        }
        if self.waiting_rows() >= TABLE_ROWS {
            self.print_table()?;
        }
        Ok(())
    }

    fn waiting_rows(&self) -> usize {
        self.waiting.first().map_or(0, Vec::len)
    }

    /// Prints the waiting rows. An empty table is printed only if it is the whole result.
    fn print_table(&mut self) -> Result<()> {
        if self.has_printed && self.waiting_rows() == 0 {
            return Ok(());
        }
        self.has_printed = true;
        self.widths.fill(0);
        let mut columns = Vec::new();
        for (name, cells) in self.names.iter().zip(&mut self.waiting) {
            let cells: ArrayRef = Arc::new(StringArray::from(std::mem::take(cells)));
            columns.push((printable(name), cells));
        }
        let table = RecordBatch::try_from_iter(columns)?;
        write_output(format!("{}\n", pretty_format_batches(&[table])?))
    }

    fn print_lines(&mut self, batch: &RecordBatch) -> Result<()> {
        let columns = self.columns_as_text(batch)?;
        self.print_header_once()?;
        let mut out = String::new();
        for row in 0..batch.num_rows() {
            let values = columns.iter().map(|column| column[row].as_deref());
            self.push_line(values, &mut out);
        }
        write_output(out)
    }

    fn print_header_once(&mut self) -> Result<()> {
        if self.has_printed {
            return Ok(());
        }
        self.has_printed = true;
        let mut out = String::new();
        self.push_line(self.names.iter().map(|name| Some(name.as_str())), &mut out);
        write_output(out)
    }

    fn push_line<'a>(&self, values: impl Iterator<Item = Option<&'a str>>, out: &mut String) {
        let is_csv = self.format == Format::Csv;
        let separator = if is_csv { ',' } else { '\t' };
        for (index, value) in values.enumerate() {
            if index > 0 {
                out.push(separator);
            }
            if is_csv {
                push_csv_field(value, out);
            } else {
                push_tsv_field(value, out);
            }
        }
        out.push('\n');
    }
}

fn push_csv_field(value: Option<&str>, out: &mut String) {
    let Some(text) = value else {
        return;
    };
    if text.is_empty() || text.contains([',', '"', '\n', '\r']) {
        out.push('"');
        out.push_str(&text.replace('"', "\"\""));
        out.push('"');
    } else {
        out.push_str(text);
    }
}

fn push_tsv_field(value: Option<&str>, out: &mut String) {
    let Some(text) = value else {
        out.push_str("\\N");
        return;
    };
    let escaped = text
        .replace('\\', "\\\\")
        .replace('\t', "\\t")
        .replace('\n', "\\n")
        .replace('\r', "\\r");
    out.push_str(&escaped);
}
