//! Writes the manifests of the files that a statement adds.

use std::collections::{BTreeMap, HashMap, HashSet};

use bytes::Bytes;
use tideload_base::{Error, FileVersion, Result};
use tideload_formats::encode::FileMetrics;
use tideload_formats::table::{DeleteKind, vector};
use tideload_planner::{Table, WrittenFile};
use tideload_stores::Provisional;
use uuid::Uuid;

use super::manifest::{
    ContentFile, ManifestEntry, ManifestFile, ManifestHeader, Status, write_entries,
};
use super::scan::in_parallel;
use super::summary::Counts;
use super::{IcebergTable, directory, metrics, schema};
use crate::TableFile;
use crate::writers::Writer;

const FILES_PER_MANIFEST: usize = 1000;

/// Whose snapshot it is.
#[derive(Clone)]
pub(crate) struct Signature {
    pub writer: Writer,
    /// For the summary.
    pub marks: Vec<(String, String)>,
    /// Whether it holds the same rows as its parent.
    pub is_rewrite: bool,
}

/// The part of a snapshot that does not depend on its parent, and so survives a conflict.
pub(crate) struct Staged {
    pub snapshot_id: i64,
    pub(super) manifests: Vec<ManifestFile>,
    pub(super) counts: Counts,
    pub(super) signature: Signature,
    /// The deletes that its deletion vectors have taken in.
    pub(super) superseded: HashSet<String>,
    pub files: Provisional,
}

impl Staged {
    pub(crate) fn writer(&self) -> &Writer {
        &self.signature.writer
    }
}

/// The entries of one manifest.
struct Part<'a> {
    spec_id: i32,
    holds_deletes: bool,
    files: &'a [&'a WrittenFile],
}

/// The deletes by position that apply only to data files which get a new deletion vector.
fn superseded(files: &[&WrittenFile], seen: &[TableFile]) -> HashSet<String> {
    let vectors = files.iter().filter(|file| file.vector.is_some());
    let covered: HashSet<&str> = vectors
        .filter_map(|file| file.deletes_from.as_deref())
        .collect();
    let mut superseded = HashSet::new();
    let mut needed = HashSet::new();
    for data in seen.iter().take_while(|_| !covered.is_empty()) {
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
            // The manifests of version 2 are valid in a table of version 1 too.
            format_version: self.format_version().max(2),
            snapshot_id,
            schema: schema.unwrap_or(&self.schema),
            spec,
            columns: self.partition_columns(spec_id)?,
            holds_deletes,
        })
    }

    pub(super) fn new_manifest_path(&self, writer: &Writer) -> String {
        format!(
            "{}/{}-m0.avro",
            directory(&self.metadata, "metadata"),
            writer.new_id()
        )
    }

    /// A data file of an older spec can lose rows to several workers, and may have only one deletion vector.
    /// Returns one vector for each such file, and adds their bytes to `unwritten`.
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
        for (data_file, parts) in by_data_file
            .into_iter()
            .filter(|(_, parts)| parts.len() > 1)
        {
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
                directory(&self.metadata, "data"),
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

    /// `seen` has the data files that rows were deleted from.
    pub(crate) fn stage(
        &self,
        table: &Table,
        files: &[&WrittenFile],
        seen: &[TableFile],
        signature: Signature,
    ) -> Result<Staged> {
        let snapshot_id = (Uuid::new_v4().as_u64_pair().1 >> 2) as i64;
        let mut unwritten = Vec::new();
        let joined = self.join_vectors(files, &signature.writer, &mut unwritten)?;
        let are_joined: HashSet<&Option<String>> =
            joined.iter().map(|file| &file.deletes_from).collect();
        let mut files = files.to_vec();
        files.retain(|file| !are_joined.contains(&file.deletes_from));
        files.extend(&joined);
        // In partition order, so that the ranges in the manifest list let readers skip whole manifests.
        files.sort_by_key(|file| (&file.partition, &file.location));

        // Deletes belong to the partition and the spec of the file that they delete from.
        let old_files: HashMap<&str, &TableFile> = seen
            .iter()
            .map(|old| (old.file.location.as_str(), old))
            .collect();
        let mut groups: BTreeMap<(bool, i32), Vec<&WrittenFile>> = BTreeMap::new();
        for file in &files {
            let spec_id = match file
                .deletes_from
                .as_deref()
                .map(|data_file| old_files.get(data_file))
            {
                None => self.metadata.default_partition_spec_id(),
                Some(Some(old)) => old.spec_id,
                Some(None) => {
                    return Err(Error::internal(
                        "rows were deleted from a file that the table does not have",
                    ));
                }
            };
            groups
                .entry((file.deletes_from.is_some(), spec_id))
                .or_default()
                .push(file);
        }
        let mut parts = Vec::new();
        for (&(holds_deletes, spec_id), files) in &groups {
            let even_share = files
                .len()
                .div_ceil(files.len().div_ceil(FILES_PER_MANIFEST));
            parts.extend(files.chunks(even_share).map(|files| Part {
                spec_id,
                holds_deletes,
                files,
            }));
        }

        let order = self.metadata.default_sort_order();
        let is_in_order = schema::sort_keys(order, &self.schema).as_ref() == Some(&table.order);
        let sort_order_id = is_in_order.then_some(order.order_id as i32);
        // An entry is many times the size of its file's metrics, so only one manifest's worth is made at a time.
        let write = |part: &Part| {
            let mut counts = Counts::default();
            let mut entries = Vec::new();
            for written in part.files {
                let file = self.describe(written, &old_files, sort_order_id);
                counts.count_added(&file);
                let status = Status::Added;
                entries.push(ManifestEntry {
                    status,
                    snapshot_id,
                    sequence_number: None,
                    file_sequence_number: None,
                    file,
                });
            }
            let header = self.manifest_header(snapshot_id, part.spec_id, part.holds_deletes)?;
            let (manifest, bytes) =
                write_entries(self.new_manifest_path(&signature.writer), &header, &entries)?;
            Ok((manifest, bytes, counts))
        };
        let mut counts = Counts::default();
        counts.add(
            "changed-partition-count",
            files
                .chunk_by(|one, other| one.partition == other.partition)
                .count() as u64,
        );
        let mut manifests = Vec::new();
        for (manifest, bytes, counted) in in_parallel(&parts, write)? {
            unwritten.push((manifest.path.clone(), bytes.into()));
            manifests.push(manifest);
            counts.merge(counted);
        }
        let superseded = superseded(&files, seen);
        let files = Provisional::write(&self.stores, unwritten)?;
        Ok(Staged {
            snapshot_id,
            manifests,
            counts,
            signature,
            superseded,
            files,
        })
    }

    fn describe(
        &self,
        file: &WrittenFile,
        old_files: &HashMap<&str, &TableFile>,
        sort_order_id: Option<i32>,
    ) -> ContentFile {
        let Some(data_file) = file.deletes_from.as_deref() else {
            let described = metrics::data_file(&file.location, &file.metrics, &self.schema);
            return ContentFile {
                partition: file.partition.clone(),
                sort_order_id,
                ..described
            };
        };
        let described = match &file.vector {
            Some(blob) => metrics::vector(&file.location, &file.metrics, data_file, blob.clone()),
            None => metrics::position_deletes(&file.location, &file.metrics, data_file, data_file),
        };
        ContentFile {
            partition: old_files[data_file].partition.clone(),
            ..described
        }
    }
}
