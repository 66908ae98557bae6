//! Makes changes visible. In the warehouse's own catalog, a label and all its tables change in one transaction.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use rusqlite::Connection;
use tideload_base::{Error, ErrorKind, Result, TableName, failpoint};
use tideload_stores::Provisional;

use crate::external::{Answer, External};
use crate::hive::{self, Locked, Moves};
use crate::iceberg::{Commit, IcebergTable, LABEL_KEY, STATEMENT_KEY, Signature, Staged};
use crate::pointers::Pointers;
use crate::sqlite::Attempt;
use crate::table::Body;
use crate::writers::{Writer, find_mark};
use crate::{
    Change, Edit, Lease, LoadRecord, Replace, State, StoredTable, Warehouse, epochs, loads,
};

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
        self.catalog
            .as_ref()
            .and(self.iceberg().ok())
            .and_then(|iceberg| find_label(iceberg, label))
    }

    /// Fails if one load cannot commit these tables together.
    pub fn check_together(tables: &[Self]) -> Result<()> {
        let catalog_of = |table: &Self| {
            table
                .definition
                .name
                .database()
                .catalog
                .clone()
                .unwrap_or_default()
        };
        match tables {
            [first, rest @ ..]
                if rest
                    .iter()
                    .any(|other| catalog_of(other) != catalog_of(first)) =>
            {
                Err(Error::statement(
                    "the tables are in different catalogs, which cannot commit together: use one load for each",
                ))
            }
            [
                first @ Self {
                    catalog: Some(catalog),
                    ..
                },
                _,
                ..,
            ] if !catalog.commits_together() => Err(Error::statement(format_args!(
                "catalog {} cannot commit several tables together: use one load for each",
                catalog_of(first)
            ))),
            _ => Ok(()),
        }
    }
}

fn find_label(table: &IcebergTable, label: &str) -> Option<Earlier> {
    let mut summaries = table
        .metadata
        .snapshots()
        .map(|snapshot| &snapshot.summary().additional_properties);
    let summary = summaries
        .find(|summary| summary.get(LABEL_KEY).is_some_and(|own| own == label))?
        .clone();
    Some(Earlier {
        statement: summary.get(STATEMENT_KEY).cloned().unwrap_or_default(),
        summary,
    })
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
    /// Whether a commit has gone to another catalog.
    has_sent: bool,
    /// Whether the last one was refused, and the table not read since. A gateway that sends a commit twice reports
    /// the conflict of the second copy, so only the table can tell that it failed.
    has_unchecked_refusal: bool,
}

enum Progress {
    Answered(Answer),
    /// The table changed while it was read.
    Outdated,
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
        self.check_at_home()?;
        let mut publication = Publication::stage(self, lease.as_deref(), state, changes)?;
        let (start, mut pause, mut unanswered) = (Instant::now(), 4, 0);
        let outcome = loop {
            match publication.attempt() {
                Ok(Progress::Answered(Answer::Committed)) => break Ok(None),
                Ok(Progress::Overtaken(earlier)) => break Ok(Some(earlier)),
                Ok(Progress::Answered(Answer::Unknown(error))) => {
                    unanswered += 1;
                    if unanswered == UNANSWERED_TRIES || changes[0].table.catalog.is_none() {
                        break Err(error.at(
                            "the fate of the commit is unknown, and running it again will tell",
                        ));
                    }
                }
                Ok(_) if start.elapsed() > RETRY_FOR => {
                    break Err(Error::new(
                        ErrorKind::Conflict,
                        "other writers kept changing the table first",
                    ));
                }
                Ok(_) => {}
                Err(error) => break Err(error),
            }
            std::thread::sleep(Duration::from_millis(fastrand::u64(..pause)));
            pause = (pause * 2).min(1000);
        };
        let is_committed = matches!(outcome, Ok(None));
        let may_have_landed = unanswered > 0 || publication.has_unchecked_refusal;
        if is_committed || may_have_landed {
            publication
                .iceberg
                .iter_mut()
                .for_each(|(_, staged)| staged.files.keep());
            publication
                .hive
                .iter_mut()
                .for_each(|(.., moves)| moves.fillers.keep());
        }
        if let Some(lease) = &mut lease {
            lease.commits += u64::from(is_committed);
            lease.is_in_doubt = may_have_landed && outcome.is_err();
            lease.record.state = if is_committed {
                state
            } else {
                lease.record.state
            };
        }
        if is_committed {
            // Nothing may undo a commit, so only a crash is heeded here.
            _ = failpoint("commit.after");
        }
        for (change, locked, _) in publication.hive.iter().filter(|_| is_committed) {
            let name = &change.table.definition.name;
            locked.finish_moves().map_err(|error| {
                error.at(format_args!(
                    "it is committed, and the next use of {name} will move its files into place"
                ))
            })?;
        }
        if let Some(load) = publication
            .record
            .filter(|load| is_committed && load.details.moves_files)
        {
            let settle = "UPDATE tideload_loads SET details = json_remove(details, '$.moves_files') WHERE id = ?";
            _ = self.sqlite.note(|sql| Ok(sql.execute(settle, [load.id])?));
        }
        outcome
    }
}

