//! Iceberg tables. The iceberg crate parses and prints metadata; planning scans and committing are ours, since its
//! transactions can only append, and to one table at a time.

mod commit;
mod inspect;
mod metrics;
mod scan;
mod schema;
mod travel;

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use iceberg::spec::{FormatVersion, SchemaRef, SnapshotRef, TableMetadata, TableMetadataBuilder};
use tideload_formats::encode::{FileFormat, WriteSpec};
use tideload_formats::{Error, ErrorKind, Field, Result};
use tideload_planner::bind::WriteOptions;
use tideload_planner::{Table, TablePlan};
use uuid::Uuid;

pub(crate) use self::commit::{Commit, LABEL_KEY, Provisional, STATEMENT_KEY, Signature, Staged};
pub(crate) use self::schema::to_iceberg;
use crate::store::Stores;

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
    Error::new(ErrorKind::Storage, format_args!("invalid Iceberg metadata: {error}"))
}

impl IcebergTable {
    pub(crate) fn new(pointer: String, metadata: TableMetadata, stores: Arc<Stores>) -> Self {
        let (snapshot, schema) = (metadata.current_snapshot().cloned(), metadata.current_schema().clone());
        Self { pointer, metadata: Arc::new(metadata), stores, snapshot, schema }
    }

    pub(crate) fn read(pointer: String, stores: Arc<Stores>) -> Result<Self> {
        let bytes = stores.at(&pointer)?.read(&pointer)?;
        let metadata = match pointer.ends_with(".gz.metadata.json") || pointer.ends_with(".json.gz") {
            true => serde_json::from_reader(flate2::read::GzDecoder::new(&bytes[..])),
            false => serde_json::from_slice(&bytes),
        };
        Ok(Self::new(pointer.clone(), metadata.map_err(|error| invalid(error).at(pointer))?, stores))
    }

    /// Writes the first metadata file.
    pub(crate) fn create(table: &Table, location: &str, stores: Arc<Stores>) -> Result<Self> {
        let (schema, spec, order, properties) = to_iceberg(table)?;
        let built = TableMetadataBuilder::new(schema, spec, order, location.into(), FormatVersion::V2, properties)
            .and_then(TableMetadataBuilder::build)
            .map_err(|error| Error::statement(error.message()))?;
        let (pointer, bytes) = metadata_file(&built.metadata, 0, Uuid::new_v4())?;
        stores.write(vec![(pointer.clone(), bytes)])?;
        Ok(Self::new(pointer, built.metadata, stores))
    }

    fn read_file(&self, location: &str) -> Result<Bytes> {
        self.stores.at(location)?.read(location)
    }

    pub(crate) fn fields(&self) -> Vec<Field> {
        let field = |field: &iceberg::spec::NestedFieldRef| {
            let initial = field.initial_default.clone().and_then(|value| value.try_into_json(&field.field_type).ok());
            let default = initial.map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned));
            Field { name: field.name.clone(), id: Some(field.id), optional: true, default }
        };
        self.schema.as_struct().fields().iter().map(field).collect()
    }

    pub(crate) fn plan(&self, table: &Table) -> Result<TablePlan> {
        let (metadata, name) = (&self.metadata, &table.name);
        if metadata.format_version() != FormatVersion::V2 {
            return Err(Error::statement(format_args!(
                "table {name} has Iceberg format {}, and only v2 can be written",
                metadata.format_version()
            )));
        }
        let spec = metadata.default_partition_spec();
        let partitioning = schema::partitioning(spec, metadata.current_schema());
        partitioning.map_err(|error| error.at(format_args!("table {name} cannot be written")))?;
        if let Some(doris) = table.keyed() {
            check_keyed(table, doris)
                .map_err(|error| error.at(format_args!("another engine has changed table {name}")))?;
        }
        let options = WriteOptions::take(&mut table.properties.clone())?;
        let schema = iceberg::arrow::schema_to_arrow_schema(metadata.current_schema()).map_err(invalid)?;
        Ok(TablePlan {
            table: table.clone(),
            stem: String::new(),
            data_location: directory(metadata, "data"),
            store: self.stores.properties().clone(),
            partition_names: spec.fields().iter().map(|field| field.name.clone()).collect(),
            write: WriteSpec {
                schema: schema.into(),
                codec: options.codec,
                allows_delta: options.allows_delta,
                format: FileFormat::Parquet,
            },
            row_group_rows: options.row_group_rows,
            target_file_bytes: options.target_file_bytes,
            fields: self.fields(),
            existing: Vec::new(),
        })
    }

    /// Every file that a snapshot or the metadata log names.
    pub(crate) fn all_files(&self) -> Result<BTreeSet<String>> {
        let mut files: BTreeSet<String> =
            self.metadata.metadata_log().iter().map(|old| old.metadata_file.clone()).collect();
        files.insert(self.pointer.clone());
        for snapshot in self.metadata.snapshots() {
            files.insert(snapshot.manifest_list().to_owned());
            for manifest in self.manifests(Some(snapshot))? {
                if files.insert(manifest.manifest_path.clone()) {
                    files.extend(self.entries(&manifest)?.iter().map(|entry| entry.file_path().to_owned()));
                }
            }
        }
        Ok(files)
    }

    pub(crate) fn directories(&self) -> [String; 2] {
        ["data", "metadata"].map(|of| directory(&self.metadata, of))
    }

    /// Files outside the table's own directories were added by someone who still owns them.
    pub(crate) fn delete_files(&self) -> Result<()> {
        let roots = [
            self.metadata.location().to_owned(),
            directory(&self.metadata, "data"),
            directory(&self.metadata, "metadata"),
        ];
        let mut files = self.all_files()?;
        for root in roots {
            let below: Vec<String> = files.extract_if(.., |file| file.starts_with(&format!("{root}/"))).collect();
            self.stores.at(&root)?.delete(&below, &root)?;
        }
        Ok(())
    }
}

fn check_keyed(table: &Table, doris: &tideload_planner::Doris) -> Result<()> {
    doris.keys.iter().chain(&doris.sequence).try_for_each(|name| table.require(name).map(drop))?;
    let fields = table.partitioning.iter().filter(|field| field.transform != tideload_routing::Transform::Void);
    match fields.map(|field| &table.columns[field.column].name).find(|name| !doris.keys.contains(name)) {
        Some(name) => Err(Error::statement(format_args!("it is partitioned by {name}, which is not part of its key"))),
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
    let location = format!("{}/{version:05}-{}.metadata.json", directory(metadata, "metadata"), id);
    Ok((location, serde_json::to_vec(metadata).map_err(invalid)?.into()))
}
