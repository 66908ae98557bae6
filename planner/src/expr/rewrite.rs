//! Rewrites of the syntax tree: names to lower case, and MySQL's special forms to plain calls.

use std::ops::ControlFlow;

use sqlparser::ast::{
    self as sql, BinaryOperator, DataType, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, Value,
    VisitMut,
};
use tideload_formats::{ColumnType, Error, Result};

use super::coerce::{CONVERT, NUMBER};
use crate::parse::parse_type;

pub(crate) fn rewrite(node: &mut impl VisitMut) -> Result<()> {
    let visit = |expr: &mut Expr| rewrite_one(expr).map_or_else(ControlFlow::Break, ControlFlow::Continue);
    sql::visit_expressions_mut(node, visit).break_value().map_or(Ok(()), Err)
}

fn call(name: &str, arguments: impl IntoIterator<Item = Expr>) -> Expr {
    let args = arguments.into_iter().map(|argument| FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))).collect();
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
        other => {
            parse_type(&other.to_string()).map_err(|_| Error::statement(format_args!("cannot cast to {other}")))?
        }
    };
    Ok(call(CONVERT, [value.clone(), text(kind.to_string())]))
}

/// `time + INTERVAL n unit` as a call of `units_add` or `units_sub`.
fn shift(time: &Expr, amount: &Expr, is_forward: bool) -> Expr {
    let (count, unit) = match amount {
        Expr::Interval(sql::Interval { value, leading_field: Some(unit), .. }) => {
            (&**value, unit.to_string().to_lowercase())
        }
        days => (days, "day".to_owned()),
    };
    call(
        &format!("{}s_{}", unit.trim_end_matches('s'), if is_forward { "add" } else { "sub" }),
        [time.clone(), count.clone()],
    )
}

fn rewrite_one(expr: &mut Expr) -> Result<()> {
    let lower = |name: &mut Ident| name.value = name.value.to_lowercase();
    match expr {
        Expr::Identifier(name) => lower(name),
        Expr::CompoundIdentifier(names) => names.iter_mut().for_each(lower),
        Expr::Cast { expr: value, data_type, .. } => *expr = convert(value, data_type)?,
        Expr::TypedString(typed) => *expr = convert(&Expr::Value(typed.value.clone()), &typed.data_type)?,
        Expr::Substring { expr: value, substring_from, substring_for, .. } => {
            let from = substring_from.as_deref().cloned().unwrap_or(Expr::value(Value::Number("1".into(), false)));
            *expr = call("substr", [(**value).clone(), from].into_iter().chain(substring_for.as_deref().cloned()));
        }
        Expr::Ceil { expr: value, .. }
        | Expr::Floor { expr: value, .. }
        | Expr::UnaryOp { op: sql::UnaryOperator::Minus, expr: value }
            if !matches!(**value, Expr::Value(_) | Expr::Interval(_)) =>
        {
            **value = call(NUMBER, [(**value).clone()]);
        }
        Expr::BinaryOp { left, op: op @ (BinaryOperator::Plus | BinaryOperator::Minus), right }
            if matches!(**right, Expr::Interval(_)) =>
        {
            *expr = shift(left, right, *op == BinaryOperator::Plus);
        }
        // Spelt out, so that text and numbers meet by the rules of the comparisons.
        Expr::Between { expr: value, negated, low, high } => {
            let compare =
                |op, right: &Expr| Box::new(Expr::BinaryOp { left: value.clone(), op, right: Box::new(right.clone()) });
            let both = Expr::BinaryOp {
                left: compare(BinaryOperator::GtEq, low),
                op: BinaryOperator::And,
                right: compare(BinaryOperator::LtEq, high),
            };
            let both = Expr::Nested(Box::new(both));
            *expr = if *negated { Expr::UnaryOp { op: sql::UnaryOperator::Not, expr: Box::new(both) } } else { both };
        }
        Expr::InList { expr: value, list, .. }
            if list.iter().all(|item| matches!(item, Expr::Value(item) if matches!(item.value, Value::Number(..)))) =>
        {
            **value = call(NUMBER, [(**value).clone()]);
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
    let FunctionArguments::List(list) = &mut function.args else { return None };
    let arguments = list.args.iter_mut().map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
        _ => None,
    });
    let mut arguments: Vec<&mut Expr> = arguments.collect::<Option<_>>()?;
    Some(match (name.as_str(), &mut arguments[..]) {
        ("if", [condition, then, otherwise]) => Expr::Case {
            case_token: sql::helpers::attached_token::AttachedToken::empty(),
            end_token: sql::helpers::attached_token::AttachedToken::empty(),
            operand: None,
            conditions: vec![sql::CaseWhen { condition: condition.clone(), result: then.clone() }],
            else_result: Some(Box::new(otherwise.clone())),
        },
        ("date_add" | "adddate" | "date_sub" | "subdate", [time, amount]) => shift(time, amount, name.contains("add")),
        ("date_trunc", [unit, time]) if is_unit(unit) => call(&name, [time.clone(), unit.clone()]),
        ("default_value" | "substitute", [value]) => value.clone(),
        ("regexp_replace", [value, pattern, replacement]) => {
            call(&name, [value.clone(), pattern.clone(), replacement.clone(), text("g")])
        }
        ("md5", [value]) => call("md5", [convert(value, &DataType::Text).ok()?]),
        ("md5sum", _) => call("md5", [call("concat", arguments.into_iter().map(|argument| argument.clone()))]),
        ("lcase", [value]) => call("lower", [value.clone()]),
        ("ucase", [value]) => call("upper", [value.clone()]),
        ("array", _) => call("make_array", arguments.into_iter().map(|argument| argument.clone())),
        ("abs" | "round" | "sqrt" | "pow" | "power" | "ln" | "log10" | "exp" | "sum" | "avg", [value, ..]) => {
            **value = call(NUMBER, [value.clone()]);
            return None;
        }
        _ => return None,
    })
}

fn is_unit(expr: &Expr) -> bool {
    super::literal_text(expr).is_some_and(|unit| unit.chars().all(|c| c.is_ascii_alphabetic()))
}
