//! The long-lived timely threads of a process: its workers and its coordinator. Each builds the same dataflow for
//! every job, in the same order.

use std::net::TcpStream;
use std::sync::Once;
use std::time::Instant;

use crossbeam_channel::{Receiver, TryRecvError};
use tideload_base::{Error, Result, panic_is_caught};
use tideload_operators::{Resources, Seat};
use timely::communication::allocator::ProcessBuilder;
use timely::communication::allocator::zero_copy::initialize::initialize_networking_from_sockets;
use timely::communication::{Allocator, AllocatorBuilder, Hooks};
use timely::worker::Worker;

use super::secure::Channel;
use super::timely_logs;

/// One allocator for each timely thread of the process. `sockets` has one for each other process.
pub(crate) fn allocators(
    resources: &Resources,
    sockets: Vec<Option<Channel>>,
) -> Result<Vec<AllocatorBuilder>> {
    let mut hooks = Hooks::default();
    timely_logs::log_communication(&mut hooks, resources.processes)?;
    let threads = resources.peers_per_process();
    // The channels are typed, so that within a process a batch moves as a pointer.
    let local = ProcessBuilder::new_typed_vector(threads, hooks.refill.clone(), None);
    if resources.processes == 1 {
        return Ok(local.into_iter().map(AllocatorBuilder::Process).collect());
    }
    let (builders, guard) =
        initialize_networking_from_sockets(local, sockets, resources.process, threads, hooks)
            .map_err(Error::internal)?;
    // Dropping it would join timely's threads and repeat their panics. They end when their sockets close.
    std::mem::forget(guard);
    Ok(builders.into_iter().map(AllocatorBuilder::Tcp).collect())
}

/// Runs jobs until `seats` is closed. Whoever sends on that channel, or closes it, unparks this thread.
pub(super) fn work(allocator: AllocatorBuilder, seats: Receiver<Seat>, log: Option<TcpStream>) {
    let allocator = match allocator {
        AllocatorBuilder::Thread(_) => Allocator::Thread(Default::default()),
        AllocatorBuilder::Process(builder) => Allocator::Process(builder.build()),
        AllocatorBuilder::Tcp(builder) => Allocator::Tcp(builder.build()),
    };
    let mut worker = Worker::new(Default::default(), allocator, Some(Instant::now()));
    if let Some(log) = log {
        timely_logs::log_worker(&worker, log);
    }
    loop {
        match seats.try_recv() {
            Ok(seat) => seat.build(&mut worker),
            Err(TryRecvError::Empty) => {
                worker.step_or_park(None);
            }
            Err(TryRecvError::Disconnected) => return,
        }
    }
}

/// Timely's network threads panic when a peer goes. That, and a panic that is caught, is reported as an error, and so
/// is not printed.
pub(crate) fn quieten_reported_panics() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let print = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            let is_timely = std::thread::current()
                .name()
                .is_some_and(|name| name.starts_with("timely:"));
            let is_reported = is_timely || panic_is_caught();
            if !is_reported || std::env::var_os("TIDELOAD_SHOW_PANICS").is_some() {
                print(panic);
            }
        }));
    });
}
