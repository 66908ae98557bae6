//! Serves a columnar reader's many small reads from a few large ones.

use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use tideload_base::{Error, Result, SourceFile};

use crate::limit::BatchLimit;

/// A larger row group is read page by page, so that memory does not depend on who wrote the file.
const MAX_FETCHED_BYTES: u64 = 128 << 20;

/// A file, with the parts of it that were fetched ahead. Other parts are read when asked for.
#[derive(Clone)]
pub(super) struct Chunks {
    file: Arc<dyn SourceFile>,
    /// These are in the order of their offsets.
    fetched: Arc<[Fetched]>,
}

struct Fetched {
    offset: u64,
    bytes: Bytes,
}

/// Returns the end of a file, where a footer usually fits.
pub(super) fn tail_of(file: &dyn SourceFile) -> Range<u64> {
    file.size().saturating_sub(64 << 10)..file.size()
}

impl Chunks {
    /// Fetches `ranges` at once, unless they are too large together.
    pub(super) fn fetch(
        file: Arc<dyn SourceFile>,
        ranges: &[Range<u64>],
        limit: BatchLimit,
    ) -> Result<Self> {
        let mut total_bytes = 0;
        for range in ranges {
            check_range(&*file, range)?;
            total_bytes += range.end - range.start;
        }
        let mut fetched = Vec::new();
        if total_bytes <= MAX_FETCHED_BYTES.min(limit.memory as u64 / 4) {
            for (range, bytes) in ranges.iter().zip(file.ranges(ranges)?) {
                let offset = range.start;
                fetched.push(Fetched { offset, bytes });
            }
        }
        fetched.sort_by_key(|part| part.offset);
        Ok(Self {
            file,
            fetched: fetched.into(),
        })
    }

    /// Fetches the end of the file.
    pub(super) fn tail(file: Arc<dyn SourceFile>) -> Result<Self> {
        let tail = tail_of(&*file);
        Self::fetch(file, &[tail], BatchLimit::default())
    }

    /// Returns the file that the chunks are of.
    pub(super) fn file(&self) -> Arc<dyn SourceFile> {
        self.file.clone()
    }

    /// Returns the bytes from `start` to the end of the fetched part that holds it.
    fn fetched_from(&self, start: u64) -> Option<Bytes> {
        let started = self.fetched.partition_point(|part| part.offset <= start);
        // Only the tail can overlap another part.
        for Fetched { offset, bytes } in self.fetched[..started].iter().rev().take(2) {
            let end = offset + bytes.len() as u64;
            if (*offset..end).contains(&start) {
                return Some(bytes.slice((start - offset) as usize..));
            }
        }
        None
    }

    fn bytes(&self, start: u64, length: u64) -> io::Result<Bytes> {
        if let Some(bytes) = self.fetched_from(start)
            && bytes.len() as u64 >= length
        {
            return Ok(bytes.slice(..length as usize));
        }
        let range = start..start.saturating_add(length);
        check_range(&*self.file, &range).map_err(io::Error::other)?;
        if length == 0 {
            return Ok(Bytes::new());
        }
        let mut contents = self.file.ranges(&[range]).map_err(io::Error::other)?;
        Ok(contents.remove(0))
    }

    fn reader(&self, position: u64) -> BufReader<ChunkCursor> {
        let cursor = ChunkCursor {
            chunks: self.clone(),
            position,
        };
        BufReader::with_capacity(4 << 10, cursor)
    }
}

fn check_range(file: &dyn SourceFile, range: &Range<u64>) -> Result<()> {
    if range.start > range.end || range.end > file.size() {
        return Err(Error::source(
            "the file is corrupt or cut short (it refers to bytes past its end)",
        ));
    }
    Ok(())
}

/// Reads [`Chunks`] as a stream.
pub(crate) struct ChunkCursor {
    chunks: Chunks,
    position: u64,
}

impl Read for ChunkCursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let available = match self.chunks.fetched_from(self.position) {
            Some(bytes) => bytes.len() as u64,
            None => self.chunks.file.size().saturating_sub(self.position),
        };
        let length = available.min(buffer.len() as u64);
        let bytes = self.chunks.bytes(self.position, length)?;
        buffer[..bytes.len()].copy_from_slice(&bytes);
        self.position += bytes.len() as u64;
        Ok(bytes.len())
    }
}

impl Seek for ChunkCursor {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(offset) => self.chunks.file.size().checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

/// Opens a file for a reader that starts at its end.
pub(crate) fn seekable(file: Arc<dyn SourceFile>) -> Result<BufReader<ChunkCursor>> {
    Ok(Chunks::tail(file)?.reader(0))
}

/// Reads a file in order, and counts how far it has come.
pub(super) struct Counted {
    input: Box<dyn Read + Send>,
    position: Arc<AtomicU64>,
}

impl Counted {
    pub(super) fn open(
        file: &dyn SourceFile,
        start: u64,
        position: &Arc<AtomicU64>,
    ) -> Result<BufReader<Self>> {
        position.store(start, Ordering::Relaxed);
        let counted = Self {
            input: file.stream(start..file.size())?,
            position: position.clone(),
        };
        Ok(BufReader::with_capacity(64 << 10, counted))
    }
}

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        self.position.fetch_add(count as u64, Ordering::Relaxed);
        Ok(count)
    }
}

impl parquet::file::reader::Length for Chunks {
    fn len(&self) -> u64 {
        self.file.size()
    }
}

impl parquet::file::reader::ChunkReader for Chunks {
    type T = BufReader<ChunkCursor>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        Ok(self.reader(start))
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        Ok(self.bytes(start, length as u64)?)
    }
}

impl orc_rust::reader::ChunkReader for Chunks {
    type T = BufReader<ChunkCursor>;

    fn len(&self) -> u64 {
        self.file.size()
    }

    fn get_read(&self, start: u64) -> io::Result<Self::T> {
        Ok(self.reader(start))
    }

    fn get_bytes(&self, start: u64, length: u64) -> io::Result<Bytes> {
        self.bytes(start, length)
    }
}
