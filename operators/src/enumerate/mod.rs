//! On the coordinator of process 0: lists the inputs, cuts them into splits, and deals each split to a worker that
//! has asked for one. It also tells each reader of text where its split truly starts.
//!
//! Frontier: it holds the dataflow's one source capability, at the first epoch that has a split which is not
//! finished. Ending an epoch is a downgrade of that capability.

mod backlog;
mod chain;
mod cutter;
mod queues;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use crossbeam_channel::Sender;
use futures::StreamExt;
use futures::channel::mpsc::UnboundedReceiver;
use tideload_base::Result;
use tideload_planner::{Dealing, Input};

use self::chain::Chain;
use self::cutter::Cutter;
use self::queues::{Queues, Readers};
use crate::Epoch;
use crate::job::Job;
use crate::launch::{Event, InputStream, Inputs, Progress, announce};
use crate::messages::{Order, Outlook, Request};
use crate::shell::{AfterStop, Inbox, Logic, Offload, SourceLogic, Thread, Turn};
use crate::stop::Stop;

/// How many inputs one step of listing finds.
const LISTED_AT_ONCE: usize = 1024;
/// In search of a split for one process, at most this many are cut for the others.
const MAX_QUEUED_SPLITS: usize = 100_000;
/// How often the statement hears of progress.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(50);

pub(crate) struct Enumerate {
    job: Arc<Job>,
    listing: Listing,
    /// The bytes that have been listed, by table.
    table_bytes: Vec<u64>,
    cutter: Cutter,
    chain: Chain,
    queues: Queues,
    /// A worker is here once for each split that it has asked for.
    waiting: VecDeque<usize>,
    is_stopped: bool,
    requests: Inbox<Vec<Request>>,
    /// The statement's requests for a new epoch.
    cuts: UnboundedReceiver<()>,
    events: Sender<Event>,
    /// The progress of this attempt alone.
    progress: Progress,
    progress_due: Duration,
}

enum Listing {
    /// These are all the inputs, and the cutter does not have them yet.
    Given(Vec<Input>),
    Running(Offload<InputStream, Result<Vec<Input>>>),
    Ended,
}

impl Enumerate {
    pub(crate) fn new(
        job: &Arc<Job>,
        inputs: Inputs,
        requests: Inbox<Vec<Request>>,
        cuts: UnboundedReceiver<()>,
        events: Sender<Event>,
    ) -> Self {
        Self {
            job: job.clone(),
            listing: match inputs {
                Inputs::Listed(inputs) => Listing::Given(inputs),
                Inputs::Unlisted(stream) => Listing::Running(Offload::new(stream)),
            },
            table_bytes: vec![0; job.plan.tables.len()],
            cutter: Cutter::new(job),
            chain: Chain::new(&job.plan),
            queues: Queues::new(job.resources.processes),
            waiting: VecDeque::new(),
            is_stopped: false,
            requests,
            cuts,
            events,
            progress: Progress::default(),
            progress_due: Duration::ZERO,
        }
    }

    /// Takes in the inputs that have been found, and has more looked for.
    fn list(&mut self, turn: &mut Turn<Order>) -> Result<()> {
        let inputs = match &mut self.listing {
            Listing::Ended => return Ok(()),
            Listing::Given(inputs) => {
                let inputs = std::mem::take(inputs);
                self.listing = Listing::Ended;
                inputs
            }
            Listing::Running(lister) => {
                let found = lister.finish(turn).transpose()?;
                let is_last = found
                    .as_ref()
                    .is_some_and(|found| found.len() < LISTED_AT_ONCE);
                if lister.is_idle() && (is_last || self.is_stopped) {
                    tracing::debug!("the listing has ended");
                    self.listing = Listing::Ended;
                } else if lister.is_idle() {
                    lister.start(Thread::Io, turn, |stream, _| {
                        stream.take(LISTED_AT_ONCE).collect()
                    });
                }
                found.unwrap_or_default()
            }
        };
        if inputs.is_empty() {
            return Ok(());
        }
        for input in &inputs {
            self.table_bytes[self.job.plan.sources[input.source].table] += input.bytes();
        }
        self.cutter.add(inputs)
    }

    fn is_listed(&self) -> bool {
        matches!(self.listing, Listing::Ended)
    }

    fn listed_bytes(&self) -> u64 {
        self.table_bytes.iter().sum()
    }

