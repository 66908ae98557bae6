//! Gives a job's operators their stores, their I/O threads and their clock.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tideload_base::{FileVersion, Output, Result, SourceFile};
use tideload_catalog::write_manifests;
use tideload_operators::{Host, StoreOf, Task};
use tideload_planner::{LoadPlan, Written, WrittenFile};
use tideload_stores::{Stores, is_remote};

use super::io_threads;

pub(crate) struct JobHost {
    plan: Arc<LoadPlan>,
    sources: Vec<Stores>,
    tables: Vec<Stores>,
    scratch: PathBuf,
    began: Instant,
}

impl JobHost {
    pub(crate) fn new(plan: Arc<LoadPlan>, scratch: PathBuf) -> Self {
        let sources = plan
            .sources
            .iter()
            .map(|source| Stores::new(source.store.clone()))
            .collect();
        let tables = plan
            .tables
            .iter()
            .map(|table| Stores::new(table.store.clone()))
            .collect();
        Self {
            plan,
            sources,
            tables,
            scratch,
            began: Instant::now(),
        }
    }
}

impl Host for JobHost {
    fn open(
        &self,
        store: StoreOf,
        file: &FileVersion,
        ahead: Range<u64>,
    ) -> Result<Arc<dyn SourceFile>> {
        let stores = match store {
            StoreOf::Source(source) => &self.sources[source],
            StoreOf::Table(table) => &self.tables[table],
        };
        stores.at(&file.location)?.open(file, ahead)
    }

    fn is_remote(&self, location: &str) -> bool {
        is_remote(location)
    }

    fn output(&self, table: usize) -> Result<Box<dyn Output>> {
        let store = self.tables[table].at(&self.plan.tables[table].data_location)?;
        Ok(store.output(&self.scratch))
    }

    fn write_manifests(&self, table: usize, files: Vec<WrittenFile>) -> Result<Written> {
        write_manifests(&self.plan.tables[table], &self.tables[table], files)
    }

    fn spawn(&self, task: Task) {
        io_threads::spawn(task);
    }

    fn now(&self) -> Duration {
        self.began.elapsed()
    }
}
