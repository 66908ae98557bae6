//! Finds the live files of a snapshot.

use std::collections::HashMap;
use std::sync::Arc;

use iceberg::spec::{
    DataContentType, DataFile, DataFileFormat, Manifest, ManifestEntry, ManifestFile, ManifestList, ManifestStatus,
    PrimitiveLiteral, Snapshot, StructType,
};
use tideload_formats::deletes::PATH_FIELD_ID;
use tideload_formats::{Error, Format, Result};
use tideload_planner::{FileVersion, NAMED_PARTITION_DIRECTORY, Table};
use tideload_routing::{PartitionKey, Value};

use super::metrics::{bound_array, partition_key};
use super::{IcebergTable, invalid, schema};
use crate::TableFile;

pub(super) struct LiveFile {
    pub entry: ManifestEntry,
    pub spec_id: i32,
}

/// Applies `work` to the items on all cores, and keeps their order.
pub(super) fn in_parallel<T: Sync, U: Send>(items: &[T], work: impl Fn(&T) -> Result<U> + Sync) -> Result<Vec<U>> {
    if items.len() < 2 {
        return items.iter().map(work).collect();
    }
    let share = items.len().div_ceil(std::thread::available_parallelism().map_or(1, usize::from));
    std::thread::scope(|scope| {
        let work = &work;
        let threads = items.chunks(share).map(|items| scope.spawn(move || items.iter().map(work).collect::<Vec<_>>()));
        let threads: Vec<_> = threads.collect();
        threads
            .into_iter()
            .flat_map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}

fn version(file: &DataFile) -> FileVersion {
    FileVersion { location: file.file_path().to_owned(), size: file.file_size_in_bytes(), version: String::new() }
}

/// Whether a file of position deletes may name rows of this data file.
fn may_name(deletes: &DataFile, path: &str) -> bool {
    let bound = |bounds: &HashMap<i32, iceberg::spec::Datum>| match bounds.get(&PATH_FIELD_ID)?.literal() {
        PrimitiveLiteral::String(text) => Some(text.as_str().cmp(path)),
        _ => None,
    };
    deletes.referenced_data_file().is_none_or(|only| only == path)
        && bound(deletes.lower_bounds()).is_none_or(|order| order.is_le())
        && bound(deletes.upper_bounds()).is_none_or(|order| order.is_ge())
}

impl IcebergTable {
    pub(super) fn manifests(&self, snapshot: Option<&Arc<Snapshot>>) -> Result<Vec<ManifestFile>> {
        let Some(location) = snapshot.map(|snapshot| snapshot.manifest_list()) else { return Ok(Vec::new()) };
        let list = ManifestList::parse_with_version(&self.read_file(location)?, self.metadata.format_version());
        Ok(list.map_err(|error| invalid(error).at(location))?.consume_entries().into_iter().collect())
    }

    /// The live entries, with what they inherit filled in.
    pub(super) fn entries(&self, manifest: &ManifestFile) -> Result<Vec<ManifestEntry>> {
        let location = &manifest.manifest_path;
        let parsed = Manifest::parse_avro(&self.read_file(location)?).map_err(|error| invalid(error).at(location))?;
        let live = parsed.into_parts().0.into_iter().filter(|entry| entry.status != ManifestStatus::Deleted);
        let inherit = |mut entry: ManifestEntry| {
            entry.snapshot_id.get_or_insert(manifest.added_snapshot_id);
            entry.sequence_number.get_or_insert(manifest.sequence_number);
            entry.file_sequence_number.get_or_insert(manifest.sequence_number);
            entry
        };
        Ok(live.map(Arc::unwrap_or_clone).map(inherit).collect())
    }

    /// Data and delete files, oldest first.
    pub(super) fn live_files(&self) -> Result<Vec<LiveFile>> {
        let manifests = self.manifests(self.snapshot.as_ref())?;
        let entries = manifests.iter().zip(in_parallel(&manifests, |manifest| self.entries(manifest))?);
        let mut files: Vec<LiveFile> = entries
            .flat_map(|(manifest, entries)| {
                entries.into_iter().map(|entry| LiveFile { entry, spec_id: manifest.partition_spec_id })
            })
            .collect();
        files.sort_by_key(|file| file.entry.sequence_number);
        Ok(files)
    }

    /// `None` if a source column has been dropped.
    pub(super) fn partition_type(&self, spec_id: i32) -> Option<StructType> {
        self.metadata.partition_spec_by_id(spec_id)?.partition_type(&self.schema).ok()
    }

    pub(crate) fn files(&self, table: &Table, bounded: &[usize]) -> Result<Vec<TableFile>> {
        let (live, schema) = (self.live_files()?, &self.schema);
        let mut deletes: HashMap<_, Vec<&ManifestEntry>> = HashMap::new();
        for LiveFile { entry, spec_id } in &live {
            let unsupported = match (entry.content_type(), entry.file_format()) {
                (DataContentType::Data, DataFileFormat::Parquet | DataFileFormat::Orc) => continue,
                (DataContentType::PositionDeletes, DataFileFormat::Parquet) => {
                    deletes.entry((*spec_id, entry.data_file.partition())).or_default().push(entry);
                    continue;
                }
                (DataContentType::EqualityDeletes, _) => "equality deletes".to_owned(),
                (_, DataFileFormat::Puffin) => "deletion vectors".to_owned(),
                (_, format) => format!("{format} files"),
            };
            return Err(Error::statement(format_args!(
                "the table has {unsupported}, which Tideload cannot read: compact it with the engine that wrote them"
            )));
        }
        let specs = self.metadata.partition_specs_iter().filter_map(|spec| {
            let fields: Arc<[_]> = schema::partitioning(spec, schema).ok()?.into();
            Some((spec.spec_id(), (fields, self.partition_type(spec.spec_id())?)))
        });
        let specs: HashMap<_, _> = specs.collect();
        let data = live.iter().filter(|file| file.entry.content_type() == DataContentType::Data);
        let describe = |LiveFile { entry, spec_id }: &LiveFile| {
            let (file, spec) = (&entry.data_file, specs.get(spec_id));
            let bounds = schema.as_struct().fields().iter().enumerate().map(|(column, field)| {
                let bounds = file.lower_bounds().get(&field.id).zip(file.upper_bounds().get(&field.id));
                bounds
                    .filter(|_| bounded.contains(&column))
                    .and_then(|(lower, upper)| bound_array(lower).zip(bound_array(upper)))
            });
            let deletes = deletes.get(&(*spec_id, file.partition())).into_iter().flatten().filter(|deletes| {
                deletes.sequence_number >= entry.sequence_number && may_name(&deletes.data_file, file.file_path())
            });
            let values = spec.map(|(_, types)| partition_key(file.partition(), types)).unwrap_or_default();
            let named =
                file.file_path().rsplit_once(NAMED_PARTITION_DIRECTORY).and_then(|(_, rest)| rest.split('/').next());
            let name = table.named_partitions().map(|_| named.map_or(Value::Null, |name| Value::Bytes(name.into())));
            TableFile {
                is_current: spec.is_some_and(|(fields, _)| **fields == *table.partitioning)
                    && name != Some(Value::Null),
                bucket: None,
                path_values: Vec::new(),
                file: version(file),
                format: if file.file_format() == DataFileFormat::Orc { Format::Orc } else { Format::Parquet },
                rows: file.record_count(),
                partitioning: spec.map(|(fields, _)| fields.clone()),
                partition: PartitionKey(values.0.iter().cloned().chain(name).collect()),
                bounds: bounds.collect(),
                deletes: deletes.map(|deletes| version(&deletes.data_file)).collect(),
            }
        };
        Ok(data.map(describe).collect())
    }
}
