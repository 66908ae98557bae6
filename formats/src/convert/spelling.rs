//! How a source writes the values of a field, where that differs from the usual grammar.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use tideload_base::{ColumnType, parse_flag};

use super::WORKING_DECIMAL;
use super::separators::Separators;
use super::time_format::TimeFormat;

/// The names of the properties that [`Spelling::set`] takes.
pub const SPELLING_PROPERTIES: [&str; 7] = [
    "binary_format",
    "null_format",
    "date_format",
    "timestamp_format",
    "decimal_separator",
    "thousands_separator",
    "trim_spaces",
];

/// How the values of one field are written. The default is the usual grammar.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Spelling {
    /// The texts that mean NULL.
    pub nulls: Vec<String>,
    /// The format of dates.
    pub date: Option<String>,
    /// The format of dates with a time.
    pub timestamp: Option<String>,
    /// The mark before a fraction.
    pub decimal_separator: Option<char>,
    /// The mark between groups of digits.
    pub thousands_separator: Option<char>,
    /// How bytes are spelt, if a property says so.
    pub binary: Option<BinaryFormat>,
    /// Whether the spaces around a text are dropped.
    pub trims_spaces: bool,
    /// Whether texts are taken as they come. Delimited text finds their NULLs and spaces itself,
    /// because it knows which were in quotes.
    pub spares_text: bool,
    /// The program that wrote the values.
    pub writer: Writer,
}

/// How a text spells bytes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum BinaryFormat {
    /// They are the text's own bytes.
    Text,
    /// Each is two hex digits.
    Hex,
    /// They are in base64.
    Base64,
}

impl BinaryFormat {
    fn named(name: &str) -> Result<Self, String> {
        match name.to_lowercase().as_str() {
            "text" => Ok(Self::Text),
            "hex" => Ok(Self::Hex),
            "base64" => Ok(Self::Base64),
            _ => Err("it is text, hex or base64".into()),
        }
    }

    pub(crate) fn decode(self, text: &[u8]) -> Option<Vec<u8>> {
        match self {
            Self::Text => Some(text.to_vec()),
            Self::Hex => hex::decode(text).ok(),
            Self::Base64 => BASE64_STANDARD.decode(text).ok(),
        }
    }
}

/// A program that has its own way to write bytes, booleans or nested values.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Writer {
    /// Bytes are as they are. Nested values are JSON, or else Python's or PostgreSQL's arrays.
    #[default]
    Unknown,
    /// Bytes are `\x` and hex digits. Arrays, rows and hstore have their own syntax.
    Postgres,
    /// A BIT(1) is the byte 0 or 1.
    MySql,
    /// Each level of a nested value has its own separator.
    Hive(HiveNesting),
}

/// How Hive's text files write nested values.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HiveNesting {
    /// The separators of this level and of those below it.
    pub separators: Vec<u8>,
    /// The byte that makes the next one data.
    pub escape: Option<u8>,
    /// Whether an escaped `n` or `r` is a line break.
    pub escapes_line_breaks: bool,
    /// The part that means NULL.
    pub null: Vec<u8>,
    /// Whether a value that is valid JSON is read as that.
    pub takes_json: bool,
}

impl HiveNesting {
    /// Returns Hive's separators of all levels, given those of the first two.
    pub fn separators_from(collection: u8, map_key: u8) -> Vec<u8> {
        let mut separators = vec![collection, map_key, 4, 5, 6, 7, 8, 11];
        separators.extend(14..=26);
        separators.extend(28..=31);
        separators
    }
}

impl Spelling {
    /// The usual grammar.
    pub const PLAIN: &Self = &Self {
        nulls: Vec::new(),
        date: None,
        timestamp: None,
        decimal_separator: None,
        thousands_separator: None,
        binary: None,
        trims_spaces: false,
        spares_text: false,
        writer: Writer::Unknown,
    };

    /// Gives one of [`SPELLING_PROPERTIES`] a value, or says what is wrong with that.
    pub fn set(&mut self, property: &str, value: &str) -> Result<(), String> {
        match property {
            "null_format" => self.nulls = null_texts(value)?,
            "binary_format" => self.binary = Some(BinaryFormat::named(value)?),
            "date_format" => self.date = Some(TimeFormat::checked(value)?),
            "timestamp_format" => self.timestamp = Some(TimeFormat::checked(value)?),
            "decimal_separator" => self.decimal_separator = Some(separator(value)?),
            "thousands_separator" if value.is_empty() => self.thousands_separator = None,
            "thousands_separator" => self.thousands_separator = Some(separator(value)?),
            _ => self.trims_spaces = parse_flag(value).ok_or("it is true or false")?,
        }
        Ok(())
    }

    /// Says which properties contradict each other, if some do.
    pub fn check(&self) -> Result<(), String> {
        if self.decimal_separator.is_some() && self.decimal_separator == self.thousands_separator {
            return Err("decimal_separator and thousands_separator must differ".into());
        }
        Ok(())
    }

    /// Returns the format of a type's values, if it has one.
    pub(crate) fn time_format(&self, kind: &ColumnType) -> Option<&str> {
        match kind {
            ColumnType::Date => self.date.as_deref(),
            _ if kind.is_temporal() => self.timestamp.as_deref(),
            _ => None,
        }
    }

    /// Returns the marks in numbers, unless those are the usual ones.
    pub(crate) fn separators(&self) -> Option<Separators> {
        let point = match (self.decimal_separator, self.thousands_separator) {
            (None | Some('.'), None) => return None,
            (Some(point), _) => point,
            (None, Some('.')) => ',',
            (None, Some(_)) => '.',
        };
        Some(Separators::new(point, self.thousands_separator))
    }

    /// Returns the type that the formats and the separators are meant for, if there are any.
    pub fn implied_kind(&self) -> Option<ColumnType> {
        if let Some(format) = &self.timestamp {
            if TimeFormat::new(format).gives_instants() {
                return Some(ColumnType::TimestampTz);
            }
            return Some(ColumnType::DateTime(6));
        }
        if self.date.is_some() {
            return Some(ColumnType::Date);
        }
        let has_marks = self.decimal_separator.is_some() || self.thousands_separator.is_some();
        has_marks.then_some(WORKING_DECIMAL)
    }

    /// Returns the spelling of the parts of a nested value.
    pub(super) fn of_parts(&self, kind: &ColumnType) -> Self {
        let mut parts = self.clone();
        if let Writer::Hive(nesting) = &mut parts.writer {
            let levels = if matches!(kind, ColumnType::Map(..)) {
                2
            } else {
                1
            };
            nesting
                .separators
                .drain(..levels.min(nesting.separators.len()));
        }
        parts
    }
}

fn null_texts(value: &str) -> Result<Vec<String>, String> {
    if !value.starts_with("[\"") && value != "[]" {
        return Ok(vec![value.to_owned()]);
    }
    match serde_json::from_str::<Vec<String>>(value) {
        Ok(texts) if !texts.is_empty() => Ok(texts),
        _ => Err(r#"it is one text, or a JSON array of texts such as '["NA", "-"]'"#.into()),
    }
}

fn separator(value: &str) -> Result<char, String> {
    match value.parse::<char>() {
        Ok(mark) if !mark.is_alphanumeric() && !"+-".contains(mark) => Ok(mark),
        _ => Err("it is one character, and no letter, digit or sign".into()),
    }
}
