//! Parsers for common spellings that do not fit the lanes: long numbers, and times in a zone.
//!
//! They take one value at a time. `None` means only that the full grammar must decide.

use tideload_base::ColumnType;

use super::Zone;
use super::cells::Cell;
use super::lanes::{self, DATE_TIME_OFFSETS, REFUSED, Window, window_at, word_at};
use super::temporal::{DAYS, MICROS_PER_DAY};

/// The powers of ten that fit in a `u64`.
const POWERS: [u64; 20] = {
    let mut powers = [1; 20];
    let mut index = 1;
    while index < 20 {
        powers[index] = powers[index - 1] * 10;
        index += 1;
    }
    powers
};

/// The text of one value.
#[derive(Clone, Copy)]
struct Text<'a> {
    bytes: &'a [u8],
    window: &'a Window,
}

/// Tries again on each of the cells whose number is [`REFUSED`].
pub(super) fn parse_refused(
    kind: &ColumnType,
    zone: Zone,
    data: &[u8],
    cells: &[Cell],
    numbers: &mut [i64],
) {
    match *kind {
        ColumnType::BigInt | ColumnType::LargeInt => retry(data, cells, numbers, integer),
        ColumnType::Decimal(precision, scale) => retry(data, cells, numbers, |text| {
            decimal(text, precision.min(18).into(), scale.into())
        }),
        ColumnType::Double => retry(data, cells, numbers, |text| {
            Some(double(text)?.to_bits() as i64)
        }),
        ColumnType::Float => retry(data, cells, numbers, |text| {
            Some(float(text)?.to_bits().into())
        }),
        ColumnType::DateTime(digits @ ..=6) => retry(data, cells, numbers, |text| {
            let instant = date_time(text, text.bytes.strip_suffix(b"Z")?.len(), digits)?;
            within_calendar(zone.wall_clock(instant))
        }),
        ColumnType::TimestampTz => retry(data, cells, numbers, |text| instant(text, zone)),
        _ => {}
    }
}

#[inline(always)]
fn retry(data: &[u8], cells: &[Cell], numbers: &mut [i64], parse: impl Fn(Text) -> Option<i64>) {
    for (cell, number) in cells.iter().zip(numbers) {
        if *number == REFUSED && cell.is_verbatim() {
            let text = Text {
                bytes: &data[cell.span()],
                window: window_at(data, cell.start as usize),
            };
            *number = parse(text).unwrap_or(REFUSED);
        }
    }
}

/// Returns the number that some bytes of a window spell. There must be 1 to 19 digits.
#[inline(always)]
fn unsigned(window: &Window, start: usize, end: usize) -> Option<u64> {
    let digits = |start: usize, count: usize| {
        // The shift drops the bytes after the digits, and supplies leading zeros.
        let digits = (word_at(window, start) ^ u64::from_ne_bytes([b'0'; 8])) << (64 - 8 * count);
        lanes::are_digits(digits).then(|| lanes::value_of(digits))
    };
    match end - start {
        count @ 1..=8 => digits(start, count),
        count @ 9..=16 => Some(digits(start, count - 8)? * POWERS[8] + digits(end - 8, 8)?),
        count @ 17..=19 => {
            let low = digits(end - 16, 8)? * POWERS[8] + digits(end - 8, 8)?;
            Some(digits(start, count - 16)? * POWERS[16] + low)
        }
        _ => None,
    }
}

/// Up to 19 digits, which may have a minus sign before them and a point between them.
struct Numeral {
    is_negative: bool,
    /// The number that the digits spell when the point is left out.
    magnitude: u64,
    /// How many of the digits follow the point.
    places: usize,
}

impl Numeral {
    #[inline(always)]
    fn parse(text: Text) -> Option<Self> {
        let is_negative = text.window[0] == b'-';
        let start = usize::from(is_negative);
        let end = text.bytes.len();
        if end > start + 20 {
            return None;
        }
        let Some(point) = text.bytes.iter().position(|byte| *byte == b'.') else {
            return Some(Self {
                is_negative,
                magnitude: unsigned(text.window, start, end)?,
                places: 0,
            });
        };
        let places = end - point - 1;
        let whole = unsigned(text.window, start, point)?;
        let fraction = unsigned(text.window, point + 1, end)?;
        Some(Self {
            is_negative,
            magnitude: whole * POWERS[places] + fraction,
            places,
        })
    }

    #[inline(always)]
    fn with_sign(&self, magnitude: u64) -> Option<i64> {
        let magnitude = i64::try_from(magnitude).ok()?;
        Some(magnitude * (1 - 2 * i64::from(self.is_negative)))
    }
}

