//! Where a warehouse lives. Its tables name their files by whole paths, so in a copy they still name the files of
//! the original. The catalog records its own directory, and changes nothing while it finds itself in another.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use rusqlite::{Connection, OptionalExtension};
use tideload_base::{Error, TableName};
use tideload_stores::local_path;

use crate::catalog::default_location;
use crate::hive;
use crate::pointers::Pointers;
use crate::sqlite::Attempt;

pub(crate) const SCHEMA: &str = "
    CREATE TABLE tideload_home (directory TEXT NOT NULL, identity TEXT NOT NULL);
    CREATE TABLE tideload_borrowed (
        database TEXT NOT NULL, name TEXT NOT NULL, lender TEXT NOT NULL, PRIMARY KEY (database, name));";

/// A warehouse that is not where its catalog says.
#[derive(Clone)]
pub(crate) struct Displacement {
    pub from: PathBuf,
    pub original: Original,
}

/// What became of the warehouse in the old place.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Original {
    StillThere,
    /// It is this very directory, under another name.
    Renamed,
    /// It was deleted, or it is on another host.
    OutOfSight,
}

/// It stays the same when a directory is renamed, and differs in a copy.
fn identity(directory: &Path) -> String {
    let Ok(facts) = fs::metadata(directory) else {
        return String::new();
    };
    // Without the time of its making, a new directory could pass for a deleted one whose inode it got.
    let Ok(Ok(born)) = facts.created().map(|born| born.duration_since(UNIX_EPOCH)) else {
        return String::new();
    };
    format!("{}.{}", facts.ino(), born.as_nanos())
}

fn is_same_directory(one: &Path, other: &Path) -> bool {
    match (fs::metadata(one), fs::metadata(other)) {
        (Ok(one), Ok(other)) => one.dev() == other.dev() && one.ino() == other.ino(),
        _ => false,
    }
}

pub(crate) fn set_home(sql: &Connection, directory: &Path) -> Attempt<()> {
    sql.execute("DELETE FROM tideload_home", [])?;
    sql.execute(
        "INSERT INTO tideload_home VALUES (?, ?)",
        (directory.to_string_lossy(), identity(directory)),
    )?;
    Ok(())
}

/// `None` if the warehouse in `directory` is at home.
pub(crate) fn displacement(sql: &Connection, directory: &Path) -> Attempt<Option<Displacement>> {
    let (home, known_identity): (String, String) =
        sql.query_row("SELECT directory, identity FROM tideload_home", [], |row| {
            row.try_into()
        })?;
    if home == directory.to_string_lossy() || is_same_directory(Path::new(&home), directory) {
        return Ok(None);
    }
    let from = PathBuf::from(home);
    let original = if !known_identity.is_empty() && known_identity == identity(directory) {
        Original::Renamed
    } else if from.join("catalog.db").exists() {
        Original::StillThere
    } else {
        Original::OutOfSight
    };
    Ok(Some(Displacement { from, original }))
}

impl Displacement {
    pub(crate) fn refusal(&self, directory: &Path) -> Error {
        let how = match self.original {
            Original::StillThere => "is a copy of",
            Original::Renamed => "was moved from",
            Original::OutOfSight => "was copied or moved from",
        };
        let directory = directory.display();
        Error::statement(format_args!(
            "the warehouse {directory} {how} {}, and its tables still name the files there. To make it whole in its \
             new place, run: tideload adopt --warehouse {directory}",
            self.from.display()
        ))
    }
}

/// The warehouse that owns the files of a table which this one may only read.
pub(crate) fn lender(sql: &Connection, name: &TableName) -> Attempt<Option<PathBuf>> {
    let select = "SELECT lender FROM tideload_borrowed WHERE database = ? AND name = ?";
    let lender = sql.query_row(select, (&name.database().name, &name.table), |row| {
        row.get::<_, String>(0)
    });
    Ok(lender.optional()?.map(PathBuf::from))
}

pub(crate) fn set_lender(sql: &Connection, name: &TableName, lender: Option<&Path>) -> Attempt<()> {
    let database = &name.database().name;
    sql.execute(
        "DELETE FROM tideload_borrowed WHERE database = ? AND name = ?",
        (database, &name.table),
    )?;
    if let Some(lender) = lender {
        sql.execute(
            "INSERT INTO tideload_borrowed VALUES (?, ?, ?)",
            (database, &name.table, lender.to_string_lossy()),
        )?;
    }
    Ok(())
}

/// The root below which `path` is the place that a table of this name gets by default.
fn root_by_layout<'a>(path: &'a Path, name: &TableName) -> Option<&'a Path> {
    let own_part = default_location("", name);
    if path.ends_with(own_part.trim_start_matches('/')) {
        path.ancestors().nth(2)
    } else {
        None
    }
}

/// Whether `directory` holds what `root` holds at `path`.
fn has_counterpart(directory: &Path, root: &Path, path: &Path) -> bool {
    path.strip_prefix(root)
        .is_ok_and(|rest| !rest.as_os_str().is_empty() && directory.join(rest).exists())
}

/// Format version 1 does not record its home. A copy of it shows by a table that lies elsewhere, while the same files
/// are here too.
pub(crate) fn infer_home(sql: &Connection, directory: &Path) -> Attempt<PathBuf> {
    let is_here = |path: &Path| {
        path.ancestors()
            .any(|above| is_same_directory(above, directory))
    };
    let mut elsewhere = None;
    for (name, pointer) in Pointers::own(sql).all()? {
        let Some(path) = local_path(&pointer).filter(|path| !is_here(path)) else {
            continue;
        };
        // The name of a metadata file is unique, so its counterpart is proof.
        let mut root = path
            .ancestors()
            .find(|root| has_counterpart(directory, root, path));
        // A copy that was made during a commit may lack the newest file.
        if root.is_none()
            && let Some(table) = path.ancestors().nth(2)
        {
            root = root_by_layout(table, &name).filter(|root| {
                root.join("catalog.db").exists() && has_counterpart(directory, root, table)
            });
        }
        elsewhere = elsewhere.or(root.map(Path::to_owned));
    }
    for (location, table) in hive::all(sql)? {
        let Some(path) = local_path(&location).filter(|path| !is_here(path)) else {
            continue;
        };
        for root in path.ancestors().skip(1) {
            let is_default = root_by_layout(path, &table.name) == Some(root);
            let is_warehouse = root.join("catalog.db").exists();
            let is_copied = (is_default || is_warehouse) && has_counterpart(directory, root, path);
            // An empty Hive table has no directory to copy.
            if is_copied || (is_default && is_warehouse && !table.is_external()) {
                elsewhere.get_or_insert(root.to_owned());
            }
        }
    }
    Ok(elsewhere.unwrap_or_else(|| directory.to_owned()))
}
