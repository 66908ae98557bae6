//! The steps of an attempt before its commit: choosing the files, loading them, and taking out the rows that go.

use tideload_base::{Error, Result};
use tideload_catalog::{Earlier, LabelUse};

use super::claimed::Claimed;
use super::ledger::Ledger;
use super::watch::check_may_go_on;
use super::{load, outcome, retract};
use crate::job::arrivals::Arrivals;
use crate::job::listener::with_notes;
use crate::job::prepare::add_new_columns;
use crate::job::request::RowSource;
use crate::query::Search;

/// Whether an attempt has found anything to do.
#[derive(PartialEq)]
pub(super) enum Work {
    ToCommit,
    NoFiles,
}

/// Looks in the tables for an earlier use of the label that the warehouse does not know of. Returns the snapshot of
/// the same statement, and fails if the label was used in any other way.
pub(super) fn earlier_use(job: &Claimed) -> Result<Option<Earlier>> {
    let request = &job.request;
    let label = &request.label;
    if request.settings.discards {
        return Ok(None);
    }
    for table in request.targets() {
        let earlier = table.earlier_load(label)?;
        let wants_ledger = request.label_use() == LabelUse::NewFiles;
        if wants_ledger && earlier.is_none() {
            continue;
        }
        let cause = match (table.file_ledger(label)?.has_files()?, wants_ledger) {
            (true, true) => continue,
            (true, false) => "with new_files_only, which this statement lacks",
            (false, true) => "without new_files_only, so it has no ledger of files",
            (false, false) if earlier.is_some() => return Ok(earlier),
            (false, false) => continue,
        };
        return Err(Error::statement(format_args!(
            "Label [{label}] has already been used, in table {}, {cause}",
            table.definition.name
        )));
    }
    Ok(None)
}

/// Writes all that the commit adds.
pub(super) fn write(job: &mut Claimed, ledger: &mut Ledger) -> Result<Work> {
    if let RowSource::Delete(condition) = &job.request.rows {
        let search = Search {
            condition: condition.clone(),
            clock: job.request.clock,
            first_sequence: 0,
        };
        retract::retract(job, ledger, 0, &search)?;
        return Ok(Work::ToCommit);
    }

    let mut searches = Vec::new();
    let mut skipped_files = 0;
    if job.request.settings.new_files_only {
        let arrivals = Arrivals::find(&job.request, &|| check_may_go_on(job))?;
        for warning in arrivals.warnings() {
            job.warn(warning);
        }
        skipped_files = arrivals.skipped;
        if arrivals.count() == 0 {
            ledger.skipped_files = skipped_files;
            return Ok(Work::NoFiles);
        }
        searches = arrivals.searches(&job.request)?;
        job.request.chosen_files = Some(arrivals.lists);
    } else if job.request.lacks_files(job.context)? && !has_published(job)? {
        return Ok(Work::NoFiles);
    }
    with_notes(job.listener, |notes| {
        add_new_columns(&mut job.request, job.context, notes)
    })?;

    let loaded = load::load(job, ledger);
    ledger.skipped_files = skipped_files;
    job.listener.progress(None);
    outcome::record_warnings(job, ledger, loaded.is_ok());
    loaded.map_err(|error| outcome::explain(job, ledger, error))?;
    if !job.request.settings.discards {
        for (table, search) in &searches {
            retract::retract(job, ledger, *table, search)?;
        }
    }
    Ok(Work::ToCommit)
}

fn has_published(job: &Claimed) -> Result<bool> {
    let sealed = job.context.engine.warehouse.sealed(&job.lease)?;
    Ok(sealed.iter().any(|epoch| epoch.is_published))
}
