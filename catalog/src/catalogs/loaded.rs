//! What a table says of the labels that have loaded it.

use iceberg::spec::SnapshotRef;
use tideload_base::{Error, Result};

use super::StoredTable;
use crate::iceberg::Undoing;
use crate::labels::LoadRecord;
use crate::ledger::{FileLedger, Loaded};

/// Says how much a table still has of the commits of one load.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing {
    /// They all count.
    Whole,
    /// The later ones have been rolled back.
    Partly,
    /// They have all been rolled back or undone.
    Gone,
}

impl StoredTable {
    /// Returns the files that a label with `new_files_only` has loaded into the table.
    pub fn file_ledger(&self, label: &str) -> Result<FileLedger> {
        self.format.ledgers()?.of(label)
    }

    /// Returns a label, other than this one, whose ledger has a file that `is_sought` admits.
    pub fn other_label_with(
        &self,
        label: &str,
        is_sought: impl Fn(&Loaded) -> bool,
    ) -> Result<Option<String>> {
        for ledger in self.format.ledgers()?.all()? {
            if ledger.label() == label {
                continue;
            }
            let mut is_found = false;
            ledger.for_each(|loaded| is_found |= is_sought(&loaded))?;
            if is_found {
                return Ok(Some(ledger.label().to_owned()));
            }
        }
        Ok(None)
    }

    /// Returns a number for a column that stays with it when it is renamed or moved.
    pub fn column_id(&self, column: usize) -> Result<i32> {
        let fields = self.fields()?;
        match fields.get(column).and_then(|field| field.in_table.as_ref()) {
            Some(field) => Ok(field.id),
            // A Hive table's stored columns never move. Its partition columns stay last.
            None if column < fields.len() => Ok(column as i32),
            None => Ok(column as i32 - self.definition.columns.len() as i32),
        }
    }

    /// Returns `None` if nothing shows that the load has changed this table. A Hive table cannot be
    /// rolled back.
    pub fn standing_of(&self, load: &LoadRecord) -> Result<Option<Standing>> {
        let Some(iceberg) = self.as_iceberg() else {
            return Ok(Some(Standing::Whole));
        };
        let history = iceberg.history()?;
        let mut commits = load.details.commits_in(&self.id());
        if commits.is_empty() {
            let snapshots = iceberg.snapshots_of(&load.label);
            commits.extend(snapshots.map(|snapshot| snapshot.sequence_number()).max());
        }
        let kept = commits
            .iter()
            .filter(|commit| history.keeps(&load.label, **commit))
            .count();
        Ok(match kept {
            _ if commits.is_empty() => None,
            0 => Some(Standing::Gone),
            _ if kept < commits.len() => Some(Standing::Partly),
            _ => Some(Standing::Whole),
        })
    }

    /// Returns the change that takes a label's rows out, or `None` if the table has none. `loads`
    /// are the label's records, oldest first.
    pub fn plan_undo(&self, label: &str, loads: &[LoadRecord]) -> Result<Option<Undoing>> {
        let id = self.id();
        let ledger = self.file_ledger(label)?;
        let Some(iceberg) = self.as_iceberg() else {
            if !ledger.exists()
                && !loads
                    .iter()
                    .any(|load| load.details.tables.contains(&id) && load.has_published())
            {
                return Ok(None);
            }
            return Err(Error::statement(format_args!(
                "{label} cannot be undone in {}, a Hive table, which keeps no history. Use DELETE, and then CLEAN LABEL",
                self.definition.name
            )));
        };
        let history = iceberg.history()?;
        let mut commits: Vec<i64> = loads
            .iter()
            .flat_map(|load| load.details.commits_in(&id))
            .collect();
        commits.retain(|commit| history.keeps(label, *commit));
        let mut first_known = commits.into_iter().min();
        ledger.for_each(|loaded| {
            first_known = Some(first_known.unwrap_or(i64::MAX).min(loaded.sequence))
        })?;
        // A label that was cleaned and used again has snapshots of its earlier use too.
        let is_meant = |snapshot: &SnapshotRef| match (first_known, loads.first()) {
            (Some(first), _) => snapshot.sequence_number() >= first,
            (None, Some(load)) if self.external_catalog().is_none() => {
                snapshot.timestamp_ms() >= load.details.created
            }
            (None, _) => true,
        };
        iceberg.plan_undo(&self.definition, label, is_meant, first_known)
    }
}
