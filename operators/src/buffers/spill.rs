//! A scratch file that bytes are added to and read back from.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tideload_base::{Error, ErrorKind, Result};

/// It has no name, so it goes with the process however that ends.
pub(crate) struct SpillFile {
    file: File,
    directory: PathBuf,
    length: AtomicU64,
}

impl SpillFile {
    pub(crate) fn create(directory: &Path) -> Result<Arc<Self>> {
        let file =
            tempfile::tempfile_in(directory).map_err(|error| spill_error(directory, error))?;
        Ok(Arc::new(Self {
            file,
            directory: directory.to_owned(),
            length: AtomicU64::new(0),
        }))
    }

    pub(crate) fn length(&self) -> u64 {
        self.length.load(Ordering::Relaxed)
    }

    /// Returns where the bytes lie.
    pub(crate) fn append(&self, bytes: &[u8]) -> Result<Range<u64>> {
        let start = self.length.fetch_add(bytes.len() as u64, Ordering::Relaxed);
        self.file
            .write_all_at(bytes, start)
            .map_err(|error| spill_error(&self.directory, error))?;
        Ok(start..start + bytes.len() as u64)
    }

    pub(crate) fn read(&self, range: Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        self.file
            .read_exact_at(&mut bytes, range.start)
            .map_err(|error| spill_error(&self.directory, error))?;
        Ok(bytes)
    }
}

fn spill_error(directory: &Path, error: io::Error) -> Error {
    let kind = if error.kind() == io::ErrorKind::StorageFull {
        ErrorKind::Unavailable
    } else {
        ErrorKind::Storage
    };
    Error::new(
        kind,
        format_args!(
            "cannot spill to {}: {error}. Change --spill-dir or --memory",
            directory.display()
        ),
    )
}
