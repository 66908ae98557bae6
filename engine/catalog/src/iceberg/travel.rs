//! The table as it was at an earlier snapshot.

use tideload_formats::{Error, Result};

use super::{IcebergTable, invalid};

impl IcebergTable {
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
