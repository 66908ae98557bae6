//! Summarises the values that a measure takes over several runs or workers.

/// The range and the middle of some values.
pub(crate) struct Spread {
    /// The smallest value.
    pub least: f64,
    /// The middle value, or the mean of the two in the middle.
    pub median: f64,
    /// The largest value.
    pub greatest: f64,
}

impl Spread {
    /// Summarises the values, of which there must be at least one.
    pub(crate) fn of(values: impl Iterator<Item = f64>) -> Self {
        let mut values: Vec<f64> = values.collect();
        values.sort_by(f64::total_cmp);
        let last = values.len() - 1;
        Self {
            least: values[0],
            median: values[last / 2].midpoint(values[values.len() / 2]),
            greatest: values[last],
        }
    }
}
