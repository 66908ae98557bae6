//! Reads and prints times by a pattern that has only numbers and fixed text.

use chrono::format::{Fixed, Item, Numeric, Pad};
use chrono::{Datelike, NaiveDateTime, Timelike};

use super::temporal::{MICROS_PER_DAY, MICROS_PER_SECOND, days_from_civil};

/// The parts of a time, in the order in which [`NumericPattern`] keeps their values.
const PARTS: [Numeric; 6] = [
    Numeric::Year,
    Numeric::Month,
    Numeric::Day,
    Numeric::Hour,
    Numeric::Minute,
    Numeric::Second,
];
const YEAR: usize = 0;

pub(super) struct NumericPattern {
    /// The text before the first number.
    prefix: String,
    steps: Vec<Step>,
    /// Whether a point and the fraction of a second come last.
    has_fraction: bool,
}

/// A number, and the text after it.
struct Step {
    /// An index into [`PARTS`].
    part: usize,
    is_padded: bool,
    suffix: String,
}

impl NumericPattern {
    /// Returns `None` unless the items have a whole date, and no part twice.
    pub(super) fn new(items: &[Item]) -> Option<Self> {
        let without_fraction = items.strip_suffix(&[Item::Fixed(Fixed::Nanosecond)]);
        let mut pattern = Self {
            prefix: String::new(),
            steps: Vec::new(),
            has_fraction: without_fraction.is_some(),
        };
        let mut counts = [0; PARTS.len()];
        for item in without_fraction.unwrap_or(items) {
            match item {
                Item::OwnedLiteral(text) | Item::OwnedSpace(text) => match pattern.steps.last_mut()
                {
                    Some(step) => step.suffix.push_str(text),
                    None => pattern.prefix.push_str(text),
                },
                Item::Numeric(numeric, pad) => {
                    let part = PARTS.iter().position(|part| part == numeric)?;
                    counts[part] += 1;
                    pattern.steps.push(Step {
                        part,
                        is_padded: *pad == Pad::Zero,
                        suffix: String::new(),
                    });
                }
                _ => return None,
            }
        }
        let has_all_it_needs = counts[..3] == [1; 3] && (counts[5] == 1 || !pattern.has_fraction);
        (has_all_it_needs && counts.iter().all(|count| *count <= 1)).then_some(pattern)
    }

    /// Returns the microseconds since 1970. `None` means only that the full parser must decide.
    #[inline]
    pub(super) fn parse(&self, text: &[u8]) -> Option<i64> {
        let mut values = [0; PARTS.len()];
        let mut rest = after(text, &self.prefix)?;
        for step in &self.steps {
            let digits = match (step.part, rest) {
                (YEAR, _) => 4,
                (_, [_, b'0'..=b'9', ..]) => 2,
                _ => 1,
            };
            values[step.part] = number(rest.get(..digits)?)?;
            rest = after(&rest[digits..], &step.suffix)?;
        }
        let fraction = match rest {
            [] => 0,
            [b'.', places @ ..] if self.has_fraction && (1..=6).contains(&places.len()) => {
                number(places)? * 10u32.pow(6 - places.len() as u32)
            }
            _ => return None,
        };
        let [year, month, day, hour, minute, second] = values;
        if hour > 23 || minute > 59 || second > 59 {
            return None;
        }
        let days = i64::from(days_from_civil(year, month, day)?);
        let seconds = i64::from(hour * 3600 + minute * 60 + second);
        Some(days * MICROS_PER_DAY + seconds * MICROS_PER_SECOND + i64::from(fraction))
    }

    /// Appends a time whose year is 0 to 9999.
    pub(super) fn print(&self, time: NaiveDateTime, out: &mut String) {
        let year = time.year() as u32;
        let values = [
            year,
            time.month(),
            time.day(),
            time.hour(),
            time.minute(),
            time.second(),
        ];
        out.push_str(&self.prefix);
        for step in &self.steps {
            let value = values[step.part];
            match step.part {
                YEAR => push_digits::<4>(value, out),
                _ if step.is_padded || value > 9 => push_digits::<2>(value, out),
                _ => push_digits::<1>(value, out),
            }
            out.push_str(&step.suffix);
        }
        if self.has_fraction {
            out.push('.');
            push_digits::<6>(time.nanosecond() / 1000, out);
        }
    }
}

/// Returns what follows `expected` at the start of a text. It is too short to be worth a call.
#[inline(always)]
fn after<'a>(mut text: &'a [u8], expected: &str) -> Option<&'a [u8]> {
    for byte in expected.as_bytes() {
        text = text.strip_prefix(&[*byte])?;
    }
    Some(text)
}

#[inline(always)]
fn number(digits: &[u8]) -> Option<u32> {
    let mut value = 0;
    for digit in digits {
        value = value * 10 + char::from(*digit).to_digit(10)?;
    }
    Some(value)
}

fn push_digits<const COUNT: u32>(value: u32, out: &mut String) {
    for place in (0..COUNT).rev() {
        out.push(char::from(b'0' + (value / 10u32.pow(place) % 10) as u8));
    }
}
