//! CANCEL LOAD, CLEAN LABEL, OPTIMIZE and VACUUM.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt64Array};
use arrow::datatypes::Int64Type;
use tideload_base::{DatabaseName, Error, Result, TableName};
use tideload_planner::Query;

use super::Session;
use crate::job::{self, Listener, Request};

impl Session {
    pub(super) fn cancel_loads(&self, query: &Query, listener: &mut dyn Listener) -> Result<()> {
        let (mut ids, mut has_cancelled) = (Vec::<i64>::new(), false);
        self.plan(query, listener)?
            .for_each(&self.context.interruption, |batch| {
                ids.extend(batch.column(0).as_primitive::<Int64Type>().values());
                Ok(())
            })?;
        for id in ids {
            let Some(unpublished) = self.context.engine.warehouse.cancel(id)? else {
                continue;
            };
            has_cancelled = true;
            job::discard_sealed(&self.context, unpublished).unwrap_or_else(|error| {
                listener.warn(&format!("files are left for VACUUM: {error}"))
            });
        }
        if has_cancelled {
            Ok(())
        } else {
            Err(Error::statement(
                "there is nothing to cancel: no such load is unfinished. See SHOW LOAD",
            ))
        }
    }

    pub(super) fn clean_labels(
        &self,
        label: Option<&str>,
        database: Option<&DatabaseName>,
        listener: &mut dyn Listener,
    ) -> Result<()> {
        let database = self.context.database.complete(database);
        self.context
            .catalog(&database)?
            .require_database(&database.name)?;
        if database.external().is_some() {
            listener.note("in another catalog a label stays taken while a snapshot has it");
        }
        self.context
            .engine
            .warehouse
            .clean_labels(&database.to_string(), label)
    }

    /// Deletes the files that a DROP TABLE left when it was cut off.
    pub(super) fn finish_deletions(&self, listener: &mut dyn Listener) -> Result<()> {
        for error in self
            .context
            .engine
            .warehouse
            .finish_deletions(&self.context.lent())?
        {
            listener.warn(&error.message);
        }
        Ok(())
    }

    /// What a session does once, before its first statement.
    pub(super) fn begin(&self, listener: &mut dyn Listener) -> Result<()> {
        if let Err(displaced) = self.context.engine.warehouse.check_at_home() {
            listener.warn(&displaced.message);
        }
        // The keys that a deletion needs may come with a later statement, so a failure is not worth a warning yet.
        self.context
            .engine
            .warehouse
            .finish_deletions(&self.context.lent())
            .map(drop)
    }

    pub(super) fn optimize(&self, name: &TableName, listener: &mut dyn Listener) -> Result<()> {
        let Some(request) = Request::of_optimize(name, &self.context)? else {
            listener.note(&format!("{name} has no files to compact"));
            return Ok(());
        };
        job::execute(&request, &self.context, listener).map(drop)
    }

    pub(super) fn vacuum(
        &self,
        name: &TableName,
        retain_hours: Option<u64>,
    ) -> Result<RecordBatch> {
        let table = self.context.table(name)?;
        let done = self
            .context
            .catalog(table.definition.name.database())?
            .vacuum(&table, retain_hours.map(|hours| hours as i64 * 3_600_000))?;
        let columns = [
            ("ExpiredSnapshots", done.snapshots),
            ("DeletedFiles", done.files),
            ("DeletedBytes", done.bytes),
        ];
        Ok(RecordBatch::try_from_iter(columns.map(|(name, count)| {
            (name, Arc::new(UInt64Array::from(vec![count])) as ArrayRef)
        }))?)
    }
}
