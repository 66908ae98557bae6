//! The commit protocol of Iceberg tables. Each try reads the table again, checks that the change
//! still holds, and makes a snapshot on top of what it found. In the warehouse's own catalog, the
//! transaction then swaps the table's pointer, unless another writer was first.

use std::collections::HashSet;

use iceberg::spec::Schema;
use tideload_base::{Error, ErrorKind, Result, TableName};
use tideload_planner::bind::Partitions;
use tideload_planner::{NamedPartition, PartitionValues, Table};

use super::commit::WrittenCommit;
use super::merge::Removal;
use super::stage::Staged;
use super::{Commit, IcebergTable};
use crate::table::{
    Edit, Landing, PreparedChange, Replace, Signature, StagedChange, TableChange, TableFile,
    TableFormat, in_current_spec,
};
use crate::warehouse::db::{Attempt, CatalogDb, Connection};
use crate::warehouse::pointers::Pointers;

/// Looks a table up again in its catalog.
pub(crate) type Reload<'a> = &'a dyn Fn(&TableName) -> Result<Option<IcebergTable>>;

/// A change to an Iceberg table whose manifests are written.
pub(crate) struct IcebergChange<'a> {
    pub change: TableChange<'a>,
    /// The statement was planned against this state of the table.
    planned: &'a IcebergTable,
    staged: Staged,
}

/// Returns whether `new` requires a value that files written with `old` may lack.
fn requires_more(old: &Schema, new: &Schema) -> bool {
    for field in new.as_struct().fields() {
        let was_required = old.field_by_id(field.id).is_some_and(|old| old.required);
        if field.required && !was_required {
            return true;
        }
    }
    false
}

fn declared_partitions(table: &Table) -> &[NamedPartition] {
    match table.named_partitions() {
        Some(named) => &named.declared,
        None => &[],
    }
}

impl<'a> IcebergChange<'a> {
    /// Writes the manifests that the change still lacks.
    pub(crate) fn stage(
        planned: &'a IcebergTable,
        change: TableChange<'a>,
        signature: Signature,
    ) -> Result<Self> {
        let is_append = change.is_plain_append() && matches!(change.edit, Edit::Nothing);
        if planned.format_version() < 2 && !is_append {
            return Err(super::format::only_appends(&change.definition.name));
        }
        let staged = planned.stage_snapshot(change, signature)?;
        Ok(Self {
            change,
            planned,
            staged,
        })
    }

    /// Returns the mark of the attempt that is committing.
    pub(crate) fn mark(&self) -> String {
        self.staged.signature.writer.mark()
    }

    /// Returns whether a commit of this very change has reached the table.
    pub(crate) fn is_in(&self, current: &IcebergTable) -> Result<bool> {
        current.shows(&self.staged)
    }

    /// Returns the table as it is now, or fails if it was dropped.
    pub(crate) fn current(&self, reload: Reload) -> Result<IcebergTable> {
        match reload(&self.change.definition.name)? {
            Some(current) if current.metadata.uuid() == self.planned.metadata.uuid() => Ok(current),
            _ => Err(self.change.dropped()),
        }
    }

    /// Makes the commit that follows `current`. Returns `None` if the table changed while it was
    /// read.
    pub(crate) fn commit_after(
        &self,
        current: &IcebergTable,
        reload: Reload,
    ) -> Result<Option<Commit>> {
        let error = match self.check_and_prepare(current) {
            Ok(commit) => return Ok(Some(commit)),
            Err(error) => error,
        };
        // Another commit and a VACUUM can take the manifests away while they are read.
        if error.kind == ErrorKind::Storage && self.current(reload)?.pointer != current.pointer {
            return Ok(None);
        }
        Err(error)
    }

    fn check_and_prepare(&self, current: &IcebergTable) -> Result<Commit> {
        let change = &self.change;
        let name = &change.definition.name;
        let old = &self.planned.metadata;
        let new = &current.metadata;
        current.check_references(name)?;
        let definition = current.definition(name)?;
        let is_reshaped = old.current_schema_id() != new.current_schema_id()
            || old.default_partition_spec_id() != new.default_partition_spec_id();
        // An earlier epoch of the same load may have added the columns.
        let mut new_schema = None;
        if self.planned.adds_columns()
            && self.planned.schema.as_struct() != new.current_schema().as_struct()
        {
            new_schema = Some(&*self.planned.schema);
        }
        let is_reshaping = new_schema.is_some() || matches!(change.edit, Edit::Reshape(_));
        if is_reshaping && !self.planned.has_shape_of(current) {
            return Err(change.conflict("the schema or the partition spec"));
        }
        if matches!(change.edit, Edit::RollBack(_))
            && old.current_snapshot_id() != new.current_snapshot_id()
        {
            return Err(change.conflict("the rows"));
        }
        if (is_reshaped && !change.is_plain_append())
            || requires_more(old.current_schema(), new.current_schema())
        {
            return Err(change.conflict("the schema or the partition spec"));
        }
        if !self.fits_named_partitions(&definition) {
            return Err(change.conflict("the named partitions"));
        }
        let removal = self.removal(current, &definition)?;
        current.prepare_commit(name, &self.staged, &removal, change.edit, new_schema)
    }

