//! `tideload adopt --catalog`: moves a warehouse's catalog from SQLite to PostgreSQL.
//!
//! Never do both take changes. First the SQLite file retires: its tables get other names, so that
//! even a process that has it open can do nothing more. Then one transaction fills PostgreSQL, and
//! last the directory learns the URL. A move that is cut off is finished by running it again.

use std::path::Path;

use tideload_base::{Error, ErrorKind, Result, failpoint};
use tideload_stores::SqlValue;

use super::versions::{FORMAT_VERSION, RETIRED, migrate, set_version, version};
use crate::labels::State;
use crate::warehouse::db::{Attempt, CatalogDb, Connection, select_column, select_value};
use crate::warehouse::pointers::{self, Pointers};
use crate::warehouse::shared::{address_of, remember_url, remembered_url};
use crate::warehouse::{Warehouse, local_directory};

const RETIRED_PREFIX: &str = "moved_";

/// The retired file names the database that it is bound for, and the move has a number of its own.
const HANDOVER: &str = "CREATE TABLE handover (target TEXT NOT NULL, id TEXT NOT NULL)";

fn usage(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Usage, message)
}

fn table_names(sql: &Connection, pattern: &str) -> Attempt<Vec<String>> {
    select_column(
        sql,
        "SELECT name FROM sqlite_schema WHERE type = 'table' AND name GLOB ?",
        [pattern],
    )
}

/// Fails unless the target has no warehouse, and no Iceberg tables under our catalog's name.
fn check_empty(target: &Connection) -> Attempt<()> {
    target.execute_batch(pointers::SCHEMA)?;
    if version(target)? != 0 || !Pointers::own(target).databases()?.is_empty() {
        return Err(usage("that database holds a warehouse already. Name another, or another schema with ?currentSchema=").into());
    }
    Ok(())
}

fn retire(own: &Connection, url: &str) -> Attempt<()> {
    for name in [
        table_names(own, "tideload_*")?,
        table_names(own, "iceberg_*")?,
    ]
    .concat()
    {
        own.execute_batch(&format!(
            "ALTER TABLE \"{name}\" RENAME TO \"{RETIRED_PREFIX}{name}\""
        ))?;
    }
    own.execute_batch(HANDOVER)?;
    own.execute(
        "INSERT INTO handover VALUES (?, ?)",
        (url, uuid::Uuid::new_v4().to_string()),
    )?;
    set_version(own, RETIRED)
}

/// Takes back a retirement, after PostgreSQL has refused the catalog.
fn reinstate(own: &Connection) -> Attempt<()> {
    for name in table_names(own, &format!("{RETIRED_PREFIX}*"))? {
        own.execute_batch(&format!(
            "ALTER TABLE \"{name}\" RENAME TO \"{}\"",
            &name[RETIRED_PREFIX.len()..]
        ))?;
    }
    own.execute_batch("DROP TABLE handover")?;
    set_version(own, FORMAT_VERSION)
}

fn copy_table(own: &Connection, target: &Connection, name: &str) -> Attempt<()> {
    let content = own.exchange(
        &format!("SELECT * FROM \"{RETIRED_PREFIX}{name}\""),
        Vec::new(),
    )?;
    let columns = content.columns.join(", ");
    let places = vec!["?"; content.columns.len()].join(", ");
    // The new catalog has its first database already, which the old one may have dropped.
    if name == "iceberg_namespace_properties" {
        Pointers::own(target).drop_database("default")?;
    }
    for row in content.rows {
        target.exchange(
            &format!("INSERT INTO {name} ({columns}) VALUES ({places})"),
            row,
        )?;
    }
    // A job's number is never used again, even if its record is gone.
    let last = "SELECT seq FROM sqlite_sequence WHERE name = ? AND seq > 0";
    if let Some(last) = select_column::<i64>(own, last, [format!("{RETIRED_PREFIX}{name}")])?.pop()
    {
        let values = vec![SqlValue::Text(name.to_owned()), SqlValue::Integer(last)];
        target.exchange("SELECT setval(pg_get_serial_sequence(?, 'id'), ?)", values)?;
    }
    Ok(())
}

/// Fills the target, unless this very move has done so.
fn copy(own: &Connection, target: &Connection, directory: &Path) -> Attempt<()> {
    let id: String = select_value(own, "SELECT id FROM handover", ())?;
    if version(target)? != 0
        && target.exists("SELECT 1 FROM tideload_home WHERE identity = ?", [&id])?
    {
        return Ok(());
    }
    check_empty(target)?;
    migrate(target, directory)?;
    for name in table_names(own, &format!("{RETIRED_PREFIX}*"))? {
        copy_table(own, target, &name[RETIRED_PREFIX.len()..])?;
    }
    target.execute("UPDATE tideload_home SET identity = ?", [id])?;
    Ok(())
}

impl Warehouse {
    /// Moves the catalog of the warehouse in `directory` to the PostgreSQL database at `url`. Returns
    /// false if it is there already.
    pub fn hand_over(directory: &Path, url: &str) -> Result<bool> {
        let directory = local_directory(directory)?;
        let address = address_of(url)?;
        match remembered_url(directory)? {
            Some(known) if known == url => return Ok(false),
            Some(known) => return Err(usage(format_args!("the catalog is at {known} already"))),
            None => {}
        }
        let file = directory.join("catalog.db");
        if !file.is_file() {
            return Err(usage(format_args!(
                "{} is no warehouse: it has no catalog.db",
                directory.display()
            )));
        }
        let target = CatalogDb::open_postgres(&address)?;
        let own = CatalogDb::open_own(&file)?;
        let is_first_try = own.read(version)? != RETIRED;
        if is_first_try {
            target.write(check_empty)?;
            Self::open(directory)?.retire(url)?;
        }
        let bound_for: String =
            own.read(|sql| select_value(sql, "SELECT target FROM handover", ()))?;
        if bound_for != url {
            return Err(usage(format_args!(
                "the move to {bound_for} was cut off: finish that one"
            )));
        }
        failpoint("adopt.before")?;
        if let Err(error) = own.read(|own| Ok(target.write(|target| copy(own, target, directory))?))
        {
            // After any other error, PostgreSQL may have the catalog all the same.
            if is_first_try && !error.is_retryable() {
                own.write(reinstate)?;
            }
            return Err(error);
        }
        failpoint("adopt.after")?;
        remember_url(directory, url)?;
        Ok(true)
    }

    fn retire(&self, url: &str) -> Result<()> {
        let _no_server = self.lock_for_server()?;
        if let Some(load) = self
            .loads(None, None)?
            .iter()
            .find(|load| load.state == State::Loading)
        {
            let message = format!(
                "job {} is running. Move the catalog when it has ended",
                load.id
            );
            return Err(Error::new(ErrorKind::Unavailable, message));
        }
        self.db.write(|sql| retire(sql, url))
    }
}
