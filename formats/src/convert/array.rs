//! Converts an Arrow column of any type to a column type. The common pairs of types have direct paths. Any other
//! value is printed and parsed, so that it converts as the same value in a text file would.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, GenericByteArray, Int64Array, PrimitiveArray};
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::*;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use tideload_base::{ColumnType, Result};

use super::nested::{convert_nested, to_json};
use super::temporal::{DAYS, MICROS_PER_DAY, round_time};
use super::{Cells, Change, ColumnBuilder, Converted, Issue, Parsed, Zone};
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

/// An instant becomes the wall-clock time in `zone`, and the other way round.
pub fn convert_array(array: &ArrayRef, kind: &ColumnType, zone: Zone) -> Result<Converted> {
    use DataType::*;
    if let Some(same_values) = convert_unchanged(array, kind)? {
        return Ok(same_values.into());
    }
    let mut builder = ColumnBuilder::new(kind, zone);
    match array.data_type() {
        Dictionary(..) => return convert_array(&widen(array)?, kind, zone),
        LargeUtf8 | Utf8View => return convert_array(&cast(array, &Utf8)?, kind, zone),
        LargeBinary | BinaryView | FixedSizeBinary(_) => {
            return convert_array(&cast(array, &Binary)?, kind, zone);
        }
        Timestamp(..) | Date32 | Date64 if kind.is_temporal() => {
            return convert_times(array, kind, zone);
        }
        Boolean if kind.is_number() => return convert_array(&cast(array, &Int32)?, kind, zone),
        Null => (0..array.len()).for_each(|_| builder.push_null()),
        Utf8 => builder.extend(array.as_string::<i32>()),
        Binary => {
            for value in array.as_binary::<i32>() {
                match value {
                    Some(bytes) if kind.is_binary() => builder.push(bytes),
                    Some(bytes) if *kind == ColumnType::Uuid && bytes.len() == 16 => {
                        builder.push(
                            uuid::Uuid::from_slice(bytes)
                                .unwrap_or_default()
                                .to_string()
                                .as_bytes(),
                        );
                    }
                    Some(bytes) if str::from_utf8(bytes).is_err() => builder.push_invalid(bytes),
                    Some(bytes) => builder.push(bytes),
                    None => builder.push_null(),
                }
            }
        }
        _ => {
            if let Some(nested) = convert_nested(array, kind, zone)? {
                return Ok(nested);
            }
            // Nobody asked for its eighteen places.
            let is_working = *array.data_type() == super::WORKING_DECIMAL.arrow_type();
            let printer = Printer::new(array, zone)?;
            for row in 0..array.len() {
                let text = array
                    .is_valid(row)
                    .then(|| printer.print(row))
                    .transpose()?;
                builder.push_option(text.as_deref().map(|text| {
                    if is_working {
                        text.trim_end_matches('0').trim_end_matches('.')
                    } else {
                        text
                    }
                }));
            }
        }
    }
    Ok(builder.finish())
}

