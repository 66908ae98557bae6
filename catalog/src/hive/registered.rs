//! Hive tables whose definitions and partitions another catalog keeps.
//!
//! The warehouse still records their labels, ledgers and moves, in one transaction. The catalog
//! hears of new partitions as the last of the moves, so that too is finished after a crash.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use tideload_base::paths::Pattern;
use tideload_base::{Error, FileVersion, Result};
use tideload_formats::Format;
use tideload_planner::{Hive, StoredAs, Table};
use tideload_routing::PartitionKey;
use tideload_stores::Stores;

use super::HiveTable;
use super::listing::{assign_buckets, describe};
use super::moves::Step;
use crate::table::{LoadedTable, TableFile, directory_of};
use crate::warehouse::Warehouse;
use crate::warehouse::db::{Attempt, Connection};

pub(crate) const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS tideload_ledgers (
        table_id TEXT NOT NULL, key TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (table_id, key));";

/// The directory of a partition, or of a whole table that has none.
pub(crate) struct Directory {
    pub location: String,
    /// These are the texts of the partition's values.
    pub values: Vec<Option<String>>,
    /// This gives the format of its files, which is the one that the table had when it was made.
    pub hive: Hive,
    pub has_buckets_of_table: bool,
}

/// What another catalog knows of a Hive table.
pub(crate) trait Registration: Send + Sync {
    /// Returns the directories that hold the table's rows now.
    fn directories(&self) -> Result<Vec<Directory>>;

    /// Fails if other engines would misread the files that we write.
    fn check_writable(&self) -> Result<()>;

    /// Returns whether the table is still there, in the same place.
    fn is_current(&self) -> Result<bool>;

    /// Tells the catalog which of the directories that have changed hold files, and which hold
    /// none. It may be told twice.
    fn update(&self, filled: &BTreeSet<String>, emptied: &BTreeSet<String>) -> Result<()>;
}

/// A Hive table that has been looked up in another catalog.
pub(crate) struct Registered {
    pub definition: Table,
    pub location: String,
    pub id: String,
    pub stores: Arc<Stores>,
    pub warehouse: Warehouse,
    pub registration: Arc<dyn Registration>,
}

pub(crate) fn load_registered(table: Registered) -> Result<LoadedTable> {
    let id = table.id;
    let format = HiveTable {
        ledger_properties: table.warehouse.db.read(|sql| ledger_properties(sql, &id))?,
        id,
        location: table.location,
        stores: table.stores,
        warehouse: table.warehouse,
        is_borrowed: false,
        registration: Some(table.registration),
    };
    Ok(LoadedTable {
        definition: table.definition,
        format: Arc::new(format),
        is_borrowed: false,
    })
}

pub(super) fn ledger_properties(
    sql: &Connection,
    table_id: &str,
) -> Attempt<BTreeMap<String, String>> {
    let mut properties = BTreeMap::new();
    for row in sql.query(
        "SELECT key, value FROM tideload_ledgers WHERE table_id = ?",
        [table_id],
    )? {
        properties.insert(row.get(0)?, row.get(1)?);
    }
    Ok(properties)
}

/// Returns the index of the directory that a file is in or below.
fn find_directory(indexes: &HashMap<&str, usize>, file: &str) -> Option<usize> {
    let mut path = file;
    while let Some((parent, _)) = path.rsplit_once('/') {
        if let Some(index) = indexes.get(parent) {
            return Some(*index);
        }
        path = parent;
    }
    None
}

fn indexes_of(directories: &[Directory]) -> HashMap<&str, usize> {
    directories
        .iter()
        .map(|directory| directory.location.as_str())
        .zip(0..)
        .collect()
}

impl Directory {
    /// Describes a file that is in it.
    fn describe(&self, table: &Table, file: FileVersion) -> Result<TableFile> {
        let is_text = |hive: &Hive| hive.stored_as == StoredAs::TextFile;
        let has_text = is_text(&self.hive) || table.hive.as_ref().is_some_and(is_text);
        if has_text && !self.has_format_of(table) {
            return Err(Error::source(format_args!(
                "{} has another format than the table has now. Only ORC and Parquet can be mixed",
                self.location
            )));
        }
        let mut described = describe(table, file, self.values.clone())?;
        match self.hive.stored_as {
            StoredAs::TextFile => {}
            StoredAs::Orc => described.format = Format::Orc,
            StoredAs::Parquet => described.format = Format::Parquet,
        }
        Ok(described)
    }

    fn has_format_of(&self, table: &Table) -> bool {
        let is_same =
            |own: &Hive| own.stored_as == self.hive.stored_as && own.text == self.hive.text;
        table.hive.as_ref().is_some_and(is_same)
    }
}

/// The directories that a table has.
#[derive(Default)]
pub(super) struct Targets {
    /// Each is under the name that we would give it.
    by_name: HashMap<String, Directory>,
    locations: HashSet<String>,
}

