//! Iceberg tables. The iceberg crate parses and prints table metadata. Manifests, scans and commits are ours: its
//! manifests lose partition values whose names or types have changed, and its transactions can only append.

mod commit;
mod deletes;
mod expire;
mod fields;
mod inspect;
mod json;
mod manifest;
mod metrics;
mod relocate;
mod scan;
mod schema;
mod stage;
mod summary;
mod travel;

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use iceberg::spec::{SchemaRef, SnapshotRef, TableMetadata, TableMetadataBuilder};
use tideload_base::{Error, ErrorKind, Result};
use tideload_formats::encode::{FileFormat, WriteSpec};
use tideload_planner::bind::WriteOptions;
use tideload_planner::{Table, TablePlan};
use tideload_stores::Stores;
use uuid::Uuid;

pub(crate) use self::commit::{Commit, LABEL_KEY, STATEMENT_KEY};
pub(crate) use self::json::parse_metadata;
pub(crate) use self::schema::{format_version, to_iceberg};
pub(crate) use self::stage::{Signature, Staged};

#[derive(Clone)]
pub(crate) struct IcebergTable {
    /// The location of the metadata file.
    pub pointer: String,
    pub metadata: Arc<TableMetadata>,
    pub stores: Arc<Stores>,
    /// What a scan sees: the current ones, unless it travels in time.
    snapshot: Option<SnapshotRef>,
    schema: SchemaRef,
}

pub(crate) fn invalid(error: impl std::fmt::Display) -> Error {
    Error::new(
        ErrorKind::Storage,
        format_args!("invalid Iceberg metadata: {error}"),
    )
}

impl IcebergTable {
    pub(crate) fn new(pointer: String, metadata: TableMetadata, stores: Arc<Stores>) -> Self {
        let (snapshot, schema) = (
            metadata.current_snapshot().cloned(),
            metadata.current_schema().clone(),
        );
        Self {
            pointer,
            metadata: Arc::new(metadata),
            stores,
            snapshot,
            schema,
        }
    }

    pub(crate) fn read(pointer: String, stores: Arc<Stores>) -> Result<Self> {
        let metadata =
            parse_metadata(json::read(&pointer, &stores)?).map_err(|error| error.at(&pointer))?;
        Ok(Self::new(pointer, metadata, stores))
    }

    /// Writes the first metadata file.
    pub(crate) fn create(table: &Table, location: &str, stores: Arc<Stores>) -> Result<Self> {
        let (schema, spec, order, properties) = to_iceberg(table)?;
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

    /// The number that starts the name of the next metadata file.
    fn next_version(&self) -> u64 {
        let version = self
            .pointer
            .rsplit('/')
            .next()
            .and_then(|name| name.split('-').next()?.parse::<u64>().ok());
        version.map_or(0, |version| version + 1)
    }

    pub(crate) fn plan(&self, table: &Table) -> Result<TablePlan> {
        let metadata = &self.metadata;
        let name = &table.name;
        if self.format_version() < 2 {
            return Err(Error::statement(format_args!(
                "table {name} has Iceberg format v1, and only v2 and v3 can be written"
            )));
        }
        for field in self.schema.as_struct().fields() {
            if field.write_default.is_some() && schema::write_default(field).is_none() {
                return Err(Error::statement(format_args!(
                    "table {name} cannot be written: the default of column {} is nested, or is bytes that are no text",
                    field.name
                )));
            }
        }
        let spec = metadata.default_partition_spec();
        let partitioning = schema::partitioning(spec, metadata.current_schema());
        partitioning.map_err(|error| error.at(format_args!("table {name} cannot be written")))?;
        if let Some(doris) = table.keyed() {
            check_keyed(table, doris).map_err(|error| {
                error.at(format_args!("another engine has changed table {name}"))
            })?;
        }
        let options = WriteOptions::take(&mut table.properties.clone())?;
        let schema =
            iceberg::arrow::schema_to_arrow_schema(metadata.current_schema()).map_err(invalid)?;
        Ok(TablePlan {
            table: table.clone(),
            stem: String::new(),
            data_location: directory(metadata, "data"),
            store: self.stores.properties().clone(),
            partition_names: spec
                .fields()
                .iter()
                .map(|field| field.name.clone())
                .collect(),
            write: WriteSpec {
                schema: schema.into(),
                codec: options.codec,
                allows_delta: options.allows_delta,
                format: FileFormat::Parquet,
                uuid_fields: self.uuid_fields(),
            },
            row_group_rows: options.row_group_rows,
            target_file_bytes: options.target_file_bytes,
            fields: self.fields()?,
            existing: Vec::new(),
            writes_vectors: self.format_version() >= 3,
        })
    }

    /// Every file that a snapshot or the metadata names. `on_error` decides about a manifest or a list that cannot be read.
    pub(crate) fn all_files(
        &self,
        on_error: impl Fn(Error) -> Result<()>,
    ) -> Result<BTreeSet<String>> {
        let metadata = &self.metadata;
        let mut files = BTreeSet::from([self.pointer.clone()]);
        files.extend(
            metadata
                .metadata_log()
                .iter()
                .map(|old| old.metadata_file.clone()),
        );
        files.extend(
            metadata
                .statistics_iter()
                .map(|file| file.statistics_path.clone()),
        );
        files.extend(
            metadata
                .partition_statistics_iter()
                .map(|file| file.statistics_path.clone()),
        );
        for snapshot in metadata.snapshots() {
            files.insert(snapshot.manifest_list().to_owned());
            let manifests = self
                .manifests(Some(snapshot))
                .or_else(|error| on_error(error).map(|()| Vec::new()))?;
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

    /// Where its data files and its metadata files are written.
    pub(crate) fn directories(&self) -> [String; 2] {
        ["data", "metadata"].map(|of| directory(&self.metadata, of))
    }

    /// The directories whose files are the table's own.
    pub(crate) fn roots(&self) -> [String; 3] {
        let [data, metadata] = self.directories();
        [
            self.metadata.location().trim_end_matches('/').to_owned(),
            data,
            metadata,
        ]
    }

    /// Deletes a table that [`Self::create`] made, and that no catalog took.
    pub(crate) fn discard_new(&self) -> Result<()> {
        self.stores.at(&self.pointer)?.delete(
            std::slice::from_ref(&self.pointer),
            self.metadata.location(),
        )
    }
}

fn check_keyed(table: &Table, doris: &tideload_planner::Doris) -> Result<()> {
    doris
        .keys
        .iter()
        .chain(&doris.sequence)
        .try_for_each(|name| table.require(name).map(drop))?;
    let fields = table
        .partitioning
        .iter()
        .filter(|field| field.transform != tideload_routing::Transform::Void);
    match fields
        .map(|field| &table.columns[field.column].name)
        .find(|name| !doris.keys.contains(name))
    {
        Some(name) => Err(Error::statement(format_args!(
            "it is partitioned by {name}, which is not part of its key"
        ))),
        None => Ok(()),
    }
}

/// Of `data` or `metadata` files.
fn directory(metadata: &TableMetadata, of: &str) -> String {
    let given = metadata.properties().get(&format!("write.{of}.path"));
    given.map_or_else(
        || format!("{}/{of}", metadata.location().trim_end_matches('/')),
        |path| path.trim_end_matches('/').into(),
    )
}

fn metadata_file(metadata: &TableMetadata, version: u64, id: Uuid) -> Result<(String, Bytes)> {
    let location = format!(
        "{}/{version:05}-{}.metadata.json",
        directory(metadata, "metadata"),
        id
    );
    Ok((
        location,
        serde_json::to_vec(metadata).map_err(invalid)?.into(),
    ))
}
