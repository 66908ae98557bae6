//! Builds one typed column from text.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, ArrowPrimitiveType, BooleanArray, BooleanBufferBuilder, PrimitiveArray,
};
use arrow::buffer::NullBuffer;
use arrow::datatypes::*;
use tideload_base::ColumnType;

use super::nested::NestedValues;
use super::strings::Strings;
use super::temporal::{Moment, time_of_day};
use super::{Change, Converted, Issue, Parsed, Zone, fast, number};
use crate::abridge;

/// The values of one column, lying in a buffer of valid UTF-8.
pub(crate) trait Cells {
    fn data(&self) -> &[u8];

    fn len(&self) -> usize;

    /// The span of the buffer that is the value, unless the cell is NULL or needs unescaping.
    fn verbatim(&self, row: usize) -> Option<(usize, usize)>;

    /// Pushes any cell, with no concern for speed.
    fn push_cell(&self, row: usize, builder: &mut ColumnBuilder);
}

enum Values {
    Boolean(Vec<bool>),
    Int32(Vec<i32>),
    Int64(Vec<i64>),
    Int128(Vec<i128>),
    Float(Vec<f32>),
    Double(Vec<f64>),
    Strings(Strings),
    Nested(NestedValues),
}

pub struct ColumnBuilder {
    kind: ColumnType,
    zone: Zone,
    values: Values,
    null_rows: Vec<usize>,
    issues: Vec<Issue>,
}

impl ColumnBuilder {
    pub fn new(kind: &ColumnType, zone: Zone) -> Self {
        use ColumnType::*;
        let values = match kind {
            Boolean => Values::Boolean(Vec::new()),
            TinyInt | SmallInt | Int | Date => Values::Int32(Vec::new()),
            BigInt | Decimal(..=ColumnType::NARROW_DIGITS, _) => Values::Int64(Vec::new()),
            DateTime(_) | TimestampTz | TimestampTzNanos | Time => Values::Int64(Vec::new()),
            LargeInt | Decimal(..) => Values::Int128(Vec::new()),
            Float => Values::Float(Vec::new()),
            Double => Values::Double(Vec::new()),
            Char(_) | Varchar(_) | String | Binary | Uuid | Fixed(_) => {
                Values::Strings(Strings::plain())
            }
            Array(_) | Map(..) | Struct(_) => Values::Nested(NestedValues::new(kind, zone)),
        };
        Self {
            kind: kind.clone(),
            zone,
            values,
            null_rows: Vec::new(),
            issues: Vec::new(),
        }
    }

    /// A builder that gives text as a dictionary for as long as there are few distinct values.
    pub(crate) fn with_dictionary(kind: &ColumnType, zone: Zone) -> Self {
        let plain = Self::new(kind, zone);
        if kind.is_text() {
            Self {
                values: Values::Strings(Strings::coded()),
                ..plain
            }
        } else {
            plain
        }
    }

    /// A column of one value, given as text.
    pub fn single(kind: &ColumnType, zone: Zone, text: Option<&str>) -> Converted {
        let mut builder = Self::new(kind, zone);
        builder.push_option(text);
        builder.finish()
    }

    pub(crate) fn kind(&self) -> &ColumnType {
        &self.kind
    }

    pub(super) fn len(&self) -> usize {
        match &self.values {
            Values::Boolean(values) => values.len(),
            Values::Int32(values) => values.len(),
            Values::Int64(values) => values.len(),
            Values::Int128(values) => values.len(),
            Values::Float(values) => values.len(),
            Values::Double(values) => values.len(),
            Values::Strings(values) => values.len(),
            Values::Nested(values) => values.len(),
        }
    }

    pub fn push_option(&mut self, text: Option<&str>) {
        match text {
            Some(text) => self.push(text.as_bytes()),
            None => self.push_null(),
        }
    }

    pub(crate) fn push_null(&mut self) {
        self.null_rows.push(self.len());
        match &mut self.values {
            Values::Boolean(values) => values.push(false),
            Values::Int32(values) => values.push(0),
            Values::Int64(values) => values.push(0),
            Values::Int128(values) => values.push(0),
            Values::Float(values) => values.push(0.0),
            Values::Double(values) => values.push(0.0),
            Values::Strings(values) => values.push(b""),
            Values::Nested(values) => values.push_placeholder(),
        }
    }

    pub(crate) fn push_invalid(&mut self, text: &[u8]) {
        self.record(self.len(), Change::Invalid, text);
        self.push_null();
    }

    fn record(&mut self, row: usize, change: Change, text: &[u8]) {
        // Only a fault, or the first change of a kind, is ever shown with its value.
        let is_shown =
            change.is_fault() || self.issues.last().is_none_or(|last| last.change != change);
        self.issues.push(Issue {
            row,
            change,
            value: if is_shown {
                abridge(text)
            } else {
                String::new()
            },
        });
    }

