//! Gathers the manifests of a new snapshot, and writes those of the files that are in none yet.

use std::collections::{BTreeMap, HashMap, HashSet};

use bytes::Bytes;
use iceberg::spec::Schema;
use tideload_base::{Error, FileVersion, Result};
use tideload_formats::encode::FileMetrics;
use tideload_formats::table::{DeleteKind, vector};
use tideload_planner::bind::Partitions;
use tideload_planner::{Table, WrittenFile};
use tideload_stores::Provisional;
use uuid::Uuid;

use super::manifest::{
    ContentFile, ManifestEntry, ManifestFile, ManifestHeader, Status, write_entries,
};
use super::scan::in_parallel;
use super::summary::Counts;
use super::written::{Description, check_manifests};
use super::{IcebergTable, metrics, schema};
use crate::ledger::StagedLedger;
use crate::table::{Signature, TableChange, TableFile, TableFormat, Writer};

/// A statement reads whole manifests, so small ones keep it from paying for the table's size.
pub(super) const FILES_PER_MANIFEST: usize = 1000;

/// The part of a snapshot that does not depend on its parent, and so survives a conflict.
pub(super) struct Staged {
    pub snapshot_id: i64,
    pub manifests: Vec<ManifestFile>,
    pub counts: Counts,
    pub signature: Signature,
    /// It removes the files with these identities: the deletes that its own have taken in, and the
    /// data files that they leave no row of.
    pub superseded: HashSet<String>,
    /// These delete files were written for data files that go instead.
    pub unused: Vec<String>,
    /// Staging wrote these files. The manifests that came with the change are not among them.
    pub files: Provisional,
    pub ledger: Option<StagedLedger>,
}

/// What all the files of one manifest must have in common.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ManifestKind {
    pub holds_deletes: bool,
    pub spec_id: i32,
}

impl ManifestKind {
    pub(super) fn of(manifest: &ManifestFile) -> Self {
        Self {
            holds_deletes: manifest.holds_deletes,
            spec_id: manifest.spec_id,
        }
    }
}

/// The files of one manifest.
struct Part<'a> {
    kind: ManifestKind,
    files: &'a [&'a WrittenFile],
}

/// A manifest that is not in its store yet.
struct EncodedPart {
    manifest: ManifestFile,
    bytes: Bytes,
    counts: Counts,
}

/// Makes the manifests of one snapshot.
struct PartEncoder<'a> {
    table: &'a IcebergTable,
    writer: &'a Writer,
    snapshot_id: i64,
    sort_order_id: Option<i32>,
    /// These are the data files that rows may have been deleted from, by their location.
    old_files: HashMap<&'a str, &'a TableFile>,
}

pub(super) fn new_manifest_path(directory: &str, writer: &Writer) -> String {
    format!("{directory}/{}-m0.avro", writer.new_id())
}

/// Puts files in partition order, so that the ranges in a manifest list let readers skip whole
/// manifests.
pub(super) fn sort_by_partition(files: &mut [&WrittenFile]) {
    files.sort_by_key(|file| (&file.partition, &file.location));
}

