//! Avro files whose fields are found by their Iceberg ids.
//!
//! The Avro library refuses names that other engines write, such as `event-date`, and drops
//! attributes that they need. So it is shown a plain schema, in which each field is named for its
//! id, and the file keeps the real one.

use std::collections::{BTreeMap, HashMap};
use std::str::FromStr;
use std::sync::{Arc, Mutex};

use apache_avro::types::Value;
use apache_avro::{Codec, Schema, Writer, from_avro_datum, to_avro_datum};
use serde_json::Value as Json;
use tideload_base::Result;

use crate::iceberg::invalid;

const MAGIC: &[u8] = b"Obj\x01";
const SCHEMA_KEY: &str = "avro.schema";
const CODEC_KEY: &str = "avro.codec";
/// The length of the marker that follows the header and each block.
const MARKER_BYTES: usize = 16;
const MAX_KEPT_SCHEMAS: usize = 32;

/// The metadata at the start of an Avro file, by key.
type Header = HashMap<String, Value>;

/// The name that a field has in the plain schema.
pub(super) fn field_name(id: i32) -> String {
    format!("f{id}")
}

/// The id of the field that has this name in the plain schema.
fn field_id(name: &str) -> Option<i32> {
    name.get(1..)?.parse().ok()
}

/// Takes the logical types out of a schema, and renames its fields.
fn make_plain(schema: &mut Json) {
    match schema {
        Json::Array(members) => {
            for member in members {
                make_plain(member);
            }
        }
        Json::Object(attributes) => {
            attributes.remove("logicalType");
            attributes.remove("default");
            attributes.remove("aliases");
            if let Some(id) = attributes.get("field-id").and_then(Json::as_i64) {
                attributes.insert("name".to_owned(), field_name(id as i32).into());
            }
            for attribute in attributes.values_mut() {
                make_plain(attribute);
            }
        }
        _ => {}
    }
}

/// Returns the header, and the rest of the file.
fn split_header(file: &[u8]) -> Result<(Header, &[u8])> {
    let mut rest = file
        .strip_prefix(MAGIC)
        .ok_or_else(|| invalid("it is no Avro file"))?;
    match from_avro_datum(&Schema::map(Schema::Bytes), &mut rest, None).map_err(invalid)? {
        Value::Map(header) => Ok((header, rest)),
        _ => Err(invalid("it has no Avro header")),
    }
}

/// Encodes the start of a file, up to and including its metadata.
fn header_bytes(header: Header) -> Result<Vec<u8>> {
    let encoded =
        to_avro_datum(&Schema::map(Schema::Bytes), Value::Map(header)).map_err(invalid)?;
    Ok([MAGIC, &encoded].concat())
}

/// Returns the plain schema of a block, which is an array of the records that `json` describes.
/// Parsing a schema costs more than reading a small manifest, so the last few are kept.
fn block_schema(json: &[u8]) -> Result<Arc<Schema>> {
    static KEPT: Mutex<BTreeMap<Vec<u8>, Arc<Schema>>> = Mutex::new(BTreeMap::new());
    let mut kept = KEPT.lock().expect("no holder panics");
    if let Some(schema) = kept.get(json) {
        return Ok(schema.clone());
    }
    let mut plain: Json = serde_json::from_slice(json).map_err(invalid)?;
    make_plain(&mut plain);
    let schema = Arc::new(Schema::array(Schema::parse(&plain).map_err(invalid)?));
    if kept.len() == MAX_KEPT_SCHEMAS {
        kept.clear();
    }
    kept.insert(json.to_vec(), schema.clone());
    Ok(schema)
}

/// Takes the next block off the front of `rest`, and returns its records.
fn take_block(rest: &mut &[u8], schema: &Schema, codec: Codec) -> Result<Vec<Value>> {
    let count = from_avro_datum(&Schema::Long, rest, None).map_err(invalid)?;
    let Value::Bytes(mut block) = from_avro_datum(&Schema::Bytes, rest, None).map_err(invalid)?
    else {
        return Err(invalid("it has no Avro block"));
    };
    codec.decompress(&mut block).map_err(invalid)?;
    // Every record takes some bytes, and memory is reserved by the count.
    if !matches!(count, Value::Long(count) if (0..=block.len() as i64).contains(&count)) {
        return Err(invalid("a block has an impossible number of records"));
    }
    // With its count before it and a count of zero after it, a block is an Avro array.
    let mut array = to_avro_datum(&Schema::Long, count).map_err(invalid)?;
    array.append(&mut block);
    array.push(0);
    match from_avro_datum(schema, &mut &array[..], None).map_err(invalid)? {
        Value::Array(records) => Ok(records),
        _ => Err(invalid("it holds no records")),
    }
}

