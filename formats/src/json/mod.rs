//! JSON. Documents are framed first and parsed one by one, so that a bad one costs one row. Values stay as text
//! until their column parses them: no number passes through a float.

mod flat;
mod frame;
mod infer;
mod path;
mod value;

use std::sync::Arc;

use foldhash::HashMap;
use serde::de::{Deserializer as _, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;
use tideload_base::Result;

use self::frame::Framer;
pub use self::frame::MAX_JSON_DEPTH;
pub(crate) use self::infer::infer_fields;
pub use self::path::JsonPath;
pub(crate) use self::value::{Entries, push_json_value};
use self::value::{JsonColumn, Key, MISSING};
use crate::convert::ColumnBuilder;
use crate::records::{Block, Findings, Syntax};
use crate::{BrokenRecord, JsonOptions, ReadSpec, abridge, explain};

pub(crate) struct JsonSyntax {
    spec: Arc<ReadSpec>,
    options: JsonOptions,
    framer: Framer,
    /// Each field's index by its name in lower case.
    fields: HashMap<String, usize>,
    /// The keys of the last object with their fields. The next one usually has the same.
    last_keys: Vec<(String, Option<usize>)>,
    /// Whether `last_keys` are those of a good row, and need no escapes.
    are_keys_usual: bool,
    /// For each row of the block and each field, where its value is.
    spans: Vec<(u32, u32)>,
    unknown_keys: Vec<String>,
}

/// Where a part of `data` lies in it.
fn span_in(data: &[u8], part: &str) -> (u32, u32) {
    let start = part.as_ptr().addr() - data.as_ptr().addr();
    (start as u32, (start + part.len()) as u32)
}

fn invalid(error: serde_json::Error) -> String {
    let hint = if error.is_eof() {
        r#". If documents span lines, add "read_json_by_line" = "false", or "strip_outer_array" = "true" for an array"#
    } else if error.to_string().starts_with("trailing characters") {
        r#". A line holds one document: for lines that end with a carriage return alone, or for several documents a line, set "read_json_by_line" = "false""#
    } else if error.to_string().starts_with("expected value") {
        ". JSON has no NaN, Infinity, None or bare words: write null, or put them in quotes"
    } else {
        ""
    };
    format!(
        "the record is not valid JSON ({}){hint}",
        error.to_string().replace(" at line 1 column", " at byte")
    )
}

/// The rows of a document: the document itself, or what `json_root` and `strip_outer_array` make of it.
fn rows_of<'a>(document: &'a str, options: &JsonOptions) -> Result<Vec<&'a str>, String> {
    let Some(root) = &options.root else {
        return Ok(vec![document]);
    };
    let found = root
        .find(document)
        .map_err(invalid)?
        .ok_or_else(|| format!("the record has nothing at json_root {root}"))?;
    if !options.strip_outer_array {
        return Ok(vec![found]);
    }
    let elements: Vec<&RawValue> = serde_json::from_str(found)
        .map_err(|_| format!("strip_outer_array is set, but {root} is not an array"))?;
    Ok(elements.into_iter().map(RawValue::get).collect())
}

impl JsonSyntax {
    pub(crate) fn new(spec: Arc<ReadSpec>, options: &JsonOptions) -> Self {
        Self {
            fields: spec
                .fields
                .iter()
                .enumerate()
                .map(|(index, field)| (field.name.to_lowercase(), index))
                .collect(),
            spec,
            options: options.clone(),
            framer: Framer::new(options),
            last_keys: Vec::new(),
            are_keys_usual: false,
            spans: Vec::new(),
            unknown_keys: Vec::new(),
        }
    }

    /// Adds the row's spans, or says why it is not a row.
    fn add_row(&mut self, data: &[u8], row: &str, findings: &mut Findings) {
        let first = self.spans.len();
        self.spans.resize(first + self.spec.fields.len(), MISSING);
        let (start, end) = span_in(data, row);
        if self.are_keys_usual {
            let (keys, spans) = (&self.last_keys, &mut self.spans[first..]);
            let found = |place: usize, from, to| {
                keys[place]
                    .1
                    .iter()
                    .for_each(|field| spans[*field] = (start + from as u32, start + to as u32))
            };
            if flat::read(
                row.as_bytes(),
                keys.iter().map(|(key, _)| key.as_bytes()),
                found,
            )
            .is_some()
            {
                return findings.rows.push(start..end);
            }
            spans.fill(MISSING);
        }
        let outcome = self.find_values(data, row, first);
        self.are_keys_usual =
            outcome.is_ok() && self.last_keys.iter().all(|(key, _)| flat::is_plain(key));
        match outcome {
            Ok(()) => findings.rows.push(start..end),
            Err(reason) => {
                self.spans.truncate(first);
                findings.broken.push(BrokenRecord {
                    span: start..end,
                    reason,
                });
            }
        }
    }

