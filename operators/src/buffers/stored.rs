//! A buffered batch, in memory or spilled, and the pieces of it that belong to partitions.
//!
//! All of it belongs to one operator. The counters are atomic only so that the operator can take it to an I/O thread.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use tideload_base::Result;
use tideload_formats::encode::Slice;
use tideload_formats::plain_bytes;

use super::spill::SpillFile;
use crate::gather::size_of_batch;
use crate::ipc;

/// Counts the bytes of all the batches that one operator has in memory.
#[derive(Clone, Default)]
pub(crate) struct Meter(Arc<AtomicUsize>);

impl Meter {
    pub(crate) fn get(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }
}

pub(crate) struct StoredBatch {
    batch: OnceLock<RecordBatch>,
    place: Place,
    pub rows: u32,
    /// The memory that it takes, or would take.
    pub bytes: usize,
    plain_bytes: OnceLock<usize>,
    /// How many of its rows some piece still stands for.
    live_rows: AtomicU32,
}

enum Place {
    Memory(Meter),
    Disk(Arc<SpillFile>, Range<u64>),
}

impl StoredBatch {
    pub(crate) fn in_memory(batch: RecordBatch, meter: &Meter) -> Arc<Self> {
        let bytes = size_of_batch(&batch);
        meter.0.fetch_add(bytes, Ordering::Relaxed);
        Arc::new(Self {
            rows: batch.num_rows() as u32,
            bytes,
            plain_bytes: OnceLock::new(),
            batch: batch.into(),
            place: Place::Memory(meter.clone()),
            live_rows: AtomicU32::new(0),
        })
    }

    pub(crate) fn spilled(batch: &RecordBatch, file: &Arc<SpillFile>) -> Result<Arc<Self>> {
        let bytes = size_of_batch(batch);
        let mut encoded = Vec::with_capacity(bytes + 4096);
        ipc::encode(batch, false, &mut encoded)?;
        Ok(Arc::new(Self {
            rows: batch.num_rows() as u32,
            bytes,
            plain_bytes: OnceLock::new(),
            batch: OnceLock::new(),
            place: Place::Disk(file.clone(), file.append(&encoded)?),
            live_rows: AtomicU32::new(0),
        }))
    }

    /// A spilled batch is read back once, and stays until its last piece is dropped.
    pub(crate) fn batch(&self) -> Result<&RecordBatch> {
        if let Some(batch) = self.batch.get() {
            return Ok(batch);
        }
        let Place::Disk(file, range) = &self.place else {
            unreachable!("a batch in memory is always set")
        };
        let batch = ipc::decode(&file.read(range.clone())?)?;
        Ok(self.batch.get_or_init(|| batch))
    }

    /// Whether at most half of its rows are still needed.
    pub(crate) fn is_sparse(&self) -> bool {
        self.live_rows.load(Ordering::Relaxed) <= self.rows / 2
    }
}

impl Drop for StoredBatch {
    fn drop(&mut self) {
        if let Place::Memory(meter) = &self.place {
            meter.0.fetch_sub(self.bytes, Ordering::Relaxed);
        }
    }
}

/// Consecutive rows of a stored batch that belong to one partition.
pub(crate) struct Piece {
    pub stored: Arc<StoredBatch>,
    pub offset: u32,
    pub rows: u32,
}

impl Piece {
    pub(crate) fn new(stored: &Arc<StoredBatch>, offset: u32, rows: u32) -> Self {
        stored.live_rows.fetch_add(rows, Ordering::Relaxed);
        Self {
            stored: stored.clone(),
            offset,
            rows,
        }
    }

    /// Its share of the batch's memory.
    pub(crate) fn bytes(&self) -> usize {
        self.stored.bytes * self.rows as usize / self.stored.rows as usize
    }

    /// Its share of the memory that the batch would take with no text coded.
    pub(crate) fn plain_bytes(&self) -> Result<usize> {
        let batch = self.stored.batch()?;
        let bytes = *self.stored.plain_bytes.get_or_init(|| plain_bytes(batch));
        Ok((bytes * self.rows as usize).div_ceil(self.stored.rows as usize))
    }

    pub(crate) fn slice(&self) -> Result<Slice<'_>> {
        Ok(Slice {
            batch: self.stored.batch()?,
            offset: self.offset as usize,
            rows: self.rows as usize,
        })
    }

    pub(crate) fn slices(pieces: &[Self]) -> Result<Vec<Slice<'_>>> {
        pieces.iter().map(Self::slice).collect()
    }

    /// Cuts off its first rows, which must be fewer than it has.
    pub(crate) fn take_front(&mut self, rows: u32) -> Self {
        let front = Self {
            stored: self.stored.clone(),
            offset: self.offset,
            rows,
        };
        self.offset += rows;
        self.rows -= rows;
        front
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        self.stored
            .live_rows
            .fetch_sub(self.rows, Ordering::Relaxed);
    }
}
