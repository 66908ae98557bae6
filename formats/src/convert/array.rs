//! Converts an Arrow column of any type to a column type.
//!
//! The common pairs of types have direct paths. Any other value is printed and parsed, so that it
//! converts as the same value in a text file would.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, Int64Array, Int64Builder};
use arrow::compute::cast;
use arrow::datatypes::*;
use tideload_base::{ColumnType, Result};

use super::nested::convert_nested;
use super::print::Printer;
use super::spelling::Spelling;
use super::temporal::{DAYS, MICROS_PER_DAY, round_time};
use super::unchanged::convert_unchanged;
use super::unions::convert_union;
use super::{Change, ColumnBuilder, Converted, Issue, Parsed, WORKING_DECIMAL, Zone, parsed};
use crate::abridge;

/// Gives a column of a batch its plain type: see [`ColumnType::arrow_type`].
pub fn widen(array: &ArrayRef) -> Result<ArrayRef> {
    Ok(match array.data_type() {
        DataType::Dictionary(_, values) => cast(array, values)?,
        &DataType::Decimal64(precision, scale) => {
            let wide = array
                .as_primitive::<Decimal64Type>()
                .unary::<_, Decimal128Type>(i128::from);
            Arc::new(wide.with_data_type(DataType::Decimal128(precision, scale)))
        }
        _ => array.clone(),
    })
}

/// Converts a column to the type `kind`, and reports each value that changes. An instant becomes
/// the wall-clock time in `zone`, and the other way round.
pub fn convert_array(array: &ArrayRef, kind: &ColumnType, zone: Zone) -> Result<Converted> {
    convert_spelled(array, kind, zone, Spelling::PLAIN)
}

/// Does as [`convert_array`], for a source that writes its text and numbers in its own way.
pub(crate) fn convert_spelled(
    array: &ArrayRef,
    kind: &ColumnType,
    zone: Zone,
    spelling: &Spelling,
) -> Result<Converted> {
    use DataType::*;
    let own = array.data_type();
    let is_spelled = own.is_string() || own.is_numeric() || matches!(own, Dictionary(..));
    let of_values = if is_spelled {
        spelling
    } else {
        Spelling::PLAIN
    };
    let mut builder = ColumnBuilder::spelled(kind, zone, of_values);
    let takes_as_is = match &builder.reading {
        Some(reading) => own.is_numeric() && !reading.has_nulls(),
        None => true,
    };
    if takes_as_is && let Some(same_values) = convert_unchanged(array, kind)? {
        return Ok(same_values.into());
    }
    let again = |array: ArrayRef| convert_spelled(&array, kind, zone, spelling);
    match own {
        Dictionary(..) => return again(widen(array)?),
        RunEndEncoded(_, values) => return again(cast(array, values.data_type())?),
        LargeUtf8 | Utf8View => return again(cast(array, &Utf8)?),
        LargeBinary | BinaryView | FixedSizeBinary(_) => return again(cast(array, &Binary)?),
        Timestamp(..) | Date32 | Date64 if kind.is_temporal() => {
            return convert_times(array, kind, zone);
        }
        Boolean if kind.is_number() => return convert_array(&cast(array, &Int32)?, kind, zone),
        Union(..) => return convert_union(array.as_union(), &again),
        Null => {
            for _ in 0..array.len() {
                builder.push_null();
            }
        }
        Utf8 => builder.extend(array.as_string::<i32>(), 0..array.len()),
        Binary => push_binary(&mut builder, array.as_binary::<i32>(), kind),
        _ => {
            if let Some(nested) = convert_nested(array, kind, zone, spelling)? {
                return Ok(nested);
            }
            push_printed(&mut builder, array, zone)?;
        }
    }
    Ok(builder.finish())
}

/// Pushes bytes as they are into a binary column, and as text into any other. A UUID column also
/// takes the 16 bytes of a UUID.
fn push_binary(builder: &mut ColumnBuilder, array: &BinaryArray, kind: &ColumnType) {
    for value in array {
        let Some(bytes) = value else {
            builder.push_null();
            continue;
        };
        if *kind == ColumnType::Uuid
            && let Ok(sixteen_bytes) = bytes.try_into()
        {
            let text = uuid::Uuid::from_bytes(sixteen_bytes).to_string();
            builder.push(text.as_bytes());
        } else if kind.is_binary() || str::from_utf8(bytes).is_ok() {
            builder.push(bytes);
        } else {
            builder.push_invalid(bytes);
        }
    }
}

/// Prints each value, and pushes its text.
fn push_printed(builder: &mut ColumnBuilder, array: &ArrayRef, zone: Zone) -> Result<()> {
    // The eighteen places of the working type are our choice, so their trailing zeros are dropped.
    let drops_zeros = *array.data_type() == WORKING_DECIMAL.arrow_type();
    let printer = Printer::new(array, zone)?;
    for row in 0..array.len() {
        if array.is_null(row) {
            builder.push_null();
            continue;
        }
        let printed = printer.print(row)?;
        let mut text = printed.as_str();
        if drops_zeros {
            text = text.trim_end_matches('0').trim_end_matches('.');
        }
        builder.push_number(text.as_bytes());
    }
    Ok(())
}