    fn find_values(&mut self, data: &[u8], row: &str, first: usize) -> Result<(), String> {
        if self.options.paths.is_empty() {
            match row.as_bytes()[0] {
                b'{' => {}
                b'[' => return Err(
                    r#"the record is an array. To load its elements, add PROPERTIES ("strip_outer_array" = "true")"#
                        .into(),
                ),
                _ => return Err("the record is not a JSON object".into()),
            }
            let mut parser = serde_json::Deserializer::from_str(row);
            let repeated = parser
                .deserialize_map(RowVisitor {
                    syntax: self,
                    data,
                    first,
                })
                .map_err(invalid)?;
            parser.end().map_err(invalid)?;
            if let Some(field) = repeated {
                return Err(format!(
                    "the object has the key {} twice",
                    self.spec.fields[field].name
                ));
            }
        }
        for (path, span) in self.options.paths.iter().zip(&mut self.spans[first..]) {
            *span = path
                .find(row)
                .map_err(invalid)?
                .map_or(MISSING, |value| span_in(data, value));
        }
        if self.spans[first..].iter().all(|span| *span == MISSING) && !self.spec.fields.is_empty() {
            return Err(
                "the object has none of the expected keys. Check the field list, json_root and jsonpaths".into()
            );
        }
        Ok(())
    }

    /// The field that the object's key number `place` feeds.
    #[inline]
    fn field_of(&mut self, place: usize, key: &str) -> Option<usize> {
        if let Some((_, field)) = self.last_keys.get(place).filter(|(last, _)| last == key) {
            return *field;
        }
        let field = self.fields.get(&key.trim().to_lowercase()).copied();
        if field.is_none()
            && self.unknown_keys.len() < 10
            && self.unknown_keys.iter().all(|known| known != key)
        {
            self.unknown_keys.push(key.to_owned());
        }
        self.last_keys.truncate(place);
        self.last_keys.push((key.to_owned(), field));
        field
    }
}

struct RowVisitor<'a> {
    syntax: &'a mut JsonSyntax,
    data: &'a [u8],
    first: usize,
}

impl<'de> Visitor<'de> for RowVisitor<'_> {
    /// A field that two keys feed.
    type Value = Option<usize>;

    fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Option<usize>, A::Error> {
        let (mut place, mut repeated) = (0, None);
        while let Some(Key(key)) = object.next_key()? {
            match self.syntax.field_of(place, &key) {
                Some(field) => {
                    let span = span_in(self.data, object.next_value::<&RawValue>()?.get());
                    if std::mem::replace(&mut self.syntax.spans[self.first + field], span)
                        != MISSING
                    {
                        repeated = Some(field);
                    }
                }
                None => _ = object.next_value::<IgnoredAny>()?,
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

    fn decode(
        &mut self,
        block: Block,
        builders: &mut [ColumnBuilder],
        findings: &mut Findings,
    ) -> Result<usize> {
        let (documents, end) = self.framer.frame(block)?;
        let (data, keys_noted) = (block.data, self.unknown_keys.len());
        let is_transcoded = self.spec.encoding.is_some();
        self.spans.clear();
        for span in documents {
            let text = simdutf8::basic::from_utf8(&data[span.clone()])
                .ok()
                .filter(|text| !is_transcoded || !text.contains('\u{fffd}'));
            if let (Some(row), None) = (text, &self.options.root) {
                self.add_row(data, row, findings);
                continue;
            }
            match text
                .ok_or_else(|| explain::not_utf8(is_transcoded))
                .and_then(|text| rows_of(text, &self.options))
            {
                Ok(rows) => rows
                    .into_iter()
                    .for_each(|row| self.add_row(data, row, findings)),
                Err(reason) => findings.broken.push(BrokenRecord {
                    span: span.start as u32..span.end as u32,
                    reason,
                }),
            }
        }
        // With a field list, leaving keys out is what the user asked for.
        if self.spec.fields.iter().any(|field| field.optional) {
            let unknown = self.unknown_keys[keys_noted..].iter();
            findings.notes.extend(unknown.map(|key| {
                format!(
                    "the key {:?} matches no column, and is not loaded",
                    abridge(key.as_bytes())
                )
            }));
        }
        let may_have_escapes = memchr::memchr(b'\\', &data[block.from..end]).is_some();
        for (wanted, builder) in self.spec.wanted.iter().zip(builders) {
            let default = self.spec.fields[wanted.field].default.as_deref();
            builder.extend(&JsonColumn {
                data,
                spans: &self.spans,
                field: wanted.field,
                width: self.spec.fields.len(),
                default,
                may_have_escapes,
            });
        }
        Ok(end)
    }

    fn overlong_cause(&self) -> &'static str {
        r#"If the file is one large array, add "strip_outer_array" = "true", without json_root."#
    }
}
