//! A SQLite file, and transactions on it.

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rusqlite::{Connection, ErrorCode, TransactionBehavior};
use tideload_formats::{Error, ErrorKind, Result};

const BUSY_TIMEOUT: Duration = Duration::from_secs(20);

pub(crate) struct Sqlite {
    file: PathBuf,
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
                // On a disk with no room at all, SQLite cannot grow its shared memory, and calls that an I/O error.
                let may_pass = matches!(
                    error.sqlite_error_code(),
                    Some(ErrorCode::DatabaseBusy | ErrorCode::DiskFull | ErrorCode::SystemIoFailure)
                );
                let kind = if may_pass { ErrorKind::Unavailable } else { ErrorKind::Storage };
                Error::new(kind, format_args!("{}: {error}", file.display()))
            }
        }
    }
}

impl Sqlite {
    /// Creates the file if there is none. Only our own is switched to a write-ahead log.
    pub(crate) fn open(file: &Path, is_own: bool) -> Result<Self> {
        let connection = Self::connect(file, is_own).map_err(|failure| failure.explain(file))?;
        Ok(Self { file: file.to_owned(), connection: Mutex::new(connection) })
    }

    fn connect(file: &Path, is_own: bool) -> Attempt<Connection> {
        let (connection, start) = (Connection::open(file)?, Instant::now());
        connection.busy_timeout(BUSY_TIMEOUT)?;
        // The switch to a write-ahead log does not wait for other processes by itself.
        while is_own && let Err(error) = connection.pragma_update(None, "journal_mode", "wal") {
            if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy) || start.elapsed() > BUSY_TIMEOUT {
                return Err(error.into());
            }
            std::thread::sleep(Duration::from_millis(fastrand::u64(1..20)));
        }
        Ok(connection)
    }

    pub(crate) fn read<T>(&self, work: impl FnOnce(&Connection) -> Attempt<T>) -> Result<T> {
        let connection = self.connection.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        work(&connection).map_err(|failure| failure.explain(&self.file))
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
}
