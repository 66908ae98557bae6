//! A batch of rows as a decoder returns it, with the place that each row came from.

use std::ops::Range;

use arrow::array::{Int64Array, RecordBatch};
use tideload_base::{Error, Result};

use crate::convert::{Change, Converted};
use crate::records::count_lines;
use crate::spec::ReadSpec;

/// About the memory of a [`BrokenRecord`], with its reason.
pub(crate) const BROKEN_RECORD_BYTES: usize = 256;
/// About the memory that it takes to record one changed value.
pub(crate) const ISSUE_BYTES: usize = 96;

/// One batch of rows.
pub struct Decoded {
    /// The number of rows in each column.
    pub rows: usize,
    /// The columns, one for each of [`ReadSpec::wanted`].
    pub columns: Vec<Converted>,
    /// The records that could not be made into a row.
    pub broken: Vec<BrokenRecord>,
    /// The number of rows that a [`crate::FieldFilter`] ruled out unread.
    pub skipped_rows: u64,
    /// The number of lines that were skipped because all their fields are empty.
    pub blank_rows: u64,
    /// The member of an archive that the rows are from.
    pub member: Option<String>,
    /// Things about the file that the user should hear of.
    pub notes: Vec<String>,
    /// How many of the file's bytes the batch accounts for.
    pub input_bytes: u64,
    /// Where the rows lie in their file.
    pub origin: Origin,
}

impl Decoded {
    /// Converts rows that come from no file. Their columns are the fields of `spec`, by position.
    pub fn from_batch(batch: &RecordBatch, spec: &ReadSpec, rows_before: u64) -> Result<Self> {
        let mut columns = Vec::with_capacity(spec.wanted.len());
        for wanted in &spec.wanted {
            columns.push(spec.convert(wanted, batch.column(wanted.field), spec.zone)?);
        }
        Ok(Self {
            rows: batch.num_rows(),
            columns,
            broken: Vec::new(),
            skipped_rows: 0,
            blank_rows: 0,
            member: None,
            notes: Vec::new(),
            input_bytes: 0,
            origin: Origin::Rows(RowPositions::after(rows_before)),
        })
    }

    /// Returns the line on which each row starts, or its number in a columnar file. Both count from 1.
    pub fn line_numbers(&self) -> Int64Array {
        let mut numbers = Vec::with_capacity(self.rows);
        match &self.origin {
            Origin::Text {
                bytes,
                rows,
                lines_before,
                terminator,
            } => {
                let mut line = lines_before + 1;
                let mut counted = 0;
                for row in rows {
                    let start = row.start as usize;
                    line += count_lines(&bytes[counted..start], terminator);
                    counted = start;
                    numbers.push(line as i64);
                }
            }
            Origin::Rows(positions) => {
                numbers.extend((0..self.rows).map(|row| positions.of(row) as i64 + 1));
            }
        }
        numbers.into()
    }

    /// Returns about how much memory the batch holds.
    pub fn memory_bytes(&self) -> usize {
        let mut bytes = self.broken.len() * BROKEN_RECORD_BYTES;
        for column in &self.columns {
            bytes += column.array.get_array_memory_size() + column.issues.len() * ISSUE_BYTES;
        }
        if let Origin::Text { bytes: text, .. } = &self.origin {
            bytes += text.len();
        }
        bytes
    }

    /// Fails if a value was changed to fit the type that it was wanted in.
    pub fn require_exact(&self, spec: &ReadSpec) -> Result<()> {
        for (wanted, converted) in spec.wanted.iter().zip(&self.columns) {
            if let Some(issue) = converted
                .issues
                .iter()
                .find(|issue| issue.change != Change::MemberDropped)
                && let Some(kind) = &wanted.kind
            {
                let field = &spec.fields[wanted.field].name;
                return Err(Error::source(format_args!(
                    "column {field} holds {:?}, which is no {kind}",
                    issue.value
                )));
            }
        }
        Ok(())
    }
}

/// A record of text that could not be made into a row.
pub struct BrokenRecord {
    /// Where the record lies in the bytes of its batch's [`Origin`].
    pub span: Range<u32>,
    /// What is wrong with the record, in words for the user.
    pub reason: String,
}

/// What is needed to name the place of a row, and to show it.
pub enum Origin {
    /// The rows were parsed from delimited text or JSON.
    Text {
        /// The text that the batch was parsed from.
        bytes: Vec<u8>,
        /// Where each row lies in `bytes`.
        rows: Vec<Range<u32>>,
        /// The number of lines before `bytes`. It counts from the start of the split at first, and
        /// from the start of the file once the split is confirmed.
        lines_before: u64,
        /// The bytes that end a line.
        terminator: Vec<u8>,
    },
    /// The rows came from a columnar file, or from no file.
    Rows(RowPositions),
}

/// Where the rows of a batch lie in a columnar file.
pub struct RowPositions {
    /// The number of rows that the file has before this batch, deleted ones included.
    pub rows_before: u64,
    /// If deleted rows were left out, this is how far each of the others lies past `rows_before`.
    pub(crate) live: Option<Vec<u32>>,
}

impl RowPositions {
    /// Returns the positions of rows that follow `rows_before` others, with none left out.
    pub(crate) fn after(rows_before: u64) -> Self {
        Self {
            rows_before,
            live: None,
        }
    }

    /// Returns the position in the file, from 0, of a row of the batch.
    pub fn of(&self, row: usize) -> u64 {
        match &self.live {
            Some(live) => self.rows_before + u64::from(live[row]),
            None => self.rows_before + row as u64,
        }
    }
}
