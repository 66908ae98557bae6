//! Reads the blocks in which Hadoop, Hive and Spark write LZ4 and Snappy text.
//!
//! A block is its length when decompressed, and then chunks until that is reached. A chunk is its
//! own length and its bytes. Lengths are 32 bits, with the highest byte first.

use std::io::{self, BufRead, Cursor, Read};

/// Hadoop's chunks hold 256 KiB unless it is set up otherwise.
const MAX_CHUNK_BYTES: usize = 16 << 20;

#[derive(Clone, Copy)]
pub(super) enum BlockCodec {
    Lz4,
    Snappy,
}

pub(super) struct HadoopBlocks<R> {
    input: R,
    codec: BlockCodec,
    /// How many bytes the block's other chunks hold.
    rest_of_block: usize,
    compressed: Vec<u8>,
    chunk: Cursor<Vec<u8>>,
}

impl<R: BufRead> HadoopBlocks<R> {
    pub(super) fn new(input: R, codec: BlockCodec) -> Self {
        Self {
            input,
            codec,
            rest_of_block: 0,
            compressed: Vec::new(),
            chunk: Cursor::default(),
        }
    }

    fn read_length(&mut self) -> io::Result<usize> {
        let mut bytes = [0; 4];
        self.input.read_exact(&mut bytes)?;
        Ok(u32::from_be_bytes(bytes) as usize)
    }

    fn read_chunk(&mut self) -> io::Result<()> {
        let length = self.read_length()?;
        if length > MAX_CHUNK_BYTES {
            return Err(io::Error::other(format!(
                "a chunk of {length} bytes is over the limit of {} MiB",
                MAX_CHUNK_BYTES >> 20
            )));
        }
        self.compressed.resize(length, 0);
        self.input.read_exact(&mut self.compressed)?;
        let chunk = self.chunk.get_mut();
        // LZ4 shrinks nothing by more than this, and Snappy by less.
        chunk.resize(self.rest_of_block.min(MAX_CHUNK_BYTES).min(length * 255), 0);
        let plain_length = match self.codec {
            BlockCodec::Lz4 => lz4_flex::block::decompress_into(&self.compressed, chunk)
                .map_err(io::Error::other)?,
            BlockCodec::Snappy => snap::raw::Decoder::new().decompress(&self.compressed, chunk)?,
        };
        chunk.truncate(plain_length);
        self.rest_of_block -= plain_length;
        self.chunk.set_position(0);
        Ok(())
    }

    fn read_plain(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.fill_buf()?.is_empty() {
            if self.rest_of_block > 0 {
                self.read_chunk()?;
            } else if self.input.fill_buf()?.is_empty() {
                break;
            } else {
                self.rest_of_block = self.read_length()?;
            }
        }
        self.chunk.read(buffer)
    }
}

impl<R: BufRead> Read for HadoopBlocks<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.read_plain(buffer).map_err(|error| {
            if tideload_base::Error::find_in(&error).is_some() {
                return error;
            }
            let codec = match self.codec {
                BlockCodec::Lz4 => "LZ4",
                BlockCodec::Snappy => "Snappy",
            };
            io::Error::other(format!(
                "it is neither {codec} frames nor Hadoop's blocks of {codec}: {error}"
            ))
        })
    }
}
