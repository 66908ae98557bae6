//! MySQL's date formats, and calendar steps.

use std::fmt::Write;

use chrono::format::{Parsed, StrftimeItems};
use chrono::{DateTime, Datelike, Months, NaiveDateTime, TimeDelta, Timelike};

pub(super) const STANDARD_FORMAT: &str = "%Y-%m-%d %H:%i:%s";

pub(super) fn time_of(micros: i64) -> Option<NaiveDateTime> {
    DateTime::from_timestamp_micros(micros).map(|time| time.naive_utc())
}

/// Doris takes three of Java's patterns too.
fn without_java(format: &str) -> &str {
    match format {
        "yyyyMMdd" => "%Y%m%d",
        "yyyy-MM-dd" => "%Y-%m-%d",
        "yyyy-MM-dd HH:mm:ss" => STANDARD_FORMAT,
        other => other,
    }
}

/// Spells a MySQL format as chrono does.
fn translate(format: &str, is_for_parsing: bool) -> String {
    let (mut translated, mut rest) = (String::new(), without_java(format).chars());
    while let Some(next) = rest.next() {
        let Some(code) = (next == '%').then(|| rest.next().unwrap_or('%')) else {
            translated.push(next);
            continue;
        };
        match code {
            'Y' | 'y' | 'm' | 'd' | 'H' | 'I' | 'S' | 'T' | 'p' | 'b' | 'a' | 'j' | 'w' | 'U'
            | '%' => translated.extend(['%', code]),
            // A fraction may have any number of digits.
            'f' if is_for_parsing && translated.ends_with('.') => {
                translated.replace_range(translated.len() - 1.., "%.f")
            }
            _ => {
                let spellings = [
                    ('c', "%-m"),
                    ('e', "%-d"),
                    ('f', "%6f"),
                    ('h', "%I"),
                    ('i', "%M"),
                    ('k', "%-H"),
                    ('l', "%-I"),
                    ('M', "%B"),
                    ('r', "%I:%M:%S %p"),
                    ('s', "%S"),
                    ('v', "%V"),
                    ('W', "%A"),
                    ('x', "%G"),
                ];
                match spellings.iter().find(|(known, _)| *known == code) {
                    Some((_, spelling)) => translated.push_str(spelling),
                    None => translated.push(code),
                }
            }
        }
    }
    translated
}

pub(super) fn format_has_time(format: &str) -> bool {
    let translated = translate(format, false).replace("%%", "");
    ["%H", "%-H", "%I", "%-I", "%M", "%S", "%T", "%6f"]
        .iter()
        .any(|code| translated.contains(code))
}

pub(super) fn format(time: NaiveDateTime, format: &str) -> Option<String> {
    let mut text = String::new();
    write!(text, "{}", time.format(&translate(format, false)))
        .ok()
        .filter(|()| (0..=9999).contains(&time.year()))
        .map(|()| text)
}

/// The whole text must match. A missing day is the first, and a missing time is midnight.
pub(super) fn parse(text: &str, format: &str) -> Option<NaiveDateTime> {
    let mut parsed = Parsed::new();
    chrono::format::parse(
        &mut parsed,
        text.trim(),
        StrftimeItems::new(&translate(format, true)),
    )
    .ok()?;
    if parsed.month().is_some() && parsed.day().is_none() {
        parsed.set_day(1).ok()?;
    }
    if parsed.hour_div_12().is_none() {
        parsed
            .set_hour(parsed.hour_mod_12().unwrap_or(0).into())
            .ok()?;
    }
    if parsed.minute().is_none() {
        parsed.set_minute(0).ok()?;
    }
    // `%Y` would take the 24 of 1/2/24 for the year 24.
    let is_plausible = parsed.second() != Some(60)
        && parsed
            .year()
            .is_none_or(|year| year >= 100 || text.contains(&format!("{year:04}")));
    parsed
        .to_naive_datetime_with_offset(0)
        .ok()
        .filter(|_| is_plausible)
}

pub(super) fn truncate(time: NaiveDateTime, unit: &str) -> Option<NaiveDateTime> {
    let date = time.date();
    let at = |hour, minute, second| date.and_hms_opt(hour, minute, second);
    let first_of = |month0| {
        date.with_day(1)?
            .with_month0(month0)
            .map(NaiveDateTime::from)
    };
    match unit.to_lowercase().as_str() {
        "year" => first_of(0),
        "quarter" => first_of(date.month0() / 3 * 3),
        "month" => first_of(date.month0()),
        "week" => date
            .week(chrono::Weekday::Mon)
            .checked_first_day()
            .map(NaiveDateTime::from),
        "day" => at(0, 0, 0),
        "hour" => at(time.hour(), 0, 0),
        "minute" => at(time.hour(), time.minute(), 0),
        "second" => time.with_nanosecond(0),
        _ => None,
    }
}

pub(super) fn add(time: NaiveDateTime, count: i64, unit: &str) -> Option<NaiveDateTime> {
    let months = |each: i64| {
        let months = Months::new(count.checked_mul(each)?.unsigned_abs().try_into().ok()?);
        if count < 0 {
            time.checked_sub_months(months)
        } else {
            time.checked_add_months(months)
        }
    };
    let seconds =
        |each: i64| time.checked_add_signed(TimeDelta::try_seconds(count.checked_mul(each)?)?);
    match unit {
        "year" => months(12),
        "quarter" => months(3),
        "month" => months(1),
        "week" => seconds(7 * 86_400),
        "day" => seconds(86_400),
        "hour" => seconds(3600),
        "minute" => seconds(60),
        _ => seconds(1),
    }
}
