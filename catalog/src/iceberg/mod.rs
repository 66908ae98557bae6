//! Iceberg tables. The iceberg crate parses and prints table metadata. Manifests, scans and commits
//! are ours: its manifests lose partition values whose names or types have changed, and its
//! transactions can only append.

mod cache;
mod commit;
mod count;
mod deletes;
mod existing;
mod expire;
mod fields;
mod format;
mod history;
mod inspect;
mod json;
mod manifest;
mod merge;
mod metrics;
mod prune;
mod publish;
mod records;
mod relocate;
mod scan;
mod schema;
mod select;
mod stage;
mod summary;
mod travel;
mod undo;
mod written;

use std::any::Any;
use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use iceberg::spec::{SchemaRef, SnapshotRef, TableMetadata, TableMetadataBuilder};
use tideload_base::{Error, ErrorKind, Properties, Result, TableName};
use tideload_planner::Table;
use tideload_planner::bind::HistoryOptions;
use tideload_stores::Stores;
use uuid::Uuid;

use self::cache::ManifestCache;
pub(crate) use self::commit::{Commit, LABEL_KEY, STATEMENT_KEY};
pub use self::existing::ExistingFiles;
pub(crate) use self::json::parse_metadata;
pub(crate) use self::publish::IcebergChange;
pub(crate) use self::records::IcebergRecords;
pub(crate) use self::schema::{NewTable, format_version, to_iceberg};
pub use self::undo::Undoing;
pub(crate) use self::written::check_manifests;
pub use self::written::write_manifests;
use crate::table::{LoadedTable, TableFormat, file_name};

/// An Iceberg table, as one metadata file describes it.
#[derive(Clone)]
pub(crate) struct IcebergTable {
    /// The location of the metadata file.
    pub pointer: String,
    pub metadata: Arc<TableMetadata>,
    pub stores: Arc<Stores>,
    /// A scan sees this snapshot and this schema. They are the current ones, unless it travels in
    /// time, or a load is to add columns in its commit.
    snapshot: Option<SnapshotRef>,
    schema: SchemaRef,
    /// This holds what has been read of that snapshot.
    cache: Arc<ManifestCache>,
}

/// Returns the error for metadata that breaks the specification.
pub(crate) fn invalid(error: impl std::fmt::Display) -> Error {
    Error::new(
        ErrorKind::Storage,
        format_args!("invalid Iceberg metadata: {error}"),
    )
}

impl IcebergTable {
    pub(crate) fn new(pointer: String, metadata: TableMetadata, stores: Arc<Stores>) -> Self {
        let snapshot = metadata.current_snapshot().cloned();
        let schema = metadata.current_schema().clone();
        Self {
            pointer,
            metadata: Arc::new(metadata),
            stores,
            snapshot,
            schema,
            cache: Arc::default(),
        }
    }

    /// Returns the Iceberg table that `table` is, unless it has another format.
    pub(crate) fn of(table: &dyn TableFormat) -> Option<&Self> {
        let table: &dyn Any = table;
        table.downcast_ref()
    }

    /// Makes this the answer to a lookup of `name`.
    pub(crate) fn into_loaded(self, name: &TableName) -> Result<LoadedTable> {
        Ok(LoadedTable {
            definition: self.definition(name)?,
            format: Arc::new(self),
            is_borrowed: false,
        })
    }

    /// Reads the metadata file at `pointer`.
    pub(crate) fn read(pointer: String, stores: Arc<Stores>) -> Result<Self> {
        let metadata =
            parse_metadata(json::read(&pointer, &stores)?).map_err(|error| error.at(&pointer))?;
        Ok(Self::new(pointer, metadata, stores))
    }

    /// Reads the metadata file that `pointer` finds in a catalog, if it finds one.
    pub(crate) fn read_current(
        pointer: impl Fn() -> Result<Option<String>>,
        stores: &Arc<Stores>,
    ) -> Result<Option<Self>> {
        let mut found = pointer()?;
        while let Some(location) = found {
            let error = match Self::read(location.clone(), stores.clone()) {
                Ok(table) => return Ok(Some(table)),
                Err(error) => error,
            };
            // Later commits may have deleted the file since the catalog was asked.
            found = pointer()?;
            if found.as_ref() == Some(&location) {
                return Err(error);
            }
        }
        Ok(None)
    }

