//! A table as it was when it was looked up, and its files.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use tideload_formats::{Error, Field, Format, Result};
use tideload_planner::ast::TableName;
use tideload_planner::{FileVersion, Table, TablePlan};
use tideload_routing::{PartitionField, PartitionKey};

use crate::external::External;
use crate::hive::HiveTable;
use crate::iceberg::IcebergTable;
use crate::store::Stores;

#[derive(Clone)]
pub struct StoredTable {
    pub definition: Table,
    pub(crate) body: Body,
    /// Unless it is in the warehouse's own catalog.
    pub(crate) catalog: Option<Arc<dyn External>>,
}

#[derive(Clone)]
pub(crate) enum Body {
    Iceberg(IcebergTable),
    Hive(HiveTable),
}

/// Arrays of one value each: the least and the greatest.
pub type Bounds = (ArrayRef, ArrayRef);

/// A live data file.
#[derive(Clone)]
pub struct TableFile {
    pub file: FileVersion,
    pub format: Format,
    /// 0 for a Hive table, which does not record it.
    pub rows: u64,
    /// The fields that it was partitioned by, which may be older than the table's. `None` if one has no meaning today.
    pub partitioning: Option<Arc<[PartitionField]>>,
    pub partition: PartitionKey,
    /// Whether `partition` is a key that a load would give it today.
    pub is_current: bool,
    /// By the table's columns.
    pub bounds: Vec<Option<Bounds>>,
    /// Files of position deletes that may name it.
    pub deletes: Vec<FileVersion>,
    /// For a Hive table: its bucket, if its name tells, and the values of the partition columns.
    pub bucket: Option<u32>,
    pub path_values: Vec<Option<String>>,
}

impl StoredTable {
    pub(crate) fn of_iceberg(
        name: &TableName,
        iceberg: IcebergTable,
        catalog: Option<Arc<dyn External>>,
    ) -> Result<Self> {
        Ok(Self { definition: iceberg.definition(name)?, body: Body::Iceberg(iceberg), catalog })
    }

    pub(crate) fn iceberg(&self) -> Result<&IcebergTable> {
        match &self.body {
            Body::Iceberg(iceberg) => Ok(iceberg),
            Body::Hive(_) => Err(Error::statement(format_args!(
                "{} is a Hive table, which has no snapshots or manifests",
                self.definition.name
            ))),
        }
    }

    /// Differs between tables that had the same name at different times.
    pub fn id(&self) -> String {
        match &self.body {
            Body::Iceberg(iceberg) => iceberg.metadata.uuid().to_string(),
            Body::Hive(hive) => hive.id.clone(),
        }
    }

    pub fn stores(&self) -> &Arc<Stores> {
        let (Body::Iceberg(IcebergTable { stores, .. }) | Body::Hive(HiveTable { stores, .. })) = &self.body;
        stores
    }

    pub fn location(&self) -> &str {
        match &self.body {
            Body::Iceberg(iceberg) => iceberg.metadata.location(),
            Body::Hive(hive) => &hive.location,
        }
    }

    pub fn metadata_location(&self) -> Option<&str> {
        self.iceberg().ok().map(|iceberg| iceberg.pointer.as_str())
    }

    /// How a reader finds each column that a data file holds.
    pub fn fields(&self) -> Vec<Field> {
        let stored = &self.definition.columns[..self.definition.stored_columns()];
        let by_name = || stored.iter().map(|column| Field { optional: true, ..Field::named(&column.name) }).collect();
        self.iceberg().map_or_else(|_| by_name(), IcebergTable::fields)
    }

    /// Bounds are given for the columns in `bounded` only. A Hive table gives the files that it has now.
    pub fn files(&self, bounded: &[usize]) -> Result<Vec<TableFile>> {
        let files = match &self.body {
            Body::Iceberg(iceberg) => iceberg.files(&self.definition, bounded),
            Body::Hive(hive) => hive.lock().and_then(|locked| locked.files(&self.definition)),
        };
        files.map_err(|error| error.at(format_args!("table {}", self.definition.name)))
    }

    /// What workers need in order to write the table.
    pub fn plan(&self) -> Result<TablePlan> {
        match &self.body {
            Body::Iceberg(iceberg) => iceberg.plan(&self.definition),
            Body::Hive(hive) => hive.plan(&self.definition),
        }
    }

    /// Deletes data files that were never published.
    pub fn discard(&self, files: &[String]) -> Result<()> {
        let Some(first) = files.first() else { return Ok(()) };
        self.stores().at(first)?.delete(files, &self.plan()?.data_location)
    }

    /// `t$files`, `t$partitions` or `t$snapshots`.
    pub fn metadata_table(&self, name: &str) -> Result<RecordBatch> {
        self.iceberg()?.metadata_table(name)
    }

    /// `version` is a snapshot's id, a tag or a branch.
    pub fn at_version(&self, version: &str) -> Result<Self> {
        self.travelled(self.iceberg()?.at_version(version))
    }

    pub fn at_time(&self, millis: i64) -> Result<Self> {
        self.travelled(self.iceberg()?.at_time(millis))
    }

    fn travelled(&self, then: Result<IcebergTable>) -> Result<Self> {
        let name = &self.definition.name;
        Self::of_iceberg(name, then.map_err(|error| error.at(format_args!("table {name}")))?, self.catalog.clone())
    }
}
