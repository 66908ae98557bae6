//! MySQL's date formats, and calendar steps.

use std::fmt::Write;

use chrono::format::{Parsed, StrftimeItems};
use chrono::{DateTime, Datelike, Months, NaiveDateTime, TimeDelta, Timelike};

pub(super) const STANDARD_FORMAT: &str = "%Y-%m-%d %H:%i:%s";

/// Returns the time that lies this many microseconds after the start of 1970.
pub(super) fn time_of(micros: i64) -> Option<NaiveDateTime> {
    DateTime::from_timestamp_micros(micros).map(|time| time.naive_utc())
}

/// Spells the three Java patterns that Doris takes too as MySQL formats.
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
    let mut translated = String::new();
    let mut rest = without_java(format).chars();
    while let Some(next) = rest.next() {
        if next != '%' {
            translated.push(next);
            continue;
        }
        let code = rest.next().unwrap_or('%');
        if code == 'f' && is_for_parsing && translated.ends_with('.') {
            // A fraction may have any number of digits. chrono's code for that includes the point.
            translated.pop();
            translated.push_str("%.f");
        } else if let Some(spelling) = chrono_spelling(code) {
            translated.push_str(spelling);
        } else {
            // MySQL takes an unknown code for the letter itself.
            translated.push(code);
        }
    }
    translated
}

/// Returns chrono's spelling of what MySQL writes as `%` and this character.
fn chrono_spelling(code: char) -> Option<&'static str> {
    let spelling = match code {
        'Y' => "%Y",
        'y' => "%y",
        'x' => "%G",
        'm' => "%m",
        'c' => "%-m",
        'M' => "%B",
        'b' => "%b",
        'U' => "%U",
        'v' => "%V",
        'd' => "%d",
        'e' => "%-d",
        'j' => "%j",
        'w' => "%w",
        'W' => "%A",
        'a' => "%a",
        'H' => "%H",
        'k' => "%-H",
        'I' | 'h' => "%I",
        'l' => "%-I",
        'p' => "%p",
        'i' => "%M",
        'S' | 's' => "%S",
        'f' => "%6f",
        'T' => "%T",
        'r' => "%I:%M:%S %p",
        '%' => "%%",
        _ => return None,
    };
    Some(spelling)
}

/// Whether a MySQL format has a part for the time of day.
pub(super) fn format_has_time(format: &str) -> bool {
    let translated = translate(format, false).replace("%%", "");
    ["%H", "%-H", "%I", "%-I", "%M", "%S", "%T", "%6f"]
        .iter()
        .any(|code| translated.contains(code))
}

/// Prints a time in a MySQL format. Returns `None` for a year that does not have four digits.
pub(super) fn format(time: NaiveDateTime, format: &str) -> Option<String> {
    if !(0..=9999).contains(&time.year()) {
        return None;
    }
    let mut text = String::new();
    write!(text, "{}", time.format(&translate(format, false))).ok()?;
    Some(text)
}

/// Reads a time in a MySQL format. The whole text must match. A missing day is the first, and a
/// missing time is midnight.
pub(super) fn parse(text: &str, format: &str) -> Option<NaiveDateTime> {
    let mut parsed = Parsed::new();
    let format = translate(format, true);
    chrono::format::parse(&mut parsed, text.trim(), StrftimeItems::new(&format)).ok()?;
    if parsed.month().is_some() && parsed.day().is_none() {
        parsed.set_day(1).ok()?;
    }
    if parsed.hour_div_12().is_none() {
        let hour = parsed.hour_mod_12().unwrap_or(0);
        parsed.set_hour(hour.into()).ok()?;
    }
    if parsed.minute().is_none() {
        parsed.set_minute(0).ok()?;
    }
    if parsed.second() == Some(60) {
        return None;
    }
    // `%Y` would take the 24 of 1/2/24 for the year 24.
    if let Some(year) = parsed.year()
        && year < 100
        && !text.contains(&format!("{year:04}"))
    {
        return None;
    }
    parsed.to_naive_datetime_with_offset(0).ok()
}

/// Returns the start of the unit that holds `time`, or `None` if `unit` names no unit.
pub(super) fn truncate(time: NaiveDateTime, unit: &str) -> Option<NaiveDateTime> {
    let date = time.date();
    match unit.to_lowercase().as_str() {
        "year" => start_of_month(time, 0),
        "quarter" => start_of_month(time, date.month0() / 3 * 3),
        "month" => start_of_month(time, date.month0()),
        "week" => Some(date.week(chrono::Weekday::Mon).checked_first_day()?.into()),
        "day" => date.and_hms_opt(0, 0, 0),
        "hour" => date.and_hms_opt(time.hour(), 0, 0),
        "minute" => date.and_hms_opt(time.hour(), time.minute(), 0),
        "second" => time.with_nanosecond(0),
        _ => None,
    }
}

/// Returns the start of a month in the year of `time`. January is month 0.
fn start_of_month(time: NaiveDateTime, month0: u32) -> Option<NaiveDateTime> {
    Some(time.date().with_day(1)?.with_month0(month0)?.into())
}

/// Moves `time` by `count` units. Returns `None` if that leaves the calendar.
pub(super) fn add(time: NaiveDateTime, count: i64, unit: &str) -> Option<NaiveDateTime> {
    match unit {
        "year" => add_months(time, count.checked_mul(12)?),
        "quarter" => add_months(time, count.checked_mul(3)?),
        "month" => add_months(time, count),
        "week" => add_seconds(time, count.checked_mul(7 * 86_400)?),
        "day" => add_seconds(time, count.checked_mul(86_400)?),
        "hour" => add_seconds(time, count.checked_mul(3600)?),
        "minute" => add_seconds(time, count.checked_mul(60)?),
        _ => add_seconds(time, count),
    }
}

fn add_months(time: NaiveDateTime, count: i64) -> Option<NaiveDateTime> {
    let months = Months::new(count.unsigned_abs().try_into().ok()?);
    if count < 0 {
        time.checked_sub_months(months)
    } else {
        time.checked_add_months(months)
    }
}

fn add_seconds(time: NaiveDateTime, count: i64) -> Option<NaiveDateTime> {
    time.checked_add_signed(TimeDelta::try_seconds(count)?)
}
