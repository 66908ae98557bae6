//! What the workers of one process share while they run a plan.

mod chain;
mod queue;

use std::collections::HashMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Poll;

use arrow::array::RecordBatch;
use serde::{Deserialize, Serialize};
use tideload_base::{FileVersion, Output, Result, SourceFile};
use tideload_formats::SplitBounds;
use tideload_planner::{LoadPlan, Position};
use timely::scheduling::SyncActivator;

use self::chain::Chain;
use self::queue::SplitQueue;
use crate::{Epoch, Event};

/// What the engine does for the operators: all I/O, and talking to other processes outside the dataflow.
pub trait Host: Send + Sync {
    /// `ahead` is what will be read first.
    fn open(
        &self,
        store: StoreOf,
        file: &FileVersion,
        ahead: Range<u64>,
    ) -> Result<Arc<dyn SourceFile>>;

    /// Whether the file is far enough away to be worth asking for early.
    fn is_remote(&self, file: &FileVersion) -> bool;

    fn output(&self, table: usize) -> Result<Box<dyn Output>>;

    /// The next of the batches that process 0 computes. Whoever makes one calls [`Job::wake`].
    fn next_batch(&self) -> Poll<Option<Result<RecordBatch>>>;

    /// Has [`Job::receive`] called in another process. Either that process or this one is process 0.
    fn notify(&self, process: usize, notice: Notice);

    /// Called in process 0.
    fn report(&self, event: Event);
}

/// Whose properties reach a file.
#[derive(Clone, Copy)]
pub enum StoreOf {
    Source(usize),
    Table(usize),
}

#[derive(Clone, Debug)]
pub struct Resources {
    pub process: usize,
    pub processes: usize,
    pub threads: usize,
    /// For each worker, over all its jobs.
    pub worker_memory: usize,
    /// How many run now.
    pub jobs: Arc<AtomicUsize>,
    pub scratch: PathBuf,
}

impl Resources {
    /// One job's share of a worker's memory. It changes as other jobs come and go.
    pub fn memory(&self) -> usize {
        self.worker_memory / self.jobs.load(Ordering::Relaxed).max(1)
    }

