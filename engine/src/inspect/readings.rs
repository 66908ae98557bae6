//! The ways in which a column of text can be read as numbers, booleans, dates or times.

use tideload_base::ColumnType;
use tideload_formats::convert::{Change, ColumnBuilder, Converted, Spelling, Zone};
use tideload_formats::{Candidate, number_candidates, time_candidates};

/// So many values lend their shapes to the formats that are tried.
const VALUES_TRIED: usize = 20;

/// One way to read a column that fits all its values.
pub(super) struct Reading {
    /// The type that the column gets.
    pub kind: ColumnType,
    /// The properties that it needs.
    pub properties: Candidate,
}

/// Returns the readings that fit all the values and give different results.
pub(super) fn readings(values: &[&str]) -> Vec<Reading> {
    if let Some(kind) = plain_type(values) {
        let properties = Candidate::default();
        return vec![Reading { kind, properties }];
    }
    let mut readings = Vec::new();
    let mut results = Vec::new();
    for reading in number_readings(values)
        .into_iter()
        .chain(time_readings(values))
    {
        if let Some(converted) = convert(values, &reading.kind, &reading.properties)
            && !results.contains(&converted.array)
        {
            results.push(converted.array);
            readings.push(reading);
        }
    }
    readings
}

/// Whether the values are all numbers if a full stop is taken to group thousands.
pub(super) fn may_group_with_full_stops(values: &[&str]) -> bool {
    convert(
        values,
        &ColumnType::BigInt,
        &Candidate(vec![("thousands_separator", ".".into())]),
    )
    .is_some()
}

/// Converts the values as a load would, unless that changes one. A century may be assumed.
fn convert(values: &[&str], kind: &ColumnType, properties: &Candidate) -> Option<Converted> {
    let mut builder =
        ColumnBuilder::spelled(kind, Zone::UTC, &properties.added_to(Spelling::PLAIN)?);
    // Most readings fail at once.
    for tried in [&values[..values.len().min(VALUES_TRIED)], values] {
        for value in tried {
            builder.push_option(Some(value));
        }
        let converted = builder.finish();
        if converted
            .issues
            .iter()
            .any(|issue| issue.change != Change::CenturyAssumed)
        {
            return None;
        }
        if tried.len() == values.len() {
            return Some(converted);
        }
    }
    None
}

fn all_convert(values: &[&str], kind: &ColumnType) -> bool {
    convert(values, kind, &Candidate::default())
        .is_some_and(|converted| converted.issues.is_empty())
}

/// Returns the type that a load can convert all the values to without a property.
pub(super) fn plain_type(values: &[&str]) -> Option<ColumnType> {
    if let Some(kind) = number_type(values) {
        return Some(kind);
    }
    let are_all = |words: [&str; 2]| {
        values
            .iter()
            .all(|value| words.iter().any(|word| value.eq_ignore_ascii_case(word)))
    };
    // A column of only `f`, or of `F` and `T`, is as likely to hold codes.
    if are_all(["true", "false"])
        || (are_all(["t", "f"]) && values.contains(&"t") && values.contains(&"f"))
    {
        return Some(ColumnType::Boolean);
    }
    time_type(values)
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

fn number_type(values: &[&str]) -> Option<ColumnType> {
    let mut whole_digits = 0;
    let mut scale = 0;
    let mut has_only_digits = true;
    for value in values {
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
    // The words for infinity and NaN are no sign of numbers by themselves.
    if !values
        .iter()
        .any(|value| value.contains(|letter: char| letter.is_ascii_digit()))
    {
        return None;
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

/// Returns the readings as numbers with other marks. The marks have yet to be checked.
fn number_readings(values: &[&str]) -> Vec<Reading> {
    let mut marks: Vec<char> = values
        .iter()
        .flat_map(|value| value.chars())
        .filter(|letter| !letter.is_ascii_digit())
        .collect();
    marks.sort_unstable();
    marks.dedup();
    let mut readings = Vec::new();
    for properties in number_candidates(&String::from_iter(marks)) {
        let mut plain = Vec::with_capacity(values.len());
        for value in values {
            let mut number = (*value).to_owned();
            for (name, mark) in properties.0.iter().rev() {
                number = number.replace(
                    mark,
                    if *name == "decimal_separator" {
                        "."
                    } else {
                        ""
                    },
                );
            }
            plain.push(number);
        }
        if let Some(kind) = number_type(&plain.iter().map(String::as_str).collect::<Vec<_>>()) {
            readings.push(Reading { kind, properties });
        }
    }
    readings
}

/// Returns the readings by a pattern with a day that has the shape of one of the first values.
fn time_readings(values: &[&str]) -> Vec<Reading> {
    let mut readings: Vec<Reading> = Vec::new();
    for value in values
        .iter()
        .take(VALUES_TRIED)
        .filter(|value| !is_digits(value))
    {
        let (kind, property) = match value.split_once(':') {
            None => (ColumnType::Date, "date_format"),
            Some((_, time)) if time.contains(['+', '-']) || time.ends_with(['Z', 'T', 'C']) => {
                (ColumnType::TimestampTz, "timestamp_format")
            }
            Some(_) => (ColumnType::DateTime(6), "timestamp_format"),
        };
        for properties in time_candidates(value, property) {
            let pattern = &properties.0[0].1;
            // Three short numbers with points are more often a version than a date.
            let is_likely =
                pattern.contains("%d") && !pattern.contains(".%y") && !pattern.starts_with("%y");
            if is_likely && readings.iter().all(|known| known.properties != properties) {
                readings.push(Reading {
                    kind: kind.clone(),
                    properties,
                });
            }
        }
    }
    readings
}