    /// Pushes a value, which must be UTF-8 if the column is text.
    pub(crate) fn push(&mut self, text: &[u8]) {
        let row = self.len();
        let trimmed = text.trim_ascii();
        let (kind, zone) = (&self.kind, self.zone);
        let integral = || match *kind {
            ColumnType::Decimal(precision, scale) => number::decimal(trimmed, precision, scale),
            ColumnType::Date => widened(Moment::parse(trimmed)?.date(zone)),
            ColumnType::DateTime(digits) => {
                widened(Moment::parse(trimmed)?.date_time(zone, digits))
            }
            ColumnType::TimestampTz => widened(Moment::parse(trimmed)?.instant(zone, 6)),
            ColumnType::TimestampTzNanos => widened(Moment::parse(trimmed)?.instant(zone, 9)),
            ColumnType::Time => widened(time_of_day(trimmed)),
            _ => number::integer(trimmed, kind.integer_range()?),
        };
        let outcome = match &mut self.values {
            Values::Strings(_) if *kind == ColumnType::Uuid && trimmed.is_empty() => {
                return self.push_null();
            }
            Values::Strings(values) if *kind == ColumnType::Uuid => {
                match uuid::Uuid::try_parse_ascii(trimmed) {
                    Ok(uuid) => {
                        values.push(
                            uuid.hyphenated()
                                .encode_lower(&mut uuid::Uuid::encode_buffer())
                                .as_bytes(),
                        );
                        Some(None)
                    }
                    Err(_) => None,
                }
            }
            Values::Strings(_) if matches!(kind, ColumnType::Fixed(_)) && text.is_empty() => {
                return self.push_null();
            }
            Values::Strings(_) if matches!(*kind, ColumnType::Fixed(bytes) if bytes as usize != text.len()) => {
                None
            }
            Values::Strings(values) => {
                let mut kept = text.len().min(kind.max_bytes());
                while text.get(kept).is_some_and(|byte| byte & 0xc0 == 0x80) {
                    kept -= 1;
                }
                values.push(&text[..kept]);
                Some((kept < text.len()).then_some(Change::TooLong))
            }
            _ if trimmed.is_empty() => return self.push_null(),
            Values::Boolean(values) => store(values, number::boolean(trimmed), |value| value),
            Values::Int32(values) => store(values, integral(), |value| value as i32),
            Values::Int64(values) => store(values, integral(), |value| value as i64),
            Values::Int128(values) => store(values, integral(), |value| value),
            Values::Float(values) => store(values, number::float(trimmed), |value| value),
            Values::Double(values) => store(values, number::double(trimmed), |value| value),
            Values::Nested(values) => values.push_json(trimmed).then_some(None),
        };
        match outcome {
            Some(None) => {}
            Some(Some(change)) => self.record(row, change, text),
            None => self.push_invalid(text),
        }
    }

    /// Pushes a block of cells. Each run of usual values goes through one tight loop for the column's type.
    pub(crate) fn extend(&mut self, cells: &impl Cells) {
        let mut row = 0;
        while row < cells.len() {
            row = self.extend_fast(cells, row);
            if row < cells.len() {
                cells.push_cell(row, self);
                row += 1;
            }
        }
    }

    /// Returns the first row, from `from` on, that needs the full grammar.
    fn extend_fast(&mut self, cells: &impl Cells, from: usize) -> usize {
        use ColumnType::*;
        let max_bytes = self.kind.max_bytes();
        match (&mut self.values, &self.kind) {
            (_, Uuid | Fixed(_)) => from,
            (Values::Int32(values), Date) => fill(values, cells, from, |data, start, end| {
                fast::date(data, start, end)
            }),
            (Values::Int32(values), kind) => {
                let greatest = kind
                    .integer_range()
                    .map_or(0, |(_, greatest)| greatest as i64);
                fill(values, cells, from, |data, start, end| {
                    fast::integer(data, start, end)
                        .filter(|value| value.abs() <= greatest)
                        .map(|value| value as i32)
                })
            }
            (Values::Int64(values), BigInt) => fill(values, cells, from, |data, start, end| {
                fast::integer(data, start, end)
            }),
            (Values::Int64(values), &Decimal(precision, scale)) => {
                fill(values, cells, from, |data, start, end| {
                    fast::decimal(data, start, end, precision.into(), scale.into())
                })
            }
            (Values::Int64(values), &DateTime(digits @ ..=6)) => {
                fill(values, cells, from, |data, start, end| {
                    fast::date_time(data, start, end, digits.into())
                })
            }
            (Values::Int128(values), &Decimal(_, scale @ ..=ColumnType::NARROW_DIGITS)) => {
                fill(values, cells, from, |data, start, end| {
                    fast::decimal(data, start, end, 18, scale.into()).map(i128::from)
                })
            }
            (Values::Double(values), _) => fill(values, cells, from, |data, start, end| {
                let value: f64 = fast_float2::parse(&data[start..end]).ok()?;
                (value.abs() < 9e15 && (value != 0.0 || end - start < 5)).then_some(value)
            }),
            (Values::Float(values), _) => fill(values, cells, from, |data, start, end| {
                fast_float2::parse::<f32, _>(&data[start..end])
                    .ok()
                    .filter(|value| end - start <= 7 && value.is_normal())
            }),
            (Values::Strings(Strings::Coded { codes, dictionary }), _) => {
                fill(codes, cells, from, |data, start, end| {
                    (end - start <= max_bytes).then(|| dictionary.code(data, start, end))?
                })
            }
            (Values::Strings(Strings::Plain(plain)), _) => {
                for row in from..cells.len() {
                    match cells.verbatim(row) {
                        Some((start, end)) if end - start <= max_bytes => {
                            plain.push(cells.data(), start, end)
                        }
                        _ => return row,
                    }
                }
                cells.len()
            }
            _ => from,
        }
    }

