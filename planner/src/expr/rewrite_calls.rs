//! Rewrites of calls: MySQL's and Doris's functions that are others under another name, or that
//! DataFusion has for fewer types.

use sqlparser::ast::{
    self as sql, BinaryOperator, Expr, FunctionArg, FunctionArgExpr, FunctionArgumentClause,
    FunctionArguments, Ident, Value,
};
use tideload_base::{Error, Result};

use super::convert::{CONVERT, NUMBER, SUMMAND, SUMMED};
use super::rewrite::{binary, call, case, check_repeatable, shift};
use super::tree::{literal_text, text_literal};

/// Returns how many of a function's first arguments are made text, whatever they are given.
fn text_arguments(function: &str) -> usize {
    match function {
        "concat_ws" => usize::MAX,
        "instr" | "substring_index" => 2,
        "lower" | "upper" | "lcase" | "ucase" | "md5" | "ltrim" | "rtrim" | "reverse" => 1,
        "lpad" | "rpad" | "char_length" | "character_length" | "repeat" | "regexp_replace" => 1,
        _ => 0,
    }
}

/// Converts the arguments of a call where they are, and returns what replaces the call, if anything
/// does.
pub(super) fn rewrite_call(function: &mut sql::Function) -> Result<Option<Expr>> {
    let name = function.name.to_string().to_lowercase();
    if name == "group_concat" {
        return group_concat(function).map(Some);
    }
    let FunctionArguments::List(list) = &mut function.args else {
        return Ok(None);
    };
    let mut arguments: Vec<&mut Expr> = Vec::new();
    for argument in &mut list.args {
        let FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) = argument else {
            return Ok(None);
        };
        arguments.push(expr);
    }
    for argument in arguments.iter_mut().take(text_arguments(&name)) {
        **argument = call(CONVERT, [argument.clone(), text_literal("STRING")]);
    }
    let rewritten = match (name.as_str(), &mut arguments[..]) {
        ("mod", [left, right]) => binary(left.clone(), BinaryOperator::Modulo, right.clone()),
        ("pmod", [left, right]) => {
            check_repeatable(right)?;
            let remainder = binary(left.clone(), BinaryOperator::Modulo, right.clone());
            binary(
                binary(remainder, BinaryOperator::Plus, right.clone()),
                BinaryOperator::Modulo,
                right.clone(),
            )
        }
        ("trim", [value, end]) => call("trim_both", [value.clone(), end.clone()]),
        ("ceiling", [value]) => call("ceil", [call(NUMBER, [value.clone()])]),
        ("bit_length", [value]) => {
            let eight = Expr::value(Value::Number("8".into(), false));
            binary(
                call("length", [value.clone()]),
                BinaryOperator::Multiply,
                eight,
            )
        }
        ("lpad" | "rpad", [_, length, ..]) => {
            **length = call("if_not_negative", [length.clone()]);
            return Ok(None);
        }
        ("stddev" | "std" | "variance", _) => {
            let of_population = if name == "variance" {
                "var_pop"
            } else {
                "stddev_pop"
            };
            function.name = vec![Ident::new(of_population)].into();
            return Ok(None);
        }
        ("json_object", values) => {
            if values.len() % 2 == 1 {
                return Err(Error::statement(
                    "json_object takes keys and values in pairs",
                ));
            }
            for value in values.iter_mut().skip(1).step_by(2) {
                **value = as_json(value);
            }
            return Ok(None);
        }
        ("json_array", values) => {
            for value in values {
                **value = as_json(value);
            }
            return Ok(None);
        }
        ("isnull", [value]) => Expr::IsNull(Box::new(value.clone())),
        ("size" | "array_size", [value]) => call("cardinality", [value.clone()]),
        ("split_by_string", [value, separator]) => {
            call("string_to_array", [value.clone(), separator.clone()])
        }
        ("timestampdiff", [Expr::Identifier(unit), from, to]) => {
            let unit = text_literal(unit.value.clone());
            call(&name, [unit, from.clone(), to.clone()])
        }
        ("sum", [value]) => {
            **value = call(SUMMAND, [value.clone()]);
            call(SUMMED, [Expr::Function(function.clone())])
        }
        ("if", [condition, then, otherwise]) => {
            case(condition.clone(), then.clone(), otherwise.clone())
        }
        ("date_add" | "adddate", [time, amount]) => shift(time, amount, true),
        ("date_sub" | "subdate", [time, amount]) => shift(time, amount, false),
        ("date_trunc", [unit, time]) if is_unit(unit) => call(&name, [time.clone(), unit.clone()]),
        ("default_value" | "substitute", [value]) => value.clone(),
        ("regexp_replace", [value, pattern, replacement]) => {
            // MySQL replaces every match.
            let flags = text_literal("g");
            call(
                &name,
                [value.clone(), pattern.clone(), replacement.clone(), flags],
            )
        }
        ("md5sum", _) => {
            let parts = arguments.into_iter().map(|argument| argument.clone());
            call("md5", [call("concat", parts)])
        }
        ("lcase", [value]) => call("lower", [value.clone()]),
        ("ucase", [value]) => call("upper", [value.clone()]),
        ("array", _) => {
            let elements = arguments.into_iter().map(|argument| argument.clone());
            call("make_array", elements)
        }
        (
            "abs" | "round" | "avg" | "sin" | "cos" | "tan" | "atan" | "degrees" | "radians",
            [value, ..],
        ) => {
            **value = call(NUMBER, [value.clone()]);
            return Ok(None);
        }
        _ => return Ok(None),
    };
    Ok(Some(rewritten))
}

