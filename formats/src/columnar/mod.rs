//! The columnar formats, Parquet and ORC.
//!
//! Each implements [`ColumnarFile`], which only lists and reads sections. Splits, pruning, deletes
//! and conversion are the same for both, and [`ColumnarFormat`] adds them.

mod by_name;
mod chunks;
pub(crate) mod orc;
mod orc_ids;
pub(crate) mod parquet;
mod parquet_sizes;
mod prune;
mod reader;

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::Fields;
use tideload_base::{ColumnType, Error, Result, SourceFile};

pub use self::prune::rules_out;
use self::reader::ColumnarReader;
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
    fn bounds(&self, section: &Section, column: usize) -> Option<Bounds>;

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
        true
    }

    fn infer_fields(
        &self,
        file: Arc<dyn SourceFile>,
        _spec: &ReadSpec,
    ) -> Result<Vec<(String, ColumnType)>> {
        let mut fields = Vec::new();
        if let Some(file) = self.open_file(file)? {
            for column in file.columns() {
                let kind = ColumnType::holding(column.data_type());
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

/// Explains why a footer could not be read. An error of the store is passed on as it is.
fn footer_error(format: &str, error: &(dyn std::error::Error + 'static)) -> Error {
    if let Some(ours) = Error::find_in(error) {
        return ours;
    }
    Error::source(format_args!(
        "the file is not {format}, or is corrupt or cut short ({error})"
    ))
}
