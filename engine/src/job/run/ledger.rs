//! All that an attempt has written, and how far each epoch of it has come. Starting over throws it away.

use std::collections::BTreeMap;
use std::sync::Arc;

use tideload_catalog::{Replace, Seen};
use tideload_operators::Tally;
use tideload_planner::{LoadPlan, Written, WrittenFile, WrittenManifest};

use super::basis::Basis;
use crate::job::prepare::Totals;

/// How far an epoch has come.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum EpochState {
    /// It lacks rows, or may not be sealed. Its files are to be deleted.
    Abandoned,
    /// It has all its rows, and only this process knows of it.
    Whole,
    /// Sealing it failed in a way that leaves open whether the catalog has it.
    InDoubt,
    /// A later attempt goes on after it.
    Sealed,
    Published,
}

pub(super) struct Epoch {
    pub written: Written,
    pub tally: Tally,
    pub state: EpochState,
}

/// What an attempt knows once it has its plan.
pub(super) struct Setup {
    pub plan: Arc<LoadPlan>,
    /// Its digest of the sources is filled in from `totals` when an epoch is sealed.
    pub basis: Basis,
    pub totals: Totals,
    /// What was known of each table's files, if the load replaces some of them or merges with them.
    pub seen: Vec<Option<Seen>>,
    /// The rows of the files that a filter rules out unread.
    pub skipped_rows: u64,
}

/// The files of one table that go, because some or all of their rows do.
pub(super) struct Retracted {
    pub replace: Replace,
    pub seen: Seen,
}

#[derive(Default)]
pub(super) struct Ledger {
    pub setup: Option<Setup>,
    pub epochs: Vec<Epoch>,
    /// How many of the epochs an earlier attempt had sealed.
    pub resumed: u64,
    /// The sum of the tallies of all epochs.
    pub tally: Tally,
    /// What has been made of staged rows, or of the files that lose rows, and is not published yet.
    pub merged: Written,
    /// The files that the tables have got.
    pub published: Vec<WrittenFile>,
    /// The files that lose rows, by the index of their table.
    pub retracted: BTreeMap<usize, Retracted>,
    /// How many rows those lose.
    pub deleted_rows: u64,
    /// How many source files `new_files_only` has passed over.
    pub skipped_files: u64,
}

impl Ledger {
    pub(super) fn push(&mut self, epoch: Epoch) {
        self.tally.merge(epoch.tally.clone());
        self.epochs.push(epoch);
    }

    pub(super) fn count(&self, state: EpochState) -> usize {
        self.epochs
            .iter()
            .filter(|epoch| epoch.state == state)
            .count()
    }

    fn is_staged(&self, file: &WrittenFile) -> bool {
        self.setup
            .as_ref()
            .is_some_and(|setup| setup.plan.tables[file.table].is_staging())
    }

    fn unpublished(&self) -> impl Iterator<Item = &Written> {
        let epochs = self
            .epochs
            .iter()
            .filter(|epoch| epoch.state != EpochState::Published);
        epochs.map(|epoch| &epoch.written).chain([&self.merged])
    }

    /// The files that hold staged rows which are not published yet.
    pub(super) fn staged_files(&self) -> Vec<WrittenFile> {
        let epochs = self
            .epochs
            .iter()
            .filter(|epoch| epoch.state != EpochState::Published);
        epochs
            .flat_map(|epoch| &epoch.written.files)
            .filter(|file| self.is_staged(file))
            .cloned()
            .collect()
    }

    /// The files that the next commit adds.
    pub(super) fn pending_files(&self) -> Vec<&WrittenFile> {
        let mut files = Vec::new();
        for epoch in &self.epochs {
            if epoch.state != EpochState::Published {
                files.extend(
                    epoch
                        .written
                        .files
                        .iter()
                        .filter(|file| !self.is_staged(file)),
                );
            }
        }
        files.extend(&self.merged.files);
        files
    }

    /// The manifests that the next commit adds. Staged files have none.
    pub(super) fn pending_manifests(&self) -> impl Iterator<Item = &WrittenManifest> {
        self.unpublished().flat_map(|written| &written.manifests)
    }

    /// Takes in that all that was pending has been committed.
    pub(super) fn mark_published(&mut self) {
        let pending: Vec<WrittenFile> = self.pending_files().into_iter().cloned().collect();
        self.published.extend(pending);
        self.merged = Written::default();
        for epoch in &mut self.epochs {
            epoch.written = Written::default();
            epoch.state = EpochState::Published;
        }
    }

    /// Takes out all that only this process knows of.
    pub(super) fn take_unsealed(&mut self) -> Written {
        let mut unsealed = std::mem::take(&mut self.merged);
        let is_unsealed =
            |epoch: &mut Epoch| matches!(epoch.state, EpochState::Abandoned | EpochState::Whole);
        for epoch in self.epochs.extract_if(.., is_unsealed) {
            unsealed.extend(epoch.written);
        }
        unsealed
    }
}