/// Spells a value as JSON, unless it is the result of a function that gives JSON.
fn as_json(value: &Expr) -> Expr {
    let gives_json = match value {
        Expr::Function(inner) => {
            let name = inner.name.to_string().to_lowercase();
            let is_cast = name == CONVERT && inner.args.to_string().ends_with("'JSON')");
            is_cast
                || [
                    "json_object",
                    "json_array",
                    "json_extract",
                    "jsonb_extract",
                    "to_json",
                ]
                .contains(&name.as_str())
        }
        _ => false,
    };
    if gives_json {
        return call("coalesce", [value.clone(), text_literal("null")]);
    }
    call("to_json", [value.clone()])
}

/// Spells `group_concat([DISTINCT] value[, separator] [ORDER BY ..] [SEPARATOR text])` with
/// `array_agg`, which orders values as their own type. The second argument is Doris's.
fn group_concat(function: &sql::Function) -> Result<Expr> {
    let wrong = || Error::statement("group_concat takes a value, and perhaps a separator");
    let mut collect = function.clone();
    collect.name = vec![Ident::new("array_agg")].into();
    let FunctionArguments::List(list) = &mut collect.args else {
        return Err(wrong());
    };
    let mut separator = text_literal(",");
    for clause in list.clauses.extract_if(.., |clause| {
        !matches!(clause, FunctionArgumentClause::OrderBy(_))
    }) {
        let FunctionArgumentClause::Separator(text) = clause else {
            return Err(wrong());
        };
        separator = Expr::value(Value::from(text));
    }
    if list.args.len() == 2
        && let Some(FunctionArg::Unnamed(FunctionArgExpr::Expr(given))) = list.args.pop()
    {
        separator = given;
    }
    let [FunctionArg::Unnamed(FunctionArgExpr::Expr(value))] = &list.args[..] else {
        return Err(wrong());
    };
    let mut is_taken = Expr::IsNotNull(Box::new(value.clone()));
    if let Some(given) = collect.filter.take() {
        is_taken = binary(is_taken, BinaryOperator::And, *given);
    }
    collect.filter = Some(Box::new(is_taken));
    let texts = call(
        CONVERT,
        [Expr::Function(collect), text_literal("ARRAY<STRING>")],
    );
    Ok(call("array_to_string", [texts, separator]))
}

/// Whether the expression is a literal that may name a unit of time, and so is no time.
fn is_unit(expr: &Expr) -> bool {
    literal_text(expr).is_some_and(|unit| unit.chars().all(|c| c.is_ascii_alphabetic()))
}
