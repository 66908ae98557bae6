//! Finds the parts of a filter that a file's statistics can answer.

use sqlparser::ast::{BinaryOperator, Expr, Value};
use tideload_base::{ColumnType, Result};
use tideload_formats::{Comparison, FieldFilter};

use crate::expr::{Expression, literal_text};

/// The comparisons of a field with a literal that the filter requires. `resolve` gives a name's field, and the type
/// that it is converted to before the filter sees it.
pub fn field_filters(
    filter: &Expression,
    resolve: impl Fn(&str) -> Option<(usize, Option<ColumnType>)>,
) -> Result<Vec<FieldFilter>> {
    let compare = |column: &Expr, comparison: Comparison, value: &Expr| {
        let Expr::Identifier(name) = column else {
            return None;
        };
        let (field, converted_to) = resolve(&name.value)?;
        let (literal, is_number) = match value {
            Expr::TypedString(typed) if typed.data_type.to_string() == "DATE" => {
                (typed.value.clone().into_string()?, false)
            }
            Expr::Value(literal) if !matches!(literal.value, Value::Number(..)) => {
                (literal.clone().into_string()?, false)
            }
            number => (literal_text(number)?, true),
        };
        Some(FieldFilter {
            field,
            comparison,
            literal,
            is_number,
            converted_to,
        })
    };
    let parsed = filter.parsed()?;
    let (mut pending, mut filters) = (vec![&parsed], Vec::new());
    while let Some(part) = pending.pop() {
        use Comparison::*;
        match part {
            Expr::Nested(inner) => pending.push(inner),
            Expr::BinaryOp {
                left,
                op: BinaryOperator::And,
                right,
            } => pending.extend([&**left, &**right]),
            Expr::Between {
                expr,
                negated: false,
                low,
                high,
            } => filters.extend([
                compare(expr, GreaterOrEqual, low),
                compare(expr, LessOrEqual, high),
            ]),
            Expr::BinaryOp { left, op, right } => {
                let (comparison, mirrored) = match op {
                    BinaryOperator::Lt => (Less, Greater),
                    BinaryOperator::LtEq => (LessOrEqual, GreaterOrEqual),
                    BinaryOperator::Eq => (Equal, Equal),
                    BinaryOperator::GtEq => (GreaterOrEqual, LessOrEqual),
                    BinaryOperator::Gt => (Greater, Less),
                    _ => continue,
                };
                filters.push(
                    compare(left, comparison, right).or_else(|| compare(right, mirrored, left)),
                );
            }
            _ => {}
        }
    }
    Ok(filters.into_iter().flatten().collect())
}
