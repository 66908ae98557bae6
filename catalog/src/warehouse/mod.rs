//! The warehouse directory: its `catalog.db`, its locks and the room on its disk.

pub(crate) mod deletions;
mod disk;
pub(crate) mod home;
pub(crate) mod names;
pub(crate) mod pointers;
mod reserve;
pub(crate) mod sqlite;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tideload_base::{Error, ErrorKind, Result, check_failpoint};
use tideload_stores::{local_path, write_error};

use self::disk::is_nearly_full;
use self::home::{Displacement, Original};
use self::reserve::Reserve;
use self::sqlite::Sqlite;

/// What a warehouse that is not where its catalog says does about changes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum WhenDisplaced {
    RefuseWrites,
    /// Only `adopt` may write to it.
    AllowWrites,
}

/// A local directory that holds the catalog, and the tables that have no location of their own.
/// Clones share one connection to the catalog.
#[derive(Clone)]
pub struct Warehouse {
    directory: Arc<Path>,
    /// This is true if opening it has created it.
    is_new: bool,
    pub(crate) displacement: Option<Displacement>,
    pub(crate) sqlite: Arc<Sqlite>,
    /// This field comes last so that it is dropped after the catalog, and can take back the room
    /// that the catalog's log had.
    reserve: Arc<Reserve>,
}

/// Returns the directory that a user means, who may have written it as a URL.
pub(crate) fn local_directory(given: &Path) -> Result<&Path> {
    let Some(text) = given.to_str() else {
        return Ok(given);
    };
    local_path(text).ok_or_else(|| {
        Error::new(
            ErrorKind::Usage,
            format_args!(
                "the warehouse cannot be {text}: it is a local directory, which holds the catalog. To keep a table \
                 there, give CREATE TABLE the property \"location\" = \"{}/TABLE\"",
                text.trim_end_matches('/')
            ),
        )
    })
}

impl Warehouse {
    /// Opens the warehouse, or creates it. `migrate` brings its catalog up to date.
    pub(crate) fn open_with(
        directory: &Path,
        migrate: fn(&Sqlite, &Path) -> Result<()>,
        when_displaced: WhenDisplaced,
    ) -> Result<Self> {
        check_failpoint()?;
        let directory = local_directory(directory)?;
        let unusable = |error: std::io::Error| {
            Error::new(
                ErrorKind::Storage,
                format_args!("cannot use {} as a warehouse: {error}", directory.display()),
            )
        };
        fs::create_dir_all(directory).map_err(unusable)?;
        let directory = directory.canonicalize().map_err(unusable)?;
        let is_new = !directory.join("catalog.db").exists();
        let reserve = Reserve::of(&directory);
        let mut sqlite = loop {
            let opened = Sqlite::open_own(&directory.join("catalog.db"))
                .and_then(|sqlite| migrate(&sqlite, &directory).map(|()| sqlite));
            // Even to be read, the catalog needs some room.
            if opened.is_ok() || !is_nearly_full(&directory) || !reserve.lend_a_little() {
                break opened?;
            }
        };
        let displacement = sqlite.read(|sql| home::displacement(sql, &directory))?;
        if let Some(displacement) = &displacement {
            if when_displaced == WhenDisplaced::RefuseWrites {
                sqlite.refuse_writes(displacement.refusal(&directory));
            }
        } else {
            reserve.top_up();
        }
        Ok(Self {
            directory: directory.into(),
            is_new,
            displacement,
            sqlite: sqlite.into(),
            reserve: reserve.into(),
        })
    }

    /// Returns the warehouse's directory, as a whole path with no links in it.
    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// Returns a note if opening the warehouse has created it, since its path may be a slip.
    pub fn note_if_new(&self) -> Option<String> {
        self.is_new
            .then(|| format!("made a new warehouse in {}", self.directory.display()))
    }

    /// Fails in a warehouse that was copied or moved, and not adopted since.
    pub fn check_at_home(&self) -> Result<()> {
        self.sqlite.check_writable()
    }

    /// Fails in a copy whose original is gone, since its tables name the original's files.
    pub(crate) fn check_readable(&self) -> Result<()> {
        match &self.displacement {
            Some(displacement) if displacement.original != Original::StillThere => {
                self.check_at_home()
            }
            _ => Ok(()),
        }
    }

    /// Lets a statement that frees room use the reserve, if the disk is full.
    pub fn make_room(&self) -> Result<()> {
        self.check_at_home()?;
        self.reserve.lend_if_needed();
        Ok(())
    }

    /// Fails if a statement that takes room would not leave what a deletion needs.
    pub(crate) fn check_room(&self) -> Result<()> {
        self.reserve.top_up();
        if is_nearly_full(&self.directory) {
            let message = format!(
                "cannot write in {}: the disk is full",
                self.directory.display()
            );
            return Err(Error::new(ErrorKind::Unavailable, message));
        }
        Ok(())
    }

    pub(crate) fn lock_path(&self, name: impl ToString) -> PathBuf {
        self.directory.join(".locks").join(name.to_string())
    }

    /// Opens a lock file, without locking it.
    pub(crate) fn lock_file(&self, name: impl ToString) -> Result<File> {
        let path = self.lock_path(name);
        fs::create_dir_all(self.directory.join(".locks"))
            .map_err(|error| write_error(&path, error))?;
        // NFS gives a shared lock only to a reader, and an exclusive one only to a writer.
        let opened = File::options()
            .read(true)
            .append(true)
            .create(true)
            .open(&path);
        opened.map_err(|error| write_error(&path, error))
    }
}

/// Removes a local file that does no harm if it stays, such as a lock that no one needs any more.
pub(crate) fn remove_spare_file(path: &Path) {
    if let Err(error) = fs::remove_file(path) {
        tracing::debug!("{} is not removed: {error}", path.display());
    }
}
