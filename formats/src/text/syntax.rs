//! Turns blocks of delimited text into rows, and says why a record is not one.

use std::cell::RefCell;
use std::sync::Arc;

use memchr::memmem;
use tideload_base::{ColumnType, Result};

use super::cells::TextColumn;
use super::field_count::WrongCount;
use super::tokenize::{Record, Tokens};
use super::unquote::Unquoter;
use super::{TextFormat, header, signs};
use crate::convert::{ColumnBuilder, Writer};
use crate::decoded::BrokenRecord;
use crate::explain;
use crate::records::{Block, Findings, Syntax};
use crate::spec::{BlankRows, Dialect, Escapes, Header, ReadSpec};

/// This many records of each block are searched for signs of another dialect.
const RECORDS_SEARCHED: usize = 200;
/// Only so many broken records of a batch can be among those that a load shows.
const RECORDS_EXPLAINED: usize = 1000;
/// A guessed start is plausible if this many records after it have the right number of fields.
const RECORDS_JUDGED: usize = 3;

/// The parser of one split of delimited text.
pub(super) struct TextSyntax {
    spec: Arc<ReadSpec>,
    dialect: Dialect,
    header: Header,
    skip_lines: usize,
    /// There is one for each wanted column.
    unquoters: Vec<Unquoter>,
    /// Where each field of the spec is in a record. A header can change this.
    positions: Vec<usize>,
    /// How many fields a record has. A header can change this too.
    width: usize,
    tokens: Tokens,
    /// Whether no row or header has been seen since the start of the file.
    is_near_top: bool,
    /// Whether the user may yet be told that fields look quoted.
    may_note_quotes: bool,
    /// Whether the user may yet be told of another dialect.
    may_note_dialect: bool,
}

impl TextSyntax {
    /// Makes a parser that takes the fields of `spec` in order, until a header says otherwise.
    pub(super) fn new(spec: Arc<ReadSpec>, format: TextFormat) -> Self {
        let dialect = format.dialect;
        let mut unquoters = Vec::with_capacity(spec.wanted.len());
        for wanted in &spec.wanted {
            let kind = spec.kind_of(wanted).unwrap_or(ColumnType::String);
            unquoters.push(Unquoter::of_column(
                dialect,
                &spec.spelling_of(wanted.field),
                &kind,
            ));
        }
        Self {
            positions: (0..spec.fields.len()).collect(),
            width: spec.fields.len(),
            spec,
            dialect: dialect.clone(),
            header: format.header,
            skip_lines: format.skip_lines,
            unquoters,
            tokens: Tokens::default(),
            is_near_top: false,
            may_note_quotes: dialect.quote.is_none()
                && !dialect.trim_double_quotes
                && !dialect.is_verbatim(),
            may_note_dialect: true,
        }
    }

    fn is_valid_text(&self, text: &[u8]) -> bool {
        if simdutf8::basic::from_utf8(text).is_err() {
            return false;
        }
        // A transcoder marks what it cannot read with U+FFFD.
        self.spec.encoding.is_none() || memmem::find(text, "\u{fffd}".as_bytes()).is_none()
    }

    /// Returns whether the field at this place of a record may hold any bytes. MySQL writes those
    /// of a BLOB as they are.
    fn may_be_bytes(&self, position: usize) -> bool {
        let mut wanted = self.spec.wanted.iter();
        self.dialect.writer == Writer::MySql
            && self.spec.encoding.is_none()
            && wanted.all(|wanted| {
                self.positions[wanted.field] != position
                    || wanted.kind.as_ref().is_some_and(ColumnType::is_binary)
            })
    }

    fn has_width_of_row(&self, record: Record) -> bool {
        let count = record.count as usize;
        count == self.width || (count < self.width && self.dialect.fills_missing_fields)
    }

    /// Says why a record is not a row, if it is not. `earlier` records of its batch are not either.
    fn fault(
        &self,
        data: &[u8],
        record: Record,
        is_block_valid: bool,
        earlier: usize,
    ) -> Option<String> {
        if !is_block_valid {
            let mut fields = self.tokens.fields(data, record, &self.dialect).enumerate();
            if !fields
                .all(|(position, field)| self.is_valid_text(field) || self.may_be_bytes(position))
            {
                return Some(explain::not_utf8(self.spec.encoding.is_some()));
            }
        }
        if self.has_width_of_row(record) {
            return None;
        }
        let count = WrongCount {
            line: self.tokens.line(data, record),
            dialect: &self.dialect,
            found: record.count as usize,
            expected: self.width,
            is_near_top: self.is_near_top,
        };
        Some(if earlier < RECORDS_EXPLAINED {
            count.explain()
        } else {
            count.state()
        })
    }

    /// Returns whether a record is left out although it is not broken.
    fn is_skipped(&self, data: &[u8], record: Record) -> bool {
        if self.is_end_mark(data, record) {
            return true;
        }
        let may_skip = match self.dialect.blank_rows {
            BlankRows::Skipped => true,
            BlankRows::Kept => record.count as usize != self.width,
            BlankRows::Verbatim => false,
        };
        may_skip && self.tokens.is_blank(data, record, &self.dialect)
    }

