//! Feeds the bytes of a split to a record syntax, a block at a time, and cuts its output into batches.

use std::io::Read;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use memchr::memmem;
use tideload_base::{Error, Result, SourceFile};

use crate::convert::ColumnBuilder;
use crate::source::plain_text;
use crate::{BrokenRecord, Decoded, Origin, ReadSpec, Span, SplitBounds, explain};

/// The longest line of text or JSON document.
pub const MAX_RECORD_BYTES: usize = 64 << 20;
/// A block, its field offsets and its values stay in the second-level cache.
const BLOCK_BYTES: usize = 128 << 10;
/// A little over the default split, so that such a split is one batch.
const BATCH_BYTES: usize = 9 << 20;
const BATCH_CELLS: usize = 4 << 20;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// The bytes at hand: `data[from..]` starts on a record.
#[derive(Clone, Copy)]
pub(crate) struct Block<'a> {
    pub data: &'a [u8],
    pub from: usize,
    /// A record that starts here or later belongs to the next split.
    pub stop: usize,
    /// Whether the file ends where `data` does.
    pub is_last: bool,
}

/// What a syntax adds to, besides the columns.
#[derive(Default)]
pub(crate) struct Findings {
    pub rows: Vec<Range<u32>>,
    pub broken: Vec<BrokenRecord>,
    pub notes: Vec<String>,
}

pub(crate) trait Syntax: Send {
    fn terminator(&self) -> &[u8];

    /// Whether every split needs to see the start of the file.
    fn has_header(&self) -> bool {
        false
    }

    /// Reads what precedes the first record, and returns where that ends; or nothing if the block is too short.
    fn preamble(&mut self, block: Block, _notes: &mut Vec<String>) -> Result<Option<usize>> {
        Ok(Some(block.from))
    }

    /// Whether the block seems to start on a record, rather than inside a quoted value.
    fn is_plausible_start(&mut self, _block: Block) -> bool {
        true
    }

    /// Decodes the block's whole records, and returns where the first other one starts.
    fn decode(
        &mut self,
        block: Block,
        builders: &mut [ColumnBuilder],
        findings: &mut Findings,
    ) -> Result<usize>;

    /// Why a record might have grown past the limit.
    fn overlong_cause(&self) -> &'static str;
}

/// A growing window on the text of a file.
pub(crate) struct Window {
    input: Box<dyn Read + Send>,
    pub bytes: Vec<u8>,
    pub is_last: bool,
    raw_bytes_read: Arc<AtomicU64>,
}

struct Counted(Box<dyn Read + Send>, Arc<AtomicU64>);

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        self.0
            .read(buffer)
            .inspect(|count| _ = self.1.fetch_add(*count as u64, Ordering::Relaxed))
    }
}

impl Window {
    fn open(file: &dyn SourceFile, spec: &ReadSpec, likely: Range<u64>) -> Result<Self> {
        let raw_bytes_read = Arc::new(AtomicU64::new(0));
        let mut input = file.stream(likely)?;
        // A file of no bytes has no rows, even if it should have had a compression header.
        if !spec.is_splittable() && file.size() > 0 {
            input = plain_text(Box::new(Counted(input, raw_bytes_read.clone())), spec)?;
        }
        Ok(Self {
            input,
            bytes: Vec::new(),
            is_last: false,
            raw_bytes_read,
        })
    }

    fn read_more(&mut self, count: usize) -> Result<()> {
        self.bytes.reserve(count);
        let read = self
            .input
            .by_ref()
            .take(count as u64)
            .read_to_end(&mut self.bytes)
            .map_err(Error::reading)?;
        self.is_last = read < count;
        Ok(())
    }

