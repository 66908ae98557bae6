//! Runs a function of single values over columns. Arguments are converted as a load converts them,
//! and a NULL argument gives NULL.

use std::borrow::Cow;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BinaryBuilder, Float64Array, Float64Builder, Int64Array,
    Int64Builder, StringArray, StringBuilder, TimestampMicrosecondArray, new_null_array,
};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{
    DataType, Field, FieldRef, Float64Type, Int64Type, TimestampMicrosecondType,
};
use chrono::NaiveDateTime;
use datafusion::common::{Result, exec_err, plan_err};
use datafusion::logical_expr::*;
use tideload_base::ColumnType;
use tideload_formats::abridge;
use tideload_formats::convert::{WORKING_DECIMAL, Zone, to_json, to_text};

use super::compiled::time_pattern;
use super::convert::external;
use super::dates::time_of;
use super::functions::{constant_fault, may_find_nothing};
use super::{Clock, Conversions, Losses};

/// What an argument is converted to before the function sees it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Takes {
    Text,
    Int,
    Time,
    Double,
    /// Bytes stay as they are, and anything else is the bytes of its text.
    Bytes,
    /// An integer stays one, and anything else is taken as [`Self::Bytes`].
    IntOrBytes,
    /// The value is spelt as JSON, in which NULL is `null`.
    Json,
}

/// How the type of a function's result is decided.
#[derive(Clone, Debug)]
pub(super) enum Gives {
    /// The result always has this type.
    Type(ColumnType),
    /// The result is a date if the first argument is one, and else a time.
    LikeFirst,
    /// The result is a date if the second argument is a format without a time of day, and else a
    /// time.
    ByFormat,
    /// The result is a number of the same type as the first argument.
    SameNumber,
}

/// What a function gives for one row, before it is converted to the type of the result.
pub(super) enum RowValue<'a> {
    Text(Cow<'a, str>),
    Int(i64),
    /// Microseconds since 1970.
    Micros(i64),
    Double(f64),
    Bytes(Vec<u8>),
}

impl RowValue<'_> {
    pub(super) fn time(time: NaiveDateTime) -> Self {
        Self::Micros(time.and_utc().timestamp_micros())
    }

    pub(super) fn owned(text: String) -> Self {
        Self::Text(text.into())
    }
}

/// The values of one argument, for all rows.
pub(super) struct Argument {
    pub values: Values,
    /// A constant has one value, which serves every row.
    is_constant: bool,
}

pub(super) enum Values {
    Text(StringArray),
    Int(Int64Array),
    Time(TimestampMicrosecondArray),
    Double(Float64Array),
    Bytes(BinaryArray),
}

impl Argument {
    fn array(&self) -> &dyn Array {
        match &self.values {
            Values::Text(array) => array,
            Values::Int(array) => array,
            Values::Time(array) => array,
            Values::Double(array) => array,
            Values::Bytes(array) => array,
        }
    }

    #[inline(always)]
    fn index(&self, row: usize) -> usize {
        if self.is_constant { 0 } else { row }
    }
}

/// The arguments of one call.
pub(super) struct Row<'a> {
    arguments: &'a [Argument],
    row: usize,
    /// The time and the zone of the statement.
    pub clock: Clock,
}

impl<'a> Row<'a> {
    /// Returns how many arguments the call has.
    pub(super) fn count(&self) -> usize {
        self.arguments.len()
    }

