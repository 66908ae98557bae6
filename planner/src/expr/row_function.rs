//! Runs a function of single values over columns. Arguments are converted as a load converts them, and a NULL
//! argument gives NULL.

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
use super::{Clock, Conversions};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Takes {
    Text,
    Int,
    Time,
}

#[derive(Clone, Debug)]
pub(super) enum Gives {
    Type(ColumnType),
    /// A date if the first argument is one, else a time.
    LikeFirst,
    /// A date if the second argument is a format without a time of day, else a time.
    ByFormat,
}

pub(super) enum Outcome {
    Text(String),
    Int(i64),
    Time(NaiveDateTime),
}

/// The arguments of one call.
pub(super) struct Row<'a> {
    columns: &'a [ArrayRef],
    row: usize,
    pub clock: Clock,
}

impl Row<'_> {
    pub(super) fn count(&self) -> usize {
        self.columns.len()
    }

    /// Each accessor gives `None` for an argument that was left out.
    pub(super) fn text(&self, index: usize) -> Option<&str> {
        Some(self.columns.get(index)?.as_string::<i32>().value(self.row))
    }

    pub(super) fn int(&self, index: usize) -> Option<i64> {
        Some(
            self.columns
                .get(index)?
                .as_primitive::<Int64Type>()
                .value(self.row),
        )
    }

    pub(super) fn time(&self, index: usize) -> Option<NaiveDateTime> {
        time_of(
            self.columns
                .get(index)?
                .as_primitive::<TimestampMicrosecondType>()
                .value(self.row),
        )
    }
}

pub(super) type Body = Arc<dyn Fn(&Row) -> Option<Outcome> + Send + Sync>;

pub(super) struct RowFunction {
    pub name: String,
    pub takes: &'static [Takes],
    /// How many arguments a call may have. Those past `takes` are like its last.
    pub arity: std::ops::RangeInclusive<usize>,
    pub gives: Gives,
    pub body: Body,
    pub clock: Clock,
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
        if !self.arity.contains(&call.arg_fields.len()) {
            return plan_err!(
                "{} cannot take {} arguments",
                self.name,
                call.arg_fields.len()
            );
        }
        for (index, text) in call
            .scalar_arguments
            .iter()
            .enumerate()
            .filter_map(|(index, value)| Some((index, value.as_ref()?.try_as_str()??)))
        {
            if let Some(fault) = super::functions::constant_fault(&self.name, index, text) {
                return plan_err!("in {}: {text:?} {fault}", self.name);
            }
        }
        let date_if = |is_date| {
            if is_date {
                ColumnType::Date
            } else {
                ColumnType::DateTime(6)
            }
        };
        let kind = match &self.gives {
            Gives::Type(kind) => kind.clone(),
            Gives::LikeFirst => date_if(*call.arg_fields[0].data_type() == DataType::Date32),
            Gives::ByFormat => date_if(
                call.scalar_arguments[1]
                    .and_then(|format| format.try_as_str()?)
                    .is_some_and(|format| !format_has_time(format)),
            ),
        };
        Ok(Arc::new(Field::new(&self.name, kind.arrow_type(), true)))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let convert = |array: &ArrayRef, kind: &ColumnType| self.conversions.convert(array, kind);
        let columns = call.args.iter().enumerate().map(|(index, argument)| {
            let kind = match self.takes[index.min(self.takes.len() - 1)] {
                Takes::Text => ColumnType::String,
                Takes::Int => ColumnType::BigInt,
                Takes::Time => ColumnType::DateTime(6),
            };
            convert(&argument.to_array(call.number_rows)?, &kind)
        });
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let is_whole = |row: &usize| columns.iter().all(|column| column.is_valid(*row));
        let call_on = |row| {
            is_whole(&row).then(|| {
                (self.body)(&Row {
                    columns: &columns,
                    row,
                    clock: self.clock,
                })
            })?
        };
        let outcomes: Vec<_> = (0..call.number_rows).map(call_on).collect();
        let mut lost =
            (0..call.number_rows).filter(|row| outcomes[*row].is_none() && is_whole(row));
        self.conversions
            .count_lost(&self.name, lost.clone().count(), || {
                let first = columns.first().zip(lost.next()).and_then(|(column, row)| {
                    to_text(&column.slice(row, 1), self.clock.zone)
                        .ok()?
                        .pop()?
                });
                tideload_formats::abridge(first.unwrap_or_default().as_bytes())
            });
        Ok(convert(
            &collect(outcomes),
            &ColumnType::holding(call.return_field.data_type()),
        )?
        .into())
    }
}

/// A function's outcomes are all of one kind.
fn collect(outcomes: Vec<Option<Outcome>>) -> ArrayRef {
    let numbers = || {
        outcomes.iter().map(|outcome| match outcome {
            Some(Outcome::Int(value)) => Some(*value),
            Some(Outcome::Time(time)) => Some(time.and_utc().timestamp_micros()),
            _ => None,
        })
    };
    match outcomes.iter().flatten().next() {
        Some(Outcome::Int(_)) => Arc::new(numbers().collect::<Int64Array>()),
        Some(Outcome::Time(_)) => Arc::new(numbers().collect::<TimestampMicrosecondArray>()),
        _ => {
            let mut texts = StringBuilder::new();
            texts.extend(outcomes.iter().map(|outcome| {
                if let Some(Outcome::Text(text)) = outcome {
                    Some(text)
                } else {
                    None
                }
            }));
            Arc::new(texts.finish())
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
        (&self.name, self.clock) == (&other.name, other.clock)
    }
}

impl Eq for RowFunction {}

impl Hash for RowFunction {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.name.hash(hasher);
    }
}
