//! Feeds the bytes of a split to a syntax, a block at a time, and cuts its output into batches.

use std::ops::Range;

use memchr::memmem;
use tideload_base::Result;

use super::window::{RecordFile, Window};
use super::{Block, Findings, MAX_RECORD_BYTES, Syntax, count_lines, limit_of, overlong};
use crate::convert::ColumnBuilder;
use crate::decoded::{BROKEN_RECORD_BYTES, Decoded, ISSUE_BYTES, Origin};
use crate::limit::BatchLimit;
use crate::reader::{OpenSplit, Span, SplitBounds};

/// A block of this size, its field offsets and its values stay in the second-level cache.
const BLOCK_BYTES: usize = 96 << 10;
/// This is a little over the default split, so that such a split is one batch.
const BATCH_BYTES: usize = 9 << 20;
/// A header usually fits in this much of a file.
const LIKELY_HEADER_BYTES: u64 = 16 << 10;
/// This much is read past the end of a split, where its last record usually ends.
const OVERRUN_BYTES: usize = 4 << 10;
/// A guess at the start of a split tries this many lines.
const LINES_TRIED: usize = 200;
/// A guess judges each line by this much of the text from there on.
const JUDGED_BYTES: usize = 8 << 10;

/// An open split of a file of records.
pub(crate) struct RecordReader {
    syntax: Box<dyn Syntax>,
    window: Window,
    limit: BatchLimit,
    /// The offset, in the file's text, of the window's first byte.
    base: u64,
    /// Where the next record starts in the window.
    from: usize,
    /// The end of the split's range.
    stop: u64,
    is_splittable: bool,
    is_done: bool,
    bounds: SplitBounds,
    /// The notes about the header, which go out with the first batch.
    notes: Vec<String>,
}

/// Returns the bounds of a split of which nothing is read yet.
fn empty_bounds(start: u64) -> SplitBounds {
    SplitBounds {
        start,
        end: start,
        lines: 0,
    }
}

impl RecordReader {
    /// Reads the file's header, if it has one, and moves to the split's first record.
    pub(crate) fn open(file: RecordFile, mut syntax: Box<dyn Syntax>, span: Span) -> Result<Self> {
        let Range { start, end } = span.range;
        // A guess looks back far enough to see a terminator that ends where the range starts.
        let base = if span.starts_on_record {
            start
        } else {
            start.saturating_sub(syntax.terminator().len() as u64)
        };

        let mut notes = Vec::new();
        let mut from = 0;
        let window = if start == 0 {
            let head = file.examine(end, |block| syntax.preamble(block, &mut notes))?;
            from = head.found;
            head.window
        } else {
            if syntax.has_header() {
                // The syntax remembers the header, so the text that was read is not needed.
                file.examine(LIKELY_HEADER_BYTES, |block| {
                    syntax.preamble(block, &mut notes)
                })?;
            }
            file.window(base..end)?
        };

        let mut reader = Self {
            syntax,
            window,
            limit: limit_of(file.spec),
            base,
            from,
            stop: if file.is_splittable { end } else { u64::MAX },
            is_splittable: file.is_splittable,
            is_done: false,
            bounds: empty_bounds(start),
            notes,
        };
        if start > 0 && !span.starts_on_record {
            reader.guess_start()?;
        }
        Ok(reader)
    }

    pub(super) fn syntax(&self) -> &dyn Syntax {
        &*self.syntax
    }

    fn stop_in_window(&self) -> usize {
        let stop = self.stop.saturating_sub(self.base);
        usize::try_from(stop).unwrap_or(usize::MAX)
    }

    /// Moves to the first line that looks like the start of a record.
    fn guess_start(&mut self) -> Result<()> {
        let stop = self.stop_in_window();
        let first_read = stop.clamp(4 << 10, 32 << 10);
        loop {
            let count = self.window.bytes.len().max(first_read);
            self.window.read_more(count)?;
            if let Some(start) = self.likely_start() {
                self.discard(start);
                self.bounds = empty_bounds(self.base);
                return Ok(());
            }
            let length = self.window.bytes.len();
            if self.window.is_last || length > stop.min(MAX_RECORD_BYTES) {
                self.discard(length);
                self.is_done = true;
                // A split that found no line must not claim to start where one does.
                self.bounds = empty_bounds(u64::MAX);
                return Ok(());
            }
        }
    }

    /// Returns where the window's first plausible line starts, or else where its first line does.
    fn likely_start(&mut self) -> Option<usize> {
        let terminator = self.syntax.terminator().to_vec();
        let bytes = &self.window.bytes;
        let mut first_line = None;
        for at in memmem::find_iter(bytes, &terminator).take(LINES_TRIED) {
            let from = at + terminator.len();
            let end = bytes.len().min(from + JUDGED_BYTES);
            let block = Block {
                data: &bytes[..end],
                from,
                stop: usize::MAX,
                is_last: self.window.is_last && end == bytes.len(),
            };
            if self.syntax.is_plausible_start(block) {
                return Some(from);
            }
            if first_line.is_none() {
                first_line = Some(from);
            }
        }
        first_line
    }

