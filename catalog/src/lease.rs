//! Who may load under a label.
//!
//! An attempt owns its label while it holds a lock on a file, which its death releases, and while it renews its
//! lease, which a frozen process does not. Every seal and every publish checks, in its own transaction, that the job
//! is still LOADING. A new run is a new job. Only the server tries a job again, once its last attempt has returned.

use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::Duration;

use rusqlite::Connection;
use tideload_base::{Error, ErrorKind, Result, failpoint};
use tideload_stores::write_error;

use crate::loads::{forget, requeue, save, save_if_owner, select, stop};
use crate::sqlite::Attempt;
use crate::writers::Writer;
use crate::{Details, LoadRecord, State, StoredTable, Warehouse, epochs, now_millis};

const RENEWAL: Duration = Duration::from_secs(3);

pub enum Claim {
    Won(Lease),
    /// The same statement is waiting, running or finished.
    Held(LoadRecord),
}

pub struct Lease {
    pub record: LoadRecord,
    /// Whether a commit was sent whose fate is unknown. Its files must then stay.
    pub is_in_doubt: bool,
    /// How many have gone through.
    pub commits: u64,
    /// One for each of [`Details::tables`].
    writers: Vec<Writer>,
    lock: (File, PathBuf),
    /// Dropping it ends the renewals.
    _renewer: Sender<()>,
}

impl Lease {
    pub(crate) fn writer(&self, table: &StoredTable) -> Writer {
        let at = self
            .record
            .details
            .tables
            .iter()
            .position(|id| *id == table.id());
        at.map_or_else(Writer::new, |at| self.writers[at].clone())
    }

    /// A new start for the names of data files.
    pub fn new_stem(&self, table: &StoredTable) -> String {
        self.writer(table).new_id().simple().to_string()
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.lock.1);
    }
}

/// A label, and how long the others of its database are kept once they have ended.
pub struct Label<'a> {
    pub database: &'a str,
    pub name: &'a str,
    pub keep_seconds: Option<usize>,
}

pub(crate) enum Entered {
    New(LoadRecord),
    /// By the same statement, which is waiting, running or finished.
    Held(LoadRecord),
}

impl Warehouse {
    pub fn claim(&self, label: &Label, details: &Details) -> Result<Claim> {
        failpoint("claim.before")?;
        self.check_room()?;
        let claim = self
            .sqlite
            .note(|sql| match self.enter(sql, label, details)? {
                Entered::New(record) => self.lease(sql, record).map(Claim::Won),
                Entered::Held(holder) => Ok(Claim::Held(holder)),
            })?;
        failpoint("claim.after").map(|()| claim)
    }

    /// Records a PENDING job, which inherits the sealed epochs and the files of its label.
    pub(crate) fn enter(
        &self,
        sql: &Connection,
        label: &Label,
        details: &Details,
    ) -> Attempt<Entered> {
        let Label {
            database,
            name,
            keep_seconds,
        } = *label;
        self.reap(sql)?;
        if let Some(seconds) = keep_seconds {
            let is_old = |load: &LoadRecord| {
                load.details
                    .finished
                    .is_some_and(|ended| (now_millis() - ended) / 1000 >= seconds as i64)
            };
            forget(sql, |load| {
                load.database == database
                    && matches!(load.state, State::Finished | State::Cancelled)
                    && is_old(load)
            })?;
        }
        let mut earlier = select(sql, "database = ? AND label = ?", [database, name])?;
        if let Some(holder) = earlier
            .iter_mut()
            .find(|load| load.state != State::Cancelled)
        {
            let used = |cause| {
                let message = format!(
                    "Label [{name}] has already been used, in job {}, {cause}",
                    holder.id
                );
                Err(Error::statement(message).into())
            };
            match holder.state {
                _ if holder.details.statement != details.statement => {
                    return used("by a different statement");
                }
                _ if holder.details.tables != details.tables => {
                    return used("for a table that has been dropped since");
                }
                State::Partial => {}
                State::Pending if !self.is_served() => {
                    holder.details.error = Some(Error::new(
                        ErrorKind::Cluster,
                        "the server was down, and a run took it over",
                    ));
                }
                _ => return Ok(Entered::Held(holder.clone())),
            }
        }
        let insert = "INSERT INTO tideload_loads (database, label, state, renewed, details) VALUES (?, ?, 'PENDING', ?, ?)";
        sql.execute(
            insert,
            (
                database,
                name,
                now_millis(),
                serde_json::to_string(details)?,
            ),
        )?;
        let record = select(sql, "id = ?", [sql.last_insert_rowid()])?.remove(0);
        for load in &mut earlier {
            sql.execute(
                "UPDATE tideload_epochs SET job = ? WHERE job = ?",
                [record.id, load.id],
            )?;
            sql.execute(
                "UPDATE tideload_writers SET job = ? WHERE job = ?",
                [record.id, load.id],
            )?;
            stop(sql, load)?;
        }
        Ok(Entered::New(record))
    }

