//! The label of a load, which names it so that it runs only once.

use sqlparser::tokenizer::Token;
use tideload_base::{Error, Result, TableName};

use crate::ast::WrittenLabel;
use crate::syntax::{Cursor, Fault, Parsed};

/// Fails unless the text may be the label of a load.
pub fn check_label(label: &str) -> Result<()> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_:.".contains(c);
    if (1..=128).contains(&label.len()) && label.chars().all(is_allowed) {
        return Ok(());
    }
    Err(Error::statement(
        "a label is 1 to 128 letters, digits, hyphens, underscores and colons. In quotes it may have dots",
    ))
}

/// Returns the text of a string, or of a name in backticks.
fn quoted(token: &Token) -> Option<&str> {
    match token {
        Token::SingleQuotedString(text) => Some(text),
        Token::Word(word) if word.quote_style.is_some() => Some(&word.value),
        _ => None,
    }
}

/// Parses `[[catalog.]database.]label`.
pub(super) fn label(cursor: &mut Cursor) -> Parsed<WrittenLabel> {
    let place = cursor.place();
    let mut last = 0;
    while last < 4 && *cursor.peek(last + 1) == Token::Period {
        last += 2;
    }
    let in_quotes = quoted(cursor.peek(last)).map(str::to_owned);
    let text = cursor.text_or_bare("a label")?;
    let mut parts: Vec<&str> = text.splitn(3, '.').collect();
    let mut undivided = None;
    if let Some(in_quotes) = &in_quotes {
        if *in_quotes == text {
            undivided = Some(text.clone()).filter(|text| check_label(text).is_ok());
        } else if let Some(database) = text.strip_suffix(&format!(".{in_quotes}")) {
            parts = database.split('.').collect();
            parts.push(in_quotes);
        }
    }
    let name = parts[parts.len() - 1].to_owned();
    check_label(&name).map_err(|error| Fault::at(place, error.message))?;
    if in_quotes.is_none() && name.contains('.') {
        return Err(Fault::at(place, "put a label that has a dot in quotes"));
    }
    let parts = parts.into_iter().map(str::to_lowercase).collect();
    let database = TableName::from_parts(parts).and_then(|name| name.database);
    Ok(WrittenLabel {
        database,
        name,
        undivided,
    })
}
