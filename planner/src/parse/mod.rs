//! The grammar of statements. Expressions and queries are left to sqlparser.

mod client;
mod create;
mod cursor;
mod insert;
mod load;
mod partitions;
mod qualifiers;
mod script;
mod show;
mod types;

use sqlparser::tokenizer::{Span, Token};
use tideload_base::{ColumnType, Error, Result};

use self::cursor::{Cursor, Parsed};
pub use self::qualifiers::Qualifier;
pub(crate) use self::qualifiers::unfold_qualifiers;
pub use self::script::MAX_SCRIPT_BYTES;
use self::script::Script;
use crate::ast::{Located, Statement};

/// Parses every statement before any runs, so that a slip at the end of a script costs no load.
/// `variables` gives the values of `${NAME}`.
pub fn parse_script(text: &str, variables: &[(String, String)]) -> Result<Vec<Located>> {
    parse_all(&Script::new(text.trim_start_matches('\u{feff}'))?.with_variables(variables)?)
}

/// As [`parse_script`], for text in which `${NAME}` means nothing.
pub fn parse_text(text: &str) -> Result<Vec<Located>> {
    parse_all(&Script::new(text)?)
}

/// Whether the text is empty or ends with a semicolon, outside strings and comments.
pub fn is_complete(text: &str) -> bool {
    match Script::verbatim(text).tokens() {
        Ok(tokens) => tokens
            .last()
            .is_none_or(|last| last.token == Token::SemiColon),
        Err(error) => !["unterminated", "eof", "close delimiter"]
            .iter()
            .any(|sign| error.message.contains(sign)),
    }
}

pub fn check_label(label: &str) -> Result<()> {
    match (1..=128).contains(&label.len())
        && label
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_:".contains(c))
    {
        true => Ok(()),
        false => Err(Error::statement(
            "a label is 1 to 128 letters, digits, hyphens, underscores and colons",
        )),
    }
}

fn parse_all(script: &Script) -> Result<Vec<Located>> {
    let statements = script.statements()?.into_iter().map(|tokens| {
        let span = Span::new(tokens[0].span.start, tokens[tokens.len() - 1].span.end);
        let mut cursor = Cursor::new(tokens);
        let statement =
            statement(&mut cursor).and_then(|statement| cursor.expect_end().map(|()| statement));
        statement
            .map(|statement| Located {
                line: span.start.line,
                statement,
                span,
            })
            .map_err(|fault| script.explain(fault))
    });
    statements.collect()
}

/// Parses text that this crate printed.
fn parse_fragment<T>(text: &str, parse: impl FnOnce(&mut Cursor) -> Parsed<T>) -> Result<T> {
    let script = Script::verbatim(text);
    let mut cursor = Cursor::new(script.tokens()?);
    parse(&mut cursor)
        .and_then(|parsed| cursor.expect_end().map(|()| parsed))
        .map_err(|fault| script.explain(fault))
}

pub fn parse_type(text: &str) -> Result<ColumnType> {
    parse_fragment(text, types::column_type)
}

pub fn parse_table_name(text: &str) -> Result<tideload_base::TableName> {
    parse_fragment(text, Cursor::table_name)
}

pub(crate) fn parse_expr(text: &str) -> Result<sqlparser::ast::Expr> {
    parse_fragment(text, |cursor| {
        cursor.with_parser(|parser| parser.parse_expr())
    })
}

fn statement(cursor: &mut Cursor) -> Parsed<Statement> {
    Ok(if cursor.eat("LOAD LABEL") {
        Statement::Load(load::load(cursor)?)
    } else if cursor.eat("INSERT") {
        Statement::Insert(insert::insert(cursor)?)
    } else if cursor.is_at_query() {
        Statement::Select(cursor.query()?)
    } else if cursor.eat("LOAD DATA") {
        Statement::LoadData(load::load_data(cursor)?)
    } else if let Some(statement) = show::upkeep(cursor)? {
        statement
    } else if cursor.eat("CREATE CATALOG") {
        let (if_not_exists, name) = (cursor.eat("IF NOT EXISTS"), cursor.lower_name()?);
        cursor.after("COMMENT", Cursor::text)?;
        cursor.expect("PROPERTIES")?;
        Statement::CreateCatalog {
            name,
            if_not_exists,
            properties: cursor.properties()?,
        }
    } else if cursor.eat("DROP CATALOG") {
        Statement::DropCatalog {
            if_exists: cursor.eat("IF EXISTS"),
            name: cursor.lower_name()?,
        }
    } else if cursor.eat("SWITCH") {
        Statement::Switch(cursor.lower_name()?)
    } else if cursor.eat("ALTER TABLE") {
        partitions::alter_table(cursor)?
    } else if cursor.eat("TRUNCATE") {
        cursor.eat("TABLE");
        let (table, is_partial) = (cursor.table_name()?, *cursor.peek(0) != Token::EOF);
        match partitions::partition_clause(cursor)? {
            choice if choice.is_empty() && is_partial => {
                return Err(cursor.expected("PARTITION with the partitions to empty"));
            }
            choice => Statement::Truncate(table, choice),
        }
    } else if cursor.eat("CREATE") {
        if cursor.eat("DATABASE") || cursor.eat("SCHEMA") {
            Statement::CreateDatabase {
                if_not_exists: cursor.eat("IF NOT EXISTS"),
                name: cursor.database_name()?,
            }
        } else {
            Statement::CreateTable(create::create_table(cursor)?.into())
        }
    } else if cursor.eat("DROP") {
        if cursor.eat("DATABASE") || cursor.eat("SCHEMA") {
            Statement::DropDatabase {
                if_exists: cursor.eat("IF EXISTS"),
                name: cursor.database_name()?,
            }
        } else {
            cursor.expect("TABLE")?;
            let drop = Statement::DropTable {
                if_exists: cursor.eat("IF EXISTS"),
                name: cursor.table_name()?,
            };
            // A table is always dropped with its files.
            _ = cursor.eat("FORCE") || cursor.eat("PURGE");
            drop
        }
    } else if cursor.eat("USE") {
        Statement::Use(cursor.database_name()?)
    } else if let Some(statement) = client::client_statement(cursor)? {
        statement
    } else if cursor.eat("SHOW") {
        show::show(cursor)?
    } else if cursor.eat("DESC") || cursor.eat("DESCRIBE") {
        show::describe(cursor)?
    } else if cursor.eat("EXPLAIN ANALYZE") {
        if !cursor.is_at("LOAD") && !cursor.is_at("INSERT") {
            return Err(cursor.expected("LOAD LABEL or INSERT"));
        }
        Statement::ExplainAnalyze(Box::new(statement(cursor)?))
    } else if cursor.eat("EXPLAIN") {
        _ = cursor.eat("SHAPE PLAN");
        if cursor.is_at_query() {
            Statement::ExplainSelect(cursor.query()?)
        } else if cursor.is_at("LOAD") || cursor.is_at("INSERT") {
            Statement::ExplainShape(Box::new(statement(cursor)?))
        } else {
            return Err(cursor.expected("LOAD LABEL, INSERT or SELECT"));
        }
    } else {
        return Err(cursor
            .expected("a statement: LOAD LABEL, INSERT, SELECT, CREATE, ALTER TABLE, TRUNCATE, DROP, USE, SET, SHOW, DESCRIBE, EXPLAIN, CANCEL LOAD, CLEAN LABEL, OPTIMIZE or VACUUM"));
    })
}
