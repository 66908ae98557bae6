//! Publishes into a Hive table. The transaction that marks the label also records each file's final name; the files
//! are then moved. Whoever next locks the table finishes the moves of a process that died, so our own readers see a
//! load whole. Other readers can see it arrive.
//!
//! Other engines write to the same directories without our lock. So a step replaces or deletes only the version of a
//! file that was listed, and a file whose name has been taken gets the next one.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::File;
use std::time::{Duration, Instant};

use rusqlite::Connection;
use tideload_base::{Error, ErrorKind, Result, failpoint};
use tideload_formats::encode::TableEncoder;
use tideload_planner::{Table, WrittenFile};
use tideload_routing::Value;
use tideload_stores::{Move, Provisional, Replaces};

use super::HiveTable;
use super::naming::{FreeCopies, directory_of, numbered, numbers_of};
use crate::TableFile;
use crate::sqlite::Attempt;
use crate::writers::Writer;

const LOCK_TIMEOUT: Duration = Duration::from_secs(60);
/// How often files get new names before the other writer is left to finish first.
const RENAMINGS: u32 = 20;
/// How the catalog spells [`Replaces::Anything`].
const ANY_VERSION: &str = "*";

/// A table that no one else in this warehouse is changing.
pub(crate) struct Locked<'a> {
    pub(super) table: &'a HiveTable,
    _lock: File,
}

pub(crate) struct Step {
    /// Without a source, the target is deleted.
    pub source: Option<String>,
    pub target: String,
    pub replaces: Replaces,
}

pub(crate) struct Moves {
    table_id: String,
    steps: Vec<Step>,
    /// The files of empty buckets.
    pub fillers: Provisional,
}

impl Step {
    pub(crate) fn select(sql: &Connection, table_id: &str) -> Attempt<Vec<Self>> {
        let read = |row: &rusqlite::Row| {
            let replaces = match row.get::<_, Option<String>>("replaces")? {
                None => Replaces::Nothing,
                Some(version) if version == ANY_VERSION => Replaces::Anything,
                Some(version) => Replaces::Version(version),
            };
            Ok(Self {
                source: row.get("source")?,
                target: row.get("target")?,
                replaces,
            })
        };
        let mut select = sql.prepare("SELECT * FROM tideload_moves WHERE table_id = ?")?;
        Ok(select
            .query_map([table_id], read)?
            .collect::<Result<_, _>>()?)
    }

    /// They take the place of those that the table had.
    pub(crate) fn save_all(sql: &Connection, table_id: &str, steps: &[Self]) -> Attempt<()> {
        sql.execute("DELETE FROM tideload_moves WHERE table_id = ?", [table_id])?;
        let mut insert = sql.prepare(
            "INSERT INTO tideload_moves (table_id, source, target, replaces) VALUES (?, ?, ?, ?)",
        )?;
        for step in steps {
            let replaces = match &step.replaces {
                Replaces::Nothing => None,
                Replaces::Version(version) => Some(version.as_str()),
                Replaces::Anything => Some(ANY_VERSION),
            };
            insert.execute((table_id, &step.source, &step.target, replaces))?;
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

impl HiveTable {
    /// Locks the table, and finishes the moves that are due.
    pub(crate) fn lock(&self) -> Result<Locked<'_>> {
        let locked = self.lock_as_it_is()?;
        if !self.is_borrowed && self.warehouse.check_at_home().is_ok() {
            locked.finish_moves()?;
        }
        Ok(locked)
    }

    pub(crate) fn lock_as_it_is(&self) -> Result<Locked<'_>> {
        let file = self.warehouse.lock_file(&self.id)?;
        let start = Instant::now();
        while file.try_lock().is_err() {
            if start.elapsed() > LOCK_TIMEOUT {
                return Err(Error::new(
                    ErrorKind::Unavailable,
                    "another process has kept the table locked for a minute",
                ));
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(Locked {
            table: self,
            _lock: file,
        })
    }
}

/// The files of a load by the directory and the bucket that they go to.
fn by_partition<'f>(
    location: &str,
    table: &Table,
    files: &[&'f WrittenFile],
) -> Result<BTreeMap<String, BTreeMap<u32, Vec<&'f str>>>> {
    let mut partitions = BTreeMap::<String, BTreeMap<u32, Vec<&str>>>::new();
    for file in files {
        let directory = format!("{location}/{}", table.partition_name(&file.partition))
            .trim_end_matches('/')
            .to_owned();
        if directory.split('/').any(|name| name.len() > 255) {
            return Err(Error::statement(format_args!(
                "a partition value is too long for a directory's name: {directory}"
            )));
        }
        let bucket = match file.partition.0.last() {
            Some(Value::Int(bucket)) if table.bucketing().is_some() => *bucket as u32,
            _ => 0,
        };
        partitions
            .entry(directory)
            .or_default()
            .entry(bucket)
            .or_default()
            .push(&file.location);
    }
    Ok(partitions)
}

impl Locked<'_> {
    /// Each step may be repeated.
    pub(crate) fn finish_moves(&self) -> Result<()> {
        let table = self.table;
        let sqlite = &table.warehouse.sqlite;
        let mut steps = sqlite.read(|sql| Step::select(sql, &table.id))?;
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
        failpoint("move.forget")?;
        sqlite.write(|sql| Step::save_all(sql, &table.id, &[]))
    }

    /// The names are recorded before any file is moved to them, so that a repeat looks for each file where it is.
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
        for step in steps
            .iter_mut()
            .filter(|step| blocked.contains(step.target.as_str()))
        {
            let directory = directory_of(&step.target);
            let bucket = numbers_of(&step.target).map_or(0, |(bucket, _)| bucket);
            step.target = numbered(directory, bucket, free.first_in(directory));
            step.replaces = Replaces::Nothing;
            free.mark_taken(&step.target);
            moves.extend(step.as_move());
        }
        table
            .warehouse
            .sqlite
            .write(|sql| Step::save_all(sql, &table.id, steps))?;
        Ok(moves)
    }

