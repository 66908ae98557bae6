//! The MySQL and Doris functions that DataFusion lacks, or has with other rules. Input that one
//! cannot read gives NULL.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::ArrayRef;
use chrono::{Datelike, NaiveDateTime, Timelike};
use datafusion::logical_expr::ScalarUDF;
use regex::Regex;
use tideload_base::ColumnType;
use tideload_formats::JsonPath;
use tideload_formats::convert::Zone;
use tideload_formats::convert::temporal::{MICROS_PER_DAY, Moment};

use super::compiled::{self, time_pattern};
use super::dates::{self, time_of};
use super::row_function::Takes::{Int, Text, Time};
use super::row_function::{ColumnBody, Gives, Row, RowFunction, RowValue, Takes, Values};
use super::{Clock, Conversions};

const STANDARD_FORMAT: &str = "%Y-%m-%d %H:%i:%s";

const TEXT: Gives = Gives::Type(ColumnType::String);
const INT: Gives = Gives::Type(ColumnType::Int);
const BIGINT: Gives = Gives::Type(ColumnType::BigInt);
const DATE: Gives = Gives::Type(ColumnType::Date);
const TIME: Gives = Gives::Type(ColumnType::DateTime(6));

/// Collects the functions of one statement.
struct Registry {
    clock: Clock,
    conversions: Conversions,
    functions: Vec<Arc<ScalarUDF>>,
}

impl Registry {
    /// Adds a function under each of `names`, which are synonyms with spaces between them.
    fn add(
        &mut self,
        names: &str,
        takes: &'static [Takes],
        arity: RangeInclusive<usize>,
        gives: Gives,
        body: impl for<'a> Fn(&Row<'a>) -> Option<RowValue<'a>> + Send + Sync + 'static,
    ) {
        let body = Arc::new(body);
        for name in names.split(' ') {
            let function = RowFunction {
                name: name.into(),
                takes,
                arity: arity.clone(),
                gives: gives.clone(),
                body: body.clone(),
                column_body: column_body(name),
                clock: self.clock,
                conversions: self.conversions.clone(),
            };
            self.functions.push(Arc::new(function.into()));
        }
    }
}

/// Makes all the functions of this module, for one statement.
pub(super) fn all(clock: Clock, conversions: &Conversions) -> Vec<Arc<ScalarUDF>> {
    let mut registry = Registry {
        clock,
        conversions: conversions.clone(),
        functions: Vec::new(),
    };
    add_clock_functions(&mut registry);
    add_calendar_functions(&mut registry);
    add_text_functions(&mut registry);
    add_json_functions(&mut registry);
    registry.functions
}

/// Returns the way to compute a function for a whole column, if it has one.
fn column_body(name: &str) -> Option<ColumnBody> {
    fn by_pattern(column: &Values, pattern: &str) -> Option<ArrayRef> {
        let pattern = time_pattern(pattern)?;
        match column {
            Values::Text(texts) => Some(Arc::new(pattern.parse_all(texts))),
            Values::Time(times) => Some(Arc::new(pattern.print_all(times))),
            Values::Int(_) => None,
        }
    }
    matches!(name, "str_to_date" | "date_format").then_some(by_pattern)
}

/// Reads an argument that counts ticks since 1970, as the microseconds of a time in the statement's
/// zone.
fn local_time(row: &Row, index: usize, micros_per_tick: i64) -> Option<i64> {
    let ticks = row.int(index)?;
    if ticks < 0 {
        return None;
    }
    let micros = ticks.checked_mul(micros_per_tick)?;
    within_chrono(row.clock.zone.wall_clock(micros))
}

fn within_chrono(micros: i64) -> Option<i64> {
    time_of(micros).map(|_| micros)
}

fn printed<'a>(micros: i64, format: &str) -> Option<RowValue<'a>> {
    time_pattern(format)?.print(micros).map(RowValue::owned)
}

