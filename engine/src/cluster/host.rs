//! Gives a job's operators their stores, their I/O threads and their clock.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use tideload_base::{FileVersion, Output, Result, SourceFile};
use tideload_catalog::{ExistingFiles, write_manifests};
use tideload_operators::{Host, StoreOf, Task};
use tideload_planner::{ExistingFile, LoadPlan, Written, WrittenFile};
use tideload_routing::PartitionKey;
use tideload_stores::{Stores, is_remote};

use super::io_threads;
use super::unwritten::Unwritten;

pub(crate) struct JobHost {
    plan: Arc<LoadPlan>,
    sources: Vec<Stores>,
    tables: Vec<Stores>,
    /// What each table's rows are merged with. Process 0 has that from the start, and the others
    /// make it from the plan when they need it.
    existing: Vec<OnceLock<Result<Option<ExistingFiles>>>>,
    scratch: PathBuf,
    began: Instant,
}

impl JobHost {
    /// `known` is that of [`super::Launch::existing`] in process 0, and empty in the others.
    pub(crate) fn new(
        plan: Arc<LoadPlan>,
        known: &[Option<ExistingFiles>],
        scratch: PathBuf,
    ) -> Self {
        let mut existing: Vec<_> = known
            .iter()
            .map(|files| OnceLock::from(Ok(files.clone())))
            .collect();
        existing.resize_with(plan.tables.len(), OnceLock::new);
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
            existing,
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
        if self.plan.settings.dry_run {
            return Ok(Box::new(Unwritten::default()));
        }
        Ok(store.output(&self.scratch))
    }

    fn existing_files(
        &self,
        table: usize,
        partitions: &[PartitionKey],
    ) -> Result<Vec<ExistingFile>> {
        let of_plan = || ExistingFiles::of_plan(&self.plan.tables[table]);
        match self.existing[table].get_or_init(of_plan) {
            Ok(Some(files)) => files.find(partitions),
            Ok(None) => Ok(Vec::new()),
            Err(error) => Err(error.clone()),
        }
    }

    fn write_manifests(&self, table: usize, files: Vec<WrittenFile>) -> Result<Written> {
        if self.plan.settings.dry_run {
            return Ok(Written {
                files,
                manifests: Vec::new(),
            });
        }
        write_manifests(&self.plan.tables[table], &self.tables[table], files)
    }

    fn spawn(&self, task: Task) {
        io_threads::spawn(task);
    }

    fn now(&self) -> Duration {
        self.began.elapsed()
    }
}
