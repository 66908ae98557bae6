//! Finds where each JSON document starts and ends.

use std::ops::Range;

use tideload_base::{Error, Result};

use crate::excerpt::abridge;
use crate::records::Block;
use crate::spec::JsonOptions;

/// The deepest that arrays and objects may nest.
pub const MAX_JSON_DEPTH: usize = 128;

/// Cuts one block after another into documents, without parsing them.
pub(super) struct Framer {
    by_line: bool,
    /// Whether the elements of top-level arrays are the documents. They stream, so the array may be
    /// of any size.
    unwraps_arrays: bool,
    place: Place,
}

/// The documents of a block.
pub(super) struct Framed {
    /// Where each whole document lies. None of them is empty.
    pub documents: Vec<Range<usize>>,
    /// Where the text that is not framed yet starts.
    pub end: usize,
}

/// Where the framer is, relative to a top-level array that it unwraps.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Outside,
    BeforeElement,
    AfterElement,
}

impl Framer {
    /// Makes a framer that is at the start of a split.
    pub(super) fn new(options: &JsonOptions) -> Self {
        Self {
            by_line: options.by_line,
            unwraps_arrays: options.strip_outer_array && options.root.is_none(),
            place: Place::Outside,
        }
    }

    /// Finds the block's whole documents.
    pub(super) fn frame(&mut self, block: Block) -> Result<Framed> {
        if self.by_line {
            Ok(lines(block))
        } else {
            self.values(block)
        }
    }

    /// Frames documents by their brackets.
    fn values(&mut self, block: Block) -> Result<Framed> {
        let data = block.data;
        let mut at = block.from;
        let mut documents = Vec::new();
        while let Some(&byte) = data.get(at) {
            if at >= block.stop {
                return Ok(Framed { documents, end: at });
            }
            match (self.place, byte) {
                (_, b' ' | b'\t' | b'\r' | b'\n') => {}
                (Place::Outside, b'[') if self.unwraps_arrays => self.place = Place::BeforeElement,
                (Place::Outside, _) if self.unwraps_arrays => {
                    return Err(corrupt(
                        "strip_outer_array is set, but there is no array",
                        &data[at..],
                    ));
                }
                (Place::BeforeElement | Place::AfterElement, b']') => self.place = Place::Outside,
                (Place::AfterElement, b',') => self.place = Place::BeforeElement,
                (Place::AfterElement, _) => return Err(corrupt("expected a comma", &data[at..])),
                (_, b',' | b']' | b'}') => return Err(corrupt("expected a value", &data[at..])),
                _ => match value_length(&data[at..])? {
                    Some(length) => {
                        documents.push(at..at + length);
                        at += length - 1;
                        self.place = if self.unwraps_arrays {
                            Place::AfterElement
                        } else {
                            Place::Outside
                        };
                    }
                    None if block.is_last => {
                        return Err(corrupt("the file ends inside the value", &data[at..]));
                    }
                    None => break,
                },
            }
            at += 1;
        }
        if block.is_last && self.place != Place::Outside {
            return Err(Error::source(
                "the JSON is cut short: the file ends inside the outer array",
            ));
        }
        Ok(Framed { documents, end: at })
    }
}

/// Makes the error for JSON that cannot be framed from the start of `rest` on.
fn corrupt(cause: &str, rest: &[u8]) -> Error {
    Error::source(format_args!(
        "the JSON is corrupt or cut short: {cause} at {:?}",
        abridge(&rest[..rest.len().min(60)])
    ))
}

/// Fails if a document nests too deeply.
pub(super) fn check_depth(document: &[u8]) -> Result<()> {
    // Only one with that many brackets can, and counting them is far quicker than following them.
    let mut openers = memchr::memchr2_iter(b'[', b'{', document);
    if openers.nth(MAX_JSON_DEPTH).is_some() {
        value_length(document)?;
    }
    Ok(())
}

/// Frames one document a line, whatever its depth.
fn lines(block: Block) -> Framed {
    let data = block.data;
    let mut at = block.from;
    let mut documents = Vec::new();
    while at < block.stop.min(data.len()) {
        let end = match memchr::memchr(b'\n', &data[at..]) {
            Some(length) => at + length + 1,
            None if block.is_last => data.len(),
            None => break,
        };
        let start = end - data[at..end].trim_ascii_start().len();
        let line = data[start..end].trim_ascii_end();
        if !line.is_empty() {
            documents.push(start..start + line.len());
        }
        at = end;
    }
    Framed { documents, end: at }
}

/// Returns the length of the value at the start of `data`, by its brackets and quotes alone, or
/// `None` if it does not end there. It fails if the value nests too deeply.
fn value_length(data: &[u8]) -> Result<Option<usize>> {
    let mut at = 0;
    let mut depth = 0;
    while let Some(&byte) = data.get(at) {
        match byte {
            b'"' => match closing_quote(data, at) {
                Some(closer) => at = closer,
                None => return Ok(None),
            },
            b'{' | b'[' if depth == MAX_JSON_DEPTH => {
                return Err(Error::source(format_args!(
                    "a JSON value nests deeper than the limit of {MAX_JSON_DEPTH} levels"
                )));
            }
            b'{' | b'[' => depth += 1,
            b'}' | b']' | b',' | b' ' | b'\t' | b'\r' | b'\n' if depth == 0 => return Ok(Some(at)),
            b'}' | b']' => depth -= 1,
            _ => {}
        }
        at += 1;
        if depth == 0 && matches!(byte, b'"' | b'}' | b']') {
            return Ok(Some(at));
        }
    }
    Ok(None)
}

/// Returns the offset of the quote that closes the string which opens at `opener`.
#[inline]
fn closing_quote(data: &[u8], opener: usize) -> Option<usize> {
    let mut at = opener + 1;
    loop {
        at += memchr::memchr2(b'"', b'\\', data.get(at..)?)?;
        if data[at] == b'"' {
            return Some(at);
        }
        // Skip the backslash and the byte that it escapes.
        at += 2;
    }
}
