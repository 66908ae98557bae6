//! What the bytes after an escape stand for.

use crate::spec::Escapes;

/// Returns the byte that an escape stands for, and how many of the bytes `after` it spell that.
/// `is_mark` says whether the first of them is the quote or the escape.
#[inline]
pub(super) fn unescape(escapes: Escapes, after: &[u8], is_mark: bool) -> Option<(u8, usize)> {
    use Escapes::{InQuotes, LineBreaks, MySql, Postgres};
    let byte = match (escapes, *after.first()?) {
        (_, mark) if is_mark => mark,
        (InQuotes, _) => return None,
        (LineBreaks | Postgres | MySql, b'n') => b'\n',
        (LineBreaks | Postgres | MySql, b'r') => b'\r',
        (Postgres | MySql, b't') => b'\t',
        (Postgres | MySql, b'b') => 8,
        (Postgres, b'v') => 11,
        (Postgres, b'f') => 12,
        (Postgres, b'0'..=b'7') => return Some(code(after, 8, 3)),
        (Postgres, b'x') if after.get(1).is_some_and(u8::is_ascii_hexdigit) => {
            let (byte, digits) = code(&after[1..], 16, 2);
            return Some((byte, 1 + digits));
        }
        (MySql, b'0') => 0,
        (MySql, b'Z') => 26,
        (_, other) => other,
    };
    Some((byte, 1))
}

/// Reads the code of a byte, and returns how many digits it had.
fn code(text: &[u8], radix: u32, most_digits: usize) -> (u8, usize) {
    let mut value = 0;
    let mut digits = 0;
    for byte in text.iter().take(most_digits) {
        let Some(digit) = char::from(*byte).to_digit(radix) else {
            break;
        };
        value = value * radix + digit;
        digits += 1;
    }
    (value as u8, digits)
}
