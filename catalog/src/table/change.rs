//! What a statement does to one table, and whether it still can after what others have done
//! meanwhile.

use std::collections::{BTreeSet, HashSet};

use serde::{Deserialize, Serialize};
use tideload_base::{Error, ErrorKind, Properties, Result};
use tideload_planner::bind::{Chosen, Partitions, Reshaped};
use tideload_planner::{Table, WrittenFile, WrittenManifest};

use super::{Seen, TableFile, TableFormat, Writer};
use crate::ledger::{FileList, StagedLedger};

/// Which of a table's files a statement removes.
#[derive(Clone, Debug, Default)]
pub enum Replace {
    /// Every file stays.
    #[default]
    Nothing,
    /// The files of the partitions that get rows are removed.
    Touched,
    /// The files of the chosen partitions are removed. With nothing chosen, all are.
    Chosen(Chosen),
    /// The files at these locations are removed.
    Files {
        /// These are their locations.
        locations: HashSet<String>,
        /// They all lie in these partitions, or were written under another spec.
        within: Partitions,
        /// This is true if all their rows are written again.
        keeps_rows: bool,
    },
}

/// What a statement changes in a table besides its files.
#[derive(Default)]
pub enum Edit {
    /// Nothing else changes.
    #[default]
    Nothing,
    /// The table gets other named partitions.
    Redefine(Box<Table>),
    /// The table gets other properties.
    Properties {
        /// These are set.
        set: Properties,
        /// Those of these names are removed.
        unset: Vec<String>,
        /// This is the definition that results.
        table: Box<Table>,
    },
    /// The table gets other columns or partition keys.
    Reshape(Box<Reshaped>),
    /// The table goes back to the snapshot with this id.
    RollBack(i64),
    /// The commits of a label no longer count.
    Undo {
        /// This is the label.
        label: String,
        /// This is the sequence number of the first of them.
        first: i64,
    },
    /// The ledger of a label gets more files.
    Remember {
        /// This is the label.
        label: String,
        /// These are the files, in one list for each source.
        files: Vec<FileList>,
    },
    /// Snapshots expire that are older than so many milliseconds, or than the table's properties
    /// say.
    Expire(Option<i64>),
}

/// A commit that added a snapshot. It is stored as JSON with the record of its load.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Landing {
    /// This is the id of the table.
    pub table: String,
    pub sequence: i64,
}

/// Says whose change it is.
#[derive(Clone)]
pub(crate) struct Signature {
    pub writer: Writer,
    /// These keys and values go into a snapshot's summary.
    pub marks: Vec<(String, String)>,
    /// This is true if the table holds the same rows after the change.
    pub is_rewrite: bool,
}

/// A [`crate::Change`] as a table format sees it.
#[derive(Clone, Copy)]
pub(crate) struct TableChange<'a> {
    pub definition: &'a Table,
    pub files: &'a [&'a WrittenFile],
    pub manifests: &'a [&'a WrittenManifest],
    pub replace: &'a Replace,
    pub seen: Option<&'a Seen>,
    pub edit: &'a Edit,
}

/// A data file or a delete file, in one version.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct FileState<'a> {
    identity: String,
    version: &'a str,
}

/// Returns the states of some data files and of their deletes.
fn states<'a>(files: impl Iterator<Item = &'a TableFile>) -> BTreeSet<FileState<'a>> {
    let mut states = BTreeSet::new();
    for data in files {
        states.insert(FileState {
            identity: data.file.location.clone(),
            version: &data.file.version,
        });
        for deletes in &data.entry.deletes {
            states.insert(FileState {
                identity: deletes.identity(),
                version: &deletes.file.version,
            });
        }
    }
    states
}

