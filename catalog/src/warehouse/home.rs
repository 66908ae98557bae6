//! Where a warehouse lives. Its tables name their files by whole paths, so in a copy they still
//! name the files of the original. The catalog records its own directory, and changes nothing while
//! it finds itself in another.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use tideload_base::{Error, TableName};

use super::db::{Attempt, Connection, select_column};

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

/// Returns a text that stays the same when a directory is renamed, and differs in a copy.
fn identity(directory: &Path) -> String {
    let Ok(facts) = fs::metadata(directory) else {
        return String::new();
    };
    // Without the time of its making, a new directory could pass for a deleted one whose inode it
    // got.
    let Ok(Ok(born)) = facts.created().map(|born| born.duration_since(UNIX_EPOCH)) else {
        return String::new();
    };
    format!("{}.{}", facts.ino(), born.as_nanos())
}

pub(crate) fn is_same_directory(one: &Path, other: &Path) -> bool {
    match (fs::metadata(one), fs::metadata(other)) {
        (Ok(one), Ok(other)) => one.dev() == other.dev() && one.ino() == other.ino(),
        _ => false,
    }
}

/// Records the directory that the warehouse belongs in.
pub(crate) fn set_home(sql: &Connection, directory: &Path) -> Attempt<()> {
    sql.execute("DELETE FROM tideload_home", ())?;
    sql.execute(
        "INSERT INTO tideload_home VALUES (?, ?)",
        (directory.to_string_lossy(), identity(directory)),
    )?;
    Ok(())
}

/// Returns `None` if the warehouse in `directory` is at home.
pub(crate) fn displacement(sql: &Connection, directory: &Path) -> Attempt<Option<Displacement>> {
    let select = "SELECT directory, identity FROM tideload_home";
    let Some(row) = sql.query(select, ())?.pop() else {
        return Ok(None);
    };
    let home: String = row.get(0)?;
    let known_identity: String = row.get(1)?;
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
    /// Returns the error that every change gets until the warehouse is adopted.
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

/// Returns the warehouse that owns the files of a table which this one may only read.
pub(crate) fn lender(sql: &Connection, name: &TableName) -> Attempt<Option<PathBuf>> {
    let select = "SELECT lender FROM tideload_borrowed WHERE database = ? AND name = ?";
    let lender = select_column::<String>(sql, select, (&name.database().name, &name.table))?.pop();
    Ok(lender.map(PathBuf::from))
}

/// Records which warehouse owns a table's files. `None` means this one.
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
