//! Confidence intervals, and the verdict on two strategies that ran in the same laps.

use std::fmt;

/// The two-sided 95% quantiles of Student's t, from one degree of freedom on.
const STUDENT: [f64; 10] = [
    12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228,
];

fn student(freedom: usize) -> f64 {
    match STUDENT.get(freedom - 1) {
        Some(quantile) => *quantile,
        // The first terms of the series around the normal quantile are exact to two decimals here.
        None => 1.96 + 2.372 / freedom as f64 + 2.82 / (freedom as f64).powi(2),
    }
}

/// A mean, and its 95% confidence interval.
#[derive(Clone, Copy)]
pub(crate) struct Interval {
    pub low: f64,
    pub mean: f64,
    pub high: f64,
}

impl Interval {
    /// One value has no interval, and gets none wider than itself. There must be at least one.
    fn arithmetic(values: &[f64]) -> Self {
        let count = values.len() as f64;
        let mean = values.iter().sum::<f64>() / count;
        let mut reach = 0.0;
        if values.len() > 1 {
            let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
            reach = student(values.len() - 1) * (squares / (count - 1.0) / count).sqrt();
        }
        Self {
            low: mean - reach,
            mean,
            high: mean + reach,
        }
    }

    /// The mean is geometric, since times vary by factors, unless some value is zero.
    pub(crate) fn of(values: &[f64]) -> Self {
        if values.iter().all(|value| *value == values[0]) {
            return Self::arithmetic(&values[..1]);
        }
        if values.iter().any(|value| *value <= 0.0) {
            let plain = Self::arithmetic(values);
            return Self {
                low: plain.low.max(0.0),
                ..plain
            };
        }
        let logarithms: Vec<f64> = values.iter().map(|value| value.ln()).collect();
        let of_logarithms = Self::arithmetic(&logarithms);
        Self {
            low: of_logarithms.low.exp(),
            mean: of_logarithms.mean.exp(),
            high: of_logarithms.high.exp(),
        }
    }

    /// How far the interval reaches above the mean, as a share of it.
    pub(crate) fn reach(&self) -> f64 {
        self.high / self.mean - 1.0
    }
}

/// How one strategy's speed compares with another's.
pub(crate) struct Verdict {
    /// Its speed over the other's.
    speed: Interval,
    laps: usize,
}

impl Verdict {
    /// `ratios` has the other's time over its own, for each lap that both finished.
    pub(crate) fn of(ratios: &[f64]) -> Option<Self> {
        if ratios.is_empty() {
            return None;
        }
        Some(Self {
            speed: Interval::of(ratios),
            laps: ratios.len(),
        })
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Interval { low, mean, high } = self.speed;
        if self.laps == 1 {
            return write!(out, "cannot tell: {mean:.2}x in one run");
        }
        let word = if low > 1.0 {
            "faster"
        } else if high < 1.0 {
            "slower"
        } else {
            "cannot tell"
        };
        write!(out, "{word}: {mean:.2}x ({low:.2} to {high:.2})")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interval_holds_the_true_value_nineteen_times_in_twenty() {
        let mut random = fastrand::Rng::with_seed(1);
        for runs in [3, 15] {
            let mut held = 0;
            for _ in 0..4000 {
                let mut draw = || (0..12).map(|_| random.f64() - 0.5).sum::<f64>().exp();
                let interval = Interval::of(&(0..runs).map(|_| draw()).collect::<Vec<_>>());
                held += usize::from(interval.low <= 1.0 && 1.0 <= interval.high);
            }
            assert!((3750..3850).contains(&held), "{runs}: {held}");
        }
    }

    #[test]
    fn a_verdict_needs_an_interval_on_one_side() {
        let said = |ratios: &[f64]| Verdict::of(ratios).unwrap().to_string();
        assert!(said(&[1.2, 1.25, 1.22]).starts_with("faster: 1.22x"));
        assert!(said(&[0.8, 0.82, 0.79]).starts_with("slower"));
        assert!(said(&[1.4, 0.9, 1.3]).starts_with("cannot tell"));
        assert!(said(&[3.0]).starts_with("cannot tell"));
    }
}
