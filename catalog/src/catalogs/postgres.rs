//! An Iceberg catalog in PostgreSQL, as Java's JdbcCatalog and PyIceberg lay it out.
//!
//! Each call has a connection of its own, so none lies idle through a long load.

use std::sync::Arc;

use tideload_base::{Error, Properties, Result, TableName};
use tideload_stores::{Postgres, PostgresAddress, Stores};

use super::kinds::{CatalogKind, required_uri};
use super::registry::{NewEntry, Registry, RegistryCatalog, Swap, answer_after, unique_location};
use super::sql::{SELECT_CATALOGS, choose_catalog};
use super::{Answer, TableCatalog};
use crate::warehouse::Warehouse;
use crate::warehouse::pointers::SCHEMA;

pub(super) const KIND: CatalogKind = CatalogKind {
    names: &["iceberg-jdbc", "jdbc"],
    properties: &[
        &["uri"],
        &["warehouse"],
        &["catalog_name"],
        &["user", "iceberg.jdbc.user", "jdbc.user"],
        &["password", "iceberg.jdbc.password", "jdbc.password"],
    ],
    complete,
    connect,
};

/// Our names are in lower case, and other writers' need not be.
const IS_TABLE: &str =
    "catalog_name = $1 AND lower(table_namespace) = $2 AND lower(table_name) = $3";
/// Java's first layout has no `iceberg_type`, and no views.
const IS_NO_VIEW: &str = "coalesce(to_jsonb(iceberg_tables) ->> 'iceberg_type', 'TABLE') = 'TABLE'";
const NAMESPACES: &str =
    "(SELECT namespace FROM iceberg_namespace_properties WHERE catalog_name = $1
    UNION SELECT table_namespace FROM iceberg_tables WHERE catalog_name = $1) AS namespaces";

struct PostgresCatalog {
    address: PostgresAddress,
    name: String,
    root: Option<String>,
}

fn complete(mut properties: Properties) -> Result<Properties> {
    required_uri(&properties)?;
    PostgresAddress::new(&properties)?;
    KIND.make_warehouse_absolute(&mut properties)?;
    Ok(properties)
}

fn connect(alias: &str, properties: Properties, _: &Warehouse) -> Result<Arc<dyn TableCatalog>> {
    let address = PostgresAddress::new(&properties)?;
    let root = properties.get("warehouse").map(str::to_owned);
    let sql = address.connect()?;
    if sql
        .column("SELECT to_regclass('iceberg_tables')::text", &[])?
        .is_empty()
    {
        // A slip in the database's name must not make a new, empty catalog.
        if root.is_none() {
            return Err(Error::statement(
                "the database holds no Iceberg catalog. To make one, name a warehouse too",
            ));
        }
        sql.run(SCHEMA)?;
    }
    let name = choose_catalog(&sql.column(SELECT_CATALOGS, &[])?, alias, &properties)?;
    Ok(Arc::new(RegistryCatalog {
        registry: PostgresCatalog {
            address,
            name,
            root,
        },
        stores: Arc::new(Stores::new(KIND.store_properties(&properties))),
    }))
}

impl PostgresCatalog {
    /// Runs a statement whose first parameter is the catalog's name, and returns its first column.
    fn ask(&self, statement: &str, others: &[&str]) -> Result<Vec<String>> {
        let parameters = [&[self.name.as_str()], others].concat();
        self.address.connect()?.column(statement, &parameters)
    }

    /// Returns a database's name as the other writers spell it.
    fn spelling(&self, database: &str) -> Result<String> {
        let select = format!("SELECT namespace FROM {NAMESPACES} WHERE lower(namespace) = $2");
        Ok(self
            .ask(&select, &[database])?
            .pop()
            .unwrap_or(database.to_owned()))
    }

