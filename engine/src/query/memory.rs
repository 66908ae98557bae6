//! Tells DataFusion's operators how much they may hold, so that they spill the rest.

use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use datafusion::common::resources_err;
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool, MemoryReservation};
use tideload_formats::BatchLimit;
use tideload_operators::Resources;

/// Operators count only a part of what they hold, so they get only this part of a query's memory.
const COUNTED_PART: usize = 3;

/// Returns the bytes that the operators of one query may hold now.
pub(super) fn operator_bytes(resources: &Resources) -> usize {
    resources.memory() * resources.threads / COUNTED_PART
}

/// Returns the memory of one thread of a scan. A query has many more batches under way than a load.
pub(super) fn scan_memory(resources: &Resources) -> usize {
    resources.memory() / 4
}

/// The memory of one query. The operators that can spill have equal parts of its share, which
/// changes as other statements come and go. The others draw on half of the process's memory, with
/// those of all other queries.
#[derive(Debug)]
pub(super) struct QueryMemory {
    resources: Resources,
    /// What all queries hold in operators that cannot spill.
    unspillable_bytes: Arc<AtomicUsize>,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    /// What each operator holds, by its id.
    held: HashMap<usize, usize>,
    spillers: usize,
}

/// A sort's merge does not say that it can spill, but it takes fewer runs at a time when it is
/// refused. Left alone, it would take all there is.
fn adapts(consumer: &MemoryConsumer) -> bool {
    consumer.can_spill() || consumer.name().starts_with("ExternalSorterMerge")
}

impl QueryMemory {
    pub(super) fn new(resources: Resources, unspillable_bytes: Arc<AtomicUsize>) -> Self {
        Self {
            resources,
            unspillable_bytes,
            state: Mutex::default(),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn has_room(&self, consumer: &MemoryConsumer, additional: usize) -> bool {
        if !adapts(consumer) {
            let half = self.resources.worker_memory * self.resources.threads / 2;
            return self.unspillable_bytes.load(Ordering::Relaxed) + additional <= half;
        }
        let state = self.state();
        let held = state.held.get(&consumer.id()).copied().unwrap_or(0);
        let part = operator_bytes(&self.resources) / state.spillers.max(1);
        // An operator has to hold a few batches in order to spill them at all.
        let least = BatchLimit::within(scan_memory(&self.resources)).bytes() * 4;
        held + additional <= part.max(least)
    }
}

impl MemoryPool for QueryMemory {
    fn name(&self) -> &str {
        "query"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.state().spillers += usize::from(consumer.can_spill());
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        let mut state = self.state();
        state.spillers -= usize::from(consumer.can_spill());
        state.held.remove(&consumer.id());
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        let consumer = reservation.consumer();
        *self.state().held.entry(consumer.id()).or_default() += additional;
        if !adapts(consumer) {
            self.unspillable_bytes
                .fetch_add(additional, Ordering::Relaxed);
        }
    }

    fn shrink(&self, reservation: &MemoryReservation, freed: usize) {
        let consumer = reservation.consumer();
        *self.state().held.entry(consumer.id()).or_default() -= freed;
        if !adapts(consumer) {
            self.unspillable_bytes.fetch_sub(freed, Ordering::Relaxed);
        }
    }

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        let consumer = reservation.consumer();
        if !self.has_room(consumer, additional) {
            return resources_err!(
                "{} has no room for {additional} bytes more",
                consumer.name()
            );
        }
        self.grow(reservation, additional);
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.state().held.values().sum()
    }
}

impl fmt::Display for QueryMemory {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name())
    }
}
