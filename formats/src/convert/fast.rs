//! Parsers for the usual spellings, eight bytes at a time. Each takes the buffer and a span of it, so that it can
//! load past the span's end. `None` means only that the full grammar must decide.

use super::temporal::{MICROS_PER_DAY, MICROS_PER_SECOND, days_from_civil};

const ZEROS: u64 = u64::from_ne_bytes([b'0'; 8]);
const POWERS: [i64; 19] = {
    let mut powers = [1; 19];
    let mut index = 1;
    while index < 19 {
        powers[index] = powers[index - 1] * 10;
        index += 1;
    }
    powers
};

#[inline(always)]
pub(super) fn word(data: &[u8], at: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*data.get(at..)?.first_chunk()?))
}

#[inline(always)]
fn are_digits(lanes: u64) -> bool {
    (lanes | lanes.wrapping_add(0x7676_7676_7676_7676)) & 0x8080_8080_8080_8080 == 0
}

/// The number that the first `count` bytes of a word spell, for a count of 1 to 8.
#[inline(always)]
fn digits_of(word: u64, count: usize) -> Option<i64> {
    // The shift drops the bytes after the number and supplies leading zeros.
    let lanes = (word ^ ZEROS) << (64 - 8 * count);
    let pairs = (lanes.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let quads = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
    are_digits(lanes).then_some((quads.wrapping_mul(10_000 << 32 | 1) >> 32) as i64)
}

#[inline(always)]
fn unsigned(data: &[u8], start: usize, end: usize) -> Option<i64> {
    match end.wrapping_sub(start) {
        count @ 1..=8 => digits_of(word(data, start)?, count),
        count @ 9..=16 => Some(
            digits_of(word(data, start)?, count - 8)? * POWERS[8]
                + digits_of(word(data, end - 8)?, 8)?,
        ),
        count @ 17..=19 => {
            let low = digits_of(word(data, end - 16)?, 8)? * POWERS[8]
                + digits_of(word(data, end - 8)?, 8)?;
            digits_of(word(data, start)?, count - 16)?
                .checked_mul(POWERS[16])?
                .checked_add(low)
        }
        _ => None,
    }
}

/// Splits off a minus sign: the factor, and where the digits start.
#[inline(always)]
fn sign(data: &[u8], start: usize) -> Option<(i64, usize)> {
    let is_negative = *data.get(start)? == b'-';
    Some((
        1 - 2 * i64::from(is_negative),
        start + usize::from(is_negative),
    ))
}

#[inline(always)]
pub(super) fn integer(data: &[u8], start: usize, end: usize) -> Option<i64> {
    let (factor, start) = sign(data, start)?;
    Some(unsigned(data, start, end)? * factor)
}

/// The unscaled value of a decimal of at most 18 digits that needs no rounding.
#[inline(always)]
pub(super) fn decimal(
    data: &[u8],
    start: usize,
    end: usize,
    precision: usize,
    scale: usize,
) -> Option<i64> {
    let (factor, start) = sign(data, start)?;
    let length = end.wrapping_sub(start);
    let (digits, places) = if (1..=8).contains(&length) {
        let text = word(data, start)?;
        let dots = text ^ u64::from_ne_bytes([b'.'; 8]);
        let point = ((dots.wrapping_sub(0x0101_0101_0101_0101) & !dots & 0x8080_8080_8080_8080)
            .trailing_zeros()
            / 8) as usize;
        if point >= length {
            (digits_of(text, length)?, 0)
        } else if length > 1 {
            let before = (1 << (8 * point)) - 1;
            (
                digits_of(text & before | (text >> 8) & !before, length - 1)?,
                length - 1 - point,
            )
        } else {
            return None;
        }
    } else {
        match data.get(start..end)?.iter().rposition(|byte| *byte == b'.') {
            None => (unsigned(data, start, end)?, 0),
            Some(point) => {
                let places = length - 1 - point;
                let whole =
                    unsigned(data, start, start + point)?.checked_mul(*POWERS.get(places)?)?;
                (
                    whole.checked_add(unsigned(data, end - places, end)?)?,
                    places,
                )
            }
        }
    };
    let magnitude = digits.checked_mul(*POWERS.get(scale.wrapping_sub(places))?)?;
    (magnitude < POWERS[precision]).then_some(magnitude * factor)
}

/// Checks eight bytes against a pattern in which `0` is any digit, and gives each digit paired with the next.
#[inline(always)]
fn digit_pairs(text: u64, pattern: &[u8; 8]) -> Option<[u8; 8]> {
    let fixed = u64::from_le_bytes(pattern.map(|byte| if byte == b'0' { 0 } else { 0xff }));
    let lanes = text ^ u64::from_le_bytes(*pattern);
    (are_digits(lanes) && lanes & fixed == 0)
        .then(|| (lanes.wrapping_mul(10) + (lanes >> 8)).to_le_bytes())
}

/// `YYYY-MM-DD` at `start`.
#[inline(always)]
fn leading_date(data: &[u8], start: usize) -> Option<i32> {
    let head = digit_pairs(word(data, start)?, b"0000-00-")?;
    let tail = digit_pairs(word(data, start + 2)?, b"00-00-00")?;
    days_from_civil(
        u32::from(head[0]) * 100 + u32::from(head[2]),
        head[5].into(),
        tail[6].into(),
    )
}

#[inline(always)]
pub(super) fn date(data: &[u8], start: usize, end: usize) -> Option<i32> {
    if end - start == 10 {
        leading_date(data, start)
    } else {
        None
    }
}

/// `YYYY-MM-DD HH:MM:SS`, with up to `digits` places after the second.
#[inline(always)]
pub(super) fn date_time(data: &[u8], start: usize, end: usize, digits: usize) -> Option<i64> {
    let fraction = match (end - start).checked_sub(19)? {
        0 => 0,
        tail if tail <= digits + 1 && data[start + 19] == b'.' => {
            unsigned(data, start + 20, end)? * POWERS[7 - tail]
        }
        _ => return None,
    };
    let [hour, _, _, minute, _, _, second, _] =
        digit_pairs(word(data, start + 11)?, b"00:00:00")?.map(i64::from);
    if !matches!(data[start + 10], b' ' | b'T') || hour > 23 || minute > 59 || second > 59 {
        return None;
    }
    let seconds = hour * 3600 + minute * 60 + second;
    Some(
        i64::from(leading_date(data, start)?) * MICROS_PER_DAY
            + seconds * MICROS_PER_SECOND
            + fraction,
    )
}

#[cfg(test)]
mod tests {
    use super::super::number;
    use super::super::temporal::{Moment, Zone};
    use super::*;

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
        let mut accepted = [0; 4];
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
            let (precision, scale) = (random.usize(6..=18), random.usize(0..=6));
            if let Some(value) = integer(&data, 1, end) {
                assert_eq!(
                    number::integer(&text, (i128::MIN, i128::MAX)),
                    Some((value.into(), None))
                );
                accepted[0] += 1;
            }
            if let Some(value) = decimal(&data, 1, end, precision, scale) {
                assert_eq!(
                    number::decimal(&text, precision as u8, scale as u8),
                    Some((value.into(), None))
                );
                accepted[1] += 1;
            }
            if let Some(value) = date(&data, 1, end) {
                assert_eq!(
                    Moment::parse(&text).unwrap().date(Zone::UTC),
                    Some((value, None))
                );
                accepted[2] += 1;
            }
            if let Some(value) = date_time(&data, 1, end, scale) {
                assert_eq!(
                    Moment::parse(&text)
                        .unwrap()
                        .date_time(Zone::UTC, scale as u8),
                    Some((value, None))
                );
                accepted[3] += 1;
            }
        }
        assert!(accepted.iter().all(|count| *count > 1000), "{accepted:?}");
    }
}
