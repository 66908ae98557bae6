//! Likely causes of bad input, each with its mend. These only word a message: no guess here changes
//! a value.

use memchr::memmem;
use tideload_base::{ColumnType, Error, Result};

use crate::convert::{Change, ColumnBuilder, Zone};
use crate::spec::Dialect;

/// Refuses a file whose first bytes show that it is not UTF-8 text.
pub(crate) fn refuse_if_not_text(head: &[u8]) -> Result<()> {
    let cause = match head {
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => {
            r#"is UTF-16: add PROPERTIES ("encoding" = "utf-16")"#
        }
        [1..=0x7f, 0, 1..=0x7f, 0, ..] => {
            r#"looks like UTF-16: add PROPERTIES ("encoding" = "utf-16le")"#
        }
        [0, 1..=0x7f, 0, 1..=0x7f, ..] => {
            r#"looks like UTF-16: add PROPERTIES ("encoding" = "utf-16be")"#
        }
        [0x1f, 0x8b, ..] => r#"is compressed with gzip: add COMPRESS_TYPE AS "gz""#,
        [0x28, 0xb5, 0x2f, 0xfd, ..] => r#"is compressed with zstd: add COMPRESS_TYPE AS "zstd""#,
        [0x04, 0x22, 0x4d, 0x18, ..] => r#"is compressed with lz4: add COMPRESS_TYPE AS "lz4""#,
        [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] => {
            r#"is compressed with bzip2: add COMPRESS_TYPE AS "bz2""#
        }
        [b'P', b'A', b'R', b'1', 0x15, ..] => r#"is Parquet: add FORMAT AS "parquet""#,
        [b'P', b'K', 3, 4, ..] => {
            "is a zip archive or an Excel workbook: unpack it, or save it as CSV"
        }
        _ => return Ok(()),
    };
    Err(Error::source(format_args!("the file {cause}")))
}

/// Says why a line is not text. `is_transcoded` is whether the user named an encoding.
pub(crate) fn not_utf8(is_transcoded: bool) -> String {
    if is_transcoded {
        return "the line is not valid in the encoding that was given".into();
    }
    r#"the line is not valid UTF-8. Name the file's encoding, as in PROPERTIES ("encoding" = "windows-1252")"#.into()
}

