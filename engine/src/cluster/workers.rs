//! The long-lived worker threads. Each builds the same dataflow for every job, in the same order.

use std::net::TcpStream;
use std::sync::mpsc::{Receiver, TryRecvError};
use std::sync::{Arc, Once};
use std::time::Instant;

use tideload_base::{Error, Result, panic_is_caught};
use tideload_operators::{
    Epoch, Flow, Job, Resources, commit, parse, route, sink, source, transform,
};
use timely::communication::allocator::ProcessBuilder;
use timely::communication::allocator::zero_copy::initialize::initialize_networking_from_sockets;
use timely::communication::{Allocator, AllocatorBuilder, Hooks};
use timely::worker::Worker;

/// `sockets` has one for each other process.
pub(super) fn allocators(
    resources: &Resources,
    sockets: Vec<Option<TcpStream>>,
) -> Result<Vec<AllocatorBuilder>> {
    let hooks = Hooks::default();
    // Typed channels: within a process a batch moves as a pointer.
    let local = ProcessBuilder::new_typed_vector(resources.threads, hooks.refill.clone(), None);
    if resources.processes == 1 {
        return Ok(local.into_iter().map(AllocatorBuilder::Process).collect());
    }
    let (builders, guard) = initialize_networking_from_sockets(
        local,
        sockets,
        resources.process,
        resources.threads,
        hooks,
    )
    .map_err(Error::internal)?;
    // Dropping it would join timely's threads and repeat their panics. They end when their sockets close.
    std::mem::forget(guard);
    Ok(builders.into_iter().map(AllocatorBuilder::Tcp).collect())
}

/// Returns when `jobs` is closed. Whoever sends on it, or closes it, unparks this thread.
pub(super) fn work(allocator: AllocatorBuilder, jobs: Receiver<Arc<Job>>) {
    let allocator = match allocator {
        AllocatorBuilder::Thread(_) => Allocator::Thread(Default::default()),
        AllocatorBuilder::Process(builder) => Allocator::Process(builder.build()),
        AllocatorBuilder::Tcp(builder) => Allocator::Tcp(builder.build()),
    };
    let mut worker = Worker::new(Default::default(), allocator, Some(Instant::now()));
    loop {
        match jobs.try_recv() {
            Ok(job) => worker.dataflow::<Epoch, _, _>(|scope| {
                let flow = Flow::new(job, scope.index());
                let splits = source(scope, &flow);
                let parsed = parse(splits, &flow);
                let shaped = transform(parsed, &flow);
                let routed = route(shaped, &flow);
                let written = sink(routed, &flow);
                commit(written, &flow);
            }),
            Err(TryRecvError::Empty) => _ = worker.step_or_park(None),
            Err(TryRecvError::Disconnected) => return,
        }
    }
}

/// Timely's network threads panic when a peer goes. That, and a panic that is caught, is reported as an error.
pub(crate) fn quieten_reported_panics() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let print = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            let is_timely = std::thread::current()
                .name()
                .is_some_and(|name| name.starts_with("timely:"));
            if !(is_timely || panic_is_caught())
                || std::env::var_os("TIDELOAD_SHOW_PANICS").is_some()
            {
                print(panic);
            }
        }));
    });
}