    fn hear(&mut self, request: Request, turn: &mut Turn<Order>) {
        match request {
            Request::Split { worker } => self.waiting.push_back(worker),
            Request::Ended { split, bounds } => {
                for confirmed in self.chain.record(split, bounds) {
                    let peer = self.job.resources.peer_of(confirmed.reader);
                    turn.emit_to(peer, confirmed.epoch, Order::Start(confirmed.start));
                }
            }
            Request::Advanced { bytes, rows } => {
                self.progress.bytes += bytes;
                self.progress.rows += rows;
            }
            Request::Finished { split } => {
                self.chain.finish(split);
                self.progress.splits += 1;
            }
        }
    }

    /// Cuts one more split. Returns false if none can be cut now.
    fn cut(&mut self) -> Result<bool> {
        let plan = &self.job.plan;
        let needs_total = plan.scan.dealing == Dealing::ByStretch && !self.is_listed();
        if self.is_stopped || needs_total || self.queues.len() >= MAX_QUEUED_SPLITS {
            return Ok(false);
        }
        let Some(cut) = self.cutter.next()? else {
            return Ok(false);
        };
        self.queues.push(
            Readers::of(&cut, plan, self.listed_bytes()),
            cut.split.number,
        );
        let is_chained = cut.split.input.is_chained(&plan.sources);
        self.chain.push(cut.split, cut.epoch, is_chained);
        Ok(true)
    }

    /// Gives the worker a split. Returns false if there is none for it now.
    fn deal(&mut self, worker: usize, turn: &mut Turn<Order>) -> Result<bool> {
        let process = self.job.resources.process_of(worker);
        let number = loop {
            if let Some(number) = self.queues.pop(worker, process) {
                break number;
            }
            if !self.cut()? {
                return Ok(false);
            }
        };
        let to_read = self.listed_bytes() - self.cutter.bytes_skipped;
        let unread_share =
            to_read.saturating_sub(self.progress.bytes) as f64 / to_read.max(1) as f64;
        let open = self.chain.get(number).expect("a queued split is open");
        open.reader = Some(worker);
        let table = self.job.plan.sources[open.split.input.source].table;
        let outlook = Outlook {
            table_bytes: self.table_bytes[table],
            unread_share,
        };
        tracing::trace!(
            split = number,
            epoch = open.epoch,
            worker,
            "a split is dealt"
        );
        turn.counts(open.epoch)
            .opened_at
            .get_or_insert_with(|| self.job.host.now());
        let order = Order::Read {
            split: open.split.clone(),
            start: open.start,
            outlook,
        };
        turn.emit_to(self.job.resources.peer_of(worker), open.epoch, order);
        Ok(true)
    }

    fn tell_progress(&mut self) {
        let now = self.job.host.now();
        if now < self.progress_due && self.first_open_epoch().is_some() {
            return;
        }
        self.progress_due = now + PROGRESS_INTERVAL;
        let progress = Progress {
            splits: self.progress.splits + self.job.plan.scan.start.split as u64,
            bytes: self.progress.bytes + self.cutter.bytes_skipped,
            rows: self.progress.rows,
        };
        announce(&self.events, Event::Progress(progress));
    }
}

impl Logic for Enumerate {
    type Input = ();
    type Output = Order;

    fn accept(&mut self, _: Epoch, (): (), _: &mut Turn<Order>) -> Result<()> {
        Ok(())
    }

    fn work(&mut self, turn: &mut Turn<Order>) -> Result<()> {
        while let Poll::Ready(Some(())) = self
            .cuts
            .poll_next_unpin(&mut Context::from_waker(&turn.waker))
        {
            self.cutter.cut_epoch();
        }
        while let Some(requests) = self.requests.next() {
            for request in requests {
                self.hear(request, turn);
            }
        }
        self.list(turn)?;
        for worker in std::mem::take(&mut self.waiting) {
            if !self.deal(worker, turn)? {
                self.waiting.push_back(worker);
            }
        }
        self.tell_progress();
        Ok(())
    }

    fn stop(&mut self, stop: &Stop) -> AfterStop {
        self.is_stopped = true;
        self.chain.keep_only(&stop.wanted_splits);
        self.queues.keep_only(&stop.wanted_splits);
        AfterStop::Continue
    }
}

impl SourceLogic for Enumerate {
    fn first_open_epoch(&self) -> Option<Epoch> {
        if let Some(epoch) = self.chain.first_epoch() {
            return Some(epoch);
        }
        let has_more = !self.is_listed() || !(self.is_stopped || self.cutter.is_empty());
        has_more.then_some(self.cutter.epoch)
    }
}
