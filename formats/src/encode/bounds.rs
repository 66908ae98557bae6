//! The bounds of a column's values, and how long bounds are shortened so that they still bound.

/// The least and the greatest of some values.
#[derive(Clone, Copy, Default)]
pub(super) struct Bounds<T> {
    /// No value is below this one.
    pub least: T,
    /// No value is above this one.
    pub greatest: T,
}

impl<T> Bounds<T> {
    /// Converts both bounds.
    pub(super) fn map<U>(self, convert: impl Fn(T) -> U) -> Bounds<U> {
        Bounds {
            least: convert(self.least),
            greatest: convert(self.greatest),
        }
    }
}

impl<T: Copy + Ord> Bounds<T> {
    /// Returns the bounds of the values, or `None` if there are no values.
    pub(super) fn of(values: &[T]) -> Option<Self> {
        Some(Self {
            least: *values.iter().min()?,
            greatest: *values.iter().max()?,
        })
    }
}

/// Returns a value of at most `length` characters (or bytes, if not text) that is not above
/// `value`.
pub fn lower_bound(value: &[u8], length: usize, is_text: bool) -> &[u8] {
    if !is_text {
        return &value[..length.min(value.len())];
    }
    let mut characters = 0;
    for (position, byte) in value.iter().enumerate() {
        let starts_character = byte & 0xc0 != 0x80;
        if starts_character {
            if characters == length {
                return &value[..position];
            }
            characters += 1;
        }
    }
    value
}

/// Returns a value of at most `length` characters (or bytes, if not text) that is not below
/// `value`, if there is one.
pub fn upper_bound(value: &[u8], length: usize, is_text: bool) -> Option<Vec<u8>> {
    let prefix = lower_bound(value, length, is_text);
    if prefix.len() == value.len() {
        Some(value.to_vec())
    } else if is_text {
        increment_text(str::from_utf8(prefix).ok()?)
    } else {
        increment_bytes(prefix)
    }
}

/// Raises the last character that can be raised, and drops those after it.
fn increment_text(text: &str) -> Option<Vec<u8>> {
    for (position, character) in text.char_indices().rev() {
        // A range of characters steps over the surrogates.
        if let Some(next) = (character..=char::MAX).nth(1) {
            return Some(format!("{}{next}", &text[..position]).into_bytes());
        }
    }
    None
}

/// Raises the last byte that can be raised, and drops those after it.
fn increment_bytes(bytes: &[u8]) -> Option<Vec<u8>> {
    let position = bytes.iter().rposition(|byte| *byte != u8::MAX)?;
    let mut raised = bytes[..=position].to_vec();
    raised[position] += 1;
    Some(raised)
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
