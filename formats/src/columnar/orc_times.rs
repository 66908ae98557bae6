//! The times of an ORC stripe, at any depth, as their writer meant them.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use arrow::datatypes::*;
use chrono::{DateTime, Offset, TimeZone};
use chrono_tz::Tz;
use tideload_base::Result;

use super::calendar::{FIRST_ZONED_INSTANT, gregorian_time, old_wall_clock};
use super::leaves::{map_arrays, map_fields};
use super::orc_footer::is_spark_wall_clock;
use crate::convert::Zone;
use crate::convert::temporal::{MICROS_PER_DAY, MICROS_PER_SECOND};

const NANOS_PER_SECOND: i128 = 1_000_000_000;
/// From 1900 to 2099, orc-rust and every writer agree on what clocks show. This is in microseconds.
const AGREED_TIMES: Range<i64> = FIRST_ZONED_INSTANT + MICROS_PER_DAY..47_480 * MICROS_PER_DAY;

/// Only as a decimal does orc-rust give every time, whatever its year and its fraction.
pub(super) fn with_times_as_decimals(schema: &Schema) -> Schema {
    let mut as_decimal = |leaf: Field| match leaf.data_type() {
        DataType::Timestamp(..) => leaf.with_data_type(DataType::Decimal128(38, 9)),
        _ => leaf,
    };
    let fields: Vec<Field> = schema
        .fields()
        .iter()
        .map(|field| map_fields(field, &mut as_decimal))
        .collect();
    Schema::new(fields)
}

/// How the writer of a stripe counted time.
#[derive(Clone, Copy)]
pub(super) struct Clocks {
    pub zone: Option<Tz>,
    pub is_from_java: bool,
    pub is_julian: bool,
}

impl Clocks {
    /// Corrects the nanoseconds that orc-rust gives for a time.
    fn correct(self, nanos: i128) -> i128 {
        let Ok(read) = i64::try_from(nanos.div_euclid(1000)) else {
            return nanos;
        };
        if AGREED_TIMES.contains(&read) {
            return nanos;
        }
        let mut meant = read;
        if let Some(zone) = self.zone {
            let instant = read - listed_offset(zone, read);
            meant = if self.is_from_java {
                old_wall_clock(Zone::Named(zone), instant)
            } else {
                Zone::Named(zone).wall_clock(instant)
            };
        }
        if self.is_julian {
            meant = gregorian_time(meant);
        }
        nanos + i128::from(meant - read) * 1000
    }
}

/// Returns the microseconds that orc-rust has added to an instant to get this wall-clock time.
fn listed_offset(zone: Tz, wall_clock: i64) -> i64 {
    let Some(time) = DateTime::from_timestamp_micros(wall_clock) else {
        return 0;
    };
    let offset = zone
        .offset_from_local_datetime(&time.naive_utc())
        .earliest();
    offset.map_or(0, |offset| {
        i64::from(offset.fix().local_minus_utc()) * MICROS_PER_SECOND
    })
}

/// A column, or a part of one, that is not nested.
struct Leaf {
    field: Field,
    /// The nanoseconds within which its times lie, if the stripe says.
    span: Option<Range<i128>>,
}

/// Turns what [`with_times_as_decimals`] changed back into timestamps.
pub(super) struct StripeTimes {
    /// The leaves of each column.
    columns: Vec<Vec<Leaf>>,
    clocks: Clocks,
}

impl StripeTimes {
    /// `spans` has one item for each leaf of the columns.
    pub(super) fn new<'a>(
        fields: impl Iterator<Item = &'a Field>,
        mut spans: impl Iterator<Item = Option<Range<i128>>>,
        clocks: Clocks,
    ) -> Self {
        let mut columns = Vec::new();
        for field in fields {
            let mut leaves = Vec::new();
            map_fields(field, &mut |leaf| {
                leaves.push(Leaf {
                    field: leaf.clone(),
                    span: spans.next().flatten(),
                });
                leaf
            });
            columns.push(leaves);
        }
        Self { columns, clocks }
    }

    pub(super) fn restore(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let mut fields = Vec::with_capacity(batch.num_columns());
        let mut columns = Vec::with_capacity(batch.num_columns());
        for (array, leaves) in batch.columns().iter().zip(&self.columns) {
            let mut array = array.clone();
            if leaves
                .iter()
                .any(|leaf| matches!(leaf.field.data_type(), DataType::Timestamp(..)))
            {
                let mut leaves = leaves.iter();
                array = map_arrays(array, &mut |values| match leaves.next() {
                    Some(leaf) => self.restore_leaf(values, leaf),
                    None => values,
                })?;
            }
            fields.push(Field::new("", array.data_type().clone(), true));
            columns.push(array);
        }
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        Ok(RecordBatch::try_new_with_options(
            Arc::new(Schema::new(fields)),
            columns,
            &options,
        )?)
    }

    /// Gives exact timestamps where 64 bits of nanoseconds allow, and microseconds otherwise.
    fn restore_leaf(&self, values: ArrayRef, leaf: &Leaf) -> ArrayRef {
        let DataType::Timestamp(_, zone) = leaf.field.data_type() else {
            return values;
        };
        if is_spark_wall_clock(&leaf.field) {
            return Arc::new(
                values
                    .as_primitive::<Int64Type>()
                    .reinterpret_cast::<TimestampMicrosecondType>(),
            );
        }
        let mut clocks = self.clocks;
        if zone.is_some() {
            clocks.zone = None;
        }
        let wrapped_span = leaf
            .span
            .as_ref()
            .filter(|span| span.start < 0 && !clocks.is_from_java);
        let nanos = values
            .as_primitive::<Decimal128Type>()
            .unary::<_, Decimal128Type>(|nanos| {
                clocks.correct(wrapped_span.map_or(nanos, |span| undo_wrapping(nanos, span)))
            });
        if let Ok(exact) = nanos.try_unary::<_, TimestampNanosecondType, _>(i64::try_from) {
            return Arc::new(exact.with_timezone_opt(zone.clone()));
        }
        let micros = nanos.unary::<_, TimestampMicrosecondType>(round_to_micros);
        Arc::new(micros.with_timezone_opt(zone.clone()))
    }
}

fn round_to_micros(nanos: i128) -> i64 {
    let micros = (nanos + 500).div_euclid(1000);
    micros.clamp(i64::MIN.into(), i64::MAX.into()) as i64
}

/// Mends a time before 1970 that Arrow's writer stored.
///
/// That writer stores a negative fraction, which orc-rust reads as unsigned: the time comes out
/// 2^64, 2^63 or 2^61 nanoseconds late. It then lies outside the span of its stripe; or, where the
/// writer had whole microseconds, it ends in the 616 that 2^64 does.
fn undo_wrapping(nanos: i128, span: &Range<i128>) -> i128 {
    for bits in [64, 63, 61] {
        let is_suspect = !span.contains(&nanos) || (bits == 64 && nanos.rem_euclid(1000) == 616);
        if !is_suspect {
            continue;
        }
        let mut earlier = nanos - (1i128 << bits);
        // orc-rust has also taken off a second, unless the time is in the last one of 1969.
        if earlier < -NANOS_PER_SECOND {
            earlier += NANOS_PER_SECOND;
        }
        if earlier < 0 && span.contains(&earlier) {
            return earlier;
        }
    }
    nanos
}
