//! Room that a warehouse keeps on its disk. A statement that deletes must first write to the
//! catalog, so without this room a full disk could not be emptied.
//!
//! Failing to keep the reserve is never an error: the warehouse works without it for as long as the
//! disk has room.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use super::disk::Disk;

const MOST_BYTES: u64 = 4 << 20;
/// This much is enough for SQLite to open its log and its shared memory.
const STEP_BYTES: u64 = 128 << 10;

/// A file that takes up room, and is shrunk when a deletion needs that room.
pub(crate) struct Reserve {
    directory: PathBuf,
    file: PathBuf,
    has_lent: AtomicBool,
}

impl Reserve {
    pub(crate) fn of(directory: &Path) -> Self {
        Self {
            directory: directory.to_owned(),
            file: directory.join(".reserve"),
            has_lent: AtomicBool::new(false),
        }
    }

    /// Returns the room that the file takes. A copy may have made it sparse, so its length does not
    /// tell.
    fn held_bytes(&self) -> u64 {
        fs::metadata(&self.file).map_or(0, |file| file.len().min(file.blocks() * 512))
    }

    /// Grows the reserve to its full size, or as far as it can while `spared` bytes stay free.
    fn grow(&self, spared: u64) {
        let Some(disk) = Disk::holding(&self.directory) else {
            return;
        };
        let held = self.held_bytes();
        let wanted = MOST_BYTES
            .min(disk.total_bytes / 16)
            .min(held + disk.free_bytes.saturating_sub(spared));
        if wanted > held
            && let Ok(file) = File::options().append(true).create(true).open(&self.file)
        {
            // SAFETY: the descriptor is open, and the call touches no memory of ours.
            unsafe { libc::fallocate(file.as_raw_fd(), 0, 0, wanted as libc::off_t) };
        }
    }

    /// Grows the reserve, but leaves the room that another process may have taken from it for its
    /// own deletion.
    pub(crate) fn top_up(&self) {
        let total_bytes = Disk::holding(&self.directory).map_or(0, |disk| disk.total_bytes);
        self.grow(MOST_BYTES.min(total_bytes / 16));
    }

    /// Frees up to so many bytes. Returns whether there were any to free.
    fn lend(&self, bytes: u64) -> bool {
        let held = self.held_bytes();
        if held == 0 {
            return false;
        }
        let Ok(file) = File::options().write(true).open(&self.file) else {
            return false;
        };
        if file.set_len(held.saturating_sub(bytes)).is_err() {
            return false;
        }
        self.has_lent.store(true, Ordering::Relaxed);
        true
    }

    /// Frees enough to open the catalog. Returns whether there was any to free.
    pub(crate) fn lend_a_little(&self) -> bool {
        self.lend(STEP_BYTES)
    }

    /// Frees all of it, if the disk has less room than the reserve holds.
    pub(crate) fn lend_if_needed(&self) {
        if Disk::holding(&self.directory).is_some_and(|disk| disk.free_bytes < self.held_bytes()) {
            self.lend(MOST_BYTES);
        }
    }
}

impl Drop for Reserve {
    fn drop(&mut self) {
        if *self.has_lent.get_mut() {
            self.grow(0);
        }
    }
}
