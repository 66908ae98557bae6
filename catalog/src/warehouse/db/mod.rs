//! The SQL database of a catalog, in SQLite or in PostgreSQL, and transactions on it.
//!
//! Statements are written once, in what both understand. In both, one transaction writes at a time.

mod postgres;
mod sqlite;
mod values;

use std::path::Path;
use std::sync::{Mutex, PoisonError};

use rusqlite::types::FromSql;
use tideload_base::{Error, ErrorKind, Result};
use tideload_stores::{PostgresAddress, SqlOutcome, SqlValue};

use self::postgres::InPostgres;
pub(crate) use self::postgres::connect as connect_to_postgres;
use self::sqlite::InSqlite;
pub(crate) use self::values::{Parameters, Row};

/// A connection, which threads take turns to use.
pub(crate) struct CatalogDb {
    connection: Mutex<Connection>,
    /// This is the error that every write gets, if nothing may be written.
    refusal: Option<Error>,
}

/// What statements are sent to.
pub(crate) enum Connection {
    Sqlite(InSqlite),
    Postgres(Box<InPostgres>),
}

/// An error inside a transaction. It is a type of its own so that `?` takes a damaged record.
pub(crate) struct Failure(Error);

/// The result of work inside a transaction.
pub(crate) type Attempt<T> = Result<T, Failure>;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl From<serde_json::Error> for Failure {
    fn from(error: serde_json::Error) -> Self {
        damaged(error)
    }
}

fn damaged(cause: impl std::fmt::Display) -> Failure {
    Failure(Error::new(
        ErrorKind::Storage,
        format_args!("the catalog holds a damaged record: {cause}"),
    ))
}

/// Whether a power cut may undo a transaction.
#[derive(Clone, Copy, PartialEq)]
enum Durability {
    Full,
    Relaxed,
}

impl CatalogDb {
    fn new(connection: Connection) -> Self {
        Self {
            connection: Mutex::new(connection),
            refusal: None,
        }
    }

    /// Opens or creates the warehouse's own file, and chooses its kind of journal.
    pub(crate) fn open_own(file: &Path) -> Result<Self> {
        Ok(Self::new(Connection::Sqlite(InSqlite::open(file, true)?)))
    }

    /// Opens or creates the file of another catalog, whose kind of journal stays as it is.
    pub(crate) fn open_foreign(file: &Path) -> Result<Self> {
        Ok(Self::new(Connection::Sqlite(InSqlite::open(file, false)?)))
    }

    pub(crate) fn open_postgres(address: &PostgresAddress) -> Result<Self> {
        Ok(Self::new(Connection::Postgres(
            InPostgres::open(address)?.into(),
        )))
    }

    /// From now on every transaction fails with this error.
    pub(crate) fn refuse_writes(&mut self, refusal: Error) {
        self.refusal = Some(refusal);
    }

    pub(crate) fn check_writable(&self) -> Result<()> {
        match &self.refusal {
            Some(refusal) => Err(refusal.clone()),
            None => Ok(()),
        }
    }

    /// Runs queries outside a transaction.
    pub(crate) fn read<T>(&self, work: impl FnOnce(&Connection) -> Attempt<T>) -> Result<T> {
        let mut connection = self
            .connection
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        if let Connection::Postgres(postgres) = &mut *connection {
            postgres.reconnect_if_needed()?;
        }
        work(&connection).map_err(|failure| failure.0)
    }

    /// Runs one transaction, which is on the disk when this returns.
    pub(crate) fn write<T>(&self, work: impl FnOnce(&Connection) -> Attempt<T>) -> Result<T> {
        self.transaction(Durability::Full, work)
    }

    /// Runs one transaction that a power cut may undo.
    pub(crate) fn note<T>(&self, work: impl FnOnce(&Connection) -> Attempt<T>) -> Result<T> {
        self.transaction(Durability::Relaxed, work)
    }

    fn transaction<T>(
        &self,
        durability: Durability,
        work: impl FnOnce(&Connection) -> Attempt<T>,
    ) -> Result<T> {
        self.check_writable()?;
        self.read(|sql| match sql {
            Connection::Sqlite(sqlite) => sqlite.transaction(durability, || work(sql)),
            Connection::Postgres(postgres) => postgres.transaction(|| work(sql)),
        })
    }
}

impl Connection {
    /// Runs a statement whose parameters are `?`, or `?1` and so on.
    pub(crate) fn exchange(
        &self,
        statement: &str,
        parameters: Vec<SqlValue>,
    ) -> Attempt<SqlOutcome> {
        Ok(match self {
            Self::Sqlite(sqlite) => sqlite.exchange(statement, parameters)?,
            Self::Postgres(postgres) => postgres.exchange(statement, parameters)?,
        })
    }

    /// Runs a statement, and returns how many rows it changed.
    pub(crate) fn execute(&self, statement: &str, parameters: impl Parameters) -> Attempt<u64> {
        Ok(self.exchange(statement, parameters.values()?)?.changed)
    }

    pub(crate) fn query(&self, query: &str, parameters: impl Parameters) -> Attempt<Vec<Row>> {
        Ok(Row::all_of(self.exchange(query, parameters.values()?)?))
    }

    /// Returns whether a query finds a row.
    pub(crate) fn exists(&self, query: &str, parameters: impl Parameters) -> Attempt<bool> {
        Ok(!self
            .query(&format!("{query} LIMIT 1"), parameters)?
            .is_empty())
    }

    /// Runs statements that define tables, with SQLite's names of types.
    pub(crate) fn execute_batch(&self, script: &str) -> Attempt<()> {
        Ok(match self {
            Self::Sqlite(sqlite) => sqlite.run(script),
            Self::Postgres(postgres) => postgres.define(script),
        }?)
    }

    /// Returns SQL for a field of the JSON in a column, as a text.
    pub(crate) fn json_field(&self, column: &str, field: &str) -> String {
        match self {
            Self::Sqlite(_) => format!("({column} ->> '{field}')"),
            // PostgreSQL reads no JSON that holds a zero, as the text of a bad row may.
            Self::Postgres(_) => {
                format!(r"(replace({column}, E'\\u0000', E'\\u0020')::json ->> '{field}')")
            }
        }
    }

    /// Returns the clause by which a transaction keeps other engines from the rows that it reads.
    pub(crate) fn row_lock(&self) -> &'static str {
        match self {
            Self::Postgres(postgres) if postgres.is_in_transaction() => " FOR UPDATE",
            _ => "",
        }
    }

    pub(crate) fn is_sqlite(&self) -> bool {
        matches!(self, Self::Sqlite(_))
    }
}

/// Runs a query, and returns the first column of each row.
pub(crate) fn select_column<T: FromSql>(
    sql: &Connection,
    query: &str,
    parameters: impl Parameters,
) -> Attempt<Vec<T>> {
    sql.query(query, parameters)?
        .iter()
        .map(|row| row.get(0))
        .collect()
}

/// Runs a statement that gives one value.
pub(crate) fn select_value<T: FromSql>(
    sql: &Connection,
    query: &str,
    parameters: impl Parameters,
) -> Attempt<T> {
    let value = select_column(sql, query, parameters)?.pop();
    value.ok_or_else(|| damaged("a row is missing"))
}
