//! The grammar of INSERT.

use sqlparser::tokenizer::Token;

use super::embedded::{expression, query};
use super::label::label;
use super::partitions::partition_clause;
use crate::ast::{Insert, InsertRows, InsertValue};
use crate::syntax::{Cursor, Parsed};

/// Parses what follows the word INSERT.
pub(super) fn insert(cursor: &mut Cursor) -> Parsed<Insert> {
    let is_overwrite = cursor.eat("OVERWRITE");
    if !cursor.eat("INTO") && !is_overwrite {
        return Err(cursor.expected("INTO or OVERWRITE"));
    }
    cursor.eat("TABLE");
    let table = cursor.table_name()?;
    let detects_partitions = *cursor.peek(1) == Token::LParen && *cursor.peek(2) == Token::Mul;
    let partitions = partition_clause(cursor)?;
    // The label may come before the column list or after it.
    let mut given_label = cursor.after("WITH LABEL", label)?;
    let mut columns = None;
    if *cursor.peek(0) == Token::LParen && !cursor.is_at_query() {
        columns = Some(cursor.list(Cursor::name)?);
    }
    if given_label.is_none() {
        given_label = cursor.after("WITH LABEL", label)?;
    }
    if let Some(given) = &given_label
        && given.database.is_some()
        && given.undivided.is_none()
    {
        return Err(
            cursor.fault("an insert's label belongs to its table's database, and cannot name one")
        );
    }
    let rows = if cursor.eat("VALUES") {
        InsertRows::Values(cursor.separated(|cursor| cursor.list(value))?)
    } else if cursor.is_at_query() {
        InsertRows::Query(query(cursor)?)
    } else {
        return Err(cursor.expected("VALUES or SELECT"));
    };
    Ok(Insert {
        is_overwrite,
        partitions,
        detects_partitions,
        table,
        label: given_label.map(|given| given.undivided.unwrap_or(given.name)),
        columns,
        rows,
    })
}

fn value(cursor: &mut Cursor) -> Parsed<InsertValue> {
    if ends_value(cursor.peek(1)) {
        if let Token::SingleQuotedString(_) = cursor.peek(0) {
            return Ok(InsertValue::Literal(cursor.text()?));
        }
        if let Some(digits) = literal_digits(cursor.peek(0)) {
            let literal = digits.to_owned();
            cursor.advance();
            return Ok(InsertValue::Literal(literal));
        }
        if cursor.eat("NULL") {
            return Ok(InsertValue::Null);
        }
        if cursor.eat("DEFAULT") {
            return Ok(InsertValue::Default);
        }
    }
    if *cursor.peek(0) == Token::Minus
        && ends_value(cursor.peek(2))
        && let Some(digits) = literal_digits(cursor.peek(1))
    {
        let literal = format!("-{digits}");
        cursor.advance();
        cursor.advance();
        return Ok(InsertValue::Literal(literal));
    }
    Ok(InsertValue::Computed(expression(cursor)?))
}

fn ends_value(token: &Token) -> bool {
    matches!(token, Token::Comma | Token::RParen)
}

/// Returns the text of a number that needs no computing.
fn literal_digits(token: &Token) -> Option<&str> {
    match token {
        Token::Number(digits, _) if !is_small_power(digits) => Some(digits),
        _ => None,
    }
}

/// Whether this is a whole number with an exponent, such as `1e3`. An integer column takes that as
/// a value, though not as text.
fn is_small_power(digits: &str) -> bool {
    digits.contains(['e', 'E'])
        && digits
            .parse::<f64>()
            .is_ok_and(|number| number.fract() == 0.0 && number < 1e15)
}
