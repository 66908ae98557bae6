//! The manifests that a process writes for its own data files, before any snapshot exists.
//!
//! Their entries have no snapshot id and no sequence numbers. They inherit those from the manifest
//! list that takes them in, so any later attempt can commit them as they are.

use bytes::Bytes;
use iceberg::spec::{PartitionSpec, Schema};
use serde::{Deserialize, Serialize};
use tideload_base::{Error, Result};
use tideload_formats::encode::FileMetrics;
use tideload_planner::{Table, TablePlan, Written, WrittenFile, WrittenManifest};
use tideload_routing::PartitionKey;
use tideload_stores::Stores;

use super::manifest::{
    FieldSummary, ManifestEntry, ManifestFile, ManifestHeader, PartitionColumn, Status, Tallies,
    Tally, write_entries,
};
use super::scan::{in_parallel, named_partition};
use super::stage::{describe_data_file, even_shares, new_manifest_path, sort_by_partition};
use super::summary::Counts;
use super::{IcebergTable, invalid};
use crate::table::Writer;

/// This stands for the id of a snapshot that does not exist yet. It is never written to a file.
const NO_SNAPSHOT: i64 = -1;

/// All that a process needs to write a table's manifests. A plan carries it as JSON.
#[derive(Serialize, Deserialize)]
struct ManifestPlan {
    directory: String,
    format_version: u8,
    /// The data files are written with this schema.
    schema: Schema,
    /// This schema has every source of the spec, which may name a column that has been dropped.
    spec_schema: Schema,
    spec: PartitionSpec,
    columns: Vec<PartitionColumn>,
    sort_order_id: Option<i32>,
}

/// What a commit needs to know of a manifest without reading it. Seals store it as JSON, so a field
/// may be added, and never renamed.
#[derive(Serialize, Deserialize)]
pub(super) struct Description {
    length: u64,
    spec_id: i32,
    files: u64,
    rows: u64,
    /// This is the size of the data files together.
    bytes: u64,
    partitions: Option<Vec<FieldSummary>>,
}

/// A manifest that is not in its store yet.
struct EncodedManifest {
    manifest: WrittenManifest,
    bytes: Bytes,
}

/// Durably writes the manifests of some finished files of one table. It needs no warehouse.
///
/// The result holds every file. Those that went into a manifest say so, and keep only their rows
/// and bytes of all their metrics. Delete files, staged rows and the files of a Hive table go into
/// none. If this fails, it leaves no manifest behind.
pub fn write_manifests(
    plan: &TablePlan,
    stores: &Stores,
    mut files: Vec<WrittenFile>,
) -> Result<Written> {
    let mut manifests = Vec::new();
    if let Some(json) = &plan.manifests
        && !plan.is_staging()
        && files.iter().any(needs_manifest)
    {
        let manifest_plan: ManifestPlan = serde_json::from_str(json).map_err(invalid)?;
        // An entry of version 1 must name its snapshot, so only the commit can write it.
        if manifest_plan.format_version < 2 {
            return Ok(Written { files, manifests });
        }
        manifests = manifest_plan.write(stores, &Writer::of_stem(&plan.stem), &files)?;
        for file in &mut files {
            if needs_manifest(file) {
                file.is_in_manifest = true;
                file.metrics = size_only(file.metrics.rows, file.metrics.bytes);
            }
        }
    }
    Ok(Written { files, manifests })
}

fn needs_manifest(file: &WrittenFile) -> bool {
    file.deletes_from.is_none() && !file.is_in_manifest
}

fn size_only(rows: u64, bytes: u64) -> FileMetrics {
    FileMetrics {
        rows,
        bytes,
        ..FileMetrics::default()
    }
}

/// Fails unless the manifests hold as many files as say that they are in one. Going on would lose
/// rows, or add rows that no one has counted.
pub(crate) fn check_manifests(
    files: &[&WrittenFile],
    manifests: &[&WrittenManifest],
) -> Result<()> {
    let expected = files.iter().filter(|file| file.is_in_manifest).count() as u64;
    let mut held = 0;
    for manifest in manifests {
        held += Description::of(manifest)?.files;
    }
    if held != expected {
        return Err(Error::internal(format_args!(
            "{expected} files should be in manifests, which hold {held}"
        )));
    }
    Ok(())
}

