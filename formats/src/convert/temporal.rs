//! Calendar arithmetic, and the full grammar of dates and times.

use std::ops::RangeInclusive;

use tideload_base::ColumnType;

use super::number::take_digits;
use super::zone::WrittenZone;
use super::{Change, Parsed, Zone, parsed};

/// The number of microseconds in a second.
pub const MICROS_PER_SECOND: i64 = 1_000_000;
/// The number of microseconds in a day.
pub const MICROS_PER_DAY: i64 = 86_400 * MICROS_PER_SECOND;
/// The dates that a column can hold, 0000-01-01 to 9999-12-31, in days since 1970.
pub const DAYS: RangeInclusive<i64> = -719_528..=2_932_896;

/// Returns the days since 1970, if the date exists. The year must be at most 9999.
#[inline(always)]
pub fn days_from_civil(year: u32, month: u32, day: u32) -> Option<i32> {
    const MONTH_LENGTHS: [u8; 13] = [0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];
    // Years are counted from 1 March, so that the leap day is a year's last.
    const DAYS_BEFORE_MONTH: [u16; 13] = [0, 306, 337, 0, 31, 61, 92, 122, 153, 184, 214, 245, 275];
    const DAYS_IN_400_YEARS: i32 = 146_097;
    const DAYS_BEFORE_1970: i32 = 719_468;

    let month_length = u32::from(*MONTH_LENGTHS.get(month as usize)?);
    // Day 0 wraps around, so one comparison checks both ends of the month.
    if day.wrapping_sub(1) >= month_length {
        let is_leap_year =
            year.is_multiple_of(4) && (!year.is_multiple_of(100) || year.is_multiple_of(400));
        if !(is_leap_year && month == 2 && day == 29) {
            return None;
        }
    }
    // One more 400-year cycle keeps January of the year 0 unsigned.
    let year = year + 400 - u32::from(month <= 2);
    let days_before_year = year * 365 + year / 4 - year / 100 + year / 400;
    let days = days_before_year + u32::from(DAYS_BEFORE_MONTH[month as usize]) + day - 1;
    Some(days as i32 - DAYS_BEFORE_1970 - DAYS_IN_400_YEARS)
}

/// Rounds microseconds, and the nanoseconds after them, half up to `digits` places after the
/// second. The result is in microseconds for up to six digits, and in nanoseconds for more.
pub fn round_time(micros: i64, nanos: u32, digits: u8) -> Parsed<i64> {
    if digits > 6 {
        let unit = 10u32.pow(9 - u32::from(digits));
        let rounded = (nanos + unit / 2) / unit * unit;
        let total = i64::try_from(i128::from(micros) * 1000 + i128::from(rounded)).ok()?;
        return parsed(total, Change::Rounded, rounded != nanos);
    }
    let unit = 10i64.pow(6 - u32::from(digits));
    let excess_micros = micros.rem_euclid(unit);
    let excess_nanos = excess_micros * 1000 + i64::from(nanos);
    let mut rounded = micros.checked_sub(excess_micros)?;
    if excess_nanos * 2 >= unit * 1000 {
        rounded = rounded.checked_add(unit)?;
    }
    if !DAYS.contains(&rounded.div_euclid(MICROS_PER_DAY)) {
        return None;
    }
    parsed(rounded, Change::Rounded, excess_nanos != 0)
}

/// The digits of a date.
struct DateParts<'a> {
    year: &'a [u8],
    month: &'a [u8],
    day: &'a [u8],
    /// The `HHMMSS` of `YYYYMMDDHHMMSS`. It is empty in every other spelling.
    packed_time: &'a [u8],
}

impl<'a> DateParts<'a> {
    /// Removes a date from the start of `rest`.
    fn take(rest: &mut &'a [u8]) -> Option<Self> {
        let first = take_digits(rest);
        match first.len() {
            6 | 8 | 14 => {
                let (date, packed_time) = first.split_at(first.len().min(8));
                let (year, month_and_day) = date.split_at(date.len() - 4);
                let (month, day) = month_and_day.split_at(2);
                Some(Self {
                    year,
                    month,
                    day,
                    packed_time,
                })
            }
            2 | 4 => {
                // 01/02/03 and 01.02.03 usually end with the year, but nothing in them says so.
                if first.len() == 2 && matches!(rest.first(), Some(b'/' | b'.')) {
                    return None;
                }
                let is_separator = |byte: u8| byte.is_ascii() && !byte.is_ascii_alphanumeric();
                let month = take_part(rest, is_separator)?;
                let day = take_part(rest, is_separator)?;
                Some(Self {
                    year: first,
                    month,
                    day,
                    packed_time: &[],
                })
            }
            _ => None,
        }
    }
}

/// A time of day in whole seconds, with the parts that were written.
struct TimeParts {
    hour: u32,
    minute: Option<u32>,
    second: Option<u32>,
}

