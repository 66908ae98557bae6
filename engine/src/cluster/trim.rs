//! Keeps what the allocator holds near `--memory`. Left alone, it keeps freed memory for a second,
//! and takes huge pages of which it may use little. Both make a load quicker, so they stop only
//! when memory is short.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tideload_base::{Error, Result};

/// A process is not expected to grow by more bytes a second than this.
const FASTEST_GROWTH: f64 = 4e9;
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Starts the thread that watches this process, unless it runs already.
pub(super) fn start(budget: usize) -> Result<()> {
    static IS_STARTED: AtomicBool = AtomicBool::new(false);
    if IS_STARTED.swap(true, Ordering::Relaxed) {
        return Ok(());
    }
    let builder = std::thread::Builder::new().name("trim".to_owned());
    builder
        .spawn(move || watch(budget))
        .map_err(Error::internal)?;
    Ok(())
}

fn watch(budget: usize) {
    let mut has_huge_pages = true;
    while let Some(held) = resident_bytes() {
        if has_huge_pages && held > budget / 4 * 3 || !has_huge_pages && held < budget / 4 {
            has_huge_pages = !has_huge_pages;
            allow_huge_pages(has_huge_pages);
        }
        if held > budget {
            // SAFETY: any thread may call this, and it gives back only memory that is free.
            unsafe { libmimalloc_sys::mi_collect(true) };
        }
        let room = budget.saturating_sub(held);
        let pause = Duration::from_secs_f64(room as f64 / 2.0 / FASTEST_GROWTH);
        std::thread::sleep(pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
    }
}

/// Returns `None` on a system that is not Linux.
fn resident_bytes() -> Option<usize> {
    let pages = std::fs::read_to_string("/proc/self/statm").ok()?;
    let resident: usize = pages.split(' ').nth(1)?.parse().ok()?;
    // SAFETY: sysconf only returns a number.
    let page_bytes = unsafe { libc::sysconf(libc::_SC_PAGESIZE) };
    Some(resident * page_bytes as usize)
}

#[cfg(target_os = "linux")]
fn allow_huge_pages(is_allowed: bool) {
    let is_disabled = libc::c_ulong::from(!is_allowed);
    let unused: libc::c_ulong = 0;
    // SAFETY: this only sets a flag of the process.
    unsafe {
        libc::prctl(
            libc::PR_SET_THP_DISABLE,
            is_disabled,
            unused,
            unused,
            unused,
        )
    };
}

#[cfg(not(target_os = "linux"))]
fn allow_huge_pages(_: bool) {}
