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

use super::remote::{Remote, version_of};
use super::{changed, start};

const BLOCK_BYTES: u64 = 4 << 20;
const BLOCKS_AHEAD: usize = 4;
/// What a reader gets first when it goes past the range that it expected. It doubles each time.
const OVERRUN_BYTES: u64 = 64 << 10;

#[derive(Clone)]
struct Block {
    range: Range<u64>,
    bytes: Shared<BoxFuture<'static, Result<Bytes>>>,
}

#[derive(Clone)]
pub(super) struct RemoteFile {
    remote: Remote,
    path: Path,
    file: Arc<FileVersion>,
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
        opened.early = starts
            .map(|start| opened.fetch(start..end.min(start + BLOCK_BYTES)))
            .collect();
        Ok(opened)
    }

    fn fetch(&self, range: Range<u64>) -> Block {
        let (remote, path, file) = (self.remote.clone(), self.path.clone(), self.file.clone());
        let options = GetOptions::new().with_range(Some(range.clone()));
        let bytes = start(async move {
            let _connection = remote.client.connections.acquire().await;
            let reply = match remote.client.store.get_opts(&path, options).await {
                Err(object_store::Error::NotFound { .. }) => return Err(changed()),
                Err(error) if error.to_string().contains("status code: 416") => {
                    return Err(changed());
                }
                reply => reply.map_err(|error| remote.explain(error))?,
            };
            if reply.meta.size != file.size
                || (!file.version.is_empty() && version_of(&reply.meta) != file.version)
            {
                return Err(changed());
            }
            reply.bytes().await.map_err(|error| remote.explain(error))
        });
        Block {
            range,
            bytes: bytes.boxed().shared(),
        }
    }

    /// A block that holds the start of `range`.
    fn block_at(&self, range: Range<u64>) -> Block {
        let early = self
            .early
            .iter()
            .find(|block| block.range.contains(&range.start));
        early
            .cloned()
            .unwrap_or_else(|| self.fetch(range.start..range.end.min(range.start + BLOCK_BYTES)))
    }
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
        // Columns that lie close come in one request.
        let mut sorted: Vec<_> = ranges
            .iter()
            .filter(|range| !range.is_empty())
            .cloned()
            .collect();
        sorted.sort_by_key(|range| range.start);
        sorted.dedup_by(|next, merged| {
            let joins =
                next.start <= merged.end + OVERRUN_BYTES && next.end <= merged.start + BLOCK_BYTES;
            merged.end = if joins {
                merged.end.max(next.end)
            } else {
                merged.end
            };
            joins
        });
        let holding = |blocks: &[Block], range: &Range<u64>| {
            blocks
                .iter()
                .find(|block| block.range.start <= range.start && range.end <= block.range.end)
                .cloned()
        };
        let blocks: Vec<Block> = sorted
            .into_iter()
            .map(|range| holding(&self.early, &range).unwrap_or_else(|| self.fetch(range)))
            .collect();
        let cut = |range: &Range<u64>| match holding(&blocks, range) {
            Some(Block {
                range: whole,
                bytes,
            }) => Ok(block_on(bytes)?
                .slice((range.start - whole.start) as usize..(range.end - whole.start) as usize)),
            None => Ok(Bytes::new()),
        };
        ranges.iter().map(cut).collect()
    }
}

struct Stream {
    file: RemoteFile,
    /// Where `current` ends.
    position: u64,
    /// Where the last of `blocks` ends.
    requested: u64,
    goal: u64,
    overrun: u64,
    blocks: VecDeque<Block>,
    current: Bytes,
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.current.is_empty() && self.position < self.file.size() {
            if self.position >= self.goal {
                self.goal = self.file.size().min(self.position + self.overrun);
                self.overrun = (self.overrun * 2).min(BLOCK_BYTES * BLOCKS_AHEAD as u64);
            }
            while self.blocks.len() < BLOCKS_AHEAD && self.requested < self.goal {
                let block = self.file.block_at(self.requested..self.goal);
                self.requested = block.range.end;
                self.blocks.push_back(block);
            }
            let Block { range, bytes } = self
                .blocks
                .pop_front()
                .expect("the position is short of the goal");
            self.current = block_on(bytes)
                .map_err(io::Error::other)?
                .slice((self.position - range.start) as usize..);
            self.position = range.end;
        }
        let count = buffer.len().min(self.current.len());
        self.current.copy_to_slice(&mut buffer[..count]);
        Ok(count)
    }
}
