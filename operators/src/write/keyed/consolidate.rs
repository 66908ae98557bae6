//! Replaces the many rows of one key with a few that fold to the same, so that a hot key takes constant memory.
//!
//! Rows do not arrive in source order, so they cannot be folded for good. What stays are the rows that may still
//! decide a column, each with its own place in the source, and these carry the sums of all.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Decimal128Array, DynComparator, Float64Array,
    RecordBatch, UInt32Array, make_comparator,
};
use arrow::compute::{SortOptions, cast, take};
use arrow::datatypes::{DataType, Decimal128Type, Int64Type, i256};
use tideload_base::Result;
use tideload_formats::convert::widen;
use tideload_planner::{Aggregate, Table};

use super::groups_of;
use crate::buffers::Partition;
use crate::gather::gather;
use crate::write::sorter::keys_of;

/// This many of a partition's newest rows show whether its keys repeat.
const SAMPLED_ROWS: usize = 4096;
/// A sample of wide rows ends at this size.
const SAMPLED_BYTES: usize = 1 << 20;
/// A sum of floats rounds differently in another order. So a key with fewer rows than this keeps them all.
const ROWS_WORTH_ROUNDING: usize = 1000;
/// Three FLOATs hold all the digits of a DOUBLE.
const FLOAT_PARTS: usize = 3;

/// Returns whether folding would at least halve the partition's newest rows.
pub(in crate::write) fn has_hot_keys(table: &Table, partition: &Partition) -> Result<bool> {
    if partition.in_memory.bytes < SAMPLED_BYTES {
        return Ok(false);
    }
    let mut slices = Vec::new();
    let mut rows = 0;
    let mut bytes = 0;
    for piece in partition.newest_pieces() {
        if rows == SAMPLED_ROWS || bytes >= SAMPLED_BYTES {
            break;
        }
        let mut slice = piece.slice()?;
        slice.rows = slice.rows.min(SAMPLED_ROWS - rows);
        rows += slice.rows;
        bytes += piece.bytes() * slice.rows / piece.rows as usize;
        slices.push(slice);
    }
    let keys = keys_of(table, &gather(&slices)?)?;
    let distinct: HashSet<&[u8]> = keys.iter().map(|key| key.data()).collect();
    Ok(distinct.len() <= rows / 2)
}

/// Folds a batch that is sorted by key. The result is sorted too.
pub(in crate::write) fn consolidate(table: &Table, batch: RecordBatch) -> Result<RecordBatch> {
    let groups = groups_of(&keys_of(table, &batch)?);
    if groups.len() == batch.num_rows() {
        return Ok(batch);
    }
    let mut folder = Folder::new(table, &batch)?;
    for group in groups {
        folder.add(group);
    }
    folder.finish()
}

/// A column that takes the value of one row of each key.
struct Choice {
    values: ArrayRef,
    aggregate: Aggregate,
    compare: DynComparator,
}

/// A SUM column, with its values in the rows that are kept.
struct Sum {
    column: usize,
    terms: Terms,
}

enum Terms {
    Exact {
        values: Decimal128Array,
        /// No value of the column may be further from zero.
        greatest: i128,
        kept: Vec<Option<i128>>,
    },
    Float {
        values: Float64Array,
        is_single: bool,
        kept: Vec<Option<f64>>,
    },
}

/// The sum of one key's values, as some values that the column can hold.
enum Parts {
    Exact(Vec<i128>),
    Float(Vec<f64>),
}

impl Parts {
    fn len(&self) -> usize {
        match self {
            Self::Exact(parts) => parts.len(),
            Self::Float(parts) => parts.len(),
        }
    }
}

impl Terms {
    fn of(column: &ArrayRef) -> Result<Self> {
        let column = widen(column)?;
        let (greatest, scale) = match column.data_type() {
            DataType::Float32 | DataType::Float64 => {
                return Ok(Self::Float {
                    values: cast(&column, &DataType::Float64)?.as_primitive().clone(),
                    is_single: *column.data_type() == DataType::Float32,
                    kept: Vec::new(),
                });
            }
            DataType::Decimal128(precision, scale) => (10i128.pow((*precision).into()) - 1, *scale),
            DataType::Int32 => (i32::MAX.into(), 0),
            _ => (i64::MAX.into(), 0),
        };
        let values = cast(&column, &DataType::Decimal128(38, scale))?;
        Ok(Self::Exact {
            values: values.as_primitive::<Decimal128Type>().clone(),
            greatest,
            kept: Vec::new(),
        })
    }

