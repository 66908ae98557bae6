//! A catalog's database in a SQLite file.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rusqlite::types::ToSqlOutput;
use rusqlite::{Connection, ErrorCode, Transaction, TransactionBehavior, params_from_iter};
use tideload_base::{Error, ErrorKind, Result};
use tideload_stores::{SqlOutcome, SqlValue};

use super::values::{from_sqlite, to_sqlite};
use super::{Attempt, Durability};
use crate::warehouse::disk::{Disk, is_nearly_full};

const BUSY_TIMEOUT: Duration = Duration::from_secs(20);

/// A connection to a SQLite file.
pub(crate) struct InSqlite {
    file: PathBuf,
    connection: Connection,
    has_write_ahead_log: bool,
}

/// Turns an error of SQLite into one that names the file.
fn explain(error: rusqlite::Error, file: &Path) -> Error {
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

impl InSqlite {
    /// Opens or creates a file. Only the warehouse's own gets the kind of journal that we choose.
    pub(super) fn open(file: &Path, is_own: bool) -> Result<Self> {
        Self::connect(file, is_own).map_err(|error| explain(error, file))
    }

    fn connect(file: &Path, is_own: bool) -> rusqlite::Result<Self> {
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
        Ok(Self {
            file: file.to_owned(),
            connection,
            has_write_ahead_log: mode == "wal",
        })
    }

    pub(super) fn transaction<T>(
        &self,
        durability: Durability,
        work: impl FnOnce() -> Attempt<T>,
    ) -> Attempt<T> {
        let explain = |error| explain(error, &self.file);
        // Without a write-ahead log, a power cut could damage the file.
        let may_relax = durability == Durability::Relaxed && self.has_write_ahead_log;
        let synchronous = if may_relax { "normal" } else { "full" };
        self.connection
            .pragma_update(None, "synchronous", synchronous)
            .map_err(explain)?;
        let transaction =
            Transaction::new_unchecked(&self.connection, TransactionBehavior::Immediate)
                .map_err(explain)?;
        let outcome = work()?;
        transaction.commit().map_err(explain)?;
        Ok(outcome)
    }

    pub(super) fn run(&self, script: &str) -> Result<()> {
        self.connection
            .execute_batch(script)
            .map_err(|error| explain(error, &self.file))
    }

    pub(super) fn exchange(
        &self,
        statement: &str,
        parameters: Vec<SqlValue>,
    ) -> Result<SqlOutcome> {
        self.gather(statement, &parameters)
            .map_err(|error| explain(error, &self.file))
    }

    fn gather(&self, statement: &str, parameters: &[SqlValue]) -> rusqlite::Result<SqlOutcome> {
        let mut statement = self.connection.prepare(statement)?;
        let mut outcome = SqlOutcome {
            columns: statement
                .column_names()
                .into_iter()
                .map(str::to_owned)
                .collect(),
            ..SqlOutcome::default()
        };
        let parameters = parameters
            .iter()
            .map(|value| ToSqlOutput::Borrowed(to_sqlite(value)));
        let mut rows = statement.query(params_from_iter(parameters))?;
        while let Some(row) = rows.next()? {
            let values =
                (0..outcome.columns.len()).map(|index| row.get_ref(index).map(from_sqlite));
            outcome.rows.push(values.collect::<rusqlite::Result<_>>()?);
        }
        outcome.changed = self.connection.changes();
        Ok(outcome)
    }
}
