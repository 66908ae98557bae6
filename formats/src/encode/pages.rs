//! Cuts a column chunk into compressed version 1 pages.

use std::ops::Range;

use bytes::Bytes;
use parquet::basic::{Encoding, Type as Physical};
use tideload_base::{Error, Result};

use super::bits::{hybrid, varint, width_of, zigzag};
use super::bounds::Bounds;
use super::compress::Compressor;
use super::levels::Levels;
use super::quick_zstd::{Content, Page, Series};
use super::strided::Tail;
use super::{Chunk, Codec};

const PAGE_BYTES: usize = 512 << 10;
const PAGE_PLACES: usize = 64 << 10;

/// Writes one chunk after another, and reuses its buffers and its compression context. For each
/// chunk, call `start`, write the values, and call `finish`.
pub(super) struct PageWriter {
    compressor: Compressor,
    /// The current page, before compression.
    page: Vec<u8>,
    compressed: Vec<u8>,
    /// The finished pages of the chunk, with their headers.
    pages: Vec<u8>,
    chunk: Chunk,
    leaf: usize,
    physical: Physical,
    levels: Levels,
}

impl PageWriter {
    pub(super) fn new(codec: Codec) -> Result<Self> {
        Ok(Self {
            compressor: Compressor::new(codec).map_err(Error::internal)?,
            page: Vec::new(),
            compressed: Vec::new(),
            pages: Vec::new(),
            chunk: Chunk::default(),
            leaf: 0,
            physical: Physical::BYTE_ARRAY,
            levels: Levels::default(),
        })
    }

    /// Starts a chunk of the leaf column with this index and type.
    pub(super) fn start(&mut self, leaf: usize, physical: Physical, levels: Levels) {
        self.pages.clear();
        self.leaf = leaf;
        self.physical = physical;
        self.levels = levels;
    }

    pub(super) fn is_quick_zstd(&self) -> bool {
        matches!(self.compressor, Compressor::QuickZstd(_))
    }

    fn has_words(&self) -> bool {
        matches!(self.physical, Physical::INT64 | Physical::DOUBLE)
    }

    /// Writes the dictionary, then pages of its codes.
    pub(super) fn write_coded(
        &mut self,
        entries: usize,
        plain_entries: impl FnOnce(&mut Vec<u8>),
        codes: &[u16],
    ) -> Result<()> {
        self.page.clear();
        plain_entries(&mut self.page);
        self.emit(Content::Dictionary, Encoding::PLAIN, entries, 0)?;
        self.chunk.dictionary_bytes = self.pages.len() as u64;
        let width = width_of(entries.saturating_sub(1) as u64).max(1);
        self.write_values(Encoding::RLE_DICTIONARY, 0, |values, page| {
            page.push(width as u8);
            hybrid(page, &codes[values], width);
        })
    }

    /// Writes the data pages. For each page, `encode` gets a range of the values that are not NULL.
    /// All of those together take about `plain_bytes`.
    pub(super) fn write_values(
        &mut self,
        encoding: Encoding,
        plain_bytes: usize,
        mut encode: impl FnMut(Range<usize>, &mut Vec<u8>),
    ) -> Result<()> {
        let content = match encoding {
            Encoding::RLE_DICTIONARY => Content::Codes,
            _ => Content::Values,
        };
        let places = self.levels.places;
        let page_count = plain_bytes
            .div_ceil(PAGE_BYTES)
            .max(places.div_ceil(PAGE_PLACES));
        let page_places = places.div_ceil(page_count.max(1));
        let mut written = 0;
        let mut start = 0;
        while start < places {
            let mut end = places.min(start + page_places);
            // Some readers need each page to start with a row.
            while self
                .levels
                .repetition
                .get(end)
                .is_some_and(|level| *level > 0)
            {
                end += 1;
            }
            self.page.clear();
            let values = self.write_levels(start..end);
            let values_start = self.page.len();
            encode(written..written + values, &mut self.page);
            self.emit(content, encoding, end - start, values_start)?;
            written += values;
            start = end;
        }
        self.chunk.nulls = Some((places - written) as u64);
        Ok(())
    }

