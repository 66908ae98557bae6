//! The full grammar of numbers and booleans. Outer spaces are already gone.

use std::ops::RangeInclusive;

use super::{Change, Parsed, parsed};

/// The parts of `[sign] digits [. digits] [e [sign] digits]`.
struct Numeral<'a> {
    is_negative: bool,
    whole: &'a [u8],
    fraction: &'a [u8],
    exponent: Option<i32>,
}

/// A numeral's magnitude times a power of ten, cut to a whole number.
struct Scaled {
    magnitude: i128,
    /// The first of the digits that were cut.
    next_digit: u8,
    /// Whether any digit that was cut is not zero.
    is_inexact: bool,
}

/// Removes the leading digits from `rest`, and returns them.
pub(super) fn take_digits<'a>(rest: &mut &'a [u8]) -> &'a [u8] {
    let count = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let (digits, after) = rest.split_at(count);
    *rest = after;
    digits
}

impl<'a> Numeral<'a> {
    fn parse(text: &'a [u8]) -> Option<Self> {
        let is_negative = text.first() == Some(&b'-');
        let mut rest = text;
        if is_negative || text.first() == Some(&b'+') {
            rest = &text[1..];
        }
        let whole = take_digits(&mut rest);
        let mut fraction: &[u8] = &[];
        if let Some(after_point) = rest.strip_prefix(b".") {
            rest = after_point;
            fraction = take_digits(&mut rest);
        }
        if whole.is_empty() && fraction.is_empty() {
            return None;
        }
        let exponent = match rest {
            [] => None,
            [b'e' | b'E', power @ ..] => Some(str::from_utf8(power).ok()?.parse().ok()?),
            _ => return None,
        };
        Some(Self {
            is_negative,
            whole,
            fraction,
            exponent,
        })
    }

    /// Returns the value of each digit, from before and after the point.
    fn digits(&self) -> impl Iterator<Item = u8> {
        self.whole
            .iter()
            .chain(self.fraction)
            .map(|byte| byte - b'0')
    }

    /// Multiplies the magnitude by ten to the power of `scale`. Returns `None` on overflow.
    fn scaled(&self, scale: u8) -> Option<Scaled> {
        let exponent = self.exponent.unwrap_or(0);
        let kept_digits = self.whole.len() as i64 + i64::from(exponent) + i64::from(scale);
        let mut magnitude = 0i128;
        let mut next_digit = 0;
        let mut is_inexact = false;
        for (place, digit) in self.digits().enumerate() {
            let place = place as i64;
            if place < kept_digits {
                magnitude = magnitude.checked_mul(10)?.checked_add(digit.into())?;
            } else {
                if place == kept_digits {
                    next_digit = digit;
                }
                is_inexact |= digit != 0;
            }
        }
        let zeros = kept_digits - (self.whole.len() + self.fraction.len()) as i64;
        if zeros > 0 && magnitude != 0 {
            let factor = 10i128.checked_pow(zeros.try_into().ok()?)?;
            magnitude = magnitude.checked_mul(factor)?;
        }
        Some(Scaled {
            magnitude,
            next_digit,
            is_inexact,
        })
    }

    fn signed(&self, magnitude: i128) -> i128 {
        if self.is_negative {
            -magnitude
        } else {
            magnitude
        }
    }

    /// Returns whether `value`, the nearest double, counts as a change. For a fraction, the nearest
    /// double is what was meant. Overflow, underflow and lost digits of an integer are changes.
    fn is_changed_as_double(&self, value: f64) -> bool {
        if value.is_infinite() {
            return true;
        }
        if value == 0.0 && self.digits().any(|digit| digit != 0) {
            return true;
        }
        let is_integer = self.exponent.is_none() && self.fraction.is_empty();
        if is_integer && let Some(scaled) = self.scaled(0) {
            return scaled.magnitude != value.abs() as i128;
        }
        false
    }

    /// Returns whether `value` no longer prints as the text did, to the text's last digit. `exact`
    /// is the same text read as a double.
    fn is_changed_as_float(&self, value: f32, exact: f64) -> bool {
        let last_place = f64::from(self.exponent.unwrap_or(0)) - self.fraction.len() as f64;
        let tolerance = (0.5 * 10f64.powf(last_place)).max(exact.abs() * f64::EPSILON);
        let error = (f64::from(value) - exact).abs();
        error > tolerance && value.to_string().parse() != Ok(exact)
    }
}

