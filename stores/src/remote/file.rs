//! Reads a remote file in ranges, ahead of its parser.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use futures::FutureExt;
use futures::executor::block_on;
use futures::future::{BoxFuture, Shared};
use object_store::GetOptions;
use object_store::path::Path;
use tideload_base::{FileVersion, Result, SourceFile};

use super::errors::has_status;
use super::{Remote, version_of};
use crate::errors::changed;
use crate::runtime::start;

const BLOCK_BYTES: u64 = 4 << 20;
const BLOCKS_AHEAD: usize = 4;
/// A reader that goes past the range that it expected gets this much more. The amount doubles each
/// time.
const OVERRUN_BYTES: u64 = 64 << 10;

/// A range of the file whose bytes have been requested.
#[derive(Clone)]
struct Block {
    range: Range<u64>,
    bytes: Shared<BoxFuture<'static, Result<Bytes>>>,
}

/// One version of a remote file.
#[derive(Clone)]
pub(super) struct RemoteFile {
    remote: Remote,
    path: Path,
    file: Arc<FileVersion>,
    /// The blocks that were requested when the file was opened.
    early: Vec<Block>,
}

impl RemoteFile {
    pub(super) fn open(remote: Remote, file: &FileVersion, ahead: Range<u64>) -> Result<Self> {
        let mut opened = Self {
            path: remote.path(&file.location)?,
            remote,
            file: Arc::new(file.clone()),
            early: Vec::new(),
        };
        let end = ahead.end.min(file.size);
        let starts = (ahead.start..end)
            .step_by(BLOCK_BYTES as usize)
            .take(BLOCKS_AHEAD);
        for start in starts {
            let block = opened.fetch(start..end.min(start + BLOCK_BYTES));
            opened.early.push(block);
        }
        Ok(opened)
    }

    /// Starts to fetch a range.
    fn fetch(&self, range: Range<u64>) -> Block {
        let bytes = start(get_range(
            self.remote.clone(),
            self.path.clone(),
            self.file.clone(),
            range.clone(),
        ));
        Block {
            range,
            bytes: bytes.boxed().shared(),
        }
    }

    /// Returns a block that holds the start of `range`.
    fn block_at(&self, range: Range<u64>) -> Block {
        for block in &self.early {
            if block.range.contains(&range.start) {
                return block.clone();
            }
        }
        self.fetch(range.start..range.end.min(range.start + BLOCK_BYTES))
    }
}

/// Fetches a range, and fails if the file is no longer the version that was listed.
async fn get_range(
    remote: Remote,
    path: Path,
    file: Arc<FileVersion>,
    range: Range<u64>,
) -> Result<Bytes> {
    let _connection = remote.client.connections.acquire().await;
    let options = GetOptions::new().with_range(Some(range));
    let reply = match remote.client.store.get_opts(&path, options).await {
        Ok(reply) => reply,
        Err(object_store::Error::NotFound { .. }) => return Err(changed()),
        // This status means that the range lies past the file's end.
        Err(error) if has_status(&error, 416) => return Err(changed()),
        Err(error) => return Err(remote.explain(error)),
    };
    let is_same = reply.meta.size == file.size
        && (file.version.is_empty() || version_of(&reply.meta) == file.version);
    if !is_same {
        return Err(changed());
    }
    reply.bytes().await.map_err(|error| remote.explain(error))
}

/// Joins ranges that lie close together, so that neighbouring columns come in one request.
fn coalesce(ranges: &[Range<u64>]) -> Vec<Range<u64>> {
    let mut sorted = ranges.to_vec();
    sorted.retain(|range| !range.is_empty());
    sorted.sort_by_key(|range| range.start);
    let mut joined: Vec<Range<u64>> = Vec::new();
    for range in sorted {
        if let Some(last) = joined.last_mut()
            && range.start <= last.end + OVERRUN_BYTES
            && range.end <= last.start + BLOCK_BYTES
        {
            last.end = last.end.max(range.end);
        } else {
            joined.push(range);
        }
    }
    joined
}

/// Finds a block that holds all of `range`.
fn block_holding<'a>(blocks: &'a [Block], range: &Range<u64>) -> Option<&'a Block> {
    blocks
        .iter()
        .find(|block| block.range.start <= range.start && range.end <= block.range.end)
}

impl SourceFile for RemoteFile {
    fn size(&self) -> u64 {
        self.file.size
    }

    fn stream(&self, likely: Range<u64>) -> Result<Box<dyn Read + Send>> {
        Ok(Box::new(Stream {
            file: self.clone(),
            position: likely.start,
            requested: likely.start,
            goal: likely.end.min(self.size()),
            overrun: OVERRUN_BYTES,
            blocks: VecDeque::new(),
            current: Bytes::new(),
        }))
    }

    fn ranges(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let mut blocks = Vec::new();
        for range in coalesce(ranges) {
            match block_holding(&self.early, &range) {
                Some(block) => blocks.push(block.clone()),
                None => blocks.push(self.fetch(range)),
            }
        }
        let mut pieces = Vec::with_capacity(ranges.len());
        for range in ranges {
            // Only an empty range can be without a block.
            let Some(block) = block_holding(&blocks, range) else {
                pieces.push(Bytes::new());
                continue;
            };
            let start = (range.start - block.range.start) as usize;
            let end = (range.end - block.range.start) as usize;
            let bytes = block_on(block.bytes.clone())?;
            pieces.push(bytes.slice(start..end));
        }
        Ok(pieces)
    }
}

/// A reader that goes through a file in order, with a few blocks in flight.
struct Stream {
    file: RemoteFile,
    /// The offset in the file at which `current` ends.
    position: u64,
    /// The offset in the file at which the last of `blocks` ends.
    requested: u64,
    /// Blocks are requested up to this offset.
    goal: u64,
    /// How far `goal` moves on when the reader reaches it.
    overrun: u64,
    blocks: VecDeque<Block>,
    current: Bytes,
}

impl Stream {
    /// Requests more blocks, and waits until the next one is in `current`.
    fn next_block(&mut self) -> Result<()> {
        if self.position >= self.goal {
            self.goal = self.file.size().min(self.position + self.overrun);
            self.overrun = (self.overrun * 2).min(BLOCK_BYTES * BLOCKS_AHEAD as u64);
        }
        while self.blocks.len() < BLOCKS_AHEAD && self.requested < self.goal {
            let block = self.file.block_at(self.requested..self.goal);
            self.requested = block.range.end;
            self.blocks.push_back(block);
        }
        let block = self
            .blocks
            .pop_front()
            .expect("the position is short of the goal");
        let bytes = block_on(block.bytes)?;
        self.current = bytes.slice((self.position - block.range.start) as usize..);
        self.position = block.range.end;
        Ok(())
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.current.is_empty() && self.position < self.file.size() {
            self.next_block().map_err(io::Error::other)?;
        }
        let count = buffer.len().min(self.current.len());
        self.current.copy_to_slice(&mut buffer[..count]);
        Ok(count)
    }
}
