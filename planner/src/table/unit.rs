//! The units of time that named partitions span, and arithmetic in them.

use chrono::{DateTime, Datelike, Duration, Months, NaiveDate, NaiveDateTime};
use serde::{Deserialize, Serialize};

/// Names a unit of time. Shorter units compare as less. The serialised form is part of the
/// warehouse format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Unit {
    /// The unit is a second.
    Second,
    /// The unit is a minute.
    Minute,
    /// The unit is an hour.
    Hour,
    /// The unit is a day.
    Day,
    /// The unit is seven days.
    Week,
    /// The unit is a calendar month.
    Month,
    /// The unit is three calendar months.
    Quarter,
    /// The unit is a calendar year.
    Year,
}

impl Unit {
    /// Returns the unit with this name, in any case.
    pub fn named(name: &str) -> Option<Self> {
        serde_json::from_value(name.to_lowercase().into()).ok()
    }

    /// Returns the unit's name in lower case.
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// Returns the length in months, for the units that are counted in months.
    fn months(self) -> Option<u32> {
        match self {
            Self::Month => Some(1),
            Self::Quarter => Some(3),
            Self::Year => Some(12),
            _ => None,
        }
    }

    /// Returns the length in seconds. Units of months vary, and give the day that they consist of.
    pub(super) fn seconds(self) -> i64 {
        match self {
            Self::Second => 1,
            Self::Minute => 60,
            Self::Hour => 3600,
            Self::Week => 7 * 86_400,
            Self::Day | Self::Month | Self::Quarter | Self::Year => 86_400,
        }
    }

    /// Returns the start of the unit that holds `time`. Weeks and months start on `first_day`,
    /// which counts from 1.
    pub(crate) fn floor(self, time: NaiveDateTime, first_day: u32) -> Option<NaiveDateTime> {
        let delay = Duration::days(i64::from(first_day) - 1);
        let time = time.checked_sub_signed(delay)?;
        let start: NaiveDateTime = if let Some(months) = self.months() {
            let first_month = time.month0() / months * months + 1;
            NaiveDate::from_ymd_opt(time.year(), first_month, 1)?.into()
        } else if self == Self::Week {
            let since_monday = Duration::days(time.weekday().num_days_from_monday().into());
            (time.date() - since_monday).into()
        } else {
            let whole_units = time.and_utc().timestamp().div_euclid(self.seconds());
            DateTime::from_timestamp(whole_units * self.seconds(), 0)?.naive_utc()
        };
        start.checked_add_signed(delay)
    }

    /// Moves `time` by `count` units. Returns `None` if that leaves the calendar.
    pub(crate) fn add(self, time: NaiveDateTime, count: i64) -> Option<NaiveDateTime> {
        let Some(months_each) = self.months() else {
            let seconds = count.checked_mul(self.seconds())?;
            return time.checked_add_signed(Duration::try_seconds(seconds)?);
        };
        let months = (i64::from(months_each) * count).unsigned_abs();
        let months = Months::new(u32::try_from(months).ok()?);
        if count < 0 {
            time.checked_sub_months(months)
        } else {
            time.checked_add_months(months)
        }
    }

    /// Returns the format in which the name of a partition shows its start.
    pub(crate) fn name_format(self) -> &'static str {
        match self {
            Self::Second => "%Y%m%d%H%M%S",
            Self::Minute => "%Y%m%d%H%M",
            Self::Hour => "%Y%m%d%H",
            Self::Day => "%Y%m%d",
            Self::Week => "%G_%V",
            Self::Month | Self::Quarter => "%Y%m",
            Self::Year => "%Y",
        }
    }
}
