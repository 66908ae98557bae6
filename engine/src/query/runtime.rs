//! The threads that run queries.

use std::sync::OnceLock;

use tideload_base::STACK_BYTES;
use tokio::runtime::{Builder, Runtime};

/// Returns the runtime of all queries. The first call starts it.
pub(crate) fn runtime() -> &'static Runtime {
    static RUNTIME: OnceLock<Runtime> = OnceLock::new();
    RUNTIME.get_or_init(|| {
        // A merge would start a thread for each spilled run, and the allocator keeps memory for
        // every thread. No task on these threads waits for another, so a few will do.
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Builder::new_multi_thread()
            .enable_time()
            .max_blocking_threads(cores)
            .thread_name("query")
            .thread_stack_size(STACK_BYTES)
            .build()
            .expect("threads can be started")
    })
}
