//! Decompresses a whole file. Each reader here fails on a file that is cut short, and on bytes that
//! follow its last stream.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use flate2::bufread::ZlibDecoder;
use lz4_flex::frame::FrameDecoder;

use super::hadoop::{BlockCodec, HadoopBlocks};
use crate::spec::Compression;

pub(super) type Input = Box<dyn Read + Send>;

const LZ4_FRAME_MAGIC: [u8; 4] = [0x04, 0x22, 0x4d, 0x18];
const LZ4_LEGACY_MAGIC: [u8; 4] = [0x02, 0x21, 0x4c, 0x18];
const SNAPPY_FRAME_MAGIC: [u8; 4] = [0xff, 6, 0, 0];

pub(super) fn decompressed(raw: Input, compression: Compression) -> io::Result<Input> {
    Ok(match compression {
        // The member of an archive comes unpacked.
        Compression::None | Compression::Zip => raw,
        Compression::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(buffered(raw))),
        Compression::Deflate => Box::new(ZlibStreams(ZlibDecoder::new(buffered(raw)))),
        Compression::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(buffered(raw))),
        Compression::Zstd => Box::new(zstd::Decoder::new(raw)?),
        Compression::Lz4 => match with_first_bytes(raw)? {
            (LZ4_FRAME_MAGIC | LZ4_LEGACY_MAGIC, raw) => Box::new(Lz4Frames::new(raw)),
            (_, raw) => Box::new(HadoopBlocks::new(buffered(raw), BlockCodec::Lz4)),
        },
        Compression::Snappy => match with_first_bytes(raw)? {
            (SNAPPY_FRAME_MAGIC, raw) => Box::new(snap::read::FrameDecoder::new(buffered(raw))),
            (_, raw) => Box::new(HadoopBlocks::new(buffered(raw), BlockCodec::Snappy)),
        },
    })
}

fn buffered(raw: Input) -> BufReader<Input> {
    BufReader::with_capacity(64 << 10, raw)
}

/// Returns the first bytes of an input, and the whole input again.
fn with_first_bytes(mut raw: Input) -> io::Result<([u8; 4], Input)> {
    let mut first = [0; 4];
    raw.read_exact(&mut first)?;
    Ok((first, Box::new(Cursor::new(first).chain(raw))))
}

/// Reads one zlib stream after another, where flate2 would stop after the first.
struct ZlibStreams(ZlibDecoder<BufReader<Input>>);

impl Read for ZlibStreams {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = self.0.read(buffer)?;
            if count > 0 || buffer.is_empty() || self.0.get_mut().fill_buf()?.is_empty() {
                return Ok(count);
            }
            let rest = std::mem::replace(
                self.0.get_mut(),
                BufReader::with_capacity(0, Box::new(io::empty())),
            );
            self.0 = ZlibDecoder::new(rest);
        }
    }
}

/// Reads every frame of an LZ4 file.
///
/// lz4_flex reports the end of the data at the end of each frame, and also where a frame is cut
/// between blocks. Either would lose rows without a word.
struct Lz4Frames {
    decoder: FrameDecoder<WatchedInput>,
}

impl Lz4Frames {
    fn new(raw: Input) -> Self {
        let watched = WatchedInput {
            input: buffered(raw),
            hit_end: false,
        };
        Self {
            decoder: FrameDecoder::new(watched),
        }
    }
}

impl Read for Lz4Frames {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = self.decoder.read(buffer)?;
            let source = self.decoder.get_mut();
            if source.hit_end {
                return Err(io::Error::new(
                    io::ErrorKind::UnexpectedEof,
                    "an lz4 frame has no end mark",
                ));
            }
            if count > 0 || source.input.fill_buf()?.is_empty() {
                return Ok(count);
            }
        }
    }
}

/// Remembers whether its reader asked for more bytes than there are.
struct WatchedInput {
    input: BufReader<Input>,
    hit_end: bool,
}

impl Read for WatchedInput {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        if count == 0 && !buffer.is_empty() {
            self.hit_end = true;
        }
        Ok(count)
    }
}
