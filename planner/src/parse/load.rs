//! The grammar of Doris's LOAD LABEL and Hive's LOAD DATA.

use sqlparser::tokenizer::Token;
use tideload_base::Properties;

use super::embedded::expression;
use super::label::label;
use super::partitions::partition_clause;
use crate::ast::{Action, DataInfile, Load, LoadData};
use crate::expr::Expression;
use crate::syntax::{Cursor, Fault, Parsed};

const CLAUSE_ORDER: &str = "a comma or ). The clauses go in this order: COLUMNS TERMINATED BY, LINES TERMINATED BY, FORMAT AS, \
     COMPRESS_TYPE AS, (fields), COLUMNS FROM PATH AS, SET, PRECEDING FILTER, WHERE, DELETE ON, ORDER BY, PROPERTIES";

/// The clauses that describe a file, each with the name of the property that says the same.
const FORMAT_CLAUSES: [(&str, &str); 4] = [
    ("COLUMNS TERMINATED BY", "column_separator"),
    ("LINES TERMINATED BY", "line_delimiter"),
    ("FORMAT AS", "format"),
    ("COMPRESS_TYPE AS", "compress_type"),
];

/// The word before DATA INFILE.
#[derive(Clone, Copy)]
enum MergeType {
    Append,
    Merge,
    Delete,
}

/// Parses what follows the words LOAD LABEL.
pub(super) fn load(cursor: &mut Cursor) -> Parsed<Load> {
    let label = label(cursor)?;
    let sources = cursor.list(data_infile)?;
    let store = cursor.after("WITH", store)?;
    let properties = cursor.after("PROPERTIES", Cursor::properties)?;
    let comment = cursor.after("COMMENT", Cursor::text)?;
    Ok(Load {
        label,
        sources,
        store: store.unwrap_or_default(),
        properties: properties.unwrap_or_default(),
        comment,
    })
}

/// Parses the WITH clause. The scheme of each path picks its store, so only the properties matter.
fn store(cursor: &mut Cursor) -> Parsed<Properties> {
    cursor.refuse(
        &["RESOURCE"],
        "give the store's properties in WITH S3 or WITH HDFS",
    )?;
    if cursor.eat("BROKER") {
        cursor.text_or_bare("the broker's name")?;
    } else if !cursor.eat_any(&["S3", "HDFS", "AZURE", "GCS", "LOCAL"]) {
        return Err(cursor.expected("S3, HDFS, AZURE, GCS, LOCAL or BROKER"));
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
    let merge_types = [
        ("APPEND", MergeType::Append),
        ("MERGE", MergeType::Merge),
        ("DELETE", MergeType::Delete),
    ];
    let merge_type = cursor.eat_choice(&merge_types).unwrap_or(MergeType::Append);
    cursor.expect("DATA INFILE")?;
    let patterns = cursor.list(Cursor::text)?;
    let is_negative = cursor.eat("NEGATIVE");
    cursor.expect("INTO TABLE")?;
    let table = cursor.table_name()?;
    let partitions = partition_clause(cursor)?;
    let mut properties = Properties::default();
    for (words, key) in FORMAT_CLAUSES {
        if cursor.eat(words) {
            let value = cursor.text_or_bare("a string")?;
            properties.0.insert(key.to_owned(), value);
        }
    }
    let mut fields = None;
    if *cursor.peek(0) == Token::LParen {
        fields = Some(cursor.list(Cursor::name)?);
    }
    let path_keys = cursor.after("COLUMNS FROM PATH AS", |cursor| cursor.list(Cursor::name))?;
    // Doris's manual has PRECEDING FILTER on either side of SET.
    let mut preceding_filter = cursor.after("PRECEDING FILTER", expression)?;
    let assignments = cursor.after("SET", |cursor| cursor.list(assignment))?;
    if preceding_filter.is_none() {
        preceding_filter = cursor.after("PRECEDING FILTER", expression)?;
    }
    let filter = cursor.after("WHERE", expression)?;
    let delete_on = cursor.after("DELETE ON", expression)?;
    let action =
        action(merge_type, is_negative, delete_on).map_err(|message| Fault::at(place, message))?;
    let order_by = cursor.after("ORDER BY", Cursor::name)?;
    if cursor.eat("PROPERTIES") {
        properties.fill_from(&cursor.properties()?);
    }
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
        path_keys: path_keys.unwrap_or_default(),
        assignments: assignments.unwrap_or_default(),
        preceding_filter,
        filter,
        properties,
    })
}

/// Parses `name = expression`.
pub(super) fn assignment(cursor: &mut Cursor) -> Parsed<(String, Expression)> {
    let target = cursor.name()?;
    cursor.expect_token(Token::Eq)?;
    Ok((target, expression(cursor)?))
}

/// Combines the three clauses that decide what a source's rows do, or says why they clash.
fn action(
    merge_type: MergeType,
    is_negative: bool,
    delete_on: Option<Expression>,
) -> Result<Action, &'static str> {
    match (merge_type, delete_on) {
        (MergeType::Append, None) if is_negative => Ok(Action::Negative),
        _ if is_negative => Err("NEGATIVE goes with neither MERGE nor DELETE"),
        (MergeType::Append, None) => Ok(Action::Append),
        (MergeType::Delete, None) => Ok(Action::Delete),
        (MergeType::Merge, Some(condition)) => Ok(Action::Merge(condition)),
        _ => Err("MERGE and DELETE ON need each other"),
    }
}

/// Parses what follows the words LOAD DATA.
pub(super) fn load_data(cursor: &mut Cursor) -> Parsed<LoadData> {
    let is_local = cursor.eat("LOCAL");
    cursor.expect("INPATH")?;
    let path = cursor.text()?;
    let is_overwrite = cursor.eat("OVERWRITE");
    cursor.expect("INTO TABLE")?;
    Ok(LoadData {
        is_local,
        path,
        is_overwrite,
        table: cursor.table_name()?,
        partitions: partition_clause(cursor)?,
    })
}
