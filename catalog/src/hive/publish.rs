//! The commit protocol of Hive tables. The table stays locked from staging to the end. The
//! transaction records the final name of each file, and the files are moved after it.

use std::collections::{BTreeMap, HashMap};

use tideload_base::{Error, Result};
use tideload_formats::encode::TableEncoder;
use tideload_routing::Value;
use tideload_stores::{Provisional, Replaces};

use super::moves::Step;
use super::naming::{FreeCopies, numbered};
use super::{HiveTable, Locked, records, registered};
use crate::ledger::{Ledgers, StagedLedger};
use crate::table::{
    Edit, PreparedChange, Replace, Seen, StagedChange, TableChange, TableFormat, Writer,
};
use crate::warehouse::db::{Attempt, CatalogDb, Connection};

/// A change to a Hive table, in which every file has been given its name.
pub(super) struct HiveChange<'a> {
    change: TableChange<'a>,
    locked: Locked<'a>,
    steps: Vec<Step>,
    /// These are the files of the buckets that got no rows.
    fillers: Provisional,
    ledger: Option<StagedLedger>,
}

/// The locations of one partition's new files, by their bucket.
type Buckets<'a> = BTreeMap<u32, Vec<&'a str>>;

/// Groups the files of a change by the directory and the bucket that they go to.
fn by_directory<'a>(
    hive: &HiveTable,
    change: TableChange<'a>,
) -> Result<BTreeMap<String, Buckets<'a>>> {
    let table = change.definition;
    let mut directories: BTreeMap<String, Buckets> = BTreeMap::new();
    let targets = hive.targets(table)?;
    for file in change.files {
        let directory = targets.directory_of(hive, table, &file.partition)?;
        if directory.split('/').any(|name| name.len() > 255) {
            return Err(Error::statement(format_args!(
                "a partition value is too long for a directory's name: {directory}"
            )));
        }
        let bucket = match file.partition.0.last() {
            Some(Value::Int(bucket)) if table.bucketing().is_some() => *bucket as u32,
            _ => 0,
        };
        let buckets = directories.entry(directory).or_default();
        buckets.entry(bucket).or_default().push(&file.location);
    }
    Ok(directories)
}

impl<'a> HiveChange<'a> {
    /// Locks the table, and gives each new file its name.
    pub(super) fn stage(
        hive: &'a HiveTable,
        change: TableChange<'a>,
        writer: &Writer,
    ) -> Result<Self> {
        let table = change.definition;
        let locked = hive.lock()?;
        if let Some(registration) = &hive.registration {
            if matches!(change.edit, Edit::Reshape(_) | Edit::Properties { .. }) {
                return Err(Error::statement(format_args!(
                    "{} is a Hive table in a metastore, whose columns and properties only other engines can alter",
                    table.name
                )));
            }
            if !registration.is_current()? {
                return Err(change.dropped());
            }
        }
        let present = locked.files(table)?;
        let seen = match change.seen {
            Some(Seen::Files(files)) => Some(&files[..]),
            Some(Seen::Snapshot) | None => None,
        };
        let removed = change.removed(&present, seen)?;
        let mut free = FreeCopies::default();
        let mut going = HashMap::new();
        for old in present {
            if removed.contains(&old.file.location) {
                going.insert(old.file.location, Replaces::Version(old.file.version));
            } else {
                free.mark_taken(&old.file.location);
            }
        }
        let directories = by_directory(hive, change)?;
        if matches!(change.replace, Replace::Touched | Replace::Chosen(_)) {
            for old in hive.leftovers_in(|directory| directories.contains_key(directory))? {
                going.insert(old.location, Replaces::Version(old.version));
            }
        }
        for file in hive.doomed()? {
            free.mark_taken(&file.location);
        }

        let encoder = TableEncoder::new(&hive.plan(table)?.write)?;
        let (empty_file, _) = encoder.new_file()?.finish()?;
        let buckets = table.bucketing().map_or(1, |bucketing| bucketing.buckets);
        let mut steps = Vec::new();
        let mut fillers = Vec::new();
        for (directory, by_bucket) in directories {
            // Each round gives every bucket one file, all with the same copy number.
            let rounds = by_bucket.values().map(Vec::len).max().unwrap_or(0);
            let first_copy = free.first_in(&directory);
            for round in 0..rounds {
                for bucket in 0..buckets {
                    let source = match by_bucket.get(&bucket).and_then(|files| files.get(round)) {
                        Some(file) => file.to_string(),
                        None => {
                            let filler = format!("{}/{}", hive.staging(), writer.new_id().simple());
                            fillers.push((filler.clone(), empty_file.clone()));
                            filler
                        }
                    };
                    let target = numbered(&directory, bucket, first_copy + round as u32);
                    // A file that is replaced under its own name is never deleted, since a repeat
                    // would delete the new one.
                    let replaces = going.remove(&target).unwrap_or(Replaces::Nothing);
                    steps.push(Step {
                        source: Some(source),
                        target,
                        replaces,
                    });
                }
            }
        }
        for (target, replaces) in going {
            if !hive.shares_store_with(&target) {
                return Err(Error::statement(format_args!(
                    "{target} cannot be deleted, since it is not in the table's own store"
                )));
            }
            steps.push(Step {
                source: None,
                target,
                replaces,
            });
        }
        let fillers = Provisional::write(&hive.stores, fillers)?;
        Ok(Self {
            ledger: change.stage_ledger(hive, writer)?,
            change,
            locked,
            steps,
            fillers,
        })
    }
}

