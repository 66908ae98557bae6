//! The grammar of MySQL's LOAD DATA INFILE.

use sqlparser::tokenizer::Token;
use tideload_base::Properties;

use super::label::check_label;
use super::load::assignment;
use super::partitions::partition_clause;
use crate::ast::{DataInfile, Load, LoadInfile, WrittenLabel};
use crate::syntax::{Cursor, Parsed};

/// Parses what follows the word INFILE.
pub(super) fn load_infile(cursor: &mut Cursor, is_local: bool) -> Parsed<LoadInfile> {
    let path = cursor.text()?;
    cursor.refuse(
        &["REPLACE", "IGNORE"],
        "the table's key model says what a repeated key does",
    )?;
    cursor.expect("INTO TABLE")?;
    let mut infile = DataInfile {
        patterns: vec![path],
        table: cursor.table_name()?,
        partitions: partition_clause(cursor)?,
        properties: layout(cursor)?,
        ..DataInfile::default()
    };
    if *cursor.peek(0) == Token::LParen {
        infile.fields = Some(cursor.list(Cursor::name)?);
    }
    if cursor.eat("SET") {
        infile.assignments = if *cursor.peek(0) == Token::LParen {
            cursor.list(assignment)?
        } else {
            cursor.separated(assignment)?
        };
    }
    let mut properties = cursor
        .after("PROPERTIES", Cursor::properties)?
        .unwrap_or_default();
    let name = properties.take("label");
    if let Some(name) = &name {
        check_label(name).map_err(|error| cursor.fault(error.message))?;
    }
    let label = WrittenLabel {
        database: infile.table.database.clone(),
        name: name.unwrap_or_default(),
        undivided: None,
    };
    let load = Load {
        label,
        sources: vec![infile],
        store: Properties::default(),
        properties,
        comment: None,
    };
    Ok(LoadInfile { is_local, load })
}

/// Parses the clauses that describe the file, and returns the properties that say the same.
fn layout(cursor: &mut Cursor) -> Parsed<Properties> {
    let mut properties = Properties::default();
    let mut set = |key: &str, value: Option<String>| {
        properties
            .0
            .extend(value.map(|value| (key.to_owned(), value)))
    };
    let encoding = cursor.after("CHARACTER SET", |cursor| {
        cursor.text_or_bare("a character set")
    })?;
    set(
        "encoding",
        encoding.filter(|name| !name.to_lowercase().starts_with("utf8")),
    );
    let mut escape = None;
    if cursor.eat_any(&["FIELDS", "COLUMNS"]) {
        set(
            "column_separator",
            cursor.after("TERMINATED BY", Cursor::text)?,
        );
        cursor.eat("OPTIONALLY");
        set(
            "enclose",
            cursor
                .after("ENCLOSED BY", Cursor::text)?
                .filter(|quote| !quote.is_empty()),
        );
        escape = cursor.after("ESCAPED BY", Cursor::text)?;
    }
    match escape.as_deref() {
        None | Some("\\") => set("dialect", Some("mysql".to_owned())),
        Some("") => {}
        Some(_) => set("escape", escape),
    }
    set("format", Some("csv".to_owned()));
    if cursor.eat("LINES") {
        cursor.refuse(&["STARTING BY"], "take the prefix off with SET")?;
        set(
            "line_delimiter",
            cursor.after("TERMINATED BY", Cursor::text)?,
        );
    }
    if cursor.eat("IGNORE") {
        set(
            "skip_lines",
            Some(cursor.number(0..=u32::MAX.into())?.to_string()),
        );
        if !cursor.eat_any(&["LINES", "ROWS"]) {
            return Err(cursor.expected("LINES"));
        }
    }
    Ok(properties)
}
