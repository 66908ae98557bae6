//! Finds the commits that a rollback or an UNDO LOAD has taken back.

use std::collections::BTreeSet;
use std::ops::Range;

use iceberg::spec::{MAIN_BRANCH, Snapshot, SnapshotRef, SnapshotReference, TableMetadataBuilder};
use tideload_base::{Error, Result};

use super::{IcebergTable, LABEL_KEY, invalid};
use crate::ledger::{History, Undone};

/// The property that holds a [`History`] as JSON.
const HISTORY_PROPERTY: &str = "tideload.history";

/// Returns the value of a key in a snapshot's summary.
pub(super) fn in_summary<'a>(snapshot: &'a Snapshot, key: &str) -> Option<&'a str> {
    snapshot
        .summary()
        .additional_properties
        .get(key)
        .map(String::as_str)
}

impl IcebergTable {
    /// Returns the current snapshot and those of its ancestors that have not expired, oldest first.
    pub(super) fn lineage(&self) -> Vec<&SnapshotRef> {
        let current = self.metadata.current_snapshot_id();
        let mut snapshots: Vec<_> = current
            .into_iter()
            .flat_map(|id| self.ancestry(id))
            .collect();
        snapshots.reverse();
        snapshots
    }

    fn stored_history(&self) -> Result<History> {
        match self.metadata.properties().get(HISTORY_PROPERTY) {
            Some(json) => serde_json::from_str(json).map_err(invalid),
            None => Ok(History::default()),
        }
    }

    /// Every commit takes the next sequence number, so one that the current snapshot does not
    /// descend from leaves a gap. Below the oldest snapshot, only the stored history can tell.
    pub(crate) fn history(&self) -> Result<History> {
        let lineage = self.lineage();
        let oldest = lineage.first().map_or(0, |first| first.sequence_number());
        let mut history = self.stored_history()?;
        for range in &mut history.rolled_back {
            range.end = range.end.min(oldest);
        }
        let mut present = BTreeSet::from([oldest, self.metadata.next_sequence_number()]);
        for snapshot in lineage {
            present.insert(snapshot.sequence_number());
            // A snapshot that was cherry-picked brings its rows back under another number.
            let picked = in_summary(snapshot, "source-snapshot-id").and_then(|id| id.parse().ok());
            if let Some(picked) = picked.and_then(|id| self.metadata.snapshot_by_id(id)) {
                present.insert(picked.sequence_number().max(oldest));
            }
        }
        for (before, after) in present.iter().zip(present.iter().skip(1)) {
            history.rolled_back.push(before + 1..*after);
        }
        history.rolled_back.retain(|range| !range.is_empty());
        Ok(history)
    }

    /// Returns whether all these commits are known to be no load of ours, as on another branch.
    fn are_foreign(&self, commits: &Range<i64>) -> bool {
        let is_foreign = |snapshot: &&SnapshotRef| {
            commits.contains(&snapshot.sequence_number())
                && in_summary(snapshot, LABEL_KEY).is_none()
        };
        self.metadata.snapshots().filter(is_foreign).count() as i64 == commits.end - commits.start
    }

    /// Stores what the snapshots say of the history, if that is new, before they can expire.
    pub(super) fn record_history(
        &self,
        builder: TableMetadataBuilder,
        undone: Option<Undone>,
    ) -> Result<TableMetadataBuilder> {
        let mut history = self.history()?;
        let stored = self.stored_history()?;
        history.undone.extend(undone);
        let ends_undo = |range: &Range<i64>| {
            stored
                .undone
                .iter()
                .any(|undone| range.contains(&undone.commits.end))
        };
        history
            .rolled_back
            .retain(|range| !self.are_foreign(range) || ends_undo(range));
        if history == stored {
            return Ok(builder);
        }
        let json = serde_json::to_string(&history).map_err(invalid)?;
        builder
            .set_properties([(HISTORY_PROPERTY.to_owned(), json)].into())
            .map_err(invalid)
    }

    /// Returns the snapshots of a label, whether or not they still count.
    pub(crate) fn snapshots_of<'a>(
        &'a self,
        label: &'a str,
    ) -> impl Iterator<Item = &'a SnapshotRef> {
        let snapshots = self.metadata.snapshots();
        snapshots.filter(move |snapshot| in_summary(snapshot, LABEL_KEY) == Some(label))
    }

    /// Points the main branch at one of its earlier snapshots.
    pub(super) fn roll_back(
        &self,
        builder: TableMetadataBuilder,
        snapshot_id: i64,
    ) -> Result<TableMetadataBuilder> {
        if !self
            .lineage()
            .iter()
            .any(|snapshot| snapshot.snapshot_id() == snapshot_id)
        {
            let cause = match self.metadata.snapshot_by_id(snapshot_id) {
                Some(_) => "is no ancestor of the current one",
                None => "does not exist, or has expired",
            };
            return Err(Error::statement(format_args!(
                "snapshot {snapshot_id} {cause}. The table's $snapshots lists them"
            )));
        }
        // The branch keeps its own rules of retention.
        let mut main: SnapshotReference =
            serde_json::from_value(self.json()?["refs"][MAIN_BRANCH].take()).map_err(invalid)?;
        main.snapshot_id = snapshot_id;
        builder.set_ref(MAIN_BRANCH, main).map_err(invalid)
    }
}
