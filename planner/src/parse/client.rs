//! SET, and the statements that MySQL's clients and drivers send of their own accord.

use sqlparser::tokenizer::Token;

use super::embedded::{expression, query_after};
use crate::Listing;
use crate::ast::{ClientStatement, Statement, Transaction};
use crate::query::variable_name;
use crate::syntax::{Cursor, Parsed};

/// Parses one of this module's statements, if one comes next.
pub(super) fn client_statement(cursor: &mut Cursor) -> Parsed<Option<Statement>> {
    let statement = if cursor.eat("SET") {
        Statement::Set(cursor.separated(assignment)?)
    } else if cursor.eat_any(&["BEGIN", "START TRANSACTION"]) {
        Statement::Transaction(Transaction::Begin)
    } else if cursor.eat("COMMIT") {
        Statement::Transaction(Transaction::Commit)
    } else if cursor.eat("ROLLBACK") {
        Statement::Transaction(Transaction::Rollback)
    } else if cursor.eat("KILL") {
        let is_query = !cursor.eat("CONNECTION") && cursor.eat("QUERY");
        let connection = cursor.number(0..=u32::MAX.into())? as u32;
        Statement::Client(ClientStatement::Kill {
            connection,
            is_query,
        })
    } else if cursor.eat("SHOW WARNINGS") {
        Statement::Client(ClientStatement::ShowWarnings)
    } else if cursor.eat_any(&["SHOW PROCESSLIST", "SHOW FULL PROCESSLIST"]) {
        Statement::Client(ClientStatement::ShowProcesslist)
    } else if cursor.eat_any(&["SHOW VARIABLES", "SHOW SESSION VARIABLES"]) {
        let head = if cursor.is_at("LIKE") {
            "SELECT * FROM variables WHERE variable_name"
        } else {
            "SELECT * FROM variables"
        };
        Statement::Select(query_after(cursor, head)?.over(Listing::Variables))
    } else {
        return Ok(None);
    };
    Ok(Some(statement))
}

/// Parses one item of SET, and returns the setting's name and its value.
fn assignment(cursor: &mut Cursor) -> Parsed<(String, String)> {
    cursor.refuse(
        &["GLOBAL"],
        "a setting lasts for one connection. Give the server its own with --set",
    )?;
    cursor.eat_any(&["SESSION", "LOCAL"]);
    if cursor.eat("NAMES") || cursor.eat("CHARACTER SET") {
        let name = cursor.text_or_bare("a character set")?;
        cursor.after("COLLATE", |cursor| cursor.text_or_bare("a collation"))?;
        return Ok(("names".into(), name));
    }
    if cursor.eat("TRANSACTION ISOLATION LEVEL") || cursor.eat("TRANSACTION READ WRITE") {
        // The level means nothing here, so its words are skipped.
        while let Token::Word(_) = cursor.peek(0) {
            cursor.advance();
        }
        return Ok(("transaction_isolation".into(), String::new()));
    }
    let name = cursor.text_or_bare("a setting")?;
    let name = variable_name(&name).unwrap_or(name);
    cursor.expect_token(Token::Eq)?;
    let value = match cursor.peek(1) {
        // Drivers compute `sql_mode`. No setting of ours takes such a value.
        Token::LParen => expression(cursor)?.sql().to_owned(),
        _ => cursor.text_or_bare("a value")?,
    };
    Ok((name, value))
}
