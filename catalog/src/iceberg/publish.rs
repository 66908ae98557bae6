//! The commit protocol of Iceberg tables. Each try reads the table again, checks that the change
//! still holds, and makes a snapshot on top of what it found. In the warehouse's own catalog, the
//! transaction then swaps the table's pointer, unless another writer was first.

use std::collections::HashSet;

use iceberg::spec::Schema;
use rusqlite::Connection;
use tideload_base::{Error, ErrorKind, Result, TableName};
use tideload_planner::{NamedPartition, PartitionValues, Table};

use super::commit::WrittenCommit;
use super::stage::Staged;
use super::{Commit, IcebergTable};
use crate::table::{Edit, PreparedChange, Replace, Signature, StagedChange, TableChange};
use crate::warehouse::pointers::Pointers;
use crate::warehouse::sqlite::{Attempt, Sqlite};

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
        let definition = current.definition(name)?;
        let is_reshaped = old.current_schema_id() != new.current_schema_id()
            || old.default_partition_spec_id() != new.default_partition_spec_id();
        if (is_reshaped && !change.is_plain_append())
            || requires_more(old.current_schema(), new.current_schema())
        {
            return Err(change.conflict("the schema or the partition spec"));
        }
        if !self.fits_named_partitions(&definition) {
            return Err(change.conflict("the named partitions"));
        }
        let is_unchanged = matches!(change.replace, Replace::Nothing)
            && old.current_snapshot_id() == new.current_snapshot_id();
        let removed = if change.is_plain_append() || is_unchanged {
            HashSet::new()
        } else {
            change.removed(&current.files(&definition, &[])?)?
        };
        current.prepare_commit(name, &self.staged, &removed, change.edit)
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
    fn reload_own(&self, sqlite: &Sqlite, name: &TableName) -> Result<Option<IcebergTable>> {
        let Some(pointer) = sqlite.read(|sql| Pointers::own(sql).get(name))? else {
            return Ok(None);
        };
        if pointer == self.planned.pointer {
            return Ok(Some(self.planned.clone()));
        }
        IcebergTable::read(pointer, self.planned.stores.clone()).map(Some)
    }
}

impl StagedChange for IcebergChange<'_> {
    fn prepare(&self, sqlite: &Sqlite) -> Result<Option<Box<dyn PreparedChange + '_>>> {
        let reload = |name: &TableName| self.reload_own(sqlite, name);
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
}
