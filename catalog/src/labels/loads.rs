//! The record of each attempt to load under a label.

use std::path::Path;

use rusqlite::ToSql;
use serde::{Deserialize, Serialize};
use tideload_base::{DatabaseName, Error, ErrorKind, INTERNAL, Result, TableName};

use super::{Sealed, Submission, seals};
use crate::catalogs::is_moving_files;
use crate::clock::now_millis;
use crate::table::Landing;
use crate::warehouse::db::{Attempt, Connection, Parameters};
use crate::warehouse::{Warehouse, remove_spare_file};

pub(crate) const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS tideload_loads (
        id INTEGER PRIMARY KEY AUTOINCREMENT, database TEXT NOT NULL, label TEXT NOT NULL, state TEXT NOT NULL,
        renewed INTEGER NOT NULL, details TEXT NOT NULL);
    CREATE INDEX IF NOT EXISTS tideload_labels ON tideload_loads (database, label);
    CREATE INDEX IF NOT EXISTS tideload_states ON tideload_loads (state);";

/// An owner that has not renewed its lease for this long has lost its label.
const LEASE_MILLIS: i64 = 25_000;

/// How far a load has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum State {
    /// The load waits in the server's queue.
    Pending,
    /// An attempt owns the label, and is running.
    Loading,
    /// The load is FINISHED, but its files are still being moved into a Hive table. This state is
    /// never stored.
    Committed,
    /// All of the load's rows are published.
    Finished,
    /// The load stopped without publishing anything, and its label is free.
    Cancelled,
    /// The load stopped after publishing some epochs. Its label stays taken until it is resumed or
    /// cleaned.
    Partial,
}

impl State {
    /// Returns whether the load is waiting or running.
    pub fn is_unfinished(self) -> bool {
        matches!(self, Self::Pending | Self::Loading)
    }
}

impl std::fmt::Display for State {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&format!("{self:?}").to_uppercase())
    }
}

/// What is known of a load besides its label and its state. It is stored as JSON, so a field may be
/// added, and never renamed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Details {
    /// This is true for an INSERT, and false for a LOAD.
    pub is_insert: bool,
    /// This is a digest of all in the statement that decides the rows.
    pub statement: String,
    /// This is a digest of the names and versions of the source files.
    pub sources: String,
    /// These are the ids of the target tables.
    pub tables: Vec<String>,
    /// This user of the server sent the statement. It is `None` for root.
    pub user: Option<String>,
    /// This is the statement's COMMENT.
    pub comment: Option<String>,
    /// The load may take this many seconds.
    pub timeout: u64,
    /// This share of the rows may be bad.
    pub max_filter_ratio: f64,
    /// The load was created this many milliseconds after 1970.
    pub created: i64,
    /// The load began to read this many milliseconds after 1970.
    pub started: Option<i64>,
    /// The load ended this many milliseconds after 1970.
    pub finished: Option<i64>,
    /// The load has this many source files.
    pub input_files: u64,
    /// The load's input has this many bytes.
    pub input_bytes: u64,
    /// The input is cut into this many splits.
    pub splits: u64,
    /// This many splits have been read.
    pub splits_read: u64,
    /// This many bytes have been read.
    pub bytes_read: u64,
    /// This many rows have been read, whether or not they were loaded.
    pub rows_read: u64,
    /// The load runs on this many processes.
    pub processes: usize,
    /// This is the path of the file of rejected rows.
    pub rejects: Option<String>,
    /// The load has given these warnings.
    pub warnings: Vec<String>,
    /// This error stopped the last attempt.
    pub error: Option<Error>,
    /// This is the report line, once the load has ended.
    pub report: serde_json::Value,
    /// A job of the server keeps here what it needs in order to start.
    pub submission: Option<Submission>,
    /// This is true while the files of the load's commit may not be in place.
    pub moves_files: bool,
    /// This says what the load does to its label.
    pub label_use: LabelUse,
    /// This is the id of the one of `tables` that takes the bad rows, if one does.
    pub rejects_table: Option<String>,
    /// These are the first and the last commit of the load to each Iceberg table.
    pub landings: Landings,
    /// This is true if the load had finished, and was cancelled because its rows were taken back.
    pub is_taken_back: bool,
}

