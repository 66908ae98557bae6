//! What a load does after its commit so that later ones cost no more than it did. The commit stands
//! whether or not this works.

use tideload_base::Result;
use tideload_catalog::StoredTable;

use super::claimed::Claimed;
use super::ledger::Ledger;
use crate::context::Context;
use crate::job::request::{Request, Rewriting, SmallFiles};
use crate::job::{Listener, Report, execute};

pub(super) fn after_commit(job: &mut Claimed, ledger: &Ledger) {
    let mut warnings = Vec::new();
    for (index, table) in job.request.tables.iter().enumerate() {
        let name = &table.definition.name;
        let catalog = job.context.catalog(name.database());
        if let Err(error) =
            catalog.and_then(|catalog| catalog.sweep_if_due(table, job.lease.commits))
        {
            warnings.push(format!(
                "the files of expired snapshots of {name} are left for VACUUM: {error}"
            ));
        }
        // Other readers of a Hive table would see the rows twice while its files are swapped.
        let polls = job.request.settings.poll_seconds.is_some() && table.definition.hive.is_none();
        if (table.definition.keyed().is_none() && !polls) || !job.request.is_append() {
            continue;
        }
        let own = ledger.published.iter().filter(|file| file.table == index);
        let small = SmallFiles::beside(own, table, &job.request.settings);
        if let Err(error) = join_small_files(table, small, job.context) {
            warnings.push(format!(
                "small files of {name} are left for OPTIMIZE: {error}"
            ));
        }
    }
    for warning in warnings {
        job.warn(warning);
    }
}

/// Joins the small files that are due, where a load has added one. `table` is as it was before.
fn join_small_files(table: &StoredTable, small: SmallFiles, context: &Context) -> Result<()> {
    // An upsert has read these manifests already, so most upserts end here at no cost.
    if small.worth_joining(table, 1)?.is_empty() {
        return Ok(());
    }
    let rewriting = Rewriting::SmallFiles(small);
    let Some(request) = Request::of_rewrite(&table.definition.name, rewriting, context)? else {
        return Ok(());
    };
    let outcome = execute(&request, context, &mut Unheard);
    // No one asked for this job, so it is not listed among theirs.
    let database = request.database.to_string();
    context
        .engine
        .warehouse
        .clean_labels(&database, Some(&request.label))?;
    outcome.map(drop)
}

/// The listener of a job that no user has asked for.
struct Unheard;

impl Listener for Unheard {
    fn note(&mut self, text: &str) {
        tracing::debug!("{text}");
    }

    fn warn(&mut self, text: &str) {
        tracing::warn!("{text}");
    }

    fn report(&mut self, _: &Report) -> Result<()> {
        Ok(())
    }
}
