//! The functions that depend on the present, or on a time zone.

use chrono::Timelike;
use tideload_formats::convert::temporal::Moment;

use super::{BIGINT, DATE, Registry, TEXT, TIME, printed};
use crate::expr::compiled::{self, time_pattern};
use crate::expr::dates::{self, time_of};
use crate::expr::row_function::Takes::{Int, Text, Time};
use crate::expr::row_function::{Row, RowValue};

const STANDARD_FORMAT: &str = "%Y-%m-%d %H:%i:%s";

/// Reads an argument that counts ticks since 1970, as the microseconds of a time in the statement's
/// zone.
fn local_time(row: &Row, index: usize, micros_per_tick: i64) -> Option<i64> {
    let micros = row.int(index)?.checked_mul(micros_per_tick)?;
    within_chrono(row.clock.zone.wall_clock(micros))
}

fn within_chrono(micros: i64) -> Option<i64> {
    time_of(micros).map(|_| micros)
}

pub(super) fn add(all: &mut Registry) {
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
