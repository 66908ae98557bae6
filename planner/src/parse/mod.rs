//! The grammar of statements. Expressions and queries are left to sqlparser.
//!
//! A rule is a function that takes tokens from a `Cursor`. Most rules are called after the words
//! that picked them have been taken.

mod account;
mod alter;
mod client;
mod column;
mod create;
mod embedded;
mod infile;
mod insert;
mod job;
mod label;
mod load;
mod partitions;
mod show;

use sqlparser::tokenizer::{Span, Token};
use tideload_base::Result;

use self::embedded::{expression, query};
pub use self::label::check_label;
use crate::ast::{Located, Statement};
use crate::syntax::{Cursor, Parsed, Script};

const STATEMENTS: &str = "a statement: LOAD LABEL, INSERT, SELECT, DELETE, CREATE, ALTER TABLE, TRUNCATE, \
     DROP, USE, SET, SHOW, DESCRIBE, EXPLAIN, CANCEL LOAD, UNDO LOAD, CLEAN LABEL, OPTIMIZE or VACUUM";

/// Parses every statement before any runs, so that a slip at the end of a script costs no load.
/// `variables` gives the values of `${NAME}`.
pub fn parse_script(text: &str, variables: &[(String, String)]) -> Result<Vec<Located>> {
    let without_byte_order_mark = text.trim_start_matches('\u{feff}');
    let script = Script::new(without_byte_order_mark)?.with_variables(variables)?;
    parse_all(&script)
}

/// Parses statements as [`parse_script`] does, from text in which `${NAME}` means nothing.
pub fn parse_text(text: &str) -> Result<Vec<Located>> {
    parse_all(&Script::new(text)?)
}

fn parse_all(script: &Script) -> Result<Vec<Located>> {
    let mut statements = Vec::new();
    for tokens in script.statements()? {
        let span = Span::new(tokens[0].span.start, tokens[tokens.len() - 1].span.end);
        let parsed = Cursor::new(tokens).parse_to_end(statement);
        statements.push(Located {
            line: span.start.line,
            statement: parsed.map_err(|fault| script.explain(fault))?,
            span,
        });
    }
    Ok(statements)
}

fn statement(cursor: &mut Cursor) -> Parsed<Statement> {
    cursor.refuse(
        &["UPDATE"],
        "in a UNIQUE KEY table, INSERT the keys and the new values after SET partial_columns = true. \
         In any other, INSERT OVERWRITE the partition with a SELECT that computes them",
    )?;
    cursor.refuse(
        &["MERGE INTO"],
        "INSERT into a UNIQUE KEY table replaces the rows that have the same keys, \
         and LOAD LABEL with MERGE DATA INFILE ... DELETE ON deletes some too",
    )?;
    if cursor.eat("LOAD LABEL") {
        Ok(Statement::Load(load::load(cursor)?))
    } else if cursor.eat("INSERT") {
        Ok(Statement::Insert(insert::insert(cursor)?))
    } else if cursor.is_at_query() {
        Ok(Statement::Select(query(cursor)?))
    } else if cursor.eat("LOAD DATA LOCAL INFILE") {
        Ok(Statement::LoadInfile(
            infile::load_infile(cursor, true)?.into(),
        ))
    } else if cursor.eat("LOAD DATA INFILE") {
        Ok(Statement::LoadInfile(
            infile::load_infile(cursor, false)?.into(),
        ))
    } else if let Some(statement) = account::account_statement(cursor)? {
        Ok(Statement::Account(statement))
    } else if cursor.eat("LOAD DATA") {
        Ok(Statement::LoadData(load::load_data(cursor)?))
    } else if let Some(statement) = show::upkeep(cursor)? {
        Ok(statement)
    } else if let Some(statement) = job::job_statement(cursor)? {
        Ok(statement)
    } else if cursor.eat("DELETE FROM") {
        delete(cursor)
    } else if cursor.eat("CREATE") {
        create_statement(cursor)
    } else if cursor.eat("DROP") {
        drop_statement(cursor)
    } else if cursor.eat("SWITCH") {
        Ok(Statement::Switch(cursor.lower_name()?))
    } else if cursor.eat("ALTER TABLE") {
        alter::alter_table(cursor)
    } else if cursor.eat("TRUNCATE") {
        truncate(cursor)
    } else if cursor.eat("USE") {
        Ok(Statement::Use(cursor.database_name()?))
    } else if let Some(statement) = client::client_statement(cursor)? {
        Ok(statement)
    } else if cursor.eat("SHOW") {
        show::show(cursor)
    } else if cursor.eat_any(&["DESC", "DESCRIBE"]) {
        show::describe(cursor)
    } else if cursor.eat("EXPLAIN") {
        explain(cursor)
    } else {
        Err(cursor.expected(STATEMENTS))
    }
}

