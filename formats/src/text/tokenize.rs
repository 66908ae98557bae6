//! Cuts a block into records and fields.
//!
//! Regular text is cut with bit arithmetic alone. Anything else (a delimiter of several bytes, an escape, a quote
//! in the middle of a field) sends the block to a state machine that visits only the bytes that matter.

use std::ops::Range;

use super::Dialect;
use super::classify::{self, Set};
use crate::records::Block;

#[derive(Clone, Copy)]
pub(super) struct Record {
    pub start: u32,
    /// The index of its first field in [`Tokens::ends`].
    pub first: u32,
    pub count: u32,
}

#[derive(Default)]
pub(super) struct Tokens {
    /// Where each field ends.
    pub ends: Vec<u32>,
    pub records: Vec<Record>,
    /// False only if no field holds an escape, or a quote other than its outer two.
    pub may_have_escapes: bool,
    /// Whether the last record runs to the end of the file in an open quote.
    pub ends_inside_quotes: bool,
    /// The record being cut.
    open_start: usize,
    open_first: usize,
}

impl Tokens {
    /// Cuts the block's whole records, and returns where the first other one starts.
    pub(super) fn scan(&mut self, block: Block, dialect: &Dialect) -> usize {
        let is_inside_quotes = match dialect.instructions.0 {
            Set::Portable => self.scan_with(block, dialect, classify::portable),
            // SAFETY: `Instructions` holds this set only after the processor reported its features.
            #[cfg(target_arch = "x86_64")]
            Set::Avx2 => unsafe { self.scan_avx2(block, dialect) },
            // SAFETY: as above.
            #[cfg(target_arch = "aarch64")]
            Set::Neon => unsafe { self.scan_neon(block, dialect) },
        };
        if block.is_last && self.open_start < block.data.len() {
            self.ends.push(block.data.len() as u32);
            self.close_record(self.ends.len(), block.data.len());
            self.ends_inside_quotes = is_inside_quotes;
        }
        let owned = self
            .records
            .partition_point(|record| (record.start as usize) < block.stop);
        let end = self
            .records
            .get(owned)
            .map_or(self.open_start, |record| record.start as usize);
        self.ends_inside_quotes &= owned == self.records.len();
        self.records.truncate(owned);
        if dialect.terminator == b"\n" {
            for record in &self.records {
                let end = &mut self.ends[(record.first + record.count - 1) as usize];
                let is_bare = *end > record.start && block.data[*end as usize - 1] == b'\r';
                *end -= u32::from(is_bare && !dialect.separator.ends_with(b"\r"));
            }
        }
        end
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2,bmi1,popcnt")]
    fn scan_avx2(&mut self, block: Block, dialect: &Dialect) -> bool {
        self.scan_with(block, dialect, |chunk, byte| classify::avx2(chunk, byte))
    }

    #[cfg(target_arch = "aarch64")]
    #[target_feature(enable = "neon")]
    fn scan_neon(&mut self, block: Block, dialect: &Dialect) -> bool {
        self.scan_with(block, dialect, |chunk, byte| classify::neon(chunk, byte))
    }

    /// Returns whether the block ends inside quotes.
    #[inline(always)]
    fn scan_with(
        &mut self,
        block: Block,
        dialect: &Dialect,
        find: impl Fn(&[u8; 64], u8) -> u64 + Copy,
    ) -> bool {
        self.reset(block.from);
        if let Some(is_inside_quotes) = self.scan_regular(block, dialect, find) {
            return is_inside_quotes;
        }
        self.reset(block.from);
        self.scan_general(block, dialect, find)
    }

    fn reset(&mut self, from: usize) {
        self.ends.clear();
        self.records.clear();
        (self.may_have_escapes, self.ends_inside_quotes) = (false, false);
        (self.open_start, self.open_first) = (from, 0);
    }

    #[inline(always)]
    fn close_record(&mut self, fields_end: usize, next_start: usize) {
        let (start, first) = (self.open_start as u32, self.open_first as u32);
        self.records.push(Record {
            start,
            first,
            count: fields_end as u32 - first,
        });
        (self.open_start, self.open_first) = (next_start, fields_end);
    }

    /// Gives up, with `None`, on text that is not regular.
    #[inline(always)]
    fn scan_regular(
        &mut self,
        block: Block,
        dialect: &Dialect,
        find: impl Fn(&[u8; 64], u8) -> u64,
    ) -> Option<bool> {
        let (&[separator], &[terminator]) = (&dialect.separator[..], &dialect.terminator[..])
        else {
            return None;
        };
        if dialect
            .escape
            .is_some_and(|escape| memchr::memchr(escape, &block.data[block.from..]).is_some())
        {
            return None;
        }
        // What the last byte of the chunk before was: inside quotes (all bits), a field's end, a closing quote.
        let (mut was_inside, mut was_end, mut was_closer) = (0u64, 1u64, 0u64);
        let mut chunks = Chunks::new(block);
        while let Some((base, chunk, valid)) = chunks.next() {
            let quotes = dialect.quote.map_or(0, |quote| find(chunk, quote) & valid);
            let inside = [1, 2, 4, 8, 16, 32]
                .into_iter()
                .fold(quotes, |parity, shift| parity ^ parity << shift)
                ^ was_inside;
            let mut line_ends = find(chunk, terminator) & valid & !inside;
            let field_ends = find(chunk, separator) & valid & !inside | line_ends;
            // Counting quotes is right only if each opening one starts a field or doubles a closing one.
            let (openers, closers) = (quotes & inside, quotes & !inside);
            let doubled = openers & (closers << 1 | was_closer);
            if openers & !doubled & !(field_ends << 1 | was_end) != 0 {
                return None;
            }
            self.may_have_escapes |= doubled != 0;
            (was_inside, was_end, was_closer) = (
                ((inside as i64) >> 63) as u64,
                field_ends >> 63,
                closers >> 63,
            );

            let fields_before = self.ends.len();
            self.push_positions(base, field_ends);
            while line_ends != 0 {
                let through_line = line_ends ^ (line_ends - 1);
                let fields = (field_ends & through_line).count_ones() as usize;
                self.close_record(
                    fields_before + fields,
                    base + line_ends.trailing_zeros() as usize + 1,
                );
                line_ends &= line_ends - 1;
            }
        }
        Some(was_inside != 0)
    }

    /// Writes positions twelve at a time, needed or not: a loop that stops at the last bit mispredicts on every chunk.
    #[inline(always)]
    fn push_positions(&mut self, base: usize, mut bits: u64) {
        let length = self.ends.len() + bits.count_ones() as usize;
        loop {
            let mut group = [0; 12];
            for position in &mut group {
                *position = base as u32 + bits.trailing_zeros();
                bits &= bits.wrapping_sub(1);
            }
            self.ends.extend_from_slice(&group);
            if bits == 0 {
                return self.ends.truncate(length);
            }
        }
    }

    #[inline(always)]
    fn scan_general(
        &mut self,
        block: Block,
        dialect: &Dialect,
        find: impl Fn(&[u8; 64], u8) -> u64,
    ) -> bool {
        let Dialect {
            separator,
            terminator,
            quote,
            escape,
            ..
        } = dialect;
        let data = block.data;
        let is_at = |at: usize, delimiter: &[u8]| {
            data[at] == delimiter[0]
                && data.len() - at >= delimiter.len()
                && (1..delimiter.len()).all(|i| data[at + i] == delimiter[i])
        };
        let (mut field_start, mut resume_at, mut is_inside) = (block.from, block.from, false);
        let mut chunks = Chunks::new(block);
        while let Some((base, chunk, valid)) = chunks.next() {
            let marks = quote.map_or(0, |quote| find(chunk, quote))
                | escape.map_or(0, |escape| find(chunk, escape));
            let mut events =
                (find(chunk, separator[0]) | find(chunk, terminator[0]) | marks) & valid;
            while events != 0 {
                let at = base + events.trailing_zeros() as usize;
                events &= events - 1;
                if at < resume_at {
                    continue;
                }
                let byte = Some(data[at]);
                if byte == *escape
                    || (is_inside && byte == *quote && data.get(at + 1).copied() == *quote)
                {
                    self.may_have_escapes = true;
                    resume_at = at + 2;
                } else if byte == *quote {
                    self.may_have_escapes |= !is_inside && at != field_start;
                    is_inside = !is_inside && at == field_start;
                } else if !is_inside {
                    let ends_line = is_at(at, terminator);
                    if ends_line || is_at(at, separator) {
                        self.ends.push(at as u32);
                        field_start = at
                            + if ends_line {
                                terminator.len()
                            } else {
                                separator.len()
                            };
                        resume_at = field_start;
                    }
                    if ends_line {
                        self.close_record(self.ends.len(), field_start);
                    }
                }
            }
        }
        is_inside
    }

    /// The record without its terminator.
    pub(super) fn span(&self, record: Record) -> Range<u32> {
        record.start..self.ends[(record.first + record.count - 1) as usize]
    }

    pub(super) fn line<'a>(&self, data: &'a [u8], record: Record) -> &'a [u8] {
        &data[record.start as usize..self.span(record).end as usize]
    }

    pub(super) fn fields<'a>(
        &'a self,
        data: &'a [u8],
        record: Record,
        dialect: &'a Dialect,
    ) -> impl Iterator<Item = &'a [u8]> {
        let ends = &self.ends[record.first as usize..][..record.count as usize];
        ends.iter().scan(record.start as usize, move |start, &end| {
            Some(
                &data[std::mem::replace(start, end as usize + dialect.separator.len())
                    ..end as usize],
            )
        })
    }

    /// Whether the record is nothing but separators and spaces.
    #[inline]
    pub(super) fn is_blank(&self, data: &[u8], record: Record, dialect: &Dialect) -> bool {
        let starts_with_value =
            self.ends[record.first as usize] > record.start && data[record.start as usize] > b' ';
        !starts_with_value
            && self
                .fields(data, record, dialect)
                .all(|field| field.trim_ascii().is_empty())
    }
}

/// The 64-byte chunks of a block, each with its offset and a mask of its real bytes. The last is padded.
struct Chunks<'a> {
    data: &'a [u8],
    next: usize,
    tail: [u8; 64],
}

impl<'a> Chunks<'a> {
    fn new(block: Block<'a>) -> Self {
        Self {
            data: block.data,
            next: block.from,
            tail: [0; 64],
        }
    }

    #[inline(always)]
    fn next(&mut self) -> Option<(usize, &[u8; 64], u64)> {
        let (base, rest) = (self.next, self.data.get(self.next..)?);
        self.next += 64;
        if let Some(chunk) = rest.first_chunk() {
            return Some((base, chunk, u64::MAX));
        }
        self.tail[..rest.len()].copy_from_slice(rest);
        Some((base, &self.tail, (1 << rest.len()) - 1))
    }
}
