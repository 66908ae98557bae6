//! Makes changes visible. In the warehouse's own catalog, a label and all its tables change in one transaction.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use tideload_formats::{Error, ErrorKind, Result};

use crate::external::Answer;
use crate::hive::{self, Locked, Moves};
use crate::iceberg::{IcebergTable, LABEL_KEY, STATEMENT_KEY, Signature, Staged};
use crate::pointers::Pointers;
use crate::table::Body;
use crate::vacuum::Writer;
use crate::{Change, Edit, Lease, LoadRecord, Replace, State, StoredTable, Warehouse, epochs, failpoint, loads};

const RETRY_FOR: Duration = Duration::from_secs(120);
/// How often a commit is sent without an answer before it is left in doubt.
const UNANSWERED_TRIES: u32 = 4;

/// A snapshot that has a label.
pub struct Earlier {
    pub statement: String,
    pub summary: HashMap<String, String>,
}

impl StoredTable {
    /// In our own catalog the record of the load decides, so that a label can be cleaned.
    pub fn earlier_load(&self, label: &str) -> Option<Earlier> {
        self.catalog.as_ref().and(self.iceberg().ok()).and_then(|iceberg| find_label(iceberg, label))
    }

    /// Fails if one load cannot commit these tables together.
    pub fn check_together(tables: &[Self]) -> Result<()> {
        let catalog_of = |table: &Self| table.definition.name.database().catalog.clone().unwrap_or_default();
        match tables {
            [first, rest @ ..] if rest.iter().any(|other| catalog_of(other) != catalog_of(first)) => {
                Err(Error::statement(
                    "the tables are in different catalogs, which cannot commit together: use one load for each",
                ))
            }
            [first @ Self { catalog: Some(catalog), .. }, _, ..] if !catalog.commits_together() => {
                Err(Error::statement(format_args!(
                    "catalog {} cannot commit several tables together: use one load for each",
                    catalog_of(first)
                )))
            }
            _ => Ok(()),
        }
    }
}

fn find_label(table: &IcebergTable, label: &str) -> Option<Earlier> {
    let mut summaries = table.metadata.snapshots().map(|snapshot| &snapshot.summary().additional_properties);
    let summary = summaries.find(|summary| summary.get(LABEL_KEY).is_some_and(|own| own == label))?.clone();
    Some(Earlier { statement: summary.get(STATEMENT_KEY).cloned().unwrap_or_default(), summary })
}