impl Targets {
    /// Returns the directory that a partition's new files go to.
    pub(super) fn directory_of(
        &self,
        hive: &HiveTable,
        table: &Table,
        key: &PartitionKey,
    ) -> Result<String> {
        let name = table.partition_name(key);
        let Some(known) = self.by_name.get(&name) else {
            let usual = format!("{}/{name}", hive.location)
                .trim_end_matches('/')
                .to_owned();
            // A partition that another engine has renamed may keep its directory.
            let mut above =
                std::iter::successors(Some(usual.as_str()), |path| Some(path.rsplit_once('/')?.0));
            if above.any(|path| self.locations.contains(path)) {
                return Err(Error::statement(format_args!(
                    "{usual} belongs to another partition, so {name} needs a LOCATION of its own. Add it with another engine"
                )));
            }
            return Ok(usual);
        };
        if !hive.shares_store_with(&known.location) {
            return Err(Error::statement(format_args!(
                "the partition {name} is in {}, and files cannot be moved there from the table's own store",
                known.location
            )));
        }
        if !known.has_buckets_of_table || !known.has_format_of(table) {
            return Err(Error::statement(format_args!(
                "the partition {name} has another format or other buckets than the table has now, so it cannot be loaded"
            )));
        }
        Ok(known.location.clone())
    }
}

impl HiveTable {
    /// Returns whether a location has the scheme and the bucket or host of the table's own.
    pub(super) fn shares_store_with(&self, location: &str) -> bool {
        location
            .split('/')
            .take(3)
            .eq(self.location.split('/').take(3))
    }

    /// Returns the files in the directories that a listing of the table's own does not reach.
    pub(super) fn files_outside(&self, directories: &[Directory]) -> Result<Vec<FileVersion>> {
        let mut files = Vec::new();
        for Directory { location, .. } in directories {
            let is_reached = location.strip_prefix(&self.location).is_some_and(|rest| {
                let is_hidden = rest.contains("/_") || rest.contains("/.");
                rest.is_empty() || (rest.starts_with('/') && !is_hidden)
            });
            if !is_reached {
                files.extend(self.stores.at(location)?.list(&Pattern::below(location))?);
            }
        }
        Ok(files)
    }

    /// Returns the files of the partitions that the catalog knows. No reader sees any others.
    pub(super) fn registered_files(
        &self,
        table: &Table,
        directories: &[Directory],
    ) -> Result<Vec<TableFile>> {
        let indexes = indexes_of(directories);
        if indexes.len() < directories.len() {
            return Err(Error::source(format_args!(
                "two partitions of {} have the same directory",
                table.name
            )));
        }
        let mut described: HashMap<usize, TableFile> = HashMap::new();
        let mut files = Vec::new();
        let mut with_other_buckets = Vec::new();
        for file in self.list_with(directories)? {
            let Some(index) = find_directory(&indexes, &file.location) else {
                continue;
            };
            let neighbour = match described.get(&index) {
                Some(neighbour) => neighbour.clone(),
                None => directories[index].describe(table, file.clone())?,
            };
            described.entry(index).or_insert_with(|| neighbour.clone());
            let list = if directories[index].has_buckets_of_table {
                &mut files
            } else {
                &mut with_other_buckets
            };
            list.push(TableFile { file, ..neighbour });
        }
        if let Some(bucketing) = table.bucketing() {
            assign_buckets(&mut files, bucketing.buckets);
        }
        files.append(&mut with_other_buckets);
        Ok(files)
    }

    /// Returns the files in those of some directories that are no partition's yet. A partition that
    /// another engine dropped may have left them, and they would come back with it.
    pub(super) fn leftovers_in(
        &self,
        is_target: impl Fn(&str) -> bool,
    ) -> Result<Vec<FileVersion>> {
        let Some(registration) = &self.registration else {
            return Ok(Vec::new());
        };
        let directories = registration.directories()?;
        let indexes = indexes_of(&directories);
        let mut files = self.list_with(&directories)?;
        files.retain(|file| {
            is_target(directory_of(&file.location))
                && find_directory(&indexes, &file.location).is_none()
        });
        Ok(files)
    }

    pub(super) fn targets(&self, table: &Table) -> Result<Targets> {
        let mut targets = Targets::default();
        for directory in self.registered_directories()? {
            let anything = FileVersion {
                location: format!("{}/", directory.location),
                size: 0,
                version: String::new(),
            };
            let key = describe(table, anything, directory.values.clone())?.partition;
            targets.locations.insert(directory.location.clone());
            targets
                .by_name
                .insert(table.partition_name(&key), directory);
        }
        Ok(targets)
    }

    pub(super) fn registered_directories(&self) -> Result<Vec<Directory>> {
        match &self.registration {
            Some(registration) => registration.directories(),
            None => Ok(Vec::new()),
        }
    }

    /// Tells the catalog what some steps have done.
    pub(super) fn register(&self, steps: &[Step]) -> Result<()> {
        let Some(registration) = &self.registration else {
            return Ok(());
        };
        let mut filled = BTreeSet::new();
        let mut emptied = BTreeSet::new();
        for step in steps.iter().filter(|step| step.source.is_some()) {
            filled.insert(directory_of(&step.target).to_owned());
        }
        if steps.iter().any(|step| step.source.is_none()) {
            let directories = registration.directories()?;
            let indexes = indexes_of(&directories);
            let files = self.list_with(&directories)?;
            let with_files: HashSet<usize> = files
                .iter()
                .filter_map(|file| find_directory(&indexes, &file.location))
                .collect();
            for index in steps
                .iter()
                .filter_map(|step| find_directory(&indexes, &step.target))
            {
                let list = if with_files.contains(&index) {
                    &mut filled
                } else {
                    &mut emptied
                };
                list.insert(directories[index].location.clone());
            }
        }
        registration.update(&filled, &emptied)
    }
}
