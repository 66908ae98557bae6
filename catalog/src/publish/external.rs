//! The commit protocol of the catalogs that others own.
//!
//! The label cannot share their transactions, so it is written into the snapshot, and the snapshot
//! decides. An answer can be lost, so each try first looks in the table for a commit that has
//! landed.

use std::collections::{HashMap, HashSet};

use tideload_base::{Result, TableName};

use super::{Progress, Protocol, SignedChange, own, save_committed};
use crate::catalogs::{Answer, ExternalCommits, StoredTable};
use crate::iceberg::{Commit, IcebergChange, IcebergTable, STATEMENT_KEY};
use crate::labels::{LabelUse, LoadRecord, State, loads, writers};
use crate::table::{Landing, StagedChange, find_mark};
use crate::warehouse::db::CatalogDb;

/// A commit that an earlier run made under the same label.
pub struct Earlier {
    /// This is the digest of that run's statement.
    pub statement: String,
    /// This is the summary of its snapshot, or empty if the catalog no longer shows that.
    pub summary: HashMap<String, String>,
}

impl StoredTable {
    /// Looks for a snapshot with this label in a table of another catalog. In the warehouse's own,
    /// the record of the load decides instead, so that a label can be cleaned.
    pub fn earlier_load(&self, label: &str) -> Result<Option<Earlier>> {
        match self.as_iceberg() {
            Some(table) if self.external_catalog().is_some() => find_label(table, label),
            _ => Ok(None),
        }
    }
}

/// A snapshot that has been rolled back or undone no longer holds its label.
fn find_label(table: &IcebergTable, label: &str) -> Result<Option<Earlier>> {
    let history = table.history()?;
    let mut snapshots = table.snapshots_of(label);
    let Some(snapshot) =
        snapshots.find(|snapshot| history.keeps(label, snapshot.sequence_number()))
    else {
        return Ok(None);
    };
    let summary = &snapshot.summary().additional_properties;
    Ok(Some(Earlier {
        statement: summary.get(STATEMENT_KEY).cloned().unwrap_or_default(),
        summary: summary.clone(),
    }))
}

/// Staged changes to tables of another catalog.
pub(super) struct ExternalProtocol<'a> {
    db: &'a CatalogDb,
    catalog: &'a dyn ExternalCommits,
    changes: Vec<IcebergChange<'a>>,
    /// This is true once a commit has gone to the catalog.
    has_sent: bool,
    /// These are the snapshots of the last commit that was sent.
    landings: Vec<Landing>,
    /// This is true if the last commit was refused, and the tables were not read since. A gateway
    /// that sends a commit twice reports the conflict of the second copy, so only the table can
    /// tell that it failed.
    has_unchecked_refusal: bool,
}

impl<'a> ExternalProtocol<'a> {
    pub(super) fn stage(
        db: &'a CatalogDb,
        catalog: &'a dyn ExternalCommits,
        signed: Vec<SignedChange<'a>>,
    ) -> Result<Self> {
        let mut changes = Vec::new();
        for SignedChange { change, signature } in signed {
            let table = change.table.iceberg()?;
            changes.push(IcebergChange::stage(table, change.for_format(), signature)?);
        }
        Ok(Self {
            db,
            catalog,
            changes,
            has_sent: false,
            landings: Vec::new(),
            has_unchecked_refusal: false,
        })
    }

    /// Records a commit that has landed. That may fail, since a load without its record is found
    /// again by the label in the snapshot.
    fn settle(&self, mut record: Option<&mut LoadRecord>) -> Progress {
        if let Some(load) = &mut record {
            load.details.landings.extend(self.landings.clone());
        }
        if let Err(error) = self.db.write(|sql| save_committed(sql, record.as_deref())) {
            tracing::debug!("a commit to another catalog is not recorded: {error}");
        }
        Progress::Answered(Answer::Committed)
    }

    /// Records that a commit which was sent has failed. If that fails, its files only stay longer.
    fn close_failed_commit(&self, record: Option<&LoadRecord>) {
        if let Some(load) = record
            && let Err(error) = self
                .db
                .note(|sql| writers::add_open_commits(sql, load.id, -1))
        {
            tracing::debug!("a failed commit is still recorded as open: {error}");
        }
    }

