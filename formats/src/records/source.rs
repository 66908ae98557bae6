//! The bytes of a source file, decompressed and in UTF-8.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use tideload_base::{Error, Result, SourceFile};

use super::decompress::{Input, decompressed};
use super::footer::WithoutFooter;
use crate::spec::{Compression, ReadSpec};

/// Inflating from the middle of a file takes about twice the work, so it pays only with this many
/// threads.
const MIN_THREADS_TO_SHARE_GZIP: usize = 6;
/// About what each of those threads holds.
const GZIP_THREAD_BYTES: usize = 16 << 20;

/// Counts the bytes that a decompressor takes. The count is shared because the decompressor owns
/// its input.
#[derive(Clone, Default)]
pub(super) struct StoredBytes(Arc<AtomicU64>);

impl StoredBytes {
    /// Returns how many were taken since the last call.
    pub(super) fn take(&self) -> u64 {
        self.0.swap(0, Ordering::Relaxed)
    }

    fn add(&self, count: u64) {
        self.0.fetch_add(count, Ordering::Relaxed);
    }
}

struct CountingReader {
    input: Input,
    stored_bytes: StoredBytes,
}

impl Read for CountingReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        self.stored_bytes.add(count as u64);
        Ok(count)
    }
}

/// A file that several threads read parts of. It counts the bytes up to the furthest of them.
struct SharedFile {
    file: Arc<dyn SourceFile>,
    furthest: AtomicU64,
    stored_bytes: StoredBytes,
}

impl rapidgzip_core::ReadAt for SharedFile {
    fn len(&self) -> io::Result<u64> {
        Ok(self.file.size())
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let end = self.file.size().min(offset + buffer.len() as u64);
        if offset >= end {
            return Ok(0);
        }
        let range = offset..end;
        let pieces = self.file.ranges(&[range]).map_err(io::Error::other)?;
        let before = self.furthest.fetch_max(end, Ordering::Relaxed);
        self.stored_bytes.add(end.saturating_sub(before));
        (&pieces[0][..]).read(buffer)
    }
}

/// Does as [`plain_text`] for a whole file, on several threads if its compression allows.
pub(super) fn plain_text_in_parallel(
    file: Arc<dyn SourceFile>,
    spec: &ReadSpec,
    stored_bytes: &StoredBytes,
) -> Result<Input> {
    if spec.compression != Compression::Gzip || spec.threads < MIN_THREADS_TO_SHARE_GZIP {
        return plain_text(file.stream(0..file.size())?, spec, stored_bytes);
    }
    // The other workers read nothing meanwhile, so a part of their memory is free.
    let affordable = spec.limit.memory * spec.threads / 4 / GZIP_THREAD_BYTES;
    let threads = affordable.clamp(1, spec.threads * 2 / 3);
    let shared = SharedFile {
        file,
        furthest: AtomicU64::new(0),
        stored_bytes: stored_bytes.clone(),
    };
    let builder = rapidgzip_core::Decoder::builder().decoder_threads(threads);
    let decoder = builder.build().map_err(Error::internal)?;
    transcoded(
        Box::new(decoder.reader(shared).map_err(Error::reading)?),
        spec,
    )
}

/// Wraps the raw bytes of a text file in its decompressor and its transcoder.
pub(super) fn plain_text(
    input: Input,
    spec: &ReadSpec,
    stored_bytes: &StoredBytes,
) -> Result<Input> {
    let raw = Box::new(CountingReader {
        input,
        stored_bytes: stored_bytes.clone(),
    });
    transcoded(
        decompressed(raw, spec.compression).map_err(Error::reading)?,
        spec,
    )
}

/// Gives decompressed bytes as UTF-8, without the file's footer.
fn transcoded(mut text: Input, spec: &ReadSpec) -> Result<Input> {
    if let Some(label) = &spec.encoding {
        let transcoder = DecodeReaderBytesBuilder::new()
            .encoding(Some(find_encoding(label)?))
            .bom_override(true)
            .build(text);
        text = Box::new(transcoder);
    }
    if let Some(dialect) = spec.dialect()
        && dialect.footer_lines > 0
    {
        text = Box::new(WithoutFooter::new(text, dialect));
    }
    Ok(text)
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