/// Says why a line has `found` fields where `expected` are needed.
pub(crate) fn field_count(
    line: &[u8],
    dialect: &Dialect,
    found: usize,
    expected: usize,
    is_near_top: bool,
) -> String {
    let has_only_carriage_returns =
        dialect.terminator == b"\n" && line.contains(&b'\r') && !line.contains(&b'\n');
    let cause = if has_only_carriage_returns && found > expected {
        r#"Lines seem to end with a carriage return alone: add LINES TERMINATED BY "\r""#.to_owned()
    } else if matches!(line.trim_ascii_start(), [b'{', b'"', ..] | [b'[', b'{', ..]) {
        r#"The line looks like JSON: add FORMAT AS "json""#.to_owned()
    } else if let Some(separator) = likely_separator(line, dialect, found, expected) {
        let spelling = spelling_in_sql(separator);
        format!(r#"The separator seems to be "{spelling}": use COLUMNS TERMINATED BY "{spelling}""#)
    } else if let Some(quote) = likely_quote(line, dialect) {
        format!(
            r#"Fields seem to be quoted: add PROPERTIES ("enclose" = {:?})"#,
            char::from(quote).to_string()
        )
    } else if found == expected + 1 && line.ends_with(&dialect.separator) {
        "The line ends with a separator: name one more field in the field list".to_owned()
    } else if is_near_top && found < expected {
        r#"If this is a title line, skip it with PROPERTIES ("skip_lines" = "1")"#.to_owned()
    } else if found > expected {
        "A value may hold an unquoted separator; or, if every line is so, name all the fields in a field list"
            .to_owned()
    } else {
        "If every line is so, name the file's fields in a field list".to_owned()
    };
    let separator = String::from_utf8_lossy(&dialect.separator);
    format!("expected {expected} fields separated by {separator:?}, but found {found}. {cause}")
}

/// Returns the common separator that would cut the line closest to `expected` fields, if one fits.
fn likely_separator(line: &[u8], dialect: &Dialect, found: usize, expected: usize) -> Option<u8> {
    let mut best = None;
    let mut fewest_fields = usize::MAX;
    for separator in *b",;\t|\x01" {
        let fields = memchr::memchr_iter(separator, line).count() + 1;
        if dialect.separator == [separator] || fields == 1 {
            continue;
        }
        let fits = fields == expected || (found == 1 && fields > expected);
        if fits && fields < fewest_fields {
            best = Some(separator);
            fewest_fields = fields;
        }
    }
    best
}

fn spelling_in_sql(separator: u8) -> String {
    match separator {
        b'\t' => "\\t".to_owned(),
        1 => "\\\\x01".to_owned(),
        _ => char::from(separator).to_string(),
    }
}

/// Returns a quote that starts a field of the line, other than the dialect's own.
fn likely_quote(line: &[u8], dialect: &Dialect) -> Option<u8> {
    for quote in *b"\"'" {
        if dialect.quote == Some(quote) {
            continue;
        }
        let mut after_separator = dialect.separator.clone();
        after_separator.push(quote);
        if line.first() == Some(&quote) || memmem::find(line, &after_separator).is_some() {
            return Some(quote);
        }
    }
    None
}

/// Says why `value`, from the field named `field`, does not fit its column, and how to mend that.
pub fn explain_value(value: &str, change: Change, kind: &ColumnType, field: &str) -> String {
    if change == Change::TooLong {
        return format!(
            r#"{value:?} is too long for {kind}, whose length counts bytes. Widen the column, or cut such values with "strict_mode" = "false""#
        );
    }
    match likely_cause(value.trim(), kind, field) {
        Some(cause) => format!("{value:?} is not a valid {kind}. {cause}"),
        None => format!("{value:?} is not a valid {kind}"),
    }
}

fn likely_cause(text: &str, kind: &ColumnType, field: &str) -> Option<String> {
    if let Some(cause) = cause_for_any_type(text, field) {
        return Some(cause);
    }
    if kind.is_number() {
        return cause_for_number(text, kind, field);
    }
    if kind.is_in_nanoseconds() && is_date(text) {
        let cause =
            "Nanoseconds reach only from 1677-09-21 to 2262-04-11: use six digits after the second";
        return Some(cause.to_owned());
    }
    let cause = match kind {
        ColumnType::Time => {
            "A time of day is written HH:MM:SS, from 00:00:00 to 23:59:59.999999, with no date or zone"
                .to_owned()
        }
        ColumnType::Uuid => {
            "A UUID is 32 hexadecimal digits, with or without its four hyphens".to_owned()
        }
        ColumnType::Fixed(bytes) => format!(
            "It takes exactly {bytes} bytes. For hexadecimal digits, use SET ({field} = unhex({field}))"
        ),
        ColumnType::Boolean => format!(
            "It takes true, false, 1 and 0; map other words with SET ({field} = lower({field}) = 'yes')"
        ),
        _ if kind.is_temporal() => cause_for_date(text, field),
        _ if kind.is_nested() => {
            "Nested values are read as JSON, and each part must fit its type".to_owned()
        }
        _ => return None,
    };
    Some(cause)
}

fn cause_for_any_type(text: &str, field: &str) -> Option<String> {
    const WORDS_FOR_NULL: [&str; 7] = ["null", "na", "n/a", "#n/a", "none", "nan", "-"];
    let cause = if text.trim_matches('"').eq_ignore_ascii_case(field) {
        r#"This looks like a header line: use FORMAT AS "csv_with_names", or skip it with "skip_lines""#.to_owned()
    } else if text.len() > 1 && text.starts_with(['"', '\'']) && text.ends_with(&text[..1]) {
        format!(
            r#"The field is quoted: add PROPERTIES ("enclose" = {:?})"#,
            &text[..1]
        )
    } else if WORDS_FOR_NULL.contains(&text.to_lowercase().as_str()) {
        format!(
            "NULL is written \\N or left empty; to read this as NULL, use SET ({field} = nullif({field}, '{text}'))"
        )
    } else {
        return None;
    };
    Some(cause)
}

fn cause_for_number(text: &str, kind: &ColumnType, field: &str) -> Option<String> {
    let is_number = text.parse::<f64>().is_ok();
    let has_other_minus = text.starts_with(['(', '\u{2212}', '\u{2013}']) || text.ends_with('-');
    let bare = bare_number(text);
    let cause = if is_number && text.contains(['e', 'E']) && kind.integer_range().is_some() {
        format!("An integer takes no exponent: use SET ({field} = cast({field} AS DECIMAL(38,0)))")
    } else if is_number {
        "It is out of the type's range".to_owned()
    } else if has_other_minus && converts(bare.trim_end_matches('-'), kind) {
        format!(
            "A negative number starts with a plain minus: rewrite its sign with replace() in SET ({field} = ..)"
        )
    } else if text.starts_with('#') {
        format!(
            "This is a spreadsheet's error; to read it as NULL, use SET ({field} = nullif({field}, '{text}'))"
        )
    } else if text.contains(',') && converts(&bare, kind) {
        format!(
            "For a decimal comma use SET ({field} = replace(replace({field}, '.', ''), ',', '.')); \
             for a thousands separator, SET ({field} = replace({field}, ',', ''))"
        )
    } else if converts(&bare, kind) {
        format!(
            "Remove units, signs of currency and grouping, as in SET ({field} = regexp_replace({field}, '[^0-9.-]', ''))"
        )
    } else {
        return None;
    };
    Some(cause)
}

fn cause_for_date(text: &str, field: &str) -> String {
    let digit_groups: Vec<&str> = text
        .split(|letter: char| !letter.is_ascii_digit())
        .filter(|group| !group.is_empty())
        .collect();
    let first_length = digit_groups.first().map_or(0, |group| group.len());

    if digit_groups.len() >= 3 && first_length == 4 && !text.ends_with(['M', 'm']) {
        return "There is no such date, time or zone".to_owned();
    }
    if first_length == text.len() && matches!(text.len(), 10 | 13) {
        return format!("For seconds since 1970, use SET ({field} = from_unixtime({field}))");
    }
    if digit_groups.len() <= 2 && first_length == 5 && bare_number(text) == text {
        return format!(
            "For a spreadsheet's count of days, use SET ({field} = days_add('1899-12-30', {field}))"
        );
    }
    let mark = text
        .chars()
        .find(|letter| "/.- ".contains(*letter))
        .unwrap_or('/');
    let has_month_name = text.chars().take(8).any(char::is_alphabetic);
    let month = if has_month_name { "%b" } else { "%m" };
    format!(
        "Dates are read as year-month-day. Name another spelling, as in SET ({field} = str_to_date({field}, '%d{mark}{month}{mark}%Y'))"
    )
}

/// Keeps only the digits, points and minus signs of a text.
fn bare_number(text: &str) -> String {
    text.chars()
        .filter(|letter| letter.is_ascii_digit() || matches!(letter, '.' | '-'))
        .collect()
}

/// Returns whether strict mode would load a text as a value of this type.
fn converts(text: &str, kind: &ColumnType) -> bool {
    if text.is_empty() {
        return false;
    }
    let converted = ColumnBuilder::single(kind, Zone::UTC, Some(text));
    !converted.issues.iter().any(|issue| issue.change.is_fault())
}

fn is_date(text: &str) -> bool {
    let converted = ColumnBuilder::single(&ColumnType::Date, Zone::UTC, Some(text));
    converted.array.is_valid(0)
}
