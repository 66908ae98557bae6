//! The users of the server, besides root.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use tideload_base::{Error, Result};
use tideload_planner::ast::{Privilege, Scope};

use crate::warehouse::Warehouse;
use crate::warehouse::db::{Attempt, Connection, select_column};

pub(crate) const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS tideload_users (name TEXT NOT NULL PRIMARY KEY, details TEXT NOT NULL);";

/// What CREATE USER has made. It is stored as JSON, so a field may be added, and never renamed.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct User {
    /// The user logs in with this name.
    pub name: String,
    /// A later user of the same name has another id.
    pub id: String,
    /// A login is checked against this.
    pub verifier: Verifier,
    /// The user has each of these privileges in its scope.
    pub grants: BTreeSet<(Scope, Privilege)>,
}

/// The digests by which MySQL's two kinds of login check a password. Neither is enough to log in.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Verifier {
    /// This is the SHA-1 of the password's SHA-1.
    pub sha1: Vec<u8>,
    /// This is the SHA-256 of the password's SHA-256.
    pub sha256: Vec<u8>,
}

fn find(sql: &Connection, name: &str) -> Attempt<Option<User>> {
    let select = "SELECT details FROM tideload_users WHERE name = ?";
    match select_column::<String>(sql, select, [name])?.pop() {
        Some(details) => Ok(Some(serde_json::from_str(&details)?)),
        None => Ok(None),
    }
}

impl Warehouse {
    /// Returns all users, by name.
    pub fn users(&self) -> Result<Vec<User>> {
        self.db.read(|sql| {
            let mut users = Vec::new();
            for details in select_column::<String>(
                sql,
                "SELECT details FROM tideload_users ORDER BY name",
                (),
            )? {
                users.push(serde_json::from_str(&details)?);
            }
            Ok(users)
        })
    }

    /// Returns the user of this name.
    pub fn user(&self, name: &str) -> Result<Option<User>> {
        self.db.read(|sql| find(sql, name))
    }

    /// Records a user, and returns whether the name was free.
    pub fn create_user(&self, user: &User) -> Result<bool> {
        let insert = "INSERT INTO tideload_users VALUES (?, ?) ON CONFLICT DO NOTHING";
        self.db
            .write(|sql| Ok(sql.execute(insert, (&user.name, serde_json::to_string(user)?))? > 0))
    }

    /// Changes the record of a user.
    pub fn change_user(
        &self,
        name: &str,
        change: impl FnOnce(&mut User) -> Result<()>,
    ) -> Result<()> {
        self.db.write(|sql| {
            let Some(mut user) = find(sql, name)? else {
                return Err(Error::statement(format_args!("user {name} does not exist")).into());
            };
            change(&mut user)?;
            let update = "UPDATE tideload_users SET details = ? WHERE name = ?";
            sql.execute(update, (serde_json::to_string(&user)?, name))
                .map(drop)
        })
    }

    /// Forgets a user, and returns whether there was one.
    pub fn drop_user(&self, name: &str) -> Result<bool> {
        self.db
            .write(|sql| Ok(sql.execute("DELETE FROM tideload_users WHERE name = ?", [name])? > 0))
    }
}
