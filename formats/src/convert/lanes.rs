//! Parsers for the usual spellings, which take a group of values at once.
//!
//! A "word" is eight bytes of text in a `u64`, with the first byte lowest. The words of each value
//! are fetched first. Then they are parsed by arithmetic alone, which the compiler turns into
//! vector instructions. So nothing here may branch on a value, or look it up in a table.

use std::hint::select_unpredictable as select;

use tideload_base::{ColumnType, vectorised};

use super::cells::{Cell, longest};
use super::temporal::MICROS_PER_SECOND;

/// A group has at most this many cells.
pub(super) const GROUP_CELLS: usize = 128;
/// Stands for a value that another parser must decide on.
pub(super) const REFUSED: i64 = i64::MAX;

const ONES: u64 = u64::from_ne_bytes([1; 8]);
const ZEROS: u64 = ONES * b'0' as u64;
const HIGH_BITS: u64 = ONES << 7;

/// Returns whether a cell means NULL in a column that is not text.
#[inline(always)]
pub(super) fn is_blank(cell: Cell) -> bool {
    cell.is_null() | (cell.length == 0)
}

/// Gives each cell its number, as the column stores it: 0 if it is blank, and the bits of a float.
/// A value that would change is [`REFUSED`].
pub(super) fn parse(kind: &ColumnType, data: &[u8], cells: &[Cell], numbers: &mut [i64]) {
    let lanes = Lanes {
        data,
        cells,
        numbers,
    };
    match *kind {
        ColumnType::Boolean => lanes.parse(
            |_| [0],
            #[inline(always)]
            move |[word], length| boolean(word, length),
        ),
        #[expect(
            clippy::redundant_closure,
            reason = "only a closure is sure to be inlined"
        )]
        ColumnType::Date => lanes.parse(
            |_| [0, 8],
            #[inline(always)]
            move |words, length| date(words, length),
        ),
        ColumnType::DateTime(digits @ ..=6) => lanes.parse(
            |_| DATE_TIME_OFFSETS,
            #[inline(always)]
            move |words, length| date_time(words, length, digits.into()),
        ),
        ColumnType::Double => lanes.parse_numerals(
            #[inline(always)]
            move |numeral| numeral.as_double(),
        ),
        ColumnType::Decimal(precision, scale) => {
            let greatest = 10u64.pow(precision.min(18).into()) - 1;
            lanes.parse_numerals(
                #[inline(always)]
                move |numeral| numeral.as_decimal(scale.into(), greatest),
            );
        }
        _ => match kind.integer_range() {
            Some((_, greatest)) => {
                let greatest = u64::try_from(greatest).unwrap_or(u64::MAX);
                lanes.parse_numerals(
                    #[inline(always)]
                    move |numeral| numeral.as_integer(greatest),
                );
            }
            None => lanes.refuse_all(),
        },
    }
}

/// The cells of a group, and the room for their numbers.
struct Lanes<'a> {
    data: &'a [u8],
    cells: &'a [Cell],
    numbers: &'a mut [i64],
}

impl Lanes<'_> {
    /// Parses each cell from its length, and from the words at some offsets from its start.
    #[inline(always)]
    fn parse<const WORDS: usize>(
        self,
        offsets: impl Fn(Cell) -> [usize; WORDS],
        parse: impl Fn([u64; WORDS], u64) -> i64,
    ) {
        let Self {
            data,
            cells,
            numbers,
        } = self;
        // The compiler vectorises a loop only if it can see that its arrays are apart.
        vectorised(
            #[inline(always)]
            move || {
                let mut words = [[0; GROUP_CELLS]; WORDS];
                let mut lengths = [0; GROUP_CELLS];
                for (index, cell) in (0..GROUP_CELLS).zip(cells) {
                    let window = window_at(data, cell.start as usize);
                    for (column, offset) in words.iter_mut().zip(offsets(*cell)) {
                        column[index] = word_at(window, offset);
                    }
                }
                for (length, cell) in lengths.iter_mut().zip(cells) {
                    *length = cell.length;
                }
                let mut parsed = [0; GROUP_CELLS];
                for index in 0..cells.len().next_multiple_of(32).min(GROUP_CELLS) {
                    let mut own = [0; WORDS];
                    for (word, column) in own.iter_mut().zip(&words) {
                        *word = column[index];
                    }
                    let length = lengths[index];
                    let number = parse(own, length.into());
                    parsed[index] = select(is_blank(Cell { start: 0, length }), 0, number);
                }
                numbers.copy_from_slice(&parsed[..cells.len()]);
            },
        );
    }

    #[inline(always)]
    fn parse_numerals(self, convert: impl Fn(Numeral) -> i64) {
        let longest = vectorised(
            #[inline(always)]
            || longest(self.cells),
        );
        if longest <= 8 {
            self.parse(
                |_| [0],
                #[inline(always)]
                move |[word], length| convert(Numeral::short(word, length)),
            );
        } else {
            let offsets = |cell: Cell| [0, cell.length.clamp(8, 16) as usize - 8];
            self.parse(
                offsets,
                #[inline(always)]
                move |words, length| convert(Numeral::long(words, length)),
            );
        }
    }

    fn refuse_all(self) {
        for (number, cell) in self.numbers.iter_mut().zip(self.cells) {
            *number = if is_blank(*cell) { 0 } else { REFUSED };
        }
    }
}

