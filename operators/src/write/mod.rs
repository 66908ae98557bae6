//! Takes in the parcels of this worker's partitions, gives credit for each, and writes their rows as files.
//!
//! Whatever may wait or take long runs on an I/O thread: every step for a remote table, the sorting and merging of an
//! epoch's rows, and the sync. Parcels queue meanwhile, and since they earn no credit, their senders slow down.
//!
//! Frontier: it holds an epoch until no worker can send rows of it, and its files are durable or deleted.

mod files;
mod keyed;
mod sink;
mod sorter;
mod table;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use tideload_base::Result;
use tideload_planner::WrittenFile;

use self::sink::{Closed, Sink};
use crate::Epoch;
use crate::job::Job;
use crate::messages::{Credit, Grant};
use crate::parcel::{Label, Parcel, Shipment};
use crate::shell::{AfterStop, Logic, Mailbox, Offload, Thread, Turn};
use crate::stop::Stop;

pub(crate) struct Write {
    job: Arc<Job>,
    sink: Offload<Sink, Done>,
    /// Where the steps run that encode and append.
    thread: Thread,
    parcels: VecDeque<(Epoch, Parcel)>,
    /// The epochs that rows have come for, and that are not closed.
    open: BTreeSet<Epoch>,
    /// The epoch whose rows have been encoded as far as the worker itself does that.
    encoded: Option<Epoch>,
    is_stopped: bool,
    senders: Mailbox<Credit>,
    composers: Mailbox<Grant>,
}

/// What a step of the sink has done.
enum Done {
    Added(Vec<Label>, Result<Vec<(usize, Grant)>>),
    /// The result says whether the epoch has more to encode.
    Encoded(Epoch, Result<bool>),
    Closed(Epoch, Box<Closed>),
    Discarded,
}

impl Write {
    pub(crate) fn new(
        job: &Arc<Job>,
        worker: usize,
        senders: Mailbox<Credit>,
        composers: Mailbox<Grant>,
    ) -> Self {
        let is_remote = job
            .plan
            .tables
            .iter()
            .any(|table| job.host.is_remote(&table.data_location));
        Self {
            job: job.clone(),
            sink: Offload::new(Sink::new(job.clone(), worker)),
            thread: if is_remote {
                Thread::Io
            } else {
                Thread::Worker
            },
            parcels: VecDeque::new(),
            open: BTreeSet::new(),
            encoded: None,
            is_stopped: false,
            senders,
            composers,
        }
    }

    /// Starts the step that is due, if one is.
    fn start_step(&mut self, turn: &mut Turn<Vec<WrittenFile>>) {
        let Some(first) = self.open.first().copied() else {
            return;
        };
        if self.is_stopped {
            self.sink.start(self.thread, turn, |sink, _| {
                sink.discard();
                Done::Discarded
            });
            return;
        }
        // Closing comes before the parcels of later epochs, which may never cease.
        let is_closing =
            turn.is_complete(first) && self.parcels.iter().all(|(epoch, _)| *epoch != first);
        if is_closing && self.thread == Thread::Worker && self.encoded != Some(first) {
            self.sink.start(Thread::Worker, turn, move |sink, _| {
                Done::Encoded(first, sink.encode_some(first))
            });
        } else if is_closing {
            self.sink.start(Thread::Io, turn, move |sink, cancel| {
                Done::Closed(first, sink.close(first, cancel).into())
            });
        } else if !self.parcels.is_empty() {
            let parcels = std::mem::take(&mut self.parcels);
            self.sink.start(self.thread, turn, move |sink, _| {
                let labels = parcels.iter().map(|(_, parcel)| parcel.label).collect();
                Done::Added(labels, sink.add_all(parcels))
            });
        }
    }

    fn finish_step(&mut self, turn: &mut Turn<Vec<WrittenFile>>) -> Result<()> {
        let Some(done) = self.sink.finish(turn) else {
            return Ok(());
        };
        match done {
            Done::Added(labels, outcome) => {
                let resources = &self.job.resources;
                for (encoder, grant) in outcome? {
                    self.composers.post(resources.peer_of(encoder), grant);
                }
                for label in labels {
                    self.senders
                        .post(resources.peer_of(label.sender), label.credit());
                }
            }
            Done::Encoded(epoch, has_more) => {
                if !has_more? {
                    self.encoded = Some(epoch);
                }
            }
            Done::Closed(epoch, closed) => {
                self.open.remove(&epoch);
                turn.counts(epoch).merge(closed.counts);
                if !closed.files.is_empty() {
                    let coordinator = self
                        .job
                        .resources
                        .coordinator_of(self.job.resources.process);
                    turn.emit_to(coordinator, epoch, closed.files);
                }
                closed.outcome?;
            }
            Done::Discarded => self.open.clear(),
        }
        Ok(())
    }
}

impl Logic for Write {
    type Input = Shipment;
    type Output = Vec<WrittenFile>;

    fn accept(
        &mut self,
        epoch: Epoch,
        shipment: Shipment,
        _: &mut Turn<Self::Output>,
    ) -> Result<()> {
        if self.is_stopped {
            return Ok(());
        }
        self.open.insert(epoch);
        for parcel in shipment.parcels {
            self.parcels.push_back((epoch, parcel));
        }
        Ok(())
    }

    fn work(&mut self, turn: &mut Turn<Self::Output>) -> Result<()> {
        self.finish_step(turn)?;
        if self.sink.is_idle() {
            self.start_step(turn);
            self.finish_step(turn)?;
        }
        let may_close = self
            .open
            .first()
            .is_some_and(|first| turn.is_complete(*first));
        if self.sink.is_idle() && (may_close || !self.parcels.is_empty()) {
            turn.again();
        }
        Ok(())
    }

    fn queued_bytes(&self) -> usize {
        self.parcels
            .iter()
            .map(|(_, parcel)| parcel.label.bytes)
            .sum()
    }

    fn holds(&self, epoch: Epoch) -> bool {
        self.open.contains(&epoch)
    }

    fn stop(&mut self, _: &Stop) -> AfterStop {
        self.is_stopped = true;
        self.parcels.clear();
        self.sink.cancel();
        AfterStop::Continue
    }
}
