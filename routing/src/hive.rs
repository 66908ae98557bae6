//! Hive's bucket hashes. Version 1 is Java's `hashCode`; version 2 is Murmur3 of a value's big-endian bytes.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::*;
use arrow::error::ArrowError;

use crate::transform::{murmur3_with, with_decimal_bytes};

/// The Hive type, where the Arrow type does not tell.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HashedAs {
    Plain,
    TinyInt,
    SmallInt,
    Char,
    Varchar,
}

/// Of each row. The arrays have plain types: no dictionary, and no narrow decimal.
pub fn hive_hashes(columns: &[(ArrayRef, HashedAs)], version: u8) -> Result<Vec<i32>, ArrowError> {
    let mut hashes = vec![0i32; columns.first().map_or(0, |(array, _)| array.len())];
    for (array, hashed_as) in columns {
        let hash = hasher(array, *hashed_as, version == 2)?;
        for (row, combined) in hashes.iter_mut().enumerate() {
            *combined = combined
                .wrapping_mul(31)
                .wrapping_add(if array.is_valid(row) { hash(row) } else { 0 });
        }
    }
    Ok(hashes)
}

fn hasher<'a>(
    array: &'a ArrayRef,
    hashed_as: HashedAs,
    is_murmur: bool,
) -> Result<Box<dyn Fn(usize) -> i32 + 'a>, ArrowError> {
    fn each<'a, T: ArrowPrimitiveType>(
        array: &'a ArrayRef,
        hash: impl Fn(T::Native) -> i32 + 'a,
    ) -> Box<dyn Fn(usize) -> i32 + 'a> {
        let values = array.as_primitive::<T>().values();
        Box::new(move |row| hash(values[row]))
    }
    let int = move |value: i32| {
        if is_murmur {
            murmur(&value.to_be_bytes())
        } else {
            value
        }
    };
    let bytes = move |bytes: &[u8], start: i32| match is_murmur {
        true => murmur(bytes),
        false => bytes.iter().fold(start, |hash, byte| {
            hash.wrapping_mul(31).wrapping_add((*byte as i8).into())
        }),
    };
    Ok(match (array.data_type(), hashed_as) {
        (DataType::Boolean, _) => Box::new(|row| array.as_boolean().value(row).into()),
        (DataType::Int32, HashedAs::TinyInt) => each::<Int32Type>(array, |value| value),
        (DataType::Int32, HashedAs::SmallInt) if is_murmur => {
            each::<Int32Type>(array, |value| murmur(&(value as i16).to_be_bytes()))
        }
        (DataType::Int32, _) => each::<Int32Type>(array, int),
        (DataType::Date32, _) => each::<Date32Type>(array, int),
        (DataType::Int64, _) => each::<Int64Type>(array, move |value| {
            if is_murmur {
                murmur(&value.to_be_bytes())
            } else {
                fold(value)
            }
        }),
        // Version 2 takes the bits as an integer, and hashes the float nearest to that integer.
        (DataType::Float32, _) => each::<Float32Type>(array, move |value| {
            let bits = if value.is_nan() {
                0x7fc0_0000
            } else {
                value.to_bits() as i32
            };
            if is_murmur {
                murmur(&(bits as f32).to_be_bytes())
            } else {
                bits
            }
        }),
        (DataType::Float64, _) => each::<Float64Type>(array, move |value| {
            let bits = if value.is_nan() {
                0x7ff8 << 48
            } else {
                value.to_bits() as i64
            };
            if is_murmur {
                murmur(&(bits as f64).to_be_bytes())
            } else {
                fold(bits)
            }
        }),
        (&DataType::Decimal128(_, scale), _) => {
            each::<Decimal128Type>(array, move |value| decimal(value, scale.into(), is_murmur))
        }
        (DataType::Timestamp(TimeUnit::Microsecond, _), _) => {
            each::<TimestampMicrosecondType>(array, move |micros| {
                timestamp(
                    micros.div_euclid(1_000_000),
                    micros.rem_euclid(1_000_000) * 1000,
                    is_murmur,
                )
            })
        }
        (DataType::Timestamp(TimeUnit::Nanosecond, _), _) => {
            each::<TimestampNanosecondType>(array, move |nanos| {
                timestamp(
                    nanos.div_euclid(1_000_000_000),
                    nanos.rem_euclid(1_000_000_000),
                    is_murmur,
                )
            })
        }
        (DataType::Utf8, _) => Box::new(move |row| {
            let text = array.as_string::<i32>().value(row);
            let text = if hashed_as == HashedAs::Char {
                text.trim_end_matches(' ')
            } else {
                text
            };
            bytes(text.as_bytes(), (hashed_as != HashedAs::Plain).into())
        }),
        (DataType::Binary, _) => Box::new(move |row| bytes(array.as_binary::<i32>().value(row), 1)),
        (other, _) => {
            return Err(ArrowError::NotYetImplemented(format!(
                "Hive's hash of {other}"
            )));
        }
    })
}

