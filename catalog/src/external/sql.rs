//! Another SQLite catalog: PyIceberg's, or that of another warehouse.

use std::path::Path;
use std::sync::Arc;

use tideload_base::{Error, Properties, Result, TableName};
use tideload_planner::Table;
use tideload_stores::{Stores, check_path};

use super::{Answer, Dropped, External, store_properties};
use crate::catalog::default_location;
use crate::iceberg::{Commit, IcebergTable};
use crate::pointers::{Pointers, SCHEMA};
use crate::sqlite::{Attempt, Sqlite};

pub(super) struct SqlCatalog {
    sqlite: Sqlite,
    /// One file may hold several catalogs.
    name: String,
    root: String,
    stores: Arc<Stores>,
}

/// Makes its paths absolute. A file that is not there is made only if a warehouse is named too, so that a slip
/// in the path is no new, empty catalog.
pub(super) fn complete(mut properties: Properties, uri: &str) -> Result<Properties> {
    let path = uri
        .strip_prefix("sqlite:///")
        .or(uri.strip_prefix("sqlite:"))
        .or(uri.strip_prefix("file://"))
        .unwrap_or(uri);
    // SQLAlchemy spells an absolute path with four slashes, and people with three.
    let path = if uri.starts_with("sqlite:///")
        && !Path::new(path).exists()
        && Path::new(&uri[9..]).exists()
    {
        &uri[9..]
    } else {
        path
    };
    let file = std::path::absolute(path)
        .map_err(|error| Error::statement(format_args!("uri: {error}")))?;
    check_path(&file)?;
    if path.contains("://") || !(file.is_file() || properties.get("warehouse").is_some()) {
        return Err(Error::statement(
            "the uri of a SQLite catalog is its file, as in sqlite:///catalog.db. To make one, name a warehouse too",
        ));
    }
    let root = properties
        .take("warehouse")
        .unwrap_or_else(|| file.parent().unwrap_or(&file).display().to_string());
    let root = Stores::new(store_properties(&properties)).absolute(&root)?;
    properties.0.extend([
        ("warehouse".to_owned(), root),
        ("uri".to_owned(), file.display().to_string()),
    ]);
    Ok(properties)
}

impl SqlCatalog {
    pub(super) fn open(alias: &str, properties: Properties) -> Result<Self> {
        let file = Path::new(properties.get("uri").unwrap_or_default());
        let sqlite = check_path(file).and_then(|()| Sqlite::open(file, false))?;
        let known: Vec<String> = sqlite.read(|sql| {
            sql.execute_batch(SCHEMA)?;
            let mut select = sql.prepare(
                "SELECT catalog_name FROM iceberg_tables UNION SELECT catalog_name FROM iceberg_namespace_properties",
            )?;
            Ok(select.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?)
        })?;
        let name = match (properties.get("catalog_name"), &known[..]) {
            (Some(name), _) => name,
            (None, [only]) => only,
            _ if known.is_empty() || known.iter().any(|name| name == alias) => alias,
            _ => {
                return Err(Error::statement(format_args!(
                    "the file holds the catalogs {}: choose one with catalog_name",
                    known.join(", ")
                )));
            }
        };
        let (root, stores) = (
            properties.get("warehouse").unwrap_or_default().to_owned(),
            Stores::new(store_properties(&properties)).into(),
        );
        Ok(Self {
            name: name.to_owned(),
            sqlite,
            root,
            stores,
        })
    }

    fn read<T>(&self, work: impl FnOnce(Pointers) -> Attempt<T>) -> Result<T> {
        self.sqlite.read(|sql| {
            work(Pointers {
                sql,
                catalog: &self.name,
            })
        })
    }

    fn write<T>(&self, work: impl FnOnce(Pointers) -> Attempt<T>) -> Result<T> {
        self.sqlite.write(|sql| {
            work(Pointers {
                sql,
                catalog: &self.name,
            })
        })
    }
}

impl External for SqlCatalog {
    fn databases(&self) -> Result<Vec<String>> {
        self.read(|pointers| pointers.databases())
    }

    fn create_database(&self, name: &str) -> Result<bool> {
        self.write(|pointers| pointers.create_database(name))
    }

    fn drop_database(&self, name: &str) -> Result<()> {
        self.write(|pointers| pointers.drop_database(name).map(drop))
    }

    fn tables(&self, database: &str) -> Result<Vec<String>> {
        self.read(|pointers| pointers.tables(database))
    }

    fn load(&self, name: &TableName) -> Result<Option<IcebergTable>> {
        self.read(|pointers| pointers.get(name))?
            .map(|pointer| IcebergTable::read(pointer, self.stores.clone()))
            .transpose()
    }

    fn create(&self, table: &Table, location: Option<&str>) -> Result<bool> {
        let location = location.map_or_else(
            || Ok(default_location(&self.root, &table.name)),
            |location| self.stores.absolute(location),
        )?;
        let iceberg =
            IcebergTable::create(table, location.trim_end_matches('/'), self.stores.clone())?;
        let is_new = self.write(|pointers| pointers.insert(&table.name, &iceberg.pointer))?;
        if is_new {
            Ok(true)
        } else {
            iceberg.discard_new().map(|()| false)
        }
    }

    fn drop_table(&self, name: &TableName, table: &IcebergTable) -> Result<Dropped> {
        let is_removed = self.write(|pointers| pointers.remove(name, &table.pointer))?;
        Ok(if is_removed {
            Dropped::Yes
        } else {
            Dropped::No
        })
    }

    fn deletes_files(&self) -> bool {
        false
    }

    fn commits_together(&self) -> bool {
        true
    }

    fn commit(&self, commits: &[(&TableName, Commit)]) -> Result<Answer> {
        let mut written = commits
            .iter()
            .map(|(_, commit)| commit.write_with_metadata())
            .collect::<Result<Vec<_>>>()?;
        let swaps = commits
            .iter()
            .zip(&written)
            .map(|((name, commit), (pointer, _))| {
                (*name, commit.base.pointer.as_str(), pointer.clone())
            });
        let answer = match self.write(|pointers| pointers.swap_all(&swaps.collect::<Vec<_>>())) {
            Ok(false) => return Ok(Answer::Refused),
            outcome => outcome.map_or_else(Answer::Unknown, |_| Answer::Committed),
        };
        written.iter_mut().for_each(|(_, files)| files.keep());
        Ok(answer)
    }
}
