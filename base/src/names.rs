//! The names of databases and tables, which are in lower case.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The name of the warehouse's own catalog.
pub const INTERNAL: &str = "internal";

/// The name of a database, with or without its catalog.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct DatabaseName {
    /// The catalog, or `None` if the statement named none.
    pub catalog: Option<String>,
    /// The name of the database within its catalog.
    pub name: String,
}

impl DatabaseName {
    /// Returns the database named `default` in a catalog.
    pub fn initial(catalog: &str) -> Self {
        Self {
            catalog: Some(catalog.to_owned()),
            name: "default".to_owned(),
        }
    }

    /// Resolves `given` against this database, which is the current one. Whatever `given` leaves
    /// out is taken from this database.
    pub fn complete(&self, given: Option<&Self>) -> Self {
        let given = given.unwrap_or(self);
        Self {
            catalog: given.catalog.clone().or(self.catalog.clone()),
            name: given.name.clone(),
        }
    }

    /// Returns the name of the catalog, unless it is the warehouse's own.
    pub fn external(&self) -> Option<&str> {
        self.catalog
            .as_deref()
            .filter(|catalog| *catalog != INTERNAL)
    }
}

impl fmt::Display for DatabaseName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(catalog) = self.external() {
            write!(out, "{catalog}.")?;
        }
        out.write_str(&self.name)
    }
}

/// The name of a table, with or without its database.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TableName {
    /// The database, or `None` if the statement named none.
    pub database: Option<DatabaseName>,
    /// The name of the table within its database.
    pub table: String,
}

impl TableName {
    /// Makes a name from the parts of `[[catalog.]database.]table`. Returns `None` unless there are
    /// one to three parts.
    pub fn from_parts(mut parts: Vec<String>) -> Option<Self> {
        let table = parts.pop()?;
        let database = parts.pop();
        let catalog = parts.pop();
        if !parts.is_empty() {
            return None;
        }
        Some(Self {
            database: database.map(|name| DatabaseName { catalog, name }),
            table,
        })
    }

    /// Returns the table's database. It panics if the name has none, so complete the name with
    /// [`Self::in_database`] first.
    pub fn database(&self) -> &DatabaseName {
        self.database
            .as_ref()
            .expect("a name is completed before it is looked up")
    }

    /// Completes the name, taking whatever it leaves out from the `current` database.
    pub fn in_database(&self, current: &DatabaseName) -> Self {
        Self {
            database: Some(current.complete(self.database.as_ref())),
            table: self.table.clone(),
        }
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(database) = &self.database {
            write!(out, "{database}.")?;
        }
        out.write_str(&self.table)
    }
}
