//! Turns blocks of JSON into rows, by finding where the value of each field lies.

use std::ops::Range;
use std::sync::Arc;

use tideload_base::Result;

use super::cells::{JsonColumn, ValueSpan};
use super::document::{explain_invalid, rows_of};
use super::frame::{Framer, check_depth};
use super::keys::{Keys, Matching};
use super::scan::Row;
use super::tree::{Node, Object};
use crate::convert::ColumnBuilder;
use crate::decoded::BrokenRecord;
use crate::excerpt::abridge;
use crate::explain;
use crate::json_object::entries;
use crate::records::{Block, Findings, Syntax, limit_of, offset_after_lines};
use crate::spec::{JsonOptions, ReadSpec};

/// The parser of one split of JSON.
pub(super) struct JsonSyntax {
    spec: Arc<ReadSpec>,
    options: JsonOptions,
    framer: Framer,
    /// The rows of the block, with one child for each field.
    rows: Object,
    /// Where the full parser has found each field's value in the current row.
    found: Vec<ValueSpan>,
}

impl JsonSyntax {
    /// Makes a parser that looks for the fields of `spec`.
    pub(super) fn new(spec: Arc<ReadSpec>, options: &JsonOptions) -> Self {
        let mut kinds = vec![None; spec.fields.len()];
        for wanted in &spec.wanted {
            kinds[wanted.field] = kinds[wanted.field].or(wanted.kind.as_ref());
        }
        let children = kinds.into_iter().map(|kind| Node::new(kind, 0)).collect();
        let names = spec.fields.iter().map(|field| field.name.as_str());
        Self {
            rows: Object::new(Keys::new(names, Matching::Fields), children),
            found: vec![ValueSpan::MISSING; spec.fields.len()],
            spec,
            options: options.clone(),
            framer: Framer::new(options),
        }
    }

    /// Returns some bytes as text, unless they are not valid in the file's encoding.
    fn text_of<'a>(&self, bytes: &'a [u8]) -> Option<&'a str> {
        let text = simdutf8::basic::from_utf8(bytes).ok()?;
        // A transcoder marks what it cannot read with U+FFFD.
        (self.spec.encoding.is_none() || !text.contains('\u{fffd}')).then_some(text)
    }

    /// Adds a row with the quick reader, and returns whether that could read it.
    fn add_usual_row(&mut self, data: &[u8], span: Range<usize>, findings: &mut Findings) -> bool {
        if !self.options.paths.is_empty() || data[span.start] != b'{' {
            return false;
        }
        let count = self.rows.count();
        let read = self.rows.read(
            &Row {
                data,
                end: span.end,
            },
            span.start,
        );
        if read.is_some_and(|object| object.end == span.end && object.has_names) {
            findings.rows.push(span.start as u32..span.end as u32);
            return true;
        }
        self.rows.truncate(count);
        false
    }

    /// Adds the rows of the document at `span`, or returns the reason why it has none.
    fn add_document(
        &mut self,
        data: &[u8],
        span: Range<usize>,
        findings: &mut Findings,
    ) -> Result<Option<String>> {
        check_depth(&data[span.clone()])?;
        let Some(document) = self.text_of(&data[span]) else {
            return Ok(Some(explain::not_utf8(self.spec.encoding.is_some())));
        };
        let rows = match rows_of(document, &self.options) {
            Ok(rows) => rows,
            Err(reason) => return Ok(Some(reason)),
        };
        limit_of(&self.spec).check_fits(rows.len(), "the rows of one JSON document")?;
        for row in rows {
            self.add_row(data, row, findings);
        }
        Ok(None)
    }

    /// Adds a row, or says why it is not one.
    fn add_row(&mut self, data: &[u8], row: &str, findings: &mut Findings) {
        let ValueSpan { start, end } = ValueSpan::of(row, data);
        if self.add_usual_row(data, start as usize..end as usize, findings) {
            return;
        }
        match self.find_values(data, row) {
            Ok(()) => {
                self.rows.push_found(&self.found);
                findings.rows.push(start..end);
            }
            Err(reason) => findings.broken.push(BrokenRecord {
                span: start..end,
                reason,
            }),
        }
    }

    /// Fills `found` with the full parser. An error is the reason why the row is a broken record.
    fn find_values(&mut self, data: &[u8], row: &str) -> Result<(), String> {
        self.found.fill(ValueSpan::MISSING);
        if self.options.paths.is_empty() {
            self.find_values_by_key(data, row)?;
        }
        let spans = &mut self.found;
        for (path, span) in self.options.paths.iter().zip(spans.iter_mut()) {
            if let Some(value) = path.find(row).map_err(explain_invalid)? {
                *span = ValueSpan::of(value, data);
            }
        }
        if !spans.is_empty() && spans.iter().all(|span| *span == ValueSpan::MISSING) {
            let reason = "the object has none of the expected keys. Check the field list, json_root and jsonpaths";
            return Err(reason.into());
        }
        Ok(())
    }

    fn find_values_by_key(&mut self, data: &[u8], row: &str) -> Result<(), String> {
        if row.starts_with('[') {
            let reason = r#"the record is an array. To load its elements, add PROPERTIES ("strip_outer_array" = "true")"#;
            return Err(reason.into());
        }
        if !row.starts_with('{') {
            return Err("the record is not a JSON object".into());
        }
        for (key, value) in entries(row).map_err(explain_invalid)? {
            let Some(field) = self.rows.keys.name_of(&key) else {
                continue;
            };
            if self.found[field] != ValueSpan::MISSING {
                let name = &self.spec.fields[field].name;
                return Err(format!("the object has the key {name} twice"));
            }
            self.found[field] = ValueSpan::of(value, data);
        }
        Ok(())
    }
}

