//! The traits through which bytes come in and go out. Stores implement them and formats use them,
//! so neither knows the other.

use std::io::{self, Read};
use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// Identifies a file as it was when it was listed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileVersion {
    /// The path or URL of the file.
    pub location: String,
    /// The length of the file in bytes.
    pub size: u64,
    /// The store's mark of this content. It is empty for a table's file, which never changes.
    pub version: String,
}

impl FileVersion {
    /// The version of what was read from a pipe starts with this.
    pub const PIPED: &str = "piped:";

    /// Returns whether the content came through a pipe, so that only one process has it.
    pub fn is_piped(&self) -> bool {
        self.version.starts_with(Self::PIPED)
    }

    /// Returns the name that messages use: the location without any `file://`.
    pub fn name(&self) -> &str {
        self.location
            .strip_prefix("file://")
            .unwrap_or(&self.location)
    }
}

/// Reads one version of a file. An implementation fails if the file is no longer that version.
pub trait SourceFile: Send + Sync {
    /// Returns the length of the file in bytes.
    fn size(&self) -> u64;

    /// Reads from the start of `likely` to the end of the file. The caller expects to stop near the
    /// end of `likely`, so a remote store fetches that much ahead of it.
    fn stream(&self, likely: Range<u64>) -> Result<Box<dyn Read + Send>>;

    /// Reads ranges that lie within the file, concurrently where that is faster.
    fn ranges(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>>;
}

/// Lets bytes in memory be read as a file.
impl SourceFile for Bytes {
    fn size(&self) -> u64 {
        self.len() as u64
    }

    fn stream(&self, likely: Range<u64>) -> Result<Box<dyn Read + Send>> {
        let start = self.len().min(likely.start as usize);
        Ok(Box::new(io::Cursor::new(self.slice(start..))))
    }

    fn ranges(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let mut pieces = Vec::with_capacity(ranges.len());
        for range in ranges {
            pieces.push(self.slice(range.start as usize..range.end as usize));
        }
        Ok(pieces)
    }
}

/// Room in a file that its owner has set aside for another worker's bytes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Slot {
    /// The location of the file.
    pub location: String,
    /// Where the bytes go.
    pub offset: u64,
    /// The length of the file with the slot. There may be padding before and after the bytes.
    pub end: u64,
    /// The id of the file's multipart upload, in a store that has those.
    pub upload: String,
    /// The slot's place among the parts of that upload.
    pub part: usize,
    /// The owner's bytes that were too few for a part. They go just before `offset`.
    pub prefix: Bytes,
}

/// Says that a slot has been filled, durably.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Receipt {
    /// The location of the file.
    pub location: String,
    /// The slot's place among the parts of the file.
    pub part: usize,
    /// The store's name for the part, if it gives one.
    pub tag: String,
}

fn cannot_compose(location: &str) -> Error {
    Error::statement(format_args!(
        "exchange = compose cannot write {location}: its store takes one writer for each file"
    ))
}

/// The destination of one writer's files. Dropping it deletes the files that were not synced.
pub trait Output: Send {
    /// Adds pieces to a file, which the first call creates. No descriptor stays open between calls.
    fn append(&mut self, location: &str, pieces: Vec<Bytes>, is_last: bool) -> Result<()>;

    /// Says that files may get slots. Call it before the first piece, if at all.
    fn allow_slots(&mut self) {}

    /// Returns the least number of bytes that a slot may have.
    fn least_slot_bytes(&self) -> u64 {
        0
    }

    /// Sets aside room for `length` bytes at the end of a file that has had its first piece.
    fn reserve(&mut self, location: &str, _length: u64) -> Result<Slot> {
        Err(cannot_compose(location))
    }

    /// Writes pieces into a slot of any worker's file. The file stays its owner's to delete.
    fn fill(&mut self, slot: Slot, _pieces: Vec<Bytes>) -> Result<Receipt> {
        Err(cannot_compose(&slot.location))
    }

    /// Takes note that a slot which was reserved here has been filled.
    fn acknowledge(&mut self, _receipt: Receipt) {}

    /// Makes the files durable. Each of them must have had its last piece, and all its receipts.
    fn sync(&mut self) -> Result<()>;
}
