//! Compresses each page by the cheapest method that does about as well as zstd's level 1.
//!
//! Most of zstd's time goes into the search for repeats, which finds nothing in packed codes, and
//! nothing that is not known beforehand in numbers and ids. Every method here gives an ordinary zstd
//! frame.

use std::io;

use foldhash::HashMap;
use zstd::bulk::Compressor;
use zstd::zstd_safe::compress_bound;

use super::strided::{self, Tail};
use super::zstd_frame::{Frame, Huffman};

/// A page below this size cannot shrink.
const TINY_BYTES: usize = 32;
/// A page below this size says too little about the other pages of its column.
const SMALL_BYTES: usize = 512;
/// A trial compresses at most this much of a page.
const SAMPLE_BYTES: usize = 64 << 10;
/// A cheaper method wins a trial if its result is at most this many percent larger.
const TOLERATED_PERCENT: usize = 3;
const MAX_PAGES_BETWEEN_TRIALS: u32 = 64;

/// The pages that are likely to compress alike.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Series {
    /// The index of the leaf column.
    pub leaf: usize,
    pub content: Content,
}

/// What a page holds.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Content {
    Dictionary,
    Codes,
    Values,
}

/// A page before compression.
#[derive(Clone, Copy)]
pub(super) struct Page<'a> {
    pub bytes: &'a [u8],
    pub tail: Tail,
    pub series: Series,
}

impl Page<'_> {
    fn sample(self) -> Self {
        Self {
            bytes: &self.bytes[..self.tail.sample_length(self.bytes, SAMPLE_BYTES)],
            ..self
        }
    }
}

/// The ways to make a frame, from the cheapest to the dearest.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Method {
    /// The bytes stay as they are.
    Stored,
    /// Values keep only the bytes in which they differ from the one before.
    Strided,
    /// Those bytes also get Huffman codes.
    StridedHuffman,
    /// Common bytes get short codes.
    Huffman,
    Full,
}

/// The method that a series uses. The more trials agree on it, the rarer they become.
struct Habit {
    method: Method,
    pages_between_trials: u32,
    pages_until_trial: u32,
}

pub(super) struct QuickZstd {
    full: Compressor<'static>,
    huffman: Huffman,
    habits: HashMap<Series, Habit>,
}

