//! The warehouse directory: its catalog, its locks and the room on its disk.

mod advisory;
pub(crate) mod db;
pub(crate) mod deletions;
mod disk;
pub(crate) mod home;
pub(crate) mod locks;
pub(crate) mod names;
pub(crate) mod pointers;
mod reserve;
pub(crate) mod shared;

use std::fs;
use std::path::Path;
use std::sync::Arc;

use tideload_base::{Error, ErrorKind, Result, check_failpoint};
use tideload_stores::local_path;

use self::db::CatalogDb;
use self::disk::is_nearly_full;
use self::home::{Displacement, Original};
use self::locks::Locks;
use self::reserve::Reserve;

/// What a warehouse that is not where its catalog says does about changes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum WhenDisplaced {
    RefuseWrites,
    /// Only `adopt` may write to it.
    AllowWrites,
}

/// A catalog, and a local directory for the tables that have no location of their own.
/// Clones share one connection to the catalog.
#[derive(Clone)]
pub struct Warehouse {
    directory: Arc<Path>,
    /// This is true if opening it has created it.
    is_new: bool,
    pub(crate) displacement: Option<Displacement>,
    pub(crate) db: Arc<CatalogDb>,
    pub(crate) locks: Locks,
    /// This field comes last so that it is dropped after the catalog, and can take back the room
    /// that the catalog's log had.
    reserve: Arc<Reserve>,
}

type Migrate = fn(&CatalogDb, &Path) -> Result<bool>;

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
    /// Opens the warehouse, or creates it. `url` names a catalog in PostgreSQL. `migrate` brings the
    /// catalog up to date, and returns whether it was empty.
    pub(crate) fn open_with(
        directory: &Path,
        url: Option<&str>,
        migrate: Migrate,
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
        let remembered = shared::remembered_url(&directory)?;
        if let Some(url) = url.or(remembered.as_deref()) {
            if remembered.is_none() && directory.join("catalog.db").exists() {
                let directory = directory.display();
                return Err(Error::new(
                    ErrorKind::Usage,
                    format_args!(
                        "{directory} has a catalog of its own. Name another directory, or move that catalog to PostgreSQL with: \
                     tideload adopt --warehouse {directory} --catalog URL"
                    ),
                ));
            }
            let address = shared::address_of(url)?;
            let db = CatalogDb::open_postgres(&address)?;
            let is_new = migrate(&db, &directory)?;
            if remembered.is_none() {
                shared::remember_url(&directory, url)?;
            }
            return Ok(Self {
                reserve: Reserve::of(&directory).into(),
                directory: directory.into(),
                is_new,
                displacement: None,
                db: db.into(),
                locks: Locks::in_postgres(&address),
            });
        }
        Self::open_in_sqlite(&directory, migrate, when_displaced)
    }

    fn open_in_sqlite(
        directory: &Path,
        migrate: Migrate,
        when_displaced: WhenDisplaced,
    ) -> Result<Self> {
        let is_new = !directory.join("catalog.db").exists();
        let reserve = Reserve::of(directory);
        let mut db = loop {
            let opened = CatalogDb::open_own(&directory.join("catalog.db"))
                .and_then(|db| migrate(&db, directory).map(|_| db));
            // Even to be read, the catalog needs some room.
            if opened.is_ok() || !is_nearly_full(directory) || !reserve.lend_a_little() {
                break opened?;
            }
        };
        let displacement = db.read(|sql| home::displacement(sql, directory))?;
        if let Some(displacement) = &displacement {
            if when_displaced == WhenDisplaced::RefuseWrites {
                db.refuse_writes(displacement.refusal(directory));
            }
        } else {
            reserve.top_up();
        }
        Ok(Self {
            directory: directory.into(),
            is_new,
            displacement,
            db: db.into(),
            locks: Locks::Files(directory.join(".locks")),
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
        self.db.check_writable()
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
}

/// Removes a local file that does no harm if it stays, such as a lock that no one needs any more.
pub(crate) fn remove_spare_file(path: &Path) {
    if let Err(error) = fs::remove_file(path) {
        tracing::debug!("{} is not removed: {error}", path.display());
    }
}