impl Syntax for JsonSyntax {
    fn terminator(&self) -> &[u8] {
        b"\n"
    }

    fn can_split(&self) -> bool {
        self.options.by_line
    }

    fn fork(&self) -> Box<dyn Syntax> {
        Box::new(Self::new(self.spec.clone(), &self.options))
    }

    fn offset_after(&self, block: Block, rows: usize) -> Option<usize> {
        if self.options.by_line && self.options.root.is_none() {
            return offset_after_lines(block, b"\n", rows);
        }
        // Each row opens with a bracket, and so may much else.
        let mut brackets = memchr::memchr2_iter(b'{', b'[', &block.data[block.from..]);
        Some(block.from + brackets.nth(rows)?)
    }

    fn decode(
        &mut self,
        block: Block,
        builders: &mut [ColumnBuilder],
        findings: &mut Findings,
    ) -> Result<usize> {
        let data = block.data;
        let framed = self.framer.frame(block)?;
        let keys_noted = self.rows.keys.unknown.len();
        let text = &data[block.from..framed.end];
        // In the usual case, each document needs no check but that of the quick reader.
        let is_usual = self.options.root.is_none() && self.text_of(text).is_some();
        self.rows.truncate(0);
        for span in framed.documents {
            if is_usual && self.add_usual_row(data, span.clone(), findings) {
                continue;
            }
            if let Some(reason) = self.add_document(data, span.clone(), findings)? {
                findings.broken.push(BrokenRecord {
                    span: span.start as u32..span.end as u32,
                    reason,
                });
            }
        }
        if let Some(new_fields) = &self.spec.new_fields {
            new_fields.check(self.rows.keys.unknown[keys_noted..].iter())?;
        }
        // With a field list no field is optional, and leaving keys out is what the user asked for.
        if self.spec.fields.iter().any(|field| field.optional) {
            for key in &self.rows.keys.unknown[keys_noted..] {
                findings.notes.push(format!(
                    "the key {:?} matches no column, and is not loaded",
                    abridge(key.as_bytes())
                ));
            }
        }
        let mut column = JsonColumn::of_block(data, memchr::memchr(b'\\', text).is_some());
        for (wanted, builder) in self.spec.wanted.iter().zip(builders) {
            column.default = self.spec.fields[wanted.field].default.as_deref();
            self.rows.children[wanted.field].feed(column, 0..self.rows.count(), builder);
        }
        Ok(framed.end)
    }

    fn overlong_cause(&self) -> &'static str {
        r#"If the file is one large array, add "strip_outer_array" = "true", without json_root."#
    }
}
