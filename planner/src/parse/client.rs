//! SET, and the statements that MySQL's clients and drivers send of their own accord.

use sqlparser::tokenizer::Token;

use super::embedded::{expression, query_after, query_of};
use crate::Listing;
use crate::ast::{Assigned, ClientStatement, Statement, Transaction};
use crate::query::variable_name;
use crate::syntax::{Cursor, Parsed};

/// Parses one of this module's statements, if one comes next.
pub(super) fn client_statement(cursor: &mut Cursor) -> Parsed<Option<Statement>> {
    let statement = if cursor.eat("SET TRANSACTION READ ONLY") {
        Statement::Transaction(Transaction::NextIsReadOnly)
    } else if cursor.eat("START TRANSACTION READ ONLY") {
        Statement::Transaction(Transaction::BeginReadOnly)
    } else if cursor.eat("SET") {
        Statement::Set(cursor.separated(assignment)?)
    } else if cursor.eat_any(&["BEGIN", "START TRANSACTION READ WRITE", "START TRANSACTION"]) {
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
        listing(cursor, Listing::Variables, "variable_name")?
    } else if cursor.eat("SHOW COLLATION") {
        listing(cursor, Listing::Collations, "`collation`")?
    } else if cursor.eat_any(&["SHOW CHARACTER SET", "SHOW CHARSET"]) {
        listing(cursor, Listing::CharacterSets, "`charset`")?
    } else {
        return Ok(None);
    };
    Ok(Some(statement))
}

/// Parses the LIKE or the WHERE of a SHOW statement. LIKE is about the column `name`.
pub(super) fn listing(cursor: &mut Cursor, listing: Listing, name: &str) -> Parsed<Statement> {
    let mut head = "SELECT * FROM listing".to_owned();
    if cursor.is_at("LIKE") {
        head += &format!(" WHERE {name}");
    }
    Ok(Statement::Select(query_after(cursor, &head)?.over(listing)))
}

/// Parses one item of SET, and returns the setting's name and its value.
fn assignment(cursor: &mut Cursor) -> Parsed<(String, Assigned)> {
    cursor.refuse(
        &["GLOBAL"],
        "a setting lasts for one connection. Give the server its own with --set",
    )?;
    cursor.eat_any(&["SESSION", "LOCAL"]);
    if cursor.eat("NAMES") || cursor.eat("CHARACTER SET") {
        let name = cursor.text_or_bare("a character set")?;
        cursor.after("COLLATE", |cursor| cursor.text_or_bare("a collation"))?;
        return Ok(("names".into(), Assigned::Text(name)));
    }
    let modes = [
        ("TRANSACTION READ ONLY", "1"),
        ("TRANSACTION READ WRITE", "0"),
    ];
    if let Some(is_read_only) = cursor.eat_choice(&modes) {
        return Ok((
            "transaction_read_only".into(),
            Assigned::Text(is_read_only.into()),
        ));
    }
    if cursor.eat("TRANSACTION ISOLATION LEVEL") {
        // The level means nothing here, so its words are skipped.
        while let Token::Word(_) = cursor.peek(0) {
            cursor.advance();
        }
        return Ok((
            "transaction_isolation".into(),
            Assigned::Text(String::new()),
        ));
    }
    let name = cursor.text_or_bare("a setting")?;
    let name = variable_name(&name).unwrap_or(name);
    cursor.expect_token(Token::Eq)?;
    let is_call = *cursor.peek(1) == Token::LParen;
    if name.eq_ignore_ascii_case("sql_mode")
        && (is_call || cursor.peek(0).to_string().starts_with(['@', '(']))
    {
        let select = format!("SELECT {}", expression(cursor)?.sql());
        return Ok((name, Assigned::Computed(query_of(cursor, &select)?)));
    }
    // Drivers compute other values too, but only for settings that mean nothing here.
    let value = if is_call {
        expression(cursor)?.sql().to_owned()
    } else {
        cursor.text_or_bare("a value")?
    };
    Ok((name, Assigned::Text(value)))
}