fn create_statement(cursor: &mut Cursor) -> Parsed<Statement> {
    if cursor.eat("CATALOG") {
        let if_not_exists = cursor.eat("IF NOT EXISTS");
        let name = cursor.lower_name()?;
        cursor.after("COMMENT", Cursor::text)?;
        cursor.expect("PROPERTIES")?;
        let properties = cursor.properties()?;
        return Ok(Statement::CreateCatalog {
            name,
            if_not_exists,
            properties,
        });
    }
    if cursor.eat_any(&["DATABASE", "SCHEMA"]) {
        let if_not_exists = cursor.eat("IF NOT EXISTS");
        let name = cursor.database_name()?;
        let properties = cursor.after("PROPERTIES", Cursor::properties)?;
        return Ok(Statement::CreateDatabase {
            name,
            if_not_exists,
            properties: properties.unwrap_or_default(),
        });
    }
    if cursor.eat("INDEX") {
        cursor.eat("IF NOT EXISTS");
        cursor.name()?;
        cursor.expect("ON")?;
        let table = cursor.table_name()?;
        cursor.list(Cursor::name)?;
        return Ok(Statement::CreateIndex(table));
    }
    let table = create::create_table(cursor)?;
    Ok(Statement::CreateTable(Box::new(table)))
}

fn drop_statement(cursor: &mut Cursor) -> Parsed<Statement> {
    if cursor.eat("CATALOG") {
        let if_exists = cursor.eat("IF EXISTS");
        let name = cursor.lower_name()?;
        return Ok(Statement::DropCatalog { name, if_exists });
    }
    if cursor.eat_any(&["DATABASE", "SCHEMA"]) {
        let if_exists = cursor.eat("IF EXISTS");
        let name = cursor.database_name()?;
        return Ok(Statement::DropDatabase { name, if_exists });
    }
    cursor.expect("TABLE")?;
    let if_exists = cursor.eat("IF EXISTS");
    let name = cursor.table_name()?;
    // These words change nothing, since a table is always dropped with its files.
    cursor.eat_any(&["FORCE", "PURGE"]);
    Ok(Statement::DropTable { name, if_exists })
}

fn delete(cursor: &mut Cursor) -> Parsed<Statement> {
    let table = cursor.table_name()?;
    cursor.refuse(
        &["PARTITION", "PARTITIONS", "USING"],
        "choose the rows with WHERE, by the table's own columns",
    )?;
    if !cursor.eat("WHERE") {
        return Err(cursor.expected("WHERE. To delete every row, use TRUNCATE TABLE"));
    }
    let condition = expression(cursor)?.unqualified(&table.table);
    let condition = condition.map_err(|error| cursor.fault(error.message))?;
    Ok(Statement::Delete(table, condition))
}

fn truncate(cursor: &mut Cursor) -> Parsed<Statement> {
    cursor.eat("TABLE");
    let table = cursor.table_name()?;
    let is_partial = *cursor.peek(0) != Token::EOF;
    let choice = partitions::partition_clause(cursor)?;
    if is_partial && choice.is_empty() {
        return Err(cursor.expected("PARTITION with the partitions to empty"));
    }
    Ok(Statement::Truncate(table, choice))
}

fn explain(cursor: &mut Cursor) -> Parsed<Statement> {
    if cursor.eat("ANALYZE") {
        if !cursor.is_at("LOAD") && !cursor.is_at("INSERT") {
            return Err(cursor.expected("LOAD LABEL or INSERT"));
        }
        return Ok(Statement::ExplainAnalyze(Box::new(statement(cursor)?)));
    }
    let is_shape_only = cursor.eat("SHAPE PLAN");
    if cursor.is_at_query() {
        Ok(Statement::ExplainSelect(query(cursor)?))
    } else if cursor.is_at("LOAD") || cursor.is_at("INSERT") {
        let explained = Box::new(statement(cursor)?);
        if is_shape_only {
            return Ok(Statement::ExplainShape(explained));
        }
        Ok(Statement::Explain(explained))
    } else {
        Err(cursor.expected("LOAD LABEL, INSERT or SELECT"))
    }
}
