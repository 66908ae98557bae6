//! On the coordinator of process 0: collects each epoch's files and counts, and hands the epoch to the statement,
//! which seals or publishes it. On the first error it stops every operator of the cluster.
//!
//! Frontier: it has no output. An epoch has ended when the frontier has passed it. It is whole if no operator had
//! stopped by the time it was done with that epoch or an earlier one.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use crossbeam_channel::Sender;
use futures::StreamExt;
use futures::channel::mpsc::UnboundedReceiver;
use tideload_base::Error;
use tideload_planner::Written;
use tideload_routing::exchange::Reads;

use crate::Epoch;
use crate::counts::{Counts, SoleWrite};
use crate::job::Job;
use crate::launch::{EndedEpoch, Event, announce};
use crate::measures::Measures;
use crate::messages::Report;
use crate::shell::{Edge, Mailbox, Shell, by_address, epoch_at, first_open_epoch};
use crate::stop::{Failure, Stop};

pub(crate) struct Commit {
    job: Arc<Job>,
    events: Sender<Event>,
    /// The statement's requests to stop.
    requests: UnboundedReceiver<()>,
    accounts: Mailbox<Stop>,
    epochs: BTreeMap<Epoch, Collected>,
    measures: Measures,
    /// What the operators have been told, if the job has failed.
    stop: Option<Stop>,
    /// Whether every epoch that has ended was whole.
    is_whole: bool,
}

#[derive(Default)]
struct Collected {
    written: Written,
    counts: Counts,
    reads: Reads,
    sole_writes: HashSet<SoleWrite>,
}

impl Commit {
    pub(crate) fn new(
        job: Arc<Job>,
        events: Sender<Event>,
        requests: UnboundedReceiver<()>,
        accounts: Mailbox<Stop>,
    ) -> Self {
        Self {
            job,
            events,
            requests,
            accounts,
            epochs: BTreeMap::new(),
            measures: Measures::default(),
            stop: None,
            is_whole: true,
        }
    }

    fn accept(&mut self, epoch: Epoch, report: Report) {
        match report {
            Report::Counted { process, counts } => self.count(epoch, process, *counts),
            Report::Measured(mut measures) => {
                if !measures.trace.is_empty() {
                    announce(
                        &self.events,
                        Event::Traced(std::mem::take(&mut measures.trace)),
                    );
                }
                self.measures.merge(*measures);
            }
            Report::Written(written) => self
                .epochs
                .entry(epoch)
                .or_default()
                .written
                .extend(written),
            Report::Failed(failure) => self.fail(failure),
        }
    }

    fn count(&mut self, epoch: Epoch, process: usize, mut counts: Counts) {
        let collected = self.epochs.entry(epoch).or_default();
        for read in counts.reads.drain(..) {
            collected.reads.add(process, read);
        }
        // A strategy that breaks its promise of one writer would double keys or buckets.
        let mut broken_table = None;
        for write in counts.sole_writes.drain(..) {
            let table = write.table;
            if !collected.sole_writes.insert(write) {
                broken_table = Some(table);
            }
        }
        collected.counts.merge(counts);
        let Some(table) = broken_table else { return };
        collected.counts.has_lost_rows = true;
        let name = &self.job.plan.settings.exchange;
        let obstacle = self.job.plan.tables[table]
            .obstacle_to_splitting()
            .unwrap_or_default();
        let error = Error::statement(format_args!(
            "exchange {name} gave a partition to two workers, but {obstacle}"
        ));
        self.fail(Failure {
            error,
            stop: Stop::default(),
        });
    }

    fn fail(&mut self, failure: Failure) {
        announce(&self.events, Event::Failed(failure.error));
        self.stop_all(&failure.stop);
    }

    fn stop_all(&mut self, stop: &Stop) {
        let stop = stop.and(self.stop.as_ref());
        if self.stop.as_ref() == Some(&stop) {
            return;
        }
        let resources = &self.job.resources;
        for peer in 0..resources.processes * resources.peers_per_process() {
            self.accounts.post(peer, stop.clone());
        }
        self.stop = Some(stop);
    }

    /// Hands over the epochs before `first_open`, and all of them if none is open.
    fn advance(&mut self, first_open: Option<Epoch>, waker: &Waker) {
        while let Poll::Ready(Some(())) = self
            .requests
            .poll_next_unpin(&mut Context::from_waker(waker))
        {
            self.stop_all(&Stop::default());
        }
        for (epoch, collected) in self
            .epochs
            .extract_if(..first_open.unwrap_or(Epoch::MAX), |_, _| true)
        {
            self.is_whole &= !collected.counts.has_lost_rows;
            let mut tally = collected.counts.tally;
            tally.bounds = collected.reads.bounds(self.job.resources.workers());
            tally.measures = std::mem::take(&mut self.measures);
            if let Some(opened_at) = collected.counts.opened_at {
                tally.micros = (self.job.host.now() - opened_at).as_micros() as u64;
            }
            tracing::debug!(
                epoch,
                rows = tally.loaded,
                is_whole = self.is_whole,
                "an epoch has ended"
            );
            let ended = EndedEpoch {
                written: collected.written,
                tally,
                is_whole: self.is_whole,
            };
            announce(&self.events, Event::Epoch(Box::new(ended)));
        }
        if first_open.is_none() {
            announce(&self.events, Event::Ended);
        }
    }
}

/// `commit` is `None` on all threads but one.
pub(crate) fn build<'scope>(
    shell: Shell<'scope>,
    reports: Edge<'scope, Report>,
    mut commit: Option<Commit>,
) {
    let waker = shell.waker();
    let mut builder = shell.into_builder();
    let mut input = builder.new_input(reports, by_address());
    builder.build(move |_| {
        move |frontiers| {
            let Some(logic) = &mut commit else { return };
            input.for_each(|time, envelope| {
                let epoch = epoch_at(*time.least().expect("a message has a time"));
                if let Some(report) = envelope.message.take() {
                    logic.accept(epoch, report);
                }
            });
            let first_open = first_open_epoch(&frontiers[0]);
            logic.advance(first_open, &waker);
            if first_open.is_none() {
                commit = None;
            }
        }
    });
}

#[cfg(test)]
mod tests;
