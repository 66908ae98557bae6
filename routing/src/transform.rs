//! Iceberg's partition transforms, one value at a time.

use std::fmt;

use serde::{Deserialize, Serialize};
use tideload_base::vectorised;

use crate::Value;

/// The function that turns a column's value into a partition value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Transform {
    /// The value itself.
    Identity,
    /// The value's hash, modulo this number of buckets.
    Bucket(u32),
    /// The form in which `Bucket` runs on a UUID, which batches carry as text and Iceberg hashes as
    /// 16 bytes. No table's definition holds it.
    BucketOfUuid(u32),
    /// A number rounded down to a multiple of this width, or a text cut to this length.
    Truncate(u32),
    /// The years since 1970.
    Year,
    /// The months since January 1970.
    Month,
    /// The days since 1 January 1970.
    Day,
    /// The hours since the start of 1970.
    Hour,
    /// Always NULL. Another engine leaves this in place of a dropped field.
    Void,
}

impl fmt::Display for Transform {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&format!("{self:?}").to_lowercase())
    }
}

const MICROS_PER_HOUR: i64 = 3_600_000_000;

#[inline(always)]
fn scramble(word: u32) -> u32 {
    word.wrapping_mul(0xcc9e_2d51)
        .rotate_left(15)
        .wrapping_mul(0x1b87_3593)
}

/// Returns the 32-bit x86 MurmurHash3 of some bytes, with seed 0, as Iceberg's buckets use it.
#[inline(always)]
pub fn murmur3(bytes: &[u8]) -> u32 {
    murmur3_with(bytes, 0, u32::from)
}

/// Returns the MurmurHash3 of some bytes. `widen` reads each byte after the last whole word.
#[inline(always)]
pub fn murmur3_with(bytes: &[u8], seed: u32, widen: impl Fn(u8) -> u32) -> u32 {
    let (words, rest) = bytes.as_chunks::<4>();
    let mut hash = seed;
    for word in words {
        hash ^= scramble(u32::from_le_bytes(*word));
        hash = hash
            .rotate_left(13)
            .wrapping_mul(5)
            .wrapping_add(0xe654_6b64);
    }
    let mut last_word = 0;
    for byte in rest.iter().rev() {
        last_word = (last_word << 8) ^ widen(*byte);
    }
    let hash = hash ^ scramble(last_word) ^ bytes.len() as u32;
    let hash = (hash ^ hash >> 16).wrapping_mul(0x85eb_ca6b);
    let hash = (hash ^ hash >> 13).wrapping_mul(0xc2b2_ae35);
    hash ^ hash >> 16
}

/// Returns the Iceberg bucket of a value's bytes.
#[inline(always)]
pub(crate) fn bucket(bytes: &[u8], buckets: u32) -> i64 {
    ((murmur3(bytes) & 0x7fff_ffff) % buckets).into()
}

/// Returns the bucket of a UUID whose text is 32 hexadecimal digits and some hyphens.
pub(crate) fn uuid_bucket(text: &[u8], buckets: u32) -> i64 {
    let mut bits: u128 = 0;
    for letter in text {
        if let Some(digit) = char::from(*letter).to_digit(16) {
            bits = bits << 4 | u128::from(digit);
        }
    }
    bucket(&bits.to_be_bytes(), buckets)
}

/// Calls `hash` with the fewest big-endian bytes that hold a decimal and its sign.
pub(crate) fn with_decimal_bytes<T>(unscaled: i128, hash: impl FnOnce(&[u8]) -> T) -> T {
    let spare_bits = (unscaled ^ unscaled >> 127).leading_zeros() - 1;
    hash(&unscaled.to_be_bytes()[spare_bits as usize / 8..])
}

pub(crate) fn decimal_bucket(unscaled: i128, buckets: u32) -> i64 {
    with_decimal_bytes(unscaled, |bytes| bucket(bytes, buckets))
}

/// Converts days since 1 January 1970 to months since then.
#[inline(always)]
fn month_of(days: i64) -> i64 {
    // Years are counted from 1 March of the year -400, so that the leap day is last and nothing is
    // negative.
    let quarter_days = 4 * (days + 719_468 + 146_097) as u32 + 3;
    let century = quarter_days / 146_097;
    let in_century = (quarter_days % 146_097) | 3;
    let year = 100 * century + in_century / 1461;
    let day = in_century % 1461 / 4;
    (year * 12 + (5 * day + 2) / 153 + 2) as i64 - (1970 + 400) * 12
}

