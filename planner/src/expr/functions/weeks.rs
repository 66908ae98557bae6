//! `week` and `yearweek`, with MySQL's eight ways to number weeks.

use chrono::{Datelike, NaiveDate, TimeDelta, Weekday};

use super::{INT, Registry};
use crate::expr::row_function::RowValue;
use crate::expr::row_function::Takes::{Int, Time};

pub(super) fn add(all: &mut Registry) {
    all.add("week", &[Time, Int], 1..=2, INT, |row| {
        let date = row.time(0)?.date();
        let mode = Mode::numbered(row.int(1).unwrap_or(0));
        if mode.spans_years {
            return Some(RowValue::Int(mode.year_and_week(date)?.1));
        }
        Some(RowValue::Int(mode.week_in(date.year(), date)?))
    });
    all.add("yearweek", &[Time, Int], 1..=2, INT, |row| {
        let mode = Mode::numbered(row.int(1).unwrap_or(0));
        let (year, week) = mode.year_and_week(row.time(0)?.date())?;
        Some(RowValue::Int(i64::from(year) * 100 + week))
    });
}

struct Mode {
    first_day: Weekday,
    /// Whether week 1 is the first with four days in its year, rather than the first with all seven.
    needs_four_days: bool,
    /// Whether the days before week 1 belong to the year before, rather than to a week 0.
    spans_years: bool,
}

impl Mode {
    fn numbered(mode: i64) -> Self {
        let starts_on_monday = mode & 1 != 0;
        Self {
            first_day: if starts_on_monday {
                Weekday::Mon
            } else {
                Weekday::Sun
            },
            needs_four_days: starts_on_monday != (mode & 4 != 0),
            spans_years: mode & 2 != 0,
        }
    }

    /// Numbers a date's week, counting from week 1 of a year.
    fn week_in(&self, year: i32, date: NaiveDate) -> Option<i64> {
        let day_in_first_week =
            NaiveDate::from_yo_opt(year, if self.needs_four_days { 4 } else { 7 })?;
        let days_since_start = day_in_first_week.weekday().days_since(self.first_day);
        let start = day_in_first_week - TimeDelta::days(days_since_start.into());
        Some((date - start).num_days().div_euclid(7) + 1)
    }

    fn year_and_week(&self, date: NaiveDate) -> Option<(i32, i64)> {
        for year in (date.year() - 1..=date.year() + 1).rev() {
            let week = self.week_in(year, date)?;
            if week > 0 {
                return Some((year, week));
            }
        }
        None
    }
}