impl<'a> Publication<'a> {
    fn stage(
        warehouse: &'a Warehouse,
        lease: Option<&Lease>,
        state: State,
        changes: &'a [Change<'a>],
    ) -> Result<Self> {
        let record = lease.map(|lease| LoadRecord {
            state,
            ..lease.record.clone()
        });
        let marks = record.iter().flat_map(|load| {
            [
                (LABEL_KEY.into(), load.label.clone()),
                (STATEMENT_KEY.into(), load.details.statement.clone()),
            ]
        });
        let marks: Vec<_> = marks.collect();
        let mut this = Self {
            warehouse,
            iceberg: Vec::new(),
            hive: Vec::new(),
            record,
            has_sent: false,
            has_unchecked_refusal: false,
        };
        let mut changes: Vec<&Change> = changes.iter().collect();
        changes.retain(|change| {
            !change.files.is_empty()
                || matches!(change.replace, Replace::Chosen(_) | Replace::Files(_))
                || !matches!(change.edit, Edit::Nothing)
        });
        // Hive tables are locked in one order.
        changes.sort_by_key(|change| change.table.id());
        for change in changes {
            change.table.check_owned()?;
            let (table, writer) = (
                &change.table.definition,
                lease.map_or_else(Writer::new, |lease| lease.writer(change.table)),
            );
            let signature = Signature {
                writer: writer.clone(),
                marks: marks.clone(),
                is_rewrite: matches!(change.replace, Replace::Files(_)),
            };
            match &change.table.body {
                Body::Iceberg(iceberg) => {
                    let staged = iceberg.stage(
                        table,
                        &change.files,
                        change.seen.unwrap_or_default(),
                        signature,
                    )?;
                    this.iceberg.push((change, staged));
                }
                Body::Hive(hive) => {
                    let locked = hive.lock()?;
                    let present = locked.files(table)?;
                    let moves = locked.plan_moves(
                        table,
                        &change.files,
                        &present,
                        &change.removed(&present)?,
                        &writer,
                    )?;
                    this.hive.push((change, locked, moves));
                }
            }
        }
        this.record
            .iter_mut()
            .for_each(|load| load.details.moves_files = !this.hive.is_empty());
        Ok(this)
    }

    fn external(&self) -> Option<&'a dyn External> {
        self.iceberg
            .first()
            .and_then(|(change, _)| change.table.catalog.as_deref())
    }

    fn save_record(&self, sql: &Connection) -> Attempt<()> {
        let Some(load) = &self.record else {
            return Ok(());
        };
        loads::save_if_owner(sql, load)?;
        Writer::close_commits(sql, load.id)?;
        epochs::mark_published(sql, load)
    }

    /// The snapshot decides. Without its record, a load is found again by the label in the snapshot.
    fn settled(&self) -> Progress {
        _ = self.warehouse.sqlite.write(|sql| self.save_record(sql));
        Progress::Answered(Answer::Committed)
    }

    fn count_open_commits(&self, sql: &Connection, count: i64) -> Attempt<()> {
        self.record
            .as_ref()
            .map_or(Ok(()), |load| Writer::add_open_commits(sql, load.id, count))
    }

    /// The table as it is now.
    fn reload(&self, change: &Change) -> Result<IcebergTable> {
        let name = &change.table.definition.name;
        let planned = change.table.iceberg()?;
        let current = match self.external() {
            Some(other) => other.load(name)?,
            None => match self
                .warehouse
                .sqlite
                .read(|sql| Pointers::own(sql).get(name))?
            {
                Some(pointer) if pointer == planned.pointer => Some(planned.clone()),
                Some(pointer) => Some(IcebergTable::read(pointer, planned.stores.clone())?),
                None => None,
            },
        };
        current
            .filter(|current| current.metadata.uuid() == planned.metadata.uuid())
            .ok_or_else(|| dropped(change))
    }

    /// Looks in a table of another catalog for a commit under this label, by this attempt or an earlier one.
    fn find_landed(
        &self,
        change: &Change,
        staged: &Staged,
        current: &IcebergTable,
    ) -> Result<Option<Progress>> {
        if self.has_sent && current.shows(staged)? {
            return Ok(Some(self.settled()));
        }
        let Some(load) = &self.record else {
            return Ok(None);
        };
        if let Some(earlier) = find_label(current, &load.label) {
            return Ok(Some(Progress::Overtaken(earlier)));
        }
        // Some catalogs show only the newest snapshot, and other writers merge manifests. The files still tell.
        let statements = self
            .warehouse
            .sqlite
            .read(|sql| Writer::open_marks(sql, load))?;
        if statements.is_empty() {
            return Ok(None);
        }
        let live: HashSet<String> = current.live_locations()?.into_iter().collect();
        let marks: HashSet<String> = live
            .iter()
            .filter_map(|file| find_mark(file, |mark| statements.contains_key(mark)))
            .collect();
        let Some(any_mark) = marks.iter().next() else {
            return Ok(None);
        };
        let has_all = !change.files.is_empty()
            && change
                .files
                .iter()
                .all(|file| live.contains(&file.location));
        if has_all || marks.contains(&staged.writer().mark()) {
            return Ok(Some(self.settled()));
        }
        Ok(Some(Progress::Overtaken(Earlier {
            statement: statements[any_mark].clone(),
            summary: HashMap::new(),
        })))
    }

    fn attempt(&mut self) -> Result<Progress> {
        let mut tables = Vec::new();
        for (change, staged) in &self.iceberg {
            let current = self.reload(change)?;
            if self.external().is_some()
                && let Some(progress) = self.find_landed(change, staged, &current)?
            {
                return Ok(progress);
            }
            tables.push(current);
        }
        if std::mem::take(&mut self.has_unchecked_refusal) {
            _ = self
                .warehouse
                .sqlite
                .note(|sql| self.count_open_commits(sql, -1));
        }
        let mut commits = Vec::new();
        for ((change, staged), current) in self.iceberg.iter().zip(&tables) {
            match change.prepare_iceberg(current, staged) {
                Ok(commit) if commit.updates.is_empty() => {}
                Ok(commit) => commits.push((&change.table.definition.name, commit)),
                // Another commit and a VACUUM can take the manifests away while they are read.
                Err(error)
                    if error.kind == ErrorKind::Storage
                        && self.reload(change)?.pointer != current.pointer =>
                {
                    return Ok(Progress::Outdated);
                }
                Err(error) => return Err(error),
            }
        }
        match self.external() {
            Some(other) if !commits.is_empty() => self.send(other, &commits),
            _ => self.commit_here(&commits).map(Progress::Answered),
        }
    }

    fn send(&mut self, other: &dyn External, commits: &[(&TableName, Commit)]) -> Result<Progress> {
        let sqlite = &self.warehouse.sqlite;
        sqlite.write(|sql| {
            if let Some(load) = &self.record {
                loads::save_if_owner(
                    sql,
                    &LoadRecord {
                        state: State::Loading,
                        ..load.clone()
                    },
                )?;
            }
            self.count_open_commits(sql, 1)
        })?;
        self.has_sent = true;
        match other.commit(commits) {
            Ok(Answer::Committed) => Ok(self.settled()),
            Ok(answer) => {
                self.has_unchecked_refusal = matches!(answer, Answer::Refused);
                Ok(Progress::Answered(answer))
            }
            Err(error) => {
                _ = sqlite.note(|sql| self.count_open_commits(sql, -1));
                Err(error)
            }
        }
    }

    fn commit_here(&self, commits: &[(&TableName, Commit)]) -> Result<Answer> {
        let mut swaps = Vec::new();
        let mut written = Vec::new();
        for (name, commit) in commits {
            let (pointer, files) = commit.write_with_metadata()?;
            swaps.push((*name, commit.base.pointer.as_str(), pointer));
            written.push(files);
        }
        failpoint("commit.before")?;
        let mut has_reached_commit = false;
        let outcome = self.warehouse.sqlite.write(|sql| {
            if !Pointers::own(sql).swap_all(&swaps)? {
                return Ok(Answer::Refused);
            }
            for (change, _, moves) in &self.hive {
                hive::get(sql, &change.table.definition.name)?
                    .filter(|(id, ..)| *id == change.table.id())
                    .ok_or_else(|| dropped(change))?;
                moves.record(sql)?;
            }
            self.save_record(sql)?;
            has_reached_commit = true;
            Ok(Answer::Committed)
        });
        if !has_reached_commit {
            return outcome;
        }
        written.iter_mut().for_each(Provisional::keep);
        Ok(outcome.unwrap_or_else(Answer::Unknown))
    }
}

fn dropped(change: &Change) -> Error {
    Error::statement(format_args!(
        "table {} was dropped meanwhile",
        change.table.definition.name
    ))
}
