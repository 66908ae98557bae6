//! The rows of many partitions, kept as pieces of the batches that they came in.

mod group_size;
mod held;

use std::collections::VecDeque;
use std::path::Path;
use std::rc::Rc;

use arrow::array::UInt32Array;
use arrow::compute::take_record_batch;
use foldhash::HashMap;
use tideload_base::Result;
use tideload_routing::{PartitionKey, Rows};

pub(crate) use self::group_size::{EARLY_GROUP, GroupSize};
pub(crate) use self::held::{Held, Meter, Piece, SpillFile};
use crate::gather::gather;

/// How much: so many rows, or so many bytes, whichever comes first.
#[derive(Clone, Copy, Default)]
pub(crate) struct Amount {
    pub rows: usize,
    pub bytes: usize,
}

impl Amount {
    pub(crate) const ALL: Self = Self {
        rows: usize::MAX,
        bytes: usize::MAX,
    };

    pub(crate) fn reaches(self, limit: Self) -> bool {
        self.rows >= limit.rows || self.bytes >= limit.bytes
    }
}

#[derive(Default)]
pub(crate) struct Partition {
    pub key: PartitionKey,
    spilled: VecDeque<Piece>,
    pieces: VecDeque<Piece>,
    /// Of `pieces`.
    pub in_memory: Amount,
}

pub(crate) struct Buffers {
    /// In the order that they were first seen, which is also the order of each spill.
    pub partitions: Vec<Partition>,
    numbers: HashMap<PartitionKey, usize>,
    meter: Meter,
    spill_file: Option<Rc<SpillFile>>,
}

impl Partition {
    pub(crate) fn push(&mut self, piece: Piece) {
        self.in_memory.rows += piece.rows as usize;
        self.in_memory.bytes += piece.bytes();
        self.pieces.push_back(piece);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.pieces.is_empty()
    }

    /// Takes up to `limit` of the oldest rows in memory.
    pub(crate) fn take(&mut self, limit: Amount) -> Vec<Piece> {
        let (mut taken, mut amount) = (Vec::new(), Amount::default());
        while let Some(first) = self.pieces.front_mut().filter(|_| !amount.reaches(limit)) {
            let by_bytes = (limit.bytes - amount.bytes)
                .div_ceil((first.held.bytes / first.held.rows as usize).max(1));
            let room = (limit.rows - amount.rows).min(by_bytes);
            let piece = (room < first.rows as usize)
                .then(|| first.take_front(room as u32))
                .or_else(|| self.pieces.pop_front());
            let piece = piece.expect("there is a first piece");
            amount = Amount {
                rows: amount.rows + piece.rows as usize,
                bytes: amount.bytes + piece.bytes(),
            };
            taken.push(piece);
        }
        let bytes = if self.pieces.is_empty() {
            0
        } else {
            self.in_memory.bytes.saturating_sub(amount.bytes)
        };
        self.in_memory = Amount {
            rows: self.in_memory.rows.saturating_sub(amount.rows),
            bytes,
        };
        taken
    }

    /// Lets [`Self::take`] reach the spilled rows too. Do it partition by partition, in order: then each spill is
    /// read once from start to end, with one of its batches in memory at a time.
    pub(crate) fn recall(&mut self) {
        self.spilled.append(&mut self.pieces);
        self.pieces = std::mem::take(&mut self.spilled);
    }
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

    pub(crate) fn find(&self, key: &PartitionKey) -> Option<usize> {
        self.numbers.get(key).copied()
    }

    pub(crate) fn number(&mut self, key: &PartitionKey) -> usize {
        self.find(key).unwrap_or_else(|| {
            self.numbers.insert(key.clone(), self.partitions.len());
            self.partitions.push(Partition {
                key: key.clone(),
                ..Partition::default()
            });
            self.partitions.len() - 1
        })
    }

    /// Returns the partitions that now have `full` in memory.
    pub(crate) fn add(&mut self, rows: Rows, full: Amount) -> Vec<usize> {
        let (held, mut offset, mut filled) =
            (Held::in_memory(rows.batch, &self.meter), 0, Vec::new());
        for run in rows.runs {
            let (number, piece) = (self.number(&run.key), Piece::new(&held, offset, run.rows));
            let partition = &mut self.partitions[number];
            partition.push(piece);
            filled.extend(partition.in_memory.reaches(full).then_some(number));
            offset += run.rows;
        }
        filled
    }

    /// Copies what is left of mostly encoded batches, which a few rows of small partitions would otherwise pin.
    pub(crate) fn compact(&mut self) -> Result<()> {
        let mut sparse: HashMap<*const Held, Vec<&mut Piece>> = HashMap::default();
        for piece in self
            .partitions
            .iter_mut()
            .flat_map(|partition| &mut partition.pieces)
        {
            if piece.held.live_rows.get() <= piece.held.rows / 2 {
                sparse
                    .entry(Rc::as_ptr(&piece.held))
                    .or_default()
                    .push(piece);
            }
        }
        for pieces in sparse.into_values() {
            let rows = UInt32Array::from_iter_values(
                pieces
                    .iter()
                    .flat_map(|piece| piece.offset..piece.offset + piece.rows),
            );
            let (held, mut offset) = (
                Held::in_memory(
                    take_record_batch(pieces[0].held.batch()?, &rows)?,
                    &self.meter,
                ),
                0,
            );
            for piece in pieces {
                *piece = Piece::new(&held, offset, piece.rows);
                offset += piece.rows;
            }
        }
        Ok(())
    }

    /// Moves all rows to the disk, sorted by partition, in batches of about `batch_bytes`. Returns the bytes written.
    pub(crate) fn spill(&mut self, directory: &Path, batch_bytes: usize) -> Result<u64> {
        let file = self
            .spill_file
            .clone()
            .map_or_else(|| SpillFile::create(directory), Ok)?;
        self.spill_file = Some(file.clone());
        let (before, mut next) = (file.length.get(), 0);
        while next < self.partitions.len() {
            let (mut pieces, mut shares, mut room) = (Vec::new(), Vec::new(), batch_bytes);
            while let Some(partition) = self.partitions.get_mut(next).filter(|_| room > 0) {
                let taken = partition.take(Amount {
                    bytes: room,
                    ..Amount::ALL
                });
                room = room.saturating_sub(taken.iter().map(Piece::bytes).sum());
                shares.push((next, taken.iter().map(|piece| piece.rows).sum::<u32>()));
                pieces.extend(taken);
                next += usize::from(partition.pieces.is_empty());
            }
            if pieces.is_empty() {
                break;
            }
            let slices = pieces
                .iter()
                .map(Piece::slice)
                .collect::<Result<Vec<_>>>()?;
            let (held, mut offset) = (Held::spilled(&gather(&slices)?, &file)?, 0);
            for (number, rows) in shares.into_iter().filter(|(_, rows)| *rows > 0) {
                self.partitions[number]
                    .spilled
                    .push_back(Piece::new(&held, offset, rows));
                offset += rows;
            }
        }
        Ok(file.length.get() - before)
    }
}
