//! Hive's bucket hashes.
//!
//! Version 1 is Java's `hashCode`, and version 2 is Murmur3 of a value's big-endian bytes.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::*;
use arrow::error::ArrowError;

use crate::transform::{murmur3_with, with_decimal_bytes};

/// The Hive type of a column, where its Arrow type does not tell how to hash it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HashedAs {
    /// The Arrow type says all that the hash needs.
    Plain,
    /// A TINYINT, carried as a 32-bit integer.
    TinyInt,
    /// A SMALLINT, carried as a 32-bit integer.
    SmallInt,
    /// A CHAR, whose trailing spaces do not count.
    Char,
    /// A VARCHAR, which version 1 hashes differently from a STRING.
    Varchar,
}

/// Returns Hive's hash of each row. The arrays must have plain types, with no dictionary and no
/// narrow decimal.
pub fn hive_hashes(columns: &[(ArrayRef, HashedAs)], version: u8) -> Result<Vec<i32>, ArrowError> {
    let mut hashes = vec![0i32; columns.first().map_or(0, |(array, _)| array.len())];
    for (array, hashed_as) in columns {
        let hash = hasher(array, *hashed_as, version == 2)?;
        for (row, combined) in hashes.iter_mut().enumerate() {
            let own = if array.is_valid(row) { hash(row) } else { 0 };
            *combined = combine(*combined, own);
        }
    }
    Ok(hashes)
}

/// Adds a value to a hash, as Java does for the elements of a list.
#[inline]
fn combine(hash: i32, value: i32) -> i32 {
    hash.wrapping_mul(31).wrapping_add(value)
}

/// A function from the index of a row to the hash of its value.
type RowHasher<'a> = Box<dyn Fn(usize) -> i32 + 'a>;

fn each<'a, T: ArrowPrimitiveType>(
    array: &'a ArrayRef,
    hash: impl Fn(T::Native) -> i32 + 'a,
) -> RowHasher<'a> {
    let values = array.as_primitive::<T>().values();
    Box::new(move |row| hash(values[row]))
}

fn hasher(
    array: &ArrayRef,
    hashed_as: HashedAs,
    is_murmur: bool,
) -> Result<RowHasher<'_>, ArrowError> {
    let hasher: RowHasher = match array.data_type() {
        DataType::Boolean => Box::new(|row| array.as_boolean().value(row).into()),
        DataType::Int32 if hashed_as == HashedAs::TinyInt => {
            each::<Int32Type>(array, |value| value)
        }
        DataType::Int32 if hashed_as == HashedAs::SmallInt && is_murmur => {
            each::<Int32Type>(array, |value| murmur(&(value as i16).to_be_bytes()))
        }
        DataType::Int32 => each::<Int32Type>(array, move |value| int(value, is_murmur)),
        DataType::Date32 => each::<Date32Type>(array, move |value| int(value, is_murmur)),
        DataType::Int64 => each::<Int64Type>(array, move |value| long(value, is_murmur)),
        DataType::Float32 => each::<Float32Type>(array, move |value| float(value, is_murmur)),
        DataType::Float64 => each::<Float64Type>(array, move |value| double(value, is_murmur)),
        &DataType::Decimal128(_, scale) => {
            each::<Decimal128Type>(array, move |value| decimal(value, scale.into(), is_murmur))
        }
        DataType::Timestamp(TimeUnit::Microsecond, _) => {
            each::<TimestampMicrosecondType>(array, move |micros| {
                let nanos = micros.rem_euclid(1_000_000) * 1000;
                timestamp(micros.div_euclid(1_000_000), nanos, is_murmur)
            })
        }
        DataType::Timestamp(TimeUnit::Nanosecond, _) => {
            each::<TimestampNanosecondType>(array, move |nanos| {
                let seconds = nanos.div_euclid(1_000_000_000);
                timestamp(seconds, nanos.rem_euclid(1_000_000_000), is_murmur)
            })
        }
        DataType::Utf8 => {
            Box::new(move |row| text(array.as_string::<i32>().value(row), hashed_as, is_murmur))
        }
        DataType::Binary => {
            Box::new(move |row| binary(array.as_binary::<i32>().value(row), 1, is_murmur))
        }
        other => {
            return Err(ArrowError::NotYetImplemented(format!(
                "Hive's hash of {other}"
            )));
        }
    };
    Ok(hasher)
}

