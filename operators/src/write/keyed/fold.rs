//! Folds the rows of each key of an AGGREGATE table into one.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Decimal128Array, Float64Array, RecordBatch,
    UInt32Array, make_comparator,
};
use arrow::compute::{SortOptions, cast, concat, take};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type, i256};
use tideload_base::{ColumnType, Error, Result};
use tideload_formats::convert::{Zone, convert_array, widen};
use tideload_planner::{Aggregate, Column, Table};

use super::{Matches, key_text};

/// The place in source order of a row that is already in the table. It precedes every new row.
const OLD_ROW_POSITION: i64 = -1;

/// Returns one row for each group of a batch, folded with the old rows that have the group's key.
///
/// `compared` has the indices of the columns that `matches` hold.
pub(super) fn fold(
    table: &Table,
    batch: &RecordBatch,
    groups: &[Range<usize>],
    matches: &[Matches],
    compared: &[usize],
) -> Result<RecordBatch> {
    let [.., positions, is_negative] = batch.columns() else {
        unreachable!("transform adds both")
    };
    let positions = positions.as_primitive::<Int64Type>().values();
    let folder = Folder {
        table,
        batch,
        is_negative: is_negative.as_boolean(),
        groups: rows_by_group(positions, groups, matches),
    };
    let mut columns = Vec::with_capacity(table.columns.len());
    for (index, column) in table.columns.iter().enumerate() {
        let new_values = batch.column(index);
        let folded = match compared.iter().position(|compared| *compared == index) {
            Some(at) => folder.aggregate(column, &with_old_values(new_values, matches, at)?)?,
            None => folder.take_last(new_values)?,
        };
        columns.push(("", folded, true));
    }
    Ok(RecordBatch::try_from_iter_with_nullable(columns)?)
}

/// A row of a group. The derived order compares the fields from top to bottom.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Member {
    group: usize,
    position: i64,
    row: usize,
}

/// Returns the rows of each group in source order. Old rows are numbered after those of the batch,
/// and come first in their groups.
fn rows_by_group(
    positions: &[i64],
    groups: &[Range<usize>],
    matches: &[Matches],
) -> Vec<Vec<usize>> {
    let mut members = Vec::new();
    for found in matches {
        for (group, _) in &found.rows {
            members.push(Member {
                group: *group,
                position: OLD_ROW_POSITION,
                row: positions.len() + members.len(),
            });
        }
    }
    for (group, rows) in groups.iter().enumerate() {
        for row in rows.clone() {
            members.push(Member {
                group,
                position: positions[row],
                row,
            });
        }
    }
    members.sort();
    let mut rows = Vec::with_capacity(groups.len());
    for group in members.chunk_by(|one, other| one.group == other.group) {
        rows.push(group.iter().map(|member| member.row).collect());
    }
    rows
}

/// Returns the batch's values of a column, followed by those in column `at` of each match.
fn with_old_values(new_values: &ArrayRef, matches: &[Matches], at: usize) -> Result<ArrayRef> {
    let new_values = widen(new_values)?;
    let mut parts: Vec<&dyn Array> = vec![new_values.as_ref()];
    for found in matches {
        parts.push(found.columns[at].as_ref());
    }
    Ok(concat(&parts)?)
}

/// Folds the columns of one batch.
struct Folder<'a> {
    table: &'a Table,
    batch: &'a RecordBatch,
    is_negative: &'a BooleanArray,
    /// The rows of each group, in source order. The last is always a row of the batch.
    groups: Vec<Vec<usize>>,
}

