//! The catalogs that know nothing of an Iceberg table but the location of its metadata file. We
//! write every file, and ask them only to swap one location for another.

use std::sync::Arc;

use tideload_base::{Error, Properties, Result, TableName};
use tideload_planner::Table;
use tideload_stores::Stores;

use super::{
    Answer, CommitProtocol, ExternalCommits, FollowUp, StoredTable, TableCatalog,
    check_external_table, load_external,
};
use crate::iceberg::{Commit, IcebergRecords, IcebergTable};
use crate::table::{LoadedTable, TableRecords};
use crate::warehouse::names::{default_location, directory_name, name_is_taken};

/// A table that is about to be registered.
pub(super) struct NewEntry<'a> {
    pub table: &'a Table,
    pub location: &'a str,
    pub pointer: &'a str,
}

/// A request to point a table at another metadata file.
pub(super) struct Swap<'a> {
    pub name: &'a TableName,
    pub old: &'a str,
    pub new: &'a str,
}

/// What such a catalog must do. Its methods mean what those of [`TableCatalog`] do.
pub(super) trait Registry: Send + Sync + 'static {
    fn databases(&self) -> Result<Vec<String>>;

    fn nests_databases(&self) -> bool {
        false
    }

    fn create_database(&self, name: &str) -> Result<bool>;

    fn drop_database(&self, name: &str) -> Result<()>;

    fn tables(&self, database: &str) -> Result<Vec<String>>;

    /// Returns the location of a table's metadata file.
    fn pointer(&self, name: &TableName) -> Result<Option<String>>;

    /// Returns the directory for a new table, or `None` if it knows no place for one.
    fn new_location(&self, name: &TableName) -> Result<Option<String>>;

    /// Returns whether the name was free.
    fn insert(&self, entry: &NewEntry) -> Result<bool>;

    /// Returns whether the table still pointed at `pointer`. If not, it stays.
    fn remove(&self, name: &TableName, pointer: &str) -> Result<bool>;

    /// Returns whether the table still pointed at `pointer`. If not, it keeps its name.
    fn rename(&self, old: &TableName, new: &TableName, pointer: &str) -> Result<bool>;

    /// Returns whether [`Self::swap`] takes more than one table.
    fn swaps_together(&self) -> bool;

    /// Makes all the swaps or none. An error means that none was made, or ever will be.
    fn swap(&self, swaps: &[Swap]) -> Result<Answer>;
}

/// A registry, with the stores that hold its tables.
pub(super) struct RegistryCatalog<R> {
    pub registry: R,
    pub stores: Arc<Stores>,
}

/// Returns a directory for a new table, in its database's or else below the catalog's root. It has
/// a random end, since a table that was renamed keeps its directory, and only a look at every table
/// would show which those are.
pub(super) fn unique_location(
    of_database: Option<&str>,
    root: Option<&str>,
    name: &TableName,
) -> Option<String> {
    let usual = match of_database {
        Some(directory) => format!(
            "{}/{}",
            directory.trim_end_matches('/'),
            directory_name(&name.table)
        ),
        None => default_location(root?, name),
    };
    Some(format!("{usual}-{}", uuid::Uuid::new_v4().simple()))
}

/// Says what became of a commit whose request has failed.
pub(super) fn answer_after(error: Error) -> Result<Answer> {
    if error.is_retryable() {
        Ok(Answer::Unknown(error))
    } else {
        Err(error)
    }
}

impl<R: Registry> TableCatalog for RegistryCatalog<R> {
    fn databases(&self) -> Result<Vec<String>> {
        self.registry.databases()
    }

    fn nests_databases(&self) -> bool {
        self.registry.nests_databases()
    }

    fn create_database(&self, name: &str) -> Result<bool> {
        self.registry.create_database(name)
    }

    fn drop_database(&self, name: &str, follow_up: FollowUp) -> Result<()> {
        self.registry.drop_database(name)?;
        follow_up.run()
    }

    fn tables(&self, database: &str) -> Result<Vec<String>> {
        self.registry.tables(database)
    }

    fn load(&self, name: &TableName) -> Result<Option<LoadedTable>> {
        load_external(self, name)
    }

    fn create_table(
        &self,
        table: &Table,
        location: Option<&str>,
        store: Properties,
    ) -> Result<bool> {
        check_external_table(table, &store)?;
        let location = match location {
            Some(location) => location.to_owned(),
            None => self.registry.new_location(&table.name)?.ok_or_else(|| {
                Error::statement("the table needs a LOCATION, since neither its database nor the catalog's warehouse gives one")
            })?,
        };
        let location = self.stores.absolute(&location)?;
        let location = location.trim_end_matches('/');
        let pointer = IcebergRecords.create_files(table, location, &self.stores)?;
        let inserted = self.registry.insert(&NewEntry {
            table,
            location,
            pointer: &pointer,
        });
        let may_be_there = match &inserted {
            Ok(is_new) => *is_new,
            Err(error) => error.is_retryable(),
        };
        if !may_be_there {
            IcebergRecords.discard_files(&pointer, location, &self.stores)?;
        }
        inserted
    }

    fn drop_table(&self, table: &StoredTable, follow_up: FollowUp) -> Result<bool> {
        if !self
            .registry
            .remove(&table.definition.name, &table.iceberg()?.pointer)?
        {
            return Ok(false);
        }
        follow_up.run()?;
        Ok(true)
    }

    fn rename_table(&self, table: &StoredTable, new: &TableName) -> Result<bool> {
        if self.tables(&new.database().name)?.contains(&new.table) {
            return Err(name_is_taken(new));
        }
        self.registry
            .rename(&table.definition.name, new, &table.iceberg()?.pointer)
    }

    fn commit_protocol(&self) -> CommitProtocol<'_> {
        CommitProtocol::External(self)
    }
}

impl<R: Registry> ExternalCommits for RegistryCatalog<R> {
    fn load_iceberg(&self, name: &TableName) -> Result<Option<IcebergTable>> {
        IcebergTable::read_current(|| self.registry.pointer(name), &self.stores)
    }

    fn commits_together(&self) -> bool {
        self.registry.swaps_together()
    }

    fn commit(&self, commits: &[Commit]) -> Result<Answer> {
        let mut written = Vec::new();
        for commit in commits {
            written.push(commit.write_with_metadata()?);
        }
        let mut swaps = Vec::new();
        for (commit, new) in commits.iter().zip(&written) {
            swaps.push(Swap {
                name: &commit.name,
                old: &commit.base.pointer,
                new: &new.pointer,
            });
        }
        let answer = self.registry.swap(&swaps)?;
        match answer {
            Answer::Refused => return Ok(answer),
            Answer::Committed => commits.iter().for_each(Commit::delete_old_metadata),
            Answer::Unknown(_) => {}
        }
        for commit in &mut written {
            commit.files.keep();
        }
        Ok(answer)
    }
}
