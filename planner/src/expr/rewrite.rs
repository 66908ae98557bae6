//! Rewrites of the syntax tree: names to lower case, and MySQL's special forms to plain calls.

use std::ops::ControlFlow;

use sqlparser::ast::{
    self as sql, BinaryOperator, DataType, Expr, FunctionArg, FunctionArgExpr, FunctionArguments,
    Ident, Value, VisitMut,
};
use tideload_base::{ColumnType, Error, Result};

use super::convert::{CONVERT, NUMBER, SUMMAND, SUMMED};
use crate::parse::parse_type;

const MAX_REPEATED_PARTS: usize = 300;

/// Their arguments at these places are text, whatever they are given.
const TEXT_FUNCTIONS: [(&str, usize); 16] = [
    ("lower", 1),
    ("upper", 1),
    ("lcase", 1),
    ("ucase", 1),
    ("md5", 1),
    ("ltrim", 1),
    ("rtrim", 1),
    ("reverse", 1),
    ("left", 1),
    ("right", 1),
    ("lpad", 1),
    ("rpad", 1),
    ("char_length", 1),
    ("repeat", 1),
    ("replace", 3),
    ("regexp_replace", 1),
];

pub(crate) fn rewrite(node: &mut impl VisitMut) -> Result<()> {
    let visit =
        |expr: &mut Expr| rewrite_one(expr).map_or_else(ControlFlow::Break, ControlFlow::Continue);
    sql::visit_expressions_mut(node, visit)
        .break_value()
        .map_or(Ok(()), Err)
}

