//! A table as it was when it was looked up, and its files.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use tideload_base::{Error, FileVersion, Result, TableName};
use tideload_formats::table::Entry;
use tideload_formats::{Field, Format};
use tideload_planner::{Table, TablePlan};
use tideload_routing::{PartitionField, PartitionKey};
use tideload_stores::Stores;

use crate::external::External;
use crate::hive::HiveTable;
use crate::iceberg::IcebergTable;

#[derive(Clone)]
pub struct StoredTable {
    pub definition: Table,
    pub(crate) body: Body,
    /// Unless it is in the warehouse's own catalog.
    pub(crate) catalog: Option<Arc<dyn External>>,
    /// Whether its files belong to the warehouse that this one is a copy of.
    pub(crate) is_borrowed: bool,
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
    /// Of an Iceberg table: the partition spec that it was written under, and its deletes and constants.
    pub spec_id: i32,
    pub entry: Entry,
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
        Ok(Self {
            definition: iceberg.definition(name)?,
            body: Body::Iceberg(iceberg),
            catalog,
            is_borrowed: false,
        })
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
        let (Body::Iceberg(IcebergTable { stores, .. }) | Body::Hive(HiveTable { stores, .. })) =
            &self.body;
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
    pub fn fields(&self) -> Result<Vec<Field>> {
        if let Body::Iceberg(iceberg) = &self.body {
            return iceberg
                .fields()
                .map_err(|error| error.at(format_args!("table {}", self.definition.name)));
        }
        let stored = &self.definition.columns[..self.definition.stored_columns()];
        Ok(stored
            .iter()
            .map(|column| Field {
                optional: true,
                ..Field::named(&column.name)
            })
            .collect())
    }

    /// The columns that a rewrite carries along beside the table's own.
    pub fn lineage_fields(&self) -> Vec<Field> {
        self.iceberg()
            .map(IcebergTable::lineage_fields)
            .unwrap_or_default()
    }

    /// Bounds are given for the columns in `bounded` only. A Hive table gives the files that it has now.
    pub fn files(&self, bounded: &[usize]) -> Result<Vec<TableFile>> {
        let files = match &self.body {
            Body::Iceberg(iceberg) => iceberg.files(&self.definition, bounded),
            Body::Hive(hive) => hive
                .lock()
                .and_then(|locked| locked.files(&self.definition)),
        };
        files.map_err(|error| error.at(format_args!("table {}", self.definition.name)))
    }

    pub(crate) fn check_owned(&self) -> Result<()> {
        if !self.is_borrowed {
            return Ok(());
        }
        Err(Error::statement(format_args!(
            "table {} can only be read here, since its files belong to the warehouse that this one was copied from. \
             If that one is no longer used, run: tideload adopt --outside-tables",
            self.definition.name
        )))
    }

    /// Whether the snapshot that this was read at has expired in `now`, so that its files may be gone.
    pub fn has_expired_in(&self, now: &Self) -> bool {
        let (Body::Iceberg(then), Body::Iceberg(now)) = (&self.body, &now.body) else {
            return false;
        };
        then.metadata
            .current_snapshot_id()
            .is_some_and(|id| now.metadata.snapshot_by_id(id).is_none())
    }

    /// What workers need in order to write the table.
    pub fn plan(&self) -> Result<TablePlan> {
        self.check_owned()?;
        match &self.body {
            Body::Iceberg(iceberg) => iceberg.plan(&self.definition),
            Body::Hive(hive) => hive.plan(&self.definition),
        }
    }

    /// Deletes data files that were never published.
    pub fn discard(&self, files: &[String]) -> Result<()> {
        let Some(first) = files.first() else {
            return Ok(());
        };
        self.stores()
            .at(first)?
            .delete(files, &self.plan()?.data_location)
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
        Self::of_iceberg(
            name,
            then.map_err(|error| error.at(format_args!("table {name}")))?,
            self.catalog.clone(),
        )
    }
}
