//! A SQLite file, and transactions on it.

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rusqlite::{Connection, ErrorCode, TransactionBehavior};
use tideload_base::{Error, ErrorKind, Result};

use crate::disk::{Disk, is_nearly_full};

const BUSY_TIMEOUT: Duration = Duration::from_secs(20);

pub(crate) struct Sqlite {
    file: PathBuf,
    connection: Mutex<Connection>,
    has_write_ahead_log: bool,
    /// Why nothing may be written.
    refusal: Option<Error>,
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
        Self::Ours(Error::new(
            ErrorKind::Storage,
            format_args!("the catalog holds a damaged record: {error}"),
        ))
    }
}

impl Failure {
    pub(crate) fn explain(self, file: &Path) -> Error {
        match self {
            Self::Ours(error) => error,
            Self::Sql(error) => {
                let is_full = match error.sqlite_error_code() {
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
                let may_pass = matches!(
                    error.sqlite_error_code(),
                    Some(ErrorCode::DatabaseBusy | ErrorCode::SystemIoFailure)
                );
                let kind = if may_pass {
                    ErrorKind::Unavailable
                } else {
                    ErrorKind::Storage
                };
                Error::new(kind, format_args!("{file}: {error}"))
            }
        }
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
    /// Creates the file if there is none. Only our own has its kind of journal chosen.
    pub(crate) fn open(file: &Path, is_own: bool) -> Result<Self> {
        Self::connect(file, is_own).map_err(|failure| failure.explain(file))
    }

    fn connect(file: &Path, is_own: bool) -> Attempt<Self> {
        let connection = Connection::open(file)?;
        connection.busy_timeout(BUSY_TIMEOUT)?;
        if is_own {
            let is_new = connection
                .pragma_query_value(None, "user_version", |row| row.get::<_, i64>(0))?
                == 0;
            let mode = journal_mode(file);
            // The host that exports a directory sees a local disk, and must not undo the choice of the others.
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
        self.refusal.clone().map_or(Ok(()), Err)
    }

    pub(crate) fn read<T>(&self, work: impl FnOnce(&Connection) -> Attempt<T>) -> Result<T> {
        let connection = self
            .connection
            .lock()
            .unwrap_or_else(|poisoned| poisoned.into_inner());
        work(&connection).map_err(|failure| failure.explain(&self.file))
    }

    /// One transaction, which is on the disk when this returns.
    pub(crate) fn write<T>(&self, work: impl FnOnce(&Connection) -> Attempt<T>) -> Result<T> {
        self.transaction("full", work)
    }

    /// One transaction that a power cut may undo.
    pub(crate) fn note<T>(&self, work: impl FnOnce(&Connection) -> Attempt<T>) -> Result<T> {
        // Without a write-ahead log, a power cut could damage the file.
        self.transaction(
            if self.has_write_ahead_log {
                "normal"
            } else {
                "full"
            },
            work,
        )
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
