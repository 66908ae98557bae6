//! The store of the local file system.

mod file;
mod output;
mod pinned;
pub(crate) mod piped;
mod rename;
mod walk;

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use bytes::Bytes;
use tideload_base::paths::Pattern;
use tideload_base::{Error, ErrorKind, FileVersion, Output, Result, SourceFile};

use self::file::LocalFile;
use self::output::LocalOutput;
use self::pinned::Pinned;
use self::walk::Walk;
use crate::confinement::check_path;
use crate::errors::write_error;
use crate::location::path_of;
use crate::store::{FileStream, Move, Store};

/// The local file system.
pub(crate) struct Local;

impl Store for Local {
    fn list(&self, pattern: &Pattern) -> Result<Vec<FileVersion>> {
        Walk::new(pattern).collect()
    }

    fn walk(&self, pattern: Pattern) -> FileStream {
        Box::new(Walk::new(pattern))
    }

    fn open(&self, file: &FileVersion, _ahead: Range<u64>) -> Result<Arc<dyn SourceFile>> {
        if !file.is_piped() {
            check_path(path_of(&file.location))?;
        }
        Ok(Arc::new(LocalFile::open(file)?))
    }

    fn read(&self, location: &str) -> Result<Bytes> {
        let path = path_of(location);
        check_path(path)?;
        match Pinned::file(path).and_then(fs::read) {
            Ok(bytes) => Ok(Bytes::from(bytes)),
            Err(error) => Err(Error::new(
                ErrorKind::Storage,
                format_args!("cannot read {location}: {error}"),
            )),
        }
    }

    fn output(&self, _scratch: &Path) -> Box<dyn Output> {
        Box::new(LocalOutput::default())
    }

    fn rename(&self, moves: &[Move]) -> Result<Vec<Move>> {
        rename::move_files(moves)
    }

    fn delete(&self, locations: &[String], root: &str) -> Result<()> {
        for location in locations {
            let path = path_of(location);
            check_path(path)?;
            if let Err(error) = Pinned::name(path).and_then(fs::remove_file)
                && error.kind() != io::ErrorKind::NotFound
            {
                return Err(write_error(path, error));
            }
            remove_empty_parents(path, path_of(root));
        }
        Ok(())
    }
}

/// Removes the directories above `path`, up to and including `root`, for as long as they are empty.
fn remove_empty_parents(path: &Path, root: &Path) {
    for parent in path.ancestors().skip(1) {
        if !parent.starts_with(root) {
            return;
        }
        if let Err(error) = Pinned::name(parent).and_then(fs::remove_dir) {
            if error.kind() != io::ErrorKind::DirectoryNotEmpty {
                tracing::debug!("cannot remove {}: {error}", parent.display());
            }
            return;
        }
    }
}
