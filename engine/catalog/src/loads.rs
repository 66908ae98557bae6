//! Labels, and the record of each attempt to load under one.
//!
//! An attempt owns its label while it holds a lock on a file, which its death releases, and while it renews its
//! lease, which a frozen process does not. Every later step checks that its record is still LOADING.

use std::fs::{self, File};
use std::path::PathBuf;

use rusqlite::{Connection, Row};
use serde::{Deserialize, Serialize};
use tideload_formats::{Error, ErrorKind, Result};

use crate::sqlite::Attempt;
use crate::{Warehouse, now_millis};

pub(crate) const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS tideload_loads (
        id INTEGER PRIMARY KEY AUTOINCREMENT, database TEXT NOT NULL, label TEXT NOT NULL, state TEXT NOT NULL,
        renewed INTEGER NOT NULL, details TEXT NOT NULL);
    CREATE INDEX IF NOT EXISTS tideload_labels ON tideload_loads (database, label);";

const LEASE_MILLIS: i64 = 60_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum State {
    Loading,
    Finished,
    Cancelled,
}

impl std::fmt::Display for State {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&format!("{self:?}").to_uppercase())
    }
}

/// Stored as JSON: a field may be added, and never renamed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Details {
    pub is_insert: bool,
    /// A digest of all in the statement that decides the rows.
    pub statement: String,
    /// A digest of the names and versions of the source files.
    pub sources: String,
    /// The ids of the target tables.
    pub tables: Vec<String>,
    pub comment: Option<String>,
    pub timeout: u64,
    pub max_filter_ratio: f64,
    /// Milliseconds since 1970.
    pub created: i64,
    pub started: Option<i64>,
    pub finished: Option<i64>,
    pub input_files: u64,
    pub input_bytes: u64,
    pub splits: u64,
    pub splits_read: u64,
    pub bytes_read: u64,
    pub rows_read: u64,
    pub processes: usize,
    /// The file of rejected rows.
    pub rejects: Option<String>,
    pub warnings: Vec<String>,
    pub error: Option<Error>,
    /// The report line, once the load has ended.
    pub report: serde_json::Value,
}

#[derive(Clone, Debug)]
pub struct LoadRecord {
    pub id: i64,
    pub database: String,
    pub label: String,
    pub state: State,
    pub details: Details,
    pub(crate) renewed: i64,
}

pub enum Claim {
    Won(Lease),
    /// The same statement is running or has finished.
    Held(LoadRecord),
}

/// The right to load under a label.
pub struct Lease {
    pub record: LoadRecord,
    /// Whether a commit was sent whose fate is unknown. Its files must then stay.
    pub is_in_doubt: bool,
    lock: (File, PathBuf),
}

impl Drop for Lease {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.lock.1);
    }
}

fn select(sql: &Connection, condition: &str, parameters: impl rusqlite::Params) -> Attempt<Vec<LoadRecord>> {
    let record = |row: &Row| -> Attempt<_> {
        Ok(LoadRecord {
            id: row.get("id")?,
            database: row.get("database")?,
            label: row.get("label")?,
            state: serde_json::from_value(row.get::<_, String>("state")?.into())?,
            renewed: row.get("renewed")?,
            details: serde_json::from_str(&row.get::<_, String>("details")?)?,
        })
    };
    let mut statement = sql.prepare(&format!("SELECT * FROM tideload_loads WHERE {condition} ORDER BY id"))?;
    statement.query_and_then(parameters, record)?.collect()
}

fn save(sql: &Connection, record: &LoadRecord) -> Attempt<()> {
    let values = (record.state.to_string(), now_millis(), serde_json::to_string(&record.details)?, record.id);
    sql.execute("UPDATE tideload_loads SET state = ?, renewed = ?, details = ? WHERE id = ?", values)?;
    Ok(())
}

/// Saves the record of a lease, unless the label has been taken from it.
pub(crate) fn save_if_owner(sql: &Connection, record: &LoadRecord) -> Attempt<()> {
    match select(sql, "id = ?", [record.id])?.pop() {
        Some(stored) if stored.state == State::Loading => save(sql, record),
        stored => Err(stored
            .and_then(|stored| stored.details.error)
            .unwrap_or_else(|| Error::new(ErrorKind::Cancelled, "the load's table or database was dropped"))
            .into()),
    }
}

pub(crate) fn forget(sql: &Connection, is_chosen: impl Fn(&LoadRecord) -> bool) -> Attempt<()> {
    for load in select(sql, "1", [])?.iter().filter(|load| is_chosen(load)) {
        sql.execute("DELETE FROM tideload_loads WHERE id = ?", [load.id])?;
    }
    Ok(())
}

