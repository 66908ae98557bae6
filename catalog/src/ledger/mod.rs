//! The ledger of a label with `new_files_only`: the source files that it has loaded into one table.
//!
//! A ledger is a few sorted lists, called segments, which lie beside the table's data. A
//! property of the table names them, so the ledger changes in the same commit as the rows, and
//! outlives every snapshot. Comparing it with a listing is one merge, in constant memory.
//!
//! Nothing is ever taken out of a ledger. Each file has the sequence number of its commit, and
//! counts only while that commit does. So a rollback by any engine takes the ledger back too.

mod history;
mod list;
mod read;
mod stage;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tideload_base::{Error, ErrorKind, Result};
use tideload_stores::Stores;

pub(crate) use self::history::{History, Undone};
pub use self::list::{FileList, FileListWriter, Loaded};
pub use self::read::LedgerCursor;
pub(crate) use self::stage::StagedLedger;

/// The property that holds a label's [`Index`] has this before the label.
const PROPERTY_PREFIX: &str = "tideload.files.";

/// Names the segments of a ledger, oldest first. It is stored as JSON, so a field may be added, and
/// never renamed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Index {
    segments: Vec<Segment>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Segment {
    /// This is the file's name alone, so that a table can be moved.
    name: String,
    bytes: u64,
    files: u64,
    /// This is the sequence number of the commit that wrote it.
    sequence: i64,
}

/// The ledgers of all the labels of one table.
#[derive(Clone)]
pub(crate) struct Ledgers {
    pub stores: Arc<Stores>,
    /// The segments are in this directory.
    pub directory: String,
    /// These are the table's properties that [`is_ledger_property`] admits.
    pub properties: BTreeMap<String, String>,
    pub history: History,
}

/// The ledger of one label in one table, as it was when the table was looked up.
#[derive(Clone)]
pub struct FileLedger {
    stores: Arc<Stores>,
    directory: String,
    label: String,
    index: Index,
    history: History,
}

pub(crate) fn is_ledger_property(key: &str) -> bool {
    key.starts_with(PROPERTY_PREFIX)
}

impl Ledgers {
    /// Returns the ledger of a label. It is empty if the label has loaded nothing.
    pub(crate) fn of(&self, label: &str) -> Result<FileLedger> {
        let key = format!("{PROPERTY_PREFIX}{label}");
        let mut index = Index::default();
        if let Some(json) = self.properties.get(&key) {
            let damaged = |cause: &dyn std::fmt::Display| {
                Error::new(
                    ErrorKind::Storage,
                    format_args!("the property {key} is damaged: {cause}"),
                )
            };
            index = serde_json::from_str(json).map_err(|error| damaged(&error))?;
            if index
                .segments
                .iter()
                .any(|segment| segment.name.contains('/'))
            {
                return Err(damaged(&"it names a file outside the table"));
            }
        }
        Ok(FileLedger {
            stores: self.stores.clone(),
            directory: self.directory.clone(),
            label: label.to_owned(),
            index,
            history: self.history.clone(),
        })
    }

    pub(crate) fn all(&self) -> Result<Vec<FileLedger>> {
        let keys = self.properties.keys();
        keys.map(|key| self.of(&key[PROPERTY_PREFIX.len()..]))
            .collect()
    }

    /// Returns the location of every segment.
    pub(crate) fn locations(&self) -> Result<Vec<String>> {
        let mut locations = Vec::new();
        for ledger in self.all()? {
            locations.extend(
                ledger
                    .index
                    .segments
                    .iter()
                    .map(|segment| ledger.location_of(segment)),
            );
        }
        Ok(locations)
    }
}

impl FileLedger {
    fn location_of(&self, segment: &Segment) -> String {
        format!("{}/{}", self.directory, segment.name)
    }

    pub(crate) fn label(&self) -> &str {
        &self.label
    }

    /// Returns whether the label has ever loaded files into the table.
    pub(crate) fn exists(&self) -> bool {
        !self.index.segments.is_empty()
    }

    /// Returns whether all that was new to this ledger is new to `now` too.
    pub fn is_same_as(&self, now: &Self) -> bool {
        let mut rolled_back = self.history.rolled_back.iter();
        let has_come_back = rolled_back.any(|range| !now.history.is_rolled_back(range.start));
        let mut undone = self.history.undone.iter();
        let is_redone = undone.any(|undone| {
            now.history.is_rolled_back(undone.commits.end)
                && !self.history.is_rolled_back(undone.commits.end)
        });
        self.index == now.index && !has_come_back && !is_redone
    }

    /// Returns the sequence number for the next commit of a table that does not number its own.
    pub(crate) fn next_sequence(&self) -> i64 {
        self.index.segments.last().map_or(0, |last| last.sequence) + 1
    }
}