impl QuickZstd {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self {
            full: Compressor::new(1)?,
            huffman: Huffman::new()?,
            habits: HashMap::default(),
        })
    }

    /// Replaces the contents of `out` with a frame that holds the page.
    pub(super) fn compress(&mut self, page: Page, out: &mut Vec<u8>) -> io::Result<()> {
        let method = match page.bytes.len() {
            ..TINY_BYTES => Method::Stored,
            TINY_BYTES..SMALL_BYTES => Method::Full,
            _ => self.method_for(page, out)?,
        };
        if !self.compress_by(method, page, out)? {
            self.compress_by(Method::Full, page, out)?;
        }
        Ok(())
    }

    fn method_for(&mut self, page: Page, scratch: &mut Vec<u8>) -> io::Result<Method> {
        if let Some(habit) = self.habits.get_mut(&page.series)
            && habit.pages_until_trial > 0
        {
            habit.pages_until_trial -= 1;
            return Ok(habit.method);
        }
        let method = self.hold_trial(page.sample(), scratch)?;
        let pages = match self.habits.get(&page.series) {
            Some(habit) if habit.method == method => habit.pages_between_trials * 3,
            _ => 1,
        };
        let pages = pages.min(MAX_PAGES_BETWEEN_TRIALS);
        let habit = Habit {
            method,
            pages_between_trials: pages,
            pages_until_trial: pages,
        };
        self.habits.insert(page.series, habit);
        Ok(method)
    }

    fn hold_trial(&mut self, sample: Page, scratch: &mut Vec<u8>) -> io::Result<Method> {
        self.compress_by(Method::Full, sample, scratch)?;
        let tolerated = scratch.len() * (100 + TOLERATED_PERCENT) / 100;
        for method in [
            Method::Stored,
            Method::Strided,
            Method::StridedHuffman,
            Method::Huffman,
        ] {
            if self.compress_by(method, sample, scratch)? && scratch.len() <= tolerated {
                return Ok(method);
            }
        }
        Ok(Method::Full)
    }

    /// Returns false if the method does not apply to the page.
    fn compress_by(&mut self, method: Method, page: Page, out: &mut Vec<u8>) -> io::Result<bool> {
        let Page { bytes, tail, .. } = page;
        out.clear();
        out.reserve(compress_bound(bytes.len()));
        match method {
            Method::Stored => Frame::start(bytes, None, out).finish(),
            Method::Strided => return strided::compress(bytes, tail, None, out),
            Method::StridedHuffman => {
                return strided::compress(bytes, tail, Some(&mut self.huffman), out);
            }
            Method::Huffman => self.huffman.compress(bytes, out)?,
            Method::Full => {
                self.full.compress_to_buffer(bytes, out)?;
            }
        }
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SERIES: Series = Series {
        leaf: 0,
        content: Content::Values,
    };

    /// Compresses a page, checks the frame, and returns its size.
    fn compressed_size(zstd: &mut QuickZstd, bytes: &[u8], tail: Tail) -> usize {
        let mut frame = Vec::new();
        let series = SERIES;
        zstd.compress(
            Page {
                bytes,
                tail,
                series,
            },
            &mut frame,
        )
        .unwrap();
        assert_eq!(zstd::bulk::decompress(&frame, bytes.len()).unwrap(), bytes);
        frame.len()
    }

    #[test]
    fn each_kind_of_page_gets_its_method() {
        let mut random = fastrand::Rng::with_seed(3);
        let noise: Vec<u8> = (0..99_000).map(|_| random.u8(..)).collect();
        let prices = (0..30_000).flat_map(|_| random.u64(..9_000_000).to_le_bytes());
        let prices: Vec<u8> = prices.collect();
        let hashes: Vec<u8> = (0..99_000).map(|_| random.digit(16) as u8).collect();
        let ids: String = (0..9000)
            .map(|_| format!("\x13\0\0\0id-{:016x}", random.u64(..)))
            .collect();
        let ids = ids.into_bytes();
        let phrases = [
            "the first of them, ",
            "and then another, ",
            "or none at all, ",
        ];
        let prose: String = (0..9000).map(|_| phrases[random.usize(..3)]).collect();
        for (bytes, tail, method) in [
            (&noise[..], Tail::Other, Method::Stored),
            (&prices[..], Tail::Words(0), Method::Strided),
            (&ids[..], Tail::Texts(0), Method::StridedHuffman),
            (&hashes[..], Tail::Other, Method::Huffman),
            (prose.as_bytes(), Tail::Other, Method::Full),
        ] {
            let mut zstd = QuickZstd::new().unwrap();
            let size = compressed_size(&mut zstd, bytes, tail);
            assert_eq!(zstd.habits[&SERIES].method, method);
            assert!(size * 100 <= zstd::bulk::compress(bytes, 1).unwrap().len() * 104);
        }
    }

    #[test]
    fn a_column_that_starts_to_repeat_is_compressed_again() {
        let mut random = fastrand::Rng::with_seed(4);
        let noise: Vec<u8> = (0..2000).map(|_| random.u8(..)).collect();
        let mut zstd = QuickZstd::new().unwrap();
        for _ in 0..500 {
            compressed_size(&mut zstd, &noise, Tail::Other);
        }
        let repeats = noise[..100].repeat(20);
        let sizes = (0..500).map(|_| compressed_size(&mut zstd, &repeats, Tail::Other));
        let missed = sizes.filter(|size| *size > 200).count();
        assert!(missed <= MAX_PAGES_BETWEEN_TRIALS as usize);
    }
}
