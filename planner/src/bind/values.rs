//! The rows of INSERT ... VALUES.

use arrow::array::{AsArray, BinaryArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use tideload_base::{ColumnType, Error, Result};
use tideload_formats::convert::convert_array;

use super::mapping::default_text;
use crate::ast::InsertValue;
use crate::expr::{Clock, Evaluator, Expression, Losses};
use crate::{Column, Table};

/// Makes a batch of the rows, with a column for each of `targets`. Every value is text, or bytes
/// for a BINARY column, so that each converts by itself and a bad one costs only its row.
pub fn values_batch(
    rows: &[Vec<InsertValue>],
    table: &Table,
    targets: &[usize],
    clock: Clock,
    losses: Losses,
) -> Result<RecordBatch> {
    if let Some(index) = rows.iter().position(|row| row.len() != targets.len()) {
        return Err(Error::statement(format_args!(
            "row {} has {} values for {} columns",
            index + 1,
            rows[index].len(),
            targets.len()
        )));
    }
    let mut evaluator = Evaluator::new(clock, losses);
    let mut arrays = Vec::new();
    for (index, target) in targets.iter().enumerate() {
        let column = &table.columns[*target];
        let mut values = Vec::with_capacity(rows.len());
        for row in rows {
            values.push(match &row[index] {
                InsertValue::Null => None,
                InsertValue::Default => default_text(column, clock).map(String::into_bytes),
                InsertValue::Literal(text) => Some(text.clone().into_bytes()),
                InsertValue::Computed(expression) => {
                    compute(expression, column, &mut evaluator, clock)?
                }
            });
        }
        let kind = if column.kind.is_binary() {
            ColumnType::Binary
        } else {
            ColumnType::String
        };
        let array = cast(&BinaryArray::from_iter(values), &kind.arrow_type())?;
        arrays.push((&column.name, array));
    }
    Ok(RecordBatch::try_from_iter(arrays)?)
}

/// Evaluates one value for a column, and returns its text or its bytes. `None` is NULL.
fn compute(
    expression: &Expression,
    column: &Column,
    evaluator: &mut Evaluator,
    clock: Clock,
) -> Result<Option<Vec<u8>>> {
    if let Some(name) = expression.columns().first() {
        return Err(Error::statement(format_args!(
            "a value cannot read the column {name}. If it is text, put it in quotes"
        )));
    }
    let prepared = evaluator.prepare(expression, &[], 1, column.kind.is_float())?;
    let mut value = prepared.evaluate(0..1)?;
    if column.kind.is_number() && *value.data_type() == DataType::Boolean {
        value = convert_array(&value, &ColumnType::Int, clock.zone)?.array;
    }
    let is_bytes = matches!(value.data_type(), DataType::Binary | DataType::LargeBinary);
    if !is_bytes || !column.kind.is_binary() {
        let text = convert_array(&value, &ColumnType::String, clock.zone)?;
        if !text.issues.is_empty() {
            return Err(Error::statement(format_args!(
                "{} is not UTF-8",
                expression.sql()
            )));
        }
        value = text.array;
    }
    let bytes = cast(&value, &DataType::Binary)?;
    let first = bytes.as_binary::<i32>().iter().next().flatten();
    Ok(first.map(Vec::from))
}
