//! The rows of sealed epochs. They belong to the latest attempt under their label, and only whoever
//! takes one out of the catalog may delete its files.

use tideload_base::{Result, failpoint};
use tideload_planner::Written;

use super::sealed::Contents;
use super::{Lease, LoadRecord, Sealed, State, loads, writers};
use crate::catalogs::StoredTable;
use crate::table::Relocation;
use crate::warehouse::Warehouse;
use crate::warehouse::db::{Attempt, Connection, Parameters};

pub(crate) const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS tideload_epochs (
        id INTEGER PRIMARY KEY AUTOINCREMENT, job INTEGER NOT NULL, is_published INTEGER NOT NULL,
        files TEXT NOT NULL, account TEXT NOT NULL);";

/// Returns the epochs that meet an SQL condition, in order.
fn select(sql: &Connection, condition: &str, parameters: impl Parameters) -> Attempt<Vec<Sealed>> {
    let query = format!("SELECT * FROM tideload_epochs WHERE {condition} ORDER BY id");
    let mut epochs = Vec::new();
    for row in sql.query(&query, parameters)? {
        let files: String = row.get("files")?;
        let account: String = row.get("account")?;
        epochs.push(Sealed {
            is_published: row.get("is_published")?,
            account: serde_json::from_str(&account)?,
            id: row.get("id")?,
            contents: Contents::parse(&files)?,
        });
    }
    Ok(epochs)
}

/// Returns the epochs of every job, in order.
pub(crate) fn all(sql: &Connection) -> Attempt<Vec<Sealed>> {
    select(sql, "TRUE", ())
}

/// Returns whether the catalog still holds the epoch with this id.
pub(crate) fn exists(sql: &Connection, id: i64) -> Attempt<bool> {
    let select = "SELECT 1 FROM tideload_epochs WHERE id = ?";
    sql.exists(select, [id])
}

pub(super) fn has_published(sql: &Connection, job: i64) -> Attempt<bool> {
    let select = "SELECT 1 FROM tideload_epochs WHERE job = ? AND is_published = 1";
    sql.exists(select, [job])
}

/// Takes a job's unpublished epochs out of the catalog. They come without their files, if a
/// snapshot may name those.
pub(super) fn take_unpublished(sql: &Connection, job: i64) -> Attempt<Vec<Sealed>> {
    let mut taken = select(sql, "job = ? AND is_published = 0", [job])?;
    if writers::has_open_commit(sql, job)? {
        for epoch in &mut taken {
            epoch.contents = Contents::default();
        }
    }
    sql.execute(
        "DELETE FROM tideload_epochs WHERE job = ? AND is_published = 0",
        [job],
    )?;
    Ok(taken)
}

/// Forgets all of a job's epochs.
pub(super) fn delete(sql: &Connection, job: i64) -> Attempt<()> {
    sql.execute("DELETE FROM tideload_epochs WHERE job = ?", [job])?;
    Ok(())
}

/// Records that a load's epochs are published. A load that has finished needs them no more.
pub(crate) fn mark_published(sql: &Connection, load: &LoadRecord) -> Attempt<()> {
    if load.state == State::Finished {
        return delete(sql, load.id);
    }
    sql.execute(
        "UPDATE tideload_epochs SET is_published = 1 WHERE job = ?",
        [load.id],
    )?;
    Ok(())
}

/// Takes the old place of an adopted warehouse out of its seals.
pub(crate) fn relocate(sql: &Connection, relocation: &Relocation) -> Attempt<()> {
    // An unfinished load starts again. Its sealed files name the old place, and are left for
    // VACUUM.
    sql.execute("DELETE FROM tideload_epochs WHERE is_published = 0", ())?;
    for mut epoch in all(sql)? {
        if epoch.contents.relocate(relocation) {
            let files = serde_json::to_string(&epoch.contents)?;
            sql.execute(
                "UPDATE tideload_epochs SET files = ? WHERE id = ?",
                (files, epoch.id),
            )?;
        }
    }
    Ok(())
}

impl Warehouse {
    /// Records an epoch whose files and manifests are durable. `tables` are those of the load, in
    /// order. If this fails, the epoch may be sealed all the same.
    pub fn seal(
        &self,
        lease: &Lease,
        tables: &[StoredTable],
        written: &Written,
        account: &serde_json::Value,
    ) -> Result<()> {
        let mut contents = Contents::default();
        let mut may_be_sealed = false;
        let mut record = || {
            contents.fill(lease, tables, written)?;
            failpoint("seal.before")?;
            self.db.write(|sql| {
                loads::save_if_owner(sql, &lease.record)?;
                let insert = "INSERT INTO tideload_epochs (job, is_published, files, account) VALUES (?, 0, ?, ?)";
                let files = serde_json::to_string(&contents)?;
                sql.execute(insert, (lease.record.id, files, account.to_string()))?;
                may_be_sealed = true;
                Ok(())
            })
        };
        let recorded = record();
        if !may_be_sealed {
            for table in tables {
                contents.delete_lists(table);
            }
        }
        recorded?;
        failpoint("seal.after")
    }

    /// Returns the sealed epochs of a load, those of earlier attempts included, in order.
    pub fn sealed(&self, lease: &Lease) -> Result<Vec<Sealed>> {
        self.db
            .read(|sql| select(sql, "job = ?", [lease.record.id]))
    }

    /// Gives up the epochs that are not published. The caller deletes their files, with
    /// [`Sealed::discard`].
    pub fn unseal(&self, lease: &Lease) -> Result<Vec<Sealed>> {
        self.db.write(|sql| take_unpublished(sql, lease.record.id))
    }
}
