//! LOAD LABEL.

use sqlparser::tokenizer::Token;

use super::cursor::{Cursor, Parsed};
use crate::Properties;
use crate::ast::{DataInfile, Load};

const CLAUSE_ORDER: &str = "a comma or ). The clauses go in this order: COLUMNS TERMINATED BY, LINES TERMINATED BY, FORMAT AS, \
     COMPRESS_TYPE AS, (fields), COLUMNS FROM PATH AS, SET, PRECEDING FILTER, WHERE, PROPERTIES";

pub(super) fn load(cursor: &mut Cursor) -> Parsed<Load> {
    let (database, label) = cursor.label()?;
    let sources = cursor.list(data_infile)?;
    let store = cursor.after("WITH", store)?.unwrap_or_default();
    let properties = cursor.after("PROPERTIES", Cursor::properties)?.unwrap_or_default();
    Ok(Load { database, label, sources, store, properties, comment: cursor.after("COMMENT", Cursor::text)? })
}

/// The scheme of each path picks its store, so only the properties matter.
fn store(cursor: &mut Cursor) -> Parsed<Properties> {
    cursor.refuse(&["RESOURCE"], "give the store's properties in WITH S3 or WITH HDFS")?;
    if cursor.eat("BROKER") {
        cursor.text_or_bare("the broker's name")?;
    } else if !(cursor.eat("S3") || cursor.eat("HDFS") || cursor.eat("LOCAL")) {
        return Err(cursor.expected("S3, HDFS, LOCAL or BROKER"));
    }
    if *cursor.peek(0) == Token::LParen { cursor.properties() } else { Ok(Properties::default()) }
}

fn data_infile(cursor: &mut Cursor) -> Parsed<DataInfile> {
    const NEEDS_KEYS: &str = "it needs a table with keys";
    cursor.eat("WITH");
    cursor.refuse(&["MERGE", "DELETE"], NEEDS_KEYS)?;
    cursor.eat("APPEND");
    cursor.expect("DATA INFILE")?;
    let patterns = cursor.list(Cursor::text)?;
    cursor.refuse(&["NEGATIVE"], NEEDS_KEYS)?;
    cursor.expect("INTO TABLE")?;
    let table = cursor.table_name()?;
    cursor.refuse(
        &["PARTITION", "PARTITIONS", "TEMPORARY"],
        "it needs a table with named partitions. Select rows with WHERE",
    )?;
    let mut clauses = Properties::default();
    for (words, key) in [
        ("COLUMNS TERMINATED BY", "column_separator"),
        ("LINES TERMINATED BY", "line_delimiter"),
        ("FORMAT AS", "format"),
        ("COMPRESS_TYPE AS", "compress_type"),
    ] {
        clauses.0.extend(
            cursor.after(words, |cursor| cursor.text_or_bare("a string"))?.map(|value| (key.to_owned(), value)),
        );
    }
    let fields = (*cursor.peek(0) == Token::LParen).then(|| cursor.list(Cursor::name)).transpose()?;
    let path_keys = cursor.after("COLUMNS FROM PATH AS", |cursor| cursor.list(Cursor::name))?.unwrap_or_default();
    let assignment = |cursor: &mut Cursor| {
        let target = cursor.name()?;
        cursor.expect_token(Token::Eq)?;
        Ok((target, cursor.expression()?))
    };
    let assignments = cursor.after("SET", |cursor| cursor.list(assignment))?.unwrap_or_default();
    let preceding_filter = cursor.after("PRECEDING FILTER", Cursor::expression)?;
    let filter = cursor.after("WHERE", Cursor::expression)?;
    cursor.refuse(&["DELETE ON", "ORDER BY"], NEEDS_KEYS)?;
    clauses.fill_from(&cursor.after("PROPERTIES", Cursor::properties)?.unwrap_or_default());
    if !matches!(cursor.peek(0), Token::Comma | Token::RParen) {
        return Err(cursor.expected(CLAUSE_ORDER));
    }
    Ok(DataInfile { patterns, table, fields, path_keys, assignments, preceding_filter, filter, properties: clauses })
}
