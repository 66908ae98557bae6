//! The commit protocol of the warehouse's own catalog: a label and all its tables, of whatever
//! format, change in one transaction.

use tideload_base::{Result, failpoint};

use super::{Progress, Protocol, SignedChange, save_committed};
use crate::catalogs::Answer;
use crate::labels::LoadRecord;
use crate::table::{PreparedChange, StagedChange};
use crate::warehouse::db::CatalogDb;

/// Staged changes to tables of the warehouse's own catalog.
pub(super) struct OwnProtocol<'a> {
    db: &'a CatalogDb,
    changes: Vec<Box<dyn StagedChange + 'a>>,
}

impl<'a> OwnProtocol<'a> {
    pub(super) fn stage(db: &'a CatalogDb, signed: Vec<SignedChange<'a>>) -> Result<Self> {
        let mut changes = Vec::new();
        for SignedChange { change, signature } in signed {
            changes.push(change.table.format.stage(change.for_format(), signature)?);
        }
        Ok(Self { db, changes })
    }
}

/// Makes the changes and saves the load's record, in one transaction.
pub(super) fn commit(
    db: &CatalogDb,
    mut changes: Vec<Box<dyn PreparedChange + '_>>,
    record: Option<&mut LoadRecord>,
) -> Result<Answer> {
    for change in &mut changes {
        change.write_files()?;
    }
    failpoint("commit.before")?;
    let mut has_reached_commit = false;
    let outcome = db.write(|sql| {
        for change in &changes {
            if !change.is_current(sql)? {
                return Ok(Answer::Refused);
            }
        }
        for change in &changes {
            change.record(sql)?;
        }
        if let Some(load) = record {
            load.details
                .landings
                .extend(changes.iter().filter_map(|change| change.landing()));
            save_committed(sql, Some(load))?;
        }
        has_reached_commit = true;
        Ok(Answer::Committed)
    });
    if !has_reached_commit {
        return outcome;
    }
    // An error from here on came of the database's own commit, which may have reached the disk.
    for change in &mut changes {
        change.keep_files();
        if outcome.is_ok() {
            change.clean_up();
        }
    }
    Ok(outcome.unwrap_or_else(Answer::Unknown))
}

impl Protocol for OwnProtocol<'_> {
    fn attempt(&mut self, record: Option<&mut LoadRecord>) -> Result<Progress> {
        let mut prepared = Vec::new();
        for change in &self.changes {
            let Some(change) = change.prepare(self.db)? else {
                return Ok(Progress::Outdated);
            };
            prepared.push(change);
        }
        commit(self.db, prepared, record).map(Progress::Answered)
    }

    fn keep_files(&mut self) {
        for change in &mut self.changes {
            change.keep_files();
        }
    }

    fn moves_files(&self) -> bool {
        self.changes.iter().any(|change| change.moves_files())
    }

    fn finish(&self) -> Result<()> {
        for change in &self.changes {
            change.finish()?;
        }
        Ok(())
    }
}