    /// Makes a PENDING job LOADING.
    pub(crate) fn lease(&self, sql: &Connection, mut record: LoadRecord) -> Attempt<Lease> {
        (record.state, record.details.error) = (State::Loading, None);
        save(sql, &record)?;
        let tables = record.details.tables.iter();
        let writers = tables
            .map(|table| Writer::register(sql, &record, table))
            .collect::<Result<_, _>>()?;
        let path = self.lock_path(record.id);
        let lock = self.lock_file(record.id)?;
        lock.lock().map_err(|error| write_error(&path, error))?;
        let _renewer = self.keep_renewing(record.id)?;
        Ok(Lease {
            record,
            is_in_doubt: false,
            commits: 0,
            writers,
            lock: (lock, path),
            _renewer,
        })
    }

    /// On a thread of its own, since listing a store or committing can take longer than a lease lasts.
    fn keep_renewing(&self, id: i64) -> Result<Sender<()>> {
        let ((sender, stopped), sqlite) = (channel(), std::sync::Arc::downgrade(&self.sqlite));
        let renew = move || {
            while let (Err(RecvTimeoutError::Timeout), Some(sqlite)) =
                (stopped.recv_timeout(RENEWAL), sqlite.upgrade())
            {
                _ = sqlite.note(|sql| {
                    Ok(sql.execute(
                        "UPDATE tideload_loads SET renewed = ? WHERE id = ?",
                        [now_millis(), id],
                    )?)
                });
            }
        };
        std::thread::Builder::new()
            .spawn(renew)
            .map(|_| sender)
            .map_err(Error::internal)
    }

    /// Saves the progress of a load. Fails if it no longer owns its label.
    pub fn save_progress(&self, lease: &Lease) -> Result<()> {
        self.sqlite.note(|sql| save_if_owner(sql, &lease.record))
    }

    /// Records a load whose rows are in its tables already.
    pub fn settle(&self, mut lease: Lease) -> Result<()> {
        lease.record.state = State::Finished;
        self.sqlite.write(|sql| {
            save(sql, &lease.record)?;
            Writer::close_commits(sql, lease.record.id)?;
            epochs::delete(sql, lease.record.id)
        })
    }

    /// Records that an attempt failed. With `requeues` the job waits for another, unless it was cancelled meanwhile.
    /// Otherwise its label is free, unless it has published epochs.
    pub fn give_up(&self, lease: &mut Lease, requeues: bool) -> Result<()> {
        self.sqlite.write(|sql| {
            let stored = select(sql, "id = ?", [lease.record.id])?
                .pop()
                .map(|load| load.state);
            if stored == Some(State::Finished) {
                return Err(
                    Error::new(ErrorKind::Unavailable, "the load is committed after all").into(),
                );
            }
            match requeues && stored.is_some_and(State::is_unfinished) {
                true => requeue(sql, &mut lease.record),
                false => stop(sql, &mut lease.record),
            }
        })
    }
}