/// Turns each record of a file into a `T`.
pub(super) fn read<T>(file: &[u8], mut decode: impl FnMut(Record) -> Result<T>) -> Result<Vec<T>> {
    let (header, rest) = split_header(file)?;
    let Some(Value::Bytes(schema)) = header.get(SCHEMA_KEY) else {
        return Err(invalid("it has no Avro schema"));
    };
    let schema = block_schema(schema)?;
    let mut codec = Codec::Null;
    if let Some(Value::Bytes(name)) = header.get(CODEC_KEY) {
        let name = String::from_utf8_lossy(name);
        codec = Codec::from_str(&name)
            .map_err(|_| invalid(format_args!("it has the unknown codec {name}")))?;
    }
    let cut_short = || invalid("it is damaged or cut short");
    let (marker, mut rest) = rest.split_at_checked(MARKER_BYTES).ok_or_else(cut_short)?;
    let mut decoded = Vec::new();
    while !rest.is_empty() {
        let records = take_block(&mut rest, &schema, codec)?;
        rest = rest.strip_prefix(marker).ok_or_else(cut_short)?;
        for record in records {
            decoded.push(decode(Record::of(record)?)?);
        }
    }
    Ok(decoded)
}

/// Encodes a whole file. Its header holds `schema` and the pairs of `metadata`.
pub(super) fn write(
    schema: &Json,
    metadata: Vec<(&str, String)>,
    records: impl Iterator<Item = Result<Value>>,
) -> Result<Vec<u8>> {
    let mut plain = schema.clone();
    make_plain(&mut plain);
    let plain = Schema::parse(&plain).map_err(invalid)?;
    let mut writer = Writer::new(&plain, Vec::new());
    for record in records {
        writer.append(record?).map_err(invalid)?;
    }
    let file = writer.into_inner().map_err(invalid)?;
    let (mut header, blocks) = split_header(&file)?;
    header.insert(
        SCHEMA_KEY.to_owned(),
        Value::Bytes(schema.to_string().into_bytes()),
    );
    header.insert(CODEC_KEY.to_owned(), Value::Bytes(b"null".to_vec()));
    for (key, value) in metadata {
        header.insert(key.to_owned(), Value::Bytes(value.into_bytes()));
    }
    Ok([&header_bytes(header)?, blocks].concat())
}

/// Takes a value out of its union. Returns `None` for NULL.
pub(super) fn present(value: Value) -> Option<Value> {
    match value {
        Value::Null => None,
        Value::Union(_, inner) => present(*inner),
        other => Some(other),
    }
}

/// Encodes a value of a field that may be NULL.
pub(super) fn optional(value: Option<impl Into<Value>>) -> Value {
    match value {
        Some(value) => Value::Union(1, Box::new(value.into())),
        None => Value::Union(0, Box::new(Value::Null)),
    }
}

/// Builds a record to be written, from the id and the value of each field.
pub(super) fn record(fields: impl IntoIterator<Item = (i32, Value)>) -> Value {
    let named = fields
        .into_iter()
        .map(|(id, value)| (field_name(id), value));
    Value::Record(named.collect())
}

/// A record that was read. A field that the file lacks is NULL.
pub(super) struct Record(Vec<(String, Value)>);

/// A type that a field is read as.
pub(super) trait FromAvro: Sized {
    /// Converts the value, or returns `None` if it has another type.
    fn from_avro(value: Value) -> Option<Self>;
}

impl Record {
    fn of(value: Value) -> Result<Self> {
        Self::from_avro(value).ok_or_else(|| invalid("it holds no records"))
    }

    /// Takes the value of a field out of the record. Returns `None` if it is NULL or missing.
    fn take(&mut self, id: i32) -> Option<Value> {
        for (name, value) in &mut self.0 {
            if field_id(name) == Some(id) {
                return present(std::mem::replace(value, Value::Null));
            }
        }
        None
    }

    /// Takes a field that may be NULL or missing. A value of another type is an error.
    pub(super) fn optional<T: FromAvro>(&mut self, id: i32) -> Result<Option<T>> {
        let Some(value) = self.take(id) else {
            return Ok(None);
        };
        match T::from_avro(value) {
            Some(converted) => Ok(Some(converted)),
            None => Err(invalid(format_args!("field {id} has the wrong type"))),
        }
    }