    /// Returns an argument that is taken as text, or `None` if it was left out.
    #[inline(always)]
    pub(super) fn text(&self, index: usize) -> Option<&'a str> {
        let argument = self.arguments.get(index)?;
        match &argument.values {
            Values::Text(texts) => Some(texts.value(argument.index(self.row))),
            _ => None,
        }
    }

    /// Returns an argument that is taken as an integer, or the microseconds of one that is taken as
    /// a time. Returns `None` if it was left out.
    #[inline(always)]
    pub(super) fn int(&self, index: usize) -> Option<i64> {
        let argument = self.arguments.get(index)?;
        match &argument.values {
            Values::Int(numbers) => Some(numbers.value(argument.index(self.row))),
            Values::Time(times) => Some(times.value(argument.index(self.row))),
            _ => None,
        }
    }

    /// Returns an argument that is taken as a double, or `None` if it was left out.
    pub(super) fn double(&self, index: usize) -> Option<f64> {
        let argument = self.arguments.get(index)?;
        match &argument.values {
            Values::Double(numbers) => Some(numbers.value(argument.index(self.row))),
            _ => None,
        }
    }

    /// Returns an argument that is taken as bytes, or `None` if it was left out.
    pub(super) fn bytes(&self, index: usize) -> Option<&'a [u8]> {
        let argument = self.arguments.get(index)?;
        match &argument.values {
            Values::Bytes(bytes) => Some(bytes.value(argument.index(self.row))),
            _ => self.text(index).map(str::as_bytes),
        }
    }

    /// Returns an argument that is taken as a time, or `None` if it was left out.
    pub(super) fn time(&self, index: usize) -> Option<NaiveDateTime> {
        time_of(self.int(index)?)
    }
}

/// Computes a function for one row. `None` is NULL.
pub(super) type Body = Arc<dyn for<'a> Fn(&Row<'a>) -> Option<RowValue<'a>> + Send + Sync>;

/// Computes a function of a column and a constant text for all rows at once, if it can.
pub(super) type ColumnBody = fn(&Values, &str) -> Option<ArrayRef>;

/// A function of single values, in the form in which DataFusion calls it.
pub(super) struct RowFunction {
    /// The name that SQL calls the function by.
    pub name: String,
    /// What each argument is converted to.
    pub takes: &'static [Takes],
    /// How many arguments a call may have. Those past `takes` are like its last.
    pub arity: std::ops::RangeInclusive<usize>,
    /// How the type of the result is decided.
    pub gives: Gives,
    /// The code that computes one row.
    pub body: Body,
    /// A quicker way to the same results.
    pub column_body: Option<ColumnBody>,
    /// The time and the zone of the statement.
    pub clock: Clock,
    /// The statement's conversions, which count the values made NULL.
    pub conversions: Conversions,
}

static SIGNATURE: std::sync::LazyLock<Signature> = std::sync::LazyLock::new(|| {
    Signature::one_of(
        vec![TypeSignature::Nullary, TypeSignature::VariadicAny],
        Volatility::Immutable,
    )
});

impl ScalarUDFImpl for RowFunction {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &SIGNATURE
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        plan_err!("the type of {} depends on its arguments", self.name)
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let count = call.arg_fields.len();
        if !self.arity.contains(&count) {
            return plan_err!("{} cannot take {count} arguments", self.name);
        }
        for index in 0..call.scalar_arguments.len() {
            if let Some(text) = constant_text(&call, index)
                && let Some(fault) = constant_fault(&self.name, index, text)
            {
                return plan_err!("in {}: {text:?} {fault}", self.name);
            }
        }
        let kind = match &self.gives {
            Gives::Type(kind) => kind.clone(),
            Gives::LikeFirst => match call.arg_fields[0].data_type() {
                DataType::Date32 => ColumnType::Date,
                _ => ColumnType::DateTime(6),
            },
            Gives::ByFormat => match constant_text(&call, 1).and_then(time_pattern) {
                Some(pattern) if !pattern.has_time() => ColumnType::Date,
                _ => ColumnType::DateTime(6),
            },
            Gives::SameNumber => match ColumnType::exactly(call.arg_fields[0].data_type()) {
                kind if kind.is_number() => kind,
                _ => WORKING_DECIMAL,
            },
        };
        Ok(Arc::new(Field::new(&self.name, kind.arrow_type(), true)))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let rows = call.number_rows;
        let mut arguments = Vec::with_capacity(call.args.len());
        for (index, argument) in call.args.iter().enumerate() {
            arguments.push(self.convert_argument(index, argument, rows)?);
        }
        let incomplete = incomplete_rows(&arguments);
        let results = match self.compute_column(&arguments) {
            Some(results) => results,
            None => self.compute_rows(&arguments, incomplete.as_ref(), rows),
        };
        self.count_lost(&arguments, incomplete.as_ref(), &results)?;
        let kind = ColumnType::exactly(call.return_field.data_type());
        Ok(self.conversions.convert(&results, &kind)?.into())
    }
}

