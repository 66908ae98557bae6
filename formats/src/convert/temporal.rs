//! Calendar arithmetic, time zones, and the full grammar of dates and times.

use std::str::FromStr;

use chrono::{DateTime, Offset, TimeDelta, TimeZone};
use serde::{Deserialize, Serialize};

use super::{Change, Parsed};

pub const MICROS_PER_SECOND: i64 = 1_000_000;
pub const MICROS_PER_DAY: i64 = 86_400 * MICROS_PER_SECOND;
/// 0000-01-01 to 9999-12-31, in days since 1970.
pub const DAYS: std::ops::RangeInclusive<i64> = -719_528..=2_932_896;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Zone {
    /// Seconds east of Greenwich.
    Fixed(i32),
    Named(chrono_tz::Tz),
}

impl Zone {
    pub const UTC: Self = Self::Fixed(0);

    /// What a clock in this zone shows at an instant.
    pub fn wall_clock(self, instant: i64) -> i64 {
        let offset = match self {
            Self::Fixed(offset) => offset,
            Self::Named(zone) => DateTime::from_timestamp_micros(instant).map_or(0, |time| {
                zone.offset_from_utc_datetime(&time.naive_utc())
                    .fix()
                    .local_minus_utc()
            }),
        };
        instant.saturating_add(i64::from(offset) * MICROS_PER_SECOND)
    }

    /// The instant at which a clock in this zone shows `wall_clock`. A time that a clock change repeats or skips
    /// takes the offset from before the change.
    pub fn instant(self, wall_clock: i64) -> i64 {
        let offset = match self {
            Self::Fixed(offset) => offset,
            Self::Named(zone) => DateTime::from_timestamp_micros(wall_clock).map_or(0, |time| {
                let time = time.naive_utc();
                let day_before = time.checked_sub_signed(TimeDelta::days(1)).unwrap_or(time);
                let offset = zone.offset_from_local_datetime(&time).earliest();
                offset
                    .unwrap_or_else(|| zone.offset_from_utc_datetime(&day_before))
                    .fix()
                    .local_minus_utc()
            }),
        };
        wall_clock.saturating_sub(i64::from(offset) * MICROS_PER_SECOND)
    }
}

impl FromStr for Zone {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let offset = || {
            let sign = if name.starts_with('-') { -1 } else { 1 };
            let digits = name
                .strip_prefix(['+', '-'])
                .filter(|rest| rest.bytes().all(|b| b.is_ascii_digit() || b == b':'))?;
            let (hours, minutes) = digits
                .split_once(':')
                .unwrap_or_else(|| match digits.len() {
                    0..=2 => (digits, "00"),
                    length => digits.split_at(length - 2),
                });
            let minutes = i32::from(hours.parse::<u8>().ok()?) * 60
                + [0, 30, 45][["00", "30", "45"].iter().position(|m| *m == minutes)?];
            (minutes <= 14 * 60).then_some(Self::Fixed(sign * minutes * 60))
        };
        match name.to_ascii_uppercase().as_str() {
            "Z" | "UTC" | "GMT" | "ZULU" => Ok(Self::UTC),
            // China Standard Time, as in Doris.
            "CST" => Ok(Self::Fixed(8 * 3600)),
            _ => offset().or_else(|| name.parse().ok().map(Self::Named)).ok_or_else(|| {
                format!("unknown time zone {name:?}: give an offset such as +08:00 or a name such as Europe/Oslo")
            }),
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
                format!(
                    "{}{:02}:{:02}",
                    if offset < 0 { '-' } else { '+' },
                    offset.abs() / 3600,
                    offset.abs() / 60 % 60
                )
            }
        }
    }
}

/// Days since 1970, if the date exists. The year is at most 9999.
#[inline(always)]
pub fn days_from_civil(year: u32, month: u32, day: u32) -> Option<i32> {
    const LENGTH: [u8; 13] = [0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];
    // Counted from 1 March, so that the leap day is a year's last.
    const DAYS_BEFORE: [u16; 13] = [0, 306, 337, 0, 31, 61, 92, 122, 153, 184, 214, 245, 275];
    if day.wrapping_sub(1) >= u32::from(*LENGTH.get(month as usize)?) {
        let is_leap_year =
            year.is_multiple_of(4) && (!year.is_multiple_of(100) || year.is_multiple_of(400));
        if !(is_leap_year && month == 2 && day == 29) {
            return None;
        }
    }
    // One more 400-year cycle keeps January of the year 0 unsigned.
    let year = year + 400 - u32::from(month <= 2);
    let days = year * 365 + year / 4 - year / 100
        + year / 400
        + u32::from(DAYS_BEFORE[month as usize])
        + day
        - 1;
    Some(days as i32 - 719_468 - 146_097)
}

