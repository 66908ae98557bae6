//! A position in the tokens of one statement, with the small pieces that every grammar rule needs.

use std::ops::RangeInclusive;

use sqlparser::ast::Expr;
use sqlparser::dialect::MySqlDialect;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Location, Token, TokenWithSpan};
use tideload_base::{DatabaseName, Properties, TableName};

/// A syntax error, with its place in the script.
pub(crate) struct Fault {
    /// Where in the script the error is.
    pub place: Location,
    /// What is wrong there.
    pub message: String,
}

impl Fault {
    pub(crate) fn at(place: Location, message: impl Into<String>) -> Self {
        Self {
            place,
            message: message.into(),
        }
    }
}

/// Whether the token is this word, in any case and without quotes.
pub(super) fn is_word(token: &Token, wanted: &str) -> bool {
    let Token::Word(word) = token else {
        return false;
    };
    word.quote_style.is_none() && word.value.eq_ignore_ascii_case(wanted)
}

/// Splits an error of sqlparser into its message and the place that its text ends with.
fn split_off_place(text: &str) -> Option<(&str, Location)> {
    let (message, place) = text.rsplit_once(" at Line: ")?;
    let (line, column) = place.split_once(", Column: ")?;
    Some((
        message,
        Location::new(line.parse().ok()?, column.parse().ok()?),
    ))
}

/// The result of a grammar rule.
pub(crate) type Parsed<T> = Result<T, Fault>;

/// A position in the tokens of one statement. The `eat` methods take something if it comes next,
/// and the `expect` methods fail if it does not.
pub(crate) struct Cursor {
    parser: Parser<'static>,
}

impl Cursor {
    pub(crate) fn new(tokens: Vec<TokenWithSpan>) -> Self {
        Self {
            parser: Parser::new(&MySqlDialect {})
                .with_recursion_limit(150)
                .with_tokens_with_locations(tokens),
        }
    }

    /// Looks at a token without taking it. The next one is 0 ahead.
    pub(crate) fn peek(&self, ahead: usize) -> &Token {
        &self.parser.peek_nth_token_ref(ahead).token
    }

    pub(crate) fn advance(&mut self) {
        self.parser.advance_token();
    }

    /// Takes the next token, with its place.
    pub(crate) fn next_token(&mut self) -> TokenWithSpan {
        self.parser.next_token()
    }

    /// Returns a copy of the next token, with its place.
    pub(crate) fn peek_token(&self) -> TokenWithSpan {
        self.parser.peek_token()
    }

    /// Returns where the next token starts.
    pub(crate) fn place(&self) -> Location {
        self.parser.peek_token_ref().span.start
    }

    /// Makes an error at the next token.
    pub(crate) fn fault(&self, message: impl Into<String>) -> Fault {
        Fault::at(self.place(), message)
    }

    /// Makes an error that says what should have come next, and what did.
    pub(crate) fn expected(&self, what: &str) -> Fault {
        match self.peek(0) {
            Token::EOF => self.fault(format!("expected {what}, but the statement ends here")),
            found => self.fault(format!("expected {what}, found {found}")),
        }
    }

    /// Whether these words, in any case and without quotes, come next.
    pub(crate) fn is_at(&self, words: &str) -> bool {
        let mut words = words.split(' ').enumerate();
        words.all(|(ahead, wanted)| is_word(self.peek(ahead), wanted))
    }

    /// Takes these words if they all come next. Returns whether they did.
    pub(crate) fn eat(&mut self, words: &str) -> bool {
        if !self.is_at(words) {
            return false;
        }
        for _ in words.split(' ') {
            self.advance();
        }
        true
    }

    /// Takes the first of these phrases that comes next. Returns whether one did.
    pub(crate) fn eat_any(&mut self, phrases: &[&str]) -> bool {
        for words in phrases {
            if self.eat(words) {
                return true;
            }
        }
        false
    }

