//! Finds the parts of a filter that a file's statistics can answer.

use sqlparser::ast::{BinaryOperator, Expr, Value};
use tideload_base::{ColumnType, Result};
use tideload_formats::{Comparison, FieldFilter};

use crate::expr::{Expression, literal_text};

/// The comparisons of a field with a literal that a filter requires.
pub struct Comparisons {
    /// A row that passes the filter meets all of these.
    pub filters: Vec<FieldFilter>,
    /// Whether the filter requires nothing else, so that a row which meets them all passes it.
    pub are_all: bool,
}

/// Returns the comparisons of a field with a literal that the filter requires. `resolve` gives a
/// name's field, and the type that it is converted to before the filter sees it.
pub fn field_filters(
    filter: &Expression,
    resolve: impl Fn(&str) -> Option<(usize, Option<ColumnType>)>,
) -> Result<Vec<FieldFilter>> {
    Ok(comparisons(filter, resolve)?.filters)
}

/// Returns what [`field_filters`] does, and whether that is the whole filter.
pub fn comparisons(
    filter: &Expression,
    resolve: impl Fn(&str) -> Option<(usize, Option<ColumnType>)>,
) -> Result<Comparisons> {
    let parsed = filter.parsed()?;
    let mut pending = vec![&parsed];
    // There is an item for each part that the filter requires, and `None` if that is no comparison.
    let mut parts = Vec::new();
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
                parts.push(field_filter(
                    expr,
                    Comparison::GreaterOrEqual,
                    low,
                    &resolve,
                ));
                parts.push(field_filter(expr, Comparison::LessOrEqual, high, &resolve));
            }
            Expr::BinaryOp { left, op, right } if let Some(comparison) = comparison_of(op) => {
                let as_written = field_filter(left, comparison, right, &resolve);
                parts.push(
                    as_written
                        .or_else(|| field_filter(right, mirrored(comparison), left, &resolve)),
                );
            }
            _ => parts.push(None),
        }
    }
    Ok(Comparisons {
        are_all: parts.iter().all(Option::is_some),
        filters: parts.into_iter().flatten().collect(),
    })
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
