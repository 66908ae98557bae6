//! Drives an attempt that owns its label to its end: finished, or given up.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt};
use tideload_base::{Error, ErrorKind, Result};
use tideload_catalog::{Earlier, Lease, Replace, State, TableFile};
use tideload_operators::Tally;
use tideload_planner::expr::query_error;
use tideload_planner::{LoadPlan, WrittenFile};

use super::Listener;
use super::epochs::{Basis, Epoch, discard_sealed};
use super::optimize::worth_rewriting;
use super::outcome::{describe_reject, partitions_left, warnings, write_rejects};
use super::report::Report;
use super::request::{Prepared, Request, Rows};
use super::watch::{Feed, Phase};
use crate::context::Context;
use crate::query::Planned;

/// How often an append is run again because another writer changed what it was planned against.
pub(super) const RERUNS: u32 = 20;
const FIRST_EPOCH_SECONDS: f64 = 600.0;

pub(super) struct Run<'a> {
    pub request: Request,
    pub context: &'a Context,
    pub listener: &'a mut dyn Listener,
    pub lease: Lease,
    pub began: Instant,
    /// In the server's queue, and in earlier attempts.
    pub waited: Duration,
    /// The errors after which the server tries again.
    pub requeued_by: &'static [ErrorKind],
    pub epoch_length: Duration,
    pub work: Work,
}

/// What starting over throws away.
#[derive(Default)]
pub(super) struct Work {
    pub plan: Option<Arc<LoadPlan>>,
    pub basis: Option<Basis>,
    pub seen: Vec<Option<Vec<TableFile>>>,
    pub epochs: Vec<Epoch>,
    pub resumed: u64,
    pub tally: Tally,
    /// Rows in files that the plan leaves out.
    pub skipped: u64,
    /// Made from staged updates, and not published yet.
    pub merged: Vec<WrittenFile>,
    pub published: Vec<WrittenFile>,
}

impl<'a> Run<'a> {
    pub(super) fn new(
        request: Request,
        context: &'a Context,
        listener: &'a mut dyn Listener,
        lease: Lease,
        began: Instant,
    ) -> Self {
        let epoch_length = Duration::from_secs_f64(
            request
                .settings
                .epoch_seconds
                .unwrap_or(FIRST_EPOCH_SECONDS),
        );
        Self {
            request,
            context,
            listener,
            lease,
            began,
            waited: Duration::ZERO,
            requeued_by: &[],
            epoch_length,
            work: Work::default(),
        }
    }

    pub(super) fn finish(mut self) -> Result<Report> {
        let mut outcome = self.attempt();
        for rerun in 0..RERUNS {
            let Err(error) = &mut outcome else { break };
            let is_expired = self.lost_its_snapshot(error);
            if is_expired {
                let message = format!(
                    "another writer committed, and VACUUM took the files that it was reading ({error})"
                );
                *error = Error::new(ErrorKind::Conflict, message);
            }
            let is_fresh = !self.work.epochs.iter().any(|epoch| epoch.is_published);
            let may_rerun =
                self.may_rerun(error) || (is_expired && matches!(self.request.rows, Rows::Rewrite));
            if !is_fresh || !may_rerun {
                break;
            }
            self.listener.note(&format!("{error}: running it again"));
            outcome = self.start_over(rerun).and_then(|()| self.attempt());
        }
        if matches!(outcome, Ok(None)) {
            let left = partitions_left(&self.request, &self.work);
            left.iter().for_each(|warning| self.listener.warn(warning));
        }
        self.lease
            .record
            .details
            .warnings
            .iter()
            .for_each(|warning| self.listener.warn(warning));
        match outcome {
            Ok(None) => announce(self.report(None), self.listener),
            Ok(Some(earlier)) => {
                self.discard(true)?;
                let known = self
                    .request
                    .tables
                    .iter()
                    .filter_map(|table| table.earlier_load(&self.request.label));
                let summaries: Vec<_> = known.map(|earlier| earlier.summary).collect();
                let summaries = if summaries.is_empty() {
                    vec![earlier.summary]
                } else {
                    summaries
                };
                let report = self.record(None).of_earlier(&summaries);
                self.lease.record.details.report = serde_json::json!(report);
                self.context.engine.warehouse.settle(self.lease)?;
                announce(
                    Report {
                        replayed: true,
                        ..report
                    },
                    self.listener,
                )
            }
            Err(error) if self.lease.record.state == State::Finished => {
                self.listener.report(&self.report(None)).and(Err(error))
            }
            Err(error) => self.give_up(error),
        }
    }

    pub(super) fn may_rerun(&self, error: &Error) -> bool {
        let is_append = self
            .request
            .replace
            .iter()
            .all(|replace| matches!(replace, Replace::Nothing));
        let can_be_read_again = !matches!(self.request.rows, Rows::Supplied(_));
        error.kind == ErrorKind::Conflict
            && is_append
            && can_be_read_again
            && !self.lease.is_in_doubt
    }

