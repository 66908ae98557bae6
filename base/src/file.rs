//! How bytes come in and go out. Stores implement these traits and formats use them, so neither knows the other.

use std::io::{self, Read};
use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::Result;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileVersion {
    pub location: String,
    pub size: u64,
    /// The store's mark of this content; empty for a table's file, which never changes.
    pub version: String,
}

impl FileVersion {
    /// What messages call it.
    pub fn name(&self) -> &str {
        self.location
            .strip_prefix("file://")
            .unwrap_or(&self.location)
    }
}

/// One version of a file. An implementation fails if the file is no longer that version.
pub trait SourceFile: Send + Sync {
    fn size(&self) -> u64;

    /// Reads from the start of `likely` to the end of the file. The caller expects to stop near the end of
    /// `likely`, so a remote store fetches that much ahead of it.
    fn stream(&self, likely: Range<u64>) -> Result<Box<dyn Read + Send>>;

    /// Reads ranges that lie within the file, at once where that is faster.
    fn ranges(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>>;
}

/// A file in memory.
impl SourceFile for Bytes {
    fn size(&self) -> u64 {
        self.len() as u64
    }

    fn stream(&self, likely: Range<u64>) -> Result<Box<dyn Read + Send>> {
        Ok(Box::new(io::Cursor::new(
            self.slice(self.len().min(likely.start as usize)..),
        )))
    }

    fn ranges(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        Ok(ranges
            .iter()
            .map(|range| self.slice(range.start as usize..range.end as usize))
            .collect())
    }
}

/// Where one writer's files go. Dropping it deletes the files that were not synced.
pub trait Output: Send {
    /// Adds to a file, which its first piece creates. No descriptor stays open between calls.
    fn append(&mut self, location: &str, pieces: Vec<Bytes>, is_last: bool) -> Result<()>;

    /// Makes the files durable. Each has had its last piece.
    fn sync(&mut self) -> Result<()>;
}