    /// Takes the column. The builder goes on with the same dictionary and a like capacity.
    pub fn finish(&mut self) -> Converted {
        let nulls = (!self.null_rows.is_empty()).then(|| {
            let mut valid = BooleanBufferBuilder::new(self.len());
            valid.append_n(self.len(), true);
            self.null_rows
                .drain(..)
                .for_each(|row| valid.set_bit(row, false));
            NullBuffer::new(valid.finish())
        });
        let mut issues = std::mem::take(&mut self.issues);
        let plain = self.kind.arrow_type();
        let array = match (&mut self.values, &self.kind) {
            (Values::Boolean(values), _) => {
                Arc::new(BooleanArray::new(values.drain(..).collect(), nulls))
            }
            (Values::Int32(values), ColumnType::Date) => {
                primitive::<Date32Type>(values, nulls, plain)
            }
            (Values::Int32(values), _) => primitive::<Int32Type>(values, nulls, plain),
            (Values::Int64(values), ColumnType::BigInt) => {
                primitive::<Int64Type>(values, nulls, plain)
            }
            (Values::Int64(values), &ColumnType::Decimal(precision, scale)) => {
                primitive::<Decimal64Type>(
                    values,
                    nulls,
                    DataType::Decimal64(precision, scale as i8),
                )
            }
            (Values::Int64(values), ColumnType::Time) => {
                primitive::<Time64MicrosecondType>(values, nulls, plain)
            }
            (Values::Int64(values), kind) if kind.is_in_nanoseconds() => {
                primitive::<TimestampNanosecondType>(values, nulls, plain)
            }
            (Values::Int64(values), _) => {
                primitive::<TimestampMicrosecondType>(values, nulls, plain)
            }
            (Values::Int128(values), _) => primitive::<Decimal128Type>(values, nulls, plain),
            (Values::Float(values), _) => primitive::<Float32Type>(values, nulls, plain),
            (Values::Double(values), _) => primitive::<Float64Type>(values, nulls, plain),
            (Values::Strings(values), kind) => values.finish(nulls, !kind.is_binary()),
            (Values::Nested(values), kind) => values.finish(kind, nulls, &mut issues),
        };
        Converted { array, issues }
    }
}

fn widened<T: Into<i128>>(parsed: Parsed<T>) -> Parsed<i128> {
    parsed.map(|(value, change)| (value.into(), change))
}

fn store<T, U>(
    values: &mut Vec<U>,
    parsed: Parsed<T>,
    narrow: impl Fn(T) -> U,
) -> Option<Option<Change>> {
    parsed.map(|(value, change)| {
        values.push(narrow(value));
        change
    })
}

#[inline(never)]
fn fill<T>(
    values: &mut Vec<T>,
    cells: &impl Cells,
    from: usize,
    mut parse: impl FnMut(&[u8], usize, usize) -> Option<T>,
) -> usize {
    // A local vector keeps its length in a register.
    let mut filled = std::mem::take(values);
    let (data, before) = (cells.data(), filled.len());
    for row in from..cells.len() {
        let Some((start, end)) = cells.verbatim(row) else {
            break;
        };
        let Some(value) = parse(data, start, end) else {
            break;
        };
        filled.push(value);
    }
    *values = filled;
    from + values.len() - before
}

/// Takes a vector, and leaves room for a batch a little larger.
pub(super) fn take_values<T>(values: &mut Vec<T>) -> Vec<T> {
    std::mem::replace(values, Vec::with_capacity(values.len() * 17 / 16))
}

fn primitive<T: ArrowPrimitiveType>(
    values: &mut Vec<T::Native>,
    nulls: Option<NullBuffer>,
    data_type: DataType,
) -> ArrayRef {
    Arc::new(PrimitiveArray::<T>::new(take_values(values).into(), nulls).with_data_type(data_type))
}
