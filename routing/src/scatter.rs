//! Sorts a batch by destination and partition.
//!
//! This is the only copy of a row between parsing and encoding, since sinks keep the pieces as they
//! are.

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::error::ArrowError;
use serde::{Deserialize, Serialize};

use crate::PartitionKey;
use crate::exchange::Portion;
use crate::take::take_rows;
use crate::widths::varying_widths;

/// A run of this many rows gets a batch of its own, so that its memory is freed as soon as it is
/// encoded.
const OWN_BATCH_ROWS: u32 = 2048;

/// Consecutive rows of one partition.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    /// The partition that the rows belong to.
    pub key: PartitionKey,
    /// The number of rows.
    pub rows: u32,
}

/// A batch, and the runs that make it up.
#[derive(Clone, Debug)]
pub struct Rows {
    /// The rows of all the runs.
    pub batch: RecordBatch,
    /// The runs, in the order in which the batch holds them.
    pub runs: Vec<Run>,
}

/// The partition of each row of a batch, and how many rows each partition has.
pub struct Tallied<'a> {
    /// Each row's slot, which is an index into `counts`.
    slots: Vec<u32>,
    keys: &'a [PartitionKey],
    counts: Vec<u32>,
    /// The number of the partition in each slot. Without it, a partition's slot is its number.
    numbers: Option<Vec<u32>>,
}

/// A partition and where it goes. The derived order compares the fields from top to bottom.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Placed<D> {
    destination: D,
    has_own_batch: bool,
    slot: usize,
}

impl<D: PartialEq> Placed<D> {
    fn shares_batch_with(&self, other: &Self) -> bool {
        self.destination == other.destination && !self.has_own_batch && !other.has_own_batch
    }
}

/// A piece of the batch, while its columns are being copied.
struct Piece<D> {
    destination: D,
    runs: Vec<Run>,
    /// The index of each of its rows in the batch.
    rows: UInt32Array,
    columns: Vec<ArrayRef>,
}

/// Returns whether so many partitions are known that a slot for each would cost more than sorting
/// these rows. A batch must not pay for all the partitions that came before it.
fn is_sparse(numbers: &[u32], known_partitions: usize) -> bool {
    known_partitions / 8 > numbers.len()
}

fn distinct(numbers: &[u32]) -> Vec<u32> {
    let mut distinct = numbers.to_vec();
    distinct.sort_unstable();
    distinct.dedup();
    distinct
}

/// Counts the partitions that some rows are in. Each number is below `known_partitions`.
pub fn count_partitions(numbers: &[u32], known_partitions: usize) -> usize {
    if is_sparse(numbers, known_partitions) {
        return distinct(numbers).len();
    }
    let mut is_present = vec![false; known_partitions];
    for number in numbers {
        is_present[*number as usize] = true;
    }
    is_present.iter().filter(|is_present| **is_present).count()
}

impl<'a> Tallied<'a> {
    /// Counts the rows of each partition. `numbers` has each row's index into `keys`.
    pub fn new(numbers: Vec<u32>, keys: &'a [PartitionKey]) -> Self {
        let mut tallied = Self {
            slots: numbers,
            keys,
            counts: Vec::new(),
            numbers: None,
        };
        let mut slot_count = keys.len();
        if is_sparse(&tallied.slots, keys.len()) {
            let present = distinct(&tallied.slots);
            for slot in &mut tallied.slots {
                *slot = present.partition_point(|number| number < slot) as u32;
            }
            slot_count = present.len();
            tallied.numbers = Some(present);
        }
        tallied.counts = vec![0; slot_count];
        for slot in &tallied.slots {
            tallied.counts[*slot as usize] += 1;
        }
        tallied
    }

    fn number_in(&self, slot: usize) -> usize {
        match &self.numbers {
            Some(numbers) => numbers[slot] as usize,
            None => slot,
        }
    }

    /// Yields each slot that has rows, and how many it has.
    fn filled_slots(&self) -> impl Iterator<Item = (usize, u32)> {
        self.counts
            .iter()
            .copied()
            .enumerate()
            .filter(|(_, count)| *count > 0)
    }

    /// Yields the number of each partition that has rows, and how many it has.
    pub fn present(&self) -> impl Iterator<Item = (usize, u32)> {
        self.filled_slots()
            .map(|(slot, count)| (self.number_in(slot), count))
    }

    /// Returns the key of each partition that has rows, and how many it has.
    pub fn runs(&self) -> Vec<(&'a PartitionKey, u32)> {
        self.present()
            .map(|(number, rows)| (&self.keys[number], rows))
            .collect()
    }

