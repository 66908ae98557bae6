//! Lists local files in the order of their locations, one directory at a time.

use std::borrow::Borrow;
use std::ffi::OsString;
use std::fs::{self, DirEntry, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use tideload_base::paths::Pattern;
use tideload_base::{Error, FileVersion, Result};

use super::file::version_of;
use super::pinned::Pinned;
use crate::confinement::check_path;
use crate::location::{location_of, path_of};

/// An iterator over the files that match a pattern. `P` is the pattern, or a reference to it.
pub(super) struct Walk<P> {
    pattern: P,
    has_started: bool,
    /// The directories from the pattern's base down to the one that is being listed.
    stack: Vec<Directory>,
}

struct Directory {
    path: PathBuf,
    /// The path below the pattern's base.
    relative: String,
    device: u64,
    inode: u64,
    /// The entries that have not been visited yet, in order.
    entries: std::vec::IntoIter<Entry>,
}

struct Entry {
    name: OsString,
    is_directory: bool,
    /// It is neither a directory nor a link.
    is_plain: bool,
}

impl Entry {
    /// Returns the bytes that this entry adds to the locations of its files. A directory `a` sorts
    /// as `a/`, which comes after `a-b` and `a.b`.
    fn sort_key(&self) -> impl Iterator<Item = &u8> {
        let suffix = if self.is_directory { "/" } else { "" };
        self.name.as_bytes().iter().chain(suffix.as_bytes())
    }
}

impl<P: Borrow<Pattern>> Walk<P> {
    pub(super) fn new(pattern: P) -> Self {
        Self {
            pattern,
            has_started: false,
            stack: Vec::new(),
        }
    }

    fn pattern(&self) -> &Pattern {
        self.pattern.borrow()
    }

    fn next_file(&mut self) -> Result<Option<FileVersion>> {
        if !self.has_started {
            self.has_started = true;
            let base = path_of(&self.pattern().base).to_owned();
            check_path(&base)?;
            if let Some(file) = self.visit(&base, "")? {
                return Ok(Some(file));
            }
        }
        while let Some(directory) = self.stack.last_mut() {
            let Some(entry) = directory.entries.next() else {
                self.stack.pop();
                continue;
            };
            let path = directory.path.join(&entry.name);
            let relative = format!("{}/{}", directory.relative, entry.name.display());
            // The check resolves every name of a path, and a plain file is where its directory is.
            if !entry.is_plain {
                check_path(&path)?;
            }
            if let Some(file) = self.visit(&path, &relative)? {
                return Ok(Some(file));
            }
        }
        Ok(None)
    }

    /// Returns the file at `path` if it matches. A directory goes on the stack instead.
    fn visit(&mut self, path: &Path, relative: &str) -> Result<Option<FileVersion>> {
        let metadata = match fs::metadata(path) {
            Ok(metadata) => metadata,
            Err(error) if is_missing(&error) => {
                // A broken link that matches stands for rows that would be missed.
                if path.is_symlink() && self.pattern().admits(relative, false) {
                    return Err(unreadable(path, error));
                }
                return Ok(None);
            }
            Err(error) => return Err(unreadable(path, error)),
        };
        if metadata.is_dir() {
            self.enter(path, relative, &metadata)
                .map_err(|error| unreadable(path, error))?;
            return Ok(None);
        }
        if !self.pattern().admits(relative, false) {
            return Ok(None);
        }
        if !metadata.is_file() {
            return Err(Error::source(format_args!(
                "{} is a pipe or a device. A pipe is read only if it is named without wildcards, and not by the server",
                path.display()
            )));
        }
        Ok(Some(FileVersion {
            location: location_of(path)?,
            size: metadata.len(),
            version: version_of(&metadata),
        }))
    }

    /// Reads and sorts the names in a directory that may lead to a match.
    fn enter(&mut self, path: &Path, relative: &str, metadata: &Metadata) -> io::Result<()> {
        let device = metadata.dev();
        let inode = metadata.ino();
        // A link back to a directory above would lead round in a circle.
        for above in &self.stack {
            if above.device == device && above.inode == inode {
                return Ok(());
            }
        }
        let mut entries = Vec::new();
        let pinned = Pinned::file(path)?;
        for entry in fs::read_dir(&pinned)? {
            let entry = entry?;
            let name = entry.file_name();
            let below = format!("{relative}/{}", name.display());
            if self.pattern().admits(&below, true) {
                let is_directory = leads_to_directory(&entry);
                let is_plain = entry.file_type().is_ok_and(|kind| kind.is_file());
                entries.push(Entry {
                    name,
                    is_directory,
                    is_plain,
                });
            }
        }
        entries.sort_unstable_by(|one, other| one.sort_key().cmp(other.sort_key()));
        self.stack.push(Directory {
            path: path.to_owned(),
            relative: relative.to_owned(),
            device,
            inode,
            entries: entries.into_iter(),
        });
        Ok(())
    }
}

impl<P: Borrow<Pattern>> Iterator for Walk<P> {
    type Item = Result<FileVersion>;

    fn next(&mut self) -> Option<Self::Item> {
        let next = self.next_file();
        if next.is_err() {
            self.stack.clear();
        }
        next.transpose()
    }
}

/// Most file systems give an entry's type with its name, so only a link costs a system call.
fn leads_to_directory(entry: &DirEntry) -> bool {
    match entry.file_type() {
        Ok(file_type) if !file_type.is_symlink() => file_type.is_dir(),
        _ => entry.path().is_dir(),
    }
}

fn is_missing(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
    )
}

fn unreadable(path: &Path, error: io::Error) -> Error {
    Error::source(format_args!("cannot read {}: {error}", path.display()))
}