/// Brings a day into the range that `month_of` takes. The slot of a NULL may hold any number.
#[inline(always)]
fn clamp_days(days: i64) -> i64 {
    days.clamp(-800_000, 3_000_000)
}

/// Replaces each value with its transform.
fn each(values: &mut [i64], transform: impl Fn(i64) -> i64) {
    vectorised(
        #[inline(always)]
        || {
            for value in values {
                *value = transform(*value);
            }
        },
    );
}

impl Transform {
    /// Returns whether it counts years, months, days or hours.
    pub fn is_of_time(self) -> bool {
        matches!(self, Self::Year | Self::Month | Self::Day | Self::Hour)
    }

    /// Transforms integers, dates (in days) or times (in microseconds) in place.
    pub(crate) fn apply_to_integers(self, values: &mut [i64], is_time: bool, is_decimal: bool) {
        if is_time && matches!(self, Self::Year | Self::Month | Self::Day) {
            each(values, |micros| micros.div_euclid(24 * MICROS_PER_HOUR));
        }
        match self {
            Self::Identity | Self::Day | Self::Void | Self::BucketOfUuid(_) => {}
            Self::Bucket(buckets) if is_decimal => {
                each(values, |value| decimal_bucket(value.into(), buckets))
            }
            // A mask can be applied to many values at once, which a division cannot.
            Self::Bucket(buckets) if buckets.is_power_of_two() => each(values, |value| {
                (murmur3(&value.to_le_bytes()) & (buckets - 1)).into()
            }),
            Self::Bucket(buckets) => each(values, |value| bucket(&value.to_le_bytes(), buckets)),
            Self::Truncate(width) => each(values, |value| {
                value.wrapping_sub(value.rem_euclid(width.into()))
            }),
            Self::Year => each(values, |days| month_of(clamp_days(days)).div_euclid(12)),
            Self::Month => each(values, |days| month_of(clamp_days(days))),
            Self::Hour => each(values, |micros| micros.div_euclid(MICROS_PER_HOUR)),
        }
    }

    /// Transforms the unscaled value of a wide decimal.
    pub(crate) fn apply_to_wide(self, unscaled: i128) -> Value {
        match self {
            Self::Bucket(buckets) => Value::Int(decimal_bucket(unscaled, buckets)),
            Self::Truncate(width) => Value::Wide(unscaled - unscaled.rem_euclid(width.into())),
            _ => Value::Wide(unscaled),
        }
    }

    /// Applies `Identity` or `Truncate`. Text is cut by characters, and binary values by bytes.
    pub(crate) fn prefix(self, value: &[u8], is_text: bool) -> &[u8] {
        let Self::Truncate(width) = self else {
            return value;
        };
        // In UTF-8, a byte of the form 10xxxxxx continues a character.
        let mut starts = (0..value.len()).filter(|at| !is_text || value[*at] & 0xc0 != 0x80);
        &value[..starts.nth(width as usize).unwrap_or(value.len())]
    }
}

#[cfg(test)]
mod tests {
    use chrono::{Datelike, NaiveDate};

    use super::*;

    /// The values are from the Iceberg specification, appendix B.
    #[test]
    fn published_hash_vectors() {
        let long = |value: i64| murmur3(&value.to_le_bytes()) as i32;
        assert_eq!(long(34), 2017239379);
        assert_eq!(long(17486), -653330422);
        assert_eq!(long(1_510_871_468_000_000), -2047944441);
        assert_eq!(long(1_510_871_468_000_001), -1207196810);
        assert_eq!(murmur3(b"iceberg") as i32, 1210000089);
        assert_eq!(murmur3(&[0, 1, 2, 3]) as i32, -188683207);
        assert_eq!(
            uuid_bucket(b"f79c3e09-677c-4bbd-a479-3f349cb785e7", i32::MAX as u32),
            1488055340
        );
        assert_eq!(
            decimal_bucket(1420, i32::MAX as u32),
            i64::from(-500754589 & i32::MAX)
        );
    }

    #[test]
    fn months_agree_with_chrono() {
        for days in (-719_528..=2_932_896).step_by(13) {
            let date = NaiveDate::from_epoch_days(days).unwrap();
            assert_eq!(
                month_of(days.into()),
                i64::from(date.year() - 1970) * 12 + i64::from(date.month0()),
                "{date}"
            );
        }
    }
}
