//! Cuts a block into records and fields.
//!
//! Regular text is cut with bit arithmetic alone. Anything else (a delimiter of several bytes, an
//! escape, a quote in the middle of a field) sends the block to a state machine that visits only
//! the bytes that matter.
//!
//! Both work on chunks of 64 bytes, and on masks in which bit `i` stands for byte `i` of a chunk.

use std::ops::Range;

use super::classify;
use crate::records::Block;
use crate::spec::{Dialect, InstructionSet};

/// One record of a block.
#[derive(Clone, Copy)]
pub(super) struct Record {
    /// Where the record starts in the block.
    pub start: u32,
    /// The index of its first field in [`Tokens::ends`].
    pub first: u32,
    /// The number of its fields, which is at least one.
    pub count: u32,
}

impl Record {
    /// Returns the index of the record's last field in [`Tokens::ends`].
    #[inline(always)]
    fn last(self) -> usize {
        (self.first + self.count - 1) as usize
    }
}

/// The records and fields of the block that was scanned last.
#[derive(Default)]
pub(super) struct Tokens {
    /// Where each field ends.
    pub ends: Vec<u32>,
    /// The whole records that the split owns.
    pub records: Vec<Record>,
    /// This is false only if no field holds an escape, or a quote other than its outer two.
    pub may_have_escapes: bool,
    /// Whether the last record runs to the end of the file in an open quote.
    pub ends_inside_quotes: bool,
    /// Where the record that is being cut starts in the block.
    open_start: usize,
    /// The index in `ends` of that record's first field.
    open_first: usize,
}

impl Tokens {
    /// Cuts the block's whole records, and returns where the first other one starts.
    pub(super) fn scan(&mut self, block: Block, dialect: &Dialect) -> usize {
        let is_inside_quotes = match dialect.instructions.set() {
            InstructionSet::Portable => self.scan_with(block, dialect, classify::portable),
            // SAFETY: `Instructions` holds this set only if the processor has its features.
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx2 => unsafe { self.scan_avx2(block, dialect) },
            // SAFETY: `Instructions` holds this set only if the processor has its features.
            #[cfg(target_arch = "aarch64")]
            InstructionSet::Neon => unsafe { self.scan_neon(block, dialect) },
        };
        // The last line of a file needs no terminator.
        if block.is_last && self.open_start < block.data.len() {
            self.ends.push(block.data.len() as u32);
            self.close_record(self.ends.len(), block.data.len());
            self.ends_inside_quotes = is_inside_quotes;
        }
        let owned = self
            .records
            .partition_point(|record| (record.start as usize) < block.stop);
        let mut end = self.open_start;
        if let Some(first_of_next_split) = self.records.get(owned) {
            end = first_of_next_split.start as usize;
            self.ends_inside_quotes = false;
            self.records.truncate(owned);
        }
        if dialect.terminator == b"\n" && !dialect.separator.ends_with(b"\r") {
            self.drop_carriage_returns(block.data);
        }
        end
    }

    /// Shortens each record that ends with a carriage return.
    fn drop_carriage_returns(&mut self, data: &[u8]) {
        for record in &self.records {
            let end = &mut self.ends[record.last()];
            let has_return = *end > record.start && data[*end as usize - 1] == b'\r';
            *end -= u32::from(has_return);
        }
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

    /// Cuts the block, and returns whether it ends inside quotes. `find` gives the mask of a byte
    /// in a chunk. Everything here is inlined, so that it is compiled for each instruction set.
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
        self.may_have_escapes = false;
        self.ends_inside_quotes = false;
        self.open_start = from;
        self.open_first = 0;
    }

    /// Ends the open record before field number `fields_end`, and opens one at `next_start`.
    #[inline(always)]
    fn close_record(&mut self, fields_end: usize, next_start: usize) {
        let first = self.open_first as u32;
        self.records.push(Record {
            start: self.open_start as u32,
            first,
            count: fields_end as u32 - first,
        });
        self.open_start = next_start;
        self.open_first = fields_end;
    }

    /// Cuts regular text, and returns whether it ends inside quotes. It gives up, with `None`, on
    /// any other text.
    #[inline(always)]
    fn scan_regular(
        &mut self,
        block: Block,
        dialect: &Dialect,
        find: impl Fn(&[u8; 64], u8) -> u64,
    ) -> Option<bool> {
        let [separator] = dialect.separator[..] else {
            return None;
        };
        let [terminator] = dialect.terminator[..] else {
            return None;
        };
        if let Some(escape) = dialect.escape
            && memchr::memchr(escape, &block.data[block.from..]).is_some()
        {
            return None;
        }
        // These three describe the last byte of the chunk before. All the bits of this one are set
        // if it was inside quotes.
        let mut was_inside = 0u64;
        // This is 1 if it ended a field. The start of the block counts as that.
        let mut was_end = 1u64;
        // This is 1 if it was a closing quote.
        let mut was_closer = 0u64;
        let mut chunks = Chunks::new(block);
        while let Some(Chunk { base, bytes, valid }) = chunks.next() {
            let quotes = match dialect.quote {
                Some(quote) => find(bytes, quote) & valid,
                None => 0,
            };
            let inside = prefix_parity(quotes) ^ was_inside;
            let mut line_ends = find(bytes, terminator) & valid & !inside;
            let field_ends = (find(bytes, separator) & valid & !inside) | line_ends;

            // Counting quotes is right only if each opening one starts a field or doubles a closing
            // one.
            let openers = quotes & inside;
            let closers = quotes & !inside;
            let doubled = openers & ((closers << 1) | was_closer);
            let field_starts = (field_ends << 1) | was_end;
            if openers & !doubled & !field_starts != 0 {
                return None;
            }
            self.may_have_escapes |= doubled != 0;
            // A signed shift copies the top bit to all the others.
            was_inside = ((inside as i64) >> 63) as u64;
            was_end = field_ends >> 63;
            was_closer = closers >> 63;

            let fields_before = self.ends.len();
            self.push_positions(base, field_ends);
            while line_ends != 0 {
                let through_line = line_ends ^ (line_ends - 1);
                let fields = (field_ends & through_line).count_ones() as usize;
                let next_start = base + line_ends.trailing_zeros() as usize + 1;
                self.close_record(fields_before + fields, next_start);
                line_ends &= line_ends - 1;
            }
        }
        Some(was_inside != 0)
    }

