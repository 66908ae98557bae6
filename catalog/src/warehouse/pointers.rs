//! The two tables of an Iceberg SQL catalog, as PyIceberg and the JDBC catalog lay them out.

use tideload_base::{DatabaseName, INTERNAL, TableName};

use super::db::{Attempt, Connection, select_column};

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

/// A table, and the location of its metadata file.
pub(crate) struct TablePointer {
    pub name: TableName,
    pub pointer: String,
}

/// The catalog of one name in a database.
pub(crate) struct Pointers<'a> {
    pub sql: &'a Connection,
    pub catalog: &'a str,
}

impl<'a> Pointers<'a> {
    /// Returns the warehouse's own catalog.
    pub(crate) fn own(sql: &'a Connection) -> Self {
        Self {
            sql,
            catalog: "tideload",
        }
    }

    pub(crate) fn databases(&self) -> Attempt<Vec<String>> {
        let select = "SELECT lower(namespace) FROM iceberg_namespace_properties WHERE catalog_name = ?1
            UNION SELECT lower(table_namespace) FROM iceberg_tables WHERE catalog_name = ?1 ORDER BY 1";
        select_column(self.sql, select, [self.catalog])
    }

    /// Returns whether the database is new.
    pub(crate) fn create_database(&self, name: &str) -> Attempt<bool> {
        if self.databases()?.iter().any(|known| known == name) {
            return Ok(false);
        }
        let insert = "INSERT INTO iceberg_namespace_properties VALUES (?, ?, 'exists', 'true')";
        Ok(self.sql.execute(insert, [self.catalog, name])? > 0)
    }

    pub(crate) fn drop_database(&self, name: &str) -> Attempt<()> {
        let delete = "DELETE FROM iceberg_namespace_properties WHERE catalog_name = ? AND lower(namespace) = ?";
        self.sql.execute(delete, [self.catalog, name])?;
        Ok(())
    }

    pub(crate) fn tables(&self, database: &str) -> Attempt<Vec<String>> {
        let select = "SELECT lower(table_name) FROM iceberg_tables WHERE catalog_name = ? AND lower(table_namespace) = ? ORDER BY 1";
        select_column(self.sql, select, [self.catalog, database])
    }

    /// Returns the location of a table's metadata file.
    pub(crate) fn get(&self, name: &TableName) -> Attempt<Option<String>> {
        let select = format!(
            "SELECT metadata_location FROM iceberg_tables WHERE {IS_TABLE}{}",
            self.sql.row_lock()
        );
        let key = [self.catalog, &name.database().name, &name.table];
        Ok(select_column(self.sql, &select, key)?.pop())
    }

    /// Returns whether the name was free.
    pub(crate) fn insert(&self, name: &TableName, pointer: &str) -> Attempt<bool> {
        let insert = "INSERT INTO iceberg_tables (catalog_name, table_namespace, table_name, metadata_location)
            VALUES (?, ?, ?, ?)";
        if self.get(name)?.is_some() {
            return Ok(false);
        }
        let row = [self.catalog, &name.database().name, &name.table, pointer];
        Ok(self.sql.execute(insert, row)? > 0)
    }

    /// Returns whether a table points at this metadata file.
    pub(crate) fn points_at(&self, name: &TableName, pointer: &str) -> Attempt<bool> {
        Ok(self.get(name)?.as_deref() == Some(pointer))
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

    /// Returns whether the table still pointed at `pointer`. If not, it keeps its name.
    pub(crate) fn rename(&self, old: &TableName, new: &TableName, pointer: &str) -> Attempt<bool> {
        let update = format!(
            "UPDATE iceberg_tables SET table_namespace = ?5, table_name = ?6 WHERE {IS_TABLE} AND metadata_location = ?4"
        );
        let values = [
            self.catalog,
            &old.database().name,
            &old.table,
            pointer,
            &new.database().name,
            &new.table,
        ];
        Ok(self.sql.execute(&update, values)? > 0)
    }

    /// Returns every table, with its pointer.
    pub(crate) fn all(&self) -> Attempt<Vec<TablePointer>> {
        let select = "SELECT lower(table_namespace), lower(table_name), metadata_location FROM iceberg_tables
            WHERE catalog_name = ? AND metadata_location IS NOT NULL";
        let mut tables = Vec::new();
        for row in self.sql.query(select, [self.catalog])? {
            let database = DatabaseName {
                catalog: Some(INTERNAL.to_owned()),
                name: row.get(0)?,
            };
            let name = TableName {
                database: Some(database),
                table: row.get(1)?,
            };
            tables.push(TablePointer {
                name,
                pointer: row.get(2)?,
            });
        }
        Ok(tables)
    }
}
