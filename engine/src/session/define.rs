//! CREATE and DROP.

use tideload_base::{ColumnType, DatabaseName, Error, Properties, Result, TableName, is_secret};
use tideload_catalog::Warehouse;
use tideload_planner::ast::{CreateTable, Insert, InsertRows, Statement};
use tideload_planner::bind::define_table;
use tideload_planner::{Column, Query, Relation};
use tideload_stores::{take_store_properties, without_secrets};

use super::Session;
use crate::job::{Listener, with_notes};

fn require_new(is_fine: bool, what: std::fmt::Arguments) -> Result<()> {
    if is_fine {
        Ok(())
    } else {
        Err(Error::statement(format_args!("{what} already exists")))
    }
}

impl Session {
    /// Secrets that are given as values serve this session alone.
    fn lend_noting(&self, properties: &Properties, listener: &mut dyn Listener) {
        self.context.lend(properties);
        if without_secrets(properties) != *properties {
            listener.note("secrets are not stored. For later runs give each as \"env:NAME\"; S3 keys also come from the standard AWS variables");
        }
    }

    pub(super) fn create_catalog(
        &self,
        name: &str,
        if_not_exists: bool,
        given: &Properties,
        listener: &mut dyn Listener,
    ) -> Result<()> {
        let properties = with_notes(listener, |notes| {
            Warehouse::catalog_properties(given.clone(), notes)
        })?;
        self.lend_noting(&properties, listener);
        self.context.disconnect(name);
        require_new(
            self.context
                .engine
                .warehouse
                .create_catalog(name, &properties)?
                || if_not_exists,
            format_args!("catalog {name}"),
        )
    }

    pub(super) fn drop_catalog(&self, name: &str, if_exists: bool) -> Result<()> {
        self.context.disconnect(name);
        match self.context.engine.warehouse.drop_catalog(name)? || if_exists {
            true => Ok(()),
            false => Err(Error::statement(format_args!(
                "catalog {name} does not exist"
            ))),
        }
    }

    pub(super) fn create_database(&self, name: &DatabaseName, if_not_exists: bool) -> Result<()> {
        let name = self.context.database.complete(Some(name));
        require_new(
            self.context.catalog(&name)?.create_database(&name.name)? || if_not_exists,
            format_args!("database {name}"),
        )
    }

    pub(super) fn drop_database(&self, name: &DatabaseName, if_exists: bool) -> Result<()> {
        let catalog = self
            .context
            .catalog(&self.context.database.complete(Some(name)))?;
        if if_exists && !catalog.databases()?.contains(&name.name) {
            Ok(())
        } else {
            catalog.drop_database(&name.name)
        }
    }

    pub(super) fn drop_table(&self, name: &TableName, if_exists: bool) -> Result<()> {
        let name = name.in_database(&self.context.database);
        let catalog = self.context.catalog(name.database())?;
        if if_exists && !catalog.has_table(&name)? {
            return Ok(());
        }
        self.context.engine.warehouse.check_at_home()?;
        catalog.drop_table(&catalog.table(&name)?)
    }

    pub(super) fn columns_of(
        &self,
        query: &Query,
        listener: &mut dyn Listener,
    ) -> Result<Vec<Column>> {
        let schema = self.plan(query, listener)?.schema;
        // Expressions make nanoseconds of their own accord, so only a table that has such a type passes it on.
        let is_rare = |leaf: &ColumnType| leaf.is_in_nanoseconds() || *leaf == ColumnType::Time;
        let mut has_rare_type = false;
        for relation in &query.relations {
            if let Relation::Table { name, .. } = relation {
                has_rare_type |= self
                    .context
                    .table(name)?
                    .definition
                    .columns
                    .iter()
                    .any(|column| column.kind.has_leaf(&is_rare));
            }
        }
        let kind_of = if has_rare_type {
            ColumnType::exactly
        } else {
            ColumnType::holding
        };
        let mut columns: Vec<Column> = schema
            .fields()
            .iter()
            .map(|field| Column::new(field.name().clone(), kind_of(field.data_type())))
            .collect();
        // A query sees a UUID as text and a FIXED as bytes, so only the table can say what they were.
        let is_disguised =
            |leaf: &ColumnType| matches!(leaf, ColumnType::Uuid | ColumnType::Fixed(_));
        for (column, copied) in columns.iter_mut().zip(self.copied_types(query)?) {
            if let Some(kind) = copied.filter(|kind| kind.has_leaf(&is_disguised)) {
                column.kind = kind;
            }
        }
        Ok(columns)
    }

    /// For a plain selection from one table: the type of each result that is a column of the table, unchanged.
    fn copied_types(&self, query: &Query) -> Result<Vec<Option<ColumnType>>> {
        let (
            Some(select),
            [
                Relation::Table {
                    name, suffix: None, ..
                },
            ],
        ) = (query.as_simple(), &query.relations[..])
        else {
            return Ok(Vec::new());
        };
        let columns = self.context.table(name)?.definition.columns;
        let mut kinds = Vec::new();
        for item in &select.items {
            let Some(expression) = item else {
                kinds.extend(columns.iter().map(|column| Some(column.kind.clone())));
                continue;
            };
            let name = expression.as_column().unwrap_or_default().to_lowercase();
            let copied = columns
                .iter()
                .find(|column| column.name.to_lowercase() == name);
            kinds.push(copied.map(|column| column.kind.clone()));
        }
        Ok(kinds)
    }

    pub(super) fn create_table(
        &mut self,
        create: &CreateTable,
        listener: &mut dyn Listener,
    ) -> Result<()> {
        let (name, mut create) = (
            create.name.in_database(&self.context.database),
            create.clone(),
        );
        let location = create.properties.take("location");
        let store = with_notes(listener, |notes| {
            take_store_properties(&mut create.properties, notes)
        })?;
        self.lend_noting(&store, listener);
        self.finish_deletions(listener)?;
        let catalog = self.context.catalog(name.database())?;
        if catalog.has_table(&name)? {
            return require_new(create.if_not_exists, format_args!("table {name}"));
        }
        // SHOW CREATE TABLE prints it, and what that prints should run.
        create.properties.take("metadata_location");
        if let Some(key) = create
            .properties
            .0
            .keys()
            .find(|key| is_secret(key) || key.starts_with("tideload."))
        {
            return Err(Error::statement(format_args!(
                "{key} cannot be a property of a table"
            )));
        }
        let columns = create
            .query
            .as_ref()
            .map_or(Ok(create.columns.clone()), |query| {
                self.columns_of(query, listener)
            })?;
        let table = with_notes(listener, |notes| {
            define_table(&create, name.clone(), columns, notes)
        })?;
        if !catalog.create_table(&table, location.as_deref(), store)? {
            return require_new(create.if_not_exists, format_args!("table {name}"));
        }
        let Some(query) = create.query.clone() else {
            return Ok(());
        };
        let insert = Insert {
            is_overwrite: false,
            partitions: Vec::new(),
            detects_partitions: false,
            table: name.clone(),
            label: None,
            columns: None,
            rows: InsertRows::Query(query),
        };
        self.execute(&Statement::Insert(insert), listener)
            .inspect_err(|_| {
                self.drop_table(&name, true).unwrap_or_else(|error| {
                    listener.warn(&format!("the empty table {name} is left: {error}"))
                });
            })
    }
}
