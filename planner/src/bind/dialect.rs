//! From the properties of delimited text to its dialect.

use tideload_base::{Error, Properties, Result, parse_flag, suggestion};
use tideload_formats::convert::{HiveNesting, Writer};
use tideload_formats::text::{BlankRows, Dialect, HeaderMatch};
use tideload_formats::{Format, Header};

/// Makes the delimited format with this name, taking its options out of `options`.
pub(super) fn text_format(name: &str, options: &mut Properties) -> Result<Format> {
    let header = match name {
        "csv_with_names" => Header::Names,
        "csv_with_names_and_types" => Header::NamesAndTypes,
        _ => Header::None,
    };
    let mut dialect = match options.take("dialect") {
        Some(named) => named_dialect(&named.to_lowercase())?,
        None => default_dialect(name, header),
    };
    take_marks(options, &mut dialect)?;
    if name == "hive_text" && dialect.writer == Writer::Unknown {
        dialect.writer = Writer::Hive(take_nesting(options, &dialect)?);
    }
    match options.take_flag("keep_blank_rows")? {
        Some(true) => dialect.blank_rows = BlankRows::Kept,
        Some(false) => dialect.blank_rows = BlankRows::Skipped,
        None => {}
    }
    dialect.fills_missing_fields = options.take_flag("fill_missing_fields")?.unwrap_or(false);
    dialect.footer_lines = options.take_number("skip_footer_lines")?.unwrap_or(0);
    if header != Header::None {
        dialect.header_match = take_header_match(options)?;
    }
    Ok(Format::Text {
        dialect,
        header,
        skip_lines: options.take_number("skip_lines")?.unwrap_or(0),
    })
}

fn named_dialect(name: &str) -> Result<Dialect> {
    Dialect::named(name).ok_or_else(|| {
        Error::statement(format_args!(
            "unknown dialect {name}: there are {}{}",
            Dialect::NAMES.join(", "),
            suggestion(name, Dialect::NAMES)
        ))
    })
}

fn default_dialect(format: &str, header: Header) -> Dialect {
    let mut dialect = Dialect::new(if format == "hive_text" {
        b"\x01"
    } else {
        b"\t"
    });
    if header != Header::None {
        dialect.quote = Some(b'"');
    }
    dialect
}

/// Changes the delimiters, the quotes and the escape that the options name.
fn take_marks(options: &mut Properties, dialect: &mut Dialect) -> Result<()> {
    if let Some(separator) = take_delimiter(options, "column_separator")? {
        dialect.separator = separator;
    }
    if let Some(terminator) = take_delimiter(options, "line_delimiter")? {
        dialect.terminator = terminator;
    }
    dialect.quote = take_mark(options, "enclose", dialect.quote)?;
    dialect.escape = take_mark(options, "escape", dialect.escape)?;
    // A quote that escapes itself is the doubled quote, which is always understood.
    if dialect.escape == dialect.quote {
        dialect.escape = None;
    }
    // The spellings take this property, and check it.
    dialect.quotes_after_spaces = options.get("trim_spaces").and_then(parse_flag) == Some(true);
    dialect.trim_double_quotes = options.take_flag("trim_double_quotes")?.unwrap_or(false);
    dialect.empty_is_null = options.take_flag("empty_field_as_null")?.unwrap_or(false);
    check_dialect(dialect)
}

fn take_nesting(options: &mut Properties, dialect: &Dialect) -> Result<HiveNesting> {
    let mut take_byte = |key: &str, default: u8| match take_delimiter(options, key)?.as_deref() {
        None => Ok(default),
        Some(&[byte]) if byte.is_ascii() => Ok(byte),
        Some(_) => Err(Error::statement(format_args!(
            "{key} is one ASCII character"
        ))),
    };
    let collection = take_byte("collection_separator", 2)?;
    let map_key = take_byte("map_key_separator", 3)?;
    Ok(HiveNesting {
        separators: HiveNesting::separators_from(collection, map_key),
        escape: dialect.escape,
        escapes_line_breaks: false,
        null: dialect.null.clone(),
        takes_json: true,
    })
}

fn take_header_match(options: &mut Properties) -> Result<HeaderMatch> {
    match options
        .take("match_header")
        .map(|value| value.to_lowercase())
        .as_deref()
    {
        None | Some("auto") => Ok(HeaderMatch::Auto),
        Some("name") => Ok(HeaderMatch::Name),
        Some("position") => Ok(HeaderMatch::Position),
        Some(other) => Err(Error::statement(format_args!(
            "match_header is auto, name or position, not {other:?}"
        ))),
    }
}

/// Refuses delimiters and marks that could not be told apart.
fn check_dialect(dialect: &Dialect) -> Result<()> {
    if dialect.separator.starts_with(&dialect.terminator) {
        return Err(Error::statement(
            "the column separator cannot be, or start with, the line terminator",
        ));
    }
    for mark in [dialect.quote, dialect.escape] {
        if let Some(mark) = mark
            && (dialect.separator.contains(&mark) || dialect.terminator.contains(&mark))
        {
            return Err(Error::statement(
                "the enclose and escape characters cannot be part of the column separator or the line terminator",
            ));
        }
    }
    Ok(())
}

/// Takes an option that is one character. An empty value turns the mark off.
fn take_mark(options: &mut Properties, key: &str, default: Option<u8>) -> Result<Option<u8>> {
    let Some(value) = options.take(key) else {
        return Ok(default);
    };
    match value.as_bytes() {
        [] => Ok(None),
        [byte] => Ok(Some(*byte)),
        _ => Err(Error::statement(format_args!(
            "{key} is one ASCII character"
        ))),
    }
}

fn take_delimiter(options: &mut Properties, key: &str) -> Result<Option<Vec<u8>>> {
    let Some(value) = options.take(key) else {
        return Ok(None);
    };
    let bytes = delimiter(&value).map_err(|error| error.at(key))?;
    Ok(Some(bytes))
}

/// Reads a separator or a terminator. `\x01\x02` and `\x0102` are bytes in hex. In anything else,
/// the usual escapes are undone once more.
fn delimiter(value: &str) -> Result<Vec<u8>> {
    if value.starts_with("\\x") || value.starts_with("\\X") {
        return hex_bytes(value)
            .ok_or_else(|| Error::statement(format_args!("{value} is not pairs of hex digits")));
    }
    let escapes = [
        ("\\t", "\t"),
        ("\\n", "\n"),
        ("\\r", "\r"),
        ("\\'", "'"),
        ("\\\"", "\""),
    ];
    // Splitting at escaped backslashes first keeps them from starting another escape.
    let mut parts = Vec::new();
    for part in value.split("\\\\") {
        let mut part = part.to_owned();
        for (escape, meaning) in escapes {
            part = part.replace(escape, meaning);
        }
        parts.push(part);
    }
    let bytes = parts.join("\\").into_bytes();
    if (1..=50).contains(&bytes.len()) {
        Ok(bytes)
    } else {
        Err(Error::statement("it must be 1 to 50 bytes long"))
    }
}

fn hex_bytes(value: &str) -> Option<Vec<u8>> {
    let mut digits = Vec::new();
    for letter in value.to_lowercase().replace("\\x", "").chars() {
        digits.push(letter.to_digit(16)? as u8);
    }
    if digits.is_empty() || !digits.len().is_multiple_of(2) {
        return None;
    }
    Some(
        digits
            .chunks(2)
            .map(|pair| pair[0] * 16 + pair[1])
            .collect(),
    )
}
