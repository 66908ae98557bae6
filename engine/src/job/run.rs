//! Drives an attempt that owns its label: launches its plan, watches it, and then publishes or gives up.

use std::sync::Arc;
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

use futures::StreamExt;
use tideload_catalog::store::runtime;
use tideload_catalog::{Change, Earlier, Lease, Replace, State, TableFile};
use tideload_formats::{Error, ErrorKind, Result};
use tideload_operators::{Event, Tally};
use tideload_planner::expr::query_error;
use tideload_planner::{LoadPlan, WrittenFile};

use super::outcome::{describe_reject, warnings, write_rejects};
use super::report::Report;
use super::request::{Prepared, Request};
use crate::cluster::{Launched, News};
use crate::session::{Listener, Session, Status};

const TICK: Duration = Duration::from_millis(100);
const RENEWAL: Duration = Duration::from_secs(1);
/// How long the workers of a failed job get to wind down.
const WIND_DOWN: Duration = Duration::from_secs(10);
/// How often an append is run again because another writer changed what it was planned against.
const RERUNS: u32 = 20;
const FIRST_EPOCH_SECONDS: f64 = 600.0;

pub(super) struct Run<'a> {
    request: Request,
    session: &'a Session,
    lease: Lease,
    began: Instant,
    plan: Option<Arc<LoadPlan>>,
    seen: Vec<Option<Vec<TableFile>>>,
    files: Vec<WrittenFile>,
    tally: Tally,
    epochs: u64,
    epoch_length: Duration,
}

impl<'a> Run<'a> {
    pub(super) fn new(request: Request, session: &'a Session, lease: Lease, began: Instant) -> Self {
        let epoch_length = Duration::from_secs_f64(request.settings.epoch_seconds.unwrap_or(FIRST_EPOCH_SECONDS));
        Self {
            request,
            session,
            lease,
            began,
            plan: None,
            seen: Vec::new(),
            files: Vec::new(),
            tally: Tally::default(),
            epochs: 0,
            epoch_length,
        }
    }

    pub(super) fn finish(mut self, listener: &mut dyn Listener) -> Result<()> {
        let mut outcome = self.attempt(listener);
        let is_append = self.request.replace.iter().all(|replace| matches!(replace, Replace::Nothing));
        for rerun in 0..RERUNS {
            let Some(conflict) = outcome
                .as_ref()
                .err()
                .filter(|error| error.kind == ErrorKind::Conflict && is_append && !self.lease.is_in_doubt)
            else {
                break;
            };
            listener.note(&format!("{conflict}: running it again"));
            outcome = self.start_over(rerun, listener).and_then(|()| self.attempt(listener));
        }
        self.lease.record.details.warnings.iter().for_each(|warning| listener.warn(warning));
        let warehouse = &self.session.engine.warehouse;
        let error = match outcome {
            Ok(None) => return listener.report(&self.report(None)),
            Ok(Some(earlier)) => {
                self.discard_files(listener);
                let report = self.record(None).of_earlier(&earlier.summary);
                self.lease.record.details.report = serde_json::json!(report);
                warehouse.settle(self.lease)?;
                return listener.report(&Report { replayed: true, ..report });
            }
            Err(error) if self.lease.record.state == State::Finished => {
                return listener.report(&self.report(None)).and(Err(error));
            }
            Err(error) => error,
        };
        let report = self.record(Some(&error));
        // Until the catalog says that the load failed, a commit may need the files.
        if warehouse.give_up(&mut self.lease).is_ok() && !self.lease.is_in_doubt {
            self.discard_files(listener);
        }
        listener.report(&report)?;
        Err(if self.request.is_insert() {
            error
        } else {
            error.at(format_args!("load {} was cancelled", self.request.label))
        })
    }

