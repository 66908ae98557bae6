//! The text of a compressed or transcoded file, which one thread unpacks while others read it.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use tideload_base::{Error, Result, SourceFile};

use crate::reader::guarded;

const BLOCK_BYTES: usize = 256 << 10;

/// A file whose length is not known yet, and whose bytes are dropped once they have been used.
#[derive(Clone)]
pub(super) struct Unpacked(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// All but the last have [`BLOCK_BYTES`].
    blocks: VecDeque<Bytes>,
    /// How many blocks have been dropped.
    first_block: usize,
    /// The furthest block that has been asked for.
    wanted_block: usize,
    /// How the text ended, if it has.
    end: Option<Result<()>>,
}

impl Unpacked {
    /// Starts the thread that reads `text`, and stays so many bytes ahead of its readers.
    pub(super) fn start(text: Box<dyn Read + Send>, ahead_bytes: usize) -> Result<Self> {
        let unpacked = Self(Arc::new(Shared {
            state: Mutex::default(),
            changed: Condvar::new(),
        }));
        let own = unpacked.clone();
        let unpack = move || {
            let end = guarded(|| own.fill(text, ahead_bytes.div_ceil(BLOCK_BYTES)));
            own.end_with(end);
        };
        let thread = std::thread::Builder::new().name("unpack".to_owned());
        thread.spawn(unpack).map_err(Error::internal)?;
        Ok(unpacked)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits while `must_wait` holds, unless the text has ended.
    fn wait_while(&self, must_wait: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let waited = self.0.changed.wait_while(self.state(), |state| {
            state.end.is_none() && must_wait(state)
        });
        waited.unwrap_or_else(PoisonError::into_inner)
    }

    fn fill(&self, mut text: Box<dyn Read + Send>, ahead_blocks: usize) -> Result<()> {
        loop {
            let mut block = Vec::with_capacity(BLOCK_BYTES);
            let mut limited = text.by_ref().take(BLOCK_BYTES as u64);
            let length = limited.read_to_end(&mut block).map_err(Error::reading)?;
            let mut state =
                self.wait_while(|state| state.next_block() > state.wanted_block + ahead_blocks);
            state.blocks.push_back(block.into());
            self.0.changed.notify_all();
            if length < BLOCK_BYTES || state.end.is_some() {
                return Ok(());
            }
        }
    }

    fn end_with(&self, end: Result<()>) {
        self.state().end.get_or_insert(end);
        self.0.changed.notify_all();
    }

    /// Ends the thread, and fails the reads that wait for it.
    pub(super) fn close(&self) {
        self.end_with(Err(Error::internal("the file has been closed")));
    }

    /// Returns some of the bytes from an offset on, or none if the text ends before it.
    pub(super) fn bytes_at(&self, offset: u64) -> Result<Bytes> {
        let number = (offset / BLOCK_BYTES as u64) as usize;
        {
            let mut state = self.state();
            if number > state.wanted_block {
                state.wanted_block = number;
                self.0.changed.notify_all();
            }
        }
        let state = self.wait_while(|state| state.next_block() <= number);
        let Some(index) = number.checked_sub(state.first_block) else {
            return Err(Error::internal("this part of the text has been dropped"));
        };
        match (state.blocks.get(index), &state.end) {
            (Some(block), _) => Ok(block.slice(block.len().min(offset as usize % BLOCK_BYTES)..)),
            (None, Some(Err(error))) => Err(error.clone()),
            (None, _) => Ok(Bytes::new()),
        }
    }

    /// Frees the text before an offset.
    pub(super) fn drop_before(&self, offset: u64) {
        let mut state = self.state();
        while state.first_block < (offset / BLOCK_BYTES as u64) as usize
            && state.blocks.pop_front().is_some()
        {
            state.first_block += 1;
        }
    }
}

impl State {
    fn next_block(&self) -> usize {
        self.first_block + self.blocks.len()
    }
}

impl SourceFile for Unpacked {
    fn size(&self) -> u64 {
        u64::MAX
    }

    fn stream(&self, likely: Range<u64>) -> Result<Box<dyn Read + Send>> {
        Ok(Box::new(Cursor {
            text: self.clone(),
            offset: likely.start,
        }))
    }

    fn ranges(&self, _: &[Range<u64>]) -> Result<Vec<Bytes>> {
        Err(Error::internal("unpacked text is read as a stream"))
    }
}

struct Cursor {
    text: Unpacked,
    offset: u64,
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let bytes = self.text.bytes_at(self.offset).map_err(io::Error::other)?;
        let count = (&bytes[..]).read(buffer)?;
        self.offset += count as u64;
        Ok(count)
    }
}
