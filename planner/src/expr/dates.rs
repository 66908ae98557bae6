//! Calendar steps.

use chrono::{DateTime, Datelike, Months, NaiveDateTime, TimeDelta, Timelike};

/// Returns the time that lies this many microseconds after the start of 1970.
pub(super) fn time_of(micros: i64) -> Option<NaiveDateTime> {
    DateTime::from_timestamp_micros(micros).map(|time| time.naive_utc())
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

/// Counts the whole units from one time to another. As in MySQL, a month is whole once its day and
/// its time have come round.
pub(super) fn units_between(from: NaiveDateTime, to: NaiveDateTime, unit: &str) -> Option<i64> {
    if from > to {
        return Some(-units_between(to, from, unit)?);
    }
    let month_number = |time: NaiveDateTime| i64::from(time.year()) * 12 + i64::from(time.month());
    let is_last_partial = (to.day(), to.time()) < (from.day(), from.time());
    let months = month_number(to) - month_number(from) - i64::from(is_last_partial);
    Some(match unit {
        "year" => months / 12,
        "quarter" => months / 3,
        "month" => months,
        _ => (to - from).num_seconds() / (add(from, 1, unit)? - from).num_seconds(),
    })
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
