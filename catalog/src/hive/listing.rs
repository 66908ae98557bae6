//! Finds the files of a Hive table, and what their paths say of them.

use std::collections::{HashMap, HashSet};

use tideload_base::paths::{Pattern, path_values};
use tideload_base::{Error, FileVersion, Result};
use tideload_formats::convert::{ColumnBuilder, Zone, widen};
use tideload_formats::table::Entry;
use tideload_planner::bind::identity_value;
use tideload_planner::{ColumnBounds, Table};
use tideload_routing::PartitionKey;

use super::naming::numbers_of;
use super::{Directory, HiveTable, Locked};
use crate::table::{TableFile, directory_of};
use crate::warehouse::deletions;

impl HiveTable {
    /// Returns the files that a dropped table had here, and that its DROP may yet delete.
    pub(super) fn doomed(&self) -> Result<Vec<FileVersion>> {
        let db = &self.warehouse.db;
        db.read(|sql| deletions::doomed_near(sql, &self.location))
    }

    /// Returns the table's files, in order of name.
    pub(super) fn list(&self) -> Result<Vec<FileVersion>> {
        self.list_with(&self.registered_directories()?)
    }

    /// Returns the files in the table's directory and in those of its partitions, in order of name.
    pub(super) fn list_with(&self, directories: &[Directory]) -> Result<Vec<FileVersion>> {
        // This is read first, since a deletion is forgotten only after its files are gone.
        let mut doomed = HashMap::new();
        for file in self.doomed()? {
            doomed.insert(file.location.clone(), file);
        }
        let store = self.stores.at(&self.location)?;
        let mut files = store.list(&Pattern::below(&self.location))?;
        files.extend(self.files_outside(directories)?);
        files.retain(|file| match doomed.get(&file.location) {
            Some(old) => !deletions::is_same(old, file),
            None => true,
        });
        files.sort_by(|one, other| one.location.cmp(&other.location));
        files.dedup_by(|one, other| one.location == other.location);
        Ok(files)
    }

    /// Describes a file by its directory alone, so the description fits its neighbours too.
    fn describe(&self, table: &Table, file: FileVersion) -> Result<TableFile> {
        let columns = &table.columns[table.stored_columns()..];
        let keys: Vec<String> = columns.iter().map(|column| column.name.clone()).collect();
        let path = file
            .location
            .strip_prefix(&self.location)
            .unwrap_or(&file.location);
        let Ok(texts) = path_values(path, &keys) else {
            return Err(Error::source(format_args!(
                "{} is not in a directory for each of {}",
                file.name(),
                keys.join("=/") + "="
            )));
        };
        describe(table, file, texts)
    }
}

/// Describes a file of the partition whose values have these texts.
pub(super) fn describe(
    table: &Table,
    file: FileVersion,
    texts: Vec<Option<String>>,
) -> Result<TableFile> {
    let stored = table.stored_columns();
    let columns = &table.columns[stored..];
    let mut bounds = Vec::new();
    let mut key = Vec::new();
    for (column, text) in columns.iter().zip(&texts) {
        let value = ColumnBuilder::single(&column.kind, Zone::UTC, text.as_deref());
        if !value.issues.is_empty() {
            return Err(Error::source(format_args!(
                "the directory of {} has no valid {} for {}",
                file.name(),
                column.kind,
                column.name
            )));
        }
        let bound = widen(&value.array)?;
        bounds.push(ColumnBounds {
            column: stored + key.len(),
            has_no_nulls: bound.is_valid(0),
            least: bound.clone(),
            greatest: bound,
        });
        key.push(identity_value(value.array)?);
    }
    let Some(format) = table.hive_format() else {
        return Err(Error::internal("a Hive table has no format"));
    };
    Ok(TableFile {
        file,
        format,
        rows: 0,
        partitioning: Some(table.partitioning.clone().into()),
        partition: PartitionKey(key.into()),
        is_current: true,
        bounds,
        spec_id: 0,
        sequence_number: i64::MAX,
        entry: Entry::default(),
        bucket: None,
        path_values: texts,
    })
}

/// Gives each file the bucket that its name tells, in the directories that have every bucket. A
/// writer that ignored the buckets may still have named its one file 000000_0.
pub(super) fn assign_buckets(files: &mut [TableFile], buckets: u32) {
    let mut buckets_in: HashMap<String, HashSet<u32>> = HashMap::new();
    for file in files.iter_mut() {
        let directory = directory_of(&file.file.location).to_owned();
        let present = buckets_in.entry(directory).or_default();
        if let Some(numbers) = numbers_of(&file.file.location)
            && numbers.bucket < buckets
        {
            present.insert(numbers.bucket);
            file.bucket = Some(numbers.bucket);
        }
    }
    for file in files {
        if buckets_in[directory_of(&file.file.location)].len() != buckets as usize {
            file.bucket = None;
        }
    }
}

impl Locked<'_> {
    /// Returns the table's files, each with its partition and its bucket.
    pub(super) fn files(&self, table: &Table) -> Result<Vec<TableFile>> {
        if let Some(registration) = &self.table.registration {
            return self
                .table
                .registered_files(table, &registration.directories()?);
        }
        let mut described: HashMap<String, TableFile> = HashMap::new();
        let mut files = Vec::new();
        for file in self.table.list()? {
            let directory = directory_of(&file.location);
            if !described.contains_key(directory) {
                let description = self.table.describe(table, file.clone())?;
                described.insert(directory.to_owned(), description);
            }
            let neighbour = described[directory].clone();
            files.push(TableFile { file, ..neighbour });
        }
        if let Some(bucketing) = table.bucketing() {
            assign_buckets(&mut files, bucketing.buckets);
        }
        Ok(files)
    }
}
