//! Builds one typed column from text.

use std::sync::Arc;

use arrow::array::{ArrayRef, ArrowPrimitiveType, BooleanArray, PrimitiveArray};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::*;
use tideload_base::ColumnType;

use super::nested::{NestedValues, Pushed};
use super::null_rows::NullRows;
use super::spelled::Reading;
use super::spelling::{Spelling, Writer};
use super::strings::Strings;
use super::temporal::{Moment, time_of_day};
use super::{Change, Converted, Issue, Parsed, Zone, number};
use crate::abridge;

/// The values pushed so far, in the form that their type is stored in. A NULL has a placeholder.
pub(super) enum Values {
    Boolean(Vec<bool>),
    Int32(Vec<i32>),
    Int64(Vec<i64>),
    Int128(Vec<i128>),
    Float(Vec<f32>),
    Double(Vec<f64>),
    Strings(Strings),
    Nested(NestedValues),
}

/// What a text was in its file.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    Text,
    Number,
}

/// What became of a text that was offered to a column.
enum PushOutcome {
    /// A value was stored, and it is what the text says.
    Exact,
    /// A value was stored, but it differs from the text.
    Changed(Change),
    /// Nothing was stored, because the text means NULL.
    Null,
    /// Nothing was stored, because the text is no value of the column's type.
    Invalid,
}

/// Parses text into a column of one type, and records each value that it changes.
pub struct ColumnBuilder {
    pub(super) kind: ColumnType,
    pub(super) zone: Zone,
    pub(super) values: Values,
    pub(super) nulls: NullRows,
    issues: Vec<Issue>,
    /// How values are read, unless that is by the usual grammar alone.
    pub(super) reading: Option<Arc<Reading>>,
    /// The first member that a struct of this batch had, and its type lacks.
    dropped_member: Option<String>,
}

impl ColumnBuilder {
    /// Makes an empty builder. Times that name no zone of their own are in `zone`.
    pub fn new(kind: &ColumnType, zone: Zone) -> Self {
        Self::spelled(kind, zone, Spelling::PLAIN)
    }

    /// Makes an empty builder for values that are written in their source's own way.
    pub fn spelled(kind: &ColumnType, zone: Zone, spelling: &Spelling) -> Self {
        use ColumnType::*;
        let values = match kind {
            Boolean => Values::Boolean(Vec::new()),
            TinyInt | SmallInt | Int | Date => Values::Int32(Vec::new()),
            BigInt | Decimal(..=ColumnType::NARROW_DIGITS, _) => Values::Int64(Vec::new()),
            DateTime(_) | TimestampTz | TimestampTzNanos | Time => Values::Int64(Vec::new()),
            LargeInt | Decimal(..) => Values::Int128(Vec::new()),
            Float => Values::Float(Vec::new()),
            Double => Values::Double(Vec::new()),
            Char(_) | Varchar(_) | String | Json | Binary | Uuid | Fixed(_) => {
                Values::Strings(Strings::plain())
            }
            Array(_) | Map(..) | Struct(_) => {
                Values::Nested(NestedValues::new(kind, zone, spelling))
            }
        };
        Self {
            kind: kind.clone(),
            zone,
            values,
            nulls: NullRows::default(),
            issues: Vec::new(),
            reading: Reading::of(spelling, kind).map(Arc::new),
            dropped_member: None,
        }
    }

    /// Has an empty builder give text as a dictionary for as long as there are few distinct values.
    pub(crate) fn with_dictionary(mut self) -> Self {
        if self.kind.is_text() {
            self.values = Values::Strings(Strings::coded());
        }
        self
    }

    /// Builds a column of one value from its text. `None` stands for NULL.
    pub fn single(kind: &ColumnType, zone: Zone, text: Option<&str>) -> Converted {
        let mut builder = Self::new(kind, zone);
        builder.push_option(text);
        builder.finish()
    }

    /// Pushes one more value, and takes the column.
    pub(crate) fn finish_with(mut self, text: &str) -> Converted {
        self.push(text.as_bytes());
        self.finish()
    }

    pub(crate) fn kind(&self) -> &ColumnType {
        &self.kind
    }

    /// Returns whether values are read by anything but the usual grammar.
    pub(crate) fn is_spelled(&self) -> bool {
        self.reading.is_some()
    }