/// Hive's Murmur3 reads the last bytes as signed.
fn murmur(bytes: &[u8]) -> i32 {
    murmur3_with(bytes, 104_729, |byte| byte as i8 as u32) as i32
}

fn fold(value: i64) -> i32 {
    (value ^ value >> 32) as i32
}

fn decimal(mut unscaled: i128, mut scale: i32, is_murmur: bool) -> i32 {
    while scale > 0 && unscaled % 10 == 0 {
        (unscaled, scale) = (unscaled / 10, scale - 1);
    }
    if is_murmur {
        return with_decimal_bytes(unscaled, murmur);
    }
    let words = [96, 64, 32, 0].map(|shift| (unscaled.unsigned_abs() >> shift) as i32);
    let magnitude = words
        .into_iter()
        .fold(0i32, |hash, word| hash.wrapping_mul(31).wrapping_add(word));
    magnitude
        .wrapping_mul(31 * unscaled.signum() as i32)
        .wrapping_add(scale)
}

/// Version 2 hashes the form that Hive serialises: the low seconds with a flag, the digits of the fraction
/// backwards, and the high seconds.
fn timestamp(seconds: i64, nanos: i64, is_murmur: bool) -> i32 {
    if !is_murmur {
        return fold(seconds << 30 | nanos);
    }
    let is_long = !(0..=i64::from(i32::MAX)).contains(&seconds);
    let backwards = (0..9).fold(0, |reversed, digit| {
        reversed * 10 + nanos / 10i64.pow(digit) % 10
    });
    let fraction = if is_long { -backwards - 1 } else { backwards };
    let mut bytes = (seconds as u32 & 0x7fff_ffff | u32::from(fraction != 0) << 31)
        .to_be_bytes()
        .to_vec();
    for value in [
        (fraction != 0).then_some(fraction),
        is_long.then_some(seconds >> 31),
    ]
    .into_iter()
    .flatten()
    {
        // Hadoop's variable-length integer.
        let (magnitude, base) = if value < 0 {
            (!value, -120)
        } else {
            (value, -112)
        };
        let length = if (-112..=127).contains(&value) {
            0
        } else {
            8 - magnitude.leading_zeros() as usize / 8
        };
        bytes.push(if length == 0 {
            value as u8
        } else {
            (base - length as i64) as u8
        });
        bytes.extend(&magnitude.to_be_bytes()[8 - length..]);
    }
    murmur(&bytes)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Int32Array, Int64Array, StringArray};

    use super::*;

    /// Worked out from the definitions of Java's `hashCode`.
    #[test]
    fn version_1_is_javas() {
        let text: ArrayRef = Arc::new(StringArray::from(vec![Some("hi"), None]));
        let hashes = |columns: &[(ArrayRef, HashedAs)]| hive_hashes(columns, 1).unwrap();
        assert_eq!(
            hashes(&[(text.clone(), HashedAs::Plain)]),
            [104 * 31 + 105, 0]
        );
        assert_eq!(
            hashes(&[(text.clone(), HashedAs::Varchar)]),
            [31 * 31 + 104 * 31 + 105, 0]
        );
        assert_eq!(
            hashes(&[(
                Arc::new(Int64Array::from(vec![(3 << 32) + 5])),
                HashedAs::Plain
            )]),
            [6]
        );
        assert_eq!(
            hashes(&[
                (Arc::new(Int32Array::from(vec![2, 2])), HashedAs::Plain),
                (text, HashedAs::Plain)
            ]),
            [62 + 3329, 62]
        );
    }
}
