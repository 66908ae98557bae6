//! The versions of the catalog's format, and the steps from each to the next. A new catalog takes
//! all the steps too.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use tideload_base::{Error, ErrorKind, Result};

use super::old_home::infer_home;
use crate::labels::{loads, seals, streaming, writers};
use crate::warehouse::db::{Attempt, CatalogDb, Connection, select_value};
use crate::warehouse::pointers::{self, Pointers};
use crate::warehouse::{Warehouse, WhenDisplaced, deletions, home};
use crate::{catalogs, hive, users};

pub(super) const FORMAT_VERSION: i64 = 3;
/// A SQLite file has this version once it has handed its content over to PostgreSQL.
pub(super) const RETIRED: i64 = -1;

/// SQLite has a field for the version. PostgreSQL has a table.
pub(super) fn version(sql: &Connection) -> Attempt<i64> {
    if sql.is_sqlite() {
        return select_value(sql, "PRAGMA user_version", ());
    }
    let has_table = "SELECT 1 FROM pg_tables WHERE schemaname = current_schema() AND tablename = 'tideload_version'";
    if !sql.exists(has_table, ())? {
        return Ok(0);
    }
    select_value(sql, "SELECT version FROM tideload_version", ())
}

pub(super) fn set_version(sql: &Connection, version: i64) -> Attempt<()> {
    if sql.is_sqlite() {
        return sql.execute_batch(&format!("PRAGMA user_version = {version}"));
    }
    sql.execute_batch(&format!(
        "CREATE TABLE IF NOT EXISTS tideload_version (version INTEGER NOT NULL);
         DELETE FROM tideload_version;
         INSERT INTO tideload_version VALUES ({version})"
    ))
}

/// Fails for a copy that is made of hard links. It shares its catalog with the original, which a
/// write would change too.
pub(super) fn check_not_linked(directory: &Path) -> Result<()> {
    let file = directory.join("catalog.db");
    if file.metadata().is_ok_and(|file| file.nlink() > 1) {
        return Err(Error::statement(format_args!(
            "{} is a hard link, perhaps to the catalog of the original. Replace it with a real copy, and then run \
             tideload adopt",
            file.display()
        )));
    }
    Ok(())
}

fn create_version_1(sql: &Connection) -> Attempt<()> {
    for part in [
        pointers::SCHEMA,
        catalogs::SCHEMA,
        loads::SCHEMA,
        seals::SCHEMA,
        writers::SCHEMA,
        hive::records::SCHEMA,
    ] {
        sql.execute_batch(part)?;
    }
    Pointers::own(sql).create_database("default")?;
    Ok(())
}

fn migrate_to_version_2(sql: &Connection, directory: &Path) -> Attempt<()> {
    let home = if sql.is_sqlite() {
        infer_home(sql, directory)?
    } else {
        directory.to_owned()
    };
    if home != directory {
        check_not_linked(directory)?;
    }
    sql.execute_batch(home::SCHEMA)?;
    sql.execute_batch(deletions::SCHEMA)?;
    // The moves of version 1 replace whatever has their name.
    sql.execute_batch(
        "ALTER TABLE tideload_moves ADD COLUMN replaces TEXT;
         UPDATE tideload_moves SET replaces = '*';
         ALTER TABLE tideload_writers ADD COLUMN statement TEXT;",
    )?;
    home::set_home(sql, &home)
}

/// Takes the steps that a catalog lacks. Returns whether it was empty.
pub(super) fn migrate(sql: &Connection, directory: &Path) -> Attempt<bool> {
    let found = version(sql)?;
    if found < 1 {
        create_version_1(sql)?;
    }
    if found < 2 {
        migrate_to_version_2(sql, directory)?;
    }
    if found < 3 {
        sql.execute_batch(streaming::SCHEMA)?;
        sql.execute_batch(hive::registered::SCHEMA)?;
        sql.execute_batch(users::SCHEMA)?;
    }
    set_version(sql, FORMAT_VERSION.max(found))?;
    Ok(found == 0)
}

/// Makes or migrates the catalog of the warehouse in `directory`, in one transaction. Returns whether
/// it was empty.
pub(super) fn bring_up_to_date(db: &CatalogDb, directory: &Path) -> Result<bool> {
    let found = db.read(version)?;
    if found == FORMAT_VERSION {
        return Ok(false);
    }
    if found == RETIRED {
        let directory = directory.display();
        return Err(Error::statement(format_args!(
            "the catalog of {directory} is on its way to PostgreSQL. To finish the move, run again: \
             tideload adopt --warehouse {directory} --catalog URL"
        )));
    }
    if !(0..FORMAT_VERSION).contains(&found) {
        return Err(Error::new(
            ErrorKind::Storage,
            format_args!(
                "the catalog of {} has format version {found}, and this Tideload reads up to version {FORMAT_VERSION}: upgrade Tideload",
                directory.display()
            ),
        ));
    }
    db.write(|sql| migrate(sql, directory))
}

impl Warehouse {
    /// Opens a warehouse, and creates it if there is none. One that is not where its catalog says
    /// refuses every change.
    pub fn open(directory: &Path) -> Result<Self> {
        Self::open_at(directory, None)
    }

    /// Opens a warehouse as [`Warehouse::open`] does. `url` names a catalog in PostgreSQL.
    pub fn open_at(directory: &Path, url: Option<&str>) -> Result<Self> {
        Self::open_with(
            directory,
            url,
            bring_up_to_date,
            WhenDisplaced::RefuseWrites,
        )
    }
}