impl StagedChange for HiveChange<'_> {
    fn prepare(&self, _: &CatalogDb) -> Result<Option<Box<dyn PreparedChange + '_>>> {
        // The lock has kept the table as it was staged against, so every try is the same.
        Ok(Some(Box::new(self)))
    }

    fn keep_files(&mut self) {
        self.fillers.keep();
        if let Some(ledger) = &mut self.ledger {
            ledger.file.keep();
        }
    }

    fn moves_files(&self) -> bool {
        true
    }

    fn finish(&self) -> Result<()> {
        if let Some(ledger) = &self.ledger {
            ledger.delete_merged();
        }
        let name = &self.change.definition.name;
        self.locked.finish_moves().map_err(|error| {
            error.at(format_args!(
                "it is committed, and the next use of {name} will move its files into place"
            ))
        })
    }
}

impl HiveChange<'_> {
    /// Returns the property that names the label's ledger, as it is to be. The table has those in `now`.
    fn ledger_property(&self, now: BTreeMap<String, String>) -> Result<Option<(String, String)>> {
        let Some(ledger) = &self.ledger else {
            return Ok(None);
        };
        let ledgers = Ledgers {
            properties: now,
            ..self.locked.table.ledgers()?
        };
        ledger
            .property(&ledgers, ledger.planned.next_sequence())
            .map(Some)
    }
}

impl PreparedChange for &HiveChange<'_> {
    fn record(&self, sql: &Connection) -> Attempt<()> {
        let id = &self.locked.table.id;
        if self.locked.table.registration.is_some() {
            if let Some((key, value)) =
                self.ledger_property(registered::ledger_properties(sql, id)?)?
            {
                sql.execute(
                    "INSERT INTO tideload_ledgers VALUES (?, ?, ?) ON CONFLICT (table_id, key) DO UPDATE SET value = excluded.value",
                    (id, key, value),
                )?;
            }
            return self.locked.save_steps(sql, &self.steps);
        }
        let now = records::get(sql, &self.change.definition.name)?;
        let Some(mut now) = now.filter(|now| now.id == *id) else {
            return Err(self.change.dropped().into());
        };
        let planned = self.change.definition;
        let edited = match self.change.edit {
            Edit::Reshape(reshaped) => Some(&reshaped.table),
            Edit::Properties { table, .. } => Some(&**table),
            _ => None,
        };
        if let Some(edited) = edited {
            if serde_json::to_value(planned)? != serde_json::to_value(&now.definition)? {
                return Err(self.change.conflict("the definition").into());
            }
            now.definition = edited.clone();
            now.save(sql)?;
        } else if let Some((key, value)) = self.ledger_property(now.ledger_properties.clone())? {
            now.ledger_properties.insert(key, value);
            now.save(sql)?;
        }
        self.locked.save_steps(sql, &self.steps)
    }
}
