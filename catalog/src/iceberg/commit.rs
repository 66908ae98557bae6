//! Makes the manifest list and the metadata of a new snapshot. Swapping the pointer is the
//! catalog's part.

use std::collections::HashMap;

use bytes::Bytes;
use iceberg::TableUpdate;
use iceberg::spec::{
    MAIN_BRANCH, PartitionSpec, Schema, Snapshot, TableMetadata, TableMetadataBuilder,
};
use tideload_base::{Error, Properties, Result, TableName};
use tideload_planner::bind::HistoryOptions;
use tideload_stores::Provisional;

use super::json::rename_partition_fields;
use super::manifest::{ListHeader, ManifestFile, write_list};
use super::merge::Removal;
use super::stage::Staged;
use super::{IcebergTable, invalid, metadata_file, schema};
use crate::clock::now_millis;
use crate::ledger::Undone;
use crate::table::{Edit, Landing, TableFormat, Writer, is_below};

/// This key of a snapshot's summary holds the label.
pub(crate) const LABEL_KEY: &str = "tideload.label";
/// This key of a snapshot's summary holds the digest of the label's statement.
pub(crate) const STATEMENT_KEY: &str = "tideload.statement";

/// The next state of a table.
pub(crate) struct Commit {
    pub name: TableName,
    /// The commit holds only if the table is still in this state.
    pub base: IcebergTable,
    pub metadata: TableMetadata,
    pub updates: Vec<TableUpdate>,
    writer: Writer,
    /// These files are not written yet.
    files: Vec<(String, Bytes)>,
    /// These metadata files are to be deleted once the commit has gone through.
    old_metadata: Vec<String>,
}

/// The files of a commit, which are written but which no catalog names yet.
pub(crate) struct WrittenCommit {
    /// This is the location of the new metadata file.
    pub pointer: String,
    pub files: Provisional,
}

impl Commit {
    /// Returns the snapshot that the commit adds, if it adds one.
    pub(crate) fn landing(&self) -> Option<Landing> {
        let sequence = self.metadata.last_sequence_number();
        (sequence > self.base.metadata.last_sequence_number()).then(|| Landing {
            table: self.base.id(),
            sequence,
        })
    }

    /// Writes the commit's files and its metadata file, for a catalog that holds pointers.
    pub(crate) fn write_with_metadata(&self) -> Result<WrittenCommit> {
        let version = self.base.next_version();
        let (pointer, bytes) = metadata_file(&self.metadata, version, self.writer.new_id())?;
        let mut files = self.files.clone();
        files.push((pointer.clone(), bytes));
        let files = Provisional::write(&self.base.stores, files)?;
        Ok(WrittenCommit { pointer, files })
    }