    /// Opens the start of a file, and widens the view until `look` finds what it wants.
    pub(crate) fn examine<T>(
        file: &dyn SourceFile,
        spec: &ReadSpec,
        likely_end: u64,
        mut look: impl FnMut(Block) -> Result<Option<T>>,
    ) -> Result<(Self, T)> {
        let mut window = Self::open(file, spec, 0..likely_end)?;
        loop {
            window.read_more(window.bytes.len().max(16 << 10))?;
            // A table's own file starts with whatever its first value does.
            let is_verbatim = matches!(&spec.format, crate::Format::Text { dialect, .. } if dialect.keeps_blank_rows);
            explain::refuse_if_not_text(if is_verbatim { &[] } else { &window.bytes })?;
            let from = if window.bytes.starts_with(BYTE_ORDER_MARK) && !is_verbatim {
                BYTE_ORDER_MARK.len()
            } else {
                0
            };
            if let Some(found) = look(Block {
                data: &window.bytes,
                from,
                stop: usize::MAX,
                is_last: window.is_last,
            })? {
                return Ok((window, found));
            }
            if window.is_last || window.bytes.len() > MAX_RECORD_BYTES {
                return Err(overlong(
                    "the first record",
                    "Check the line terminator and the quotes.",
                ));
            }
        }
    }
}

fn overlong(what: &str, cause: &str) -> Error {
    Error::source(format_args!(
        "{what} is longer than the limit of {} MiB. {cause}",
        MAX_RECORD_BYTES >> 20
    ))
}

pub(crate) struct RecordReader {
    syntax: Box<dyn Syntax>,
    window: Window,
    /// The offset, in the file's text, of the window's first byte.
    base: u64,
    /// Where the next record starts in the window.
    from: usize,
    /// The end of the split's range.
    stop: u64,
    is_splittable: bool,
    is_done: bool,
    bounds: SplitBounds,
    notes: Vec<String>,
}

impl RecordReader {
    pub(crate) fn open(
        file: Arc<dyn SourceFile>,
        spec: &ReadSpec,
        mut syntax: Box<dyn Syntax>,
        span: Span,
    ) -> Result<Self> {
        let Range { start, end } = span.range;
        let mut notes = Vec::new();
        let mut head = None;
        if start == 0 || syntax.has_header() {
            let likely_end = if start == 0 { end } else { 16 << 10 };
            head = Some(Window::examine(&*file, spec, likely_end, |block| {
                syntax.preamble(block, &mut notes)
            })?);
        }
        // A guess looks back far enough to see a terminator that ends where the range starts.
        let base = if span.starts_on_record {
            start
        } else {
            start.saturating_sub(syntax.terminator().len() as u64)
        };
        let (window, from) = match head {
            Some(head) if start == 0 => head,
            _ => (Window::open(&*file, spec, base..end)?, 0),
        };
        let is_splittable = spec.is_splittable();
        let stop = if is_splittable { end } else { u64::MAX };
        let bounds = SplitBounds {
            start,
            end: start,
            lines: 0,
        };
        let mut reader = Self {
            syntax,
            window,
            base,
            from,
            stop,
            is_splittable,
            is_done: false,
            bounds,
            notes,
        };
        if start > 0 && !span.starts_on_record {
            reader.guess_start()?;
        }
        Ok(reader)
    }

    pub(crate) fn bounds(&self) -> SplitBounds {
        self.bounds
    }

    fn stop_in_window(&self) -> usize {
        self.stop
            .saturating_sub(self.base)
            .try_into()
            .unwrap_or(usize::MAX)
    }