/// The column in the target type, if that is quick to show to change no value.
fn convert_unchanged(array: &ArrayRef, kind: &ColumnType) -> Result<Option<ArrayRef>> {
    use DataType::*;
    let (from, to) = (array.data_type(), kind.arrow_type());
    let fits = |text: &dyn Array| {
        kind.max_bytes() == usize::MAX
            || text
                .as_string::<i32>()
                .offsets()
                .lengths()
                .all(|length| length <= kind.max_bytes())
    };
    let checked_cast = |to: &DataType| {
        cast_with_options(
            array,
            to,
            &CastOptions {
                safe: false,
                ..Default::default()
            },
        )
        .ok()
    };
    let narrow = match *kind {
        ColumnType::Decimal(precision @ ..=ColumnType::NARROW_DIGITS, scale) => {
            Decimal64(precision, scale as i8)
        }
        _ => to.clone(),
    };
    Ok(match (from, &to) {
        // Each of these values is checked as it is pushed.
        _ if matches!(kind, ColumnType::Uuid | ColumnType::Fixed(_)) => None,
        (Time64(_), Time64(_)) if *from == to => {
            let mut times = array
                .as_primitive::<Time64MicrosecondType>()
                .values()
                .iter();
            times
                .all(|micros| (0..MICROS_PER_DAY).contains(micros))
                .then(|| array.clone())
        }
        (Timestamp(TimeUnit::Microsecond, None), _) if *kind == ColumnType::DateTime(6) => {
            let mut times = array
                .as_primitive::<TimestampMicrosecondType>()
                .values()
                .iter();
            times
                .all(|micros| DAYS.contains(&micros.div_euclid(MICROS_PER_DAY)))
                .then(|| array.clone())
        }
        (Utf8, Utf8) => fits(array).then(|| array.clone()),
        (Dictionary(codes, values), Utf8) if **codes == UInt16 && **values == Utf8 => {
            fits(array.as_any_dictionary().values()).then(|| array.clone())
        }
        (Boolean, Boolean) | (Binary, Binary) | (Float32, Float32) | (Float64, Float64) => {
            Some(array.clone())
        }
        (Float32, Float64) | (Int8 | Int16 | Int32, Float64) => Some(cast(array, &to)?),
        (Date32, Date32) => {
            let days = array.as_primitive::<Date32Type>().values();
            days.iter()
                .fold(true, |all, day| all & DAYS.contains(&(*day).into()))
                .then(|| array.clone())
        }
        (_, Int32 | Int64) if from.is_integer() => {
            checked_cast(&to).filter(|integers| match kind {
                ColumnType::TinyInt => integers
                    .as_primitive::<Int32Type>()
                    .values()
                    .iter()
                    .all(|value| i8::try_from(*value).is_ok()),
                ColumnType::SmallInt => integers
                    .as_primitive::<Int32Type>()
                    .values()
                    .iter()
                    .all(|value| i16::try_from(*value).is_ok()),
                _ => true,
            })
        }
        (
            &(Decimal64(digits, places) | Decimal128(digits, places)),
            &Decimal128(precision, scale),
        ) if places == scale && digits <= precision && matches!(narrow, Decimal64(..)) => {
            let values = match array.as_primitive_opt::<Decimal64Type>() {
                Some(values) => values.clone(),
                None => array
                    .as_primitive::<Decimal128Type>()
                    .unary(|value| value as i64),
            };
            Some(Arc::new(values.with_data_type(narrow)))
        }
        (
            Decimal32(_, places) | Decimal64(_, places) | Decimal128(_, places),
            Decimal128(_, scale),
        ) if places <= scale => {
            checked_cast(&to).and_then(|wide| convert_unchanged_wide(wide, kind, &narrow))
        }
        (_, Decimal128(..)) if from.is_integer() => {
            checked_cast(&to).and_then(|wide| convert_unchanged_wide(wide, kind, &narrow))
        }
        _ => None,
    })
}

/// Narrows a decimal column that already has the target's precision and scale.
fn convert_unchanged_wide(
    wide: ArrayRef,
    kind: &ColumnType,
    narrow: &DataType,
) -> Option<ArrayRef> {
    // Arithmetic can leave a value with more digits than its type says.
    let decimals = wide.as_primitive::<Decimal128Type>();
    decimals
        .validate_decimal_precision(decimals.precision())
        .ok()?;
    if wide.data_type() == narrow {
        Some(wide)
    } else {
        convert_unchanged(&wide, kind).ok()?
    }
}

fn convert_times(array: &ArrayRef, kind: &ColumnType, zone: Zone) -> Result<Converted> {
    let (micros_per_tick, is_instant) = match array.data_type() {
        DataType::Timestamp(unit, own_zone) => {
            let micros = match unit {
                TimeUnit::Second => 1_000_000,
                TimeUnit::Millisecond => 1_000,
                TimeUnit::Microsecond => 1,
                TimeUnit::Nanosecond => 0,
            };
            (micros, own_zone.is_some())
        }
        DataType::Date64 => (1_000, false),
        _ => (MICROS_PER_DAY, false),
    };
    let convert = |ticks: i64| -> Parsed<i64> {
        let (micros, nanos) = match micros_per_tick {
            0 => (ticks.div_euclid(1000), ticks.rem_euclid(1000) as u32),
            _ => (ticks.checked_mul(micros_per_tick)?, 0),
        };
        let wall_clock = || {
            if is_instant {
                zone.wall_clock(micros)
            } else {
                micros
            }
        };
        let instant = || {
            if is_instant {
                micros
            } else {
                zone.instant(micros)
            }
        };
        match *kind {
            ColumnType::DateTime(digits) => round_time(wall_clock(), nanos, digits),
            ColumnType::TimestampTz => round_time(instant(), nanos, 6),
            ColumnType::TimestampTzNanos => round_time(instant(), nanos, 9),
            _ => {
                let (days, time) = (
                    wall_clock().div_euclid(MICROS_PER_DAY),
                    wall_clock().rem_euclid(MICROS_PER_DAY),
                );
                DAYS.contains(&days)
                    .then_some((days, (time != 0 || nanos != 0).then_some(Change::Cut)))
            }
        }
    };
    let (printer, mut issues) = (Printer::new(array, zone)?, Vec::<Issue>::new());
    let ticks = cast(array, &DataType::Int64)?;
    let converted = ticks
        .as_primitive::<Int64Type>()
        .iter()
        .enumerate()
        .map(|(row, ticks)| {
            let ticks = ticks?;
            let (value, change) = convert(ticks)
                .map_or((None, Some(Change::Invalid)), |(value, change)| {
                    (Some(value), change)
                });
            if let Some(change) = change {
                let is_shown = change.is_fault() || issues.is_empty();
                let shown =
                    is_shown.then(|| printer.print(row).unwrap_or_else(|_| ticks.to_string()));
                issues.push(Issue {
                    row,
                    change,
                    value: abridge(shown.unwrap_or_default().as_bytes()),
                });
            }
            value
        });
    let converted: Int64Array = converted.collect();
    let array: ArrayRef = match kind {
        ColumnType::Date => Arc::new(converted.unary::<_, Date32Type>(|days| days as i32)),
        _ if kind.is_in_nanoseconds() => Arc::new(
            converted
                .reinterpret_cast::<TimestampNanosecondType>()
                .with_data_type(kind.arrow_type()),
        ),
        _ => Arc::new(
            converted
                .reinterpret_cast::<TimestampMicrosecondType>()
                .with_data_type(kind.arrow_type()),
        ),
    };
    Ok(Converted { array, issues })
}

