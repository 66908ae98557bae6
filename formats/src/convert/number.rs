//! The full grammar of numbers and booleans. Outer spaces are already gone.

use super::{Change, Parsed};

/// `[sign] digits [. digits] [e [sign] digits]`, taken apart.
struct Numeral<'a> {
    negative: bool,
    whole: &'a [u8],
    fraction: &'a [u8],
    exponent: Option<i32>,
}

impl<'a> Numeral<'a> {
    fn parse(text: &'a [u8]) -> Option<Self> {
        let digits = |text: &'a [u8]| {
            text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count())
        };
        let negative = text.first() == Some(&b'-');
        let unsigned = if negative || text.first() == Some(&b'+') {
            &text[1..]
        } else {
            text
        };
        let (whole, rest) = digits(unsigned);
        let (fraction, rest) = rest.strip_prefix(b".").map_or((&[][..], rest), digits);
        let exponent = match rest {
            [] => None,
            [b'e' | b'E', power @ ..] => Some(str::from_utf8(power).ok()?.parse().ok()?),
            _ => return None,
        };
        (whole.len() + fraction.len() > 0).then_some(Self {
            negative,
            whole,
            fraction,
            exponent,
        })
    }

    /// The magnitude times 10^scale without its fraction, the first digit of that fraction, and whether any
    /// digit of the fraction is not zero.
    fn scaled(&self, scale: u8) -> Option<(i128, u8, bool)> {
        let kept =
            self.whole.len() as i64 + i64::from(self.exponent.unwrap_or(0)) + i64::from(scale);
        let (mut magnitude, mut next, mut inexact) = (0i128, 0, false);
        for (place, digit) in (0..).zip(
            self.whole
                .iter()
                .chain(self.fraction)
                .map(|byte| byte - b'0'),
        ) {
            if place < kept {
                magnitude = magnitude.checked_mul(10)?.checked_add(digit.into())?;
            } else {
                next = if place == kept { digit } else { next };
                inexact |= digit != 0;
            }
        }
        let zeros = kept - (self.whole.len() + self.fraction.len()) as i64;
        if zeros > 0 && magnitude != 0 {
            magnitude = magnitude.checked_mul(10i128.checked_pow(zeros.try_into().ok()?)?)?;
        }
        Some((magnitude, next, inexact))
    }

    fn signed(&self, magnitude: i128) -> i128 {
        if self.negative { -magnitude } else { magnitude }
    }
}

/// A fraction is cut. An exponent is not an integer's spelling.
pub fn integer(text: &[u8], (least, greatest): (i128, i128)) -> Parsed<i128> {
    let numeral = Numeral::parse(text).filter(|numeral| numeral.exponent.is_none())?;
    let (magnitude, _, inexact) = numeral.scaled(0)?;
    let value = numeral.signed(magnitude);
    (least..=greatest)
        .contains(&value)
        .then_some((value, inexact.then_some(Change::Cut)))
}

/// Gives the unscaled value. Extra places round half away from zero.
pub fn decimal(text: &[u8], precision: u8, scale: u8) -> Parsed<i128> {
    let numeral = Numeral::parse(text)?;
    let (magnitude, next, inexact) = numeral.scaled(scale)?;
    let magnitude = magnitude.checked_add((next >= 5).into())?;
    (magnitude < 10i128.pow(precision.into())).then(|| {
        (
            numeral.signed(magnitude),
            inexact.then_some(Change::Rounded),
        )
    })
}

pub fn double(text: &[u8]) -> Parsed<f64> {
    let value: f64 = fast_float2::parse(text).ok()?;
    // The nearest double is what a fraction means. Whole digits that are lost, overflow and underflow are changes.
    let is_changed = Numeral::parse(text).is_some_and(|numeral| {
        let is_zero = numeral
            .whole
            .iter()
            .chain(numeral.fraction)
            .all(|digit| *digit == b'0');
        let is_integer = numeral.exponent.is_none() && numeral.fraction.is_empty();
        let loses_digits = || {
            numeral
                .scaled(0)
                .is_some_and(|(magnitude, ..)| magnitude != value.abs() as i128)
        };
        value.is_infinite() || (value == 0.0 && !is_zero) || (is_integer && loses_digits())
    });
    Some((value, is_changed.then_some(Change::Rounded)))
}

pub fn float(text: &[u8]) -> Parsed<f32> {
    let (value, (exact, change)) = (fast_float2::parse::<f32, _>(text).ok()?, double(text)?);
    // The value is changed if it no longer prints as the text did, to the text's last digit.
    let is_changed = Numeral::parse(text).is_some_and(|numeral| {
        let last_place = f64::from(numeral.exponent.unwrap_or(0)) - numeral.fraction.len() as f64;
        let differs = (f64::from(value) - exact).abs()
            > (0.5 * 10f64.powf(last_place)).max(exact.abs() * f64::EPSILON);
        differs && value.to_string().parse() != Ok(exact)
    });
    Some((value, change.or(is_changed.then_some(Change::Rounded))))
}

pub fn boolean(text: &[u8]) -> Parsed<bool> {
    let is = |word: &str| text.eq_ignore_ascii_case(word.as_bytes());
    match () {
        () if is("1") || is("true") => Some((true, None)),
        () if is("0") || is("false") => Some((false, None)),
        () => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_cut_fractions_and_refuse_exponents() {
        let int = |text: &str| integer(text.as_bytes(), (-128, 127));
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