    /// Finds the files that go, and checks that no one else has changed their partitions.
    fn removal(&self, current: &IcebergTable, definition: &Table) -> Result<Removal> {
        let change = &self.change;
        if change.is_plain_append() {
            return Ok(Removal {
                identities: HashSet::new(),
                layouts: current.layouts(None)?,
            });
        }
        let is_merge = matches!(change.replace, Replace::Nothing);
        // A delete file goes with its last data file, and one of another spec may have some anywhere.
        let partitions = if !is_merge && current.has_deletes_of_other_specs()? {
            Partitions::All
        } else {
            change.partitions()
        };
        let has_moved_on =
            self.planned.metadata.current_snapshot_id() != current.metadata.current_snapshot_id();
        let mut identities = self.staged.superseded.clone();
        if !is_merge || has_moved_on {
            let present = current.select_in(definition, &partitions)?.files;
            let mut seen = None;
            if has_moved_on && change.seen.is_some() {
                seen = Some(self.files_as_planned(&partitions, current)?);
            }
            identities.extend(change.removed(&present, seen.as_deref())?);
        }
        let layouts = current.layouts(Some(&in_current_spec(definition, &partitions)))?;
        Ok(Removal {
            identities,
            layouts,
        })
    }

    fn files_as_planned(
        &self,
        partitions: &Partitions,
        current: &IcebergTable,
    ) -> Result<Vec<TableFile>> {
        let error = match self.planned.select_in(self.change.definition, partitions) {
            Ok(selected) => return Ok(selected.files),
            Err(error) => error,
        };
        // If its manifests went with the snapshot, nothing can show that the files are the same.
        if let Some(planned) = self.planned.metadata.current_snapshot_id()
            && current.metadata.snapshot_by_id(planned).is_none()
        {
            return Err(self
                .change
                .conflict("the files, and expired the snapshots,"));
        }
        Err(error)
    }

    /// Returns whether the change holds with the named partitions that the table has `now`.
    fn fits_named_partitions(&self, now: &Table) -> bool {
        let before = self.change.definition;
        let old_partitions = declared_partitions(before);
        let new_partitions = declared_partitions(now);
        if old_partitions == new_partitions {
            return true;
        }
        if matches!(self.change.edit, Edit::Redefine(_)) {
            return false;
        }
        for partition in old_partitions {
            // The default partition takes what no other does, so any change can alter it.
            let is_default = partition.values == PartitionValues::List(Vec::new());
            if new_partitions.contains(partition) && !is_default {
                continue;
            }
            for file in self.change.files {
                if before.partition_name(&file.partition) == partition.name {
                    return false;
                }
            }
        }
        true
    }

    /// Looks the table up in the warehouse's own catalog.
    fn reload_own(&self, db: &CatalogDb, name: &TableName) -> Result<Option<IcebergTable>> {
        let pointer = || db.read(|sql| Pointers::own(sql).get(name));
        if pointer()?.as_ref() == Some(&self.planned.pointer) {
            return Ok(Some(self.planned.clone()));
        }
        IcebergTable::read_current(pointer, &self.planned.stores)
    }
}

impl StagedChange for IcebergChange<'_> {
    fn prepare(&self, db: &CatalogDb) -> Result<Option<Box<dyn PreparedChange + '_>>> {
        let reload = |name: &TableName| self.reload_own(db, name);
        let current = self.current(&reload)?;
        let Some(commit) = self.commit_after(&current, &reload)? else {
            return Ok(None);
        };
        if commit.updates.is_empty() {
            return Ok(Some(Box::new(NoChange)));
        }
        Ok(Some(Box::new(PointerSwap {
            commit,
            written: None,
        })))
    }

    fn keep_files(&mut self) {
        self.staged.files.keep();
        if let Some(ledger) = &mut self.staged.ledger {
            ledger.file.keep();
        }
    }

    fn finish(&self) -> Result<()> {
        let directory = self.planned.data_directory();
        self.planned.delete_spare(&self.staged.unused, &directory);
        if let Some(ledger) = &self.staged.ledger
            && self.planned.owns_its_files()
        {
            ledger.delete_merged();
        }
        Ok(())
    }
}

/// A change that turned out to leave the table as it is.
struct NoChange;

impl PreparedChange for NoChange {
    fn record(&self, _: &Connection) -> Attempt<()> {
        Ok(())
    }
}

/// One try at pointing the warehouse's catalog at a new metadata file.
struct PointerSwap {
    commit: Commit,
    written: Option<WrittenCommit>,
}

impl PreparedChange for PointerSwap {
    fn write_files(&mut self) -> Result<()> {
        self.written = Some(self.commit.write_with_metadata()?);
        Ok(())
    }

    fn is_current(&self, sql: &Connection) -> Attempt<bool> {
        Pointers::own(sql).points_at(&self.commit.name, &self.commit.base.pointer)
    }

    fn landing(&self) -> Option<Landing> {
        self.commit.landing()
    }

    fn record(&self, sql: &Connection) -> Attempt<()> {
        let Some(written) = &self.written else {
            return Err(Error::internal("a commit is recorded before it is written").into());
        };
        let commit = &self.commit;
        Pointers::own(sql).swap(&commit.name, &commit.base.pointer, &written.pointer)?;
        Ok(())
    }

    fn keep_files(&mut self) {
        if let Some(written) = &mut self.written {
            written.files.keep();
        }
    }

    fn clean_up(&self) {
        self.commit.delete_old_metadata();
    }
}
