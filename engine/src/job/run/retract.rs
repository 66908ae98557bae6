//! Takes the rows that meet a condition out of a table, for DELETE and for `changed_files = replace`.
//!
//! The files that have such rows are replaced, and a plan of its own writes their other rows again. So no reader
//! needs to know of deletes, and VACUUM takes the rows off the disk.

use std::collections::HashSet;

use tideload_base::{Error, Result, failpoint};
use tideload_catalog::{Replace, StoredTable, TableFile};
use tideload_operators::EndedEpoch;
use tideload_planner::Position;
use tideload_planner::bind::Partitions;

use super::claimed::Claimed;
use super::ledger::{Ledger, Retracted};
use super::outcome::describe_reject;
use super::watch::{self, Watcher, check_may_go_on, save_progress};
use crate::job::prepare::draft_retraction;
use crate::query::{Search, matching_files};

/// Readers of a Hive table count on a file for each bucket, so a partition is written again as a whole.
fn with_whole_buckets(table: &StoredTable, files: &[&TableFile]) -> Result<Vec<TableFile>> {
    let partitions: HashSet<_> = files.iter().map(|file| &file.partition).collect();
    let mut all = table.files()?;
    all.retain(|file| partitions.contains(&file.partition));
    Ok(all)
}

/// Writes the files that take the place of those which lose rows. The ledger gets all that the commit needs.
pub(super) fn retract(
    job: &mut Claimed,
    ledger: &mut Ledger,
    index: usize,
    search: &Search,
) -> Result<()> {
    let table = job.request.tables[index].clone();
    let seen = table.seen(&Replace::Nothing)?;
    let cluster = job.context.engine.cluster();
    let may_go_on = || check_may_go_on(job).and_then(|()| save_progress(job));
    let mut matching = matching_files(&table, search, cluster.resources(), &may_go_on)?;
    if table.definition.bucketing().is_some() {
        let found: Vec<_> = matching.whole.iter().chain(&matching.partly).collect();
        matching.partly = with_whole_buckets(&table, &found)?;
        matching.whole.clear();
        matching.whole_rows = 0;
    }
    let files = matching.whole.iter().chain(&matching.partly);
    let locations: HashSet<String> = files.map(|file| file.file.location.clone()).collect();
    if locations.is_empty() {
        return Ok(());
    }
    let deleted_before = ledger.deleted_rows;
    ledger.deleted_rows += matching.whole_rows;
    if !matching.partly.is_empty() {
        cluster.check_shared(std::slice::from_ref(&table))?;
        let draft = draft_retraction(&table, matching.partly, search, &job.request.settings)?;
        let prepared = draft.complete(
            &[job.lease.new_stem(&table)],
            Position::default(),
            job.context,
        )?;
        let mut rewriting = Rewriting {
            ledger,
            table: index,
            first_bad_row: None,
        };
        let outcome = watch::run(
            job,
            prepared.plan,
            prepared.inputs,
            prepared.existing,
            &prepared.feed,
            &mut rewriting,
        );
        if let Some(bad_row) = rewriting.first_bad_row {
            return Err(Error::statement(format_args!(
                "no row is deleted, because of {bad_row}"
            )));
        }
        outcome?;
    }
    // The report counts the rows of the load's own tables.
    if job.request.rejects == Some(index) {
        ledger.deleted_rows = deleted_before;
    }
    let replace = Replace::Files {
        locations,
        within: Partitions::All,
        keeps_rows: false,
    };
    ledger.retracted.insert(index, Retracted { replace, seen });
    failpoint("retract.after")
}

struct Rewriting<'a> {
    ledger: &'a mut Ledger,
    /// The index in the request of the plan's one table.
    table: usize,
    first_bad_row: Option<String>,
}

impl Watcher for Rewriting<'_> {
    fn take_epoch(&mut self, _: &mut Claimed, mut epoch: EndedEpoch) -> Result<()> {
        for file in &mut epoch.written.files {
            file.table = self.table;
        }
        for manifest in &mut epoch.written.manifests {
            manifest.table = self.table;
        }
        self.ledger.merged.extend(epoch.written);
        self.ledger.deleted_rows += epoch.tally.unselected;
        if let Some(reject) = epoch.tally.rejects.first() {
            self.first_bad_row
                .get_or_insert(describe_reject(&epoch.tally, reject));
        }
        Ok(())
    }
}
