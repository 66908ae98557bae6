//! Rules out the old files whose bounds hold none of a batch's keys.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use arrow::array::{Array, ArrayRef, RecordBatch, make_comparator};
use arrow::compute::{SortOptions, sort};
use tideload_base::{ColumnType, Result};
use tideload_formats::convert::widen;
use tideload_planner::{ColumnBounds, ExistingFile, Table};

/// The values that a batch has in its key columns.
pub(super) struct KeyValues<'a> {
    table: &'a Table,
    batch: &'a RecordBatch,
    /// The values of a column in order, by its index. Each is sorted when it is first needed.
    sorted: BTreeMap<usize, ArrayRef>,
}

impl<'a> KeyValues<'a> {
    pub(super) fn of(table: &'a Table, batch: &'a RecordBatch) -> Self {
        Self {
            table,
            batch,
            sorted: BTreeMap::new(),
        }
    }

    /// Returns false only if the file has none of the batch's keys.
    pub(super) fn may_be_in(&mut self, file: &ExistingFile) -> Result<bool> {
        for bounds in &file.bounds {
            if !self.has_value_within(bounds)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn has_value_within(&mut self, bounds: &ColumnBounds) -> Result<bool> {
        let column = self.batch.column(bounds.column);
        let kind = &self.table.columns[bounds.column].kind;
        // Bounds leave out NULL and NaN, and engines do not agree on the order of UUIDs.
        if column.logical_null_count() > 0 || kind.is_float() || *kind == ColumnType::Uuid {
            return Ok(true);
        }
        let values = match self.sorted.entry(bounds.column) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(sort(&widen(column)?, None)?),
        };
        if values.data_type() != bounds.least.data_type() {
            return Ok(true);
        }
        let to_least = make_comparator(values, &bounds.least, SortOptions::default())?;
        let to_greatest = make_comparator(values, &bounds.greatest, SortOptions::default())?;
        // This finds the first value that is not below the file's least.
        let mut low = 0;
        let mut high = values.len();
        while low < high {
            let middle = low.midpoint(high);
            if to_least(middle, 0).is_lt() {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        Ok(low < values.len() && to_greatest(low, 0).is_le())
    }
}
