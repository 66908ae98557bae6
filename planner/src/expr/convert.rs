//! Conversion inside an expression, which converts as a load does, and the count of the values that
//! it makes NULL.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{DataFusionError, Result, ScalarValue, plan_err};
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::*;
use tideload_base::ColumnType;
use tideload_formats::convert::{Change, WORKING_DECIMAL, Zone, convert_array, widen};

use crate::syntax::parse_type;

/// The function `convert_to(value, 'TYPE')`, which CAST becomes.
pub(super) const CONVERT: &str = "convert_to";
/// The function that reads text as a number, and leaves a number as it is.
pub(super) const NUMBER: &str = "as_number";
/// The function that does as [`NUMBER`], but makes a BIGINT a decimal, whose sum cannot wrap
/// around.
pub(super) const SUMMAND: &str = "as_summand";
/// The function that makes the sum of such decimals a BIGINT again.
pub(super) const SUMMED: &str = "as_sum";

/// Wraps our error so that it passes through DataFusion.
pub(super) fn external(error: tideload_base::Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

/// What becomes of a value that an expression cannot convert.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Losses {
    /// It becomes NULL, and is counted in a warning.
    Counted,
    /// The expression fails on its row.
    Refused,
}

/// Holds what the functions of one statement share: its zone, and a count of the values that they
/// make NULL. Clones share the count.
#[derive(Clone, Debug)]
pub struct Conversions {
    pub(super) zone: Zone,
    pub(super) losses: Losses,
    /// The lost values, by what made them NULL.
    lost: Arc<Mutex<BTreeMap<String, Loss>>>,
}

/// The values that one function or conversion has made NULL.
#[derive(Debug)]
struct Loss {
    count: usize,
    first_value: String,
}

impl PartialEq for Conversions {
    fn eq(&self, other: &Self) -> bool {
        self.zone == other.zone
    }
}

impl Eq for Conversions {}

impl std::hash::Hash for Conversions {
    fn hash<H: std::hash::Hasher>(&self, hasher: &mut H) {
        self.zone.hash(hasher);
    }
}

impl Conversions {
    /// Starts a statement's conversions, with nothing lost yet.
    pub fn new(zone: Zone, losses: Losses) -> Self {
        Self {
            zone,
            losses,
            lost: Arc::default(),
        }
    }

    /// Records that `by` made `count` values NULL. `example` is called only for the first of them.
    pub(super) fn count_lost(&self, by: &str, count: usize, example: impl FnOnce() -> String) {
        if count > 0
            && let Ok(mut lost) = self.lost.lock()
        {
            let loss = lost.entry(by.to_owned()).or_insert_with(|| Loss {
                count: 0,
                first_value: example(),
            });
            loss.count += count;
        }
    }

    /// Converts an array as a load would, and counts the values that become NULL.
    pub(super) fn convert(&self, array: &ArrayRef, kind: &ColumnType) -> Result<ArrayRef> {
        let converted = convert_array(array, kind, self.zone).map_err(external)?;
        let mut lost = converted
            .issues
            .iter()
            .filter(|issue| issue.change == Change::Invalid);
        if let Some(first) = lost.next() {
            if self.losses == Losses::Refused {
                return datafusion::common::exec_err!("{:?} is not a valid {kind}", first.value);
            }
            let count = 1 + lost.count();
            let by = format!("conversion to {kind}");
            self.count_lost(&by, count, || first.value.clone());
        }
        widen(&converted.array).map_err(external)
    }

    /// Returns a warning for each function or conversion that has made values NULL.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if let Ok(lost) = self.lost.lock() {
            for (by, Loss { count, first_value }) in lost.iter() {
                warnings.push(format!(
                    "{count} value(s) were made NULL by {by}, such as {first_value:?}"
                ));
            }
        }
        warnings
    }

    /// Makes the converting function with this name, which is one of this module's constants.
    pub(super) fn function(&self, name: &'static str) -> ScalarUDF {
        let arguments = if name == CONVERT { 2 } else { 1 };
        ScalarUDF::from(Convert {
            name,
            conversions: self.clone(),
            signature: Signature::any(arguments, Volatility::Immutable),
        })
    }

    /// Makes the expression that converts `value` to a type.
    pub(super) fn call(&self, value: Expr, kind: &ColumnType) -> Expr {
        self.function(CONVERT)
            .call(vec![value, lit(kind.to_string())])
    }
}

/// Implements each of the functions that this module's constants name.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Convert {
    name: &'static str,
    conversions: Conversions,
    signature: Signature,
}

impl Convert {
    /// Returns the type to convert a value of type `own` to, or `None` if it stays as it is.
    /// `named` is the second argument of [`CONVERT`].
    fn target(&self, own: &DataType, named: Option<&ScalarValue>) -> Result<Option<ColumnType>> {
        Ok(match (self.name, own) {
            (CONVERT, _) => match named.and_then(|name| name.try_as_str()).flatten() {
                Some(name) => Some(parse_type(name).map_err(external)?),
                None => return plan_err!("{CONVERT} needs the name of a type"),
            },
            (NUMBER | SUMMAND, own) if own.is_string() => Some(WORKING_DECIMAL),
            (NUMBER | SUMMAND, DataType::Boolean) => Some(ColumnType::Int),
            // A sum has ten more digits. No other summand has 19, so no other sum has 29.
            (SUMMAND, DataType::Int64) => Some(ColumnType::Decimal(19, 0)),
            (SUMMAND, DataType::Decimal128(19, 0)) => Some(ColumnType::Decimal(20, 0)),
            (SUMMED, DataType::Decimal128(29, 0)) => Some(ColumnType::BigInt),
            _ => None,
        })
    }
}

impl ScalarUDFImpl for Convert {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        plan_err!("the type of {} depends on its arguments", self.name)
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let own = call.arg_fields[0].data_type();
        let target = self.target(own, call.scalar_arguments.get(1).copied().flatten())?;
        Ok(Arc::new(Field::new(
            self.name,
            target.map_or(own.clone(), |kind| kind.arrow_type()),
            true,
        )))
    }

    fn simplify(
        &self,
        mut arguments: Vec<Expr>,
        context: &SimplifyContext,
    ) -> Result<ExprSimplifyResult> {
        if self.name != CONVERT {
            let own = context.get_data_type(&arguments[0])?;
            if self.target(&own, None)?.is_none() {
                return Ok(ExprSimplifyResult::Simplified(arguments.remove(0)));
            }
        }
        Ok(ExprSimplifyResult::Original(arguments))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let named = if let Some(ColumnarValue::Scalar(name)) = call.args.get(1) {
            Some(name)
        } else {
            None
        };
        let Some(target) = self.target(&call.args[0].data_type(), named)? else {
            return Ok(call.args[0].clone());
        };
        let array = call.args[0].to_array(call.number_rows)?;
        let converted = self.conversions.convert(&array, &target)?;
        if self.name == SUMMED && converted.null_count() > array.null_count() {
            return datafusion::common::exec_err!(
                "a sum overflows BIGINT: sum cast(.. AS LARGEINT) instead"
            );
        }
        Ok(converted.into())
    }
}
