//! Hive tables. The catalog holds a definition and a location; the files are whatever the directories hold.

mod moves;
mod naming;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use rusqlite::{Connection, OptionalExtension};
use tideload_base::paths::{Pattern, path_values};
use tideload_base::{ColumnType, Error, FileVersion, Result, TableName};
use tideload_formats::convert::{ColumnBuilder, Zone, widen};
use tideload_formats::encode::{FileFormat, WriteSpec};
use tideload_formats::table::Entry;
use tideload_planner::bind::{WriteOptions, identity_value};
use tideload_planner::{StoredAs, Table, TablePlan};
use tideload_routing::PartitionKey;
use tideload_stores::Stores;

pub(crate) use self::moves::{Locked, Moves, Step};
use self::naming::numbers_of;
use crate::sqlite::Attempt;
use crate::{TableFile, Warehouse, deletions};

pub(crate) const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS tideload_hive_tables (
        database TEXT NOT NULL, name TEXT NOT NULL, id TEXT NOT NULL, location TEXT NOT NULL, definition TEXT NOT NULL,
        PRIMARY KEY (database, name));
    CREATE TABLE IF NOT EXISTS tideload_moves (table_id TEXT NOT NULL, source TEXT, target TEXT NOT NULL);";

#[derive(Clone)]
pub(crate) struct HiveTable {
    pub id: String,
    pub location: String,
    pub stores: Arc<Stores>,
    pub warehouse: Warehouse,
    /// Its moves are then for the warehouse that owns it to finish.
    pub is_borrowed: bool,
}

pub(crate) fn names(sql: &Connection, database: &str) -> Attempt<Vec<String>> {
    let mut select = sql.prepare("SELECT name FROM tideload_hive_tables WHERE database = ?")?;
    Ok(select
        .query_map([database], |row| row.get(0))?
        .collect::<Result<_, _>>()?)
}

/// The id, the location and the definition.
pub(crate) fn get(sql: &Connection, name: &TableName) -> Attempt<Option<(String, String, Table)>> {
    let select =
        "SELECT id, location, definition FROM tideload_hive_tables WHERE database = ? AND name = ?";
    let row = sql
        .query_row(select, (&name.database().name, &name.table), |row| {
            <(String, String, String)>::try_from(row)
        })
        .optional()?;
    row.map(|(id, location, definition)| Ok((id, location, serde_json::from_str(&definition)?)))
        .transpose()
}

/// The location and the definition of every Hive table.
pub(crate) fn all(sql: &Connection) -> Attempt<Vec<(String, Table)>> {
    let mut select = sql.prepare("SELECT location, definition FROM tideload_hive_tables")?;
    let read = |row: &rusqlite::Row| {
        Ok((
            row.get(0)?,
            serde_json::from_str(&row.get::<_, String>(1)?)?,
        ))
    };
    select.query_and_then([], read)?.collect()
}

pub(crate) fn insert(sql: &Connection, table: &Table, location: &str) -> Attempt<bool> {
    let row = (
        &table.name.database().name,
        &table.name.table,
        uuid::Uuid::new_v4().to_string(),
        location,
        serde_json::to_string(table)?,
    );
    Ok(sql.execute(
        "INSERT INTO tideload_hive_tables VALUES (?, ?, ?, ?, ?)",
        row,
    )? > 0)
}

/// Returns whether it was there.
pub(crate) fn remove(sql: &Connection, id: &str) -> Attempt<bool> {
    Step::save_all(sql, id, &[])?;
    Ok(sql.execute("DELETE FROM tideload_hive_tables WHERE id = ?", [id])? > 0)
}

impl HiveTable {
    /// Readers of Hive tables skip names that start with a dot.
    pub(crate) fn staging(&self) -> String {
        format!("{}/.tideload-staging", self.location)
    }

    pub(crate) fn plan(&self, table: &Table) -> Result<TablePlan> {
        let (hive, options) = (
            table.hive.clone().unwrap_or_default(),
            WriteOptions::take(&mut table.properties.clone())?,
        );
        let stored = &table.columns[..table.stored_columns()];
        let field = |column: &tideload_planner::Column| match (hive.stored_as, &column.kind) {
            (StoredAs::Orc, ColumnType::TinyInt) => Field::new(&column.name, DataType::Int8, true),
            (StoredAs::Orc, ColumnType::SmallInt) => {
                Field::new(&column.name, DataType::Int16, true)
            }
            (_, kind) => Field::new(&column.name, kind.arrow_type(), true),
        };
        let names: Vec<&str> = stored.iter().map(|column| column.name.as_str()).collect();
        let header = (names
            .join(&char::from(hive.text.separator).to_string())
            .replace(['\n', '\r'], " ")
            + "\n")
            .repeat(table.header_lines());
        let format = match hive.stored_as {
            StoredAs::TextFile => FileFormat::Text(hive.text.clone(), header),
            StoredAs::Parquet => FileFormat::Parquet,
            StoredAs::Orc => FileFormat::Orc,
        };
        let schema = Schema::new(stored.iter().map(field).collect::<Vec<_>>()).into();
        Ok(TablePlan {
            table: table.clone(),
            stem: String::new(),
            data_location: self.staging(),
            store: self.stores.properties().clone(),
            partition_names: Vec::new(),
            // Hive's own vectorised reader has no delta encoding.
            write: WriteSpec {
                schema,
                codec: options.codec,
                allows_delta: false,
                format,
                uuid_fields: Vec::new(),
            },
            row_group_rows: options.row_group_rows,
            // A bucket is one file.
            target_file_bytes: if hive.bucketing.is_some() {
                u64::MAX
            } else {
                options.target_file_bytes
            },
            fields: Vec::new(),
            existing: Vec::new(),
            writes_vectors: false,
        })
    }

