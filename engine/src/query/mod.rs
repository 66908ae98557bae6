//! SELECT. DataFusion plans and runs it, over our own readers.

mod functions;
mod provider;
mod prune;
mod relation;
mod scan;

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
use futures::StreamExt;
use tideload_base::Result;
use tideload_operators::Resources;
use tideload_planner::Query;
use tideload_planner::expr::{Arithmetic, Clock, Conversions, query_error, session};
use tideload_stores::runtime;

use self::provider::Provider;
pub(crate) use self::relation::{FileSet, Resolved};
pub(crate) use self::scan::{ScanFile, list_files};
use crate::context::Interruption;

/// A query that is ready to run.
pub(crate) struct Planned {
    /// With the names as the user or the table spells them.
    pub schema: SchemaRef,
    plan: Arc<dyn ExecutionPlan>,
    context: Arc<TaskContext>,
    providers: Vec<Arc<Provider>>,
    conversions: Conversions,
}

/// `relations` are those of the query, in order.
pub(crate) fn plan(
    query: &Query,
    relations: Vec<Resolved>,
    clock: Clock,
    resources: &Resources,
) -> Result<Planned> {
    // Without round-robin, a scan of a small table keeps the order of its files.
    let config = SessionConfig::new()
        .with_target_partitions(resources.threads)
        .with_batch_size(32 << 10)
        .with_round_robin_repartition(false);
    let environment = RuntimeEnvBuilder::new()
        .with_memory_limit(resources.memory() * resources.threads, 0.5)
        .with_temp_file_path(&resources.scratch);
    let conversions = Conversions::new(clock.zone);
    let state = session(clock, config, Arithmetic::AsWritten, &conversions)
        .with_runtime_env(environment.build_arc().map_err(query_error)?)
        .build();
    let context = SessionContext::new_with_state(state);
    let mut spellings: HashMap<String, String> = HashMap::new();
    let mut providers = Vec::new();
    for (index, relation) in relations.into_iter().enumerate() {
        spellings.extend(
            relation
                .columns()
                .into_iter()
                .map(|(name, _)| (name.to_lowercase(), name)),
        );
        providers.push(Arc::new(Provider::new(relation, clock.zone)?));
        let name = TableReference::bare(Query::placeholder(index));
        context
            .register_table(name, providers[index].clone())
            .map_err(query_error)?;
    }
    spellings.extend(query.spellings.clone());
    let statement = datafusion::sql::parser::Statement::Statement(Box::new(query.statement()?));
    let planned = runtime().block_on(async {
        let state = context.state();
        state
            .create_physical_plan(&state.statement_to_plan(statement).await?)
            .await
    });
    let plan = planned.map_err(query_error)?;
    let spell = |field: &Arc<Field>| {
        Field::new(
            spellings.get(field.name()).unwrap_or(field.name()),
            field.data_type().clone(),
            true,
        )
    };
    let schema = Arc::new(Schema::new(
        plan.schema().fields().iter().map(spell).collect::<Vec<_>>(),
    ));
    Ok(Planned {
        schema,
        plan,
        context: context.task_ctx(),
        providers,
        conversions,
    })
}

impl Planned {
    pub(crate) fn stream(&self) -> Result<SendableRecordBatchStream> {
        let _inside = runtime().enter();
        execute_stream(self.plan.clone(), self.context.clone()).map_err(query_error)
    }

    pub(crate) fn for_each(
        &self,
        interruption: &Interruption,
        mut take: impl FnMut(RecordBatch) -> Result<()>,
    ) -> Result<()> {
        let mut stream = self.stream()?;
        loop {
            interruption.check()?;
            match runtime().block_on(async {
                tokio::time::timeout(Duration::from_millis(100), stream.next()).await
            }) {
                Ok(Some(batch)) => take(batch.map_err(query_error)?)?,
                Ok(None) => return Ok(()),
                Err(_) => {}
            }
        }
    }

    /// What its readers and its functions had to say, so far.
    pub(crate) fn notes(&self) -> Vec<String> {
        self.providers
            .iter()
            .flat_map(|provider| provider.notes())
            .chain(self.conversions.warnings())
            .collect()
    }

    /// One operator a line, root first, two hyphens a level.
    pub(crate) fn lines(&self) -> Vec<String> {
        let text = displayable(self.plan.as_ref()).indent(false).to_string();
        let hyphenate = |line: &str| {
            format!(
                "{}{}",
                "-".repeat(line.len() - line.trim_start().len()),
                line.trim_start()
            )
        };
        text.lines()
            .map(hyphenate)
            .chain(self.providers.iter().flat_map(|provider| provider.scans()))
            .collect()
    }
}
