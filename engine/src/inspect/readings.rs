//! The ways in which a column of text can be read as numbers, booleans, dates or times.

use chrono::format::{Parsed, StrftimeItems};
use tideload_base::ColumnType;
use tideload_formats::convert::{ColumnBuilder, Zone};

/// The formats of dates that are tried, as MySQL spells them.
const DATES: [&str; 12] = [
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d.%m.%Y",
    "%d-%m-%Y",
    "%m-%d-%Y",
    "%d %b %Y",
    "%d-%b-%Y",
    "%b %d, %Y",
    "%b %d %Y",
    "%d %M %Y",
    "%M %d, %Y",
    "%Y-%m-%d",
];
/// The formats of the times that may follow a date.
const TIMES: [&str; 5] = ["", " %H:%i:%s", " %H:%i", " %h:%i:%s %p", " %h:%i %p"];

/// The marks that a number is written with.
#[derive(Clone, Copy)]
struct NumberStyle {
    /// The mark between groups of three digits.
    group: char,
    /// The mark before the fraction.
    point: char,
}

/// The style of `1,234.5`.
const DECIMAL_POINT: NumberStyle = NumberStyle {
    group: ',',
    point: '.',
};
/// The style of `1.234,5`.
const DECIMAL_COMMA: NumberStyle = NumberStyle {
    group: '.',
    point: ',',
};

/// One way to read a column that fits all its values.
pub(super) struct Reading {
    /// The type that the column gets.
    pub kind: ColumnType,
    /// The SQL that makes a value of that type from the field.
    pub expression: String,
}

/// Returns the readings that fit all the values, of which there must be at least one. `field` is
/// the SQL for the field's text.
pub(super) fn readings(values: &[&str], field: &str) -> Vec<Reading> {
    if let Some(kind) = plain_type(values) {
        return vec![Reading {
            kind,
            expression: field.to_owned(),
        }];
    }
    let mut readings = Vec::new();
    for style in [DECIMAL_POINT, DECIMAL_COMMA] {
        if let Some(reading) = grouped_number(values, field, style) {
            readings.push(reading);
        }
    }
    let mut dates = Vec::new();
    for date in DATES {
        for time in TIMES {
            if let Some(reading) = formatted_date(values, field, date, time) {
                dates.push(reading);
            }
        }
    }
    // A month's name leaves no doubt, though both its long and its short form may fit. The letters
    // of AM and PM are not a month's name.
    let has_month_name = values[0].contains(char::is_alphabetic) && !values[0].ends_with('M');
    dates.truncate(if has_month_name { 1 } else { 2 });
    readings.append(&mut dates);
    readings
}

/// Whether the values are all numbers if a full stop is taken to group thousands.
pub(super) fn may_group_with_full_stops(values: &[&str]) -> bool {
    grouped_number(values, "", DECIMAL_COMMA).is_some()
}

/// Returns the type that a load can convert all the values to without an expression.
pub(super) fn plain_type(values: &[&str]) -> Option<ColumnType> {
    if let Some(kind) = number_type(values) {
        return Some(kind);
    }
    if values.iter().all(|value| is_boolean(value)) {
        return Some(ColumnType::Boolean);
    }
    time_type(values)
}

