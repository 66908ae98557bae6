//! The warehouse directory and its `catalog.db`: databases and tables.

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rusqlite::{Connection, ErrorCode, OptionalExtension, TransactionBehavior};
use tideload_formats::{Error, ErrorKind, Result};
use tideload_planner::ast::TableName;
use tideload_planner::{Properties, Table, suggestion};

use crate::iceberg::IcebergTable;
use crate::pointers::Pointers;
use crate::store::{Stores, restore_secrets, without_secrets};
use crate::{StoredTable, loads};

const FORMAT_VERSION: i64 = 1;
const BUSY_TIMEOUT: Duration = Duration::from_secs(20);

const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS tideload_stores (
        database TEXT NOT NULL, name TEXT NOT NULL, properties TEXT NOT NULL, PRIMARY KEY (database, name));";

pub struct Warehouse {
    directory: PathBuf,
    connection: Mutex<Connection>,
}

/// An error inside a transaction.
pub(crate) enum Failure {
    Sql(rusqlite::Error),
    Ours(Error),
}

pub(crate) type Attempt<T> = Result<T, Failure>;

impl From<rusqlite::Error> for Failure {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sql(error)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Ours(error)
    }
}

impl From<serde_json::Error> for Failure {
    fn from(error: serde_json::Error) -> Self {
        Self::Ours(Error::new(ErrorKind::Storage, format_args!("the catalog holds a damaged record: {error}")))
    }
}

impl Failure {
    pub(crate) fn explain(self, file: &Path) -> Error {
        match self {
            Self::Ours(error) => error,
            Self::Sql(error) => {
                let may_pass = matches!(error.sqlite_error_code(), Some(ErrorCode::DatabaseBusy | ErrorCode::DiskFull));
                let kind = if may_pass { ErrorKind::Unavailable } else { ErrorKind::Storage };
                Error::new(kind, format_args!("{}: {error}", file.display()))
            }
        }
    }
}

/// A name as one harmless part of a path. It never holds a dot, so it cannot meet the warehouse's own files.
pub(crate) fn directory_name(name: &str) -> String {
    const UNSAFE: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-');
    utf8_percent_encode(name, UNSAFE).to_string()
}

fn check_name(name: &str, what: &str) -> Result<()> {
    if name.is_empty() || directory_name(name).len() > 240 || name.contains(['.', '$']) {
        return Err(Error::statement(format_args!(
            "{name:?} cannot name a {what}: a name is not empty, holds no . or $, and fits a directory's name"
        )));
    }
    Ok(())
}

impl Warehouse {
    /// Creates the warehouse if there is none.
    pub fn open(directory: &Path) -> Result<Self> {
        let unusable = |error| {
            Error::new(ErrorKind::Storage, format_args!("cannot use {} as a warehouse: {error}", directory.display()))
        };
        let directory = std::fs::create_dir_all(directory).and_then(|()| directory.canonicalize()).map_err(unusable)?;
        let file = directory.join("catalog.db");
        let connection = Self::connect(&file).map_err(|failure| failure.explain(&file))?;
        let warehouse = Self { directory, connection: Mutex::new(connection) };
        let version = |sql: &Connection| sql.pragma_query_value(None, "user_version", |row| row.get::<_, i64>(0));
        match warehouse.read(|sql| Ok(version(sql)?))? {
            FORMAT_VERSION => {}
            0 => warehouse.write(|sql| {
                if version(sql)? == 0 {
                    [crate::pointers::SCHEMA, SCHEMA, loads::SCHEMA]
                        .iter()
                        .try_for_each(|part| sql.execute_batch(part))?;
                    Pointers::own(sql).create_database("default")?;
                }
                Ok(sql.pragma_update(None, "user_version", FORMAT_VERSION)?)
            })?,
            newer => {
                return Err(Error::new(
                    ErrorKind::Storage,
                    format_args!(
                        "{} has format version {newer}, and this Tideload reads version {FORMAT_VERSION}: upgrade Tideload",
                        file.display()
                    ),
                ));
            }
        }
        Ok(warehouse)
    }

    fn connect(file: &Path) -> Attempt<Connection> {
        let (connection, start) = (Connection::open(file)?, Instant::now());
        connection.busy_timeout(BUSY_TIMEOUT)?;
        // The switch to a write-ahead log does not wait for other processes by itself.
        while let Err(error) = connection.pragma_update(None, "journal_mode", "wal") {
            if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy) || start.elapsed() > BUSY_TIMEOUT {
                return Err(error.into());
            }
            std::thread::sleep(Duration::from_millis(fastrand::u64(1..20)));
        }
        Ok(connection)
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    pub(crate) fn read<T>(&self, work: impl FnOnce(&Connection) -> Attempt<T>) -> Result<T> {
        let connection = self.connection.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        work(&connection).map_err(|failure| failure.explain(&self.directory.join("catalog.db")))
    }

    /// One transaction, which is on the disk when this returns.
    pub(crate) fn write<T>(&self, work: impl FnOnce(&Connection) -> Attempt<T>) -> Result<T> {
        self.transaction("full", work)
    }

    /// One transaction that a power cut may undo.
    pub(crate) fn note<T>(&self, work: impl FnOnce(&Connection) -> Attempt<T>) -> Result<T> {
        self.transaction("normal", work)
    }

