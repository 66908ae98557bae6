//! Likely causes of bad input, each with its mend. These only word a message: no guess here changes a value.

use tideload_base::{ColumnType, Error, Result};

use crate::convert::{Change, ColumnBuilder, Zone};
use crate::text::Dialect;

const SHOWN_BYTES: usize = 200;

/// A value as a message shows it.
pub fn abridge(value: &[u8]) -> String {
    let shown = String::from_utf8_lossy(&value[..value.len().min(SHOWN_BYTES)]);
    if value.len() > SHOWN_BYTES {
        format!("{}...", shown.trim_end_matches('\u{fffd}'))
    } else {
        shown.into_owned()
    }
}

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

pub(crate) fn not_utf8(is_transcoded: bool) -> String {
    match is_transcoded {
        true => "the line is not valid in the encoding that was given".into(),
        false => {
            r#"the line is not valid UTF-8. Name the file's encoding, as in PROPERTIES ("encoding" = "windows-1252")"#
                .into()
        }
    }
}

/// Why a line has `found` fields where `expected` are needed.
pub(crate) fn field_count(
    line: &[u8],
    dialect: &Dialect,
    found: usize,
    expected: usize,
    is_near_top: bool,
) -> String {
    let count = |byte: u8| memchr::memchr_iter(byte, line).count();
    let others = [
        (b',', ","),
        (b';', ";"),
        (b'\t', "\\t"),
        (b'|', "|"),
        (1, "\\\\x01"),
    ];
    let other = others
        .into_iter()
        .filter(|(byte, _)| dialect.separator != [*byte] && count(*byte) > 0)
        .filter(|(byte, _)| {
            count(*byte) + 1 == expected || (found == 1 && count(*byte) + 1 > expected)
        })
        .min_by_key(|(byte, _)| count(*byte));
    let quote = [b'"', b'\''].into_iter().find(|quote| {
        dialect.quote != Some(*quote)
            && (line.first() == Some(quote)
                || memchr::memmem::find(line, &[&dialect.separator[..], &[*quote]].concat())
                    .is_some())
    });
    let cause = if dialect.terminator == b"\n"
        && count(b'\r') > 0
        && count(b'\n') == 0
        && found > expected
    {
        r#"Lines seem to end with a carriage return alone: add LINES TERMINATED BY "\r""#.to_owned()
    } else if matches!(line.trim_ascii_start(), [b'{', b'"', ..] | [b'[', b'{', ..]) {
        r#"The line looks like JSON: add FORMAT AS "json""#.to_owned()
    } else if let Some((_, spelling)) = other {
        format!(r#"The separator seems to be "{spelling}": use COLUMNS TERMINATED BY "{spelling}""#)
    } else if let Some(quote) = quote {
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

/// Why `value`, from the field named `field`, does not fit its column.
pub fn explain_value(value: &str, change: Change, kind: &ColumnType, field: &str) -> String {
    if change == Change::TooLong {
        return format!(
            r#"{value:?} is too long for {kind}, whose length counts bytes. Widen the column, or cut such values with "strict_mode" = "false""#
        );
    }
    let text = value.trim();
    let converts = |text: &str| {
        !text.is_empty()
            && ColumnBuilder::single(kind, Zone::UTC, Some(text))
                .issues
                .iter()
                .all(|issue| !issue.change.is_fault())
    };
    let groups: Vec<&str> = text
        .split(|c: char| !c.is_ascii_digit())
        .filter(|group| !group.is_empty())
        .collect();
    let digits_only: String = text
        .chars()
        .filter(|c| c.is_ascii_digit() || matches!(c, '.' | '-'))
        .collect();
    let cause = if text.trim_matches('"').eq_ignore_ascii_case(field) {
        r#"This looks like a header line: use FORMAT AS "csv_with_names", or skip it with "skip_lines""#.to_owned()
    } else if text.len() > 1 && text.starts_with(['"', '\'']) && text.ends_with(&text[..1]) {
        format!(
            r#"The field is quoted: add PROPERTIES ("enclose" = {:?})"#,
            &text[..1]
        )
    } else if ["null", "na", "n/a", "#n/a", "none", "nan", "-"]
        .contains(&text.to_lowercase().as_str())
    {
        format!(
            "NULL is written \\N or left empty; to read this as NULL, use SET ({field} = nullif({field}, '{text}'))"
        )
    } else if kind.is_number() && text.parse::<f64>().is_ok() {
        match text.contains(['e', 'E']) && kind.integer_range().is_some() {
            true => format!(
                "An integer takes no exponent: use SET ({field} = cast({field} AS DECIMAL(38,0)))"
            ),
            false => "It is out of the type's range".to_owned(),
        }
    } else if kind.is_number()
        && (text.starts_with(['(', '\u{2212}', '\u{2013}']) || text.ends_with('-'))
        && converts(digits_only.trim_end_matches('-'))
    {
        format!(
            "A negative number starts with a plain minus: rewrite its sign with replace() in SET ({field} = ..)"
        )
    } else if kind.is_number() && text.starts_with('#') {
        format!(
            "This is a spreadsheet's error; to read it as NULL, use SET ({field} = nullif({field}, '{text}'))"
        )
    } else if kind.is_number() && text.contains(',') && converts(&digits_only) {
        format!(
            "For a decimal comma use SET ({field} = replace(replace({field}, '.', ''), ',', '.')); \
             for a thousands separator, SET ({field} = replace({field}, ',', ''))"
        )
    } else if kind.is_number() && converts(&digits_only) {
        format!(
            "Remove units, signs of currency and grouping, as in SET ({field} = regexp_replace({field}, '[^0-9.-]', ''))"
        )
    } else if kind.is_in_nanoseconds()
        && ColumnBuilder::single(&ColumnType::Date, Zone::UTC, Some(text))
            .array
            .is_valid(0)
    {
        "Nanoseconds reach only from 1677-09-21 to 2262-04-11: use six digits after the second"
            .to_owned()
    } else if *kind == ColumnType::Time {
        "A time of day is written HH:MM:SS, from 00:00:00 to 23:59:59.999999, with no date or zone"
            .to_owned()
    } else if *kind == ColumnType::Uuid {
        "A UUID is 32 hexadecimal digits, with or without its four hyphens".to_owned()
    } else if let ColumnType::Fixed(bytes) = kind {
        format!(
            "It takes exactly {bytes} bytes. For hexadecimal digits, use SET ({field} = unhex({field}))"
        )
    } else if kind.is_temporal()
        && groups.len() >= 3
        && groups[0].len() == 4
        && !text.ends_with(['M', 'm'])
    {
        "There is no such date, time or zone".to_owned()
    } else if kind.is_temporal()
        && groups.len() == 1
        && text.len() == groups[0].len()
        && matches!(text.len(), 10 | 13)
    {
        format!("For seconds since 1970, use SET ({field} = from_unixtime({field}))")
    } else if kind.is_temporal()
        && groups.len() <= 2
        && groups.first().is_some_and(|days| days.len() == 5)
        && digits_only == text
    {
        format!(
            "For a spreadsheet's count of days, use SET ({field} = days_add('1899-12-30', {field}))"
        )
    } else if kind.is_temporal() {
        let mark = text
            .chars()
            .find(|letter| "/.- ".contains(*letter))
            .unwrap_or('/');
        let month = if text.chars().take(8).any(char::is_alphabetic) {
            "%b"
        } else {
            "%m"
        };
        format!(
            "Dates are read as year-month-day. Name another spelling, as in SET ({field} = str_to_date({field}, '%d{mark}{month}{mark}%Y'))"
        )
    } else if *kind == ColumnType::Boolean {
        format!(
            "It takes true, false, 1 and 0; map other words with SET ({field} = lower({field}) = 'yes')"
        )
    } else if kind.is_nested() {
        "Nested values are read as JSON, and each part must fit its type".to_owned()
    } else {
        return format!("{value:?} is not a valid {kind}");
    };
    format!("{value:?} is not a valid {kind}. {cause}")
}