    /// Returns what the table's properties ask of a commit.
    fn history_options(&self) -> Result<HistoryOptions> {
        let properties = self.metadata.properties().clone();
        let mut options = HistoryOptions::take(&mut Properties(properties.into_iter().collect()))?;
        if !self.owns_its_files() {
            options.deletes_old_metadata = false;
            options.expires_on_commit = false;
        }
        Ok(options)
    }

    /// Writes the first metadata file.
    pub(crate) fn create(table: &Table, location: &str, stores: Arc<Stores>) -> Result<Self> {
        let NewTable {
            schema,
            spec,
            order,
            properties,
        } = to_iceberg(table)?;
        let built = TableMetadataBuilder::new(
            schema,
            spec,
            order,
            location.into(),
            format_version(table),
            properties,
        )
        .and_then(TableMetadataBuilder::build)
        .map_err(|error| Error::statement(error.message()))?;
        let (pointer, bytes) = metadata_file(&built.metadata, 0, Uuid::new_v4())?;
        stores.write(vec![(pointer.clone(), bytes)])?;
        Ok(Self::new(pointer, built.metadata, stores))
    }

    fn read_file(&self, location: &str) -> Result<Bytes> {
        self.stores.at(location)?.read(location)
    }

    pub(crate) fn format_version(&self) -> u8 {
        self.metadata.format_version() as u8
    }

    /// Returns the number that starts the name of the next metadata file.
    fn next_version(&self) -> u64 {
        let digits = file_name(&self.pointer)
            .split('-')
            .next()
            .unwrap_or_default();
        match digits.parse::<u64>() {
            Ok(version) => version + 1,
            Err(_) => 0,
        }
    }

    /// Returns every file that a snapshot or the metadata names. `on_error` decides about a
    /// manifest or a list that cannot be read.
    fn all_files(&self, on_error: impl Fn(Error) -> Result<()>) -> Result<BTreeSet<String>> {
        let metadata = &self.metadata;
        let mut files = BTreeSet::from([self.pointer.clone()]);
        for old in metadata.metadata_log() {
            files.insert(old.metadata_file.clone());
        }
        match self.ledgers().and_then(|ledgers| ledgers.locations()) {
            Ok(segments) => files.extend(segments),
            Err(error) => on_error(error)?,
        }
        for file in metadata.statistics_iter() {
            files.insert(file.statistics_path.clone());
        }
        for file in metadata.partition_statistics_iter() {
            files.insert(file.statistics_path.clone());
        }
        for snapshot in metadata.snapshots() {
            files.insert(snapshot.manifest_list().to_owned());
            let manifests = match self.manifests(Some(snapshot)) {
                Ok(manifests) => manifests,
                Err(error) => {
                    on_error(error)?;
                    continue;
                }
            };
            for manifest in manifests {
                if !files.insert(manifest.path.clone()) {
                    continue;
                }
                match self.live_entries(&manifest) {
                    Ok(entries) => files.extend(entries.into_iter().map(|entry| entry.file.path)),
                    Err(error) => on_error(error)?,
                }
            }
        }
        Ok(files)
    }

    /// Returns the directory that manifests and metadata files are written to.
    fn metadata_directory(&self) -> String {
        directory(&self.metadata, "metadata")
    }

    /// Returns the directories whose files are the table's own.
    fn roots(&self) -> Vec<String> {
        vec![
            self.metadata.location().trim_end_matches('/').to_owned(),
            self.data_directory(),
            self.metadata_directory(),
        ]
    }
}

/// Returns the directory of a table's files of one kind, which is `data` or `metadata`.
fn directory(metadata: &TableMetadata, kind: &str) -> String {
    match metadata.properties().get(&format!("write.{kind}.path")) {
        Some(path) => path.trim_end_matches('/').to_owned(),
        None => format!("{}/{kind}", metadata.location().trim_end_matches('/')),
    }
}

/// Returns the location and the bytes of a new metadata file.
fn metadata_file(metadata: &TableMetadata, version: u64, id: Uuid) -> Result<(String, Bytes)> {
    let directory = directory(metadata, "metadata");
    let location = format!("{directory}/{version:05}-{id}.metadata.json");
    let bytes = serde_json::to_vec(metadata).map_err(invalid)?;
    Ok((location, bytes.into()))
}
