//! Databases and tables, in the warehouse's own catalog or in another.

use std::sync::Arc;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rusqlite::{Connection, OptionalExtension};
use tideload_base::{DatabaseName, Error, Properties, Result, TableName, suggestion};
use tideload_planner::Table;
use tideload_stores::{Stores, restore_secrets, without_secrets};

use crate::external::External;
use crate::hive::{self, HiveTable};
use crate::iceberg::IcebergTable;
use crate::pointers::Pointers;
use crate::sqlite::Attempt;
use crate::table::Body;
use crate::{StoredTable, Warehouse, home, loads};

pub struct Catalog {
    pub(crate) warehouse: Warehouse,
    pub(crate) name: String,
    pub(crate) external: Option<Arc<dyn External>>,
    pub(crate) lent: Vec<Properties>,
}

/// A name as one harmless part of a path. It never holds a dot, so it cannot meet the warehouse's own files.
fn directory_name(name: &str) -> String {
    const UNSAFE: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-');
    utf8_percent_encode(name, UNSAFE).to_string()
}

/// `<database>/<table>` below a root.
pub(crate) fn default_location(root: &str, name: &TableName) -> String {
    format!(
        "{}/{}/{}",
        root.trim_end_matches('/'),
        directory_name(&name.database().name),
        directory_name(&name.table)
    )
}

pub(crate) fn check_name(name: &str, what: &str) -> Result<()> {
    if name.is_empty()
        || directory_name(name).len() > 240
        || name.contains(['.', '$'])
        || name.contains(char::is_control)
    {
        return Err(Error::statement(format_args!(
            "{name:?} cannot name a {what}: a name is not empty, holds no . or $, and fits a directory's name"
        )));
    }
    Ok(())
}

fn own_tables(sql: &Connection, database: &str) -> Attempt<Vec<String>> {
    let mut names = [
        Pointers::own(sql).tables(database)?,
        hive::names(sql, database)?,
    ]
    .concat();
    names.sort();
    Ok(names)
}

impl Catalog {
    fn read<T>(&self, work: impl FnOnce(&Connection) -> Attempt<T>) -> Result<T> {
        self.warehouse.sqlite.read(work)
    }

    fn database(&self, name: &str) -> DatabaseName {
        DatabaseName {
            catalog: Some(self.name.clone()),
            name: name.to_owned(),
        }
    }

    pub fn databases(&self) -> Result<Vec<String>> {
        self.external.as_ref().map_or_else(
            || self.read(|sql| Pointers::own(sql).databases()),
            |other| other.databases(),
        )
    }

    pub fn require_database(&self, name: &str) -> Result<()> {
        let known = self.databases()?;
        if known.iter().any(|database| database == name) {
            return Ok(());
        }
        let hint = suggestion(name, known.iter().map(String::as_str));
        Err(Error::statement(format_args!(
            "database {} does not exist{hint}",
            self.database(name)
        )))
    }

    /// Returns whether it is new.
    pub fn create_database(&self, name: &str) -> Result<bool> {
        check_name(name, "database")?;
        self.warehouse.check_at_home()?;
        match &self.external {
            Some(other) => other.create_database(name),
            None => self
                .warehouse
                .sqlite
                .write(|sql| Pointers::own(sql).create_database(name)),
        }
    }

    /// Its labels go with it.
    pub fn drop_database(&self, name: &str) -> Result<()> {
        let database = self.database(name).to_string();
        let require_empty = |tables: Vec<String>| match tables.first() {
            _ if database == "default" => {
                Err(Error::statement("the database default cannot be dropped"))
            }
            Some(table) => Err(Error::statement(format_args!(
                "database {database} still holds {table}: drop its tables first"
            ))),
            None => Ok(()),
        };
        self.warehouse.make_room()?;
        require_empty(self.tables(name)?)?;
        self.external
            .iter()
            .try_for_each(|other| other.drop_database(name))?;
        self.warehouse.sqlite.write(|sql| {
            if self.external.is_none() {
                require_empty(own_tables(sql, name)?)?;
                Pointers::own(sql).drop_database(name)?;
            }
            loads::forget(sql, |load| load.database == database)
        })
    }

    pub fn tables(&self, database: &str) -> Result<Vec<String>> {
        self.require_database(database)?;
        self.external.as_ref().map_or_else(
            || self.read(|sql| own_tables(sql, database)),
            |other| other.tables(database),
        )
    }

