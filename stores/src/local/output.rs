//! Writes local files, and syncs them in groups.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File, OpenOptions};
use std::io::{self, IoSlice, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use tideload_base::{Output, Receipt, Result, Slot, failpoint};

use super::pinned::{Pinned, create_directories};
use crate::confinement::check_path;
use crate::errors::write_error;
use crate::location::path_of;

/// With more files than this, one sync of the file system is quicker than one for each file and
/// directory.
const SYNC_EACH_UP_TO: usize = 16;

/// A write of at least this size is sent on to the disk at once.
const WRITE_BACK_BYTES: usize = 256 << 10;

/// A slot starts and ends on a page, so that no two hosts of a network file system write one page.
const SLOT_ALIGNMENT: u64 = 4096;

/// How often a file's directory is made before its creation is given up.
const MAX_RETRIES: usize = 8;

/// A writer of local files. Dropping it deletes those that were not synced.
#[derive(Default)]
pub(super) struct LocalOutput {
    unsynced: HashSet<PathBuf>,
    new_directories: BTreeSet<PathBuf>,
    /// The first unsynced file stays open, because Linux reports a failed write-back only to
    /// descriptors that were open before it.
    first_file: Option<File>,
}

impl LocalOutput {
    fn create(&mut self, path: &Path) -> io::Result<File> {
        let mut retries = 0;
        let file = loop {
            match Pinned::name(path).and_then(File::create_new) {
                Ok(file) => break file,
                // A cancelled load removes its empty directories, so ours may vanish again.
                Err(error) if error.kind() == io::ErrorKind::NotFound && retries < MAX_RETRIES => {
                    retries += 1;
                    self.create_parents(path)?;
                }
                Err(error) => return Err(error),
            }
        };
        self.unsynced.insert(path.to_owned());
        if self.first_file.is_none() {
            self.first_file = Some(file.try_clone()?);
        }
        Ok(file)
    }

    fn create_parents(&mut self, path: &Path) -> io::Result<()> {
        for directory in path.ancestors().skip(1) {
            if directory.exists() {
                break;
            }
            self.new_directories.insert(directory.to_owned());
        }
        match create_directories(path.parent().unwrap_or(path)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Ok(()),
        }
    }

    /// Syncs each unsynced file, and then the directories that name it.
    fn sync_each(&self) -> Result<()> {
        let mut directories = BTreeSet::new();
        for path in self.unsynced.iter().chain(&self.new_directories) {
            // Another writer may have made the parent and not yet synced its name, so the
            // grandparent is synced too.
            directories.extend(path.ancestors().skip(1).take(2));
        }
        for path in &self.unsynced {
            sync_path(path).map_err(|error| write_error(path, error))?;
        }
        for path in directories {
            sync_path(path).map_err(|error| write_error(path, error))?;
        }
        Ok(())
    }

    fn write(&mut self, path: &Path, pieces: &[Bytes]) -> io::Result<()> {
        let mut file = if self.unsynced.contains(path) {
            OpenOptions::new().append(true).open(Pinned::file(path)?)?
        } else {
            self.create(path)?
        };
        let pieces = pieces.iter().filter(|piece| !piece.is_empty());
        let mut slices: Vec<IoSlice> = pieces.map(|piece| IoSlice::new(piece)).collect();
        let mut rest = &mut slices[..];
        let mut total = 0;
        while !rest.is_empty() {
            let written = file.write_vectored(rest)?;
            IoSlice::advance_slices(&mut rest, written);
            total += written;
        }
        if total >= WRITE_BACK_BYTES {
            start_write_back(&file);
        }
        Ok(())
    }
}

impl Output for LocalOutput {
    fn append(&mut self, location: &str, pieces: Vec<Bytes>, _is_last: bool) -> Result<()> {
        let path = path_of(location);
        check_path(path)?;
        self.write(path, &pieces)
            .map_err(|error| write_error(path, error))
    }

    fn reserve(&mut self, location: &str, length: u64) -> Result<Slot> {
        let path = path_of(location);
        reserve(location, length).map_err(|error| write_error(path, error))
    }

    fn fill(&mut self, slot: Slot, pieces: Vec<Bytes>) -> Result<Receipt> {
        let path = path_of(&slot.location);
        check_path(path)?;
        fill(path, slot.offset, &pieces).map_err(|error| write_error(path, error))?;
        Ok(Receipt {
            location: slot.location,
            part: slot.part,
            tag: String::new(),
        })
    }

    fn sync(&mut self) -> Result<()> {
        let Some(first_file) = self.first_file.take() else {
            return Ok(());
        };
        let Some(any_path) = self.unsynced.iter().next() else {
            return Ok(());
        };
        failpoint("sync.before")?;
        let mut is_synced = false;
        if self.unsynced.len() > SYNC_EACH_UP_TO {
            is_synced =
                sync_file_system(&first_file).map_err(|error| write_error(any_path, error))?;
        }
        if !is_synced {
            self.sync_each()?;
        }
        failpoint("sync.after")?;
        self.unsynced.clear();
        self.new_directories.clear();
        Ok(())
    }
}

impl Drop for LocalOutput {
    fn drop(&mut self) {
        for path in &self.unsynced {
            if let Err(error) = Pinned::name(path).and_then(fs::remove_file) {
                tracing::debug!("cannot remove {}: {error}", path.display());
            }
        }
        // In reverse order, a directory comes before its parent.
        for directory in self.new_directories.iter().rev() {
            if let Err(error) = Pinned::name(directory).and_then(fs::remove_dir) {
                tracing::debug!("cannot remove {}: {error}", directory.display());
            }
        }
    }
}

fn reserve(location: &str, length: u64) -> io::Result<Slot> {
    let file = OpenOptions::new()
        .write(true)
        .open(Pinned::file(path_of(location))?)?;
    let offset = file.metadata()?.len().next_multiple_of(SLOT_ALIGNMENT);
    let end = (offset + length).next_multiple_of(SLOT_ALIGNMENT);
    file.set_len(end)?;
    Ok(Slot {
        location: location.to_owned(),
        offset,
        end,
        ..Slot::default()
    })
}

/// The owner may be on another host, where its own sync would not reach these bytes.
fn fill(path: &Path, offset: u64, pieces: &[Bytes]) -> io::Result<()> {
    let mut file = OpenOptions::new().write(true).open(Pinned::file(path)?)?;
    file.seek(SeekFrom::Start(offset))?;
    for piece in pieces {
        file.write_all(piece)?;
    }
    file.sync_data()
}

/// Syncs a file or a directory. A directory that we may not read is passed over.
fn sync_path(path: &Path) -> io::Result<()> {
    match File::open(path) {
        Ok(file) => file.sync_all(),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied && path.is_dir() => Ok(()),
        Err(error) => Err(error),
    }
}

/// Lets the disk work while the load goes on, so that the sync at its end has little left to do.
fn start_write_back(_file: &File) {
    #[cfg(target_os = "linux")]
    // SAFETY: the descriptor is open, and the call touches no memory of ours.
    unsafe {
        libc::sync_file_range(
            std::os::fd::AsRawFd::as_raw_fd(_file),
            0,
            0,
            libc::SYNC_FILE_RANGE_WRITE,
        );
    }
}

/// Syncs the whole file system that holds a file. Returns false on a system that cannot.
fn sync_file_system(_file: &File) -> io::Result<bool> {
    #[cfg(target_os = "linux")]
    // SAFETY: the descriptor is open, and the call touches no memory of ours.
    if unsafe { libc::syncfs(std::os::fd::AsRawFd::as_raw_fd(_file)) } != 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(cfg!(target_os = "linux"))
}
