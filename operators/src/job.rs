//! What the operators of one process know of their job: the plan, the shape of the cluster, and the host that does
//! all I/O for them. None of it changes while the job runs, but for the job's share of memory.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tideload_base::{FileVersion, Output, Result, SourceFile};
use tideload_formats::BatchLimit;
use tideload_planner::{ExistingFile, LoadPlan, Written, WrittenFile};
use tideload_routing::PartitionKey;

/// Work that runs beside the workers, because it waits for a store or takes long.
pub type Task = Box<dyn FnOnce() + Send>;

/// The world outside the dataflow. A simulation puts its own in place of the engine's.
pub trait Host: Send + Sync {
    /// Opens a file. A remote store starts to fetch the bytes in `ahead` at once.
    fn open(
        &self,
        store: StoreOf,
        file: &FileVersion,
        ahead: Range<u64>,
    ) -> Result<Arc<dyn SourceFile>>;

    /// Whether using this location means waiting for the network.
    fn is_remote(&self, location: &str) -> bool;

    /// A new way to write files of the table with this index.
    fn output(&self, table: usize) -> Result<Box<dyn Output>>;

    /// Finds the files of a keyed table that rows of these partitions must be merged with.
    fn existing_files(
        &self,
        table: usize,
        partitions: &[PartitionKey],
    ) -> Result<Vec<ExistingFile>>;

    /// Writes the manifests that list these files of a table, if its format has manifests.
    fn write_manifests(&self, table: usize, files: Vec<WrittenFile>) -> Result<Written>;

    /// Runs a task on a thread that is no worker.
    fn spawn(&self, task: Task);

    /// The time since the job began in this process.
    fn now(&self) -> Duration;
}

/// Whose properties and credentials reach a file.
#[derive(Clone, Copy)]
pub enum StoreOf {
    /// Those of the plan's source with this index.
    Source(usize),
    /// Those of the plan's table with this index.
    Table(usize),
}

/// The shape of the cluster as one process sees it, and the room that it has.
///
/// Each process has one timely thread more than it has workers. That last one is its coordinator, which handles no
/// rows, and so answers at once while the workers are busy.
#[derive(Clone, Debug)]
pub struct Resources {
    /// The index of this process.
    pub process: usize,
    /// Its host and port.
    pub address: String,
    /// How many processes the cluster has.
    pub processes: usize,
    /// How many workers each process has.
    pub threads: usize,
    /// The bytes that each worker may use, over all its jobs.
    pub worker_memory: usize,
    /// How many jobs and queries run now, and so share the memory.
    pub jobs: Arc<AtomicUsize>,
    /// The directory for rows that do not fit in memory.
    pub scratch: PathBuf,
}

impl Resources {
    /// One job's share of a worker's memory. It changes as other jobs come and go.
    pub fn memory(&self) -> usize {
        self.worker_memory / self.jobs.load(Ordering::Relaxed).max(1)
    }

    /// Counts a query among those that share the memory, until the result is dropped.
    pub fn take_share(&self) -> MemoryShare {
        self.jobs.fetch_add(1, Ordering::Relaxed);
        MemoryShare(self.jobs.clone())
    }

    /// How many workers the cluster has.
    pub fn workers(&self) -> usize {
        self.threads * self.processes
    }

    /// How many timely threads a process has: its workers and its coordinator.
    pub fn peers_per_process(&self) -> usize {
        self.threads + 1
    }

    /// The process that a worker is in.
    pub(crate) fn process_of(&self, worker: usize) -> usize {
        worker / self.threads
    }

    /// Timely's index for a worker.
    pub(crate) fn peer_of(&self, worker: usize) -> usize {
        worker + self.process_of(worker)
    }

    /// Timely's index for the coordinator of a process.
    pub(crate) fn coordinator_of(&self, process: usize) -> usize {
        process * self.peers_per_process() + self.threads
    }

    /// The worker that has this index in timely, unless a coordinator has it.
    pub fn worker_at(&self, peer: usize) -> Option<usize> {
        let process = peer / self.peers_per_process();
        if peer == self.coordinator_of(process) {
            return None;
        }
        Some(peer - process)
    }

    /// The size of a spilled batch. Reading spills back keeps one batch of each in memory.
    pub(crate) fn spill_batch_bytes(&self) -> usize {
        (self.memory() / 512).clamp(64 << 10, 4 << 20)
    }
}

/// One query's part of the memory of its process.
pub struct MemoryShare(Arc<AtomicUsize>);

impl Drop for MemoryShare {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

/// One plan, as one process runs it.
pub struct Job {
    /// What is loaded, and how.
    pub plan: Arc<LoadPlan>,
    /// Who does the job's I/O.
    pub host: Box<dyn Host>,
    /// Where the job runs.
    pub resources: Resources,
}

impl Job {
    /// How large a batch of the source with this index may be.
    pub(crate) fn batch_limit(&self, source: usize) -> BatchLimit {
        BatchLimit {
            memory: self.resources.memory(),
            growth: self.plan.sources[source].mapping.growth,
        }
    }

    /// How many threads a reader may use for one file, because too few splits keep them busy.
    pub(crate) fn threads_for_each_split(&self) -> usize {
        let scan = &self.plan.scan;
        let own_splits = scan
            .splits
            .unwrap_or(usize::MAX)
            .div_ceil(scan.scanners.max(1));
        (self.resources.threads / own_splits.max(1)).max(1)
    }
}
