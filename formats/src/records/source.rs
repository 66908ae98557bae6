//! The bytes of a source file, decompressed and in UTF-8.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use lz4_flex::frame::FrameDecoder;
use tideload_base::{Error, Result};

use crate::spec::{Compression, ReadSpec};

type Input = Box<dyn Read + Send>;

/// Wraps the raw bytes of a text file in its decompressor and its transcoder.
pub(super) fn plain_text(raw: Input, spec: &ReadSpec) -> Result<Input> {
    let plain: Input = match spec.compression {
        Compression::None => raw,
        Compression::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(buffered(raw))),
        Compression::Deflate => Box::new(flate2::bufread::ZlibDecoder::new(buffered(raw))),
        Compression::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(buffered(raw))),
        Compression::Zstd => Box::new(zstd::Decoder::new(raw).map_err(Error::reading)?),
        Compression::Lz4 => Box::new(Lz4Frames::new(raw)),
    };
    let Some(label) = &spec.encoding else {
        return Ok(plain);
    };
    let transcoder = DecodeReaderBytesBuilder::new()
        .encoding(Some(find_encoding(label)?))
        .bom_override(true)
        .build(plain);
    Ok(Box::new(transcoder))
}

fn buffered(raw: Input) -> BufReader<Input> {
    BufReader::with_capacity(64 << 10, raw)
}

fn find_encoding(label: &str) -> Result<&'static Encoding> {
    Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| {
        Error::statement(format_args!(
            "unknown encoding {label:?}: use a name such as utf-16, windows-1252 or gbk"
        ))
    })
}

/// Returns the value of [`ReadSpec::encoding`] for a label that a user gave.
pub fn encoding_named(label: &str) -> Result<Option<String>> {
    let encoding = find_encoding(label)?;
    if encoding == encoding_rs::UTF_8 {
        return Ok(None);
    }
    Ok(Some(encoding.name().to_owned()))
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