    fn transaction<T>(&self, synchronous: &str, work: impl FnOnce(&Connection) -> Attempt<T>) -> Result<T> {
        self.read(|sql| {
            sql.pragma_update(None, "synchronous", synchronous)?;
            let transaction = rusqlite::Transaction::new_unchecked(sql, TransactionBehavior::Immediate)?;
            let outcome = work(&transaction)?;
            transaction.commit()?;
            Ok(outcome)
        })
    }

    pub fn databases(&self) -> Result<Vec<String>> {
        self.read(|sql| Pointers::own(sql).databases())
    }

    pub fn require_database(&self, name: &str) -> Result<()> {
        self.read(|sql| Pointers::own(sql).require_database(name))
    }

    /// Returns whether it is new.
    pub fn create_database(&self, name: &str) -> Result<bool> {
        check_name(name, "database")?;
        self.write(|sql| Pointers::own(sql).create_database(name))
    }

    /// Returns whether it was there. Its labels go with it.
    pub fn drop_database(&self, name: &str) -> Result<bool> {
        if name == "default" {
            return Err(Error::statement("the database default cannot be dropped"));
        }
        self.write(|sql| {
            if let Some(table) = Pointers::own(sql).tables(name)?.first() {
                return Err(Error::statement(format_args!(
                    "database {name} still holds {table}: drop its tables first"
                ))
                .into());
            }
            loads::forget(sql, |load| load.database == name)?;
            Pointers::own(sql).drop_database(name)
        })
    }

    pub fn tables(&self, database: &str) -> Result<Vec<String>> {
        self.require_database(database)?;
        self.read(|sql| Pointers::own(sql).tables(database))
    }

    /// `lent` has the store properties of the session's statements, for secrets that the catalog does not hold.
    pub fn find_table(&self, name: &TableName, lent: &[Properties]) -> Result<Option<StoredTable>> {
        let found = self.read(|sql| {
            let select = "SELECT properties FROM tideload_stores WHERE database = ? AND name = ?";
            let stored: Option<String> =
                sql.query_row(select, (name.database(), &name.table), |row| row.get(0)).optional()?;
            let stored: Properties = stored.as_deref().map(serde_json::from_str).transpose()?.unwrap_or_default();
            Ok(Pointers::own(sql).get(name)?.map(|pointer| (pointer, stored)))
        })?;
        let Some((pointer, stored)) = found else { return Ok(None) };
        let stores = Stores::new(restore_secrets(&stored, lent)).into();
        let table = IcebergTable::read(pointer, stores).and_then(|iceberg| StoredTable::new(name, iceberg));
        table.map(Some).map_err(|error| error.at(format_args!("table {name}")))
    }

    pub fn table(&self, name: &TableName, lent: &[Properties]) -> Result<StoredTable> {
        self.find_table(name, lent)?.ok_or(()).or_else(|()| {
            let known = self.tables(name.database())?;
            let hint = suggestion(&name.table, known.iter().map(String::as_str));
            Err(Error::statement(format_args!("table {name} does not exist{hint}")))
        })
    }

    pub fn has_table(&self, name: &TableName) -> Result<bool> {
        self.read(|sql| Ok(Pointers::own(sql).get(name)?.is_some()))
    }

    /// Returns whether it is new.
    pub fn create_table(&self, table: &Table, location: Option<&str>, store: Properties) -> Result<bool> {
        let name = &table.name;
        check_name(&name.table, "table")?;
        self.require_database(name.database())?;
        let own = self.directory.join(directory_name(name.database())).join(directory_name(&name.table));
        let (stored, stores) = (without_secrets(&store), Stores::new(store));
        let location = match location {
            Some(location) => stores.absolute(location)?,
            None => format!("file://{}", own.display()),
        };
        let iceberg = IcebergTable::create(table, location.trim_end_matches('/'), stores.into())?;
        let is_new = self.write(|sql| {
            Pointers::own(sql).require_database(name.database())?;
            let is_new = Pointers::own(sql).insert(name, &iceberg.pointer)?;
            if is_new {
                let row = (name.database(), &name.table, serde_json::to_string(&stored)?);
                sql.execute("INSERT OR REPLACE INTO tideload_stores VALUES (?, ?, ?)", row)?;
            }
            Ok(is_new)
        });
        if is_new == Ok(false) {
            iceberg.delete_files()?;
        }
        is_new
    }

    /// Deletes the files that the table's metadata names, and frees the labels that loaded this table alone.
    pub fn drop_table(&self, table: &StoredTable) -> Result<()> {
        let name = &table.definition.name;
        let pointer = self.write(|sql| {
            loads::forget(sql, |load| load.details.tables == [table.id()])?;
            sql.execute("DELETE FROM tideload_stores WHERE database = ? AND name = ?", (name.database(), &name.table))?;
            Pointers::own(sql).remove(name)
        })?;
        let last = pointer.map(|pointer| IcebergTable::read(pointer, table.stores().clone()));
        let deleted = last.map_or(Ok(()), |last| last?.delete_files());
        deleted.map_err(|error| error.at(format_args!("{name} is dropped, but some of its files are left")))
    }
}
