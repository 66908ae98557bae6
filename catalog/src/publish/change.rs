//! What a statement asks to have published.

use tideload_base::{Error, Result};
use tideload_planner::{WrittenFile, WrittenManifest};

use crate::catalogs::StoredTable;
use crate::table::{Edit, Replace, Seen, TableChange};

/// What a statement does to one table.
pub struct Change<'a> {
    /// This is the table as the statement was planned against it.
    pub table: &'a StoredTable,
    /// These durable files are added. They include those that are in `manifests`.
    pub files: Vec<&'a WrittenFile>,
    /// These durable manifests hold the files that say that they are in one. A publish that fails
    /// does not delete them.
    pub manifests: Vec<&'a WrittenManifest>,
    /// This says which of the table's files are removed.
    pub replace: &'a Replace,
    /// If this is given, the files that the change replaces or merges with must be the same now as
    /// when it was planned.
    pub seen: Option<&'a Seen>,
    /// This says what changes besides the files.
    pub edit: Edit,
}

impl Change<'_> {
    /// Returns whether this can change its table at all.
    pub(super) fn has_effect(&self) -> bool {
        !self.files.is_empty()
            || matches!(self.replace, Replace::Chosen(_) | Replace::Files { .. })
            || !matches!(self.edit, Edit::Nothing)
    }

    pub(super) fn for_format(&self) -> TableChange<'_> {
        TableChange {
            definition: &self.table.definition,
            files: &self.files,
            manifests: &self.manifests,
            replace: self.replace,
            seen: self.seen,
            edit: &self.edit,
        }
    }
}

fn catalog_name(table: &StoredTable) -> &str {
    let database = table.definition.name.database();
    database.catalog.as_deref().unwrap_or_default()
}

impl StoredTable {
    /// Fails if one load cannot commit these tables together.
    pub fn check_together(tables: &[Self]) -> Result<()> {
        let Some((first, others)) = tables.split_first() else {
            return Ok(());
        };
        let name = catalog_name(first);
        if others.iter().any(|other| catalog_name(other) != name) {
            return Err(Error::statement(
                "the tables are in different catalogs, which cannot commit together: use one load for each",
            ));
        }
        let is_sent = first.external_catalog().is_some();
        if others
            .iter()
            .any(|other| other.external_catalog().is_some() != is_sent)
        {
            return Err(Error::statement(format_args!(
                "catalog {name} cannot commit a Hive table together with an Iceberg table: use one load for each"
            )));
        }
        if !others.is_empty()
            && let Some(catalog) = first.external_catalog()
            && !catalog.commits_together()
        {
            return Err(Error::statement(format_args!(
                "catalog {name} cannot commit several tables together: use one load for each"
            )));
        }
        Ok(())
    }
}
