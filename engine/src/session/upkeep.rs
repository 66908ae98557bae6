//! CANCEL LOAD, UNDO LOAD, CLEAN LABEL, the control of jobs, OPTIMIZE and VACUUM, and the finishing of deletions that were cut off.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt64Array};
use arrow::datatypes::Int64Type;
use tideload_base::{DatabaseName, Error, Result, TableName, suggestion};
use tideload_catalog::LabelUse;
use tideload_planner::Query;
use tideload_planner::ast::{JobControl, WrittenLabel};

use super::Session;
use super::alter::despite_conflicts;
use crate::job::{self, Listener, Request};

const MILLIS_PER_HOUR: i64 = 3_600_000;

impl Session {
    /// Runs CANCEL LOAD, whose query gives the ids of the jobs in its first column.
    pub(super) fn cancel_loads(&self, query: &Query, listener: &mut dyn Listener) -> Result<()> {
        let mut ids: Vec<i64> = Vec::new();
        self.plan(query, listener)?
            .for_each(&self.context.interruption, |batch| {
                ids.extend(batch.column(0).as_primitive::<Int64Type>().values());
                Ok(())
            })?;
        let mut has_cancelled = false;
        for id in ids {
            let Some(unpublished) = self.context.engine.warehouse.cancel(id)? else {
                continue;
            };
            has_cancelled = true;
            if let Err(error) = job::discard_sealed(&self.context, unpublished) {
                listener.warn(&format!("files are left for VACUUM: {error}"));
            }
        }
        if !has_cancelled {
            return Err(Error::statement(
                "there is nothing to cancel: no such load is unfinished. See SHOW LOAD",
            ));
        }
        Ok(())
    }

    /// Runs CLEAN LABEL.
    pub(super) fn clean_labels(
        &self,
        written: Option<&WrittenLabel>,
        from: Option<&DatabaseName>,
        listener: &mut dyn Listener,
    ) -> Result<()> {
        let mut database = self.context.database.complete(from);
        let mut label = None;
        if let Some(written) = written {
            let (own_database, name) = self.context.label(written)?;
            label = Some(name);
            if from.is_none() {
                database = own_database;
            }
        }
        self.context
            .rights
            .require(tideload_planner::ast::Privilege::Load, &database)?;
        let catalog = self.context.catalog(&database)?;
        catalog.require_database(&database.name)?;
        if database.external().is_some() {
            listener.note("in another catalog a label stays taken while a snapshot has it");
        }
        let warehouse = &self.context.engine.warehouse;
        let database = database.to_string();
        let loads = warehouse.loads(Some(&database), label.as_deref())?;
        if loads
            .iter()
            .any(|load| load.details.label_use == LabelUse::NewFiles)
        {
            listener.note("a label with new_files_only still knows its files, since the table keeps that ledger");
        }
        warehouse.clean_labels(&database, label.as_deref())
    }

    /// Runs UNDO LOAD.
    pub(super) fn undo_load(
        &self,
        label: &str,
        database: Option<&DatabaseName>,
        listener: &mut dyn Listener,
    ) -> Result<()> {
        let database = self.context.database.complete(database);
        let undone = despite_conflicts(|| job::undo(&database, label, &self.context))?;
        for table in &undone.passed_over {
            listener.note(&format!(
                "{table} has been edited, so it keeps the bad rows of {label}. DELETE takes them out by their label"
            ));
        }
        if undone.changed.is_empty() {
            listener.note(&format!(
                "{label} has no rows in any table. The label is free again"
            ));
        } else {
            listener.note(&format!(
                "{label} is undone in {}. The label is free again",
                undone.changed.join(", ")
            ));
        }
        Ok(())
    }

    /// Runs PAUSE JOB, RESUME JOB or DROP JOB. The server sees the change in the catalog.
    pub(super) fn control_job(&self, name: &str, control: JobControl) -> Result<()> {
        let warehouse = &self.context.engine.warehouse;
        let mut jobs = warehouse.streaming_jobs()?;
        jobs.retain(|job| self.context.rights.controls(job.submission.user.as_deref()));
        let Some(job) = jobs.iter().find(|job| job.name == name) else {
            if matches!(control, JobControl::Drop { if_exists: true }) {
                return Ok(());
            }
            let hint = suggestion(name, jobs.iter().map(|job| job.name.as_str()));
            return Err(Error::statement(format_args!(
                "job {name} does not exist{hint}"
            )));
        };
        match control {
            JobControl::Pause => warehouse.change_streaming_job(job.id, |job| job.is_paused = true),
            JobControl::Resume => warehouse.change_streaming_job(job.id, |job| {
                job.is_paused = false;
                job.error = None;
            }),
            JobControl::Drop { .. } => warehouse.drop_streaming_job(job.id),
        }
    }

    /// Deletes the files that a DROP TABLE left when it was cut off, and warns of any that stay.
    pub(super) fn finish_deletions(&self, listener: &mut dyn Listener) -> Result<()> {
        let warehouse = &self.context.engine.warehouse;
        for error in warehouse.finish_deletions(&self.context.lent())? {
            listener.warn(&error.message);
        }
        Ok(())
    }

    /// Does what a session does once, before its first statement.
    pub(super) fn begin(&self, listener: &mut dyn Listener) -> Result<()> {
        let warehouse = &self.context.engine.warehouse;
        if let Err(displaced) = warehouse.check_at_home() {
            listener.warn(&displaced.message);
        }
        // The keys that a deletion needs may come with a later statement, so a failure is not
        // worth a warning yet.
        for error in warehouse.finish_deletions(&self.context.lent())? {
            tracing::debug!(%error, "a deletion is still unfinished");
        }
        Ok(())
    }

    /// Runs OPTIMIZE.
    pub(super) fn optimize(&self, name: &TableName, listener: &mut dyn Listener) -> Result<()> {
        let Some(request) = Request::of_optimize(name, &self.context)? else {
            listener.note(&format!("{name} has no files to compact"));
            return Ok(());
        };
        job::execute(&request, &self.context, listener)?;
        Ok(())
    }

    /// Runs VACUUM, and returns one row that counts what it removed.
    pub(super) fn vacuum(
        &self,
        name: &TableName,
        retain_hours: Option<u64>,
    ) -> Result<RecordBatch> {
        let table = self.context.table(name)?;
        let catalog = self.context.catalog(table.definition.name.database())?;
        let retain_millis = retain_hours.map(|hours| hours as i64 * MILLIS_PER_HOUR);
        let removed = catalog.vacuum(&table, retain_millis)?;
        let column = |count: u64| -> ArrayRef { Arc::new(UInt64Array::from(vec![count])) };
        Ok(RecordBatch::try_from_iter([
            ("ExpiredSnapshots", column(removed.snapshots)),
            ("DeletedFiles", column(removed.files)),
            ("DeletedBytes", column(removed.bytes)),
        ])?)
    }
}
