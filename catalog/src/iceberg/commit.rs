//! Makes the manifest list and the metadata of a new snapshot. Swapping the pointer is the
//! catalog's part.

use std::collections::HashSet;

use bytes::Bytes;
use iceberg::TableUpdate;
use iceberg::spec::{MAIN_BRANCH, PartitionSpec, Snapshot, TableMetadata};
use tideload_base::{Result, TableName};
use tideload_stores::Provisional;

use super::json::rename_partition_fields;
use super::manifest::{ListHeader, ManifestFile, Status, write_entries, write_list};
use super::stage::{Staged, new_manifest_path};
use super::summary::Counts;
use super::{IcebergTable, invalid, metadata_file, schema};
use crate::clock::now_millis;
use crate::table::{Edit, Writer};

/// This key of a snapshot's summary holds the label.
pub(crate) const LABEL_KEY: &str = "tideload.label";
/// This key of a snapshot's summary holds the digest of the label's statement.
pub(crate) const STATEMENT_KEY: &str = "tideload.statement";

/// The next state of a table.
pub(crate) struct Commit {
    pub name: TableName,
    /// The commit holds only if the table is still in this state.
    pub base: IcebergTable,
    metadata: TableMetadata,
    pub updates: Vec<TableUpdate>,
    writer: Writer,
    /// These files are not written yet.
    files: Vec<(String, Bytes)>,
}

/// The files of a commit, which are written but which no catalog names yet.
pub(crate) struct WrittenCommit {
    /// This is the location of the new metadata file.
    pub pointer: String,
    pub files: Provisional,
}

impl Commit {
    /// Writes the commit's files and its metadata file, for a catalog that holds pointers.
    pub(crate) fn write_with_metadata(&self) -> Result<WrittenCommit> {
        let version = self.base.next_version();
        let (pointer, bytes) = metadata_file(&self.metadata, version, self.writer.new_id())?;
        let mut files = self.files.clone();
        files.push((pointer.clone(), bytes));
        let files = Provisional::write(&self.base.stores, files)?;
        Ok(WrittenCommit { pointer, files })
    }

    /// Writes the commit's files, for a catalog that writes the metadata file itself.
    pub(crate) fn write(&self) -> Result<Provisional> {
        Provisional::write(&self.base.stores, self.files.clone())
    }
}

/// Gives row ids to the data manifests that have none yet, from `first` on. Returns how many it
/// used.
fn assign_row_ids(manifests: &mut [ManifestFile], first: u64) -> u64 {
    let mut next = first as i64;
    for manifest in manifests {
        if manifest.holds_deletes || manifest.first_row_id.is_some() {
            continue;
        }
        let tallies = manifest.tallies.unwrap_or_default();
        manifest.first_row_id = Some(next);
        next += tallies.added.rows + tallies.existing.rows;
    }
    next as u64 - first
}

impl IcebergTable {
    /// Returns whether the table has the staged snapshot or one of its manifests. Some catalogs
    /// show only the newest snapshot.
    pub(super) fn shows(&self, staged: &Staged) -> Result<bool> {
        if self.metadata.snapshot_by_id(staged.snapshot_id).is_some() {
            return Ok(true);
        }
        let manifests = self.manifests(self.metadata.current_snapshot())?;
        Ok(manifests
            .iter()
            .any(|manifest| manifest.added_snapshot_id == staged.snapshot_id))
    }

    /// Returns the parent's manifests, with those that name a removed file written anew.
    fn manifests_without(
        &self,
        removed: &HashSet<String>,
        staged: &Staged,
        counts: &mut Counts,
        files: &mut Vec<(String, Bytes)>,
    ) -> Result<Vec<ManifestFile>> {
        let mut manifests = self.manifests(self.metadata.current_snapshot())?;
        manifests.retain(|manifest| {
            manifest
                .tallies
                .is_none_or(|tallies| tallies.added.files + tallies.existing.files > 0)
        });
        if removed.is_empty() {
            return Ok(manifests);
        }
        for manifest in &mut manifests {
            let mut entries = self.live_entries(manifest)?;
            let mut is_changed = false;
            for entry in &mut entries {
                entry.status = Status::Existing;
                if removed.contains(&entry.file.identity()) {
                    entry.status = Status::Deleted;
                    entry.snapshot_id = Some(staged.snapshot_id);
                    counts.count_removed(&entry.file);
                    is_changed = true;
                }
            }
            if is_changed {
                let header = self.manifest_header(
                    staged.snapshot_id,
                    manifest.spec_id,
                    manifest.holds_deletes,
                )?;
                let (rewritten, bytes) = write_entries(
                    new_manifest_path(&self.metadata_directory(), &staged.signature.writer),
                    &header,
                    &entries,
                )?;
                files.push((rewritten.path.clone(), bytes.into()));
                *manifest = rewritten;
            }
        }
        Ok(manifests)
    }