    /// Appends the levels of some places to the page. Returns how many of the places have a value.
    fn write_levels(&mut self, places: Range<usize>) -> usize {
        let levels = &self.levels;
        append_levels(
            &mut self.page,
            &levels.repetition,
            levels.max_repetition,
            places.clone(),
        );
        append_levels(
            &mut self.page,
            &levels.definition,
            levels.max_definition,
            places.clone(),
        );
        let Some(definition) = levels.definition.get(places.clone()) else {
            return places.len();
        };
        let mut values = 0u32;
        for level in definition {
            values += u32::from(*level == levels.max_definition);
        }
        values as usize
    }

    /// Compresses the page, and appends it to the chunk behind its header.
    fn emit(
        &mut self,
        content: Content,
        encoding: Encoding,
        places: usize,
        values_start: usize,
    ) -> Result<()> {
        let tail = match encoding {
            Encoding::PLAIN if self.has_words() => Tail::Words(values_start),
            Encoding::PLAIN if self.physical == Physical::BYTE_ARRAY => Tail::Texts(values_start),
            _ => Tail::Other,
        };
        let page = Page {
            bytes: &self.page,
            tail,
            series: Series {
                leaf: self.leaf,
                content,
            },
        };
        self.compressor
            .compress(page, &mut self.compressed)
            .map_err(Error::internal)?;
        let header_start = self.pages.len();
        self.write_header(content, places, encoding);
        let header_bytes = self.pages.len() - header_start;
        self.chunk.uncompressed_bytes += (header_bytes + self.page.len()) as u64;
        self.chunk.encodings |= 1 << encoding as i32 | 1 << Encoding::RLE as i32;
        self.pages.extend_from_slice(&self.compressed);
        Ok(())
    }

    /// Appends Parquet's `PageHeader`, a struct in Thrift's compact protocol.
    fn write_header(&mut self, content: Content, values: usize, encoding: Encoding) {
        // A field starts with a byte that holds the distance from the last field's id, and a type.
        const DATA_PAGE_HEADER: u8 = 0x2c;
        const DICTIONARY_PAGE_HEADER: u8 = 0x4c;
        const END_OF_STRUCT: u8 = 0;

        let out = &mut self.pages;
        let page_type = match content {
            Content::Codes | Content::Values => 0,
            Content::Dictionary => 2,
        };
        write_next_i32(out, page_type);
        write_next_i32(out, self.page.len());
        write_next_i32(out, self.compressed.len());
        match content {
            Content::Codes | Content::Values => {
                out.push(DATA_PAGE_HEADER);
                write_next_i32(out, values);
                write_next_i32(out, encoding as usize);
                // These are the encodings of the definition levels and the repetition levels.
                write_next_i32(out, Encoding::RLE as usize);
                write_next_i32(out, Encoding::RLE as usize);
            }
            Content::Dictionary => {
                out.push(DICTIONARY_PAGE_HEADER);
                write_next_i32(out, values);
                write_next_i32(out, encoding as usize);
            }
        }
        out.extend_from_slice(&[END_OF_STRUCT, END_OF_STRUCT]);
    }

    /// Takes the finished chunk. Its `bounds` must be plain-encoded.
    pub(super) fn finish(&mut self, bounds: Option<Bounds<Vec<u8>>>) -> Chunk {
        let mut chunk = std::mem::take(&mut self.chunk);
        chunk.pages = Bytes::copy_from_slice(&self.pages);
        chunk.values = std::mem::take(&mut self.levels).places as u64;
        chunk.are_bounds_exact = true;
        if let Some(bounds) = bounds {
            chunk.lower = Some(bounds.least);
            chunk.upper = Some(bounds.greatest);
        }
        chunk
    }
}

/// Appends a Thrift `i32` field whose id is one more than that of the field before it.
fn write_next_i32(out: &mut Vec<u8>, value: usize) {
    out.push(0x15);
    zigzag(out, value as i64);
}

/// Appends the levels of some places behind their length, unless the greatest level is 0. If
/// `levels` is empty, every place has the greatest.
fn append_levels(page: &mut Vec<u8>, levels: &[u16], greatest: u16, places: Range<usize>) {
    if greatest == 0 {
        return;
    }
    let width = width_of(greatest.into());
    let start = page.len();
    page.extend_from_slice(&[0; 4]);
    if levels.is_empty() {
        varint(page, (places.len() as u64) << 1);
        page.extend_from_slice(&greatest.to_le_bytes()[..width.div_ceil(8)]);
    } else {
        hybrid(page, &levels[places], width);
    }
    let length = (page.len() - start - 4) as u32;
    page[start..start + 4].copy_from_slice(&length.to_le_bytes());
}