/// Rounds microseconds, and the nanoseconds after them, half up to `digits` places after the second. The result is
/// in microseconds for up to six digits, and in nanoseconds for more.
pub fn round_time(micros: i64, nanos: u32, digits: u8) -> Parsed<i64> {
    if digits > 6 {
        let unit = 10u32.pow(9 - u32::from(digits));
        let rounded = (nanos + unit / 2) / unit * unit;
        let total = i64::try_from(i128::from(micros) * 1000 + i128::from(rounded)).ok()?;
        return Some((total, (rounded != nanos).then_some(Change::Rounded)));
    }
    let unit = 10i64.pow(6 - u32::from(digits));
    let excess = micros.rem_euclid(unit) * 1000 + i64::from(nanos);
    let rounded = micros
        .checked_sub(micros.rem_euclid(unit))?
        .checked_add(if excess * 2 >= unit * 1000 { unit } else { 0 })?;
    DAYS.contains(&rounded.div_euclid(MICROS_PER_DAY))
        .then_some((rounded, (excess != 0).then_some(Change::Rounded)))
}

/// A date and time as it was written.
pub struct Moment {
    micros: i64,
    nanos: u32,
    /// The tenth digit of the fraction, if it or any later digit is not zero.
    tenth_digit: Option<u8>,
    zone: Option<Zone>,
    change: Option<Change>,
}

impl Moment {
    pub fn parse(text: &[u8]) -> Option<Self> {
        let mut rest = text;
        let first = take_digits(&mut rest);
        let mut packed_time: &[u8] = &[];
        let (year, month, day) = match first.len() {
            6 | 8 | 14 => {
                let date;
                (date, packed_time) = first.split_at(first.len().min(8));
                let year_digits = date.len() - 4;
                (
                    &date[..year_digits],
                    &date[year_digits..year_digits + 2],
                    &date[year_digits + 2..],
                )
            }
            2 | 4 => {
                // 01/02/03 and 01.02.03 usually end with the year, and nothing in them tells.
                if first.len() == 2 && matches!(rest.first(), Some(b'/' | b'.')) {
                    return None;
                }
                let is_separator = |byte: u8| byte.is_ascii() && !byte.is_ascii_alphanumeric();
                (
                    first,
                    take_part(&mut rest, is_separator)?,
                    take_part(&mut rest, is_separator)?,
                )
            }
            _ => return None,
        };
        let century = match (year.len(), value(year)) {
            (4, _) => 0,
            (_, 0..=69) => 2000,
            _ => 1900,
        };
        let days = days_from_civil(century + value(year), value(month), value(day))?;
        let mut moment = Self {
            micros: i64::from(days) * MICROS_PER_DAY,
            nanos: 0,
            tenth_digit: None,
            zone: None,
            change: (century != 0).then_some(Change::CenturyAssumed),
        };
        if !rest.is_empty() || !packed_time.is_empty() {
            moment.add_time(packed_time, rest)?;
        }
        Some(moment)
    }

    fn add_time<'a>(&mut self, mut digits: &'a [u8], mut rest: &'a [u8]) -> Option<()> {
        let mut needs_seconds = false;
        if digits.is_empty() {
            let lead = rest
                .split_off_first()
                .filter(|lead| b" T:".contains(lead))?;
            needs_seconds = *lead == b':';
            digits = take_digits(&mut rest);
        }
        let mut parts: [Option<&[u8]>; 3] = [None; 3];
        match digits.len() {
            1 | 2 => {
                parts[0] = Some(digits);
                parts[1] = take_part(&mut rest, |byte| byte == b':');
                parts[2] = take_part(&mut rest, |byte| byte == b':');
            }
            4 | 6 => parts
                .iter_mut()
                .zip(digits.chunks(2))
                .for_each(|(part, pair)| *part = Some(pair)),
            _ => return None,
        }
        let [hour, minute, second] = parts.map(|part| part.map_or(0, value));
        if hour > 23 || minute > 59 || second > 59 || (needs_seconds && parts[2].is_none()) {
            return None;
        }
        self.micros += i64::from(hour * 3600 + minute * 60 + second) * MICROS_PER_SECOND;
        if parts[2].is_some() && rest.first() == Some(&b'.') {
            rest = &rest[1..];
            let fraction = take_digits(&mut rest);
            let (kept, beyond) = fraction.split_at(fraction.len().min(9));
            let nanos = value(kept) * 10u32.pow(9 - kept.len() as u32);
            self.micros += i64::from(nanos / 1000);
            self.nanos = nanos % 1000;
            if beyond.iter().any(|digit| *digit != b'0') {
                self.tenth_digit = Some(beyond[0] - b'0');
            }
        }
        if !rest.is_empty() {
            self.zone = Some(str::from_utf8(rest).ok()?.trim_start().parse().ok()?);
        }
        Some(())
    }

    fn wall_clock_micros(&self, zone: Zone) -> i64 {
        self.zone.map_or(self.micros, |written| {
            zone.wall_clock(written.instant(self.micros))
        })
    }

    /// The date in `zone`. A time of day is cut.
    pub fn date(&self, zone: Zone) -> Parsed<i32> {
        let micros = self.wall_clock_micros(zone);
        let days = micros.div_euclid(MICROS_PER_DAY);
        let has_time =
            micros.rem_euclid(MICROS_PER_DAY) != 0 || self.nanos != 0 || self.tenth_digit.is_some();
        DAYS.contains(&days)
            .then_some((days as i32, self.change.or(has_time.then_some(Change::Cut))))
    }

    /// The wall-clock time in `zone`, in the unit that [`round_time`] gives.
    pub fn date_time(&self, zone: Zone, digits: u8) -> Parsed<i64> {
        self.round(self.wall_clock_micros(zone), digits)
    }

    /// The instant, in the unit that [`round_time`] gives. A time without a zone of its own is in `zone`.
    pub fn instant(&self, zone: Zone, digits: u8) -> Parsed<i64> {
        self.round(self.zone.unwrap_or(zone).instant(self.micros), digits)
    }

    fn round(&self, micros: i64, digits: u8) -> Parsed<i64> {
        let carries = digits == 9 && self.tenth_digit >= Some(5);
        let (ticks, change) = round_time(micros, self.nanos + u32::from(carries), digits)?;
        Some((
            ticks,
            self.change
                .or(change)
                .or(self.tenth_digit.map(|_| Change::Rounded)),
        ))
    }
}