    /// Takes the first of these phrases that comes next, and returns what it stands for.
    pub(crate) fn eat_choice<T: Copy>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        for (words, meaning) in choices {
            if self.eat(words) {
                return Some(*meaning);
            }
        }
        None
    }

    /// Takes these words, or fails at the first that is missing.
    pub(crate) fn expect(&mut self, words: &str) -> Parsed<()> {
        for word in words.split(' ') {
            if !self.eat(word) {
                return Err(self.expected(word));
            }
        }
        Ok(())
    }

    /// Parses what follows these words, if they come next.
    pub(crate) fn after<T>(
        &mut self,
        words: &str,
        parse: impl FnOnce(&mut Self) -> Parsed<T>,
    ) -> Parsed<Option<T>> {
        if self.eat(words) {
            Ok(Some(parse(self)?))
        } else {
            Ok(None)
        }
    }

    /// Refuses, by name, a clause that Tideload does not have.
    pub(crate) fn refuse(&self, clauses: &[&str], reason: &str) -> Parsed<()> {
        for words in clauses {
            if self.is_at(words) {
                return Err(self.fault(format!("{words} is not supported: {reason}")));
            }
        }
        Ok(())
    }

    pub(crate) fn eat_token(&mut self, token: Token) -> bool {
        self.parser.consume_token(&token)
    }

    pub(crate) fn expect_token(&mut self, token: Token) -> Parsed<()> {
        if self.eat_token(token.clone()) {
            Ok(())
        } else {
            Err(self.expected(&token.to_string()))
        }
    }

    /// Runs a rule that must take all the tokens.
    pub(crate) fn parse_to_end<T>(
        mut self,
        parse: impl FnOnce(&mut Self) -> Parsed<T>,
    ) -> Parsed<T> {
        let parsed = parse(&mut self)?;
        if *self.peek(0) != Token::EOF {
            return Err(self.expected("the end of the statement"));
        }
        Ok(parsed)
    }

    /// Takes a word, with or without backticks.
    pub(crate) fn name(&mut self) -> Parsed<String> {
        let Token::Word(word) = self.peek(0).clone() else {
            return Err(self.expected("a name"));
        };
        self.advance();
        Ok(word.value)
    }

    pub(crate) fn lower_name(&mut self) -> Parsed<String> {
        Ok(self.name()?.to_lowercase())
    }

    /// Takes names with dots between them, in lower case.
    fn dotted(&mut self) -> Parsed<Vec<String>> {
        let mut parts = vec![self.lower_name()?];
        while self.eat_token(Token::Period) {
            parts.push(self.lower_name()?);
        }
        Ok(parts)
    }

    pub(crate) fn table_name(&mut self) -> Parsed<TableName> {
        TableName::from_parts(self.dotted()?)
            .ok_or_else(|| self.fault("a table is named catalog.database.table"))
    }

    pub(crate) fn database_name(&mut self) -> Parsed<DatabaseName> {
        // A database is named as a table is, without the last part.
        let mut parts = self.dotted()?;
        parts.push(String::new());
        let database = TableName::from_parts(parts).and_then(|name| name.database);
        database.ok_or_else(|| self.fault("a database is named catalog.database"))
    }

    /// Returns how many tokens have been taken.
    pub(crate) fn taken(&self) -> usize {
        self.parser.index()
    }

    /// Takes a string in quotes.
    pub(crate) fn text(&mut self) -> Parsed<String> {
        let Token::SingleQuotedString(text) = self.peek(0).clone() else {
            return Err(self.expected("a string in quotes"));
        };
        self.advance();
        Ok(text)
    }

    /// Takes a string, or tokens that touch each other, such as `s3.region`, `0.5` or
    /// `load-2024:a`. `what` is for the error.
    pub(crate) fn text_or_bare(&mut self, what: &str) -> Parsed<String> {
        if let Ok(text) = self.text() {
            return Ok(text);
        }
        let mut text = String::new();
        let mut end = self.place();
        while self.place() == end {
            match self.peek(0) {
                Token::Word(word) => text += &word.value,
                Token::EOF
                | Token::LParen
                | Token::RParen
                | Token::Comma
                | Token::Eq
                | Token::SingleQuotedString(_) => break,
                other => text += &other.to_string(),
            }
            end = self.parser.next_token().span.end;
        }
        if text.is_empty() {
            Err(self.expected(what))
        } else {
            Ok(text)
        }
    }

    /// Takes a whole number within `range`.
    pub(crate) fn number(&mut self, range: RangeInclusive<u64>) -> Parsed<u64> {
        if let Token::Number(digits, _) = self.peek(0)
            && let Ok(number) = digits.parse::<u64>()
            && range.contains(&number)
        {
            self.advance();
            return Ok(number);
        }
        let what = format!("a whole number from {} to {}", range.start(), range.end());
        Err(self.expected(&what))
    }

    /// Takes one or more items with commas between them.
    pub(crate) fn separated<T>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Parsed<T>,
    ) -> Parsed<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat_token(Token::Comma) && *self.peek(0) != Token::RParen {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Takes one or more items in brackets. A comma may follow the last.
    pub(crate) fn list<T>(&mut self, item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        self.expect_token(Token::LParen)?;
        let items = self.separated(item)?;
        if self.eat_token(Token::RParen) {
            Ok(items)
        } else {
            Err(self.expected("a comma or )"))
        }
    }

    pub(crate) fn eat_empty_list(&mut self) -> bool {
        self.parser.consume_tokens(&[Token::LParen, Token::RParen])
    }

    /// Takes `(name = value, ...)`, which may be empty.
    pub(crate) fn properties(&mut self) -> Parsed<Properties> {
        let mut properties = Properties::default();
        if !self.eat_empty_list() {
            self.list(|cursor| cursor.add_property(&mut properties))?;
        }
        Ok(properties)
    }

    fn add_property(&mut self, properties: &mut Properties) -> Parsed<()> {
        let place = self.place();
        let key = self.text_or_bare("a property's name")?;
        self.expect_token(Token::Eq)?;
        if properties.get(&key).is_some() {
            return Err(Fault::at(place, format!("{key} is given twice")));
        }
        properties.0.insert(key, self.text_or_bare("a value")?);
        Ok(())
    }

    /// Runs a rule of sqlparser, and words its error as our own.
    pub(crate) fn with_parser<T>(
        &mut self,
        parse: impl FnOnce(&mut Parser) -> Result<T, ParserError>,
    ) -> Parsed<T> {
        parse(&mut self.parser).map_err(|error| self.reword(error))
    }

    fn reword(&self, error: ParserError) -> Fault {
        let (ParserError::ParserError(text) | ParserError::TokenizerError(text)) = error else {
            return self.fault("the expression is nested too deeply");
        };
        let last_place = self.parser.get_current_token().span.start;
        let (message, place) = split_off_place(&text).unwrap_or((&text, last_place));
        let message = message
            .replace("Expected:", "expected")
            .replace(", found: EOF", ", but the statement ends here")
            .replace("found:", "found");
        Fault { place, message }
    }

    /// Takes an expression, as sqlparser's syntax tree.
    pub(crate) fn sql_expr(&mut self) -> Parsed<Expr> {
        self.with_parser(|parser| parser.parse_expr())
    }

    /// Whether a query comes next, perhaps in brackets.
    pub(crate) fn is_at_query(&self) -> bool {
        let mut ahead = 0;
        while *self.peek(ahead) == Token::LParen {
            ahead += 1;
        }
        let first = self.peek(ahead);
        is_word(first, "SELECT") || is_word(first, "WITH")
    }
}
