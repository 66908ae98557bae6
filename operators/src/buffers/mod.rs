//! The rows of many partitions, kept as pieces of the batches that they came in.

mod group_size;
mod partition;
mod spill;
mod spool;
mod stored;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use arrow::array::UInt32Array;
use arrow::compute::take_record_batch;
use foldhash::HashMap;
use tideload_base::Result;
use tideload_routing::{PartitionKey, Rows, Run};

pub(crate) use self::group_size::{EARLY_GROUP, GroupSize};
pub(crate) use self::partition::{Amount, Partition};
pub(crate) use self::spill::SpillFile;
pub use self::spool::Spool;
pub(crate) use self::stored::{Meter, Piece, StoredBatch};
use crate::gather::gather;
use crate::job::Resources;

/// Past this much, partitions with enough rows are encoded before their row groups are full. Memory that is used
/// again is quicker than memory that is new.
pub(crate) const COMFORTABLE_BYTES: usize = 48 << 20;
/// It is enough for a few partitions to fill row groups.
const MAX_KEPT_BYTES: usize = 96 << 20;
/// Pieces that are released are copied into batches of about this size.
const GATHERED_BYTES: usize = 2 << 20;

/// The memory for rows that stay at the worker that read them.
pub(crate) fn kept_budget(resources: &Resources) -> usize {
    (resources.memory() / 8).min(MAX_KEPT_BYTES)
}

/// A partition, by its number, whose buffered rows go to a writer.
#[derive(Clone, Copy)]
pub(crate) struct Release {
    pub partition: usize,
    pub writer: usize,
}

pub(crate) struct Buffers {
    /// They are numbered in the order that they were first seen, which is also the order of each spill.
    pub partitions: Vec<Partition>,
    numbers: HashMap<PartitionKey, usize>,
    meter: Meter,
    spill_file: Option<Arc<SpillFile>>,
}

impl Buffers {
    pub(crate) fn new(meter: &Meter) -> Self {
        Self {
            partitions: Vec::new(),
            numbers: HashMap::default(),
            meter: meter.clone(),
            spill_file: None,
        }
    }

    /// Whether any rows are in memory.
    pub(crate) fn has_rows(&self) -> bool {
        self.partitions
            .iter()
            .any(|partition| !partition.is_empty())
    }

    /// The number of a partition that has been seen.
    pub(crate) fn find(&self, key: &PartitionKey) -> Option<usize> {
        self.numbers.get(key).copied()
    }

    /// The number of a partition, which may be new.
    pub(crate) fn number(&mut self, key: &PartitionKey) -> usize {
        if let Some(number) = self.find(key) {
            return number;
        }
        let number = self.partitions.len();
        self.numbers.insert(key.clone(), number);
        self.partitions.push(Partition {
            key: key.clone(),
            ..Partition::default()
        });
        number
    }

    /// Returns the partitions that now have `full` in memory.
    pub(crate) fn add(&mut self, rows: Rows, full: Amount) -> Vec<usize> {
        let stored = StoredBatch::in_memory(rows.batch, &self.meter);
        let mut offset = 0;
        let mut filled = Vec::new();
        for run in rows.runs {
            let number = self.number(&run.key);
            let partition = &mut self.partitions[number];
            partition.push(Piece::new(&stored, offset, run.rows));
            if partition.in_memory.reaches(full) {
                filled.push(number);
            }
            offset += run.rows;
        }
        filled
    }

    /// Takes out all the rows of some partitions. Returns them in batches, each with its writer.
    pub(crate) fn release(&mut self, releases: &[Release]) -> Result<Vec<(usize, Rows)>> {
        let mut released = Vec::new();
        // A piece that is only a part of its batch has to be copied.
        let mut parts: BTreeMap<usize, (Vec<Run>, Vec<Piece>)> = BTreeMap::new();
        for release in releases {
            let partition = &mut self.partitions[release.partition];
            for piece in partition.take(Amount::ALL) {
                let run = Run {
                    key: partition.key.clone(),
                    rows: piece.rows,
                };
                if piece.rows == piece.stored.rows {
                    released.push((
                        release.writer,
                        Rows {
                            batch: piece.stored.batch()?.clone(),
                            runs: vec![run],
                        },
                    ));
                } else {
                    let (runs, pieces) = parts.entry(release.writer).or_default();
                    runs.push(run);
                    pieces.push(piece);
                }
            }
        }
        for (writer, (runs, pieces)) in parts {
            let bytes: usize = pieces.iter().map(Piece::bytes).sum();
            let pieces_per_batch = pieces.len().div_ceil(bytes / GATHERED_BYTES + 1);
            for (runs, pieces) in runs
                .chunks(pieces_per_batch)
                .zip(pieces.chunks(pieces_per_batch))
            {
                released.push((
                    writer,
                    Rows {
                        batch: gather(&Piece::slices(pieces)?)?,
                        runs: runs.to_vec(),
                    },
                ));
            }
        }
        Ok(released)
    }

    /// Copies what is left of mostly encoded batches, which a few rows of small partitions would otherwise pin.
    pub(crate) fn compact(&mut self) -> Result<()> {
        let mut sparse: HashMap<*const StoredBatch, Vec<&mut Piece>> = HashMap::default();
        for piece in self
            .partitions
            .iter_mut()
            .flat_map(|partition| &mut partition.pieces)
        {
            if piece.stored.is_sparse() {
                sparse
                    .entry(Arc::as_ptr(&piece.stored))
                    .or_default()
                    .push(piece);
            }
        }
        for pieces in sparse.into_values() {
            let rows = pieces
                .iter()
                .flat_map(|piece| piece.offset..piece.offset + piece.rows);
            let batch = take_record_batch(
                pieces[0].stored.batch()?,
                &UInt32Array::from_iter_values(rows),
            )?;
            let stored = StoredBatch::in_memory(batch, &self.meter);
            let mut offset = 0;
            for piece in pieces {
                *piece = Piece::new(&stored, offset, piece.rows);
                offset += piece.rows;
            }
        }
        Ok(())
    }

    /// Moves all rows to the disk, sorted by partition, in batches of about `batch_bytes`. Returns the bytes written.
    pub(crate) fn spill(&mut self, directory: &Path, batch_bytes: usize) -> Result<u64> {
        let file = match &self.spill_file {
            Some(file) => file.clone(),
            None => self
                .spill_file
                .insert(SpillFile::create(directory)?)
                .clone(),
        };
        let length_before = file.length();
        let mut next = 0;
        while next < self.partitions.len() {
            let mut pieces = Vec::new();
            // The number of each partition in the batch, with its rows.
            let mut shares: Vec<(usize, u32)> = Vec::new();
            let mut room = batch_bytes;
            while room > 0
                && let Some(partition) = self.partitions.get_mut(next)
            {
                let taken = partition.take(Amount {
                    bytes: room,
                    ..Amount::ALL
                });
                if !taken.is_empty() {
                    room = room.saturating_sub(taken.iter().map(Piece::bytes).sum());
                    shares.push((next, taken.iter().map(|piece| piece.rows).sum()));
                    pieces.extend(taken);
                }
                if partition.is_empty() {
                    next += 1;
                }
            }
            if pieces.is_empty() {
                break;
            }
            let stored = StoredBatch::spilled(&gather(&Piece::slices(&pieces)?)?, &file)?;
            let mut offset = 0;
            for (number, rows) in shares {
                self.partitions[number]
                    .spilled
                    .push_back(Piece::new(&stored, offset, rows));
                offset += rows;
            }
        }
        Ok(file.length() - length_before)
    }
}
