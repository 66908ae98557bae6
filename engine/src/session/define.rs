//! CREATE and DROP.

use tideload_catalog::store::{take_store_properties, without_secrets};
use tideload_formats::{ColumnType, Error, Result};
use tideload_planner::ast::{CreateTable, Insert, InsertRows, Statement, TableName};
use tideload_planner::bind::{WriteOptions, define_table};
use tideload_planner::{Column, Query, is_secret};

use super::{Listener, Session, with_notes};

impl Session {
    pub(super) fn create_database(&self, name: &str, if_not_exists: bool) -> Result<()> {
        match self.engine.warehouse.create_database(name)? || if_not_exists {
            true => Ok(()),
            false => Err(Error::statement(format_args!("database {name} already exists"))),
        }
    }

    pub(super) fn drop_database(&self, name: &str, if_exists: bool) -> Result<()> {
        let warehouse = &self.engine.warehouse;
        if warehouse.drop_database(name)? || if_exists { Ok(()) } else { warehouse.require_database(name) }
    }

    pub(super) fn drop_table(&self, name: &TableName, if_exists: bool) -> Result<()> {
        let (warehouse, name) = (&self.engine.warehouse, name.in_database(&self.database));
        if if_exists && !warehouse.has_table(&name)? { Ok(()) } else { warehouse.drop_table(&self.table(&name)?) }
    }

    pub(super) fn columns_of(&self, query: &Query, listener: &mut dyn Listener) -> Result<Vec<Column>> {
        let schema = self.plan(query, listener)?.schema;
        Ok(schema
            .fields()
            .iter()
            .map(|field| Column::new(field.name().clone(), ColumnType::holding(field.data_type())))
            .collect())
    }

    pub(super) fn create_table(&mut self, create: &CreateTable, listener: &mut dyn Listener) -> Result<()> {
        let (name, mut create) = (create.name.in_database(&self.database), create.clone());
        let exists = || match create.if_not_exists {
            true => Ok(()),
            false => Err(Error::statement(format_args!("table {name} already exists"))),
        };
        let location = create.properties.take("location");
        let store = with_notes(listener, |notes| take_store_properties(&mut create.properties, notes))?;
        self.lend(&store);
        if self.engine.warehouse.has_table(&name)? {
            return exists();
        }
        // SHOW CREATE TABLE prints it, and what that prints should run.
        create.properties.take("metadata_location");
        if let Some(key) = create.properties.0.keys().find(|key| is_secret(key) || key.starts_with("tideload.")) {
            return Err(Error::statement(format_args!("{key} cannot be a property of a table")));
        }
        let mut unknown = create.properties.clone();
        WriteOptions::take(&mut unknown)?;
        for key in unknown.0.keys().filter(|key| !matches!(key.as_str(), "write.data.path" | "write.metadata.path")) {
            listener.note(&format!("the property {key} is stored with the table, and has no effect in Tideload"));
        }
        if without_secrets(&store) != store {
            listener.note(
                "the table's keys are not stored. A later run takes them from AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY; \
                 to use other variables, give them as \"env:NAME\"",
            );
        }
        let columns =
            create.query.as_ref().map_or(Ok(create.columns.clone()), |query| self.columns_of(query, listener))?;
        if !self.engine.warehouse.create_table(
            &define_table(&create, name.clone(), columns)?,
            location.as_deref(),
            store,
        )? {
            return exists();
        }
        let Some(query) = create.query.clone() else { return Ok(()) };
        let insert = Insert { table: name.clone(), label: None, columns: None, rows: InsertRows::Query(query) };
        self.execute(&Statement::Insert(insert), listener).inspect_err(|_| {
            self.drop_table(&name, true)
                .unwrap_or_else(|error| listener.warn(&format!("the empty table {name} is left: {error}")));
        })
    }
}
