//! Reads a table's metadata file, with the allowances that the specification makes and the iceberg crate does not.

use iceberg::spec::TableMetadata;
use serde::Deserialize;
use serde_json::{Value as Json, json};
use tideload_base::{Error, Result};
use tideload_stores::Stores;

use super::invalid;

const UNREAD_TYPES: &[&str] = &["geometry", "geography", "unknown"];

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
    let fields = match schema {
        Json::String(kind) => {
            return UNREAD_TYPES
                .iter()
                .any(|name| kind.starts_with(name))
                .then_some(kind);
        }
        Json::Array(members) => return members.iter().find_map(unread_type),
        other => other.as_object()?,
    };
    ["fields", "type", "element", "key", "value"]
        .iter()
        .find_map(|key| unread_type(fields.get(*key)?))
}

pub(crate) fn parse_metadata(mut json: Json) -> Result<TableMetadata> {
    // The snapshots that a table made before it left version 1 may lack these.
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

/// The same metadata, with another name for each partition field.
pub(super) fn rename_partition_fields(
    metadata: &TableMetadata,
    rename: impl Fn(&str) -> String,
) -> Result<TableMetadata> {
    let mut json = serde_json::to_value(metadata).map_err(invalid)?;
    for spec in items(&mut json, "partition-specs") {
        for field in items(spec, "fields") {
            field["name"] = rename(field["name"].as_str().unwrap_or_default()).into();
        }
    }
    parse_metadata(json)
}
