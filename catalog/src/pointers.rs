//! The two tables of an Iceberg SQL catalog, as PyIceberg and the JDBC catalog lay them out.

use rusqlite::{Connection, OptionalExtension};
use tideload_base::{DatabaseName, INTERNAL, TableName};

use crate::sqlite::Attempt;

pub(crate) const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS iceberg_tables (
        catalog_name VARCHAR(255) NOT NULL, table_namespace VARCHAR(255) NOT NULL, table_name VARCHAR(255) NOT NULL,
        metadata_location VARCHAR(1000), previous_metadata_location VARCHAR(1000), iceberg_type VARCHAR(5),
        PRIMARY KEY (catalog_name, table_namespace, table_name));
    CREATE TABLE IF NOT EXISTS iceberg_namespace_properties (
        catalog_name VARCHAR(255) NOT NULL, namespace VARCHAR(255) NOT NULL, property_key VARCHAR(255) NOT NULL,
        property_value VARCHAR(1000), PRIMARY KEY (catalog_name, namespace, property_key));";

/// Our names are in lower case, and other writers' need not be.
const IS_TABLE: &str =
    "catalog_name = ?1 AND lower(table_namespace) = ?2 AND lower(table_name) = ?3";

pub(crate) struct Pointers<'a> {
    pub sql: &'a Connection,
    pub catalog: &'a str,
}

impl<'a> Pointers<'a> {
    pub(crate) fn own(sql: &'a Connection) -> Self {
        Self {
            sql,
            catalog: "tideload",
        }
    }

    fn names(&self, select: &str, parameters: impl rusqlite::Params) -> Attempt<Vec<String>> {
        Ok(self
            .sql
            .prepare(select)?
            .query_map(parameters, |row| row.get(0))?
            .collect::<Result<_, _>>()?)
    }

    pub(crate) fn databases(&self) -> Attempt<Vec<String>> {
        let select = "SELECT lower(namespace) FROM iceberg_namespace_properties WHERE catalog_name = ?1
            UNION SELECT lower(table_namespace) FROM iceberg_tables WHERE catalog_name = ?1 ORDER BY 1";
        self.names(select, [self.catalog])
    }

    pub(crate) fn create_database(&self, name: &str) -> Attempt<bool> {
        let insert = "INSERT INTO iceberg_namespace_properties VALUES (?, ?, 'exists', 'true')";
        Ok(!self.databases()?.iter().any(|known| known == name)
            && self.sql.execute(insert, [self.catalog, name])? > 0)
    }

    pub(crate) fn drop_database(&self, name: &str) -> Attempt<bool> {
        let delete = "DELETE FROM iceberg_namespace_properties WHERE catalog_name = ? AND lower(namespace) = ?";
        Ok(self.sql.execute(delete, [self.catalog, name])? > 0)
    }

    pub(crate) fn tables(&self, database: &str) -> Attempt<Vec<String>> {
        let select = "SELECT lower(table_name) FROM iceberg_tables WHERE catalog_name = ? AND lower(table_namespace) = ? ORDER BY 1";
        self.names(select, [self.catalog, database])
    }

    pub(crate) fn get(&self, name: &TableName) -> Attempt<Option<String>> {
        let select = format!("SELECT metadata_location FROM iceberg_tables WHERE {IS_TABLE}");
        Ok(self
            .sql
            .query_row(
                &select,
                [self.catalog, &name.database().name, &name.table],
                |row| row.get(0),
            )
            .optional()?)
    }

    /// Returns whether the name was free.
    pub(crate) fn insert(&self, name: &TableName, pointer: &str) -> Attempt<bool> {
        let insert = "INSERT INTO iceberg_tables (catalog_name, table_namespace, table_name, metadata_location)
            VALUES (?, ?, ?, ?)";
        Ok(self.get(name)?.is_none()
            && self.sql.execute(
                insert,
                [self.catalog, &name.database().name, &name.table, pointer],
            )? > 0)
    }

    /// Swaps every pointer, each from its old value to its new, or none if one has changed.
    pub(crate) fn swap_all(&self, swaps: &[(&TableName, &str, String)]) -> Attempt<bool> {
        for (name, old, _) in swaps {
            if self.get(name)?.as_deref() != Some(old) {
                return Ok(false);
            }
        }
        swaps
            .iter()
            .try_for_each(|(name, old, new)| self.swap(name, old, new).map(drop))
            .map(|()| true)
    }

    /// Returns whether the table still pointed at `old`.
    pub(crate) fn swap(&self, name: &TableName, old: &str, new: &str) -> Attempt<bool> {
        let update = format!(
            "UPDATE iceberg_tables SET metadata_location = ?5, previous_metadata_location = ?4
             WHERE {IS_TABLE} AND metadata_location = ?4"
        );
        Ok(self.sql.execute(
            &update,
            [self.catalog, &name.database().name, &name.table, old, new],
        )? > 0)
    }

    /// Returns whether the table still pointed at `pointer`. If not, it stays.
    pub(crate) fn remove(&self, name: &TableName, pointer: &str) -> Attempt<bool> {
        let delete =
            format!("DELETE FROM iceberg_tables WHERE {IS_TABLE} AND metadata_location = ?4");
        Ok(self.sql.execute(
            &delete,
            [self.catalog, &name.database().name, &name.table, pointer],
        )? > 0)
    }

    /// Every table, with its pointer.
    pub(crate) fn all(&self) -> Attempt<Vec<(TableName, String)>> {
        let select = "SELECT lower(table_namespace), lower(table_name), metadata_location FROM iceberg_tables
            WHERE catalog_name = ? AND metadata_location NOTNULL";
        let read = |row: &rusqlite::Row| {
            let database = DatabaseName {
                catalog: Some(INTERNAL.to_owned()),
                name: row.get(0)?,
            };
            Ok((
                TableName {
                    database: Some(database),
                    table: row.get(1)?,
                },
                row.get(2)?,
            ))
        };
        Ok(self
            .sql
            .prepare(select)?
            .query_map([self.catalog], read)?
            .collect::<Result<_, _>>()?)
    }
}
