//! The grammar of Doris's statements about users and privileges.

use sqlparser::tokenizer::Token;
use tideload_base::INTERNAL;

use crate::ast::{AccountStatement, Password, Privilege, Scope};
use crate::syntax::{Cursor, Parsed};

/// Parses one of this module's statements, if one comes next.
pub(super) fn account_statement(cursor: &mut Cursor) -> Parsed<Option<AccountStatement>> {
    cursor.refuse(
        &["CREATE ROLE", "DROP ROLE"],
        "grant privileges to each user",
    )?;
    let statement = if cursor.eat("CREATE USER") {
        let if_not_exists = cursor.eat("IF NOT EXISTS");
        let name = user(cursor)?;
        cursor.expect("IDENTIFIED BY")?;
        AccountStatement::CreateUser {
            name,
            password: Password(cursor.text()?),
            if_not_exists,
        }
    } else if cursor.eat("DROP USER") {
        let if_exists = cursor.eat("IF EXISTS");
        AccountStatement::DropUser {
            name: user(cursor)?,
            if_exists,
        }
    } else if cursor.eat("ALTER USER") {
        let name = user(cursor)?;
        cursor.expect("IDENTIFIED BY")?;
        AccountStatement::SetPassword(Some(name), Password(cursor.text()?))
    } else if cursor.eat("SET PASSWORD") {
        let name = cursor.after("FOR", user)?;
        cursor.expect_token(Token::Eq)?;
        cursor.expect("PASSWORD")?;
        cursor.expect_token(Token::LParen)?;
        let password = Password(cursor.text()?);
        cursor.expect_token(Token::RParen)?;
        AccountStatement::SetPassword(name, password)
    } else if cursor.eat("GRANT") {
        let privileges = privileges(cursor)?;
        let scope = scope(cursor)?;
        cursor.expect("TO")?;
        AccountStatement::Grant(user(cursor)?, privileges, scope)
    } else if cursor.eat("REVOKE") {
        let privileges = privileges(cursor)?;
        let scope = scope(cursor)?;
        cursor.expect("FROM")?;
        AccountStatement::Revoke(user(cursor)?, privileges, scope)
    } else if cursor.eat("SHOW GRANTS") {
        AccountStatement::ShowGrants(cursor.after("FOR", user)?)
    } else if cursor.eat("SHOW ALL GRANTS") {
        AccountStatement::ShowAllGrants
    } else {
        return Ok(None);
    };
    Ok(Some(statement))
}

/// Parses `name` or `name@'%'`.
fn user(cursor: &mut Cursor) -> Parsed<String> {
    let written = cursor.text_or_bare("a user")?;
    // The tokenizer takes the sign as a part of a bare name.
    let name = written.strip_suffix('@').unwrap_or(&written);
    let has_host = name.len() < written.len() || cursor.eat_token(Token::AtSign);
    if name.contains('@') || (has_host && cursor.text()? != "%") {
        return Err(cursor.fault("a user may connect from any host, so write none, or @'%'"));
    }
    Ok(name.to_owned())
}

fn privileges(cursor: &mut Cursor) -> Parsed<Vec<Privilege>> {
    if cursor.eat_any(&["ALL PRIVILEGES", "ALL"]) {
        return Ok(Privilege::ALL.to_vec());
    }
    cursor.separated(|cursor| {
        for privilege in Privilege::ALL {
            let name = privilege.to_string();
            if cursor.eat_any(&[&name, name.trim_end_matches("_PRIV")]) {
                return Ok(privilege);
            }
        }
        Err(cursor.expected("SELECT_PRIV, LOAD_PRIV, CREATE_PRIV, ALTER_PRIV, DROP_PRIV or ALL"))
    })
}

/// Parses `ON database.*` or `ON catalog.database.*`, where `*` may stand for a name.
fn scope(cursor: &mut Cursor) -> Parsed<Scope> {
    cursor.expect("ON")?;
    let mut parts = Vec::new();
    while parts.is_empty() || cursor.eat_token(Token::Period) {
        if cursor.eat_token(Token::Mul) {
            parts.push(None);
        } else {
            parts.push(Some(cursor.lower_name()?));
        }
    }
    match &parts[..] {
        [database, None] => Ok(Scope {
            catalog: Some(INTERNAL.to_owned()),
            database: database.clone(),
        }),
        [None, None, None] => Ok(Scope {
            catalog: None,
            database: None,
        }),
        [Some(catalog), database, None] => Ok(Scope {
            catalog: Some(catalog.clone()),
            database: database.clone(),
        }),
        _ => Err(cursor.fault(
            "a grant is for whole databases: database.*, catalog.database.*, catalog.*.* or *.*.*",
        )),
    }
}
