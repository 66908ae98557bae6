//! The statements that create, list and drop catalogs, databases and tables, in whichever catalog.

use std::sync::Arc;

use tideload_base::{
    DatabaseName, Error, ErrorKind, INTERNAL, Properties, Result, TableName, suggestion,
};
use tideload_planner::Table;
use tideload_stores::{restore_secrets, without_secrets};

use crate::catalogs::{self, FollowUp, OwnCatalog, StoredTable, TableCatalog, require_empty};
use crate::labels::loads;
use crate::source::SourceTable;
use crate::warehouse::Warehouse;
use crate::warehouse::db::{Connection, select_column};
use crate::warehouse::names::check_name;

/// A catalog that a warehouse knows by name: its own, or another.
pub struct Catalog {
    pub(crate) warehouse: Warehouse,
    name: String,
    pub(crate) backend: Arc<dyn TableCatalog>,
}

impl Catalog {
    fn database(&self, name: &str) -> DatabaseName {
        DatabaseName {
            catalog: Some(self.name.clone()),
            name: name.to_owned(),
        }
    }

    /// Returns the names of the databases, in order.
    pub fn databases(&self) -> Result<Vec<String>> {
        self.backend.databases()
    }

    /// Fails if there is no database of this name.
    pub fn require_database(&self, name: &str) -> Result<()> {
        if self.backend.has_database(name)? {
            return Ok(());
        }
        let known = self.databases()?;
        let hint = suggestion(name, known.iter().map(String::as_str));
        Err(Error::new(
            ErrorKind::MissingDatabase,
            format_args!("database {} does not exist{hint}", self.database(name)),
        ))
    }

    /// Creates a database, and returns whether it is new.
    pub fn create_database(&self, name: &str) -> Result<bool> {
        if self.backend.nests_databases() {
            for level in name.split('.') {
                check_name(level, "database")?;
            }
        } else {
            check_name(name, "database")?;
        }
        self.warehouse.check_at_home()?;
        self.backend.create_database(name)
    }

    /// Drops an empty database, and forgets its labels.
    pub fn drop_database(&self, name: &str) -> Result<()> {
        let database = self.database(name).to_string();
        self.warehouse.make_room()?;
        let tables = self.tables(name)?;
        if database == "default" {
            return Err(Error::statement("the database default cannot be dropped"));
        }
        require_empty(&database, &tables)?;
        let mut forget_labels =
            |sql: &Connection| loads::forget(sql, |load| load.database == database);
        let follow_up = FollowUp {
            db: &self.warehouse.db,
            work: &mut forget_labels,
            notes: &mut Vec::new(),
        };
        self.backend.drop_database(name, follow_up)
    }

    /// Returns the names of a database's tables, in order.
    pub fn tables(&self, database: &str) -> Result<Vec<String>> {
        self.require_database(database)?;
        self.backend.tables(database)
    }

    /// Returns whether there is a table of this name, without reading it.
    pub fn has_table(&self, name: &TableName) -> Result<bool> {
        let database = &name.database().name;
        Ok(self.backend.has_database(database)?
            && self.backend.tables(database)?.contains(&name.table))
    }

    /// Looks a table up, and fails if there is none of this name.
    pub fn table(&self, name: &TableName) -> Result<StoredTable> {
        match self.find_table(name) {
            Ok(Some(table)) => Ok(table),
            Ok(None) => Err(self.no_such_table(name)?),
            Err(error) => Err(error.at(format_args!("table {name}"))),
        }
    }

    /// Looks a table of a database server up. Returns `None` in a catalog of any other kind.
    pub fn source_table(&self, name: &TableName) -> Result<Option<Box<dyn SourceTable>>> {
        match self.backend.source(name) {
            Some(Ok(None)) => Err(self.no_such_table(name)?),
            Some(found) => found.map_err(|error| error.at(format_args!("table {name}"))),
            None => Ok(None),
        }
    }

    fn no_such_table(&self, name: &TableName) -> Result<Error> {
        let known = self.tables(&name.database().name)?;
        let hint = suggestion(&name.table, known.iter().map(String::as_str));
        Ok(Error::new(
            ErrorKind::MissingTable,
            format_args!("table {name} does not exist{hint}"),
        ))
    }

    pub(crate) fn find_table(&self, name: &TableName) -> Result<Option<StoredTable>> {
        let loaded = self.backend.load(name)?;
        Ok(loaded.map(|table| StoredTable::new(table, self.backend.clone())))
    }

