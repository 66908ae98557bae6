//! Encodes the leaves whose values have one size: numbers, dates, times, booleans and fixed-length
//! bytes.

use arrow::array::{ArrowPrimitiveType, AsArray, BooleanBufferBuilder};
use arrow::datatypes::{DataType, Decimal128Type, Float32Type, Float64Type};
use parquet::basic::Encoding;
use tideload_base::{Error, Result, vectorised};

use super::Chunk;
use super::bounds::Bounds;
use super::integers::IntegerEncoder;
use super::levels::Run;
use super::pages::PageWriter;
use super::stored::to_fixed;
use crate::narrow::Integers;

/// Encodes a leaf that Parquet stores as integers of `size` bytes.
pub(super) fn encode_integers(
    runs: &[Run],
    size: usize,
    allows_delta: bool,
    encoder: &mut IntegerEncoder,
    pages: &mut PageWriter,
) -> Result<Chunk> {
    let values = &mut encoder.values;
    values.clear();
    match runs.first().map(|run| run.array.data_type()) {
        // Inside a nested column, even a short decimal has 128 bits.
        Some(DataType::Decimal128(..)) => {
            gather::<Decimal128Type, _>(runs, values, |value| value as i64);
        }
        _ => gather_integers(runs, values)?,
    }
    let bounds = encoder.write(size, allows_delta, pages)?;
    Ok(pages.finish(little_endian(bounds, size)))
}

/// Encodes a leaf of floats that have `size` bytes. They pass through the encoder as their bits.
pub(super) fn encode_floats(
    runs: &[Run],
    size: usize,
    encoder: &mut IntegerEncoder,
    pages: &mut PageWriter,
) -> Result<Chunk> {
    let values = &mut encoder.values;
    values.clear();
    let summary = if size == 4 {
        gather::<Float32Type, _>(runs, values, |value| (value.to_bits() as i32).into());
        summarise_floats(values, i32::MAX.into(), f32::INFINITY.to_bits().into())
    } else {
        gather::<Float64Type, _>(runs, values, |value| value.to_bits() as i64);
        summarise_floats(values, i64::MAX, f64::INFINITY.to_bits() as i64)
    };
    // The encoder's bounds are those of the bits, which sort differently from the floats.
    encoder.write(size, false, pages)?;
    let mut chunk = pages.finish(little_endian(summary.bounds, size));
    chunk.nans = summary.nans;
    Ok(chunk)
}

struct FloatSummary {
    /// The bits of the least and the greatest value that is not NaN.
    bounds: Option<Bounds<i64>>,
    nans: u64,
}

/// Takes floats as their bits, with the sign extended. `magnitude` has all the bits but the sign.
fn summarise_floats(floats: &[i64], magnitude: i64, infinity: i64) -> FloatSummary {
    // Flipping the magnitude of the negative floats makes all of them sort as integers do.
    let flip = move |bits: i64| bits ^ ((bits >> 63) & magnitude);
    vectorised(
        #[inline(always)]
        || {
            let mut least = i64::MAX;
            let mut greatest = i64::MIN;
            let mut nans = 0;
            for &bits in floats {
                let is_nan = bits & magnitude > infinity;
                nans += u64::from(is_nan);
                least = least.min(if is_nan { i64::MAX } else { flip(bits) });
                greatest = greatest.max(if is_nan { i64::MIN } else { flip(bits) });
            }
            let bounds = (least <= greatest).then(|| Bounds { least, greatest }.map(flip));
            FloatSummary { bounds, nans }
        },
    )
}

/// Gives bounds the plain encoding of a type with `size` bytes.
fn little_endian(bounds: Option<Bounds<i64>>, size: usize) -> Option<Bounds<Vec<u8>>> {
    Some(bounds?.map(|value| value.to_le_bytes()[..size].to_vec()))
}

