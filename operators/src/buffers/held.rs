//! A buffered batch, in memory or spilled, and the pieces of it that belong to partitions.

use std::cell::{Cell, OnceCell};
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use arrow::array::RecordBatch;
use tideload_base::{Error, ErrorKind, Result};
use tideload_formats::encode::Slice;

use crate::gather::size_of_batch;
use crate::ipc;

/// The bytes of all the batches that an operator has in memory.
pub(crate) type Meter = Rc<Cell<usize>>;

pub(crate) struct Held {
    batch: OnceCell<RecordBatch>,
    place: Place,
    pub rows: u32,
    pub bytes: usize,
    /// Rows that some piece still stands for.
    pub live_rows: Cell<u32>,
}

enum Place {
    Memory(Meter),
    Disk(Rc<SpillFile>, Range<u64>),
}

impl Held {
    pub(crate) fn in_memory(batch: RecordBatch, meter: &Meter) -> Rc<Self> {
        let (rows, bytes) = (batch.num_rows() as u32, size_of_batch(&batch));
        meter.update(|total| total + bytes);
        Rc::new(Self {
            batch: batch.into(),
            place: Place::Memory(meter.clone()),
            rows,
            bytes,
            live_rows: Cell::new(0),
        })
    }

    pub(crate) fn spilled(batch: &RecordBatch, file: &Rc<SpillFile>) -> Result<Rc<Self>> {
        let (rows, bytes) = (batch.num_rows() as u32, size_of_batch(batch));
        let mut encoded = Vec::with_capacity(bytes + 4096);
        ipc::encode(batch, false, &mut encoded)?;
        let range = file.append(&encoded)?;
        Ok(Rc::new(Self {
            batch: OnceCell::new(),
            place: Place::Disk(file.clone(), range),
            rows,
            bytes,
            live_rows: Cell::new(0),
        }))
    }

    /// A spilled batch is read back once, and stays until its last piece is dropped.
    pub(crate) fn batch(&self) -> Result<&RecordBatch> {
        if let (None, Place::Disk(file, range)) = (self.batch.get(), &self.place) {
            _ = self.batch.set(ipc::decode(&file.read(range.clone())?)?);
        }
        Ok(self.batch.get().expect("it is in memory now"))
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        if let Place::Memory(meter) = &self.place {
            meter.update(|total| total - self.bytes);
        }
    }
}

/// Consecutive rows of one partition.
pub(crate) struct Piece {
    pub held: Rc<Held>,
    pub offset: u32,
    pub rows: u32,
}

impl Piece {
    pub(crate) fn new(held: &Rc<Held>, offset: u32, rows: u32) -> Self {
        held.live_rows.update(|live| live + rows);
        Self {
            held: held.clone(),
            offset,
            rows,
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.held.bytes * self.rows as usize / self.held.rows as usize
    }

    pub(crate) fn slice(&self) -> Result<Slice<'_>> {
        Ok(Slice {
            batch: self.held.batch()?,
            offset: self.offset as usize,
            rows: self.rows as usize,
        })
    }

    /// Cuts off the first rows, which are fewer than it has.
    pub(crate) fn take_front(&mut self, rows: u32) -> Self {
        let front = Self {
            held: self.held.clone(),
            offset: self.offset,
            rows,
        };
        (self.offset, self.rows) = (self.offset + rows, self.rows - rows);
        front
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        self.held.live_rows.update(|live| live - self.rows);
    }
}

/// It has no name, so it goes with the process however that ends.
pub(crate) struct SpillFile {
    file: File,
    directory: PathBuf,
    pub length: Cell<u64>,
}

impl SpillFile {
    pub(crate) fn create(directory: &Path) -> Result<Rc<Self>> {
        let file =
            tempfile::tempfile_in(directory).map_err(|error| spill_error(directory, error))?;
        Ok(Rc::new(Self {
            file,
            directory: directory.to_owned(),
            length: Cell::new(0),
        }))
    }

    pub(crate) fn append(&self, bytes: &[u8]) -> Result<Range<u64>> {
        let range = self.length.get()..self.length.get() + bytes.len() as u64;
        self.file
            .write_all_at(bytes, range.start)
            .map_err(|error| spill_error(&self.directory, error))?;
        self.length.set(range.end);
        Ok(range)
    }

    pub(crate) fn read(&self, range: Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        self.file
            .read_exact_at(&mut bytes, range.start)
            .map_err(|error| spill_error(&self.directory, error))?;
        Ok(bytes)
    }
}

fn spill_error(directory: &Path, error: std::io::Error) -> Error {
    let kind = if error.kind() == std::io::ErrorKind::StorageFull {
        ErrorKind::Unavailable
    } else {
        ErrorKind::Storage
    };
    Error::new(
        kind,
        format_args!(
            "cannot spill to {}: {error}. Change --spill-dir or --memory",
            directory.display()
        ),
    )
}
