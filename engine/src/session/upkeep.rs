//! CANCEL LOAD, CLEAN LABEL, OPTIMIZE and VACUUM, and the finishing of deletions that were cut off.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt64Array};
use arrow::datatypes::Int64Type;
use tideload_base::{DatabaseName, Error, Result, TableName};
use tideload_planner::Query;

use super::Session;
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
        label: Option<&str>,
        database: Option<&DatabaseName>,
        listener: &mut dyn Listener,
    ) -> Result<()> {
        let database = self.context.database.complete(database);
        let catalog = self.context.catalog(&database)?;
        catalog.require_database(&database.name)?;
        if database.external().is_some() {
            listener.note("in another catalog a label stays taken while a snapshot has it");
        }
        let warehouse = &self.context.engine.warehouse;
        warehouse.clean_labels(&database.to_string(), label)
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