/// What the integers of an Arrow date or timestamp column mean.
struct TimeSource {
    tick: Tick,
    /// Whether the values are instants, rather than wall-clock times.
    is_instant: bool,
}

/// The length of time that an integer counts.
enum Tick {
    Nanosecond,
    Micros(i64),
}

impl TimeSource {
    fn of(data_type: &DataType) -> Self {
        let tick = match data_type {
            DataType::Timestamp(TimeUnit::Second, _) => Tick::Micros(1_000_000),
            DataType::Timestamp(TimeUnit::Millisecond, _) | DataType::Date64 => Tick::Micros(1_000),
            DataType::Timestamp(TimeUnit::Microsecond, _) => Tick::Micros(1),
            DataType::Timestamp(TimeUnit::Nanosecond, _) => Tick::Nanosecond,
            _ => Tick::Micros(MICROS_PER_DAY),
        };
        let is_instant = matches!(data_type, DataType::Timestamp(_, Some(_)));
        Self { tick, is_instant }
    }

    /// Converts one value to the unit of `kind`, which must be temporal.
    #[inline]
    fn convert(&self, ticks: i64, kind: &ColumnType, zone: Zone) -> Parsed<i64> {
        let mut nanos = 0;
        let micros = match self.tick {
            Tick::Micros(micros_per_tick) => ticks.checked_mul(micros_per_tick)?,
            Tick::Nanosecond => {
                nanos = ticks.rem_euclid(1000) as u32;
                ticks.div_euclid(1000)
            }
        };
        match *kind {
            ColumnType::DateTime(digits) => {
                round_time(self.wall_clock(micros, zone), nanos, digits)
            }
            ColumnType::TimestampTz => round_time(self.instant(micros, zone), nanos, 6),
            ColumnType::TimestampTzNanos => round_time(self.instant(micros, zone), nanos, 9),
            _ => {
                let wall_clock = self.wall_clock(micros, zone);
                let days = wall_clock.div_euclid(MICROS_PER_DAY);
                if !DAYS.contains(&days) {
                    return None;
                }
                let has_time = wall_clock.rem_euclid(MICROS_PER_DAY) != 0 || nanos != 0;
                parsed(days, Change::Cut, has_time)
            }
        }
    }

    fn wall_clock(&self, micros: i64, zone: Zone) -> i64 {
        if self.is_instant {
            zone.wall_clock(micros)
        } else {
            micros
        }
    }

    fn instant(&self, micros: i64, zone: Zone) -> i64 {
        if self.is_instant {
            micros
        } else {
            zone.instant(micros)
        }
    }
}

/// Converts a column of dates or timestamps to a temporal type.
fn convert_times(array: &ArrayRef, kind: &ColumnType, zone: Zone) -> Result<Converted> {
    let source = TimeSource::of(array.data_type());
    let printer = Printer::new(array, zone)?;
    let all_ticks = cast(array, &DataType::Int64)?;
    let mut values = Int64Builder::with_capacity(array.len());
    let mut issues = Vec::new();
    for (row, ticks) in all_ticks.as_primitive::<Int64Type>().iter().enumerate() {
        let Some(ticks) = ticks else {
            values.append_null();
            continue;
        };
        let change = match source.convert(ticks, kind, zone) {
            Some((value, change)) => {
                values.append_value(value);
                change
            }
            None => {
                values.append_null();
                Some(Change::Invalid)
            }
        };
        if let Some(change) = change {
            // Only a fault, or the first change, is ever shown with its value.
            let mut shown = String::new();
            if change.is_fault() || issues.is_empty() {
                shown = printer.print(row).unwrap_or_else(|_| ticks.to_string());
            }
            let value = abridge(shown.as_bytes());
            issues.push(Issue { row, change, value });
        }
    }
    let array = as_temporal(values.finish(), kind);
    Ok(Converted { array, issues })
}

/// Gives integers that are already in the unit of `kind` its Arrow type.
fn as_temporal(values: Int64Array, kind: &ColumnType) -> ArrayRef {
    if *kind == ColumnType::Date {
        Arc::new(values.unary::<_, Date32Type>(|days| days as i32))
    } else if kind.is_in_nanoseconds() {
        let times = values.reinterpret_cast::<TimestampNanosecondType>();
        Arc::new(times.with_data_type(kind.arrow_type()))
    } else {
        let times = values.reinterpret_cast::<TimestampMicrosecondType>();
        Arc::new(times.with_data_type(kind.arrow_type()))
    }
}
