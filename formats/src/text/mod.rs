//! Delimited text. A block is first cut into fields with vector instructions; each wanted column is then parsed
//! in one loop, straight from the block.

mod cells;
mod classify;
mod header;
mod tokenize;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tideload_base::Result;

use self::cells::{TextColumn, Unquoter};
pub use self::classify::Instructions;
pub(crate) use self::header::infer_fields;
use self::tokenize::{Record, Tokens};
use crate::convert::ColumnBuilder;
use crate::records::{Block, Findings, Syntax};
use crate::{BrokenRecord, Format, Header, ReadSpec, explain};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dialect {
    /// Not empty, and does not start with the terminator.
    pub separator: Vec<u8>,
    /// Not empty. With `\n`, a carriage return before it is dropped too.
    pub terminator: Vec<u8>,
    /// ASCII. It opens a quoted value only as the first byte of a field.
    pub quote: Option<u8>,
    /// ASCII, and not the quote. It is dropped, and the byte after it is data.
    pub escape: Option<u8>,
    pub trim_double_quotes: bool,
    pub empty_is_null: bool,
    /// The field that means NULL.
    pub null: Vec<u8>,
    /// Whether a blank line is a row, as in the files of a Hive table.
    pub keeps_blank_rows: bool,
    /// Whether an escaped `n` or `r` is a line break.
    pub escapes_line_breaks: bool,
    /// Only tests choose anything but the best.
    #[serde(skip, default = "Instructions::best")]
    pub instructions: Instructions,
}

impl Dialect {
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

pub(crate) struct TextSyntax {
    spec: Arc<ReadSpec>,
    dialect: Dialect,
    unquoter: Unquoter,
    /// Where each field of the spec is in a record, and how many fields a record has. A header can change both.
    positions: Vec<usize>,
    width: usize,
    tokens: Tokens,
    good: Vec<Record>,
    is_near_top: bool,
    may_note_quotes: bool,
}

impl TextSyntax {
    pub(crate) fn new(spec: Arc<ReadSpec>, dialect: &Dialect) -> Self {
        Self {
            positions: (0..spec.fields.len()).collect(),
            width: spec.fields.len(),
            spec,
            dialect: dialect.clone(),
            unquoter: Unquoter::new(dialect),
            tokens: Tokens::default(),
            good: Vec::new(),
            is_near_top: false,
            may_note_quotes: dialect.quote.is_none()
                && !dialect.trim_double_quotes
                && !dialect.keeps_blank_rows,
        }
    }

    fn is_valid_text(&self, text: &[u8]) -> bool {
        // A transcoder marks what it cannot read with U+FFFD.
        let is_marked = || {
            self.spec.encoding.is_some()
                && memchr::memmem::find(text, "\u{fffd}".as_bytes()).is_some()
        };
        simdutf8::basic::from_utf8(text).is_ok() && !is_marked()
    }

    /// Why a record is not a row, if it is not.
    fn fault(&self, data: &[u8], record: Record, is_block_valid: bool) -> Option<String> {
        if !is_block_valid
            && !self
                .tokens
                .fields(data, record, &self.dialect)
                .all(|field| self.is_valid_text(field))
        {
            Some(explain::not_utf8(self.spec.encoding.is_some()))
        } else if record.count as usize != self.width {
            let line = self.tokens.line(data, record);
            Some(explain::field_count(
                line,
                &self.dialect,
                record.count as usize,
                self.width,
                self.is_near_top,
            ))
        } else {
            None
        }
    }

    fn note_quotes(&mut self, block: Block, notes: &mut Vec<String>) {
        if self.may_note_quotes && memchr::memchr(b'"', &block.data[block.from..]).is_some() {
            let mut fields = self
                .good
                .iter()
                .take(200)
                .flat_map(|record| self.tokens.fields(block.data, *record, &self.dialect));
            if fields.any(|field| matches!(field, [b'"', .., b'"'])) {
                notes.push(r#"some fields look quoted, and their quotes are loaded as data. To remove them, add PROPERTIES ("enclose" = "\"")"#.into());
                self.may_note_quotes = false;
            }
        }
    }
}

impl Syntax for TextSyntax {
    fn terminator(&self) -> &[u8] {
        &self.dialect.terminator
    }

    fn has_header(&self) -> bool {
        !matches!(
            self.spec.format,
            Format::Text {
                header: Header::None,
                ..
            }
        )
    }

    fn preamble(&mut self, block: Block, notes: &mut Vec<String>) -> Result<Option<usize>> {
        let Some(layout) = header::read_layout(block, &self.spec, notes)? else {
            return Ok(None);
        };
        (self.positions, self.width, self.is_near_top) =
            (layout.positions, layout.width, !self.has_header());
        Ok(Some(layout.first_record))
    }

    fn is_plausible_start(&mut self, block: Block) -> bool {
        if self.dialect.quote.is_none() && self.dialect.escape.is_none() {
            return true;
        }
        self.tokens.scan(block, &self.dialect);
        self.tokens
            .records
            .iter()
            .take(3)
            .all(|record| record.count as usize == self.width)
    }

    fn decode(
        &mut self,
        block: Block,
        builders: &mut [ColumnBuilder],
        findings: &mut Findings,
    ) -> Result<usize> {
        let (data, end) = (block.data, self.tokens.scan(block, &self.dialect));
        // Delimiters that are not text themselves can cut a valid block into invalid fields.
        let are_delimiters_text = self.is_valid_text(&self.dialect.separator)
            && self.is_valid_text(&self.dialect.terminator);
        let is_block_valid = are_delimiters_text && self.is_valid_text(&data[block.from..end]);
        self.good.clear();
        for (index, &record) in self.tokens.records.iter().enumerate() {
            let span = self.tokens.span(record);
            if self.tokens.ends_inside_quotes && index + 1 == self.tokens.records.len() {
                let reason = "a quote opens a field here and is never closed, so the rest of the file is in it".into();
                findings.broken.push(BrokenRecord { span, reason });
            } else if self.tokens.is_blank(data, record, &self.dialect)
                && !self.dialect.keeps_blank_rows
            {
                continue;
            } else if let Some(reason) = self.fault(data, record, is_block_valid) {
                findings.broken.push(BrokenRecord { span, reason });
            } else {
                self.good.push(record);
                self.is_near_top = false;
                findings.rows.push(span);
            }
        }
        self.note_quotes(block, &mut findings.notes);
        for (wanted, builder) in self.spec.wanted.iter().zip(builders) {
            builder.extend(&TextColumn {
                data,
                records: &self.good,
                ends: &self.tokens.ends,
                position: self.positions[wanted.field],
                separator_length: self.dialect.separator.len(),
                may_have_escapes: self.tokens.may_have_escapes,
                unquoter: &self.unquoter,
                unescaped: Default::default(),
            });
        }
        Ok(end)
    }

    fn overlong_cause(&self) -> &'static str {
        "A quote may be unclosed, or lines may end with something other than the line terminator."
    }
}