/// Microseconds since midnight, from `HH:MM`, `HH:MM:SS` or `HH:MM:SS.fraction`.
pub fn time_of_day(text: &[u8]) -> Parsed<i64> {
    // Without a colon, `7` could be an hour or a second.
    if !text.contains(&b':') {
        return None;
    }
    let moment = Moment::parse(&[b"1970-01-01 ", text].concat())?;
    if moment.zone.is_some() {
        return None;
    }
    moment
        .date_time(Zone::UTC, 6)
        .filter(|(micros, _)| *micros < MICROS_PER_DAY)
}

fn take_digits<'a>(rest: &mut &'a [u8]) -> &'a [u8] {
    let digits;
    (digits, *rest) = rest.split_at(rest.iter().take_while(|byte| byte.is_ascii_digit()).count());
    digits
}

/// Takes a separator and one or two digits, or nothing.
fn take_part<'a>(rest: &mut &'a [u8], is_separator: impl Fn(u8) -> bool) -> Option<&'a [u8]> {
    let (separator, mut after) = rest.split_first()?;
    let digits = take_digits(&mut after);
    (is_separator(*separator) && matches!(digits.len(), 1 | 2)).then(|| {
        *rest = after;
        digits
    })
}

fn value(digits: &[u8]) -> u32 {
    digits
        .iter()
        .fold(0, |value, digit| value * 10 + u32::from(digit - b'0'))
}

#[cfg(test)]
mod tests {
    use chrono::NaiveDate;

    use super::*;

    fn shown(text: &str, zone: &str, digits: u8) -> Option<String> {
        let (micros, _) =
            Moment::parse(text.as_bytes())?.date_time(zone.parse().unwrap(), digits)?;
        Some(
            DateTime::from_timestamp_micros(micros)?
                .naive_utc()
                .to_string(),
        )
    }

    #[test]
    fn day_numbers_agree_with_chrono() {
        for year in (0..=9999).step_by(7).chain([1900, 2000, 2024, 9999]) {
            for (month, day) in
                (0..=13).flat_map(|month| [0, 1, 28, 29, 30, 31, 32].map(|day| (month, day)))
            {
                let expected = NaiveDate::from_ymd_opt(year as i32, month, day)
                    .map(|date| date.to_epoch_days());
                assert_eq!(
                    days_from_civil(year, month, day),
                    expected,
                    "{year}-{month}-{day}"
                );
            }
        }
    }

    #[test]
    fn spellings_of_one_time() {
        for text in [
            "2031-05-06 07:08:09",
            "2031/5/6T7:8:9",
            "31-05-06 070809",
            "20310506070809",
            "2031-05-06:07:08:09",
            "2031-05-06T15:08:09+08:00",
            "2031-05-06 09:08:09 Europe/Oslo",
            "2031-05-06 07:08:08.9999996Z",
        ] {
            assert_eq!(
                shown(text, "UTC", 6).as_deref(),
                Some("2031-05-06 07:08:09"),
                "{text}"
            );
        }
        assert_eq!(
            shown("2031-12-31 23:59:59.5", "UTC", 0).as_deref(),
            Some("2032-01-01 00:00:00")
        );
        assert_eq!(
            shown("1970-01-01 00:00:00Z", "Asia/Shanghai", 6).as_deref(),
            Some("1970-01-01 08:00:00")
        );
    }

    #[test]
    fn impossible_and_ambiguous_times_are_refused() {
        for text in [
            "2023-02-30",
            "0000-00-00",
            "2023-01-01 24:00:00",
            "2023-01-01 00:00:60",
            "203105060708",
            "01/02/2024",
            "01/02/03",
            "2023-01-01 07:08 PM",
            "2023-01-01 00:00:00+15:00",
            "9999-12-31 23:59:59.9999999",
        ] {
            assert_eq!(shown(text, "UTC", 6), None, "{text}");
        }
    }
}
