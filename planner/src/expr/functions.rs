//! The MySQL and Doris functions that DataFusion lacks, or has with other rules. Input that one cannot read gives NULL.

use std::cell::RefCell;
use std::ops::RangeInclusive;
use std::sync::Arc;

use chrono::{Datelike, NaiveDateTime, Timelike};
use datafusion::logical_expr::ScalarUDF;
use regex::Regex;
use tideload_base::ColumnType;
use tideload_formats::JsonPath;
use tideload_formats::convert::Zone;

use super::dates::{self, STANDARD_FORMAT, time_of};
use super::row_function::Takes::{Int, Text, Time};
use super::row_function::{Gives, Outcome, Row, RowFunction, Takes};
use super::{Clock, Conversions};

const TEXT: Gives = Gives::Type(ColumnType::String);
const INT: Gives = Gives::Type(ColumnType::Int);
const BIGINT: Gives = Gives::Type(ColumnType::BigInt);
const DATE: Gives = Gives::Type(ColumnType::Date);
const TIME: Gives = Gives::Type(ColumnType::DateTime(6));

struct Registry {
    clock: Clock,
    conversions: Conversions,
    functions: Vec<Arc<ScalarUDF>>,
}

impl Registry {
    /// `names` are synonyms, with spaces between them.
    fn add(
        &mut self,
        names: &str,
        takes: &'static [Takes],
        arity: RangeInclusive<usize>,
        gives: Gives,
        body: impl Fn(&Row) -> Option<Outcome> + Send + Sync + 'static,
    ) {
        let body = Arc::new(body);
        self.functions.extend(names.split(' ').map(|name| {
            let function = RowFunction {
                name: name.into(),
                takes,
                arity: arity.clone(),
                gives: gives.clone(),
                body: body.clone(),
                clock: self.clock,
                conversions: self.conversions.clone(),
            };
            Arc::new(function.into())
        }));
    }
}

pub(super) fn all(
    clock: Clock,
    conversions: &Conversions,
) -> impl Iterator<Item = Arc<ScalarUDF>> + use<> {
    let mut registry = Registry {
        clock,
        conversions: conversions.clone(),
        functions: Vec::new(),
    };
    add_clock_functions(&mut registry);
    add_calendar_functions(&mut registry);
    add_text_functions(&mut registry);
    registry.functions.into_iter()
}

fn local_time(row: &Row, index: usize, micros_per_tick: i64) -> Option<NaiveDateTime> {
    time_of(
        row.clock.zone.wall_clock(
            row.int(index)
                .filter(|ticks| *ticks >= 0)?
                .checked_mul(micros_per_tick)?,
        ),
    )
}

fn instant(time: NaiveDateTime, zone: Zone) -> i64 {
    zone.instant(time.and_utc().timestamp_micros())
}

fn add_clock_functions(all: &mut Registry) {
    all.add(
        "now current_timestamp localtime localtimestamp",
        &[Int],
        0..=1,
        TIME,
        |row| {
            let (now, unit) = (
                row.clock.wall_clock(),
                10u32.pow(9 - row.int(0).unwrap_or(0).clamp(0, 6) as u32),
            );
            now.with_nanosecond(now.nanosecond() / unit * unit)
                .map(Outcome::Time)
        },
    );
    all.add("curdate current_date", &[], 0..=0, DATE, |row| {
        Some(Outcome::Time(row.clock.wall_clock()))
    });
    all.add("unix_timestamp", &[Text], 0..=2, BIGINT, |row| {
        let micros = match (row.text(0), row.text(1)) {
            (None, _) => row.clock.micros,
            (Some(text), None) => {
                tideload_formats::convert::temporal::Moment::parse(text.trim().as_bytes())?
                    .instant(row.clock.zone, 6)?
                    .0
            }
            (Some(text), Some(format)) => instant(dates::parse(text, format)?, row.clock.zone),
        };
        Some(Outcome::Int(micros.div_euclid(1_000_000)))
    });
    all.add("from_unixtime", &[Int, Text], 1..=2, TEXT, |row| {
        dates::format(
            local_time(row, 0, 1_000_000)?,
            row.text(1).unwrap_or(STANDARD_FORMAT),
        )
        .map(Outcome::Text)
    });
    for (name, micros) in [
        ("from_second", 1_000_000),
        ("from_millisecond", 1000),
        ("from_microsecond", 1),
    ] {
        all.add(name, &[Int], 1..=1, TIME, move |row| {
            local_time(row, 0, micros).map(Outcome::Time)
        });
    }
    // Doris ignores the format here.
    all.add("strftime", &[Text, Int], 2..=2, TEXT, |row| {
        dates::format(local_time(row, 1, 1_000_000)?, STANDARD_FORMAT).map(Outcome::Text)
    });
    all.add("alignment_timestamp", &[Text, Int], 2..=2, BIGINT, |row| {
        Some(Outcome::Int(
            instant(
                dates::truncate(local_time(row, 1, 1_000_000)?, row.text(0)?)?,
                row.clock.zone,
            ) / 1_000_000,
        ))
    });
    all.add("convert_tz", &[Time, Text], 3..=3, TIME, |row| {
        let (from, to): (Zone, Zone) = (row.text(1)?.parse().ok()?, row.text(2)?.parse().ok()?);
        time_of(to.wall_clock(instant(row.time(0)?, from))).map(Outcome::Time)
    });
}

