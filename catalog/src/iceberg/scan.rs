//! Finds the live files of a snapshot.

use std::collections::HashMap;
use std::sync::Arc;

use iceberg::spec::{PartitionSpec, SchemaRef, Snapshot, Transform};
use tideload_base::{ColumnType, Error, FileVersion, Result};
use tideload_formats::Format;
use tideload_formats::table::{Constant, Entry, Lineage, single_value};
use tideload_planner::{NAMED_PARTITION_DIRECTORY, Table};
use tideload_routing::{PartitionField, PartitionKey, Value};

use super::deletes::DeleteIndex;
use super::manifest::{
    Content, ContentFile, ManifestEntry, ManifestFile, PartitionColumn, Status, Tallies,
    read_entries, read_list, value_bytes,
};
use super::{IcebergTable, invalid, schema};
use crate::{Bounds, TableFile};

pub(super) struct LiveFile {
    pub entry: ManifestEntry,
    pub spec_id: i32,
}

/// Applies `work` to the items on all cores, and keeps their order.
pub(super) fn in_parallel<T: Sync, U: Send>(
    items: &[T],
    work: impl Fn(&T) -> Result<U> + Sync,
) -> Result<Vec<U>> {
    if items.len() < 2 {
        return items.iter().map(work).collect();
    }
    let share = items
        .len()
        .div_ceil(std::thread::available_parallelism().map_or(1, usize::from));
    std::thread::scope(|scope| {
        let work = &work;
        let threads = items
            .chunks(share)
            .map(|items| scope.spawn(move || items.iter().map(work).collect::<Vec<_>>()));
        let threads: Vec<_> = threads.collect();
        threads
            .into_iter()
            .flat_map(|thread| {
                thread
                    .join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            })
            .collect()
    })
}

fn unreadable(what: &str, path: &str) -> Error {
    Error::statement(format_args!("Tideload cannot read {what}, such as {path}"))
}

pub(super) fn version(file: &ContentFile) -> Result<FileVersion> {
    if file
        .key_metadata
        .as_ref()
        .is_some_and(|key| !key.is_empty())
    {
        return Err(unreadable("encrypted files", &file.path));
    }
    Ok(FileVersion {
        location: file.path.clone(),
        size: file.bytes,
        version: String::new(),
    })
}

pub(super) fn format_of(file: &ContentFile) -> Result<Format> {
    match file.format.as_str() {
        "PARQUET" => Ok(Format::Parquet),
        "ORC" => Ok(Format::Orc),
        other => Err(unreadable(&format!("a table's {other} files"), &file.path)),
    }
}

/// What the files of one partition spec share.
struct Layout {
    columns: Vec<PartitionColumn>,
    /// `None` if a field has no meaning today.
    fields: Option<Arc<[PartitionField]>>,
}

fn constants(file: &ContentFile, layout: &Layout) -> Vec<Constant> {
    let mut constants = Vec::new();
    for (column, value) in layout.columns.iter().zip(file.partition.0.iter()) {
        if let Some(field_id) = column.identity_of {
            constants.push(Constant {
                field_id,
                value: value_bytes(value, &column.kind),
            });
        }
    }
    constants
}

/// A named partition is the last part of a file's key, and only its directory tells it.
fn named_partition(path: &str) -> Value {
    let name = path
        .rsplit_once(NAMED_PARTITION_DIRECTORY)
        .and_then(|(_, rest)| rest.split('/').next());
    name.map_or(Value::Null, |name| Value::Bytes(name.into()))
}

impl IcebergTable {
    /// The schema that a scan sees, and then every other.
    pub(super) fn schemas_newest_first(&self) -> impl Iterator<Item = &SchemaRef> {
        let mut others: Vec<&SchemaRef> = self.metadata.schemas_iter().collect();
        others.sort_by_key(|schema| std::cmp::Reverse(schema.schema_id()));
        [&self.schema].into_iter().chain(others)
    }

    pub(super) fn spec(&self, spec_id: i32) -> Result<&PartitionSpec> {
        let spec = self.metadata.partition_spec_by_id(spec_id);
        spec.map(|spec| &**spec)
            .ok_or_else(|| invalid(format_args!("the table has no partition spec {spec_id}")))
    }

