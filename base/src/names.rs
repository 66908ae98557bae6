//! The names of databases and tables, which are in lower case.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The warehouse's own catalog.
pub const INTERNAL: &str = "internal";

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct DatabaseName {
    pub catalog: Option<String>,
    pub name: String,
}

impl DatabaseName {
    pub fn initial(catalog: &str) -> Self {
        Self {
            catalog: Some(catalog.to_owned()),
            name: "default".to_owned(),
        }
    }

    /// `given`, or else this database, with its catalog.
    pub fn complete(&self, given: Option<&Self>) -> Self {
        let given = given.unwrap_or(self);
        Self {
            catalog: given.catalog.clone().or(self.catalog.clone()),
            name: given.name.clone(),
        }
    }

    /// Its catalog, unless that is the warehouse's own.
    pub fn external(&self) -> Option<&str> {
        self.catalog
            .as_deref()
            .filter(|catalog| *catalog != INTERNAL)
    }
}

impl fmt::Display for DatabaseName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.external()
            .iter()
            .try_for_each(|catalog| write!(out, "{catalog}."))?;
        out.write_str(&self.name)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TableName {
    pub database: Option<DatabaseName>,
    pub table: String,
}

impl TableName {
    /// From one to three names.
    pub fn from_parts(mut parts: Vec<String>) -> Option<Self> {
        let (table, database, catalog) = (parts.pop()?, parts.pop(), parts.pop());
        parts.is_empty().then_some(Self {
            database: database.map(|name| DatabaseName { catalog, name }),
            table,
        })
    }

    /// Of a name that has been completed.
    pub fn database(&self) -> &DatabaseName {
        self.database
            .as_ref()
            .expect("a name is completed before it is looked up")
    }

    pub fn in_database(&self, current: &DatabaseName) -> Self {
        Self {
            database: Some(current.complete(self.database.as_ref())),
            table: self.table.clone(),
        }
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.database
            .iter()
            .try_for_each(|database| write!(out, "{database}."))?;
        out.write_str(&self.table)
    }
}
