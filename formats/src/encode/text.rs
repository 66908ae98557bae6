//! Writes the delimited text of a Hive table.

use arrow::array::{Array, ArrayRef, AsArray};
use serde::{Deserialize, Serialize};
use tideload_base::{ColumnType, Error, Result};

use super::Slice;
use super::text_nested::{self, Written};
use crate::abridge;
use crate::convert::{HiveNesting, Writer, Zone, to_text, widen};
use crate::text::{BlankRows, Dialect, Escapes};

/// How a Hive table spells its rows as text. The serialised form is part of the warehouse format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DelimitedText {
    /// The byte between two values.
    pub separator: u8,
    /// The byte that is put before a separator, or before itself, inside a value.
    pub escape: Option<u8>,
    /// The text that stands for NULL.
    pub null: String,
    /// Whether a line break inside a value is written as the escape and `n` or `r`.
    pub escapes_line_breaks: bool,
    /// The byte between the parts of a nested value.
    pub collection_separator: u8,
    /// The byte between a map's key and its value.
    pub map_key_separator: u8,
}

impl Default for DelimitedText {
    fn default() -> Self {
        Self {
            separator: 1,
            escape: None,
            null: "\\N".to_owned(),
            escapes_line_breaks: false,
            collection_separator: 2,
            map_key_separator: 3,
        }
    }
}

/// Prints the values as Hive reads them back.
pub(super) fn texts(array: &ArrayRef) -> Result<Vec<Option<String>>> {
    let mut texts = to_text(array, Zone::UTC)?;
    if array.data_type().is_floating() {
        for text in texts.iter_mut().flatten() {
            *text = text.replace("inf", "Infinity");
        }
    }
    Ok(texts)
}

