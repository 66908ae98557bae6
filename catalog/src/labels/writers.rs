//! The register of the marks that attempts put in the names of their files.
//!
//! Another catalog commits without our record, and may do so after the attempt has ended. So a job
//! counts its open commits: those sent there and not known to have failed. While it has one,
//! nothing deletes its files.

use std::collections::{HashMap, HashSet};

use super::LoadRecord;
use crate::table::Writer;
use crate::warehouse::db::{Attempt, Connection, select_column};

pub(crate) const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS tideload_writers (
        mark TEXT NOT NULL PRIMARY KEY, job INTEGER NOT NULL, table_id TEXT NOT NULL,
        open_commits INTEGER NOT NULL DEFAULT 0);";

/// Gives an attempt a new mark for its files in one table.
pub(super) fn register(sql: &Connection, job: &LoadRecord, table_id: &str) -> Attempt<Writer> {
    let writer = Writer::new();
    sql.execute(
        "INSERT INTO tideload_writers (mark, job, table_id, statement) VALUES (?, ?, ?, ?)",
        (writer.mark(), job.id, table_id, &job.details.statement),
    )?;
    Ok(writer)
}

/// Returns the marks of the attempts at a table that can commit nothing any more.
pub(crate) fn ended_marks(sql: &Connection, table_id: &str) -> Attempt<HashSet<String>> {
    let select = "SELECT mark FROM tideload_writers WHERE table_id = ? AND open_commits = 0
        AND job NOT IN (SELECT id FROM tideload_loads WHERE state = 'LOADING')";
    let marks = select_column(sql, select, [table_id])?;
    Ok(marks.into_iter().collect())
}

/// Returns the marks of a job's attempts whose files an open commit may have added, each with the
/// digest of its statement.
pub(crate) fn open_marks(sql: &Connection, job: &LoadRecord) -> Attempt<HashMap<String, String>> {
    let select = "SELECT mark, coalesce(statement, ?) FROM tideload_writers WHERE job = ? AND open_commits > 0";
    let mut marks = HashMap::new();
    for row in sql.query(select, (&job.details.statement, job.id))? {
        marks.insert(row.get(0)?, row.get(1)?);
    }
    Ok(marks)
}

/// Adds to the count of a job's open commits. A commit that has failed adds -1.
pub(crate) fn add_open_commits(sql: &Connection, job: i64, count: i64) -> Attempt<()> {
    let update = "UPDATE tideload_writers SET open_commits = open_commits + ? WHERE job = ?";
    sql.execute(update, [count, job])?;
    Ok(())
}

/// Closes all of a job's commits. Once a snapshot has the label, the table has moved on, and
/// refuses any that is still under way.
pub(crate) fn close_commits(sql: &Connection, job: i64) -> Attempt<()> {
    sql.execute(
        "UPDATE tideload_writers SET open_commits = 0 WHERE job = ?",
        [job],
    )?;
    Ok(())
}

pub(super) fn has_open_commit(sql: &Connection, job: i64) -> Attempt<bool> {
    let select = "SELECT 1 FROM tideload_writers WHERE job = ? AND open_commits > 0";
    sql.exists(select, [job])
}

/// Forgets the marks of every table but those with these ids.
pub(crate) fn keep_only(sql: &Connection, table_ids: &[String]) -> Attempt<()> {
    for id in select_column::<String>(sql, "SELECT DISTINCT table_id FROM tideload_writers", ())? {
        if !table_ids.contains(&id) {
            sql.execute("DELETE FROM tideload_writers WHERE table_id = ?", [id])?;
        }
    }
    Ok(())
}
