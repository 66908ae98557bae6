//! The Iceberg field ids of an ORC file. They are attributes of the types in its footer, which
//! orc-rust does not show.

use std::io::Read;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields};
use orc_rust::compression::Decompressor;
use orc_rust::proto::{Footer, PostScript, Type};
use orc_rust::reader::ChunkReader;
use orc_rust::reader::metadata::FileMetadata;
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use prost::Message;
use tideload_base::{Error, Result};

use super::chunks::Chunks;

/// Marks each field, at any depth, with its id if it has one.
pub(super) fn with_field_ids(
    columns: &Fields,
    tail: &Chunks,
    metadata: &FileMetadata,
) -> Result<Fields> {
    let types = read_footer(tail, metadata)?.types;
    Ok(mark_all(columns, &types[0], &types))
}

/// orc-rust has read this footer already, so its lengths are sound.
fn read_footer(tail: &Chunks, metadata: &FileMetadata) -> Result<Footer> {
    let read = |start: u64, length: u64| tail.get_bytes(start, length).map_err(Error::reading);
    // The file ends with the footer, the postscript, and one byte for the length of the postscript.
    let last = tail.len() - 1;
    let postscript_length = u64::from(read(last, 1)?[0]);
    let postscript_start = last - postscript_length;
    let postscript = read(postscript_start, postscript_length)?;
    let postscript = PostScript::decode(postscript).map_err(Error::reading)?;

    let footer_length = postscript.footer_length();
    let compressed = read(postscript_start - footer_length, footer_length)?;
    let mut bytes = Vec::new();
    Decompressor::new(compressed, metadata.compression(), Vec::new())
        .read_to_end(&mut bytes)
        .map_err(Error::reading)?;
    Footer::decode(&bytes[..]).map_err(Error::reading)
}

fn mark_all(fields: &Fields, parent: &Type, types: &[Type]) -> Fields {
    let mut marked = Vec::with_capacity(fields.len());
    for (field, index) in fields.iter().zip(&parent.subtypes) {
        marked.push(mark(field, &types[*index as usize], types));
    }
    marked.into()
}

fn mark(field: &Field, own: &Type, types: &[Type]) -> Field {
    let data_type = match field.data_type() {
        DataType::Struct(members) => DataType::Struct(mark_all(members, own, types)),
        DataType::List(element) => {
            let element_type = &types[own.subtypes[0] as usize];
            DataType::List(Arc::new(mark(element, element_type, types)))
        }
        DataType::Map(entries, is_sorted) => {
            let DataType::Struct(pair) = entries.data_type() else {
                unreachable!("a map's entries are a struct")
            };
            let pair = DataType::Struct(mark_all(pair, own, types));
            let entries = Field::clone(entries).with_data_type(pair);
            DataType::Map(Arc::new(entries), *is_sorted)
        }
        other => other.clone(),
    };
    let mut marked = field.clone().with_data_type(data_type);
    let mut attributes = own.attributes.iter();
    if let Some(id) = attributes.find(|attribute| attribute.key() == "iceberg.id") {
        let metadata = marked.metadata_mut();
        metadata.insert(PARQUET_FIELD_ID_META_KEY.into(), id.value().into());
    }
    marked
}
