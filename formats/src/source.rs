//! The bytes of a source file, decompressed and in UTF-8.

use std::io::{self, BufReader, Read};

use tideload_base::{Error, Result};

use crate::{Compression, ReadSpec};

/// Wraps the raw bytes of a text file in its decompressor and its transcoder.
pub(crate) fn plain_text(
    raw: Box<dyn Read + Send>,
    spec: &ReadSpec,
) -> Result<Box<dyn Read + Send>> {
    let buffered = |raw| BufReader::with_capacity(64 << 10, raw);
    let plain: Box<dyn Read + Send> = match spec.compression {
        Compression::None => raw,
        Compression::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(buffered(raw))),
        Compression::Deflate => Box::new(flate2::bufread::ZlibDecoder::new(buffered(raw))),
        Compression::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(buffered(raw))),
        Compression::Zstd => Box::new(zstd::Decoder::new(raw).map_err(Error::reading)?),
        Compression::Lz4 => Box::new(Lz4Frames(lz4_flex::frame::FrameDecoder::new(Watched {
            input: buffered(raw),
            hit_end: false,
        }))),
    };
    let Some(label) = &spec.encoding else {
        return Ok(plain);
    };
    let encoding = find_encoding(label)?;
    Ok(Box::new(
        encoding_rs_io::DecodeReaderBytesBuilder::new()
            .encoding(Some(encoding))
            .bom_override(true)
            .build(plain),
    ))
}

fn find_encoding(label: &str) -> Result<&'static encoding_rs::Encoding> {
    encoding_rs::Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| {
        Error::statement(format_args!(
            "unknown encoding {label:?}: use a name such as utf-16, windows-1252 or gbk"
        ))
    })
}

/// The value of [`ReadSpec::encoding`] for a label that a user gave.
pub fn encoding_named(label: &str) -> Result<Option<String>> {
    Ok(Some(find_encoding(label)?)
        .filter(|encoding| *encoding != encoding_rs::UTF_8)
        .map(|encoding| encoding.name().to_owned()))
}

/// lz4_flex reports the end of the data at the end of each frame, and also where a frame is cut between blocks.
/// Either would lose rows without a word.
struct Lz4Frames(lz4_flex::frame::FrameDecoder<Watched>);

struct Watched {
    input: BufReader<Box<dyn Read + Send>>,
    hit_end: bool,
}

impl Read for Watched {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        self.hit_end |= count == 0 && !buffer.is_empty();
        Ok(count)
    }
}

impl Read for Lz4Frames {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = self.0.read(buffer)?;
            let source = self.0.get_mut();
            if source.hit_end {
                return Err(io::Error::new(
                    io::ErrorKind::UnexpectedEof,
                    "an lz4 frame has no end mark",
                ));
            }
            if count > 0 || io::BufRead::fill_buf(&mut source.input)?.is_empty() {
                return Ok(count);
            }
        }
    }
}
