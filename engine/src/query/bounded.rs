//! Mends the two operators of DataFusion that would otherwise outgrow a query's memory.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::windows::WindowAggExec;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::StreamExt;
use tideload_formats::plain_bytes;

type Plan = Arc<dyn ExecutionPlan>;

/// Returns the plan with its windows counted, and with no sort that keeps its first rows in memory
/// if those are more than `most_kept_rows`.
pub(super) fn bounded(plan: Plan, most_kept_rows: usize) -> Result<Plan> {
    let mended = plan.transform_up(|operator| {
        if let Some(sort) = operator.downcast_ref::<SortExec>()
            && let Some(rows) = sort.fetch()
            && rows > most_kept_rows
        {
            let spilling = Arc::new(sort.with_fetch(None));
            return Ok(Transformed::yes(Arc::new(LocalLimitExec::new(
                spilling, rows,
            ))));
        }
        if let Some(window) = operator.downcast_ref::<WindowAggExec>() {
            let held: Plan = Arc::new(HeldExec(window.input().clone()));
            return operator.with_new_children(vec![held]).map(Transformed::yes);
        }
        Ok(Transformed::no(operator))
    })?;
    Ok(mended.data)
}

/// Passes rows on to an operator that holds them all, and counts them against the query's memory.
#[derive(Debug)]
struct HeldExec(Plan);

impl DisplayAs for HeldExec {
    fn fmt_as(&self, _: DisplayFormatType, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.name())
    }
}

impl ExecutionPlan for HeldExec {
    fn name(&self) -> &str {
        "HeldExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.0.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.0]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self(children.remove(0))))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let reservation = MemoryConsumer::new(self.name()).register(context.memory_pool());
        let batches = self.0.execute(partition, context)?.map(move |batch| {
            let batch = batch?;
            // The rows are there twice while they are put into one batch.
            reservation.try_grow(2 * plain_bytes(&batch))?;
            Ok(batch)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches,
        )))
    }
}
