//! VACUUM. It deletes a file only if the table does not name it, no sealed epoch needs it, and its
//! name holds the mark of an attempt at this table, from this warehouse, that has ended.

use std::collections::HashSet;

use tideload_base::{Error, Result, failpoint};

use crate::catalog::Catalog;
use crate::catalogs::StoredTable;
use crate::labels::{seals, writers};
use crate::publish::{Change, Publishing};
use crate::table::{Edit, Replace, file_name, marked_files};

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
        let sqlite = &self.warehouse.sqlite;
        let (ended_marks, epochs) = sqlite.note(|sql| {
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
                    if !error.is_retryable()
                        && !sqlite.read(|sql| seals::exists(sql, epoch.id))? => {}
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
