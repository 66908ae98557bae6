//! VACUUM. It deletes a file only if the table does not name it, no sealed epoch does, and its name holds the mark
//! of an attempt at this table, from this warehouse, that has ended.
//!
//! Another catalog commits without our record, and may do so after the attempt has ended. So a job counts its open
//! commits: those sent there and not refused. While it has one, nothing deletes its files.

use std::collections::{BTreeSet, HashSet};

use rusqlite::Connection;
use tideload_formats::Result;
use tideload_planner::paths::Pattern;
use uuid::Uuid;

use crate::sqlite::Attempt;
use crate::table::Body;
use crate::{Catalog, Change, Edit, Publishing, Replace, StoredTable, epochs};

pub(crate) const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS tideload_writers (
        mark TEXT NOT NULL PRIMARY KEY, job INTEGER NOT NULL, table_id TEXT NOT NULL,
        open_commits INTEGER NOT NULL DEFAULT 0);";

/// Of the 32 hex digits in a name.
const MARK_DIGITS: usize = 20;

/// Names the files of one attempt at one table. Some catalogs admit only names with a UUID, so the mark is the start of one.
#[derive(Clone)]
pub(crate) struct Writer(u128);

impl Writer {
    /// One that no VACUUM knows.
    pub(crate) fn new() -> Self {
        Self(Uuid::new_v4().as_u128())
    }

    pub(crate) fn register(sql: &Connection, job: i64, table: &str) -> Attempt<Self> {
        let writer = Self::new();
        sql.execute(
            "INSERT INTO tideload_writers (mark, job, table_id) VALUES (?, ?, ?)",
            (&format!("{:032x}", writer.0)[..MARK_DIGITS], job, table),
        )?;
        Ok(writer)
    }

    pub(crate) fn add_open_commits(sql: &Connection, job: i64, count: i64) -> Attempt<()> {
        let update = "UPDATE tideload_writers SET open_commits = open_commits + ? WHERE job = ?";
        Ok(sql.execute(update, [count, job]).map(drop)?)
    }

    /// Once a snapshot has the label, the table has moved on, and refuses any that is still under way.
    pub(crate) fn close_commits(sql: &Connection, job: i64) -> Attempt<()> {
        Ok(sql.execute("UPDATE tideload_writers SET open_commits = 0 WHERE job = ?", [job]).map(drop)?)
    }

    pub(crate) fn has_open_commit(sql: &Connection, job: i64) -> Attempt<bool> {
        Ok(sql.prepare("SELECT 1 FROM tideload_writers WHERE job = ? AND open_commits > 0")?.exists([job])?)
    }

    pub(crate) fn new_id(&self) -> Uuid {
        let own = u128::MAX >> (4 * MARK_DIGITS);
        Uuid::from_u128(self.0 & !own | Uuid::new_v4().as_u128() & own)
    }
}

#[derive(Default)]
pub struct Vacuumed {
    pub snapshots: u64,
    pub files: u64,
    pub bytes: u64,
}

impl Catalog {
    /// `retained` is how old a snapshot may be, in milliseconds.
    pub fn vacuum(&self, table: &StoredTable, retained: Option<i64>) -> Result<Vacuumed> {
        let warehouse = &self.warehouse;
        if table.iceberg().is_ok() {
            table.plan()?;
            let change = Change {
                table,
                files: Vec::new(),
                replace: &Replace::Nothing,
                seen: None,
                edit: Edit::Expire(retained),
            };
            warehouse.publish(Publishing::Statement, &[change])?;
        }
        // Before the table is read again: what an ended attempt did not commit by now, it never will.
        let (ended, sealed) = warehouse.sqlite.note(|sql| {
            warehouse.reap(sql)?;
            let select = "SELECT mark FROM tideload_writers WHERE table_id = ? AND open_commits = 0
                AND job NOT IN (SELECT id FROM tideload_loads WHERE state = 'LOADING')";
            let ended: HashSet<String> =
                sql.prepare(select)?.query_map([table.id()], |row| row.get(0))?.collect::<Result<_, _>>()?;
            Ok((ended, epochs::select(sql, "NOT is_published", [])?))
        })?;
        let now = Some(self.table(&table.definition.name)?).filter(|now| now.id() == table.id());
        let Some(now) = now else { return Ok(Vacuumed::default()) };
        let (mut needed, directories) = match &now.body {
            Body::Iceberg(iceberg) => (iceberg.all_files()?, iceberg.directories().to_vec()),
            // Locking it finishes the moves that are due.
            Body::Hive(hive) => hive.lock().map(|_| (BTreeSet::new(), vec![hive.staging()]))?,
        };
        needed.extend(sealed.into_iter().flat_map(|epoch| epoch.files).map(|file| file.location));
        // Another engine may spell the same location otherwise, and our names are unique.
        let name_of = |location: &str| location.rsplit('/').next().unwrap_or_default().to_owned();
        let needed: HashSet<String> = needed.iter().map(|location| name_of(location)).collect();
        let is_ours = |name: &str| {
            let digits = name.replace('-', "");
            (0..digits.len()).any(|at| digits.get(at..at + MARK_DIGITS).is_some_and(|mark| ended.contains(mark)))
        };
        let count =
            |table: &StoredTable| table.iceberg().map_or(0, |iceberg| iceberg.metadata.snapshots().len() as u64);
        let mut vacuumed = Vacuumed { snapshots: count(table).saturating_sub(count(&now)), ..Vacuumed::default() };
        for directory in directories {
            let store = now.stores().at(&directory)?;
            let mut files = store.list(&Pattern::below(&directory).with_hidden())?;
            files.retain(|file| is_ours(&name_of(&file.location)) && !needed.contains(&name_of(&file.location)));
            (vacuumed.files, vacuumed.bytes) =
                (vacuumed.files + files.len() as u64, files.iter().fold(vacuumed.bytes, |sum, file| sum + file.size));
            store.delete(&files.into_iter().map(|file| file.location).collect::<Vec<_>>(), &directory)?;
        }
        Ok(vacuumed)
    }
}