    /// Whether the error may have come of reading a table's snapshot that has expired since the load was planned.
    fn lost_its_snapshot(&self, error: &Error) -> bool {
        let is_unreadable = matches!(error.kind, ErrorKind::Source | ErrorKind::Storage);
        if !is_unreadable || self.lease.is_in_doubt || self.lease.record.state == State::Finished {
            return false;
        }
        self.request
            .tables
            .iter()
            .zip(&self.request.replace)
            .any(|(table, replace)| {
                let reads_it =
                    table.definition.keyed().is_some() || !matches!(replace, Replace::Nothing);
                reads_it
                    && self
                        .context
                        .table(&table.definition.name)
                        .is_ok_and(|now| table.has_expired_in(&now))
            })
    }

    fn give_up(mut self, error: Error) -> Result<Report> {
        let is_kept = error.is_retryable() && error.kind != ErrorKind::Conflict;
        if is_kept {
            // The last epoch is sealed only now that it was not published.
            _ = self.seal();
        }
        self.record(Some(&error));
        // Until the catalog says that the load failed, a commit may need the files.
        let recorded = self
            .context
            .engine
            .warehouse
            .give_up(&mut self.lease, self.requeued_by.contains(&error.kind));
        let waits = self.lease.record.state == State::Pending;
        if recorded.is_ok() && !self.lease.is_in_doubt {
            self.discard(!is_kept && !waits).unwrap_or_else(|error| {
                self.listener
                    .warn(&format!("files are left for VACUUM: {error}"))
            });
        }
        if waits {
            return Err(error);
        }
        self.listener.report(&self.report(Some(&error)))?;
        let (label, count) = (&self.request.label, |is: fn(&Epoch) -> bool| {
            self.work.epochs.iter().filter(|epoch| is(epoch)).count()
        });
        let (published, sealed) = (
            count(|epoch| epoch.is_published),
            count(|epoch| epoch.is_sealed && epoch.is_whole),
        );
        let error = match (self.lease.record.state, self.request.is_insert()) {
            (State::Partial, _) => error.at(format_args!(
                "{label} is PARTIAL, with {published} epoch(s) published"
            )),
            (_, true) => error,
            _ => error.at(format_args!("load {label} was cancelled")),
        };
        let hint = format!("\n{sealed} epoch(s) are sealed: run it again to go on from there");
        Err(if is_kept && sealed > 0 {
            Error {
                message: error.message + &hint,
                ..error
            }
        } else {
            error
        })
    }

    /// Returns the snapshot of another run that has the label, if a table has one.
    fn attempt(&mut self) -> Result<Option<Earlier>> {
        let mut earlier = self
            .request
            .tables
            .iter()
            .find_map(|table| table.earlier_load(&self.request.label));
        if earlier.is_none() {
            let loaded = self.load();
            self.listener.progress(None);
            if let Some(plan) = &self.work.plan {
                let (details, directory) = (
                    &mut self.lease.record.details,
                    self.context.engine.warehouse.directory(),
                );
                details.rejects = write_rejects(
                    directory,
                    self.lease.record.id,
                    plan,
                    &self.work.tally,
                    self.listener,
                );
                details.warnings = warnings(
                    plan,
                    &self.work.tally,
                    details.rejects.as_deref().filter(|_| loaded.is_ok()),
                );
                details.warnings.extend(plan.settings.discards.then(|| {
                    "sink = discard: the rows were dropped, and no table has changed".to_owned()
                }));
            }
            loaded.map_err(|error| self.explain(error))?;
            earlier = self.publish(true)?;
        }
        match earlier {
            Some(earlier) if earlier.statement != self.lease.record.details.statement => {
                Err(Error::statement(format_args!(
                    "Label [{}] has already been used, in a snapshot of the table, by a different statement",
                    self.request.label
                )))
            }
            earlier => Ok(earlier),
        }
    }

    fn start_over(&mut self, rerun: u32) -> Result<()> {
        self.discard(true)?;
        self.work = Work::default();
        pause_before(rerun);
        (0..self.request.tables.len()).try_for_each(|index| self.refresh(index))?;
        if let Rows::Rewrite = self.request.rows {
            self.request.replace = vec![Replace::Files(worth_rewriting(&self.request.tables[0])?)];
        }
        Ok(())
    }

    pub(super) fn refresh(&mut self, index: usize) -> Result<()> {
        let table = &mut self.request.tables[index];
        let now =
            Some(self.context.table(&table.definition.name)?).filter(|now| now.id() == table.id());
        *table = now.ok_or_else(|| {
            Error::statement(format_args!(
                "table {} was dropped meanwhile",
                table.definition.name
            ))
        })?;
        Ok(())
    }

