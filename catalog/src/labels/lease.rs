//! Who may load under a label.
//!
//! An attempt owns its label while it holds a lock, which its death releases, and while
//! it renews its lease, which a frozen process does not. Every seal and every publish checks, in
//! its own transaction, that the job is still LOADING. A new run is a new job. Only the server
//! tries a job again, once its last attempt has returned.

use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Weak};
use std::time::Duration;

use tideload_base::{Error, ErrorKind, Result, failpoint};

use super::loads::{forget_one, requeue, save, save_if_owner, select, stop};
use super::{Details, LabelUse, LoadRecord, State, seals, writers};
use crate::catalogs::StoredTable;
use crate::clock::now_millis;
use crate::table::Writer;
use crate::warehouse::Warehouse;
use crate::warehouse::db::{Attempt, CatalogDb, Connection, select_value};
use crate::warehouse::locks::Lock;

const RENEWAL: Duration = Duration::from_secs(3);
/// SHOW LOAD lists this many runs of a label with `new_files_only`.
const RUNS_KEPT: usize = 100;

/// What came of asking for a label.
pub enum Claim {
    /// The caller owns the label now.
    Won(Lease),
    /// The same statement is waiting, running or finished.
    Held(LoadRecord),
}

/// One attempt's ownership of its label. Dropping it ends the ownership.
pub struct Lease {
    /// This is the job's record, which each seal and each commit saves.
    pub record: LoadRecord,
    /// This is true if a commit was sent whose fate is unknown. Its files must then stay.
    pub is_in_doubt: bool,
    /// This many commits have gone through.
    pub commits: u64,
    /// There is one writer for each of [`Details::tables`].
    writers: Vec<Writer>,
    lock: Lock,
    /// Dropping it ends the renewals.
    _renewer: Sender<()>,
}

impl Lease {
    /// Returns the writer that names this attempt's files in a table.
    pub(crate) fn writer(&self, table: &StoredTable) -> Writer {
        let id = table.id();
        let tables = &self.record.details.tables;
        match tables.iter().position(|known| *known == id) {
            Some(index) => self.writers[index].clone(),
            None => Writer::new(),
        }
    }

    /// Returns a new start for the names of a table's files. It holds this attempt's mark.
    pub fn new_stem(&self, table: &StoredTable) -> String {
        self.writer(table).new_id().simple().to_string()
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.lock.remove();
    }
}

/// A label, and how long the others of its database are kept once they have ended.
pub struct Label<'a> {
    /// The label belongs to this database.
    pub database: &'a str,
    /// This is the label itself.
    pub name: &'a str,
    /// The labels of the database that ended this many seconds ago are forgotten.
    pub keep_seconds: Option<usize>,
}

/// What came of entering a job under a label.
pub(super) enum Entered {
    New(LoadRecord),
    /// The same statement has the label, and is waiting, running or finished.
    Held(LoadRecord),
}

/// Forgets the labels of a database that ended so many seconds ago.
fn forget_expired(sql: &Connection, database: &str, keep_seconds: usize) -> Attempt<()> {
    let keep_millis = i64::try_from(keep_seconds)
        .unwrap_or(i64::MAX)
        .saturating_mul(1000);
    let finished = sql.json_field("details", "finished");
    let has_expired = format!(
        "database = ? AND state IN ('FINISHED', 'CANCELLED') AND CAST({finished} AS BIGINT) <= ?"
    );
    for load in select(sql, &has_expired, (database, now_millis() - keep_millis))? {
        forget_one(sql, &load)?;
    }
    Ok(())
}

/// Fails unless the job that has a label is the same statement, into the same tables. With
/// `new_files_only` the ledger keeps rows from being doubled, so the statement may change.
pub fn check_same_load(holder: &LoadRecord, details: &Details) -> Result<()> {
    let has_ledger = holder.details.label_use == LabelUse::NewFiles;
    let cause = if has_ledger && details.label_use == LabelUse::NewFiles {
        return Ok(());
    } else if has_ledger {
        "with new_files_only, which this statement lacks"
    } else if details.label_use == LabelUse::NewFiles {
        "without new_files_only, so it has no ledger of files"
    } else if holder.details.statement != details.statement {
        "by a different statement"
    } else if holder.details.targets() != details.targets() {
        "for a table that has been dropped since"
    } else {
        return Ok(());
    };
    Err(Error::statement(format_args!(
        "Label [{}] has already been used, in job {}, {cause}",
        holder.label, holder.id
    )))
}

/// A finished run of a label with a ledger does not hold the label, so it is taken out of `earlier`.
/// Such a label may run every second, so its oldest runs are forgotten.
fn pass_over_earlier_runs(sql: &Connection, earlier: &mut Vec<LoadRecord>) -> Attempt<()> {
    let is_ended_run = |load: &LoadRecord| {
        load.details.label_use == LabelUse::NewFiles && !load.state.is_unfinished()
    };
    let surplus = earlier.len().saturating_sub(RUNS_KEPT - 1);
    for load in earlier.extract_if(..surplus, |load| is_ended_run(load)) {
        forget_one(sql, &load)?;
    }
    earlier.retain(|load| !is_ended_run(load) || load.state != State::Finished);
    Ok(())
}

