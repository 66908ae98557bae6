//! SHOW, DESCRIBE, and the short statements about jobs and upkeep.

use sqlparser::tokenizer::Token;
use tideload_base::{DatabaseName, TableName};

use super::embedded::query_after;
use super::label::label;
use crate::Listing;
use crate::ast::{Statement, WarningsOf};
use crate::syntax::{Cursor, Parsed};

/// Parses `FROM database` or `IN database`, if it is there.
fn database(cursor: &mut Cursor) -> Parsed<Option<DatabaseName>> {
    if cursor.eat_any(&["FROM", "IN"]) {
        Ok(Some(cursor.database_name()?))
    } else {
        Ok(None)
    }
}

/// Parses `FROM table`, and then `FROM database` if that is there.
fn table_in_database(cursor: &mut Cursor) -> Parsed<TableName> {
    if !cursor.eat_any(&["FROM", "IN"]) {
        return Err(cursor.expected("FROM"));
    }
    let mut table = cursor.table_name()?;
    table.database = database(cursor)?.or(table.database);
    Ok(table)
}

/// Parses what follows the word SHOW.
pub(super) fn show(cursor: &mut Cursor) -> Parsed<Statement> {
    if cursor.eat_any(&["DATABASES", "SCHEMAS"]) {
        let catalog = cursor.after("FROM", Cursor::lower_name)?;
        let like = cursor.after("LIKE", Cursor::text)?;
        Ok(Statement::ShowDatabases { catalog, like })
    } else if cursor.eat("CATALOGS") {
        Ok(Statement::ShowCatalogs)
    } else if cursor.eat("PARTITIONS") {
        cursor.eat("FROM");
        Ok(Statement::ShowPartitions(cursor.table_name()?))
    } else if cursor.eat("TABLES") {
        let database = database(cursor)?;
        let like = cursor.after("LIKE", Cursor::text)?;
        Ok(Statement::ShowTables { database, like })
    } else if cursor.eat("FULL TABLES") {
        let database = database(cursor)?;
        let like = cursor.after("LIKE", Cursor::text)?;
        let query = query_after(cursor, "SELECT * FROM listing")?;
        Ok(Statement::Select(
            query.over(Listing::Tables { database, like }),
        ))
    } else if cursor.eat_any(&["FULL COLUMNS", "FULL FIELDS"]) {
        let table = table_in_database(cursor)?;
        let like = cursor.after("LIKE", Cursor::text)?;
        Ok(Statement::ShowFullColumns { table, like })
    } else if cursor.eat("CREATE TABLE") {
        Ok(Statement::ShowCreateTable(cursor.table_name()?))
    } else if cursor.eat_any(&["COLUMNS", "FIELDS"]) {
        Ok(Statement::Describe(table_in_database(cursor)?))
    } else if cursor.eat("LOAD WARNINGS") {
        let database = database(cursor)?;
        let of = warnings_of(cursor)?;
        let limit = cursor.after("LIMIT", |cursor| cursor.number(0..=u32::MAX.into()))?;
        Ok(Statement::ShowLoadWarnings {
            database,
            of,
            limit: limit.map(|limit| limit as usize),
        })
    } else if cursor.eat("LOAD") {
        let database = database(cursor)?;
        let query = query_after(cursor, "SELECT * FROM loads")?;
        Ok(Statement::ShowLoad(query.over_loads(database)))
    } else {
        Err(cursor
            .expected("CATALOGS, DATABASES, TABLES, PARTITIONS, CREATE TABLE, VARIABLES or LOAD"))
    }
}

fn warnings_of(cursor: &mut Cursor) -> Parsed<WarningsOf> {
    if cursor.eat("ON") {
        return Ok(WarningsOf::Url(cursor.text()?));
    }
    cursor.expect("WHERE")?;
    if cursor.eat("LABEL") {
        cursor.expect_token(Token::Eq)?;
        Ok(WarningsOf::Label(cursor.text()?))
    } else if cursor.eat("LOAD_JOB_ID") {
        cursor.expect_token(Token::Eq)?;
        Ok(WarningsOf::Job(cursor.number(0..=i64::MAX as u64)? as i64))
    } else {
        Err(cursor.expected("LABEL or LOAD_JOB_ID"))
    }
}

/// Parses what follows the word DESCRIBE.
pub(super) fn describe(cursor: &mut Cursor) -> Parsed<Statement> {
    if cursor.eat("FUNCTION") {
        let query = query_after(cursor, "SELECT * FROM")?;
        return Ok(Statement::DescribeFunction(query));
    }
    // Unless another word follows, FORMATTED is the name of a table or a database.
    let has_second_word = matches!(cursor.peek(1), Token::Word(_));
    if has_second_word && cursor.eat_any(&["FORMATTED", "EXTENDED"]) {
        return Ok(Statement::DescribeFormatted(cursor.table_name()?));
    }
    Ok(Statement::Describe(cursor.table_name()?))
}

/// Parses CANCEL LOAD, UNDO LOAD, CLEAN LABEL, OPTIMIZE or VACUUM, if one comes next.
pub(super) fn upkeep(cursor: &mut Cursor) -> Parsed<Option<Statement>> {
    let statement = if cursor.eat("CANCEL LOAD") {
        cancel_load(cursor)?
    } else if cursor.eat("UNDO LOAD") {
        let database = database(cursor)?;
        cursor.expect("WHERE LABEL")?;
        cursor.expect_token(Token::Eq)?;
        let label = cursor.text()?;
        Statement::UndoLoad { label, database }
    } else if cursor.eat("CLEAN LABEL") {
        clean_label(cursor)?
    } else if cursor.eat("OPTIMIZE") {
        cursor.eat("TABLE");
        Statement::Optimize(cursor.table_name()?)
    } else if cursor.eat("VACUUM") {
        cursor.eat("TABLE");
        let table = cursor.table_name()?;
        let retain_hours = cursor.after("RETAIN", hours)?;
        Statement::Vacuum {
            table,
            retain_hours,
        }
    } else {
        return Ok(None);
    };
    Ok(Some(statement))
}

fn cancel_load(cursor: &mut Cursor) -> Parsed<Statement> {
    let database = database(cursor)?;
    if !cursor.is_at("WHERE") {
        return Err(cursor.expected("WHERE with a LABEL or a STATE"));
    }
    let query = query_after(cursor, "SELECT jobid FROM loads")?;
    Ok(Statement::CancelLoad(query.over_loads(database)))
}

fn clean_label(cursor: &mut Cursor) -> Parsed<Statement> {
    if cursor.is_at("FROM") || cursor.is_at("IN") {
        return Ok(Statement::CleanLabel {
            label: None,
            database: database(cursor)?,
        });
    }
    Ok(Statement::CleanLabel {
        label: Some(label(cursor)?),
        database: database(cursor)?,
    })
}

/// Parses a number of hours or days, and returns it in hours.
fn hours(cursor: &mut Cursor) -> Parsed<u64> {
    let count = cursor.number(0..=1_000_000)?;
    if cursor.eat_any(&["HOURS", "HOUR"]) {
        Ok(count)
    } else if cursor.eat_any(&["DAYS", "DAY"]) {
        Ok(count * 24)
    } else {
        Err(cursor.expected("HOURS or DAYS"))
    }
}