/// Says what a load does to its label.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LabelUse {
    /// The label is loaded once.
    #[default]
    Once,
    /// The label is used again and again, for the files that its ledger lacks.
    NewFiles,
    /// The load keeps nothing, and leaves the label free.
    Trial,
}

/// The commits of a load.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Landings(Vec<Landing>);

impl Landings {
    /// Adds commits. The first and the last of a table tell whether any or all still count, so
    /// those between them are not kept.
    pub(crate) fn extend(&mut self, landings: impl IntoIterator<Item = Landing>) {
        for landing in landings {
            match self
                .0
                .iter_mut()
                .filter(|known| known.table == landing.table)
                .nth(1)
            {
                Some(last) => *last = landing,
                None => self.0.push(landing),
            }
        }
    }
}

impl Details {
    /// Returns the ids of the tables that take the good rows.
    pub fn targets(&self) -> Vec<&String> {
        let tables = self.tables.iter();
        tables
            .filter(|id| Some(*id) != self.rejects_table.as_ref())
            .collect()
    }

    /// Returns the sequence numbers of the load's first and last commit to a table.
    pub(crate) fn commits_in(&self, table: &str) -> Vec<i64> {
        let own = self
            .landings
            .0
            .iter()
            .filter(|landing| landing.table == table);
        own.map(|landing| landing.sequence).collect()
    }
}

/// The record of one job under a label.
#[derive(Clone, Debug)]
pub struct LoadRecord {
    /// This is the job's number, which no other job in the warehouse has had.
    pub id: i64,
    /// The label belongs to this database.
    pub database: String,
    /// The job loads under this label.
    pub label: String,
    /// This says how far the job has come.
    pub state: State,
    /// This holds the rest of what is known of the job.
    pub details: Details,
    pub(crate) renewed: i64,
}

/// A record spells a database as `catalog.database`, unless it is in the warehouse's own catalog.
fn database_named(text: &str) -> DatabaseName {
    let (catalog, name) = text.split_once('.').unwrap_or((INTERNAL, text));
    DatabaseName {
        catalog: Some(catalog.to_owned()),
        name: name.to_owned(),
    }
}

impl LoadRecord {
    /// Returns the names that its tables had when the load ended.
    pub fn table_names(&self) -> Vec<TableName> {
        let mut names = Vec::new();
        for name in self.details.report["tables"]
            .as_array()
            .into_iter()
            .flatten()
        {
            let Some((database, table)) = name.as_str().and_then(|name| name.rsplit_once('.'))
            else {
                continue;
            };
            names.push(TableName {
                database: Some(database_named(database)),
                table: table.to_owned(),
            });
        }
        names
    }

    /// Returns the database of its label.
    pub fn database_name(&self) -> DatabaseName {
        database_named(&self.database)
    }

    /// Returns whether the job has put rows into its tables, as far as its record says.
    pub fn has_published(&self) -> bool {
        let has_published = matches!(
            self.state,
            State::Committed | State::Finished | State::Partial
        );
        has_published && self.details.label_use != LabelUse::Trial
    }
}

/// Returns the loads that meet an SQL condition, oldest first.
pub(crate) fn select(
    sql: &Connection,
    condition: &str,
    parameters: impl Parameters,
) -> Attempt<Vec<LoadRecord>> {
    let query = format!("SELECT * FROM tideload_loads WHERE {condition} ORDER BY id");
    let mut loads = Vec::new();
    for row in sql.query(&query, parameters)? {
        let state: String = row.get("state")?;
        let details: String = row.get("details")?;
        loads.push(LoadRecord {
            id: row.get("id")?,
            database: row.get("database")?,
            label: row.get("label")?,
            state: serde_json::from_value(state.into())?,
            renewed: row.get("renewed")?,
            details: serde_json::from_str(&details)?,
        });
    }
    Ok(loads)
}

/// Saves a record, which also renews its lease.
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
    if let Some(stored) = select(sql, "id = ?", [record.id])?.pop() {
        if stored.state == State::Loading {
            return save(sql, record);
        }
        if let Some(error) = stored.details.error {
            return Err(error.into());
        }
    }
    Err(Error::new(
        ErrorKind::Cancelled,
        "the load's table or database was dropped",
    )
    .into())
}

