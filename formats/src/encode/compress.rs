//! Compresses pages with a table's codec.

use std::io::{self, Write};

use super::Codec;
use super::quick_zstd::{Page, QuickZstd};

/// Hadoop's decompressor has a buffer of 256 KiB, which a frame must fit both before and after
/// compression.
const LZ4_FRAME_BYTES: usize = 128 << 10;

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

/// Keeps what a codec can reuse from page to page.
pub(super) enum Compressor {
    Uncompressed,
    Snappy(Box<snap::raw::Encoder>),
    Gzip(flate2::Compression),
    Lz4,
    Lz4Raw,
    /// Level 1 asks for speed, so it takes shortcuts.
    QuickZstd(QuickZstd),
    Zstd(zstd::bulk::Compressor<'static>),
}

impl Compressor {
    pub(super) fn new(codec: Codec) -> io::Result<Self> {
        Ok(match codec {
            Codec::Uncompressed => Self::Uncompressed,
            Codec::Snappy => Self::Snappy(Box::new(snap::raw::Encoder::new())),
            Codec::Gzip(level) => Self::Gzip(flate2::Compression::new(level)),
            Codec::Lz4 => Self::Lz4,
            Codec::Lz4Raw => Self::Lz4Raw,
            Codec::Zstd(1) => Self::QuickZstd(QuickZstd::new()?),
            Codec::Zstd(level) => Self::Zstd(zstd::bulk::Compressor::new(level)?),
        })
    }

    /// Replaces the contents of `out` with the compressed page.
    pub(super) fn compress(&mut self, page: Page, out: &mut Vec<u8>) -> io::Result<()> {
        let bytes = page.bytes;
        out.clear();
        match self {
            Self::Uncompressed => out.extend_from_slice(bytes),
            Self::Snappy(encoder) => *out = encoder.compress_vec(bytes)?,
            Self::Lz4Raw => *out = lz4_flex::block::compress(bytes),
            Self::Lz4 => *out = hadoop_frames(bytes),
            Self::Gzip(level) => {
                let mut encoder = flate2::write::GzEncoder::new(out, *level);
                encoder.write_all(bytes)?;
                encoder.finish()?;
            }
            Self::QuickZstd(zstd) => zstd.compress(page, out)?,
            Self::Zstd(zstd) => {
                out.reserve(zstd::zstd_safe::compress_bound(bytes.len()));
                zstd.compress_to_buffer(bytes, out)?;
            }
        }
        Ok(())
    }
}