/// On whose behalf.
pub enum Publishing<'a> {
    /// A statement that has no label.
    Statement,
    /// The sealed epochs of a load that goes on.
    Epochs(&'a mut Lease),
    /// All that a load has left.
    Load(&'a mut Lease),
}

struct Publication<'a> {
    warehouse: &'a Warehouse,
    /// As it is after the commit.
    record: Option<LoadRecord>,
    iceberg: Vec<(&'a Change<'a>, Staged)>,
    hive: Vec<(&'a Change<'a>, Locked<'a>, Moves)>,
}

enum Progress {
    Answered(Answer),
    /// Another run has committed the label.
    Overtaken(Earlier),
}

impl Warehouse {
    /// If this fails, nothing is visible and the files that it wrote are gone, unless the lease is left in doubt.
    /// It publishes nothing if it finds the label in a snapshot.
    pub fn publish(&self, publishing: Publishing, changes: &[Change]) -> Result<Option<Earlier>> {
        let (mut lease, state) = match publishing {
            Publishing::Statement => (None, State::Finished),
            Publishing::Epochs(lease) => (Some(lease), State::Loading),
            Publishing::Load(lease) => (Some(lease), State::Finished),
        };
        let mut publication = Publication::stage(self, lease.as_deref(), state, changes)?;
        let (start, mut pause, mut unanswered) = (Instant::now(), 4, 0);
        let outcome = loop {
            match publication.attempt() {
                Ok(Progress::Answered(Answer::Committed)) => break Ok(None),
                Ok(Progress::Overtaken(earlier)) => break Ok(Some(earlier)),
                Ok(Progress::Answered(Answer::Unknown(error))) => {
                    unanswered += 1;
                    if unanswered == UNANSWERED_TRIES || changes[0].table.catalog.is_none() {
                        break Err(error.at("the fate of the commit is unknown, and running it again will tell"));
                    }
                }
                Ok(_) if start.elapsed() > RETRY_FOR => {
                    break Err(Error::new(ErrorKind::Conflict, "other writers kept changing the table first"));
                }
                Ok(_) => {}
                Err(error) => break Err(error),
            }
            std::thread::sleep(Duration::from_millis(fastrand::u64(..pause)));
            pause = (pause * 2).min(1000);
        };
        let is_committed = matches!(outcome, Ok(None));
        if is_committed || unanswered > 0 {
            publication.iceberg.iter_mut().for_each(|(_, staged)| staged.files.keep());
            publication.hive.iter_mut().for_each(|(.., moves)| moves.fillers.keep());
        }
        if let Some(lease) = &mut lease {
            lease.commits += u64::from(is_committed);
            lease.is_in_doubt = unanswered > 0 && outcome.is_err();
            lease.record.state = if is_committed { state } else { lease.record.state };
        }
        if is_committed {
            // Nothing may undo a commit, so only a crash is heeded here.
            _ = failpoint("commit.after");
        }
        for (change, locked, _) in publication.hive.iter().filter(|_| is_committed) {
            let name = &change.table.definition.name;
            locked.finish_moves().map_err(|error| {
                error.at(format_args!("it is committed, and the next use of {name} will move its files into place"))
            })?;
        }
        if let Some(load) = publication.record.filter(|load| is_committed && load.details.moves_files) {
            let settle = "UPDATE tideload_loads SET details = json_remove(details, '$.moves_files') WHERE id = ?";
            _ = self.sqlite.note(|sql| Ok(sql.execute(settle, [load.id])?));
        }
        outcome
    }
}

impl<'a> Publication<'a> {
    fn stage(warehouse: &'a Warehouse, lease: Option<&Lease>, state: State, changes: &'a [Change<'a>]) -> Result<Self> {
        let record = lease.map(|lease| LoadRecord { state, ..lease.record.clone() });
        let marks = record.iter().flat_map(|load| {
            [(LABEL_KEY.into(), load.label.clone()), (STATEMENT_KEY.into(), load.details.statement.clone())]
        });
        let marks: Vec<_> = marks.collect();
        let mut this = Self { warehouse, iceberg: Vec::new(), hive: Vec::new(), record };
        let mut changes: Vec<&Change> = changes.iter().collect();
        changes.retain(|change| {
            !change.files.is_empty()
                || matches!(change.replace, Replace::Chosen(_) | Replace::Files(_))
                || !matches!(change.edit, Edit::Nothing)
        });
        // Hive tables are locked in one order.
        changes.sort_by_key(|change| change.table.id());
        for change in changes {
            let (table, writer) =
                (&change.table.definition, lease.map_or_else(Writer::new, |lease| lease.writer(change.table)));
            let signature = Signature {
                writer: writer.clone(),
                marks: marks.clone(),
                is_rewrite: matches!(change.replace, Replace::Files(_)),
            };
            match &change.table.body {
                Body::Iceberg(iceberg) => this.iceberg.push((change, iceberg.stage(table, &change.files, signature)?)),
                Body::Hive(hive) => {
                    let locked = hive.lock()?;
                    let present = locked.files(table)?;
                    let moves =
                        locked.plan_moves(table, &change.files, &present, &change.removed(&present)?, &writer)?;
                    this.hive.push((change, locked, moves));
                }
            }
        }
        this.record.iter_mut().for_each(|load| load.details.moves_files = !this.hive.is_empty());
        Ok(this)
    }

    fn attempt(&self) -> Result<Progress> {
        let (sqlite, mut commits) = (&self.warehouse.sqlite, Vec::new());
        let dropped = |change: &Change| {
            Error::statement(format_args!("table {} was dropped meanwhile", change.table.definition.name))
        };
        let external = self.iceberg.first().and_then(|(change, _)| change.table.catalog.as_ref());
        let save = |sql: &_| {
            self.record.iter().try_for_each(|load| {
                loads::save_if_owner(sql, load)?;
                Writer::close_commits(sql, load.id)?;
                epochs::mark_published(sql, load)
            })
        };
        // The snapshot decides. Without its record, a load is found again by the label in the snapshot.
        let settled = || Ok(Progress::Answered(Answer::Committed)).inspect(|_| _ = sqlite.write(save));
        for (change, staged) in &self.iceberg {
            let (name, planned) = (&change.table.definition.name, change.table.iceberg()?);
            let read = |pointer| {
                if pointer == planned.pointer {
                    Ok(planned.clone())
                } else {
                    IcebergTable::read(pointer, planned.stores.clone())
                }
            };
            let current = external.map_or_else(
                || sqlite.read(|sql| Pointers::own(sql).get(name))?.map(read).transpose(),
                |other| other.load(name),
            )?;
            let current = current
                .filter(|current| current.metadata.uuid() == planned.metadata.uuid())
                .ok_or_else(|| dropped(change))?;
            if current.metadata.snapshot_by_id(staged.snapshot_id).is_some() {
                return settled();
            }
            if let Some(earlier) = external.and(self.record.as_ref()).and_then(|load| find_label(&current, &load.label))
            {
                return Ok(Progress::Overtaken(earlier));
            }
            commits.push((name, change.prepare_iceberg(&current, staged)?));
        }
        commits.retain(|(_, commit)| !commit.updates.is_empty());
        if let Some(other) = external.filter(|_| !commits.is_empty()) {
            let running = self.record.as_ref().map(|load| LoadRecord { state: State::Loading, ..load.clone() });
            let count_open =
                |sql: &_, count| running.iter().try_for_each(|load| Writer::add_open_commits(sql, load.id, count));
            sqlite.write(|sql| {
                running.iter().try_for_each(|load| loads::save_if_owner(sql, load))?;
                count_open(sql, 1)
            })?;
            let answer = other.commit(&commits);
            match answer {
                Ok(Answer::Committed) => return settled(),
                Ok(Answer::Unknown(_)) => {}
                Ok(Answer::Refused) | Err(_) => _ = sqlite.note(|sql| count_open(sql, -1)),
            }
            return answer.map(Progress::Answered);
        }
        let mut written = commits.iter().map(|(_, commit)| commit.write_with_metadata()).collect::<Result<Vec<_>>>()?;
        let swaps: Vec<_> = commits
            .iter()
            .zip(&written)
            .map(|((name, commit), (new, _))| (*name, commit.base.pointer.as_str(), new.clone()))
            .collect();
        failpoint("commit.before")?;
        let mut has_reached_commit = false;
        let outcome = sqlite.write(|sql| {
            if !Pointers::own(sql).swap_all(&swaps)? {
                return Ok(Answer::Refused);
            }
            for (change, _, moves) in &self.hive {
                hive::get(sql, &change.table.definition.name)?
                    .filter(|(id, ..)| *id == change.table.id())
                    .ok_or_else(|| dropped(change))?;
                moves.record(sql)?;
            }
            save(sql)?;
            has_reached_commit = true;
            Ok(Answer::Committed)
        });
        written.iter_mut().filter(|_| has_reached_commit).for_each(|(_, files)| files.keep());
        outcome
            .or_else(|error| if has_reached_commit { Ok(Answer::Unknown(error)) } else { Err(error) })
            .map(Progress::Answered)
    }
}
