//! Signs that a file is in another dialect than the one it is read in. They only draw a warning.

use crate::convert::Writer;
use crate::explain::property;
use crate::spec::{Dialect, Escapes};

/// What follows the backslashes of some text.
#[derive(Default)]
struct Backslashes {
    /// Some are followed by a letter that PostgreSQL or MySQL writes for a control character.
    spell_controls: bool,
    /// Some are followed by a zero, a tab or a line break, which only MySQL writes.
    are_mysql: bool,
    /// Some are followed by a quote that does not end its field.
    escape_quotes: bool,
    /// Some are followed by a letter or a digit that no dialect gives a meaning.
    are_data: bool,
}

impl Backslashes {
    fn of(text: &[u8], separator: &[u8]) -> Self {
        let mut found = Self::default();
        let mut rest = text;
        while let Some(at) = memchr::memchr(b'\\', rest) {
            rest = &rest[at + 1..];
            let next = rest.split_off_first();
            let ends_field =
                rest.starts_with(separator) || matches!(rest, [] | [b'\r' | b'\n', ..]);
            match next {
                Some(b'N') if ends_field => {}
                Some(b'n' | b'r' | b't' | b'b' | b'f' | b'v') => found.spell_controls = true,
                Some(b'0' | b'\t' | b'\n') => found.are_mysql = true,
                Some(b'"') => found.escape_quotes |= !ends_field && !rest.starts_with(b"\""),
                Some(other) => found.are_data |= other.is_ascii_alphanumeric() || !other.is_ascii(),
                None => {}
            }
        }
        found
    }
}

/// Returns the names of the dialects whose escapes a text seems to have, the likeliest first.
pub fn dialects_with_signs(
    text: &[u8],
    separator: &[u8],
    is_quoted: bool,
) -> &'static [&'static str] {
    let found = Backslashes::of(text, separator);
    if is_quoted {
        return if found.escape_quotes {
            &["spark_csv"]
        } else {
            &[]
        };
    }
    if found.are_data {
        &[]
    } else if found.are_mysql {
        &["mysql"]
    } else if found.spell_controls || memchr::memmem::find(text, br"\\").is_some() {
        &["postgres_text", "mysql"]
    } else {
        &[]
    }
}

/// Returns a warning if the backslashes of some records are likely to be misread.
pub(super) fn of_escapes(text: &[u8], dialect: &Dialect) -> Option<String> {
    if dialect.escapes != Escapes::Literal || dialect.writer != Writer::Unknown {
        return None;
    }
    let mut names = dialects_with_signs(text, &dialect.separator, dialect.quote.is_some());
    let fault = match dialect.escape {
        // The dumps of PostgreSQL and MySQL have tabs.
        None if dialect.quote.is_none() && dialect.separator != b"\t" => return None,
        None => "backslashes are loaded as data",
        Some(b'\\') => {
            let found = Backslashes::of(text, &dialect.separator);
            if !found.spell_controls
                && !found.are_data
                && memchr::memmem::find(text, br"\0").is_none()
            {
                return None;
            }
            if dialect.quote.is_some() {
                names = &["spark_csv"];
            } else if names.is_empty() {
                names = &["postgres_text", "mysql"];
            }
            r"the escape is dropped before a letter or a digit, so that \t is loaded as t"
        }
        Some(_) => return None,
    };
    let mends: Vec<String> = names.iter().map(|name| property("dialect", name)).collect();
    (!mends.is_empty()).then(|| {
        format!(
            "{fault}. To read them as their writer meant, add {}",
            mends.join(" or ")
        )
    })
}

/// Returns a warning if a field of a binary column is PostgreSQL's hex.
pub(super) fn of_bytes(field: &[u8], dialect: &Dialect) -> Option<String> {
    let (digits, name) = match field {
        [b'\\', b'\\', b'x', digits @ ..] => (digits, "postgres_text"),
        [b'\\', b'x', digits @ ..] => (digits, "postgres_csv"),
        _ => return None,
    };
    if dialect.writer != Writer::Unknown || hex::decode(digits).is_err() {
        return None;
    }
    Some(format!(
        r"values such as \x01ff are loaded as their text. For the bytes that they spell, add {}",
        property("dialect", name)
    ))
}