fn keep_renewing(id: i64, db: &Weak<CatalogDb>, stopped: &Receiver<()>) {
    while stopped.recv_timeout(RENEWAL) == Err(RecvTimeoutError::Timeout) {
        let Some(db) = db.upgrade() else {
            return;
        };
        let update = "UPDATE tideload_loads SET renewed = ? WHERE id = ?";
        if let Err(error) = db.note(|sql| sql.execute(update, [now_millis(), id])) {
            tracing::debug!("the lease of job {id} is not renewed: {error}");
        }
    }
}

impl Warehouse {
    /// Takes a label for a new job, unless the same statement has it. Fails if a different one
    /// does.
    pub fn claim(&self, label: &Label, details: &Details) -> Result<Claim> {
        failpoint("claim.before")?;
        self.check_room()?;
        let claim = self.db.note(|sql| match self.enter(sql, label, details)? {
            Entered::New(record) => self.lease(sql, record).map(Claim::Won),
            Entered::Held(holder) => Ok(Claim::Held(holder)),
        })?;
        failpoint("claim.after")?;
        Ok(claim)
    }

    /// Records a PENDING job, which inherits the sealed epochs and the files of its label.
    pub(super) fn enter(
        &self,
        sql: &Connection,
        label: &Label,
        details: &Details,
    ) -> Attempt<Entered> {
        self.reap(sql)?;
        if let Some(seconds) = label.keep_seconds {
            forget_expired(sql, label.database, seconds)?;
        }
        let mut earlier = select(
            sql,
            "database = ? AND label = ?",
            [label.database, label.name],
        )?;
        if details.label_use == LabelUse::Trial {
            earlier.clear();
        }
        earlier.retain(|load| load.details.label_use != LabelUse::Trial);
        if details.label_use == LabelUse::NewFiles {
            pass_over_earlier_runs(sql, &mut earlier)?;
        }
        let mut details = details.clone();
        if let Some(holder) = earlier
            .iter_mut()
            .find(|load| load.state != State::Cancelled)
        {
            check_same_load(holder, &details)?;
            details.landings = holder.details.landings.clone();
            if holder.state == State::Pending && !self.is_served() {
                holder.details.error = Some(Error::new(
                    ErrorKind::Cluster,
                    "the server was down, and a run took it over",
                ));
            } else if holder.state != State::Partial {
                return Ok(Entered::Held(holder.clone()));
            }
        }
        let insert = "INSERT INTO tideload_loads (database, label, state, renewed, details) VALUES (?, ?, 'PENDING', ?, ?) RETURNING id";
        let details = serde_json::to_string(&details)?;
        let id: i64 = select_value(
            sql,
            insert,
            (label.database, label.name, now_millis(), details),
        )?;
        let record = select(sql, "id = ?", [id])?.remove(0);
        for load in &mut earlier {
            let jobs = [record.id, load.id];
            sql.execute("UPDATE tideload_epochs SET job = ? WHERE job = ?", jobs)?;
            sql.execute("UPDATE tideload_writers SET job = ? WHERE job = ?", jobs)?;
            stop(sql, load)?;
        }
        Ok(Entered::New(record))
    }

    /// Makes a PENDING job LOADING.
    pub(super) fn lease(&self, sql: &Connection, mut record: LoadRecord) -> Attempt<Lease> {
        record.state = State::Loading;
        record.details.error = None;
        save(sql, &record)?;
        let mut writers = Vec::new();
        for table_id in &record.details.tables {
            writers.push(writers::register(sql, &record, table_id)?);
        }
        let lock = self.locks.open(&record.id.to_string())?;
        lock.take()?;
        let renewer = self.start_renewing(record.id)?;
        Ok(Lease {
            record,
            is_in_doubt: false,
            commits: 0,
            writers,
            lock,
            _renewer: renewer,
        })
    }

    /// Renews a lease on a thread of its own, since listing a store or committing can take longer
    /// than a lease lasts. Dropping the returned sender ends the thread.
    fn start_renewing(&self, id: i64) -> Result<Sender<()>> {
        let (sender, stopped) = channel();
        let db = Arc::downgrade(&self.db);
        std::thread::Builder::new()
            .spawn(move || keep_renewing(id, &db, &stopped))
            .map_err(Error::internal)?;
        Ok(sender)
    }

    /// Saves the progress of a load. Fails if it no longer owns its label.
    pub fn save_progress(&self, lease: &Lease) -> Result<()> {
        self.db.note(|sql| save_if_owner(sql, &lease.record))
    }

    /// Records a load whose rows are in its tables already.
    pub fn settle(&self, mut lease: Lease) -> Result<()> {
        lease.record.state = State::Finished;
        self.db.write(|sql| {
            save(sql, &lease.record)?;
            writers::close_commits(sql, lease.record.id)?;
            seals::delete(sql, lease.record.id)
        })
    }

    /// Records that an attempt failed. With `requeues` the job waits for another, unless it was
    /// cancelled meanwhile. Otherwise its label is free, unless it has published epochs.
    pub fn give_up(&self, lease: &mut Lease, requeues: bool) -> Result<()> {
        self.db.write(|sql| {
            let stored = select(sql, "id = ?", [lease.record.id])?
                .pop()
                .map(|load| load.state);
            if stored == Some(State::Finished) {
                return Err(
                    Error::new(ErrorKind::Unavailable, "the load is committed after all").into(),
                );
            }
            if requeues && stored.is_some_and(State::is_unfinished) {
                requeue(sql, &mut lease.record)
            } else {
                stop(sql, &mut lease.record)
            }
        })
    }
}