    /// Sums the rows of a key. Returns `None` if the sum cannot be held by fewer values than it has terms.
    fn parts(&self, rows: Range<usize>, is_negative: &BooleanArray) -> Option<Parts> {
        let count = rows.len();
        match self {
            Self::Exact {
                values, greatest, ..
            } => {
                let present = rows.filter(|row| values.is_valid(*row));
                let terms =
                    present.map(|row| signed(i256::from_i128(values.value(row)), is_negative, row));
                let Some(mut rest) = terms.reduce(|sum, term| sum + term) else {
                    return Some(Parts::Exact(Vec::new()));
                };
                // Later rows may bring a sum back into the column's range.
                let greatest = i256::from_i128(*greatest);
                let mut parts = Vec::new();
                while parts.is_empty() || rest != i256::ZERO {
                    let part = rest.clamp(-greatest, greatest);
                    parts.push(part.as_i128());
                    rest -= part;
                }
                (parts.len() < count).then_some(Parts::Exact(parts))
            }
            Self::Float { .. } if count < ROWS_WORTH_ROUNDING => None,
            Self::Float {
                values, is_single, ..
            } => {
                let present = rows.filter(|row| values.is_valid(*row));
                let terms = present.map(|row| signed(values.value(row), is_negative, row));
                let Some(mut rest) = terms.reduce(|sum, term| sum + term) else {
                    return Some(Parts::Float(Vec::new()));
                };
                if !is_single || !rest.is_finite() {
                    return Some(Parts::Float(vec![rest]));
                }
                let mut parts = Vec::new();
                for _ in 0..FLOAT_PARTS {
                    let part = f64::from(rest as f32);
                    parts.push(part);
                    rest -= part;
                }
                rest.is_finite().then_some(Parts::Float(parts))
            }
        }
    }

    /// Gives the kept rows of a key these parts, and NULL once those run out.
    fn keep_parts(&mut self, parts: Parts, rows: &[usize], is_negative: &BooleanArray) {
        for (index, &row) in rows.iter().enumerate() {
            match (&mut *self, &parts) {
                (Self::Exact { kept, .. }, Parts::Exact(parts)) => {
                    kept.push(parts.get(index).map(|part| signed(*part, is_negative, row)));
                }
                (Self::Float { kept, .. }, Parts::Float(parts)) => {
                    kept.push(parts.get(index).map(|part| signed(*part, is_negative, row)));
                }
                _ => unreachable!("the parts come from the same terms"),
            }
        }
    }

    /// Leaves these rows their own values.
    fn keep_own(&mut self, rows: Range<usize>) {
        match self {
            Self::Exact { values, kept, .. } => {
                kept.extend(rows.map(|row| values.is_valid(row).then(|| values.value(row))));
            }
            Self::Float { values, kept, .. } => {
                kept.extend(rows.map(|row| values.is_valid(row).then(|| values.value(row))));
            }
        }
    }

    fn finish(self, data_type: &DataType) -> Result<ArrayRef> {
        let wide: ArrayRef = match self {
            Self::Exact { values, kept, .. } => {
                Arc::new(Decimal128Array::from(kept).with_data_type(values.data_type().clone()))
            }
            Self::Float { kept, .. } => Arc::new(Float64Array::from(kept)),
        };
        Ok(cast(&wide, data_type)?)
    }
}

/// A row of a NEGATIVE load counts against its sums.
fn signed<T: std::ops::Neg<Output = T>>(value: T, is_negative: &BooleanArray, row: usize) -> T {
    if is_negative.value(row) {
        -value
    } else {
        value
    }
}

