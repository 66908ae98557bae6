//! LOAD LABEL.

use sqlparser::tokenizer::Token;
use tideload_base::Properties;

use super::cursor::{Cursor, Fault, Parsed};
use super::partitions::partition_clause;
use crate::ast::{Action, DataInfile, Load, LoadData};

const CLAUSE_ORDER: &str = "a comma or ). The clauses go in this order: COLUMNS TERMINATED BY, LINES TERMINATED BY, FORMAT AS, \
     COMPRESS_TYPE AS, (fields), COLUMNS FROM PATH AS, SET, PRECEDING FILTER, WHERE, DELETE ON, ORDER BY, PROPERTIES";

pub(super) fn load(cursor: &mut Cursor) -> Parsed<Load> {
    let (database, label) = cursor.label()?;
    let sources = cursor.list(data_infile)?;
    let store = cursor.after("WITH", store)?.unwrap_or_default();
    let properties = cursor
        .after("PROPERTIES", Cursor::properties)?
        .unwrap_or_default();
    Ok(Load {
        database,
        label,
        sources,
        store,
        properties,
        comment: cursor.after("COMMENT", Cursor::text)?,
    })
}

/// The scheme of each path picks its store, so only the properties matter.
fn store(cursor: &mut Cursor) -> Parsed<Properties> {
    cursor.refuse(
        &["RESOURCE"],
        "give the store's properties in WITH S3 or WITH HDFS",
    )?;
    if cursor.eat("BROKER") {
        cursor.text_or_bare("the broker's name")?;
    } else if !(cursor.eat("S3") || cursor.eat("HDFS") || cursor.eat("LOCAL")) {
        return Err(cursor.expected("S3, HDFS, LOCAL or BROKER"));
    }
    if *cursor.peek(0) == Token::LParen {
        cursor.properties()
    } else {
        Ok(Properties::default())
    }
}

fn data_infile(cursor: &mut Cursor) -> Parsed<DataInfile> {
    let place = cursor.place();
    cursor.eat("WITH");
    let kind = ["APPEND", "MERGE", "DELETE"]
        .into_iter()
        .find(|kind| cursor.eat(kind));
    cursor.expect("DATA INFILE")?;
    let (patterns, is_negative) = (cursor.list(Cursor::text)?, cursor.eat("NEGATIVE"));
    cursor.expect("INTO TABLE")?;
    let (table, partitions) = (cursor.table_name()?, partition_clause(cursor)?);
    let mut clauses = Properties::default();
    for (words, key) in [
        ("COLUMNS TERMINATED BY", "column_separator"),
        ("LINES TERMINATED BY", "line_delimiter"),
        ("FORMAT AS", "format"),
        ("COMPRESS_TYPE AS", "compress_type"),
    ] {
        clauses.0.extend(
            cursor
                .after(words, |cursor| cursor.text_or_bare("a string"))?
                .map(|value| (key.to_owned(), value)),
        );
    }
    let fields = (*cursor.peek(0) == Token::LParen)
        .then(|| cursor.list(Cursor::name))
        .transpose()?;
    let path_keys = cursor
        .after("COLUMNS FROM PATH AS", |cursor| cursor.list(Cursor::name))?
        .unwrap_or_default();
    let assignment = |cursor: &mut Cursor| {
        let target = cursor.name()?;
        cursor.expect_token(Token::Eq)?;
        Ok((target, cursor.expression()?))
    };
    let assignments = cursor
        .after("SET", |cursor| cursor.list(assignment))?
        .unwrap_or_default();
    let preceding_filter = cursor.after("PRECEDING FILTER", Cursor::expression)?;
    let filter = cursor.after("WHERE", Cursor::expression)?;
    let action = match (
        kind.unwrap_or("APPEND"),
        is_negative,
        cursor.after("DELETE ON", Cursor::expression)?,
    ) {
        ("APPEND", false, None) => Action::Append,
        ("APPEND", true, None) => Action::Negative,
        ("DELETE", false, None) => Action::Delete,
        ("MERGE", false, Some(condition)) => Action::Merge(condition),
        (_, true, _) => {
            return Err(Fault {
                place,
                message: "NEGATIVE goes with neither MERGE nor DELETE".into(),
            });
        }
        _ => {
            return Err(Fault {
                place,
                message: "MERGE and DELETE ON need each other".into(),
            });
        }
    };
    let order_by = cursor.after("ORDER BY", Cursor::name)?;
    clauses.fill_from(
        &cursor
            .after("PROPERTIES", Cursor::properties)?
            .unwrap_or_default(),
    );
    if !matches!(cursor.peek(0), Token::Comma | Token::RParen) {
        return Err(cursor.expected(CLAUSE_ORDER));
    }
    Ok(DataInfile {
        action,
        partitions,
        order_by,
        patterns,
        table,
        fields,
        path_keys,
        assignments,
        preceding_filter,
        filter,
        properties: clauses,
    })
}

/// After the words LOAD DATA.
pub(super) fn load_data(cursor: &mut Cursor) -> Parsed<LoadData> {
    let is_local = cursor.eat("LOCAL");
    cursor.expect("INPATH")?;
    let (path, is_overwrite) = (cursor.text()?, cursor.eat("OVERWRITE"));
    cursor.expect("INTO TABLE")?;
    Ok(LoadData {
        is_local,
        path,
        is_overwrite,
        table: cursor.table_name()?,
        partitions: partition_clause(cursor)?,
    })
}