impl TableChange<'_> {
    /// Returns the error that says that another writer changed `what`.
    pub(crate) fn conflict(&self, what: &str) -> Error {
        let name = &self.definition.name;
        Error::new(
            ErrorKind::Conflict,
            format_args!("another writer changed {what} of {name} meanwhile"),
        )
    }

    /// Writes the segment that the change adds to a ledger, if it adds one.
    pub(crate) fn stage_ledger(
        &self,
        table: &dyn TableFormat,
        writer: &Writer,
    ) -> Result<Option<StagedLedger>> {
        let Edit::Remember { label, files } = self.edit else {
            return Ok(None);
        };
        table
            .ledgers()?
            .of(label)?
            .stage(files, writer.new_id())
            .map(Some)
    }

    /// Returns the error that says that the table is gone.
    pub(crate) fn dropped(&self) -> Error {
        let name = &self.definition.name;
        Error::statement(format_args!(
            "table {name} was dropped meanwhile, or renamed"
        ))
    }

    /// Returns whether the change holds whatever files the table has.
    pub(crate) fn is_plain_append(&self) -> bool {
        matches!(self.replace, Replace::Nothing) && self.seen.is_none()
    }

    /// Returns the partitions of the table's spec whose files the change replaces or merges with.
    pub(crate) fn partitions(&self) -> Partitions {
        let table = self.definition;
        let keys: Vec<_> = self.files.iter().map(|file| &file.partition).collect();
        match self.replace {
            Replace::Nothing => Partitions::of_keys(table, keys.into_iter()),
            Replace::Touched => Partitions::around_keys(table, &keys),
            Replace::Chosen(chosen) => Partitions::of_chosen(table, chosen, &keys),
            Replace::Files { within, .. } => within.clone(),
        }
    }

    /// Holds the files that the table has now against those that it had, if they are given, and
    /// returns the identities of those that go. Each list covers at least [`Self::partitions`].
    pub(crate) fn removed(
        &self,
        present: &[TableFile],
        seen: Option<&[TableFile]>,
    ) -> Result<HashSet<String>> {
        let table = self.definition;
        let keys: HashSet<_> = self.files.iter().map(|file| &file.partition).collect();
        let partitions: HashSet<_> = keys.iter().map(|key| table.partition_of(key)).collect();
        let is_all = matches!(self.replace, Replace::Chosen(chosen) if chosen.is_empty());
        let is_concerned = |file: &&TableFile| match self.replace {
            Replace::Files { locations, .. } => locations.contains(&file.file.location),
            _ if is_all || !file.is_current => true,
            Replace::Nothing => keys.contains(&file.partition),
            Replace::Touched => partitions.contains(table.partition_of(&file.partition)),
            Replace::Chosen(chosen) => chosen.includes(table.partition_of(&file.partition)),
        };
        let concerned = states(present.iter().filter(is_concerned));
        if let Some(seen) = seen
            && states(seen.iter().filter(is_concerned)) != concerned
        {
            return Err(self.conflict("the same partitions"));
        }
        if matches!(self.replace, Replace::Nothing) {
            return Ok(HashSet::new());
        }
        check_replaceable(table, self.replace, present)?;
        // A file of deletes goes with the last data file that it applies to.
        let kept = states(present.iter().filter(|file| !is_concerned(file)));
        let removed = concerned.difference(&kept);
        Ok(removed.map(|file| file.identity.clone()).collect())
    }
}

impl Replace {
    /// Returns whether some partitions are replaced, and others stay.
    pub(crate) fn is_partial(&self) -> bool {
        match self {
            Self::Touched => true,
            Self::Chosen(chosen) => !chosen.is_empty(),
            Self::Nothing | Self::Files { .. } => false,
        }
    }
}

/// Fails if some files cannot be told to lie inside or outside the partitions that are replaced.
pub(crate) fn check_replaceable(
    table: &Table,
    replace: &Replace,
    files: &[TableFile],
) -> Result<()> {
    if replace.is_partial()
        && let Some(file) = files.iter().find(|file| !file.is_current)
    {
        return Err(Error::statement(format_args!(
            "single partitions of {} cannot be replaced, since {} was written under another partitioning: rewrite the table first",
            table.name,
            file.file.name()
        )));
    }
    Ok(())
}
