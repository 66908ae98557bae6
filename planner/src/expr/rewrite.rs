//! Rewrites of the syntax tree: names to lower case, and MySQL's special forms to plain calls.

use sqlparser::ast::helpers::attached_token::AttachedToken;
use sqlparser::ast::{
    self as sql, BinaryOperator, DataType, Expr, FunctionArg, FunctionArgExpr, FunctionArguments,
    Ident, Value, VisitMut,
};
use tideload_base::{ColumnType, Error, Result};

use super::chain::flatten_chains;
use super::convert::{CONVERT, NUMBER};
use super::rewrite_calls::rewrite_call;
use super::tree::{lower, text_literal, try_change_each, visit_each};
use crate::syntax::parse_type;

/// The most parts that a value may have if a rewrite copies it.
const MAX_REPEATED_PARTS: usize = 300;

/// Rewrites every expression in `node` into a form that DataFusion gives MySQL's meaning.
pub(crate) fn rewrite(node: &mut impl VisitMut) -> Result<()> {
    flatten_chains(node)?;
    try_change_each(node, rewrite_one)
}

pub(super) fn call(name: &str, arguments: impl IntoIterator<Item = Expr>) -> Expr {
    let args = arguments
        .into_iter()
        .map(|argument| FunctionArg::Unnamed(FunctionArgExpr::Expr(argument)))
        .collect();
    Expr::Function(sql::Function {
        name: vec![Ident::new(name)].into(),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(sql::FunctionArgumentList {
            duplicate_treatment: None,
            args,
            clauses: Vec::new(),
        }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}

pub(super) fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp {
        left: Box::new(left),
        op,
        right: Box::new(right),
    }
}

fn negate_if(is_negated: bool, condition: Expr) -> Expr {
    if !is_negated {
        return condition;
    }
    Expr::UnaryOp {
        op: sql::UnaryOperator::Not,
        expr: Box::new(condition),
    }
}

/// Spells a cast as a call of [`CONVERT`], which converts as a load does.
fn convert(value: &Expr, to: &DataType) -> Result<Expr> {
    let kind = match to {
        DataType::Signed
        | DataType::SignedInteger
        | DataType::Unsigned
        | DataType::UnsignedInteger => ColumnType::BigInt,
        DataType::Char(None) => ColumnType::String,
        other => parse_type(&other.to_string())
            .map_err(|_| Error::statement(format_args!("cannot cast to {other}")))?,
    };
    Ok(call(
        CONVERT,
        [value.clone(), text_literal(kind.to_string())],
    ))
}

/// Spells `time + INTERVAL n unit` as a call such as `days_add`. A bare number counts days.
pub(super) fn shift(time: &Expr, amount: &Expr, is_forward: bool) -> Expr {
    let direction = if is_forward { "add" } else { "sub" };
    if let Expr::Interval(interval) = amount
        && let Some(unit) = &interval.leading_field
    {
        let unit = unit.to_string().to_lowercase();
        let name = format!("{}s_{direction}", unit.trim_end_matches('s'));
        return call(&name, [time.clone(), (*interval.value).clone()]);
    }
    call(&format!("days_{direction}"), [time.clone(), amount.clone()])
}

/// Refuses a long value that is to be spelt out once for each comparison. If such values were
/// nested, the expression would grow without bound.
pub(super) fn check_repeatable(value: &Expr) -> Result<()> {
    let mut parts = 0;
    visit_each(value, |_| parts += 1);
    if parts > MAX_REPEATED_PARTS {
        return Err(Error::statement(
            "the value before BETWEEN, after CASE or in pmod is too long an expression",
        ));
    }
    Ok(())
}

/// Spells BETWEEN out, so that text and numbers meet by the rules of the comparisons.
fn between(value: &Expr, low: &Expr, high: &Expr) -> Result<Expr> {
    check_repeatable(value)?;
    let from_low = binary(value.clone(), BinaryOperator::GtEq, low.clone());
    let up_to_high = binary(value.clone(), BinaryOperator::LtEq, high.clone());
    let both = binary(from_low, BinaryOperator::And, up_to_high);
    Ok(Expr::Nested(Box::new(both)))
}

fn substring(value: &Expr, from: Option<&Expr>, length: Option<&Expr>) -> Expr {
    let first = Expr::value(Value::Number("1".into(), false));
    let mut arguments = vec![value.clone(), from.cloned().unwrap_or(first)];
    if let Some(length) = length {
        arguments.push(length.clone());
    }
    call("substr", arguments)
}

/// Spells `if(condition, then, otherwise)` as CASE.
pub(super) fn case(condition: Expr, then: Expr, otherwise: Expr) -> Expr {
    Expr::Case {
        case_token: AttachedToken::empty(),
        end_token: AttachedToken::empty(),
        operand: None,
        conditions: vec![sql::CaseWhen {
            condition,
            result: then,
        }],
        else_result: Some(Box::new(otherwise)),
    }
}

/// Rewrites one expression, whose parts have been rewritten already.
fn rewrite_one(expr: &mut Expr) -> Result<()> {
    match expr {
        Expr::Identifier(name) => lower(name),
        Expr::CompoundIdentifier(names) => {
            for name in names {
                lower(name);
            }
        }
        // Drivers write bytes as `_binary'...'`.
        Expr::Prefixed { prefix, value } if prefix.value.eq_ignore_ascii_case("_binary") => {
            *expr = (**value).clone();
        }
        Expr::Cast {
            expr: value,
            data_type,
            ..
        } => *expr = convert(value, data_type)?,
        // This is MySQL's other way to write a cast.
        Expr::Convert {
            expr: value,
            data_type: Some(data_type),
            charset: None,
            ..
        } => *expr = convert(value, data_type)?,
        Expr::TypedString(typed) => {
            *expr = convert(&Expr::Value(typed.value.clone()), &typed.data_type)?;
        }
        Expr::Substring {
            expr: value,
            substring_from,
            substring_for,
            ..
        } => {
            *expr = substring(value, substring_from.as_deref(), substring_for.as_deref());
        }
        Expr::Extract {
            field: sql::DateTimeField::Week(None),
            expr: time,
            ..
        } => *expr = call("week", [(**time).clone()]),
        Expr::Trim {
            expr: value,
            trim_where,
            trim_what,
            ..
        } => {
            let name =
                format!("trim_{}", trim_where.unwrap_or(sql::TrimWhereField::Both)).to_lowercase();
            let end = trim_what.as_deref().cloned().unwrap_or(text_literal(" "));
            *expr = call(&name, [(**value).clone(), end]);
        }
        Expr::BinaryOp {
            left,
            op: BinaryOperator::Xor,
            right,
        } => {
            let negated = |side: &Expr| {
                Expr::Nested(Box::new(negate_if(
                    true,
                    Expr::Nested(Box::new(side.clone())),
                )))
            };
            *expr = binary(negated(left), BinaryOperator::NotEq, negated(right));
        }
        Expr::Ceil { expr: value, .. }
        | Expr::Floor { expr: value, .. }
        | Expr::UnaryOp {
            op: sql::UnaryOperator::Minus,
            expr: value,
        } if !matches!(**value, Expr::Value(_) | Expr::Interval(_)) => {
            **value = call(NUMBER, [(**value).clone()]);
        }
        Expr::BinaryOp {
            left,
            op: op @ (BinaryOperator::Plus | BinaryOperator::Minus),
            right,
        } if matches!(**right, Expr::Interval(_)) => {
            *expr = shift(left, right, *op == BinaryOperator::Plus);
        }
        Expr::Between {
            expr: value,
            negated,
            low,
            high,
        } => *expr = negate_if(*negated, between(value, low, high)?),
        Expr::Case {
            operand,
            conditions,
            ..
        } => {
            // `CASE x WHEN y` becomes `CASE WHEN x = y`, which follows the rules of `=`.
            if let Some(value) = operand.take() {
                check_repeatable(&value)?;
                for sql::CaseWhen { condition, .. } in conditions {
                    *condition = binary((*value).clone(), BinaryOperator::Eq, condition.clone());
                }
            }
        }
        Expr::RLike {
            negated,
            expr: value,
            pattern,
            ..
        } => {
            let text = convert(value, &DataType::Text)?;
            *expr = negate_if(*negated, call("regexp_like", [text, (**pattern).clone()]));
        }
        Expr::Value(literal) => {
            // A number with an exponent is a DOUBLE, where any other is exact.
            if let Value::Number(digits, _) = &literal.value
                && digits.contains(['e', 'E'])
            {
                *expr = call(
                    CONVERT,
                    [text_literal(digits.clone()), text_literal("DOUBLE")],
                );
            }
        }
        Expr::Function(function) => {
            if let Some(rewritten) = rewrite_call(function)? {
                *expr = rewritten;
            }
        }
        _ => {}
    }
    Ok(())
}