    /// Drops the first `count` bytes of the window.
    fn discard(&mut self, count: usize) {
        self.window.bytes.drain(..count);
        self.base += count as u64;
    }

    /// Reads the next block, or fails if the unfinished record is already too long.
    fn read_block(&mut self, stop: usize) -> Result<()> {
        let length = self.window.bytes.len();
        let unfinished = length - self.from;
        if unfinished > MAX_RECORD_BYTES {
            let place = format!("the record at byte {}", self.base + self.from as u64);
            return Err(overlong(&place, self.syntax.overlong_cause()));
        }
        let rest_of_split = stop.saturating_sub(length).saturating_add(OVERRUN_BYTES);
        // Doubling the view of a long record keeps the repeated scans of it linear.
        let wanted = rest_of_split.min(BLOCK_BYTES).max(unfinished);
        let allowed = MAX_RECORD_BYTES + 1 - unfinished;
        self.window.read_more(wanted.min(allowed))
    }

    /// Returns how many more bytes the batch may come to.
    fn room(&self, builders: &[ColumnBuilder], findings: &Findings) -> usize {
        if self.from >= BATCH_BYTES {
            return 0;
        }
        let issues: usize = builders.iter().map(ColumnBuilder::issue_count).sum();
        let complaints = findings.broken.len() * BROKEN_RECORD_BYTES + issues * ISSUE_BYTES;
        let grown = self.limit.grown(findings.rows.len(), self.from);
        self.limit
            .bytes()
            .saturating_sub(grown.saturating_add(complaints))
    }

    /// Returns where a block must stop if the batch has so much room, unless all of it fits. At
    /// least one record starts before that.
    fn stop_for(&self, block: Block, room: usize) -> Option<usize> {
        let bytes = (room / self.limit.grown(0, 1)).max(1);
        let rows = (room / self.limit.grown(1, 0).max(BROKEN_RECORD_BYTES)).max(1);
        let by_rows = self.syntax.offset_after(block, rows).unwrap_or(usize::MAX);
        let stop = by_rows.min(block.from + bytes);
        (stop < block.stop.min(block.data.len())).then_some(stop)
    }

    /// Hands on the decoded part of the window, which holds `lines` lines, as a batch.
    fn cut_batch(
        &mut self,
        builders: &mut [ColumnBuilder],
        findings: Findings,
        lines: u64,
    ) -> Decoded {
        let rest = self.window.bytes.split_off(self.from);
        let bytes = std::mem::replace(&mut self.window.bytes, rest);
        let lines_before = self.bounds.lines;
        self.bounds.lines += lines;
        self.base += bytes.len() as u64;
        self.bounds.end = self.base;
        self.from = 0;
        let input_bytes = if self.is_splittable {
            bytes.len() as u64
        } else {
            self.window.stored_bytes.take()
        };
        Decoded {
            rows: findings.rows.len(),
            columns: builders.iter_mut().map(ColumnBuilder::finish).collect(),
            broken: findings.broken,
            skipped_rows: 0,
            blank_rows: findings.blank_rows,
            member: None,
            notes: findings.notes,
            input_bytes,
            origin: Origin::Text {
                bytes,
                rows: findings.rows,
                lines_before,
                terminator: self.syntax.terminator().to_vec(),
            },
        }
    }
}

impl OpenSplit for RecordReader {
    fn next(&mut self, builders: &mut [ColumnBuilder]) -> Result<Option<Decoded>> {
        if self.is_done {
            return Ok(None);
        }
        let stop = self.stop_in_window();
        let mut findings = Findings {
            notes: std::mem::take(&mut self.notes),
            ..Findings::default()
        };
        if !self.window.is_last {
            let likely_bytes = stop.min(BATCH_BYTES).min(self.limit.bytes() / 2) + BLOCK_BYTES;
            self.window.bytes.reserve(likely_bytes);
        }
        let preamble = &self.window.bytes[..self.from];
        let mut lines = count_lines(preamble, self.syntax.terminator());
        let mut room = self.limit.bytes();
        // The last scraps of room would each cost a pass over the block.
        while room > self.limit.bytes() / 8 {
            if self.from < stop {
                let mut block = Block {
                    data: &self.window.bytes,
                    from: self.from,
                    stop,
                    is_last: self.window.is_last,
                };
                let early_stop = self.stop_for(block, room);
                block.stop = early_stop.unwrap_or(stop);
                self.from = self.syntax.decode(block, builders, &mut findings)?;
                // Lines are counted now, while the block is in the cache.
                lines += count_lines(&block.data[block.from..self.from], self.syntax.terminator());
                room = self.room(builders, &findings);
                if early_stop.is_some() && self.from >= block.stop {
                    continue;
                }
            }
            if self.window.is_last || self.from >= stop {
                self.is_done = true;
                break;
            }
            self.read_block(stop)?;
        }
        Ok(Some(self.cut_batch(builders, findings, lines)))
    }

    fn is_done(&self) -> bool {
        self.is_done
    }

    fn bounds(&self) -> SplitBounds {
        self.bounds
    }
}