    /// Returns whether every table still pointed at its old file.
    fn update_all(&self, sql: &Postgres, swaps: &[Swap]) -> Result<bool> {
        let update = format!(
            "UPDATE iceberg_tables SET metadata_location = $5, previous_metadata_location = $4
             WHERE {IS_TABLE} AND metadata_location = $4 RETURNING table_name"
        );
        for swap in swaps {
            let row = [
                &self.name,
                &swap.name.database().name,
                &swap.name.table,
                swap.old,
                swap.new,
            ];
            if sql.column(&update, &row)?.is_empty() {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl Registry for PostgresCatalog {
    fn databases(&self) -> Result<Vec<String>> {
        let mut names = self.ask(
            &format!("SELECT DISTINCT lower(namespace) FROM {NAMESPACES}"),
            &[],
        )?;
        names.sort();
        Ok(names)
    }

    fn nests_databases(&self) -> bool {
        true
    }

    fn create_database(&self, name: &str) -> Result<bool> {
        let insert = format!(
            "INSERT INTO iceberg_namespace_properties (catalog_name, namespace, property_key, property_value)
             SELECT $1, $2, 'exists', 'true' WHERE NOT EXISTS (SELECT FROM {NAMESPACES} WHERE lower(namespace) = $2)
             ON CONFLICT DO NOTHING RETURNING namespace"
        );
        Ok(!self.ask(&insert, &[name])?.is_empty())
    }

    fn drop_database(&self, name: &str) -> Result<()> {
        let delete = "DELETE FROM iceberg_namespace_properties WHERE catalog_name = $1 AND lower(namespace) = $2";
        self.ask(delete, &[name]).map(drop)
    }

    fn tables(&self, database: &str) -> Result<Vec<String>> {
        let select = format!(
            "SELECT lower(table_name) FROM iceberg_tables
             WHERE catalog_name = $1 AND lower(table_namespace) = $2 AND {IS_NO_VIEW}"
        );
        let mut names = self.ask(&select, &[database])?;
        names.sort();
        Ok(names)
    }

    fn pointer(&self, name: &TableName) -> Result<Option<String>> {
        let select = format!(
            "SELECT metadata_location FROM iceberg_tables WHERE {IS_TABLE} AND {IS_NO_VIEW}"
        );
        let mut pointers = self.ask(&select, &[&name.database().name, &name.table])?;
        if pointers.len() > 1 {
            return Err(super::differ_only_in_case(&name.table));
        }
        Ok(pointers.pop())
    }

    fn new_location(&self, name: &TableName) -> Result<Option<String>> {
        let select = "SELECT property_value FROM iceberg_namespace_properties
            WHERE catalog_name = $1 AND lower(namespace) = $2 AND property_key = 'location'";
        let of_database = self.ask(select, &[&name.database().name])?.pop();
        Ok(unique_location(
            of_database.as_deref(),
            self.root.as_deref(),
            name,
        ))
    }

    fn insert(&self, entry: &NewEntry) -> Result<bool> {
        let name = &entry.table.name;
        let database = &name.database().name;
        // Filling a whole row by name sets `iceberg_type` only in a layout that has it.
        let insert = format!(
            "INSERT INTO iceberg_tables SELECT * FROM jsonb_populate_record(NULL::iceberg_tables, jsonb_build_object(
                 'catalog_name', $1, 'table_namespace', $4, 'table_name', $3, 'metadata_location', $5, 'iceberg_type', 'TABLE'))
             WHERE NOT EXISTS (SELECT FROM iceberg_tables WHERE {IS_TABLE})
             ON CONFLICT DO NOTHING RETURNING table_name"
        );
        let row = [
            database,
            &name.table,
            &self.spelling(database)?,
            entry.pointer,
        ];
        Ok(!self.ask(&insert, &row)?.is_empty())
    }

    fn remove(&self, name: &TableName, pointer: &str) -> Result<bool> {
        let delete = format!(
            "DELETE FROM iceberg_tables WHERE {IS_TABLE} AND metadata_location = $4 RETURNING table_name"
        );
        Ok(!self
            .ask(&delete, &[&name.database().name, &name.table, pointer])?
            .is_empty())
    }

    fn rename(&self, old: &TableName, new: &TableName, pointer: &str) -> Result<bool> {
        let update = format!(
            "UPDATE iceberg_tables SET table_namespace = $5, table_name = $6
             WHERE {IS_TABLE} AND metadata_location = $4 RETURNING table_name"
        );
        let new_database = self.spelling(&new.database().name)?;
        let row = [
            &old.database().name,
            &old.table,
            pointer,
            &new_database,
            &new.table,
        ];
        Ok(!self.ask(&update, &row)?.is_empty())
    }

    fn swaps_together(&self) -> bool {
        true
    }

    fn swap(&self, swaps: &[Swap]) -> Result<Answer> {
        let sql = self.address.connect()?;
        // At a stricter level, losing a race would be an error and not an update of no row.
        sql.run("BEGIN ISOLATION LEVEL READ COMMITTED")?;
        if !self.update_all(&sql, swaps)? {
            return Ok(Answer::Refused);
        }
        match sql.run("COMMIT") {
            Ok(()) => Ok(Answer::Committed),
            Err(error) => answer_after(error),
        }
    }
}