    /// Reading spills back keeps one such batch of each in memory.
    pub(crate) fn spill_batch_bytes(&self) -> usize {
        (self.memory() / 512).clamp(64 << 10, 4 << 20)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Notice {
    /// To process 0: where a split of text turned out to start and end.
    Read(usize, SplitBounds),
    /// To the process that reads a split: where it truly starts.
    Start(Position),
    /// The job has failed. Only these splits are still parsed, in case they hold an earlier bad row.
    Stop(Range<usize>),
    /// From process 0: take no split until the epoch's end is known.
    Pause,
    /// To process 0: no split from this one on has been taken here.
    Paused(usize),
    /// From process 0: a new epoch starts with this split.
    Cut(usize),
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Progress {
    pub splits: u64,
    pub bytes: u64,
    pub rows: u64,
}

impl std::ops::Add for Progress {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            splits: self.splits + other.splits,
            bytes: self.bytes + other.bytes,
            rows: self.rows + other.rows,
        }
    }
}

pub struct Job {
    pub plan: Arc<LoadPlan>,
    pub(crate) host: Box<dyn Host>,
    pub(crate) resources: Resources,
    is_stopped: AtomicBool,
    state: Mutex<State>,
}

struct State {
    queue: SplitQueue,
    chain: Chain,
    starts: HashMap<usize, Position>,
    wanted: Range<usize>,
    /// In process 0, while an epoch is being cut: each answer so far.
    paused: Option<Vec<usize>>,
    progress: Progress,
    operators: Vec<SyncActivator>,
}

impl Job {
    pub fn new(plan: Arc<LoadPlan>, host: Box<dyn Host>, resources: Resources) -> Self {
        let (chain, starts) = Chain::new(&plan);
        let state = State {
            queue: SplitQueue::new(&plan, resources.process),
            chain,
            starts: starts
                .into_iter()
                .map(|start| (start.split, start))
                .collect(),
            wanted: 0..plan.splits.len(),
            paused: None,
            progress: Progress::default(),
            operators: Vec::new(),
        };
        Self {
            plan,
            host,
            resources,
            is_stopped: AtomicBool::new(false),
            state: Mutex::new(state),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state
            .lock()
            .unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    /// Of this process.
    pub fn progress(&self) -> Progress {
        self.state().progress
    }

    /// Has every operator look at the job again.
    pub fn wake(&self) {
        self.state()
            .operators
            .iter()
            .for_each(|operator| _ = operator.activate());
    }

    /// Ends the job on every worker, soon.
    pub fn stop(&self) {
        self.send(0, Notice::Stop(0..0));
    }

    /// In process 0: ends the epoch after the splits that are being read.
    pub fn cut_epoch(&self) {
        if self.state().paused.is_none() {
            self.state().paused = Some(Vec::new());
            (0..self.plan.scanners).for_each(|process| self.send(process, Notice::Pause));
        }
    }

    pub(crate) fn send(&self, process: usize, notice: Notice) {
        let is_here = process == self.resources.process;
        if !is_here {
            self.host.notify(process, notice.clone());
        }
        // A failure must show here before the operator that met it lets go of its epoch.
        if is_here || matches!(notice, Notice::Stop(_)) {
            self.receive(notice);
        }
    }

    pub fn receive(&self, notice: Notice) {
        let (mut state, mut replies) = (self.state(), Vec::new());
        let is_news = !matches!(notice, Notice::Read(..) | Notice::Pause | Notice::Paused(_));
        match notice {
            Notice::Read(split, bounds) => {
                let starts = state.chain.record(&self.plan, split, bounds);
                replies.extend(
                    starts
                        .into_iter()
                        .map(|start| (self.plan.splits[start.split].process, Notice::Start(start))),
                );
            }
            Notice::Start(start) => _ = state.starts.insert(start.split, start),
            Notice::Stop(still) => {
                self.is_stopped.store(true, Ordering::SeqCst);
                state.wanted = state.wanted.start.max(still.start)..state.wanted.end.min(still.end);
                let others = if self.resources.process == 0 {
                    1..self.resources.processes
                } else {
                    0..0
                };
                others.for_each(|process| self.host.notify(process, Notice::Stop(still.clone())));
            }
            Notice::Pause => replies.push((0, Notice::Paused(state.queue.pause()))),
            Notice::Paused(untaken) => {
                state
                    .paused
                    .iter_mut()
                    .for_each(|answers| answers.push(untaken));
                if let Some(answers) = state
                    .paused
                    .take_if(|answers| answers.len() == self.plan.scanners)
                {
                    let split = answers.into_iter().max().unwrap_or(0);
                    replies.extend(
                        (0..self.plan.scanners).map(|process| (process, Notice::Cut(split))),
                    );
                }
            }
            Notice::Cut(split) => state.queue.cut(&self.plan, split),
        }
        drop(state);
        replies
            .into_iter()
            .for_each(|(process, notice)| self.send(process, notice));
        if is_news {
            self.wake();
        }
    }

    pub(crate) fn watch(&self, operator: SyncActivator) {
        self.state().operators.push(operator);
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.is_stopped.load(Ordering::SeqCst)
    }

    pub(crate) fn is_wanted(&self, split: usize) -> bool {
        self.state().wanted.contains(&split)
    }

    /// The next split for this process, with its epoch.
    pub(crate) fn claim(&self) -> Option<(usize, Epoch)> {
        let state = &mut *self.state();
        state.queue.claim(&self.plan, &state.wanted)
    }

    /// No split of this process that is left has an earlier epoch. `None` if none is left.
    pub(crate) fn next_epoch(&self) -> Option<Epoch> {
        let state = self.state();
        state.queue.next_epoch(&state.wanted)
    }

    /// Of this process's input.
    pub(crate) fn unread_share(&self) -> f64 {
        let state = self.state();
        state.queue.total_bytes.saturating_sub(state.progress.bytes) as f64
            / state.queue.total_bytes.max(1) as f64
    }

    pub(crate) fn take_start(&self, split: usize) -> Option<Position> {
        self.state().starts.remove(&split)
    }

    pub(crate) fn advance(&self, more: Progress) {
        let state = &mut *self.state();
        state.progress = state.progress + more;
    }
}