/// The bytes from the start of a value on, which may reach past its end.
pub(super) type Window = [u8; 32];

/// Near the end of the buffer this gives zeros, which no parser accepts.
#[inline(always)]
pub(super) fn window_at(data: &[u8], start: usize) -> &Window {
    match data.get(start..start + size_of::<Window>()) {
        Some(bytes) => bytes.try_into().expect("it has a window's length"),
        None => &[0; 32],
    }
}

#[inline(always)]
pub(super) fn word_at(window: &Window, offset: usize) -> u64 {
    let bytes = window[offset..offset + 8].try_into();
    u64::from_le_bytes(bytes.expect("it has a word's length"))
}

#[inline(always)]
fn accept_if(is_valid: bool, number: i64) -> i64 {
    select(is_valid, number, REFUSED)
}

/// Returns whether every byte is 0 to 9. Adding 0x76 sets the high bit of a byte that is above 9.
#[inline(always)]
pub(super) fn are_digits(digits: u64) -> bool {
    (digits | digits.wrapping_add(ONES * 0x76)) & HIGH_BITS == 0
}

/// Makes each byte the two-digit number that starts there.
#[inline(always)]
fn digit_pairs(digits: u64) -> u64 {
    digits.wrapping_mul(10).wrapping_add(digits >> 8)
}

/// Returns the number that eight digits spell.
#[inline(always)]
pub(super) fn value_of(digits: u64) -> u64 {
    let pairs = digit_pairs(digits) & 0x00ff_00ff_00ff_00ff;
    let quads = pairs.wrapping_mul(100).wrapping_add(pairs >> 16);
    (quads & 0xffff) * 10_000 + (quads >> 32 & 0xffff)
}

/// Returns ten to a power below 16.
#[inline(always)]
fn power_of_ten(exponent: u64) -> u64 {
    let factor = |bit: u64, power: u32| if exponent & bit == 0 { 1 } else { power };
    let low = factor(1, 10) * factor(2, 100) * factor(4, 10_000);
    u64::from(low) * u64::from(factor(8, 100_000_000))
}

/// Digits that may have a minus sign before them, and a point among them.
#[derive(Clone, Copy)]
struct Numeral {
    is_valid: bool,
    is_negative: bool,
    has_point: bool,
    /// The number that the digits spell when the point is left out.
    magnitude: u64,
    /// How many of the digits follow the point.
    places: u64,
    /// How many characters the numeral has.
    length: u64,
}

impl Numeral {
    /// Reads a numeral of up to 8 characters.
    #[inline(always)]
    fn short(word: u64, length: u64) -> Self {
        let mut numeral = Self::signed(word, length);
        let marks = u64::from(numeral.is_negative) + u64::from(numeral.has_point);
        numeral.is_valid &= (length > marks) & (length <= 8);
        numeral
    }

    /// Reads a numeral of up to 16 characters, from its first word and its last.
    #[inline(always)]
    fn long([first, last]: [u64; 2], length: u64) -> Self {
        let is_long = length > 8;
        let head = Self::signed(first, if is_long { length - 8 } else { length });
        // A short numeral is all in its head.
        let tail = Self::unsigned(if is_long { last } else { ZEROS }, 8);
        let tail_power = if tail.has_point {
            10_000_000
        } else {
            100_000_000
        };
        let tail_power: u32 = if is_long { tail_power } else { 1 };
        let has_point = head.has_point | tail.has_point;
        let marks = u64::from(head.is_negative) + u64::from(has_point);
        let has_two_points = head.has_point & tail.has_point;
        Self {
            is_valid: head.is_valid
                & tail.is_valid
                & !has_two_points
                & (length > marks)
                & (length <= 16),
            is_negative: head.is_negative,
            has_point,
            magnitude: u64::from(head.magnitude as u32) * u64::from(tail_power) + tail.magnitude,
            places: head.places + tail.places + 8 * u64::from(head.has_point & is_long),
            length,
        }
    }

