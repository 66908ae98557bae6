//! The files of a table, and their locations.

use std::sync::Arc;

use tideload_base::FileVersion;
use tideload_formats::Format;
use tideload_formats::table::Entry;
use tideload_planner::ColumnBounds;
use tideload_routing::{PartitionField, PartitionKey};
use tideload_stores::local_path;

/// A live data file.
#[derive(Clone)]
pub struct TableFile {
    /// This says where the file is, and which version of it is meant.
    pub file: FileVersion,
    /// The file is read in this format.
    pub format: Format,
    /// The file has this many rows. It is 0 for a Hive table, which does not record it.
    pub rows: u64,
    /// The file was partitioned by these fields, which may be older than the table's. It is `None`
    /// if one of them has no meaning today.
    pub partitioning: Option<Arc<[PartitionField]>>,
    /// The file belongs to this partition.
    pub partition: PartitionKey,
    /// This is true if `partition` is a key that a load would give the file today.
    pub is_current: bool,
    /// These are the known bounds of the file's values, for the columns that were asked for.
    pub bounds: Vec<ColumnBounds>,
    /// A file of an Iceberg table was written under the partition spec with this id.
    pub spec_id: i32,
    /// The file has no row of a commit with a greater number. A Hive table does not know, and
    /// gives the greatest.
    pub sequence_number: i64,
    /// This holds the deletes and the constants that a reader of an Iceberg table must apply.
    pub entry: Entry,
    /// A file of a Hive table holds this bucket, if its name tells.
    pub bucket: Option<u32>,
    /// The directories of a Hive table's file give the partition columns these values.
    pub path_values: Vec<Option<String>>,
}

/// Returns the last part of a location.
pub(crate) fn file_name(location: &str) -> &str {
    location.rsplit('/').next().unwrap_or_default()
}

/// Returns a location without its last part.
pub(crate) fn directory_of(location: &str) -> &str {
    location.rsplit_once('/').unwrap_or_default().0
}

/// Returns whether a location lies in a directory. Engines spell one local path in several ways.
pub(crate) fn is_below(location: &str, directory: &str) -> bool {
    if let Some(path) = local_path(location)
        && let Some(directory) = local_path(directory)
    {
        let Ok(rest) = path.strip_prefix(directory) else {
            return false;
        };
        return !rest.iter().any(|part| part == "..");
    }
    let rest = location.strip_prefix(directory.trim_end_matches('/'));
    rest.is_some_and(|rest| rest.starts_with('/'))
}
