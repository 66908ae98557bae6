//! Gives a table that was copied or moved the metadata of its new place. Every snapshot, branch and
//! tag stays.
//!
//! Data files hold no paths, and stay as they are. Manifests, their lists and deletes by position
//! do, so each is written again under a new name. The old ones are untouched until the catalog
//! points at the new.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use bytes::Bytes;
use iceberg::spec::Snapshot;
use serde_json::Value as Json;
use tideload_base::Result;
use tideload_formats::encode::FileMetrics;
use tideload_formats::table::{positions, vector};
use uuid::Uuid;

use super::json::items;
use super::manifest::{
    Content, ContentFile, ListHeader, ManifestFile, Status, read_list, write_entries, write_list,
};
use super::scan::{format_of, version};
use super::{IcebergTable, invalid, metrics};
use crate::table::{Relocation, TableFormat};

/// The table properties whose values are locations.
const PATH_PROPERTIES: &[&str] = &[
    "write.data.path",
    "write.metadata.path",
    "write.folder-storage.path",
    "write.object-storage.path",
];

/// The outcome of relocating a table, which the catalog has yet to record.
pub(crate) struct Relocated {
    /// The location of the new metadata file.
    pub pointer: String,
    /// The files in the new place that the table no longer names.
    pub obsolete: BTreeSet<String>,
}

/// The state of one table's relocation.
struct Relocator<'a> {
    /// The table, whose metadata still names the old place.
    table: &'a IcebergTable,
    relocation: &'a Relocation,
    data_directory: String,
    metadata_directory: String,
    /// The manifests that have been written, by their old paths.
    manifests: HashMap<String, ManifestFile>,
    /// The delete files that have been written, by their old identities.
    deletes: HashMap<String, ContentFile>,
    obsolete: BTreeSet<String>,
}

impl IcebergTable {
    /// Writes the table's metadata again, with the paths of its new place.
    pub(crate) fn relocate(&self, relocation: &Relocation) -> Result<Relocated> {
        let mut relocator = Relocator {
            table: self,
            relocation,
            data_directory: relocation.map(&self.data_directory()),
            metadata_directory: relocation.map(&self.metadata_directory()),
            manifests: HashMap::new(),
            deletes: HashMap::new(),
            obsolete: BTreeSet::from([self.pointer.clone()]),
        };
        let pointer = relocator.rewrite_metadata()?;
        Ok(Relocated {
            pointer,
            obsolete: relocator.obsolete,
        })
    }
}

