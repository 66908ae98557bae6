//! The local file system.

use std::collections::BTreeSet;
use std::ffi::CString;
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use tideload_base::paths::Pattern;
use tideload_base::{Error, ErrorKind, FileVersion, Output, Result, SourceFile};

use super::local_output::LocalOutput;
use super::{Move, Store, changed, check_path, is_remote};

pub(super) struct Local;

pub(super) fn path_of(location: &str) -> &Path {
    // Java writes `file:/path`.
    let path = location.strip_prefix("file://").or(location
        .strip_prefix("file:")
        .filter(|path| path.starts_with('/')));
    Path::new(path.unwrap_or(location))
}

/// `None` for a location in a remote store.
pub fn local_path(location: &str) -> Option<&Path> {
    if is_remote(location) {
        None
    } else {
        Some(path_of(location))
    }
}

pub(super) fn location_of(path: &Path) -> Result<String> {
    let text = path
        .to_str()
        .ok_or_else(|| Error::source(format_args!("the name {} is not UTF-8", path.display())))?;
    Ok(format!("file://{text}"))
}

pub fn write_error(path: &Path, error: io::Error) -> Error {
    let path = path.display();
    match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Error::new(
            ErrorKind::Unavailable,
            format_args!("cannot write {path}: the disk is full ({error})"),
        ),
        _ => Error::new(
            ErrorKind::Storage,
            format_args!("cannot write {path}: {error}"),
        ),
    }
}

/// Fails with `AlreadyExists` if the name is taken.
fn rename_to_free_name(from: &Path, to: &Path) -> io::Result<()> {
    let source = CString::new(from.as_os_str().as_bytes())?;
    let target = CString::new(to.as_os_str().as_bytes())?;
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
    fs::hard_link(from, to)?;
    fs::remove_file(from)
}

/// Returns false if someone else's file has the name.
fn move_file(step: &Move) -> io::Result<bool> {
    let from = path_of(&step.from);
    let to = path_of(&step.to);
    let source = match fs::metadata(from) {
        Err(error) if error.kind() == io::ErrorKind::NotFound && to.exists() => return Ok(true),
        source => source?,
    };
    if let Ok(target) = fs::metadata(to) {
        let is_linked_already = target.dev() == source.dev() && target.ino() == source.ino();
        if is_linked_already {
            return fs::remove_file(from).map(|()| true);
        }
        if step.replaces.admits(&version_of(&target)) {
            return fs::rename(from, to).map(|()| true);
        }
    }
    let mut tries = 0;
    loop {
        match fs::create_dir_all(to.parent().unwrap_or(to))
            .and_then(|()| rename_to_free_name(from, to))
        {
            Ok(()) => return Ok(true),
            Err(error)
                if error.kind() == io::ErrorKind::AlreadyExists
                    && to.symlink_metadata().is_ok() =>
            {
                return Ok(false);
            }
            // Whoever deletes a dropped table's files removes empty directories, perhaps the one just made.
            Err(error) if error.kind() == io::ErrorKind::NotFound && tries < 8 => tries += 1,
            Err(error) => return Err(error),
        }
    }
}

fn version_of(metadata: &Metadata) -> String {
    format!("{}.{:09}", metadata.mtime(), metadata.mtime_nsec())
}

/// `above` has the directories on the way here, so that a link back to one of them is not followed.
fn walk(
    path: &Path,
    relative: &str,
    pattern: &Pattern,
    above: &mut Vec<(u64, u64)>,
    files: &mut Vec<FileVersion>,
) -> Result<()> {
    let unreadable = |error| Error::source(format_args!("cannot read {}: {error}", path.display()));
    check_path(path)?;
    let metadata = match fs::metadata(path) {
        Err(error)
            if matches!(
                error.kind(),
                io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
            ) =>
        {
            // A broken link that matches stands for rows that would be missed.
            return if path.is_symlink() && pattern.admits(relative, false) {
                Err(unreadable(error))
            } else {
                Ok(())
            };
        }
        metadata => metadata.map_err(unreadable)?,
    };
    if !metadata.is_dir() {
        if pattern.admits(relative, false) {
            if !metadata.is_file() {
                return Err(Error::source(format_args!(
                    "{} is a pipe or a device: save it as a file",
                    path.display()
                )));
            }
            files.push(FileVersion {
                location: location_of(path)?,
                size: metadata.len(),
                version: version_of(&metadata),
            });
        }
    } else if !above.contains(&(metadata.dev(), metadata.ino())) {
        above.push((metadata.dev(), metadata.ino()));
        for entry in fs::read_dir(path).map_err(unreadable)? {
            let entry = entry.map_err(unreadable)?;
            let relative = format!("{relative}/{}", entry.file_name().display());
            if pattern.admits(&relative, true) {
                walk(&entry.path(), &relative, pattern, above, files)?;
            }
        }
        above.pop();
    }
    Ok(())
}

