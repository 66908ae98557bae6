//! What a statement needs of the workers. The cluster implements it, and so does the simulation.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use tideload_base::{Error, Result};
use tideload_catalog::{ExistingFiles, StoredTable};
use tideload_operators::{BatchStream, Controls, Event, Inputs, Resources};
use tideload_planner::{LoadPlan, Settings};

/// Batches on their way to a load. `None` marks their end, so a channel that closes without it has lost some.
pub(crate) type Batches = tokio::sync::mpsc::Receiver<Option<Result<RecordBatch>>>;

/// A plan, with what only process 0 gets.
pub(crate) struct Launch {
    pub plan: Arc<LoadPlan>,
    pub inputs: Inputs,
    /// For each table, the files that its rows are merged with, if they are.
    pub existing: Vec<Option<ExistingFiles>>,
    /// The rows of the input of batches, if the plan has one.
    pub batches: Option<BatchStream>,
}

/// The workers of all processes, as one thing that runs plans.
pub(crate) trait Runner: Send + Sync {
    fn resources(&self) -> &Resources;

    /// Refuses settings that these workers cannot honour.
    fn check_settings(&self, settings: &Settings) -> Result<()>;

    /// Fails unless every process sees the local tables where process 0 does.
    fn check_shared(&self, tables: &[StoredTable]) -> Result<()>;

    fn launch(&self, launch: Launch) -> Result<Box<dyn RunningJob>>;

    /// Fails if the cluster has broken.
    fn check(&self) -> Result<()>;

    /// Returns when the cluster takes no more jobs, and fails if it broke.
    fn ended(&self) -> Result<()>;

    /// Has every other process end with this outcome.
    fn finish(&self, error: Option<&Error>);
}

/// A job that the workers are running, as process 0 sees it.
pub(crate) trait RunningJob {
    /// Waits for the job's next event, for `timeout` at most.
    fn next_event(&mut self, timeout: Duration) -> Option<Event>;

    fn controls(&self) -> &Controls;

    /// The time since it was launched.
    fn elapsed(&self) -> Duration;
}
