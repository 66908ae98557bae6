//! A growing view of the text of a file.

use std::io::Read;
use std::ops::Range;

use tideload_base::{Error, Result, SourceFile};

use super::source::{StoredBytes, plain_text};
use super::{Block, MAX_RECORD_BYTES, overlong};
use crate::explain;
use crate::spec::ReadSpec;

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
/// The first look at the start of a file takes this much.
const FIRST_LOOK_BYTES: usize = 16 << 10;

/// A file of records, with what its format says about reading it.
#[derive(Clone, Copy)]
pub(crate) struct RecordFile<'a> {
    /// The stored bytes.
    pub file: &'a dyn SourceFile,
    /// The spec, which gives the compression and the encoding.
    pub spec: &'a ReadSpec,
    /// Whether a reader can start in the middle. Such a file is never decompressed or transcoded.
    pub is_splittable: bool,
    /// Whether the first bytes are data, even if they look like a byte order mark or like another
    /// kind of file.
    pub is_verbatim: bool,
}

/// The start of a file, and what was found there.
pub(crate) struct Examined<T> {
    /// The text that was read, which can be read on from.
    pub window: Window,
    /// What was looked for.
    pub found: T,
}

impl RecordFile<'_> {
    /// Opens an empty window at the start of `likely`, the bytes that will probably be read.
    pub(super) fn window(&self, likely: Range<u64>) -> Result<Window> {
        let stored_bytes = StoredBytes::default();
        let mut input = self.file.stream(likely)?;
        // A file of no bytes has no rows, even if it should have had a compression header.
        if !self.is_splittable && self.file.size() > 0 {
            input = plain_text(input, self.spec, &stored_bytes)?;
        }
        Ok(Window {
            input,
            bytes: Vec::new(),
            is_last: false,
            stored_bytes,
        })
    }

    /// Opens the start of the file, and widens the view until `look` finds what it wants.
    pub(crate) fn examine<T>(
        &self,
        likely_end: u64,
        mut look: impl FnMut(Block) -> Result<Option<T>>,
    ) -> Result<Examined<T>> {
        let mut window = self.window(0..likely_end)?;
        loop {
            window.read_more(window.bytes.len().max(FIRST_LOOK_BYTES))?;
            let block = Block {
                data: &window.bytes,
                from: self.start_of_text(&window.bytes)?,
                stop: usize::MAX,
                is_last: window.is_last,
            };
            if let Some(found) = look(block)? {
                return Ok(Examined { window, found });
            }
            if window.is_last || window.bytes.len() > MAX_RECORD_BYTES {
                return Err(overlong(
                    "the first record",
                    "Check the line terminator and the quotes.",
                ));
            }
        }
    }

    /// Returns the offset after any byte order mark, or fails if the file is not text.
    fn start_of_text(&self, head: &[u8]) -> Result<usize> {
        if self.is_verbatim {
            return Ok(0);
        }
        explain::refuse_if_not_text(head)?;
        if head.starts_with(BYTE_ORDER_MARK) {
            return Ok(BYTE_ORDER_MARK.len());
        }
        Ok(0)
    }
}

/// The text that has been read from a file and not yet handed on.
pub(crate) struct Window {
    input: Box<dyn Read + Send>,
    /// The text, decompressed and in UTF-8.
    pub bytes: Vec<u8>,
    /// Whether the file ends where `bytes` do.
    pub is_last: bool,
    /// They are counted only for a file that cannot be split.
    pub(super) stored_bytes: StoredBytes,
}

impl Window {
    /// Appends `count` bytes, or fewer if the file ends first.
    pub(super) fn read_more(&mut self, count: usize) -> Result<()> {
        self.bytes.reserve(count);
        let mut limited = self.input.by_ref().take(count as u64);
        let read = limited
            .read_to_end(&mut self.bytes)
            .map_err(Error::reading)?;
        self.is_last = read < count;
        Ok(())
    }
}
