//! The trait that every store implements, and the types in its methods.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use tideload_base::paths::Pattern;
use tideload_base::{FileVersion, Output, Result, SourceFile};

/// Files in ascending byte order of their locations, each once. An error is the last item.
///
/// Taking an item may block on a disk or on the network.
pub type FileStream = Box<dyn Iterator<Item = Result<FileVersion>> + Send>;

/// Which file a move may find at its target, and replace.
#[derive(Clone, Debug, PartialEq)]
pub enum Replaces {
    /// The target's name must be free.
    Nothing,
    /// The move may replace only this version of the target.
    Version(String),
    /// The move may replace whatever file it finds.
    Anything,
}

impl Replaces {
    /// Returns whether a target that has this version may be replaced.
    pub fn admits(&self, version: &str) -> bool {
        match self {
            Self::Nothing => false,
            Self::Version(listed) => listed == version,
            Self::Anything => true,
        }
    }
}

/// A request to give a file another location in the same store.
#[derive(Clone, Debug)]
pub struct Move {
    /// The location that the file has before the move.
    pub from: String,
    /// The location that the file has after the move.
    pub to: String,
    /// Which file at `to` the move may replace.
    pub replaces: Replaces,
}

/// A place that holds files, such as the local disks, a bucket or an HDFS cluster.
pub trait Store: Send + Sync {
    /// Returns all files that match a pattern, in any order. A base that does not exist has none.
    fn list(&self, pattern: &Pattern) -> Result<Vec<FileVersion>>;

    /// Yields the files of [`Store::list`] in ascending order of their locations.
    ///
    /// The default lists everything at once. A store that may hold many files lists them as they
    /// are asked for.
    fn walk(&self, pattern: Pattern) -> FileStream {
        match self.list(&pattern) {
            Ok(mut files) => {
                files.sort_by(|one, other| one.location.cmp(&other.location));
                Box::new(files.into_iter().map(Ok))
            }
            Err(error) => Box::new(std::iter::once(Err(error))),
        }
    }

    /// Opens one version of a file. A remote store starts to fetch the range `ahead` at once.
    fn open(&self, file: &FileVersion, ahead: Range<u64>) -> Result<Arc<dyn SourceFile>>;

    /// Reads a whole file into memory.
    fn read(&self, location: &str) -> Result<Bytes>;

    /// Returns a writer of new files. A remote store keeps unfinished files under `scratch`.
    fn output(&self, scratch: &Path) -> Box<dyn Output>;

    /// Moves each file to its target, durably. A file that is gone, and whose target is there,
    /// counts as moved.
    ///
    /// Returns the moves that it did not make because someone else's file has the name.
    fn rename(&self, moves: &[Move]) -> Result<Vec<Move>>;

    /// Deletes files, and the directories below `root` that this leaves empty. A missing file is
    /// no error.
    fn delete(&self, locations: &[String], root: &str) -> Result<()>;

    /// Gives up the unfinished uploads that killed processes have left, at the locations that
    /// `is_abandoned` chooses. Most stores have none, or drop them by themselves.
    fn abort_uploads(&self, _is_abandoned: &dyn Fn(&str) -> bool) -> Result<()> {
        Ok(())
    }
}