/// Records that the files of a load's commit are in place.
pub(crate) fn clear_moves_files(sql: &Connection, id: i64) -> Attempt<()> {
    if let Some(mut load) = select(sql, "id = ?", [id])?.pop() {
        load.details.moves_files = false;
        let update = "UPDATE tideload_loads SET details = ? WHERE id = ?";
        sql.execute(update, (serde_json::to_string(&load.details)?, id))?;
    }
    Ok(())
}

/// Ends a load that has not finished.
pub(crate) fn stop(sql: &Connection, load: &mut LoadRecord) -> Attempt<()> {
    load.state = if seals::has_published(sql, load.id)? {
        State::Partial
    } else {
        State::Cancelled
    };
    load.details.finished.get_or_insert(now_millis());
    save(sql, load)
}

/// Puts a job back in the queue, with its sealed epochs and the error that stopped it.
pub(crate) fn requeue(sql: &Connection, load: &mut LoadRecord) -> Attempt<()> {
    load.state = State::Pending;
    load.details.finished = None;
    load.details.report = serde_json::Value::Null;
    save(sql, load)
}

/// Forgets the chosen loads. The files, manifests and lists of their epochs are left for VACUUM.
pub(crate) fn forget(sql: &Connection, is_chosen: impl Fn(&LoadRecord) -> bool) -> Attempt<()> {
    for load in select(sql, "TRUE", ())? {
        if is_chosen(&load) {
            forget_one(sql, &load)?;
        }
    }
    Ok(())
}

pub(super) fn forget_one(sql: &Connection, load: &LoadRecord) -> Attempt<()> {
    sql.execute("DELETE FROM tideload_loads WHERE id = ?", [load.id])?;
    seals::delete(sql, load.id)?;
    if let Some(rejects) = &load.details.rejects {
        remove_spare_file(Path::new(rejects));
    }
    Ok(())
}

/// Frees the labels that loaded this table alone. An unfinished job stays listed, since someone may
/// be watching it.
pub(crate) fn forget_table(sql: &Connection, table: &str) -> Attempt<()> {
    let is_alone = |load: &LoadRecord| load.details.targets() == [table];
    forget(sql, |load| is_alone(load) && !load.state.is_unfinished())?;
    for mut load in select(sql, "TRUE", ())?.into_iter().filter(is_alone) {
        seals::delete(sql, load.id)?;
        load.details.error = Some(Error::new(ErrorKind::Cancelled, "its table was dropped"));
        stop(sql, &mut load)?;
    }
    Ok(())
}

impl Warehouse {
    /// Returns why a load that is recorded as running is not, or `None` if it is.
    fn death_of(&self, load: &LoadRecord) -> Option<Error> {
        let cause = if !self.locks.may_be_held(&load.id.to_string()) {
            "the process that ran this load ended before it did"
        } else if now_millis() - load.renewed > LEASE_MILLIS {
            "the process that ran this load stopped responding"
        } else {
            return None;
        };
        Some(Error::new(ErrorKind::Cluster, cause))
    }

    /// Cancels the loads whose owners are dead. Those of the server wait for it again.
    pub(crate) fn reap(&self, sql: &Connection) -> Attempt<()> {
        for mut load in select(sql, "state = 'LOADING'", ())? {
            let Some(error) = self.death_of(&load) else {
                continue;
            };
            load.details.error = Some(error);
            load.details.finished = Some(load.renewed);
            if load.details.submission.is_some() {
                requeue(sql, &mut load)?;
            } else {
                stop(sql, &mut load)?;
            }
            self.locks.forget(&load.id.to_string());
        }
        Ok(())
    }

