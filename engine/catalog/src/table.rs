//! A table as it was when it was looked up, and its files.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use tideload_formats::{Field, Result};
use tideload_planner::ast::TableName;
use tideload_planner::{FileVersion, Table, TablePlan};
use tideload_routing::{PartitionField, PartitionKey};

use crate::iceberg::IcebergTable;
use crate::store::Stores;

#[derive(Clone)]
pub struct StoredTable {
    pub definition: Table,
    pub(crate) iceberg: IcebergTable,
}

/// Arrays of one value each: the least and the greatest.
pub type Bounds = (ArrayRef, ArrayRef);

/// A live data file.
#[derive(Clone)]
pub struct TableFile {
    pub file: FileVersion,
    pub format: tideload_formats::Format,
    pub rows: u64,
    /// The fields that it was partitioned by, which may be older than the table's. `None` if one has no meaning today.
    pub partitioning: Option<Arc<[PartitionField]>>,
    pub partition: PartitionKey,
    /// By the table's columns.
    pub bounds: Vec<Option<Bounds>>,
    /// Files of position deletes that may name it.
    pub deletes: Vec<FileVersion>,
}

impl StoredTable {
    pub(crate) fn new(name: &TableName, iceberg: IcebergTable) -> Result<Self> {
        Ok(Self { definition: iceberg.definition(name)?, iceberg })
    }

    /// Differs between tables that had the same name at different times.
    pub fn id(&self) -> String {
        self.iceberg.metadata.uuid().to_string()
    }

    pub fn stores(&self) -> &Arc<Stores> {
        &self.iceberg.stores
    }

    pub fn location(&self) -> &str {
        self.iceberg.metadata.location()
    }

    pub fn metadata_location(&self) -> &str {
        &self.iceberg.pointer
    }

    /// How a reader finds each column in a data file.
    pub fn fields(&self) -> Vec<Field> {
        self.iceberg.fields()
    }

    /// Bounds are given for the columns in `bounded` only.
    pub fn files(&self, bounded: &[usize]) -> Result<Vec<TableFile>> {
        self.iceberg.files(bounded)
    }

    /// What workers need in order to write the table.
    pub fn plan(&self) -> Result<TablePlan> {
        self.iceberg.plan(&self.definition)
    }

    /// Deletes data files that were never published.
    pub fn discard(&self, files: &[String]) -> Result<()> {
        let Some(first) = files.first() else { return Ok(()) };
        self.stores().at(first)?.delete(files, &self.plan()?.data_location)
    }

    /// `t$files`, `t$partitions` or `t$snapshots`.
    pub fn metadata_table(&self, name: &str) -> Result<RecordBatch> {
        self.iceberg.metadata_table(name)
    }
}
