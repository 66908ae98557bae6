//! Parsers for the usual spellings, which work on eight bytes at a time.
//!
//! Each takes the whole buffer and a span of it, so that it can load past the span's end. `None`
//! means only that the full grammar must decide. A "word" is eight bytes in a `u64`, with the first
//! byte lowest, and a "lane" is one byte of a word.

use super::temporal::{MICROS_PER_DAY, MICROS_PER_SECOND, days_from_civil};

const ZEROS: u64 = u64::from_ne_bytes([b'0'; 8]);
const POINTS: u64 = u64::from_ne_bytes([b'.'; 8]);
const LOW_BITS: u64 = 0x0101_0101_0101_0101;
const HIGH_BITS: u64 = 0x8080_8080_8080_8080;
/// The powers of ten that fit in an `i64`.
const POWERS: [i64; 19] = {
    let mut powers = [1; 19];
    let mut index = 1;
    while index < 19 {
        powers[index] = powers[index - 1] * 10;
        index += 1;
    }
    powers
};

/// Loads eight bytes, if the buffer has that many from `at` on.
#[inline(always)]
fn word(data: &[u8], at: usize) -> Option<u64> {
    let bytes = data.get(at..)?.first_chunk()?;
    Some(u64::from_le_bytes(*bytes))
}

/// Returns whether every lane is 0 to 9. Adding 0x76 sets the high bit of a lane that is above 9.
#[inline(always)]
fn are_digits(lanes: u64) -> bool {
    (lanes | lanes.wrapping_add(0x7676_7676_7676_7676)) & HIGH_BITS == 0
}