/// Chooses the rows to keep of one batch, key by key.
struct Folder<'a> {
    batch: &'a RecordBatch,
    places: &'a [i64],
    is_negative: &'a BooleanArray,
    /// Compares the rows' sequences, if the table has them.
    by_sequence: Option<DynComparator>,
    choices: Vec<Choice>,
    sums: Vec<Sum>,
    kept: Vec<u32>,
}

impl<'a> Folder<'a> {
    fn new(table: &Table, batch: &'a RecordBatch) -> Result<Self> {
        let [.., places, is_negative] = batch.columns() else {
            unreachable!("transform adds both")
        };
        let mut folder = Self {
            batch,
            places: places.as_primitive::<Int64Type>().values(),
            is_negative: is_negative.as_boolean(),
            by_sequence: None,
            choices: Vec::new(),
            sums: Vec::new(),
            kept: Vec::new(),
        };
        let Some(doris) = table.keyed() else {
            unreachable!("only the rows of a keyed table are folded")
        };
        if let Some(name) = &doris.sequence {
            let values = widen(batch.column(table.require(name)?))?;
            folder.by_sequence = Some(make_comparator(&values, &values, SortOptions::default())?);
        }
        for (name, &aggregate) in &doris.aggregates {
            let column = table.require(name)?;
            if aggregate == Aggregate::Sum {
                let terms = Terms::of(batch.column(column))?;
                folder.sums.push(Sum { column, terms });
            } else if aggregate != Aggregate::Replace {
                let values = widen(batch.column(column))?;
                folder.choices.push(Choice {
                    compare: make_comparator(&values, &values, SortOptions::default())?,
                    values,
                    aggregate,
                });
            }
        }
        Ok(folder)
    }

    /// Returns the rows of a key that decide any column but a sum.
    fn deciding_rows(&self, group: Range<usize>) -> Vec<usize> {
        let by_place = |one: &usize, other: &usize| self.places[*one].cmp(&self.places[*other]);
        let last = group.clone().max_by(|one, other| match &self.by_sequence {
            Some(compare) => compare(*one, *other).then(by_place(one, other)),
            None => by_place(one, other),
        });
        let mut rows = Vec::from_iter(last);
        for choice in &self.choices {
            let present = group.clone().filter(|row| choice.values.is_valid(*row));
            let by_value = |one: &usize, other: &usize| (choice.compare)(*one, *other);
            rows.extend(match choice.aggregate {
                Aggregate::Min => present.min_by(by_value),
                Aggregate::Max => present.max_by(by_value),
                _ => present.max_by(by_place),
            });
        }
        rows.sort_unstable();
        rows.dedup();
        rows
    }

    fn add(&mut self, group: Range<usize>) {
        let sums = self.sums.iter();
        let parts: Option<Vec<Parts>> = sums
            .map(|sum| sum.terms.parts(group.clone(), self.is_negative))
            .collect();
        let Some(parts) = parts else {
            self.kept.extend(group.clone().map(|row| row as u32));
            for sum in &mut self.sums {
                sum.terms.keep_own(group.clone());
            }
            return;
        };

        // Any row can carry a part of a sum, since the rows that decide are kept beside it.
        let mut rows = self.deciding_rows(group.clone());
        let needed = parts.iter().map(Parts::len).max().unwrap_or(0);
        let others = group.filter(|row| !rows.contains(row));
        let carriers: Vec<usize> = others.take(needed.saturating_sub(rows.len())).collect();
        rows.extend(carriers);
        for (sum, parts) in self.sums.iter_mut().zip(parts) {
            sum.terms.keep_parts(parts, &rows, self.is_negative);
        }
        self.kept.extend(rows.into_iter().map(|row| row as u32));
    }

    fn finish(self) -> Result<RecordBatch> {
        let kept = UInt32Array::from(self.kept);
        let mut columns = Vec::new();
        for column in self.batch.columns() {
            columns.push(take(column, &kept, None)?);
        }
        for sum in self.sums {
            columns[sum.column] = sum.terms.finish(columns[sum.column].data_type())?;
        }
        let unnamed = columns.into_iter().map(|column| ("", column, true));
        Ok(RecordBatch::try_from_iter_with_nullable(unnamed)?)
    }
}
