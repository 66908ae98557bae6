//! Sorts a batch by destination and partition. This is the only copy of a row between parse and encode: sinks keep
//! the pieces as they are.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray, UInt32Array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::take;
use arrow::error::ArrowError;
use serde::{Deserialize, Serialize};

use crate::PartitionKey;

/// A run of this many rows gets a batch of its own, so that its memory is freed as soon as it is encoded.
const OWN_BATCH_ROWS: u32 = 2048;

/// Consecutive rows of one partition.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    pub key: PartitionKey,
    pub rows: u32,
}

/// A batch, and the runs that make it up.
#[derive(Clone, Debug)]
pub struct Rows {
    pub batch: RecordBatch,
    pub runs: Vec<Run>,
}

/// The partition of each row of a batch, and how many rows each partition has.
pub struct Tallied<'a> {
    numbers: Vec<u32>,
    keys: &'a [PartitionKey],
    counts: Vec<u32>,
}

impl<'a> Tallied<'a> {
    /// `numbers` has each row's index into `keys`.
    pub fn new(numbers: Vec<u32>, keys: &'a [PartitionKey]) -> Self {
        let mut counts = vec![0u32; keys.len()];
        numbers
            .iter()
            .for_each(|number| counts[*number as usize] += 1);
        Self {
            numbers,
            keys,
            counts,
        }
    }

    /// The number and the rows of each partition that has any.
    pub fn present(&self) -> impl Iterator<Item = (usize, u32)> {
        self.counts
            .iter()
            .copied()
            .enumerate()
            .filter(|(_, count)| *count > 0)
    }

    /// The same, with keys for numbers.
    pub fn runs(&self) -> Vec<(&'a PartitionKey, u32)> {
        self.present()
            .map(|(number, rows)| (&self.keys[number], rows))
            .collect()
    }

    /// `destinations` has one for each of [`Self::runs`]. Rows of a partition keep their order.
    pub fn scatter<D: Copy + Ord>(
        &self,
        batch: &RecordBatch,
        destinations: &[D],
    ) -> Result<Vec<(D, Rows)>, ArrowError> {
        let Self {
            numbers,
            keys,
            counts,
        } = self;
        let present = self.present().zip(destinations);
        let mut placed: Vec<(D, bool, usize)> = present
            .map(|((number, count), destination)| (*destination, count >= OWN_BATCH_ROWS, number))
            .collect();
        placed.sort_unstable();
        let run = |&(.., number): &(D, bool, usize)| Run {
            key: keys[number].clone(),
            rows: counts[number],
        };
        if let [only] = &placed[..] {
            return Ok(vec![(
                only.0,
                Rows {
                    batch: batch.clone(),
                    runs: vec![run(only)],
                },
            )]);
        }

        let (mut next, mut total) = (vec![0u32; keys.len()], 0);
        for (.., number) in &placed {
            next[*number] = total;
            total += counts[*number];
        }
        let mut order = vec![0u32; numbers.len()];
        for (row, number) in (0..).zip(numbers) {
            order[next[*number as usize] as usize] = row;
            next[*number as usize] += 1;
        }
        let (order, mut start) = (UInt32Array::from(order), 0);
        let mut pieces = Vec::new();
        for group in placed.chunk_by(|one, other| one.0 == other.0 && !one.1 && !other.1) {
            let runs: Vec<Run> = group.iter().map(run).collect();
            let rows = runs.iter().map(|run| run.rows as usize).sum();
            pieces.push((
                group[0].0,
                runs,
                order.slice(start, rows),
                Vec::with_capacity(batch.num_columns()),
            ));
            start += rows;
        }
        // Column by column, so that each is read from the cache for all its pieces.
        for column in batch.columns() {
            for (.., rows, columns) in &mut pieces {
                columns.push(column.as_string_opt().map_or_else(
                    || take(column, rows, None),
                    |text| Ok(take_text(text, rows.values())),
                )?);
            }
        }
        let finish = |(destination, runs, _, columns)| {
            Ok((
                destination,
                Rows {
                    batch: RecordBatch::try_new(batch.schema(), columns)?,
                    runs,
                },
            ))
        };
        pieces.into_iter().map(finish).collect()
    }
}

/// Arrow's `take` calls `memcpy` for each value. Short values are quicker as copies of one fixed size.
fn take_text(text: &StringArray, rows: &[u32]) -> ArrayRef {
    let (data, offsets) = (text.value_data(), text.value_offsets());
    let span = |row: &u32| {
        (
            offsets[*row as usize] as usize,
            offsets[*row as usize + 1] as usize,
        )
    };
    let lengths =
        OffsetBuffer::<i32>::from_lengths(rows.iter().map(span).map(|(start, end)| end - start));
    let mut bytes = Vec::with_capacity(lengths[rows.len()] as usize + 64);
    for (start, end) in rows.iter().map(span) {
        let length = bytes.len() + end - start;
        match data[start..].first_chunk::<64>() {
            Some(chunk) if end - start <= 64 => bytes.extend_from_slice(chunk),
            _ => bytes.extend_from_slice(&data[start..end]),
        }
        bytes.truncate(length);
    }
    let nulls = text
        .nulls()
        .map(|nulls| NullBuffer::from_iter(rows.iter().map(|row| nulls.is_valid(*row as usize))));
    // SAFETY: the offsets are the running lengths of the values copied, each of which was a whole UTF-8 string.
    Arc::new(unsafe { StringArray::new_unchecked(lengths, bytes.into(), nulls) })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Value;

    #[test]
    fn pieces_hold_each_partitions_rows_in_order() {
        let mut random = fastrand::Rng::with_seed(5);
        let numbers: Vec<u32> = (0..6000)
            .map(|_| if random.bool() { 3 } else { random.u32(..9) })
            .collect();
        let text: StringArray = (0..6000)
            .map(|row| (row % 11 > 0).then(|| format!("{row}{}", "ø".repeat(row % 40))))
            .collect();
        let batch = RecordBatch::try_from_iter([("text", Arc::new(text) as ArrayRef)]).unwrap();
        let keys: Vec<_> = (0..10)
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
