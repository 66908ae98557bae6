//! The versions of the catalog's format, and the steps from each to the next. A new catalog takes
//! all the steps too.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rusqlite::Connection;
use tideload_base::{Error, ErrorKind, Result};

use super::old_home::infer_home;
use crate::labels::{loads, seals, streaming, writers};
use crate::warehouse::pointers::{self, Pointers};
use crate::warehouse::sqlite::{Attempt, Sqlite};
use crate::warehouse::{Warehouse, WhenDisplaced, deletions, home};
use crate::{catalogs, hive};

const FORMAT_VERSION: i64 = 3;

fn version(sql: &Connection) -> Attempt<i64> {
    Ok(sql.pragma_query_value(None, "user_version", |row| row.get(0))?)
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
    let home = infer_home(sql, directory)?;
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

/// Makes or migrates the catalog of the warehouse in `directory`, in one transaction.
pub(super) fn bring_up_to_date(sqlite: &Sqlite, directory: &Path) -> Result<()> {
    let found = sqlite.read(version)?;
    if found == FORMAT_VERSION {
        return Ok(());
    }
    if !(0..FORMAT_VERSION).contains(&found) {
        return Err(Error::new(
            ErrorKind::Storage,
            format_args!(
                "{} has format version {found}, and this Tideload reads up to version {FORMAT_VERSION}: upgrade Tideload",
                directory.join("catalog.db").display()
            ),
        ));
    }
    sqlite.write(|sql| {
        // Another process may have done it meanwhile.
        let found = version(sql)?;
        if found < 1 {
            create_version_1(sql)?;
        }
        if found < 2 {
            migrate_to_version_2(sql, directory)?;
        }
        if found < 3 {
            sql.execute_batch(streaming::SCHEMA)?;
        }
        Ok(sql.pragma_update(None, "user_version", FORMAT_VERSION.max(found))?)
    })
}

impl Warehouse {
    /// Opens a warehouse, and creates it if there is none. One that is not where its catalog says
    /// refuses every change.
    pub fn open(directory: &Path) -> Result<Self> {
        Self::open_with(directory, bring_up_to_date, WhenDisplaced::RefuseWrites)
    }
}
