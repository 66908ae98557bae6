//! A position in the tokens of one statement, with the small pieces that every grammar rule needs.

use sqlparser::dialect::MySqlDialect;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Location, Token, TokenWithSpan};
use tideload_base::{DatabaseName, Properties, TableName};

use crate::Query;
use crate::expr::Expression;

pub(super) struct Fault {
    pub place: Location,
    pub message: String,
}

pub(super) type Parsed<T> = Result<T, Fault>;

pub(super) struct Cursor {
    parser: Parser<'static>,
}

impl Cursor {
    pub(super) fn new(tokens: Vec<TokenWithSpan>) -> Self {
        Self {
            parser: Parser::new(&MySqlDialect {})
                .with_recursion_limit(150)
                .with_tokens_with_locations(tokens),
        }
    }

    pub(super) fn peek(&self, ahead: usize) -> &Token {
        &self.parser.peek_nth_token_ref(ahead).token
    }

    pub(super) fn advance(&mut self) {
        self.parser.advance_token();
    }

    pub(super) fn place(&self) -> Location {
        self.parser.peek_token_ref().span.start
    }

    pub(super) fn fault(&self, message: impl Into<String>) -> Fault {
        Fault {
            place: self.place(),
            message: message.into(),
        }
    }

    pub(super) fn expected(&self, what: &str) -> Fault {
        match self.peek(0) {
            Token::EOF => self.fault(format!("expected {what}, but the statement ends here")),
            found => self.fault(format!("expected {what}, found {found}")),
        }
    }

    /// Whether these words, in any case and without quotes, come next.
    pub(super) fn is_at(&self, words: &str) -> bool {
        words.split(' ').enumerate().all(|(ahead, wanted)| {
            matches!(self.peek(ahead), Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(wanted))
        })
    }

    pub(super) fn eat(&mut self, words: &str) -> bool {
        let is_there = self.is_at(words);
        if is_there {
            words.split(' ').for_each(|_| self.advance());
        }
        is_there
    }

    pub(super) fn expect(&mut self, words: &str) -> Parsed<()> {
        words.split(' ').try_for_each(|word| {
            if self.eat(word) {
                Ok(())
            } else {
                Err(self.expected(word))
            }
        })
    }

    /// Parses what follows these words, if they come next.
    pub(super) fn after<T>(
        &mut self,
        words: &str,
        parse: impl FnOnce(&mut Self) -> Parsed<T>,
    ) -> Parsed<Option<T>> {
        self.eat(words).then(|| parse(self)).transpose()
    }

    /// Refuses, by name, a clause that Tideload does not have.
    pub(super) fn refuse(&self, clauses: &[&str], reason: &str) -> Parsed<()> {
        clauses
            .iter()
            .find(|words| self.is_at(words))
            .map_or(Ok(()), |words| {
                Err(self.fault(format!("{words} is not supported: {reason}")))
            })
    }

    pub(super) fn eat_token(&mut self, token: Token) -> bool {
        self.parser.consume_token(&token)
    }

    pub(super) fn expect_token(&mut self, token: Token) -> Parsed<()> {
        if self.eat_token(token.clone()) {
            Ok(())
        } else {
            Err(self.expected(&token.to_string()))
        }
    }

    pub(super) fn expect_end(&self) -> Parsed<()> {
        if *self.peek(0) == Token::EOF {
            Ok(())
        } else {
            Err(self.expected("the end of the statement"))
        }
    }

    pub(super) fn name(&mut self) -> Parsed<String> {
        let Token::Word(word) = self.peek(0).clone() else {
            return Err(self.expected("a name"));
        };
        self.advance();
        Ok(word.value)
    }

    pub(super) fn lower_name(&mut self) -> Parsed<String> {
        Ok(self.name()?.to_lowercase())
    }

    fn dotted(&mut self) -> Parsed<Vec<String>> {
        let mut parts = vec![self.lower_name()?];
        while self.eat_token(Token::Period) {
            parts.push(self.lower_name()?);
        }
        Ok(parts)
    }

    pub(super) fn table_name(&mut self) -> Parsed<TableName> {
        TableName::from_parts(self.dotted()?)
            .ok_or_else(|| self.fault("a table is named catalog.database.table"))
    }

    pub(super) fn database_name(&mut self) -> Parsed<DatabaseName> {
        let parts = [self.dotted()?, vec![String::new()]].concat();
        TableName::from_parts(parts)
            .and_then(|name| name.database)
            .ok_or_else(|| self.fault("a database is named catalog.database"))
    }

    /// How many tokens are behind it.
    pub(super) fn taken(&self) -> usize {
        self.parser.index()
    }

    pub(super) fn text(&mut self) -> Parsed<String> {
        let Token::SingleQuotedString(text) = self.peek(0).clone() else {
            return Err(self.expected("a string in quotes"));
        };
        self.advance();
        Ok(text)
    }

