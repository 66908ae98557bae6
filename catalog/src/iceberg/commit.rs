//! Makes the manifest list and the metadata of a new snapshot. Swapping the pointer is the catalog's part.

use std::collections::HashSet;

use bytes::Bytes;
use iceberg::TableUpdate;
use iceberg::spec::{MAIN_BRANCH, PartitionSpec, Snapshot, TableMetadata};
use tideload_base::Result;
use tideload_stores::Provisional;

use super::json::rename_partition_fields;
use super::manifest::{ListHeader, ManifestFile, Status, write_entries, write_list};
use super::summary::Counts;
use super::{IcebergTable, Staged, directory, invalid, metadata_file, schema};
use crate::writers::Writer;
use crate::{Edit, now_millis};

/// Keys of a snapshot's summary: the label, and the digest of its statement.
pub(crate) const LABEL_KEY: &str = "tideload.label";
pub(crate) const STATEMENT_KEY: &str = "tideload.statement";

/// The next state of a table.
pub(crate) struct Commit {
    pub base: IcebergTable,
    metadata: TableMetadata,
    pub updates: Vec<TableUpdate>,
    writer: Writer,
    /// They are not written yet.
    files: Vec<(String, Bytes)>,
}

impl Commit {
    /// For a catalog that holds pointers: also writes the metadata file, and returns where it is.
    pub(crate) fn write_with_metadata(&self) -> Result<(String, Provisional)> {
        let file = metadata_file(
            &self.metadata,
            self.base.next_version(),
            self.writer.new_id(),
        )?;
        Ok((
            file.0.clone(),
            Provisional::write(&self.base.stores, [self.files.clone(), vec![file]].concat())?,
        ))
    }

    /// For a catalog that writes metadata itself.
    pub(crate) fn write(&self) -> Result<Provisional> {
        Provisional::write(&self.base.stores, self.files.clone())
    }
}

/// Gives row ids to the data manifests that have none yet, from `first` on. Returns how many it used.
fn assign_row_ids(manifests: &mut [ManifestFile], first: u64) -> u64 {
    let mut next = first as i64;
    for manifest in manifests
        .iter_mut()
        .filter(|manifest| !manifest.holds_deletes && manifest.first_row_id.is_none())
    {
        let tallies = manifest.tallies.unwrap_or_default();
        manifest.first_row_id = Some(next);
        next += tallies.added.rows + tallies.existing.rows;
    }
    next as u64 - first
}

impl IcebergTable {
    /// Whether the table has the staged snapshot or one of its manifests. Some catalogs show only the newest snapshot.
    pub(crate) fn shows(&self, staged: &Staged) -> Result<bool> {
        if self.metadata.snapshot_by_id(staged.snapshot_id).is_some() {
            return Ok(true);
        }
        let manifests = self.manifests(self.metadata.current_snapshot())?;
        Ok(manifests
            .iter()
            .any(|manifest| manifest.added_snapshot_id == staged.snapshot_id))
    }

    /// The parent's manifests, with those that name a removed file written anew.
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
                    entry.snapshot_id = staged.snapshot_id;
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
                    self.new_manifest_path(&staged.signature.writer),
                    &header,
                    &entries,
                )?;
                files.push((rewritten.path.clone(), bytes.into()));
                *manifest = rewritten;
            }
        }
        Ok(manifests)
    }

    /// Adds the files that it needs to `files`.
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
        let row_range = header
            .first_row_id
            .map(|first| (first, assign_row_ids(&mut manifests, first)));
        let name = format!(
            "snap-{}-1-{}.avro",
            staged.snapshot_id,
            staged.signature.writer.new_id()
        );
        let list = format!("{}/{name}", directory(metadata, "metadata"));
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
        Ok(match row_range {
            Some((first, count)) => snapshot.with_row_range(first, count).build(),
            None => snapshot.build(),
        })
    }

    /// Makes no snapshot if no file comes or goes.
    pub(crate) fn prepare_commit(
        &self,
        staged: &Staged,
        removed: &HashSet<String>,
        edit: &Edit,
    ) -> Result<Commit> {
        // The builder refuses a partition field that has a column's name, unless it is that column itself. Java leaves
        // such fields behind when it drops one or renames a column, so they go through the builder under other names.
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
            base: self.clone(),
            metadata: built.metadata,
            updates: built.changes,
            writer,
            files,
        })
    }
}