    pub fn has_table(&self, name: &TableName) -> Result<bool> {
        Ok(self.databases()?.contains(&name.database().name)
            && self.tables(&name.database().name)?.contains(&name.table))
    }

    pub fn table(&self, name: &TableName) -> Result<StoredTable> {
        if let Some(table) = self
            .find_table(name)
            .map_err(|error| error.at(format_args!("table {name}")))?
        {
            return Ok(table);
        }
        let known = self.tables(&name.database().name)?;
        Err(Error::statement(format_args!(
            "table {name} does not exist{}",
            suggestion(&name.table, known.iter().map(String::as_str))
        )))
    }

    pub(crate) fn find_table(&self, name: &TableName) -> Result<Option<StoredTable>> {
        if let Some(other) = &self.external {
            return other
                .load(name)?
                .map(|iceberg| StoredTable::of_iceberg(name, iceberg, Some(other.clone())))
                .transpose();
        }
        self.warehouse.check_readable()?;
        let (stored, is_borrowed) = self.read(|sql| {
            let select = "SELECT properties FROM tideload_stores WHERE database = ? AND name = ?";
            let stored: Option<String> = sql
                .query_row(select, (&name.database().name, &name.table), |row| {
                    row.get(0)
                })
                .optional()?;
            let stored: Properties = stored
                .as_deref()
                .map(serde_json::from_str)
                .transpose()?
                .unwrap_or_default();
            Ok((stored, home::lender(sql, name)?.is_some()))
        })?;
        let stores = Arc::new(Stores::new(restore_secrets(&stored, &self.lent)));
        if let Some((id, location, definition)) = self.read(|sql| hive::get(sql, name))? {
            let body = Body::Hive(HiveTable {
                id,
                location,
                stores,
                warehouse: self.warehouse.clone(),
                is_borrowed,
            });
            return Ok(Some(StoredTable {
                definition,
                body,
                catalog: None,
                is_borrowed,
            }));
        }
        let Some(pointer) = self.read(|sql| Pointers::own(sql).get(name))? else {
            return Ok(None);
        };
        let table = StoredTable::of_iceberg(name, IcebergTable::read(pointer, stores)?, None)?;
        Ok(Some(StoredTable {
            is_borrowed,
            ..table
        }))
    }

    /// Returns whether it is new.
    pub fn create_table(
        &self,
        table: &Table,
        location: Option<&str>,
        store: Properties,
    ) -> Result<bool> {
        let (name, database) = (&table.name, &table.name.database().name);
        check_name(&name.table, "table")?;
        self.warehouse.check_at_home()?;
        self.require_database(database)?;
        match &self.external {
            Some(_) if table.hive.is_some() => {
                return Err(Error::statement(
                    "a Hive table can only be in the internal catalog",
                ));
            }
            Some(_) if !store.0.is_empty() => {
                return Err(Error::statement(
                    "the properties of a store belong in CREATE CATALOG",
                ));
            }
            Some(other) => return other.create(table, location),
            None => {}
        }
        let (stored, stores) = (without_secrets(&store), Stores::new(store));
        let own = || {
            Ok(default_location(
                &format!("file://{}", self.warehouse.directory().display()),
                name,
            ))
        };
        let location = location
            .map_or_else(own, |location| stores.absolute(location))?
            .trim_end_matches('/')
            .to_owned();
        stores.at(&location)?;
        let iceberg = table
            .hive
            .is_none()
            .then(|| IcebergTable::create(table, &location, stores.into()))
            .transpose()?;
        let is_new = self.warehouse.sqlite.write(|sql| {
            if own_tables(sql, database)?.contains(&name.table) {
                return Ok(false);
            }
            sql.execute(
                "INSERT OR REPLACE INTO tideload_stores VALUES (?, ?, ?)",
                (database, &name.table, serde_json::to_string(&stored)?),
            )?;
            iceberg.as_ref().map_or_else(
                || hive::insert(sql, table, &location),
                |iceberg| Pointers::own(sql).insert(name, &iceberg.pointer),
            )
        })?;
        if !is_new && let Some(iceberg) = iceberg {
            iceberg.discard_new()?;
        }
        Ok(is_new)
    }
}
