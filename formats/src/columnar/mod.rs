//! Parquet and ORC files, behind one trait.

mod by_name;
mod chunks;
mod orc;
mod orc_ids;
mod parquet;
mod prune;
mod reader;

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::Fields;
use tideload_base::{ColumnType, Result, SourceFile};

pub use self::prune::rules_out;
pub(crate) use self::reader::ColumnarReader;
use crate::{Format, ReadSpec};

const BATCH_ROWS: usize = 64 << 10;

/// A row group or a stripe.
struct Section {
    index: usize,
    offset: u64,
    bytes: u64,
    rows: u64,
    rows_before: u64,
}

type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

trait ColumnarFile: Send {
    /// Field ids are in the metadata of each field, under Parquet's key.
    fn columns(&self) -> &Fields;

    /// In file order. `rows_before` is left to the caller.
    fn sections(&self) -> Vec<Section>;

    /// Arrays of one value each, the least and the greatest, where the file records them.
    fn bounds(&self, section: &Section, column: usize) -> Option<(ArrayRef, ArrayRef)>;

    /// `columns` ascend. The times in `in_nanoseconds`, which are some of them, must keep all nine digits.
    fn read(
        &self,
        section: &Section,
        columns: &[usize],
        in_nanoseconds: &[usize],
    ) -> Result<Batches>;
}

/// `None` for a file of no bytes, which some writers leave for an empty partition.
fn open(file: Arc<dyn SourceFile>, format: &Format) -> Result<Option<Box<dyn ColumnarFile>>> {
    Ok(match format {
        _ if file.size() == 0 => None,
        Format::Orc => Some(Box::new(orc::OrcFile::open(file)?)),
        _ => Some(Box::new(parquet::ParquetFile::open(file)?)),
    })
}

pub(crate) fn infer_fields(
    file: Arc<dyn SourceFile>,
    spec: &ReadSpec,
) -> Result<Vec<(String, ColumnType)>> {
    let columns = open(file, &spec.format)?
        .map(|file| file.columns().clone())
        .unwrap_or_default();
    Ok(columns
        .iter()
        .map(|column| {
            (
                column.name().clone(),
                ColumnType::holding(column.data_type()),
            )
        })
        .collect())
}
