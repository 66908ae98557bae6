//! The traits of a table format.
//!
//! A format implements [`TableFormat`] for its tables, and [`TableRecords`] for their rows in the
//! warehouse's catalog. It is then registered in `FORMATS`, in `catalogs/own.rs`.

use std::any::Any;
use std::collections::BTreeSet;
use std::sync::Arc;

use tideload_base::{Result, TableName};
use tideload_formats::Field;
use tideload_planner::{Table, TablePlan};
use tideload_stores::Stores;

use super::{Landing, OutsideTables, Relocation, Selected, Selection, Signature, TableChange};
use crate::ledger::Ledgers;
use crate::warehouse::Warehouse;
use crate::warehouse::db::{Attempt, CatalogDb, Connection};
use crate::warehouse::deletions::Deletion;

/// One table in some format, as it was when it was looked up.
pub(crate) trait TableFormat: Any + Send + Sync {
    /// Returns a text that differs between tables that had the same name at different times.
    fn id(&self) -> String;

    /// Returns the stores that hold the table's files.
    fn stores(&self) -> &Arc<Stores>;

    /// Returns the table's directory.
    fn location(&self) -> &str;

    /// Returns the directory that a load writes data files to.
    fn data_directory(&self) -> String;

    /// Returns every directory that a load writes to, and so may leave files in.
    fn written_directories(&self) -> Vec<String>;

    /// Says how a reader finds each column that a data file holds.
    fn read_fields(&self, definition: &Table) -> Result<Vec<Field>>;

    /// Returns at least those of the live data files that are asked for.
    fn data_files(&self, definition: &Table, selection: Selection) -> Result<Selected>;

    /// Returns what workers need in order to write the table.
    fn plan(&self, definition: &Table) -> Result<TablePlan>;

    /// Does the part of a commit in the warehouse's catalog that is needed only once.
    fn stage<'a>(
        &'a self,
        change: TableChange<'a>,
        signature: Signature,
    ) -> Result<Box<dyn StagedChange + 'a>>;

    /// Returns what the labels with `new_files_only` have loaded into the table.
    fn ledgers(&self) -> Result<Ledgers>;

    /// Gives the table another name in the warehouse's catalog. Returns false, and changes nothing,
    /// if it is no longer as it was looked up.
    fn rename(&self, sql: &Connection, old: &TableName, new: &TableName) -> Attempt<bool>;

    /// Returns the files in the written directories that VACUUM must keep for the table.
    fn files_in_use(&self) -> Result<BTreeSet<String>>;

    /// Decides which files go with the table when it is dropped.
    fn plan_drop(&self, definition: &Table, leftovers: Leftovers) -> Result<DropPlan>;

    /// Takes the table out of the warehouse's catalog. Returns false, and changes nothing, if it is
    /// no longer as it was looked up.
    fn remove(&self, sql: &Connection, name: &TableName) -> Attempt<bool>;
}

/// Lists the files that ended attempts at a table have left below a directory.
pub(crate) type Leftovers<'a> = &'a dyn Fn(&str) -> Result<Vec<String>>;

/// The files that go with a table.
#[derive(Default)]
pub(crate) struct DropPlan {
    pub deletions: Vec<Deletion>,
    /// A format may hold a lock, which keeps others from adding files until the plan is dropped.
    pub _lock: Option<crate::Lock>,
}

/// A change to one table that can be tried again after a conflict. Dropping it deletes the files
/// that it wrote, unless they are kept.
pub(crate) trait StagedChange {
    /// Prepares one try, against the table as it is now. Returns `None` if the table changed while
    /// it was read.
    fn prepare(&self, db: &CatalogDb) -> Result<Option<Box<dyn PreparedChange + '_>>>;

    /// Keeps the files that staging wrote, since a commit may name them.
    fn keep_files(&mut self);

    /// Returns whether [`Self::finish`] has files to move after the commit.
    fn moves_files(&self) -> bool {
        false
    }

