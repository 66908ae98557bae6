//! Finds the parts of a filter that a file's statistics can answer.

use sqlparser::ast::{BinaryOperator, Expr, Value};
use tideload_base::{ColumnType, Result};
use tideload_formats::{Comparison, FieldFilter};

use crate::expr::{Expression, literal_text};

/// Returns the comparisons of a field with a literal that the filter requires. `resolve` gives a
/// name's field, and the type that it is converted to before the filter sees it.
pub fn field_filters(
    filter: &Expression,
    resolve: impl Fn(&str) -> Option<(usize, Option<ColumnType>)>,
) -> Result<Vec<FieldFilter>> {
    let parsed = filter.parsed()?;
    let mut pending = vec![&parsed];
    let mut filters = Vec::new();
    while let Some(part) = pending.pop() {
        match part {
            Expr::Nested(inner) => pending.push(inner),
            Expr::BinaryOp {
                left,
                op: BinaryOperator::And,
                right,
            } => {
                pending.push(left);
                pending.push(right);
            }
            Expr::Between {
                expr,
                negated: false,
                low,
                high,
            } => {
                if let Some(found) = field_filter(expr, Comparison::GreaterOrEqual, low, &resolve) {
                    filters.push(found);
                }
                if let Some(found) = field_filter(expr, Comparison::LessOrEqual, high, &resolve) {
                    filters.push(found);
                }
            }
            Expr::BinaryOp { left, op, right } => {
                let Some(comparison) = comparison_of(op) else {
                    continue;
                };
                if let Some(found) = field_filter(left, comparison, right, &resolve) {
                    filters.push(found);
                } else if let Some(found) =
                    field_filter(right, mirrored(comparison), left, &resolve)
                {
                    filters.push(found);
                }
            }
            _ => {}
        }
    }
    Ok(filters)
}

/// Makes the filter for `column comparison value`, if these are a field and a literal.
fn field_filter(
    column: &Expr,
    comparison: Comparison,
    value: &Expr,
    resolve: impl Fn(&str) -> Option<(usize, Option<ColumnType>)>,
) -> Option<FieldFilter> {
    let Expr::Identifier(name) = column else {
        return None;
    };
    let (field, converted_to) = resolve(&name.value)?;
    let mut is_number = false;
    let literal = match value {
        Expr::TypedString(typed) if typed.data_type.to_string() == "DATE" => {
            typed.value.clone().into_string()?
        }
        Expr::Value(literal) if !matches!(literal.value, Value::Number(..)) => {
            literal.clone().into_string()?
        }
        number => {
            is_number = true;
            literal_text(number)?
        }
    };
    Some(FieldFilter {
        field,
        comparison,
        literal,
        is_number,
        converted_to,
    })
}

fn comparison_of(op: &BinaryOperator) -> Option<Comparison> {
    match op {
        BinaryOperator::Lt => Some(Comparison::Less),
        BinaryOperator::LtEq => Some(Comparison::LessOrEqual),
        BinaryOperator::Eq => Some(Comparison::Equal),
        BinaryOperator::GtEq => Some(Comparison::GreaterOrEqual),
        BinaryOperator::Gt => Some(Comparison::Greater),
        _ => None,
    }
}

/// Returns the comparison that says the same with its sides swapped.
fn mirrored(comparison: Comparison) -> Comparison {
    match comparison {
        Comparison::Less => Comparison::Greater,
        Comparison::LessOrEqual => Comparison::GreaterOrEqual,
        Comparison::Equal => Comparison::Equal,
        Comparison::GreaterOrEqual => Comparison::LessOrEqual,
        Comparison::Greater => Comparison::Less,
    }
}
