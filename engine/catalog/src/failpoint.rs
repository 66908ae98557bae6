//! Faults on purpose, for tests. `TIDELOAD_FAILPOINT=name:n:action` acts the nth time that a process passes the
//! point of that name: `crash`, which is the default, `full` for a full disk, `freeze` or `panic`.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use tideload_formats::{Error, ErrorKind, Result};

static ARMED: LazyLock<Option<String>> = LazyLock::new(|| std::env::var("TIDELOAD_FAILPOINT").ok());
static PASSES: AtomicU64 = AtomicU64::new(0);

pub fn failpoint(name: &str) -> Result<()> {
    let mut parts = ARMED.iter().flat_map(|armed| armed.split(':'));
    if parts.next() != Some(name)
        || PASSES.fetch_add(1, Ordering::SeqCst) + 1 != parts.next().map_or(Ok(1), str::parse).unwrap_or(1)
    {
        return Ok(());
    }
    let signal = match parts.next() {
        Some("full") => {
            return Err(Error::new(ErrorKind::Unavailable, format_args!("the disk is full at failpoint {name}")));
        }
        Some("panic") => panic!("failpoint {name}"),
        Some("freeze") => libc::SIGSTOP,
        _ => libc::SIGKILL,
    };
    // SAFETY: raising a signal touches no memory of ours.
    unsafe { libc::raise(signal) };
    Ok(())
}