/// Divides at least one file among the fewest manifests that can hold them.
pub(super) fn even_shares<'a>(files: &'a [&'a WrittenFile]) -> Vec<&'a [&'a WrittenFile]> {
    let manifests = files.len().div_ceil(FILES_PER_MANIFEST);
    files.chunks(files.len().div_ceil(manifests)).collect()
}

/// Returns the entry of a data file.
pub(super) fn describe_data_file(
    file: &WrittenFile,
    schema: &Schema,
    sort_order_id: Option<i32>,
) -> ContentFile {
    ContentFile {
        partition: file.partition.clone(),
        sort_order_id,
        ..metrics::data_file(&file.location, &file.metrics, schema)
    }
}

/// Returns the deletes by position that apply only to data files which get a new file of deletes.
fn superseded(files: &[&WrittenFile], seen: &[TableFile]) -> HashSet<String> {
    let covered: HashSet<&str> = files
        .iter()
        .filter_map(|file| file.deletes_from.as_deref())
        .collect();
    let mut superseded = HashSet::new();
    let mut needed = HashSet::new();
    for data in seen {
        for deletes in &data.entry.deletes {
            let is_equality = matches!(deletes.kind, DeleteKind::Equality { .. });
            if covered.contains(data.file.location.as_str()) && !is_equality {
                superseded.insert(deletes.identity());
            } else {
                needed.insert(deletes.identity());
            }
        }
    }
    &superseded - &needed
}

impl IcebergTable {
    pub(super) fn manifest_header(
        &self,
        snapshot_id: i64,
        spec_id: i32,
        holds_deletes: bool,
    ) -> Result<ManifestHeader<'_>> {
        let spec = self.spec(spec_id)?;
        // An old spec may name a column that has been dropped.
        let schema = self
            .schemas_newest_first()
            .find(|schema| spec.partition_type(schema).is_ok());
        Ok(ManifestHeader {
            format_version: self.format_version(),
            snapshot_id,
            schema: schema.unwrap_or(&self.schema),
            spec,
            columns: self.partition_columns(spec_id)?,
            holds_deletes,
        })
    }

    /// Returns the id of the table's sort order, if our files are written in that order.
    pub(super) fn sort_order_id(&self, definition: &Table) -> Option<i32> {
        let order = self.metadata.default_sort_order();
        if schema::sort_keys(order, &self.schema)? == definition.order {
            Some(order.order_id as i32)
        } else {
            None
        }
    }

    /// A data file of an older spec can lose rows to several workers, and may have only one
    /// deletion vector. Returns one vector for each such file, and adds their bytes to `unwritten`.
    fn join_vectors(
        &self,
        files: &[&WrittenFile],
        writer: &Writer,
        unwritten: &mut Vec<(String, Bytes)>,
    ) -> Result<Vec<WrittenFile>> {
        let mut by_data_file: BTreeMap<&str, Vec<&WrittenFile>> = BTreeMap::new();
        for file in files.iter().filter(|file| file.vector.is_some()) {
            by_data_file
                .entry(file.deletes_from.as_deref().unwrap_or_default())
                .or_default()
                .push(file);
        }
        let mut joined = Vec::new();
        for (data_file, parts) in by_data_file {
            if parts.len() < 2 {
                continue;
            }
            let mut rows = vector::Rows::new();
            for part in &parts {
                let file = FileVersion {
                    location: part.location.clone(),
                    size: part.metrics.bytes,
                    version: String::new(),
                };
                let opened = self.stores.at(&file.location)?.open(&file, 0..0)?;
                rows |= vector::read(&*opened, &part.vector.clone().unwrap_or_default())?;
            }
            let whole = vector::write(data_file, &rows)?;
            let location = format!(
                "{}/{}-deletes.puffin",
                self.data_directory(),
                writer.new_id()
            );
            let metrics = FileMetrics {
                rows: rows.len(),
                bytes: whole.bytes.len() as u64,
                ..FileMetrics::default()
            };
            unwritten.push((location.clone(), whole.bytes));
            joined.push(WrittenFile {
                location,
                metrics,
                vector: Some(whole.blob),
                ..parts[0].clone()
            });
        }
        Ok(joined)
    }

    /// Returns the data files of the partitions in which a change deletes rows.
    fn files_beside_deletes(&self, change: TableChange) -> Result<Vec<TableFile>> {
        let mut deletes = change.files.to_vec();
        deletes.retain(|file| file.deletes_from.is_some());
        if deletes.is_empty() {
            return Ok(Vec::new());
        }
        let keys = deletes.iter().map(|file| &file.partition);
        let partitions = Partitions::of_keys(change.definition, keys);
        Ok(self.select_in(change.definition, &partitions)?.files)
    }

    /// Makes the part of a snapshot that every try at its commit shares.
    pub(super) fn stage_snapshot(
        &self,
        change: TableChange,
        signature: Signature,
    ) -> Result<Staged> {
        check_manifests(change.files, change.manifests)?;
        let snapshot_id = (Uuid::new_v4().as_u64_pair().1 >> 2) as i64;
        let seen = self.files_beside_deletes(change)?;
        let mut unwritten = Vec::new();
        let joined = self.join_vectors(change.files, &signature.writer, &mut unwritten)?;
        let are_joined: HashSet<&Option<String>> =
            joined.iter().map(|file| &file.deletes_from).collect();
        let mut files = change.files.to_vec();
        files.retain(|file| !are_joined.contains(&file.deletes_from));
        files.extend(&joined);
        sort_by_partition(&mut files);

        let mut counts = Counts::default();
        let partitions = files.chunk_by(|one, other| one.partition == other.partition);
        counts.add("changed-partition-count", partitions.count() as u64);
        let mut manifests = Vec::new();
        for manifest in change.manifests {
            let description = Description::of(manifest)?;
            description.count(&mut counts);
            manifests.push(description.into_listed(&manifest.location, snapshot_id));
        }

        files.retain(|file| !file.is_in_manifest);
        let encoder = PartEncoder {
            table: self,
            writer: &signature.writer,
            snapshot_id,
            sort_order_id: self.sort_order_id(change.definition),
            old_files: seen
                .iter()
                .map(|old| (old.file.location.as_str(), old))
                .collect(),
        };
        let mut superseded = superseded(&files, &seen);
        let emptied = encoder.emptied(&files);
        let mut unused = Vec::new();
        let is_unused = |file: &mut &WrittenFile| {
            let data_file = file.deletes_from.as_ref();
            data_file.is_some_and(|data_file| emptied.contains(data_file))
        };
        for file in files.extract_if(.., is_unused) {
            unused.push(file.location.clone());
        }
        superseded.extend(emptied);
        for part in encoder.encode_all(&files)? {
            unwritten.push((part.manifest.path.clone(), part.bytes));
            manifests.push(part.manifest);
            counts.merge(part.counts);
        }
        Ok(Staged {
            ledger: change.stage_ledger(self, &signature.writer)?,
            snapshot_id,
            manifests,
            counts,
            signature,
            superseded,
            unused,
            files: Provisional::write(&self.stores, unwritten)?,
        })
    }
}

