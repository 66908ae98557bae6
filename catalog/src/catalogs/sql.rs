//! Another SQLite catalog: PyIceberg's, or that of another warehouse.

use std::path::Path;
use std::sync::Arc;

use tideload_base::{Error, Properties, Result, TableName};
use tideload_stores::{Stores, check_path};

use super::kinds::{CatalogKind, required_uri};
use super::registry::{NewEntry, Registry, RegistryCatalog, Swap};
use super::{Answer, TableCatalog};
use crate::warehouse::Warehouse;
use crate::warehouse::db::{Attempt, CatalogDb, select_column};
use crate::warehouse::names::free_location;
use crate::warehouse::pointers::{Pointers, SCHEMA};

pub(super) const KIND: CatalogKind = CatalogKind {
    names: &["sqlite", "sql"],
    properties: &[&["uri"], &["warehouse"], &["catalog_name"]],
    complete,
    connect,
};

/// One database may hold several catalogs, whose names this finds.
pub(super) const SELECT_CATALOGS: &str = "SELECT catalog_name FROM iceberg_tables UNION SELECT catalog_name FROM iceberg_namespace_properties";

/// An Iceberg SQL catalog in a SQLite file.
struct SqlCatalog {
    db: CatalogDb,
    /// One file may hold several catalogs.
    name: String,
    /// New tables get a directory below this one.
    root: String,
}

/// Makes its paths absolute. A file that is not there is made only if a warehouse is named too, so
/// that a slip in the path is no new, empty catalog.
fn complete(mut properties: Properties) -> Result<Properties> {
    let uri = &required_uri(&properties)?.to_owned();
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
    let root = Stores::new(KIND.store_properties(&properties)).absolute(&root)?;
    properties.0.insert("warehouse".to_owned(), root);
    properties
        .0
        .insert("uri".to_owned(), file.display().to_string());
    Ok(properties)
}

fn connect(alias: &str, properties: Properties, _: &Warehouse) -> Result<Arc<dyn TableCatalog>> {
    let file = Path::new(properties.get("uri").unwrap_or_default());
    check_path(file)?;
    let db = CatalogDb::open_foreign(file)?;
    let known: Vec<String> = db.read(|sql| {
        sql.execute_batch(SCHEMA)?;
        select_column(sql, SELECT_CATALOGS, ())
    })?;
    let registry = SqlCatalog {
        db,
        name: choose_catalog(&known, alias, &properties)?,
        root: properties.get("warehouse").unwrap_or_default().to_owned(),
    };
    let stores = Arc::new(Stores::new(KIND.store_properties(&properties)));
    Ok(Arc::new(RegistryCatalog { registry, stores }))
}

/// Says which of the catalogs in one database is meant by a catalog that we call `alias`.
pub(super) fn choose_catalog(
    known: &[String],
    alias: &str,
    properties: &Properties,
) -> Result<String> {
    if let Some(name) = properties.get("catalog_name") {
        Ok(name.to_owned())
    } else if let [only] = known {
        Ok(only.clone())
    } else if known.is_empty() || known.iter().any(|name| name == alias) {
        Ok(alias.to_owned())
    } else {
        Err(Error::statement(format_args!(
            "it holds the catalogs {}: choose one with catalog_name",
            known.join(", ")
        )))
    }
}

impl SqlCatalog {
    fn read<T>(&self, work: impl FnOnce(Pointers) -> Attempt<T>) -> Result<T> {
        self.db.read(|sql| {
            work(Pointers {
                sql,
                catalog: &self.name,
            })
        })
    }

    fn write<T>(&self, work: impl FnOnce(Pointers) -> Attempt<T>) -> Result<T> {
        self.db.write(|sql| {
            work(Pointers {
                sql,
                catalog: &self.name,
            })
        })
    }
}

impl Registry for SqlCatalog {
    fn databases(&self) -> Result<Vec<String>> {
        self.read(|pointers| pointers.databases())
    }

    fn create_database(&self, name: &str) -> Result<bool> {
        self.write(|pointers| pointers.create_database(name))
    }

    fn drop_database(&self, name: &str) -> Result<()> {
        self.write(|pointers| pointers.drop_database(name))
    }

    fn tables(&self, database: &str) -> Result<Vec<String>> {
        self.read(|pointers| pointers.tables(database))
    }

    fn pointer(&self, name: &TableName) -> Result<Option<String>> {
        self.read(|pointers| pointers.get(name))
    }

    fn new_location(&self, name: &TableName) -> Result<Option<String>> {
        let all = self.read(|pointers| pointers.all())?.into_iter();
        let places: Vec<_> = all.map(|other| (other.name, other.pointer)).collect();
        Ok(Some(free_location(&self.root, name, &places)))
    }

    fn insert(&self, entry: &NewEntry) -> Result<bool> {
        self.write(|pointers| pointers.insert(&entry.table.name, entry.pointer))
    }

    fn remove(&self, name: &TableName, pointer: &str) -> Result<bool> {
        self.write(|pointers| pointers.remove(name, pointer))
    }

    fn rename(&self, old: &TableName, new: &TableName, pointer: &str) -> Result<bool> {
        self.write(|pointers| pointers.rename(old, new, pointer))
    }

    fn swaps_together(&self) -> bool {
        true
    }

    fn swap(&self, swaps: &[Swap]) -> Result<Answer> {
        let swapped = self.write(|pointers| {
            for swap in swaps {
                if !pointers.points_at(swap.name, swap.old)? {
                    return Ok(Answer::Refused);
                }
            }
            for swap in swaps {
                pointers.swap(swap.name, swap.old, swap.new)?;
            }
            Ok(Answer::Committed)
        });
        Ok(swapped.unwrap_or_else(Answer::Unknown))
    }
}
