//! SELECT. DataFusion plans and runs it, over our own readers.
//!
//! Each relation that a query names is first looked up as a [`Resolved`]. [`plan`] shows those to
//! DataFusion as tables, and returns a [`Planned`] query, which streams its rows.

mod delivery;
mod file_set;
mod filters;
mod functions;
mod listing;
mod memory;
mod provider;
mod prune;
mod reader;
mod relation;
mod runtime;
mod share;
mod sizes;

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
use tideload_formats::BatchLimit;
use tideload_operators::{MemoryShare, Resources};
use tideload_planner::Query;
use tideload_planner::expr::{Arithmetic, Clock, Conversions, query_error, session};

pub(crate) use self::delivery::deliver;
pub(crate) use self::file_set::{FileSet, ScanFile};
pub(crate) use self::listing::FileListing;
use self::memory::{QueryMemory, operator_bytes, scan_memory};
use self::provider::{Provider, ScanOptions};
pub(crate) use self::relation::Resolved;
pub(crate) use self::runtime::runtime;
use self::sizes::hashed_bytes;
use crate::context::{Engine, Interruption};

const MAX_BATCH_ROWS: usize = 32 << 10;
/// A query is first planned for rows of this size.
const USUAL_ROW_BYTES: usize = 256;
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

/// The choices that fit a plan to its memory.
#[derive(Clone, Copy, PartialEq)]
struct Fit {
    batch_rows: usize,
    /// A join that sorts both sides can spill. One that hashes a side is quicker, and cannot.
    sorts_to_join: bool,
}

/// Plans a query. `relations` holds the query's own relations, resolved and in the same order.
pub(crate) fn plan(
    query: &Query,
    relations: Vec<Resolved>,
    clock: Clock,
    engine: &Engine,
) -> Result<Planned> {
    if query.is_plain_count()
        && let [Resolved::Files(set)] = &relations[..]
        && let Some(count) = set.count_rows()?
    {
        let mut planned = plan(&query.with_count(count), Vec::new(), clock, engine)?;
        planned.counted = Some(set.name.clone());
        return Ok(planned);
    }

    let resources = engine.cluster().resources().clone();
    let share = resources.take_share();
    let mut limit = BatchLimit {
        memory: resources.worker_memory,
        growth: query.growth(),
    };
    limit.check_fits(1, "the values that are computed for one row")?;
    limit.memory = scan_memory(&resources);
    let options = ScanOptions {
        zone: clock.zone,
        limit,
        // Any operator but a projection gathers rows into batches of its own.
        is_sampled: query
            .as_simple()
            .is_none_or(|select| select.filter.is_some()),
    };

    // DataFusion sees every name in lower case. This maps a name back to how it was spelt.
    let mut spellings: HashMap<String, String> = HashMap::new();
    let mut providers = Vec::new();
    for relation in relations {
        for (name, _) in relation.columns() {
            spellings.insert(name.to_lowercase(), name);
        }
        providers.push(Arc::new(Provider::new(relation, options)?));
    }
    spellings.extend(query.spellings.clone());

    let conversions = Conversions::new(clock.zone);
    let planner = Planner {
        query,
        providers: &providers,
        clock,
        conversions: &conversions,
        resources: &resources,
        engine,
    };
    let first = Fit {
        batch_rows: limit.rows(USUAL_ROW_BYTES).min(MAX_BATCH_ROWS),
        sorts_to_join: false,
    };
    let mut physical = planner.plan(first)?;
    // Only a plan tells which columns and files are read.
    let better = planner.refit(first, physical.plan.as_ref(), limit);
    if better != first {
        physical = planner.plan(better)?;
    }
    Ok(Planned {
        schema: respell(&physical.plan.schema(), &spellings),
        plan: physical.plan,
        task_context: physical.task_context,
        providers,
        conversions,
        counted: None,
        _share: share,
    })
}

struct Planner<'a> {
    query: &'a Query,
    providers: &'a [Arc<Provider>],
    clock: Clock,
    conversions: &'a Conversions,
    resources: &'a Resources,
    engine: &'a Engine,
}

struct Physical {
    plan: Arc<dyn ExecutionPlan>,
    task_context: Arc<TaskContext>,
}

impl Planner<'_> {
    fn plan(&self, fit: Fit) -> Result<Physical> {
        let datafusion = self.start_datafusion(fit)?;
        for (index, provider) in self.providers.iter().enumerate() {
            provider.forget_scans();
            let name = TableReference::bare(Query::placeholder(index));
            datafusion
                .register_table(name, provider.clone())
                .map_err(query_error)?;
        }
        let statement = Statement::Statement(Box::new(self.query.statement()?));
        let planned = runtime().block_on(async {
            let state = datafusion.state();
            let logical_plan = state.statement_to_plan(statement).await?;
            state.create_physical_plan(&logical_plan).await
        });
        Ok(Physical {
            plan: planned.map_err(query_error)?,
            task_context: datafusion.task_ctx(),
        })
    }

    fn refit(&self, mut fit: Fit, plan: &dyn ExecutionPlan, limit: BatchLimit) -> Fit {
        let scans: Vec<_> = self
            .providers
            .iter()
            .flat_map(|provider| provider.sizes())
            .collect();
        // A joined row has the values of all its scans.
        let batch_rows = limit.rows(scans.iter().map(|scan| scan.row_bytes).sum());
        if batch_rows < fit.batch_rows {
            fit.batch_rows = batch_rows;
        }
        fit.sorts_to_join = hashed_bytes(plan, &scans) > operator_bytes(self.resources);
        fit
    }

    fn start_datafusion(&self, fit: Fit) -> Result<SessionContext> {
        let resources = self.resources;
        // DataFusion sorts to join only when it has several partitions.
        let partitions = resources.threads.max(1 + usize::from(fit.sorts_to_join));
        // Without round-robin, a scan of a small table keeps the order of its files.
        let config = SessionConfig::new()
            .with_target_partitions(partitions)
            .with_batch_size(fit.batch_rows)
            .with_round_robin_repartition(false)
            .with_sort_spill_reservation_bytes(0)
            .set_bool("datafusion.optimizer.prefer_hash_join", !fit.sorts_to_join);
        let memory = QueryMemory::new(resources.clone(), self.engine.unspillable_bytes.clone());
        let environment = RuntimeEnvBuilder::new()
            .with_memory_pool(Arc::new(memory))
            .with_max_temp_directory_size(u64::MAX)
            .with_temp_file_path(&resources.scratch);
        let state = session(self.clock, config, Arithmetic::AsWritten, self.conversions)
            .with_runtime_env(environment.build_arc().map_err(query_error)?)
            .build();
        Ok(SessionContext::new_with_state(state))
    }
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
        if let Some(table) = &self.counted {
            lines.push(format!("count of {table}: from its metadata"));
        }
        lines
    }
}