impl RowFunction {
    fn convert_argument(
        &self,
        index: usize,
        given: &ColumnarValue,
        rows: usize,
    ) -> Result<Argument> {
        let takes = self.takes[index.min(self.takes.len() - 1)];
        let own = given.data_type();
        let kind = match takes {
            Takes::Int => ColumnType::BigInt,
            Takes::IntOrBytes if own.is_integer() || own == DataType::Boolean => ColumnType::BigInt,
            Takes::Bytes | Takes::IntOrBytes if ColumnType::exactly(&own).is_binary() => {
                ColumnType::Binary
            }
            Takes::Text | Takes::Bytes | Takes::IntOrBytes => ColumnType::String,
            Takes::Time => ColumnType::DateTime(6),
            Takes::Double => ColumnType::Double,
            Takes::Json => {
                return Ok(Argument {
                    values: Values::Text(
                        json_texts(&given.to_array(rows)?, self.clock.zone).map_err(external)?,
                    ),
                    is_constant: false,
                });
            }
        };
        // Each row counts the loss of a constant, so one that may be lost is converted for each.
        let is_constant = matches!(given, ColumnarValue::Scalar(value)
            if !value.is_null() && value.data_type() == kind.arrow_type() && takes != Takes::Time);
        let array = given.to_array(if is_constant { 1 } else { rows })?;
        let array = self.conversions.convert(&array, &kind)?;
        let values = match kind {
            ColumnType::String => Values::Text(array.as_string().clone()),
            ColumnType::BigInt => Values::Int(array.as_primitive::<Int64Type>().clone()),
            ColumnType::Double => Values::Double(array.as_primitive::<Float64Type>().clone()),
            ColumnType::Binary => Values::Bytes(array.as_binary().clone()),
            _ => Values::Time(array.as_primitive::<TimestampMicrosecondType>().clone()),
        };
        Ok(Argument {
            values,
            is_constant,
        })
    }

    fn compute_column(&self, arguments: &[Argument]) -> Option<ArrayRef> {
        let [column, constant] = arguments else {
            return None;
        };
        match &constant.values {
            Values::Text(text) if constant.is_constant && !column.is_constant => {
                self.column_body?(&column.values, text.value(0))
            }
            _ => None,
        }
    }

    fn compute_rows(
        &self,
        arguments: &[Argument],
        incomplete: Option<&NullBuffer>,
        rows: usize,
    ) -> ArrayRef {
        let mut results = Results::Nulls(0);
        for row in 0..rows {
            let mut value = None;
            if incomplete.is_none_or(|incomplete| incomplete.is_valid(row)) {
                let clock = self.clock;
                value = (self.body)(&Row {
                    arguments,
                    row,
                    clock,
                });
            }
            results.push(value);
        }
        results.finish()
    }

    /// A row is lost if it has all its arguments and still gives NULL.
    fn count_lost(
        &self,
        arguments: &[Argument],
        incomplete: Option<&NullBuffer>,
        results: &ArrayRef,
    ) -> Result<()> {
        let Some(nulls) = results.nulls() else {
            return Ok(());
        };
        let mut lost = !nulls.inner();
        if let Some(incomplete) = incomplete {
            lost = &lost & incomplete.inner();
        }
        let shown = |row: usize| {
            abridge(
                first_argument_text(arguments, row, self.clock)
                    .unwrap_or_default()
                    .as_bytes(),
            )
        };
        // A blank text is NULL in any column that is not text, so nothing is lost with it.
        if self.conversions.losses == Losses::Refused
            && !may_find_nothing(&self.name)
            && let Some(value) = lost
                .set_indices()
                .map(shown)
                .find(|text| !text.trim().is_empty())
        {
            return exec_err!("{} has no result for {value:?}", self.name);
        }
        if let Some(row) = lost.set_indices().next() {
            self.conversions
                .count_lost(&self.name, lost.count_set_bits(), || shown(row));
        }
        Ok(())
    }
}