    /// Looks in a table for a commit under this label, by this attempt or an earlier one.
    fn find_landed(
        &self,
        change: &IcebergChange,
        current: &IcebergTable,
        record: Option<&mut LoadRecord>,
    ) -> Result<Option<Progress>> {
        if self.has_sent && change.is_in(current)? {
            return Ok(Some(self.settle(record)));
        }
        let Some(load) = record else {
            return Ok(None);
        };
        // If another run of such a label has landed, the ledger has changed, and this one starts over.
        if load.details.label_use == LabelUse::NewFiles {
            return Ok(None);
        }
        if let Some(earlier) = find_label(current, &load.label)? {
            return Ok(Some(Progress::Overtaken(earlier)));
        }
        // Some catalogs show only the newest snapshot, and other writers merge manifests. The files
        // still tell.
        let statements = self.db.read(|sql| writers::open_marks(sql, load))?;
        if statements.is_empty() {
            return Ok(None);
        }
        let live: HashSet<String> = current.live_locations()?.into_iter().collect();
        let mut marks = HashSet::new();
        for location in &live {
            if let Some(mark) = find_mark(location, |mark| statements.contains_key(mark)) {
                marks.insert(mark);
            }
        }
        let Some(any_mark) = marks.iter().next() else {
            return Ok(None);
        };
        let files = change.change.files;
        let has_all = !files.is_empty() && files.iter().all(|file| live.contains(&file.location));
        if has_all || marks.contains(&change.mark()) {
            return Ok(Some(self.settle(Some(load))));
        }
        Ok(Some(Progress::Overtaken(Earlier {
            statement: statements[any_mark].clone(),
            summary: HashMap::new(),
        })))
    }

    /// Sends the commits, after recording that they are open.
    fn send(&mut self, commits: &[Commit], record: Option<&mut LoadRecord>) -> Result<Progress> {
        self.db.write(|sql| {
            let Some(load) = record.as_deref() else {
                return Ok(());
            };
            let still_loading = LoadRecord {
                state: State::Loading,
                ..load.clone()
            };
            loads::save_if_owner(sql, &still_loading)?;
            writers::add_open_commits(sql, load.id, 1)
        })?;
        self.has_sent = true;
        self.landings = commits.iter().filter_map(Commit::landing).collect();
        match self.catalog.commit(commits) {
            Ok(Answer::Committed) => Ok(self.settle(record)),
            Ok(answer) => {
                self.has_unchecked_refusal = matches!(answer, Answer::Refused);
                Ok(Progress::Answered(answer))
            }
            Err(error) => {
                self.close_failed_commit(record.as_deref());
                Err(error)
            }
        }
    }
}

impl Protocol for ExternalProtocol<'_> {
    fn attempt(&mut self, mut record: Option<&mut LoadRecord>) -> Result<Progress> {
        let catalog = self.catalog;
        let reload = |name: &TableName| catalog.load_iceberg(name);
        let mut tables = Vec::new();
        for change in &self.changes {
            let current = change.current(&reload)?;
            if let Some(progress) = self.find_landed(change, &current, record.as_deref_mut())? {
                return Ok(progress);
            }
            tables.push(current);
        }
        if self.has_unchecked_refusal {
            self.has_unchecked_refusal = false;
            self.close_failed_commit(record.as_deref());
        }
        let mut commits = Vec::new();
        for (change, current) in self.changes.iter().zip(&tables) {
            let Some(commit) = change.commit_after(current, &reload)? else {
                return Ok(Progress::Outdated);
            };
            if !commit.updates.is_empty() {
                commits.push(commit);
            }
        }
        if commits.is_empty() {
            // No table changes, so only the label is left to record.
            return own::commit(self.db, Vec::new(), record).map(Progress::Answered);
        }
        self.send(&commits, record)
    }

    fn keep_files(&mut self) {
        for change in &mut self.changes {
            change.keep_files();
        }
    }

    fn has_unchecked_refusal(&self) -> bool {
        self.has_unchecked_refusal
    }

    fn finish(&self) -> Result<()> {
        for change in &self.changes {
            change.finish()?;
        }
        Ok(())
    }
}
