//! Keeps a batch within a size in bytes, as it will be after decoding, defaults and expressions.

use arrow::array::{Array, AsArray, GenericListArray, OffsetSizeTrait, RecordBatch};
use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};
use tideload_base::{Error, Result};

/// A batch is copied a few times on its way, and several are under way at once.
const BATCHES_IN_MEMORY: usize = 16;
const MIN_BATCH_BYTES: usize = 128 << 10;
/// A larger batch would be no quicker.
const MAX_BATCH_BYTES: usize = 32 << 20;

/// How much the steps after a decoder add to its rows, at most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Growth {
    /// Each row gains this many bytes, whatever it holds.
    pub per_row: usize,
    /// Each byte of a row is copied this many times.
    pub copies: usize,
}

/// Says how large a batch may be. A batch of one row may have any size.
#[derive(Clone, Copy, Debug)]
pub struct BatchLimit {
    /// The thread that reads has this many bytes for all its work.
    pub memory: usize,
    /// This is what becomes of the rows afterwards.
    pub growth: Growth,
}

/// The default suits a reader that has no budget of its own.
impl Default for BatchLimit {
    fn default() -> Self {
        Self::within(MAX_BATCH_BYTES * BATCHES_IN_MEMORY)
    }
}

impl BatchLimit {
    /// Makes the limit for rows that do not grow, on a thread that has so many bytes.
    pub fn within(memory: usize) -> Self {
        Self {
            memory,
            growth: Growth::default(),
        }
    }

    /// Returns the bytes that a batch may come to.
    pub fn bytes(&self) -> usize {
        (self.memory / BATCHES_IN_MEMORY).clamp(MIN_BATCH_BYTES, MAX_BATCH_BYTES)
    }

    /// Returns the same limit, for rows that each gain so many bytes more.
    pub fn with_added(mut self, bytes: usize) -> Self {
        self.growth.per_row = self.growth.per_row.saturating_add(bytes);
        self
    }

    /// Returns what so many rows, of so many bytes together, will come to.
    pub fn grown(&self, rows: usize, bytes: usize) -> usize {
        let copied = bytes.saturating_mul(self.growth.copies.saturating_add(1));
        copied.saturating_add(rows.saturating_mul(self.growth.per_row))
    }

    /// Returns how many rows of this size make a batch.
    pub fn rows(&self, row_bytes: usize) -> usize {
        (self.bytes() / self.grown(1, row_bytes).max(1)).max(1)
    }

    /// Fails if so many rows, which cannot be parted, would not fit in the memory.
    pub fn check_fits(&self, rows: usize, what: &str) -> Result<()> {
        let bytes = self.grown(rows, 0);
        if bytes <= self.memory {
            return Ok(());
        }
        Err(Error::statement(format_args!(
            "{what} would take {} MiB, and a worker has {} MiB: raise --memory",
            bytes.div_ceil(1 << 20),
            self.memory >> 20
        )))
    }

    /// Cuts a batch into slices that are within the limit, in order.
    pub fn cut(&self, batch: RecordBatch) -> Vec<RecordBatch> {
        let mut slices = Vec::new();
        let mut pending = vec![batch];
        while let Some(batch) = pending.pop() {
            let rows = batch.num_rows();
            if rows < 2 || self.grown(rows, plain_bytes(&batch)) <= self.bytes() {
                slices.push(batch);
            } else {
                pending.push(batch.slice(rows / 2, rows - rows / 2));
                pending.push(batch.slice(0, rows / 2));
            }
        }
        slices
    }
}

/// Returns the most that a batch's own rows take once no value is shared among them.
pub fn plain_bytes(batch: &RecordBatch) -> usize {
    let columns = batch.columns().iter();
    columns.map(|column| bytes_of(column)).sum()
}

fn bytes_of(array: &dyn Array) -> usize {
    let rows = array.len();
    let offset_bytes = 4 * rows;
    match array.data_type() {
        DataType::Utf8 => offset_bytes + span(array.as_string::<i32>().value_offsets()),
        DataType::Binary => offset_bytes + span(array.as_binary::<i32>().value_offsets()),
        DataType::LargeUtf8 => offset_bytes + span(array.as_string::<i64>().value_offsets()),
        DataType::LargeBinary => offset_bytes + span(array.as_binary::<i64>().value_offsets()),
        DataType::Utf8View => offset_bytes + viewed_bytes(array.as_string_view().views()),
        DataType::BinaryView => offset_bytes + viewed_bytes(array.as_binary_view().views()),
        DataType::FixedSizeBinary(size) => rows * *size as usize,
        DataType::Dictionary(..) => rows * largest_value(array.as_any_dictionary().values()),
        DataType::List(_) => offset_bytes + bytes_of_elements(array.as_list::<i32>()),
        DataType::LargeList(_) => offset_bytes + bytes_of_elements(array.as_list::<i64>()),
        DataType::FixedSizeList(..) => bytes_of(array.as_fixed_size_list().values()),
        DataType::Map(..) => {
            let map = array.as_map();
            let offsets = map.value_offsets();
            offset_bytes + bytes_of(&map.entries().slice(offsets[0] as usize, span(offsets)))
        }
        DataType::Struct(_) => {
            let members = array.as_struct().columns().iter();
            members.map(|member| bytes_of(member)).sum()
        }
        other => rows * other.primitive_width().unwrap_or(1),
    }
}

fn span<O: OffsetSizeTrait>(offsets: &[O]) -> usize {
    offsets[offsets.len() - 1].as_usize() - offsets[0].as_usize()
}

/// The low 32 bits of a view are the length of its value.
fn viewed_bytes(views: &[u128]) -> usize {
    views.iter().map(|view| *view as u32 as usize).sum()
}

fn bytes_of_elements<O: OffsetSizeTrait>(list: &GenericListArray<O>) -> usize {
    let offsets = list.value_offsets();
    bytes_of(&list.values().slice(offsets[0].as_usize(), span(offsets)))
}

fn largest_value(values: &dyn Array) -> usize {
    match values.as_string_opt::<i32>() {
        Some(text) => 4 + text.offsets().lengths().max().unwrap_or(0),
        None => bytes_of(values).div_ceil(values.len().max(1)),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, StringArray};
    use arrow::compute::concat_batches;

    use super::*;

    #[test]
    fn slices_are_cut_by_what_their_own_rows_will_come_to() {
        // The long values lie together, so their average says nothing.
        let length = |row| if (500..600).contains(&row) { 9000 } else { 2 };
        let texts = (0..4000).map(|row| "x".repeat(length(row)));
        let column: ArrayRef = Arc::new(StringArray::from_iter_values(texts));
        let batch = RecordBatch::try_from_iter([("", column)]).unwrap();
        let limit = BatchLimit {
            memory: 0,
            growth: Growth {
                per_row: 100,
                copies: 2,
            },
        };
        let slices = limit.cut(batch.clone());
        for slice in &slices {
            let texts = slice.column(0).as_string::<i32>();
            let grown: usize = texts
                .iter()
                .flatten()
                .map(|text| 3 * text.len() + 100)
                .sum();
            assert!(grown <= MIN_BATCH_BYTES);
        }
        assert!(slices.len() < 60);
        assert_eq!(concat_batches(&batch.schema(), &slices).unwrap(), batch);
    }
}
