//! Estimates how wide a query's rows are and how much its joins hold, so that it can be planned to
//! fit its memory.

use std::cell::Cell;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::streaming::StreamingTableExec;
use tideload_formats::plain_bytes;

use super::file_set::ScanFile;
use super::reader::{Demand, Reader, ScannedRows};

/// The first rows of this many files stand for all the rows of a scan.
const SAMPLED_FILES: usize = 3;
/// A file whose rows are not counted is taken to be this many times as large in memory.
pub(super) const EXPANSION: usize = 8;
/// A hash join takes about this much for each row, besides its values.
const JOINED_ROW_BYTES: usize = 48;

/// What is known of one scan before it runs.
#[derive(Clone)]
pub(super) struct ScanSize {
    /// The scan's columns. No other scan has this very `Arc`.
    pub schema: SchemaRef,
    pub rows: usize,
    pub row_bytes: usize,
}

/// Returns what a row takes, apart from the contents of its text and nested values.
pub(super) fn fixed_row_bytes(schema: &Schema) -> usize {
    let fields = schema.fields().iter();
    fields
        .map(|field| field.data_type().primitive_width().unwrap_or(8))
        .sum()
}

/// Returns the average size of the first rows of a few files, from the file where that is largest.
pub(super) fn sampled_row_bytes(reader: &Reader, files: &[ScanFile]) -> usize {
    let widest = Cell::new(0);
    let measure = |rows: ScannedRows| {
        let batch = RecordBatch::try_from_iter_with_nullable(
            rows.columns.into_iter().map(|column| ("", column, true)),
        )?;
        widest.set(widest.get().max(plain_bytes(&batch) / rows.count.max(1)));
        Ok(Demand::Enough)
    };
    for file in files
        .iter()
        .step_by(files.len().div_ceil(SAMPLED_FILES).max(1))
    {
        // The scan itself reports a bad file, if it gets that far.
        if let Err(error) = reader.read(file, 0..file.file.size, &measure) {
            tracing::debug!(%error, "a file could not be sampled");
        }
    }
    widest.get()
}

/// Returns about how much the hash joins of a plan hold. Each holds all of its left side.
pub(super) fn hashed_bytes(plan: &dyn ExecutionPlan, scans: &[ScanSize]) -> usize {
    let mut bytes = 0;
    if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
        bytes = scanned_bytes(join.left().as_ref(), scans);
    }
    for child in plan.children() {
        bytes = bytes.saturating_add(hashed_bytes(child.as_ref(), scans));
    }
    bytes
}

fn scanned_bytes(plan: &dyn ExecutionPlan, scans: &[ScanSize]) -> usize {
    let mut bytes: usize = 0;
    if let Some(stream) = plan.downcast_ref::<StreamingTableExec>()
        && let Some(scan) = scans
            .iter()
            .find(|scan| Arc::ptr_eq(&scan.schema, stream.partition_schema()))
    {
        // The rows are there twice while they are put into one batch.
        bytes = scan
            .rows
            .saturating_mul(2 * scan.row_bytes + JOINED_ROW_BYTES);
    }
    for child in plan.children() {
        bytes = bytes.saturating_add(scanned_bytes(child.as_ref(), scans));
    }
    bytes
}
