//! Turns what a client of the server sends into SQL that means the same everywhere: without
//! parameters, and with MySQL's usual escapes. A queued job stores that text.

use std::any::TypeId;

use sqlparser::dialect::{Dialect, MySqlDialect};
use sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer, Whitespace};
use tideload_base::{Error, Result};

use super::{Fault, Script, quote_text};

/// What a backslash means in a string.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Backslashes {
    /// It starts an escape.
    #[default]
    Escape,
    /// It is a character like any other, as under `NO_BACKSLASH_ESCAPES`.
    Plain,
}

/// The tokenizer's part of MySQL's dialect, with a choice about backslashes.
#[derive(Debug)]
struct OfClient(Backslashes);

impl Dialect for OfClient {
    fn dialect(&self) -> TypeId {
        TypeId::of::<MySqlDialect>()
    }

    fn is_identifier_start(&self, letter: char) -> bool {
        MySqlDialect {}.is_identifier_start(letter)
    }

    fn is_identifier_part(&self, letter: char) -> bool {
        MySqlDialect {}.is_identifier_part(letter)
    }

    fn is_delimited_identifier_start(&self, letter: char) -> bool {
        letter == '`'
    }

    fn requires_single_line_comment_whitespace(&self) -> bool {
        true
    }

    fn supports_string_literal_backslash_escape(&self) -> bool {
        self.0 == Backslashes::Escape
    }
}

fn tokens(text: &str, backslashes: Backslashes) -> Result<Vec<TokenWithSpan>> {
    let script = Script::new(text)?;
    let tokens = Tokenizer::new(&OfClient(backslashes), text).tokenize_with_location();
    tokens.map_err(|error| script.explain(Fault::at(error.location, error.message.to_lowercase())))
}

fn is_parameter(token: &Token) -> bool {
    matches!(token, Token::Placeholder(mark) if mark == "?")
}

/// Returns how many `?` a statement has outside its strings, names and comments.
pub fn count_parameters(text: &str, backslashes: Backslashes) -> Result<usize> {
    Ok(tokens(text, backslashes)?
        .iter()
        .filter(|token| is_parameter(&token.token))
        .count())
}

/// Reads a text from its start to its end, by the places that the tokenizer gives.
struct Reader<'a> {
    rest: &'a str,
    place: Location,
}

impl<'a> Reader<'a> {
    fn take_until(&mut self, end: Location) -> &'a str {
        let mut length = 0;
        for letter in self.rest.chars() {
            if self.place >= end {
                break;
            }
            length += letter.len_utf8();
            self.place = match letter {
                '\n' => Location::new(self.place.line + 1, 1),
                _ => Location::new(self.place.line, self.place.column + 1),
            };
        }
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest;
        taken
    }
}

/// Returns the statements with each `?` replaced by the next of `literals`.
pub fn standard_text(text: &str, backslashes: Backslashes, literals: &[String]) -> Result<String> {
    if backslashes == Backslashes::Escape && literals.is_empty() {
        return Ok(text.to_owned());
    }
    let mut literals = literals.iter();
    let mut reader = Reader {
        rest: text,
        place: Location::new(1, 1),
    };
    let mut standard = String::with_capacity(text.len());
    for TokenWithSpan { token, span } in tokens(text, backslashes)? {
        let written = reader.take_until(span.end);
        match token {
            Token::SingleQuotedString(value)
            | Token::DoubleQuotedString(value)
            | Token::NationalStringLiteral(value)
                if backslashes == Backslashes::Plain =>
            {
                standard += &quote_text(&value);
            }
            Token::Whitespace(Whitespace::MultiLineComment(text))
                if backslashes == Backslashes::Plain
                    && text.starts_with('!')
                    && text.contains('\\') =>
            {
                return Err(Error::statement(
                    "under NO_BACKSLASH_ESCAPES, a /*! comment cannot hold a backslash",
                ));
            }
            mark if is_parameter(&mark) => {
                // Spaces keep a literal from joining its neighbours, but one after -- would start a comment.
                if !standard.ends_with('-') {
                    standard.push(' ');
                }
                standard += literals.next().map_or("?", String::as_str);
                standard.push(' ');
            }
            _ => standard += written,
        }
    }
    Ok(standard)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_bare_mark_is_a_parameter() {
        let text = "SELECT 'é?\\'', `?`, /* ? */ 1-? -- ?\n, ?";
        assert_eq!(count_parameters(text, Backslashes::Escape).unwrap(), 2);
        let filled = standard_text(text, Backslashes::Escape, &["-1".into(), "NULL".into()]);
        assert_eq!(
            filled.unwrap(),
            "SELECT 'é?\\'', `?`, /* ? */ 1--1  -- ?\n,  NULL "
        );
    }

    #[test]
    fn a_plain_backslash_ends_no_string() {
        let standard = standard_text(r"SELECT 'a\', 'it''s\n'", Backslashes::Plain, &[]);
        assert_eq!(standard.unwrap(), r#"SELECT "a\\", "it's\\n""#);
    }
}
