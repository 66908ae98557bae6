//! SET, and the statements that MySQL's clients and drivers send of their own accord.

use sqlparser::tokenizer::Token;

use super::cursor::{Cursor, Parsed};
use crate::Listing;
use crate::ast::{ClientStatement, Statement, Transaction};

pub(super) fn client_statement(cursor: &mut Cursor) -> Parsed<Option<Statement>> {
    Ok(Some(if cursor.eat("SET") {
        Statement::Set(cursor.separated(assignment)?)
    } else if cursor.eat("BEGIN") || cursor.eat("START TRANSACTION") {
        Statement::Transaction(Transaction::Begin)
    } else if cursor.eat("COMMIT") {
        Statement::Transaction(Transaction::Commit)
    } else if cursor.eat("ROLLBACK") {
        Statement::Transaction(Transaction::Rollback)
    } else if cursor.eat("KILL") {
        let is_query = !cursor.eat("CONNECTION") && cursor.eat("QUERY");
        Statement::Client(ClientStatement::Kill {
            connection: cursor.number(0..=u32::MAX.into())? as u32,
            is_query,
        })
    } else if cursor.eat("SHOW WARNINGS") {
        Statement::Client(ClientStatement::ShowWarnings)
    } else if cursor.eat("SHOW PROCESSLIST") || cursor.eat("SHOW FULL PROCESSLIST") {
        Statement::Client(ClientStatement::ShowProcesslist)
    } else if cursor.eat("SHOW VARIABLES") || cursor.eat("SHOW SESSION VARIABLES") {
        let filter = if cursor.is_at("LIKE") {
            " WHERE variable_name"
        } else {
            ""
        };
        Statement::Select(
            cursor
                .query_after(&format!("SELECT * FROM variables{filter}"))?
                .over(Listing::Variables),
        )
    } else {
        return Ok(None);
    }))
}

fn assignment(cursor: &mut Cursor) -> Parsed<(String, String)> {
    cursor.refuse(
        &["GLOBAL"],
        "a setting lasts for one connection. Give the server its own with --set",
    )?;
    _ = cursor.eat("SESSION") || cursor.eat("LOCAL");
    if cursor.eat("NAMES") || cursor.eat("CHARACTER SET") {
        let name = cursor.text_or_bare("a character set")?;
        cursor.after("COLLATE", |cursor| cursor.text_or_bare("a collation"))?;
        return Ok(("names".into(), name));
    }
    if cursor.eat("TRANSACTION ISOLATION LEVEL") || cursor.eat("TRANSACTION READ WRITE") {
        while cursor.name().is_ok() {}
        return Ok(("transaction_isolation".into(), String::new()));
    }
    let name = cursor.text_or_bare("a setting")?;
    let name = crate::query::variable_name(&name).unwrap_or(name);
    cursor.expect_token(Token::Eq)?;
    let value = match cursor.peek(1) {
        // Drivers compute `sql_mode`. No setting of ours takes such a value.
        Token::LParen => cursor.expression()?.sql().to_owned(),
        _ => cursor.text_or_bare("a value")?,
    };
    Ok((name, value))
}
