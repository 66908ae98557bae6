//! From the text of a script to the tokens of its statements, and from a fault back to its place in
//! the text.

use sqlparser::dialect::MySqlDialect;
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};
use tideload_base::{Error, ErrorKind, Result, is_secret};

use super::cursor::{Fault, Parsed};
use super::qualifiers::fold_qualifiers;
use super::variables::substitute;

/// A script longer than this is refused.
pub const MAX_SCRIPT_BYTES: usize = 8 << 20;
/// The limit on the depth of a syntax tree. Every walk over it recurses into each operator of a
/// chain such as `a + b + c`, and into each level of brackets.
const MAX_CHAIN: usize = 4000;
/// A UNION or a JOIN counts as this many chained operators.
const UNION_DEPTH: usize = 4;
/// A level of brackets counts as this many chained operators.
const BRACKET_DEPTH: usize = MAX_CHAIN / 50;

/// Returns whether some statements may hold a key or a password.
pub fn may_hold_secret(text: &str) -> bool {
    is_secret(text) || text.to_lowercase().contains("identified")
}

/// The text of some statements.
pub(crate) struct Script {
    text: String,
}

impl Script {
    /// Takes a text of any length.
    pub(crate) fn verbatim(text: &str) -> Self {
        Self {
            text: text.to_owned(),
        }
    }

