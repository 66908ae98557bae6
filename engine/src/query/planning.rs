//! Has DataFusion plan a query, in a way that fits its memory.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::execution::TaskContext;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion::sql::TableReference;
use datafusion::sql::parser::Statement;
use tideload_base::Result;
use tideload_formats::BatchLimit;
use tideload_operators::Resources;
use tideload_planner::Query;
use tideload_planner::expr::{Arithmetic, Clock, Conversions, Losses, query_error, session};

use super::bounded::bounded;
use super::memory::{QueryMemory, operator_bytes, scan_memory};
use super::provider::{Provider, ScanOptions};
use super::sizes::hashed_bytes;
use super::{Planned, Resolved, runtime};
use crate::context::Engine;

const MAX_BATCH_ROWS: usize = 32 << 10;
/// A query is first planned for rows of this size.
const USUAL_ROW_BYTES: usize = 256;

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
    losses: Losses,
    engine: &Engine,
) -> Result<Planned> {
    if query.is_plain_count()
        && let [Resolved::Files(set)] = &relations[..]
        && let Some(count) = set.count_rows()?
    {
        let mut planned = plan(&query.with_count(count), Vec::new(), clock, losses, engine)?;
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
    for mut relation in relations {
        if let Resolved::Files(set) = &mut relation {
            set.has_places = query.reads_places && set.table().is_none();
        }
        for (name, _) in relation.columns() {
            spellings.insert(name.to_lowercase(), name);
        }
        providers.push(Arc::new(Provider::new(relation, options)?));
    }
    spellings.extend(query.spellings.clone());

    let conversions = Conversions::new(clock.zone, losses);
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
        plan: bounded(physical.plan, better.batch_rows).map_err(query_error)?,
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
