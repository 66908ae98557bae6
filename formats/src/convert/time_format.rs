//! The values of `date_format` and `timestamp_format`: a pattern, or a count from some day.

use super::temporal::{MICROS_PER_DAY, Moment};
use super::{TimePattern, Zone, number};

/// The formats that count, each with the digits after the point that make it count nanoseconds.
const EPOCHS: [(&str, u8); 4] = [
    ("epoch_seconds", 9),
    ("epoch_millis", 6),
    ("epoch_micros", 3),
    ("epoch_nanos", 0),
];
/// The days from 1899-12-30, which a spreadsheet counts from, to 1970.
const SPREADSHEET_DAYS: i128 = 25_569;
/// Spreadsheets take 1900 for a leap year, and give this number to the day that it lacks.
const FALSE_LEAP_DAY: i128 = 60;
/// A fraction of a day is read to this many digits.
const DAY_DIGITS: u8 = 18;
const MILLIS_PER_DAY: i128 = MICROS_PER_DAY as i128 / 1000;

/// A way to read dates and times other than the usual grammar.
pub(crate) enum TimeFormat {
    Pattern(TimePattern),
    /// An instant since 1970, which has so many digits after the point in whole nanoseconds.
    Epoch(u8),
    EpochDays,
    Spreadsheet,
}

impl TimeFormat {
    pub(crate) fn new(format: &str) -> Self {
        let name = format.to_lowercase();
        if let Some((_, digits)) = EPOCHS.iter().find(|(known, _)| *known == name) {
            return Self::Epoch(*digits);
        }
        match name.as_str() {
            "epoch_days" => Self::EpochDays,
            "spreadsheet" => Self::Spreadsheet,
            _ => Self::Pattern(TimePattern::new(format)),
        }
    }

    /// Returns a format, unless no value could be read with it.
    pub(super) fn checked(format: &str) -> Result<String, String> {
        if let Self::Pattern(pattern) = Self::new(format)
            && (!pattern.reads_what_it_prints() || TimePattern::has_unsupported_code(format))
        {
            return Err(
                "it is a str_to_date pattern with a year and a month, such as %d/%m/%Y, or epoch_days, \
                 epoch_seconds, epoch_millis, epoch_micros, epoch_nanos or spreadsheet"
                    .into(),
            );
        }
        Ok(format.to_owned())
    }

    /// Returns whether the values are the same instants in every zone.
    pub(super) fn gives_instants(&self) -> bool {
        matches!(self, Self::Epoch(_))
    }

    #[inline]
    pub(crate) fn read(&self, text: &[u8]) -> Option<Moment> {
        match self {
            Self::Pattern(pattern) => pattern.parse_moment(text),
            Self::Epoch(digits) => {
                let (nanos, _) = number::decimal(text, 38, *digits)?;
                Moment::from_nanos(nanos, Some(Zone::UTC))
            }
            Self::EpochDays => Moment::from_nanos(millis_of_days(text)? * 1_000_000, None),
            Self::Spreadsheet => {
                let mut millis = millis_of_days(text)?;
                match millis.div_euclid(MILLIS_PER_DAY) {
                    ..1 | FALSE_LEAP_DAY => return None,
                    1..FALSE_LEAP_DAY => millis += MILLIS_PER_DAY,
                    _ => {}
                }
                Moment::from_nanos(
                    (millis - SPREADSHEET_DAYS * MILLIS_PER_DAY) * 1_000_000,
                    None,
                )
            }
        }
    }
}

/// Reads a count of days. Its fraction is a double's, so it is meant only to the millisecond.
fn millis_of_days(text: &[u8]) -> Option<i128> {
    let (scaled, _) = number::decimal(text, DAY_DIGITS + 8, DAY_DIGITS)?;
    let unit = 10i128.pow(DAY_DIGITS.into());
    Some((scaled * MILLIS_PER_DAY + unit / 2).div_euclid(unit))
}