impl Warehouse {
    /// Why a load that is recorded as running is not.
    fn death_of(&self, load: &LoadRecord) -> Option<Error> {
        let is_locked = match File::open(self.lock_path(load.id)) {
            Ok(file) => file.try_lock_shared().is_err(),
            Err(error) => error.kind() != std::io::ErrorKind::NotFound,
        };
        let cause = match is_locked {
            false => "the process that ran this load ended before it did",
            true if now_millis() - load.renewed > LEASE_MILLIS => "the process that ran this load stopped responding",
            true => return None,
        };
        Some(Error::new(ErrorKind::Cluster, cause))
    }

    /// Cancels the loads whose owners are dead.
    fn reap(&self, sql: &Connection) -> Attempt<()> {
        for mut load in select(sql, "state = 'LOADING'", [])? {
            if let Some(error) = self.death_of(&load) {
                (load.state, load.details.error) = (State::Cancelled, Some(error));
                load.details.finished = Some(load.renewed);
                save(sql, &load)?;
                _ = fs::remove_file(self.lock_path(load.id));
            }
        }
        Ok(())
    }

    /// None of them is LOADING with a dead owner.
    fn loads_where(&self, condition: &str, parameter: &dyn rusqlite::ToSql) -> Result<Vec<LoadRecord>> {
        let loads = self.sqlite.read(|sql| select(sql, condition, [parameter]))?;
        if !loads.iter().any(|load| load.state == State::Loading && self.death_of(load).is_some()) {
            return Ok(loads);
        }
        self.sqlite.note(|sql| self.reap(sql).and_then(|()| select(sql, condition, [parameter])))
    }

    /// Of one database or of all, oldest first.
    pub fn loads(&self, database: Option<&str>) -> Result<Vec<LoadRecord>> {
        self.loads_where("database = coalesce(?, database)", &database)
    }

    pub fn load(&self, id: i64) -> Result<Option<LoadRecord>> {
        Ok(self.loads_where("id = ?", &id)?.pop())
    }

    pub fn claim(&self, database: &str, label: &str, details: &Details) -> Result<Claim> {
        self.sqlite.note(|sql| {
            self.reap(sql)?;
            let holder = select(sql, "database = ? AND label = ? AND state <> 'CANCELLED'", [database, label])?.pop();
            if let Some(holder) = holder {
                let cause = if holder.details.statement != details.statement {
                    "by a different statement"
                } else if holder.details.tables != details.tables {
                    "for a table that has been dropped since"
                } else {
                    return Ok(Claim::Held(holder));
                };
                let message = format!("Label [{label}] has already been used, in job {}, {cause}", holder.id);
                return Err(Error::statement(message).into());
            }
            let insert =
                "INSERT INTO tideload_loads (database, label, state, renewed, details) VALUES (?, ?, 'LOADING', ?, ?)";
            sql.execute(insert, (database, label, now_millis(), serde_json::to_string(details)?))?;
            let record = select(sql, "id = ?", [sql.last_insert_rowid()])?.remove(0);
            let path = self.lock_path(record.id);
            let lock = fs::create_dir_all(self.directory().join(".locks"))
                .and_then(|()| File::create(&path))
                .and_then(|file| file.lock().map(|()| file))
                .map_err(|error| {
                    Error::new(ErrorKind::Storage, format_args!("cannot lock {}: {error}", path.display()))
                })?;
            Ok(Claim::Won(Lease { record, is_in_doubt: false, lock: (lock, path) }))
        })
    }

    /// Saves the progress of a load. Fails if it no longer owns its label.
    pub fn renew(&self, lease: &Lease) -> Result<()> {
        self.sqlite.note(|sql| save_if_owner(sql, &lease.record))
    }

    /// Records a load whose rows are in its tables already.
    pub fn settle(&self, mut lease: Lease) -> Result<()> {
        lease.record.state = State::Finished;
        self.sqlite.write(|sql| save(sql, &lease.record))
    }

    /// Records that a load failed, which frees its label.
    pub fn give_up(&self, lease: &mut Lease) -> Result<()> {
        lease.record.state = State::Cancelled;
        self.sqlite.write(|sql| match select(sql, "id = ? AND state = 'FINISHED'", [lease.record.id])?.is_empty() {
            true => save(sql, &lease.record),
            false => Err(Error::new(ErrorKind::Unavailable, "the load is committed after all").into()),
        })
    }
}
