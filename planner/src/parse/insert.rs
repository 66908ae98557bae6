//! INSERT.

use sqlparser::tokenizer::Token;

use super::cursor::{Cursor, Parsed};
use crate::ast::{Insert, InsertRows, InsertValue};

pub(super) fn insert(cursor: &mut Cursor) -> Parsed<Insert> {
    let is_overwrite = cursor.eat("OVERWRITE");
    if !cursor.eat("INTO") && !is_overwrite {
        return Err(cursor.expected("INTO or OVERWRITE"));
    }
    cursor.eat("TABLE");
    let table = cursor.table_name()?;
    let detects_partitions = *cursor.peek(1) == Token::LParen && *cursor.peek(2) == Token::Mul;
    let partitions = super::partitions::partition_clause(cursor)?;
    let mut label = cursor.after("WITH LABEL", Cursor::label)?;
    let has_columns = *cursor.peek(0) == Token::LParen && !cursor.is_at_query();
    let columns = has_columns.then(|| cursor.list(Cursor::name)).transpose()?;
    if label.is_none() {
        label = cursor.after("WITH LABEL", Cursor::label)?;
    }
    if label
        .as_ref()
        .is_some_and(|(database, _)| database.is_some())
    {
        return Err(
            cursor.fault("an insert's label belongs to its table's database, and cannot name one")
        );
    }
    let rows = if cursor.eat("VALUES") {
        InsertRows::Values(cursor.separated(|cursor| cursor.list(value))?)
    } else if cursor.is_at_query() {
        InsertRows::Query(cursor.query()?)
    } else {
        return Err(cursor.expected("VALUES or SELECT"));
    };
    let label = label.map(|(_, label)| label);
    Ok(Insert {
        is_overwrite,
        partitions,
        detects_partitions,
        table,
        label,
        columns,
        rows,
    })
}

fn value(cursor: &mut Cursor) -> Parsed<InsertValue> {
    let (value, tokens) = match (cursor.peek(0), cursor.peek(1), cursor.peek(2)) {
        (Token::Number(digits, _), ..) | (Token::Minus, Token::Number(digits, _), _)
            if is_small_power(digits) =>
        {
            (InsertValue::Computed(cursor.expression()?), 0)
        }
        (
            Token::SingleQuotedString(text) | Token::Number(text, _),
            Token::Comma | Token::RParen,
            _,
        ) => (InsertValue::Literal(text.clone()), 1),
        (Token::Minus, Token::Number(digits, _), Token::Comma | Token::RParen) => {
            (InsertValue::Literal(format!("-{digits}")), 2)
        }
        (_, Token::Comma | Token::RParen, _) if cursor.is_at("NULL") => (InsertValue::Null, 1),
        (_, Token::Comma | Token::RParen, _) if cursor.is_at("DEFAULT") => {
            (InsertValue::Default, 1)
        }
        _ => (InsertValue::Computed(cursor.expression()?), 0),
    };
    (0..tokens).for_each(|_| cursor.advance());
    Ok(value)
}

/// A whole number with an exponent, which an integer column takes as a value though not as text.
fn is_small_power(digits: &str) -> bool {
    digits.contains(['e', 'E'])
        && digits
            .parse::<f64>()
            .is_ok_and(|number| number.fract() == 0.0 && number < 1e15)
}