#[inline(always)]
fn integer(text: Text) -> Option<i64> {
    let numeral = Numeral::parse(text).filter(|numeral| numeral.places == 0)?;
    numeral.with_sign(numeral.magnitude)
}

/// Parses a decimal that needs no rounding, into its unscaled value.
#[inline(always)]
fn decimal(text: Text, precision: usize, scale: usize) -> Option<i64> {
    let numeral = Numeral::parse(text)?;
    let power = POWERS.get(scale.checked_sub(numeral.places)?)?;
    let unscaled = numeral.magnitude.checked_mul(*power)?;
    if unscaled >= POWERS[precision] {
        return None;
    }
    numeral.with_sign(unscaled)
}

/// Parses a double that is plainly unchanged: it is too small to have lost whole digits, and it is
/// not a zero, which may have underflowed.
#[inline(always)]
fn double(text: Text) -> Option<f64> {
    let value = match Numeral::parse(text) {
        Some(numeral) if numeral.magnitude > 0 => {
            let magnitude = quotient(numeral.magnitude, POWERS[numeral.places]);
            f64::from_bits(magnitude.to_bits() | u64::from(numeral.is_negative) << 63)
        }
        _ => fast_float2::parse(text.bytes).ok()?,
    };
    (value.abs() < 9e15 && value != 0.0).then_some(value)
}

/// Returns the double that is nearest to the quotient of two positive numbers.
#[inline(always)]
fn quotient(dividend: u64, divisor: u64) -> f64 {
    // The shift gives the quotient 63 or 64 bits, of which a double keeps 53.
    let shift = 63 + dividend.leading_zeros() - divisor.leading_zeros();
    let scaled = u128::from(dividend) << shift;
    let bits = (scaled / u128::from(divisor)) as u64;
    // A remainder shows in the lowest bit, so that it breaks what would look like a tie.
    let has_remainder = u128::from(bits) * u128::from(divisor) != scaled;
    let power_of_two = f64::from_bits(u64::from(1023 - shift) << 52);
    (bits | u64::from(has_remainder)) as f64 * power_of_two
}

/// Parses a float whose text is too short to have lost digits.
#[inline(always)]
fn float(text: Text) -> Option<f32> {
    let value: f32 = fast_float2::parse(text.bytes).ok()?;
    (text.bytes.len() <= 7 && value.is_normal()).then_some(value)
}

/// Parses the first `length` bytes as a date and a time, into microseconds since 1970.
#[inline(always)]
fn date_time(text: Text, length: usize, max_places: u8) -> Option<i64> {
    let words = DATE_TIME_OFFSETS.map(|offset| word_at(text.window, offset));
    let micros = lanes::date_time(words, length as u64, max_places.into());
    (micros != REFUSED).then_some(micros)
}

/// Parses a time that is marked as UTC, or else names no zone and is in `zone`.
#[inline(always)]
fn instant(text: Text, zone: Zone) -> Option<i64> {
    for utc in [&b"Z"[..], b"+00", b"+00:00"] {
        if let Some(time) = text.bytes.strip_suffix(utc) {
            return date_time(text, time.len(), 6);
        }
    }
    within_calendar(zone.instant(date_time(text, text.bytes.len(), 6)?))
}

fn within_calendar(micros: i64) -> Option<i64> {
    DAYS.contains(&micros.div_euclid(MICROS_PER_DAY))
        .then_some(micros)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_doubles_are_rounded_as_the_standard_library_rounds_them() {
        let mut random = fastrand::Rng::with_seed(5);
        for case in 0..100_000 {
            let spelled = if case % 4 == 0 {
                // This lies halfway between two doubles, or just beside that.
                let whole = random.u64(1 << 52..9_000_000_000_000_000 - 1);
                format!("{whole}.{}", ["5", "499", "501", "500"][random.usize(..4)])
            } else {
                let places = random.usize(1..=18);
                let whole = random.u64(..POWERS[(19 - places).min(15)]) >> random.u32(..20);
                format!("-{whole}.{:0places$}", random.u64(1..POWERS[places]))
            };
            let data = format!("{spelled:40}");
            let text = Text {
                bytes: spelled.as_bytes(),
                window: window_at(data.as_bytes(), 0),
            };
            assert!(Numeral::parse(text).is_some(), "{spelled}");
            assert_eq!(double(text), spelled.parse().ok(), "{spelled}");
        }
    }
}
