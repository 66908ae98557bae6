//! The rows of INSERT ... VALUES.

use arrow::array::{AsArray, BinaryArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use tideload_base::{ColumnType, Error, Result};
use tideload_formats::convert::convert_array;

use super::mapping::default_text;
use crate::Table;
use crate::ast::InsertValue;
use crate::expr::{Clock, Evaluator};

/// Every value as text, or for a BINARY column as bytes, so that each converts by itself and a bad one costs only its row.
pub fn values_batch(
    rows: &[Vec<InsertValue>],
    table: &Table,
    targets: &[usize],
    clock: Clock,
) -> Result<RecordBatch> {
    if let Some(index) = rows.iter().position(|row| row.len() != targets.len()) {
        return Err(Error::statement(format_args!(
            "row {} has {} values for {} columns",
            index + 1,
            rows[index].len(),
            targets.len()
        )));
    }
    let mut evaluator = Evaluator::new(clock);
    let columns = targets
        .iter()
        .map(|target| &table.columns[*target])
        .enumerate()
        .map(|(index, column)| {
            let kind = if column.kind.is_binary() {
                ColumnType::Binary
            } else {
                ColumnType::String
            };
            let values = rows.iter().map(|row| match &row[index] {
                InsertValue::Null => Ok(None),
                InsertValue::Default => Ok(default_text(column, clock).map(String::into_bytes)),
                InsertValue::Literal(text) => Ok(Some(text.clone().into_bytes())),
                InsertValue::Computed(expression) => {
                    if let Some(name) = expression.columns().first() {
                        return Err(Error::statement(format_args!(
                            "a value cannot read the column {name}. If it is text, put it in quotes"
                        )));
                    }
                    let mut value = evaluator
                        .prepare(expression, &[], 1, column.kind.is_float())?
                        .evaluate(0..1)?;
                    if column.kind.is_number() && *value.data_type() == DataType::Boolean {
                        value = convert_array(&value, &ColumnType::Int, clock.zone)?.array;
                    }
                    if !matches!(value.data_type(), DataType::Binary | DataType::LargeBinary)
                        || kind == ColumnType::String
                    {
                        let text = convert_array(&value, &ColumnType::String, clock.zone)?;
                        if !text.issues.is_empty() {
                            return Err(Error::statement(format_args!(
                                "{} is not UTF-8",
                                expression.sql()
                            )));
                        }
                        value = text.array;
                    }
                    Ok(cast(&value, &DataType::Binary)?
                        .as_binary::<i32>()
                        .iter()
                        .next()
                        .flatten()
                        .map(Vec::from))
                }
            });
            Ok((
                &column.name,
                cast(
                    &values.collect::<Result<BinaryArray>>()?,
                    &kind.arrow_type(),
                )?,
            ))
        });
    Ok(RecordBatch::try_from_iter(
        columns.collect::<Result<Vec<_>>>()?,
    )?)
}
