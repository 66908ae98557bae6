//! Moves local files durably, without replacing a file that someone else made.

use std::collections::BTreeSet;
use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use tideload_base::Result;

use super::file::version_of;
use super::pinned::{Pinned, create_directories};
use crate::confinement::check_path;
use crate::errors::write_error;
use crate::location::path_of;
use crate::store::Move;

/// How often a move makes its target's directory again after someone has removed it.
const MAX_RETRIES: usize = 8;

/// Makes the moves and syncs their directories. Returns the moves whose target's name was taken.
pub(super) fn move_files(moves: &[Move]) -> Result<Vec<Move>> {
    let mut blocked = Vec::new();
    let mut directories = BTreeSet::new();
    for step in moves {
        let from = path_of(&step.from);
        let to = path_of(&step.to);
        check_path(to)?;
        // Both paths are below the table's directory, so no directory above that can be new.
        for above in to.ancestors().skip(1) {
            if from.starts_with(above) {
                break;
            }
            directories.insert(above);
        }
        directories.extend(from.ancestors().skip(1).take(2));
        let is_moved = move_file(step).map_err(|error| write_error(to, error))?;
        if !is_moved {
            blocked.push(step.clone());
        }
    }
    for directory in directories {
        if directory.exists() {
            File::open(directory)
                .and_then(|open| open.sync_all())
                .map_err(|error| write_error(directory, error))?;
        }
    }
    Ok(blocked)
}

/// Moves one file. Returns false if someone else's file has the name.
fn move_file(step: &Move) -> io::Result<bool> {
    let from = path_of(&step.from);
    let to = path_of(&step.to);
    let source = match fs::metadata(from) {
        Ok(source) => source,
        Err(error) if error.kind() == io::ErrorKind::NotFound && to.exists() => return Ok(true),
        Err(error) => return Err(error),
    };
    if let Ok(target) = fs::metadata(to) {
        let is_linked_already = target.dev() == source.dev() && target.ino() == source.ino();
        if is_linked_already {
            fs::remove_file(Pinned::name(from)?)?;
            return Ok(true);
        }
        if step.replaces.admits(&version_of(&target)) {
            fs::rename(Pinned::name(from)?, Pinned::name(to)?)?;
            return Ok(true);
        }
    }
    let directory = to.parent().unwrap_or(to);
    let mut retries = 0;
    loop {
        let outcome = create_directories(directory).and_then(|()| rename_to_free_name(from, to));
        let Err(error) = outcome else {
            return Ok(true);
        };
        match error.kind() {
            io::ErrorKind::AlreadyExists if to.symlink_metadata().is_ok() => return Ok(false),
            // Whoever deletes a dropped table's files removes empty directories, perhaps this one.
            io::ErrorKind::NotFound if retries < MAX_RETRIES => retries += 1,
            _ => return Err(error),
        }
    }
}

/// Renames a file, or fails with `AlreadyExists` if the name is taken.
fn rename_to_free_name(from: &Path, to: &Path) -> io::Result<()> {
    let from = Pinned::name(from)?;
    let to = Pinned::name(to)?;
    let source = CString::new(from.as_ref().as_os_str().as_bytes())?;
    let target = CString::new(to.as_ref().as_os_str().as_bytes())?;
    // SAFETY: both pointers are to strings that end in a zero byte and outlive the call.
    let status = unsafe {
        libc::renameat2(
            libc::AT_FDCWD,
            source.as_ptr(),
            libc::AT_FDCWD,
            target.as_ptr(),
            libc::RENAME_NOREPLACE,
        )
    };
    if status == 0 {
        return Ok(());
    }
    let error = io::Error::last_os_error();
    if !matches!(error.raw_os_error(), Some(libc::EINVAL | libc::ENOSYS)) {
        return Err(error);
    }
    // Network file systems lack that call, but a link cannot replace a file either.
    fs::hard_link(&from, &to)?;
    fs::remove_file(from)
}