    /// Takes a text that is within [`MAX_SCRIPT_BYTES`].
    pub(crate) fn new(text: &str) -> Result<Self> {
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

    /// Replaces each `${NAME}` with its value from `variables`.
    pub(crate) fn with_variables(self, variables: &[(String, String)]) -> Result<Self> {
        if !self.text.contains("${") {
            return Ok(self);
        }
        let text = substitute(&self.text, variables).map_err(|fault| self.explain(fault))?;
        Ok(Self { text })
    }

    /// Returns the tokens without white space. Every string comes out single-quoted and unescaped.
    pub(crate) fn tokens(&self) -> Result<Vec<TokenWithSpan>> {
        let mut tokens = Tokenizer::new(&MySqlDialect {}, &self.text)
            .with_unescape(false)
            .tokenize_with_location()
            .map_err(|error| {
                self.explain(Fault::at(error.location, error.message.to_lowercase()))
            })?;
        tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
        for index in 0..tokens.len() {
            let is_option = is_before_option(&tokens[..index]);
            let token = &mut tokens[index].token;
            match token {
                Token::SingleQuotedString(raw) => *raw = unescape(raw, '\'', is_option),
                Token::DoubleQuotedString(raw) => {
                    *token = Token::SingleQuotedString(unescape(raw, '"', is_option));
                }
                Token::Word(word) if word.quote_style.is_some() => {
                    word.value = word.value.replace("``", "`");
                }
                _ => {}
            }
        }
        free_trim_with_commas(&mut tokens);
        Ok(tokens)
    }

    /// Returns the tokens of each statement that is not empty, with an end mark that has a place.
    pub(crate) fn statements(&self) -> Result<Vec<Vec<TokenWithSpan>>> {
        let tokens = self.tokens()?;
        let mut statements = Vec::new();
        for statement in tokens.split(|token| token.token == Token::SemiColon) {
            let Some(last) = statement.last() else {
                continue;
            };
            check_depth(statement).map_err(|fault| self.explain(fault))?;
            let end = TokenWithSpan::at(Token::EOF, last.span.end, last.span.end);
            let ended = [statement, &[end]].concat();
            statements.push(fold_qualifiers(&ended).map_err(|fault| self.explain(fault))?);
        }
        Ok(statements)
    }

    /// Makes a fault into an error that shows the line with a caret. If the script holds
    /// credentials, it shows nothing of the script, since a slip may have put one anywhere.
    pub(crate) fn explain(&self, fault: Fault) -> Error {
        let Fault { place, mut message } = fault;
        let mut error = format!(
            "syntax error at line {}, column {}: ",
            place.line, place.column
        );
        if may_hold_secret(&self.text) {
            if let Some(found) = message.find(", found") {
                message.truncate(found);
            }
            error += &message;
            return Error::new(ErrorKind::Syntax, error);
        }
        let line_index = (place.line as usize).saturating_sub(1);
        let line = self.text.lines().nth(line_index).unwrap_or_default();
        let column = (place.column as usize).saturating_sub(1);
        let skipped = column.saturating_sub(80);
        let mut shown = String::new();
        for letter in line.chars().skip(skipped).take(120) {
            shown.push(if letter.is_control() { ' ' } else { letter });
        }
        let indent = " ".repeat(column - skipped);
        error += &format!("{message:.400}\n  {shown}\n  {indent}^");
        Error::new(ErrorKind::Syntax, error)
    }
}

/// Makes `trim(text, ends)` a plain call. sqlparser knows only TRIM's form with FROM.
fn free_trim_with_commas(tokens: &mut [TokenWithSpan]) {
    // For each open bracket, this has where the token before it is.
    let mut callers = Vec::new();
    for index in 1..tokens.len() {
        match tokens[index].token {
            Token::LParen | Token::LBracket => callers.push(index - 1),
            Token::RParen | Token::RBracket => drop(callers.pop()),
            Token::Comma => {
                if let Some(caller) = callers.last()
                    && let Token::Word(word) = &mut tokens[*caller].token
                    && word.keyword == Keyword::TRIM
                {
                    word.keyword = Keyword::NoKeyword;
                }
            }
            _ => {}
        }
    }
}

/// Whether the value of an option follows these tokens: they end with `BY`, or with `"name" =`.
fn is_before_option(tokens: &[TokenWithSpan]) -> bool {
    if let Some(last) = tokens.last()
        && let Token::Word(word) = &last.token
    {
        let is_password = matches!(tokens, [.., before, _] if super::cursor::is_word(&before.token, "IDENTIFIED"));
        return word.value.eq_ignore_ascii_case("by") && !is_password;
    }
    let [.., name, equals] = tokens else {
        return false;
    };
    equals.token == Token::Eq && matches!(name.token, Token::SingleQuotedString(_))
}

/// Bounds the depth of the syntax tree before there is one.
fn check_depth(tokens: &[TokenWithSpan]) -> Parsed<()> {
    // This holds the depth outside each open bracket.
    let mut open: Vec<usize> = Vec::new();
    let mut depth = 0;
    let mut unions = 0;
    for token in tokens {
        match &token.token {
            Token::LParen | Token::LBracket => {
                open.push(depth);
                depth += BRACKET_DEPTH;
            }
            Token::RParen | Token::RBracket => depth = open.pop().unwrap_or(0),
            Token::Comma => depth = open.last().map_or(0, |outside| outside + BRACKET_DEPTH),
            Token::Word(word) => match word.keyword {
                Keyword::UNION | Keyword::EXCEPT | Keyword::INTERSECT | Keyword::JOIN => {
                    unions += UNION_DEPTH
                }
                Keyword::WHEN | Keyword::NoKeyword => {}
                _ => depth += 1,
            },
            Token::Number(..) | Token::SingleQuotedString(_) => {}
            _ => depth += 1,
        }
        if depth + unions > MAX_CHAIN {
            let message = format!(
                "the expression is too deep: the limit is about {MAX_CHAIN} chained operators, or 45 levels of brackets"
            );
            return Err(Fault::at(token.span.start, message));
        }
    }
    Ok(())
}

/// Undoes MySQL's escapes. An unknown one keeps its backslash, so that `"\x01"` and `'\d+'` mean
/// what they seem to.
///
/// Only an option, such as a separator, takes Hive's octal escapes. In a value, a driver's `\001`
/// is a zero byte and `01`.
fn unescape(raw: &str, quote: char, is_option: bool) -> String {
    let mut text = String::with_capacity(raw.len());
    let mut rest = raw.chars();
    while let Some(next) = rest.next() {
        if next == quote {
            // Inside the string, its quote is doubled.
            text.push(quote);
            rest.next();
        } else if next != '\\' {
            text.push(next);
        } else if is_option && let Some(byte) = octal_escape(rest.as_str()) {
            text.push(char::from(byte));
            rest = rest.as_str()[3..].chars();
        } else if let Some(meaning) = letter_escape(rest.as_str()) {
            text.push(meaning);
            rest.next();
        } else {
            text.push('\\');
        }
    }
    text
}

/// Reads three octal digits from the text after a backslash.
fn octal_escape(after: &str) -> Option<u8> {
    if !after.starts_with(['0', '1']) {
        return None;
    }
    u8::from_str_radix(after.get(..3)?, 8).ok()
}

/// Reads an escape of one character from the text after a backslash.
fn letter_escape(after: &str) -> Option<char> {
    match after.chars().next()? {
        'n' => Some('\n'),
        't' => Some('\t'),
        'r' => Some('\r'),
        '0' => Some('\0'),
        'Z' => Some('\x1a'),
        literal @ ('\\' | '\'' | '"') => Some(literal),
        _ => None,
    }
}
