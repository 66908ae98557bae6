//! Turns blocks of JSON into rows, by finding where the value of each field lies.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use serde::de::{Deserializer as _, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;
use tideload_base::Result;

use super::cells::{JsonColumn, ValueSpan};
use super::document::{explain_invalid, rows_of};
use super::flat;
use super::frame::Framer;
use crate::convert::ColumnBuilder;
use crate::decoded::BrokenRecord;
use crate::excerpt::abridge;
use crate::explain;
use crate::json_object::Key;
use crate::records::{Block, Findings, Syntax, limit_of, offset_after_lines};
use crate::spec::{JsonOptions, ReadSpec};

/// A split tells the user of at most this many keys that match no field.
const MAX_UNKNOWN_KEYS: usize = 10;

/// The parser of one split of JSON.
pub(super) struct JsonSyntax {
    spec: Arc<ReadSpec>,
    options: JsonOptions,
    framer: Framer,
    /// The index of each field, by its name in lower case.
    fields: HashMap<String, usize>,
    /// The keys of the last object. The next one usually has the same.
    last_keys: Vec<SeenKey>,
    /// Whether `last_keys` are those of a good row, and need no escapes.
    are_keys_usual: bool,
    /// Where each field's value lies, for one row of the block after another.
    spans: Vec<ValueSpan>,
    unknown_keys: Vec<String>,
}

/// A key of an object, and the field that it feeds.
struct SeenKey {
    name: String,
    field: Option<usize>,
}

impl JsonSyntax {
    /// Makes a parser that looks for the fields of `spec`.
    pub(super) fn new(spec: Arc<ReadSpec>, options: &JsonOptions) -> Self {
        let mut fields = HashMap::default();
        for (index, field) in spec.fields.iter().enumerate() {
            fields.insert(field.name.to_lowercase(), index);
        }
        Self {
            spec,
            options: options.clone(),
            framer: Framer::new(options),
            fields,
            last_keys: Vec::new(),
            are_keys_usual: false,
            spans: Vec::new(),
            unknown_keys: Vec::new(),
        }
    }

