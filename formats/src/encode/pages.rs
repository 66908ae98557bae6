//! Cuts a column chunk into compressed version 1 pages.

use std::io::Write;
use std::ops::Range;

use bytes::Bytes;
use parquet::basic::Encoding;
use tideload_base::{Error, Result};

use super::bits::{hybrid, varint, width_of, zigzag};
use super::bounds::Bounds;
use super::{Chunk, Codec};

const PAGE_BYTES: usize = 512 << 10;
const PAGE_ROWS: usize = 64 << 10;
/// Hadoop's decompressor has a buffer of 256 KiB, which a frame must fit both before and after
/// compression.
pub(super) const LZ4_FRAME_BYTES: usize = 128 << 10;

/// Compresses a page as LZ4 blocks, each behind its length before and after compression.
///
/// The parquet crate reads on past a block only if more bytes follow than the block has. So the blocks are cut from
/// the page's end, and one is made shorter until that holds.
fn hadoop_frames(mut page: &[u8]) -> Vec<u8> {
    let mut frames = Vec::new();
    let mut bytes_after = 0;
    while !page.is_empty() {
        let mut length = page.len().min(LZ4_FRAME_BYTES);
        let mut block = lz4_flex::block::compress(&page[page.len() - length..]);
        while bytes_after > 0 && block.len() >= bytes_after {
            length = length.div_ceil(2);
            block = lz4_flex::block::compress(&page[page.len() - length..]);
        }
        let header = [
            (length as u32).to_be_bytes(),
            (block.len() as u32).to_be_bytes(),
        ];
        let frame = [header.as_flattened(), &block].concat();
        bytes_after += frame.len();
        frames.push(frame);
        page = &page[..page.len() - length];
    }
    frames.reverse();
    frames.concat()
}

/// What a page holds.
#[derive(Clone, Copy)]
enum PageKind {
    Dictionary,
    Data,
}

/// Writes one chunk after another, and reuses its buffers and its compression context. For each
/// chunk, call `start`, record which rows have values, write the values, and call `finish`.
pub(super) struct PageWriter {
    codec: Codec,
    zstd: zstd::bulk::Compressor<'static>,
    /// The current page, before compression.
    page: Vec<u8>,
    compressed: Vec<u8>,
    /// The finished pages of the chunk, with their headers.
    pages: Vec<u8>,
    chunk: Chunk,
    is_optional: bool,
    rows: usize,
    /// For each row up to the last NULL, 1 if it has a value and 0 if not. It is empty if no row is
    /// NULL.
    levels: Vec<u16>,
}

impl PageWriter {
    pub(super) fn new(codec: Codec) -> Result<Self> {
        let level = match codec {
            Codec::Zstd(level) => level,
            _ => 1,
        };
        Ok(Self {
            codec,
            zstd: zstd::bulk::Compressor::new(level).map_err(Error::internal)?,
            page: Vec::new(),
            compressed: Vec::new(),
            pages: Vec::new(),
            chunk: Chunk::default(),
            is_optional: false,
            rows: 0,
            levels: Vec::new(),
        })
    }

    /// Starts a chunk, and forgets any rows recorded so far.
    pub(super) fn start(&mut self, is_optional: bool) {
        self.pages.clear();
        self.levels.clear();
        self.is_optional = is_optional;
        self.rows = 0;
    }

    /// Records that `count` more rows have values.
    #[inline]
    pub(super) fn add_present(&mut self, count: usize) {
        self.rows += count;
    }

