//! Conversion inside an expression, which converts as a load does, and the count of the values that it makes NULL.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{DataFusionError, Result, ScalarValue, plan_err};
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::*;
use tideload_base::ColumnType;
use tideload_formats::convert::{Change, WORKING_DECIMAL, Zone, convert_array, widen};

use crate::parse::parse_type;

/// `convert_to(value, 'TYPE')`.
pub(super) const CONVERT: &str = "convert_to";
/// Text as a number, and anything else as it is.
pub(super) const NUMBER: &str = "as_number";
/// The same, but a BIGINT as a decimal, whose sum cannot wrap around; and that sum as a BIGINT again.
pub(super) const SUMMAND: &str = "as_summand";
pub(super) const SUMMED: &str = "as_sum";

pub(super) fn external(error: tideload_base::Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

/// What the functions of one statement share.
#[derive(Clone, Debug)]
pub struct Conversions {
    pub(super) zone: Zone,
    /// By what made them NULL: how many values, and the first.
    lost: Arc<Mutex<BTreeMap<String, (usize, String)>>>,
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
    pub fn new(zone: Zone) -> Self {
        Self {
            zone,
            lost: Arc::default(),
        }
    }

    pub(super) fn count_lost(&self, by: &str, count: usize, example: impl FnOnce() -> String) {
        if let (1.., Ok(mut lost)) = (count, self.lost.lock()) {
            lost.entry(by.to_owned())
                .or_insert_with(|| (0, example()))
                .0 += count;
        }
    }

    pub(super) fn convert(&self, array: &ArrayRef, kind: &ColumnType) -> Result<ArrayRef> {
        let converted = convert_array(array, kind, self.zone).map_err(external)?;
        let mut lost = converted
            .issues
            .iter()
            .filter(|issue| issue.change == Change::Invalid);
        self.count_lost(
            &format!("conversion to {kind}"),
            lost.clone().count(),
            || {
                lost.next()
                    .map(|issue| issue.value.clone())
                    .unwrap_or_default()
            },
        );
        widen(&converted.array).map_err(external)
    }

    pub fn warnings(&self) -> Vec<String> {
        let warn = |(by, (count, example)): (&String, &(usize, String))| {
            format!("{count} value(s) were made NULL by {by}, such as {example:?}")
        };
        self.lost
            .lock()
            .map(|lost| lost.iter().map(warn).collect())
            .unwrap_or_default()
    }

    pub(super) fn function(&self, name: &'static str) -> ScalarUDF {
        let signature = Signature::any(if name == CONVERT { 2 } else { 1 }, Volatility::Immutable);
        Convert {
            name,
            conversions: self.clone(),
            signature,
        }
        .into()
    }

    pub(super) fn call(&self, value: Expr, kind: &ColumnType) -> Expr {
        self.function(CONVERT)
            .call(vec![value, lit(kind.to_string())])
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Convert {
    name: &'static str,
    conversions: Conversions,
    signature: Signature,
}

impl Convert {
    /// `None` if the value stays as it is.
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
        Ok(
            match self.name != CONVERT
                && self
                    .target(&context.get_data_type(&arguments[0])?, None)?
                    .is_none()
            {
                true => ExprSimplifyResult::Simplified(arguments.remove(0)),
                false => ExprSimplifyResult::Original(arguments),
            },
        )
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
