//! Runs a function of single values over columns. Arguments are converted as a load converts them,
//! and a NULL argument gives NULL.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Int64Array, StringBuilder, TimestampMicrosecondArray,
};
use arrow::datatypes::{DataType, Field, FieldRef, Int64Type, TimestampMicrosecondType};
use chrono::NaiveDateTime;
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::*;
use tideload_base::ColumnType;
use tideload_formats::convert::to_text;

use super::dates::{format_has_time, time_of};
use super::functions::constant_fault;
use super::{Clock, Conversions};

/// What an argument is converted to before the function sees it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Takes {
    Text,
    Int,
    Time,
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
}

/// What a function gives for one row, before it is converted to the type of the result.
pub(super) enum RowValue {
    Text(String),
    Int(i64),
    Time(NaiveDateTime),
}

/// The arguments of one call.
pub(super) struct Row<'a> {
    columns: &'a [ArrayRef],
    row: usize,
    /// The time and the zone of the statement.
    pub clock: Clock,
}

impl Row<'_> {
    /// Returns how many arguments the call has.
    pub(super) fn count(&self) -> usize {
        self.columns.len()
    }

    /// Returns an argument that is taken as text, or `None` if it was left out.
    pub(super) fn text(&self, index: usize) -> Option<&str> {
        Some(self.columns.get(index)?.as_string::<i32>().value(self.row))
    }

    /// Returns an argument that is taken as an integer, or `None` if it was left out.
    pub(super) fn int(&self, index: usize) -> Option<i64> {
        let column = self.columns.get(index)?.as_primitive::<Int64Type>();
        Some(column.value(self.row))
    }

    /// Returns an argument that is taken as a time, or `None` if it was left out.
    pub(super) fn time(&self, index: usize) -> Option<NaiveDateTime> {
        let column = self.columns.get(index)?;
        let micros = column.as_primitive::<TimestampMicrosecondType>();
        time_of(micros.value(self.row))
    }
}

/// Computes a function for one row. `None` is NULL.
pub(super) type Body = Arc<dyn Fn(&Row) -> Option<RowValue> + Send + Sync>;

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
            Gives::ByFormat => match constant_text(&call, 1) {
                Some(format) if !format_has_time(format) => ColumnType::Date,
                _ => ColumnType::DateTime(6),
            },
        };
        Ok(Arc::new(Field::new(&self.name, kind.arrow_type(), true)))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let mut columns = Vec::with_capacity(call.args.len());
        for (index, argument) in call.args.iter().enumerate() {
            let kind = match self.takes[index.min(self.takes.len() - 1)] {
                Takes::Text => ColumnType::String,
                Takes::Int => ColumnType::BigInt,
                Takes::Time => ColumnType::DateTime(6),
            };
            let array = argument.to_array(call.number_rows)?;
            columns.push(self.conversions.convert(&array, &kind)?);
        }
        let mut values = Vec::with_capacity(call.number_rows);
        // A row is lost if it has all its arguments and still gives NULL.
        let mut lost_rows = 0;
        let mut first_lost = None;
        for row in 0..call.number_rows {
            if !columns.iter().all(|column| column.is_valid(row)) {
                values.push(None);
                continue;
            }
            let value = (self.body)(&Row {
                columns: &columns,
                row,
                clock: self.clock,
            });
            if value.is_none() {
                lost_rows += 1;
                first_lost.get_or_insert(row);
            }
            values.push(value);
        }
        if let Some(row) = first_lost {
            self.conversions.count_lost(&self.name, lost_rows, || {
                let text = first_argument_text(&columns, row, self.clock).unwrap_or_default();
                tideload_formats::abridge(text.as_bytes())
            });
        }
        let kind = ColumnType::holding(call.return_field.data_type());
        Ok(self.conversions.convert(&to_array(&values), &kind)?.into())
    }
}

/// Returns an argument's text, if it is a constant string.
fn constant_text<'a>(call: &ReturnFieldArgs<'a>, index: usize) -> Option<&'a str> {
    call.scalar_arguments[index]?.try_as_str()?
}

fn first_argument_text(columns: &[ArrayRef], row: usize, clock: Clock) -> Option<String> {
    let value = columns.first()?.slice(row, 1);
    to_text(&value, clock.zone).ok()?.pop()?
}

/// Makes an array of a function's values, which are all of one kind.
fn to_array(values: &[Option<RowValue>]) -> ArrayRef {
    let numbers = values.iter().map(as_number);
    match values.iter().flatten().next() {
        Some(RowValue::Int(_)) => Arc::new(numbers.collect::<Int64Array>()),
        Some(RowValue::Time(_)) => Arc::new(numbers.collect::<TimestampMicrosecondArray>()),
        _ => {
            let mut texts = StringBuilder::new();
            for value in values {
                match value {
                    Some(RowValue::Text(text)) => texts.append_value(text),
                    _ => texts.append_null(),
                }
            }
            Arc::new(texts.finish())
        }
    }
}

/// Returns an integer as it is, and a time in microseconds.
fn as_number(value: &Option<RowValue>) -> Option<i64> {
    match value.as_ref()? {
        RowValue::Int(number) => Some(*number),
        RowValue::Time(time) => Some(time.and_utc().timestamp_micros()),
        RowValue::Text(_) => None,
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
