//! The delimiters, quotes and escapes of delimited text.

use serde::{Deserialize, Serialize};
use tideload_base::Instructions;

/// Says how the fields and lines of delimited text are written.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dialect {
    /// The bytes between two fields. They are not empty, and do not start with the terminator.
    pub separator: Vec<u8>,
    /// The bytes that end a line, which are not empty. With `\n`, a carriage return before it is
    /// dropped too.
    pub terminator: Vec<u8>,
    /// The ASCII byte that encloses a value. It opens one only as the first byte of a field.
    pub quote: Option<u8>,
    /// The ASCII byte that is dropped and makes the byte after it data. It is not the quote.
    pub escape: Option<u8>,
    /// Whether double quotes around a whole field are removed, although they protect no delimiter.
    pub trim_double_quotes: bool,
    /// Whether an empty field means NULL.
    pub empty_is_null: bool,
    /// The field that means NULL.
    pub null: Vec<u8>,
    /// Whether a blank line is a row, as in the files of a Hive table.
    pub keeps_blank_rows: bool,
    /// Whether an escaped `n` or `r` is a line break.
    pub escapes_line_breaks: bool,
    /// The instructions that find the delimiters. Only tests choose anything but the best.
    #[serde(skip, default = "Instructions::best")]
    pub instructions: Instructions,
}

impl Dialect {
    /// Makes a dialect with no quote or escape, whose lines end with `\n` and whose NULL is `\N`.
    pub fn new(separator: &[u8]) -> Self {
        Self {
            separator: separator.to_vec(),
            terminator: b"\n".to_vec(),
            quote: None,
            escape: None,
            trim_double_quotes: false,
            empty_is_null: false,
            null: b"\\N".to_vec(),
            keeps_blank_rows: false,
            escapes_line_breaks: false,
            instructions: Instructions::best(),
        }
    }
}
