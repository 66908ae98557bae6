//! Writes the zstd frames (RFC 8878) whose matches are known beforehand.
//!
//! A compressed block holds literal bytes, and sequences that each take some literals and then copy
//! earlier bytes. Where all the sequences of a block are the same, they take next to no bits, and
//! the block is little more than its literals.

use std::io;

use zstd::bulk::Compressor;
use zstd::zstd_safe::{CParameter, ParamSwitch, compress_bound};

const MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
/// These two say that the content's size follows in four bytes, and that the window is 128 KiB.
const DESCRIPTORS: [u8; 2] = [0x80, 0x38];
const MAX_BLOCK_BYTES: usize = 128 << 10;
pub(super) const MAX_LITERAL_BYTES: usize = 63;
/// From code 16 on, a literal length is one of these plus some extra bits.
const LITERAL_LENGTH_BASES: [usize; 10] = [16, 18, 20, 22, 24, 28, 32, 40, 48, 64];
/// Fewer literals would not pay for a Huffman table.
const MIN_HUFFMAN_BYTES: usize = 512;

/// A record is some literal bytes, and then some that the record before has in the same place.
#[derive(Clone, Copy)]
pub(super) struct Stride {
    /// It is 1 to [`MAX_LITERAL_BYTES`].
    pub literal_bytes: usize,
    /// It is 3 to 34, which are the lengths that need no extra bits.
    pub shared_bytes: usize,
}

impl Stride {
    pub(super) fn record_bytes(self) -> usize {
        self.literal_bytes + self.shared_bytes
    }
}

/// The zstd library, set to give common bytes short codes and to look for hardly any repeats.
pub(super) struct Huffman {
    compressor: Compressor<'static>,
    frame: Vec<u8>,
}

impl Huffman {
    pub(super) fn new() -> io::Result<Self> {
        let mut compressor = Compressor::new(1)?;
        // At this level, the target length is how many bytes the search skips at each step.
        compressor.set_parameter(CParameter::TargetLength(MAX_BLOCK_BYTES as u32))?;
        compressor.set_parameter(CParameter::HashLog(6))?;
        compressor.set_parameter(CParameter::LiteralCompressionMode(ParamSwitch::Enable))?;
        Ok(Self {
            compressor,
            frame: Vec::new(),
        })
    }

    /// Replaces the contents of `out` with a frame that holds the bytes.
    pub(super) fn compress(&mut self, bytes: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        out.clear();
        out.reserve(compress_bound(bytes.len()));
        self.compressor.compress_to_buffer(bytes, out)?;
        Ok(())
    }

    /// Returns a literals section that holds the bytes, unless they do not shrink.
    fn section(&mut self, literals: &[u8]) -> io::Result<Option<&[u8]>> {
        let mut frame = std::mem::take(&mut self.frame);
        self.compress(literals, &mut frame)?;
        self.frame = frame;
        Ok(only_literals(&self.frame, literals.len()))
    }
}

/// Returns the literals section of a frame, if that is compressed and has all the frame's content.
fn only_literals(frame: &[u8], content_bytes: usize) -> Option<&[u8]> {
    const IS_SINGLE_SEGMENT: u8 = 0x20;
    const COMPRESSED_LITERALS: u32 = 2;
    let descriptor = *frame.get(MAGIC.len())?;
    // Any other bit would add a field.
    if descriptor & 0x3f != IS_SINGLE_SEGMENT {
        return None;
    }
    let size_bytes = 1 << (descriptor >> 6);
    let (block_header, block) = frame
        .get(MAGIC.len() + 1 + size_bytes..)?
        .split_first_chunk::<3>()?;
    let header = u32::from_le_bytes(*block.first_chunk()?);
    let size_bits = [10, 10, 14, 18][(header >> 2 & 3) as usize];
    let is_whole = block_header[0] & 7 == (BlockType::Compressed as u8) << 1 | IS_LAST
        && header & 3 == COMPRESSED_LITERALS
        && (header >> 4) as usize % (1 << size_bits) == content_bytes;
    // The block ends with its number of sequences.
    block.strip_suffix(&[0]).filter(|_| is_whole)
}

