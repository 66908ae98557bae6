//! VACUUM. It deletes a file only if the table does not name it, no sealed epoch needs it, and its
//! name holds the mark of an attempt at this table, from this warehouse, that has ended.

use std::collections::HashSet;

use tideload_base::{Error, Result, TableName, failpoint};
use tideload_planner::quote_name;

use crate::catalog::Catalog;
use crate::catalogs::StoredTable;
use crate::labels::{seals, writers};
use crate::publish::{Change, Publishing};
use crate::table::{Edit, Replace, file_name, find_mark, marked_files};

/// What a VACUUM took away.
#[derive(Default)]
pub struct Vacuumed {
    /// This many snapshots expired.
    pub snapshots: u64,
    /// This many files were deleted.
    pub files: u64,
    /// The deleted files had this many bytes.
    pub bytes: u64,
}

/// What the loads into a table had left at one moment.
struct Attempts {
    /// The attempts with these marks can commit nothing any more.
    ended_marks: HashSet<String>,
    /// Sealed epochs need the files at these locations.
    sealed_files: Vec<String>,
}

fn count_snapshots(table: &StoredTable) -> u64 {
    match table.as_iceberg() {
        Some(iceberg) => iceberg.metadata.snapshots().len() as u64,
        None => 0,
    }
}

impl StoredTable {
    /// Returns a note for a load that commits again and again, if nothing expires the table's snapshots.
    pub fn note_on_expiry(&self) -> Option<String> {
        if !self.as_iceberg()?.keeps_every_snapshot() {
            return None;
        }
        let name = &self.definition.name;
        Some(format!(
            "each commit adds a snapshot to {name}, and makes the next a little slower. To have commits expire old \
             ones: ALTER TABLE {} SET (\"history.expire.on-commit\" = \"true\")",
            quoted(name)
        ))
    }

    /// Returns a note for a statement that writes the table, if its history has grown costly.
    pub fn note_on_history(&self) -> Option<String> {
        let snapshots = self.as_iceberg()?.costly_snapshots()?;
        let name = &self.definition.name;
        Some(format!(
            "{name} has {snapshots} snapshots, and each commit writes the list of them again. Expire old ones with \
             VACUUM, or have commits do that: ALTER TABLE {} SET (\"history.expire.on-commit\" = \"true\")",
            quoted(name)
        ))
    }
}

/// Spells a table's name so that it parses back as it is.
fn quoted(name: &TableName) -> String {
    let database = name.database();
    let mut parts = Vec::from_iter(database.external());
    parts.extend([database.name.as_str(), &name.table]);
    Vec::from_iter(parts.into_iter().map(quote_name)).join(".")
}

impl Catalog {
    fn expire_snapshots(&self, table: &StoredTable, retained: Option<i64>) -> Result<()> {
        let Some(iceberg) = table.as_iceberg() else {
            return Ok(());
        };
        if !iceberg.owns_its_files() {
            return Err(Error::statement(format_args!(
                "{} has gc.enabled = false: other tables or branches may need its old files, so VACUUM leaves it alone",
                table.definition.name
            )));
        }
        let change = Change {
            table,
            files: Vec::new(),
            manifests: Vec::new(),
            replace: &Replace::Nothing,
            seen: None,
            edit: Edit::Expire(retained),
        };
        self.warehouse.publish(Publishing::Statement, &[change])?;
        Ok(())
    }

    fn attempts_at(&self, table: &StoredTable) -> Result<Attempts> {
        let db = &self.warehouse.db;
        let (ended_marks, epochs) = db.note(|sql| {
            self.warehouse.reap(sql)?;
            Ok((writers::ended_marks(sql, &table.id())?, seals::all(sql)?))
        })?;
        let mut sealed_files = Vec::new();
        for epoch in epochs {
            match epoch.files_in_use(table) {
                Ok(files) => sealed_files.extend(files),
                // An epoch's manifests and lists are deleted only after its row. By then its files
                // are given up, or are in the table, which is read after this.
                Err(error)
                    if !error.is_retryable() && !db.read(|sql| seals::exists(sql, epoch.id))? => {}
                Err(error) => return Err(error),
            }
        }
        Ok(Attempts {
            ended_marks,
            sealed_files,
        })
    }

    /// Expires a table's old snapshots, and deletes the files that nothing needs. `retained` is how
    /// old a snapshot may be, in milliseconds.
    pub fn vacuum(&self, table: &StoredTable, retained: Option<i64>) -> Result<Vacuumed> {
        self.warehouse.make_room()?;
        table.plan()?;
        failpoint("vacuum.before")?;
        self.expire_snapshots(table, retained)?;
        failpoint("vacuum.between")?;
        let vacuumed = self.sweep(table)?;
        // Keys that may write often may not list uploads, and a bucket's own rule can abort those.
        if let Err(error) = self.abort_uploads(table) {
            tracing::debug!("unfinished uploads may be left: {error}");
        }
        Ok(vacuumed)
    }

    /// Gives up the uploads that attempts left unfinished when they were killed.
    fn abort_uploads(&self, table: &StoredTable) -> Result<()> {
        let marks = self
            .warehouse
            .db
            .read(|sql| writers::ended_marks(sql, &table.id()))?;
        let is_abandoned =
            |location: &str| find_mark(location, |mark| marks.contains(mark)).is_some();
        table
            .stores()
            .at(&table.format.data_directory())?
            .abort_uploads(&is_abandoned)
    }

    /// Deletes the files of the snapshots that commits have expired, if it is time to. `table` is
    /// as it was before a load made so many commits.
    pub fn sweep_if_due(&self, table: &StoredTable, commits: u64) -> Result<()> {
        if let Some(iceberg) = table.as_iceberg()
            && iceberg.is_sweep_due(commits)?
        {
            self.sweep(table)?;
        }
        Ok(())
    }

    /// Deletes the files that nothing needs.
    fn sweep(&self, table: &StoredTable) -> Result<Vacuumed> {
        // This comes before the table is read again: what an ended attempt has not committed or
        // sealed by now, it never will.
        let attempts = self.attempts_at(table)?;
        let now = self.table(&table.definition.name)?;
        if now.id() != table.id() {
            return Ok(Vacuumed::default());
        }
        let mut needed = attempts.sealed_files;
        needed.extend(now.format.files_in_use()?);
        // Another engine may spell the same location otherwise, and our names are unique.
        let needed: HashSet<&str> = needed.iter().map(|location| file_name(location)).collect();

        let mut vacuumed = Vacuumed {
            snapshots: count_snapshots(table).saturating_sub(count_snapshots(&now)),
            ..Vacuumed::default()
        };
        for directory in now.format.written_directories() {
            let mut unneeded = Vec::new();
            for file in marked_files(now.stores(), &directory, &attempts.ended_marks)? {
                if !needed.contains(file_name(&file.location)) {
                    vacuumed.files += 1;
                    vacuumed.bytes += file.size;
                    unneeded.push(file.location);
                }
            }
            now.stores().at(&directory)?.delete(&unneeded, &directory)?;
            failpoint("vacuum.after")?;
        }
        Ok(vacuumed)
    }
}
