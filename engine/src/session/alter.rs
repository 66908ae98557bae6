//! ALTER TABLE and TRUNCATE.

use tideload_base::{Error, ErrorKind, Properties, Result, TableName, failpoint};
use tideload_catalog::{Change, Edit, Publishing, Replace, StoredTable};
use tideload_planner::Table;
use tideload_planner::ast::{Alteration, PartitionChoice};
use tideload_planner::bind::{
    Chosen, Partitions, add_partitions, changed_properties, choose_partitions, reshape,
};

use super::Session;
use crate::job::{self, Listener, with_notes};

/// How often a change is tried again when another writer changes the table first.
const MAX_RETRIES: usize = 20;

/// What a statement does to a table. The default changes nothing.
#[derive(Default)]
struct TableChange {
    /// The files that are removed.
    removed: Replace,
    /// What changes besides the files.
    edit: Edit,
}

impl Session {
    /// Runs TRUNCATE.
    pub(super) fn truncate(&self, name: &TableName, choice: &PartitionChoice) -> Result<()> {
        failpoint("truncate.before")?;
        self.change_table(name, |table| {
            let chosen = choose_in_full(&table.definition, choice)?;
            Ok(TableChange {
                removed: Replace::Chosen(chosen),
                edit: Edit::Nothing,
            })
        })?;
        failpoint("truncate.after")
    }

    /// Runs ALTER TABLE.
    pub(super) fn alter_table(
        &self,
        name: &TableName,
        alteration: &Alteration,
        listener: &mut dyn Listener,
    ) -> Result<()> {
        if let Alteration::Rename(new) = alteration {
            return despite_conflicts(|| self.rename_table(name, new));
        }
        with_notes(listener, |notes| {
            self.change_table(name, |stored| {
                notes.clear();
                altered(stored, alteration, notes)
            })
        })?;
        if matches!(alteration, Alteration::RollBack(_)) {
            job::reconcile_table(&self.context.table(name)?, &self.context)?;
        }
        Ok(())
    }

    fn rename_table(&self, name: &TableName, new: &TableName) -> Result<()> {
        let table = self.context.table(name)?;
        let database = table.definition.name.database();
        self.context
            .catalog(database)?
            .rename_table(&table, &new.in_database(database))
    }

    /// Commits the change that `decide` gives for the table as it stands. If another writer
    /// changes the table first, `decide` is asked again.
    fn change_table(
        &self,
        name: &TableName,
        mut decide: impl FnMut(&StoredTable) -> Result<TableChange>,
    ) -> Result<()> {
        let warehouse = &self.context.engine.warehouse;
        warehouse.make_room()?;
        despite_conflicts(|| {
            let table = self.context.table(name)?;
            let decided = decide(&table)?;
            let keeps_files = matches!(decided.edit, Edit::Properties { .. } | Edit::Reshape(_));
            if table.definition.is_external() && !keeps_files {
                return Err(Error::statement(format_args!(
                    "{name} is EXTERNAL: its files are not ours to delete"
                )));
            }
            // Planning fails for a table that we cannot write. New properties may be the mend for that.
            if !matches!(decided.edit, Edit::Properties { .. }) {
                table.plan()?;
            }
            let change = Change {
                table: &table,
                files: Vec::new(),
                manifests: Vec::new(),
                replace: &decided.removed,
                seen: None,
                edit: decided.edit,
            };
            warehouse
                .publish(Publishing::Statement, &[change])
                .map(drop)
        })
    }
}

/// Runs `work` again for as long as another writer changes a table first, up to a limit.
pub(super) fn despite_conflicts<T>(mut work: impl FnMut() -> Result<T>) -> Result<T> {
    for _ in 0..MAX_RETRIES {
        match work() {
            Err(error) if error.kind == ErrorKind::Conflict => {}
            outcome => return outcome,
        }
    }
    work()
}

