//! A quick reader for the usual row: a flat object with the same keys as the one before, in the same order.
//! It accepts only valid JSON. `None` means only that the full parser must decide.

/// Calls `found` with the place of each of `keys` and the span of its value.
pub(super) fn read<'a>(
    row: &[u8],
    keys: impl Iterator<Item = &'a [u8]>,
    mut found: impl FnMut(usize, usize, usize),
) -> Option<()> {
    // Writers put one space after a comma or a colon, or none.
    let after = |at: usize, mark: u8| {
        (*row.get(at)? == mark).then(|| at + 1 + usize::from(row.get(at + 1) == Some(&b' ')))
    };
    let mut at = 0;
    for (place, key) in keys.enumerate() {
        at = after(at, if place == 0 { b'{' } else { b',' })?;
        let end = at + 1 + key.len();
        if row.get(at) != Some(&b'"') || row.get(at + 1..end)? != key || row.get(end) != Some(&b'"')
        {
            return None;
        }
        let start = after(end + 1, b':')?;
        at = value_end(row, start)?;
        found(place, start, at);
    }
    (at > 0 && row[at..] == *b"}").then_some(())
}

/// Whether a key is written as it reads, with no escape.
pub(super) fn is_plain(key: &str) -> bool {
    !key.bytes().any(is_special)
}

fn is_special(byte: u8) -> bool {
    byte == b'"' || byte == b'\\' || byte < b' '
}

#[inline(always)]
fn value_end(row: &[u8], start: usize) -> Option<usize> {
    let word = |word: &[u8]| row[start..].starts_with(word).then_some(start + word.len());
    match *row.get(start)? {
        b'"' => string_end(row, start + 1),
        b'n' => word(b"null"),
        b't' => word(b"true"),
        b'f' => word(b"false"),
        first => {
            let digits = |from: usize| {
                Some(from + row[from..].iter().position(|byte| !byte.is_ascii_digit())?)
                    .filter(|end| *end > from)
            };
            let whole = start + usize::from(first == b'-');
            let end = digits(whole).filter(|end| row[whole] != b'0' || *end == whole + 1)?;
            if row[end] == b'.' {
                digits(end + 1)
            } else {
                Some(end)
            }
        }
    }
}

#[inline(always)]
fn string_end(row: &[u8], mut at: usize) -> Option<usize> {
    const ONES: u64 = u64::from_ne_bytes([1; 8]);
    while let Some(word) = row[at..]
        .first_chunk()
        .map(|word| u64::from_le_bytes(*word))
    {
        // The lowest bit that is set marks the first byte that is a quote, a backslash or a control character.
        let below = |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit)) & !word;
        let marks =
            (below(word ^ (ONES * 0x22), 1) | below(word ^ (ONES * 0x5c), 1) | below(word, b' '))
                & (ONES << 7);
        at += marks.trailing_zeros() as usize / 8;
        if marks != 0 {
            break;
        }
    }
    at += row[at..].iter().position(|byte| is_special(*byte))?;
    (row[at] == b'"').then_some(at + 1)
}

#[cfg(test)]
mod tests {
    use super::super::Entries;
    use super::*;

    #[test]
    fn what_it_accepts_the_full_parser_reads_alike() {
        let (mut random, mut accepted) = (fastrand::Rng::with_seed(11), 0);
        let keys = ["a", "bc", "d", "e"];
        for _ in 0..50_000 {
            let mut row = br#"{"a": -10.25,"bc":"some longer text", "d":null,"e":0}"#.to_vec();
            for _ in 0..random.usize(0..3) {
                let at = random.usize(..row.len());
                row.splice(
                    at..at + random.usize(..2),
                    random
                        .choice(b"\"\\\t,:{}[ 0-.ex")
                        .filter(|_| random.u8(..4) > 0)
                        .copied(),
                );
            }
            let (text, mut values) = (str::from_utf8(&row).unwrap(), Vec::new());
            if read(
                &row,
                keys.iter().map(|key| key.as_bytes()),
                |place, start, end| values.push((keys[place], &text[start..end])),
            )
            .is_some()
            {
                let Entries(entries) = serde_json::from_str(text).unwrap();
                assert_eq!(
                    entries
                        .iter()
                        .map(|(key, value)| (&**key, value.get()))
                        .collect::<Vec<_>>(),
                    values
                );
                accepted += 1;
            }
        }
        assert!((20_000..40_000).contains(&accepted), "{accepted}");
    }
}
