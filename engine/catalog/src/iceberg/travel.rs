//! Earlier snapshots: the table as it was, and those that are too old to keep.

use tideload_formats::{Error, Result};

use super::{IcebergTable, invalid};

/// Iceberg's default.
const RETAINED_MILLIS: i64 = 5 * 24 * 3_600_000;

impl IcebergTable {
    /// Those older than `retained` milliseconds, or than the table says, but for the newest and those with a name.
    pub(super) fn expired_snapshots(&self, retained: Option<i64>) -> Result<Vec<i64>> {
        let property = |key: &str| self.metadata.properties().get(key).and_then(|value| value.parse::<i64>().ok());
        let oldest = crate::now_millis()
            - retained.or(property("history.expire.max-snapshot-age-ms")).unwrap_or(RETAINED_MILLIS);
        // The crate shows a reference only by its name.
        let json = serde_json::to_value(&*self.metadata).map_err(invalid)?;
        let named: Vec<_> = json["refs"]
            .as_object()
            .into_iter()
            .flatten()
            .filter_map(|(_, named)| named["snapshot-id"].as_i64())
            .collect();
        let mut snapshots: Vec<_> = self.metadata.snapshots().collect();
        snapshots.sort_by_key(|snapshot| std::cmp::Reverse(snapshot.sequence_number()));
        let older =
            snapshots.into_iter().skip(property("history.expire.min-snapshots-to-keep").unwrap_or(1).max(1) as usize);
        let is_old = |time: i64| time <= oldest || retained == Some(0);
        Ok(older
            .filter(|snapshot| is_old(snapshot.timestamp_ms()))
            .map(|snapshot| snapshot.snapshot_id())
            .filter(|id| !named.contains(id))
            .collect())
    }

    /// `version` is a snapshot's id, a tag or a branch.
    pub(crate) fn at_version(&self, version: &str) -> Result<Self> {
        let by_id = version.parse().ok().and_then(|id| self.metadata.snapshot_by_id(id));
        let snapshot = self.metadata.snapshot_for_ref(version).or(by_id);
        let snapshot =
            snapshot.ok_or_else(|| Error::statement(format_args!("it has no snapshot, tag or branch {version}")))?;
        Ok(Self {
            schema: snapshot.schema(&self.metadata).map_err(invalid)?,
            snapshot: Some(snapshot.clone()),
            ..self.clone()
        })
    }

    /// At the snapshot that was current then.
    pub(crate) fn at_time(&self, millis: i64) -> Result<Self> {
        let entry = self.metadata.history().iter().rfind(|entry| entry.timestamp_ms <= millis);
        self.at_version(&entry.ok_or_else(|| Error::statement("it has no snapshot that old"))?.snapshot_id.to_string())
    }
}