/// Returns the number that the first `count` bytes of a word spell, for a count of 1 to 8.
#[inline(always)]
fn digits_of(word: u64, count: usize) -> Option<i64> {
    // The shift drops the bytes after the number and supplies leading zeros.
    let lanes = (word ^ ZEROS) << (64 - 8 * count);
    // Each multiplication joins neighbours: into numbers of two digits, then four, then eight.
    let pairs = (lanes.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let quads = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
    let number = (quads.wrapping_mul(10_000 << 32 | 1) >> 32) as i64;
    if are_digits(lanes) {
        Some(number)
    } else {
        None
    }
}

/// Parses 1 to 19 digits.
#[inline(always)]
fn unsigned(data: &[u8], start: usize, end: usize) -> Option<i64> {
    let count = end.wrapping_sub(start);
    match count {
        1..=8 => digits_of(word(data, start)?, count),
        9..=16 => {
            let high = digits_of(word(data, start)?, count - 8)?;
            let low = digits_of(word(data, end - 8)?, 8)?;
            Some(high * POWERS[8] + low)
        }
        17..=19 => {
            let middle = digits_of(word(data, end - 16)?, 8)?;
            let low = digits_of(word(data, end - 8)?, 8)?;
            let high = digits_of(word(data, start)?, count - 16)?;
            high.checked_mul(POWERS[16])?
                .checked_add(middle * POWERS[8] + low)
        }
        _ => None,
    }
}

/// The sign in front of a number.
struct Sign {
    /// This is -1 after a minus sign, and 1 otherwise.
    factor: i64,
    digits_start: usize,
}

/// Reads the sign with arithmetic, because a branch on it would often be mispredicted.
#[inline(always)]
fn sign(data: &[u8], start: usize) -> Option<Sign> {
    let is_negative = *data.get(start)? == b'-';
    Some(Sign {
        factor: 1 - 2 * i64::from(is_negative),
        digits_start: start + usize::from(is_negative),
    })
}

/// Parses digits that may follow a minus sign.
#[inline(always)]
pub(super) fn integer(data: &[u8], start: usize, end: usize) -> Option<i64> {
    let sign = sign(data, start)?;
    Some(unsigned(data, sign.digits_start, end)? * sign.factor)
}

/// A decimal without its sign, as it was written.
struct DecimalDigits {
    /// The number that the digits spell when the point is left out.
    value: i64,
    /// How many of the digits follow the point.
    places: usize,
}

/// Parses a decimal of at most 18 digits that needs no rounding, into its unscaled value.
#[inline(always)]
pub(super) fn decimal(
    data: &[u8],
    start: usize,
    end: usize,
    precision: usize,
    scale: usize,
) -> Option<i64> {
    let sign = sign(data, start)?;
    let start = sign.digits_start;
    let length = end.wrapping_sub(start);
    let digits = if (1..=8).contains(&length) {
        short_decimal(word(data, start)?, length)?
    } else {
        long_decimal(data, start, end)?
    };
    // With more places than the scale, the index wraps and there is no such power.
    let power = *POWERS.get(scale.wrapping_sub(digits.places))?;
    let magnitude = digits.value.checked_mul(power)?;
    if magnitude < POWERS[precision] {
        Some(magnitude * sign.factor)
    } else {
        None
    }
}

/// Parses a decimal that fills the first `length` bytes of a word.
#[inline(always)]
fn short_decimal(text: u64, length: usize) -> Option<DecimalDigits> {
    // The lanes that hold a point become zero, and the first zero lane gets its high bit set.
    let lanes = text ^ POINTS;
    let zero_lanes = lanes.wrapping_sub(LOW_BITS) & !lanes & HIGH_BITS;
    let point = (zero_lanes.trailing_zeros() / 8) as usize;
    if point >= length {
        Some(DecimalDigits {
            value: digits_of(text, length)?,
            places: 0,
        })
    } else if length > 1 {
        let before_point = (1 << (8 * point)) - 1;
        let without_point = (text & before_point) | ((text >> 8) & !before_point);
        Some(DecimalDigits {
            value: digits_of(without_point, length - 1)?,
            places: length - 1 - point,
        })
    } else {
        None
    }
}

/// Parses a decimal that does not fit in a word.
#[inline(always)]
fn long_decimal(data: &[u8], start: usize, end: usize) -> Option<DecimalDigits> {
    let text = data.get(start..end)?;
    let Some(point) = text.iter().rposition(|byte| *byte == b'.') else {
        return Some(DecimalDigits {
            value: unsigned(data, start, end)?,
            places: 0,
        });
    };
    let places = text.len() - 1 - point;
    let whole = unsigned(data, start, start + point)?.checked_mul(*POWERS.get(places)?)?;
    let fraction = unsigned(data, end - places, end)?;
    Some(DecimalDigits {
        value: whole.checked_add(fraction)?,
        places,
    })
}

/// Checks a word against a pattern in which `0` stands for any digit. Each byte of the result is
/// the two-digit number that starts at that position.
#[inline(always)]
fn digit_pairs(text: u64, pattern: &[u8; 8]) -> Option<[u8; 8]> {
    let separators = u64::from_le_bytes(pattern.map(|byte| if byte == b'0' { 0 } else { 0xff }));
    let lanes = text ^ u64::from_le_bytes(*pattern);
    if are_digits(lanes) && lanes & separators == 0 {
        Some((lanes.wrapping_mul(10) + (lanes >> 8)).to_le_bytes())
    } else {
        None
    }
}

/// Parses the `YYYY-MM-DD` at `start` into days since 1970.
#[inline(always)]
fn leading_date(data: &[u8], start: usize) -> Option<i32> {
    let head = digit_pairs(word(data, start)?, b"0000-00-")?;
    let tail = digit_pairs(word(data, start + 2)?, b"00-00-00")?;
    let year = u32::from(head[0]) * 100 + u32::from(head[2]);
    let month = u32::from(head[5]);
    let day = u32::from(tail[6]);
    days_from_civil(year, month, day)
}

/// Parses `YYYY-MM-DD` into days since 1970.
#[inline(always)]
pub(super) fn date(data: &[u8], start: usize, end: usize) -> Option<i32> {
    if end - start == 10 {
        leading_date(data, start)
    } else {
        None
    }
}

/// Parses `YYYY-MM-DD HH:MM:SS`, with up to `digits` places after the second, into microseconds
/// since 1970.
#[inline(always)]
pub(super) fn date_time(data: &[u8], start: usize, end: usize, digits: usize) -> Option<i64> {
    // The tail is the point and the digits after it.
    let tail = (end - start).checked_sub(19)?;
    let fraction = if tail == 0 {
        0
    } else if tail <= digits + 1 && data[start + 19] == b'.' {
        unsigned(data, start + 20, end)? * POWERS[7 - tail]
    } else {
        return None;
    };
    let time = digit_pairs(word(data, start + 11)?, b"00:00:00")?;
    let hour = i64::from(time[0]);
    let minute = i64::from(time[3]);
    let second = i64::from(time[6]);
    if !matches!(data[start + 10], b' ' | b'T') || hour > 23 || minute > 59 || second > 59 {
        return None;
    }
    let seconds = hour * 3600 + minute * 60 + second;
    let days = i64::from(leading_date(data, start)?);
    Some(days * MICROS_PER_DAY + seconds * MICROS_PER_SECOND + fraction)
}

/// Parses a double that is plainly unchanged: it is too small to have lost whole digits, and it is
/// not a zero whose text is long enough to have underflowed.
#[inline(always)]
pub(super) fn double(data: &[u8], start: usize, end: usize) -> Option<f64> {
    let value: f64 = fast_float2::parse(&data[start..end]).ok()?;
    if value.abs() < 9e15 && (value != 0.0 || end - start < 5) {
        Some(value)
    } else {
        None
    }
}

/// Parses a float whose text is too short to have lost digits.
#[inline(always)]
pub(super) fn float(data: &[u8], start: usize, end: usize) -> Option<f32> {
    let value: f32 = fast_float2::parse(&data[start..end]).ok()?;
    if end - start <= 7 && value.is_normal() {
        Some(value)
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::convert::temporal::Moment;
    use crate::convert::{Zone, number};

    /// How many texts each fast parser accepted.
    #[derive(Debug, Default)]
    struct Accepted {
        integers: usize,
        decimals: usize,
        dates: usize,
        date_times: usize,
    }

    /// Whatever a fast parser accepts, the full grammar reads as the same unchanged value.
    #[test]
    fn fast_parsers_agree_with_the_full_grammar() {
        let mut random = fastrand::Rng::with_seed(7);
        let samples = [
            "12345678901234567890",
            "-1234567.891",
            "0.25",
            "-7.",
            "2024-02-29",
            "2023-12-31 23:59:59.123456",
        ];
        let mut accepted = Accepted::default();
        for _ in 0..200_000 {
            let mut text = random.choice(samples).unwrap().as_bytes().to_vec();
            for _ in 0..random.usize(0..3) {
                let at = random.usize(..text.len());
                text[at] = *random.choice(b"0123456789999.-: /+e\xff").unwrap();
            }
            if random.bool() {
                text.truncate(random.usize(..=text.len()));
            }
            let data = [b"9", &text[..], b"1.345678"].concat();
            let end = 1 + text.len();
            let precision = random.usize(6..=18);
            let scale = random.usize(0..=6);
            if let Some(value) = integer(&data, 1, end) {
                assert_eq!(
                    number::integer(&text, i128::MIN..=i128::MAX),
                    Some((value.into(), None))
                );
                accepted.integers += 1;
            }
            if let Some(value) = decimal(&data, 1, end, precision, scale) {
                assert_eq!(
                    number::decimal(&text, precision as u8, scale as u8),
                    Some((value.into(), None))
                );
                accepted.decimals += 1;
            }
            if let Some(value) = date(&data, 1, end) {
                assert_eq!(
                    Moment::parse(&text).unwrap().date(Zone::UTC),
                    Some((value, None))
                );
                accepted.dates += 1;
            }
            if let Some(value) = date_time(&data, 1, end, scale) {
                assert_eq!(
                    Moment::parse(&text)
                        .unwrap()
                        .date_time(Zone::UTC, scale as u8),
                    Some((value, None))
                );
                accepted.date_times += 1;
            }
        }
        assert!(accepted.integers > 1000, "{accepted:?}");
        assert!(accepted.decimals > 1000, "{accepted:?}");
        assert!(accepted.dates > 1000, "{accepted:?}");
        assert!(accepted.date_times > 1000, "{accepted:?}");
    }
}
