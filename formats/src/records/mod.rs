//! What the formats of records, delimited text and JSON, have in common.
//!
//! A [`RecordReader`] decompresses a file, finds where a split starts, and feeds blocks of text to
//! a [`Syntax`], which is the only part that such a format has to write.

mod decompress;
mod footer;
mod hadoop;
mod parallel;
mod reader;
mod source;
mod unpacked;
mod window;

use std::ops::Range;
use std::sync::Arc;

use memchr::memmem;
use tideload_base::{Error, Result, SourceFile};

use self::parallel::{ParallelReader, is_read_in_parallel};
use self::reader::RecordReader;
pub use self::source::encoding_named;
pub(crate) use self::window::RecordFile;
use crate::convert::ColumnBuilder;
use crate::decoded::BrokenRecord;
use crate::limit::BatchLimit;
use crate::reader::{OpenSplit, Span};
use crate::spec::ReadSpec;

/// The size of the longest line of text or JSON document that can be read.
pub const MAX_RECORD_BYTES: usize = 64 << 20;

/// The bytes at hand.
#[derive(Clone, Copy)]
pub(crate) struct Block<'a> {
    /// The text. Every offset that a syntax reports counts from its start.
    pub data: &'a [u8],
    /// The offset of the first record that has not been read.
    pub from: usize,
    /// A record that starts here or later belongs to the next split.
    pub stop: usize,
    /// Whether the file ends where `data` does.
    pub is_last: bool,
}

/// What a syntax finds in the blocks of one batch, besides the values of the columns.
#[derive(Default)]
pub(crate) struct Findings {
    /// Where each row lies in the text.
    pub rows: Vec<Range<u32>>,
    /// The records that are not rows.
    pub broken: Vec<BrokenRecord>,
    /// The number of lines that were skipped because all their fields are empty.
    pub blank_rows: u64,
    /// Things about the file that the user should hear of.
    pub notes: Vec<String>,
}

/// Parses the records of one split.
pub(crate) trait Syntax: Send {
    /// Returns the bytes that end a line.
    fn terminator(&self) -> &[u8];

    /// Returns whether a record can be found from the middle of the text.
    fn can_split(&self) -> bool {
        true
    }

    /// Returns whether the file's first bytes are data, whatever they look like.
    fn is_verbatim(&self) -> bool {
        false
    }

    /// Makes a parser for a later part of the same file, which need not see the file's start.
    fn fork(&self) -> Box<dyn Syntax>;

    /// Returns whether every split needs to see the start of the file.
    fn has_header(&self) -> bool {
        false
    }

    /// Reads what precedes the first record, and returns where that ends. It returns `None` if the
    /// block is too short to tell.
    fn preamble(&mut self, block: Block, _notes: &mut Vec<String>) -> Result<Option<usize>> {
        Ok(Some(block.from))
    }

    /// Returns whether the block seems to start on a record, rather than inside a quoted value.
    fn is_plausible_start(&mut self, _block: Block) -> bool {
        true
    }

    /// Returns an offset before which at most `rows` rows of the block start, and at least one
    /// record. It returns `None` if the block has no more rows than that.
    fn offset_after(&self, block: Block, rows: usize) -> Option<usize> {
        offset_after_lines(block, self.terminator(), rows)
    }

    /// Decodes the block's whole records, and returns where the first other one starts.
    fn decode(
        &mut self,
        block: Block,
        builders: &mut [ColumnBuilder],
        findings: &mut Findings,
    ) -> Result<usize>;

    /// Tells the user why a record might have grown past [`MAX_RECORD_BYTES`].
    fn overlong_cause(&self) -> &'static str;
}

/// Opens one split of a file of records.
pub(crate) fn open_split(
    file: Arc<dyn SourceFile>,
    spec: Arc<ReadSpec>,
    syntax: Box<dyn Syntax>,
    span: Span,
) -> Result<Box<dyn OpenSplit>> {
    if is_read_in_parallel(&spec, file.size()) {
        return Ok(Box::new(ParallelReader::open(file, spec, syntax)?));
    }
    let file = RecordFile {
        file: &*file,
        spec: &spec,
        is_splittable: spec.is_plain_utf8() && syntax.can_split(),
        is_verbatim: syntax.is_verbatim(),
    };
    Ok(Box::new(RecordReader::open(file, syntax, span)?))
}

/// Counts the line terminators in `bytes`.
pub fn count_lines(bytes: &[u8], terminator: &[u8]) -> u64 {
    match terminator {
        [byte] => memchr::memchr_iter(*byte, bytes).count() as u64,
        _ => memmem::find_iter(bytes, terminator).count() as u64,
    }
}

/// Returns where a block's line number `count` ends, if it has that many.
pub(crate) fn offset_after_lines(block: Block, terminator: &[u8], count: usize) -> Option<usize> {
    let rest = &block.data[block.from..];
    // Counting is far quicker than finding each, and most blocks have room to spare.
    if rest.len() <= count || count_lines(rest, terminator) < count as u64 {
        return None;
    }
    let at = memmem::find_iter(rest, terminator).nth(count - 1)?;
    Some(block.from + at + terminator.len())
}

/// Returns the limit of a spec's batches, with what each record comes to besides its own text.
pub(crate) fn limit_of(spec: &ReadSpec) -> BatchLimit {
    // A field has a place in the text, and a wanted one has a value or an offset too.
    let mut row_bytes = 8 * (1 + spec.fields.len() + spec.wanted.len());
    for wanted in &spec.wanted {
        row_bytes += spec.fields[wanted.field]
            .default
            .as_ref()
            .map_or(0, String::len);
    }
    let mut limit = spec.limit.with_added(row_bytes);
    // The text stays beside its values, so that a bad row can be shown.
    limit.growth.copies = limit.growth.copies.saturating_add(1);
    limit
}

fn overlong(what: &str, cause: &str) -> Error {
    Error::source(format_args!(
        "{what} is longer than the limit of {} MiB. {cause}",
        MAX_RECORD_BYTES >> 20
    ))
}
