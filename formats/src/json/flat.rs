//! A quick reader for the usual row: a flat object with the same keys as the one before, in the
//! same order. It accepts only valid JSON. `None` means only that the full parser must decide.

use std::ops::Range;

/// Calls `found` with the place of each of `keys` and the span of its value.
pub(super) fn read<'a>(
    row: &[u8],
    keys: impl Iterator<Item = &'a [u8]>,
    mut found: impl FnMut(usize, Range<usize>),
) -> Option<()> {
    let mut at = 0;
    for (place, key) in keys.enumerate() {
        let mark = if place == 0 { b'{' } else { b',' };
        at = after_mark(row, at, mark)?;
        let end = at + 1 + key.len();
        if row.get(at) != Some(&b'"') || row.get(at + 1..end)? != key || row.get(end) != Some(&b'"')
        {
            return None;
        }
        let start = after_mark(row, end + 1, b':')?;
        at = value_end(row, start)?;
        found(place, start..at);
    }
    if at == 0 || row[at..] != *b"}" {
        return None;
    }
    Some(())
}

/// Returns whether a key is written as it reads, with no escape.
pub(super) fn is_plain(key: &str) -> bool {
    !key.bytes().any(is_special)
}

fn is_special(byte: u8) -> bool {
    byte == b'"' || byte == b'\\' || byte < b' '
}

/// Returns the offset after `mark`, which must be at `at`, and after the one space that some
/// writers put behind it.
#[inline(always)]
fn after_mark(row: &[u8], at: usize, mark: u8) -> Option<usize> {
    if *row.get(at)? != mark {
        return None;
    }
    let has_space = row.get(at + 1) == Some(&b' ');
    Some(at + 1 + usize::from(has_space))
}

#[inline(always)]
fn value_end(row: &[u8], start: usize) -> Option<usize> {
    match *row.get(start)? {
        b'"' => string_end(row, start + 1),
        b'n' => word_end(row, start, b"null"),
        b't' => word_end(row, start, b"true"),
        b'f' => word_end(row, start, b"false"),
        first => unsigned_number_end(row, start + usize::from(first == b'-')),
    }
}

#[inline(always)]
fn word_end(row: &[u8], start: usize, word: &[u8]) -> Option<usize> {
    if !row[start..].starts_with(word) {
        return None;
    }
    Some(start + word.len())
}

/// Reads digits and a fraction. An exponent is left to the full parser.
#[inline(always)]
fn unsigned_number_end(row: &[u8], start: usize) -> Option<usize> {
    let end = digits_end(row, start)?;
    // JSON allows no leading zero.
    if row[start] == b'0' && end != start + 1 {
        return None;
    }
    if row[end] == b'.' {
        return digits_end(row, end + 1);
    }
    Some(end)
}

/// Returns the offset of the byte that follows one or more digits.
#[inline(always)]
fn digits_end(row: &[u8], start: usize) -> Option<usize> {
    let count = row[start..]
        .iter()
        .position(|byte| !byte.is_ascii_digit())?;
    if count == 0 {
        return None;
    }
    Some(start + count)
}

/// Returns the offset after the closing quote of a string that has no escapes.
#[inline(always)]
fn string_end(row: &[u8], mut at: usize) -> Option<usize> {
    while let Some(word) = row[at..].first_chunk() {
        let marks = special_bytes(u64::from_le_bytes(*word));
        // With no mark this moves on by all eight bytes.
        at += marks.trailing_zeros() as usize / 8;
        if marks != 0 {
            break;
        }
    }
    at += row[at..].iter().position(|byte| is_special(*byte))?;
    if row[at] != b'"' {
        return None;
    }
    Some(at + 1)
}

/// Tests eight bytes at once. The lowest bit that is set lies in the first byte that is a quote, a
/// backslash or a control character.
#[inline(always)]
fn special_bytes(word: u64) -> u64 {
    const ONES: u64 = u64::from_ne_bytes([1; 8]);
    let below = |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit)) & !word;
    let quotes = below(word ^ (ONES * u64::from(b'"')), 1);
    let backslashes = below(word ^ (ONES * u64::from(b'\\')), 1);
    let controls = below(word, b' ');
    (quotes | backslashes | controls) & (ONES << 7)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::json_object::Entries;

    /// Returns a valid row in which up to two bytes were added, replaced or removed.
    fn mangled_row(random: &mut fastrand::Rng) -> Vec<u8> {
        let mut row = br#"{"a": -10.25,"bc":"some longer text", "d":null,"e":0}"#.to_vec();
        for _ in 0..random.usize(0..3) {
            let at = random.usize(..row.len());
            let removed = random.usize(..2);
            row.drain(at..at + removed);
            let byte = *random.choice(b"\"\\\t,:{}[ 0-.ex").unwrap();
            if random.u8(..4) > 0 {
                row.insert(at, byte);
            }
        }
        row
    }

    #[test]
    fn what_it_accepts_the_full_parser_reads_alike() {
        let mut random = fastrand::Rng::with_seed(11);
        let mut accepted = 0;
        let keys = ["a", "bc", "d", "e"];
        for _ in 0..50_000 {
            let row = mangled_row(&mut random);
            let text = str::from_utf8(&row).unwrap();
            let mut values = Vec::new();
            let names = keys.iter().map(|key| key.as_bytes());
            let outcome = read(&row, names, |place, span| {
                values.push((keys[place], &text[span]));
            });
            if outcome.is_none() {
                continue;
            }
            let Entries(entries) = serde_json::from_str(text).unwrap();
            let parsed: Vec<_> = entries
                .iter()
                .map(|(key, value)| (&**key, value.get()))
                .collect();
            assert_eq!(parsed, values);
            accepted += 1;
        }
        assert!((20_000..40_000).contains(&accepted), "{accepted}");
    }
}
