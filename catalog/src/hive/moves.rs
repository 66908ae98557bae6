//! Moves committed files into place. The transaction that marks the label also records each file's
//! final name; the files are then moved. Whoever next locks the table finishes the moves of a
//! process that died, so our own readers see a load whole. Other readers can see it arrive.
//!
//! Other engines write to the same directories without our lock. So a step replaces or deletes only
//! the version of a file that was listed, and a file whose name has been taken gets the next one.

use std::collections::{HashMap, HashSet};

use tideload_base::{Error, ErrorKind, Result, failpoint};
use tideload_stores::{Move, Replaces};

use super::Locked;
use super::naming::{FreeCopies, numbered, numbers_of};
use crate::table::directory_of;
use crate::warehouse::db::{Attempt, Connection};

/// How often files get new names before the other writer is left to finish first.
const RENAMINGS: u32 = 20;
/// How the catalog spells [`Replaces::Anything`].
const ANY_VERSION: &str = "*";

/// The move or the deletion of one file.
pub(super) struct Step {
    /// Without a source, the target is deleted.
    pub source: Option<String>,
    pub target: String,
    pub replaces: Replaces,
}

impl Step {
    /// Returns the steps that are due for a table.
    pub(super) fn select(sql: &Connection, table_id: &str) -> Attempt<Vec<Self>> {
        let mut steps = Vec::new();
        for row in sql.query(
            "SELECT * FROM tideload_moves WHERE table_id = ?",
            [table_id],
        )? {
            let replaces = match row.get::<Option<String>>("replaces")? {
                None => Replaces::Nothing,
                Some(version) if version == ANY_VERSION => Replaces::Anything,
                Some(version) => Replaces::Version(version),
            };
            steps.push(Self {
                source: row.get("source")?,
                target: row.get("target")?,
                replaces,
            });
        }
        Ok(steps)
    }

    /// Records these steps in place of those that the table had.
    pub(super) fn save_all(sql: &Connection, table_id: &str, steps: &[Self]) -> Attempt<()> {
        sql.execute("DELETE FROM tideload_moves WHERE table_id = ?", [table_id])?;
        let insert =
            "INSERT INTO tideload_moves (table_id, source, target, replaces) VALUES (?, ?, ?, ?)";
        for step in steps {
            let replaces = match &step.replaces {
                Replaces::Nothing => None,
                Replaces::Version(version) => Some(version.as_str()),
                Replaces::Anything => Some(ANY_VERSION),
            };
            sql.execute(insert, (table_id, &step.source, &step.target, replaces))?;
        }
        Ok(())
    }

    fn as_move(&self) -> Option<Move> {
        Some(Move {
            from: self.source.clone()?,
            to: self.target.clone(),
            replaces: self.replaces.clone(),
        })
    }
}

impl Locked<'_> {
    /// Records the table's steps. Without the lock, that could replace the steps of its next holder.
    pub(super) fn save_steps(&self, sql: &Connection, steps: &[Step]) -> Attempt<()> {
        self.lock.check_held()?;
        Step::save_all(sql, &self.table.id, steps)
    }

    /// Carries out the steps that are due. Each may be repeated, so a crash here does no harm.
    pub(super) fn finish_moves(&self) -> Result<()> {
        let table = self.table;
        let db = &table.warehouse.db;
        let mut steps = db.read(|sql| Step::select(sql, &table.id))?;
        if steps.is_empty() {
            return Ok(());
        }
        let store = table.stores.at(&table.location)?;
        let moves: Vec<Move> = steps.iter().filter_map(Step::as_move).collect();
        let (first, rest) = moves.split_at(moves.len().min(1));
        let mut blocked = store.rename(first)?;
        failpoint("move.between")?;
        blocked.extend(store.rename(rest)?);
        let mut renamings = 0;
        while !blocked.is_empty() {
            renamings += 1;
            if renamings > RENAMINGS {
                return Err(Error::new(
                    ErrorKind::Unavailable,
                    "another writer keeps taking the names of its files",
                ));
            }
            blocked = store.rename(&self.give_new_names(&mut steps, &blocked)?)?;
        }
        failpoint("move.after")?;

        let mut deleted = self.replaced_files(&steps)?;
        // Naming a moved file takes the staging directory away, if that is empty.
        deleted.extend(first.iter().map(|moved| moved.from.clone()));
        store.delete(&deleted, &table.location)?;
        table.register(&steps)?;
        failpoint("move.forget")?;
        db.write(|sql| self.save_steps(sql, &[]))
    }

    /// Renames the targets of blocked moves. The names are recorded before any file is moved to
    /// them, so that a repeat looks for each file where it is.
    fn give_new_names(&self, steps: &mut [Step], blocked: &[Move]) -> Result<Vec<Move>> {
        let table = self.table;
        let mut free = FreeCopies::default();
        for file in table.list()?.iter().chain(&table.doomed()?) {
            free.mark_taken(&file.location);
        }
        for step in steps.iter() {
            free.mark_taken(&step.target);
        }
        let blocked: HashSet<&str> = blocked.iter().map(|step| step.to.as_str()).collect();
        let mut moves = Vec::new();
        for step in steps.iter_mut() {
            if !blocked.contains(step.target.as_str()) {
                continue;
            }
            let directory = directory_of(&step.target);
            let bucket = numbers_of(&step.target).map_or(0, |numbers| numbers.bucket);
            step.target = numbered(directory, bucket, free.first_in(directory));
            step.replaces = Replaces::Nothing;
            free.mark_taken(&step.target);
            moves.extend(step.as_move());
        }
        table
            .warehouse
            .db
            .write(|sql| self.save_steps(sql, steps))?;
        Ok(moves)
    }

    /// Returns the files that the steps delete, and that are still as they were listed.
    fn replaced_files(&self, steps: &[Step]) -> Result<Vec<String>> {
        let mut deletes: HashMap<&str, &Replaces> = HashMap::new();
        for step in steps {
            if step.source.is_none() {
                deletes.insert(&step.target, &step.replaces);
            }
        }
        if deletes.is_empty() {
            return Ok(Vec::new());
        }
        let mut files = self.table.list()?;
        files.retain(|file| {
            deletes
                .get(file.location.as_str())
                .is_some_and(|listed| listed.admits(&file.version))
        });
        Ok(files.into_iter().map(|file| file.location).collect())
    }
}
