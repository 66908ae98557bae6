//! The delimited text of a Hive table.

use arrow::array::{Array, ArrayRef, AsArray};
use serde::{Deserialize, Serialize};
use tideload_base::{Error, Result};

use super::Slice;
use crate::convert::{Zone, to_text, widen};
use crate::text::Dialect;

/// The serialised form is part of the warehouse format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DelimitedText {
    pub separator: u8,
    pub escape: Option<u8>,
    pub null: String,
    pub escapes_line_breaks: bool,
}

impl Default for DelimitedText {
    fn default() -> Self {
        Self {
            separator: 1,
            escape: None,
            null: "\\N".to_owned(),
            escapes_line_breaks: false,
        }
    }
}

/// As Hive reads them back.
fn texts(array: &ArrayRef) -> Result<Vec<Option<String>>> {
    let mut texts = to_text(array, Zone::UTC)?;
    if array.data_type().is_floating() {
        texts
            .iter_mut()
            .flatten()
            .for_each(|text| *text = text.replace("inf", "Infinity"));
    }
    Ok(texts)
}

impl DelimitedText {
    pub fn check(&self) -> Result<()> {
        let is_break = |byte: u8| matches!(byte, b'\n' | b'\r');
        let fault = if is_break(self.separator)
            || self
                .escape
                .is_some_and(|escape| is_break(escape) || escape == self.separator)
        {
            "the separator and the escape must differ from each other and from a line break"
        } else if self
            .null
            .bytes()
            .any(|byte| is_break(byte) || byte == self.separator)
            || self
                .null
                .bytes()
                .last()
                .is_some_and(|last| Some(last) == self.escape)
        {
            "the text for NULL cannot hold the separator or a line break, or end with the escape"
        } else if self.escapes_line_breaks && self.escape.is_none() {
            "serialization.escape.crlf needs ESCAPED BY"
        } else {
            return Ok(());
        };
        Err(Error::statement(fault))
    }

    pub fn dialect(&self) -> Dialect {
        let (escape, null, escapes_line_breaks) = (
            self.escape,
            self.null.clone().into_bytes(),
            self.escapes_line_breaks,
        );
        Dialect {
            escape,
            null,
            escapes_line_breaks,
            keeps_blank_rows: true,
            ..Dialect::new(&[self.separator])
        }
    }

    /// Appends a value, or says why it would not read back as itself.
    fn push(&self, text: &str, out: &mut Vec<u8>) -> Result<(), &'static str> {
        let start = out.len();
        for byte in text.bytes() {
            match (byte, self.escape) {
                (b'\n' | b'\r', Some(escape)) if self.escapes_line_breaks => {
                    out.extend([escape, if byte == b'\n' { b'n' } else { b'r' }])
                }
                (b'\n' | b'\r', _) => {
                    return Err(
                        r#"holds a line break. The table needs ESCAPED BY and "serialization.escape.crlf" = "true""#,
                    );
                }
                (_, Some(escape)) if byte == escape || byte == self.separator => {
                    out.extend([escape, byte])
                }
                _ if byte == self.separator => {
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

    /// The rows of a column that cannot be written, each with its value and the cause.
    pub fn unwritable(&self, array: &ArrayRef) -> Result<Vec<(usize, String, &'static str)>> {
        let (array, mut scratch) = (widen(array)?, Vec::new());
        let mut fault = |(row, text): (usize, Option<&str>)| {
            scratch.clear();
            self.push(text?, &mut scratch).err().map(|cause| {
                (
                    row,
                    crate::abridge(text.unwrap_or_default().as_bytes()),
                    cause,
                )
            })
        };
        let is_in_numbers = |byte: u8| byte.is_ascii_alphanumeric() || b"-+.: ".contains(&byte);
        Ok(match array.as_string_opt::<i32>() {
            Some(text) => text.iter().enumerate().filter_map(fault).collect(),
            None if !is_in_numbers(self.separator)
                && !self.null.bytes().next().is_some_and(is_in_numbers) =>
            {
                Vec::new()
            }
            None => texts(&array)?
                .iter()
                .map(Option::as_deref)
                .enumerate()
                .filter_map(&mut fault)
                .collect(),
        })
    }

    /// Of the first `columns` columns.
    pub(super) fn encode(&self, header: &str, slices: &[Slice], columns: usize) -> Result<Vec<u8>> {
        let mut out = header.as_bytes().to_vec();
        for slice in slices {
            let arrays = slice.batch.columns()[..columns]
                .iter()
                .map(|array| texts(&array.slice(slice.offset, slice.rows)));
            let columns = arrays.collect::<Result<Vec<_>>>()?;
            for row in 0..slice.rows {
                for column in &columns {
                    match &column[row] {
                        Some(text) => self
                            .push(text, &mut out)
                            .map_err(|cause| Error::internal(format_args!("a value {cause}")))?,
                        None => out.extend(self.null.as_bytes()),
                    }
                    out.push(self.separator);
                }
                out.pop();
                out.push(b'\n');
            }
        }
        Ok(out)
    }
}
