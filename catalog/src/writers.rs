//! The marks that tell which attempt wrote a file. Every attempt at a table gets a mark, which is part of the name of
//! each file that it writes.
//!
//! Another catalog commits without our record, and may do so after the attempt has ended. So a job counts its open
//! commits: those sent there and not known to have failed. While it has one, nothing deletes its files.

use std::collections::{HashMap, HashSet};

use rusqlite::Connection;
use uuid::Uuid;

use crate::LoadRecord;
use crate::sqlite::Attempt;

pub(crate) const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS tideload_writers (
        mark TEXT NOT NULL PRIMARY KEY, job INTEGER NOT NULL, table_id TEXT NOT NULL,
        open_commits INTEGER NOT NULL DEFAULT 0);";

/// Of the 32 hex digits in a name.
const MARK_DIGITS: usize = 20;

/// Names the files of one attempt at one table. Some catalogs admit only names with a UUID, so the mark is the start of one.
#[derive(Clone)]
pub(crate) struct Writer(u128);

pub(crate) fn file_name(location: &str) -> &str {
    location.rsplit('/').next().unwrap_or_default()
}

/// The first of the known marks that the name of a file holds.
pub(crate) fn find_mark(location: &str, is_known: impl Fn(&str) -> bool) -> Option<String> {
    let digits = file_name(location).replace('-', "");
    let mut candidates =
        (0..digits.len()).filter_map(|start| digits.get(start..start + MARK_DIGITS));
    candidates.find(|mark| is_known(mark)).map(str::to_owned)
}

impl Writer {
    /// One that no VACUUM knows.
    pub(crate) fn new() -> Self {
        Self(Uuid::new_v4().as_u128())
    }

    pub(crate) fn mark(&self) -> String {
        format!("{:032x}", self.0)[..MARK_DIGITS].to_owned()
    }

    pub(crate) fn register(sql: &Connection, job: &LoadRecord, table: &str) -> Attempt<Self> {
        let writer = Self::new();
        sql.execute(
            "INSERT INTO tideload_writers (mark, job, table_id, statement) VALUES (?, ?, ?, ?)",
            (writer.mark(), job.id, table, &job.details.statement),
        )?;
        Ok(writer)
    }

    /// The marks of the attempts at a table that can commit nothing any more.
    pub(crate) fn ended_marks(sql: &Connection, table: &str) -> Attempt<HashSet<String>> {
        let select = "SELECT mark FROM tideload_writers WHERE table_id = ? AND open_commits = 0
            AND job NOT IN (SELECT id FROM tideload_loads WHERE state = 'LOADING')";
        Ok(sql
            .prepare(select)?
            .query_map([table], |row| row.get(0))?
            .collect::<Result<_, _>>()?)
    }

    /// The marks of a job's attempts whose files an open commit may have added, each with the digest of its statement.
    pub(crate) fn open_marks(
        sql: &Connection,
        job: &LoadRecord,
    ) -> Attempt<HashMap<String, String>> {
        let select = "SELECT mark, coalesce(statement, ?) FROM tideload_writers WHERE job = ? AND open_commits > 0";
        let mut select = sql.prepare(select)?;
        Ok(select
            .query_map((&job.details.statement, job.id), |row| row.try_into())?
            .collect::<Result<_, _>>()?)
    }

    pub(crate) fn add_open_commits(sql: &Connection, job: i64, count: i64) -> Attempt<()> {
        let update = "UPDATE tideload_writers SET open_commits = open_commits + ? WHERE job = ?";
        Ok(sql.execute(update, [count, job]).map(drop)?)
    }

    /// Once a snapshot has the label, the table has moved on, and refuses any that is still under way.
    pub(crate) fn close_commits(sql: &Connection, job: i64) -> Attempt<()> {
        Ok(sql
            .execute(
                "UPDATE tideload_writers SET open_commits = 0 WHERE job = ?",
                [job],
            )
            .map(drop)?)
    }

    pub(crate) fn has_open_commit(sql: &Connection, job: i64) -> Attempt<bool> {
        Ok(sql
            .prepare("SELECT 1 FROM tideload_writers WHERE job = ? AND open_commits > 0")?
            .exists([job])?)
    }

    pub(crate) fn new_id(&self) -> Uuid {
        let own = u128::MAX >> (4 * MARK_DIGITS);
        Uuid::from_u128(self.0 & !own | Uuid::new_v4().as_u128() & own)
    }
}
