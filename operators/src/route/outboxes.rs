//! What waits to be sent to each worker, and the credit that lets it go.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::time::{Duration, Instant};

use tideload_base::Result;
use tideload_routing::Rows;

use crate::gather::{gather, size_of_batch, whole};
use crate::parcel::{Cargo, Item, Parcel};
use crate::{Epoch, Flow};

/// Rows for another process wait until there are this many bytes of them.
const MESSAGE_BYTES: usize = 256 << 10;

struct Outbox {
    items: Vec<Item>,
    bytes: usize,
    opened: Instant,
}

pub(super) struct Outboxes {
    flow: Rc<Flow>,
    /// By epoch and worker.
    waiting: BTreeMap<(Epoch, usize), Outbox>,
    bytes: usize,
    /// By worker: bytes sent that have not come back as credit, and when each of those parcels was opened.
    in_flight: Vec<(usize, VecDeque<Instant>)>,
    /// Under `link_bytes_per_second`.
    link_free_at: Instant,
}

impl Outboxes {
    pub(super) fn new(flow: &Rc<Flow>) -> Self {
        let in_flight =
            vec![Default::default(); flow.job.resources.threads * flow.job.resources.processes];
        Self {
            flow: flow.clone(),
            waiting: BTreeMap::new(),
            bytes: 0,
            in_flight,
            link_free_at: Instant::now(),
        }
    }

    /// Of waiting bytes.
    fn limit(&self) -> usize {
        (self.flow.job.resources.memory() / 16).min(32 << 20)
    }

    pub(super) fn is_full(&self) -> bool {
        self.bytes >= self.limit()
    }

    pub(super) fn is_crowded(&self) -> bool {
        self.bytes >= self.limit() / 2
    }

    pub(super) fn has(&self, epoch: Epoch) -> bool {
        self.waiting
            .range((epoch, 0)..(epoch + 1, 0))
            .next()
            .is_some()
    }

    pub(super) fn clear(&mut self) {
        (self.waiting, self.bytes) = Default::default();
    }

    /// The workers, in order, for which a full message could not be sent.
    pub(super) fn backed_up(&self) -> Vec<usize> {
        let full = self
            .waiting
            .iter()
            .filter(|(_, outbox)| outbox.bytes >= MESSAGE_BYTES);
        let mut workers: Vec<usize> = full.map(|((_, worker), _)| *worker).collect();
        workers.sort_unstable();
        workers
    }

    pub(super) fn push(&mut self, address: (Epoch, usize), table: usize, cargo: Cargo) {
        let bytes = match &cargo {
            Cargo::Rows(rows) => size_of_batch(&rows.batch),
            Cargo::Group(_, group) => group.bytes() as usize,
        };
        let outbox = self.waiting.entry(address).or_insert_with(|| Outbox {
            items: Vec::new(),
            bytes: 0,
            opened: Instant::now(),
        });
        outbox.items.push(Item { table, cargo });
        outbox.bytes += bytes;
        self.bytes += bytes;
    }

    pub(super) fn credit(&mut self, worker: usize, bytes: usize) {
        let (in_flight, opened) = &mut self.in_flight[worker];
        *in_flight -= bytes;
        if let Some(opened) = opened.pop_front() {
            self.flow.measures.borrow_mut().batch_micros.0 += opened.elapsed().as_micros() as u64;
        }
    }

    /// Returns how long the link stays busy, if something waits for it.
    pub(super) fn send(
        &mut self,
        is_read: impl Fn(Epoch) -> bool,
        mut give: impl FnMut(Epoch, Parcel),
    ) -> Result<Option<Duration>> {
        let (flow, is_crowded, mut wait) = (self.flow.clone(), self.is_crowded(), None);
        let (resources, settings) = (&flow.job.resources, &flow.job.plan.settings);
        // A receiver may be sent a window by every worker at once.
        let window = (2 * self.limit() / self.in_flight.len()).max(MESSAGE_BYTES);
        for (epoch, worker) in self.waiting.keys().copied().collect::<Vec<_>>() {
            let is_local = worker / resources.threads == resources.process;
            let is_due = is_local
                || is_crowded
                || self.waiting[&(epoch, worker)].bytes >= MESSAGE_BYTES
                || is_read(epoch);
            if !is_due || self.in_flight[worker].0 >= window {
                continue;
            }
            if let Some(busy) = self
                .link_free_at
                .checked_duration_since(Instant::now())
                .filter(|_| !is_local)
            {
                wait = Some(busy);
                continue;
            }
            let Outbox {
                items,
                bytes,
                opened,
            } = self
                .waiting
                .remove(&(epoch, worker))
                .expect("it is waiting");
            self.in_flight[worker].0 += bytes;
            self.in_flight[worker].1.push_back(opened);
            self.bytes -= bytes;
            let is_fragmented = !is_local && bytes / items.len() < MESSAGE_BYTES / 8;
            let mut parcel = Parcel::new(
                flow.worker,
                worker,
                bytes,
                if is_fragmented {
                    coalesce(items)?
                } else {
                    items
                },
            );
            let packed = if is_local {
                0
            } else {
                parcel.pack(settings.wire)?
            };
            let mut tally = flow.tally(epoch);
            tally.bytes_between_workers += if worker == flow.worker {
                0
            } else {
                bytes as u64
            };
            tally.bytes_between_processes += packed as u64;
            if let Some(rate) = settings.link_bytes_per_second.filter(|_| !is_local) {
                self.link_free_at = Instant::now()
                    + Duration::from_secs_f64((packed * resources.threads) as f64 / rate as f64);
            }
            give(epoch, parcel);
        }
        Ok(wait)
    }
}

/// Joins neighbouring rows of one table, since each batch pays for its schema on the wire.
fn coalesce(items: Vec<Item>) -> Result<Vec<Item>> {
    let join = |items: &[Item]| {
        let all = || items.iter().filter_map(|item| item.cargo.rows());
        if items.len() == 1 {
            return Ok(items[0].clone());
        }
        let batch = gather(&all().map(|rows| whole(&rows.batch)).collect::<Vec<_>>())?;
        let runs = all().flat_map(|rows| rows.runs.iter().cloned()).collect();
        Ok(Item {
            table: items[0].table,
            cargo: Cargo::Rows(Rows { batch, runs }),
        })
    };
    let are_alike = |one: &Item, other: &Item| {
        one.table == other.table && one.cargo.rows().and(other.cargo.rows()).is_some()
    };
    items.chunk_by(are_alike).map(join).collect()
}
