//! Small tools for sqlparser's syntax tree: walks over its expressions, and literals.

use std::ops::ControlFlow;

use sqlparser::ast::{self as sql, Expr, Ident, Value, Visit, VisitMut};
use tideload_base::Result;

use crate::syntax::quote_text;

/// Calls `visit` on every expression in `node`, outer ones first.
pub(crate) fn visit_each(node: &impl Visit, mut visit: impl FnMut(&Expr)) {
    // The result only says whether the walk stopped early, and this one never does.
    let _ = sql::visit_expressions(node, |expr| {
        visit(expr);
        ControlFlow::<()>::Continue(())
    });
}

/// Calls `change` on every expression in `node`, inner ones first.
pub(crate) fn change_each(node: &mut impl VisitMut, mut change: impl FnMut(&mut Expr)) {
    // The result only says whether the walk stopped early, and this one never does.
    let _ = sql::visit_expressions_mut(node, |expr| {
        change(expr);
        ControlFlow::<()>::Continue(())
    });
}

/// Does as [`change_each`], but stops at the first error.
pub(crate) fn try_change_each(
    node: &mut impl VisitMut,
    mut change: impl FnMut(&mut Expr) -> Result<()>,
) -> Result<()> {
    let flow = sql::visit_expressions_mut(node, |expr| match change(expr) {
        Ok(()) => ControlFlow::Continue(()),
        Err(error) => ControlFlow::Break(error),
    });
    match flow {
        ControlFlow::Continue(()) => Ok(()),
        ControlFlow::Break(error) => Err(error),
    }
}

/// Puts a name into lower case.
pub(crate) fn lower(name: &mut Ident) {
    name.value = name.value.to_lowercase();
}

/// Makes a string literal.
pub(crate) fn text_literal(value: impl Into<String>) -> Expr {
    Expr::value(Value::SingleQuotedString(value.into()))
}

/// Returns the text of a string, a boolean, or a number with its sign.
pub(crate) fn literal_text(expr: &Expr) -> Option<String> {
    if let Expr::UnaryOp { op, expr: operand } = expr
        && *op == sql::UnaryOperator::Minus
        && let Expr::Value(literal) = &**operand
        && let Value::Number(..) = literal.value
    {
        return Some(format!("-{operand}"));
    }
    let Expr::Value(literal) = expr else {
        return None;
    };
    match &literal.value {
        Value::SingleQuotedString(text) | Value::Number(text, _) => Some(text.clone()),
        Value::Boolean(flag) => Some(flag.to_string()),
        _ => None,
    }
}

/// Returns a copy that prints as text which parses back the same. sqlparser does not escape
/// backslashes, so each string is quoted here and passed off as a placeholder.
pub(crate) fn printable<T: VisitMut + Clone>(node: &T) -> T {
    let mut copy = node.clone();
    change_each(&mut copy, |expr| {
        if let Expr::Value(literal) = expr
            && let Value::SingleQuotedString(text) = &literal.value
        {
            literal.value = Value::Placeholder(quote_text(text));
        }
    });
    copy
}
