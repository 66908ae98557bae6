//! A request that has won its label, with all that each of its steps needs.

use std::time::{Duration, Instant};

use tideload_base::{Error, ErrorKind, Result};
use tideload_catalog::{Lease, Turn};
use tideload_planner::Written;

use crate::context::Context;
use crate::job::listener::Listener;
use crate::job::request::Request;

/// How often an append is run again because another writer changed what it was planned against.
pub(super) const RERUNS: u32 = 20;

pub(in crate::job) struct Claimed<'a> {
    pub request: Request,
    pub context: &'a Context,
    pub listener: &'a mut dyn Listener,
    pub lease: Lease,
    /// The turns that it has at its keyed tables.
    pub turns: Vec<Turn>,
    pub began: Instant,
    /// The time that it spent in the server's queue, and in earlier attempts.
    pub waited: Duration,
    /// The warnings that the listener has had.
    pub warned: Vec<String>,
}

impl Claimed<'_> {
    /// Gives the listener a warning, unless it has had it, and keeps it for the report.
    pub(super) fn warn(&mut self, text: String) {
        if self.warned.contains(&text) {
            return;
        }
        self.listener.warn(&text);
        let recorded = &mut self.lease.record.details.warnings;
        if !recorded.contains(&text) {
            recorded.push(text.clone());
        }
        self.warned.push(text);
    }

    /// Whether running again after this error can neither lose nor double a row.
    pub(super) fn may_rerun(&self, error: &Error) -> bool {
        let can_be_read_again = !self.request.is_supplied();
        error.kind == ErrorKind::Conflict
            && self.request.is_append()
            && can_be_read_again
            && !self.lease.is_in_doubt
    }

    /// A new start for the names of each table's files.
    pub(super) fn new_stems(&self) -> Vec<String> {
        self.request
            .tables
            .iter()
            .map(|table| self.lease.new_stem(table))
            .collect()
    }

    /// Deletes files and manifests that no seal and no table names.
    pub(super) fn delete(&self, written: &Written) -> Result<()> {
        if self.request.settings.dry_run {
            return Ok(());
        }
        for (index, table) in self.request.tables.iter().enumerate() {
            let files = written.files.iter().filter(|file| file.table == index);
            table.discard(&files.map(|file| file.location.clone()).collect::<Vec<_>>())?;
            let manifests = written
                .manifests
                .iter()
                .filter(|manifest| manifest.table == index);
            table.discard(
                &manifests
                    .map(|manifest| manifest.location.clone())
                    .collect::<Vec<_>>(),
            )?;
        }
        Ok(())
    }
}

/// Sleeps for a random time, so that two runs that keep meeting get out of step.
pub(super) fn pause_before(rerun: u32) {
    std::thread::sleep(Duration::from_millis(
        fastrand::u64(..256) * u64::from(rerun.min(8)),
    ));
}
