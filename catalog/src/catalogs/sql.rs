//! Another SQLite catalog: PyIceberg's, or that of another warehouse.

use std::path::Path;
use std::sync::Arc;

use tideload_base::{Error, Properties, Result, TableName};
use tideload_planner::Table;
use tideload_stores::{Stores, check_path};

use super::kinds::{CatalogKind, store_properties};
use super::{
    Answer, CommitProtocol, ExternalCommits, FollowUp, StoredTable, TableCatalog,
    check_external_table, load_external,
};
use crate::iceberg::{Commit, IcebergRecords, IcebergTable};
use crate::table::{LoadedTable, TableRecords};
use crate::warehouse::names::{free_location, name_is_taken};
use crate::warehouse::pointers::{Pointers, SCHEMA};
use crate::warehouse::sqlite::{Attempt, Sqlite, select_column};

pub(super) const KIND: CatalogKind = CatalogKind {
    names: &["sqlite", "sql"],
    complete,
    connect,
};

/// An Iceberg SQL catalog in a SQLite file.
struct SqlCatalog {
    sqlite: Sqlite,
    /// One file may hold several catalogs.
    name: String,
    /// New tables get a directory below this one.
    root: String,
    stores: Arc<Stores>,
}

/// Makes its paths absolute. A file that is not there is made only if a warehouse is named too, so
/// that a slip in the path is no new, empty catalog.
fn complete(mut properties: Properties, uri: &str) -> Result<Properties> {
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
    properties.0.insert("warehouse".to_owned(), root);
    properties
        .0
        .insert("uri".to_owned(), file.display().to_string());
    Ok(properties)
}

fn connect(alias: &str, properties: Properties) -> Result<Arc<dyn TableCatalog>> {
    let file = Path::new(properties.get("uri").unwrap_or_default());
    check_path(file)?;
    let sqlite = Sqlite::open_foreign(file)?;
    let select = "SELECT catalog_name FROM iceberg_tables UNION SELECT catalog_name FROM iceberg_namespace_properties";
    let known: Vec<String> = sqlite.read(|sql| {
        sql.execute_batch(SCHEMA)?;
        select_column(sql, select, [])
    })?;
    let name = if let Some(name) = properties.get("catalog_name") {
        name
    } else if let [only] = &known[..] {
        only
    } else if known.is_empty() || known.iter().any(|name| name == alias) {
        alias
    } else {
        return Err(Error::statement(format_args!(
            "the file holds the catalogs {}: choose one with catalog_name",
            known.join(", ")
        )));
    };
    Ok(Arc::new(SqlCatalog {
        sqlite,
        name: name.to_owned(),
        root: properties.get("warehouse").unwrap_or_default().to_owned(),
        stores: Arc::new(Stores::new(store_properties(&properties))),
    }))
}

impl SqlCatalog {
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

impl TableCatalog for SqlCatalog {
    fn databases(&self) -> Result<Vec<String>> {
        self.read(|pointers| pointers.databases())
    }

    fn create_database(&self, name: &str) -> Result<bool> {
        self.write(|pointers| pointers.create_database(name))
    }

    fn drop_database(&self, name: &str, follow_up: FollowUp) -> Result<()> {
        self.write(|pointers| pointers.drop_database(name))?;
        follow_up.run()
    }

    fn tables(&self, database: &str) -> Result<Vec<String>> {
        self.read(|pointers| pointers.tables(database))
    }

    fn load(&self, name: &TableName) -> Result<Option<LoadedTable>> {
        load_external(self, name)
    }

    fn create_table(
        &self,
        table: &Table,
        location: Option<&str>,
        store: Properties,
    ) -> Result<bool> {
        check_external_table(table, &store)?;
        let location = match location {
            Some(location) => self.stores.absolute(location)?,
            None => {
                let all = self.read(|pointers| pointers.all())?.into_iter();
                let places: Vec<_> = all.map(|other| (other.name, other.pointer)).collect();
                free_location(&self.root, &table.name, &places)
            }
        };
        let location = location.trim_end_matches('/');
        let pointer = IcebergRecords.create_files(table, location, &self.stores)?;
        let is_new = self.write(|pointers| pointers.insert(&table.name, &pointer))?;
        if !is_new {
            IcebergRecords.discard_files(&pointer, location, &self.stores)?;
        }
        Ok(is_new)
    }

    fn drop_table(&self, table: &StoredTable, follow_up: FollowUp) -> Result<bool> {
        let pointer = &table.iceberg()?.pointer;
        if !self.write(|pointers| pointers.remove(&table.definition.name, pointer))? {
            return Ok(false);
        }
        follow_up.run()?;
        Ok(true)
    }

    fn rename_table(&self, table: &StoredTable, new: &TableName) -> Result<bool> {
        let pointer = &table.iceberg()?.pointer;
        self.write(|pointers| {
            if pointers.get(new)?.is_some() {
                return Err(name_is_taken(new).into());
            }
            pointers.rename(&table.definition.name, new, pointer)
        })
    }

    fn commit_protocol(&self) -> CommitProtocol<'_> {
        CommitProtocol::External(self)
    }
}

impl ExternalCommits for SqlCatalog {
    fn load_iceberg(&self, name: &TableName) -> Result<Option<IcebergTable>> {
        IcebergTable::read_current(|| self.read(|pointers| pointers.get(name)), &self.stores)
    }

    fn commits_together(&self) -> bool {
        true
    }

    fn commit(&self, commits: &[Commit]) -> Result<Answer> {
        let mut written = Vec::new();
        for commit in commits {
            written.push(commit.write_with_metadata()?);
        }
        let swapped = self.write(|pointers| {
            for commit in commits {
                if !pointers.points_at(&commit.name, &commit.base.pointer)? {
                    return Ok(false);
                }
            }
            for (commit, new) in commits.iter().zip(&written) {
                pointers.swap(&commit.name, &commit.base.pointer, &new.pointer)?;
            }
            Ok(true)
        });
        let answer = match swapped {
            Ok(false) => return Ok(Answer::Refused),
            Ok(true) => {
                for commit in commits {
                    commit.delete_old_metadata();
                }
                Answer::Committed
            }
            Err(error) => Answer::Unknown(error),
        };
        for commit in &mut written {
            commit.files.keep();
        }
        Ok(answer)
    }
}
