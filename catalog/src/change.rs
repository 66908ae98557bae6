//! What a statement does to one table, and whether it still can after what others have done meanwhile.

use std::collections::{BTreeSet, HashSet};

use tideload_base::{Error, ErrorKind, Result};
use tideload_planner::bind::Chosen;
use tideload_planner::{Table, WrittenFile};

use crate::iceberg::{Commit, IcebergTable, Staged};
use crate::{StoredTable, TableFile};

/// Which of a table's files go.
#[derive(Clone, Debug, Default)]
pub enum Replace {
    #[default]
    Nothing,
    /// Those of the partitions that get rows.
    Touched,
    /// With nothing chosen, all.
    Chosen(Chosen),
    /// These, whose rows are written again.
    Files(HashSet<String>),
}

/// What changes besides the files.
pub enum Edit {
    Nothing,
    /// The table gets other named partitions.
    Redefine(Box<Table>),
    /// Snapshots go that are older than so many milliseconds, or than the table's properties say.
    Expire(Option<i64>),
}

/// What a statement does to one table.
pub struct Change<'a> {
    /// As the statement was planned against it.
    pub table: &'a StoredTable,
    /// They are durable.
    pub files: Vec<&'a WrittenFile>,
    pub replace: &'a Replace,
    /// The files that the table had. If it is given, those that the change replaces or merges with must be the same now.
    pub seen: Option<&'a [TableFile]>,
    pub edit: Edit,
}

/// Some data files and their deletes, each by its identity and its version.
fn state<'f>(files: impl Iterator<Item = &'f TableFile>) -> BTreeSet<(String, &'f str)> {
    let mut state = BTreeSet::new();
    for data in files {
        state.insert((data.file.location.clone(), data.file.version.as_str()));
        state.extend(
            data.entry
                .deletes
                .iter()
                .map(|deletes| (deletes.identity(), deletes.file.version.as_str())),
        );
    }
    state
}

impl Change<'_> {
    fn conflict(&self, what: &str) -> Error {
        Error::new(
            ErrorKind::Conflict,
            format_args!(
                "another writer changed {what} of {} meanwhile",
                self.table.definition.name
            ),
        )
    }

    fn is_plain_append(&self) -> bool {
        matches!(self.replace, Replace::Nothing) && self.seen.is_none()
    }

    /// Checks the files that the table has now, and returns those that go.
    pub(crate) fn removed(&self, present: &[TableFile]) -> Result<HashSet<String>> {
        let table = &self.table.definition;
        let keys: HashSet<_> = self.files.iter().map(|file| &file.partition).collect();
        let partitions: HashSet<_> = keys.iter().map(|key| table.partition_of(key)).collect();
        let is_all = matches!(self.replace, Replace::Chosen(chosen) if chosen.is_empty());
        let is_concerned = |file: &&TableFile| match self.replace {
            Replace::Files(files) => files.contains(&file.file.location),
            _ if is_all || !file.is_current => true,
            Replace::Nothing => keys.contains(&file.partition),
            Replace::Touched => partitions.contains(table.partition_of(&file.partition)),
            Replace::Chosen(chosen) => chosen.includes(table.partition_of(&file.partition)),
        };
        if self.seen.is_some_and(|seen| {
            state(seen.iter().filter(is_concerned)) != state(present.iter().filter(is_concerned))
        }) {
            return Err(self.conflict("the same partitions"));
        }
        if matches!(self.replace, Replace::Nothing) {
            return Ok(HashSet::new());
        }
        Self::check_replaceable(table, self.replace, present)?;
        // A file of deletes goes with the last data file that it applies to.
        let kept = state(present.iter().filter(|file| !is_concerned(file)));
        Ok(state(present.iter().filter(is_concerned))
            .difference(&kept)
            .map(|(identity, _)| identity.clone())
            .collect())
    }

    /// Fails if some files cannot be told to lie inside or outside the partitions that are replaced.
    pub fn check_replaceable(table: &Table, replace: &Replace, files: &[TableFile]) -> Result<()> {
        let is_partial = matches!(replace, Replace::Touched)
            || matches!(replace, Replace::Chosen(chosen) if !chosen.is_empty());
        match files.iter().find(|file| is_partial && !file.is_current) {
            Some(file) => Err(Error::statement(format_args!(
                "single partitions of {} cannot be replaced, since {} was written under another partitioning: rewrite the table first",
                table.name,
                file.file.name()
            ))),
            None => Ok(()),
        }
    }

    pub(crate) fn prepare_iceberg(
        &self,
        current: &IcebergTable,
        staged: &Staged,
    ) -> Result<Commit> {
        let (planned, before) = (self.table.iceberg()?, &self.table.definition);
        let (old, new, now) = (
            &planned.metadata,
            &current.metadata,
            current.definition(&before.name)?,
        );
        let is_new_and_needed = |field: &iceberg::spec::NestedFieldRef| {
            field.required
                && old
                    .current_schema()
                    .field_by_id(field.id)
                    .is_none_or(|own| !own.required)
        };
        let is_reshaped = old.current_schema_id() != new.current_schema_id()
            || old.default_partition_spec_id() != new.default_partition_spec_id();
        if (is_reshaped && !self.is_plain_append())
            || new
                .current_schema()
                .as_struct()
                .fields()
                .iter()
                .any(is_new_and_needed)
        {
            return Err(self.conflict("the schema or the partition spec"));
        }
        let declared = |table: &Table| {
            table
                .named_partitions()
                .map(|named| named.declared.clone())
                .unwrap_or_default()
        };
        let (were, are) = (declared(before), declared(&now));
        let is_written = |name: &str| {
            self.files
                .iter()
                .any(|file| before.partition_name(&file.partition) == name)
        };
        let is_default = |partition: &tideload_planner::NamedPartition| {
            partition.values == tideload_planner::PartitionValues::List(Vec::new())
        };
        if were != are
            && (matches!(self.edit, Edit::Redefine(_))
                || were
                    .iter()
                    .any(|one| (!are.contains(one) || is_default(one)) && is_written(&one.name)))
        {
            return Err(self.conflict("the named partitions"));
        }
        let is_unchanged = matches!(self.replace, Replace::Nothing)
            && old.current_snapshot_id() == new.current_snapshot_id();
        let removed = if self.is_plain_append() || is_unchanged {
            HashSet::new()
        } else {
            self.removed(&current.files(&now, &[])?)?
        };
        current.prepare_commit(staged, &removed, &self.edit)
    }
}
