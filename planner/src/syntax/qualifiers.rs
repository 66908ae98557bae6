//! Time travel and TABLESAMPLE, which sqlparser's MySQL dialect lacks. Each is folded into the name
//! before it, as JSON after a zero byte, and [`crate::Query`] takes it out again.

use serde::{Deserialize, Serialize};
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::cursor::{Cursor, Parsed, is_word};

/// Follows a table's name in a query, and picks a version or a sample of the table. The serialised
/// form goes into stored digests.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Qualifier {
    /// Reads the snapshot that this id, tag or branch names.
    Version(String),
    /// Reads the snapshot that was current at this time.
    Time(String),
    /// Reads one bucket of the rows, as Hive's TABLESAMPLE does.
    Sample {
        /// This bucket is read. Buckets count from 1.
        bucket: u32,
        /// The rows are divided into this many buckets.
        of: u32,
        /// These columns are hashed. If there are none, the table's bucket columns are.
        on: Vec<String>,
    },
}

/// The most tokens that a qualifier takes.
const WINDOW: usize = 64;

fn qualifier(cursor: &mut Cursor) -> Parsed<Option<Qualifier>> {
    if cursor.eat("TABLESAMPLE") {
        return Ok(Some(sample(cursor)?));
    }
    cursor.eat("FOR");
    if cursor.eat_any(&["VERSION AS OF", "SYSTEM_VERSION AS OF"]) {
        let version = cursor.text_or_bare("a snapshot's id, a tag or a branch")?;
        return Ok(Some(Qualifier::Version(version)));
    }
    if cursor.eat_any(&["TIME AS OF", "TIMESTAMP AS OF", "SYSTEM_TIME AS OF"]) {
        cursor.eat("TIMESTAMP");
        return Ok(Some(Qualifier::Time(cursor.text()?)));
    }
    Ok(None)
}

/// Parses `(BUCKET n OUT OF m [ON columns])`.
fn sample(cursor: &mut Cursor) -> Parsed<Qualifier> {
    cursor.expect_token(Token::LParen)?;
    cursor.expect("BUCKET")?;
    let bucket = cursor.number(1..=i32::MAX as u64)?;
    cursor.expect("OUT OF")?;
    let of = cursor.number(bucket..=i32::MAX as u64)?;
    let on = cursor.after("ON", |cursor| cursor.separated(Cursor::name))?;
    cursor.expect_token(Token::RParen)?;
    Ok(Qualifier::Sample {
        bucket: bucket as u32,
        of: of as u32,
        on: on.unwrap_or_default(),
    })
}

/// A cheap test of whether these tokens may start with a qualifier.
fn may_start_qualifier(tokens: &[TokenWithSpan]) -> bool {
    let has_word = |at: usize, wanted: &str| {
        tokens
            .get(at)
            .is_some_and(|token| is_word(&token.token, wanted))
    };
    let place_of_of = if has_word(0, "FOR") { 3 } else { 2 };
    has_word(0, "TABLESAMPLE") || has_word(place_of_of, "OF")
}

/// Moves each qualifier into the name before it, so that sqlparser sees only a name.
pub(super) fn fold_qualifiers(tokens: &[TokenWithSpan]) -> Parsed<Vec<TokenWithSpan>> {
    let mut folded: Vec<TokenWithSpan> = Vec::with_capacity(tokens.len());
    let mut at = 0;
    while at < tokens.len() {
        let window = &tokens[at..tokens.len().min(at + WINDOW)];
        if may_start_qualifier(window)
            && let Some(previous) = folded.last_mut()
            && let Token::Word(name) = &mut previous.token
        {
            let mut cursor = Cursor::new(window.to_vec());
            if let Some(qualifier) = qualifier(&mut cursor)? {
                name.value += &format!("\0{}", serde_json::json!(qualifier));
                name.quote_style = Some('`');
                name.keyword = Keyword::NoKeyword;
                at += cursor.taken();
                continue;
            }
        }
        folded.push(tokens[at].clone());
        at += 1;
    }
    Ok(folded)
}

/// Takes the qualifiers off the end of a name.
pub(crate) fn unfold_qualifiers(name: &mut String) -> Vec<Qualifier> {
    let Some(start) = name.find('\0') else {
        return Vec::new();
    };
    let mut qualifiers = Vec::new();
    for json in name.split_off(start).split('\0') {
        if let Ok(qualifier) = serde_json::from_str(json) {
            qualifiers.push(qualifier);
        }
    }
    qualifiers
}
