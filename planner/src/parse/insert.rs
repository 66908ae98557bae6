//! INSERT.

use sqlparser::tokenizer::Token;

use super::cursor::{Cursor, Parsed};
use crate::ast::{Insert, InsertRows, InsertValue};

pub(super) fn insert(cursor: &mut Cursor) -> Parsed<Insert> {
    cursor.refuse(&["OVERWRITE"], "a load can only append")?;
    cursor.expect("INTO")?;
    cursor.eat("TABLE");
    let table = cursor.table_name()?;
    cursor.refuse(&["PARTITION"], "it needs a table with named partitions")?;
    let mut label = cursor.after("WITH LABEL", Cursor::label)?;
    let has_columns = *cursor.peek(0) == Token::LParen && !cursor.is_at_query();
    let columns = has_columns.then(|| cursor.list(Cursor::name)).transpose()?;
    if label.is_none() {
        label = cursor.after("WITH LABEL", Cursor::label)?;
    }
    if label.as_ref().is_some_and(|(database, _)| database.is_some()) {
        return Err(cursor.fault("an insert's label belongs to its table's database, and cannot name one"));
    }
    let rows = if cursor.eat("VALUES") {
        InsertRows::Values(cursor.separated(|cursor| cursor.list(value))?)
    } else if cursor.is_at_query() {
        InsertRows::Query(cursor.query()?)
    } else {
        return Err(cursor.expected("VALUES or SELECT"));
    };
    Ok(Insert { table, label: label.map(|(_, label)| label), columns, rows })
}

fn value(cursor: &mut Cursor) -> Parsed<InsertValue> {
    let (value, tokens) = match (cursor.peek(0), cursor.peek(1), cursor.peek(2)) {
        (Token::SingleQuotedString(text) | Token::Number(text, _), Token::Comma | Token::RParen, _) => {
            (InsertValue::Literal(text.clone()), 1)
        }
        (Token::Minus, Token::Number(digits, _), Token::Comma | Token::RParen) => {
            (InsertValue::Literal(format!("-{digits}")), 2)
        }
        (_, Token::Comma | Token::RParen, _) if cursor.is_at("NULL") => (InsertValue::Null, 1),
        (_, Token::Comma | Token::RParen, _) if cursor.is_at("DEFAULT") => (InsertValue::Default, 1),
        _ => (InsertValue::Computed(cursor.expression()?), 0),
    };
    (0..tokens).for_each(|_| cursor.advance());
    Ok(value)
}
