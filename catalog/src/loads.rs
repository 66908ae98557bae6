//! The record of each attempt to load under a label.

use std::fs::{self, File};

use rusqlite::{Connection, Row, ToSql};
use serde::{Deserialize, Serialize};
use tideload_base::{Error, ErrorKind, Result};

use crate::sqlite::Attempt;
use crate::{Sealed, Submission, Warehouse, epochs, now_millis};

pub(crate) const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS tideload_loads (
        id INTEGER PRIMARY KEY AUTOINCREMENT, database TEXT NOT NULL, label TEXT NOT NULL, state TEXT NOT NULL,
        renewed INTEGER NOT NULL, details TEXT NOT NULL);
    CREATE INDEX IF NOT EXISTS tideload_labels ON tideload_loads (database, label);
    CREATE INDEX IF NOT EXISTS tideload_states ON tideload_loads (state);";

const LEASE_MILLIS: i64 = 25_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum State {
    /// It waits in the server's queue.
    Pending,
    Loading,
    /// Never stored: it is FINISHED, and its files are still being moved into a Hive table.
    Committed,
    Finished,
    Cancelled,
    /// It stopped after publishing some epochs. Its label stays taken until it is resumed or cleaned.
    Partial,
}

impl State {
    pub fn is_unfinished(self) -> bool {
        matches!(self, Self::Pending | Self::Loading)
    }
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
    /// Of a job of the server.
    pub submission: Option<Submission>,
    /// Whether the files of its commit may not be in place yet.
    pub moves_files: bool,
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

pub(crate) fn select(
    sql: &Connection,
    condition: &str,
    parameters: impl rusqlite::Params,
) -> Attempt<Vec<LoadRecord>> {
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
    let mut statement = sql.prepare(&format!(
        "SELECT * FROM tideload_loads WHERE {condition} ORDER BY id"
    ))?;
    statement.query_and_then(parameters, record)?.collect()
}

pub(crate) fn save(sql: &Connection, record: &LoadRecord) -> Attempt<()> {
    let values = (
        record.state.to_string(),
        now_millis(),
        serde_json::to_string(&record.details)?,
        record.id,
    );
    sql.execute(
        "UPDATE tideload_loads SET state = ?, renewed = ?, details = ? WHERE id = ?",
        values,
    )?;
    Ok(())
}

/// Saves the record of a lease, unless the label has been taken from it.
pub(crate) fn save_if_owner(sql: &Connection, record: &LoadRecord) -> Attempt<()> {
    match select(sql, "id = ?", [record.id])?.pop() {
        Some(stored) if stored.state == State::Loading => save(sql, record),
        stored => Err(stored
            .and_then(|stored| stored.details.error)
            .unwrap_or_else(|| {
                Error::new(
                    ErrorKind::Cancelled,
                    "the load's table or database was dropped",
                )
            })
            .into()),
    }
}

/// Ends a load that has not finished.
pub(crate) fn stop(sql: &Connection, load: &mut LoadRecord) -> Attempt<()> {
    load.state = if epochs::has_published(sql, load.id)? {
        State::Partial
    } else {
        State::Cancelled
    };
    load.details.finished.get_or_insert(now_millis());
    save(sql, load)
}

/// Puts a job back in the queue, with its sealed epochs and the error that stopped it.
pub(crate) fn requeue(sql: &Connection, load: &mut LoadRecord) -> Attempt<()> {
    let details = &mut load.details;
    (load.state, details.finished, details.report) =
        (State::Pending, None, serde_json::Value::Null);
    save(sql, load)
}

/// The files of their sealed epochs are left for VACUUM.
pub(crate) fn forget(sql: &Connection, is_chosen: impl Fn(&LoadRecord) -> bool) -> Attempt<()> {
    for load in select(sql, "1", [])?.iter().filter(|load| is_chosen(load)) {
        sql.execute("DELETE FROM tideload_loads WHERE id = ?", [load.id])?;
        epochs::delete(sql, load.id)?;
        load.details
            .rejects
            .iter()
            .for_each(|path| _ = fs::remove_file(path));
    }
    Ok(())
}

/// Frees the labels that loaded this table alone. An unfinished job stays listed, since someone may be watching it.
pub(crate) fn forget_table(sql: &Connection, table: &str) -> Attempt<()> {
    let is_alone = |load: &LoadRecord| load.details.tables == [table];
    forget(sql, |load| is_alone(load) && !load.state.is_unfinished())?;
    for mut load in select(sql, "1", [])?.into_iter().filter(is_alone) {
        epochs::delete(sql, load.id)?;
        load.details.error = Some(Error::new(ErrorKind::Cancelled, "its table was dropped"));
        stop(sql, &mut load)?;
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
            true if now_millis() - load.renewed > LEASE_MILLIS => {
                "the process that ran this load stopped responding"
            }
            true => return None,
        };
        Some(Error::new(ErrorKind::Cluster, cause))
    }

