//! The versions of the catalog's format, and the steps from each to the next. A new catalog takes all the steps too.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rusqlite::Connection;
use tideload_base::{Error, ErrorKind, Result};

use crate::pointers::{self, Pointers};
use crate::sqlite::{Attempt, Sqlite};
use crate::{deletions, epochs, hive, home, loads, warehouse, writers};

const FORMAT_VERSION: i64 = 2;

fn version(sql: &Connection) -> Attempt<i64> {
    Ok(sql.pragma_query_value(None, "user_version", |row| row.get(0))?)
}

/// A copy that is made of hard links shares its catalog with the original, which a write would change too.
pub(crate) fn check_not_linked(directory: &Path) -> Result<()> {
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
        warehouse::SCHEMA,
        loads::SCHEMA,
        epochs::SCHEMA,
        writers::SCHEMA,
        hive::SCHEMA,
    ] {
        sql.execute_batch(part)?;
    }
    Pointers::own(sql).create_database("default").map(drop)
}

fn migrate_to_version_2(sql: &Connection, directory: &Path) -> Attempt<()> {
    let home = home::infer_home(sql, directory)?;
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
pub(crate) fn bring_up_to_date(sqlite: &Sqlite, directory: &Path) -> Result<()> {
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
        Ok(sql.pragma_update(None, "user_version", FORMAT_VERSION.max(found))?)
    })
}
