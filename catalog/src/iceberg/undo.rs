//! Works out how UNDO LOAD takes the rows of a label out of one table.

use std::collections::HashSet;

use iceberg::spec::{Operation, SnapshotRef};
use tideload_base::{Error, Result};
use tideload_planner::Table;
use tideload_planner::bind::Partitions;

use super::history::in_summary;
use super::manifest::{Content, Status};
use super::{IcebergTable, LABEL_KEY};
use crate::table::{Edit, Replace, Selection};

/// The change that undoes a label in one table.
pub struct Undoing {
    /// These files go.
    pub replace: Replace,
    /// This changes besides.
    pub edit: Edit,
}

/// What one snapshot did to the table's files.
#[derive(Default)]
struct FileChanges {
    added: Vec<String>,
    removed: Vec<String>,
    adds_deletes: bool,
}

/// The data files that hold a label's rows and no others, as its snapshots and the later ones have
/// left them.
#[derive(Default)]
struct OwnFiles {
    locations: HashSet<String>,
    /// This is true if a later commit has both deleted rows and added some, as an upsert does.
    may_be_updated: bool,
}

const HAS_MERGED: &str = "later work has merged with its rows";

impl IcebergTable {
    fn file_changes(&self, snapshot: &SnapshotRef) -> Result<FileChanges> {
        let id = snapshot.snapshot_id();
        let mut changes = FileChanges::default();
        for manifest in self.manifests(Some(snapshot))? {
            if manifest.added_snapshot_id != id {
                continue;
            }
            for entry in self.all_entries(&manifest)? {
                if entry.snapshot_id.is_some_and(|own| own != id) {
                    continue;
                }
                match (entry.status, entry.file.content) {
                    (Status::Added, Content::Data) => changes.added.push(entry.file.path),
                    (Status::Deleted, Content::Data) => changes.removed.push(entry.file.path),
                    (Status::Added, _) => changes.adds_deletes = true,
                    _ => {}
                }
            }
        }
        Ok(changes)
    }

