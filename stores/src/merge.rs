//! Merges sorted streams of files into one.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use tideload_base::{FileVersion, Result};

use crate::store::FileStream;

/// Merges streams that are each sorted by location into one sorted stream.
///
/// A location that several streams hold comes once, from the first of them. No stream is read
/// before the first file is asked for, and the first error ends the merged stream.
pub fn merge_sorted(streams: Vec<FileStream>) -> FileStream {
    Box::new(Merge {
        to_advance: (0..streams.len()).collect(),
        streams,
        heads: BinaryHeap::new(),
        last_location: None,
    })
}

/// The next file of one stream. The derived order compares the fields from top to bottom.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Head {
    location: String,
    stream: usize,
    size: u64,
    version: String,
}

struct Merge {
    streams: Vec<FileStream>,
    /// The streams whose next file is not in `heads` yet. They are advanced as late as possible,
    /// so that a file at hand never waits for the listing of the one after it.
    to_advance: Vec<usize>,
    heads: BinaryHeap<Reverse<Head>>,
    last_location: Option<String>,
}

impl Merge {
    fn advance_streams(&mut self) -> Result<()> {
        for stream in self.to_advance.drain(..) {
            if let Some(file) = self.streams[stream].next() {
                let file = file?;
                self.heads.push(Reverse(Head {
                    location: file.location,
                    stream,
                    size: file.size,
                    version: file.version,
                }));
            }
        }
        Ok(())
    }
}

impl Iterator for Merge {
    type Item = Result<FileVersion>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Err(error) = self.advance_streams() {
                self.heads.clear();
                self.streams.clear();
                return Some(Err(error));
            }
            let Reverse(head) = self.heads.pop()?;
            self.to_advance.push(head.stream);
            if self.last_location.as_ref() == Some(&head.location) {
                continue;
            }
            self.last_location = Some(head.location.clone());
            return Some(Ok(FileVersion {
                location: head.location,
                size: head.size,
                version: head.version,
            }));
        }
    }
}
