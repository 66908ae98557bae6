//! Evaluates the filters and SET expressions of a load. A row that one fails on is rejected, and
//! the other rows go on.

use std::collections::HashMap;
use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, new_null_array};
use arrow::compute::{cast, concat};
use arrow::datatypes::DataType;
use tideload_base::Result;
use tideload_formats::abridge;
use tideload_formats::convert::{Change, Issue, Zone};
use tideload_planner::expr::{Evaluator, Expression, Prepared};

use super::verdicts::{Verdicts, show};

/// The columns that an expression can use, by name.
pub(super) type Names = HashMap<String, ArrayRef>;

/// What the result of an expression is for. The default suits a condition.
#[derive(Default)]
pub(super) struct Target<'a> {
    /// The column that a rejected row is reported under.
    pub column: Option<&'a str>,
    /// Whether the result goes to a floating-point column, and is computed in doubles.
    pub in_doubles: bool,
}

/// Drops the rows for which a filter does not hold.
pub(super) fn apply_filter(
    evaluator: &mut Evaluator,
    filter: &Expression,
    names: &Names,
    verdicts: &mut Verdicts,
) -> Result<()> {
    let is_selected = holds(evaluator, filter, names, verdicts)?;
    let is_unselected = !is_selected.values();
    for row in is_unselected.set_indices() {
        verdicts.unselect(row);
    }
    Ok(())
}

/// Returns whether a condition holds for each row. NULL counts as false.
pub(super) fn holds(
    evaluator: &mut Evaluator,
    condition: &Expression,
    names: &Names,
    verdicts: &mut Verdicts,
) -> Result<BooleanArray> {
    let result = evaluate(evaluator, condition, names, Target::default(), verdicts)?;
    let result = cast(&result, &DataType::Boolean)?;
    let values = result.as_boolean().values();
    match result.nulls() {
        Some(nulls) => Ok((values & nulls.inner()).into()),
        None => Ok(values.clone().into()),
    }
}

/// Returns the value of an expression for each row, and rejects the rows that it fails on.
pub(super) fn evaluate(
    evaluator: &mut Evaluator,
    expression: &Expression,
    names: &Names,
    target: Target,
    verdicts: &mut Verdicts,
) -> Result<ArrayRef> {
    if let Some(name) = expression.as_column() {
        return Ok(names[name].clone());
    }
    let inputs = inputs_of(expression, names);
    let rows = verdicts.rows();
    let prepared = evaluator.prepare(expression, &inputs, rows, target.in_doubles)?;
    let mut pieces = Vec::new();
    let reject = |verdicts: &mut Verdicts, row: usize, cause: &str| {
        verdicts.reject(row, target.column, || {
            format!("{} failed: {cause}", expression.sql())
        });
    };
    bisect(&prepared, 0..rows, &mut pieces, verdicts, &reject)?;
    let pieces: Vec<&dyn Array> = pieces.iter().map(AsRef::as_ref).collect();
    Ok(concat(&pieces)?)
}

fn inputs_of(expression: &Expression, names: &Names) -> Vec<ArrayRef> {
    let columns = expression.columns();
    columns.iter().map(|name| names[name].clone()).collect()
}

/// Evaluates a range of rows, and appends the result to `pieces`. A range that fails is halved
/// until the rows at fault are found. Those are passed to `reject`, and get NULL.
fn bisect(
    prepared: &Prepared,
    rows: Range<usize>,
    pieces: &mut Vec<ArrayRef>,
    verdicts: &mut Verdicts,
    reject: &dyn Fn(&mut Verdicts, usize, &str),
) -> Result<()> {
    if !rows.clone().any(|row| verdicts.is_kept(row)) {
        pieces.push(new_null_array(&prepared.data_type()?, rows.len()));
        return Ok(());
    }
    match prepared.evaluate(rows.clone()) {
        Ok(values) => pieces.push(values),
        Err(_) if rows.len() > 1 => {
            let middle = rows.start + rows.len() / 2;
            bisect(prepared, rows.start..middle, pieces, verdicts, reject)?;
            bisect(prepared, middle..rows.end, pieces, verdicts, reject)?;
        }
        Err(error) => {
            reject(verdicts, rows.start, &error.message);
            pieces.push(new_null_array(&prepared.data_type()?, 1));
        }
    }
    Ok(())
}

/// Finds the rows where an expression made NULL out of values, as functions do of text that they
/// cannot read.
pub(super) fn lost_values(
    result: &ArrayRef,
    expression: &Expression,
    names: &Names,
    zone: Zone,
) -> Vec<Issue> {
    let mut issues = Vec::new();
    if let Some(nulls) = result.logical_nulls()
        && nulls.null_count() > 0
    {
        let inputs = inputs_of(expression, names);
        let is_null = !nulls.inner();
        for row in is_null.set_indices() {
            if let Some(value) = show_inputs(&inputs, row, zone) {
                issues.push(Issue {
                    row,
                    change: Change::Invalid,
                    value,
                });
            }
        }
    }
    issues
}

/// Returns a row's inputs as text, or `None` if one is NULL or blank, so that nothing was lost.
fn show_inputs(inputs: &[ArrayRef], row: usize, zone: Zone) -> Option<String> {
    let mut texts = Vec::new();
    for input in inputs {
        let text = show(input, row, zone)?;
        if text.trim().is_empty() {
            return None;
        }
        texts.push(text);
    }
    Some(abridge(texts.join(", ").as_bytes()))
}
