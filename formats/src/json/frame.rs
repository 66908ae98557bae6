//! Finds where each JSON document starts and ends.

use std::ops::Range;

use tideload_base::{Error, Result};

use crate::records::Block;
use crate::{JsonOptions, abridge};

/// The deepest that arrays and objects may nest.
pub const MAX_JSON_DEPTH: usize = 128;

pub(super) struct Framer {
    by_line: bool,
    /// Whether the elements of top-level arrays are the documents. They stream, so the array may be of any size.
    unwraps_arrays: bool,
    place: Place,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Outside,
    BeforeElement,
    AfterElement,
}

impl Framer {
    pub(super) fn new(options: &JsonOptions) -> Self {
        Self {
            by_line: options.by_line,
            unwraps_arrays: options.strip_outer_array && options.root.is_none(),
            place: Place::Outside,
        }
    }

    /// The block's whole documents, none of them empty, and where the rest starts.
    pub(super) fn frame(&mut self, block: Block) -> Result<(Vec<Range<usize>>, usize)> {
        if self.by_line {
            lines(block)
        } else {
            self.values(block)
        }
    }

    fn values(&mut self, block: Block) -> Result<(Vec<Range<usize>>, usize)> {
        let (data, mut at, mut documents) = (block.data, block.from, Vec::new());
        let fault = |cause: &str, at: usize| {
            Error::source(format_args!(
                "the JSON is corrupt or cut short: {cause} at {:?}",
                abridge(&data[at..data.len().min(at + 60)])
            ))
        };
        while let Some(&byte) = data.get(at) {
            match (self.place, byte) {
                (_, b' ' | b'\t' | b'\r' | b'\n') => {}
                (Place::Outside, b'[') if self.unwraps_arrays => self.place = Place::BeforeElement,
                (Place::Outside, _) if self.unwraps_arrays => {
                    return Err(fault("strip_outer_array is set, but there is no array", at));
                }
                (Place::BeforeElement | Place::AfterElement, b']') => self.place = Place::Outside,
                (Place::AfterElement, b',') => self.place = Place::BeforeElement,
                (Place::AfterElement, _) => return Err(fault("expected a comma", at)),
                (_, b',' | b']' | b'}') => return Err(fault("expected a value", at)),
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
                        return Err(fault("the file ends inside the value", at));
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
        Ok((documents, at))
    }
}

fn lines(block: Block) -> Result<(Vec<Range<usize>>, usize)> {
    let (data, mut at, mut documents) = (block.data, block.from, Vec::new());
    while at < block.stop.min(data.len()) {
        let Some(end) = memchr::memchr(b'\n', &data[at..])
            .map(|length| at + length + 1)
            .or(block.is_last.then_some(data.len()))
        else {
            break;
        };
        let start = end - data[at..end].trim_ascii_start().len();
        let line = data[start..end].trim_ascii_end();
        // Only a line with that many brackets can be too deep, and counting them is far quicker than following them.
        if memchr::memchr2_iter(b'[', b'{', line)
            .nth(MAX_JSON_DEPTH)
            .is_some()
        {
            value_length(line)?;
        }
        if !line.is_empty() {
            documents.push(start..start + line.len());
        }
        at = end;
    }
    Ok((documents, at))
}

/// The length of the value at the start of `data`, by its brackets and quotes alone; `None` if it does not end there.
fn value_length(data: &[u8]) -> Result<Option<usize>> {
    let (mut at, mut depth) = (0, 0);
    while let Some(&byte) = data.get(at) {
        match byte {
            b'"' => loop {
                let Some(step) = data
                    .get(at + 1..)
                    .and_then(|rest| memchr::memchr2(b'"', b'\\', rest))
                else {
                    return Ok(None);
                };
                at += step + 1;
                if data[at] == b'"' {
                    break;
                }
                at += 1;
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