fn add_calendar_functions(all: &mut Registry) {
    all.add("str_to_date", &[Text], 2..=2, Gives::ByFormat, |row| {
        dates::parse(row.text(0)?, row.text(1)?).map(Outcome::Time)
    });
    all.add("date_format", &[Time, Text], 2..=2, TEXT, |row| {
        dates::format(row.time(0)?, row.text(1)?).map(Outcome::Text)
    });
    all.add("time_format", &[Text], 3..=3, TEXT, |row| {
        dates::format(dates::parse(row.text(2)?, row.text(1)?)?, row.text(0)?).map(Outcome::Text)
    });
    all.add("date to_date", &[Time], 1..=1, DATE, |row| {
        row.time(0).map(Outcome::Time)
    });
    all.add(
        "date_trunc",
        &[Time, Text],
        2..=2,
        Gives::LikeFirst,
        |row| dates::truncate(row.time(0)?, row.text(1)?).map(Outcome::Time),
    );
    all.add("last_day", &[Time], 1..=1, DATE, |row| {
        row.time(0)
            .and_then(|time| time.with_day(time.num_days_in_month().into()))
            .map(Outcome::Time)
    });
    all.add("datediff", &[Time], 2..=2, INT, |row| {
        Some(Outcome::Int(
            (row.time(0)?.date() - row.time(1)?.date()).num_days(),
        ))
    });
    all.add("timestampdiff", &[Text, Time], 3..=3, BIGINT, |row| {
        let (unit, from, to) = (row.text(0)?.to_lowercase(), row.time(1)?, row.time(2)?);
        let seconds = (dates::add(from, 1200, &unit)? - from).num_seconds() as f64 / 1200.0;
        // Months differ in length, so the estimate is checked against its neighbours.
        let estimate = ((to - from).num_seconds() as f64 / seconds) as i64;
        let is_within = |count: &i64| {
            dates::add(from, *count, &unit)
                .is_some_and(|end| (from.min(to)..=from.max(to)).contains(&end))
        };
        (estimate - 1..=estimate + 1)
            .filter(is_within)
            .max_by_key(|count| count.abs())
            .map(Outcome::Int)
    });
    type Part = fn(NaiveDateTime) -> u32;
    let parts: [(&str, Part); 11] = [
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
            Some(Outcome::Int(part(row.time(0)?).into()))
        });
    }
    for unit in [
        "year", "quarter", "month", "week", "day", "hour", "minute", "second",
    ] {
        let gives = if ["hour", "minute", "second"].contains(&unit) {
            TIME
        } else {
            Gives::LikeFirst
        };
        for (direction, sign) in [("add", 1), ("sub", -1)] {
            all.add(
                &format!("{unit}s_{direction}"),
                &[Time, Int],
                2..=2,
                gives.clone(),
                move |row| {
                    dates::add(row.time(0)?, row.int(1)?.checked_mul(sign)?, unit)
                        .map(Outcome::Time)
                },
            );
        }
    }
}

/// Calls `then` with `text` parsed, reusing the last result of this thread: the text is nearly always a constant.
fn with_parsed<T: std::str::FromStr, R>(
    cache: &RefCell<Option<(String, Option<T>)>>,
    text: &str,
    then: impl FnOnce(&T) -> Option<R>,
) -> Option<R> {
    let mut cache = cache.borrow_mut();
    cache.take_if(|(cached, _)| cached != text);
    then(
        cache
            .get_or_insert_with(|| (text.to_owned(), text.parse().ok()))
            .1
            .as_ref()?,
    )
}

