//! Maps the locations in a warehouse's old directory to those in its new one.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::path::{Path, PathBuf};

use tideload_base::Result;
use tideload_stores::{local_path, write_error};

use super::file_name;

/// This stands before the digits that a rewritten file adds to its name.
const TAG: &str = "-at";
const TAG_DIGITS: usize = 16;

/// What becomes of the tables of a copied warehouse whose files lie outside it.
#[derive(Clone, Copy, PartialEq)]
pub enum OutsideTables {
    /// The tables stay the original's, and the copy can only read them.
    Borrow,
    /// The tables become the copy's own, since the original is no longer used.
    Own,
}

/// The old and the new directory of a warehouse.
pub(crate) struct Relocation {
    pub from: PathBuf,
    /// This path has no links in it.
    pub to: PathBuf,
}

/// Whether a link to a directory outside `home` lies at or below `path`.
fn links_out(path: &Path, home: &Path) -> bool {
    if path.is_symlink() {
        return path.is_dir()
            && !path
                .canonicalize()
                .is_ok_and(|target| target.starts_with(home));
    }
    let Ok(entries) = fs::read_dir(path) else {
        return false;
    };
    for entry in entries.flatten() {
        let is_file = entry.file_type().is_ok_and(|kind| kind.is_file());
        if !is_file && links_out(&entry.path(), home) {
            return true;
        }
    }
    false
}

/// Copies a file. The copy gets its name only when it is whole.
fn copy_durably(from: &Path, to: &Path) -> io::Result<()> {
    let directory = to.parent().unwrap_or(to);
    fs::create_dir_all(directory)?;
    let unfinished = tempfile::Builder::new()
        .prefix(".adopt-")
        .tempfile_in(directory)?;
    fs::copy(from, unfinished.path())?;
    unfinished.as_file().sync_all()?;
    unfinished.persist(to)?;
    File::open(directory)?.sync_all()
}

impl Relocation {
    /// Returns the new path of a location, or `None` if it is not in the old directory.
    pub(crate) fn new_path(&self, location: &str) -> Option<PathBuf> {
        let rest = local_path(location)?.strip_prefix(&self.from).ok()?;
        if rest.iter().any(|part| part == "..") {
            return None;
        }
        Some(self.to.iter().chain(rest).collect())
    }

    /// Returns the new spelling of a location. One outside the old directory stays as it is.
    pub(crate) fn map(&self, location: &str) -> String {
        match self.new_path(location) {
            Some(path) => format!("file://{}", path.display()),
            None => location.to_owned(),
        }
    }

    /// Whether all that is below the new place of this directory is inside the warehouse.
    pub(crate) fn stays_inside(&self, directory: &str) -> bool {
        let Some(path) = self.new_path(directory) else {
            return false;
        };
        let existing = path.ancestors().find_map(|above| above.canonicalize().ok());
        existing.is_some_and(|existing| existing.starts_with(&self.to))
            && !links_out(&path, &self.to)
    }

    /// Maps the location of a file, and takes the file from the old directory if the new one lacks
    /// it. A copy that was made while the original was in use can lack the newest files.
    pub(crate) fn fetch(&self, location: &str) -> Result<String> {
        if let Some(old) = local_path(location)
            && let Some(new) = self.new_path(location)
            && !new.exists()
            && old.exists()
        {
            copy_durably(old, &new).map_err(|error| write_error(&new, error))?;
        }
        Ok(self.map(location))
    }

    /// Returns a number that is the same for the same `identity`, so that a second try overwrites
    /// what the first left.
    pub(crate) fn digest(&self, identity: &str) -> u64 {
        let mut hasher = DefaultHasher::new();
        (&self.to, identity).hash(&mut hasher);
        hasher.finish()
    }

    /// Names a rewritten file. It keeps the old name, which holds the mark that VACUUM knows the
    /// file by.
    pub(crate) fn new_name(&self, location: &str, identity: &str, extension: &str) -> String {
        let stem = file_name(location).split('.').next().unwrap_or_default();
        let stem = match stem.rsplit_once(TAG) {
            Some((first, digits)) if digits.len() == TAG_DIGITS => first,
            _ => stem,
        };
        format!(
            "{stem}{TAG}{:0TAG_DIGITS$x}.{extension}",
            self.digest(identity)
        )
    }
}