impl TimeParts {
    /// Reads a time whose first run of digits is `first`. Further parts are removed from `rest`.
    fn take(first: &[u8], rest: &mut &[u8]) -> Option<Self> {
        match first.len() {
            1 | 2 => {
                let minute = take_part(rest, |byte| byte == b':');
                let second = take_part(rest, |byte| byte == b':');
                Some(Self {
                    hour: value(first),
                    minute: minute.map(value),
                    second: second.map(value),
                })
            }
            4 | 6 => Some(Self {
                hour: value(&first[..2]),
                minute: Some(value(&first[2..4])),
                second: first.get(4..6).map(value),
            }),
            _ => None,
        }
    }

    /// Returns the seconds since midnight, if the time exists.
    fn seconds(&self) -> Option<u32> {
        let minute = self.minute.unwrap_or(0);
        let second = self.second.unwrap_or(0);
        if self.hour > 23 || minute > 59 || second > 59 {
            return None;
        }
        Some(self.hour * 3600 + minute * 60 + second)
    }
}

/// A date and time as it was written.
pub struct Moment {
    micros: i64,
    /// The nanoseconds after the last whole microsecond.
    nanos: u32,
    /// The tenth digit of the fraction, if it or any later digit is not zero.
    tenth_digit: Option<u8>,
    /// The zone that the text named, if any.
    zone: Option<WrittenZone>,
    change: Option<Change>,
}

impl Moment {
    /// Makes a wall-clock time from the microseconds since 1970.
    #[inline]
    pub(super) fn from_micros(micros: i64) -> Self {
        Self {
            micros,
            nanos: 0,
            tenth_digit: None,
            zone: None,
            change: None,
        }
    }

    /// Makes a time from the nanoseconds since 1970, on the clocks of a zone if one is given.
    #[inline]
    pub(super) fn from_nanos(nanos: i128, zone: Option<Zone>) -> Option<Self> {
        Some(Self {
            nanos: nanos.rem_euclid(1000) as u32,
            zone: zone.map(WrittenZone::Known),
            ..Self::from_micros(nanos.div_euclid(1000).try_into().ok()?)
        })
    }

    /// Records that the text left something to be assumed.
    pub(super) fn note(&mut self, change: Change) {
        self.change = Some(change);
    }

    /// Reads the zone that follows the time.
    pub(super) fn add_zone(&mut self, name: &[u8]) -> Option<()> {
        self.zone = Some(WrittenZone::parse(str::from_utf8(name).ok()?.trim_start())?);
        Some(())
    }

    /// Parses a date, which a time and then a zone may follow. Returns `None` if the text is
    /// impossible or ambiguous.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let mut rest = text;
        let date = DateParts::take(&mut rest)?;
        let mut year = value(date.year);
        let mut change = None;
        if date.year.len() != 4 {
            year += if year <= 69 { 2000 } else { 1900 };
            change = Some(Change::CenturyAssumed);
        }
        let days = days_from_civil(year, value(date.month), value(date.day))?;
        let mut moment = Self::from_micros(i64::from(days) * MICROS_PER_DAY);
        moment.change = change;
        if !rest.is_empty() || !date.packed_time.is_empty() {
            moment.add_time(date.packed_time, rest)?;
        }
        Some(moment)
    }

    /// Adds the time and the zone that follow the date. Returns `None` if they are not valid.
    fn add_time<'a>(&mut self, packed_time: &'a [u8], mut rest: &'a [u8]) -> Option<()> {
        let mut first_digits = packed_time;
        let mut needs_seconds = false;
        if packed_time.is_empty() {
            match rest.split_off_first()? {
                b' ' | b'T' => {}
                b':' => needs_seconds = true,
                _ => return None,
            }
            first_digits = take_digits(&mut rest);
        }
        let time = TimeParts::take(first_digits, &mut rest)?;
        if needs_seconds && time.second.is_none() {
            return None;
        }
        self.micros += i64::from(time.seconds()?) * MICROS_PER_SECOND;
        if time.second.is_some() && rest.first() == Some(&b'.') {
            rest = &rest[1..];
            self.add_fraction(take_digits(&mut rest));
        }
        if !rest.is_empty() {
            self.add_zone(rest)?;
        }
        Some(())
    }

    fn add_fraction(&mut self, digits: &[u8]) {
        let (kept, beyond) = digits.split_at(digits.len().min(9));
        let nanos = value(kept) * 10u32.pow(9 - kept.len() as u32);
        self.micros += i64::from(nanos / 1000);
        self.nanos = nanos % 1000;
        if beyond.iter().any(|digit| *digit != b'0') {
            self.tenth_digit = Some(beyond[0] - b'0');
        }
    }

    /// Returns the zone that the text named, if any, and what had to be assumed about the time.
    #[inline]
    fn own_zone(&self, load_zone: Zone) -> Parsed<Option<Zone>> {
        let Some(written) = self.zone else {
            return Some((None, self.change));
        };
        let (zone, assumed) = written.resolve(self.micros, load_zone)?;
        Some((Some(zone), assumed.or(self.change)))
    }

    #[inline]
    fn wall_clock_micros(&self, zone: Zone) -> Parsed<i64> {
        match self.own_zone(zone)? {
            (Some(own), assumed) => Some((zone.wall_clock(own.instant(self.micros)), assumed)),
            (None, assumed) => Some((self.micros, assumed)),
        }
    }

    /// Returns the date in `zone`, in days since 1970. A time of day is cut.
    #[inline]
    pub fn date(&self, zone: Zone) -> Parsed<i32> {
        let (micros, assumed) = self.wall_clock_micros(zone)?;
        let days = micros.div_euclid(MICROS_PER_DAY);
        if !DAYS.contains(&days) {
            return None;
        }
        if assumed.is_some() {
            return Some((days as i32, assumed));
        }
        let has_time =
            micros.rem_euclid(MICROS_PER_DAY) != 0 || self.nanos != 0 || self.tenth_digit.is_some();
        parsed(days as i32, Change::Cut, has_time)
    }

    /// Returns the wall-clock time in `zone`, in the unit that [`round_time`] gives.
    #[inline]
    pub fn date_time(&self, zone: Zone, digits: u8) -> Parsed<i64> {
        let (micros, assumed) = self.wall_clock_micros(zone)?;
        self.round(micros, digits, assumed)
    }

    /// Returns the instant, in the unit that [`round_time`] gives. A time without a zone of its own
    /// is in `zone`.
    #[inline]
    pub fn instant(&self, zone: Zone, digits: u8) -> Parsed<i64> {
        let (own, assumed) = self.own_zone(zone)?;
        self.round(own.unwrap_or(zone).instant(self.micros), digits, assumed)
    }

    /// Returns the value as a column of a temporal type stores it.
    #[inline]
    pub(crate) fn stored_as(&self, kind: &ColumnType, zone: Zone) -> Parsed<i64> {
        match *kind {
            ColumnType::DateTime(digits) => self.date_time(zone, digits),
            ColumnType::TimestampTz => self.instant(zone, 6),
            ColumnType::TimestampTzNanos => self.instant(zone, 9),
            _ => {
                let (days, change) = self.date(zone)?;
                Some((days.into(), change))
            }
        }
    }

    #[inline]
    fn round(&self, micros: i64, digits: u8, assumed: Option<Change>) -> Parsed<i64> {
        let carries = digits == 9 && self.tenth_digit.is_some_and(|digit| digit >= 5);
        let (ticks, rounding) = round_time(micros, self.nanos + u32::from(carries), digits)?;
        if assumed.is_some() {
            return Some((ticks, assumed));
        }
        let is_rounded = rounding.is_some() || self.tenth_digit.is_some();
        parsed(ticks, Change::Rounded, is_rounded)
    }
}