    /// Moves to the first line that looks like the start of a record.
    fn guess_start(&mut self) -> Result<()> {
        let terminator = self.syntax.terminator().to_vec();
        let stop = self.stop_in_window();
        let skip = loop {
            self.window
                .read_more(self.window.bytes.len().max(stop.clamp(4 << 10, 32 << 10)))?;
            let Window { bytes, is_last, .. } = &self.window;
            let mut lines = memmem::find_iter(bytes, &terminator)
                .map(|at| at + terminator.len())
                .take(200)
                .peekable();
            if let Some(&first) = lines.peek() {
                let block = |from: usize| {
                    let end = bytes.len().min(from + (8 << 10));
                    Block {
                        data: &bytes[..end],
                        from,
                        stop: usize::MAX,
                        is_last: *is_last && end == bytes.len(),
                    }
                };
                break lines
                    .find(|from| self.syntax.is_plausible_start(block(*from)))
                    .unwrap_or(first);
            }
            if *is_last || bytes.len() > stop.min(MAX_RECORD_BYTES) {
                self.is_done = true;
                break bytes.len();
            }
        };
        self.window.bytes.drain(..skip);
        self.base += skip as u64;
        // A split that found no line must not claim to start where one does.
        let start = if self.is_done { u64::MAX } else { self.base };
        self.bounds = SplitBounds {
            start,
            end: start,
            lines: 0,
        };
        Ok(())
    }

    pub(crate) fn next(&mut self, builders: &mut [ColumnBuilder]) -> Result<Option<Decoded>> {
        if self.is_done {
            return Ok(None);
        }
        let stop = self.stop_in_window();
        let mut findings = Findings {
            notes: std::mem::take(&mut self.notes),
            ..Findings::default()
        };
        if !self.window.is_last {
            self.window
                .bytes
                .reserve(stop.min(BATCH_BYTES) + BLOCK_BYTES);
        }
        let mut lines = count_lines(&self.window.bytes[..self.from], self.syntax.terminator());
        while self.from < BATCH_BYTES && findings.rows.len() * builders.len() < BATCH_CELLS {
            let Window { bytes, is_last, .. } = &self.window;
            if self.from < stop {
                let block = Block {
                    data: bytes,
                    from: self.from,
                    stop,
                    is_last: *is_last,
                };
                self.from = self.syntax.decode(block, builders, &mut findings)?;
                // Now, while the block is in the cache.
                lines += count_lines(&bytes[block.from..self.from], self.syntax.terminator());
            }
            self.is_done = *is_last || self.from >= stop;
            if self.is_done {
                break;
            }
            let unfinished = bytes.len() - self.from;
            if unfinished > MAX_RECORD_BYTES {
                let place = format!("the record at byte {}", self.base + self.from as u64);
                return Err(overlong(&place, self.syntax.overlong_cause()));
            }
            // Doubling the view of a long record keeps the repeated scans of it linear.
            let wanted = stop
                .saturating_sub(bytes.len())
                .saturating_add(4 << 10)
                .min(BLOCK_BYTES);
            self.window.read_more(
                wanted
                    .max(unfinished)
                    .min(MAX_RECORD_BYTES + 1 - unfinished),
            )?;
        }
        Ok(Some(self.cut_batch(builders, findings, lines)))
    }

    fn cut_batch(
        &mut self,
        builders: &mut [ColumnBuilder],
        findings: Findings,
        lines: u64,
    ) -> Decoded {
        let rest = self.window.bytes.split_off(self.from);
        let bytes = std::mem::replace(&mut self.window.bytes, rest);
        let terminator = self.syntax.terminator().to_vec();
        let lines_before = self.bounds.lines;
        self.bounds.lines += lines;
        self.base += bytes.len() as u64;
        self.bounds.end = self.base;
        self.from = 0;
        Decoded {
            rows: findings.rows.len(),
            columns: builders.iter_mut().map(ColumnBuilder::finish).collect(),
            broken: findings.broken,
            skipped_rows: 0,
            notes: findings.notes,
            input_bytes: if self.is_splittable {
                bytes.len() as u64
            } else {
                self.window.raw_bytes_read.swap(0, Ordering::Relaxed)
            },
            origin: Origin::Text {
                bytes,
                rows: findings.rows,
                lines_before,
                terminator,
            },
        }
    }
}

pub fn count_lines(bytes: &[u8], terminator: &[u8]) -> u64 {
    match terminator {
        [byte] => memchr::memchr_iter(*byte, bytes).count() as u64,
        _ => memmem::find_iter(bytes, terminator).count() as u64,
    }
}
