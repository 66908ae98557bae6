//! A SQLite file, and transactions on it.

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rusqlite::{Connection, ErrorCode, TransactionBehavior};
use tideload_base::{Error, ErrorKind, Result};

use super::disk::{Disk, is_nearly_full};

const BUSY_TIMEOUT: Duration = Duration::from_secs(20);

/// A connection to a SQLite file, which threads take turns to use.
pub(crate) struct Sqlite {
    file: PathBuf,
    connection: Mutex<Connection>,
    has_write_ahead_log: bool,
    /// This is the error that every write gets, if nothing may be written.
    refusal: Option<Error>,
}

/// An error inside a transaction.
pub(crate) enum Failure {
    Sql(rusqlite::Error),
    Ours(Error),
}

/// The result of work inside a transaction.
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
        Self::Ours(Error::new(
            ErrorKind::Storage,
            format_args!("the catalog holds a damaged record: {error}"),
        ))
    }
}

impl Failure {
    /// Turns the failure into an error that names the SQLite file.
    fn explain(self, file: &Path) -> Error {
        let error = match self {
            Self::Ours(error) => return error,
            Self::Sql(error) => error,
        };
        let code = error.sqlite_error_code();
        let is_full = match code {
            Some(ErrorCode::DiskFull) => true,
            // On a disk with no room at all, SQLite cannot make its log, and says only that.
            Some(ErrorCode::SystemIoFailure | ErrorCode::CannotOpen) => {
                file.parent().is_some_and(is_nearly_full)
            }
            _ => false,
        };
        let file = file.display();
        if is_full {
            return Error::new(
                ErrorKind::Unavailable,
                format_args!("cannot write {file}: the disk is full"),
            );
        }
        let kind = match code {
            Some(ErrorCode::DatabaseBusy | ErrorCode::SystemIoFailure) => ErrorKind::Unavailable,
            _ => ErrorKind::Storage,
        };
        Error::new(kind, format_args!("{file}: {error}"))
    }
}

/// A write-ahead log is quicker, but its readers share memory, and so must all be on one host.
fn journal_mode(file: &Path) -> &'static str {
    let is_shared = file
        .parent()
        .and_then(Disk::holding)
        .is_some_and(|disk| disk.is_shared_between_hosts);
    if is_shared { "delete" } else { "wal" }
}

fn set_journal_mode(connection: &Connection, mode: &str) -> rusqlite::Result<()> {
    let start = Instant::now();
    // The switch does not wait for other processes by itself.
    while let Err(error) = connection.pragma_update(None, "journal_mode", mode) {
        if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy)
            || start.elapsed() > BUSY_TIMEOUT
        {
            return Err(error);
        }
        std::thread::sleep(Duration::from_millis(fastrand::u64(1..20)));
    }
    Ok(())
}

impl Sqlite {
    /// Opens or creates the warehouse's own file, and chooses its kind of journal.
    pub(crate) fn open_own(file: &Path) -> Result<Self> {
        Self::connect(file, true).map_err(|failure| failure.explain(file))
    }

    /// Opens or creates the file of another catalog, whose kind of journal stays as it is.
    pub(crate) fn open_foreign(file: &Path) -> Result<Self> {
        Self::connect(file, false).map_err(|failure| failure.explain(file))
    }

    fn connect(file: &Path, is_own: bool) -> Attempt<Self> {
        let connection = Connection::open(file)?;
        connection.busy_timeout(BUSY_TIMEOUT)?;
        if is_own {
            let version: i64 =
                connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
            let is_new = version == 0;
            let mode = journal_mode(file);
            // The host that exports a directory sees a local disk, and must not undo the choice of
            // the others.
            if is_new || mode != "wal" {
                set_journal_mode(&connection, mode)?;
            }
        }
        let mode: String = connection.pragma_query_value(None, "journal_mode", |row| row.get(0))?;
        let connection = Mutex::new(connection);
        Ok(Self {
            file: file.to_owned(),
            connection,
            has_write_ahead_log: mode == "wal",
            refusal: None,
        })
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
        let connection = self
            .connection
            .lock()
            .unwrap_or_else(|poisoned| poisoned.into_inner());
        work(&connection).map_err(|failure| failure.explain(&self.file))
    }

    /// Runs one transaction, which is on the disk when this returns.
    pub(crate) fn write<T>(&self, work: impl FnOnce(&Connection) -> Attempt<T>) -> Result<T> {
        self.transaction("full", work)
    }

    /// Runs one transaction that a power cut may undo.
    pub(crate) fn note<T>(&self, work: impl FnOnce(&Connection) -> Attempt<T>) -> Result<T> {
        // Without a write-ahead log, a power cut could damage the file.
        let synchronous = if self.has_write_ahead_log {
            "normal"
        } else {
            "full"
        };
        self.transaction(synchronous, work)
    }

    fn transaction<T>(
        &self,
        synchronous: &str,
        work: impl FnOnce(&Connection) -> Attempt<T>,
    ) -> Result<T> {
        self.check_writable()?;
        self.read(|sql| {
            sql.pragma_update(None, "synchronous", synchronous)?;
            let transaction =
                rusqlite::Transaction::new_unchecked(sql, TransactionBehavior::Immediate)?;
            let outcome = work(&transaction)?;
            transaction.commit()?;
            Ok(outcome)
        })
    }
}

/// Runs a query, and returns the first column of each row.
pub(crate) fn select_column<T: rusqlite::types::FromSql>(
    sql: &Connection,
    query: &str,
    parameters: impl rusqlite::Params,
) -> Attempt<Vec<T>> {
    let mut statement = sql.prepare(query)?;
    let mut rows = statement.query(parameters)?;
    let mut values = Vec::new();
    while let Some(row) = rows.next()? {
        values.push(row.get(0)?);
    }
    Ok(values)
}
