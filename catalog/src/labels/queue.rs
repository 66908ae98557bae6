//! The server's queue: the PENDING jobs. It is in the catalog, so it outlives the server.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tideload_base::{DatabaseName, Error, ErrorKind, Result};
use tideload_planner::Priority;

use super::lease::Entered;
use super::loads::{select, stop};
use super::{Details, Label, Lease, LoadRecord};
use crate::warehouse::Warehouse;
use crate::warehouse::locks::{Lock, Sharing};

const IS_UNFINISHED: &str = "state IN ('PENDING', 'LOADING')";

/// All that a job of the server needs in order to start. It is stored as JSON, so a field may be
/// added, and never renamed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Submission {
    /// This is the text of the statement. It is not stored if the job needs a secret.
    pub statement: Option<String>,
    /// This user sent the statement. It is `None` for root.
    pub user: Option<String>,
    /// This was the connection's current database.
    pub database: DatabaseName,
    /// This was the server's working directory, if a path is relative to it.
    pub directory: Option<PathBuf>,
    /// The server or the connection had set these settings.
    pub settings: BTreeMap<String, String>,
    /// This decides which waiting job starts first.
    pub priority: Priority,
}

impl Warehouse {
    /// Makes this process the warehouse's one server, for as long as it holds the returned lock.
    pub fn lock_for_server(&self) -> Result<Lock> {
        self.check_at_home()?;
        let lock = self.locks.open("server")?;
        // Whoever asks whether there is a server holds the lock for a moment.
        for _ in 0..20 {
            if lock.try_take(Sharing::Exclusive)? {
                return Ok(lock);
            }
            std::thread::sleep(Duration::from_millis(50));
        }
        Err(Error::new(
            ErrorKind::Usage,
            format_args!("another server is serving {}", self.directory().display()),
        ))
    }

    /// Takes the server's lock again, if it has ended with its connection. Fails if another server
    /// has taken it meanwhile.
    pub fn keep_server_lock(&self, lock: &mut Lock) -> Result<()> {
        if lock.check_held().is_ok() {
            return Ok(());
        }
        match self.lock_for_server() {
            Ok(again) => *lock = again,
            Err(error) if error.kind == ErrorKind::Usage => return Err(error),
            Err(error) => tracing::debug!("the server's lock is not taken again yet: {error}"),
        }
        Ok(())
    }

    /// Returns whether a server is running on the warehouse.
    pub fn is_served(&self) -> bool {
        self.locks.may_be_held("server")
    }

    /// Queues a job. Returns the job that has the label, and whether it is new. A new one is on the
    /// disk.
    pub fn submit(
        &self,
        label: &Label,
        details: &Details,
        most_unfinished: usize,
    ) -> Result<(LoadRecord, bool)> {
        self.db.write(|sql| {
            let job = match self.enter(sql, label, details)? {
                Entered::New(job) => job,
                Entered::Held(holder) => return Ok((holder, false)),
            };
            let unfinished = select(sql, IS_UNFINISHED, ())?;
            if unfinished.iter().filter(|job| job.details.submission.is_some()).count() > most_unfinished {
                let message =
                    format!("There are more than {most_unfinished} unfinished load jobs, please retry later.");
                return Err(Error::new(ErrorKind::Unavailable, message).into());
            }
            Ok((job, true))
        })
    }

    /// Returns the server's unfinished jobs, oldest first.
    pub fn queued(&self) -> Result<Vec<LoadRecord>> {
        let mut jobs = self.loads_where(IS_UNFINISHED, &[])?;
        jobs.retain(|job| job.details.submission.is_some());
        Ok(jobs)
    }

    /// Starts a waiting job, or returns `None` if it waits no more. `planned` is what its statement
    /// means now.
    pub fn start_queued(&self, id: i64, planned: &Details) -> Result<Option<Lease>> {
        self.db.note(|sql| {
            let Some(mut job) = select(sql, "id = ? AND state = 'PENDING'", [id])?.pop() else {
                return Ok(None);
            };
            if job.details.targets() != planned.targets() {
                return Err(
                    Error::statement("one of its tables was dropped while it waited").into(),
                );
            }
            job.details.tables = planned.tables.clone();
            job.details.rejects_table = planned.rejects_table.clone();
            self.lease(sql, job).map(Some)
        })
    }

    /// Ends a job if it waits. Its sealed epochs stay for the next job under its label.
    pub fn fail_queued(&self, id: i64, error: &Error) -> Result<()> {
        self.db.write(|sql| {
            let Some(mut job) = select(sql, "id = ? AND state = 'PENDING'", [id])?.pop() else {
                return Ok(());
            };
            job.details.error = Some(error.clone());
            stop(sql, &mut job)
        })
    }
}