    /// Returns the files to remove, or else why removing files cannot undo the label.
    fn own_files(
        &self,
        table: &Table,
        snapshots: &[&SnapshotRef],
        is_own: impl Fn(&SnapshotRef) -> bool,
    ) -> Result<Result<HashSet<String>, &'static str>> {
        let mut own = OwnFiles::default();
        let has_sequence = table.keyed().is_some_and(|keyed| keyed.sequence.is_some());
        for snapshot in snapshots {
            let is_compaction = snapshot.summary().operation == Operation::Replace;
            // A later row that lost to one of the label's was never written, so it cannot come back.
            let is_load = !is_compaction && snapshot.summary().operation != Operation::Delete;
            if has_sequence && is_load && !is_own(snapshot) && !own.locations.is_empty() {
                return Ok(Err(HAS_MERGED));
            }
            if !is_own(snapshot) && snapshot.summary().operation == Operation::Append {
                continue;
            }
            let changes = self.file_changes(snapshot)?;
            let before = own.locations.len();
            for location in &changes.removed {
                own.locations.remove(location);
            }
            let removed_of_own = before - own.locations.len();
            if is_own(snapshot) {
                if changes.adds_deletes || removed_of_own < changes.removed.len() {
                    return Ok(Err(
                        "it has replaced earlier rows, and the table has changed since",
                    ));
                }
                own.locations.extend(changes.added);
            } else if is_compaction
                && removed_of_own == changes.removed.len()
                && !own.may_be_updated
            {
                own.locations.extend(changes.added);
            } else if !changes.added.is_empty() {
                if removed_of_own > 0 {
                    return Ok(Err(HAS_MERGED));
                }
                own.may_be_updated |= changes.adds_deletes;
            }
        }
        let mut live = 0;
        for file in self.select(table, Selection::default())?.files {
            if own.locations.contains(&file.file.location) {
                live += 1;
                if own.may_be_updated && !file.entry.deletes.is_empty() {
                    return Ok(Err(HAS_MERGED));
                }
            }
        }
        if live < own.locations.len() {
            return Ok(Err(HAS_MERGED));
        }
        Ok(Ok(own.locations))
    }

    /// Returns `None` if the table has nothing of the label. `is_meant` tells the label's snapshots
    /// from those of an earlier load of the same name. `first_known` is the sequence number of a
    /// commit that is known to count.
    pub(crate) fn plan_undo(
        &self,
        table: &Table,
        label: &str,
        is_meant: impl Fn(&SnapshotRef) -> bool,
        first_known: Option<i64>,
    ) -> Result<Option<Undoing>> {
        let history = self.history()?;
        let is_own = |snapshot: &SnapshotRef| {
            in_summary(snapshot, LABEL_KEY) == Some(label)
                && is_meant(snapshot)
                && history.keeps(label, snapshot.sequence_number())
        };
        let lineage = self.lineage();
        let start = lineage.iter().position(|snapshot| is_own(snapshot));
        let first = start.map(|start| lineage[start].sequence_number());
        let name = &table.name;
        let earliest = first_known.into_iter().chain(first).min();
        let Some(earliest) = earliest else {
            return Ok(None);
        };
        // Whatever the label did before the table was last emptied has left no row.
        let emptied = lineage.iter().rposition(|snapshot| {
            snapshot.sequence_number() > earliest
                && !is_own(snapshot)
                && in_summary(snapshot, "total-data-files") == Some("0")
        });
        let start = match (emptied, start) {
            (Some(emptied), _) => emptied,
            (None, Some(start)) if first == Some(earliest) => start,
            (None, _) => {
                return Err(Error::statement(format_args!(
                    "{label} cannot be undone in {name}: its snapshot has expired, so its rows cannot be told from others. Use DELETE"
                )));
            }
        };
        let first = earliest;
        let since = &lineage[start..];
        let obstacle = match self.own_files(table, since, is_own)? {
            Err(obstacle) => obstacle,
            Ok(locations) => {
                return Ok(Some(Undoing {
                    replace: Replace::Files {
                        locations,
                        within: Partitions::All,
                        keeps_rows: false,
                    },
                    edit: Edit::Undo {
                        label: label.to_owned(),
                        first,
                    },
                }));
            }
        };
        // A compaction changes no row, so going back past one loses nothing.
        let is_all_own = since
            .iter()
            .all(|snapshot| is_own(snapshot) || snapshot.summary().operation == Operation::Replace);
        let refusal = format!("{label} cannot be undone in {name}");
        if start == 0 && emptied.is_none() {
            return self
                .undo_first_snapshot(table, label, since[0], is_all_own)
                .map_err(|error| error.at(refusal));
        }
        let before = lineage[emptied.unwrap_or_else(|| start - 1)].snapshot_id();
        if is_all_own {
            return Ok(Some(Undoing {
                replace: Replace::Nothing,
                edit: Edit::RollBack(before),
            }));
        }
        Err(Error::statement(format_args!(
            "{refusal}: {obstacle}. To take back the load and all that came after it, run \
             ALTER TABLE {name} EXECUTE rollback_to_snapshot(\"snapshot_id\" = \"{before}\")"
        )))
    }

    /// There is no snapshot to go back to. If the table was empty, and all its rows are the label's,
    /// it is emptied.
    fn undo_first_snapshot(
        &self,
        table: &Table,
        label: &str,
        first: &SnapshotRef,
        is_all_own: bool,
    ) -> Result<Option<Undoing>> {
        if first.sequence_number() > 1 {
            return Err(Error::statement(
                "other work has merged with its rows, and the snapshot before it has expired. Use DELETE",
            ));
        }
        if !is_all_own {
            return Err(Error::statement(format_args!(
                "{HAS_MERGED}. It made the first snapshot, {}, so to take back the load and all that came after it, \
                 run TRUNCATE TABLE, and then this statement again",
                first.snapshot_id()
            )));
        }
        let files = self.select(table, Selection::default())?.files;
        Ok(Some(Undoing {
            replace: Replace::Files {
                locations: files.into_iter().map(|file| file.file.location).collect(),
                within: Partitions::All,
                keeps_rows: false,
            },
            edit: Edit::Undo {
                label: label.to_owned(),
                first: 1,
            },
        }))
    }
}
