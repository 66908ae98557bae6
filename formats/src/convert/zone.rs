//! Time zones: their names, and conversion between instants and wall-clock times.

use std::str::FromStr;

use chrono::{DateTime, Datelike, NaiveDateTime, NaiveTime, Offset, TimeDelta, TimeZone, Timelike};
use chrono_tz::{OffsetName, Tz};
use serde::{Deserialize, Serialize};

use super::temporal::MICROS_PER_SECOND;
use super::{Change, Parsed};

/// chrono-tz lists clock changes up to this year, and knows of none after it.
const LAST_LISTED_YEAR: i32 = 2099;
const CHINA: Zone = Zone::Fixed(8 * 3600);

/// A time zone. It is serialised as its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Zone {
    /// A zone that is always this many seconds east of Greenwich.
    Fixed(i32),
    /// A zone of the IANA database, such as `Europe/Oslo`.
    Named(Tz),
}

impl Zone {
    /// Coordinated Universal Time.
    pub const UTC: Self = Self::Fixed(0);

    /// Returns what a clock in this zone shows at an instant. Both are microseconds since 1970.
    pub fn wall_clock(self, instant: i64) -> i64 {
        let offset = match self {
            Self::Fixed(offset) => offset,
            Self::Named(zone) => offset_at_instant(zone, instant),
        };
        instant.saturating_add(i64::from(offset) * MICROS_PER_SECOND)
    }

    /// Returns the instant at which a clock in this zone shows `wall_clock`. A time that a clock
    /// change repeats or skips takes the offset from before the change.
    pub fn instant(self, wall_clock: i64) -> i64 {
        let offset = match self {
            Self::Fixed(offset) => offset,
            Self::Named(zone) => offset_at_wall_clock(zone, wall_clock),
        };
        wall_clock.saturating_sub(i64::from(offset) * MICROS_PER_SECOND)
    }
}

/// A zone as a value names it.
#[derive(Clone, Copy)]
pub(super) enum WrittenZone {
    Known(Zone),
    /// Letters such as `CST`, which mean different offsets in different places. Zeros pad them.
    Abbreviation([u8; 5]),
}

impl WrittenZone {
    pub(super) fn parse(name: &str) -> Option<Self> {
        if !name.eq_ignore_ascii_case("CST")
            && let Ok(zone) = name.parse()
        {
            return Some(Self::Known(zone));
        }
        if let Some(offset) = parse_historic_offset(name) {
            return Some(Self::Known(Zone::Fixed(offset)));
        }
        if !(3..=5).contains(&name.len()) || !name.bytes().all(|byte| byte.is_ascii_alphabetic()) {
            return None;
        }
        let mut letters = [0; 5];
        letters[..name.len()].copy_from_slice(name.to_ascii_uppercase().as_bytes());
        Some(Self::Abbreviation(letters))
    }

    /// Returns the zone that is meant at a wall-clock time. An abbreviation is one of the load's
    /// own zone. If that has no `CST`, it is China's, as in Doris.
    #[inline]
    pub(super) fn resolve(self, wall_clock: i64, load_zone: Zone) -> Parsed<Zone> {
        let letters = match self {
            Self::Known(zone) => return Some((zone, None)),
            Self::Abbreviation(letters) => letters,
        };
        let name = str::from_utf8(&letters).ok()?.trim_end_matches('\0');
        match load_zone {
            Zone::Named(zone) => {
                if let Some(offset) = offset_called(name, zone, wall_clock) {
                    return Some((Zone::Fixed(offset), None));
                }
            }
            Zone::Fixed(offset) if name == "CST" && (load_zone == CHINA || offset == -6 * 3600) => {
                return Some((load_zone, None));
            }
            Zone::Fixed(_) => {}
        }
        (name == "CST").then_some((CHINA, Some(Change::ZoneAssumed)))
    }
}

/// Returns the offset that a zone calls by this name, within half a year of a time.
fn offset_called(name: &str, zone: Tz, around: i64) -> Option<i32> {
    let time = in_listed_year(DateTime::from_timestamp_micros(around)?.naive_utc());
    for days in [0, -91, 91, -182, 182] {
        let offset =
            zone.offset_from_utc_datetime(&time.checked_add_signed(TimeDelta::days(days))?);
        if offset.abbreviation() == Some(name) {
            return Some(offset.fix().local_minus_utc());
        }
    }
    None
}

