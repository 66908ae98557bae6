//! The delimiters, quotes and escapes of delimited text.

use serde::{Deserialize, Serialize};
use tideload_base::Instructions;

use crate::convert::Writer;

/// Says how the fields and lines of delimited text are written.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dialect {
    /// The bytes between two fields. They are not empty, and do not start with the terminator.
    pub separator: Vec<u8>,
    /// The bytes that end a line, which are not empty.
    pub terminator: Vec<u8>,
    /// Whether a carriage return before the terminator `\n` is data.
    pub keeps_returns: bool,
    /// The ASCII byte that encloses a value. It opens one only as the first byte of a field.
    pub quote: Option<u8>,
    /// Whether spaces may come before that byte.
    pub quotes_after_spaces: bool,
    /// The ASCII byte that starts an escape. It is not the quote.
    pub escape: Option<u8>,
    /// What the escapes mean.
    pub escapes: Escapes,
    /// Whether double quotes around a whole field are removed, although they protect no delimiter.
    pub trim_double_quotes: bool,
    /// Whether an empty field means NULL.
    pub empty_is_null: bool,
    /// The field that means NULL.
    pub null: Vec<u8>,
    /// What becomes of a line that has only separators and spaces.
    pub blank_rows: BlankRows,
    /// Whether a line may lack its last fields.
    pub fills_missing_fields: bool,
    /// The number of lines to drop from the end of each file.
    pub footer_lines: usize,
    /// How a header's names pair up with the fields.
    pub header_match: HeaderMatch,
    /// The program whose bytes, booleans and nested values the fields hold.
    pub writer: Writer,
    /// The instructions that find the delimiters. Only tests choose anything but the best.
    #[serde(skip, default = "Instructions::best")]
    pub instructions: Instructions,
}

/// What the bytes after an escape stand for. Any other byte stands for itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Escapes {
    /// No byte has a meaning.
    Literal,
    /// `n` and `r` are line breaks, as in some Hive tables.
    LineBreaks,
    /// `b`, `f`, `n`, `r`, `t` and `v` are as in C, and so are octal and hex codes.
    Postgres,
    /// `0`, `b`, `n`, `r` and `t` are as in C, and `Z` is the byte 26.
    MySql,
    /// Only a quote or an escape can be escaped, and only inside quotes, as Spark writes them.
    InQuotes,
}

/// What becomes of a line that has only separators and spaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum BlankRows {
    /// It is skipped, and counted if it has as many fields as a row.
    Skipped,
    /// It is a row if it has as many fields as one.
    Kept,
    /// The file is a Hive table's own, in which every byte is data.
    Verbatim,
}

/// How a header's names pair up with the fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum HeaderMatch {
    /// By name if the header has all the names, and else by position if that contradicts none.
    Auto,
    /// Only by name.
    Name,
    /// Only by position.
    Position,
}

impl Dialect {
    /// The names that [`Self::named`] knows.
    pub const NAMES: [&str; 4] = ["postgres_text", "postgres_csv", "mysql", "spark_csv"];

    /// Makes a dialect with no quote or escape, whose lines end with `\n` and whose NULL is `\N`.
    pub fn new(separator: &[u8]) -> Self {
        Self {
            separator: separator.to_vec(),
            terminator: b"\n".to_vec(),
            keeps_returns: false,
            quote: None,
            quotes_after_spaces: false,
            escape: None,
            escapes: Escapes::Literal,
            trim_double_quotes: false,
            empty_is_null: false,
            null: b"\\N".to_vec(),
            blank_rows: BlankRows::Skipped,
            fills_missing_fields: false,
            footer_lines: 0,
            header_match: HeaderMatch::Auto,
            writer: Writer::Unknown,
            instructions: Instructions::best(),
        }
    }

    /// Returns the dialect in which a program writes by default.
    pub fn named(name: &str) -> Option<Self> {
        let tabs = Self {
            escape: Some(b'\\'),
            blank_rows: BlankRows::Kept,
            ..Self::new(b"\t")
        };
        let commas = Self {
            quote: Some(b'"'),
            null: Vec::new(),
            blank_rows: BlankRows::Kept,
            ..Self::new(b",")
        };
        Some(match name {
            "postgres_text" => Self {
                escapes: Escapes::Postgres,
                writer: Writer::Postgres,
                ..tabs
            },
            "postgres_csv" => Self {
                writer: Writer::Postgres,
                ..commas
            },
            "mysql" => Self {
                escapes: Escapes::MySql,
                keeps_returns: true,
                writer: Writer::MySql,
                ..tabs
            },
            "spark_csv" => Self {
                escape: Some(b'\\'),
                escapes: Escapes::InQuotes,
                ..commas
            },
            _ => return None,
        })
    }

    /// Returns whether the file's first bytes are data, whatever they look like.
    pub(crate) fn is_verbatim(&self) -> bool {
        self.blank_rows == BlankRows::Verbatim
    }
}