impl Folder<'_> {
    fn take_last(&self, values: &ArrayRef) -> Result<ArrayRef> {
        let last_rows = self.groups.iter().map(|rows| rows[rows.len() - 1] as u32);
        Ok(take(
            values,
            &UInt32Array::from_iter_values(last_rows),
            None,
        )?)
    }

    /// Folds a column by its aggregate. `values` has the new values and then the old ones.
    fn aggregate(&self, column: &Column, values: &ArrayRef) -> Result<ArrayRef> {
        let declared = match &self.table.doris {
            Some(doris) => doris.aggregates.get(&column.name),
            None => None,
        };
        let aggregate = declared.unwrap_or(&Aggregate::Replace);
        let converted = if *aggregate == Aggregate::Sum {
            convert_array(&self.sum(values)?, &column.kind, Zone::UTC)?
        } else {
            let picked = self.pick(values, aggregate)?;
            convert_array(&picked, &ColumnType::exactly(picked.data_type()), Zone::UTC)?
        };
        for issue in &converted.issues {
            if issue.change.is_fault() {
                let rows = &self.groups[issue.row];
                let key = key_text(self.table, self.batch, rows[rows.len() - 1])?;
                return Err(Error::statement(format_args!(
                    "the SUM of column {} for the key ({key}) does not fit {}",
                    column.name, column.kind
                )));
            }
        }
        Ok(converted.array)
    }

    /// Picks the least, the greatest or the last value of each group that is not NULL.
    fn pick(&self, values: &ArrayRef, aggregate: &Aggregate) -> Result<ArrayRef> {
        let compare = make_comparator(values, values, SortOptions::default())?;
        let mut picked = UInt32Array::builder(self.groups.len());
        for rows in &self.groups {
            let mut present = rows.iter().copied().filter(|row| values.is_valid(*row));
            let row = match aggregate {
                Aggregate::Min => present.min_by(|one, other| compare(*one, *other)),
                Aggregate::Max => present.max_by(|one, other| compare(*one, *other)),
                _ => present.next_back(),
            };
            picked.append_option(row.map(|row| row as u32));
        }
        Ok(take(values, &picked.finish(), None)?)
    }

    /// Sums each group, in a type that is wide enough to show an overflow.
    fn sum(&self, values: &ArrayRef) -> Result<ArrayRef> {
        match values.data_type() {
            kind if kind.is_floating() => self.sum_floats(values),
            DataType::Decimal128(_, scale) => self.sum_decimals(values, *scale),
            _ => self.sum_decimals(values, 0),
        }
    }

    fn sum_floats(&self, values: &ArrayRef) -> Result<ArrayRef> {
        let floats = cast(values, &DataType::Float64)?;
        let floats = floats.as_primitive::<Float64Type>();
        let mut sums = Float64Array::builder(self.groups.len());
        for rows in &self.groups {
            let present = rows.iter().copied().filter(|row| values.is_valid(*row));
            let terms = present.map(|row| floats.value(row) * f64::from(self.sign(row)));
            sums.append_option(terms.reduce(|sum, term| sum + term));
        }
        Ok(Arc::new(sums.finish()))
    }

    fn sum_decimals(&self, values: &ArrayRef, scale: i8) -> Result<ArrayRef> {
        let decimals = cast(values, &DataType::Decimal128(38, scale))?;
        let decimals = decimals.as_primitive::<Decimal128Type>();
        let signed = |row| i256::from_i128(decimals.value(row) * i128::from(self.sign(row)));
        let mut sums = Decimal128Array::builder(self.groups.len());
        for rows in &self.groups {
            let present = rows.iter().copied().filter(|row| values.is_valid(*row));
            match present.map(signed).reduce(|sum, term| sum + term) {
                // No column can hold `i128::MAX`, so the conversion will report the overflow.
                Some(sum) => sums.append_value(sum.to_i128().unwrap_or(i128::MAX)),
                None => sums.append_null(),
            }
        }
        Ok(Arc::new(sums.finish().with_precision_and_scale(38, scale)?))
    }

    /// Returns -1 for a row of a NEGATIVE load, and 1 for any other.
    fn sign(&self, row: usize) -> i8 {
        let is_new = row < self.batch.num_rows();
        if is_new && self.is_negative.value(row) {
            -1
        } else {
            1
        }
    }
}
