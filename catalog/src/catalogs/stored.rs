//! A table as it was when it was looked up in its catalog.

use std::sync::Arc;

use arrow::array::RecordBatch;
use tideload_base::{Error, Result};
use tideload_formats::Field;
use tideload_planner::bind::{Partitions, Reshaped};
use tideload_planner::{Table, TablePlan};
use tideload_stores::Stores;

use super::{CommitProtocol, ExternalCommits, TableCatalog};
use crate::iceberg::{ExistingFiles, IcebergTable};
use crate::table::{
    LoadedTable, Replace, Seen, Selected, Selection, TableFile, TableFormat, check_replaceable,
    in_current_spec, is_below,
};

/// A table of any format, in any catalog, as it was when it was looked up.
#[derive(Clone)]
pub struct StoredTable {
    /// This holds the table's name, columns, partitioning and properties.
    pub definition: Table,
    pub(crate) format: Arc<dyn TableFormat>,
    pub(crate) catalog: Arc<dyn TableCatalog>,
    /// This is true if its files belong to the warehouse that this one is a copy of.
    pub(crate) is_borrowed: bool,
}

impl StoredTable {
    pub(crate) fn new(table: LoadedTable, catalog: Arc<dyn TableCatalog>) -> Self {
        Self {
            definition: table.definition,
            format: table.format,
            catalog,
            is_borrowed: table.is_borrowed,
        }
    }

    /// Returns the table as an Iceberg table, unless it has another format.
    pub(crate) fn as_iceberg(&self) -> Option<&IcebergTable> {
        IcebergTable::of(&*self.format)
    }

    /// Returns the table as an Iceberg table, for something that needs snapshots or manifests.
    pub(crate) fn iceberg(&self) -> Result<&IcebergTable> {
        self.as_iceberg().ok_or_else(|| {
            Error::statement(format_args!(
                "{} is a Hive table, which has no snapshots or manifests",
                self.definition.name
            ))
        })
    }

    /// Returns the catalog that its commits are sent to, unless the warehouse records them.
    pub(crate) fn external_catalog(&self) -> Option<&dyn ExternalCommits> {
        self.as_iceberg()?;
        match self.catalog.commit_protocol() {
            CommitProtocol::WithLabel => None,
            CommitProtocol::External(catalog) => Some(catalog),
        }
    }

    fn name_in(&self, error: Error) -> Error {
        error.at(format_args!("table {}", self.definition.name))
    }

    /// Returns a text that differs between tables that had the same name at different times.
    pub fn id(&self) -> String {
        self.format.id()
    }

    /// Returns the stores that hold the table's files.
    pub fn stores(&self) -> &Arc<Stores> {
        self.format.stores()
    }

    /// Returns the table's directory.
    pub fn location(&self) -> &str {
        self.format.location()
    }

    /// Returns the location of an Iceberg table's metadata file.
    pub fn metadata_location(&self) -> Option<&str> {
        Some(&self.as_iceberg()?.pointer)
    }

    /// Says how a reader finds each column that a data file holds.
    pub fn fields(&self) -> Result<Vec<Field>> {
        let fields = self.format.read_fields(&self.definition);
        fields.map_err(|error| self.name_in(error))
    }

    /// Returns the columns that a rewrite carries along beside the table's own.
    pub fn lineage_fields(&self) -> Vec<Field> {
        match self.as_iceberg() {
            Some(iceberg) => iceberg.lineage_fields(),
            None => Vec::new(),
        }
    }

    /// Returns all the live data files. A Hive table gives the files that it has now.
    pub fn files(&self) -> Result<Vec<TableFile>> {
        Ok(self.select(Selection::default())?.files)
    }

    /// Returns at least those of the live data files that are asked for.
    pub fn select(&self, selection: Selection) -> Result<Selected> {
        let files = self.format.data_files(&self.definition, selection);
        files.map_err(|error| self.name_in(error))
    }

    /// Returns at least the files of these partitions of the table's spec, and all those of other
    /// specs.
    pub fn files_in(&self, partitions: &Partitions) -> Result<Vec<TableFile>> {
        let selection = Selection {
            partitions: Some(&in_current_spec(&self.definition, partitions)),
            ..Selection::default()
        };
        Ok(self.select(selection)?.files)
    }

