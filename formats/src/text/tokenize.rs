//! Cuts a block into records and fields.
//!
//! Regular text is cut with bit arithmetic alone. Anything else (a delimiter of several bytes, an
//! escape, a quote in the middle of a field) sends the block to a state machine that visits only
//! the bytes that matter.

use std::ops::Range;

use tideload_base::InstructionSet;

use super::classify::{self, Classifier};
use crate::records::Block;
use crate::spec::{Dialect, Escapes};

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
    /// While regular text is cut, this has the number of fields up to the end of each line.
    fields_by_line: Vec<u32>,
}

impl Tokens {
    /// Cuts the block's whole records, and returns where the first other one starts.
    pub(super) fn scan(&mut self, block: Block, dialect: &Dialect) -> usize {
        let is_inside_quotes = match dialect.instructions.set() {
            InstructionSet::Portable => self.scan_with(block, dialect, classify::Portable),
            // SAFETY: `Instructions` holds this set only if the processor has its features.
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx2 => unsafe { self.scan_avx2(block, dialect) },
            // SAFETY: `Instructions` holds this set only if the processor has its features.
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx512 => unsafe { self.scan_avx512(block, dialect) },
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
        if dialect.terminator == b"\n"
            && !dialect.keeps_returns
            && !dialect.separator.ends_with(b"\r")
        {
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
    #[target_feature(enable = "avx2,bmi1,pclmulqdq,popcnt")]
    fn scan_avx2(&mut self, block: Block, dialect: &Dialect) -> bool {
        self.scan_with(block, dialect, classify::Avx2::new())
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx512bw,avx512vbmi2,bmi1,bmi2,pclmulqdq,popcnt")]
    fn scan_avx512(&mut self, block: Block, dialect: &Dialect) -> bool {
        self.scan_with(block, dialect, classify::Avx512::new())
    }

    #[cfg(target_arch = "aarch64")]
    #[target_feature(enable = "neon")]
    fn scan_neon(&mut self, block: Block, dialect: &Dialect) -> bool {
        self.scan_with(block, dialect, classify::Neon::new())
    }

    /// Cuts the block, and returns whether it ends inside quotes. Everything here is inlined, so
    /// that it is compiled for each instruction set.
    #[inline(always)]
    fn scan_with(&mut self, block: Block, dialect: &Dialect, classifier: impl Classifier) -> bool {
        self.reset(block.from);
        let text = &block.data[block.from..];
        let is_in_text = |byte: &u8| memchr::memchr(*byte, text).is_some();
        if let ([separator], [terminator]) = (&dialect.separator[..], &dialect.terminator[..])
            && dialect.escape.filter(is_in_text).is_none()
        {
            let delimiters = [*separator, *terminator];
            // Text without quotes gets a loop of its own.
            let outcome = match dialect.quote.filter(is_in_text) {
                Some(quote) => self.scan_regular(block, delimiters, Some(quote), classifier),
                None => self.scan_regular(block, delimiters, None, classifier),
            };
            if let Some(is_inside_quotes) = outcome {
                return is_inside_quotes;
            }
            self.reset(block.from);
        }
        self.scan_general(block, dialect, classifier)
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
        [separator, terminator]: [u8; 2],
        quote: Option<u8>,
        classifier: impl Classifier,
    ) -> Option<bool> {
        // Local vectors keep their lengths in registers.
        let mut ends = std::mem::take(&mut self.ends);
        let mut fields_by_line = std::mem::take(&mut self.fields_by_line);
        let mut quoting = Quoting::AT_START;
        let mut chunks = Chunks::new(block);
        while let Some(Chunk { base, bytes, valid }) = chunks.next() {
            let mut line_ends = classifier.find(bytes, terminator) & valid;
            let mut field_ends = (classifier.find(bytes, separator) & valid) | line_ends;
            if let Some(quote) = quote {
                let quotes = classifier.find(bytes, quote) & valid;
                field_ends = quoting.follow(quotes, classifier.prefix_parity(quotes), field_ends);
                line_ends &= field_ends;
            }
            classifier.push_ranks(
                &mut fields_by_line,
                line_ends,
                field_ends,
                ends.len() as u32,
            );
            classifier.push_positions(&mut ends, field_ends, base as u32);
        }
        let mut start = block.from as u32;
        let mut first = 0;
        self.records.extend(fields_by_line.drain(..).map(|fields| {
            let count = fields - first;
            let record = Record {
                start,
                first,
                count,
            };
            start = ends[fields as usize - 1] + 1;
            first = fields;
            record
        }));
        self.open_start = start as usize;
        self.open_first = first as usize;
        self.ends = ends;
        self.fields_by_line = fields_by_line;
        self.may_have_escapes = quoting.doubled != 0;
        (quoting.strays == 0).then_some(quoting.was_inside != 0)
    }

    /// Cuts any text, and returns whether it ends inside quotes.
    #[inline(always)]
    fn scan_general(
        &mut self,
        block: Block,
        dialect: &Dialect,
        classifier: impl Classifier,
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
            let mut events =
                classifier.find(bytes, separator[0]) | classifier.find(bytes, terminator[0]);
            if let Some(quote) = *quote {
                events |= classifier.find(bytes, quote);
            }
            if let Some(escape) = *escape {
                events |= classifier.find(bytes, escape);
            }
            events &= valid;
            while events != 0 {
                let at = base + events.trailing_zeros() as usize;
                events &= events - 1;
                if at < resume_at {
                    continue;
                }
                let byte = Some(data[at]);
                if byte == *escape && !is_inside && dialect.escapes == Escapes::InQuotes {
                    continue;
                }
                if byte == *escape
                    || (is_inside && byte == *quote && data.get(at + 1).copied() == *quote)
                {
                    self.may_have_escapes = true;
                    resume_at = at + 2;
                } else if byte == *quote {
                    // A quote opens only at the start of a field. Elsewhere it closes, or is data.
                    let is_at_start = at == field_start
                        || (dialect.quotes_after_spaces
                            && data[field_start..at]
                                .iter()
                                .rev()
                                .all(u8::is_ascii_whitespace));
                    self.may_have_escapes |= !is_inside && !is_at_start;
                    is_inside = !is_inside && is_at_start;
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
    #[inline(always)]
    pub(super) fn is_blank(&self, data: &[u8], record: Record, dialect: &Dialect) -> bool {
        let starts_with_value =
            self.ends[record.first as usize] > record.start && data[record.start as usize] > b' ';
        !starts_with_value && self.has_only_blank_fields(data, record, dialect)
    }

    fn has_only_blank_fields(&self, data: &[u8], record: Record, dialect: &Dialect) -> bool {
        let mut fields = self.fields(data, record, dialect);
        fields.all(|field| field.trim_ascii().is_empty())
    }
}

/// Follows the quotes of regular text from chunk to chunk.
struct Quoting {
    /// These three describe the last byte of the chunk before. All the bits of this one are set if
    /// it was inside quotes.
    was_inside: u64,
    /// This is 1 if it ended a field.
    was_end: u64,
    /// This is 1 if it was a closing quote.
    was_closer: u64,
    /// This is not 0 once a quote has been doubled.
    doubled: u64,
    /// This is not 0 once a quote has opened in the middle of a field. Counting quotes is then wrong.
    strays: u64,
}

impl Quoting {
    const AT_START: Self = Self {
        was_inside: 0,
        was_end: 1,
        was_closer: 0,
        doubled: 0,
        strays: 0,
    };

    /// Returns those of a chunk's delimiters that are outside quotes.
    #[inline(always)]
    fn follow(&mut self, quotes: u64, parity: u64, delimiters: u64) -> u64 {
        let inside = parity ^ self.was_inside;
        let field_ends = delimiters & !inside;
        let closers = quotes & !inside;
        let field_starts = (field_ends << 1) | self.was_end;
        let inner_openers = quotes & inside & !field_starts;
        self.doubled |= inner_openers;
        self.strays |= inner_openers & !((closers << 1) | self.was_closer);
        // A signed shift copies the top bit to all the others.
        self.was_inside = ((inside as i64) >> 63) as u64;
        self.was_end = field_ends >> 63;
        self.was_closer = closers >> 63;
        field_ends
    }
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
        self.next += 64;
        if let Some(bytes) = self.data.get(base..self.next) {
            return Some(Chunk {
                base,
                bytes: bytes.try_into().expect("there are 64"),
                valid: u64::MAX,
            });
        }
        std::hint::cold_path();
        let rest = self.data.get(base..)?;
        self.tail[..rest.len()].copy_from_slice(rest);
        Some(Chunk {
            base,
            bytes: &self.tail,
            valid: (1 << rest.len()) - 1,
        })
    }
}