fn altered(
    stored: &StoredTable,
    alteration: &Alteration,
    notes: &mut Vec<String>,
) -> Result<TableChange> {
    let table = &stored.definition;
    let mut of_properties = |set: Properties, unset: Vec<String>| -> Result<Edit> {
        let table = changed_properties(table, &set, &unset, notes)?.into();
        Ok(Edit::Properties { set, unset, table })
    };
    let edit = match alteration {
        Alteration::DropPartitions { choice, if_exists } => {
            return drop_partitions(stored, choice, *if_exists);
        }
        Alteration::AddPartitions(added) => {
            check_takes_new_partitions(&table.name, stored)?;
            let mut table = table.clone();
            add_partitions(&mut table, added)?;
            Edit::Redefine(table.into())
        }
        Alteration::SetProperties(set) => of_properties(set.clone(), Vec::new())?,
        Alteration::UnsetProperties(unset) => of_properties(Properties::default(), unset.clone())?,
        Alteration::Reshape(changes) => Edit::Reshape(reshape(table, changes, notes)?.into()),
        Alteration::RollBack(_) if table.hive.is_some() => {
            return Err(Error::statement(format_args!(
                "{} is a Hive table, which has no snapshots",
                table.name
            )));
        }
        Alteration::RollBack(snapshot_id) => {
            check_has_partitions_of(stored, *snapshot_id)?;
            Edit::RollBack(*snapshot_id)
        }
        Alteration::Rename(_) => return Err(Error::internal("a new name is no commit")),
    };
    Ok(TableChange {
        removed: Replace::Nothing,
        edit,
    })
}

/// A snapshot holds rows and not the list of named partitions, so it cannot bring a dropped one back.
fn check_has_partitions_of(stored: &StoredTable, snapshot_id: i64) -> Result<()> {
    let table = &stored.definition;
    let Some(named) = table
        .named_partitions()
        .filter(|named| named.on_demand.is_none())
    else {
        return Ok(());
    };
    // The commit says what is wrong with a snapshot that is not there.
    let Ok(earlier) = stored.at_version(&snapshot_id.to_string()) else {
        return Ok(());
    };
    for file in earlier.files()? {
        let name = table.partition_name(&file.partition);
        if !named
            .declared
            .iter()
            .any(|partition| partition.name == name)
        {
            return Err(Error::statement(format_args!(
                "snapshot {snapshot_id} has rows in the partition {name}, which has been dropped. \
                 Add it again with ADD PARTITION, and then roll back"
            )));
        }
    }
    Ok(())
}

fn check_takes_new_partitions(name: &TableName, stored: &StoredTable) -> Result<()> {
    let table = &stored.definition;
    let Some(named) = table.named_partitions() else {
        return Ok(());
    };
    if named.on_demand.is_some() {
        return Err(Error::statement(format_args!(
            "the partitions of {name} appear by themselves, when a row needs one"
        )));
    }
    // The default partition is the one that lists no values.
    let mut declared = named.declared.iter();
    let Some(default) = declared.find(|partition| partition.values.to_string().is_empty()) else {
        return Ok(());
    };
    for file in stored.files()? {
        if table.partition_name(&file.partition) == default.name {
            return Err(Error::statement(format_args!(
                "the default partition {} has rows, which may belong in the new one",
                default.name
            )));
        }
    }
    Ok(())
}

/// Finds the partitions that a PARTITION clause chooses. A clause that leaves out a value is
/// refused, since it would come to mean the whole table.
fn choose_in_full(table: &Table, choice: &PartitionChoice) -> Result<Chosen> {
    let chosen = choose_partitions(table, choice)?;
    if chosen.names.len() + chosen.values.len() != choice.len() {
        return Err(Error::statement(
            "give each partition column a value, as in PARTITION (day = '2031-05-06')",
        ));
    }
    Ok(chosen)
}

fn drop_partitions(
    stored: &StoredTable,
    choice: &PartitionChoice,
    if_exists: bool,
) -> Result<TableChange> {
    let mut table = stored.definition.clone();
    let chosen = match choose_in_full(&table, choice) {
        Ok(chosen) => chosen,
        Err(_) if if_exists && table.named_partitions().is_some() => {
            return Ok(TableChange::default());
        }
        Err(error) => return Err(error),
    };
    if chosen.is_empty() {
        return Err(Error::statement("name the partition to drop"));
    }
    let has_files = stored
        .files_in(&Partitions::of_chosen(&table, &chosen, &[]))?
        .iter()
        .any(|file| chosen.includes(table.partition_of(&file.partition)));
    if let Some(doris) = &mut table.doris
        && let Some(named) = &mut doris.partitions
    {
        named
            .declared
            .retain(|partition| !chosen.names.contains(&partition.name));
    }
    let was_declared = table.doris != stored.definition.doris;
    if was_declared {
        Ok(TableChange {
            removed: Replace::Chosen(chosen),
            edit: Edit::Redefine(table.into()),
        })
    } else if has_files {
        Ok(TableChange {
            removed: Replace::Chosen(chosen),
            edit: Edit::Nothing,
        })
    } else if if_exists {
        Ok(TableChange::default())
    } else {
        Err(Error::statement(format_args!(
            "table {} has no such partition",
            table.name
        )))
    }
}