    /// Cancels the loads whose owners are dead. Those of the server wait for it again.
    pub(crate) fn reap(&self, sql: &Connection) -> Attempt<()> {
        for mut load in select(sql, "state = 'LOADING'", [])? {
            if let Some(error) = self.death_of(&load) {
                (load.details.error, load.details.finished) = (Some(error), Some(load.renewed));
                if load.details.submission.is_some() {
                    requeue(sql, &mut load)
                } else {
                    stop(sql, &mut load)
                }?;
                _ = fs::remove_file(self.lock_path(load.id));
            }
        }
        Ok(())
    }

    /// None of them is LOADING with a dead owner.
    pub(crate) fn loads_where(
        &self,
        condition: &str,
        parameters: &[&dyn ToSql],
    ) -> Result<Vec<LoadRecord>> {
        let loads = self.sqlite.read(|sql| select(sql, condition, parameters))?;
        let has_dead = loads
            .iter()
            .any(|load| load.state == State::Loading && self.death_of(load).is_some());
        if !has_dead || self.check_at_home().is_err() {
            return Ok(loads);
        }
        self.sqlite.note(|sql| {
            self.reap(sql)
                .and_then(|()| select(sql, condition, parameters))
        })
    }

    /// Of one database or of all, oldest first. A label goes with a database.
    pub fn loads(&self, database: Option<&str>, label: Option<&str>) -> Result<Vec<LoadRecord>> {
        let mut loads = match label {
            Some(label) => self.loads_where("database = ? AND label = ?", &[&database, &label]),
            None => self.loads_where("database = coalesce(?, database)", &[&database]),
        }?;
        for load in loads
            .iter_mut()
            .filter(|load| load.state == State::Finished && load.details.moves_files)
        {
            let moves =
                "SELECT 1 FROM tideload_moves WHERE table_id IN (SELECT value FROM json_each(?))";
            if self.sqlite.read(|sql| {
                Ok(sql
                    .prepare(moves)?
                    .exists([serde_json::to_string(&load.details.tables)?])?)
            })? {
                load.state = State::Committed;
            }
        }
        Ok(loads)
    }

    pub fn load(&self, id: i64) -> Result<Option<LoadRecord>> {
        Ok(self.loads_where("id = ?", &[&id])?.pop())
    }

    /// Stops a load, which its owner notices within a second, and gives up what it has not published.
    /// Returns those epochs, whose files the caller deletes; or `None` if there was nothing to cancel.
    pub fn cancel(&self, id: i64) -> Result<Option<Vec<Sealed>>> {
        self.sqlite.write(|sql| {
            let Some(mut load) = select(sql, "id = ? AND state <> 'FINISHED'", [id])?.pop() else {
                return Ok(None);
            };
            let unpublished = epochs::take_unpublished(sql, id)?;
            if !load.state.is_unfinished() && unpublished.is_empty() {
                return Ok(None);
            }
            load.details.error = Some(Error::new(ErrorKind::Cancelled, "a user cancelled it"));
            stop(sql, &mut load).map(|()| Some(unpublished))
        })
    }

    /// Forgets loads that have ended, which frees their labels. Their rows stay.
    pub fn clean_labels(&self, database: &str, label: Option<&str>) -> Result<()> {
        self.sqlite.write(|sql| {
            self.reap(sql)?;
            forget(sql, |load| {
                !load.state.is_unfinished()
                    && load.database == database
                    && label.is_none_or(|label| label == load.label)
            })
        })
    }
}
