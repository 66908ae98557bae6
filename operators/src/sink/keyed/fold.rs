//! Folds the rows of each key of an AGGREGATE table into one.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Decimal128Array, Float64Array, RecordBatch, UInt32Array,
    make_comparator,
};
use arrow::compute::{SortOptions, cast, concat, take};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};
use tideload_base::{ColumnType, Error, Result};
use tideload_formats::convert::{Zone, convert_array, to_text, widen};
use tideload_planner::{Aggregate, Table};

use super::Matches;

/// `compared` names the columns that `matches` have.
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
    let (positions, is_negative, rows) = (
        positions.as_primitive::<Int64Type>().values(),
        is_negative.as_boolean(),
        batch.num_rows(),
    );
    // Old rows are numbered after the batch's, and come first in their groups.
    let old = matches
        .iter()
        .flat_map(|found| &found.rows)
        .zip(rows..)
        .map(|((group, _), row)| (*group, -1, row));
    let new = groups
        .iter()
        .enumerate()
        .flat_map(|(group, rows)| rows.clone().map(move |row| (group, positions[row], row)));
    let mut members: Vec<(usize, i64, usize)> = old.chain(new).collect();
    members.sort();
    let groups: Vec<Vec<usize>> = members
        .chunk_by(|one, other| one.0 == other.0)
        .map(|group| group.iter().map(|member| member.2).collect())
        .collect();

    let fold_column = |(index, column): (usize, &tideload_planner::Column)| -> Result<ArrayRef> {
        let aggregate = table
            .doris
            .as_ref()
            .and_then(|doris| doris.aggregates.get(&column.name))
            .unwrap_or(&Aggregate::Replace);
        let Some(at) = compared.iter().position(|compared| *compared == index) else {
            let last = UInt32Array::from_iter_values(
                groups
                    .iter()
                    .map(|members| members[members.len() - 1] as u32),
            );
            return Ok(take(batch.column(index), &last, None)?);
        };
        let own = widen(batch.column(index))?;
        let parts: Vec<&dyn Array> = [&own]
            .into_iter()
            .chain(matches.iter().map(|found| &found.columns[at]))
            .map(AsRef::as_ref)
            .collect();
        let values = concat(&parts)?;
        let present = groups
            .iter()
            .map(|members| members.iter().copied().filter(|row| values.is_valid(*row)));
        let folded = if *aggregate == Aggregate::Sum {
            sum(&values, present, |row| row < rows && is_negative.value(row))?
        } else {
            let compare = make_comparator(&values, &values, SortOptions::default())?;
            let picked = present.map(|mut members| match aggregate {
                Aggregate::Min => members.min_by(|one, other| compare(*one, *other)),
                Aggregate::Max => members.max_by(|one, other| compare(*one, *other)),
                _ => members.next_back(),
            });
            take(
                &values,
                &picked
                    .map(|row| row.map(|row| row as u32))
                    .collect::<UInt32Array>(),
                None,
            )?
        };
        let is_sum = *aggregate == Aggregate::Sum;
        let converted = convert_array(
            &folded,
            &if is_sum {
                column.kind.clone()
            } else {
                ColumnType::exactly(folded.data_type())
            },
            Zone::UTC,
        )?;
        let Some(issue) = converted
            .issues
            .iter()
            .find(|issue| issue.change.is_fault())
        else {
            return Ok(converted.array);
        };
        let row = groups[issue.row][groups[issue.row].len() - 1];
        let key = table.order.iter().map(|key| {
            Ok(
                to_text(&batch.column(key.field.column).slice(row, 1), Zone::UTC)?
                    .remove(0)
                    .unwrap_or("NULL".into()),
            )
        });
        let key = key.collect::<Result<Vec<_>>>()?.join(", ");
        Err(Error::statement(format_args!(
            "the SUM of column {} for the key ({key}) does not fit {}",
            column.name, column.kind
        )))
    };
    let columns = table
        .columns
        .iter()
        .enumerate()
        .map(|column| Ok(("", fold_column(column)?, true)));
    Ok(RecordBatch::try_from_iter_with_nullable(
        columns.collect::<Result<Vec<_>>>()?,
    )?)
}

/// In a type wide enough to show an overflow.
fn sum(
    values: &ArrayRef,
    groups: impl Iterator<Item = impl Iterator<Item = usize>>,
    is_negative: impl Fn(usize) -> bool,
) -> Result<ArrayRef> {
    if values.data_type().is_floating() {
        let values = cast(values, &DataType::Float64)?;
        let signed = |row| {
            values.as_primitive::<Float64Type>().value(row)
                * if is_negative(row) { -1.0 } else { 1.0 }
        };
        return Ok(Arc::new(
            groups
                .map(|rows| rows.map(signed).reduce(|sum, more| sum + more))
                .collect::<Float64Array>(),
        ));
    }
    let scale = if let DataType::Decimal128(_, scale) = values.data_type() {
        *scale
    } else {
        0
    };
    let values = cast(values, &DataType::Decimal128(38, scale))?;
    let signed = |row| {
        arrow::datatypes::i256::from_i128(
            values.as_primitive::<Decimal128Type>().value(row)
                * if is_negative(row) { -1 } else { 1 },
        )
    };
    let sums = groups.map(|rows| {
        rows.map(signed)
            .reduce(|sum, more| sum + more)
            .map(|sum| sum.to_i128().unwrap_or(i128::MAX))
    });
    Ok(Arc::new(
        sums.collect::<Decimal128Array>()
            .with_precision_and_scale(38, scale)?,
    ))
}