#[derive(Clone, Copy)]
enum BlockType {
    Raw = 0,
    Compressed = 2,
}

/// The lowest bit of a block's header.
const IS_LAST: u8 = 1;

/// A number as a sequence has it: a code, and bits that the code leaves open.
#[derive(Clone, Copy)]
struct Coded {
    code: u8,
    extra: u64,
    extra_bits: u32,
}

impl Coded {
    /// As an offset, this means that of the last match.
    const ZERO: Self = Self {
        code: 0,
        extra: 0,
        extra_bits: 0,
    };

    fn literal_length(length: usize) -> Self {
        let Some(index) = LITERAL_LENGTH_BASES
            .iter()
            .rposition(|base| *base <= length)
        else {
            return Self {
                code: length as u8,
                ..Self::ZERO
            };
        };
        let base = LITERAL_LENGTH_BASES[index];
        Self {
            code: 16 + index as u8,
            extra: (length - base) as u64,
            extra_bits: (LITERAL_LENGTH_BASES[index + 1] - base).ilog2(),
        }
    }

    fn new_offset(offset: usize) -> Self {
        // The values 1 to 3 stand for recent offsets.
        let value = offset as u64 + 3;
        let extra_bits = value.ilog2();
        Self {
            code: extra_bits as u8,
            extra: value - (1 << extra_bits),
            extra_bits,
        }
    }
}

/// A frame that is being appended to a buffer. All its records must have one size.
pub(super) struct Frame<'a, 'b> {
    content: &'a [u8],
    /// How much of the content the blocks so far hold.
    written: usize,
    /// Without it, literals stay as they are.
    huffman: Option<&'b mut Huffman>,
    out: &'b mut Vec<u8>,
    /// Where the header of the latest block is in `out`.
    last_header: Option<usize>,
    has_matches: bool,
}

impl<'a, 'b> Frame<'a, 'b> {
    pub(super) fn start(
        content: &'a [u8],
        huffman: Option<&'b mut Huffman>,
        out: &'b mut Vec<u8>,
    ) -> Self {
        out.extend_from_slice(&MAGIC);
        out.extend_from_slice(&DESCRIPTORS);
        out.extend_from_slice(&(content.len() as u32).to_le_bytes());
        Self {
            content,
            written: 0,
            huffman,
            out,
            last_header: None,
            has_matches: false,
        }
    }

