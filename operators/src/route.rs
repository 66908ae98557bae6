//! Sorts each batch by the worker that writes its partitions, and sends the pieces as that worker gives credit.
//!
//! Credit comes back outside the dataflow's edges, so flow control never waits on a frontier.
//!
//! Frontier: it holds a capability for each epoch that it has unsent rows of.

use std::collections::BTreeMap;
use std::rc::Rc;

use tideload_formats::Result;
use tideload_routing::{Partitioner, Rows, scatter};
use timely::Bincode;
use timely::communication::Push;
use timely::dataflow::Stream;
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::Capability;

use crate::gather::{gather, size_of_batch, whole};
use crate::parcel::{Item, Parcel};
use crate::transform::Shaped;
use crate::{Epoch, Flow};

/// Rows for another process wait until there are this many bytes of them.
const MESSAGE_BYTES: usize = 256 << 10;

/// For each worker, the way to give it credit: our index, and the bytes that we have taken in.
pub(crate) type Credits = Vec<Box<dyn Push<Bincode<(usize, usize)>>>>;

#[derive(Default)]
struct Outbox {
    items: Vec<Item>,
    bytes: usize,
}

struct Unsent {
    capability: Capability<Epoch>,
    by_worker: BTreeMap<usize, Outbox>,
}

struct Router {
    flow: Rc<Flow>,
    index: usize,
    partitioners: Vec<Partitioner>,
    unsent: BTreeMap<Epoch, Unsent>,
    unsent_bytes: usize,
    /// By worker: bytes sent that have not come back as credit.
    in_flight: Vec<usize>,
}

pub fn route<'scope>(
    shaped: Stream<'scope, Epoch, Vec<Shaped>>,
    flow: &Rc<Flow>,
) -> (Stream<'scope, Epoch, Parcel>, Credits) {
    let scope = shaped.scope();
    let mut builder = flow.operator("route", scope);
    let mut input = builder.new_input(shaped, Pipeline);
    let (mut output, stream) = builder.new_output();
    let worker = scope.worker();
    let (credits, mut returned) = worker.allocate(worker.new_identifier(), builder.operator_info().address);
    let mut router = Router {
        flow: flow.clone(),
        index: scope.index(),
        partitioners: flow.job.plan.tables.iter().map(|table| Partitioner::new(&table.table.key_fields())).collect(),
        unsent: BTreeMap::new(),
        unsent_bytes: 0,
        in_flight: vec![0; scope.peers()],
    };
    let flow = flow.clone();
    builder.build(move |_| {
        move |frontiers| {
            while let Some(Bincode::<(usize, usize)> { payload: (worker, bytes) }) = returned.recv() {
                router.in_flight[worker] -= bytes;
            }
            let mut has_moved = false;
            input.for_each(|time, batches: &mut Vec<Shaped>| {
                for shaped in batches.drain(..).filter(|_| !flow.job.is_stopped()) {
                    let capability = time.retain_least(0).expect("a message has a time");
                    router.add(shaped, capability).unwrap_or_else(|error| flow.fail(error));
                }
                has_moved |= flow.is_batch_underway.replace(false);
            });
            let is_complete = |epoch| !frontiers[0].less_equal(&epoch);
            let sent =
                router.send(is_complete, |capability, mut parcel| output.activate().give(capability, &mut parcel));
            sent.unwrap_or_else(|error| flow.fail(error));
            if flow.job.is_stopped() {
                router.unsent.clear();
                router.unsent_bytes = 0;
            }
            let is_congested = router.unsent_bytes >= router.limit();
            if (flow.is_congested.replace(is_congested) || has_moved) && !is_congested {
                flow.wake();
            }
        }
    });
    (stream, credits)
}

impl Router {
    /// Of unsent bytes.
    fn limit(&self) -> usize {
        (self.flow.job.resources.memory / 16).min(32 << 20)
    }

    fn add(&mut self, Shaped { table, batch }: Shaped, capability: Capability<Epoch>) -> Result<()> {
        let (partitioner, workers) = (&mut self.partitioners[table], self.in_flight.len());
        let numbers = partitioner.assign(&batch)?;
        let keys = partitioner.keys();
        let unsent = self.unsent.entry(*capability.time()).or_insert(Unsent { capability, by_worker: BTreeMap::new() });
        for (worker, rows) in scatter(&batch, &numbers, keys, |number, _| keys[number].owner(workers))? {
            let (outbox, bytes) = (unsent.by_worker.entry(worker).or_default(), size_of_batch(&rows.batch));
            outbox.items.push(Item { table, rows });
            outbox.bytes += bytes;
            self.unsent_bytes += bytes;
        }
        Ok(())
    }

    fn send(
        &mut self,
        is_complete: impl Fn(Epoch) -> bool,
        mut give: impl FnMut(&Capability<Epoch>, Parcel),
    ) -> Result<()> {
        let (job, limit) = (&self.flow.job, self.limit());
        // A receiver may be sent a window by every worker at once.
        let window = (2 * limit / self.in_flight.len()).max(MESSAGE_BYTES);
        let is_crowded = self.unsent_bytes >= limit / 2;
        for (&epoch, unsent) in &mut self.unsent {
            let is_local = |worker: usize| worker / job.resources.threads == job.resources.process;
            let is_due = |worker, outbox: &Outbox| {
                is_local(worker) || outbox.bytes >= MESSAGE_BYTES || is_crowded || is_complete(epoch)
            };
            let ready = unsent
                .by_worker
                .extract_if(.., |worker, outbox| self.in_flight[*worker] < window && is_due(*worker, outbox));
            for (worker, Outbox { items, bytes }) in ready.collect::<Vec<_>>() {
                self.in_flight[worker] += bytes;
                self.unsent_bytes -= bytes;
                let is_fragmented = !is_local(worker) && bytes / items.len() < MESSAGE_BYTES / 8;
                let mut parcel =
                    Parcel::new(self.index, worker, bytes, if is_fragmented { coalesce(items)? } else { items });
                let mut tally = self.flow.tally(epoch);
                tally.bytes_between_workers += if worker == self.index { 0 } else { bytes as u64 };
                if !is_local(worker) {
                    tally.bytes_between_processes += parcel.pack(job.plan.settings.wire)? as u64;
                }
                give(&unsent.capability, parcel);
            }
        }
        self.unsent.retain(|_, unsent| !unsent.by_worker.is_empty());
        Ok(())
    }
}

/// Joins neighbouring items of one table, since each batch pays for its schema on the wire.
fn coalesce(items: Vec<Item>) -> Result<Vec<Item>> {
    let join = |items: &[Item]| {
        let slices = items.iter().map(|item| whole(&item.rows.batch));
        let runs = items.iter().flat_map(|item| item.rows.runs.iter().cloned()).collect();
        Ok(Item { table: items[0].table, rows: Rows { batch: gather(&slices.collect::<Vec<_>>())?, runs } })
    };
    items.chunk_by(|one, other| one.table == other.table).map(join).collect()
}
