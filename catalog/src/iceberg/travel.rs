//! The table as it was at an earlier snapshot.

use std::collections::BTreeMap;

use serde::Deserialize;
use tideload_base::{Error, Result};

use super::{IcebergTable, invalid};

/// A branch or a tag.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Reference {
    /// The snapshot that the reference points at.
    pub snapshot_id: i64,
    #[serde(rename = "type")]
    kind: String,
    /// How many snapshots a branch keeps, however old they are.
    pub min_snapshots_to_keep: Option<i64>,
    /// The age at which the other snapshots of a branch expire.
    pub max_snapshot_age_ms: Option<i64>,
    /// The age of its snapshot at which the reference itself expires.
    pub max_ref_age_ms: Option<i64>,
}

impl Reference {
    /// Whether this is a branch, and not a tag.
    pub(super) fn is_branch(&self) -> bool {
        self.kind == "branch"
    }
}

impl IcebergTable {
    /// The table's metadata as JSON. The iceberg crate drops the branches and tags of version 1, so
    /// that is read again.
    pub(super) fn json(&self) -> Result<serde_json::Value> {
        if self.format_version() == 1 {
            return super::json::read(&self.pointer, &self.stores);
        }
        serde_json::to_value(&*self.metadata).map_err(invalid)
    }

    /// Returns the branches and tags of the table, by name.
    pub(super) fn references(&self) -> Result<BTreeMap<String, Reference>> {
        // The crate shows a reference only by its name.
        let references: Option<_> =
            serde_json::from_value(self.json()?["refs"].take()).map_err(invalid)?;
        Ok(references.unwrap_or_default())
    }

    /// Returns the table at `version`, which is a snapshot's id, a tag or a branch. A branch has
    /// the table's schema, and the others have their own.
    pub(crate) fn at_version(&self, version: &str) -> Result<Self> {
        let reference = self.references()?.remove(version);
        let id = match &reference {
            Some(reference) => Some(reference.snapshot_id),
            None => version.parse().ok(),
        };
        let by_id = id.and_then(|id| self.metadata.snapshot_by_id(id));
        let snapshot = by_id.or(self.metadata.snapshot_for_ref(version));
        let Some(snapshot) = snapshot else {
            return Err(Error::statement(format_args!(
                "it has no snapshot, tag or branch {version}"
            )));
        };
        let schema = match reference {
            Some(reference) if reference.is_branch() => self.metadata.current_schema().clone(),
            _ => snapshot.schema(&self.metadata).map_err(invalid)?,
        };
        Ok(Self {
            schema,
            snapshot: Some(snapshot.clone()),
            cache: Default::default(),
            ..self.clone()
        })
    }

    /// Returns the table at the snapshot that was current at a time, in milliseconds since 1970.
    pub(crate) fn at_time(&self, millis: i64) -> Result<Self> {
        let history = self.metadata.history();
        let Some(entry) = history.iter().rfind(|entry| entry.timestamp_ms <= millis) else {
            return Err(Error::statement("it has no snapshot that old"));
        };
        self.at_version(&entry.snapshot_id.to_string())
    }
}