    /// The files that a dropped table had here, and that its DROP may yet delete.
    fn doomed(&self) -> Result<Vec<FileVersion>> {
        self.warehouse
            .sqlite
            .read(|sql| deletions::doomed_near(sql, &self.location))
    }

    /// Its files, in order of name.
    pub(crate) fn list(&self) -> Result<Vec<FileVersion>> {
        // This is read first, since a deletion is forgotten only after its files are gone.
        let doomed = self.doomed()?;
        let doomed: HashMap<&str, &FileVersion> = doomed
            .iter()
            .map(|file| (file.location.as_str(), file))
            .collect();
        let mut files = self
            .stores
            .at(&self.location)?
            .list(&Pattern::below(&self.location))?;
        files.retain(|file| {
            !doomed
                .get(file.location.as_str())
                .is_some_and(|old| deletions::is_same(old, file))
        });
        files.sort_by(|one, other| one.location.cmp(&other.location));
        Ok(files)
    }
}

impl Locked<'_> {
    pub(crate) fn files(&self, table: &Table) -> Result<Vec<TableFile>> {
        let (stored, mut directories) = (table.stored_columns(), HashMap::new());
        let keys: Vec<String> = table.columns[stored..]
            .iter()
            .map(|column| column.name.clone())
            .collect();
        let describe_directory = |file: FileVersion| {
            let texts = path_values(
                file.location
                    .strip_prefix(&self.table.location)
                    .unwrap_or(&file.location),
                &keys,
            )
            .map_err(|_| {
                Error::source(format_args!(
                    "{} is not in a directory for each of {}",
                    file.name(),
                    keys.join("=/") + "="
                ))
            })?;
            let (mut bounds, mut key) = (vec![None; stored], Vec::new());
            for (column, text) in table.columns[stored..].iter().zip(&texts) {
                let value = ColumnBuilder::single(&column.kind, Zone::UTC, text.as_deref());
                if !value.issues.is_empty() {
                    return Err(Error::source(format_args!(
                        "the directory of {} has no valid {} for {}",
                        file.name(),
                        column.kind,
                        column.name
                    )));
                }
                bounds.push(Some((widen(&value.array)?, widen(&value.array)?)));
                key.push(identity_value(value.array)?);
            }
            Ok(TableFile {
                file,
                format: table
                    .hive_format()
                    .ok_or_else(|| Error::internal("a Hive table has no format"))?,
                rows: 0,
                partitioning: Some(table.partitioning.clone().into()),
                partition: PartitionKey(key.into()),
                is_current: true,
                bounds,
                spec_id: 0,
                entry: Entry::default(),
                bucket: None,
                path_values: texts,
            })
        };
        let (mut files, mut numbered) = (Vec::new(), HashMap::<String, HashSet<u32>>::new());
        for file in self.table.list()? {
            let directory = file
                .location
                .rsplit_once('/')
                .unwrap_or_default()
                .0
                .to_owned();
            if !directories.contains_key(&directory) {
                directories.insert(directory.clone(), describe_directory(file.clone())?);
            }
            let bucket = numbers_of(&file.location).map(|(bucket, _)| bucket);
            let bucket = bucket.filter(|bucket| {
                table
                    .bucketing()
                    .is_some_and(|bucketing| *bucket < bucketing.buckets)
            });
            numbered
                .entry(directory.clone())
                .or_default()
                .extend(bucket);
            files.push(TableFile {
                file,
                bucket,
                ..directories[&directory].clone()
            });
        }
        // A writer that ignored the buckets may still have named its one file 000000_0.
        for file in &mut files {
            let present = numbered[file.file.location.rsplit_once('/').unwrap_or_default().0].len();
            file.bucket.take_if(|_| {
                table
                    .bucketing()
                    .is_none_or(|bucketing| present != bucketing.buckets as usize)
            });
        }
        Ok(files)
    }
}