    /// The files that the steps delete, and that are still as they were listed.
    fn replaced_files(&self, steps: &[Step]) -> Result<Vec<String>> {
        let deletes = steps.iter().filter(|step| step.source.is_none());
        let deletes: HashMap<&str, &Replaces> = deletes
            .map(|step| (step.target.as_str(), &step.replaces))
            .collect();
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

    /// Gives each file its name. `present` are the table's files, of which `removed` are to go.
    pub(crate) fn plan_moves(
        &self,
        table: &Table,
        files: &[&WrittenFile],
        present: &[TableFile],
        removed: &HashSet<String>,
        writer: &Writer,
    ) -> Result<Moves> {
        let hive = self.table;
        let mut free = FreeCopies::default();
        let mut going = HashMap::new();
        for TableFile { file, .. } in present {
            if removed.contains(&file.location) {
                going.insert(
                    file.location.clone(),
                    Replaces::Version(file.version.clone()),
                );
            } else {
                free.mark_taken(&file.location);
            }
        }
        for file in hive.doomed()? {
            free.mark_taken(&file.location);
        }

        let (empty, _) = TableEncoder::new(&hive.plan(table)?.write)?
            .new_file()?
            .finish()?;
        let buckets = table.bucketing().map_or(1, |bucketing| bucketing.buckets);
        let mut steps = Vec::new();
        let mut fillers = Vec::new();
        for (directory, by_bucket) in by_partition(&hive.location, table, files)? {
            let rounds = by_bucket.values().map(Vec::len).max().unwrap_or(0);
            for (round, copy) in (free.first_in(&directory)..).take(rounds).enumerate() {
                for bucket in 0..buckets {
                    let source = match by_bucket.get(&bucket).and_then(|files| files.get(round)) {
                        Some(file) => file.to_string(),
                        None => {
                            let filler = format!("{}/{}", hive.staging(), writer.new_id().simple());
                            fillers.push((filler.clone(), empty.clone()));
                            filler
                        }
                    };
                    let target = numbered(&directory, bucket, copy);
                    // A file that is replaced under its own name is never deleted, since a repeat would delete the new one.
                    let replaces = going.remove(&target).unwrap_or(Replaces::Nothing);
                    steps.push(Step {
                        source: Some(source),
                        target,
                        replaces,
                    });
                }
            }
        }
        steps.extend(going.into_iter().map(|(target, replaces)| Step {
            source: None,
            target,
            replaces,
        }));
        Ok(Moves {
            table_id: hive.id.clone(),
            steps,
            fillers: Provisional::write(&hive.stores, fillers)?,
        })
    }
}

impl Moves {
    pub(crate) fn record(&self, sql: &Connection) -> Attempt<()> {
        Step::save_all(sql, &self.table_id, &self.steps)
    }
}
