//! CREATE USER, GRANT and the other statements about users.

use arrow::array::RecordBatch;
use tideload_base::{Error, Result};
use tideload_catalog::{User, Verifier};
use tideload_planner::ast::{AccountStatement, Password, Privilege, Scope};

use super::Session;
use super::show::texts;
use crate::context::{ROOT, verifier_of};

const MAX_NAME_BYTES: usize = 64;

fn verifier(password: &Password) -> Result<Verifier> {
    if password.0.is_empty() {
        return Err(Error::statement("a user's password cannot be empty"));
    }
    Ok(verifier_of(&password.0))
}

fn check_user_name(name: &str) -> Result<()> {
    let is_plain = name
        .chars()
        .all(|letter| letter.is_alphanumeric() || "_-.".contains(letter));
    if name.is_empty() || name.len() > MAX_NAME_BYTES || !is_plain {
        return Err(Error::statement(format_args!(
            "a user's name has 1 to {MAX_NAME_BYTES} letters, digits, and the signs _ - ."
        )));
    }
    Ok(())
}

/// One row of SHOW GRANTS.
struct GrantRow {
    user: String,
    scope: Option<Scope>,
    privileges: Vec<String>,
}

fn grant_rows(users: Vec<User>) -> Result<RecordBatch> {
    let mut rows: Vec<GrantRow> = Vec::new();
    for user in users {
        if user.grants.is_empty() {
            rows.push(GrantRow {
                user: user.name.clone(),
                scope: None,
                privileges: Vec::new(),
            });
        }
        let grants: Vec<_> = user.grants.into_iter().collect();
        for of_scope in grants.chunk_by(|one, other| one.0 == other.0) {
            rows.push(GrantRow {
                user: user.name.clone(),
                scope: Some(of_scope[0].0.clone()),
                privileges: of_scope
                    .iter()
                    .map(|(_, privilege)| privilege.to_string())
                    .collect(),
            });
        }
    }
    Ok(RecordBatch::try_from_iter([
        (
            "UserIdentity",
            texts(&rows, |row| Some(format!("'{}'@'%'", row.user))),
        ),
        (
            "On",
            texts(&rows, |row| Some(row.scope.as_ref()?.to_string())),
        ),
        (
            "Privileges",
            texts(&rows, |row| Some(row.privileges.join(","))),
        ),
    ])?)
}

/// Returns root as SHOW GRANTS lists it.
fn root() -> User {
    let everywhere = Scope {
        catalog: None,
        database: None,
    };
    User {
        name: ROOT.to_owned(),
        grants: Privilege::ALL
            .map(|privilege| (everywhere.clone(), privilege))
            .into(),
        ..User::default()
    }
}

impl Session {
    /// Runs a statement about users, and returns its result if it has one.
    pub(super) fn manage_accounts(
        &self,
        statement: &AccountStatement,
    ) -> Result<Option<RecordBatch>> {
        let warehouse = &self.context.engine.warehouse;
        let own_name = self.context.rights.name();
        let (name, is_own_affair) = match statement {
            AccountStatement::SetPassword(name, _) | AccountStatement::ShowGrants(name) => {
                let name = name.as_deref().unwrap_or(own_name);
                (name, name == own_name)
            }
            AccountStatement::CreateUser { name, .. }
            | AccountStatement::DropUser { name, .. }
            | AccountStatement::Grant(name, ..)
            | AccountStatement::Revoke(name, ..) => (name.as_str(), false),
            AccountStatement::ShowAllGrants => (ROOT, false),
        };
        if !is_own_affair {
            self.context.rights.require_root("manage users")?;
        }
        let missing = || Error::statement(format_args!("user {name} does not exist"));
        match statement {
            AccountStatement::ShowAllGrants => {
                return grant_rows([vec![root()], warehouse.users()?].concat()).map(Some);
            }
            AccountStatement::ShowGrants(_) if name == ROOT => {
                return grant_rows(vec![root()]).map(Some);
            }
            AccountStatement::ShowGrants(_) => {
                return grant_rows(vec![warehouse.user(name)?.ok_or_else(missing)?]).map(Some);
            }
            _ if name == ROOT => {
                return Err(Error::statement(
                    "root may always do everything, and its password is the server's --password-file",
                ));
            }
            AccountStatement::CreateUser {
                password,
                if_not_exists,
                ..
            } => {
                check_user_name(name)?;
                let user = User {
                    name: name.to_owned(),
                    id: uuid::Uuid::new_v4().to_string(),
                    verifier: verifier(password)?,
                    ..User::default()
                };
                if !warehouse.create_user(&user)? && !if_not_exists {
                    return Err(Error::statement(format_args!("user {name} already exists")));
                }
            }
            AccountStatement::DropUser { if_exists, .. } => {
                if !warehouse.drop_user(name)? && !if_exists {
                    return Err(missing());
                }
                self.pause_jobs_of(name)?;
            }
            AccountStatement::SetPassword(_, password) => warehouse.change_user(name, |user| {
                user.verifier = verifier(password)?;
                Ok(())
            })?,
            AccountStatement::Grant(_, privileges, scope) => {
                warehouse.change_user(name, |user| {
                    user.grants.extend(
                        privileges
                            .iter()
                            .map(|privilege| (scope.clone(), *privilege)),
                    );
                    Ok(())
                })?
            }
            AccountStatement::Revoke(_, privileges, scope) => {
                warehouse.change_user(name, |user| revoke(user, privileges, scope))?;
                self.pause_jobs_of(name)?;
            }
        }
        Ok(None)
    }

    /// A streaming job never ends by itself. Its user's grants are checked again when it is resumed.
    fn pause_jobs_of(&self, user: &str) -> Result<()> {
        let warehouse = &self.context.engine.warehouse;
        for job in warehouse.streaming_jobs()? {
            if job.submission.user.as_deref() == Some(user) {
                warehouse.change_streaming_job(job.id, |job| {
                    job.is_paused = true;
                    job.error = Some(Error::statement("its user has lost privileges"));
                })?;
            }
        }
        Ok(())
    }
}

/// Fails if it would take nothing away, since the user may well have the privilege by a wider grant.
fn revoke(user: &mut User, privileges: &[Privilege], scope: &Scope) -> Result<()> {
    let before = user.grants.len();
    user.grants
        .retain(|(granted_on, privilege)| granted_on != scope || !privileges.contains(privilege));
    if user.grants.len() == before {
        return Err(Error::statement(format_args!(
            "user {} has no such grant on {scope}. SHOW GRANTS lists those that can be revoked",
            user.name
        )));
    }
    Ok(())
}
