//! DROP TABLE. It first decides which files the table owns, and then lists those for deletion in
//! the transaction that takes the table out of the catalog.

use tideload_base::{Error, ErrorKind, Properties, Result, failpoint};
use tideload_stores::Stores;

use crate::catalog::Catalog;
use crate::catalogs::{FollowUp, StoredTable};
use crate::labels::{loads, writers};
use crate::table::{DropPlan, marked_files};
use crate::warehouse::db::Connection;

/// The files are listed at most this often, if other writers keep committing meanwhile.
const TRIES: u32 = 20;

impl Catalog {
    /// Drops a table, deletes its files unless it is EXTERNAL, and frees the labels that loaded
    /// this table alone. Returns notes for the user.
    pub fn drop_table(&self, table: &StoredTable) -> Result<Vec<String>> {
        let mut notes = Vec::new();
        let name = &table.definition.name;
        self.warehouse.make_room()?;
        let mut current = table.clone();
        for _ in 0..TRIES {
            if let Some(deletions) = self.take_out(&current, &mut notes)? {
                let deleted = self.delete_files(table, &deletions);
                deleted.map_err(|error| error.at(format_args!("{name} is dropped")))?;
                return Ok(notes);
            }
            match self.find_table(name)? {
                Some(now) if now.id() == table.id() => current = now,
                // Someone else has dropped it. A new table of that name is not the one that was
                // meant.
                _ => return Ok(notes),
            }
        }
        Err(Error::new(
            ErrorKind::Conflict,
            format_args!("other writers kept changing {name}, so it is not dropped"),
        ))
    }

    /// Takes a table out of the catalog, and returns the ids of the deletions of its files. Returns
    /// `None` if the catalog no longer has the table as it was looked up.
    fn take_out(&self, table: &StoredTable, notes: &mut Vec<String>) -> Result<Option<Vec<i64>>> {
        let plan = if table.is_borrowed || self.backend.deletes_files(table) {
            DropPlan::default()
        } else {
            let leftovers = |directory: &str| self.leftovers(table, directory);
            table.format.plan_drop(&table.definition, &leftovers)?
        };
        failpoint("drop.before")?;
        let mut ids = Vec::new();
        let mut record = |sql: &Connection| {
            loads::forget_table(sql, &table.id())?;
            for deletion in &plan.deletions {
                if !deletion.files.is_empty() {
                    ids.push(deletion.record(sql)?);
                }
            }
            Ok(())
        };
        let follow_up = FollowUp {
            db: &self.warehouse.db,
            work: &mut record,
            notes,
        };
        if !self.backend.drop_table(table, follow_up)? {
            return Ok(None);
        }
        Ok(Some(ids))
    }

    /// Returns the files that attempts at a table left below a directory without publishing them.
    fn leftovers(&self, table: &StoredTable, directory: &str) -> Result<Vec<String>> {
        let ended = self.warehouse.db.note(|sql| {
            self.warehouse.reap(sql)?;
            writers::ended_marks(sql, &table.id())
        })?;
        let files = marked_files(table.stores(), directory, &ended)?;
        Ok(files.into_iter().map(|file| file.location).collect())
    }

    fn delete_files(&self, table: &StoredTable, deletions: &[i64]) -> Result<()> {
        failpoint("drop.after")?;
        let stores_for = |_: &Properties| Stores::new(table.stores().properties().clone());
        for id in deletions {
            self.warehouse.finish_deletion(*id, stores_for)?;
        }
        Ok(())
    }
}