    #[inline(always)]
    fn signed(word: u64, length: u64) -> Self {
        let is_negative = word & 0xff == u64::from(b'-');
        let sign_to_zero = if is_negative { b'-' ^ b'0' } else { 0 };
        Self {
            is_negative,
            ..Self::unsigned(word ^ u64::from(sign_to_zero), length)
        }
    }

    /// Reads the first 1 to 8 bytes of a word.
    #[inline(always)]
    fn unsigned(word: u64, length: u64) -> Self {
        // The shift drops the bytes after the numeral, and supplies leading zeros.
        let bytes = (word ^ ZEROS) << (64u64.wrapping_sub(8 * length) & 63);
        let others = bytes ^ (ONES * u64::from(b'.' ^ b'0'));
        let points = (others.wrapping_sub(ONES) & !others & HIGH_BITS) >> 7;
        let has_point = points != 0;
        let first_point = points & points.wrapping_neg();
        let before = if has_point {
            first_point.wrapping_sub(1)
        } else {
            0
        };
        let after = (first_point << 8).wrapping_neg();
        let digits = if has_point {
            (bytes & before) << 8 | bytes & after
        } else {
            bytes
        };
        Self {
            is_valid: are_digits(digits),
            is_negative: false,
            has_point,
            magnitude: value_of(digits),
            places: (after & ONES).wrapping_mul(ONES) >> 56,
            length,
        }
    }

    #[inline(always)]
    fn with_sign(self, magnitude: u64) -> i64 {
        let magnitude = magnitude as i64;
        if self.is_negative {
            magnitude.wrapping_neg()
        } else {
            magnitude
        }
    }

    #[inline(always)]
    fn as_integer(self, greatest: u64) -> i64 {
        let is_valid = self.is_valid & !self.has_point & (self.magnitude <= greatest);
        accept_if(is_valid, self.with_sign(self.magnitude))
    }

    /// Returns the unscaled value of a decimal that needs no rounding.
    #[inline(always)]
    fn as_decimal(self, scale: u64, greatest: u64) -> i64 {
        let missing_places = scale.wrapping_sub(self.places);
        let unscaled = self.magnitude.wrapping_mul(power_of_ten(missing_places));
        // Nineteen digits cannot wrap around.
        let is_exact = (missing_places < 16) & (self.length.wrapping_add(missing_places) <= 19);
        accept_if(
            self.is_valid & is_exact & (unscaled <= greatest),
            self.with_sign(unscaled),
        )
    }

    /// Returns the bits of a double. The division rounds correctly, since both its operands are exact.
    #[inline(always)]
    fn as_double(self) -> i64 {
        let value = self.magnitude as i64 as f64 / power_of_ten(self.places) as i64 as f64;
        let bits = value.to_bits() | u64::from(self.is_negative) << 63;
        accept_if(self.is_valid & (self.magnitude < 1 << 53), bits as i64)
    }
}

/// Parses `1` or `0`, or `true` or `false` or its first letter, in any case.
#[inline(always)]
fn boolean(word: u64, length: u64) -> i64 {
    let lower_case = word | (ONES * 0x20);
    let is_letter = |letter: u8| (length == 1) & (lower_case & 0xff == u64::from(letter));
    let is_true = is_letter(b't')
        | ((length == 4) & (lower_case << 32 == u64::from_le_bytes(*b"\0\0\0\0true")));
    let is_false = is_letter(b'f')
        | ((length == 5) & (lower_case << 24 == u64::from_le_bytes(*b"\0\0\0false")));
    let is_digit = (length == 1) & (word & 0xfe == u64::from(b'0'));
    let is_one = is_digit & (word & 1 == 1);
    accept_if(is_true | is_false | is_digit, i64::from(is_true | is_one))
}

/// A word that was held against a pattern in which `0` stands for any digit.
struct Matched {
    is_valid: bool,
    pairs: u64,
}

impl Matched {
    #[inline(always)]
    fn new(word: u64, pattern: &[u8; 8]) -> Self {
        let pattern = u64::from_le_bytes(*pattern);
        // Adding 0x7f sets the high bit of each byte that is not zero.
        let separators = (((pattern ^ ZEROS) + ONES * 0x7f) >> 7 & ONES) * 0xff;
        let digits = word ^ pattern;
        Self {
            is_valid: are_digits(digits) & (digits & separators == 0),
            pairs: digit_pairs(digits),
        }
    }

    /// Returns the two-digit number that starts at a position.
    #[inline(always)]
    fn pair(&self, position: u32) -> u32 {
        (self.pairs >> (8 * position)) as u32 & 0xff
    }
}

