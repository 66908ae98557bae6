//! The bytes of a source file, decompressed and in UTF-8.

use std::io::{self, BufReader, Read};
use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Compression, Error, ReadSpec, Result};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileVersion {
    pub location: String,
    pub size: u64,
    /// The store's mark of this content; empty for a table's file, which never changes.
    pub version: String,
}

impl FileVersion {
    /// What messages call it.
    pub fn name(&self) -> &str {
        self.location.strip_prefix("file://").unwrap_or(&self.location)
    }
}

/// One version of a file. An implementation fails if the file is no longer that version.
pub trait SourceFile: Send + Sync {
    fn size(&self) -> u64;

    /// Reads from the start of `likely` to the end of the file. The caller expects to stop near the end of
    /// `likely`, so a remote store fetches that much ahead of it.
    fn stream(&self, likely: Range<u64>) -> Result<Box<dyn Read + Send>>;

    /// Reads ranges that lie within the file, at once where that is faster.
    fn ranges(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>>;
}

/// A file in memory.
impl SourceFile for Bytes {
    fn size(&self) -> u64 {
        self.len() as u64
    }

    fn stream(&self, likely: Range<u64>) -> Result<Box<dyn Read + Send>> {
        Ok(Box::new(io::Cursor::new(self.slice(self.len().min(likely.start as usize)..))))
    }

    fn ranges(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        Ok(ranges.iter().map(|range| self.slice(range.start as usize..range.end as usize)).collect())
    }
}

/// Wraps the raw bytes of a text file in its decompressor and its transcoder.
pub(crate) fn plain_text(raw: Box<dyn Read + Send>, spec: &ReadSpec) -> Result<Box<dyn Read + Send>> {
    let buffered = |raw| BufReader::with_capacity(64 << 10, raw);
    let plain: Box<dyn Read + Send> = match spec.compression {
        Compression::None => raw,
        Compression::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(buffered(raw))),
        Compression::Deflate => Box::new(flate2::bufread::ZlibDecoder::new(buffered(raw))),
        Compression::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(buffered(raw))),
        Compression::Zstd => Box::new(zstd::Decoder::new(raw).map_err(Error::reading)?),
        Compression::Lz4 => {
            Box::new(Lz4Frames(lz4_flex::frame::FrameDecoder::new(Watched { input: buffered(raw), hit_end: false })))
        }
    };
    let Some(label) = &spec.encoding else { return Ok(plain) };
    let encoding = find_encoding(label)?;
    Ok(Box::new(
        encoding_rs_io::DecodeReaderBytesBuilder::new().encoding(Some(encoding)).bom_override(true).build(plain),
    ))
}

fn find_encoding(label: &str) -> Result<&'static encoding_rs::Encoding> {
    encoding_rs::Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| {
        Error::statement(format_args!("unknown encoding {label:?}: use a name such as utf-16, windows-1252 or gbk"))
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
                return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "an lz4 frame has no end mark"));
            }
            if count > 0 || io::BufRead::fill_buf(&mut source.input)?.is_empty() {
                return Ok(count);
            }
        }
    }
}
