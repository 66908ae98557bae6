//! Drops the last lines of a text. They are counted as an editor counts them, whatever their quotes.

use std::io::{self, Read};

use memchr::memmem;

use super::decompress::Input;
use super::{MAX_RECORD_BYTES, overlong};
use crate::spec::Dialect;

const READ_BYTES: usize = 256 << 10;

pub(super) struct WithoutFooter {
    input: Input,
    terminator: Vec<u8>,
    lines: usize,
    /// The text that has been read and not handed on, from `start`.
    held: Vec<u8>,
    start: usize,
    /// Up to here, `held` is known to be no part of the footer.
    body_end: usize,
    has_ended: bool,
}

impl WithoutFooter {
    pub(super) fn new(input: Input, dialect: &Dialect) -> Self {
        Self {
            input,
            terminator: dialect.terminator.clone(),
            lines: dialect.footer_lines,
            held: Vec::new(),
            start: 0,
            body_end: 0,
            has_ended: false,
        }
    }

    fn read_more(&mut self) -> io::Result<()> {
        self.held.drain(..self.start);
        self.start = 0;
        if self.held.len() > MAX_RECORD_BYTES {
            return Err(io::Error::other(overlong(
                "the footer",
                "Check skip_footer_lines and the line terminator.",
            )));
        }
        let wanted = READ_BYTES.max(self.held.len());
        self.has_ended = self
            .input
            .by_ref()
            .take(wanted as u64)
            .read_to_end(&mut self.held)?
            < wanted;
        // The footer starts no earlier than it would if the text ended here.
        let text = self
            .held
            .strip_suffix(&self.terminator[..])
            .unwrap_or(&self.held);
        let mut line_ends = memmem::rfind_iter(text, &self.terminator);
        self.body_end = line_ends
            .nth(self.lines - 1)
            .map_or(0, |at| at + self.terminator.len());
        Ok(())
    }
}

impl Read for WithoutFooter {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.start == self.body_end && !self.has_ended {
            self.read_more()?;
        }
        let count = (&self.held[self.start..self.body_end]).read(buffer)?;
        self.start += count;
        Ok(count)
    }
}
