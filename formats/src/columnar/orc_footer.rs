//! The parts of an ORC file's footers that orc-rust does not show: the writer's calendar and zone,
//! and the attributes of types, such as Iceberg's field ids.

use std::io::Read;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, TimeUnit};
use bytes::Bytes;
use orc_rust::compression::Decompressor;
use orc_rust::proto::{Footer, PostScript, StripeFooter, Type};
use orc_rust::reader::ChunkReader;
use orc_rust::reader::metadata::FileMetadata;
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use prost::Message;
use tideload_base::{Error, Result};

use super::chunks::Chunks;

/// Marks each field, at any depth, with its id if it has one.
pub(super) fn with_field_ids(columns: &Fields, footer: &Footer) -> Fields {
    mark_all(columns, &footer.types[0], &footer.types)
}

/// Returns whether a field is Spark's time without a zone, which it stores as microseconds.
pub(super) fn is_spark_wall_clock(field: &Field) -> bool {
    *field.data_type() == DataType::Timestamp(TimeUnit::Microsecond, None)
}

/// Returns the name of the zone that a stripe was written in.
pub(super) fn writer_zone(
    file: &Chunks,
    metadata: &FileMetadata,
    stripe: usize,
) -> Result<Option<String>> {
    let stripe = &metadata.stripe_metadatas()[stripe];
    let compressed = file
        .get_bytes(stripe.footer_offset(), stripe.footer_length())
        .map_err(Error::reading)?;
    Ok(decode::<StripeFooter>(compressed, metadata)?.writer_timezone)
}

fn decode<M: Message + Default>(compressed: Bytes, metadata: &FileMetadata) -> Result<M> {
    let mut bytes = Vec::new();
    Decompressor::new(compressed, metadata.compression(), Vec::new())
        .read_to_end(&mut bytes)
        .map_err(Error::reading)?;
    M::decode(&bytes[..]).map_err(Error::reading)
}

/// orc-rust has read this footer already, so its lengths are sound.
pub(super) fn read_footer(tail: &Chunks, metadata: &FileMetadata) -> Result<Footer> {
    let read = |start: u64, length: u64| tail.get_bytes(start, length).map_err(Error::reading);
    // The file ends with the footer, the postscript, and one byte for the length of the postscript.
    let last = tail.len() - 1;
    let postscript_length = u64::from(read(last, 1)?[0]);
    let postscript_start = last - postscript_length;
    let postscript = read(postscript_start, postscript_length)?;
    let postscript = PostScript::decode(postscript).map_err(Error::reading)?;

    let footer_length = postscript.footer_length();
    decode(
        read(postscript_start - footer_length, footer_length)?,
        metadata,
    )
}

fn mark_all(fields: &Fields, parent: &Type, types: &[Type]) -> Fields {
    let mut marked = Vec::with_capacity(fields.len());
    for (field, index) in fields.iter().zip(&parent.subtypes) {
        marked.push(mark(field, &types[*index as usize], types));
    }
    marked.into()
}

fn mark(field: &Field, own: &Type, types: &[Type]) -> Field {
    let attribute = |key: &str| {
        Some(
            own.attributes
                .iter()
                .find(|pair| pair.key() == key)?
                .value(),
        )
    };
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
        DataType::Int64 if attribute("spark.sql.catalyst.type") == Some("timestamp_ntz") => {
            DataType::Timestamp(TimeUnit::Microsecond, None)
        }
        other => other.clone(),
    };
    let mut marked = field.clone().with_data_type(data_type);
    if let Some(id) = attribute("iceberg.id") {
        let metadata = marked.metadata_mut();
        metadata.insert(PARQUET_FIELD_ID_META_KEY.into(), id.into());
    }
    marked
}
