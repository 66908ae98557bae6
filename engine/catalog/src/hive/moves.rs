//! Publishes into a Hive table. The transaction that marks the label also records each file's final name; the files
//! are then moved. Whoever next locks the table finishes the moves of a process that died, so our own readers see a
//! load whole. Other readers can see it arrive.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{self, File};
use std::time::{Duration, Instant};

use rusqlite::Connection;
use tideload_formats::encode::TableEncoder;
use tideload_formats::{Error, ErrorKind, Result};
use tideload_planner::{Table, WrittenFile};
use tideload_routing::Value;

use super::{HiveTable, numbers_of};
use crate::iceberg::Provisional;
use crate::sqlite::Attempt;
use crate::vacuum::Writer;
use crate::{TableFile, failpoint};

const LOCK_TIMEOUT: Duration = Duration::from_secs(60);

/// A table with no move outstanding, which no one else is changing.
pub(crate) struct Locked<'a> {
    pub(super) table: &'a HiveTable,
    _lock: File,
}

pub(crate) struct Moves {
    table_id: String,
    /// Without a source, the target is deleted.
    steps: Vec<(Option<String>, String)>,
    /// The files of empty buckets.
    pub fillers: Provisional,
}

impl HiveTable {
    pub(crate) fn lock(&self) -> Result<Locked<'_>> {
        let (path, start) = (self.warehouse.lock_path(&self.id), Instant::now());
        let file = fs::create_dir_all(path.parent().unwrap_or(&path)).and_then(|()| File::create(&path));
        let file = file
            .map_err(|error| Error::new(ErrorKind::Storage, format_args!("cannot lock {}: {error}", path.display())))?;
        while file.try_lock().is_err() {
            if start.elapsed() > LOCK_TIMEOUT {
                return Err(Error::new(
                    ErrorKind::Unavailable,
                    "another process has kept the table locked for a minute",
                ));
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        let locked = Locked { table: self, _lock: file };
        locked.finish_moves().map(|()| locked)
    }
}

impl Locked<'_> {
    /// Each step may be repeated.
    pub(crate) fn finish_moves(&self) -> Result<()> {
        let (table, sqlite) = (self.table, &self.table.warehouse.sqlite);
        let steps: Vec<(Option<String>, String)> = sqlite.read(|sql| {
            let mut select = sql.prepare("SELECT source, target FROM tideload_moves WHERE table_id = ?")?;
            Ok(select.query_map([&table.id], |row| row.try_into())?.collect::<Result<_, _>>()?)
        })?;
        if steps.is_empty() {
            return Ok(());
        }
        let store = table.stores.at(&table.location)?;
        let renames: Vec<_> =
            steps.iter().filter_map(|(source, target)| Some((source.clone()?, target.clone()))).collect();
        let (first, rest) = renames.split_at(renames.len().min(1));
        store.rename(first)?;
        failpoint("move.between")?;
        store.rename(rest)?;
        failpoint("move.after")?;
        let deletes = steps.into_iter().filter(|(source, _)| source.is_none()).map(|(_, target)| target);
        // Naming a moved file takes the staging directory away, if that is empty.
        store.delete(
            &deletes.chain(renames.into_iter().map(|(source, _)| source).take(1)).collect::<Vec<_>>(),
            &table.location,
        )?;
        failpoint("move.forget")?;
        sqlite.write(|sql| Ok(sql.execute("DELETE FROM tideload_moves WHERE table_id = ?", [&table.id]).map(drop)?))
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
        let mut next_copies = HashMap::<&str, u32>::new();
        for location in present.iter().map(|file| &file.file.location).filter(|location| !removed.contains(*location)) {
            if let Some(((directory, _), (_, copy))) = location.rsplit_once('/').zip(numbers_of(location)) {
                next_copies.entry(directory).and_modify(|next| *next = (copy + 1).max(*next)).or_insert(copy + 1);
            }
        }
        let mut partitions = BTreeMap::<String, BTreeMap<u32, Vec<&str>>>::new();
        for file in files {
            let directory =
                format!("{}/{}", hive.location, table.partition_name(&file.partition)).trim_end_matches('/').to_owned();
            if directory.split('/').any(|name| name.len() > 255) {
                return Err(Error::statement(format_args!(
                    "a partition value is too long for a directory's name: {directory}"
                )));
            }
            let bucket = if let (Some(_), Some(Value::Int(bucket))) = (table.bucketing(), file.partition.0.last()) {
                *bucket as u32
            } else {
                0
            };
            partitions.entry(directory).or_default().entry(bucket).or_default().push(&file.location);
        }
        let (empty, _) = TableEncoder::new(&hive.plan(table)?.write)?.new_file()?.finish()?;
        let (mut steps, mut fillers) = (Vec::new(), Vec::new());
        for (directory, by_bucket) in &partitions {
            let first = next_copies.get(directory.as_str()).copied().unwrap_or(0);
            for (round, copy) in (first..).take(by_bucket.values().map(Vec::len).max().unwrap_or(0)).enumerate() {
                for bucket in 0..table.bucketing().map_or(1, |bucketing| bucketing.buckets) {
                    let source = by_bucket
                        .get(&bucket)
                        .and_then(|files| files.get(round))
                        .map(|file| file.to_string())
                        .unwrap_or_else(|| {
                            fillers.push((format!("{}/{}", hive.staging(), writer.new_id().simple()), empty.clone()));
                            fillers[fillers.len() - 1].0.clone()
                        });
                    let suffix = if copy == 0 { String::new() } else { format!("_copy_{copy}") };
                    steps.push((Some(source), format!("{directory}/{bucket:06}_0{suffix}")));
                }
            }
        }
        // A file that is replaced under its own name is never deleted, since a repeat would delete the new one.
        let targets: HashSet<String> = steps.iter().map(|(_, target)| target.clone()).collect();
        steps.extend(removed.difference(&targets).map(|location| (None, location.clone())));
        Ok(Moves { table_id: hive.id.clone(), steps, fillers: Provisional::write(&hive.stores, fillers)? })
    }
}

impl Moves {
    pub(crate) fn record(&self, sql: &Connection) -> Attempt<()> {
        let mut insert = sql.prepare("INSERT INTO tideload_moves VALUES (?, ?, ?)")?;
        Ok(self
            .steps
            .iter()
            .try_for_each(|(source, target)| insert.execute((&self.table_id, source, target)).map(drop))?)
    }
}