    /// Adds the rows of the document at `span`, or returns the reason why it has none.
    #[inline]
    fn add_document(
        &mut self,
        data: &[u8],
        span: Range<usize>,
        findings: &mut Findings,
    ) -> Result<Option<String>> {
        let is_transcoded = self.spec.encoding.is_some();
        let Ok(document) = simdutf8::basic::from_utf8(&data[span]) else {
            return Ok(Some(explain::not_utf8(is_transcoded)));
        };
        // A transcoder marks what it cannot read with U+FFFD.
        if is_transcoded && document.contains('\u{fffd}') {
            return Ok(Some(explain::not_utf8(is_transcoded)));
        }
        if self.options.root.is_none() {
            // This is the usual case, and it needs no list of rows.
            self.add_row(data, document, findings);
            return Ok(None);
        }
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

    /// Adds the row's spans, or says why it is not a row.
    fn add_row(&mut self, data: &[u8], row: &str, findings: &mut Findings) {
        let first = self.spans.len();
        self.spans
            .resize(first + self.spec.fields.len(), ValueSpan::MISSING);
        let ValueSpan { start, end } = ValueSpan::of(row, data);
        if self.are_keys_usual && self.find_usual_values(row, start, first) {
            findings.rows.push(start..end);
            return;
        }
        match self.find_values(data, row, first) {
            Ok(()) => {
                self.are_keys_usual = self.last_keys.iter().all(|key| flat::is_plain(&key.name));
                findings.rows.push(start..end);
            }
            Err(reason) => {
                self.are_keys_usual = false;
                self.spans.truncate(first);
                findings.broken.push(BrokenRecord {
                    span: start..end,
                    reason,
                });
            }
        }
    }

    /// Fills the spans from `first` on with the quick reader, and returns whether that could read
    /// the row. If not, the spans stay missing.
    #[inline(always)]
    fn find_usual_values(&mut self, row: &str, row_start: u32, first: usize) -> bool {
        let keys = &self.last_keys;
        let spans = &mut self.spans[first..];
        let names = keys.iter().map(|key| key.name.as_bytes());
        let outcome = flat::read(row.as_bytes(), names, |place, value| {
            if let Some(field) = keys[place].field {
                spans[field] = ValueSpan {
                    start: row_start + value.start as u32,
                    end: row_start + value.end as u32,
                };
            }
        });
        if outcome.is_none() {
            spans.fill(ValueSpan::MISSING);
        }
        outcome.is_some()
    }

    /// Fills the spans from `first` on with the full parser. An error is the reason why the row is
    /// a broken record.
    fn find_values(&mut self, data: &[u8], row: &str, first: usize) -> Result<(), String> {
        if self.options.paths.is_empty() {
            self.find_values_by_key(data, row, first)?;
        }
        let spans = &mut self.spans[first..];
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

    fn find_values_by_key(&mut self, data: &[u8], row: &str, first: usize) -> Result<(), String> {
        if row.starts_with('[') {
            let reason = r#"the record is an array. To load its elements, add PROPERTIES ("strip_outer_array" = "true")"#;
            return Err(reason.into());
        }
        if !row.starts_with('{') {
            return Err("the record is not a JSON object".into());
        }
        let mut parser = serde_json::Deserializer::from_str(row);
        let visitor = RowVisitor {
            syntax: self,
            data,
            first,
        };
        let repeated = parser.deserialize_map(visitor).map_err(explain_invalid)?;
        parser.end().map_err(explain_invalid)?;
        if let Some(field) = repeated {
            let name = &self.spec.fields[field].name;
            return Err(format!("the object has the key {name} twice"));
        }
        Ok(())
    }

    /// Returns the field that the object's key number `place` feeds.
    #[inline]
    fn field_of(&mut self, place: usize, key: &str) -> Option<usize> {
        if let Some(last) = self.last_keys.get(place)
            && last.name == key
        {
            return last.field;
        }
        let field = self.fields.get(&key.trim().to_lowercase()).copied();
        if field.is_none()
            && self.unknown_keys.len() < MAX_UNKNOWN_KEYS
            && self.unknown_keys.iter().all(|known| known != key)
        {
            self.unknown_keys.push(key.to_owned());
        }
        self.last_keys.truncate(place);
        self.last_keys.push(SeenKey {
            name: key.to_owned(),
            field,
        });
        field
    }
}

/// Walks the entries of one object, and records where their values lie.
struct RowVisitor<'a> {
    syntax: &'a mut JsonSyntax,
    data: &'a [u8],
    /// The index of the row's first span.
    first: usize,
}

impl<'de> Visitor<'de> for RowVisitor<'_> {
    /// The result is a field that two keys feed, if there is one.
    type Value = Option<usize>;

    fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Option<usize>, A::Error> {
        let mut place = 0;
        let mut repeated = None;
        while let Some(Key(key)) = object.next_key()? {
            if let Some(field) = self.syntax.field_of(place, &key) {
                let value: &RawValue = object.next_value()?;
                let span = &mut self.syntax.spans[self.first + field];
                if *span != ValueSpan::MISSING {
                    repeated = Some(field);
                }
                *span = ValueSpan::of(value.get(), self.data);
            } else {
                object.next_value::<IgnoredAny>()?;
            }
            place += 1;
        }
        self.syntax.last_keys.truncate(place);
        Ok(repeated)
    }
}

impl Syntax for JsonSyntax {
    fn terminator(&self) -> &[u8] {
        b"\n"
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
        let keys_noted = self.unknown_keys.len();
        self.spans.clear();
        for span in framed.documents {
            if let Some(reason) = self.add_document(data, span.clone(), findings)? {
                findings.broken.push(BrokenRecord {
                    span: span.start as u32..span.end as u32,
                    reason,
                });
            }
        }
        // With a field list no field is optional, and leaving keys out is what the user asked for.
        if self.spec.fields.iter().any(|field| field.optional) {
            for key in &self.unknown_keys[keys_noted..] {
                findings.notes.push(format!(
                    "the key {:?} matches no column, and is not loaded",
                    abridge(key.as_bytes())
                ));
            }
        }
        let may_have_escapes = memchr::memchr(b'\\', &data[block.from..framed.end]).is_some();
        for (wanted, builder) in self.spec.wanted.iter().zip(builders) {
            builder.extend(&JsonColumn {
                data,
                spans: &self.spans,
                field: wanted.field,
                width: self.spec.fields.len(),
                default: self.spec.fields[wanted.field].default.as_deref(),
                may_have_escapes,
            });
        }
        Ok(framed.end)
    }

    fn overlong_cause(&self) -> &'static str {
        r#"If the file is one large array, add "strip_outer_array" = "true", without json_root."#
    }
}
