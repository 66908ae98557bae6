//! SHOW, DESCRIBE, and the short statements about jobs and upkeep.

use sqlparser::tokenizer::Token;
use tideload_base::DatabaseName;

use super::cursor::{Cursor, Parsed};
use crate::ast::{Statement, WarningsOf};

fn database(cursor: &mut Cursor) -> Parsed<Option<DatabaseName>> {
    (cursor.eat("FROM") || cursor.eat("IN"))
        .then(|| cursor.database_name())
        .transpose()
}

pub(super) fn show(cursor: &mut Cursor) -> Parsed<Statement> {
    Ok(if cursor.eat("DATABASES") || cursor.eat("SCHEMAS") {
        Statement::ShowDatabases {
            catalog: cursor.after("FROM", Cursor::lower_name)?,
            like: cursor.after("LIKE", Cursor::text)?,
        }
    } else if cursor.eat("CATALOGS") {
        Statement::ShowCatalogs
    } else if cursor.eat("PARTITIONS") {
        cursor.eat("FROM");
        Statement::ShowPartitions(cursor.table_name()?)
    } else if cursor.eat("TABLES") {
        Statement::ShowTables {
            database: database(cursor)?,
            like: cursor.after("LIKE", Cursor::text)?,
        }
    } else if cursor.eat("CREATE TABLE") {
        Statement::ShowCreateTable(cursor.table_name()?)
    } else if cursor.eat("COLUMNS FROM") {
        Statement::Describe(cursor.table_name()?)
    } else if cursor.eat("LOAD WARNINGS") {
        let (database, of) = (database(cursor)?, warnings_of(cursor)?);
        let limit = cursor.after("LIMIT", |cursor| cursor.number(0..=u32::MAX.into()))?;
        Statement::ShowLoadWarnings {
            database,
            of,
            limit: limit.map(|limit| limit as usize),
        }
    } else if cursor.eat("LOAD") {
        let database = database(cursor)?;
        Statement::ShowLoad(
            cursor
                .query_after("SELECT * FROM loads")?
                .over_loads(database),
        )
    } else {
        return Err(cursor
            .expected("CATALOGS, DATABASES, TABLES, PARTITIONS, CREATE TABLE, VARIABLES or LOAD"));
    })
}

fn warnings_of(cursor: &mut Cursor) -> Parsed<WarningsOf> {
    if cursor.eat("ON") {
        return Ok(WarningsOf::Url(cursor.text()?));
    }
    cursor.expect("WHERE")?;
    let by_label = cursor.eat("LABEL");
    if !by_label && !cursor.eat("LOAD_JOB_ID") {
        return Err(cursor.expected("LABEL or LOAD_JOB_ID"));
    }
    cursor.expect_token(Token::Eq)?;
    Ok(if by_label {
        WarningsOf::Label(cursor.text()?)
    } else {
        WarningsOf::Job(cursor.number(0..=i64::MAX as u64)? as i64)
    })
}

pub(super) fn describe(cursor: &mut Cursor) -> Parsed<Statement> {
    Ok(match cursor.eat("FUNCTION") {
        true => Statement::DescribeFunction(cursor.query_after("SELECT * FROM")?),
        false
            if matches!(cursor.peek(1), Token::Word(_))
                && (cursor.eat("FORMATTED") || cursor.eat("EXTENDED")) =>
        {
            Statement::DescribeFormatted(cursor.table_name()?)
        }
        false => Statement::Describe(cursor.table_name()?),
    })
}

pub(super) fn upkeep(cursor: &mut Cursor) -> Parsed<Option<Statement>> {
    Ok(Some(if cursor.eat("CANCEL LOAD") {
        let database = database(cursor)?;
        if !cursor.is_at("WHERE") {
            return Err(cursor.expected("WHERE with a LABEL or a STATE"));
        }
        Statement::CancelLoad(
            cursor
                .query_after("SELECT jobid FROM loads")?
                .over_loads(database),
        )
    } else if cursor.eat("CLEAN LABEL") {
        let (own, label) = (!cursor.is_at("FROM") && !cursor.is_at("IN"))
            .then(|| cursor.label())
            .transpose()?
            .unzip();
        Statement::CleanLabel {
            label,
            database: database(cursor)?.or(own.flatten()),
        }
    } else if cursor.eat("OPTIMIZE") {
        cursor.eat("TABLE");
        Statement::Optimize(cursor.table_name()?)
    } else if cursor.eat("VACUUM") {
        cursor.eat("TABLE");
        let (table, retained) = (
            cursor.table_name()?,
            cursor.after("RETAIN", |cursor| cursor.number(0..=1_000_000))?,
        );
        let hours = |count| match () {
            () if cursor.eat("HOURS") || cursor.eat("HOUR") => Ok(count),
            () if cursor.eat("DAYS") || cursor.eat("DAY") => Ok(count * 24),
            () => Err(cursor.expected("HOURS or DAYS")),
        };
        Statement::Vacuum {
            table,
            retain_hours: retained.map(hours).transpose()?,
        }
    } else {
        return Ok(None);
    }))
}
