//! The warehouse's own catalog, which holds tables of every format.

use std::sync::Arc;

use tideload_base::{Error, Properties, Result, TableName};
use tideload_planner::Table;
use tideload_stores::{Stores, restore_secrets, without_secrets};

use super::{CommitProtocol, FollowUp, StoredTable, TableCatalog, require_empty};
use crate::hive::HiveRecords;
use crate::iceberg::IcebergRecords;
use crate::table::{LoadedTable, Lookup, TableRecords};
use crate::warehouse::db::{Attempt, Connection, select_column};
use crate::warehouse::names::{free_location, name_is_taken};
use crate::warehouse::pointers::Pointers;
use crate::warehouse::{Warehouse, home};

/// Every table format is registered here.
pub(crate) const FORMATS: &[&dyn TableRecords] = &[&IcebergRecords, &HiveRecords];

pub(crate) const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS tideload_stores (
        database TEXT NOT NULL, name TEXT NOT NULL, properties TEXT NOT NULL, PRIMARY KEY (database, name));
    CREATE TABLE IF NOT EXISTS tideload_catalogs (name TEXT NOT NULL PRIMARY KEY, properties TEXT NOT NULL);";

/// The catalog that is named `internal`.
pub(crate) struct OwnCatalog {
    pub warehouse: Warehouse,
    /// These properties of the session's statements supply the secrets, which are not stored.
    pub secrets: Vec<Properties>,
}

/// Returns whether any of the tables with these ids has committed files that are not in place yet.
pub(crate) fn is_moving_files(sql: &Connection, table_ids: &[String]) -> Attempt<bool> {
    for format in FORMATS {
        if format.is_moving_files(sql, table_ids)? {
            return Ok(true);
        }
    }
    Ok(false)
}

fn table_names(sql: &Connection, database: &str) -> Attempt<Vec<String>> {
    let mut names = Vec::new();
    for format in FORMATS {
        names.extend(format.names(sql, database)?);
    }
    names.sort();
    Ok(names)
}

fn places(sql: &Connection) -> Attempt<Vec<(TableName, String)>> {
    let mut places = Vec::new();
    for format in FORMATS {
        places.extend(
            format
                .places(sql)?
                .into_iter()
                .map(|table| (table.name, table.place)),
        );
    }
    Ok(places)
}

impl Warehouse {
    /// Returns the name and the directory of each table of the warehouse's own catalog.
    pub fn table_directories(&self) -> Result<Vec<(TableName, String)>> {
        let mut places = self.db.read(places)?;
        for (_, place) in &mut places {
            if place.ends_with(".json")
                && let Some((directory, _)) = place.rsplit_once("/metadata/")
            {
                *place = directory.to_owned();
            }
        }
        Ok(places)
    }
}

/// Returns the stored properties that reach a table's files.
fn store_of(sql: &Connection, name: &TableName) -> Attempt<Properties> {
    let select = "SELECT properties FROM tideload_stores WHERE database = ? AND name = ?";
    let key = [&name.database().name, &name.table];
    match select_column::<String>(sql, select, key)?.pop() {
        Some(json) => Ok(serde_json::from_str(&json)?),
        None => Ok(Properties::default()),
    }
}

impl TableCatalog for OwnCatalog {
    fn databases(&self) -> Result<Vec<String>> {
        self.warehouse.db.read(|sql| Pointers::own(sql).databases())
    }

    fn create_database(&self, name: &str) -> Result<bool> {
        self.warehouse
            .db
            .write(|sql| Pointers::own(sql).create_database(name))
    }

    fn drop_database(&self, name: &str, follow_up: FollowUp) -> Result<()> {
        self.warehouse.db.write(|sql| {
            require_empty(name, &table_names(sql, name)?)?;
            Pointers::own(sql).drop_database(name)?;
            follow_up.run_in(sql)
        })
    }

    fn tables(&self, database: &str) -> Result<Vec<String>> {
        self.warehouse.db.read(|sql| table_names(sql, database))
    }

    fn load(&self, name: &TableName) -> Result<Option<LoadedTable>> {
        self.warehouse.check_readable()?;
        let db = &self.warehouse.db;
        let store = db.read(|sql| store_of(sql, name))?;
        let lookup = Lookup {
            warehouse: &self.warehouse,
            name,
            stores: Arc::new(Stores::new(restore_secrets(&store, &self.secrets))),
            is_borrowed: db.read(|sql| home::lender(sql, name))?.is_some(),
        };
        for format in FORMATS {
            if let Some(table) = format.load(&lookup)? {
                return Ok(Some(table));
            }
        }
        Ok(None)
    }

    fn create_table(
        &self,
        table: &Table,
        location: Option<&str>,
        store: Properties,
    ) -> Result<bool> {
        let name = &table.name;
        let database = &name.database().name;
        let Some(format) = FORMATS.iter().find(|format| format.accepts(table)) else {
            return Err(Error::internal("no table format accepts the definition"));
        };
        let stored = without_secrets(&store);
        let stores = Arc::new(Stores::new(store));
        let location = match location {
            Some(location) => stores.absolute(location)?,
            None => {
                let root = format!("file://{}", self.warehouse.directory().display());
                free_location(&root, name, &self.warehouse.db.read(places)?)
            }
        };
        let location = location.trim_end_matches('/');
        // This fails for a store that cannot be used, even if the format writes no file yet.
        stores.at(location)?;
        let place = format.create_files(table, location, &stores)?;
        let is_new = self.warehouse.db.write(|sql| {
            if table_names(sql, database)?.contains(&name.table) {
                return Ok(false);
            }
            sql.execute(
                "INSERT INTO tideload_stores VALUES (?, ?, ?) ON CONFLICT (database, name) DO UPDATE SET properties = excluded.properties",
                (database, &name.table, serde_json::to_string(&stored)?),
            )?;
            format.insert(sql, table, &place)
        })?;
        if !is_new {
            format.discard_files(&place, location, &stores)?;
        }
        Ok(is_new)
    }

    fn drop_table(&self, table: &StoredTable, follow_up: FollowUp) -> Result<bool> {
        let name = &table.definition.name;
        self.warehouse.db.write(|sql| {
            if !table.format.remove(sql, name)? {
                return Ok(false);
            }
            sql.execute(
                "DELETE FROM tideload_stores WHERE database = ? AND name = ?",
                (&name.database().name, &name.table),
            )?;
            home::set_lender(sql, name, None)?;
            follow_up.run_in(sql)?;
            Ok(true)
        })
    }

    fn rename_table(&self, table: &StoredTable, new: &TableName) -> Result<bool> {
        let old = &table.definition.name;
        self.warehouse.db.write(|sql| {
            if table_names(sql, &new.database().name)?.contains(&new.table) {
                return Err(name_is_taken(new).into());
            }
            if !table.format.rename(sql, old, new)? {
                return Ok(false);
            }
            sql.execute(
                "DELETE FROM tideload_stores WHERE database = ? AND name = ?",
                (&new.database().name, &new.table),
            )?;
            sql.execute(
                "UPDATE tideload_stores SET database = ?, name = ? WHERE database = ? AND name = ?",
                (
                    &new.database().name,
                    &new.table,
                    &old.database().name,
                    &old.table,
                ),
            )?;
            Ok(true)
        })
    }

    fn commit_protocol(&self) -> CommitProtocol<'_> {
        CommitProtocol::WithLabel
    }
}