    /// Gives a table another name in this catalog. Its files stay where they are.
    pub fn rename_table(&self, table: &StoredTable, new: &TableName) -> Result<()> {
        check_name(&new.table, "table")?;
        self.warehouse.check_at_home()?;
        table.check_owned()?;
        if new.database().external() != table.definition.name.database().external() {
            return Err(Error::statement("a table cannot move to another catalog"));
        }
        self.require_database(&new.database().name)?;
        if self.backend.rename_table(table, new)? {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::Conflict,
            format_args!("another writer changed {} meanwhile", table.definition.name),
        ))
    }

    /// Creates a table, and returns whether it is new. `store` holds the properties that reach its
    /// files.
    pub fn create_table(
        &self,
        table: &Table,
        location: Option<&str>,
        store: Properties,
    ) -> Result<bool> {
        check_name(&table.name.table, "table")?;
        self.warehouse.check_at_home()?;
        self.require_database(&table.name.database().name)?;
        self.backend.create_table(table, location, store)
    }
}

impl Warehouse {
    /// Returns the name and the type of each catalog, starting with the warehouse's own.
    pub fn catalogs(&self) -> Result<Vec<(String, String)>> {
        self.db.read(|sql| {
            let kind = sql.json_field("properties", "type");
            let select = &format!("SELECT name, {kind} FROM tideload_catalogs ORDER BY name");
            let mut catalogs = vec![(INTERNAL.to_owned(), INTERNAL.to_owned())];
            for row in sql.query(select, ())? {
                catalogs.push((row.get(0)?, row.get(1)?));
            }
            Ok(catalogs)
        })
    }

    /// Opens a catalog, or the warehouse's own if no name is given. `secrets` has the properties of
    /// the session's statements, which supply the secrets that are not stored.
    pub fn catalog(&self, name: Option<&str>, secrets: &[Properties]) -> Result<Catalog> {
        let name = name.unwrap_or(INTERNAL);
        let backend: Arc<dyn TableCatalog> = if name == INTERNAL {
            Arc::new(OwnCatalog {
                warehouse: self.clone(),
                secrets: secrets.to_vec(),
            })
        } else {
            let properties = restore_secrets(&self.stored_catalog(name)?, secrets);
            catalogs::connect(name, properties, self)
                .map_err(|error| error.at(format_args!("catalog {name}")))?
        };
        Ok(Catalog {
            warehouse: self.clone(),
            name: name.to_owned(),
            backend,
        })
    }

    /// Returns the stored properties of another catalog.
    fn stored_catalog(&self, name: &str) -> Result<Properties> {
        let select = "SELECT properties FROM tideload_catalogs WHERE name = ?";
        let stored =
            self.db.read(
                |sql| match select_column::<String>(sql, select, [name])?.pop() {
                    Some(json) => Ok(Some(serde_json::from_str::<Properties>(&json)?)),
                    None => Ok(None),
                },
            )?;
        if let Some(properties) = stored {
            return Ok(properties);
        }
        let known = self.catalogs()?;
        let hint = suggestion(name, known.iter().map(|(name, _)| name.as_str()));
        Err(Error::statement(format_args!(
            "catalog {name} does not exist{hint}"
        )))
    }

    /// Checks the properties of CREATE CATALOG, and gives each its one name.
    pub fn catalog_properties(
        name: &str,
        given: Properties,
        notes: &mut Vec<String>,
    ) -> Result<Properties> {
        let mut properties = catalogs::check_properties(given, notes)?;
        // Two catalogs may differ in nothing but their secrets, and must not lend those to each other.
        properties.0.insert("name".to_owned(), name.to_owned());
        Ok(properties)
    }

    /// Records another catalog, which must answer, and returns whether it is new.
    pub fn create_catalog(&self, name: &str, properties: &Properties) -> Result<bool> {
        check_name(name, "catalog")?;
        self.check_at_home()?;
        if self.catalogs()?.iter().any(|(known, _)| known == name) {
            return Ok(false);
        }
        catalogs::connect(name, properties.clone(), self)?.databases()?;
        let insert = "INSERT INTO tideload_catalogs VALUES (?, ?) ON CONFLICT DO NOTHING";
        self.db.write(|sql| {
            let stored = serde_json::to_string(&without_secrets(properties))?;
            Ok(sql.execute(insert, (name, stored))? > 0)
        })
    }

    /// Forgets another catalog and its labels, and returns whether it was there. Its tables are
    /// left as they are.
    pub fn drop_catalog(&self, name: &str) -> Result<bool> {
        if name == INTERNAL {
            return Err(Error::statement("the catalog internal cannot be dropped"));
        }
        self.db.write(|sql| {
            loads::forget(sql, |load| load.database.starts_with(&format!("{name}.")))?;
            Ok(sql.execute("DELETE FROM tideload_catalogs WHERE name = ?", [name])? > 0)
        })
    }
}