    /// Returns the rows and the bytes of each of [`Self::runs`]. `bytes` is the size of the batch.
    pub fn portions(&self, batch: &RecordBatch, bytes: u64) -> Vec<Portion<'a>> {
        let mut varying = vec![0; self.counts.len()];
        if self.filled_slots().nth(1).is_some() {
            for (slot, width) in self.slots.iter().zip(varying_widths(batch)) {
                varying[*slot as usize] += u64::from(width);
            }
        }
        let fixed = bytes.saturating_sub(varying.iter().sum());
        let mut portions = Vec::new();
        for (slot, rows) in self.filled_slots() {
            let rows = u64::from(rows);
            portions.push(Portion {
                key: &self.keys[self.number_in(slot)],
                rows,
                bytes: varying[slot] + fixed * rows / self.slots.len() as u64,
            });
        }
        portions
    }

    /// Splits the batch into pieces, and returns each with its destination. `destinations` has one
    /// for each of [`Self::runs`]. The rows of a partition keep their order.
    pub fn scatter<D: Copy + Ord>(
        &self,
        batch: &RecordBatch,
        destinations: &[D],
    ) -> Result<Vec<(D, Rows)>, ArrowError> {
        let mut placed = Vec::with_capacity(destinations.len());
        for ((slot, count), destination) in self.filled_slots().zip(destinations) {
            placed.push(Placed {
                destination: *destination,
                has_own_batch: count >= OWN_BATCH_ROWS,
                slot,
            });
        }
        placed.sort_unstable();
        if let [only] = &placed[..] {
            let rows = Rows {
                batch: batch.clone(),
                runs: vec![self.run(only.slot)],
            };
            return Ok(vec![(only.destination, rows)]);
        }

        let order = self.row_order(&placed);
        let mut start = 0;
        let mut pieces = Vec::new();
        for group in placed.chunk_by(Placed::shares_batch_with) {
            let runs: Vec<Run> = group.iter().map(|placed| self.run(placed.slot)).collect();
            let rows = runs.iter().map(|run| run.rows as usize).sum();
            pieces.push(Piece {
                destination: group[0].destination,
                runs,
                rows: order.slice(start, rows),
                columns: Vec::with_capacity(batch.num_columns()),
            });
            start += rows;
        }
        // The copy goes column by column, so that a column stays in the cache for all its pieces.
        for column in batch.columns() {
            for piece in &mut pieces {
                piece.columns.push(take_rows(column, &piece.rows)?);
            }
        }
        let mut scattered = Vec::with_capacity(pieces.len());
        for piece in pieces {
            let rows = Rows {
                batch: RecordBatch::try_new(batch.schema(), piece.columns)?,
                runs: piece.runs,
            };
            scattered.push((piece.destination, rows));
        }
        Ok(scattered)
    }

    fn run(&self, slot: usize) -> Run {
        Run {
            key: self.keys[self.number_in(slot)].clone(),
            rows: self.counts[slot],
        }
    }

    /// Returns the indices of all rows, with their partitions in the order of `placed`. This is a
    /// counting sort.
    fn row_order<D>(&self, placed: &[Placed<D>]) -> UInt32Array {
        let mut next_place = vec![0u32; self.counts.len()];
        let mut total = 0;
        for partition in placed {
            next_place[partition.slot] = total;
            total += self.counts[partition.slot];
        }
        let mut order = vec![0u32; self.slots.len()];
        for (row, slot) in self.slots.iter().enumerate() {
            let place = &mut next_place[*slot as usize];
            order[*place as usize] = row as u32;
            *place += 1;
        }
        UInt32Array::from(order)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Array, StringArray};
    use arrow::compute::take;

    use super::*;
    use crate::Value;

    #[test]
    fn pieces_hold_each_partitions_rows_in_order() {
        check_pieces(1);
        // Far more partitions are known than the batch has rows.
        check_pieces(9001);
    }

    /// Scatters rows whose partitions have every `stride`th number.
    fn check_pieces(stride: u32) {
        let mut random = fastrand::Rng::with_seed(5);
        let numbers: Vec<u32> = (0..6000)
            .map(|_| if random.bool() { 3 } else { random.u32(..9) })
            .map(|number| number * stride)
            .collect();
        let mut texts = Vec::new();
        for row in 0..6000 {
            if row % 11 == 0 {
                texts.push(None);
            } else {
                texts.push(Some(format!("{row}{}", "ø".repeat(row % 40))));
            }
        }
        let text = StringArray::from(texts);
        let batch = RecordBatch::try_from_iter([("text", Arc::new(text) as ArrayRef)]).unwrap();
        let keys: Vec<_> = (0..10 * i64::from(stride))
            .map(|value| PartitionKey([Value::Int(value)].into()))
            .collect();
        let mut seen = 0;
        let tallied = Tallied::new(numbers.clone(), &keys);
        let destinations: Vec<_> = tallied.present().map(|(number, _)| number % 2).collect();
        for (destination, piece) in tallied.scatter(&batch, &destinations).unwrap() {
            piece.batch.column(0).to_data().validate_full().unwrap();
            let mut offset = 0;
            for run in piece.runs {
                let number = keys.iter().position(|key| *key == run.key).unwrap();
                let rows: UInt32Array = (0..6000)
                    .filter(|row| numbers[*row as usize] as usize == number)
                    .collect();
                assert_eq!(
                    &piece.batch.column(0).slice(offset, run.rows as usize),
                    &take(batch.column(0), &rows, None).unwrap()
                );
                assert_eq!(destination, number % 2);
                offset += run.rows as usize;
            }
            seen += offset;
        }
        assert_eq!(seen, 6000);
    }
}
