//! Reads a table's metadata file, with the allowances that the specification makes and the iceberg
//! crate does not.

use iceberg::spec::TableMetadata;
use serde::Deserialize;
use serde_json::{Value as Json, json};
use tideload_base::{Error, Result};
use tideload_stores::Stores;

use super::invalid;

/// The types that the iceberg crate cannot parse.
const UNREAD_TYPES: &[&str] = &["geometry", "geography", "unknown"];

/// Reads the metadata file at `pointer`, which may be compressed with gzip.
pub(super) fn read(pointer: &str, stores: &Stores) -> Result<Json> {
    let bytes = stores.at(pointer)?.read(pointer)?;
    let parsed = if pointer.ends_with(".gz.metadata.json") || pointer.ends_with(".json.gz") {
        serde_json::from_reader(flate2::read::GzDecoder::new(&bytes[..]))
    } else {
        serde_json::from_slice(&bytes)
    };
    parsed.map_err(|error| invalid(error).at(pointer))
}

/// The members of the array that an object has under this key.
pub(super) fn items<'a>(json: &'a mut Json, key: &str) -> impl Iterator<Item = &'a mut Json> {
    json.get_mut(key)
        .and_then(Json::as_array_mut)
        .into_iter()
        .flatten()
}

/// The first type, at any depth of a schema, that the crate cannot parse.
fn unread_type(schema: &Json) -> Option<&str> {
    match schema {
        Json::String(kind) if UNREAD_TYPES.iter().any(|name| kind.starts_with(name)) => Some(kind),
        Json::Array(members) => members.iter().find_map(unread_type),
        Json::Object(attributes) => {
            let nesting_keys = ["fields", "type", "element", "key", "value"];
            nesting_keys
                .iter()
                .find_map(|key| unread_type(attributes.get(*key)?))
        }
        _ => None,
    }
}

/// Parses the JSON of a metadata file. A type that we cannot read is refused by name.
pub(crate) fn parse_metadata(mut json: Json) -> Result<TableMetadata> {
    // The snapshots that a table made before it left version 1 may lack these two fields.
    if json["format-version"] != 1 {
        for snapshot in items(&mut json, "snapshots").filter_map(Json::as_object_mut) {
            snapshot.entry("sequence-number").or_insert(0.into());
            snapshot
                .entry("summary")
                .or_insert(json!({"operation": "overwrite"}));
        }
    }
    TableMetadata::deserialize(&json).map_err(|error| match unread_type(&json["schemas"]) {
        Some(kind) => Error::statement(format_args!("Tideload cannot read the type {kind}")),
        None => invalid(error),
    })
}

/// Returns the same metadata, with another name for each partition field.
pub(super) fn rename_partition_fields(
    metadata: &TableMetadata,
    rename: impl Fn(&str) -> String,
) -> Result<TableMetadata> {
    let mut json = serde_json::to_value(metadata).map_err(invalid)?;
    for spec in items(&mut json, "partition-specs") {
        for field in items(spec, "fields") {
            let name = field["name"].as_str().unwrap_or_default();
            field["name"] = rename(name).into();
        }
    }
    parse_metadata(json)
}
