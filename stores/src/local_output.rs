//! Writes local files, and syncs them in groups.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File, OpenOptions};
use std::io::{self, IoSlice, Write};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use tideload_base::{Output, Result, failpoint};

use super::confinement::check_path;
use super::local::{path_of, write_error};

/// With more files than this, one sync of the file system is quicker than one for each file and directory.
const SYNC_EACH_UP_TO: usize = 16;

#[derive(Default)]
pub(super) struct LocalOutput {
    unsynced: HashSet<PathBuf>,
    new_directories: BTreeSet<PathBuf>,
    /// The first unsynced file. Linux reports a failed write-back only to descriptors that were open before it.
    witness: Option<File>,
}

impl LocalOutput {
    fn create(&mut self, path: &Path) -> io::Result<File> {
        let mut tries = 0;
        let file = loop {
            // A load that is cancelled removes its empty directories, perhaps one that we have just found.
            match File::create_new(path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound && tries < 8 => tries += 1,
                created => break created?,
            }
            let missing = path
                .ancestors()
                .skip(1)
                .take_while(|directory| !directory.exists());
            self.new_directories.extend(missing.map(Path::to_owned));
            match fs::create_dir_all(path.parent().unwrap_or(path)) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        };
        self.unsynced.insert(path.to_owned());
        if self.witness.is_none() {
            self.witness = Some(file.try_clone()?);
        }
        Ok(file)
    }

    fn write(&mut self, path: &Path, pieces: &[Bytes]) -> io::Result<()> {
        let mut file = if self.unsynced.contains(path) {
            OpenOptions::new().append(true).open(path)?
        } else {
            self.create(path)?
        };
        let pieces = pieces.iter().filter(|piece| !piece.is_empty());
        let mut slices: Vec<IoSlice> = pieces.map(|piece| IoSlice::new(piece)).collect();
        let (mut rest, mut total) = (&mut slices[..], 0);
        while !rest.is_empty() {
            let written = file.write_vectored(rest)?;
            IoSlice::advance_slices(&mut rest, written);
            total += written;
        }
        if total >= 256 << 10 {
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

    fn sync(&mut self) -> Result<()> {
        let Some((witness, any)) = self.witness.take().zip(self.unsynced.iter().next()) else {
            return Ok(());
        };
        failpoint("sync.before")?;
        let is_many = self.unsynced.len() > SYNC_EACH_UP_TO;
        if !(is_many && sync_file_system(&witness).map_err(|error| write_error(any, error))?) {
            // Another writer may have made a directory and not synced its name yet, so we go up one level more.
            let parents = self
                .unsynced
                .iter()
                .chain(&self.new_directories)
                .flat_map(|path| path.ancestors().skip(1).take(2));
            let directories: BTreeSet<&Path> = parents.collect();
            for path in self
                .unsynced
                .iter()
                .map(PathBuf::as_path)
                .chain(directories)
            {
                match File::open(path) {
                    Err(error)
                        if error.kind() == io::ErrorKind::PermissionDenied && path.is_dir() => {}
                    opened => opened
                        .and_then(|file| file.sync_all())
                        .map_err(|error| write_error(path, error))?,
                }
            }
        }
        failpoint("sync.after")?;
        self.unsynced.clear();
        self.new_directories.clear();
        Ok(())
    }
}

impl Drop for LocalOutput {
    fn drop(&mut self) {
        self.unsynced
            .iter()
            .for_each(|path| _ = fs::remove_file(path));
        self.new_directories
            .iter()
            .rev()
            .for_each(|directory| _ = fs::remove_dir(directory));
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

/// Whether the system can do it.
fn sync_file_system(_file: &File) -> io::Result<bool> {
    #[cfg(target_os = "linux")]
    // SAFETY: the descriptor is open, and the call touches no memory of ours.
    if unsafe { libc::syncfs(std::os::fd::AsRawFd::as_raw_fd(_file)) } != 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(cfg!(target_os = "linux"))
}
