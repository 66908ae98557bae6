//! Cuts a column chunk into compressed version 1 pages.

use std::io::Write;
use std::ops::Range;

use bytes::Bytes;
use parquet::basic::Encoding;
use tideload_base::{Error, Result};

use super::bits::{hybrid, width_of, zigzag};
use super::{Chunk, Codec};

const PAGE_BYTES: usize = 512 << 10;
const PAGE_ROWS: usize = 64 << 10;
/// Hadoop's decompressor has a buffer of 256 KiB, which a frame must fit both before and after compression.
pub(super) const LZ4_FRAME_BYTES: usize = 128 << 10;

/// Its buffers and its compression context serve chunk after chunk.
pub(super) struct PageWriter {
    codec: Codec,
    zstd: zstd::bulk::Compressor<'static>,
    page: Vec<u8>,
    compressed: Vec<u8>,
    pages: Vec<u8>,
    chunk: Chunk,
    is_optional: bool,
    rows: usize,
    /// For each row, 1 if it has a value. Empty when all do.
    levels: Vec<u16>,
}

impl PageWriter {
    pub(super) fn new(codec: Codec) -> Result<Self> {
        let level = if let Codec::Zstd(level) = codec {
            level
        } else {
            1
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

    pub(super) fn start(&mut self, is_optional: bool) {
        self.pages.clear();
        self.levels.clear();
        (self.is_optional, self.rows) = (is_optional, 0);
    }

    /// Records that `count` more rows have values.
    #[inline]
    pub(super) fn add_present(&mut self, count: usize) {
        self.rows += count;
    }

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
        self.emit(true, entries, Encoding::PLAIN)?;
        self.chunk.dictionary_bytes = self.pages.len() as u64;
        let width = width_of(entries.saturating_sub(1) as u64).max(1);
        self.write_values(Encoding::RLE_DICTIONARY, 0, |values, page| {
            page.push(width as u8);
            hybrid(page, &codes[values], width);
        })
    }

    /// Writes the data pages. `encode` gets a range of the values that are not NULL, which take `plain_bytes` in all.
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
            let mut present = rows;
            self.page.clear();
            if self.is_optional {
                self.page.extend_from_slice(&[0; 4]);
                if let Some(levels) = self.levels.get(start..start + rows) {
                    present = levels.iter().map(|level| usize::from(*level)).sum();
                    hybrid(&mut self.page, levels, 1);
                } else {
                    super::bits::varint(&mut self.page, (rows as u64) << 1);
                    self.page.push(1);
                }
                let length = self.page.len() as u32 - 4;
                self.page[..4].copy_from_slice(&length.to_le_bytes());
            }
            encode(written..written + present, &mut self.page);
            written += present;
            self.emit(false, rows, encoding)?;
        }
        self.chunk.nulls = Some((self.rows - written) as u64);
        Ok(())
    }

    fn compress(&mut self) -> std::io::Result<()> {
        let (page, out) = (&self.page, &mut self.compressed);
        out.clear();
        match self.codec {
            Codec::Uncompressed => out.extend_from_slice(page),
            Codec::Snappy => *out = snap::raw::Encoder::new().compress_vec(page)?,
            Codec::Lz4Raw => *out = lz4_flex::block::compress(page),
            Codec::Lz4 => {
                for frame in page.chunks(LZ4_FRAME_BYTES) {
                    let block = lz4_flex::block::compress(frame);
                    out.extend((frame.len() as u32).to_be_bytes());
                    out.extend((block.len() as u32).to_be_bytes());
                    out.extend(block);
                }
            }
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

    /// Compresses the page and appends it behind its header, a struct in Thrift's compact protocol.
    fn emit(&mut self, is_dictionary: bool, values: usize, encoding: Encoding) -> Result<()> {
        const NEXT_I32: u8 = 0x15;
        self.compress().map_err(Error::internal)?;
        let header_start = self.pages.len();
        let write_fields = |out: &mut Vec<u8>, fields: &[usize]| {
            for field in fields {
                out.push(NEXT_I32);
                zigzag(out, *field as i64);
            }
        };
        let (page_type, struct_field, fields) = if is_dictionary {
            (2, 0x4c, 2)
        } else {
            (0, 0x2c, 4)
        };
        write_fields(
            &mut self.pages,
            &[page_type, self.page.len(), self.compressed.len()],
        );
        self.pages.push(struct_field);
        write_fields(
            &mut self.pages,
            &[
                values,
                encoding as usize,
                Encoding::RLE as usize,
                Encoding::RLE as usize,
            ][..fields],
        );
        self.pages.extend_from_slice(&[0, 0]);
        self.chunk.uncompressed_bytes += (self.pages.len() - header_start + self.page.len()) as u64;
        self.chunk.encodings |= 1 << encoding as i32 | 1 << Encoding::RLE as i32;
        self.pages.extend_from_slice(&self.compressed);
        Ok(())
    }

    /// `bounds` are the least and the greatest value, plain-encoded.
    pub(super) fn finish(&mut self, bounds: Option<(Vec<u8>, Vec<u8>)>) -> Chunk {
        let (lower, upper) = bounds.unzip();
        let pages = Bytes::copy_from_slice(&self.pages);
        Chunk {
            pages,
            values: self.rows as u64,
            lower,
            upper,
            are_bounds_exact: true,
            ..std::mem::take(&mut self.chunk)
        }
    }
}