/// Parses `HH:MM`, `HH:MM:SS` or `HH:MM:SS.fraction` into microseconds since midnight.
pub fn time_of_day(text: &[u8]) -> Parsed<i64> {
    // Without a colon, `7` could be an hour or a second.
    if !text.contains(&b':') {
        return None;
    }
    let moment = Moment::parse(&[b"1970-01-01 ", text].concat())?;
    if moment.zone.is_some() {
        return None;
    }
    let (micros, change) = moment.date_time(Zone::UTC, 6)?;
    // Rounding can carry a time into the next day.
    if micros >= MICROS_PER_DAY {
        return None;
    }
    Some((micros, change))
}

/// Removes a separator and one or two digits from `rest`, and returns the digits. If `rest` starts
/// with anything else, it is left as it is.
fn take_part<'a>(rest: &mut &'a [u8], is_separator: impl Fn(u8) -> bool) -> Option<&'a [u8]> {
    let (separator, mut after) = rest.split_first()?;
    let digits = take_digits(&mut after);
    if !is_separator(*separator) || !matches!(digits.len(), 1 | 2) {
        return None;
    }
    *rest = after;
    Some(digits)
}

/// Returns the number that at most nine digits spell.
fn value(digits: &[u8]) -> u32 {
    let mut value = 0;
    for digit in digits {
        value = value * 10 + u32::from(digit - b'0');
    }
    value
}

#[cfg(test)]
mod tests {
    use chrono::{DateTime, NaiveDate};

    use super::*;

    fn shown(text: &str, zone: &str, digits: u8) -> Option<String> {
        let moment = Moment::parse(text.as_bytes())?;
        let (micros, _) = moment.date_time(zone.parse().unwrap(), digits)?;
        let time = DateTime::from_timestamp_micros(micros)?;
        Some(time.naive_utc().to_string())
    }

    #[test]
    fn day_numbers_agree_with_chrono() {
        for year in (0..=9999).step_by(7).chain([1900, 2000, 2024, 9999]) {
            for month in 0..=13 {
                for day in [0, 1, 28, 29, 30, 31, 32] {
                    let date = NaiveDate::from_ymd_opt(year as i32, month, day);
                    let expected = date.map(|date| date.to_epoch_days());
                    assert_eq!(
                        days_from_civil(year, month, day),
                        expected,
                        "{year}-{month}-{day}"
                    );
                }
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
