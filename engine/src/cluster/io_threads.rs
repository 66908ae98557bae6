//! The threads that do what a worker must not wait for. There are as many as there are tasks at once, and an operator
//! has one task at most.

use std::sync::LazyLock;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, TrySendError};
use tideload_base::STACK_BYTES;
use tideload_operators::Task;

/// A thread that gets no task for so long ends.
const IDLE_LIMIT: Duration = Duration::from_secs(10);

/// The channel holds nothing, so a task can be sent only to a thread that is waiting for one.
static IDLE: LazyLock<(Sender<Task>, Receiver<Task>)> =
    LazyLock::new(|| crossbeam_channel::bounded(0));

pub(super) fn spawn(task: Task) {
    let (sender, receiver) = &*IDLE;
    let Err(TrySendError::Full(first) | TrySendError::Disconnected(first)) = sender.try_send(task)
    else {
        return;
    };
    let builder = std::thread::Builder::new()
        .name("io".to_owned())
        .stack_size(STACK_BYTES);
    let started = builder.spawn(move || {
        first();
        while let Ok(task) = receiver.recv_timeout(IDLE_LIMIT) {
            task();
        }
    });
    started.expect("a thread for I/O can be started");
}