impl PartEncoder<'_> {
    /// Returns the data files that lose their last row. A new file of deletes holds all the deleted
    /// positions of its data file, each once.
    fn emptied(&self, files: &[&WrittenFile]) -> HashSet<String> {
        let mut emptied = HashSet::new();
        for file in files {
            if let Some(data_file) = &file.deletes_from
                && let Some(old) = self.old_files.get(data_file.as_str())
                && old.rows == file.metrics.rows
            {
                emptied.insert(data_file.clone());
            }
        }
        emptied
    }

    /// Makes the manifests of files that are in partition order.
    fn encode_all(&self, files: &[&WrittenFile]) -> Result<Vec<EncodedPart>> {
        let mut by_kind: BTreeMap<ManifestKind, Vec<&WrittenFile>> = BTreeMap::new();
        for file in files {
            by_kind.entry(self.kind_of(file)?).or_default().push(file);
        }
        let mut parts = Vec::new();
        for (&kind, files) in &by_kind {
            for files in even_shares(files) {
                parts.push(Part { kind, files });
            }
        }
        // An entry is many times the size of its file's metrics, so each thread makes only one
        // manifest's worth at a time.
        in_parallel(&parts, |part| self.encode(part))
    }

    /// Deletes belong to the spec of the file that they delete from.
    fn kind_of(&self, file: &WrittenFile) -> Result<ManifestKind> {
        let Some(data_file) = file.deletes_from.as_deref() else {
            return Ok(ManifestKind {
                holds_deletes: false,
                spec_id: self.table.metadata.default_partition_spec_id(),
            });
        };
        let Some(old) = self.old_files.get(data_file) else {
            return Err(Error::internal(
                "rows were deleted from a file that the table does not have",
            ));
        };
        Ok(ManifestKind {
            holds_deletes: true,
            spec_id: old.spec_id,
        })
    }

    fn encode(&self, part: &Part) -> Result<EncodedPart> {
        let mut counts = Counts::default();
        let mut entries = Vec::new();
        for written in part.files {
            let file = self.describe(written);
            counts.count_added(&file);
            entries.push(ManifestEntry {
                status: Status::Added,
                snapshot_id: Some(self.snapshot_id),
                sequence_number: None,
                file_sequence_number: None,
                file,
            });
        }
        let table = self.table;
        let header =
            table.manifest_header(self.snapshot_id, part.kind.spec_id, part.kind.holds_deletes)?;
        let location = new_manifest_path(&table.metadata_directory(), self.writer);
        let (manifest, bytes) = write_entries(location, &header, &entries)?;
        Ok(EncodedPart {
            manifest,
            bytes: bytes.into(),
            counts,
        })
    }

    fn describe(&self, file: &WrittenFile) -> ContentFile {
        let Some(data_file) = file.deletes_from.as_deref() else {
            return describe_data_file(file, &self.table.schema, self.sort_order_id);
        };
        let described = match &file.vector {
            Some(blob) => metrics::vector(&file.location, &file.metrics, data_file, blob.clone()),
            None => metrics::position_deletes(&file.location, &file.metrics, data_file, data_file),
        };
        // Deletes belong to the partition of the file that they delete from.
        ContentFile {
            partition: self.old_files[data_file].partition.clone(),
            ..described
        }
    }
}
