//! From the text of a script to the tokens of its statements, and from a fault back to its place in the text.

use sqlparser::dialect::MySqlDialect;
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};
use tideload_base::{Error, ErrorKind, Result, is_secret};

use super::cursor::Fault;
use super::qualifiers::fold_qualifiers;

pub const MAX_SCRIPT_BYTES: usize = 8 << 20;
/// Planning recurses into each operator of a chain such as `a + b + c`, and each level of brackets.
const MAX_CHAIN: usize = 1000;

pub(super) struct Script {
    text: String,
}

impl Script {
    pub(super) fn verbatim(text: &str) -> Self {
        Self {
            text: text.to_owned(),
        }
    }

    pub(super) fn new(text: &str) -> Result<Self> {
        if text.len() > MAX_SCRIPT_BYTES {
            let limit = MAX_SCRIPT_BYTES >> 20;
            return Err(Error::new(
                ErrorKind::Syntax,
                format_args!(
                    "the script is longer than the limit of {limit} MiB. Load rows from a file"
                ),
            ));
        }
        Ok(Self::verbatim(text))
    }

    /// Replaces each `${NAME}`. A value never becomes SQL: in quotes it is escaped, and elsewhere it must be one word.
    pub(super) fn with_variables(self, variables: &[(String, String)]) -> Result<Self> {
        if !self.text.contains("${") {
            return Ok(self);
        }
        let (mut text, mut rest) = (String::new(), self.text.as_str());
        // What ends the string, name or comment that the scan is in.
        let mut closer: Option<&str> = None;
        while let Some(next) = rest.chars().next() {
            let is_comment = matches!(closer, Some("\n" | "*/"));
            let mut step = next.len_utf8();
            if let Some((name, after)) = rest
                .strip_prefix("${")
                .filter(|_| !is_comment)
                .and_then(|inside| inside.split_once('}'))
            {
                let fault = |message: String| {
                    let before = &self.text[..self.text.len() - rest.len()];
                    let column = before.chars().rev().take_while(|c| *c != '\n').count();
                    self.explain(Fault {
                        place: Location::new(
                            before.matches('\n').count() as u64 + 1,
                            column as u64 + 1,
                        ),
                        message,
                    })
                };
                let (_, value) = variables
                    .iter()
                    .rfind(|(known, _)| known == name)
                    .ok_or_else(|| {
                        fault(format!(
                            "${{{name}}} has no value: give one with --var {name}=VALUE"
                        ))
                    })?;
                let is_word = !value.contains("--")
                    && value
                        .chars()
                        .all(|c| c.is_alphanumeric() || "_.:-".contains(c));
                text += &match closer {
                    Some("`") => value.replace('`', "``"),
                    Some(quote) => value
                        .replace('\\', "\\\\")
                        .replace(quote, &format!("\\{quote}")),
                    None if is_word => value.clone(),
                    None => {
                        return Err(fault(format!(
                            "the value of ${{{name}}} is not a word or a number, so it must stand in quotes"
                        )));
                    }
                };
                rest = after;
                continue;
            }
            match closer {
                Some("'" | "\"") if next == '\\' => {
                    step += rest[1..].chars().next().map_or(0, char::len_utf8)
                }
                Some(end) if rest.starts_with(end) => (closer, step) = (None, end.len()),
                Some(_) => {}
                None => {
                    let pairs = [
                        ("'", "'"),
                        ("\"", "\""),
                        ("`", "`"),
                        ("--", "\n"),
                        ("#", "\n"),
                        ("/*", "*/"),
                    ];
                    if let Some((start, end)) =
                        pairs.into_iter().find(|(start, _)| rest.starts_with(start))
                    {
                        (closer, step) = (Some(end), start.len());
                    }
                }
            }
            text.push_str(&rest[..step]);
            rest = &rest[step..];
        }
        Ok(Self { text })
    }

    /// Every string comes out single-quoted and unescaped, and white space is dropped.
    pub(super) fn tokens(&self) -> Result<Vec<TokenWithSpan>> {
        let tokens = Tokenizer::new(&MySqlDialect {}, &self.text)
            .with_unescape(false)
            .tokenize_with_location();
        let mut tokens = tokens.map_err(|error| {
            self.explain(Fault {
                place: error.location,
                message: error.message.to_lowercase(),
            })
        })?;
        tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
        for index in 0..tokens.len() {
            let is_option = match &tokens[..index] {
                [
                    ..,
                    TokenWithSpan {
                        token: Token::Word(word),
                        ..
                    },
                ] => word.value.eq_ignore_ascii_case("by"),
                [.., name, equals] => {
                    equals.token == Token::Eq && matches!(name.token, Token::SingleQuotedString(_))
                }
                _ => false,
            };
            let token = &mut tokens[index].token;
            match token {
                Token::SingleQuotedString(raw) => *raw = unescape(raw, '\'', is_option),
                Token::DoubleQuotedString(raw) => {
                    *token = Token::SingleQuotedString(unescape(raw, '"', is_option))
                }
                Token::Word(word) if word.quote_style.is_some() => {
                    word.value = word.value.replace("``", "`")
                }
                _ => {}
            }
        }
        Ok(tokens)
    }