/// Hive's Murmur3 reads the last bytes as signed.
fn murmur(bytes: &[u8]) -> i32 {
    murmur3_with(bytes, 104_729, |byte| byte as i8 as u32) as i32
}

/// Returns Java's `hashCode` of a `long`.
fn fold(value: i64) -> i32 {
    (value ^ value >> 32) as i32
}

fn int(value: i32, is_murmur: bool) -> i32 {
    if is_murmur {
        murmur(&value.to_be_bytes())
    } else {
        value
    }
}

fn long(value: i64, is_murmur: bool) -> i32 {
    if is_murmur {
        murmur(&value.to_be_bytes())
    } else {
        fold(value)
    }
}

/// Version 2 takes the bits as an integer, and hashes the float nearest to that integer.
fn float(value: f32, is_murmur: bool) -> i32 {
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
}

fn double(value: f64, is_murmur: bool) -> i32 {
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
}

fn text(value: &str, hashed_as: HashedAs, is_murmur: bool) -> i32 {
    match hashed_as {
        HashedAs::Plain => binary(value.as_bytes(), 0, is_murmur),
        HashedAs::Char => binary(value.trim_end_matches(' ').as_bytes(), 1, is_murmur),
        _ => binary(value.as_bytes(), 1, is_murmur),
    }
}

/// Version 1 begins with the hash `start`, which depends on the Hive type.
fn binary(bytes: &[u8], start: i32, is_murmur: bool) -> i32 {
    if is_murmur {
        return murmur(bytes);
    }
    let mut hash = start;
    for byte in bytes {
        hash = combine(hash, (*byte as i8).into());
    }
    hash
}

fn decimal(mut unscaled: i128, mut scale: i32, is_murmur: bool) -> i32 {
    while scale > 0 && unscaled % 10 == 0 {
        unscaled /= 10;
        scale -= 1;
    }
    if is_murmur {
        return with_decimal_bytes(unscaled, murmur);
    }
    let mut magnitude = 0;
    for shift in [96, 64, 32, 0] {
        magnitude = combine(magnitude, (unscaled.unsigned_abs() >> shift) as i32);
    }
    magnitude
        .wrapping_mul(31 * unscaled.signum() as i32)
        .wrapping_add(scale)
}

/// Version 2 hashes the form that Hive serialises: the low seconds with a flag, the digits of the
/// fraction backwards, and the high seconds.
fn timestamp(seconds: i64, nanos: i64, is_murmur: bool) -> i32 {
    if !is_murmur {
        return fold(seconds << 30 | nanos);
    }
    let is_long = !(0..=i64::from(i32::MAX)).contains(&seconds);
    let mut backwards = 0;
    for digit in 0..9 {
        backwards = backwards * 10 + nanos / 10i64.pow(digit) % 10;
    }
    let fraction = if is_long { -backwards - 1 } else { backwards };
    let low_seconds = seconds as u32 & 0x7fff_ffff;
    let flag = u32::from(fraction != 0) << 31;
    let mut bytes = (low_seconds | flag).to_be_bytes().to_vec();
    if fraction != 0 {
        push_varint(&mut bytes, fraction);
    }
    if is_long {
        push_varint(&mut bytes, seconds >> 31);
    }
    murmur(&bytes)
}

/// Appends Hadoop's variable-length integer. A small value is one byte. Any other starts with a
/// byte that gives its sign and length.
fn push_varint(bytes: &mut Vec<u8>, value: i64) {
    if (-112..=127).contains(&value) {
        bytes.push(value as u8);
        return;
    }
    let magnitude = if value < 0 { !value } else { value };
    let base = if value < 0 { -120 } else { -112 };
    let length = 8 - magnitude.leading_zeros() as usize / 8;
    bytes.push((base - length as i64) as u8);
    bytes.extend(&magnitude.to_be_bytes()[8 - length..]);
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Int32Array, Int64Array, StringArray};

    use super::*;

    /// The values are worked out from the definitions of Java's `hashCode`.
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
        let longs: ArrayRef = Arc::new(Int64Array::from(vec![(3 << 32) + 5]));
        assert_eq!(hashes(&[(longs, HashedAs::Plain)]), [6]);
        let ints: ArrayRef = Arc::new(Int32Array::from(vec![2, 2]));
        assert_eq!(
            hashes(&[(ints, HashedAs::Plain), (text, HashedAs::Plain)]),
            [62 + 3329, 62]
        );
    }
}
