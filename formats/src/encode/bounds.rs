//! Shortens the bounds of text and binary columns, so that they still bound.

/// A value of at most `length` characters (or bytes, if not text) that is not above `value`.
pub fn lower_bound(value: &[u8], length: usize, is_text: bool) -> &[u8] {
    let end = match is_text {
        true => value
            .iter()
            .enumerate()
            .filter(|(_, byte)| *byte & 0xc0 != 0x80)
            .nth(length)
            .map(|(at, _)| at),
        false => Some(length),
    };
    &value[..end.unwrap_or(usize::MAX).min(value.len())]
}

/// A value of at most `length` characters (or bytes) that is not below `value`, if there is one.
pub fn upper_bound(value: &[u8], length: usize, is_text: bool) -> Option<Vec<u8>> {
    let prefix = lower_bound(value, length, is_text);
    if prefix.len() == value.len() {
        return Some(value.to_vec());
    }
    if is_text {
        let text = str::from_utf8(prefix).ok()?;
        // A range of characters steps over the surrogates.
        let (at, next) = text
            .char_indices()
            .rev()
            .find_map(|(at, last)| Some((at, (last..=char::MAX).nth(1)?)))?;
        Some(format!("{}{next}", &text[..at]).into_bytes())
    } else {
        let at = prefix.iter().rposition(|byte| *byte != u8::MAX)?;
        Some([&prefix[..at], &[prefix[at] + 1]].concat())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shortened_bounds_still_bound() {
        assert_eq!(lower_bound("æøå".as_bytes(), 2, true), "æø".as_bytes());
        assert_eq!(upper_bound(b"abz", 3, true).unwrap(), b"abz");
        assert_eq!(upper_bound(b"abzz", 3, true).unwrap(), b"ab{");
        assert_eq!(
            upper_bound("a\u{d7ff}x".as_bytes(), 2, true).unwrap(),
            "a\u{e000}".as_bytes()
        );
        assert_eq!(
            upper_bound("a\u{10ffff}x".as_bytes(), 2, true).unwrap(),
            b"b"
        );
        assert_eq!(upper_bound("\u{10ffff}x".as_bytes(), 1, true), None);
        assert_eq!(upper_bound(&[1, 255, 7], 2, false).unwrap(), [2]);
    }
}
