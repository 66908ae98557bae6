//! The properties of an Iceberg table that say what a commit does about the table's history.

use tideload_base::{Error, Properties, Result};

/// Every new Iceberg table gets these properties, unless its statement gives them. Each metadata
/// file lists all snapshots, so keeping them all would take room by the square of the commits.
pub const NEW_TABLE_PROPERTIES: [(&str, &str); 2] = [
    ("write.metadata.delete-after-commit.enabled", "true"),
    ("write.metadata.previous-versions-max", "20"),
];

/// Holds what a commit does to keep a table's metadata small. The defaults are Iceberg's.
pub struct HistoryOptions {
    /// Whether small manifests are merged.
    pub merges_manifests: bool,
    /// They are merged once there are this many of one kind.
    pub manifests_to_merge: usize,
    /// A merged manifest has about this many bytes at most.
    pub manifest_bytes: u64,
    /// Whether metadata files are deleted when they drop out of the table's log.
    pub deletes_old_metadata: bool,
    /// Whether every commit expires snapshots, as VACUUM does.
    pub expires_on_commit: bool,
    /// An upsert joins the small files of a partition once this many are of a size. 0 is never.
    pub small_files_to_join: usize,
}

impl HistoryOptions {
    /// Reads the options, and takes the properties that give them out of `properties`.
    pub fn take(properties: &mut Properties) -> Result<Self> {
        // The metadata builder reads this one by itself.
        properties.take_number::<u32>("write.metadata.previous-versions-max")?;
        let expires_on_commit = properties.take_flag("history.expire.on-commit")?;
        if expires_on_commit == Some(true) {
            // A policy that cannot be read would fail a load only after all its work.
            properties.take_number::<i64>("history.expire.max-snapshot-age-ms")?;
            properties.take_number::<i64>("history.expire.min-snapshots-to-keep")?;
            properties.take_number::<i64>("history.expire.max-ref-age-ms")?;
        }
        let merges_manifests = properties.take_flag("commit.manifest-merge.enabled")?;
        let manifests_to_merge = properties.take_number("commit.manifest.min-count-to-merge")?;
        let manifest_bytes = properties.take_number("commit.manifest.target-size-bytes")?;
        let deletes = properties.take_flag("write.metadata.delete-after-commit.enabled")?;
        let small_files_to_join = properties.take_number("write.upsert.min-files-to-join")?;
        if small_files_to_join == Some(1) {
            return Err(Error::statement(
                "write.upsert.min-files-to-join is 0, or at least 2",
            ));
        }
        Ok(Self {
            small_files_to_join: small_files_to_join.unwrap_or(16),
            merges_manifests: merges_manifests.unwrap_or(true),
            manifests_to_merge: manifests_to_merge.unwrap_or(100),
            manifest_bytes: manifest_bytes.unwrap_or(8 << 20),
            deletes_old_metadata: deletes.unwrap_or(false),
            expires_on_commit: expires_on_commit.unwrap_or(false),
        })
    }
}
