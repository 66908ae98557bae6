//! The formats whose files hold typed values: Parquet, ORC, Avro and Arrow IPC.
//!
//! Each implements [`ColumnarFile`], which only lists and reads sections. Splits, pruning, deletes
//! and conversion are the same for all, and [`ColumnarFormat`] adds them.

pub(crate) mod avro;
mod by_name;
mod calendar;
mod chunks;
pub(crate) mod ipc;
mod leaves;
mod marks;
pub(crate) mod orc;
mod orc_footer;
mod orc_times;
pub(crate) mod parquet;
mod parquet_sizes;
mod prune;
mod reader;
mod uuids;

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::Fields;
use tideload_base::{ColumnType, Error, Result, SourceFile};

pub(crate) use self::chunks::seekable;
pub use self::prune::rules_out;
use self::reader::ColumnarReader;
use crate::convert::Zone;
use crate::data_file::{Deletes, Entry};
use crate::limit::BatchLimit;
use crate::reader::{OpenSplit, SourceFormat, Span};
use crate::spec::ReadSpec;

const BATCH_ROWS: usize = 64 << 10;

/// Returns the rows of a batch, such that a section whose rows have this size makes batches of
/// equal length.
fn batch_rows(section: &Section, row_bytes: u64, limit: BatchLimit) -> usize {
    let most_rows = limit.rows(row_bytes as usize).min(BATCH_ROWS) as u64;
    section.rows.div_ceil(section.rows.div_ceil(most_rows)) as usize
}

/// A row group or a stripe.
struct Section {
    /// The section's place among those of its file.
    index: usize,
    /// Where the section starts in the file, which decides the split that owns it.
    offset: u64,
    bytes: u64,
    rows: u64,
    /// The number of rows in the sections before this one.
    rows_before: u64,
}

impl Section {
    /// Stands for the rows of a file that must be read in order to count them.
    const UNCOUNTED: u64 = u64::MAX;

    /// Returns the one section of such a file.
    fn whole(file: &dyn SourceFile) -> Self {
        Self {
            index: 0,
            offset: 0,
            bytes: file.size(),
            rows: Self::UNCOUNTED,
            rows_before: 0,
        }
    }
}

/// The least and the greatest value of a column in one section, each as an array of one value.
struct Bounds {
    least: ArrayRef,
    greatest: ArrayRef,
}

type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// A columnar file whose footer has been read.
trait ColumnarFile: Send {
    /// Returns the file's columns. Field ids are in their metadata, under Parquet's key.
    fn columns(&self) -> &Fields;

    /// Returns the sections in file order. `rows_before` is left to the caller.
    fn sections(&self) -> Vec<Section>;

    /// Returns the bounds of a column, if the file records them.
    fn bounds(&self, _section: &Section, _column: usize) -> Option<Bounds> {
        None
    }

    /// Returns the values of a column as its writer meant them, in today's calendar. `zone` is the
    /// writer's, unless the file names that.
    fn as_meant(&self, _column: usize, array: ArrayRef, _zone: Zone) -> Result<ArrayRef> {
        Ok(array)
    }

    /// Returns the zone in which the writer related a column's instants to wall-clock times, if
    /// the file names one.
    fn writer_zone(&self, _column: usize) -> Option<Zone> {
        None
    }

    /// Returns how many of the file's bytes have been read, if its rows are uncounted.
    fn bytes_read(&self) -> u64 {
        0
    }

    /// Reads `columns`, which ascend. The times in `in_nanoseconds`, which are some of those
    /// columns, must keep all nine digits. Batches should be about within the limit.
    fn read(
        &self,
        section: &Section,
        columns: &[usize],
        in_nanoseconds: &[usize],
        limit: BatchLimit,
    ) -> Result<Batches>;
}

/// Reads the footer of a file that is not empty.
type ReadFooter = fn(Arc<dyn SourceFile>) -> Result<Box<dyn ColumnarFile>>;

/// Makes a source format of a [`ColumnarFile`].
pub(crate) struct ColumnarFormat {
    read_footer: ReadFooter,
    /// Whether a file has several sections, which can be read apart.
    has_sections: bool,
}

impl ColumnarFormat {
    /// Returns `None` for a file of no bytes, which some writers leave for an empty partition.
    fn open_file(&self, file: Arc<dyn SourceFile>) -> Result<Option<Box<dyn ColumnarFile>>> {
        if file.size() == 0 {
            return Ok(None);
        }
        Ok(Some((self.read_footer)(file)?))
    }
}

impl SourceFormat for ColumnarFormat {
    fn is_columnar(&self) -> bool {
        true
    }

    fn is_splittable(&self, _spec: &ReadSpec) -> bool {
        self.has_sections
    }

    fn infer_fields(
        &self,
        file: Arc<dyn SourceFile>,
        _spec: &ReadSpec,
    ) -> Result<Vec<(String, ColumnType)>> {
        let mut fields = Vec::new();
        if let Some(file) = self.open_file(file)? {
            for column in file.columns() {
                let kind = uuids::shown_kind(column);
                fields.push((column.name().clone(), kind));
            }
        }
        Ok(fields)
    }

    fn open(
        &self,
        file: Arc<dyn SourceFile>,
        spec: Arc<ReadSpec>,
        span: Span,
    ) -> Result<Box<dyn OpenSplit>> {
        let reader = ColumnarReader::open(self, file, spec, span.range, &Entry::default())?;
        Ok(Box::new(reader))
    }

    fn open_in_table(
        &self,
        file: Arc<dyn SourceFile>,
        spec: Arc<ReadSpec>,
        span: Span,
        entry: &Entry,
        read_deletes: &mut dyn FnMut() -> Result<Deletes>,
    ) -> Result<Box<dyn OpenSplit>> {
        let mut reader = ColumnarReader::open(self, file, spec, span.range, entry)?;
        if !entry.deletes.is_empty() && reader.will_read_rows() {
            reader.set_deletes(read_deletes()?)?;
        }
        Ok(Box::new(reader))
    }
}

/// Returns the most that a part of a file may take if it can only be decoded whole.
fn largest_block(limit: BatchLimit) -> u64 {
    (limit.memory / 4).max(limit.bytes()) as u64
}

fn too_large(what: &str, limit: BatchLimit) -> Error {
    Error::source(format_args!(
        "{what} takes more than the {} MiB that a worker has for one: raise --memory, or write smaller ones. \
         If the file has none so large, it is corrupt",
        largest_block(limit).div_ceil(1 << 20)
    ))
}

/// Explains why a footer could not be read. An error of the store is passed on as it is.
fn footer_error(format: &str, error: &(dyn std::error::Error + 'static)) -> Error {
    if let Some(ours) = Error::find_in(error) {
        return ours;
    }
    Error::source(format_args!(
        "the file is not {format}, or is corrupt or cut short ({error})"
    ))
}