    /// Ends a field at each set bit. It writes twelve positions at a time, needed or not, because a
    /// loop that stops at the last bit mispredicts on every chunk.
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
                break;
            }
        }
        self.ends.truncate(length);
    }

    /// Cuts any text, and returns whether it ends inside quotes.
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
        let mut field_start = block.from;
        // The bytes before this are escaped, or are the rest of a delimiter.
        let mut resume_at = block.from;
        let mut is_inside = false;
        let mut chunks = Chunks::new(block);
        while let Some(Chunk { base, bytes, valid }) = chunks.next() {
            let mut events = find(bytes, separator[0]) | find(bytes, terminator[0]);
            if let Some(quote) = *quote {
                events |= find(bytes, quote);
            }
            if let Some(escape) = *escape {
                events |= find(bytes, escape);
            }
            events &= valid;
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
                    // A quote opens only at the start of a field. Elsewhere it closes, or is data.
                    self.may_have_escapes |= !is_inside && at != field_start;
                    is_inside = !is_inside && at == field_start;
                } else if is_inside {
                    continue;
                } else if is_at(data, at, terminator) {
                    self.ends.push(at as u32);
                    field_start = at + terminator.len();
                    resume_at = field_start;
                    self.close_record(self.ends.len(), field_start);
                } else if is_at(data, at, separator) {
                    self.ends.push(at as u32);
                    field_start = at + separator.len();
                    resume_at = field_start;
                }
            }
        }
        is_inside
    }

    /// Returns where the record lies, without its terminator.
    pub(super) fn span(&self, record: Record) -> Range<u32> {
        record.start..self.ends[record.last()]
    }

    /// Returns the text of the record, without its terminator.
    pub(super) fn line<'a>(&self, data: &'a [u8], record: Record) -> &'a [u8] {
        &data[record.start as usize..self.span(record).end as usize]
    }

    /// Returns the record's fields as they are written, with their quotes.
    pub(super) fn fields<'a>(
        &'a self,
        data: &'a [u8],
        record: Record,
        dialect: &'a Dialect,
    ) -> impl Iterator<Item = &'a [u8]> {
        let ends = &self.ends[record.first as usize..][..record.count as usize];
        let mut start = record.start as usize;
        ends.iter().map(move |&end| {
            let field = &data[start..end as usize];
            start = end as usize + dialect.separator.len();
            field
        })
    }

    /// Returns whether the record is nothing but separators and spaces.
    #[inline]
    pub(super) fn is_blank(&self, data: &[u8], record: Record, dialect: &Dialect) -> bool {
        let starts_with_value =
            self.ends[record.first as usize] > record.start && data[record.start as usize] > b' ';
        if starts_with_value {
            return false;
        }
        let mut fields = self.fields(data, record, dialect);
        fields.all(|field| field.trim_ascii().is_empty())
    }
}

/// Sets each bit that has an odd number of set bits at or below it. For a mask of quotes, those are
/// the bytes from an opening quote up to its closing one.
#[inline(always)]
fn prefix_parity(mut bits: u64) -> u64 {
    for shift in [1, 2, 4, 8, 16, 32] {
        bits ^= bits << shift;
    }
    bits
}

/// Returns whether `delimiter` is at `at`. It compares byte by byte, because a delimiter is too
/// short to be worth a call.
#[inline(always)]
fn is_at(data: &[u8], at: usize, delimiter: &[u8]) -> bool {
    data[at] == delimiter[0]
        && data.len() - at >= delimiter.len()
        && (1..delimiter.len()).all(|index| data[at + index] == delimiter[index])
}

/// 64 bytes of a block.
struct Chunk<'a> {
    /// Where the chunk starts in the block.
    base: usize,
    bytes: &'a [u8; 64],
    /// The mask of the bytes that are not padding.
    valid: u64,
}

/// Cuts a block into chunks, and pads the last.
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
    fn next(&mut self) -> Option<Chunk<'_>> {
        let base = self.next;
        let rest = self.data.get(base..)?;
        self.next += 64;
        if let Some(bytes) = rest.first_chunk() {
            return Some(Chunk {
                base,
                bytes,
                valid: u64::MAX,
            });
        }
        self.tail[..rest.len()].copy_from_slice(rest);
        Some(Chunk {
            base,
            bytes: &self.tail,
            valid: (1 << rest.len()) - 1,
        })
    }
}