    /// Returns what a commit needs in order to tell that no one has changed the files which a
    /// statement replaces or merges with. Fails if they cannot be told from the other files.
    pub fn seen(&self, replace: &Replace) -> Result<Seen> {
        if self.as_iceberg().is_none() {
            return Ok(Seen::Files(self.files()?));
        }
        if replace.is_partial() {
            let of_other_specs = self.files_in(&Partitions::Within(Vec::new()))?;
            check_replaceable(&self.definition, replace, &of_other_specs)?;
        }
        Ok(Seen::Snapshot)
    }

    /// Returns the means to find the files that rows with keys are merged with.
    pub fn existing_files(&self) -> Result<ExistingFiles> {
        Ok(ExistingFiles::new(self.iceberg()?, &self.definition))
    }

    /// Counts the table's rows without opening a data file. Returns `None` if that cannot be done.
    pub fn count_rows(&self) -> Result<Option<u64>> {
        let Some(iceberg) = self.as_iceberg() else {
            return Ok(None);
        };
        let count = iceberg.count_rows(&self.definition);
        count.map_err(|error| self.name_in(error))
    }

    /// Fails if the table's files belong to another warehouse.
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

    /// Returns whether the snapshot that this was read at has expired in `now`, so that its files
    /// may be gone.
    pub fn has_expired_in(&self, now: &Self) -> bool {
        if let Some(then) = self.as_iceberg()
            && let Some(now) = now.as_iceberg()
            && let Some(snapshot_id) = then.metadata.current_snapshot_id()
        {
            return now.metadata.snapshot_by_id(snapshot_id).is_none();
        }
        false
    }

    /// Returns what workers need in order to write the table, or fails if it cannot be written.
    pub fn plan(&self) -> Result<TablePlan> {
        self.check_owned()?;
        self.format.plan(&self.definition)
    }

    /// Deletes data files and manifests that were never published, and the lists of seals.
    pub fn discard(&self, files: &[String]) -> Result<()> {
        if files.is_empty() {
            return Ok(());
        }
        self.check_owned()?;
        // A table's data and its manifests may be in different stores.
        let mut rest = files.to_vec();
        for directory in self.format.written_directories() {
            let below: Vec<String> = rest
                .extract_if(.., |file| is_below(file, &directory))
                .collect();
            if !below.is_empty() {
                self.stores().at(&directory)?.delete(&below, &directory)?;
            }
        }
        // Another engine may have changed the table's directories since these were written.
        let directory = self.format.data_directory();
        for file in rest {
            self.stores().at(&file)?.delete(&[file], &directory)?;
        }
        Ok(())
    }

    /// Returns the rows of a metadata table such as `t$files`, by the name after the `$`.
    pub fn metadata_table(&self, name: &str) -> Result<RecordBatch> {
        if name == "loaded_files" {
            return self.format.ledgers()?.rows();
        }
        self.iceberg()?.metadata_table(name)
    }

    /// Returns the table as a load sees it that adds some columns in its own commit.
    pub fn with_new_columns(&self, reshaped: &Reshaped) -> Result<Self> {
        let Some(iceberg) = self.as_iceberg() else {
            return Err(Error::statement(format_args!(
                "{} is a Hive table, which a load cannot give columns: add them with ALTER TABLE",
                self.definition.name
            )));
        };
        Ok(Self {
            definition: reshaped.table.clone(),
            format: Arc::new(iceberg.with_new_columns(reshaped)?),
            ..self.clone()
        })
    }

    /// Returns whether this has columns that only a load's commit will add.
    pub fn adds_columns(&self) -> bool {
        self.as_iceberg().is_some_and(IcebergTable::adds_columns)
    }

    /// Returns a note for a load, if the table has identifier fields that rows cannot be merged by.
    pub fn note_on_identifier(&self) -> Option<String> {
        let cause = self.as_iceberg()?.implied_key(&self.definition)?.err()?;
        Some(format!(
            "rows are appended to {}, and not merged by its identifier fields: {cause}",
            self.definition.name
        ))
    }

    /// Returns the table as it was at `version`, which is a snapshot's id, a tag or a branch.
    pub fn at_version(&self, version: &str) -> Result<Self> {
        self.travelled(self.iceberg()?.at_version(version))
    }

    /// Returns the table as it was so many milliseconds after 1970.
    pub fn at_time(&self, millis: i64) -> Result<Self> {
        self.travelled(self.iceberg()?.at_time(millis))
    }

    fn travelled(&self, then: Result<IcebergTable>) -> Result<Self> {
        let then = then.map_err(|error| self.name_in(error))?;
        let loaded = then.into_loaded(&self.definition.name)?;
        Ok(Self::new(loaded, self.catalog.clone()))
    }
}
