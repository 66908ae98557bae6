//! Converts whole Arrow columns at once, where it is quick to show that no value changes.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::*;
use tideload_base::{ColumnType, Result, vectorised};

use super::temporal::{DAYS, MICROS_PER_DAY};

/// Returns the column in the type `kind`, or `None` if its values must be converted one by one.
pub(super) fn convert_unchanged(array: &ArrayRef, kind: &ColumnType) -> Result<Option<ArrayRef>> {
    use DataType::*;
    // Each value of these types is checked as it is pushed.
    if matches!(
        kind,
        ColumnType::Uuid | ColumnType::Fixed(_) | ColumnType::Json
    ) {
        return Ok(None);
    }
    if is_usable_as_is(array, kind) {
        return Ok(Some(array.clone()));
    }
    let from = array.data_type();
    let to = kind.arrow_type();
    Ok(match (from, &to) {
        (Float32 | Int8 | Int16 | Int32, Float64) => Some(cast(array, &to)?),
        (_, Int32 | Int64) if from.is_integer() => cast_to_integers(array, kind),
        (
            &(Decimal64(digits, places) | Decimal128(digits, places)),
            &Decimal128(precision, scale),
        ) if places == scale && digits <= precision && precision <= ColumnType::NARROW_DIGITS => {
            Some(to_decimal64(array, precision, scale))
        }
        (
            Decimal32(_, places) | Decimal64(_, places) | Decimal128(_, places),
            Decimal128(_, scale),
        ) if places <= scale => cast_to_decimals(array, &to),
        (_, Decimal128(..)) if from.is_integer() => cast_to_decimals(array, &to),
        _ => None,
    })
}

/// Returns whether batches can carry the column as it is, and all its values are valid for `kind`.
fn is_usable_as_is(array: &ArrayRef, kind: &ColumnType) -> bool {
    use DataType::*;
    match (array.data_type(), kind.arrow_type()) {
        (Boolean, Boolean) | (Binary, Binary) | (Float32, Float32) | (Float64, Float64) => true,
        (Utf8, Utf8) => text_fits(array, kind.max_bytes()),
        (Dictionary(codes, values), Utf8) if **codes == UInt16 && **values == Utf8 => {
            text_fits(array.as_any_dictionary().values(), kind.max_bytes())
        }
        (Date32, Date32) => days_are_in_range(array.as_primitive::<Date32Type>().values()),
        (Time64(TimeUnit::Microsecond), Time64(TimeUnit::Microsecond)) => {
            let times = array.as_primitive::<Time64MicrosecondType>().values();
            times
                .iter()
                .all(|micros| (0..MICROS_PER_DAY).contains(micros))
        }
        (own @ Timestamp(TimeUnit::Microsecond, _), wanted) if *own == wanted => {
            let places = match kind {
                ColumnType::DateTime(places) => *places,
                _ => 6,
            };
            times_fit(
                array.as_primitive::<TimestampMicrosecondType>().values(),
                places,
            )
        }
        _ => false,
    }
}

fn text_fits(text: &dyn Array, max_bytes: usize) -> bool {
    if max_bytes == usize::MAX {
        return true;
    }
    let mut lengths = text.as_string::<i32>().offsets().lengths();
    lengths.all(|length| length <= max_bytes)
}

/// Returns whether all times are within the calendar, and have at most so many places.
fn times_fit(times: &[i64], places: u8) -> bool {
    let calendar = DAYS.start() * MICROS_PER_DAY..(DAYS.end() + 1) * MICROS_PER_DAY;
    let are_in_calendar = vectorised(
        #[inline(always)]
        || {
            let mut all_within = true;
            for time in times {
                all_within &= calendar.contains(time);
            }
            all_within
        },
    );
    let unit = 10i64.pow(6 - u32::from(places));
    are_in_calendar && (unit == 1 || times.iter().all(|time| time % unit == 0))
}

fn days_are_in_range(days: &[i32]) -> bool {
    // The loop has no early exit, so that the compiler can vectorise it.
    let mut all_in_range = true;
    for &day in days {
        all_in_range &= DAYS.contains(&i64::from(day));
    }
    all_in_range
}

/// Casts a column, unless one of its values does not fit the new type.
fn checked_cast(array: &ArrayRef, to: &DataType) -> Option<ArrayRef> {
    let options = CastOptions {
        safe: false,
        ..Default::default()
    };
    cast_with_options(array, to, &options).ok()
}

fn cast_to_integers(array: &ArrayRef, kind: &ColumnType) -> Option<ArrayRef> {
    let integers = checked_cast(array, &kind.arrow_type())?;
    // The two smallest types are carried in 32 bits, so the cast has not checked their range.
    let fits = match kind {
        ColumnType::TinyInt => all_fit_in::<i8>(&integers),
        ColumnType::SmallInt => all_fit_in::<i16>(&integers),
        _ => true,
    };
    if fits { Some(integers) } else { None }
}

fn all_fit_in<T: TryFrom<i32>>(integers: &ArrayRef) -> bool {
    let values = integers.as_primitive::<Int32Type>().values();
    values.iter().all(|value| T::try_from(*value).is_ok())
}

/// Casts a column to the `Decimal128` type `to`, and then to 64 bits if its precision allows.
fn cast_to_decimals(array: &ArrayRef, to: &DataType) -> Option<ArrayRef> {
    let wide = checked_cast(array, to)?;
    let decimals = wide.as_primitive::<Decimal128Type>();
    let precision = decimals.precision();
    // Arithmetic can leave a value with more digits than its type says.
    decimals.validate_decimal_precision(precision).ok()?;
    if precision <= ColumnType::NARROW_DIGITS {
        Some(to_decimal64(&wide, precision, decimals.scale()))
    } else {
        Some(wide)
    }
}

/// Gives 64 bits to decimals that already have this scale, and no more than this precision.
fn to_decimal64(array: &ArrayRef, precision: u8, scale: i8) -> ArrayRef {
    let values = match array.as_primitive_opt::<Decimal64Type>() {
        Some(values) => values.clone(),
        None => array
            .as_primitive::<Decimal128Type>()
            .unary(|value| value as i64),
    };
    Arc::new(values.with_data_type(DataType::Decimal64(precision, scale)))
}
