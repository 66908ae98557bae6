//! Reads the manifests of a snapshot, and the live files in them.

use std::sync::Arc;
use std::thread::ScopedJoinHandle;

use iceberg::spec::{PartitionSpec, SchemaRef, Snapshot, Transform};
use tideload_base::{ColumnType, Error, FileVersion, Result};
use tideload_formats::Format;
use tideload_planner::NAMED_PARTITION_DIRECTORY;
use tideload_routing::{PartitionKey, Value};

use super::manifest::{
    ContentFile, ManifestEntry, ManifestFile, PartitionColumn, Status, Tallies, read_entries,
    read_list,
};
use super::{IcebergTable, invalid, schema};

/// A data file or a delete file that a snapshot holds.
pub(super) struct LiveFile {
    /// The file's entry in its manifest.
    pub entry: ManifestEntry,
    /// The partition spec of that manifest.
    pub spec_id: i32,
}

/// One partition of one spec.
#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Partition<'a> {
    pub spec_id: i32,
    pub key: &'a PartitionKey,
}

impl LiveFile {
    /// Copies an entry of a manifest, without the metrics that take most of its memory.
    pub(super) fn new(entry: &ManifestEntry, manifest: &ManifestFile) -> Self {
        Self {
            entry: ManifestEntry {
                file: entry.file.without_metrics(),
                ..*entry
            },
            spec_id: manifest.spec_id,
        }
    }

    /// Returns the partition that the file is in.
    pub(super) fn partition(&self) -> Partition<'_> {
        Partition {
            spec_id: self.spec_id,
            key: &self.entry.file.partition,
        }
    }
}

/// Applies `work` to the items on all cores, and keeps their order.
pub(super) fn in_parallel<T: Sync, U: Send>(
    items: &[T],
    work: impl Fn(&T) -> Result<U> + Sync,
) -> Result<Vec<U>> {
    if items.len() < 2 {
        return items.iter().map(work).collect();
    }
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let share = items.len().div_ceil(cores);
    let work = &work;
    std::thread::scope(|scope| {
        let mut threads = Vec::new();
        for chunk in items.chunks(share) {
            threads.push(scope.spawn(move || chunk.iter().map(work).collect::<Vec<_>>()));
        }
        join_in_order(threads)
    })
}

/// Gathers the results of the threads, up to the first error. A thread's panic goes on in this one.
fn join_in_order<U>(threads: Vec<ScopedJoinHandle<'_, Vec<Result<U>>>>) -> Result<Vec<U>> {
    let mut outputs = Vec::new();
    for thread in threads {
        let results = match thread.join() {
            Ok(results) => results,
            Err(panic) => std::panic::resume_unwind(panic),
        };
        for result in results {
            outputs.push(result?);
        }
    }
    Ok(outputs)
}

fn unreadable(what: &str, path: &str) -> Error {
    Error::statement(format_args!("Tideload cannot read {what}, such as {path}"))
}

/// Returns what a store needs to open the file. An encrypted file is refused.
pub(super) fn version(file: &ContentFile) -> Result<FileVersion> {
    if let Some(key) = &file.key_metadata
        && !key.is_empty()
    {
        return Err(unreadable("encrypted files", &file.path));
    }
    Ok(FileVersion {
        location: file.path.clone(),
        size: file.bytes,
        version: String::new(),
    })
}

/// Returns the format of a file. A format that we cannot read is refused.
pub(super) fn format_of(file: &ContentFile) -> Result<Format> {
    match file.format.as_str() {
        "PARQUET" => Ok(Format::Parquet),
        "ORC" => Ok(Format::Orc),
        other => Err(unreadable(&format!("a table's {other} files"), &file.path)),
    }
}

/// A named partition is the last part of a file's key, and only its directory tells it.
pub(super) fn named_partition(path: &str) -> Value {
    let Some((_, rest)) = path.rsplit_once(NAMED_PARTITION_DIRECTORY) else {
        return Value::Null;
    };
    let name = rest.split('/').next().unwrap_or(rest);
    Value::Bytes(name.into())
}

