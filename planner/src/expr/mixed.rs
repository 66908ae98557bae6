//! Functions of values whose types may differ. DataFusion would narrow text, or a float, to the type of a decimal
//! literal beside it; these never narrow a value.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Decimal128Array, Int32Array, make_comparator,
};
use arrow::compute::kernels::numeric;
use arrow::compute::kernels::zip::zip;
use arrow::compute::{SortOptions, cast, is_not_null, nullif};
use arrow::datatypes::{DataType, Decimal128Type, Int32Type, i256};
use datafusion::common::{Result, exec_err, plan_err};
use datafusion::logical_expr::*;
use tideload_base::ColumnType;
use tideload_formats::convert::{WORKING_DECIMAL, convert_array, widen};

use super::convert::{Conversions, external};

/// The sign of the difference of two values.
pub(super) const COMPARE: &str = "compare_values";
/// The others are for operators.
const BY_NAME: [&str; 6] = ["coalesce", "ifnull", "nvl", "nullif", "greatest", "least"];

#[derive(Debug, PartialEq, Eq, Hash)]
struct Mixed {
    name: &'static str,
    conversions: Conversions,
    signature: Signature,
}

pub(super) fn function(name: &'static str, conversions: &Conversions) -> ScalarUDF {
    Mixed {
        name,
        conversions: conversions.clone(),
        signature: Signature::variadic_any(Volatility::Immutable),
    }
    .into()
}

pub(super) fn functions(conversions: &Conversions) -> impl Iterator<Item = Arc<ScalarUDF>> {
    BY_NAME
        .map(|name| Arc::new(function(name, conversions)))
        .into_iter()
}

/// Beside other types, text is read as they are if `is_compared`; else they are written as text.
fn common_type<'a>(types: impl Iterator<Item = &'a DataType>, is_compared: bool) -> ColumnType {
    let kinds = types.filter(|own| !own.is_null()).map(ColumnType::exactly);
    let join = |one: ColumnType, other: ColumnType| match (one.is_text(), other.is_text()) {
        (false, false) if one == ColumnType::Boolean => other,
        (false, false) if one.is_number() != other.is_number() && other != ColumnType::Boolean => {
            ColumnType::String
        }
        (false, false) => one.widest(&other),
        (true, true) => one,
        _ if !is_compared => ColumnType::String,
        (is_first, _) => match if is_first { other } else { one } {
            ColumnType::Date => ColumnType::DateTime(6),
            kind if kind.is_number() && !kind.is_float() => WORKING_DECIMAL,
            kind => kind,
        },
    };
    kinds.reduce(join).unwrap_or(ColumnType::String)
}

impl Mixed {
    /// Numbers compare exactly where both fit a decimal, and else as doubles.
    fn compare(&self, left: &ArrayRef, right: &ArrayRef) -> Result<Int32Array> {
        let kind = common_type([left.data_type(), right.data_type()].into_iter(), true);
        let signs = |left: ArrayRef, right: ArrayRef| -> Result<Int32Array> {
            let compare = make_comparator(&left, &right, SortOptions::default())?;
            Ok((0..left.len())
                .map(|row| {
                    (left.is_valid(row) && right.is_valid(row)).then(|| compare(row, row) as i32)
                })
                .collect())
        };
        let in_type = |kind| {
            signs(
                self.conversions.convert(left, kind)?,
                self.conversions.convert(right, kind)?,
            )
        };
        if kind.is_in_nanoseconds() {
            // Nanoseconds reach only from 1677 to 2262, so they decide only what microseconds leave equal.
            let coarse = if kind.is_instant() {
                &ColumnType::TimestampTz
            } else {
                &ColumnType::DateTime(6)
            };
            let coarse = in_type(coarse)?;
            let finely =
                |array| convert_array(array, &kind, self.conversions.zone).map_err(external);
            let fine = signs(finely(left)?.array, finely(right)?.array)?;
            let is_undecided = BooleanArray::from_unary(&coarse, |sign| sign == 0);
            return Ok(zip(&is_undecided, &fine, &coarse)?
                .as_primitive::<Int32Type>()
                .clone());
        }
        if kind != WORKING_DECIMAL {
            return in_type(&kind);
        }
        let exact = |array| convert_array(array, &kind, self.conversions.zone).map_err(external);
        let (one, other, mut is_inexact) = (exact(left)?, exact(right)?, vec![false; left.len()]);
        one.issues
            .iter()
            .chain(&other.issues)
            .for_each(|issue| is_inexact[issue.row] = true);
        let exact = signs(one.array, other.array)?;
        if !is_inexact.contains(&true) {
            return Ok(exact);
        }
        Ok(zip(
            &BooleanArray::from(is_inexact),
            &in_type(&ColumnType::Double)?,
            &exact,
        )?
        .as_primitive::<Int32Type>()
        .clone())
    }

