//! Publishes the epochs of a load. Staged rows are merged first, and again if another writer changes their table
//! before the commit.

use tideload_base::{Error, ErrorKind, Result};
use tideload_catalog::{Change, Earlier, Edit, Publishing, Replace};
use tideload_operators::EndedEpoch;
use tideload_planner::{Position, Written, WrittenFile};

use super::claimed::{Claimed, RERUNS, pause_before};
use super::ledger::Ledger;
use super::outcome::describe_reject;
use super::watch::{self, Watcher};
use super::{reporting, turns};
use crate::job::prepare::draft_merge;
use crate::job::request::Request;

/// How much a commit publishes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scope {
    /// The epochs that are sealed so far. The load goes on.
    SealedEpochs,
    /// All that is left. The load is then finished.
    WholeLoad,
}

/// Publishes all that is pending. If a table has a snapshot of another run under the label, it returns that instead.
pub(super) fn publish(
    job: &mut Claimed,
    ledger: &mut Ledger,
    scope: Scope,
) -> Result<Option<Earlier>> {
    let staged = ledger.staged_files();
    let commits_before = job.lease.commits;
    let mut rerun = 0;
    let outcome = loop {
        if !staged.is_empty() {
            merge(job, ledger, &staged)?;
        }
        match commit(job, ledger, scope) {
            Err(error) if !staged.is_empty() && job.may_rerun(&error) && rerun < RERUNS => {
                job.listener.note(&format!("{error}: merging again"));
            }
            outcome => break outcome,
        }
        job.delete(&std::mem::take(&mut ledger.merged))?;
        pause_before(rerun);
        rerun += 1;
    };
    job.turns.clear();
    // A commit may stand although an error came after it.
    if job.lease.commits > commits_before {
        tracing::info!(job = job.lease.record.id, "a commit is published");
        ledger.mark_published();
        if let Err(error) = job.delete(&Written {
            files: staged,
            manifests: Vec::new(),
        }) {
            job.listener
                .warn(&format!("staged files are left for VACUUM: {error}"));
        }
    }
    outcome
}

fn unplanned() -> Error {
    Error::internal("a load is published before it has run")
}

fn commit(job: &mut Claimed, ledger: &Ledger, scope: Scope) -> Result<Option<Earlier>> {
    job.context.interruption.check()?;
    if scope == Scope::WholeLoad {
        reporting::record(job, ledger, None);
    }
    let pending = ledger.pending_files();
    let mut changes = Vec::new();
    for (index, table) in job.request.tables.iter().enumerate() {
        let mut replace = &job.request.replace[index];
        let mut seen = ledger
            .setup
            .as_ref()
            .and_then(|setup| setup.seen[index].as_ref());
        if let Some(retracted) = ledger.retracted.get(&index) {
            replace = &retracted.replace;
            seen = Some(&retracted.seen);
        }
        let files: Vec<&WrittenFile> = pending
            .iter()
            .copied()
            .filter(|file| file.table == index)
            .collect();
        let replaces_all = matches!(replace, Replace::Chosen(chosen) if chosen.is_empty());
        if replaces_all && files.is_empty() && !job.request.is_insert() {
            let name = &table.definition.name;
            return Err(Error::statement(format_args!(
                "there is no row to overwrite {name} with. To empty it, use TRUNCATE TABLE"
            )));
        }
        let manifests = ledger
            .pending_manifests()
            .filter(|manifest| manifest.table == index)
            .collect();
        changes.push(Change {
            table,
            files,
            manifests,
            replace,
            seen,
            edit: remembering(&job.request, index)?,
        });
    }
    if job.request.settings.is_trial() {
        changes.clear();
    }
    let publishing = match scope {
        Scope::WholeLoad => Publishing::Load(&mut job.lease),
        Scope::SealedEpochs => Publishing::Epochs(&mut job.lease),
    };
    job.context.engine.warehouse.publish(publishing, &changes)
}

/// Returns the edit that adds the request's files to the ledger of one of its tables, if it has any for that.
fn remembering(request: &Request, table: usize) -> Result<Edit> {
    let Some(lists) = &request.chosen_files else {
        return Ok(Edit::Nothing);
    };
    let mut files = Vec::new();
    for (source, list) in request.file_sources()?.iter().zip(lists) {
        if source.table == table && list.count() > 0 {
            files.push(list.clone());
        }
    }
    if files.is_empty() {
        return Ok(Edit::Nothing);
    }
    Ok(Edit::Remember {
        label: request.label.clone(),
        files,
    })
}

/// Merges the staged files with what their tables hold now.
fn merge(job: &mut Claimed, ledger: &mut Ledger, staged: &[WrittenFile]) -> Result<()> {
    let setup = ledger.setup.as_ref().ok_or_else(unplanned)?;
    let planned = job.request.tables.clone();
    turns::take(job)?;
    let request = &job.request;
    // The commit holds the ledger against the table as it is from here on, and the files were chosen before.
    for (then, now) in planned.iter().zip(&request.tables) {
        if !then
            .file_ledger(&request.label)?
            .is_same_as(&now.file_ledger(&request.label)?)
            && request.settings.new_files_only
        {
            return Err(Error::new(
                ErrorKind::Conflict,
                "another run has changed the label's ledger meanwhile",
            ));
        }
    }
    let draft = draft_merge(&setup.plan, &request.tables, &request.replace, staged)?;
    let prepared = draft.complete(&job.new_stems(), Position::default(), job.context)?;
    watch::run(
        job,
        prepared.plan,
        prepared.inputs,
        prepared.existing,
        &prepared.feed,
        &mut Merging {
            merged: &mut ledger.merged,
        },
    )
}

struct Merging<'a> {
    merged: &'a mut Written,
}

impl Watcher for Merging<'_> {
    fn take_epoch(&mut self, _: &mut Claimed, epoch: EndedEpoch) -> Result<()> {
        self.merged.extend(epoch.written);
        let Some(reject) = epoch.tally.rejects.first() else {
            return Ok(());
        };
        Err(Error::statement(format_args!(
            "the table has changed, and a staged row no longer fits: {}",
            describe_reject(&epoch.tally, reject)
        )))
    }
}