impl Store for Local {
    fn list(&self, pattern: &Pattern) -> Result<Vec<FileVersion>> {
        let mut files = Vec::new();
        walk(
            path_of(&pattern.base),
            "",
            pattern,
            &mut Vec::new(),
            &mut files,
        )?;
        Ok(files)
    }

    fn open(&self, file: &FileVersion, _ahead: Range<u64>) -> Result<Arc<dyn SourceFile>> {
        check_path(path_of(&file.location))?;
        let opened = File::open(path_of(&file.location)).map_err(|error| {
            let hint = if error.kind() == io::ErrorKind::NotFound {
                ". It was removed, or this host lacks it"
            } else {
                ""
            };
            Error::source(format_args!("cannot open the file: {error}{hint}"))
        })?;
        let opened = LocalFile {
            file: Arc::new((opened, file.clone())),
            position: 0,
        };
        opened.check()?;
        Ok(Arc::new(opened))
    }

    fn read(&self, location: &str) -> Result<Bytes> {
        let unreadable = |error| {
            Error::new(
                ErrorKind::Storage,
                format_args!("cannot read {location}: {error}"),
            )
        };
        check_path(path_of(location))?;
        fs::read(path_of(location))
            .map(Bytes::from)
            .map_err(unreadable)
    }

    fn output(&self, _scratch: &Path) -> Box<dyn Output> {
        Box::new(LocalOutput::default())
    }

    fn rename(&self, moves: &[Move]) -> Result<Vec<Move>> {
        let mut blocked = Vec::new();
        let mut directories = BTreeSet::new();
        for step in moves {
            let from = path_of(&step.from);
            let to = path_of(&step.to);
            check_path(to)?;
            // Both are below the table's directory.
            directories.extend(
                to.ancestors()
                    .skip(1)
                    .take_while(|above| !from.starts_with(above)),
            );
            directories.extend(from.ancestors().skip(1).take(2));
            if !move_file(step).map_err(|error| write_error(to, error))? {
                blocked.push(step.clone());
            }
        }
        for directory in directories
            .into_iter()
            .filter(|directory| directory.exists())
        {
            File::open(directory)
                .and_then(|open| open.sync_all())
                .map_err(|error| write_error(directory, error))?;
        }
        Ok(blocked)
    }

    fn delete(&self, locations: &[String], root: &str) -> Result<()> {
        for path in locations.iter().map(|location| path_of(location)) {
            check_path(path)?;
            match fs::remove_file(path) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    return Err(write_error(path, error));
                }
                _ => {}
            }
            let mut parents = path
                .ancestors()
                .skip(1)
                .take_while(|parent| parent.starts_with(path_of(root)));
            _ = parents.try_for_each(fs::remove_dir);
        }
        Ok(())
    }
}

#[derive(Clone)]
struct LocalFile {
    file: Arc<(File, FileVersion)>,
    position: u64,
}

impl LocalFile {
    /// Called after each read, so that no bytes of a newer version are passed on.
    fn check(&self) -> Result<()> {
        let (file, listed) = &*self.file;
        let now = file.metadata().map_err(Error::source)?;
        let is_same = now.len() == listed.size
            && (listed.version.is_empty() || version_of(&now) == listed.version);
        if is_same { Ok(()) } else { Err(changed()) }
    }
}

impl Read for LocalFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self
            .file
            .0
            .read_at(buffer, self.position)
            .map_err(Error::source)
            .map_err(io::Error::other)?;
        self.position += count as u64;
        self.check().map(|()| count).map_err(io::Error::other)
    }
}

impl SourceFile for LocalFile {
    fn size(&self) -> u64 {
        self.file.1.size
    }

    fn stream(&self, likely: Range<u64>) -> Result<Box<dyn Read + Send>> {
        Ok(Box::new(Self {
            position: likely.start,
            ..self.clone()
        }))
    }

    fn ranges(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let read = |range: &Range<u64>| {
            let mut bytes = vec![0; (range.end - range.start) as usize];
            self.file
                .0
                .read_exact_at(&mut bytes, range.start)
                .map(|()| bytes.into())
                .map_err(Error::source)
        };
        let bytes = ranges.iter().map(read).collect();
        self.check().and(bytes)
    }
}
