//! The types of an ORC file, and the streams that hold the values of each.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{cast, filter, is_not_null};
use arrow::datatypes::*;
use orc_rust::proto::stream::Kind as StreamKind;
use orc_rust::proto::r#type::Kind;
use orc_rust::proto::{ColumnEncoding, Type, column_encoding};
use tideload_base::{Error, Result};

use super::runs;

/// ORC counts seconds from the start of 2015.
const EPOCH_SECONDS: i64 = 1_420_070_400;
const NANOS_PER_SECOND: i128 = 1_000_000_000;
/// Readers take a second off a time before 1970 whose fraction has at least this many nanoseconds.
const LEAST_BORROWING_FRACTION: i128 = 1_000_000;

/// Returns the types of an array's elements, of a map's keys and values, or of a struct's members.
fn parts_of(data_type: &DataType) -> &[FieldRef] {
    match data_type {
        DataType::Struct(members) => members,
        DataType::List(element) => std::slice::from_ref(element),
        DataType::Map(entries, _) => parts_of(entries.data_type()),
        _ => &[],
    }
}

/// Appends a type and then the types inside it, which is the order in which ORC numbers columns.
pub(super) fn add_types(data_type: &DataType, types: &mut Vec<Type>) -> Result<()> {
    let mut own = Type::default();
    own.set_kind(match data_type {
        DataType::Boolean => Kind::Boolean,
        DataType::Int8 => Kind::Byte,
        DataType::Int16 => Kind::Short,
        DataType::Int32 => Kind::Int,
        DataType::Int64 => Kind::Long,
        DataType::Float32 => Kind::Float,
        DataType::Float64 => Kind::Double,
        DataType::Utf8 => Kind::String,
        DataType::Binary => Kind::Binary,
        DataType::Date32 => Kind::Date,
        DataType::Timestamp(_, None) => Kind::Timestamp,
        DataType::Timestamp(..) => Kind::TimestampInstant,
        DataType::Decimal128(..) => Kind::Decimal,
        DataType::List(_) => Kind::List,
        DataType::Map(..) => Kind::Map,
        DataType::Struct(_) => Kind::Struct,
        other => return Err(Error::internal(format_args!("ORC has no {other}"))),
    });
    match data_type {
        DataType::Decimal128(precision, scale) => {
            own.precision = Some((*precision).into());
            own.scale = Some(*scale as u32);
        }
        DataType::Struct(members) => {
            own.field_names = members.iter().map(|member| member.name().clone()).collect()
        }
        _ => {}
    }
    let index = types.len();
    types.push(own);
    for part in parts_of(data_type) {
        let part_index = types.len() as u32;
        types[index].subtypes.push(part_index);
        add_types(part.data_type(), types)?;
    }
    Ok(())
}

/// Returns whether a time, in nanoseconds since 1970, reads back as itself.
pub(super) fn is_writable(nanos: i128) -> bool {
    !(LEAST_BORROWING_FRACTION - NANOS_PER_SECOND..0).contains(&nanos)
}

/// The bytes of one stream, before compression.
pub(super) struct PlainStream {
    pub column: u32,
    pub kind: StreamKind,
    pub bytes: Vec<u8>,
}

/// The columns of one stripe.
pub(super) struct Stripe {
    pub streams: Vec<PlainStream>,
    /// For each column, at any depth, the number of values that are not NULL.
    pub value_counts: Vec<u64>,
}

impl Stripe {
    /// Starts with the struct that holds the other columns.
    pub(super) fn new(rows: u64) -> Self {
        Self {
            streams: Vec::new(),
            value_counts: vec![rows],
        }
    }

    pub(super) fn encodings(&self) -> Vec<ColumnEncoding> {
        let direct = ColumnEncoding {
            kind: Some(column_encoding::Kind::Direct.into()),
            ..ColumnEncoding::default()
        };
        vec![direct; self.value_counts.len()]
    }

    /// Adds a stream to the column that was added last.
    fn add(&mut self, kind: StreamKind, bytes: Vec<u8>) {
        let column = self.value_counts.len() as u32 - 1;
        self.streams.push(PlainStream {
            column,
            kind,
            bytes,
        });
    }

