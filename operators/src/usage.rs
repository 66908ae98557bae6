//! What the operating system says that this process and its threads have used.

use std::time::Duration;

fn read_clock(clock: libc::clockid_t) -> Duration {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: the pointer is to a `timespec`, which the call only fills in.
    unsafe { libc::clock_gettime(clock, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// The time for which this thread has been on a core.
pub(crate) fn thread_cpu_time() -> Duration {
    read_clock(libc::CLOCK_THREAD_CPUTIME_ID)
}

/// The time for which all threads of this process have been on a core.
pub(crate) fn process_cpu_time() -> Duration {
    read_clock(libc::CLOCK_PROCESS_CPUTIME_ID)
}

/// The most memory that this process has had. Linux's `getrusage` would include the peak of its parent.
#[cfg(target_os = "linux")]
pub(crate) fn peak_memory_bytes() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    for line in status.lines() {
        if let Some(peak) = line.strip_prefix("VmHWM:") {
            let kibibytes: u64 = peak.trim_end_matches("kB").trim().parse().unwrap_or(0);
            return kibibytes << 10;
        }
    }
    0
}

/// The most memory that this process has had.
#[cfg(not(target_os = "linux"))]
pub(crate) fn peak_memory_bytes() -> u64 {
    // SAFETY: a `rusage` is plain numbers, and the call only fills it in.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage
    };
    let unit = if cfg!(target_os = "macos") { 1 } else { 1024 };
    usage.ru_maxrss as u64 * unit
}
