//! The warehouse directory and its `catalog.db`, which also lists the other catalogs that it knows.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rusqlite::OptionalExtension;
use tideload_base::{Error, ErrorKind, INTERNAL, Properties, Result, check_failpoint, suggestion};
use tideload_stores::{local_path, restore_secrets, without_secrets, write_error};

use crate::catalog::check_name;
use crate::disk::is_nearly_full;
use crate::home::{self, Displacement, Original};
use crate::reserve::Reserve;
use crate::sqlite::Sqlite;
use crate::{Catalog, external, format, loads};

pub(crate) const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS tideload_stores (
        database TEXT NOT NULL, name TEXT NOT NULL, properties TEXT NOT NULL, PRIMARY KEY (database, name));
    CREATE TABLE IF NOT EXISTS tideload_catalogs (name TEXT NOT NULL PRIMARY KEY, properties TEXT NOT NULL);";

#[derive(Clone)]
pub struct Warehouse {
    directory: Arc<Path>,
    pub(crate) displacement: Option<Displacement>,
    pub(crate) sqlite: Arc<Sqlite>,
    /// It is dropped after the catalog, and so can take back the room that the catalog's log had.
    reserve: Arc<Reserve>,
}

/// The directory that a user means, who may have written it as a URL.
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
    /// Creates the warehouse if there is none. One that is not where its catalog says refuses every change.
    pub fn open(directory: &Path) -> Result<Self> {
        Self::open_with(directory, |sqlite, refusal| sqlite.refuse_writes(refusal))
    }

    /// `if_displaced` gets the catalog of a warehouse that is not at home, and the error that says so.
    pub(crate) fn open_with(
        directory: &Path,
        if_displaced: impl FnOnce(&mut Sqlite, Error),
    ) -> Result<Self> {
        check_failpoint()?;
        let directory = local_directory(directory)?;
        let unusable = |error| {
            Error::new(
                ErrorKind::Storage,
                format_args!("cannot use {} as a warehouse: {error}", directory.display()),
            )
        };
        let directory = fs::create_dir_all(directory)
            .and_then(|()| directory.canonicalize())
            .map_err(unusable)?;
        let reserve = Reserve::of(&directory);
        let mut sqlite = loop {
            let opened = Sqlite::open(&directory.join("catalog.db"), true)
                .and_then(|sqlite| format::bring_up_to_date(&sqlite, &directory).map(|()| sqlite));
            // Even to be read, the catalog needs some room.
            if opened.is_ok() || !is_nearly_full(&directory) || !reserve.lend_a_little() {
                break opened?;
            }
        };
        let displacement = sqlite.read(|sql| home::displacement(sql, &directory))?;
        match &displacement {
            Some(displacement) => if_displaced(&mut sqlite, displacement.refusal(&directory)),
            None => reserve.top_up(),
        }
        Ok(Self {
            directory: directory.into(),
            displacement,
            sqlite: sqlite.into(),
            reserve: reserve.into(),
        })
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// Fails in a warehouse that was copied or moved, and not adopted since.
    pub fn check_at_home(&self) -> Result<()> {
        self.sqlite.check_writable()
    }

    /// A copy can be read for as long as the original has the files.
    pub(crate) fn check_readable(&self) -> Result<()> {
        match &self.displacement {
            Some(displacement) if displacement.original != Original::StillThere => {
                self.check_at_home()
            }
            _ => Ok(()),
        }
    }

    /// For a statement that frees room: lets it use the reserve, if the disk is full.
    pub fn make_room(&self) -> Result<()> {
        self.check_at_home()?;
        self.reserve.lend_if_needed();
        Ok(())
    }

    /// For a statement that takes room: it must leave what a deletion would need.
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

    /// The file, which is not locked yet.
    pub(crate) fn lock_file(&self, name: impl ToString) -> Result<File> {
        let path = self.lock_path(name);
        // NFS gives a shared lock only to a reader, and an exclusive one only to a writer.
        let open = |()| {
            File::options()
                .read(true)
                .append(true)
                .create(true)
                .open(&path)
        };
        fs::create_dir_all(self.directory.join(".locks"))
            .and_then(open)
            .map_err(|error| write_error(&path, error))
    }

    /// Each with its type. Our own is first.
    pub fn catalogs(&self) -> Result<Vec<(String, String)>> {
        let others = self.sqlite.read(|sql| {
            let mut select = sql.prepare(
                "SELECT name, properties ->> 'type' FROM tideload_catalogs ORDER BY name",
            )?;
            Ok(select
                .query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?
                .collect::<Result<Vec<_>, _>>()?)
        })?;
        Ok([(INTERNAL.to_owned(), INTERNAL.to_owned())]
            .into_iter()
            .chain(others)
            .collect())
    }

    /// `lent` has the properties of the session's statements, for the secrets that are not stored.
    pub fn catalog(&self, name: Option<&str>, lent: &[Properties]) -> Result<Catalog> {
        let mut catalog = Catalog {
            warehouse: self.clone(),
            name: INTERNAL.to_owned(),
            external: None,
            lent: lent.to_vec(),
        };
        let Some(name) = name.filter(|name| *name != INTERNAL) else {
            return Ok(catalog);
        };
        let stored = self.sqlite.read(|sql| {
            let select = "SELECT properties FROM tideload_catalogs WHERE name = ?";
            let stored: Option<String> =
                sql.query_row(select, [name], |row| row.get(0)).optional()?;
            Ok(stored
                .as_deref()
                .map(serde_json::from_str::<Properties>)
                .transpose()?)
        })?;
        let Some(stored) = stored else {
            let known = self.catalogs()?;
            return Err(Error::statement(format_args!(
                "catalog {name} does not exist{}",
                suggestion(name, known.iter().map(|(name, _)| name.as_str()))
            )));
        };
        let connected = external::connect(name, restore_secrets(&stored, lent))
            .map_err(|error| error.at(format_args!("catalog {name}")))?;
        (catalog.name, catalog.external) = (name.to_owned(), Some(connected));
        Ok(catalog)
    }

    /// Checks the properties of CREATE CATALOG, and gives each its one name.
    pub fn catalog_properties(given: Properties, notes: &mut Vec<String>) -> Result<Properties> {
        external::check_properties(given, notes)
    }

    /// Returns whether it is new. It must answer.
    pub fn create_catalog(&self, name: &str, properties: &Properties) -> Result<bool> {
        check_name(name, "catalog")?;
        self.check_at_home()?;
        if self.catalogs()?.iter().any(|(known, _)| known == name) {
            return Ok(false);
        }
        external::connect(name, properties.clone())?.databases()?;
        let insert = "INSERT OR IGNORE INTO tideload_catalogs VALUES (?, ?)";
        self.sqlite.write(|sql| {
            Ok(sql.execute(
                insert,
                (name, serde_json::to_string(&without_secrets(properties))?),
            )? > 0)
        })
    }

    /// Returns whether it was there. Its tables are left as they are.
    pub fn drop_catalog(&self, name: &str) -> Result<bool> {
        if name == INTERNAL {
            return Err(Error::statement("the catalog internal cannot be dropped"));
        }
        self.sqlite.write(|sql| {
            loads::forget(sql, |load| load.database.starts_with(&format!("{name}.")))?;
            Ok(sql.execute("DELETE FROM tideload_catalogs WHERE name = ?", [name])? > 0)
        })
    }
}