    /// Returns the snapshot of another run that has the label, if a table has one.
    fn attempt(&mut self, listener: &mut dyn Listener) -> Result<Option<Earlier>> {
        let mut earlier = self.request.tables.iter().find_map(|table| table.earlier_load(&self.request.label));
        if earlier.is_none() {
            let loaded = self.load(listener);
            listener.progress(None);
            if let Some(plan) = &self.plan {
                let (details, directory) = (&mut self.lease.record.details, self.session.engine.warehouse.directory());
                details.rejects = write_rejects(directory, self.lease.record.id, plan, &self.tally, listener);
                details.warnings = warnings(plan, &self.tally, details.rejects.as_deref().filter(|_| loaded.is_ok()));
            }
            loaded.map_err(|error| self.explain(error))?;
            earlier = self.publish()?;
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

    fn start_over(&mut self, rerun: u32, listener: &mut dyn Listener) -> Result<()> {
        self.discard_files(listener);
        (self.tally, self.epochs, self.plan) = Default::default();
        // So that two runs that keep meeting get out of step.
        std::thread::sleep(Duration::from_millis(
            u64::from(uuid::Uuid::new_v4().as_bytes()[0]) * u64::from(rerun.min(8)),
        ));
        for table in &mut self.request.tables {
            let now = Some(self.session.table(&table.definition.name)?).filter(|now| now.id() == table.id());
            *table = now.ok_or_else(|| {
                Error::statement(format_args!("table {} was dropped meanwhile", table.definition.name))
            })?;
        }
        Ok(())
    }

    fn discard_files(&mut self, listener: &mut dyn Listener) {
        let files = std::mem::take(&mut self.files);
        for (index, table) in self.request.tables.iter().enumerate() {
            let own: Vec<_> =
                files.iter().filter(|file| file.table == index).map(|file| file.location.clone()).collect();
            table.discard(&own).unwrap_or_else(|error| listener.warn(&format!("files are left: {error}")));
        }
    }

    fn load(&mut self, listener: &mut dyn Listener) -> Result<()> {
        let mut notes = Vec::new();
        let prepared = self.request.prepare(self.session, &mut notes);
        notes.iter().for_each(|note| listener.note(note));
        let Prepared { plan, sources, values, query, unselected, seen, .. } = prepared?;
        self.seen = seen;
        let details = &mut self.lease.record.details;
        (details.sources, details.input_bytes, details.splits) =
            (sources, plan.input_bytes(), plan.splits.len() as u64);
        details.input_files = plan.inputs.iter().filter(|input| input.bytes_per_unit() == 1).count() as u64;
        details.started = Some(chrono::Utc::now().timestamp_millis());
        self.tally.unselected = unselected;

        let (sender, batches) = tokio::sync::mpsc::channel(4);
        if let Some(values) = values {
            _ = sender.try_send(Some(Ok(values))).and_then(|()| sender.try_send(None));
        }
        let stream = query.as_ref().map(|query| query.stream()).transpose()?;
        let launched = self.session.engine.cluster.launch(plan, Some(batches))?;
        self.plan = Some(launched.job.plan.clone());
        let feeder = stream.map(|stream| {
            let job = launched.job.clone();
            let mut batches = stream.map(|batch| Some(batch.map_err(query_error))).chain(futures::stream::iter([None]));
            let wake = WakeOnDrop(job);
            runtime().spawn(async move {
                // Dropped last, when the channel has closed.
                let wake = wake;
                let sender = sender;
                while let Some(batch) = batches.next().await
                    && sender.send(batch).await.is_ok()
                {
                    wake.0.wake();
                }
            })
        });
        let outcome = self.watch(&launched, listener);
        feeder.iter().for_each(tokio::task::JoinHandle::abort);
        query.iter().flat_map(|query| query.notes()).for_each(|note| listener.warn(&note));
        outcome?;
        match self.request.settings.is_quality_met(self.tally.loaded, self.tally.filtered) {
            true => Ok(()),
            false => Err(Error::new(ErrorKind::Quality, "")),
        }
    }

    fn watch(&mut self, launched: &Launched, listener: &mut dyn Listener) -> Result<()> {
        let (mut failure, mut stopped_at): (Option<Error>, Option<Instant>) = (None, None);
        let (mut renewed, mut cut) = (Instant::now(), Instant::now());
        loop {
            match launched.news.recv_timeout(TICK.min(self.epoch_length)) {
                Ok(News::Event(Event::Epoch { files, tally, .. })) => self.take_epoch(files, *tally),
                // A bad row may be the mere sign of a broken file.
                Ok(News::Event(Event::Failed(error))) => {
                    failure = failure.filter(|first| first.kind != ErrorKind::Quality).or(Some(error));
                }
                Ok(News::Event(Event::Ended)) => return failure.map_or(Ok(()), Err),
                Ok(News::Lost(error)) => return Err(failure.unwrap_or(error)),
                Err(RecvTimeoutError::Disconnected) => return Err(Error::internal("the job vanished")),
                Err(RecvTimeoutError::Timeout) => {}
            }
            let (progress, details) = (launched.progress(), &mut self.lease.record.details);
            (details.splits_read, details.bytes_read, details.rows_read) =
                (progress.splits, progress.bytes, progress.rows);
            listener.progress(Some(Status { label: &self.request.label, total_bytes: details.input_bytes, progress }));
            if let Some(error) = failure.as_ref().filter(|_| stopped_at.is_some_and(|at| at.elapsed() > WIND_DOWN)) {
                return Err(error.clone());
            }
            if let (Err(error), None) = (self.check(&mut renewed), stopped_at) {
                (failure, stopped_at) = (failure.or(Some(error)), Some(Instant::now()));
                launched.job.stop();
            }
            if cut.elapsed() >= self.epoch_length && !launched.job.plan.is_one_epoch() {
                launched.job.cut_epoch();
                cut = Instant::now();
            }
        }
    }

    /// Fails if the load is not to go on.
    fn check(&self, renewed: &mut Instant) -> Result<()> {
        let (engine, timeout) = (&self.session.engine, self.request.settings.timeout);
        engine.interruption.check()?;
        if self.began.elapsed().as_secs() >= timeout {
            return Err(Error::new(ErrorKind::Timeout, format_args!("it ran past its timeout of {timeout} s")));
        }
        if renewed.elapsed() < RENEWAL {
            return Ok(());
        }
        *renewed = Instant::now();
        // A busy catalog is no reason to stop: publishing checks the lease again.
        engine
            .warehouse
            .renew(&self.lease)
            .or_else(|error| if error.kind == ErrorKind::Unavailable { Ok(()) } else { Err(error) })
    }

    fn take_epoch(&mut self, files: Vec<WrittenFile>, tally: Tally) {
        let target =
            |file: &WrittenFile| self.plan.as_ref().map_or(0, |plan| plan.tables[file.table].target_file_bytes);
        let are_small =
            files.iter().map(|file| file.metrics.bytes).sum::<u64>() < files.iter().map(|file| target(file) / 4).sum();
        if are_small && self.request.settings.epoch_seconds.is_none() {
            self.epoch_length = self.epoch_length.saturating_mul(2);
        }
        self.files.extend(files);
        self.tally.merge(tally);
        self.epochs += 1;
    }

    /// The workers know that rows were bad; only the whole tally knows which came first.
    fn explain(&self, error: Error) -> Error {
        let (Some(plan), Some(first), ErrorKind::Quality) = (&self.plan, self.tally.rejects.first(), error.kind) else {
            return error;
        };
        let (filtered, ratio) = (self.tally.filtered, plan.settings.max_filter_ratio());
        let verdict = match plan.settings.tolerates_bad_rows() {
            true => format!(
                "{filtered} of {} rows are bad, which is above max_filter_ratio {ratio}",
                filtered + self.tally.loaded
            ),
            false => "No bad row is allowed: to skip some, set max_filter_ratio".to_owned(),
        };
        let kept = self
            .lease
            .record
            .details
            .rejects
            .iter()
            .map(|path| format!(". The rejected rows are in {path}"))
            .collect::<String>();
        Error::new(ErrorKind::Quality, format_args!("{}\n{verdict}{kept}", describe_reject(plan, first)))
    }

    fn report(&self, error: Option<&Error>) -> Report {
        let resources = self.session.engine.cluster.resources();
        Report::new(&self.lease.record, (&self.files, &self.tally, self.epochs), resources, self.began.elapsed(), error)
    }

    /// Writes the end of the load into its record, which is not saved yet.
    fn record(&mut self, error: Option<&Error>) -> Report {
        let (report, details) = (self.report(error), &mut self.lease.record.details);
        details.finished = Some(chrono::Utc::now().timestamp_millis());
        details.rows_read = self.tally.loaded + self.tally.filtered + self.tally.unselected;
        (details.error, details.report) = (error.cloned(), serde_json::json!(report));
        report
    }

    fn publish(&mut self) -> Result<Option<Earlier>> {
        self.session.engine.interruption.check()?;
        self.record(None);
        let mut changes = Vec::new();
        for (index, (table, replace)) in self.request.tables.iter().zip(&self.request.replace).enumerate() {
            let files: Vec<_> = self.files.iter().filter(|file| file.table == index).collect();
            if files.is_empty() && matches!(replace, Replace::Chosen(chosen) if chosen.is_empty()) {
                let name = &table.definition.name;
                return Err(Error::statement(format_args!(
                    "there is no row to overwrite {name} with. To empty it, use TRUNCATE TABLE"
                )));
            }
            changes.push(Change { table, files, replace, seen: self.seen[index].as_deref(), redefined: None });
        }
        self.session.engine.warehouse.publish(Some(&mut self.lease), &changes)
    }
}

/// However the feeder of a job ends, the job must look at its channel once more.
struct WakeOnDrop(Arc<tideload_operators::Job>);

impl Drop for WakeOnDrop {
    fn drop(&mut self) {
        self.0.wake();
    }
}
