//! The grammar of MySQL's LOAD DATA INFILE.

use sqlparser::tokenizer::{Token, TokenWithSpan};
use tideload_base::Properties;

use super::label::check_label;
use super::load::assignment;
use super::partitions::partition_clause;
use crate::ast::{DataInfile, Load, LoadInfile, WrittenLabel};
use crate::syntax::{Backslashes, Cursor, Parsed};

/// The field that a variable stands for has this before its name.
const VARIABLE: &str = "variable ";

/// Parses what follows the word INFILE.
pub(super) fn load_infile(cursor: &mut Cursor, is_local: bool) -> Parsed<LoadInfile> {
    let path = cursor.text()?;
    cursor.refuse(
        &["REPLACE", "IGNORE"],
        "the table's key model says what a repeated key does",
    )?;
    cursor.expect("INTO TABLE")?;
    let table = cursor.table_name()?;
    let partitions = partition_clause(cursor)?;
    let (layout, escapes) = layout(cursor)?;
    let mut infile = DataInfile {
        patterns: vec![path],
        table,
        partitions,
        properties: layout,
        ..DataInfile::default()
    };
    without_variables(cursor).parse_to_end(|cursor| mapping(cursor, &mut infile))?;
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
    Ok(LoadInfile {
        is_local,
        escapes,
        load,
    })
}

/// Takes the list of fields and the SET clause, with each variable such as `@price` made a plain name.
fn without_variables(cursor: &mut Cursor) -> Cursor {
    let mut tokens = Vec::new();
    while *cursor.peek(0) != Token::EOF && !cursor.is_at("PROPERTIES") {
        let mut next = cursor.next_token();
        if let Token::Word(word) = &next.token
            && let Some(name) = word.value.strip_prefix('@')
        {
            next.token = Token::make_word(&format!("{VARIABLE}{name}"), Some('`'));
        }
        tokens.push(next);
    }
    tokens.push(TokenWithSpan::at(
        Token::EOF,
        cursor.place(),
        cursor.place(),
    ));
    Cursor::new(tokens)
}

fn mapping(cursor: &mut Cursor, infile: &mut DataInfile) -> Parsed<()> {
    if *cursor.peek(0) == Token::LParen {
        let mut fields = cursor.list(Cursor::name)?;
        // One variable may take all the fields that are not wanted. It keeps the last of them.
        for index in 0..fields.len() {
            if fields[index].starts_with(VARIABLE) && fields[index + 1..].contains(&fields[index]) {
                fields[index] += &format!(" {index}");
            }
        }
        infile.fields = Some(fields);
    }
    if cursor.eat("SET") {
        infile.assignments = if *cursor.peek(0) == Token::LParen {
            cursor.list(assignment)?
        } else {
            cursor.separated(assignment)?
        };
    }
    Ok(())
}

/// Parses the clauses that describe the file. Returns the properties that say the same, and what
/// ESCAPED BY says of backslashes.
fn layout(cursor: &mut Cursor) -> Parsed<(Properties, Option<Backslashes>)> {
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
    let escapes = match escape.as_deref() {
        None => None,
        Some("\\") => Some(Backslashes::Escape),
        Some("") => Some(Backslashes::Plain),
        Some(_) => return Err(cursor.fault("ESCAPED BY takes a backslash, or '' for no escapes")),
    };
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
    Ok((properties, escapes))
}
