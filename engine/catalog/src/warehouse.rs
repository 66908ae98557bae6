//! The warehouse directory and its `catalog.db`, which also lists the other catalogs that it knows.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rusqlite::{Connection, OptionalExtension};
use tideload_formats::{Error, ErrorKind, Result};
use tideload_planner::ast::INTERNAL;
use tideload_planner::{Properties, suggestion};

use crate::catalog::check_name;
use crate::pointers::{self, Pointers};
use crate::sqlite::Sqlite;
use crate::store::{restore_secrets, without_secrets};
use crate::{Catalog, epochs, external, hive, loads, vacuum};

const FORMAT_VERSION: i64 = 1;

const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS tideload_stores (
        database TEXT NOT NULL, name TEXT NOT NULL, properties TEXT NOT NULL, PRIMARY KEY (database, name));
    CREATE TABLE IF NOT EXISTS tideload_catalogs (name TEXT NOT NULL PRIMARY KEY, properties TEXT NOT NULL);";

#[derive(Clone)]
pub struct Warehouse {
    directory: Arc<Path>,
    pub(crate) sqlite: Arc<Sqlite>,
}

impl Warehouse {
    /// Creates the warehouse if there is none.
    pub fn open(directory: &Path) -> Result<Self> {
        let unusable = |error| {
            Error::new(ErrorKind::Storage, format_args!("cannot use {} as a warehouse: {error}", directory.display()))
        };
        let directory = std::fs::create_dir_all(directory).and_then(|()| directory.canonicalize()).map_err(unusable)?;
        let file = directory.join("catalog.db");
        let sqlite = Sqlite::open(&file, true)?;
        let version = |sql: &Connection| sql.pragma_query_value(None, "user_version", |row| row.get::<_, i64>(0));
        match sqlite.read(|sql| Ok(version(sql)?))? {
            FORMAT_VERSION => {}
            0 => sqlite.write(|sql| {
                if version(sql)? == 0 {
                    [pointers::SCHEMA, SCHEMA, loads::SCHEMA, epochs::SCHEMA, vacuum::SCHEMA, hive::SCHEMA]
                        .iter()
                        .try_for_each(|part| sql.execute_batch(part))?;
                    Pointers::own(sql).create_database("default")?;
                }
                Ok(sql.pragma_update(None, "user_version", FORMAT_VERSION)?)
            })?,
            newer => {
                let message = format!(
                    "{} has format version {newer}, and this Tideload reads version {FORMAT_VERSION}: upgrade Tideload",
                    file.display()
                );
                return Err(Error::new(ErrorKind::Storage, message));
            }
        }
        Ok(Self { directory: directory.into(), sqlite: sqlite.into() })
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    pub(crate) fn lock_path(&self, name: impl ToString) -> PathBuf {
        self.directory.join(".locks").join(name.to_string())
    }

    /// Each with its type. Our own is first.
    pub fn catalogs(&self) -> Result<Vec<(String, String)>> {
        let others = self.sqlite.read(|sql| {
            let mut select = sql.prepare("SELECT name, properties ->> 'type' FROM tideload_catalogs ORDER BY name")?;
            Ok(select.query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?.collect::<Result<Vec<_>, _>>()?)
        })?;
        Ok([(INTERNAL.to_owned(), INTERNAL.to_owned())].into_iter().chain(others).collect())
    }

    /// `lent` has the properties of the session's statements, for the secrets that are not stored.
    pub fn catalog(&self, name: Option<&str>, lent: &[Properties]) -> Result<Catalog> {
        let mut catalog =
            Catalog { warehouse: self.clone(), name: INTERNAL.to_owned(), external: None, lent: lent.to_vec() };
        let Some(name) = name.filter(|name| *name != INTERNAL) else { return Ok(catalog) };
        let stored = self.sqlite.read(|sql| {
            let select = "SELECT properties FROM tideload_catalogs WHERE name = ?";
            let stored: Option<String> = sql.query_row(select, [name], |row| row.get(0)).optional()?;
            Ok(stored.as_deref().map(serde_json::from_str::<Properties>).transpose()?)
        })?;
        let Some(stored) = stored else {
            let known = self.catalogs()?;
            return Err(Error::statement(format_args!(
                "catalog {name} does not exist{}",
                suggestion(name, known.iter().map(|(name, _)| name.as_str()))
            )));
        };
        let connected = external::connect(name, restore_secrets(&stored, lent))
            .map_err(|error| error.at(format_args!("catalog {name}")))?;
        (catalog.name, catalog.external) = (name.to_owned(), Some(connected));
        Ok(catalog)
    }

    /// Checks the properties of CREATE CATALOG, and gives each its one name.
    pub fn catalog_properties(given: Properties, notes: &mut Vec<String>) -> Result<Properties> {
        external::check_properties(given, notes)
    }

    /// Returns whether it is new. It must answer.
    pub fn create_catalog(&self, name: &str, properties: &Properties) -> Result<bool> {
        check_name(name, "catalog")?;
        if self.catalogs()?.iter().any(|(known, _)| known == name) {
            return Ok(false);
        }
        external::connect(name, properties.clone())?.databases()?;
        let insert = "INSERT OR IGNORE INTO tideload_catalogs VALUES (?, ?)";
        self.sqlite
            .write(|sql| Ok(sql.execute(insert, (name, serde_json::to_string(&without_secrets(properties))?))? > 0))
    }

    /// Returns whether it was there. Its tables are left as they are.
    pub fn drop_catalog(&self, name: &str) -> Result<bool> {
        if name == INTERNAL {
            return Err(Error::statement("the catalog internal cannot be dropped"));
        }
        self.sqlite.write(|sql| {
            loads::forget(sql, |load| load.database.starts_with(&format!("{name}.")))?;
            Ok(sql.execute("DELETE FROM tideload_catalogs WHERE name = ?", [name])? > 0)
        })
    }
}
