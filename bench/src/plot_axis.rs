//! An axis of a plot, which is logarithmic if its values span a wide range.

use std::ops::Range;

use plotters::coord::ranged1d::{DefaultFormatting, KeyPointHint, Ranged};
use plotters::coord::types::RangedCoordf64;

pub(crate) struct PlotAxis {
    range: Range<f64>,
    pub is_logarithmic: bool,
    ticks: Vec<f64>,
}

fn extremes(values: &[f64]) -> Range<f64> {
    let least = values.iter().copied().fold(f64::INFINITY, f64::min);
    least..values.iter().copied().fold(f64::NEG_INFINITY, f64::max)
}

impl PlotAxis {
    /// An axis with a tick at each value that was tried.
    pub(crate) fn across(values: &[f64]) -> Self {
        let Range { start, end } = extremes(values);
        let is_logarithmic = start > 0.0 && end / start >= 8.0;
        let range = if is_logarithmic {
            start / 1.15..end * 1.15
        } else {
            let margin = ((end - start) * 0.04).max(f64::EPSILON);
            start - margin..end + margin
        };
        Self {
            range,
            is_logarithmic,
            ticks: values.to_vec(),
        }
    }

    /// An axis for measured values. A linear one starts at zero.
    pub(crate) fn measuring(values: &[f64]) -> Self {
        let Range { start, end } = extremes(values);
        if start <= 0.0 || end / start < 20.0 {
            let range = 0.0..if end > 0.0 { end * 1.08 } else { 1.0 };
            let ticks = RangedCoordf64::from(range.clone()).key_points(6);
            return Self {
                range,
                is_logarithmic: false,
                ticks,
            };
        }
        let range = start / 1.3..end * 1.3;
        let steps: &[f64] = if end / start > 2000.0 {
            &[1.0]
        } else {
            &[1.0, 3.0]
        };
        let mut ticks = Vec::new();
        for power in range.start.log10().floor() as i32..=range.end.log10() as i32 {
            ticks.extend(steps.iter().map(|step| step * 10_f64.powi(power)));
        }
        ticks.retain(|tick| range.contains(tick));
        Self {
            range,
            is_logarithmic: true,
            ticks,
        }
    }
}

impl Ranged for PlotAxis {
    type FormatOption = DefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, (first, last): (i32, i32)) -> i32 {
        let Range { start, end } = self.range;
        let value = value.clamp(start, end);
        let share = if self.is_logarithmic {
            (value / start).ln() / (end / start).ln()
        } else {
            (value - start) / (end - start)
        };
        first + (f64::from(last - first) * share).round() as i32
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        if hint.weight().allow_light_points() {
            return Vec::new();
        }
        self.ticks.clone()
    }

    fn range(&self) -> Range<f64> {
        self.range.clone()
    }
}

/// Writes a number in three or four digits, such as `1,024` as `1024` and `2,500,000` as `2.5M`.
pub(crate) fn short_number(value: f64) -> String {
    let (scaled, suffix) = match value.abs() {
        1e12.. => (value / 1e12, "T"),
        1e9.. => (value / 1e9, "G"),
        1e6.. => (value / 1e6, "M"),
        1e4.. => (value / 1e3, "k"),
        _ => (value, ""),
    };
    let decimals = if scaled.abs() >= 1.0 { 2 } else { 4 };
    let digits = format!("{scaled:.decimals$}");
    format!(
        "{}{suffix}",
        digits.trim_end_matches('0').trim_end_matches('.')
    )
}
