//! ALTER TABLE and TRUNCATE.

use tideload_base::{Error, ErrorKind, Result, TableName, failpoint};
use tideload_catalog::{Change, Edit, Publishing, Replace, StoredTable};
use tideload_planner::Table;
use tideload_planner::ast::{Alteration, PartitionChoice};
use tideload_planner::bind::{add_partitions, choose_partitions};

use super::Session;

const TRIES: usize = 20;

impl Session {
    /// `decide` gives what goes and the new definition. It is asked again if another writer changes the table first.
    fn change(
        &self,
        name: &TableName,
        decide: impl Fn(&StoredTable) -> Result<(Replace, Option<Table>)>,
    ) -> Result<()> {
        self.context.engine.warehouse.make_room()?;
        let attempt = || {
            let table = self.context.table(name)?;
            table.plan()?;
            if table.definition.is_external() {
                return Err(Error::statement(format_args!(
                    "{name} is EXTERNAL: its files are not ours to delete"
                )));
            }
            let (replace, redefined) = decide(&table)?;
            let edit = redefined.map_or(Edit::Nothing, |table| Edit::Redefine(table.into()));
            let change = Change {
                table: &table,
                files: Vec::new(),
                replace: &replace,
                seen: None,
                edit,
            };
            self.context
                .engine
                .warehouse
                .publish(Publishing::Statement, &[change])
                .map(drop)
        };
        let is_settled = |outcome: &Result<()>| {
            !outcome
                .as_ref()
                .is_err_and(|error| error.kind == ErrorKind::Conflict)
        };
        std::iter::repeat_with(attempt)
            .take(TRIES)
            .find(is_settled)
            .unwrap_or_else(attempt)
    }

    pub(super) fn truncate(&self, name: &TableName, choice: &PartitionChoice) -> Result<()> {
        failpoint("truncate.before")?;
        self.change(name, |table| {
            Ok((replacing(&table.definition, choice)?, None))
        })?;
        failpoint("truncate.after")
    }

    pub(super) fn alter_table(&self, name: &TableName, alteration: &Alteration) -> Result<()> {
        self.change(name, |stored| match alteration {
            Alteration::AddPartitions(added) => {
                let mut table = stored.definition.clone();
                if table
                    .named_partitions()
                    .is_some_and(|named| named.on_demand.is_some())
                {
                    return Err(Error::statement(format_args!(
                        "the partitions of {name} appear by themselves, when a row needs one"
                    )));
                }
                let catch_all = table.named_partitions().and_then(|named| {
                    named
                        .declared
                        .iter()
                        .find(|one| one.values.to_string().is_empty())
                });
                if let Some(default) = catch_all.map(|one| one.name.clone())
                    && stored
                        .files(&[])?
                        .iter()
                        .any(|file| table.partition_name(&file.partition) == default)
                {
                    return Err(Error::statement(format_args!(
                        "the default partition {default} has rows, which may belong in the new one"
                    )));
                }
                add_partitions(&mut table, added).map(|()| (Replace::Nothing, Some(table)))
            }
            Alteration::DropPartitions { choice, if_exists } => {
                drop_partitions(stored, choice, *if_exists)
            }
        })
    }
}

/// A clause that gives no value where one is needed must not come to mean the whole table.
fn replacing(table: &Table, choice: &PartitionChoice) -> Result<Replace> {
    match choose_partitions(table, choice)? {
        chosen if chosen.names.len() + chosen.values.len() == choice.len() => {
            Ok(Replace::Chosen(chosen))
        }
        _ => Err(Error::statement(
            "give each partition column a value, as in PARTITION (day = '2031-05-06')",
        )),
    }
}

fn drop_partitions(
    stored: &StoredTable,
    choice: &PartitionChoice,
    if_exists: bool,
) -> Result<(Replace, Option<Table>)> {
    let (mut table, nothing) = (stored.definition.clone(), Ok((Replace::Nothing, None)));
    let chosen = match replacing(&table, choice) {
        Ok(Replace::Chosen(chosen)) if !chosen.is_empty() => chosen,
        Err(_) if if_exists && table.named_partitions().is_some() => return nothing,
        other => return other.and(Err(Error::statement("name the partition to drop"))),
    };
    let has_files = stored
        .files(&[])?
        .iter()
        .any(|file| chosen.includes(table.partition_of(&file.partition)));
    if let Some(named) = table
        .doris
        .as_mut()
        .and_then(|doris| doris.partitions.as_mut())
    {
        named
            .declared
            .retain(|partition| !chosen.names.contains(&partition.name));
    }
    match table.doris != stored.definition.doris {
        true => Ok((Replace::Chosen(chosen), Some(table))),
        false if has_files => Ok((Replace::Chosen(chosen), None)),
        false if if_exists => nothing,
        false => Err(Error::statement(format_args!(
            "table {} has no such partition",
            table.name
        ))),
    }
}
