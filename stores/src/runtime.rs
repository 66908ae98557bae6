//! The tokio runtime, and the ways in which blocking code hands work to it.

use std::sync::OnceLock;

use futures::FutureExt;
use futures::future::RemoteHandle;
use tideload_base::Result;
use tokio::runtime::{Builder, Runtime};

/// Returns the threads that talk to remote stores. The first call starts them, so
/// a load between local files never does.
pub fn runtime() -> &'static Runtime {
    static RUNTIME: OnceLock<Runtime> = OnceLock::new();
    RUNTIME.get_or_init(|| {
        Builder::new_multi_thread()
            .enable_all()
            .thread_name("tideload-io")
            .thread_stack_size(tideload_base::STACK_BYTES)
            .build()
            .expect("threads can be started")
    })
}

/// Starts `work` on the runtime. Dropping the handle stops it.
pub(crate) fn start<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> RemoteHandle<Result<T>> {
    let (task, handle) = work.remote_handle();
    runtime().spawn(task);
    handle
}

/// Runs `work` on the runtime and waits for it. The runtime's own threads must not call this.
pub fn wait<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    futures::executor::block_on(start(work))
}