/// Encodes a leaf of booleans, eight to a byte.
pub(super) fn encode_booleans(runs: &[Run], pages: &mut PageWriter) -> Result<Chunk> {
    let mut builder = BooleanBufferBuilder::new(0);
    for run in runs {
        let bits = run.array.as_boolean().values();
        let Some(nulls) = run.nulls() else {
            builder.append_buffer(&bits.slice(run.rows.start, run.rows.len()));
            continue;
        };
        for row in run.rows.clone() {
            if nulls.is_valid(row) {
                builder.append(bits.value(row));
            }
        }
    }
    let values = builder.finish();
    pages.write_values(Encoding::PLAIN, values.len() / 8, |range, page| {
        let bytes = values.slice(range.start, range.len()).sliced();
        page.extend_from_slice(&bytes[..range.len().div_ceil(8)]);
    })?;
    let trues = values.count_set_bits();
    let bounds = Bounds {
        least: vec![u8::from(trues == values.len())],
        greatest: vec![u8::from(trues > 0)],
    };
    Ok(pages.finish((!values.is_empty()).then_some(bounds)))
}

/// Encodes a leaf of UUIDs, or of other bytes of a fixed length.
pub(super) fn encode_fixed(
    runs: &[Run],
    stored_type: &DataType,
    pages: &mut PageWriter,
) -> Result<Chunk> {
    let mut arrays = Vec::new();
    for run in runs {
        let own_rows = run.array.slice(run.rows.start, run.rows.len());
        arrays.push(to_fixed(&own_rows, stored_type)?);
    }
    let mut values: Vec<&[u8]> = Vec::new();
    for array in &arrays {
        values.extend(array.as_fixed_size_binary().iter().flatten());
    }
    let plain_bytes = values.iter().map(|bytes| bytes.len()).sum();
    pages.write_values(Encoding::PLAIN, plain_bytes, |range, page| {
        for bytes in &values[range] {
            page.extend_from_slice(bytes);
        }
    })?;
    let bounds = Bounds::of(&values).map(|bounds| bounds.map(|bytes| bytes.to_vec()));
    Ok(pages.finish(bounds))
}

/// Encodes decimals that are too wide for 64 bits, as big-endian numbers of `size` bytes.
pub(super) fn encode_wide_decimals(
    runs: &[Run],
    size: usize,
    pages: &mut PageWriter,
) -> Result<Chunk> {
    let mut values = Vec::new();
    gather::<Decimal128Type, _>(runs, &mut values, |value| value);
    pages.write_values(Encoding::PLAIN, values.len() * size, |range, page| {
        for value in &values[range] {
            page.extend_from_slice(&value.to_be_bytes()[16 - size..]);
        }
    })?;
    let plain = |value: i128| value.to_be_bytes()[16 - size..].to_vec();
    Ok(pages.finish(Bounds::of(&values).map(|bounds| bounds.map(plain))))
}

/// Collects the values that are not NULL.
fn gather<T: ArrowPrimitiveType, V: Copy>(
    runs: &[Run],
    out: &mut Vec<V>,
    convert: impl Fn(T::Native) -> V,
) {
    for run in runs {
        let values = &run.array.as_primitive::<T>().values()[run.rows.clone()];
        out.extend(values.iter().map(|value| convert(*value)));
        drop_nulls(run, out);
    }
}

/// Does what [`gather`] does, from batches that may have narrowed the column.
fn gather_integers(runs: &[Run], out: &mut Vec<i64>) -> Result<()> {
    let mut all_integers = Vec::with_capacity(runs.len());
    for run in runs {
        let Some(integers) = Integers::of(run.array) else {
            let found = run.array.data_type();
            return Err(Error::internal(format_args!("{found} is no integer")));
        };
        all_integers.push(integers);
    }
    vectorised(
        #[inline(always)]
        || {
            for (index, run) in runs.iter().enumerate() {
                if let Some(ahead) = runs.get(index + 2) {
                    all_integers[index + 2].prefetch(ahead.rows.clone());
                }
                all_integers[index].append_to(out, run.rows.clone());
                drop_nulls(run, out);
            }
        },
    );
    Ok(())
}

/// Takes out the placeholders of NULLs. `values` ends with a value for each row of the run.
pub(super) fn drop_nulls<V: Copy>(run: &Run, values: &mut Vec<V>) {
    let Some(validity) = run.validity() else {
        return;
    };
    let mut kept = values.len() - run.rows.len();
    let all = &mut values[..];
    let starts = (kept..all.len()).step_by(64);
    for (start, mut bits) in starts.zip(validity.iter_padded()) {
        // Every value is copied and only some are kept, because a branch would be mispredicted.
        for row in start..all.len().min(start + 64) {
            all[kept] = all[row];
            kept += (bits & 1) as usize;
            bits >>= 1;
        }
    }
    values.truncate(kept);
}