/// Adds the functions that depend on the present, or on a time zone.
fn add_clock_functions(all: &mut Registry) {
    let names_of_now = "now current_timestamp localtime localtimestamp";
    all.add(names_of_now, &[Int], 0..=1, TIME, now);
    all.add("curdate current_date", &[], 0..=0, DATE, |row| {
        Some(RowValue::time(row.clock.wall_clock()))
    });
    all.add("unix_timestamp", &[Text], 0..=2, BIGINT, unix_timestamp);
    all.add("from_unixtime", &[Int, Text], 1..=2, TEXT, |row| {
        let format = row.text(1).unwrap_or(STANDARD_FORMAT);
        printed(local_time(row, 0, 1_000_000)?, format)
    });
    for (name, micros) in [
        ("from_second", 1_000_000),
        ("from_millisecond", 1000),
        ("from_microsecond", 1),
    ] {
        all.add(name, &[Int], 1..=1, TIME, move |row| {
            local_time(row, 0, micros).map(RowValue::Micros)
        });
    }
    // Doris ignores the format here.
    all.add("strftime", &[Text, Int], 2..=2, TEXT, |row| {
        printed(local_time(row, 1, 1_000_000)?, STANDARD_FORMAT)
    });
    all.add("alignment_timestamp", &[Text, Int], 2..=2, BIGINT, |row| {
        let time = time_of(local_time(row, 1, 1_000_000)?)?;
        let start = dates::truncate(time, row.text(0)?)?
            .and_utc()
            .timestamp_micros();
        Some(RowValue::Int(row.clock.zone.instant(start) / 1_000_000))
    });
    all.add("convert_tz", &[Time, Text], 3..=3, TIME, convert_tz);
}

/// Computes `now([digits])`.
fn now<'a>(row: &Row<'a>) -> Option<RowValue<'a>> {
    let digits = row.int(0).unwrap_or(0).clamp(0, 6) as u32;
    let unit = 10u32.pow(9 - digits);
    let now = row.clock.wall_clock();
    let cut = now.with_nanosecond(now.nanosecond() / unit * unit)?;
    Some(RowValue::time(cut))
}

/// Computes `unix_timestamp([text[, format]])`.
fn unix_timestamp<'a>(row: &Row<'a>) -> Option<RowValue<'a>> {
    let zone = row.clock.zone;
    let micros = match (row.text(0), row.text(1)) {
        (None, _) => row.clock.micros,
        (Some(text), None) => {
            let (micros, _) = Moment::parse(text.trim().as_bytes())?.instant(zone, 6)?;
            micros
        }
        (Some(text), Some(format)) => zone.instant(time_pattern(format)?.parse(text)?),
    };
    Some(RowValue::Int(micros.div_euclid(1_000_000)))
}

/// Computes `convert_tz(time, from, to)`.
fn convert_tz<'a>(row: &Row<'a>) -> Option<RowValue<'a>> {
    let from = compiled::zone(row.text(1)?)?;
    let to = compiled::zone(row.text(2)?)?;
    within_chrono(to.wall_clock(from.instant(row.int(0)?))).map(RowValue::Micros)
}

/// Adds the functions that read, print, take apart and move dates and times.
fn add_calendar_functions(all: &mut Registry) {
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
}

/// Computes `timestampdiff(unit, from, to)`, the number of whole units between two times.
fn timestampdiff<'a>(row: &Row<'a>) -> Option<RowValue<'a>> {
    let unit = row.text(0)?.to_lowercase();
    let from = row.time(1)?;
    let to = row.time(2)?;
    // Months differ in length, so the count is estimated from the mean length of the unit, and then
    // checked along with its neighbours.
    let mean_seconds = (dates::add(from, 1200, &unit)? - from).num_seconds() as f64 / 1200.0;
    let estimate = ((to - from).num_seconds() as f64 / mean_seconds) as i64;
    let between = from.min(to)..=from.max(to);
    let mut best: Option<i64> = None;
    for count in estimate - 1..=estimate + 1 {
        if let Some(end) = dates::add(from, count, &unit)
            && between.contains(&end)
            && best.is_none_or(|best| count.abs() >= best.abs())
        {
            best = Some(count);
        }
    }
    best.map(RowValue::Int)
}

/// Adds `year`, `month` and the other functions that give one part of a time.
fn add_part_functions(all: &mut Registry) {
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
            Some(RowValue::Int(part(row.time(0)?).into()))
        });
    }
}

/// Adds `years_add`, `years_sub` and their like for every unit.
fn add_step_functions(all: &mut Registry) {
    for unit in [
        "year", "quarter", "month", "week", "day", "hour", "minute", "second",
    ] {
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

fn add_text_functions(all: &mut Registry) {
    all.add("concat", &[Text], 1..=usize::MAX, TEXT, concat);
    all.add("length", &[Text], 1..=1, INT, |row| {
        Some(RowValue::Int(row.text(0)?.len() as i64))
    });
    all.add("substr substring mid", &[Text, Int], 2..=3, TEXT, substr);
    all.add("locate", &[Text], 2..=2, INT, locate);
    all.add("split_part", &[Text, Text, Int], 3..=3, TEXT, split_part);
    all.add(
        "regexp_extract",
        &[Text, Text, Int],
        3..=3,
        TEXT,
        regexp_extract,
    );
}

fn concat<'a>(row: &Row<'a>) -> Option<RowValue<'a>> {
    let mut joined = String::new();
    for index in 0..row.count() {
        joined += row.text(index)?;
    }
    Some(RowValue::owned(joined))
}

