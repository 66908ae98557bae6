//! Compares the plain-encoded bounds of column chunks, and turns them into Parquet's statistics.

use std::cmp::Ordering;

use parquet::basic::{SortOrder, Type as Physical};
use parquet::file::statistics::{Statistics, ValueStatistics};
use parquet::schema::types::ColumnDescriptor;

use super::Chunk;

/// Which of a chunk's two bounds a value is.
#[derive(Clone, Copy)]
enum Side {
    Lower,
    Upper,
}

fn fixed<const N: usize>(plain: &[u8]) -> [u8; N] {
    plain.try_into().expect("a bound has its type's size")
}

fn read_i32(plain: &[u8]) -> i32 {
    i32::from_le_bytes(fixed(plain))
}

fn read_i64(plain: &[u8]) -> i64 {
    i64::from_le_bytes(fixed(plain))
}

fn read_f32(plain: &[u8]) -> f32 {
    f32::from_le_bytes(fixed(plain))
}

fn read_f64(plain: &[u8]) -> f64 {
    f64::from_le_bytes(fixed(plain))
}

/// Compares two plain-encoded values of a leaf column.
pub(super) fn compare(leaf: &ColumnDescriptor, one: &[u8], other: &[u8]) -> Ordering {
    match leaf.physical_type() {
        Physical::INT32 => read_i32(one).cmp(&read_i32(other)),
        Physical::INT64 => read_i64(one).cmp(&read_i64(other)),
        Physical::FLOAT => read_f32(one).total_cmp(&read_f32(other)),
        Physical::DOUBLE => read_f64(one).total_cmp(&read_f64(other)),
        // These are big-endian decimals, so only their first byte is signed.
        Physical::FIXED_LEN_BYTE_ARRAY if leaf.sort_order() == SortOrder::SIGNED => {
            let by_first_byte = (one[0] as i8).cmp(&(other[0] as i8));
            by_first_byte.then(one[1..].cmp(&other[1..]))
        }
        _ => one.cmp(other),
    }
}

/// Returns the statistics of a chunk, for the file's footer.
pub(super) fn statistics(physical: Physical, chunk: &Chunk) -> Statistics {
    match physical {
        Physical::BOOLEAN => Statistics::Boolean(typed(chunk, |plain, _| plain[0] != 0)),
        Physical::INT32 => Statistics::Int32(typed(chunk, |plain, _| read_i32(plain))),
        Physical::INT64 => Statistics::Int64(typed(chunk, |plain, _| read_i64(plain))),
        Physical::FLOAT => Statistics::Float(typed(chunk, |plain, side| {
            cover_zeros(read_f32(plain).into(), side) as f32
        })),
        Physical::DOUBLE => Statistics::Double(typed(chunk, |plain, side| {
            cover_zeros(read_f64(plain), side)
        })),
        Physical::FIXED_LEN_BYTE_ARRAY => {
            Statistics::FixedLenByteArray(typed(chunk, |plain, _| plain.to_vec().into()))
        }
        _ => Statistics::ByteArray(typed(chunk, |plain, _| plain.to_vec().into())),
    }
}

/// Returns a chunk's statistics, with each bound decoded by `read`.
fn typed<T>(chunk: &Chunk, read: impl Fn(&[u8], Side) -> T) -> ValueStatistics<T> {
    let mut min = None;
    let mut max = None;
    let mut is_exact = false;
    // Some engines sort NaN above every number, and would skip it by a bound that leaves it out.
    if chunk.nans == 0
        && let Some(lower) = &chunk.lower
        && let Some(upper) = &chunk.upper
    {
        min = Some(read(lower, Side::Lower));
        max = Some(read(upper, Side::Upper));
        is_exact = chunk.are_bounds_exact;
    }
    ValueStatistics::new(min, max, None, chunk.nulls, false)
        .with_min_is_exact(is_exact)
        .with_max_is_exact(is_exact)
}

/// The format wants a bound of zero to cover both the negative and the positive zero.
fn cover_zeros(bound: f64, side: Side) -> f64 {
    if bound != 0.0 {
        return bound;
    }
    match side {
        Side::Lower => -0.0,
        Side::Upper => 0.0,
    }
}
