//! Serves a columnar reader's many small reads from a few large ones.

use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use tideload_base::{Error, Result, SourceFile};

/// A larger row group is read page by page, so that memory does not depend on who wrote the file.
const MAX_FETCHED_BYTES: u64 = 128 << 20;

#[derive(Clone)]
pub(super) struct Chunks {
    file: Arc<dyn SourceFile>,
    fetched: Arc<[(u64, Bytes)]>,
}

impl Chunks {
    pub(super) fn fetch(file: Arc<dyn SourceFile>, ranges: &[Range<u64>]) -> Result<Self> {
        ranges.iter().try_for_each(|range| check(&*file, range))?;
        let is_small = ranges
            .iter()
            .map(|range| range.end - range.start)
            .sum::<u64>()
            <= MAX_FETCHED_BYTES;
        let contents = if is_small {
            file.ranges(ranges)?
        } else {
            Vec::new()
        };
        Ok(Self {
            file,
            fetched: ranges
                .iter()
                .map(|range| range.start)
                .zip(contents)
                .collect(),
        })
    }

    /// Fetches the end of the file, where a footer usually fits.
    pub(super) fn tail(file: Arc<dyn SourceFile>) -> Result<Self> {
        let tail = file.size().saturating_sub(64 << 10)..file.size();
        Self::fetch(file, &[tail])
    }

    pub(super) fn file(&self) -> Arc<dyn SourceFile> {
        self.file.clone()
    }

    fn fetched_from(&self, start: u64) -> Option<Bytes> {
        let (offset, bytes) = self
            .fetched
            .iter()
            .find(|(offset, bytes)| (*offset..offset + bytes.len() as u64).contains(&start))?;
        Some(bytes.slice((start - offset) as usize..))
    }

    fn bytes(&self, start: u64, length: u64) -> io::Result<Bytes> {
        if let Some(bytes) = self
            .fetched_from(start)
            .filter(|bytes| bytes.len() as u64 >= length)
        {
            return Ok(bytes.slice(..length as usize));
        }
        let range = start..start.saturating_add(length);
        check(&*self.file, &range).map_err(io::Error::other)?;
        if length == 0 {
            Ok(Bytes::new())
        } else {
            Ok(self
                .file
                .ranges(&[range])
                .map_err(io::Error::other)?
                .remove(0))
        }
    }

    fn reader(&self, position: u64) -> BufReader<ChunkCursor> {
        BufReader::with_capacity(
            4 << 10,
            ChunkCursor {
                chunks: self.clone(),
                position,
            },
        )
    }
}

fn check(file: &dyn SourceFile, range: &Range<u64>) -> Result<()> {
    match range.start <= range.end && range.end <= file.size() {
        true => Ok(()),
        false => Err(Error::source(
            "the file is corrupt or cut short (it refers to bytes past its end)",
        )),
    }
}

pub(super) struct ChunkCursor {
    chunks: Chunks,
    position: u64,
}

impl Read for ChunkCursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let available = match self.chunks.fetched_from(self.position) {
            Some(bytes) => bytes.len() as u64,
            None => self.chunks.file.size().saturating_sub(self.position),
        };
        let bytes = self
            .chunks
            .bytes(self.position, available.min(buffer.len() as u64))?;
        buffer[..bytes.len()].copy_from_slice(&bytes);
        self.position += bytes.len() as u64;
        Ok(bytes.len())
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
