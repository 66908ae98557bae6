//! Time travel and TABLESAMPLE, which sqlparser's MySQL dialect lacks. Each is folded into the name before it, as
//! JSON after a zero byte, and [`crate::Query`] takes it out again.

use serde::{Deserialize, Serialize};
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::cursor::{Cursor, Parsed};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Qualifier {
    /// A snapshot's id, a tag or a branch.
    Version(String),
    Time(String),
    /// Bucket `bucket`, from 1, of `of`; by the table's bucket columns if `on` is empty.
    Sample {
        bucket: u32,
        of: u32,
        on: Vec<String>,
    },
}

/// The most tokens that one takes.
const WINDOW: usize = 64;

fn qualifier(cursor: &mut Cursor) -> Parsed<Option<Qualifier>> {
    if cursor.eat("TABLESAMPLE") {
        cursor.expect_token(Token::LParen)?;
        cursor.expect("BUCKET")?;
        let bucket = cursor.number(1..=i32::MAX as u64)?;
        cursor.expect("OUT OF")?;
        let (of, on) = (
            cursor.number(bucket..=i32::MAX as u64)?,
            cursor.after("ON", |cursor| cursor.separated(Cursor::name))?,
        );
        cursor.expect_token(Token::RParen)?;
        return Ok(Some(Qualifier::Sample {
            bucket: bucket as u32,
            of: of as u32,
            on: on.unwrap_or_default(),
        }));
    }
    cursor.eat("FOR");
    Ok(
        if cursor.eat("VERSION AS OF") || cursor.eat("SYSTEM_VERSION AS OF") {
            Some(Qualifier::Version(
                cursor.text_or_bare("a snapshot's id, a tag or a branch")?,
            ))
        } else if ["TIME AS OF", "TIMESTAMP AS OF", "SYSTEM_TIME AS OF"]
            .iter()
            .any(|words| cursor.eat(words))
        {
            cursor.eat("TIMESTAMP");
            Some(Qualifier::Time(cursor.text()?))
        } else {
            None
        },
    )
}

pub(super) fn fold_qualifiers(tokens: &[TokenWithSpan]) -> Parsed<Vec<TokenWithSpan>> {
    let is_word = |at: usize, wanted: &str| matches!(tokens.get(at).map(|token| &token.token), Some(Token::Word(word)) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(wanted));
    let (mut folded, mut at) = (Vec::<TokenWithSpan>::with_capacity(tokens.len()), 0);
    while at < tokens.len() {
        let may_start =
            is_word(at, "TABLESAMPLE") || is_word(at + 2 + usize::from(is_word(at, "FOR")), "OF");
        if let (true, Some(Token::Word(name))) =
            (may_start, folded.last_mut().map(|token| &mut token.token))
        {
            let mut cursor = Cursor::new(tokens[at..tokens.len().min(at + WINDOW)].to_vec());
            if let Some(qualifier) = qualifier(&mut cursor)? {
                name.value += &format!("\0{}", serde_json::json!(qualifier));
                (name.quote_style, name.keyword) =
                    (Some('`'), sqlparser::keywords::Keyword::NoKeyword);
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
    let folded = name.split_off(name.find('\0').unwrap_or(name.len()));
    folded.split('\0').flat_map(serde_json::from_str).collect()
}