fn is_line_break(byte: u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

/// Returns whether a byte can occur in a printed number, date or time.
fn occurs_in_numbers(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-+.: ".contains(&byte)
}

impl DelimitedText {
    /// Fails if the settings contradict each other, so that rows would not read back.
    pub fn check(&self) -> Result<()> {
        let is_reserved = |byte: u8| is_line_break(byte) || byte == self.separator;
        if is_line_break(self.separator) || self.escape.is_some_and(is_reserved) {
            return Err(Error::statement(
                "the separator and the escape must differ from each other and from a line break",
            ));
        }
        let null = self.null.as_bytes();
        let null_ends_with_escape = self.escape.is_some_and(|escape| null.ends_with(&[escape]));
        if self.null.bytes().any(is_reserved) || null_ends_with_escape {
            return Err(Error::statement(
                "the text for NULL cannot hold the separator or a line break, or end with the escape",
            ));
        }
        if self.escapes_line_breaks && self.escape.is_none() {
            return Err(Error::statement(
                "serialization.escape.crlf needs ESCAPED BY",
            ));
        }
        Ok(())
    }

    /// Returns the dialect in which the text decoder reads these files.
    pub fn dialect(&self) -> Dialect {
        Dialect {
            escape: self.escape,
            null: self.null.clone().into_bytes(),
            escapes: if self.escapes_line_breaks {
                Escapes::LineBreaks
            } else {
                Escapes::Literal
            },
            blank_rows: BlankRows::Verbatim,
            writer: Writer::Hive(HiveNesting {
                separators: self.nested_separators(),
                escape: self.escape,
                escapes_line_breaks: self.escapes_line_breaks,
                null: self.null.clone().into_bytes(),
                takes_json: false,
            }),
            ..Dialect::new(&[self.separator])
        }
    }

    /// Returns the separator of each level of nesting.
    pub(super) fn nested_separators(&self) -> Vec<u8> {
        HiveNesting::separators_from(self.collection_separator, self.map_key_separator)
    }

    /// Fails unless each level of a type has a separator of its own.
    pub fn check_nesting(&self, kind: &ColumnType) -> Result<()> {
        let separators = self.nested_separators();
        let Some(used) = separators.get(..text_nested::levels(&kind.arrow_type())) else {
            return Err(Error::statement(format_args!(
                "{kind} nests too deeply for a TEXTFILE"
            )));
        };
        for (level, byte) in used.iter().enumerate() {
            let is_taken = *byte == self.separator
                || Some(*byte) == self.escape
                || used[..level].contains(byte);
            if is_taken || is_line_break(*byte) || self.null.as_bytes().contains(byte) {
                return Err(Error::statement(format_args!(
                    "for {kind}, the separators of fields, collection items and map keys must differ from each other, \
                     from the escape and from a line break"
                )));
            }
        }
        Ok(())
    }

    /// Appends a value, or says why it would not read back as itself. `nested` has the separators of
    /// the value that it is a part of.
    pub(super) fn push(
        &self,
        text: &str,
        nested: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<(), &'static str> {
        let start = out.len();
        for byte in text.bytes() {
            match (byte, self.escape) {
                (b'\n' | b'\r', Some(escape)) if self.escapes_line_breaks => {
                    let letter = if byte == b'\n' { b'n' } else { b'r' };
                    out.extend([escape, letter])
                }
                (b'\n' | b'\r', _) => {
                    return Err(
                        r#"holds a line break. The table needs ESCAPED BY and "serialization.escape.crlf" = "true""#,
                    );
                }
                (_, Some(escape))
                    if byte == escape || byte == self.separator || nested.contains(&byte) =>
                {
                    out.extend([escape, byte])
                }
                _ if byte == self.separator || nested.contains(&byte) => {
                    return Err(
                        "holds the table's separator. The table needs ESCAPED BY, or another separator",
                    );
                }
                _ => out.push(byte),
            }
        }
        if out[start..] == *self.null.as_bytes() {
            Err("is how the table writes NULL. The table needs another NULL DEFINED AS")
        } else {
            Ok(())
        }
    }

    /// Finds the values of a column that cannot be written. Each is given as its row, its abridged
    /// text and the cause.
    pub fn unwritable(&self, array: &ArrayRef) -> Result<Vec<(usize, String, &'static str)>> {
        let array = widen(array)?;
        if array.data_type().is_nested() {
            let mut found = Vec::new();
            for (row, written) in text_nested::write(self, &array)?.into_iter().enumerate() {
                if let Err(cause) = written {
                    let text = texts(&array.slice(row, 1))?.remove(0).unwrap_or_default();
                    found.push((row, abridge(text.as_bytes()), cause));
                }
            }
            return Ok(found);
        }
        if let Some(strings) = array.as_string_opt::<i32>() {
            return Ok(self.find_unwritable(strings.iter()));
        }
        // Other values need printing only if they could hold the separator or spell NULL.
        let null_may_be_a_number = self.null.bytes().next().is_some_and(occurs_in_numbers);
        if !occurs_in_numbers(self.separator) && !null_may_be_a_number {
            return Ok(Vec::new());
        }
        let printed = texts(&array)?;
        Ok(self.find_unwritable(printed.iter().map(Option::as_deref)))
    }

    fn find_unwritable<'a>(
        &self,
        values: impl Iterator<Item = Option<&'a str>>,
    ) -> Vec<(usize, String, &'static str)> {
        let mut found = Vec::new();
        let mut scratch = Vec::new();
        for (row, value) in values.enumerate() {
            let Some(text) = value else {
                continue;
            };
            scratch.clear();
            if let Err(cause) = self.push(text, &[], &mut scratch) {
                found.push((row, abridge(text.as_bytes()), cause));
            }
        }
        found
    }

    /// Returns `header`, followed by a line for each row with its first `column_count` columns.
    pub(super) fn encode(
        &self,
        header: &str,
        slices: &[Slice],
        column_count: usize,
    ) -> Result<Vec<u8>> {
        let mut out = header.as_bytes().to_vec();
        for slice in slices {
            let mut columns = Vec::with_capacity(column_count);
            for index in 0..column_count {
                columns.push(text_nested::write(self, &slice.column(index))?);
            }
            for row in 0..slice.rows {
                self.push_row(&columns, row, &mut out)?;
            }
        }
        Ok(out)
    }

    fn push_row(&self, columns: &[Vec<Written>], row: usize, out: &mut Vec<u8>) -> Result<()> {
        for column in columns {
            match &column[row] {
                Ok(bytes) => out.extend(bytes),
                Err(cause) => return Err(Error::internal(format_args!("a value {cause}"))),
            }
            out.push(self.separator);
        }
        // The line break takes the place of the last separator.
        out.pop();
        out.push(b'\n');
        Ok(())
    }
}