/// Spells each value as JSON.
fn json_texts(array: &ArrayRef, zone: Zone) -> tideload_base::Result<StringArray> {
    let mut texts = StringBuilder::new();
    let mut text = String::new();
    for row in 0..array.len() {
        text.clear();
        to_json(array, row, zone, &mut text)?;
        // A result shows a decimal as a string, but here it is a number.
        texts.append_value(if array.data_type().is_decimal() {
            text.trim_matches('"')
        } else {
            &text
        });
    }
    Ok(texts.finish())
}

/// Marks the rows in which some argument is NULL.
fn incomplete_rows(arguments: &[Argument]) -> Option<NullBuffer> {
    let mut incomplete = None;
    for argument in arguments.iter().filter(|argument| !argument.is_constant) {
        incomplete = NullBuffer::union(incomplete.as_ref(), argument.array().nulls());
    }
    incomplete
}

/// Returns an argument's text, if it is a constant string.
fn constant_text<'a>(call: &ReturnFieldArgs<'a>, index: usize) -> Option<&'a str> {
    call.scalar_arguments[index]?.try_as_str()?
}

fn first_argument_text(arguments: &[Argument], row: usize, clock: Clock) -> Option<String> {
    let first = arguments.first()?;
    let value = first.array().slice(first.index(row), 1);
    to_text(&value, clock.zone).ok()?.pop()?
}

/// The values that a function has given so far, which are all of one kind.
enum Results {
    /// There have only been so many NULLs.
    Nulls(usize),
    Text(StringBuilder),
    Int(Int64Builder),
    Micros(Int64Builder),
    Double(Float64Builder),
    Bytes(BinaryBuilder),
}

impl Results {
    #[inline(always)]
    fn push(&mut self, value: Option<RowValue>) {
        if let (Self::Nulls(count), Some(first)) = (&*self, &value) {
            *self = Self::for_kind_of(first, *count);
        }
        match (self, value) {
            (Self::Text(texts), Some(RowValue::Text(text))) => texts.append_value(text),
            (Self::Int(numbers), Some(RowValue::Int(number)))
            | (Self::Micros(numbers), Some(RowValue::Micros(number))) => {
                numbers.append_value(number)
            }
            (Self::Double(numbers), Some(RowValue::Double(number))) => numbers.append_value(number),
            (Self::Bytes(values), Some(RowValue::Bytes(bytes))) => values.append_value(bytes),
            (Self::Nulls(count), _) => *count += 1,
            (Self::Double(numbers), _) => numbers.append_null(),
            (Self::Bytes(values), _) => values.append_null(),
            (Self::Text(texts), _) => texts.append_null(),
            (Self::Int(numbers) | Self::Micros(numbers), _) => numbers.append_null(),
        }
    }

    fn for_kind_of(value: &RowValue, nulls: usize) -> Self {
        let mut results = match value {
            RowValue::Text(_) => Self::Text(StringBuilder::new()),
            RowValue::Int(_) => Self::Int(Int64Builder::new()),
            RowValue::Micros(_) => Self::Micros(Int64Builder::new()),
            RowValue::Double(_) => Self::Double(Float64Builder::new()),
            RowValue::Bytes(_) => Self::Bytes(BinaryBuilder::new()),
        };
        for _ in 0..nulls {
            results.push(None);
        }
        results
    }

    fn finish(self) -> ArrayRef {
        match self {
            Self::Nulls(count) => new_null_array(&DataType::Utf8, count),
            Self::Text(mut texts) => Arc::new(texts.finish()),
            Self::Int(mut numbers) => Arc::new(numbers.finish()),
            Self::Double(mut numbers) => Arc::new(numbers.finish()),
            Self::Bytes(mut values) => Arc::new(values.finish()),
            Self::Micros(mut times) => Arc::new(
                times
                    .finish()
                    .reinterpret_cast::<TimestampMicrosecondType>(),
            ),
        }
    }
}

impl std::fmt::Debug for RowFunction {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&self.name)
    }
}

impl PartialEq for RowFunction {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name && self.clock == other.clock
    }
}

impl Eq for RowFunction {}

impl Hash for RowFunction {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.name.hash(hasher);
    }
}
