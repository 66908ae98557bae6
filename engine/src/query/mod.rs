//! SELECT. DataFusion plans and runs it, over our own readers.
//!
//! Each relation that a query names is first looked up as a [`Resolved`]. [`plan`] shows those to
//! DataFusion as tables, and returns a [`Planned`] query, which streams its rows.

mod bounded;
mod delivery;
mod file_set;
mod filters;
mod functions;
mod information;
mod jobs;
mod listing;
mod matching;
mod memory;
mod planning;
mod provider;
mod prune;
mod reader;
mod relation;
mod runtime;
mod share;
mod sizes;
mod warnings;

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::{ExecutionPlan, displayable, execute_stream};
use futures::StreamExt;
use tideload_base::Result;
use tideload_operators::MemoryShare;
use tideload_planner::expr::{Conversions, query_error};

pub(crate) use self::delivery::deliver;
pub(crate) use self::file_set::{FileSet, ScanFile};
pub(crate) use self::functions::{add_columns, file_set, take_glob};
pub(crate) use self::information::{
    CHARACTER_SET, COLLATION, ColumnFacts, is_information_schema, texts, visible_databases,
};
pub(crate) use self::listing::{FileListing, find_files, no_files};
pub(crate) use self::matching::{Search, matching_files};
pub(crate) use self::planning::plan;
use self::provider::Provider;
pub(crate) use self::relation::Resolved;
pub(crate) use self::runtime::runtime;
pub(crate) use self::warnings::{EmptyFiles, describe_blank_rows, describe_dropped_member};
use crate::context::Interruption;

/// How long a query waits for a batch before it looks for an interruption again.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// A query that is ready to run.
pub(crate) struct Planned {
    /// The columns of the result, with their names as the user or the table spells them.
    pub schema: SchemaRef,
    plan: Arc<dyn ExecutionPlan>,
    task_context: Arc<TaskContext>,
    providers: Vec<Arc<Provider>>,
    conversions: Conversions,
    /// The table whose rows were counted from its metadata, if that was all the query asked.
    counted: Option<String>,
    _share: MemoryShare,
}

impl Planned {
    /// Starts the query, and returns the stream of its rows.
    pub(crate) fn stream(&self) -> Result<SendableRecordBatchStream> {
        let _inside_runtime = runtime().enter();
        execute_stream(self.plan.clone(), self.task_context.clone()).map_err(query_error)
    }

    /// Runs the query and gives `take` each batch, until the rows end or it is interrupted.
    pub(crate) fn for_each(
        &self,
        interruption: &Interruption,
        mut take: impl FnMut(RecordBatch) -> Result<()>,
    ) -> Result<()> {
        let mut stream = self.stream()?;
        loop {
            interruption.check()?;
            // The timer must be made inside the runtime, and so inside the async block.
            let wait = async { tokio::time::timeout(POLL_INTERVAL, stream.next()).await };
            match runtime().block_on(wait) {
                Ok(Some(batch)) => take(batch.map_err(query_error)?)?,
                Ok(None) => return Ok(()),
                Err(_timed_out) => {}
            }
        }
    }

    /// Returns the warnings that the query's readers and functions have given so far.
    pub(crate) fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        for provider in &self.providers {
            notes.extend(provider.notes());
        }
        notes.extend(self.conversions.warnings());
        notes
    }

    /// Returns the lines of EXPLAIN: one for each operator, root first and with two hyphens for
    /// each level, and then one for each scan of files.
    pub(crate) fn lines(&self) -> Vec<String> {
        let text = displayable(self.plan.as_ref()).indent(false).to_string();
        let mut lines = Vec::new();
        for line in text.lines() {
            let operator = line.trim_start();
            let hyphens = "-".repeat(line.len() - operator.len());
            lines.push(format!("{hyphens}{operator}"));
        }
        for provider in &self.providers {
            lines.extend(provider.scans());
        }
        if let Some(table) = &self.counted {
            lines.push(format!("count of {table}: from its metadata"));
        }
        lines
    }
}
