//! Reads one version of a local file, and fails if the file changes meanwhile.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;

use bytes::Bytes;
use tideload_base::{Error, FileVersion, Result, SourceFile};

use super::pinned::Pinned;
use super::piped;
use crate::errors::changed;
use crate::location::path_of;

/// Returns the version of a local file, which is the time of its last change.
pub(super) fn version_of(metadata: &Metadata) -> String {
    format!("{}.{:09}", metadata.mtime(), metadata.mtime_nsec())
}

/// The descriptor that all readers of a file share.
struct OpenFile {
    file: File,
    listed: FileVersion,
}

/// A reader of a local file, with a position of its own.
pub(super) struct LocalFile {
    open: Arc<OpenFile>,
    position: u64,
}

impl LocalFile {
    pub(super) fn open(listed: &FileVersion) -> Result<Self> {
        let opened = if listed.is_piped() {
            piped::open(listed)
        } else {
            Pinned::file(path_of(&listed.location)).and_then(File::open)
        };
        let file = opened.map_err(cannot_open)?;
        let listed = listed.clone();
        let opened = Self {
            open: Arc::new(OpenFile { file, listed }),
            position: 0,
        };
        opened.check_unchanged()?;
        Ok(opened)
    }

    /// This runs after each read, so that no bytes of a newer version are passed on.
    fn check_unchanged(&self) -> Result<()> {
        let listed = &self.open.listed;
        let now = self.open.file.metadata().map_err(Error::source)?;
        let is_same = now.len() == listed.size
            && (listed.version.is_empty()
                || listed.is_piped()
                || version_of(&now) == listed.version);
        if is_same { Ok(()) } else { Err(changed()) }
    }

    fn read_range(&self, range: &Range<u64>) -> Result<Bytes> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        let file = &self.open.file;
        file.read_exact_at(&mut bytes, range.start)
            .map_err(Error::source)?;
        Ok(bytes.into())
    }
}

fn cannot_open(error: io::Error) -> Error {
    let hint = if error.kind() == io::ErrorKind::NotFound {
        ". It was removed, or this host lacks it"
    } else {
        ""
    };
    Error::source(format_args!("cannot open the file: {error}{hint}"))
}

impl Read for LocalFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let file = &self.open.file;
        let count = file
            .read_at(buffer, self.position)
            .map_err(|error| io::Error::other(Error::source(error)))?;
        self.position += count as u64;
        self.check_unchanged().map_err(io::Error::other)?;
        Ok(count)
    }
}

impl SourceFile for LocalFile {
    fn size(&self) -> u64 {
        self.open.listed.size
    }

    fn stream(&self, likely: Range<u64>) -> Result<Box<dyn Read + Send>> {
        Ok(Box::new(Self {
            open: self.open.clone(),
            position: likely.start,
        }))
    }

    fn ranges(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let outcome = ranges.iter().map(|range| self.read_range(range)).collect();
        // If the file has changed, that explains a failed read better than the read's own error.
        self.check_unchanged()?;
        outcome
    }
}