/// Computes `substr(text, position[, length])`. Positions count characters from 1, or from the end
/// if they are negative.
fn substr<'a>(row: &Row<'a>) -> Option<RowValue<'a>> {
    let value = row.text(0)?;
    let position = row.int(1)?;
    let skipped = if position > 0 {
        position as usize - 1
    } else {
        // A position before the start gives an empty text.
        let from_end = position.unsigned_abs() as usize;
        let characters = value.chars().count();
        characters.checked_sub(from_end).unwrap_or(characters)
    };
    let length = match row.int(2) {
        Some(length) => length.max(0) as usize,
        None => usize::MAX,
    };
    let rest = &value[bytes_of_first(value, skipped)..];
    Some(RowValue::Text(rest[..bytes_of_first(rest, length)].into()))
}

/// Returns how many bytes so many of a text's first characters take.
fn bytes_of_first(text: &str, characters: usize) -> usize {
    let if_ascii = characters.min(text.len());
    if text.as_bytes()[..if_ascii].is_ascii() {
        return if_ascii;
    }
    text.char_indices()
        .nth(characters)
        .map_or(text.len(), |(at, _)| at)
}

/// Computes `locate(part, text)`: the position in characters from 1, or 0 if it is not there.
fn locate<'a>(row: &Row<'a>) -> Option<RowValue<'a>> {
    let value = row.text(1)?;
    let position = match value.find(row.text(0)?) {
        Some(at) => value[..at].chars().count() as i64 + 1,
        None => 0,
    };
    Some(RowValue::Int(position))
}

/// Computes `split_part(text, separator, number)`. A negative number counts from the end.
fn split_part<'a>(row: &Row<'a>) -> Option<RowValue<'a>> {
    let value = row.text(0)?;
    let separator = row.text(1)?;
    let number = row.int(2)?;
    if separator.is_empty() || number == 0 {
        return None;
    }
    let index = number.unsigned_abs() as usize - 1;
    let part = if number > 0 {
        value.split(separator).nth(index)?
    } else {
        value.rsplit(separator).nth(index)?
    };
    Some(RowValue::Text(part.into()))
}

/// Computes `regexp_extract(text, pattern, group)`, which is empty if nothing matches.
fn regexp_extract<'a>(row: &Row<'a>) -> Option<RowValue<'a>> {
    let value = row.text(0)?;
    let regex = compiled::regex(row.text(1)?)?;
    let group = usize::try_from(row.int(2)?).ok()?;
    let found = regex.captures(value).and_then(|groups| groups.get(group));
    Some(RowValue::Text(
        found.map_or("", |found| found.as_str()).into(),
    ))
}

fn add_json_functions(all: &mut Registry) {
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

/// Finds the value at a path in a JSON document, as text. A string loses its quotes.
fn json_value<'a>(row: &Row<'a>) -> Option<RowValue<'a>> {
    let document = row.text(0)?;
    let found = compiled::json_path(row.text(1)?)?.find(document).ok()??;
    if found == "null" {
        None
    } else if found.starts_with('"') {
        Some(RowValue::owned(serde_json::from_str(found).ok()?))
    } else {
        Some(RowValue::Text(found.into()))
    }
}

/// Says why a constant argument would make every result NULL, or wrong, if it would.
pub(super) fn constant_fault(function: &str, index: usize, text: &str) -> Option<&'static str> {
    match (function, index) {
        ("regexp_extract", 1) if Regex::new(text).is_err() => Some("is not a regular expression"),
        ("date_trunc", 1) | ("alignment_timestamp" | "timestampdiff", 0) if !is_unit(text) => {
            Some("is not a unit of time")
        }
        ("convert_tz", 1 | 2) if text.parse::<Zone>().is_err() => Some("is not a time zone"),
        ("date_format" | "str_to_date" | "from_unixtime", 1) if has_unsupported_code(text) => {
            Some("has %D, %u, %V or %X, which are not supported")
        }
        (_, 1) if function.contains("json") && text.parse::<JsonPath>().is_err() => {
            Some("is not a JSON path")
        }
        _ => None,
    }
}

fn is_unit(text: &str) -> bool {
    dates::truncate(NaiveDateTime::default(), text).is_some()
}

fn has_unsupported_code(format: &str) -> bool {
    let format = format.replace("%%", "");
    ["%D", "%u", "%V", "%X"]
        .iter()
        .any(|code| format.contains(code))
}
