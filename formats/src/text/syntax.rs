//! Turns blocks of delimited text into rows, and says why a record is not one.

use std::cell::RefCell;
use std::sync::Arc;

use memchr::memmem;
use tideload_base::Result;

use super::cells::TextColumn;
use super::tokenize::{Record, Tokens};
use super::unquote::Unquoter;
use super::{TextFormat, header};
use crate::convert::ColumnBuilder;
use crate::decoded::BrokenRecord;
use crate::explain;
use crate::records::{Block, Findings, Syntax};
use crate::spec::{Dialect, Header, ReadSpec};

/// This many records of each block are searched for quotes that the dialect does not expect.
const RECORDS_SEARCHED_FOR_QUOTES: usize = 200;
/// A guessed start is plausible if this many records after it have the right number of fields.
const RECORDS_JUDGED: usize = 3;

/// The parser of one split of delimited text.
pub(super) struct TextSyntax {
    spec: Arc<ReadSpec>,
    dialect: Dialect,
    header: Header,
    skip_lines: usize,
    unquoter: Unquoter,
    /// Where each field of the spec is in a record. A header can change this.
    positions: Vec<usize>,
    /// How many fields a record has. A header can change this too.
    width: usize,
    tokens: Tokens,
    /// Whether no row or header has been seen since the start of the file.
    is_near_top: bool,
    /// Whether the user may yet be told that fields look quoted.
    may_note_quotes: bool,
}

impl TextSyntax {
    /// Makes a parser that takes the fields of `spec` in order, until a header says otherwise.
    pub(super) fn new(spec: Arc<ReadSpec>, format: TextFormat) -> Self {
        let dialect = format.dialect;
        Self {
            positions: (0..spec.fields.len()).collect(),
            width: spec.fields.len(),
            spec,
            dialect: dialect.clone(),
            header: format.header,
            skip_lines: format.skip_lines,
            unquoter: Unquoter::new(dialect),
            tokens: Tokens::default(),
            is_near_top: false,
            may_note_quotes: dialect.quote.is_none()
                && !dialect.trim_double_quotes
                && !dialect.keeps_blank_rows,
        }
    }

    fn is_valid_text(&self, text: &[u8]) -> bool {
        if simdutf8::basic::from_utf8(text).is_err() {
            return false;
        }
        // A transcoder marks what it cannot read with U+FFFD.
        self.spec.encoding.is_none() || memmem::find(text, "\u{fffd}".as_bytes()).is_none()
    }

    /// Says why a record is not a row, if it is not.
    fn fault(&self, data: &[u8], record: Record, is_block_valid: bool) -> Option<String> {
        if !is_block_valid {
            let mut fields = self.tokens.fields(data, record, &self.dialect);
            if !fields.all(|field| self.is_valid_text(field)) {
                return Some(explain::not_utf8(self.spec.encoding.is_some()));
            }
        }
        if record.count as usize != self.width {
            return Some(explain::field_count(
                self.tokens.line(data, record),
                &self.dialect,
                record.count as usize,
                self.width,
                self.is_near_top,
            ));
        }
        None
    }

    /// Returns whether each record of a block of valid text is a row, as is usual.
    fn are_all_rows(&self, data: &[u8]) -> bool {
        for &record in &self.tokens.records {
            if record.count as usize != self.width
                || self.tokens.is_blank(data, record, &self.dialect)
            {
                return false;
            }
        }
        !self.tokens.ends_inside_quotes
    }

    /// Drops the records that are blank, and moves those that are broken to the findings.
    fn keep_only_rows(&mut self, data: &[u8], is_block_valid: bool, findings: &mut Findings) {
        let mut rows = Vec::with_capacity(self.tokens.records.len());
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
                rows.push(record);
                self.is_near_top = false;
            }
        }
        self.tokens.records = rows;
    }

    /// Returns whether a field of the block's first rows starts and ends with a double quote.
    fn looks_quoted(&self, block: Block) -> bool {
        if memchr::memchr(b'"', &block.data[block.from..]).is_none() {
            return false;
        }
        for record in self.tokens.records.iter().take(RECORDS_SEARCHED_FOR_QUOTES) {
            let mut fields = self.tokens.fields(block.data, *record, &self.dialect);
            if fields.any(|field| matches!(field, [b'"', .., b'"'])) {
                return true;
            }
        }
        false
    }
}

impl Syntax for TextSyntax {
    fn terminator(&self) -> &[u8] {
        &self.dialect.terminator
    }

    fn is_verbatim(&self) -> bool {
        self.dialect.keeps_blank_rows
    }

    fn fork(&self) -> Box<dyn Syntax> {
        let format = TextFormat::new(&self.dialect, Header::None, 0);
        Box::new(Self {
            positions: self.positions.clone(),
            width: self.width,
            ..Self::new(self.spec.clone(), format)
        })
    }

    fn has_header(&self) -> bool {
        self.header != Header::None
    }

    fn preamble(&mut self, block: Block, notes: &mut Vec<String>) -> Result<Option<usize>> {
        let format = TextFormat::new(&self.dialect, self.header, self.skip_lines);
        let Some(layout) = header::read_layout(block, format, &self.spec.fields, notes)? else {
            return Ok(None);
        };
        self.positions = layout.positions;
        self.width = layout.width;
        self.is_near_top = !self.has_header();
        Ok(Some(layout.first_record))
    }

    fn is_plausible_start(&mut self, block: Block) -> bool {
        if self.dialect.quote.is_none() && self.dialect.escape.is_none() {
            return true;
        }
        self.tokens.scan(block, &self.dialect);
        let mut judged = self.tokens.records.iter().take(RECORDS_JUDGED);
        judged.all(|record| record.count as usize == self.width)
    }

    fn decode(
        &mut self,
        block: Block,
        builders: &mut [ColumnBuilder],
        findings: &mut Findings,
    ) -> Result<usize> {
        let data = block.data;
        let end = self.tokens.scan(block, &self.dialect);
        // Delimiters that are not text themselves can cut a valid block into invalid fields.
        let are_delimiters_text = self.is_valid_text(&self.dialect.separator)
            && self.is_valid_text(&self.dialect.terminator);
        let is_block_valid = are_delimiters_text && self.is_valid_text(&data[block.from..end]);

        if !is_block_valid || !self.are_all_rows(data) {
            self.keep_only_rows(data, is_block_valid, findings);
        }
        let rows = &self.tokens.records;
        self.is_near_top &= rows.is_empty();
        findings
            .rows
            .extend(rows.iter().map(|row| self.tokens.span(*row)));
        if self.may_note_quotes && self.looks_quoted(block) {
            let note = r#"some fields look quoted, and their quotes are loaded as data. To remove them, add PROPERTIES ("enclose" = "\"")"#;
            findings.notes.push(note.into());
            self.may_note_quotes = false;
        }

        for (wanted, builder) in self.spec.wanted.iter().zip(builders) {
            let kind = builder.kind();
            let takes_marks =
                kind.is_text() || kind.is_binary() || self.unquoter.has_marks_in_numbers();
            let column = TextColumn {
                data,
                records: rows,
                ends: &self.tokens.ends,
                position: self.positions[wanted.field],
                separator_length: self.dialect.separator.len(),
                may_have_escapes: self.tokens.may_have_escapes && takes_marks,
                unquoter: &self.unquoter,
                unescaped: RefCell::default(),
            };
            builder.extend(&column, 0..rows.len());
        }
        Ok(end)
    }

    fn overlong_cause(&self) -> &'static str {
        "A quote may be unclosed, or lines may end with something other than the line terminator."
    }
}
