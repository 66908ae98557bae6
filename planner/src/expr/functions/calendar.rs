//! The functions that read, print, take apart and move dates and times.

use chrono::{Datelike, NaiveDate, NaiveDateTime, Timelike};
use tideload_formats::convert::temporal::{MICROS_PER_DAY, Moment};

use super::{BIGINT, DATE, INT, Registry, TEXT, TIME, printed};
use crate::expr::compiled::time_pattern;
use crate::expr::dates;
use crate::expr::row_function::Takes::{Int, Text, Time};
use crate::expr::row_function::{Gives, Row, RowValue};

/// MySQL gives this number to 31 December of the year 0.
const DAYS_BEFORE_YEAR_ONE: i64 = 365;
const UNITS: [&str; 8] = [
    "year", "quarter", "month", "week", "day", "hour", "minute", "second",
];

pub(super) fn add(all: &mut Registry) {
    all.add("str_to_date", &[Text], 2..=2, Gives::ByFormat, |row| {
        time_pattern(row.text(1)?)?
            .parse(row.text(0)?)
            .map(RowValue::Micros)
    });
    all.add("date_format", &[Time, Text], 2..=2, TEXT, |row| {
        printed(row.int(0)?, row.text(1)?)
    });
    all.add("time_format", &[Text], 3..=3, TEXT, |row| {
        let time = time_pattern(row.text(1)?)?.parse(row.text(2)?)?;
        printed(time, row.text(0)?)
    });
    all.add("date to_date", &[Time], 1..=1, DATE, |row| {
        let micros = row.int(0)?;
        Some(RowValue::Micros(micros - micros.rem_euclid(MICROS_PER_DAY)))
    });
    all.add(
        "date_trunc",
        &[Time, Text],
        2..=2,
        Gives::LikeFirst,
        |row| dates::truncate(row.time(0)?, row.text(1)?).map(RowValue::time),
    );
    all.add("last_day", &[Time], 1..=1, DATE, |row| {
        let time = row.time(0)?;
        let last_day = time.with_day(time.num_days_in_month().into())?;
        Some(RowValue::time(last_day))
    });
    all.add("datediff", &[Time], 2..=2, INT, |row| {
        let difference = row.time(0)?.date() - row.time(1)?.date();
        Some(RowValue::Int(difference.num_days()))
    });
    all.add("timestampdiff", &[Text, Time], 3..=3, BIGINT, timestampdiff);
    add_part_functions(all);
    add_step_functions(all);
    add_period_functions(all);
    add_day_functions(all);
}

fn add_day_functions(all: &mut Registry) {
    all.add("dayname", &[Time], 1..=1, TEXT, |row| {
        printed(row.int(0)?, "%W")
    });
    all.add("monthname", &[Time], 1..=1, TEXT, |row| {
        printed(row.int(0)?, "%M")
    });
    all.add("to_monday", &[Time], 1..=1, DATE, |row| {
        dates::truncate(row.time(0)?, "week").map(RowValue::time)
    });
    all.add("to_days", &[Time], 1..=1, INT, |row| {
        Some(RowValue::Int(
            i64::from(row.time(0)?.num_days_from_ce()) + DAYS_BEFORE_YEAR_ONE,
        ))
    });
    all.add("from_days", &[Int], 1..=1, DATE, |row| {
        let days = row
            .int(0)?
            .checked_sub(DAYS_BEFORE_YEAR_ONE)?
            .try_into()
            .ok()?;
        Some(RowValue::time(
            NaiveDate::from_num_days_from_ce_opt(days)?.into(),
        ))
    });
    all.add("makedate", &[Int], 2..=2, DATE, |row| {
        let year = match row.int(0)? {
            year @ 0..70 => year + 2000,
            year @ 70..100 => year + 1900,
            year => year,
        };
        let day = row.int(1).filter(|day| *day > 0)?;
        let first = NaiveDate::from_yo_opt(u16::try_from(year).ok()?.into(), 1)?;
        dates::add(first.into(), day - 1, "day").map(RowValue::time)
    });
}

/// Adds `hour_floor`, `hour_ceil` and their like. Each takes a time, and then a number of units,
/// the time that periods are counted from, or both.
fn add_period_functions(all: &mut Registry) {
    for unit in UNITS {
        for (direction, rounds_up) in [("floor", false), ("ceil", true)] {
            all.add(
                &format!("{unit}_{direction}"),
                &[Time, Text, Time],
                1..=3,
                TIME,
                move |row| {
                    let time = row.time(0)?;
                    let mut origin = row.time(2).unwrap_or(NaiveDate::from_yo_opt(1, 1)?.into());
                    let mut period = 1;
                    match row.text(1).map(|text| (text, text.parse::<i64>())) {
                        Some((_, Ok(count))) => period = count,
                        Some((text, Err(_))) if row.count() == 2 => {
                            origin = dates::time_of(
                                Moment::parse(text.as_bytes())?
                                    .date_time(row.clock.zone, 6)?
                                    .0,
                            )?;
                        }
                        Some(_) => return None,
                        None => {}
                    }
                    let start_of =
                        |periods: i64| dates::add(origin, periods.checked_mul(period)?, unit);
                    let mut periods =
                        dates::units_between(origin, time, unit)?.checked_div(period.max(0))?;
                    if start_of(periods)? > time {
                        periods -= 1;
                    }
                    if rounds_up && start_of(periods)? < time {
                        periods += 1;
                    }
                    start_of(periods).map(RowValue::time)
                },
            );
        }
    }
}

/// Computes `timestampdiff(unit, from, to)`, the number of whole units between two times.
fn timestampdiff<'a>(row: &Row<'a>) -> Option<RowValue<'a>> {
    let unit = row.text(0)?.to_lowercase();
    dates::units_between(row.time(1)?, row.time(2)?, &unit).map(RowValue::Int)
}

/// Adds `year`, `month` and the other functions that give one part of a time.
fn add_part_functions(all: &mut Registry) {
    type Part = fn(NaiveDateTime) -> u32;
    let parts: [(&str, Part); 12] = [
        ("microsecond", |time| time.nanosecond() / 1000),
        ("year", |time| time.year() as u32),
        ("quarter", |time| time.quarter()),
        ("month", |time| time.month()),
        ("day dayofmonth", |time| time.day()),
        ("dayofyear", |time| time.ordinal()),
        ("dayofweek", |time| time.weekday().number_from_sunday()),
        ("weekday", |time| time.weekday().num_days_from_monday()),
        ("weekofyear", |time| time.iso_week().week()),
        ("hour", |time| time.hour()),
        ("minute", |time| time.minute()),
        ("second", |time| time.second()),
    ];
    for (names, part) in parts {
        all.add(names, &[Time], 1..=1, INT, move |row| {
            Some(RowValue::Int(part(row.time(0)?).into()))
        });
    }
}

/// Adds `years_add`, `years_sub` and their like for every unit.
fn add_step_functions(all: &mut Registry) {
    for unit in UNITS {
        let gives = match unit {
            "hour" | "minute" | "second" => TIME,
            _ => Gives::LikeFirst,
        };
        for (direction, sign) in [("add", 1), ("sub", -1)] {
            let name = format!("{unit}s_{direction}");
            all.add(&name, &[Time, Int], 2..=2, gives.clone(), move |row| {
                let count = row.int(1)?.checked_mul(sign)?;
                dates::add(row.time(0)?, count, unit).map(RowValue::time)
            });
        }
    }
}