    /// The tokens of each statement that is not empty, with an end mark that has a place.
    pub(super) fn statements(&self) -> Result<Vec<Vec<TokenWithSpan>>> {
        let tokens = self.tokens()?;
        let statements = tokens
            .split(|token| token.token == Token::SemiColon)
            .filter(|tokens| !tokens.is_empty());
        let finish = |tokens: &[TokenWithSpan]| {
            check_depth(tokens).map_err(|fault| self.explain(fault))?;
            let end = tokens[tokens.len() - 1].span.end;
            fold_qualifiers(&[tokens, &[TokenWithSpan::at(Token::EOF, end, end)]].concat())
                .map_err(|fault| self.explain(fault))
        };
        statements.map(finish).collect()
    }

    /// Shows the line with a caret, unless the script holds credentials: a slip may have put one anywhere.
    pub(super) fn explain(&self, Fault { place, mut message }: Fault) -> Error {
        let mut error = format!(
            "syntax error at line {}, column {}: ",
            place.line, place.column
        );
        let line = self
            .text
            .lines()
            .nth((place.line as usize).saturating_sub(1))
            .unwrap_or_default();
        if is_secret(&self.text) {
            message.truncate(message.find(", found").unwrap_or(message.len()));
            error += &message;
        } else {
            let column = (place.column as usize).saturating_sub(1);
            let skipped = column.saturating_sub(80);
            let shown: String = line
                .chars()
                .skip(skipped)
                .take(120)
                .map(|c| if c.is_control() { ' ' } else { c })
                .collect();
            error += &format!(
                "{message:.400}\n  {shown}\n  {:>width$}",
                "^",
                width = column - skipped + 1
            );
        }
        Error::new(ErrorKind::Syntax, error)
    }
}

/// Bounds the depth of the syntax tree before there is one.
fn check_depth(tokens: &[TokenWithSpan]) -> Result<(), Fault> {
    // The depth outside each open bracket.
    let mut open: Vec<usize> = Vec::new();
    let (mut depth, mut unions) = (0, 0);
    for token in tokens {
        match &token.token {
            Token::LParen | Token::LBracket => {
                open.push(depth);
                depth += MAX_CHAIN / 50;
            }
            Token::RParen | Token::RBracket => depth = open.pop().unwrap_or(0),
            Token::Comma => depth = open.last().map_or(0, |outside| outside + MAX_CHAIN / 50),
            Token::Word(word)
                if matches!(
                    word.keyword,
                    Keyword::UNION | Keyword::EXCEPT | Keyword::INTERSECT | Keyword::JOIN
                ) =>
            {
                unions += 1
            }
            Token::Word(word) if matches!(word.keyword, Keyword::WHEN | Keyword::NoKeyword) => {}
            Token::Number(..) | Token::SingleQuotedString(_) => {}
            _ => depth += 1,
        }
        if depth + unions > MAX_CHAIN {
            let message = format!(
                "the expression is too deep: the limit is about {MAX_CHAIN} chained operators, or 45 levels of brackets"
            );
            return Err(Fault {
                place: token.span.start,
                message,
            });
        }
    }
    Ok(())
}

/// MySQL's escapes. An unknown one keeps its backslash, so that `"\x01"` and `'\d+'` mean what they seem to.
///
/// Only an option, such as a separator, takes Hive's octal escapes. In a value, a driver's `\001` is a zero byte and `01`.
fn unescape(raw: &str, quote: char, is_option: bool) -> String {
    let mut text = String::with_capacity(raw.len());
    let mut rest = raw.chars();
    while let Some(next) = rest.next() {
        if next == quote {
            rest.next();
        } else if next == '\\' {
            let octal = rest
                .as_str()
                .get(..3)
                .filter(|digits| is_option && digits.starts_with(['0', '1']))
                .and_then(|digits| u8::from_str_radix(digits, 8).ok());
            let (meaning, length) = match (octal, rest.clone().next()) {
                (Some(byte), _) => (char::from(byte), 3),
                (_, Some('n')) => ('\n', 1),
                (_, Some('t')) => ('\t', 1),
                (_, Some('r')) => ('\r', 1),
                (_, Some('0')) => ('\0', 1),
                (_, Some('Z')) => ('\x1a', 1),
                (_, Some(literal @ ('\\' | '\'' | '"'))) => (literal, 1),
                _ => ('\\', 0),
            };
            text.push(meaning);
            rest = rest.as_str()[length..].chars();
            continue;
        }
        text.push(next);
    }
    text
}