    /// A field whose source has been dropped keeps the type that the source last had.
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
            let identity_of = (field.transform == Transform::Identity).then_some(field.source_id);
            columns.push(PartitionColumn {
                id: field.field_id,
                name: field.name.clone(),
                kind,
                identity_of,
            });
        }
        Ok(columns)
    }

    pub(super) fn manifests(&self, snapshot: Option<&Arc<Snapshot>>) -> Result<Vec<ManifestFile>> {
        let Some(location) = snapshot.map(|snapshot| snapshot.manifest_list()) else {
            return Ok(Vec::new());
        };
        let mut manifests =
            read_list(&self.read_file(location)?).map_err(|error| error.at(location))?;
        for manifest in manifests
            .iter_mut()
            .filter(|manifest| manifest.tallies.is_none())
        {
            manifest.tallies = Some(Tallies::of(&self.all_entries(manifest)?));
        }
        Ok(manifests)
    }

    /// With those of the files that the manifest's snapshot removed.
    pub(super) fn all_entries(&self, manifest: &ManifestFile) -> Result<Vec<ManifestEntry>> {
        if manifest.is_encrypted {
            return Err(unreadable("encrypted files", &manifest.path));
        }
        let columns = self.partition_columns(manifest.spec_id)?;
        read_entries(&self.read_file(&manifest.path)?, manifest, &columns)
            .map_err(|error| error.at(&manifest.path))
    }

    pub(super) fn live_entries(&self, manifest: &ManifestFile) -> Result<Vec<ManifestEntry>> {
        let mut entries = self.all_entries(manifest)?;
        entries.retain(|entry| entry.status != Status::Deleted);
        Ok(entries)
    }

    /// Data and delete files, oldest first.
    pub(super) fn live_files(&self) -> Result<Vec<LiveFile>> {
        let manifests = self.manifests(self.snapshot.as_ref())?;
        let mut files = Vec::new();
        for (manifest, entries) in manifests.iter().zip(in_parallel(&manifests, |manifest| {
            self.live_entries(manifest)
        })?) {
            files.extend(entries.into_iter().map(|entry| LiveFile {
                entry,
                spec_id: manifest.spec_id,
            }));
        }
        files.sort_by_key(|file| file.entry.sequence_number);
        Ok(files)
    }

    /// The names of the files that the table holds now, both data and deletes.
    pub(crate) fn live_locations(&self) -> Result<Vec<String>> {
        Ok(self
            .live_files()?
            .into_iter()
            .map(|file| file.entry.file.path)
            .collect())
    }

    fn bounds(&self, file: &ContentFile, column: usize) -> Option<Bounds> {
        let field = self.schema.as_struct().fields().get(column)?;
        let kind = schema::column_type(&field.field_type).ok()?;
        let (lower, upper) = file.bounds(field.id)?;
        single_value(lower, &kind).zip(single_value(upper, &kind))
    }

    pub(crate) fn files(&self, table: &Table, bounded: &[usize]) -> Result<Vec<TableFile>> {
        let live = self.live_files()?;
        let index = DeleteIndex::new(self, &live)?;
        let mut layouts = HashMap::new();
        for spec in self.metadata.partition_specs_iter() {
            let fields = schema::partitioning(spec, &self.schema).ok().map(Arc::from);
            layouts.insert(
                spec.spec_id(),
                Layout {
                    columns: self.partition_columns(spec.spec_id())?,
                    fields,
                },
            );
        }
        let mut files = Vec::new();
        for data in live
            .iter()
            .filter(|file| file.entry.file.content == Content::Data)
        {
            let file = &data.entry.file;
            let layout = &layouts[&data.spec_id];
            let mut bounds = vec![None; table.columns.len()];
            for column in bounded {
                bounds[*column] = self.bounds(file, *column);
            }
            let deletes = index.of(data)?;
            let sequence_number = data.entry.sequence_number.unwrap_or_default();
            let entry = Entry {
                keys: index.keys(&deletes),
                deletes,
                constants: constants(file, layout),
                lineage: file.first_row_id.map(|first_row_id| Lineage {
                    first_row_id,
                    sequence_number,
                }),
            };
            let name = table
                .named_partitions()
                .map(|_| named_partition(&file.path));
            files.push(TableFile {
                file: version(file)?,
                format: format_of(file)?,
                rows: file.rows,
                is_current: layout.fields.as_deref() == Some(&table.partitioning)
                    && name != Some(Value::Null),
                partitioning: layout.fields.clone(),
                partition: PartitionKey(file.partition.0.iter().cloned().chain(name).collect()),
                spec_id: data.spec_id,
                bounds,
                entry,
                bucket: None,
                path_values: Vec::new(),
            });
        }
        Ok(files)
    }
}
