//! Who may load under a label.
//!
//! An attempt owns its label while it holds a lock on a file, which its death releases, and while it renews its
//! lease, which a frozen process does not. Its job id is its attempt number: every seal and every publish checks, in
//! its own transaction, that this job is still LOADING.

use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::Duration;

use tideload_formats::{Error, ErrorKind, Result};

use crate::loads::{forget, save, save_if_owner, select, stop};
use crate::vacuum::Writer;
use crate::{Details, LoadRecord, State, StoredTable, Warehouse, epochs, failpoint, now_millis};

const RENEWAL: Duration = Duration::from_secs(3);

pub enum Claim {
    Won(Lease),
    /// The same statement is running or has finished.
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
        let at = self.record.details.tables.iter().position(|id| *id == table.id());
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

impl Warehouse {
    /// The winner inherits the sealed epochs of the label. Labels of the database that ended more than `keep_seconds`
    /// ago are forgotten first.
    pub fn claim(&self, database: &str, label: &str, details: &Details, keep_seconds: Option<usize>) -> Result<Claim> {
        failpoint("claim.before")?;
        let claim = self.sqlite.note(|sql| {
            self.reap(sql)?;
            if let Some(seconds) = keep_seconds {
                let is_old = |load: &LoadRecord| {
                    load.details.finished.is_some_and(|ended| (now_millis() - ended) / 1000 >= seconds as i64)
                };
                forget(sql, |load| {
                    load.database == database
                        && matches!(load.state, State::Finished | State::Cancelled)
                        && is_old(load)
                })?;
            }
            let mut earlier = select(sql, "database = ? AND label = ?", [database, label])?;
            if let Some(holder) = earlier.iter().find(|load| load.state != State::Cancelled) {
                let used = |cause| {
                    Err(Error::statement(format_args!(
                        "Label [{label}] has already been used, in job {}, {cause}",
                        holder.id
                    ))
                    .into())
                };
                match holder.state {
                    _ if holder.details.statement != details.statement => return used("by a different statement"),
                    _ if holder.details.tables != details.tables => {
                        return used("for a table that has been dropped since");
                    }
                    State::Partial => {}
                    _ => return Ok(Claim::Held(holder.clone())),
                }
            }
            let insert =
                "INSERT INTO tideload_loads (database, label, state, renewed, details) VALUES (?, ?, 'LOADING', ?, ?)";
            sql.execute(insert, (database, label, now_millis(), serde_json::to_string(details)?))?;
            let record = select(sql, "id = ?", [sql.last_insert_rowid()])?.remove(0);
            for load in &mut earlier {
                sql.execute("UPDATE tideload_epochs SET job = ? WHERE job = ?", [record.id, load.id])?;
                stop(sql, load)?;
            }
            let writers =
                details.tables.iter().map(|table| Writer::register(sql, record.id, table)).collect::<Result<_, _>>()?;
            let path = self.lock_path(record.id);
            let lock = fs::create_dir_all(self.directory().join(".locks"))
                .and_then(|()| File::create(&path))
                .and_then(|file| file.lock().map(|()| file))
                .map_err(|error| {
                    Error::new(ErrorKind::Storage, format_args!("cannot lock {}: {error}", path.display()))
                })?;
            let _renewer = self.keep_renewing(record.id)?;
            Ok(Claim::Won(Lease { record, is_in_doubt: false, commits: 0, writers, lock: (lock, path), _renewer }))
        })?;
        failpoint("claim.after").map(|()| claim)
    }

    /// On a thread of its own, since listing a store or committing can take longer than a lease lasts.
    fn keep_renewing(&self, id: i64) -> Result<Sender<()>> {
        let ((sender, stopped), sqlite) = (channel(), std::sync::Arc::downgrade(&self.sqlite));
        let renew = move || {
            while let (Err(RecvTimeoutError::Timeout), Some(sqlite)) = (stopped.recv_timeout(RENEWAL), sqlite.upgrade())
            {
                _ = sqlite.note(|sql| {
                    Ok(sql.execute("UPDATE tideload_loads SET renewed = ? WHERE id = ?", [now_millis(), id])?)
                });
            }
        };
        std::thread::Builder::new().spawn(renew).map(|_| sender).map_err(Error::internal)
    }

    /// Saves the progress of a load. Fails if it no longer owns its label.
    pub fn save_progress(&self, lease: &Lease) -> Result<()> {
        self.sqlite.note(|sql| save_if_owner(sql, &lease.record))
    }

    /// Records a load whose rows are in its tables already.
    pub fn settle(&self, mut lease: Lease) -> Result<()> {
        lease.record.state = State::Finished;
        self.sqlite.write(|sql| save(sql, &lease.record).and_then(|()| epochs::delete(sql, lease.record.id)))
    }

    /// Records that a load failed. That frees its label, unless it has published epochs.
    pub fn give_up(&self, lease: &mut Lease) -> Result<()> {
        self.sqlite.write(|sql| {
            if !select(sql, "id = ? AND state = 'FINISHED'", [lease.record.id])?.is_empty() {
                return Err(Error::new(ErrorKind::Unavailable, "the load is committed after all").into());
            }
            if lease.is_in_doubt {
                Writer::disown(sql, lease.record.id)?;
            }
            stop(sql, &mut lease.record)
        })
    }
}