impl IcebergTable {
    /// Yields the schema that a scan sees, and then all schemas from the newest to the oldest.
    pub(super) fn schemas_newest_first(&self) -> impl Iterator<Item = &SchemaRef> {
        let mut others: Vec<&SchemaRef> = self.metadata.schemas_iter().collect();
        others.sort_by_key(|schema| std::cmp::Reverse(schema.schema_id()));
        std::iter::once(&self.schema).chain(others)
    }

    /// Returns the partition spec with this id.
    pub(super) fn spec(&self, spec_id: i32) -> Result<&PartitionSpec> {
        match self.metadata.partition_spec_by_id(spec_id) {
            Some(spec) => Ok(spec),
            None => Err(invalid(format_args!(
                "the table has no partition spec {spec_id}"
            ))),
        }
    }

    /// Returns the fields of a partition spec, with their types. A field whose source has been
    /// dropped keeps the type that the source last had.
    pub(super) fn partition_columns(&self, spec_id: i32) -> Result<Vec<PartitionColumn>> {
        let mut columns = Vec::new();
        for field in self.spec(spec_id)?.fields() {
            let source = self
                .schemas_newest_first()
                .find_map(|schema| schema.field_by_id(field.source_id));
            let kind = match (field.transform, source) {
                (
                    Transform::Bucket(_) | Transform::Year | Transform::Month | Transform::Hour,
                    _,
                ) => ColumnType::Int,
                (Transform::Day, _) => ColumnType::Date,
                (Transform::Unknown, _) | (_, None) => ColumnType::String,
                (_, Some(source)) => schema::column_type(&source.field_type)?,
            };
            let identity_of = if field.transform == Transform::Identity {
                Some(field.source_id)
            } else {
                None
            };
            columns.push(PartitionColumn {
                id: field.field_id,
                name: field.name.clone(),
                kind,
                identity_of,
            });
        }
        Ok(columns)
    }

    /// Returns the manifests of a snapshot, each with its tallies. Without a snapshot there are
    /// none.
    pub(super) fn manifests(&self, snapshot: Option<&Arc<Snapshot>>) -> Result<Vec<ManifestFile>> {
        let Some(snapshot) = snapshot else {
            return Ok(Vec::new());
        };
        let location = snapshot.manifest_list();
        let mut manifests =
            read_list(&self.read_file(location)?).map_err(|error| error.at(location))?;
        for manifest in &mut manifests {
            if manifest.tallies.is_none() {
                manifest.tallies = Some(Tallies::of(&self.all_entries(manifest)?));
            }
        }
        Ok(manifests)
    }

    /// Reads the entries of a manifest, including those of the files that its snapshot removed.
    pub(super) fn all_entries(&self, manifest: &ManifestFile) -> Result<Vec<ManifestEntry>> {
        if manifest.is_encrypted {
            return Err(unreadable("encrypted files", &manifest.path));
        }
        let columns = self.partition_columns(manifest.spec_id)?;
        read_entries(&self.read_file(&manifest.path)?, manifest, &columns)
            .map_err(|error| error.at(&manifest.path))
    }

    /// Reads the entries of a manifest whose files are still in the table.
    pub(super) fn live_entries(&self, manifest: &ManifestFile) -> Result<Vec<ManifestEntry>> {
        let mut entries = self.all_entries(manifest)?;
        entries.retain(|entry| entry.status != Status::Deleted);
        Ok(entries)
    }

    /// Returns the data files and delete files that a scan sees, oldest first and without the
    /// metrics of their columns.
    pub(super) fn live_files(&self) -> Result<Vec<LiveFile>> {
        let read = |manifest: &ManifestFile| {
            let entries = self.live_entries(manifest)?;
            let files = entries.iter().map(|entry| LiveFile::new(entry, manifest));
            Ok(files.collect::<Vec<_>>())
        };
        let by_manifest = in_parallel(&self.live_manifests()?, read)?;
        let mut files: Vec<LiveFile> = by_manifest.into_iter().flatten().collect();
        files.sort_by_key(|file| file.entry.sequence_number);
        Ok(files)
    }

    /// The names of the files that the table holds now, both data and deletes.
    pub(crate) fn live_locations(&self) -> Result<Vec<String>> {
        let mut locations = Vec::new();
        for manifest in self.live_manifests()?.iter() {
            let entries = self.cached_entries(manifest)?;
            locations.extend(entries.iter().map(|entry| entry.file.path.clone()));
        }
        Ok(locations)
    }
}