/// Moves a time that lies past the listed clock changes to a year with the same calendar.
fn in_listed_year(time: NaiveDateTime) -> NaiveDateTime {
    if time.year() <= LAST_LISTED_YEAR {
        return time;
    }
    // Any 28 years of one century have all the calendars that there are.
    for year in LAST_LISTED_YEAR - 27..=LAST_LISTED_YEAR {
        if let Some(moved) = time.with_year(year)
            && moved.weekday() == time.weekday()
            && moved.date().leap_year() == time.date().leap_year()
        {
            return moved;
        }
    }
    time
}

/// Returns the zone's offset in seconds at an instant.
fn offset_at_instant(zone: Tz, instant: i64) -> i32 {
    let Some(time) = DateTime::from_timestamp_micros(instant) else {
        return 0;
    };
    let offset = zone.offset_from_utc_datetime(&in_listed_year(time.naive_utc()));
    offset.fix().local_minus_utc()
}

/// Returns the zone's offset in seconds when its clocks show a time.
fn offset_at_wall_clock(zone: Tz, wall_clock: i64) -> i32 {
    let Some(time) = DateTime::from_timestamp_micros(wall_clock) else {
        return 0;
    };
    let time = in_listed_year(time.naive_utc());
    let offset = match zone.offset_from_local_datetime(&time).earliest() {
        Some(offset) => offset,
        None => {
            // A clock change skipped this time.
            let day_before = time.checked_sub_signed(TimeDelta::days(1)).unwrap_or(time);
            zone.offset_from_utc_datetime(&day_before)
        }
    };
    offset.fix().local_minus_utc()
}

/// Parses an offset such as `+8`, `-0330` or `+05:45` into seconds.
fn parse_offset(text: &str) -> Option<i32> {
    let sign = if text.starts_with('-') { -1 } else { 1 };
    let digits = text.strip_prefix(['+', '-'])?;
    if !digits
        .bytes()
        .all(|byte| byte.is_ascii_digit() || byte == b':')
    {
        return None;
    }
    let (hours, minutes) = match digits.split_once(':') {
        Some(parts) => parts,
        None if digits.len() <= 2 => (digits, "00"),
        None => digits.split_at(digits.len() - 2),
    };
    let hours: u8 = hours.parse().ok()?;
    let minutes = match minutes {
        "00" => 0,
        "30" => 30,
        "45" => 45,
        _ => return None,
    };
    let total_minutes = i32::from(hours) * 60 + minutes;
    if total_minutes > 14 * 60 {
        return None;
    }
    Some(sign * total_minutes * 60)
}

/// Parses an offset that no zone has today, such as the `+00:19:32` that PostgreSQL writes for old times.
fn parse_historic_offset(text: &str) -> Option<i32> {
    let sign = if text.starts_with('-') { -1 } else { 1 };
    let digits = text.strip_prefix(['+', '-'])?;
    let (time, most_hours) = match digits.len() {
        5 => (NaiveTime::parse_from_str(digits, "%H:%M"), 13),
        _ => (NaiveTime::parse_from_str(digits, "%H:%M:%S"), 15),
    };
    let time = time.ok().filter(|time| time.hour() <= most_hours)?;
    Some(sign * time.num_seconds_from_midnight() as i32)
}

impl FromStr for Zone {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name.to_ascii_uppercase().as_str() {
            "Z" | "UTC" | "GMT" | "ZULU" => return Ok(Self::UTC),
            // This is China Standard Time, as in Doris.
            "CST" => return Ok(CHINA),
            _ => {}
        }
        if let Some(offset) = parse_offset(name) {
            return Ok(Self::Fixed(offset));
        }
        match name.parse() {
            Ok(zone) => Ok(Self::Named(zone)),
            Err(_) => Err(format!(
                "unknown time zone {name:?}: give an offset such as +08:00 or a name such as Europe/Oslo"
            )),
        }
    }
}

impl TryFrom<String> for Zone {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        name.parse()
    }
}

impl From<Zone> for String {
    fn from(zone: Zone) -> Self {
        match zone {
            Zone::Named(zone) => zone.name().to_owned(),
            Zone::Fixed(offset) => {
                let sign = if offset < 0 { '-' } else { '+' };
                let hours = offset.abs() / 3600;
                let minutes = offset.abs() / 60 % 60;
                format!("{sign}{hours:02}:{minutes:02}")
            }
        }
    }
}
