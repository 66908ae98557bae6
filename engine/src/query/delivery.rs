//! Hands a query's rows to a client that may stop reading. While no other statement waits, the
//! query waits for its client. Otherwise its rows go to the disk, so that it can end and give up
//! its memory.

use std::collections::VecDeque;
use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use tideload_base::{Error, ErrorKind, Result, STACK_BYTES, catch_panic};
use tideload_formats::BatchLimit;
use tideload_operators::Spool;

use super::Planned;
use crate::context::{Admission, Context, Interruption};

/// How many pieces of a result may wait in memory.
const QUEUED_PIECES: usize = 2;
/// One result takes no more of the disk than this.
const MAX_SPOOLED_BYTES: u64 = 2 << 30;
/// The disk must also have this many times as much free as a result takes.
const FREE_PER_SPOOLED_BYTE: u64 = 16;
/// With no room left on the disk, a client may hold up other statements for this long.
const PATIENCE: Duration = Duration::from_secs(60);
/// How often a query that waits for its client looks whether others wait too.
const TICK: Duration = Duration::from_millis(50);

/// The rows between a query and its client. Those in memory come before those on the disk.
struct Queue {
    in_memory: VecDeque<RecordBatch>,
    on_disk: Spool,
    has_query_ended: bool,
    has_client_gone: bool,
}

struct Delivery<'a> {
    queue: Mutex<Queue>,
    changed: Condvar,
    admission: &'a Admission,
    interruption: &'a Interruption,
    scratch: PathBuf,
}

/// Runs a query on another thread, and gives `take` its rows. Returns the query's warnings.
pub(crate) fn deliver(
    planned: Planned,
    context: &Context,
    take: impl FnMut(RecordBatch) -> Result<()>,
) -> Result<Vec<String>> {
    let scratch = context.engine.cluster().resources().scratch.clone();
    let delivery = &Delivery {
        queue: Mutex::new(Queue {
            in_memory: VecDeque::new(),
            on_disk: Spool::new(scratch.clone()),
            has_query_ended: false,
            has_client_gone: false,
        }),
        changed: Condvar::new(),
        admission: &context.engine.admission,
        interruption: &context.interruption,
        scratch,
    };
    let place = context.leave_place();
    let produce = move || {
        let outcome = catch_panic(move || delivery.produce(planned));
        drop(place);
        delivery.change(|queue| queue.has_query_ended = true);
        outcome.map_err(Error::internal)?
    };
    std::thread::scope(|scope| {
        let builder = std::thread::Builder::new().name("query".to_owned());
        let producer = builder
            .stack_size(STACK_BYTES)
            .spawn_scoped(scope, produce)
            .map_err(Error::internal)?;
        let taken = catch_panic(|| delivery.consume(take));
        delivery.change(|queue| queue.has_client_gone = true);
        let produced = producer.join().map_err(|_| Error::internal("a panic"));
        taken.map_err(Error::internal)??;
        produced?
    })
}

/// Returns the bytes that are free on the disk of a directory, or 0 if that cannot be told.
fn free_bytes(directory: &Path) -> u64 {
    let Ok(path) = CString::new(directory.as_os_str().as_bytes()) else {
        return 0;
    };
    // SAFETY: the struct holds only numbers, so zero is a value of it.
    let mut found: libc::statvfs = unsafe { std::mem::zeroed() };
    // SAFETY: both pointers are valid for the call. If it fails, the numbers stay zero.
    unsafe { libc::statvfs(path.as_ptr(), &mut found) };
    (found.f_bavail as u64).saturating_mul(found.f_frsize as u64)
}

impl Delivery<'_> {
    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn change(&self, change: impl FnOnce(&mut Queue)) {
        change(&mut self.queue());
        self.changed.notify_all();
    }

    fn produce(&self, planned: Planned) -> Result<Vec<String>> {
        planned.for_each(self.interruption, |batch| {
            for piece in BatchLimit::within(0).cut(batch) {
                self.push(&piece)?;
            }
            Ok(())
        })?;
        Ok(planned.notes())
    }

    fn push(&self, piece: &RecordBatch) -> Result<()> {
        let mut queue = self.queue();
        let mut patient_since = Instant::now();
        loop {
            self.interruption.check()?;
            if queue.has_client_gone {
                return Err(Error::new(ErrorKind::Interrupted, "the client has gone"));
            }
            let spooled = queue.on_disk.bytes();
            if spooled == 0 && queue.in_memory.len() < QUEUED_PIECES {
                // A slice would keep its whole batch in memory.
                let rows = UInt32Array::from_iter_values(0..piece.num_rows() as u32);
                queue.in_memory.push_back(take_record_batch(piece, &rows)?);
                break;
            }
            if !self.admission.is_crowded() {
                patient_since = Instant::now();
            } else if spooled
                < MAX_SPOOLED_BYTES.min(free_bytes(&self.scratch) / FREE_PER_SPOOLED_BYTE)
            {
                queue.on_disk.push(piece)?;
                break;
            } else if patient_since.elapsed() > PATIENCE {
                return Err(Error::new(
                    ErrorKind::Timeout,
                    "the client does not read its result, no more of it fits in --spill-dir, and other statements \
                     wait for its memory: read it sooner, or raise --memory",
                ));
            }
            let before = queue.on_disk.count();
            let waited = self.changed.wait_timeout(queue, TICK);
            queue = waited.unwrap_or_else(PoisonError::into_inner).0;
            // A client that reads, however slowly, keeps its result.
            if queue.on_disk.count() < before {
                patient_since = Instant::now();
            }
        }
        self.changed.notify_all();
        Ok(())
    }

    fn consume(&self, mut take: impl FnMut(RecordBatch) -> Result<()>) -> Result<()> {
        while let Some(piece) = self.pop()? {
            self.changed.notify_all();
            self.interruption.check()?;
            take(piece)?;
        }
        Ok(())
    }

    fn pop(&self) -> Result<Option<RecordBatch>> {
        let mut queue = self.queue();
        loop {
            if let Some(piece) = queue.in_memory.pop_front() {
                return Ok(Some(piece));
            }
            if queue.on_disk.bytes() > 0 || queue.has_query_ended {
                return queue.on_disk.pop();
            }
            queue = self
                .changed
                .wait(queue)
                .unwrap_or_else(PoisonError::into_inner);
        }
    }
}
