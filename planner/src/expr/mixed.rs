//! Functions of values whose types may differ. DataFusion would narrow text, or a float, to the
//! type of a decimal literal beside it; these never narrow a value.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Decimal128Array, Decimal128Builder, Int32Array,
    make_comparator,
};
use arrow::compute::kernels::numeric;
use arrow::compute::kernels::zip::zip;
use arrow::compute::{SortOptions, cast, is_not_null, is_null, nullif};
use arrow::datatypes::{DataType, Decimal128Type, Int32Type, i256};
use datafusion::common::{Result, exec_err, plan_err};
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use tideload_base::ColumnType;
use tideload_formats::convert::{Converted, WORKING_DECIMAL, convert_array, widen};

use super::convert::{Conversions, external};

/// The function that gives the sign of the difference of two values.
pub(super) const COMPARE: &str = "compare_values";
/// The functions that a user calls by name. The others stand in for operators.
pub(super) const BY_NAME: [&str; 6] = ["coalesce", "ifnull", "nvl", "nullif", "greatest", "least"];

/// Implements each function of this module. Its name says which.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Mixed {
    name: &'static str,
    conversions: Conversions,
    signature: Signature,
}

/// Makes the function with this name. It is [`COMPARE`], one of [`BY_NAME`], or the operator `add`,
/// `subtract`, `multiply` or `divide`.
pub(super) fn function(name: &'static str, conversions: &Conversions) -> ScalarUDF {
    ScalarUDF::from(Mixed {
        name,
        conversions: conversions.clone(),
        signature: Signature::variadic_any(Volatility::Immutable),
    })
}

/// Returns the type that values of all these types are converted to. If they are to be compared,
/// text is read as the other types are. If not, the others are written as text.
fn common_type<'a>(types: impl Iterator<Item = &'a DataType>, is_compared: bool) -> ColumnType {
    let kinds = types.filter(|own| !own.is_null()).map(ColumnType::exactly);
    let common = kinds.reduce(|one, other| common_of_two(one, other, is_compared));
    common.unwrap_or(ColumnType::String)
}

fn common_of_two(one: ColumnType, other: ColumnType, is_compared: bool) -> ColumnType {
    if one.is_text() && other.is_text() {
        return one;
    }
    if one.is_text() || other.is_text() {
        if !is_compared {
            return ColumnType::String;
        }
        // The text may hold a time of day, or more digits than the other type has.
        let not_text = if one.is_text() { other } else { one };
        return match not_text {
            ColumnType::Date => ColumnType::DateTime(6),
            kind if kind.is_number() && !kind.is_float() => WORKING_DECIMAL,
            kind => kind,
        };
    }
    if one == ColumnType::Boolean {
        return other;
    }
    if one.is_number() != other.is_number() && other != ColumnType::Boolean {
        return ColumnType::String;
    }
    one.widest(&other)
}

/// Compares two arrays of one type row by row, giving -1, 0, 1 or NULL.
fn signs(left: &ArrayRef, right: &ArrayRef) -> Result<Int32Array> {
    let compare = make_comparator(left, right, SortOptions::default())?;
    let sign = |row: usize| {
        if left.is_valid(row) && right.is_valid(row) {
            Some(compare(row, row) as i32)
        } else {
            None
        }
    };
    Ok((0..left.len()).map(sign).collect())
}

/// Takes each row from `chosen` where the mask is true, and from `otherwise` elsewhere.
fn pick_signs(
    mask: &BooleanArray,
    chosen: &Int32Array,
    otherwise: &Int32Array,
) -> Result<Int32Array> {
    let picked = zip(mask, chosen, otherwise)?;
    Ok(picked.as_primitive::<Int32Type>().clone())
}

fn is_zero(signs: &Int32Array) -> BooleanArray {
    BooleanArray::from_unary(signs, |sign| sign == 0)
}

/// Casts numbers to decimals of full precision that keep their scale.
fn to_decimals(array: &ArrayRef) -> Result<Decimal128Array> {
    let scale = match array.data_type() {
        DataType::Decimal128(_, scale) => *scale,
        _ => 0,
    };
    let decimals = cast(array, &DataType::Decimal128(38, scale))?;
    Ok(decimals.as_primitive::<Decimal128Type>().clone())
}

fn power_of_ten(digits: i8) -> i256 {
    i256::from_i128(10).wrapping_pow(digits as u32)
}

/// Divides exactly, rounding half up at the working scale. A zero divisor gives NULL.
fn divide(left: &ArrayRef, right: &ArrayRef) -> Result<ArrayRef> {
    let left = to_decimals(left)?;
    let right = to_decimals(right)?;
    let left_factor = power_of_ten(18 + right.scale());
    let right_factor = power_of_ten(left.scale());
    let mut quotients = Decimal128Builder::with_capacity(left.len());
    for (dividend, divisor) in left.iter().zip(&right) {
        if let Some(dividend) = dividend
            && let Some(divisor) = divisor
            && divisor != 0
        {
            let Some(quotient) = quotient(dividend, left_factor, divisor, right_factor) else {
                return exec_err!("a quotient has more than 20 digits: divide DOUBLEs");
            };
            quotients.append_value(quotient);
        } else {
            quotients.append_null();
        }
    }
    let quotients = quotients.finish();
    Ok(Arc::new(
        quotients.with_data_type(WORKING_DECIMAL.arrow_type()),
    ))
}

