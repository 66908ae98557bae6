//! The first level of the exchange: sends items to their writers, as far as those have given credit.
//!
//! A worker has one lane to each worker of its own process, and one to each other process, where `relay` takes over.
//! Outboxes and credits are kept by lane, so they grow with processes plus threads. While too much waits here, `read`
//! is given no room for its next batch.
//!
//! Frontier: it holds an epoch while an outbox has items of it. A small outbox for another process waits until no
//! more can come.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tideload_base::Result;
use tideload_routing::Rows;

use crate::Epoch;
use crate::gather::{gather, whole};
use crate::job::Job;
use crate::messages::{Credit, Outgoing, Room, RouteMail};
use crate::parcel::{Contents, Item, Label, Parcel, Shipment};
use crate::shell::{Inbox, LocalMailbox, Logic, Mailbox, Turn};

/// Items for another process wait until there are about this many bytes for each of its workers.
const PARCEL_BYTES: usize = 256 << 10;
/// An outbox does not wait for more parcels than this, however many workers its process has.
const MAX_PARCELS_AWAITED: usize = 8;
const MAX_WAITING_BYTES: usize = 32 << 20;

/// The operators before a `send` on its thread.
pub(crate) enum SendMailboxes {
    /// It takes what this worker has read.
    First {
        read: LocalMailbox<Room>,
        stitch: LocalMailbox<Room>,
        route: Mailbox<RouteMail>,
    },
    /// It takes what `merge` passes on.
    Second { merge: LocalMailbox<Room> },
}

pub(crate) struct Send {
    job: Arc<Job>,
    worker: usize,
    /// By epoch and lane. A lane is named by timely's index of the thread that it leads to.
    outboxes: BTreeMap<(Epoch, usize), Outbox>,
    waiting_bytes: usize,
    /// The bytes that have been sent and have not come back as credit, by lane.
    in_flight: BTreeMap<usize, usize>,
    does_read_wait: bool,
    does_stitch_wait: bool,
    /// What `route` was last told.
    backed_up: Vec<usize>,
    mailboxes: SendMailboxes,
    credits: Inbox<Credit>,
}

struct Outbox {
    by_writer: BTreeMap<usize, Waiting>,
    bytes: usize,
    opened_at: Duration,
    is_urgent: bool,
}

#[derive(Default)]
struct Waiting {
    items: Vec<Item>,
    bytes: usize,
}

impl Send {
    pub(crate) fn new(
        job: &Arc<Job>,
        worker: usize,
        mailboxes: SendMailboxes,
        credits: Inbox<Credit>,
    ) -> Self {
        Self {
            job: job.clone(),
            worker,
            outboxes: BTreeMap::new(),
            waiting_bytes: 0,
            in_flight: BTreeMap::new(),
            does_read_wait: false,
            does_stitch_wait: false,
            backed_up: Vec::new(),
            mailboxes,
            credits,
        }
    }

    fn lane_to(&self, writer: usize) -> usize {
        let resources = &self.job.resources;
        let process = resources.process_of(writer);
        // A process with one worker has nothing to relay.
        if process == resources.process || resources.threads == 1 {
            resources.peer_of(writer)
        } else {
            resources.coordinator_of(process)
        }
    }

    fn is_local(&self, lane: usize) -> bool {
        lane / self.job.resources.peers_per_process() == self.job.resources.process
    }

    /// The bytes that may wait here.
    fn limit(&self) -> usize {
        (self.job.resources.memory() / 16).min(MAX_WAITING_BYTES)
    }

    fn is_crowded(&self) -> bool {
        self.waiting_bytes >= self.limit() / 2
    }

    /// Sends every outbox that is due and has credit.
    fn ship(&mut self, turn: &mut Turn<Shipment>) -> Result<()> {
        let resources = &self.job.resources;
        // A writer may be sent a window by every worker at once.
        let window = (2 * self.limit() / resources.workers()).max(PARCEL_BYTES);
        let parcels_awaited = resources.threads.min(MAX_PARCELS_AWAITED);
        let is_crowded = self.is_crowded();
        let addresses: Vec<(Epoch, usize)> = self.outboxes.keys().copied().collect();
        for (epoch, lane) in addresses {
            let is_local = self.is_local(lane);
            let outbox = &self.outboxes[&(epoch, lane)];
            let is_full = outbox.bytes >= PARCEL_BYTES * parcels_awaited;
            let is_due =
                is_local || outbox.is_urgent || is_crowded || is_full || turn.is_complete(epoch);
            let lane_window = if is_local {
                window
            } else {
                window * parcels_awaited
            };
            let in_flight = self.in_flight.entry(lane).or_default();
            if !is_due || *in_flight >= lane_window {
                continue;
            }
            let outbox = self
                .outboxes
                .remove(&(epoch, lane))
                .expect("it was just listed");
            *in_flight += outbox.bytes;
            self.waiting_bytes -= outbox.bytes;

            let tally = &mut turn.counts(epoch).tally;
            let mut shipment = Shipment {
                first_stop: lane,
                parcels: Vec::new(),
            };
            for (writer, waiting) in outbox.by_writer {
                let label = Label {
                    sender: self.worker,
                    writer,
                    bytes: waiting.bytes,
                    opened_at: outbox.opened_at,
                };
                let parcel = if is_local {
                    Parcel::local(label, waiting.items)
                } else {
                    Parcel::packed(label, coalesce(waiting)?, self.job.plan.settings.wire)?
                };
                let wire_bytes = parcel.wire_length() as u64;
                tally.count_traffic(
                    resources,
                    self.worker,
                    writer,
                    label.bytes as u64,
                    wire_bytes,
                );
                shipment.parcels.push(parcel);
            }
            turn.emit_to(lane, epoch, shipment);
        }
        Ok(())
    }