/// Parses `YYYY-MM-DD` into days since 1970.
#[inline(always)]
fn date([first, second]: [u64; 2], length: u64) -> i64 {
    const DAYS_BEFORE_1970: i64 = 719_468 + 146_097;
    let head = Matched::new(first, b"0000-00-");
    let tail = Matched::new(second & 0xffff | ZEROS << 16, b"00000000");
    let year = head.pair(0) * 100 + head.pair(2);
    let month = head.pair(5);
    let day = tail.pair(0);

    let is_leap_year = (if head.pair(2) == 0 {
        head.pair(0)
    } else {
        head.pair(2)
    }) & 3
        == 0;
    let of_february = 28 + u32::from(is_leap_year);
    let month_length = if month == 2 {
        of_february
    } else {
        30 + ((month + month / 8) & 1)
    };
    let exists = (month.wrapping_sub(1) < 12) & (day.wrapping_sub(1) < month_length);

    // Years count from 1 March, so that a leap day comes last, and from 400 years before year 0.
    let year = year + 400 - u32::from(month <= 2);
    let months_before = if month <= 2 { month + 9 } else { month - 3 };
    // These two multiplications stand for divisions, and are exact for such small numbers.
    let centuries = (year * 5243) >> 19;
    let days_before_month = (months_before * 979 + 15) >> 5;
    let days = year * 365 + year / 4 - centuries + centuries / 4 + days_before_month + day;
    let is_valid = (length == 10) & head.is_valid & tail.is_valid & exists;
    accept_if(is_valid, i64::from(days) - 1 - DAYS_BEFORE_1970)
}

/// Where the words that [`date_time`] takes start.
pub(super) const DATE_TIME_OFFSETS: [usize; 4] = [0, 8, 11, 19];

/// Parses `YYYY-MM-DD HH:MM:SS`, with up to `max_places` digits after the second, into microseconds
/// since 1970.
#[inline(always)]
pub(super) fn date_time(
    [first, second, clock, rest]: [u64; 4],
    length: u64,
    max_places: u64,
) -> i64 {
    let days = date([first, second], 10);
    let separator = (second >> 16) as u8;
    let has_date = (days != REFUSED) & ((separator == b' ') | (separator == b'T'));

    let time = Matched::new(clock, b"00:00:00");
    let has_time = time.is_valid & (time.pair(0) < 24) & (time.pair(3) < 60) & (time.pair(6) < 60);
    let seconds = time.pair(0) * 3600 + time.pair(3) * 60 + time.pair(6);

    // The rest is a point and its places. They become the last six of eight digits.
    let rest_length = length.wrapping_sub(19);
    let own_bytes = !(u64::MAX << (rest_length.wrapping_mul(8) & 63));
    let rest = (rest ^ u64::from_le_bytes(*b".0000000")) & own_bytes;
    let has_fraction = (rest_length <= max_places + 1)
        & (rest_length != 1)
        & (rest & 0xff == 0)
        & are_digits(rest);

    let whole_seconds = days.wrapping_mul(86_400).wrapping_add(seconds.into());
    let micros = whole_seconds.wrapping_mul(MICROS_PER_SECOND);
    accept_if(
        has_date & has_time & has_fraction,
        micros.wrapping_add(value_of(rest << 8) as i64),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::convert::temporal::days_from_civil;

    fn parsed(kind: ColumnType, text: &str) -> i64 {
        let data = format!("{text:40}");
        let mut numbers = [0];
        parse(
            &kind,
            data.as_bytes(),
            &[Cell::at(0..text.len())],
            &mut numbers,
        );
        numbers[0]
    }

    #[test]
    fn the_usual_spellings_need_no_other_parser() {
        assert_eq!(parsed(ColumnType::Int, "-1234567"), -1_234_567);
        assert_eq!(
            parsed(ColumnType::BigInt, "1234567890123456"),
            1_234_567_890_123_456
        );
        assert_eq!(parsed(ColumnType::Decimal(15, 2), "-104949.5"), -10_494_950);
        assert_eq!(parsed(ColumnType::Decimal(2, 2), "0.05"), 5);
        assert_eq!(
            parsed(ColumnType::Double, "-73.98765432"),
            (-73.98765432f64).to_bits() as i64
        );
        assert_eq!(parsed(ColumnType::Boolean, "TRUE"), 1);
        assert_eq!(
            parsed(ColumnType::DateTime(3), "1970-01-02T00:00:01.25"),
            86_401_250_000
        );
    }

    #[test]
    fn dates_follow_the_calendar() {
        for year in (0..10_000).step_by(100).chain(1996..2005).chain([9999]) {
            for month in 0..14 {
                for day in [0, 1, 28, 29, 30, 31, 32] {
                    let expected = days_from_civil(year, month, day).map_or(REFUSED, i64::from);
                    let text = format!("{year:04}-{month:02}-{day:02}");
                    assert_eq!(parsed(ColumnType::Date, &text), expected, "{text}");
                }
            }
        }
    }
}