    /// Deletes the metadata files that have dropped out of the table's log, for a catalog that holds
    /// pointers. The commit stands whether or not that works.
    pub(crate) fn delete_old_metadata(&self) {
        self.base
            .delete_spare(&self.old_metadata, &self.base.metadata_directory());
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

    /// Deletes those of some files that lie in a directory. No commit needs them, so a failure
    /// only leaves them for VACUUM.
    pub(super) fn delete_spare(&self, files: &[String], directory: &str) {
        // The log of a table that was copied or registered can name the files of another.
        let mut files = files.to_vec();
        files.retain(|file| is_below(file, directory));
        if files.is_empty() {
            return;
        }
        let store = self.stores.at(directory);
        if let Err(error) = store.and_then(|store| store.delete(&files, directory)) {
            tracing::warn!("files are left for VACUUM: {error}");
        }
    }

    /// Makes the snapshot, and adds the files that it needs to `files`.
    fn new_snapshot(
        &self,
        staged: &Staged,
        removal: &Removal,
        schema_id: i32,
        files: &mut Vec<(String, Bytes)>,
    ) -> Result<Snapshot> {
        let metadata = &self.metadata;
        let mut counts = staged.counts.clone();
        let mut manifests = staged.manifests.clone();
        let inherited = self.inherit(removal, staged)?;
        manifests.extend(inherited.manifests);
        counts.merge(inherited.counts);
        files.extend(inherited.files);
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
            .with_schema_id(schema_id)
            .with_summary(counts.summary(&staged.signature, parent));
        Ok(match header.first_row_id {
            Some(first) => snapshot.with_row_range(first, new_row_ids).build(),
            None => snapshot.build(),
        })
    }

    /// Applies what changes besides the files.
    fn apply_edit(
        &self,
        builder: TableMetadataBuilder,
        edit: &Edit,
        staged: &Staged,
    ) -> Result<TableMetadataBuilder> {
        let next = self.metadata.next_sequence_number();
        let mut undone = None;
        let builder = match edit {
            Edit::Nothing | Edit::Remember { .. } => builder,
            Edit::Redefine(table) => builder
                .set_properties(schema::doris_property(table))
                .map_err(invalid)?,
            Edit::Properties { set, unset, .. } => self.change_properties(builder, set, unset)?,
            Edit::Reshape(reshaped) => self.reshape(builder, reshaped)?,
            Edit::RollBack(snapshot_id) => return self.roll_back(builder, *snapshot_id),
            Edit::Expire(retained) => self.expire(builder, *retained, 0)?,
            Edit::Undo { label, first } => {
                undone = Some(Undone {
                    label: label.clone(),
                    commits: *first..next,
                });
                builder
            }
        };
        let builder = self.record_history(builder, undone)?;
        let Some(ledger) = &staged.ledger else {
            return Ok(builder);
        };
        let property = ledger.property(&self.ledgers()?, next)?;
        builder.set_properties([property].into()).map_err(invalid)
    }

    fn change_properties(
        &self,
        builder: TableMetadataBuilder,
        set: &Properties,
        unset: &[String],
    ) -> Result<TableMetadataBuilder> {
        let mut lowered = HashMap::new();
        for (key, value) in &set.0 {
            lowered.insert(key.to_lowercase(), value.clone());
        }
        // A stored key may differ in case from the one that replaces it.
        let mut removed = Vec::new();
        for key in self.metadata.properties().keys() {
            let is_unset = unset.iter().any(|given| given.eq_ignore_ascii_case(key));
            if is_unset || (set.get(key).is_some() && !lowered.contains_key(key)) {
                removed.push(key.clone());
            }
        }
        let changed = builder
            .remove_properties(&removed)
            .and_then(|builder| builder.set_properties(lowered));
        changed.map_err(schema::refused)
    }

    /// Makes the next state of the table, which gets `new_schema` if there is one. It has no new
    /// snapshot if no file comes or goes.
    pub(super) fn prepare_commit(
        &self,
        name: &TableName,
        staged: &Staged,
        removal: &Removal,
        edit: &Edit,
        new_schema: Option<&Schema>,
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
        if has_clash && matches!(edit, Edit::Reshape(reshaped) if self.is_repartitioned(reshaped)) {
            return Err(Error::statement(
                "a partition field has the name of another column: rename that column first",
            ));
        }
        if has_clash {
            metadata = rename_partition_fields(&metadata, |name| format!("\0{name}"))?;
        }
        let mut builder = metadata.into_builder(Some(self.pointer.clone()));
        builder = self.apply_edit(builder, edit, staged)?;
        let mut schema_id = self.metadata.current_schema_id();
        if let Some(schema) = new_schema {
            schema_id = schema.schema_id();
            builder = builder
                .add_current_schema(schema.clone())
                .map_err(schema::refused)?;
        }
        // ALTER TABLE must be able to mend an option that cannot be read.
        let options = match edit {
            Edit::Properties { .. } => HistoryOptions::take(&mut Properties::default())?,
            _ => self.history_options()?,
        };
        let mut files = Vec::new();
        // Only a new snapshot makes a REST catalog refuse a rival's commit, so a ledger needs one.
        let needs_snapshot = matches!(edit, Edit::Remember { .. } | Edit::Undo { .. });
        if needs_snapshot || !staged.manifests.is_empty() || !removal.identities.is_empty() {
            let snapshot = self.new_snapshot(staged, removal, schema_id, &mut files)?;
            if options.expires_on_commit {
                builder = self.expire(builder, None, 1)?;
            }
            builder = builder
                .set_branch_snapshot(snapshot, MAIN_BRANCH)
                .map_err(invalid)?;
        }
        let mut built = match edit {
            Edit::Reshape(_) => builder.build().map_err(schema::refused)?,
            _ => builder.build().map_err(invalid)?,
        };
        if has_clash {
            built.metadata = rename_partition_fields(&built.metadata, |name| name[1..].to_owned())?;
        }
        let mut old_metadata = Vec::new();
        if options.deletes_old_metadata {
            let expired = built.expired_metadata_logs.into_iter();
            old_metadata.extend(expired.map(|log| log.metadata_file));
        }
        let writer = staged.signature.writer.clone();
        Ok(Commit {
            name: name.clone(),
            base: self.clone(),
            metadata: built.metadata,
            updates: built.changes,
            writer,
            files,
            old_metadata,
        })
    }
}
