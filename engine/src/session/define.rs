//! CREATE and DROP of catalogs, databases and tables.

use tideload_base::{DatabaseName, Error, ErrorKind, Properties, Result, TableName, is_secret};
use tideload_catalog::Warehouse;
use tideload_planner::Query;
use tideload_planner::ast::{CreateTable, Insert, InsertRows, Statement};
use tideload_planner::bind::define_table;
use tideload_stores::{note_azure_account, take_store_properties, without_secrets};

use super::Session;
use crate::job::{Listener, with_notes};

impl Session {
    /// Runs CREATE CATALOG.
    pub(super) fn create_catalog(
        &self,
        name: &str,
        if_not_exists: bool,
        given: &Properties,
        listener: &mut dyn Listener,
    ) -> Result<()> {
        let properties = with_notes(listener, |notes| {
            Warehouse::catalog_properties(name, given.clone(), notes)
        })?;
        self.lend_secrets(&properties, listener);
        self.context.disconnect(name);
        let warehouse = &self.context.engine.warehouse;
        if !warehouse.create_catalog(name, &properties)? {
            return already_exists(
                ErrorKind::Statement,
                &format!("catalog {name}"),
                if_not_exists,
            );
        }
        Ok(())
    }

    /// Runs DROP CATALOG.
    pub(super) fn drop_catalog(&self, name: &str, if_exists: bool) -> Result<()> {
        self.context.disconnect(name);
        let existed = self.context.engine.warehouse.drop_catalog(name)?;
        if !existed && !if_exists {
            return Err(Error::statement(format_args!(
                "catalog {name} does not exist"
            )));
        }
        Ok(())
    }

    /// Runs CREATE DATABASE.
    pub(super) fn create_database(&self, name: &DatabaseName, if_not_exists: bool) -> Result<()> {
        let name = self.context.database.complete(Some(name));
        if !self.context.catalog(&name)?.create_database(&name.name)? {
            return already_exists(
                ErrorKind::DatabaseExists,
                &format!("database {name}"),
                if_not_exists,
            );
        }
        Ok(())
    }

    /// Runs DROP DATABASE.
    pub(super) fn drop_database(&self, name: &DatabaseName, if_exists: bool) -> Result<()> {
        let complete_name = self.context.database.complete(Some(name));
        let catalog = self.context.catalog(&complete_name)?;
        if if_exists && !catalog.databases()?.contains(&name.name) {
            return Ok(());
        }
        catalog.drop_database(&name.name)
    }

    /// Runs CREATE TABLE, and fills the table if the statement has a query.
    pub(super) fn create_table(
        &mut self,
        create: &CreateTable,
        listener: &mut dyn Listener,
    ) -> Result<()> {
        let name = create.name.in_database(&self.context.database);
        let mut create = create.clone();
        let location = create.properties.take("location");
        let mut store = with_notes(listener, |notes| {
            take_store_properties(&mut create.properties, notes)
        })?;
        if let Some(location) = &location {
            note_azure_account(location, &mut store);
        }
        self.lend_secrets(&store, listener);
        self.finish_deletions(listener)?;
        let catalog = self.context.catalog(name.database())?;
        if catalog.has_table(&name)? {
            return already_exists(
                ErrorKind::TableExists,
                &format!("table {name}"),
                create.if_not_exists,
            );
        }
        // SHOW CREATE TABLE prints this property, and what that prints should run.
        create.properties.take("metadata_location");
        refuse_reserved_properties(&create.properties)?;
        let columns = match &create.query {
            Some(query) => self.columns_of(query, listener)?,
            None => create.columns.clone(),
        };
        let table = with_notes(listener, |notes| {
            define_table(&create, name.clone(), columns, notes)
        })?;
        if !catalog.create_table(&table, location.as_deref(), store)? {
            return already_exists(
                ErrorKind::TableExists,
                &format!("table {name}"),
                create.if_not_exists,
            );
        }
        if let Some(query) = create.query {
            self.fill_new_table(&name, query, listener)?;
        }
        Ok(())
    }

    /// Inserts a query's rows into a table that was just created, and drops it if that fails.
    fn fill_new_table(
        &mut self,
        name: &TableName,
        query: Query,
        listener: &mut dyn Listener,
    ) -> Result<()> {
        let insert = Insert {
            is_overwrite: false,
            partitions: Vec::new(),
            detects_partitions: false,
            table: name.clone(),
            label: None,
            columns: None,
            rows: InsertRows::Query(query),
        };
        let outcome = self.execute(&Statement::Insert(insert), listener);
        if outcome.is_err()
            && let Err(error) = self.drop_table(name, true, listener)
        {
            listener.warn(&format!("the empty table {name} is left: {error}"));
        }
        outcome
    }

    /// Runs DROP TABLE.
    pub(super) fn drop_table(
        &self,
        name: &TableName,
        if_exists: bool,
        listener: &mut dyn Listener,
    ) -> Result<()> {
        let name = name.in_database(&self.context.database);
        let catalog = self.context.catalog(name.database())?;
        if if_exists && !catalog.has_table(&name)? {
            return Ok(());
        }
        self.context.engine.warehouse.check_at_home()?;
        for note in catalog.drop_table(&catalog.table(&name)?)? {
            listener.note(&note);
        }
        Ok(())
    }

    /// Keeps properties for this session's later statements, and says so if they hold a secret,
    /// since no other session will have it.
    fn lend_secrets(&self, properties: &Properties, listener: &mut dyn Listener) {
        self.context.lend(properties);
        if without_secrets(properties) != *properties {
            listener.note(
                "secrets are not stored. For later runs give each as \"env:NAME\"; \
                 S3 keys also come from the standard AWS variables",
            );
        }
    }
}

/// Ends a CREATE whose name is taken, which is an error unless it says IF NOT EXISTS.
fn already_exists(kind: ErrorKind, what: &str, if_not_exists: bool) -> Result<()> {
    if if_not_exists {
        return Ok(());
    }
    Err(Error::new(kind, format_args!("{what} already exists")))
}

/// Refuses secrets, which must not be stored, and the keys that Tideload writes itself.
fn refuse_reserved_properties(properties: &Properties) -> Result<()> {
    for key in properties.0.keys() {
        if is_secret(key) || key.starts_with("tideload.") {
            return Err(Error::statement(format_args!(
                "{key} cannot be a property of a table"
            )));
        }
    }
    Ok(())
}