impl ManifestPlan {
    fn write(
        &self,
        stores: &Stores,
        writer: &Writer,
        files: &[WrittenFile],
    ) -> Result<Vec<WrittenManifest>> {
        let mut data: Vec<&WrittenFile> =
            files.iter().filter(|file| needs_manifest(file)).collect();
        sort_by_partition(&mut data);
        let mut manifests = Vec::new();
        let mut locations = Vec::new();
        let mut unwritten = Vec::new();
        for encoded in in_parallel(&even_shares(&data), |share| self.encode(writer, share))? {
            locations.push(encoded.manifest.location.clone());
            unwritten.push((encoded.manifest.location.clone(), encoded.bytes));
            manifests.push(encoded.manifest);
        }
        let store = stores.at(&self.directory)?;
        if let Err(error) = stores.write(unwritten) {
            if let Err(error) = store.delete(&locations, &self.directory) {
                tracing::warn!("manifests may be left for VACUUM: {error}");
            }
            return Err(error);
        }
        Ok(manifests)
    }

    /// Makes one manifest, of at least one file.
    fn encode(&self, writer: &Writer, files: &[&WrittenFile]) -> Result<EncodedManifest> {
        let mut entries = Vec::new();
        for file in files {
            entries.push(ManifestEntry {
                status: Status::Added,
                snapshot_id: None,
                sequence_number: None,
                file_sequence_number: None,
                file: describe_data_file(file, &self.schema, self.sort_order_id),
            });
        }
        let header = ManifestHeader {
            format_version: self.format_version,
            snapshot_id: NO_SNAPSHOT,
            schema: &self.spec_schema,
            spec: &self.spec,
            columns: self.columns.clone(),
            holds_deletes: false,
        };
        let location = new_manifest_path(&self.directory, writer);
        let (listed, bytes) = write_entries(location, &header, &entries)?;
        let description = Description {
            length: listed.length,
            spec_id: listed.spec_id,
            files: files.len() as u64,
            rows: files.iter().map(|file| file.metrics.rows).sum(),
            bytes: files.iter().map(|file| file.metrics.bytes).sum(),
            partitions: listed.partitions,
        };
        let manifest = WrittenManifest {
            table: files[0].table,
            location: listed.path,
            description: serde_json::to_string(&description).map_err(invalid)?,
        };
        Ok(EncodedManifest {
            manifest,
            bytes: bytes.into(),
        })
    }
}

impl Description {
    pub(super) fn of(manifest: &WrittenManifest) -> Result<Self> {
        serde_json::from_str(&manifest.description)
            .map_err(|error| invalid(error).at(&manifest.location))
    }

    /// Adds the manifest's files to the counts of a snapshot's summary.
    pub(super) fn count(&self, counts: &mut Counts) {
        counts.count_added_data(self.files, self.rows, self.bytes);
    }

    /// Returns what the manifest list of a snapshot says of the manifest at `location`.
    pub(super) fn into_listed(self, location: &str, snapshot_id: i64) -> ManifestFile {
        let added = Tally {
            files: self.files as i32,
            rows: self.rows as i64,
        };
        ManifestFile {
            path: location.to_owned(),
            length: self.length,
            spec_id: self.spec_id,
            holds_deletes: false,
            sequence_number: None,
            min_sequence_number: None,
            added_snapshot_id: snapshot_id,
            tallies: Some(Tallies {
                added,
                ..Tallies::default()
            }),
            partitions: self.partitions,
            is_encrypted: false,
            first_row_id: None,
        }
    }
}

impl IcebergTable {
    /// Returns the JSON that [`write_manifests`] finds in a plan.
    pub(super) fn manifest_plan(&self, definition: &Table) -> Result<String> {
        let spec_id = self.metadata.default_partition_spec_id();
        let header = self.manifest_header(NO_SNAPSHOT, spec_id, false)?;
        let plan = ManifestPlan {
            directory: self.metadata_directory(),
            format_version: header.format_version,
            schema: Schema::clone(&self.schema),
            spec_schema: header.schema.clone(),
            spec: header.spec.clone(),
            columns: header.columns,
            sort_order_id: self.sort_order_id(definition),
        };
        serde_json::to_string(&plan).map_err(invalid)
    }

    /// Reads the files of a manifest back, as [`write_manifests`] returned them.
    pub(crate) fn files_in_manifest(
        &self,
        definition: &Table,
        manifest: &WrittenManifest,
    ) -> Result<Vec<WrittenFile>> {
        let listed = Description::of(manifest)?.into_listed(&manifest.location, NO_SNAPSHOT);
        let mut files = Vec::new();
        for entry in self.all_entries(&listed)? {
            let file = entry.file;
            let mut partition = file.partition.0.to_vec();
            if definition.named_partitions().is_some() {
                partition.push(named_partition(&file.path));
            }
            files.push(WrittenFile {
                table: manifest.table,
                location: file.path,
                partition: PartitionKey(partition.into()),
                metrics: size_only(file.rows, file.bytes),
                deletes_from: None,
                vector: None,
                is_in_manifest: true,
            });
        }
        Ok(files)
    }
}
