//! Users, and what they may do.

use std::fmt;

use serde::{Deserialize, Serialize};
use tideload_base::DatabaseName;

/// Something that a user may do in a database. The serialised form is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Privilege {
    /// The user may read rows.
    Select,
    /// The user may add and replace rows, and see and cancel loads.
    Load,
    /// The user may make the database, and tables in it.
    Create,
    /// The user may change and compact tables.
    Alter,
    /// The user may drop tables, and the database.
    Drop,
}

impl Privilege {
    /// These are all the privileges.
    pub const ALL: [Self; 5] = [
        Self::Select,
        Self::Load,
        Self::Create,
        Self::Alter,
        Self::Drop,
    ];
}

impl fmt::Display for Privilege {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}_PRIV", format!("{self:?}").to_uppercase())
    }
}

/// The databases that a grant is for. The serialised form is stored.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Scope {
    /// `None` stands for every catalog.
    pub catalog: Option<String>,
    /// `None` stands for every database of the catalog.
    pub database: Option<String>,
}

impl Scope {
    /// Returns whether the scope holds a database, whose name must be complete.
    pub fn holds(&self, database: &DatabaseName) -> bool {
        (self.catalog.is_none() || self.catalog == database.catalog)
            && self
                .database
                .as_ref()
                .is_none_or(|name| *name == database.name)
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let catalog = self.catalog.as_deref().unwrap_or("*");
        write!(
            out,
            "{catalog}.{}.*",
            self.database.as_deref().unwrap_or("*")
        )
    }
}

/// A password, which no log can show.
#[derive(Clone)]
pub struct Password(pub String);

impl fmt::Debug for Password {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("***")
    }
}

/// Holds a statement about users.
#[derive(Clone, Debug)]
pub enum AccountStatement {
    /// `CREATE USER` adds a user, who may do nothing yet.
    CreateUser {
        /// The user logs in with this name.
        name: String,
        /// The user logs in with this password.
        password: Password,
        /// Whether it is no error that the user exists.
        if_not_exists: bool,
    },
    /// `DROP USER` removes a user.
    DropUser {
        /// This is the user's name.
        name: String,
        /// Whether it is no error that the user is missing.
        if_exists: bool,
    },
    /// `SET PASSWORD` or `ALTER USER` gives a user, or else the current one, a new password.
    SetPassword(Option<String>, Password),
    /// `GRANT` gives privileges to the named user.
    Grant(String, Vec<Privilege>, Scope),
    /// `REVOKE` takes privileges from the named user.
    Revoke(String, Vec<Privilege>, Scope),
    /// `SHOW GRANTS` lists the privileges of a user, or else of the current one.
    ShowGrants(Option<String>),
    /// `SHOW ALL GRANTS` lists those of every user.
    ShowAllGrants,
}