    /// Returns whether a record is the line with which `pg_dump` ends a table.
    fn is_end_mark(&self, data: &[u8], record: Record) -> bool {
        self.dialect.escapes == Escapes::Postgres && self.tokens.line(data, record) == b"\\."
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
        let mut records = self.tokens.records.iter();
        !self.tokens.ends_inside_quotes
            && (self.width > 1 || !records.any(|record| self.is_end_mark(data, *record)))
    }

    /// Drops the records that are blank, and moves those that are broken to the findings.
    fn keep_only_rows(&mut self, data: &[u8], is_block_valid: bool, findings: &mut Findings) {
        let mut rows = Vec::with_capacity(self.tokens.records.len());
        for (index, &record) in self.tokens.records.iter().enumerate() {
            let span = self.tokens.span(record);
            if self.tokens.ends_inside_quotes && index + 1 == self.tokens.records.len() {
                let reason = "a quote opens a field here and is never closed, so the rest of the file is in it".into();
                findings.broken.push(BrokenRecord { span, reason });
            } else if self.is_skipped(data, record) {
                let is_like_row =
                    record.count as usize == self.width && !self.is_end_mark(data, record);
                findings.blank_rows += u64::from(is_like_row);
            } else if let Some(reason) =
                self.fault(data, record, is_block_valid, findings.broken.len())
            {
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
        for record in self.tokens.records.iter().take(RECORDS_SEARCHED) {
            let mut fields = self.tokens.fields(block.data, *record, &self.dialect);
            if fields.any(|field| matches!(field, [b'"', .., b'"'])) {
                return true;
            }
        }
        false
    }

    /// Returns a warning if the block's first rows seem to be in another dialect.
    fn sign_of_dialect(&self, block: Block) -> Option<String> {
        let searched = &self.tokens.records[..self.tokens.records.len().min(RECORDS_SEARCHED)];
        // Where escapes are dropped, a value changes, so all the rows are searched.
        let last = if self.dialect.escape.is_some() {
            self.tokens.records.last()?
        } else {
            searched.last()?
        };
        let text = &block.data[block.from..self.tokens.span(*last).end as usize];
        memchr::memchr(b'\\', text)?;
        for wanted in &self.spec.wanted {
            if !wanted.kind.as_ref().is_some_and(ColumnType::is_binary)
                || self.spec.spelling_of(wanted.field).binary.is_some()
            {
                continue;
            }
            for record in searched {
                let mut fields = self.tokens.fields(block.data, *record, &self.dialect);
                let field = fields.nth(self.positions[wanted.field]).unwrap_or_default();
                if let Some(warning) = signs::of_bytes(field, &self.dialect) {
                    return Some(warning);
                }
            }
        }
        signs::of_escapes(text, &self.dialect)
    }

    /// Pushes the block's rows into one of the wanted columns.
    fn feed(&self, data: &[u8], index: usize, is_ragged: bool, builder: &mut ColumnBuilder) {
        let rows = &self.tokens.records;
        let field = self.spec.wanted[index].field;
        let unquoter = &self.unquoters[index];
        let kind = builder.kind();
        let takes_marks = kind.is_text()
            || kind.is_binary()
            || builder.is_spelled()
            || unquoter.has_marks_in_numbers();
        let column = TextColumn {
            data,
            records: rows,
            ends: &self.tokens.ends,
            position: self.positions[field],
            separator_length: self.dialect.separator.len(),
            may_have_escapes: self.tokens.may_have_escapes && takes_marks,
            is_ragged,
            unquoter,
            unescaped: RefCell::default(),
        };
        if !is_ragged && column.position != header::ABSENT {
            return builder.extend(&column, 0..rows.len());
        }
        let has_field = |record: &Record| record.count as usize > column.position;
        let mut start = 0;
        for run in rows.chunk_by(|one, next| has_field(one) == has_field(next)) {
            if has_field(&run[0]) {
                builder.extend(&column, start..start + run.len());
            } else {
                for _ in run {
                    builder.push_default(self.spec.fields[field].default.as_deref());
                }
            }
            start += run.len();
        }
    }
}

impl Syntax for TextSyntax {
    fn terminator(&self) -> &[u8] {
        &self.dialect.terminator
    }

    fn is_verbatim(&self) -> bool {
        self.dialect.is_verbatim()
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
        let Some(layout) = header::read_layout(block, format, &self.spec, notes)? else {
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
        judged.all(|record| self.has_width_of_row(*record))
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
        if self.may_note_dialect
            && let Some(warning) = self.sign_of_dialect(block)
        {
            findings.notes.push(warning);
            self.may_note_dialect = false;
        }

        let is_ragged = self.dialect.fills_missing_fields
            && rows.iter().any(|row| row.count as usize != self.width);
        for (index, builder) in builders.iter_mut().enumerate() {
            self.feed(data, index, is_ragged, builder);
        }
        Ok(end)
    }

    fn overlong_cause(&self) -> &'static str {
        "A quote may be unclosed, or lines may end with something other than the line terminator."
    }
}
