//! Dates and times as Java's old classes count them, which older Spark and Hive write.
//!
//! Their calendar is the Julian one before 15 October 1582. Their zones have today's standard
//! offset before 1900, where the zone database has local mean time.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::*;

use crate::convert::Zone;
use crate::convert::temporal::{MICROS_PER_DAY, days_from_civil};

/// 15 October 1582, in days since 1970.
const FIRST_GREGORIAN_DAY: i64 = -141_427;
/// The first instant of 1900, in microseconds since 1970.
pub(super) const FIRST_ZONED_INSTANT: i64 = -25_567 * MICROS_PER_DAY;
/// 1 March of the Julian year 0, in days since 1970.
const JULIAN_START: i64 = -719_470;

/// Returns the day that has the same year, month and day in today's calendar.
pub(super) fn gregorian_day(day: i64) -> i64 {
    if !(JULIAN_START..FIRST_GREGORIAN_DAY).contains(&day) {
        return day;
    }
    // Years are counted from March, so that the leap day is a year's last.
    let days = day - JULIAN_START;
    let year = (4 * days + 3) / 1461;
    let day_of_year = days - year * 1461 / 4;
    let months = (5 * day_of_year + 2) / 153;
    let day_of_month = day_of_year - (153 * months + 2) / 5;
    let month = (months + 2) % 12 + 1;
    let first = days_from_civil((year + i64::from(month <= 2)) as u32, month as u32, 1);
    // As in Spark, a leap day that today's calendar lacks becomes 1 March.
    first.map_or(day, |first| i64::from(first) + day_of_month)
}

/// Does as [`gregorian_day`] for a wall-clock time in microseconds.
pub(super) fn gregorian_time(micros: i64) -> i64 {
    let day = micros.div_euclid(MICROS_PER_DAY);
    micros + (gregorian_day(day) - day) * MICROS_PER_DAY
}

/// Returns what the old classes take a zone's clocks to show at an instant.
pub(super) fn old_wall_clock(zone: Zone, instant: i64) -> i64 {
    if instant >= FIRST_ZONED_INSTANT {
        return zone.wall_clock(instant);
    }
    // These are in January and July of 2025. The standard offset is the lesser.
    let offset_on = |day: i64| zone.wall_clock(day * MICROS_PER_DAY) - day * MICROS_PER_DAY;
    instant.saturating_add(offset_on(20_100).min(offset_on(20_280)))
}

/// In which ways a writer counted as the old classes do.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct OldCounting {
    pub is_julian: bool,
    pub has_old_zones: bool,
}

impl OldCounting {
    pub(super) const IN_ALL: Self = Self {
        is_julian: true,
        has_old_zones: true,
    };

    /// Returns the dates or the instants that show as the writer's did. Other values stay as they are.
    pub(super) fn modernise(self, array: ArrayRef, zone: Zone) -> ArrayRef {
        match array.data_type() {
            DataType::Date32 if self.is_julian => {
                let days = array.as_primitive::<Date32Type>();
                Arc::new(days.unary::<_, Date32Type>(|day| gregorian_day(day.into()) as i32))
            }
            DataType::Timestamp(unit, Some(_)) if self != Self::default() => match unit {
                TimeUnit::Second => array,
                TimeUnit::Millisecond => {
                    self.shifted::<TimestampMillisecondType>(&array, 1_000_000, zone)
                }
                TimeUnit::Microsecond => {
                    self.shifted::<TimestampMicrosecondType>(&array, 1000, zone)
                }
                TimeUnit::Nanosecond => self.shifted::<TimestampNanosecondType>(&array, 1, zone),
            },
            _ => array,
        }
    }

    fn shifted<T: ArrowTimestampType>(
        self,
        array: &ArrayRef,
        nanos_per_tick: i128,
        zone: Zone,
    ) -> ArrayRef {
        let first_zoned = (i128::from(FIRST_ZONED_INSTANT) * 1000 / nanos_per_tick) as i64;
        let shifted = array.as_primitive::<T>().unary::<_, T>(|ticks| {
            if ticks >= first_zoned {
                return ticks;
            }
            let Ok(micros) = i64::try_from((i128::from(ticks) * nanos_per_tick).div_euclid(1000))
            else {
                return ticks;
            };
            let shift = i128::from(self.instant(micros, zone)) - i128::from(micros);
            ticks.saturating_add((shift * 1000 / nanos_per_tick) as i64)
        });
        Arc::new(shifted.with_data_type(array.data_type().clone()))
    }

    fn instant(self, micros: i64, zone: Zone) -> i64 {
        let mut wall_clock = if self.has_old_zones {
            old_wall_clock(zone, micros)
        } else {
            zone.wall_clock(micros)
        };
        if self.is_julian {
            wall_clock = gregorian_time(wall_clock);
        }
        zone.instant(wall_clock)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn julian_days_keep_their_year_month_and_day() {
        // It walks the Julian calendar back from the day before the reform.
        let mut day = FIRST_GREGORIAN_DAY;
        for year in (1..=1582).rev() {
            let february = if year % 4 == 0 { 29 } else { 28 };
            let lengths = [31, february, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];
            for month in (1..=12).rev() {
                for date in (1..=lengths[month as usize - 1]).rev() {
                    if (year, month, date) > (1582, 10, 4) {
                        continue;
                    }
                    day -= 1;
                    let expected =
                        days_from_civil(year, month, date).or(days_from_civil(year, 3, 1));
                    assert_eq!(
                        gregorian_day(day),
                        i64::from(expected.unwrap()),
                        "{year}-{month}-{date}"
                    );
                }
            }
        }
    }
}