    /// Does what is left after the commit.
    fn finish(&self) -> Result<()> {
        Ok(())
    }
}

/// One try at a change to one table. Dropping it deletes the files that it wrote, unless they are
/// kept.
pub(crate) trait PreparedChange {
    /// Writes the files that the transaction will name.
    fn write_files(&mut self) -> Result<()> {
        Ok(())
    }

    /// Returns whether the table is still the one that this was prepared against.
    fn is_current(&self, _sql: &Connection) -> Attempt<bool> {
        Ok(true)
    }

    /// Returns the snapshot that the change adds, if it adds one.
    fn landing(&self) -> Option<Landing> {
        None
    }

    /// Makes the change, inside the transaction that also marks the label.
    fn record(&self, sql: &Connection) -> Attempt<()>;

    /// Keeps the files that this try wrote, since the transaction may have gone through.
    fn keep_files(&mut self) {}

    /// Deletes what the table no longer needs, once the transaction has gone through.
    fn clean_up(&self) {}
}

/// How the warehouse's own catalog records the tables of one format.
///
/// The *place* of a table is the location that its record holds: the metadata file of an Iceberg
/// table, or the directory of a Hive table.
pub(crate) trait TableRecords: Sync {
    /// Returns whether a new table with this definition has this format.
    fn accepts(&self, definition: &Table) -> bool;

    /// Returns the names of the tables in a database.
    fn names(&self, sql: &Connection, database: &str) -> Attempt<Vec<String>>;

    /// Returns every table, with its place.
    fn places(&self, sql: &Connection) -> Attempt<Vec<TablePlace>>;

    /// Returns `None` if no table of this format has the name.
    fn load(&self, lookup: &Lookup) -> Result<Option<LoadedTable>>;

    /// Writes the files of an empty table, and returns its place.
    fn create_files(
        &self,
        definition: &Table,
        location: &str,
        stores: &Arc<Stores>,
    ) -> Result<String>;

    /// Records a new table. Returns whether its name was free.
    fn insert(&self, sql: &Connection, definition: &Table, place: &str) -> Attempt<bool>;

    /// Deletes what [`Self::create_files`] wrote for a table whose name was taken.
    fn discard_files(&self, place: &str, location: &str, stores: &Stores) -> Result<()>;

    /// Returns whether any of the tables with these ids has committed files that are not in place.
    fn is_moving_files(&self, _sql: &Connection, _table_ids: &[String]) -> Attempt<bool> {
        Ok(false)
    }

    /// Writes what a table needs in a copied warehouse, without changing the catalog. Returns
    /// `None` if the table must stay the original's.
    fn relocate(
        &self,
        place: &str,
        relocation: &Relocation,
        outside: OutsideTables,
    ) -> Result<Option<RelocatedTable>>;

    /// Records the new place of a relocated table. Returns the table's id, if it is still there.
    fn switch(
        &self,
        sql: &Connection,
        old: &TablePlace,
        new: RelocatedTable,
        relocation: &Relocation,
    ) -> Attempt<Option<String>>;
}

/// A table that is looked up in the warehouse's own catalog.
pub(crate) struct Lookup<'a> {
    pub warehouse: &'a Warehouse,
    pub name: &'a TableName,
    pub stores: Arc<Stores>,
    /// This is true if its files belong to the warehouse that this one is a copy of.
    pub is_borrowed: bool,
}

/// A table that a catalog has found.
pub(crate) struct LoadedTable {
    pub definition: Table,
    pub format: Arc<dyn TableFormat>,
    /// This is true if its files belong to the warehouse that this one is a copy of.
    pub is_borrowed: bool,
}

/// A table, and the location that its record holds.
pub(crate) struct TablePlace {
    pub name: TableName,
    pub place: String,
}

/// A table whose files are ready in the new directory of a warehouse.
pub(crate) struct RelocatedTable {
    pub place: String,
    /// This is the table's id, if its files tell it.
    pub id: Option<String>,
    /// The table no longer names these files in the new directory.
    pub obsolete: Vec<String>,
}