thread_local! {
    static PATTERN: RefCell<Option<(String, Option<Regex>)>> = const { RefCell::new(None) };
    static PATH: RefCell<Option<(String, Option<JsonPath>)>> = const { RefCell::new(None) };
}

fn add_text_functions(all: &mut Registry) {
    let text = |value: &str| Outcome::Text(value.to_owned());
    all.add("concat", &[Text], 1..=usize::MAX, TEXT, |row| {
        (0..row.count())
            .map(|index| row.text(index))
            .collect::<Option<_>>()
            .map(Outcome::Text)
    });
    all.add("length", &[Text], 1..=1, INT, |row| {
        Some(Outcome::Int(row.text(0)?.len() as i64))
    });
    all.add("substr substring mid", &[Text, Int], 2..=3, TEXT, |row| {
        let (value, position) = (row.text(0)?, row.int(1)?);
        let skipped = if position > 0 {
            Some(position as usize - 1)
        } else {
            value
                .chars()
                .count()
                .checked_sub(position.unsigned_abs() as usize)
        };
        let length = row
            .int(2)
            .map_or(usize::MAX, |length| length.max(0) as usize);
        Some(Outcome::Text(
            value
                .chars()
                .skip(skipped.unwrap_or(usize::MAX))
                .take(length)
                .collect(),
        ))
    });
    all.add("locate", &[Text], 2..=2, INT, |row| {
        let value = row.text(1)?;
        Some(Outcome::Int(
            value
                .find(row.text(0)?)
                .map_or(0, |at| value[..at].chars().count() as i64 + 1),
        ))
    });
    all.add("split_part", &[Text, Text, Int], 3..=3, TEXT, move |row| {
        let (value, separator, number) = (
            row.text(0)?,
            row.text(1).filter(|separator| !separator.is_empty())?,
            row.int(2)?,
        );
        let index = (number.unsigned_abs() as usize).checked_sub(1)?;
        if number > 0 {
            value.split(separator).nth(index)
        } else {
            value.rsplit(separator).nth(index)
        }
        .map(text)
    });
    all.add(
        "regexp_extract",
        &[Text, Text, Int],
        3..=3,
        TEXT,
        move |row| {
            let (value, group) = (row.text(0)?, usize::try_from(row.int(2)?).ok()?);
            let extract = |pattern: &Regex| {
                Some(text(
                    pattern
                        .captures(value)
                        .and_then(|groups| groups.get(group))
                        .map_or("", |found| found.as_str()),
                ))
            };
            PATTERN.with(|cache| with_parsed(cache, row.text(1)?, extract))
        },
    );
    let json_value = move |row: &Row| {
        let document = row.text(0)?;
        let found = PATH
            .with(|cache| with_parsed(cache, row.text(1)?, |path| path.find(document).ok()?))
            .filter(|found| *found != "null")?;
        Some(if found.starts_with('"') {
            Outcome::Text(serde_json::from_str(found).ok()?)
        } else {
            text(found)
        })
    };
    for (names, gives) in [
        ("get_json_string get_json_object json_extract_string", TEXT),
        ("get_json_int json_extract_int", INT),
        ("get_json_bigint json_extract_bigint", BIGINT),
        (
            "get_json_double json_extract_double",
            Gives::Type(ColumnType::Double),
        ),
        ("json_extract_bool", Gives::Type(ColumnType::Boolean)),
    ] {
        all.add(names, &[Text], 2..=2, gives, json_value);
    }
}

/// Why a constant argument would make every result NULL, or wrong.
pub(super) fn constant_fault(function: &str, index: usize, text: &str) -> Option<&'static str> {
    let is_unit = || dates::truncate(NaiveDateTime::default(), text).is_some();
    let has_unknown_code = || {
        text.replace("%%", "")
            .split('%')
            .skip(1)
            .any(|rest| rest.starts_with(['D', 'u', 'V', 'X']))
    };
    match (function, index) {
        ("regexp_extract", 1) if Regex::new(text).is_err() => Some("is not a regular expression"),
        ("date_trunc", 1) | ("alignment_timestamp" | "timestampdiff", 0) if !is_unit() => {
            Some("is not a unit of time")
        }
        ("convert_tz", 1 | 2) if text.parse::<Zone>().is_err() => Some("is not a time zone"),
        ("date_format" | "str_to_date" | "from_unixtime", 1) if has_unknown_code() => {
            Some("has %D, %u, %V or %X, which are not supported")
        }
        (_, 1) if function.contains("json") && text.parse::<JsonPath>().is_err() => {
            Some("is not a JSON path")
        }
        _ => None,
    }
}
