//! Catalogs: the warehouse's own, and those that others own.
//!
//! A new kind of catalog is a module that implements [`TableCatalog`], and a line in `KINDS`, in
//! `kinds.rs`. One that only knows the metadata file of each Iceberg table implements the smaller
//! trait in `registry.rs` instead.

mod glue;
mod jdbc;
mod kinds;
mod loaded;
mod metastore;
mod own;
mod postgres;
mod registry;
mod rest;
mod sql;
mod stored;

use tideload_base::{Error, Properties, Result, TableName};
use tideload_planner::Table;

pub(crate) use self::kinds::{check_properties, connect};
pub use self::loaded::Standing;
pub(crate) use self::own::{FORMATS, OwnCatalog, SCHEMA, is_moving_files};
pub use self::stored::StoredTable;
use crate::iceberg::{Commit, IcebergTable};
use crate::source::SourceTable;
use crate::table::LoadedTable;
use crate::warehouse::db::{Attempt, CatalogDb, Connection};

/// A catalog of databases and tables.
pub(crate) trait TableCatalog: Send + Sync {
    /// Returns the names of the databases, in order.
    fn databases(&self) -> Result<Vec<String>>;

    /// Returns whether there is a database of this name.
    fn has_database(&self, name: &str) -> Result<bool> {
        Ok(self.databases()?.iter().any(|known| known == name))
    }

    /// Returns whether a database may lie in another, with a dot between their names.
    fn nests_databases(&self) -> bool {
        false
    }

    /// Returns whether the database is new.
    fn create_database(&self, name: &str) -> Result<bool>;

    /// Drops an empty database, and then runs `follow_up`.
    fn drop_database(&self, name: &str, follow_up: FollowUp) -> Result<()>;

    /// Returns the names of a database's tables, in order.
    fn tables(&self, database: &str) -> Result<Vec<String>>;

    /// Returns `None` if there is no such table.
    fn load(&self, name: &TableName) -> Result<Option<LoadedTable>>;

    /// Looks a table up, if this is a catalog whose tables a server reads for us.
    fn source(&self, _name: &TableName) -> Option<Result<Option<Box<dyn SourceTable>>>> {
        None
    }

    /// Returns whether the table is new. `store` holds the properties that reach its files.
    fn create_table(
        &self,
        table: &Table,
        location: Option<&str>,
        store: Properties,
    ) -> Result<bool>;

    /// Drops a table, and then runs `follow_up`. Returns false, and does neither, if the table has
    /// changed since it was looked up.
    fn drop_table(&self, table: &StoredTable, follow_up: FollowUp) -> Result<bool>;

    /// Gives a table another name, and leaves its files where they are. Returns false if the table
    /// has changed since it was looked up.
    fn rename_table(&self, table: &StoredTable, new: &TableName) -> Result<bool>;

    /// Returns whether the catalog itself deletes the files of a table that it drops.
    fn deletes_files(&self, _table: &StoredTable) -> bool {
        false
    }

    /// Says how a change to the catalog's Iceberg tables is committed. A Hive table always changes
    /// with the label.
    fn commit_protocol(&self) -> CommitProtocol<'_>;
}

/// How a change to the tables of a catalog is committed.
pub(crate) enum CommitProtocol<'a> {
    /// The tables change in the warehouse's transaction, together with the label.
    WithLabel,
    /// The commit is sent to the catalog. The label cannot share its transaction, so it is written
    /// into the snapshot.
    External(&'a dyn ExternalCommits),
}

/// The way to commit to an Iceberg catalog that others own.
pub(crate) trait ExternalCommits {
    /// Returns the table as it is now, or `None` if there is no such table.
    fn load_iceberg(&self, name: &TableName) -> Result<Option<IcebergTable>>;

    /// Returns whether [`Self::commit`] takes more than one table.
    fn commits_together(&self) -> bool;

    /// Makes all the commits or none. An error means that none was made, or ever will be.
    fn commit(&self, commits: &[Commit]) -> Result<Answer>;
}

/// What a catalog says to a commit.
pub(crate) enum Answer {
    Committed,
    /// Another writer was first.
    Refused,
    /// The commit may have happened, or may yet.
    Unknown(Error),
}

/// What the warehouse must record when something is dropped, such as forgetting its labels.
pub(crate) struct FollowUp<'a> {
    pub db: &'a CatalogDb,
    pub work: &'a mut dyn FnMut(&Connection) -> Attempt<()>,
    /// The catalog adds to these whatever the user should know of the drop.
    pub notes: &'a mut Vec<String>,
}

impl FollowUp<'_> {
    /// Records it in the transaction of the drop, which only the warehouse's own catalog can do.
    fn run_in(self, sql: &Connection) -> Attempt<()> {
        (self.work)(sql)
    }

    /// Records it in a transaction of its own.
    fn run(self) -> Result<()> {
        self.db.write(self.work)
    }
}

/// Fails if a database still has any of these tables.
pub(crate) fn require_empty(database: &str, tables: &[String]) -> Result<()> {
    match tables.first() {
        Some(table) => Err(Error::statement(format_args!(
            "database {database} still holds {table}: drop its tables first"
        ))),
        None => Ok(()),
    }
}

/// Fails if CREATE TABLE asks for something that only the warehouse's own catalog can record.
fn check_external_table(table: &Table, store: &Properties) -> Result<()> {
    if table.hive.is_some() {
        return Err(Error::statement(
            "a Hive table can only be in the internal catalog or in a Hive Metastore",
        ));
    }
    check_no_store(store)
}

fn check_no_store(store: &Properties) -> Result<()> {
    if !store.0.is_empty() {
        return Err(Error::statement(
            "the properties of a store belong in CREATE CATALOG",
        ));
    }
    Ok(())
}

/// Our names are in lower case, so they cannot tell two such things of another catalog apart.
fn differ_only_in_case(name: &str) -> Error {
    Error::statement(format_args!(
        "the catalog has several names that differ from {name} only in their case. Rename one with another engine"
    ))
}

/// Looks a table up in a catalog that holds only Iceberg tables.
fn load_external(catalog: &dyn ExternalCommits, name: &TableName) -> Result<Option<LoadedTable>> {
    match catalog.load_iceberg(name)? {
        Some(table) => table.into_loaded(name).map(Some),
        None => Ok(None),
    }
}