/// Parses an integer within `range`. A fraction is cut, and an exponent is refused.
pub fn integer(text: &[u8], range: RangeInclusive<i128>) -> Parsed<i128> {
    let numeral = Numeral::parse(text)?;
    if numeral.exponent.is_some() {
        return None;
    }
    let scaled = numeral.scaled(0)?;
    let value = numeral.signed(scaled.magnitude);
    if !range.contains(&value) {
        return None;
    }
    parsed(value, Change::Cut, scaled.is_inexact)
}

/// Parses a decimal into its unscaled value. Extra places round half away from zero.
pub fn decimal(text: &[u8], precision: u8, scale: u8) -> Parsed<i128> {
    let numeral = Numeral::parse(text)?;
    let scaled = numeral.scaled(scale)?;
    let carry = i128::from(scaled.next_digit >= 5);
    let magnitude = scaled.magnitude.checked_add(carry)?;
    if magnitude >= 10i128.pow(precision.into()) {
        return None;
    }
    parsed(
        numeral.signed(magnitude),
        Change::Rounded,
        scaled.is_inexact,
    )
}

/// Parses a 64-bit float, including the words for infinity and NaN.
pub fn double(text: &[u8]) -> Parsed<f64> {
    let value: f64 = fast_float2::parse(text).ok()?;
    let Some(numeral) = Numeral::parse(text) else {
        return Some((value, None));
    };
    parsed(value, Change::Rounded, numeral.is_changed_as_double(value))
}

/// Parses a 32-bit float, including the words for infinity and NaN.
pub fn float(text: &[u8]) -> Parsed<f32> {
    let value: f32 = fast_float2::parse(text).ok()?;
    let (exact, change) = double(text)?;
    if let Some(numeral) = Numeral::parse(text)
        && numeral.is_changed_as_float(value, exact)
    {
        return Some((value, Some(Change::Rounded)));
    }
    Some((value, change))
}

/// Parses `1` or `0`, or `true`, `false`, `yes` or `no` or its first letter, in any case.
pub fn boolean(text: &[u8]) -> Parsed<bool> {
    let is_any = |words: [&str; 5]| {
        words
            .iter()
            .any(|word| text.eq_ignore_ascii_case(word.as_bytes()))
    };
    if is_any(["1", "true", "t", "yes", "y"]) {
        Some((true, None))
    } else if is_any(["0", "false", "f", "no", "n"]) {
        Some((false, None))
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_cut_fractions_and_refuse_exponents() {
        let int = |text: &str| integer(text.as_bytes(), -128..=127);
        assert_eq!(int("+7"), Some((7, None)));
        assert_eq!(int("1.0"), Some((1, None)));
        assert_eq!(int("-1.7"), Some((-1, Some(Change::Cut))));
        assert_eq!(int("-128"), Some((-128, None)));
        for bad in [
            "128",
            "1e1",
            "",
            "-",
            ".",
            "1,5",
            "1 2",
            "NULL",
            &"9".repeat(60),
        ] {
            assert_eq!(int(bad), None, "{bad}");
        }
    }

    #[test]
    fn decimals_round_half_up_within_their_precision() {
        let parse = |text: &str| decimal(text.as_bytes(), 5, 2);
        assert_eq!(parse("2.5e2"), Some((25000, None)));
        assert_eq!(parse(".5"), Some((50, None)));
        assert_eq!(parse("5."), Some((500, None)));
        assert_eq!(parse("-1.005"), Some((-101, Some(Change::Rounded))));
        assert_eq!(parse("1.0049"), Some((100, Some(Change::Rounded))));
        assert_eq!(parse("5e-4"), Some((0, Some(Change::Rounded))));
        assert_eq!(parse("0e2000000000"), Some((0, None)));
        for bad in ["999.995", "1000", "1e2000000000", "1e"] {
            assert_eq!(parse(bad), None, "{bad}");
        }
    }

    #[test]
    fn floats_report_lost_digits() {
        assert_eq!(float(b"0.1"), Some((0.1, None)));
        assert_eq!(
            float(b"16777217"),
            Some((16777216.0, Some(Change::Rounded)))
        );
        assert_eq!(float(b"1e39"), Some((f32::INFINITY, Some(Change::Rounded))));
        assert_eq!(double(b"0.1"), Some((0.1, None)));
        assert_eq!(double(b"-inf"), Some((f64::NEG_INFINITY, None)));
        assert_eq!(
            double(b"9007199254740993"),
            Some((9007199254740992.0, Some(Change::Rounded)))
        );
    }
}
