//! Sealed epochs: what a later attempt goes on from. They belong to the latest attempt under their label, and only
//! whoever takes one out of the catalog may delete its files.

use rusqlite::Connection;
use tideload_base::{Result, failpoint};
use tideload_planner::WrittenFile;

use crate::sqlite::Attempt;
use crate::writers::Writer;
use crate::{Lease, LoadRecord, State, Warehouse, loads};

pub(crate) const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS tideload_epochs (
        id INTEGER PRIMARY KEY AUTOINCREMENT, job INTEGER NOT NULL, is_published INTEGER NOT NULL,
        files TEXT NOT NULL, account TEXT NOT NULL);";

pub struct Sealed {
    pub is_published: bool,
    pub files: Vec<WrittenFile>,
    /// What the engine needs in order to resume.
    pub account: serde_json::Value,
}

/// In order.
pub(crate) fn select(
    sql: &Connection,
    condition: &str,
    parameters: impl rusqlite::Params,
) -> Attempt<Vec<Sealed>> {
    let mut statement = sql.prepare(&format!(
        "SELECT is_published, files, account FROM tideload_epochs WHERE {condition} ORDER BY id"
    ))?;
    let read = |row: &rusqlite::Row| {
        let (is_published, files, account): (bool, String, String) = row.try_into()?;
        Ok(Sealed {
            is_published,
            files: serde_json::from_str(&files)?,
            account: serde_json::from_str(&account)?,
        })
    };
    statement.query_and_then(parameters, read)?.collect()
}

pub(crate) fn has_published(sql: &Connection, job: i64) -> Attempt<bool> {
    Ok(sql
        .prepare("SELECT 1 FROM tideload_epochs WHERE job = ? AND is_published")?
        .exists([job])?)
}

/// Without their files, if a snapshot may name those.
pub(crate) fn take_unpublished(sql: &Connection, job: i64) -> Attempt<Vec<Sealed>> {
    let mut taken = select(sql, "job = ? AND NOT is_published", [job])?;
    if Writer::has_open_commit(sql, job)? {
        taken.iter_mut().for_each(|epoch| epoch.files.clear());
    }
    sql.execute(
        "DELETE FROM tideload_epochs WHERE job = ? AND NOT is_published",
        [job],
    )?;
    Ok(taken)
}

pub(crate) fn delete(sql: &Connection, job: i64) -> Attempt<()> {
    Ok(sql
        .execute("DELETE FROM tideload_epochs WHERE job = ?", [job])
        .map(drop)?)
}

/// A load that has finished needs its epochs no more.
pub(crate) fn mark_published(sql: &Connection, load: &LoadRecord) -> Attempt<()> {
    match load.state {
        State::Finished => delete(sql, load.id),
        _ => Ok(sql
            .execute(
                "UPDATE tideload_epochs SET is_published = 1 WHERE job = ?",
                [load.id],
            )
            .map(drop)?),
    }
}

impl Warehouse {
    /// The files are durable. If this fails, the epoch may be sealed all the same.
    pub fn seal(
        &self,
        lease: &Lease,
        files: &[WrittenFile],
        account: &serde_json::Value,
    ) -> Result<()> {
        failpoint("seal.before")?;
        self.sqlite.write(|sql| {
            loads::save_if_owner(sql, &lease.record)?;
            let insert = "INSERT INTO tideload_epochs (job, is_published, files, account) VALUES (?, 0, ?, ?)";
            Ok(sql.execute(insert, (lease.record.id, serde_json::to_string(files)?, account.to_string())).map(drop)?)
        })?;
        failpoint("seal.after")
    }

    pub fn sealed(&self, lease: &Lease) -> Result<Vec<Sealed>> {
        self.sqlite
            .read(|sql| select(sql, "job = ?", [lease.record.id]))
    }

    /// Gives up the epochs that are not published. The caller deletes their files.
    pub fn unseal(&self, lease: &Lease) -> Result<Vec<Sealed>> {
        self.sqlite
            .write(|sql| take_unpublished(sql, lease.record.id))
    }
}