    /// Tells `route` which workers a full parcel is waiting for, if that has changed.
    fn tell_backed_up(&mut self) {
        let SendMailboxes::First { route, .. } = &self.mailboxes else {
            return;
        };
        let parcels_awaited = self.job.resources.threads.min(MAX_PARCELS_AWAITED);
        let mut workers = Vec::new();
        for ((_, lane), outbox) in &self.outboxes {
            // Until it is full, an outbox for another process waits of its own accord.
            if !self.is_local(*lane) && outbox.bytes < PARCEL_BYTES * parcels_awaited {
                continue;
            }
            for (writer, waiting) in &outbox.by_writer {
                if waiting.bytes >= PARCEL_BYTES {
                    workers.push(*writer);
                }
            }
        }
        workers.sort_unstable();
        workers.dedup();
        if workers != self.backed_up {
            self.backed_up.clone_from(&workers);
            route.post(
                self.job.resources.peer_of(self.worker),
                RouteMail::BackedUp(workers),
            );
        }
    }
}

/// Joins neighbouring rows of one table if the items are small, since each batch pays for its schema on the wire.
fn coalesce(waiting: Waiting) -> Result<Vec<Item>> {
    if waiting.bytes / waiting.items.len() >= PARCEL_BYTES / 8 {
        return Ok(waiting.items);
    }
    let mut joined = Vec::new();
    let mut items = waiting.items.into_iter().peekable();
    while let Some(first) = items.next() {
        let table = first.table;
        let Contents::Rows(rows) = first.contents else {
            joined.push(first);
            continue;
        };
        let mut neighbours = vec![rows];
        let is_alike =
            |item: &Item| item.table == table && matches!(item.contents, Contents::Rows(_));
        while let Some(Item {
            contents: Contents::Rows(rows),
            ..
        }) = items.next_if(is_alike)
        {
            neighbours.push(rows);
        }
        joined.push(Item {
            table,
            contents: Contents::Rows(join(neighbours)?),
        });
    }
    Ok(joined)
}

fn join(mut parts: Vec<Rows>) -> Result<Rows> {
    if parts.len() == 1 {
        return Ok(parts.remove(0));
    }
    let slices: Vec<_> = parts.iter().map(|rows| whole(&rows.batch)).collect();
    let batch = gather(&slices)?;
    let runs = parts.into_iter().flat_map(|rows| rows.runs).collect();
    Ok(Rows { batch, runs })
}

impl Logic for Send {
    type Input = Outgoing;
    type Output = Shipment;

    fn accept(&mut self, epoch: Epoch, outgoing: Outgoing, _: &mut Turn<Shipment>) -> Result<()> {
        match outgoing {
            Outgoing::EndOfBatch => self.does_read_wait = true,
            Outgoing::EndOfParkedGroup => self.does_stitch_wait = true,
            Outgoing::ToCompose { .. } => unreachable!("`compose` comes before `send`"),
            Outgoing::Item { writer, item } => {
                let bytes = item.bytes();
                let lane = self.lane_to(writer);
                let new = || Outbox {
                    by_writer: BTreeMap::new(),
                    bytes: 0,
                    opened_at: self.job.host.now(),
                    is_urgent: false,
                };
                let outbox = self.outboxes.entry((epoch, lane)).or_insert_with(new);
                outbox.is_urgent |= item.is_urgent();
                let waiting = outbox.by_writer.entry(writer).or_default();
                waiting.items.push(item);
                waiting.bytes += bytes;
                outbox.bytes += bytes;
                self.waiting_bytes += bytes;
            }
        }
        Ok(())
    }

    fn work(&mut self, turn: &mut Turn<Shipment>) -> Result<()> {
        while let Some(credit) = self.credits.next() {
            let lane = self.lane_to(credit.writer);
            *self.in_flight.entry(lane).or_default() -= credit.bytes;
            if matches!(self.mailboxes, SendMailboxes::First { .. }) {
                let waited = self.job.host.now() - credit.opened_at;
                turn.measures.batch_micros.add(waited.as_micros() as u64);
            }
        }
        self.ship(turn)?;
        self.tell_backed_up();
        if self.does_read_wait && self.waiting_bytes < self.limit() {
            self.does_read_wait = false;
            match &self.mailboxes {
                SendMailboxes::First { read, .. } => read.post(Room),
                SendMailboxes::Second { merge } => merge.post(Room),
            }
        }
        if self.does_stitch_wait
            && !self.is_crowded()
            && let SendMailboxes::First { stitch, .. } = &self.mailboxes
        {
            self.does_stitch_wait = false;
            stitch.post(Room);
        }
        Ok(())
    }

    fn queued_bytes(&self) -> usize {
        self.waiting_bytes
    }

    fn holds(&self, epoch: Epoch) -> bool {
        self.outboxes
            .range((epoch, 0)..(epoch + 1, 0))
            .next()
            .is_some()
    }
}

#[cfg(test)]
mod tests;
