//! Compresses values of one size without a search for repeats.
//!
//! Neighbouring 64-bit numbers usually share their high bytes. Ids and hashes share their length,
//! and often a prefix. In zstd's terms, each value is then some literal bytes and a match from one
//! value back.

use std::io;

use tideload_base::vectorised;

use super::zstd_frame::{Frame, Huffman, MAX_LITERAL_BYTES, Stride};

/// A match has at least three bytes, so a number can have at most this many others.
const MAX_VARYING_BYTES: usize = 5;
/// About what the headers of a run's two blocks take.
const RUN_OVERHEAD_BYTES: usize = 22;
/// A shorter run would not pay for those headers.
const MIN_RUN_VALUES: usize = 8;
/// The length that precedes a text takes this many bytes.
const LENGTH_BYTES: usize = 4;

type Word = [u8; 8];

/// The plain values that a page ends with.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Tail {
    /// 64-bit numbers start at this offset.
    Words(usize),
    /// Texts, each behind its length, start at this offset.
    Texts(usize),
    Other,
}

impl Tail {
    /// Returns how much of a page to take for a sample of about so many bytes. If the values have
    /// one size, the sample ends with a whole one.
    pub(super) fn sample_length(self, page: &[u8], most_bytes: usize) -> usize {
        let (start, value_bytes) = match self {
            Self::Words(start) => (start, 8),
            Self::Texts(start) => (start, first_text_bytes(&page[start..]).min(most_bytes)),
            Self::Other => (0, 1),
        };
        page.len()
            .min(start + most_bytes / value_bytes * value_bytes)
    }
}

/// Returns how many bytes the first of some texts takes, with its length.
fn first_text_bytes(texts: &[u8]) -> usize {
    let length = texts
        .first_chunk()
        .map_or(0, |length| u32::from_le_bytes(*length));
    LENGTH_BYTES + length as usize
}

/// Appends a frame that has what neighbouring values share only once. Returns false, and appends
/// nothing, if the page has no values of one size.
pub(super) fn compress(
    page: &[u8],
    tail: Tail,
    huffman: Option<&mut Huffman>,
    out: &mut Vec<u8>,
) -> io::Result<bool> {
    match tail {
        Tail::Words(start) => {
            let varying_bytes = best_varying_bytes(page[start..].as_chunks().0);
            compress_words(Frame::start(page, huffman, out), start, varying_bytes)?;
        }
        Tail::Texts(start) => {
            let Some(stride) = stride_of_texts(&page[start..]) else {
                return Ok(false);
            };
            // A record here is the end of one text, and the shared start of the next.
            let mut frame = Frame::start(page, huffman, out);
            frame.add_raw_until(start + stride.shared_bytes);
            frame.add_records((page.len() - start) / stride.record_bytes() - 1, stride)?;
            frame.finish();
        }
        Tail::Other => return Ok(false),
    }
    Ok(true)
}

/// Returns what all the texts share, if they have one length.
fn stride_of_texts(texts: &[u8]) -> Option<Stride> {
    let text_bytes = first_text_bytes(texts);
    let is_worthwhile = text_bytes > LENGTH_BYTES && texts.len() / text_bytes >= MIN_RUN_VALUES;
    if !is_worthwhile || !texts.len().is_multiple_of(text_bytes) {
        return None;
    }
    let head_at = |start: usize| match texts[start..].first_chunk() {
        Some(head) => u128::from_le_bytes(*head),
        None => u128::from_le_bytes(std::array::from_fn(|at| {
            *texts.get(start + at).unwrap_or(&0)
        })),
    };
    let first = head_at(0);
    let mut differences = 0;
    for start in (0..texts.len()).step_by(text_bytes) {
        differences |= head_at(start) ^ first;
    }
    let shared_bytes = (differences.trailing_zeros() as usize / 8).min(text_bytes - 1);
    let stride = Stride {
        literal_bytes: text_bytes - shared_bytes,
        shared_bytes,
    };
    (shared_bytes >= LENGTH_BYTES && stride.literal_bytes <= MAX_LITERAL_BYTES).then_some(stride)
}

/// Returns how many low bytes of each number should be literals, for the smallest frame.
fn best_varying_bytes(numbers: &[Word]) -> usize {
    let breaks = vectorised(
        #[inline(always)]
        || count_breaks(numbers),
    );
    let size =
        |bytes: &usize| numbers.len() * bytes + breaks[bytes - 1] as usize * RUN_OVERHEAD_BYTES;
    (1..=MAX_VARYING_BYTES).min_by_key(size).unwrap_or(1)
}