    pub(super) fn content(&self) -> &'a [u8] {
        self.content
    }

    /// Adds a block of the bytes that `fill` appends.
    fn add_block<T>(&mut self, block_type: BlockType, fill: impl FnOnce(&mut Self) -> T) -> T {
        let start = self.out.len();
        self.out.extend_from_slice(&[0; 3]);
        let result = fill(self);
        let header = (self.out.len() - start - 3) << 3 | (block_type as usize) << 1;
        self.out[start..start + 3].copy_from_slice(&header.to_le_bytes()[..3]);
        self.last_header = Some(start);
        result
    }

    /// Adds the content up to an offset as it is.
    pub(super) fn add_raw_until(&mut self, end: usize) {
        for block in self.content[self.written..end].chunks(MAX_BLOCK_BYTES) {
            self.add_block(BlockType::Raw, |frame| frame.out.extend_from_slice(block));
        }
        self.written = end;
    }

    /// Adds the content's next records.
    pub(super) fn add_records(&mut self, mut count: usize, stride: Stride) -> io::Result<()> {
        while count > 0 {
            // One record alone gives the offset, which all later ones then repeat at no cost.
            let (records, offset) = if self.has_matches {
                (
                    count.min(MAX_BLOCK_BYTES / stride.record_bytes()),
                    Coded::ZERO,
                )
            } else {
                (1, Coded::new_offset(stride.record_bytes()))
            };
            self.add_block(BlockType::Compressed, |frame| {
                frame.push_literals(records, stride)?;
                push_sequences(frame.out, records, stride, offset);
                io::Result::Ok(())
            })?;
            self.has_matches = true;
            self.written += records * stride.record_bytes();
            count -= records;
        }
        Ok(())
    }

    fn push_literals(&mut self, records: usize, stride: Stride) -> io::Result<()> {
        const RAW_WITH_20_BIT_SIZE: usize = 0b1100;
        let length = records * stride.literal_bytes;
        let start = self.out.len();
        self.out
            .extend_from_slice(&(length << 4 | RAW_WITH_20_BIT_SIZE).to_le_bytes()[..3]);
        let source = &self.content[self.written..];
        match stride.literal_bytes {
            ..=8 => copy_literals::<8>(source, records, stride, self.out),
            9..=32 => copy_literals::<32>(source, records, stride, self.out),
            _ => copy_literals::<64>(source, records, stride, self.out),
        }
        if length >= MIN_HUFFMAN_BYTES
            && let Some(huffman) = &mut self.huffman
            && let Some(section) = huffman.section(&self.out[start + 3..])?
        {
            self.out.truncate(start);
            self.out.extend_from_slice(section);
        }
        Ok(())
    }

    /// Adds the rest of the content as it is, and ends the frame.
    pub(super) fn finish(mut self) {
        self.add_raw_until(self.content.len());
        let header = self.last_header.unwrap_or(self.out.len());
        if self.last_header.is_none() {
            self.add_block(BlockType::Raw, |_| ());
        }
        self.out[header] |= IS_LAST;
    }
}

/// Appends the literals of the first records. Each copy has a fixed size, and the next one
/// overwrites what was too much.
fn copy_literals<const BYTES: usize>(
    source: &[u8],
    records: usize,
    stride: Stride,
    out: &mut Vec<u8>,
) {
    let start = out.len();
    let length = records * stride.literal_bytes;
    out.resize(start + length + BYTES, 0);
    let literals = &mut out[start..];
    for record in 0..records {
        let from = record * stride.record_bytes();
        let to = record * stride.literal_bytes;
        match source.get(from..from + BYTES) {
            Some(bytes) => literals[to..to + BYTES].copy_from_slice(bytes),
            None => literals[to..][..stride.literal_bytes]
                .copy_from_slice(&source[from..][..stride.literal_bytes]),
        }
    }
    out.truncate(start + length);
}

/// Appends a section of so many equal sequences. There must be fewer than 32,512.
fn push_sequences(out: &mut Vec<u8>, count: usize, stride: Stride, offset: Coded) {
    const ONE_SYMBOL_IN_EACH_TABLE: u8 = 0b0101_0100;
    if count >= 0x80 {
        out.push(0x80 | (count >> 8) as u8);
    }
    out.push(count as u8);
    let literal_length = Coded::literal_length(stride.literal_bytes);
    let match_length_code = stride.shared_bytes as u8 - 3;
    out.extend([
        ONE_SYMBOL_IN_EACH_TABLE,
        literal_length.code,
        offset.code,
        match_length_code,
    ]);

    // What is left is a stream of each sequence's extra bits, which ends with a set bit.
    let extra = literal_length.extra | offset.extra << literal_length.extra_bits;
    let extra_bits = literal_length.extra_bits + offset.extra_bits;
    let mut pending = 0u64;
    let mut pending_bits = 0;
    for _ in 0..if extra_bits == 0 { 0 } else { count } {
        pending |= extra << pending_bits;
        pending_bits += extra_bits;
        if pending_bits >= 32 {
            out.extend_from_slice(&pending.to_le_bytes()[..4]);
            pending >>= 32;
            pending_bits -= 32;
        }
    }
    pending |= 1 << pending_bits;
    out.extend_from_slice(&pending.to_le_bytes()[..pending_bits as usize / 8 + 1]);
}
