//! Files that are to be deleted. The transaction that drops a table also lists its files here, and
//! whoever comes next finishes a deletion that was cut off.
//!
//! A new Hive table in the same place neither shows the listed files nor uses their names. Each
//! process that works on a deletion holds a shared lock, and the list is forgotten only when no one
//! does. So a process that was paused can never come back and delete a newer file of the same name.

use std::collections::HashMap;
use std::io::{BufReader, Write};

use flate2::Compression;
use flate2::read::DeflateDecoder;
use flate2::write::DeflateEncoder;
use tideload_base::paths::Pattern;
use tideload_base::{Error, ErrorKind, FileVersion, Properties, Result, failpoint};
use tideload_stores::{Stores, is_remote, restore_secrets, without_secrets};

use super::Warehouse;
use super::db::{Attempt, Connection, Parameters, select_column, select_value};
use super::locks::Sharing;
use crate::clock::now_millis;

pub(crate) const SCHEMA: &str = "
    CREATE TABLE tideload_deletions (
        id INTEGER PRIMARY KEY AUTOINCREMENT, root TEXT NOT NULL, store TEXT NOT NULL,
        not_before INTEGER NOT NULL DEFAULT 0, files BLOB NOT NULL);";

/// How long a store that was out of reach is left alone, so that not every statement waits for it.
const REST_MILLIS: i64 = 600_000;

/// Some files below one directory that are to be deleted.
pub(crate) struct Deletion {
    /// The directory that holds the files.
    pub root: String,
    pub store: Properties,
    /// A file with no version is deleted whatever it holds.
    pub files: Vec<FileVersion>,
}

/// Whether a file that is there now is the one that was listed for deletion.
pub(crate) fn is_same(listed: &FileVersion, now: &FileVersion) -> bool {
    listed.version.is_empty() || listed.version == now.version
}

/// Lists a file for deletion whatever it holds.
pub(crate) fn any_version(location: String) -> FileVersion {
    FileVersion {
        location,
        size: 0,
        version: String::new(),
    }
}

/// Returns the files that are listed for deletion in, above or below a directory.
pub(crate) fn doomed_near(sql: &Connection, directory: &str) -> Attempt<Vec<FileVersion>> {
    let is_near = "substr(?1, 1, length(root)) = root OR substr(root, 1, length(?1)) = ?1";
    let mut files = Vec::new();
    for recorded in Deletion::select(sql, is_near, [directory])? {
        files.extend(recorded.deletion.files);
    }
    Ok(files)
}

/// A deletion that the catalog holds.
pub(crate) struct RecordedDeletion {
    pub id: i64,
    pub deletion: Deletion,
}

impl Deletion {
    /// Returns the deletions that meet an SQL condition.
    pub(crate) fn select(
        sql: &Connection,
        condition: &str,
        parameters: impl Parameters,
    ) -> Attempt<Vec<RecordedDeletion>> {
        let select = format!("SELECT * FROM tideload_deletions WHERE {condition}");
        let mut deletions = Vec::new();
        for row in sql.query(&select, parameters)? {
            let packed: Vec<u8> = row.get("files")?;
            let store: String = row.get("store")?;
            let deletion = Self {
                root: row.get("root")?,
                store: serde_json::from_str(&store)?,
                files: serde_json::from_reader(BufReader::new(DeflateDecoder::new(&packed[..])))?,
            };
            deletions.push(RecordedDeletion {
                id: row.get("id")?,
                deletion,
            });
        }
        Ok(deletions)
    }

    /// Records the deletion, and returns its id. The list is compressed, since it must fit on a
    /// disk that is full.
    pub(crate) fn record(&self, sql: &Connection) -> Attempt<i64> {
        let mut packer = DeflateEncoder::new(Vec::new(), Compression::default());
        packer
            .write_all(&serde_json::to_vec(&self.files)?)
            .map_err(Error::internal)?;
        let packed = packer.finish().map_err(Error::internal)?;
        let store = serde_json::to_string(&without_secrets(&self.store))?;
        let insert =
            "INSERT INTO tideload_deletions (root, store, files) VALUES (?, ?, ?) RETURNING id";
        select_value(sql, insert, (&self.root, store, packed))
    }

    /// Takes a deletion out of the catalog.
    pub(crate) fn forget(sql: &Connection, id: i64) -> Attempt<()> {
        sql.execute("DELETE FROM tideload_deletions WHERE id = ?", [id])?;
        Ok(())
    }

    fn carry_out(&self, stores: &Stores) -> Result<()> {
        let store = stores.at(&self.root)?;
        let mut present = HashMap::new();
        if self.files.iter().any(|file| !file.version.is_empty()) {
            for file in store.list(&Pattern::below(&self.root))? {
                present.insert(file.location.clone(), file);
            }
        }
        let mut locations = Vec::new();
        for file in &self.files {
            if present
                .get(&file.location)
                .is_none_or(|now| is_same(file, now))
            {
                locations.push(file.location.clone());
            }
        }
        let (first, rest) = locations.split_at(locations.len().min(1));
        store.delete(first, &self.root)?;
        failpoint("drop.between")?;
        store.delete(rest, &self.root)
    }
}

impl Warehouse {
    /// Deletes the files of a recorded deletion, and forgets it. `stores_for` turns the properties
    /// that were stored into access to the files.
    pub(crate) fn finish_deletion(
        &self,
        id: i64,
        stores_for: impl Fn(&Properties) -> Stores,
    ) -> Result<()> {
        let lock_name = format!("deletion-{id}");
        let lock = self.locks.open(&lock_name)?;
        if !lock.try_take(Sharing::Shared)? {
            // Another process has deleted the files, and is forgetting them.
            return Ok(());
        }
        let mut recorded = self.db.read(|sql| Deletion::select(sql, "id = ?", [id]))?;
        if let Some(RecordedDeletion { deletion, .. }) = recorded.pop() {
            if let Err(error) = deletion.carry_out(&stores_for(&deletion.store)) {
                if error.kind == ErrorKind::Unavailable && is_remote(&deletion.root) {
                    let rest = "UPDATE tideload_deletions SET not_before = ? WHERE id = ?";
                    self.db
                        .note(|sql| sql.execute(rest, [now_millis() + REST_MILLIS, id]))?;
                }
                return Err(error.at(format_args!(
                    "files are left in {}, for a later run to delete",
                    deletion.root
                )));
            }
            failpoint("drop.forget")?;
            lock.release()?;
            if !lock.try_take(Sharing::Exclusive)? {
                // The last process to finish forgets it.
                return Ok(());
            }
            self.db.write(|sql| Deletion::forget(sql, id))?;
        }
        self.locks.forget(&lock_name);
        Ok(())
    }

    /// Finishes the deletions that were cut off, and returns the errors of those that still cannot
    /// be finished. `lent` has the properties of the session's statements, for the secrets that are
    /// not stored.
    pub fn finish_deletions(&self, lent: &[Properties]) -> Result<Vec<Error>> {
        if self.check_at_home().is_err() {
            return Ok(Vec::new());
        }
        let select = "SELECT id FROM tideload_deletions WHERE not_before <= ?";
        let due: Vec<i64> = self
            .db
            .read(|sql| select_column(sql, select, [now_millis()]))?;
        let stores_for = |stored: &Properties| Stores::new(restore_secrets(stored, lent));
        let mut errors = Vec::new();
        for id in due {
            if let Err(error) = self.finish_deletion(id, stores_for) {
                errors.push(error);
            }
        }
        Ok(errors)
    }
}