    /// Returns the loads that meet an SQL condition. None of them is LOADING with a dead owner.
    pub(crate) fn loads_where(
        &self,
        condition: &str,
        parameters: &[&dyn ToSql],
    ) -> Result<Vec<LoadRecord>> {
        let loads = self.db.read(|sql| select(sql, condition, parameters))?;
        let has_dead = loads
            .iter()
            .any(|load| load.state == State::Loading && self.death_of(load).is_some());
        if !has_dead || self.check_at_home().is_err() {
            return Ok(loads);
        }
        self.db.note(|sql| {
            self.reap(sql)?;
            select(sql, condition, parameters)
        })
    }

    /// Returns the loads of one database or of all, oldest first. A label is looked for only in the
    /// given database.
    pub fn loads(&self, database: Option<&str>, label: Option<&str>) -> Result<Vec<LoadRecord>> {
        let mut loads = match label {
            Some(label) => self.loads_where("database = ? AND label = ?", &[&database, &label]),
            None => self.loads_where("database = coalesce(?, database)", &[&database]),
        }?;
        for load in &mut loads {
            if load.state == State::Finished
                && load.details.moves_files
                && self
                    .db
                    .read(|sql| is_moving_files(sql, &load.details.tables))?
            {
                load.state = State::Committed;
            }
        }
        Ok(loads)
    }

    /// Returns the record of the job with this number.
    pub fn load(&self, id: i64) -> Result<Option<LoadRecord>> {
        Ok(self.loads_where("id = ?", &[&id])?.pop())
    }

    /// Stops a load, which its owner notices within a second, and gives up what it has not
    /// published. Returns those epochs, whose files the caller deletes; or `None` if there was
    /// nothing to cancel.
    pub fn cancel(&self, id: i64) -> Result<Option<Vec<Sealed>>> {
        self.db.write(|sql| {
            let Some(mut load) = select(sql, "id = ? AND state <> 'FINISHED'", [id])?.pop() else {
                return Ok(None);
            };
            let unpublished = seals::take_unpublished(sql, id)?;
            if !load.state.is_unfinished() && unpublished.is_empty() {
                return Ok(None);
            }
            load.details.error = Some(Error::new(ErrorKind::Cancelled, "a user cancelled it"));
            stop(sql, &mut load)?;
            Ok(Some(unpublished))
        })
    }

    /// Frees the label of a job whose rows a rollback or UNDO LOAD has taken out of its tables. Returns
    /// the epochs that it had not published, whose files the caller deletes.
    pub fn take_back(&self, id: i64) -> Result<Vec<Sealed>> {
        self.db.write(|sql| {
            let Some(mut load) =
                select(sql, "id = ? AND state IN ('FINISHED', 'PARTIAL')", [id])?.pop()
            else {
                return Ok(Vec::new());
            };
            let unpublished = seals::take_unpublished(sql, id)?;
            seals::delete(sql, id)?;
            load.details.is_taken_back = load.state == State::Finished;
            load.details.error = Some(Error::new(
                ErrorKind::Cancelled,
                "its rows were undone or rolled back",
            ));
            stop(sql, &mut load)?;
            Ok(unpublished)
        })
    }

    /// Gives a job its label again, after a rollback has brought its rows back.
    pub fn reinstate(&self, id: i64) -> Result<()> {
        self.db.write(|sql| {
            let Some(mut load) = select(sql, "id = ? AND state = 'CANCELLED'", [id])?.pop() else {
                return Ok(());
            };
            load.state = State::Finished;
            load.details.error = None;
            load.details.is_taken_back = false;
            save(sql, &load)
        })
    }

    /// Forgets one job, as if it had never run.
    pub fn forget_load(&self, load: &LoadRecord) -> Result<()> {
        self.db.note(|sql| {
            sql.execute("DELETE FROM tideload_writers WHERE job = ?", [load.id])?;
            forget_one(sql, load)
        })
    }

    /// Forgets loads that have ended, which frees their labels. Their rows stay.
    pub fn clean_labels(&self, database: &str, label: Option<&str>) -> Result<()> {
        self.db.write(|sql| {
            self.reap(sql)?;
            let loads = match label {
                Some(label) => select(sql, "database = ? AND label = ?", [database, label])?,
                None => select(sql, "database = ?", [database])?,
            };
            for load in loads {
                if !load.state.is_unfinished() {
                    forget_one(sql, &load)?;
                }
            }
            Ok(())
        })
    }
}