impl Relocator<'_> {
    fn write(&self, location: &str, bytes: Bytes) -> Result<()> {
        let stores = &self.table.stores;
        // An earlier try may have left a part of it.
        stores
            .at(location)?
            .delete(&[location.to_owned()], location)?;
        stores.write(vec![(location.to_owned(), bytes)])
    }

    /// Notes that a file is being replaced, and returns where it can be read.
    fn retire(&mut self, location: &str) -> Result<String> {
        let here = self.relocation.fetch(location)?;
        if here != location {
            self.obsolete.insert(here.clone());
        }
        Ok(here)
    }

    /// Writes the new metadata file and all that it names, and returns its location.
    fn rewrite_metadata(&mut self) -> Result<String> {
        let table = self.table;
        let relocation = self.relocation;
        let mut json = table.json()?;
        json["location"] = relocation.map(table.metadata.location()).into();
        for key in PATH_PROPERTIES {
            if let Some(path) = table.metadata.properties().get(*key) {
                json["properties"][key] = relocation.map(path).into();
            }
        }
        for listed in items(&mut json, "snapshots") {
            let id = listed["snapshot-id"].as_i64();
            let Some(snapshot) = id.and_then(|id| table.metadata.snapshot_by_id(id)) else {
                return Err(invalid("a snapshot has no id"));
            };
            listed["manifest-list"] = self.rewrite_list(snapshot)?.into();
        }
        for kind in ["statistics", "partition-statistics"] {
            for file in items(&mut json, kind) {
                let old = file["statistics-path"].as_str().unwrap_or_default();
                file["statistics-path"] = relocation.fetch(old)?.into();
            }
        }
        // The older metadata files all name the old place.
        json["metadata-log"] = Json::Array(Vec::new());
        for older in table.metadata.metadata_log() {
            if relocation.new_path(&older.metadata_file).is_some() {
                self.obsolete.insert(relocation.map(&older.metadata_file));
            }
        }
        let id = Uuid::from_u64_pair(
            relocation.digest(&table.pointer),
            relocation.digest("metadata"),
        );
        let pointer = format!(
            "{}/{:05}-{id}.metadata.json",
            self.metadata_directory,
            table.next_version()
        );
        self.write(&pointer, json.to_string().into())?;
        Ok(pointer)
    }

    /// Writes the new manifest list of a snapshot, and returns its location.
    fn rewrite_list(&mut self, snapshot: &Snapshot) -> Result<String> {
        let old = snapshot.manifest_list();
        let here = self.retire(old)?;
        let mut manifests =
            read_list(&self.table.read_file(&here)?).map_err(|error| error.at(&here))?;
        for manifest in &mut manifests {
            if !self.manifests.contains_key(&manifest.path) {
                let written = self.rewrite_manifest(manifest)?;
                self.manifests.insert(manifest.path.clone(), written);
            }
            let written = &self.manifests[&manifest.path];
            manifest.path = written.path.clone();
            manifest.length = written.length;
            manifest.tallies = written.tallies;
        }
        let header = ListHeader {
            format_version: self.table.format_version(),
            snapshot_id: snapshot.snapshot_id(),
            parent_id: snapshot.parent_snapshot_id(),
            sequence_number: snapshot.sequence_number(),
            first_row_id: snapshot.first_row_id(),
        };
        let new = format!(
            "{}/{}",
            self.metadata_directory,
            self.relocation.new_name(old, old, "avro")
        );
        self.write(&new, write_list(&header, &manifests)?.into())?;
        Ok(new)
    }

    fn rewrite_manifest(&mut self, old: &ManifestFile) -> Result<ManifestFile> {
        // Row ids go on being inherited, since each snapshot's list gives its own.
        let here = ManifestFile {
            path: self.retire(&old.path)?,
            first_row_id: None,
            ..old.clone()
        };
        let mut entries = self.table.all_entries(&here)?;
        for entry in &mut entries {
            let file = &mut entry.file;
            match (file.content, entry.status) {
                // The files that a snapshot removed may be gone.
                (Content::PositionDeletes, Status::Deleted) => {
                    file.path = self.new_deletes_path(file);
                    file.referenced_data_file = self.new_referenced_data_file(file);
                }
                (_, Status::Deleted) => file.path = self.relocation.map(&file.path),
                (Content::PositionDeletes, _) => *file = self.position_deletes(file)?,
                _ => file.path = self.relocation.fetch(&file.path)?,
            }
        }
        let header =
            self.table
                .manifest_header(old.added_snapshot_id, old.spec_id, old.holds_deletes)?;
        let path = format!(
            "{}/{}",
            self.metadata_directory,
            self.relocation.new_name(&old.path, &old.path, "avro")
        );
        let (written, bytes) = write_entries(path, &header, &entries)?;
        self.write(&written.path, bytes.into())?;
        Ok(written)
    }

    fn new_deletes_path(&self, old: &ContentFile) -> String {
        let extension = if old.vector.is_some() {
            "puffin"
        } else {
            "parquet"
        };
        format!(
            "{}/{}",
            self.data_directory,
            self.relocation
                .new_name(&old.path, &old.identity(), extension)
        )
    }

    fn new_referenced_data_file(&self, old: &ContentFile) -> Option<String> {
        let path = old.referenced_data_file.as_ref()?;
        Some(self.relocation.map(path))
    }

    /// Files the deleted positions under the new paths of their data files, with both in order.
    fn with_new_paths(
        &self,
        by_old_path: HashMap<String, vector::Rows>,
    ) -> BTreeMap<String, vector::Rows> {
        let mut by_new_path: BTreeMap<String, vector::Rows> = BTreeMap::new();
        for (data_file, rows) in by_old_path {
            let new_path = self.relocation.map(&data_file);
            let all = by_new_path.entry(new_path).or_default();
            all.extend(rows);
        }
        by_new_path
    }

    /// Describes the new copy of a file of position deletes, and writes it if that has not been
    /// done.
    fn position_deletes(&mut self, old: &ContentFile) -> Result<ContentFile> {
        if !self.deletes.contains_key(&old.identity()) {
            let written = self
                .rewrite_deletes(old)
                .map_err(|error| error.at(&old.path))?;
            self.deletes.insert(old.identity(), written);
        }
        Ok(ContentFile {
            partition: old.partition.clone(),
            ..self.deletes[&old.identity()].clone()
        })
    }

    fn rewrite_deletes(&mut self, old: &ContentFile) -> Result<ContentFile> {
        let mut source = version(old)?;
        source.location = self.retire(&old.path)?;
        let opened = self
            .table
            .stores
            .at(&source.location)?
            .open(&source, 0..0)?;
        let path = self.new_deletes_path(old);
        let referenced_data_file = self.new_referenced_data_file(old);

        if let Some(blob) = &old.vector {
            let data_file = referenced_data_file
                .ok_or_else(|| invalid("a deletion vector names no data file"))?;
            let written = vector::write(&data_file, &vector::read(&*opened, blob)?)?;
            let measured = FileMetrics {
                rows: old.rows,
                bytes: written.bytes.len() as u64,
                ..FileMetrics::default()
            };
            self.write(&path, written.bytes)?;
            return Ok(metrics::vector(&path, &measured, &data_file, written.blob));
        }

        let mut by_old_path: HashMap<String, vector::Rows> = HashMap::new();
        positions::for_each(opened, &format_of(old)?, |data_file, position| {
            // The path is copied only the first time that it is seen.
            if let Some(rows) = by_old_path.get_mut(data_file) {
                rows.insert(position);
            } else {
                by_old_path.insert(data_file.to_owned(), [position].into());
            }
        })?;
        let by_new_path = self.with_new_paths(by_old_path);
        let deleted: Vec<(&str, &vector::Rows)> = by_new_path
            .iter()
            .map(|(file, rows)| (&file[..], rows))
            .collect();
        let (pieces, measured) = positions::write(&deleted)?;
        self.write(&path, pieces.concat().into())?;
        let first = deleted.first().map_or("", |(data_file, _)| data_file);
        let last = deleted.last().map_or("", |(data_file, _)| data_file);
        Ok(ContentFile {
            referenced_data_file,
            ..metrics::position_deletes(&path, &measured, first, last)
        })
    }
}
