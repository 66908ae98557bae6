//! SELECT. DataFusion plans and runs it, over our own readers.
//!
//! Each relation that a query names is first looked up as a [`Resolved`]. [`plan`] shows those to
//! DataFusion as tables, and returns a [`Planned`] query, which streams its rows.

mod file_set;
mod functions;
mod listing;
mod provider;
mod prune;
mod reader;
mod relation;
mod share;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::{ExecutionPlan, displayable, execute_stream};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion::sql::TableReference;
use datafusion::sql::parser::Statement;
use futures::StreamExt;
use tideload_base::Result;
use tideload_operators::Resources;
use tideload_planner::Query;
use tideload_planner::expr::{Arithmetic, Clock, Conversions, query_error, session};
use tideload_stores::runtime;

pub(crate) use self::file_set::{FileSet, ScanFile};
pub(crate) use self::listing::FileListing;
use self::provider::Provider;
pub(crate) use self::relation::Resolved;
use crate::context::Interruption;

const ROWS_PER_BATCH: usize = 32 << 10;
/// The part of the workers' memory that a query's sorts, joins and groups may hold.
const MEMORY_FRACTION: f64 = 0.5;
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
}

/// Plans a query. `relations` holds the query's own relations, resolved and in the same order.
pub(crate) fn plan(
    query: &Query,
    relations: Vec<Resolved>,
    clock: Clock,
    resources: &Resources,
) -> Result<Planned> {
    let conversions = Conversions::new(clock.zone);
    let datafusion = start_datafusion(clock, resources, &conversions)?;

    // DataFusion sees every name in lower case. This maps a name back to how it was spelt.
    let mut spellings: HashMap<String, String> = HashMap::new();
    let mut providers = Vec::new();
    for (index, relation) in relations.into_iter().enumerate() {
        for (name, _) in relation.columns() {
            spellings.insert(name.to_lowercase(), name);
        }
        let provider = Arc::new(Provider::new(relation, clock.zone)?);
        let name = TableReference::bare(Query::placeholder(index));
        datafusion
            .register_table(name, provider.clone())
            .map_err(query_error)?;
        providers.push(provider);
    }
    spellings.extend(query.spellings.clone());

    let statement = Statement::Statement(Box::new(query.statement()?));
    let planned = runtime().block_on(async {
        let state = datafusion.state();
        let logical_plan = state.statement_to_plan(statement).await?;
        state.create_physical_plan(&logical_plan).await
    });
    let plan = planned.map_err(query_error)?;
    Ok(Planned {
        schema: respell(&plan.schema(), &spellings),
        plan,
        task_context: datafusion.task_ctx(),
        providers,
        conversions,
    })
}

fn start_datafusion(
    clock: Clock,
    resources: &Resources,
    conversions: &Conversions,
) -> Result<SessionContext> {
    // Without round-robin, a scan of a small table keeps the order of its files.
    let config = SessionConfig::new()
        .with_target_partitions(resources.threads)
        .with_batch_size(ROWS_PER_BATCH)
        .with_round_robin_repartition(false);
    let environment = RuntimeEnvBuilder::new()
        .with_memory_limit(resources.memory() * resources.threads, MEMORY_FRACTION)
        .with_temp_file_path(&resources.scratch);
    let state = session(clock, config, Arithmetic::AsWritten, conversions)
        .with_runtime_env(environment.build_arc().map_err(query_error)?)
        .build();
    Ok(SessionContext::new_with_state(state))
}

/// Gives each column the name that `spellings` has for it, and makes it nullable.
fn respell(schema: &Schema, spellings: &HashMap<String, String>) -> SchemaRef {
    let mut fields = Vec::new();
    for field in schema.fields() {
        let name = spellings.get(field.name()).unwrap_or(field.name());
        fields.push(Field::new(name, field.data_type().clone(), true));
    }
    Arc::new(Schema::new(fields))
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
        lines
    }
}
