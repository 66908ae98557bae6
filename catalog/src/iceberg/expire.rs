//! Chooses the snapshots and the references that are too old to keep, by Iceberg's snapshot retention policy.

use std::collections::HashSet;

use iceberg::spec::{MAIN_BRANCH, SnapshotRef, TableMetadataBuilder};
use tideload_base::{Error, Result};

use super::IcebergTable;

/// Iceberg's default.
const RETAINED_MILLIS: i64 = 5 * 24 * 3_600_000;

impl IcebergTable {
    /// False where the table shares its files with others, as in a catalog with branches of its own.
    pub(crate) fn owns_its_files(&self) -> bool {
        self.metadata
            .properties()
            .get("gc.enabled")
            .is_none_or(|value| value.trim().eq_ignore_ascii_case("true"))
    }

    /// A value that is no number is an error, since a default in its place could keep less than was meant.
    fn number_property(&self, key: &str) -> Result<Option<i64>> {
        let Some(value) = self.metadata.properties().get(key) else {
            return Ok(None);
        };
        let number = value.trim().parse();
        number.map(Some).map_err(|_| {
            Error::statement(format_args!(
                "{key} cannot be {value:?}: it is a whole number"
            ))
        })
    }

    /// A snapshot, its parent, and so on.
    fn ancestry(&self, snapshot_id: i64) -> impl Iterator<Item = &SnapshotRef> {
        let parent =
            |snapshot: &&SnapshotRef| self.metadata.snapshot_by_id(snapshot.parent_snapshot_id()?);
        std::iter::successors(self.metadata.snapshot_by_id(snapshot_id), parent)
            .take(self.metadata.snapshots().len())
    }

    /// `retained` is how old a snapshot may be, in milliseconds, on the branches that do not say so themselves.
    pub(super) fn expire(
        &self,
        mut builder: TableMetadataBuilder,
        retained: Option<i64>,
    ) -> Result<TableMetadataBuilder> {
        let now = crate::now_millis();
        let is_older = |snapshot: &SnapshotRef, age: i64| {
            age == 0 || snapshot.timestamp_ms() <= now.saturating_sub(age)
        };
        let table_age = retained
            .or(self.number_property("history.expire.max-snapshot-age-ms")?)
            .unwrap_or(RETAINED_MILLIS);
        let table_count = self
            .number_property("history.expire.min-snapshots-to-keep")?
            .unwrap_or(1);
        let table_ref_age = self.number_property("history.expire.max-ref-age-ms")?;

        let mut kept: HashSet<i64> = self.metadata.current_snapshot_id().into_iter().collect();
        let mut on_a_branch = HashSet::new();
        for (name, reference) in self.references()? {
            let head = self.metadata.snapshot_by_id(reference.snapshot_id);
            let ref_age = reference.max_ref_age_ms.or(table_ref_age);
            if name != MAIN_BRANCH
                && head
                    .zip(ref_age)
                    .is_some_and(|(head, age)| is_older(head, age))
            {
                builder = builder.remove_ref(&name);
                continue;
            }
            kept.insert(reference.snapshot_id);
            if !reference.is_branch() {
                continue;
            }
            let age = reference.max_snapshot_age_ms.unwrap_or(table_age);
            let count = reference.min_snapshots_to_keep.unwrap_or(table_count);
            for (newer, snapshot) in (0..).zip(self.ancestry(reference.snapshot_id)) {
                on_a_branch.insert(snapshot.snapshot_id());
                if newer < count || !is_older(snapshot, age) {
                    kept.insert(snapshot.snapshot_id());
                }
            }
        }

        let mut expired = Vec::new();
        for snapshot in self.metadata.snapshots() {
            let id = snapshot.snapshot_id();
            if !kept.contains(&id) && (on_a_branch.contains(&id) || is_older(snapshot, table_age)) {
                expired.push(id);
                builder = builder
                    .remove_statistics(id)
                    .remove_partition_statistics(id);
            }
        }
        Ok(builder.remove_snapshots(&expired))
    }
}