fn call(name: &str, arguments: impl IntoIterator<Item = Expr>) -> Expr {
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

fn text(value: impl Into<String>) -> Expr {
    Expr::value(Value::SingleQuotedString(value.into()))
}

fn convert(value: &Expr, to: &DataType) -> Result<Expr> {
    let kind = match to {
        DataType::Signed | DataType::SignedInteger => ColumnType::BigInt,
        DataType::Char(None) => ColumnType::String,
        other => parse_type(&other.to_string())
            .map_err(|_| Error::statement(format_args!("cannot cast to {other}")))?,
    };
    Ok(call(CONVERT, [value.clone(), text(kind.to_string())]))
}

/// `time + INTERVAL n unit` as a call of `units_add` or `units_sub`.
fn shift(time: &Expr, amount: &Expr, is_forward: bool) -> Expr {
    let (count, unit) = match amount {
        Expr::Interval(sql::Interval {
            value,
            leading_field: Some(unit),
            ..
        }) => (&**value, unit.to_string().to_lowercase()),
        days => (days, "day".to_owned()),
    };
    call(
        &format!(
            "{}s_{}",
            unit.trim_end_matches('s'),
            if is_forward { "add" } else { "sub" }
        ),
        [time.clone(), count.clone()],
    )
}

/// For a value that is spelt out once for each comparison. Nested, that would grow without bound.
fn repeatable(value: &Expr) -> Result<Box<Expr>> {
    let mut parts = 0;
    let count = |_: &Expr| {
        parts += 1;
        if parts > MAX_REPEATED_PARTS {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    };
    match sql::visit_expressions(value, count) {
        ControlFlow::Break(()) => Err(Error::statement(
            "the value before BETWEEN, or after CASE, is too long an expression",
        )),
        ControlFlow::Continue(()) => Ok(Box::new(value.clone())),
    }
}

fn rewrite_one(expr: &mut Expr) -> Result<()> {
    let lower = |name: &mut Ident| name.value = name.value.to_lowercase();
    match expr {
        Expr::Identifier(name) => lower(name),
        // How drivers write bytes.
        Expr::Prefixed { prefix, value } if prefix.value.eq_ignore_ascii_case("_binary") => {
            *expr = (**value).clone()
        }
        Expr::CompoundIdentifier(names) => names.iter_mut().for_each(lower),
        Expr::Cast {
            expr: value,
            data_type,
            ..
        } => *expr = convert(value, data_type)?,
        Expr::TypedString(typed) => {
            *expr = convert(&Expr::Value(typed.value.clone()), &typed.data_type)?
        }
        Expr::Substring {
            expr: value,
            substring_from,
            substring_for,
            ..
        } => {
            let from = substring_from
                .as_deref()
                .cloned()
                .unwrap_or(Expr::value(Value::Number("1".into(), false)));
            *expr = call(
                "substr",
                [(**value).clone(), from]
                    .into_iter()
                    .chain(substring_for.as_deref().cloned()),
            );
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
        // Spelt out, so that text and numbers meet by the rules of the comparisons.
        Expr::Between {
            expr: value,
            negated,
            low,
            high,
        } => {
            let value = repeatable(value)?;
            let compare = |op, right: &Expr| {
                Box::new(Expr::BinaryOp {
                    left: value.clone(),
                    op,
                    right: Box::new(right.clone()),
                })
            };
            let both = Expr::BinaryOp {
                left: compare(BinaryOperator::GtEq, low),
                op: BinaryOperator::And,
                right: compare(BinaryOperator::LtEq, high),
            };
            let both = Expr::Nested(Box::new(both));
            *expr = if *negated {
                Expr::UnaryOp {
                    op: sql::UnaryOperator::Not,
                    expr: Box::new(both),
                }
            } else {
                both
            };
        }
        Expr::Case {
            operand: operand @ Some(_),
            conditions,
            ..
        } => {
            let value = repeatable(&operand.take().expect("it has one"))?;
            for sql::CaseWhen { condition, .. } in conditions {
                *condition = Expr::BinaryOp {
                    left: value.clone(),
                    op: BinaryOperator::Eq,
                    right: Box::new(condition.clone()),
                };
            }
        }
        Expr::RLike {
            negated,
            expr: value,
            pattern,
            ..
        } => {
            let matches = call(
                "regexp_like",
                [convert(value, &DataType::Text)?, (**pattern).clone()],
            );
            *expr = if *negated {
                Expr::UnaryOp {
                    op: sql::UnaryOperator::Not,
                    expr: Box::new(matches),
                }
            } else {
                matches
            };
        }
        Expr::Value(sql::ValueWithSpan {
            value: Value::Number(digits, _),
            ..
        }) if digits.contains(['e', 'E']) => {
            *expr = call(CONVERT, [text(digits.clone()), text("DOUBLE")]);
        }
        Expr::Function(function) => {
            if let Some(rewritten) = rewrite_call(function) {
                *expr = rewritten;
            }
        }
        _ => {}
    }
    Ok(())
}

fn rewrite_call(function: &mut sql::Function) -> Option<Expr> {
    let name = function.name.to_string().to_lowercase();
    let FunctionArguments::List(list) = &mut function.args else {
        return None;
    };
    let arguments = list.args.iter_mut().map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
        _ => None,
    });
    let mut arguments: Vec<&mut Expr> = arguments.collect::<Option<_>>()?;
    let texts = TEXT_FUNCTIONS
        .iter()
        .find(|(known, _)| *known == name)
        .map_or(0, |(_, count)| *count);
    arguments
        .iter_mut()
        .take(texts)
        .for_each(|argument| **argument = call(CONVERT, [argument.clone(), text("STRING")]));
    Some(match (name.as_str(), &mut arguments[..]) {
        ("mod", [left, right]) => Expr::BinaryOp {
            left: Box::new(left.clone()),
            op: BinaryOperator::Modulo,
            right: Box::new(right.clone()),
        },
        ("isnull", [value]) => Expr::IsNull(Box::new(value.clone())),
        ("size" | "array_size", [value]) => call("cardinality", [value.clone()]),
        ("split_by_string", [value, separator]) => {
            call("string_to_array", [value.clone(), separator.clone()])
        }
        ("timestampdiff", [Expr::Identifier(unit), from, to]) => {
            call(&name, [text(unit.value.clone()), from.clone(), to.clone()])
        }
        ("sum", [value]) => {
            **value = call(SUMMAND, [value.clone()]);
            call(SUMMED, [Expr::Function(function.clone())])
        }
        ("if", [condition, then, otherwise]) => Expr::Case {
            case_token: sql::helpers::attached_token::AttachedToken::empty(),
            end_token: sql::helpers::attached_token::AttachedToken::empty(),
            operand: None,
            conditions: vec![sql::CaseWhen {
                condition: condition.clone(),
                result: then.clone(),
            }],
            else_result: Some(Box::new(otherwise.clone())),
        },
        ("date_add" | "adddate" | "date_sub" | "subdate", [time, amount]) => {
            shift(time, amount, name.contains("add"))
        }
        ("date_trunc", [unit, time]) if is_unit(unit) => call(&name, [time.clone(), unit.clone()]),
        ("default_value" | "substitute", [value]) => value.clone(),
        ("regexp_replace", [value, pattern, replacement]) => call(
            &name,
            [
                value.clone(),
                pattern.clone(),
                replacement.clone(),
                text("g"),
            ],
        ),
        ("md5sum", _) => call(
            "md5",
            [call(
                "concat",
                arguments.into_iter().map(|argument| argument.clone()),
            )],
        ),
        ("lcase", [value]) => call("lower", [value.clone()]),
        ("ucase", [value]) => call("upper", [value.clone()]),
        ("array", _) => call(
            "make_array",
            arguments.into_iter().map(|argument| argument.clone()),
        ),
        (
            "abs" | "round" | "sqrt" | "pow" | "power" | "ln" | "log10" | "exp" | "avg",
            [value, ..],
        ) => {
            **value = call(NUMBER, [value.clone()]);
            return None;
        }
        _ => return None,
    })
}

fn is_unit(expr: &Expr) -> bool {
    super::literal_text(expr).is_some_and(|unit| unit.chars().all(|c| c.is_ascii_alphabetic()))
}
