//! PostgreSQL's advisory locks. Each has a session of its own, and ends with it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tideload_base::Result;
use tideload_stores::{Postgres, PostgresAddress};

use super::db::connect_to_postgres;
use super::locks::Sharing;

/// Two warehouses may lie in two schemas of one database.
const KEY: &str = "hashtextextended(current_schema() || '/tideload/' || $1, 0)";
/// A holder's session has this and its job's number as its name.
const SIGNATURE: &str = "tideload job ";
const MOST_IDLE_SESSIONS: usize = 4;

/// Gives out locks, and keeps the sessions of those that have ended for the next.
pub(crate) struct AdvisoryLocks {
    address: PostgresAddress,
    idle: Mutex<Vec<Postgres>>,
}

/// A way to take one lock.
pub(super) struct AdvisoryLock {
    locks: Arc<AdvisoryLocks>,
    name: String,
    /// It is `None` only while the lock is dropped.
    session: Option<Postgres>,
}

impl AdvisoryLocks {
    pub(super) fn new(address: &PostgresAddress) -> Self {
        Self {
            address: address.clone(),
            idle: Mutex::default(),
        }
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Postgres>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn open(self: &Arc<Self>, name: &str) -> Result<AdvisoryLock> {
        self.idle().retain(|session| !session.is_closed());
        let kept = self.idle().pop();
        let session = match kept {
            Some(session) => session,
            None => connect_to_postgres(&self.address)?,
        };
        Ok(AdvisoryLock {
            locks: self.clone(),
            name: name.to_owned(),
            session: Some(session),
        })
    }
}

impl AdvisoryLock {
    fn session(&self) -> &Postgres {
        self.session.as_ref().expect("it is not being dropped")
    }

    /// Returns the text that a query gives for this lock.
    fn ask(&self, query: &str) -> Result<Option<String>> {
        Ok(self.session().column(query, &[&self.name])?.pop())
    }

    fn ask_of_holder(&self, what: &str, condition: &str) -> Result<Option<String>> {
        self.ask(&format!(
            "SELECT {what} FROM pg_locks JOIN pg_stat_activity USING (pid)
             WHERE locktype = 'advisory' AND granted AND datname = current_database() AND objsubid = 1
             AND (classid::bigint << 32 | objid::bigint) = {KEY} AND {condition}"
        ))
    }

    pub(super) fn try_take(&self, sharing: Sharing) -> Result<bool> {
        let function = match sharing {
            Sharing::Exclusive => "pg_try_advisory_lock",
            Sharing::Shared => "pg_try_advisory_lock_shared",
        };
        Ok(self
            .ask(&format!("SELECT {function}({KEY})::text"))?
            .as_deref()
            == Some("true"))
    }

    pub(super) fn take(&self) -> Result<()> {
        self.ask(&format!("SELECT pg_advisory_lock({KEY})::text"))
            .map(drop)
    }

    pub(super) fn check_session(&self) -> Result<()> {
        self.session().run("SELECT 1")
    }

    pub(super) fn release(&self) -> Result<()> {
        self.session()
            .run("SELECT pg_advisory_unlock_all(); RESET application_name")
    }

    pub(super) fn sign(&self, job: i64) -> Result<()> {
        self.session()
            .run(&format!("SET application_name = '{SIGNATURE}{job}'"))
    }

    pub(super) fn signature(&self) -> Result<Option<i64>> {
        let name = self
            .ask_of_holder("application_name", "TRUE")?
            .unwrap_or_default();
        Ok(name
            .strip_prefix(SIGNATURE)
            .and_then(|job| job.parse().ok()))
    }

    /// Ends the session by which a job holds the lock.
    pub(super) fn take_from(&self, job: i64) -> Result<()> {
        let is_of_job = format!("application_name = '{SIGNATURE}{job}'");
        self.ask_of_holder("pg_terminate_backend(pid)::text", &is_of_job)
            .map(drop)
    }
}

impl Drop for AdvisoryLock {
    fn drop(&mut self) {
        // Closing the session would release the lock too, but only a moment later.
        if self.release().is_ok() {
            let mut idle = self.locks.idle();
            if idle.len() < MOST_IDLE_SESSIONS {
                idle.extend(self.session.take());
            }
        }
    }
}