    /// A string, or tokens that touch each other, such as `s3.region`, `0.5` or `load-2024:a`.
    pub(super) fn text_or_bare(&mut self, what: &str) -> Parsed<String> {
        if let Ok(text) = self.text() {
            return Ok(text);
        }
        let (mut text, mut end) = (String::new(), self.place());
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

    pub(super) fn number(&mut self, range: std::ops::RangeInclusive<u64>) -> Parsed<u64> {
        let number = if let Token::Number(digits, _) = self.peek(0) {
            digits.parse().ok()
        } else {
            None
        };
        let number = number.filter(|number| range.contains(number));
        let number = number.ok_or_else(|| {
            self.expected(&format!(
                "a whole number from {} to {}",
                range.start(),
                range.end()
            ))
        })?;
        self.advance();
        Ok(number)
    }

    pub(super) fn separated<T>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Parsed<T>,
    ) -> Parsed<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat_token(Token::Comma) && *self.peek(0) != Token::RParen {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// One or more items in brackets. A comma may follow the last.
    pub(super) fn list<T>(&mut self, item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        self.expect_token(Token::LParen)?;
        let items = self.separated(item)?;
        if self.eat_token(Token::RParen) {
            Ok(items)
        } else {
            Err(self.expected("a comma or )"))
        }
    }

    pub(super) fn eat_empty_list(&mut self) -> bool {
        self.parser.consume_tokens(&[Token::LParen, Token::RParen])
    }

    pub(super) fn properties(&mut self) -> Parsed<Properties> {
        let mut properties = Properties::default();
        if !self.eat_empty_list() {
            self.list(|cursor| {
                let (place, key) = (cursor.place(), cursor.text_or_bare("a property's name")?);
                cursor.expect_token(Token::Eq)?;
                if properties.get(&key).is_some() {
                    return Err(Fault {
                        place,
                        message: format!("{key} is given twice"),
                    });
                }
                properties.0.insert(key, cursor.text_or_bare("a value")?);
                Ok(())
            })?;
        }
        Ok(properties)
    }

    /// `[[catalog.]database.]label`.
    pub(super) fn label(&mut self) -> Parsed<(Option<DatabaseName>, String)> {
        let (place, text) = (self.place(), self.text_or_bare("a label")?);
        let label = text.splitn(3, '.').last().unwrap_or_default();
        let database = TableName::from_parts(text.splitn(3, '.').map(str::to_lowercase).collect())
            .and_then(|name| name.database);
        super::check_label(label).map_err(|error| Fault {
            place,
            message: error.message,
        })?;
        Ok((database, label.to_owned()))
    }

    /// Runs a rule of sqlparser, whose errors carry their place in their text.
    pub(super) fn with_parser<T>(
        &mut self,
        parse: impl FnOnce(&mut Parser) -> Result<T, ParserError>,
    ) -> Parsed<T> {
        parse(&mut self.parser).map_err(|error| {
            let (ParserError::ParserError(text) | ParserError::TokenizerError(text)) = error else {
                return self.fault("the expression is nested too deeply");
            };
            let located = || {
                let (message, place) = text.rsplit_once(" at Line: ")?;
                let (line, column) = place.split_once(", Column: ")?;
                Some((
                    message,
                    Location::new(line.parse().ok()?, column.parse().ok()?),
                ))
            };
            let (message, place) =
                located().unwrap_or((&text, self.parser.get_current_token().span.start));
            let message = message
                .replace("Expected:", "expected")
                .replace(", found: EOF", ", but the statement ends here")
                .replace("found:", "found");
            Fault { place, message }
        })
    }

    pub(super) fn expression(&mut self) -> Parsed<Expression> {
        Ok(Expression::new(
            &self.with_parser(|parser| parser.parse_expr())?,
        ))
    }

    pub(super) fn is_at_query(&self) -> bool {
        let first = (0..)
            .map(|ahead| self.peek(ahead))
            .find(|token| **token != Token::LParen);
        matches!(first, Some(Token::Word(word)) if ["SELECT", "WITH"].iter().any(|start| word.quote_style.is_none() && word.value.eq_ignore_ascii_case(start)))
    }

    pub(super) fn query(&mut self) -> Parsed<Query> {
        let place = self.place();
        Query::new(self.with_parser(|parser| parser.parse_query())?)
            .map_err(|message| Fault { place, message })
    }

    /// Parses the rest of the statement as the end of a query that starts with `head`.
    pub(super) fn query_after(&mut self, head: &str) -> Parsed<Query> {
        let place = self.place();
        let head = super::Script::verbatim(head)
            .tokens()
            .map_err(|error| self.fault(error.message))?;
        let mut tokens: Vec<_> = head
            .into_iter()
            .map(|token| TokenWithSpan::at(token.token, place, place))
            .collect();
        while *self.peek(0) != Token::EOF {
            // Doris lets SHOW LOAD's two conditions follow each other.
            if self.is_at("STATE")
                && matches!(
                    tokens.last().map(|last| &last.token),
                    Some(Token::SingleQuotedString(_))
                )
            {
                tokens.push(TokenWithSpan::at(Token::make_keyword("AND"), place, place));
            }
            tokens.push(self.parser.next_token());
        }
        tokens.push(self.parser.peek_token());
        let mut rest = Self::new(tokens);
        rest.query()
            .and_then(|query| rest.expect_end().map(|()| query))
    }
}