/// Counts the numbers that differ from the one before above their lowest byte, above their lowest
/// two, and so on.
#[inline(always)]
fn count_breaks(numbers: &[Word]) -> [u64; MAX_VARYING_BYTES] {
    let mut breaks = [0; MAX_VARYING_BYTES];
    for (before, number) in numbers.iter().zip(numbers.get(1..).unwrap_or_default()) {
        let difference = u64::from_le_bytes(*before) ^ u64::from_le_bytes(*number);
        for (index, count) in breaks.iter_mut().enumerate() {
            *count += u64::from(difference >> (8 * index + 8) != 0);
        }
    }
    breaks
}

/// Writes each run of numbers that have the same high bytes.
fn compress_words(mut frame: Frame, start: usize, varying_bytes: usize) -> io::Result<()> {
    let stride = Stride {
        literal_bytes: varying_bytes,
        shared_bytes: 8 - varying_bytes,
    };
    let page = frame.content();
    let mut at = start;
    while at < page.len() {
        let length = run_length(page[at..].as_chunks().0, varying_bytes);
        if length >= MIN_RUN_VALUES {
            // The first number of the run is written whole, for the others to copy from.
            frame.add_raw_until(at + 8);
            frame.add_records(length - 1, stride)?;
        }
        at += length * 8;
    }
    frame.finish();
    Ok(())
}

/// Returns how many of the first numbers differ only in their low bytes.
fn run_length(numbers: &[Word], varying_bytes: usize) -> usize {
    let first = u64::from_le_bytes(numbers[0]);
    let mut length = 0;
    for group in numbers.as_chunks::<16>().0 {
        let mut differences = 0;
        for number in group {
            differences |= u64::from_le_bytes(*number) ^ first;
        }
        if differences >> (8 * varying_bytes) != 0 {
            break;
        }
        length += group.len();
    }
    for number in &numbers[length..] {
        if (u64::from_le_bytes(*number) ^ first) >> (8 * varying_bytes) != 0 {
            break;
        }
        length += 1;
    }
    length
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_reads_back(frame: &[u8], page: &[u8], case: usize) {
        let at_once = zstd::bulk::decompress(frame, page.len()).unwrap();
        assert!(at_once == page, "case {case}");
        assert!(zstd::decode_all(frame).unwrap() == page, "case {case}");
    }

    #[test]
    fn zstd_reads_numbers_back() {
        let mut random = fastrand::Rng::with_seed(9);
        let mut huffman = Huffman::new().unwrap();
        for case in 0..500 {
            let most_words = if case % 49 == 0 { 60_000 } else { 900 };
            let start = [0, 5, 140_000][if case % 70 == 1 { 2 } else { case % 2 }];
            let mut page = vec![7; start];
            let spread = 1 << random.u32(..44);
            let jump_in = [3, 200, usize::MAX][case % 3];
            let mut base = 0;
            for _ in 0..random.usize(..most_words) * case.min(1) {
                if random.usize(..jump_in) == 0 {
                    base = random.u64(..) >> 1;
                }
                page.extend((base + random.u64(..spread)).to_le_bytes());
            }
            for varying_bytes in 1..=MAX_VARYING_BYTES {
                let mut frame = Vec::new();
                let huffman = random.bool().then_some(&mut huffman);
                compress_words(
                    Frame::start(&page, huffman, &mut frame),
                    start,
                    varying_bytes,
                )
                .unwrap();
                assert_reads_back(&frame, &page, case);
            }
        }
    }

    #[test]
    fn zstd_reads_texts_of_every_length_back() {
        let mut random = fastrand::Rng::with_seed(10);
        let mut huffman = Huffman::new().unwrap();
        for case in 0..400 {
            let length = 1 + case % MAX_LITERAL_BYTES;
            let prefix = random.usize(..=length);
            let mut page = vec![7; 3];
            for _ in 0..random.usize(8..if case % 40 == 0 { 9000 } else { 300 }) {
                page.extend((length as u32).to_le_bytes());
                page.extend((0..length).map(|at| {
                    if at < prefix {
                        b'x'
                    } else {
                        random.digit(16) as u8
                    }
                }));
            }
            let mut frame = Vec::new();
            let huffman = random.bool().then_some(&mut huffman);
            assert!(compress(&page, Tail::Texts(3), huffman, &mut frame).unwrap());
            assert_reads_back(&frame, &page, case);
        }
    }

    #[test]
    fn texts_of_several_lengths_are_left_alone() {
        let page = b"\x02\0\0\0ab\x01\0\0\0a\x03\0\0\0abc".repeat(9);
        assert!(!compress(&page, Tail::Texts(0), None, &mut Vec::new()).unwrap());
    }
}
