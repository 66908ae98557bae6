//! Tells how much a column chunk of Parquet takes once it is decoded. Its pages can be thousands of
//! times smaller than that.

use std::sync::Arc;

use parquet::basic::{Encoding, Type};
use parquet::column::page::{Page, PageReader};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;
use tideload_base::{Error, Result};

use super::chunks::Chunks;

/// What is known of the decoded size of one column chunk.
pub(super) struct ChunkSize {
    /// A row takes about this many bytes.
    pub row_bytes: u64,
    /// This is the longest entry of its dictionary, or 0 if that makes little difference.
    pub longest_entry: u64,
    /// This is true if only decoding can tell, because values may repeat parts of earlier ones.
    pub is_guess: bool,
}

impl ChunkSize {
    /// Measures a chunk that has so many rows.
    pub(super) fn of(chunk: &ColumnChunkMetaData, rows: u64, file: &Chunks) -> Result<Self> {
        let stored = chunk.uncompressed_size().unsigned_abs();
        let values_per_row = chunk.num_values().unsigned_abs().div_ceil(rows);
        let mut size = Self {
            row_bytes: 0,
            longest_entry: 0,
            is_guess: false,
        };
        let mut value_bytes = 8;
        let mut total = stored;
        match chunk.column_type() {
            Type::FIXED_LEN_BYTE_ARRAY => {
                value_bytes = u64::from(chunk.column_descr().type_length().unsigned_abs()).max(16);
            }
            Type::BYTE_ARRAY => {
                let plain = chunk
                    .unencoded_byte_array_data_bytes()
                    .map(i64::unsigned_abs);
                let has = |encoding| chunk.encodings().any(|used| used == encoding);
                total = total.max(plain.unwrap_or(0));
                size.is_guess = plain.is_none() && has(Encoding::DELTA_BYTE_ARRAY);
                // The long values may all lie together, so their average does not do.
                if plain.is_none_or(|plain| plain / 2 > stored)
                    && (has(Encoding::RLE_DICTIONARY) || has(Encoding::PLAIN_DICTIONARY))
                {
                    size.longest_entry = longest_entry(chunk, rows, file)?;
                }
            }
            _ => {}
        }
        let by_dictionary = values_per_row.saturating_mul(size.longest_entry);
        let slots = values_per_row.saturating_mul(value_bytes);
        size.row_bytes = (total / rows).max(by_dictionary).saturating_add(slots);
        Ok(size)
    }
}

fn longest_entry(chunk: &ColumnChunkMetaData, rows: u64, file: &Chunks) -> Result<u64> {
    let mut pages = SerializedPageReader::new(Arc::new(file.clone()), chunk, rows as usize, None)
        .map_err(Error::reading)?;
    let Some(Page::DictionaryPage { buf, .. }) = pages.get_next_page().map_err(Error::reading)?
    else {
        return Ok(0);
    };
    // Each entry follows its length.
    let mut longest = 0;
    let mut rest = &buf[..];
    while let Some((length, entries)) = rest.split_first_chunk() {
        let length = (u32::from_le_bytes(*length) as usize).min(entries.len());
        longest = longest.max(length);
        rest = &entries[length..];
    }
    Ok(longest as u64)
}