    /// Deletes the files that are in no sealed epoch; and, if asked, those of sealed epochs that are not published.
    fn discard(&mut self, unseals: bool) -> Result<()> {
        let unsealed = self
            .work
            .epochs
            .extract_if(.., |epoch| !epoch.is_sealed && !epoch.is_published)
            .flat_map(|epoch| epoch.files);
        let files: Vec<_> = unsealed
            .chain(std::mem::take(&mut self.work.merged))
            .collect();
        self.delete(&files)?;
        if unseals {
            discard_sealed(
                self.context,
                self.context.engine.warehouse.unseal(&self.lease)?,
            )
        } else {
            Ok(())
        }
    }

    pub(super) fn delete(&self, files: &[WrittenFile]) -> Result<()> {
        let own = |index| {
            files
                .iter()
                .filter(|file| file.table == index)
                .map(|file| file.location.clone())
                .collect::<Vec<_>>()
        };
        self.request
            .tables
            .iter()
            .enumerate()
            .try_for_each(|(index, table)| table.discard(&own(index)))
    }

    fn load(&mut self) -> Result<()> {
        let Prepared {
            mut plan,
            sources,
            values,
            query,
            unselected,
            seen,
            ..
        } = self.prepare_or_resume()?;
        (self.work.seen, self.work.skipped) = (seen, unselected);
        let details = &mut self.lease.record.details;
        (details.sources, details.input_bytes, details.splits) =
            (sources, plan.input_bytes(), plan.splits.len() as u64);
        details.input_files = plan
            .inputs
            .iter()
            .filter(|input| input.bytes_per_unit() == 1)
            .count() as u64;
        details.started = Some(chrono::Utc::now().timestamp_millis());
        self.name_files(&mut plan);
        self.context
            .engine
            .cluster()
            .check_shared(&self.request.tables)?;
        let computed = query.as_ref().map(Planned::stream).transpose()?;
        let computed = computed.map(|stream| stream.map_err(query_error).boxed());
        let outcome = self.run(
            plan,
            Feed {
                values,
                stream: computed.or(self.request.take_supplied()),
            },
            Phase::Load,
        );
        query
            .iter()
            .flat_map(|query| query.notes())
            .for_each(|note| self.listener.warn(&note));
        outcome.and_then(|()| self.check_quality())
    }

    pub(super) fn name_files(&self, plan: &mut LoadPlan) {
        plan.tables
            .iter_mut()
            .zip(&self.request.tables)
            .for_each(|(plan, table)| plan.stem = self.lease.new_stem(table));
    }

    pub(super) fn check_quality(&self) -> Result<()> {
        match self
            .request
            .settings
            .is_quality_met(self.work.tally.loaded, self.work.tally.filtered)
        {
            true => Ok(()),
            false => Err(Error::new(ErrorKind::Quality, "too many bad rows")),
        }
    }

    /// The workers know that rows were bad; only the whole tally knows which came first.
    fn explain(&self, error: Error) -> Error {
        let tally = &self.work.tally;
        let (Some(plan), Some(first), ErrorKind::Quality) =
            (&self.work.plan, tally.rejects.first(), error.kind)
        else {
            return error;
        };
        let (filtered, ratio) = (tally.filtered, plan.settings.max_filter_ratio());
        let verdict = match plan.settings.tolerates_bad_rows() {
            true => format!(
                "{filtered} of {} rows are bad, which is above max_filter_ratio {ratio}",
                filtered + tally.loaded
            ),
            false => "No bad row is allowed: to skip some, set max_filter_ratio".to_owned(),
        };
        let kept: String = self
            .lease
            .record
            .details
            .rejects
            .iter()
            .map(|path| format!(". The rejected rows are in {path}"))
            .collect();
        Error::new(
            ErrorKind::Quality,
            format_args!("{}\n{verdict}{kept}", describe_reject(plan, first)),
        )
    }

    fn report(&self, error: Option<&Error>) -> Report {
        Report::new(
            (&self.request, &self.lease.record),
            &self.work,
            self.context.engine.cluster().resources(),
            self.began.elapsed(),
            error,
        )
    }

    /// Writes the end of the load into its record, which is not saved yet.
    pub(super) fn record(&mut self, error: Option<&Error>) -> Report {
        let (report, details, tally) = (
            self.report(error),
            &mut self.lease.record.details,
            &self.work.tally,
        );
        details.finished = Some(chrono::Utc::now().timestamp_millis());
        details.rows_read = tally.loaded + tally.filtered + tally.unselected;
        (details.error, details.report) = (error.cloned(), serde_json::json!(report));
        report
    }
}

pub(super) fn announce(report: Report, listener: &mut dyn Listener) -> Result<Report> {
    listener.report(&report).map(|()| report)
}

/// So that two runs that keep meeting get out of step.
pub(super) fn pause_before(rerun: u32) {
    std::thread::sleep(Duration::from_millis(
        u64::from(uuid::Uuid::new_v4().as_bytes()[0]) * u64::from(rerun.min(8)),
    ));
}
