//! Tables of a database server, which a query can read and nothing can write.

use std::ops::ControlFlow;

use arrow::array::ArrayRef;
use tideload_base::Result;
use tideload_formats::{BatchLimit, FieldFilter};
use tideload_planner::Table;

/// A table, as it was at one moment.
pub trait SourceTable: Send + Sync {
    /// Returns its name and its columns.
    fn definition(&self) -> &Table;

    /// Divides a scan into parts that can be read at the same time. There is at least one.
    fn plan(&self, scan: &SourceScan) -> Result<SourcePlan>;
}

/// What a query wants of a table.
pub struct SourceScan<'a> {
    /// It wants the columns with these indexes.
    pub columns: &'a [usize],
    /// It needs no row that fails one of these, and tests each row again itself.
    pub filters: &'a [FieldFilter],
    /// It can read this many parts at a time.
    pub threads: usize,
    /// A batch must keep to this.
    pub limit: BatchLimit,
}

/// How a scan is done.
pub struct SourcePlan {
    /// Together these have each row once.
    pub parts: Vec<Box<dyn SourcePart>>,
    /// EXPLAIN shows this.
    pub statement: String,
    /// The server guesses that the table has this many rows.
    pub rows: usize,
    /// The server guesses that a row has this many bytes.
    pub row_bytes: usize,
}

/// Some rows of a scan.
pub struct SourceRows {
    /// There is an array for each column of the scan.
    pub columns: Vec<ArrayRef>,
    /// This is the number of rows, even if there is no column.
    pub count: usize,
}

/// One part of a scan.
pub trait SourcePart: Send + Sync {
    /// Gives `take` its rows, until that has had enough.
    fn read(&self, take: &dyn Fn(SourceRows) -> Result<ControlFlow<()>>) -> Result<()>;
}