    /// Adds the next column. `stored` is its type in the file, whose integers may be narrower.
    pub(super) fn add_column(&mut self, array: &ArrayRef, stored: &DataType) -> Result<()> {
        self.value_counts
            .push((array.len() - array.null_count()) as u64);
        let mut values = array.clone();
        if let Some(nulls) = array.nulls().filter(|nulls| nulls.null_count() > 0) {
            self.add(StreamKind::Present, runs::bits(nulls.iter()));
            values = filter(array, &is_not_null(array)?)?;
        }
        let parts = match stored {
            DataType::Struct(_) => values.as_struct().columns().to_vec(),
            DataType::List(_) => {
                let list = values.as_list::<i32>();
                let own = self.add_lengths(list.offsets());
                vec![list.values().slice(own.start, own.len())]
            }
            DataType::Map(..) => {
                let map = values.as_map();
                let own = self.add_lengths(map.offsets());
                map.entries().slice(own.start, own.len()).columns().to_vec()
            }
            _ => return self.add_plain(&values, stored),
        };
        for (part, field) in parts.iter().zip(parts_of(stored)) {
            self.add_column(part, field.data_type())?;
        }
        Ok(())
    }

    /// Adds the length of each value, and returns where all the values lie.
    fn add_lengths(&mut self, offsets: &[i32]) -> std::ops::Range<usize> {
        let lengths: Vec<i64> = offsets
            .windows(2)
            .map(|pair| i64::from(pair[1] - pair[0]))
            .collect();
        self.add(StreamKind::Length, runs::unsigned(&lengths));
        offsets[0] as usize..offsets[offsets.len() - 1] as usize
    }

    /// Adds values that are neither NULL nor nested.
    fn add_plain(&mut self, values: &ArrayRef, stored: &DataType) -> Result<()> {
        let integers = || {
            Ok::<_, Error>(
                cast(values, &DataType::Int64)?
                    .as_primitive::<Int64Type>()
                    .values()
                    .clone(),
            )
        };
        let data = match stored {
            DataType::Boolean => runs::bits(values.as_boolean().values().iter()),
            DataType::Int8 => runs::bytes(
                &integers()?
                    .iter()
                    .map(|value| *value as u8)
                    .collect::<Vec<_>>(),
            ),
            DataType::Float32 => values
                .as_primitive::<Float32Type>()
                .values()
                .iter()
                .flat_map(|value| value.to_le_bytes())
                .collect(),
            DataType::Float64 => values
                .as_primitive::<Float64Type>()
                .values()
                .iter()
                .flat_map(|value| value.to_le_bytes())
                .collect(),
            DataType::Utf8 | DataType::Binary => {
                let bytes = cast(values, &DataType::Binary)?;
                let bytes = bytes.as_binary::<i32>();
                bytes.value_data()[self.add_lengths(bytes.offsets())].to_vec()
            }
            DataType::Decimal128(_, scale) => {
                self.add(
                    StreamKind::Secondary,
                    runs::signed(&vec![i64::from(*scale); values.len()]),
                );
                let mut data = Vec::new();
                for value in values.as_primitive::<Decimal128Type>().values() {
                    runs::push_signed(*value, &mut data);
                }
                data
            }
            DataType::Timestamp(unit, _) => self.add_fractions(&integers()?, *unit),
            _ => runs::signed(&integers()?),
        };
        self.add(StreamKind::Data, data);
        Ok(())
    }

    /// Adds the fractions of some times, and returns the stream of their seconds.
    fn add_fractions(&mut self, ticks: &[i64], unit: TimeUnit) -> Vec<u8> {
        let nanos_per_tick = if unit == TimeUnit::Nanosecond {
            1
        } else {
            1000
        };
        let mut seconds = Vec::with_capacity(ticks.len());
        let mut fractions = Vec::with_capacity(ticks.len());
        for ticks in ticks {
            let nanos = i128::from(*ticks) * nanos_per_tick;
            let fraction = nanos.rem_euclid(NANOS_PER_SECOND);
            let is_borrowed = nanos < 0 && fraction >= LEAST_BORROWING_FRACTION;
            seconds.push(
                nanos.div_euclid(NANOS_PER_SECOND) as i64 + i64::from(is_borrowed) - EPOCH_SECONDS,
            );
            fractions.push(without_zeros(fraction as i64));
        }
        self.add(StreamKind::Secondary, runs::unsigned(&fractions));
        runs::signed(&seconds)
    }
}

/// Drops two or more trailing zeros of a fraction. The lowest three bits count them, less one.
fn without_zeros(mut nanos: i64) -> i64 {
    if nanos == 0 || nanos % 100 != 0 {
        return nanos << 3;
    }
    let mut zeros = 0;
    while nanos % 10 == 0 {
        nanos /= 10;
        zeros += 1;
    }
    (nanos << 3) | (zeros - 1)
}