    /// Takes a field that must have a value.
    pub(super) fn required<T: FromAvro>(&mut self, id: i32) -> Result<T> {
        self.optional(id)?
            .ok_or_else(|| invalid(format_args!("field {id} is missing")))
    }

    /// Returns the values of all fields, in the order of the file's schema.
    pub(super) fn into_values(self) -> Vec<Value> {
        self.0.into_iter().map(|(_, value)| value).collect()
    }
}

impl FromAvro for Record {
    fn from_avro(value: Value) -> Option<Self> {
        if let Value::Record(fields) = value {
            Some(Self(fields))
        } else {
            None
        }
    }
}

impl FromAvro for i64 {
    fn from_avro(value: Value) -> Option<Self> {
        match value {
            Value::Int(number) => Some(number.into()),
            Value::Long(number) => Some(number),
            _ => None,
        }
    }
}

impl FromAvro for i32 {
    fn from_avro(value: Value) -> Option<Self> {
        i64::from_avro(value)?.try_into().ok()
    }
}

impl FromAvro for u64 {
    fn from_avro(value: Value) -> Option<Self> {
        i64::from_avro(value)?.try_into().ok()
    }
}

impl FromAvro for bool {
    fn from_avro(value: Value) -> Option<Self> {
        if let Value::Boolean(flag) = value {
            Some(flag)
        } else {
            None
        }
    }
}

impl FromAvro for String {
    fn from_avro(value: Value) -> Option<Self> {
        if let Value::String(text) = value {
            Some(text)
        } else {
            None
        }
    }
}

impl FromAvro for Vec<u8> {
    fn from_avro(value: Value) -> Option<Self> {
        if let Value::Bytes(bytes) | Value::Fixed(_, bytes) = value {
            Some(bytes)
        } else {
            None
        }
    }
}

/// An Avro array.
pub(super) struct List<T>(pub Vec<T>);

impl<T: FromAvro> FromAvro for List<T> {
    fn from_avro(value: Value) -> Option<Self> {
        let Value::Array(items) = value else {
            return None;
        };
        let mut list = Vec::new();
        for item in items {
            list.push(T::from_avro(present(item)?)?);
        }
        Some(Self(list))
    }
}

/// A map from field ids, which Avro holds as an array of pairs.
pub(super) struct Pairs<T>(pub Vec<(i32, T)>);

impl<T: FromAvro> FromAvro for Pairs<T> {
    fn from_avro(value: Value) -> Option<Self> {
        let mut pairs = Vec::new();
        for pair in List::<Record>::from_avro(value)?.0 {
            let [key, value] = pair.into_values().try_into().ok()?;
            pairs.push((i32::from_avro(key)?, T::from_avro(present(value)?)?));
        }
        Some(Self(pairs))
    }
}

/// The schema of a field that is never NULL.
pub(super) fn required_field(id: i32, name: &str, kind: impl Into<Json>) -> Json {
    serde_json::json!({"name": name, "type": kind.into(), "field-id": id})
}

/// The schema of a field that may be NULL.
pub(super) fn optional_field(id: i32, name: &str, kind: impl Into<Json>) -> Json {
    serde_json::json!({"name": name, "type": ["null", kind.into()], "default": null, "field-id": id})
}

/// The schema of a record with these fields.
pub(super) fn record_type(name: &str, fields: Vec<Json>) -> Json {
    serde_json::json!({"type": "record", "name": name, "fields": fields})
}

/// The schema of an array, whose elements have a field id of their own.
pub(super) fn list_type(element_id: i32, element: impl Into<Json>) -> Json {
    serde_json::json!({"type": "array", "items": element.into(), "element-id": element_id})
}

/// Escapes the characters that SQL allows in a name and Avro does not, as Iceberg's Java library
/// does.
pub(crate) fn avro_name(name: &str) -> String {
    let mut escaped = String::new();
    for (offset, letter) in name.char_indices() {
        if offset == 0 && letter.is_ascii_digit() {
            escaped.push('_');
            escaped.push(letter);
        } else if letter.is_ascii_alphanumeric() || letter == '_' {
            escaped.push(letter);
        } else {
            escaped.push_str(&format!("_x{:X}", u32::from(letter)));
        }
    }
    escaped
}