    /// Makes the snapshot, and adds the files that it needs to `files`.
    fn new_snapshot(
        &self,
        staged: &Staged,
        removed: &HashSet<String>,
        files: &mut Vec<(String, Bytes)>,
    ) -> Result<Snapshot> {
        let metadata = &self.metadata;
        let mut counts = staged.counts.clone();
        let mut manifests = staged.manifests.clone();
        manifests.extend(self.manifests_without(removed, staged, &mut counts, files)?);
        let header = ListHeader {
            format_version: self.format_version(),
            snapshot_id: staged.snapshot_id,
            parent_id: metadata.current_snapshot_id(),
            sequence_number: metadata.next_sequence_number(),
            first_row_id: (self.format_version() >= 3).then(|| metadata.next_row_id()),
        };
        let mut new_row_ids = 0;
        if let Some(first) = header.first_row_id {
            new_row_ids = assign_row_ids(&mut manifests, first);
        }
        let name = format!(
            "snap-{}-1-{}.avro",
            staged.snapshot_id,
            staged.signature.writer.new_id()
        );
        let list = format!("{}/{name}", self.metadata_directory());
        files.push((list.clone(), write_list(&header, &manifests)?.into()));
        let parent = metadata.current_snapshot().map(|parent| parent.summary());
        let snapshot = Snapshot::builder()
            .with_snapshot_id(header.snapshot_id)
            .with_parent_snapshot_id(header.parent_id)
            .with_sequence_number(header.sequence_number)
            // Time travel needs times that ascend, whatever the clocks of the writers say.
            .with_timestamp_ms(now_millis().max(metadata.last_updated_ms() + 1))
            .with_manifest_list(list)
            .with_schema_id(metadata.current_schema_id())
            .with_summary(counts.summary(&staged.signature, parent));
        Ok(match header.first_row_id {
            Some(first) => snapshot.with_row_range(first, new_row_ids).build(),
            None => snapshot.build(),
        })
    }

    /// Makes the next state of the table. It has no new snapshot if no file comes or goes.
    pub(super) fn prepare_commit(
        &self,
        name: &TableName,
        staged: &Staged,
        removed: &HashSet<String>,
        edit: &Edit,
    ) -> Result<Commit> {
        // The builder refuses a partition field that has a column's name, unless it is that column
        // itself. Java leaves such fields behind when it drops one or renames a column, so they go
        // through the builder under other names.
        let mut metadata = TableMetadata::clone(&self.metadata);
        let spec = PartitionSpec::clone(metadata.default_partition_spec());
        let has_clash = spec
            .into_unbound()
            .bind(metadata.current_schema().clone())
            .is_err();
        if has_clash {
            metadata = rename_partition_fields(&metadata, |name| format!("\0{name}"))?;
        }
        let mut builder = metadata.into_builder(Some(self.pointer.clone()));
        match edit {
            Edit::Nothing => {}
            Edit::Redefine(table) => {
                builder = builder
                    .set_properties(schema::doris_property(table))
                    .map_err(invalid)?
            }
            Edit::Expire(retained) => builder = self.expire(builder, *retained)?,
        }
        let mut files = Vec::new();
        if !staged.manifests.is_empty() || !removed.is_empty() {
            let snapshot =
                self.new_snapshot(staged, &(removed | &staged.superseded), &mut files)?;
            builder = builder
                .set_branch_snapshot(snapshot, MAIN_BRANCH)
                .map_err(invalid)?;
        }
        let mut built = builder.build().map_err(invalid)?;
        if has_clash {
            built.metadata = rename_partition_fields(&built.metadata, |name| name[1..].to_owned())?;
        }
        let writer = staged.signature.writer.clone();
        Ok(Commit {
            name: name.clone(),
            base: self.clone(),
            metadata: built.metadata,
            updates: built.changes,
            writer,
            files,
        })
    }
}