/// Divides `left * left_factor` by `right * right_factor`. Returns `None` past 38 digits.
#[inline]
fn quotient(left: i128, left_factor: i256, right: i128, right_factor: i256) -> Option<i128> {
    let two = i256::from_i128(2);
    let dividend = i256::from_i128(left).checked_mul(left_factor)?;
    let divisor = i256::from_i128(right).checked_mul(right_factor)?;
    // Twice the quotient is odd if the fraction is at least a half.
    let twice = dividend.checked_mul(two)? / divisor;
    let rounded = ((twice + twice.signum()) / two).to_i128()?;
    if rounded.unsigned_abs() < 10u128.pow(38) {
        Some(rounded)
    } else {
        None
    }
}

impl Mixed {
    /// Returns the sign of the difference in each row.
    fn compare(&self, left: &ArrayRef, right: &ArrayRef) -> Result<Int32Array> {
        let kind = common_type([left.data_type(), right.data_type()].into_iter(), true);
        if kind.is_in_nanoseconds() {
            self.compare_nanoseconds(left, right, &kind)
        } else if kind == WORKING_DECIMAL {
            self.compare_numbers(left, right)
        } else {
            self.compare_as(left, right, &kind)
        }
    }

    fn compare_as(
        &self,
        left: &ArrayRef,
        right: &ArrayRef,
        kind: &ColumnType,
    ) -> Result<Int32Array> {
        let left = self.conversions.convert(left, kind)?;
        let right = self.conversions.convert(right, kind)?;
        signs(&left, &right)
    }

    /// Nanoseconds reach only from 1677 to 2262, so they decide only what microseconds leave equal.
    fn compare_nanoseconds(
        &self,
        left: &ArrayRef,
        right: &ArrayRef,
        kind: &ColumnType,
    ) -> Result<Int32Array> {
        let in_microseconds = if kind.is_instant() {
            ColumnType::TimestampTz
        } else {
            ColumnType::DateTime(6)
        };
        let coarse = self.compare_as(left, right, &in_microseconds)?;
        let left = self.convert_uncounted(left, kind)?;
        let right = self.convert_uncounted(right, kind)?;
        let fine = signs(&left.array, &right.array)?;
        pick_signs(&is_zero(&coarse), &fine, &coarse)
    }

    /// Numbers compare exactly where both fit a decimal, and else as doubles.
    fn compare_numbers(&self, left: &ArrayRef, right: &ArrayRef) -> Result<Int32Array> {
        let exact_left = self.convert_uncounted(left, &WORKING_DECIMAL)?;
        let exact_right = self.convert_uncounted(right, &WORKING_DECIMAL)?;
        let mut is_inexact = vec![false; left.len()];
        for issue in exact_left.issues.iter().chain(&exact_right.issues) {
            is_inexact[issue.row] = true;
        }
        let exact = signs(&exact_left.array, &exact_right.array)?;
        if !is_inexact.contains(&true) {
            return Ok(exact);
        }
        let in_doubles = self.compare_as(left, right, &ColumnType::Double)?;
        pick_signs(&BooleanArray::from(is_inexact), &in_doubles, &exact)
    }

    /// Converts without counting values as lost, for when another type takes over where this fails.
    fn convert_uncounted(&self, array: &ArrayRef, kind: &ColumnType) -> Result<Converted> {
        convert_array(array, kind, self.conversions.zone).map_err(external)
    }

    /// Picks one of the arguments in each row, as `greatest`, `least` and `coalesce` do.
    fn pick_one(&self, arrays: &[ArrayRef], kind: &ColumnType) -> Result<ArrayRef> {
        let mut picked = self.conversions.convert(&arrays[0], kind)?;
        for next in &arrays[1..] {
            let next = self.conversions.convert(next, kind)?;
            picked = match self.name {
                "greatest" | "least" => self.extreme(&picked, &next)?,
                _ => zip(&is_not_null(&picked)?, &picked, &next)?,
            };
        }
        Ok(picked)
    }

    /// Takes the greater or the lesser value in each row, or NULL if either is.
    fn extreme(&self, one: &ArrayRef, other: &ArrayRef) -> Result<ArrayRef> {
        let wants_greatest = self.name == "greatest";
        let signs = self.compare(one, other)?;
        let takes_first = BooleanArray::from_unary(&signs, |sign| (sign > 0) == wants_greatest);
        let picked = zip(&takes_first, one, other)?;
        Ok(nullif(&picked, &is_null(&signs)?)?)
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
        let mut arrays = Vec::with_capacity(call.args.len());
        for value in &call.args {
            arrays.push(widen(&value.to_array(call.number_rows)?).map_err(external)?);
        }
        let integer = |index: usize| cast(&arrays[index], &DataType::Int64);
        let result: ArrayRef = match self.name {
            // These fail on an overflow, where DataFusion's wrap around.
            "add" => numeric::add(&integer(0)?, &integer(1)?)?,
            "subtract" => numeric::sub(&integer(0)?, &integer(1)?)?,
            "multiply" => numeric::mul(&integer(0)?, &integer(1)?)?,
            "divide" => divide(&arrays[0], &arrays[1])?,
            COMPARE => Arc::new(self.compare(&arrays[0], &arrays[1])?),
            "nullif" => {
                let signs = self.compare(&arrays[0], &arrays[1])?;
                nullif(&arrays[0], &is_zero(&signs))?
            }
            _ => {
                let kind = ColumnType::exactly(call.return_field.data_type());
                self.pick_one(&arrays, &kind)?
            }
        };
        Ok(result.into())
    }
}
