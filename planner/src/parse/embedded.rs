//! The expressions and queries inside a statement, which sqlparser parses.

use sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::Query;
use crate::expr::Expression;
use crate::syntax::{Cursor, Fault, Parsed, Script};

pub(super) fn expression(cursor: &mut Cursor) -> Parsed<Expression> {
    Ok(Expression::new(&cursor.sql_expr()?))
}

pub(super) fn query(cursor: &mut Cursor) -> Parsed<Query> {
    let place = cursor.place();
    let tree = cursor.with_parser(|parser| parser.parse_query())?;
    Query::new(tree).map_err(|message| Fault::at(place, message))
}

/// Parses a query of our own making, and blames any fault on the cursor's place.
pub(super) fn query_of(cursor: &Cursor, text: &str) -> Parsed<Query> {
    let tokens = Script::verbatim(text)
        .tokens()
        .map_err(|error| cursor.fault(error.message))?;
    Cursor::new(tokens)
        .parse_to_end(query)
        .map_err(|fault| cursor.fault(fault.message))
}

/// Parses the rest of the statement as the end of a query that starts with `head`.
pub(super) fn query_after(cursor: &mut Cursor, head: &str) -> Parsed<Query> {
    let place = cursor.place();
    let head = Script::verbatim(head)
        .tokens()
        .map_err(|error| cursor.fault(error.message))?;
    let mut tokens = Vec::new();
    for token in head {
        tokens.push(TokenWithSpan::at(token.token, place, place));
    }
    while *cursor.peek(0) != Token::EOF {
        // Doris lets SHOW LOAD's two conditions follow each other without AND.
        if cursor.is_at("STATE")
            && let Some(last) = tokens.last()
            && matches!(last.token, Token::SingleQuotedString(_))
        {
            tokens.push(TokenWithSpan::at(Token::make_keyword("AND"), place, place));
        }
        tokens.push(cursor.next_token());
    }
    tokens.push(cursor.peek_token());
    Cursor::new(tokens).parse_to_end(query)
}