fn is_boolean(text: &str) -> bool {
    text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false")
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Whether a load would convert every value to this type without changing it.
fn all_convert(values: &[impl AsRef<str>], kind: &ColumnType) -> bool {
    let mut builder = ColumnBuilder::new(kind, Zone::UTC);
    for value in values {
        builder.push_option(Some(value.as_ref()));
    }
    builder.finish().issues.is_empty()
}

fn number_type(values: &[impl AsRef<str>]) -> Option<ColumnType> {
    let mut whole_digits = 0;
    let mut scale = 0;
    let mut has_only_digits = true;
    for value in values {
        let value = value.as_ref();
        let unsigned = value.strip_prefix('-').unwrap_or(value);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        // Digits that start with a zero or a plus are codes, and would lose that as a number.
        let has_leading_zero = whole.len() > 1 && whole.starts_with('0') && is_digits(whole);
        if has_leading_zero || whole.starts_with('+') {
            return None;
        }
        whole_digits = whole.len().max(whole_digits);
        scale = fraction.len().max(scale);
        has_only_digits &= is_digits(whole) && is_digits(fraction);
    }
    let precision = whole_digits + scale;
    let looks_like_floats = !has_only_digits || (scale >= 10 && precision <= 18);
    let kind = if looks_like_floats {
        ColumnType::Double
    } else if scale == 0 && whole_digits <= 18 {
        ColumnType::BigInt
    } else if precision <= 15 {
        ColumnType::Decimal(18, scale as u8)
    } else if precision <= 38 {
        ColumnType::Decimal(38, scale as u8)
    } else {
        return None;
    };
    all_convert(values, &kind).then_some(kind)
}

/// Returns the type of dates or times that begin with their year.
fn time_type(values: &[&str]) -> Option<ColumnType> {
    for value in values {
        let starts_with_year = value.len() >= 8 && value.get(..4).is_some_and(is_digits);
        if !starts_with_year || is_digits(value) {
            return None;
        }
    }
    let kind = if values.iter().all(|value| value.len() <= "2031-05-06".len()) {
        ColumnType::Date
    } else if values.iter().any(|value| has_zone(value)) {
        ColumnType::TimestampTz
    } else {
        ColumnType::DateTime(6)
    };
    all_convert(values, &kind).then_some(kind)
}

fn has_zone(time: &str) -> bool {
    let after_minutes = time.get("2031-05-06 07:08".len()..);
    after_minutes.is_some_and(|rest| rest.contains(['Z', '+', '-']))
}

/// Reads the values as numbers that are written in this style.
fn grouped_number(values: &[&str], field: &str, style: NumberStyle) -> Option<Reading> {
    let mut numbers = Vec::new();
    for value in values {
        numbers.push(ungroup(value, style)?);
    }
    let kind = number_type(&numbers)?;
    let mut expression = format!("replace({field}, '{}', '')", style.group);
    if style.point != '.' {
        expression = format!("replace({expression}, '{}', '.')", style.point);
    }
    Some(Reading { kind, expression })
}

/// Rewrites a number as `1234.5`, unless its marks are misplaced for this style.
fn ungroup(value: &str, style: NumberStyle) -> Option<String> {
    let (whole, fraction) = value.split_once(style.point).unwrap_or((value, ""));
    if !is_digits(fraction) {
        return None;
    }
    if whole.contains(style.group) {
        let mut groups = whole.trim_start_matches('-').split(style.group);
        let first = groups.next()?;
        if first.len() > 3 || groups.any(|group| group.len() != 3) {
            return None;
        }
    }
    Some(value.replace(style.group, "").replace(style.point, "."))
}

/// Reads the values with one of [`DATES`] followed by one of [`TIMES`].
fn formatted_date(values: &[&str], field: &str, date: &str, time: &str) -> Option<Reading> {
    let format = format!("{date}{time}");
    // To MySQL `%M` is the month and to chrono the minute, so it has to be replaced first.
    let chrono_format = format
        .replace("%M", "%B")
        .replace("%i", "%M")
        .replace("%s", "%S")
        .replace("%h", "%I");
    if !values.iter().all(|value| is_date(value, &chrono_format)) {
        return None;
    }
    let kind = if time.is_empty() {
        ColumnType::Date
    } else {
        ColumnType::DateTime(6)
    };
    Some(Reading {
        kind,
        expression: format!("str_to_date({field}, '{format}')"),
    })
}

/// Whether the value is a real date in this format, with a year of at least four digits.
fn is_date(value: &str, chrono_format: &str) -> bool {
    let mut parsed = Parsed::new();
    chrono::format::parse(&mut parsed, value, StrftimeItems::new(chrono_format)).is_ok()
        && parsed.to_naive_date().is_ok()
        && parsed.year() >= Some(1000)
}