    /// Rounded half up at the working scale. A zero divisor gives NULL.
    fn divide(&self, left: &ArrayRef, right: &ArrayRef) -> Result<ArrayRef> {
        let decimal = |array: &ArrayRef| -> Result<(Decimal128Array, i8)> {
            let scale = if let DataType::Decimal128(_, scale) = array.data_type() {
                *scale
            } else {
                0
            };
            Ok((
                cast(array, &DataType::Decimal128(38, scale))?
                    .as_primitive::<Decimal128Type>()
                    .clone(),
                scale,
            ))
        };
        let ((left, left_scale), (right, right_scale)) = (decimal(left)?, decimal(right)?);
        let power = |digits: i8| i256::from_i128(10).wrapping_pow(digits as u32);
        let (up, down, two) = (
            power(18 + right_scale),
            power(left_scale),
            i256::from_i128(2),
        );
        let quotient = |left: i128, right: i128| {
            let twice = i256::from_i128(left).checked_mul(up)?.checked_mul(two)?
                / i256::from_i128(right).checked_mul(down)?;
            ((twice + twice.signum()) / two)
                .to_i128()
                .filter(|value| value.unsigned_abs() < 10u128.pow(38))
        };
        let divide = |pair| match pair {
            (Some(left), Some(right)) if right != 0 => quotient(left, right).map_or_else(
                || exec_err!("a quotient has more than 20 digits: divide DOUBLEs"),
                |value| Ok(Some(value)),
            ),
            _ => Ok(None),
        };
        Ok(Arc::new(
            left.iter()
                .zip(&right)
                .map(divide)
                .collect::<Result<Decimal128Array>>()?
                .with_data_type(WORKING_DECIMAL.arrow_type()),
        ))
    }
}

impl ScalarUDFImpl for Mixed {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(match (self.name, types) {
            ("add" | "subtract" | "multiply", _) => DataType::Int64,
            ("divide", _) => WORKING_DECIMAL.arrow_type(),
            (COMPARE, _) => DataType::Int32,
            ("nullif", [first, _]) => first.clone(),
            ("coalesce", _) | ("ifnull" | "nvl", [_, _]) => {
                common_type(types.iter(), false).arrow_type()
            }
            ("greatest" | "least", _) => common_type(types.iter(), true).arrow_type(),
            _ => return plan_err!("{} takes 2 arguments", self.name),
        })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let arrays = call
            .args
            .iter()
            .map(|value| widen(&value.to_array(call.number_rows)?).map_err(external))
            .collect::<Result<Vec<_>>>()?;
        let integer = |index: usize| cast(&arrays[index], &DataType::Int64);
        let kind = ColumnType::exactly(call.return_field.data_type());
        let fold = |combine: &dyn Fn(ArrayRef, ArrayRef) -> Result<ArrayRef>| {
            let first = self.conversions.convert(&arrays[0], &kind)?;
            arrays[1..].iter().try_fold(first, |so_far, next| {
                combine(so_far, self.conversions.convert(next, &kind)?)
            })
        };
        Ok(match self.name {
            // These fail on an overflow, where DataFusion's wrap around.
            "add" => numeric::add(&integer(0)?, &integer(1)?)?,
            "subtract" => numeric::sub(&integer(0)?, &integer(1)?)?,
            "multiply" => numeric::mul(&integer(0)?, &integer(1)?)?,
            "divide" => self.divide(&arrays[0], &arrays[1])?,
            COMPARE => Arc::new(self.compare(&arrays[0], &arrays[1])?),
            "nullif" => nullif(
                &arrays[0],
                &BooleanArray::from_unary(&self.compare(&arrays[0], &arrays[1])?, |sign| sign == 0),
            )?,
            "greatest" | "least" => fold(&|one, other| {
                let signs = self.compare(&one, &other)?;
                let is_first = BooleanArray::from_unary(&signs, |sign| {
                    (sign > 0) == (self.name == "greatest")
                });
                Ok(nullif(
                    &zip(&is_first, &one, &other)?,
                    &arrow::compute::is_null(&signs)?,
                )?)
            })?,
            _ => fold(&|one, other| Ok(zip(&is_not_null(&one)?, &one, &other)?))?,
        }
        .into())
    }
}
