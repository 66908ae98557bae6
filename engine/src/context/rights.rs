//! What the user of a statement may do.

use tideload_base::{DatabaseName, Error, ErrorKind, Result};
use tideload_catalog::User;
use tideload_planner::ast::Privilege;

/// The name of the user who may do everything.
pub(crate) const ROOT: &str = "root";

/// Who sends a statement. Outside the server it is always root.
#[derive(Clone, Default)]
pub(crate) enum Rights {
    #[default]
    Root,
    /// This is the user's record, as it was when the statement began.
    Granted(User),
}

impl Rights {
    /// Returns the user's name, or `None` for root.
    pub(crate) fn user(&self) -> Option<&str> {
        match self {
            Self::Root => None,
            Self::Granted(user) => Some(&user.name),
        }
    }

    pub(crate) fn name(&self) -> &str {
        self.user().unwrap_or(ROOT)
    }

    /// Returns whether the user may see and stop what belongs to `owner`, which is `None` for root.
    pub(crate) fn controls(&self, owner: Option<&str>) -> bool {
        self.user().is_none() || self.user() == owner
    }

    fn has_grant(
        &self,
        is_meant: impl Fn(&tideload_planner::ast::Scope, Privilege) -> bool,
    ) -> bool {
        match self {
            Self::Root => true,
            Self::Granted(user) => user
                .grants
                .iter()
                .any(|(scope, privilege)| is_meant(scope, *privilege)),
        }
    }

    /// The name of the database must be complete, here and below.
    pub(crate) fn has(&self, wanted: Privilege, database: &DatabaseName) -> bool {
        self.has_grant(|scope, privilege| privilege == wanted && scope.holds(database))
    }

    pub(crate) fn has_somewhere(&self, wanted: Privilege) -> bool {
        self.has_grant(|_, privilege| privilege == wanted)
    }

    /// Such a user learns nothing new from the files of a table, however they are reached.
    pub(crate) fn reads_everything(&self) -> bool {
        self.has_grant(|scope, privilege| privilege == Privilege::Select && scope.catalog.is_none())
    }

    /// Any privilege shows a database, and the names and columns of its tables.
    pub(crate) fn sees(&self, database: &DatabaseName) -> bool {
        self.has_grant(|scope, _| scope.holds(database))
    }

    pub(crate) fn sees_catalog(&self, catalog: &str) -> bool {
        self.has_grant(|scope, _| scope.catalog.as_deref().is_none_or(|name| name == catalog))
    }

    /// Makes the error for something that the user may not do.
    pub(crate) fn denial(&self, cause: impl std::fmt::Display) -> Error {
        Error::new(
            ErrorKind::Denied,
            format_args!("Access denied for user '{}': {cause}", self.name()),
        )
    }

    pub(crate) fn require(&self, wanted: Privilege, database: &DatabaseName) -> Result<()> {
        if self.has(wanted, database) {
            return Ok(());
        }
        Err(self.denial(format_args!(
            "this needs {wanted} on the database {database}"
        )))
    }

    pub(crate) fn require_sight(&self, database: &DatabaseName) -> Result<()> {
        if self.sees(database) {
            return Ok(());
        }
        Err(self.denial(format_args!(
            "this needs a privilege on the database {database}"
        )))
    }

    /// `what` completes "only root may".
    pub(crate) fn require_root(&self, what: &str) -> Result<()> {
        match self {
            Self::Root => Ok(()),
            Self::Granted(_) => Err(self.denial(format_args!("only root may {what}"))),
        }
    }
}