    /// Returns how many values have been changed since the last batch.
    pub(crate) fn issue_count(&self) -> usize {
        self.issues.len()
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

    /// Parses and pushes a value, or pushes NULL for `None`.
    pub fn push_option(&mut self, text: Option<&str>) {
        match text {
            Some(text) => self.push(text.as_bytes()),
            None => self.push_null(),
        }
    }

    /// Pushes the default of a column. The table wrote that, so the source's spelling does not apply.
    pub(crate) fn push_default(&mut self, text: Option<&str>) {
        let reading = self.reading.take();
        self.push_option(text);
        self.reading = reading;
    }

    pub(crate) fn push_null(&mut self) {
        self.nulls.mark(self.len());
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

    /// Pushes NULL, and records that `text` was invalid.
    pub(crate) fn push_invalid(&mut self, text: &[u8]) {
        self.record(self.len(), Change::Invalid, text);
        self.push_null();
    }

    /// Records that a struct had a member which its type lacks.
    pub(crate) fn note_dropped_member(&mut self, name: &str) {
        if self.dropped_member.is_none() {
            self.dropped_member = Some(abridge(name.as_bytes()));
        }
    }

    fn record(&mut self, row: usize, change: Change, text: &[u8]) {
        // Only a fault, or the first change of a kind, is ever shown with its value.
        let is_shown =
            change.is_fault() || self.issues.last().is_none_or(|last| last.change != change);
        let value = if is_shown {
            abridge(text)
        } else {
            String::new()
        };
        self.issues.push(Issue { row, change, value });
    }

    /// Parses and pushes a value, which must be UTF-8 if the column is text.
    pub fn push(&mut self, text: &[u8]) {
        self.push_as(text, Form::Text);
    }

    /// Pushes a number that its format had as a number, and so without any separators.
    pub(crate) fn push_number(&mut self, text: &[u8]) {
        self.push_as(text, Form::Number);
    }

    fn push_as(&mut self, text: &[u8], form: Form) {
        let row = self.len();
        let outcome = match self.reading.clone() {
            None => self.parse_and_store(text),
            Some(reading) => self.read_and_store(text, form, &reading),
        };
        match outcome {
            PushOutcome::Exact => {}
            PushOutcome::Changed(change) => self.record(row, change, text),
            PushOutcome::Null => self.push_null(),
            PushOutcome::Invalid => self.push_invalid(text),
        }
    }

    fn read_and_store(&mut self, mut text: &[u8], form: Form, reading: &Reading) -> PushOutcome {
        if reading.trims {
            text = text.trim_ascii();
        }
        if reading.means_null(text) {
            return PushOutcome::Null;
        }
        if let Some(format) = &reading.time_format
            && !text.is_empty()
        {
            let parsed = format
                .read(text)
                .and_then(|moment| moment.stored_as(&self.kind, self.zone));
            return match &mut self.values {
                Values::Int32(values) => store(values, parsed, |value| value as i32),
                Values::Int64(values) => store(values, parsed, |value| value),
                _ => unreachable!("times are stored in 32 or 64 bits"),
            };
        }
        if let Some(separators) = &reading.separators
            && form == Form::Text
        {
            let mut plain = Vec::with_capacity(text.len());
            return match separators.rewrite(text, &mut plain) {
                Some(()) => self.parse_and_store(&plain),
                None => PushOutcome::Invalid,
            };
        }
        if let Some(format) = reading.binary {
            return match format.decode(text) {
                Some(bytes) => self.parse_and_store(&bytes),
                None => PushOutcome::Invalid,
            };
        }
        match (&reading.writer, text) {
            (Writer::Postgres, [b'\\', b'x', digits @ ..]) if self.kind.is_binary() => {
                match hex::decode(digits) {
                    Ok(bytes) => self.parse_and_store(&bytes),
                    Err(_) => PushOutcome::Invalid,
                }
            }
            // Without its `\x`, a bytea is in the escape format, in which a backslash is never data.
            (Writer::Postgres, _) if self.kind.is_binary() && text.contains(&b'\\') => {
                PushOutcome::Invalid
            }
            (Writer::MySql, [bit @ (0 | 1)]) if self.kind == ColumnType::Boolean => {
                self.parse_and_store(&[b'0' + bit])
            }
            _ => self.parse_and_store(text),
        }
    }

    fn parse_and_store(&mut self, text: &[u8]) -> PushOutcome {
        let trimmed = text.trim_ascii();
        let integral = || parse_integral(trimmed, &self.kind, self.zone);
        match &mut self.values {
            Values::Strings(values) => match self.kind {
                ColumnType::Uuid => store_uuid(values, trimmed),
                ColumnType::Json => store_json(values, text),
                ColumnType::Fixed(length) => store_fixed(values, text, length as usize),
                _ => store_text(values, text, self.kind.max_bytes()),
            },
            Values::Nested(values) => match values.push_text(text) {
                Pushed::Whole => PushOutcome::Exact,
                Pushed::Without(member) => {
                    self.note_dropped_member(&member);
                    PushOutcome::Exact
                }
                Pushed::Nothing if trimmed.is_empty() => PushOutcome::Null,
                Pushed::Nothing => PushOutcome::Invalid,
            },
            _ if trimmed.is_empty() => PushOutcome::Null,
            Values::Boolean(values) => store(values, number::boolean(trimmed), |value| value),
            Values::Int32(values) => store(values, integral(), |value| value as i32),
            Values::Int64(values) => store(values, integral(), |value| value as i64),
            Values::Int128(values) => store(values, integral(), |value| value),
            Values::Float(values) => store(values, number::float(trimmed), |value| value),
            Values::Double(values) => store(values, number::double(trimmed), |value| value),
        }
    }

    /// Takes the column. The builder goes on with the same dictionary and a similar capacity.
    pub fn finish(&mut self) -> Converted {
        let nulls = self.nulls.take(self.len());
        let mut issues = std::mem::take(&mut self.issues);
        let plain = self.kind.arrow_type();
        let array = match (&mut self.values, &self.kind) {
            (Values::Boolean(values), _) => {
                let bits = BooleanBuffer::collect_bool(values.len(), |row| values[row]);
                values.clear();
                Arc::new(BooleanArray::new(bits, nulls))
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
        if let Some(member) = self.dropped_member.take()
            && !array.is_empty()
        {
            issues.insert(0, Issue::of_dropped_member(member));
        }
        Converted { array, issues }
    }
}

/// Parses a value of a type that is stored as an integer: an integer, a decimal, a date or a time.
fn parse_integral(text: &[u8], kind: &ColumnType, zone: Zone) -> Parsed<i128> {
    match *kind {
        ColumnType::Decimal(precision, scale) => number::decimal(text, precision, scale),
        _ if kind.is_temporal() => widened(Moment::parse(text)?.stored_as(kind, zone)),
        ColumnType::Time => widened(time_of_day(text)),
        _ => {
            let (least, greatest) = kind.integer_range()?;
            number::integer(text, least..=greatest)
        }
    }
}

fn widened<T: Into<i128>>(parsed: Parsed<T>) -> Parsed<i128> {
    let (value, change) = parsed?;
    Some((value.into(), change))
}

fn store<T, U>(values: &mut Vec<U>, parsed: Parsed<T>, narrow: impl Fn(T) -> U) -> PushOutcome {
    let Some((value, change)) = parsed else {
        return PushOutcome::Invalid;
    };
    values.push(narrow(value));
    match change {
        Some(change) => PushOutcome::Changed(change),
        None => PushOutcome::Exact,
    }
}

/// Stores a UUID in lower case, with hyphens.
fn store_uuid(values: &mut Strings, text: &[u8]) -> PushOutcome {
    if text.is_empty() {
        return PushOutcome::Null;
    }
    let Ok(uuid) = uuid::Uuid::try_parse_ascii(text) else {
        return PushOutcome::Invalid;
    };
    let mut buffer = uuid::Uuid::encode_buffer();
    values.push(uuid.hyphenated().encode_lower(&mut buffer).as_bytes());
    PushOutcome::Exact
}

/// Stores a text as it is, if it is JSON.
fn store_json(values: &mut Strings, text: &[u8]) -> PushOutcome {
    if text.trim_ascii().is_empty() {
        return PushOutcome::Null;
    }
    if serde_json::from_slice::<serde::de::IgnoredAny>(text).is_err() {
        return PushOutcome::Invalid;
    }
    values.push(text);
    PushOutcome::Exact
}

/// Stores bytes if there are exactly `length` of them.
fn store_fixed(values: &mut Strings, bytes: &[u8], length: usize) -> PushOutcome {
    if bytes.is_empty() {
        return PushOutcome::Null;
    }
    if bytes.len() != length {
        return PushOutcome::Invalid;
    }
    values.push(bytes);
    PushOutcome::Exact
}

/// Stores as many whole characters as fit in `max_bytes`.
fn store_text(values: &mut Strings, text: &[u8], max_bytes: usize) -> PushOutcome {
    let mut kept = text.len().min(max_bytes);
    // A byte that starts with the bits 10 continues a UTF-8 character.
    while kept < text.len() && text[kept] & 0xc0 == 0x80 {
        kept -= 1;
    }
    values.push(&text[..kept]);
    if kept < text.len() {
        PushOutcome::Changed(Change::TooLong)
    } else {
        PushOutcome::Exact
    }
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
