//! Chooses the snapshots and the references that are too old to keep, by Iceberg's snapshot
//! retention policy.

use std::collections::HashSet;

use iceberg::spec::{MAIN_BRANCH, SnapshotRef, TableMetadataBuilder};
use tideload_base::{Error, Result};

use super::IcebergTable;
use crate::clock::now_millis;

/// How long Iceberg keeps a snapshot by default: five days.
const RETAINED_MILLIS: i64 = 5 * 24 * 3_600_000;

/// With this many snapshots, reading and writing the metadata is most of a small commit's cost.
const COSTLY_SNAPSHOTS: usize = 1000;
/// A table that expires snapshots by itself is swept at most this often, in commits.
const SHORTEST_SWEEP_PERIOD: u64 = 64;
/// A sweep looks at every file. It comes so seldom that each commit pays for about this many.
const SWEPT_FILES_PER_COMMIT: u64 = 100;
/// Reading the manifest list of a snapshot costs a sweep as much as this many files do.
const FILES_PER_SNAPSHOT: u64 = 50;

/// The policy of a table, which applies where a branch or tag has none. Ages are in milliseconds.
struct Retention {
    max_snapshot_age: i64,
    min_snapshots: i64,
    max_ref_age: Option<i64>,
}

/// Whether a snapshot has reached an age. An age of 0 covers all, even if a writer's clock ran
/// ahead.
fn is_older(snapshot: &SnapshotRef, age: i64, now: i64) -> bool {
    age == 0 || snapshot.timestamp_ms() <= now.saturating_sub(age)
}

impl IcebergTable {
    /// Whether the table may delete its files. It may not where it shares them, as in a catalog
    /// with branches of its own.
    pub(crate) fn owns_its_files(&self) -> bool {
        self.metadata
            .properties()
            .get("gc.enabled")
            .is_none_or(|value| value.trim().eq_ignore_ascii_case("true"))
    }

    /// Returns the number of snapshots, if they make commits costly and nothing expires them.
    pub(crate) fn costly_snapshots(&self) -> Option<usize> {
        let count = self.metadata.snapshots().len();
        (count >= COSTLY_SNAPSHOTS && self.keeps_every_snapshot()).then_some(count)
    }

    /// Returns whether commits could expire the table's snapshots, and do not.
    pub(crate) fn keeps_every_snapshot(&self) -> bool {
        self.owns_its_files()
            && self
                .history_options()
                .is_ok_and(|options| !options.expires_on_commit)
    }

    /// Returns whether the files of the snapshots that commits have expired are due to be deleted,
    /// now that so many more commits have followed this state of the table.
    pub(crate) fn is_sweep_due(&self, commits: u64) -> Result<bool> {
        if !self.history_options()?.expires_on_commit {
            return Ok(false);
        }
        let mut files = self.metadata.snapshots().len() as u64 * FILES_PER_SNAPSHOT;
        if let Some(snapshot) = self.metadata.current_snapshot()
            && let Some(total) = snapshot
                .summary()
                .additional_properties
                .get("total-data-files")
        {
            files += total.parse::<u32>().map_or(0, u64::from);
        }
        // Powers of two share their multiples, so a period that changes misses no sweep.
        let period = (files / SWEPT_FILES_PER_COMMIT).next_power_of_two();
        let period = period.max(SHORTEST_SWEEP_PERIOD);
        let before = self.metadata.last_sequence_number() as u64;
        Ok((before + commits) / period > before / period)
    }

    /// Reads a property that holds a number. Any other value is an error, since a default in its
    /// place could keep less than was meant.
    fn number_property(&self, key: &str) -> Result<Option<i64>> {
        let Some(value) = self.metadata.properties().get(key) else {
            return Ok(None);
        };
        match value.trim().parse() {
            Ok(number) => Ok(Some(number)),
            Err(_) => Err(Error::statement(format_args!(
                "{key} cannot be {value:?}: it is a whole number"
            ))),
        }
    }

    /// Yields a snapshot, its parent, and so on. It ends even if the parents form a circle.
    pub(super) fn ancestry(&self, snapshot_id: i64) -> impl Iterator<Item = &SnapshotRef> {
        let parent =
            |snapshot: &&SnapshotRef| self.metadata.snapshot_by_id(snapshot.parent_snapshot_id()?);
        std::iter::successors(self.metadata.snapshot_by_id(snapshot_id), parent)
            .take(self.metadata.snapshots().len())
    }

    /// Reads the table's policy. `retained` takes the place of its greatest snapshot age.
    fn retention(&self, retained: Option<i64>) -> Result<Retention> {
        let max_snapshot_age = self.number_property("history.expire.max-snapshot-age-ms")?;
        let min_snapshots = self.number_property("history.expire.min-snapshots-to-keep")?;
        Ok(Retention {
            max_snapshot_age: retained.or(max_snapshot_age).unwrap_or(RETAINED_MILLIS),
            min_snapshots: min_snapshots.unwrap_or(1),
            max_ref_age: self.number_property("history.expire.max-ref-age-ms")?,
        })
    }

    /// Removes the expired snapshots and references from `builder`. `retained` is how old a
    /// snapshot may be, in milliseconds, on the branches that do not say so themselves. The same
    /// commit gives the main branch `added` more snapshots.
    pub(super) fn expire(
        &self,
        mut builder: TableMetadataBuilder,
        retained: Option<i64>,
        added: i64,
    ) -> Result<TableMetadataBuilder> {
        let now = now_millis();
        let retention = self.retention(retained)?;

        let mut kept = HashSet::new();
        if let Some(current) = self.metadata.current_snapshot_id() {
            kept.insert(current);
        }
        let mut on_a_branch = HashSet::new();
        for (name, reference) in self.references()? {
            if name != MAIN_BRANCH
                && let Some(head) = self.metadata.snapshot_by_id(reference.snapshot_id)
                && let Some(age) = reference.max_ref_age_ms.or(retention.max_ref_age)
                && is_older(head, age, now)
            {
                builder = builder.remove_ref(&name);
                continue;
            }
            kept.insert(reference.snapshot_id);
            if !reference.is_branch() {
                continue;
            }
            let age = reference
                .max_snapshot_age_ms
                .unwrap_or(retention.max_snapshot_age);
            let mut count = reference
                .min_snapshots_to_keep
                .unwrap_or(retention.min_snapshots);
            if name == MAIN_BRANCH {
                count = count.saturating_sub(added);
            }
            for (newer, snapshot) in self.ancestry(reference.snapshot_id).enumerate() {
                on_a_branch.insert(snapshot.snapshot_id());
                if (newer as i64) < count || !is_older(snapshot, age, now) {
                    kept.insert(snapshot.snapshot_id());
                }
            }
        }

        let mut expired = Vec::new();
        for snapshot in self.metadata.snapshots() {
            let id = snapshot.snapshot_id();
            if kept.contains(&id) {
                continue;
            }
            // A snapshot on a branch has been judged above, by that branch's policy.
            if on_a_branch.contains(&id) || is_older(snapshot, retention.max_snapshot_age, now) {
                expired.push(id);
                builder = builder
                    .remove_statistics(id)
                    .remove_partition_statistics(id);
            }
        }
        Ok(builder.remove_snapshots(&expired))
    }
}