    /// Records that the next row is NULL.
    pub(super) fn add_null(&mut self) {
        self.levels.resize(self.rows, 1);
        self.levels.push(0);
        self.rows += 1;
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
        self.emit(PageKind::Dictionary, entries, Encoding::PLAIN)?;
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
        if !self.levels.is_empty() {
            if !self.is_optional {
                return Err(Error::internal("a NULL reached a required column"));
            }
            self.levels.resize(self.rows, 1);
        }
        let page_count = plain_bytes
            .div_ceil(PAGE_BYTES)
            .max(self.rows.div_ceil(PAGE_ROWS));
        let page_rows = self.rows.div_ceil(page_count.max(1)).max(1);
        let mut written = 0;
        for start in (0..self.rows).step_by(page_rows) {
            let rows = page_rows.min(self.rows - start);
            self.page.clear();
            let present = if self.is_optional {
                self.write_levels(start..start + rows)
            } else {
                rows
            };
            encode(written..written + present, &mut self.page);
            written += present;
            self.emit(PageKind::Data, rows, encoding)?;
        }
        self.chunk.nulls = Some((self.rows - written) as u64);
        Ok(())
    }

    /// Starts an empty page with the definition levels of some rows, behind their length. Returns
    /// how many of the rows have a value.
    fn write_levels(&mut self, rows: Range<usize>) -> usize {
        let mut present = rows.len();
        self.page.extend_from_slice(&[0; 4]);
        if self.levels.is_empty() {
            // Every level is 1, which makes a single run.
            varint(&mut self.page, (rows.len() as u64) << 1);
            self.page.push(1);
        } else {
            let levels = &self.levels[rows];
            present = levels.iter().map(|level| usize::from(*level)).sum();
            hybrid(&mut self.page, levels, 1);
        }
        let length = self.page.len() as u32 - 4;
        self.page[..4].copy_from_slice(&length.to_le_bytes());
        present
    }

    fn compress(&mut self) -> std::io::Result<()> {
        let page = &self.page;
        let out = &mut self.compressed;
        out.clear();
        match self.codec {
            Codec::Uncompressed => out.extend_from_slice(page),
            Codec::Snappy => *out = snap::raw::Encoder::new().compress_vec(page)?,
            Codec::Lz4Raw => *out = lz4_flex::block::compress(page),
            Codec::Lz4 => *out = hadoop_frames(page),
            Codec::Gzip(level) => {
                let mut encoder =
                    flate2::write::GzEncoder::new(out, flate2::Compression::new(level));
                encoder.write_all(page)?;
                encoder.finish()?;
            }
            Codec::Zstd(_) => {
                out.reserve(zstd::zstd_safe::compress_bound(page.len()));
                self.zstd.compress_to_buffer(page, out)?;
            }
        }
        Ok(())
    }

    /// Compresses the page, and appends it to the chunk behind its header.
    fn emit(&mut self, kind: PageKind, values: usize, encoding: Encoding) -> Result<()> {
        self.compress().map_err(Error::internal)?;
        let header_start = self.pages.len();
        self.write_header(kind, values, encoding);
        let header_bytes = self.pages.len() - header_start;
        self.chunk.uncompressed_bytes += (header_bytes + self.page.len()) as u64;
        self.chunk.encodings |= 1 << encoding as i32 | 1 << Encoding::RLE as i32;
        self.pages.extend_from_slice(&self.compressed);
        Ok(())
    }

    /// Appends Parquet's `PageHeader`, a struct in Thrift's compact protocol.
    fn write_header(&mut self, kind: PageKind, values: usize, encoding: Encoding) {
        // A field starts with a byte that holds the distance from the last field's id, and a type.
        const DATA_PAGE_HEADER: u8 = 0x2c;
        const DICTIONARY_PAGE_HEADER: u8 = 0x4c;
        const END_OF_STRUCT: u8 = 0;

        let out = &mut self.pages;
        let page_type = match kind {
            PageKind::Data => 0,
            PageKind::Dictionary => 2,
        };
        write_next_i32(out, page_type);
        write_next_i32(out, self.page.len());
        write_next_i32(out, self.compressed.len());
        match kind {
            PageKind::Data => {
                out.push(DATA_PAGE_HEADER);
                write_next_i32(out, values);
                write_next_i32(out, encoding as usize);
                // These are the encodings of the definition levels and the repetition levels.
                write_next_i32(out, Encoding::RLE as usize);
                write_next_i32(out, Encoding::RLE as usize);
            }
            PageKind::Dictionary => {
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
        chunk.values = self.rows as u64;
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