impl Cells for GenericByteArray<Utf8Type> {
    fn data(&self) -> &[u8] {
        self.value_data()
    }

    fn len(&self) -> usize {
        Array::len(self)
    }

    #[inline(always)]
    fn verbatim(&self, row: usize) -> Option<(usize, usize)> {
        self.is_valid(row).then(|| {
            (
                self.value_offsets()[row] as usize,
                self.value_offsets()[row + 1] as usize,
            )
        })
    }

    fn push_cell(&self, row: usize, builder: &mut ColumnBuilder) {
        builder.push_option(self.is_valid(row).then(|| self.value(row)));
    }
}

/// Prints values that are not NULL as the text grammar reads them.
pub(super) struct Printer<'a> {
    array: &'a dyn Array,
    zone: Zone,
    formatter: ArrayFormatter<'a>,
}

impl<'a> Printer<'a> {
    pub(super) fn new(array: &'a dyn Array, zone: Zone) -> Result<Self> {
        const OPTIONS: FormatOptions = FormatOptions::new()
            .with_display_error(false)
            .with_timestamp_format(Some("%Y-%m-%d %H:%M:%S%.f"))
            .with_timestamp_tz_format(Some("%Y-%m-%d %H:%M:%S%.f%:z"));
        Ok(Self {
            array,
            zone,
            formatter: ArrayFormatter::try_new(array, &OPTIONS)?,
        })
    }

    pub(super) fn print(&self, row: usize) -> Result<String> {
        // Arrow prints large and small floats with an exponent, which an integer column refuses.
        fn plain<T: ArrowPrimitiveType<Native: ToString>>(
            floats: &PrimitiveArray<T>,
            row: usize,
        ) -> String {
            floats.value(row).to_string()
        }
        Ok(match self.array.data_type() {
            // Arrow drops the digits of a value that has overflowed its precision.
            &DataType::Decimal128(_, scale) => Decimal128Type::format_decimal(
                self.array.as_primitive::<Decimal128Type>().value(row),
                39,
                scale,
            ),
            DataType::Float32 => plain(self.array.as_primitive::<Float32Type>(), row),
            DataType::Float64 => plain(self.array.as_primitive::<Float64Type>(), row),
            DataType::List(_)
            | DataType::LargeList(_)
            | DataType::FixedSizeList(..)
            | DataType::Map(..)
            | DataType::Struct(_) => {
                let mut text = String::new();
                to_json(self.array, row, self.zone, &mut text)?;
                text
            }
            _ => self.formatter.value(row).try_to_string()?,
        })
    }
}

/// Each value as a result shows it. Bytes are in hex.
pub fn to_text(array: &dyn Array, zone: Zone) -> Result<Vec<Option<String>>> {
    let (printer, nulls) = (Printer::new(array, zone)?, array.logical_nulls());
    (0..array.len())
        .map(|row| {
            nulls
                .as_ref()
                .is_none_or(|nulls| nulls.is_valid(row))
                .then(|| printer.print(row))
                .transpose()
        })
        .collect()
}
