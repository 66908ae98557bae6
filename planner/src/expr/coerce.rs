//! MySQL's rules where DataFusion's differ: text in arithmetic is a number, `/` gives a fraction, a zero divisor gives
//! NULL, and a cast converts as a load does. Integer overflow is an error, never a wrapped value.

use std::sync::Arc;

use arrow::compute::kernels::numeric;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{DFSchema, DataFusionError, Result, ScalarValue, plan_err};
use datafusion::functions::core::expr_fn::nullif;
use datafusion::functions::math::expr_fn::trunc;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::*;
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use sqlparser::ast::BinaryOperator;
use tideload_formats::ColumnType;
use tideload_formats::convert::{Zone, convert_array, widen};

use crate::parse::parse_type;

/// `convert(value, 'TYPE')`.
pub(super) const CONVERT: &str = "convert_to";
/// Text as a number, and anything else as it is.
pub(super) const NUMBER: &str = "as_number";
/// Exact for any BIGINT, and for the fractions that people write.
const TEXT_AS_NUMBER: ColumnType = ColumnType::Decimal(38, 18);

pub(super) fn external(error: tideload_formats::Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

pub(super) fn functions(zone: Zone) -> impl Iterator<Item = Arc<ScalarUDF>> {
    [CONVERT, NUMBER].into_iter().map(move |name| Arc::new(Convert::new(name, zone).into()))
}

/// Coerces types and folds constants, as the optimiser does for a query.
pub(super) fn simplify(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let simplifier = ExprSimplifier::new(SimplifyContext::builder().with_schema(Arc::new(schema.clone())).build());
    simplifier.simplify(simplifier.coerce(expr, schema)?)
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Convert {
    name: &'static str,
    zone: Zone,
    signature: Signature,
}

impl Convert {
    fn new(name: &'static str, zone: Zone) -> Self {
        Self { name, zone, signature: Signature::any(if name == CONVERT { 2 } else { 1 }, Volatility::Immutable) }
    }

    fn target(&self, name: Option<&ScalarValue>) -> Result<ColumnType> {
        match name.and_then(|name| name.try_as_str()).flatten() {
            Some(name) => parse_type(name).map_err(external),
            None if self.name == NUMBER => Ok(TEXT_AS_NUMBER),
            None => plan_err!("{CONVERT} needs the name of a type"),
        }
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
        let target = self.target(call.scalar_arguments.get(1).copied().flatten())?.arrow_type();
        Ok(Arc::new(Field::new(
            self.name,
            if self.name == NUMBER && !own.is_string() { own.clone() } else { target },
            true,
        )))
    }

    fn simplify(&self, mut arguments: Vec<Expr>, context: &SimplifyContext) -> Result<ExprSimplifyResult> {
        Ok(match self.name == NUMBER && !context.get_data_type(&arguments[0])?.is_string() {
            true => ExprSimplifyResult::Simplified(arguments.remove(0)),
            false => ExprSimplifyResult::Original(arguments),
        })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        if self.name == NUMBER && !call.args[0].data_type().is_string() {
            return Ok(call.args[0].clone());
        }
        let target =
            self.target(if let Some(ColumnarValue::Scalar(name)) = call.args.get(1) { Some(name) } else { None })?;
        let converted = convert_array(&call.args[0].to_array(call.number_rows)?, &target, self.zone);
        Ok(converted.and_then(|converted| widen(&converted.array)).map_err(external)?.into())
    }
}

/// `+`, `-` or `*` on BIGINTs.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Checked {
    name: &'static str,
    signature: Signature,
}

impl ScalarUDFImpl for Checked {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Int64)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let (left, right) = (call.args[0].to_array(call.number_rows)?, call.args[1].to_array(call.number_rows)?);
        let kernel = match self.name {
            "add" => numeric::add,
            "subtract" => numeric::sub,
            _ => numeric::mul,
        };
        Ok(kernel(&left, &right)?.into())
    }
}

#[derive(Debug)]
pub(super) struct Operators {
    pub zone: Zone,
    pub in_doubles: bool,
}

impl ExprPlanner for Operators {
    fn plan_binary_op(&self, raw: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        use BinaryOperator::*;
        let (Ok(left_type), Ok(right_type)) = (raw.left.get_type(schema), raw.right.get_type(schema)) else {
            return Ok(PlannerResult::Original(raw));
        };
        let types = [&left_type, &right_type];
        let is_arithmetic = matches!(raw.op, Plus | Minus | Multiply | Divide | Modulo | MyIntegerDivide);
        let is_comparison = matches!(raw.op, Eq | NotEq | Lt | LtEq | Gt | GtEq | Spaceship);
        let has_number = types.iter().any(|kind| kind.is_numeric());
        if !types.iter().all(|kind| kind.is_numeric() || kind.is_string())
            || !(is_arithmetic || (is_comparison && has_number))
        {
            return Ok(PlannerResult::Original(raw));
        }
        // The product of two exact readings would leave room for two digits before the point.
        let in_doubles = raw.op == Divide
            || (raw.op == Multiply && !has_number)
            || types.iter().any(|kind| kind.is_floating() || (kind.is_string() && self.in_doubles));
        let number = |side: Expr, kind: &DataType| match (kind.is_string(), in_doubles) {
            (true, _) => {
                let target = if in_doubles { ColumnType::Double } else { TEXT_AS_NUMBER };
                ScalarUDF::from(Convert::new(CONVERT, self.zone)).call(vec![side, lit(target.to_string())])
            }
            (false, true) if is_arithmetic => cast(side, DataType::Float64),
            _ => side,
        };
        let (left, right) = (number(raw.left, &left_type), number(raw.right, &right_type));
        let are_integers = types.iter().all(|kind| kind.is_integer());
        let checked = |name| {
            let signature = Signature::exact(vec![DataType::Int64; 2], Volatility::Immutable);
            ScalarUDF::from(Checked { name, signature })
                .call([&left, &right].map(|side| cast(side.clone(), DataType::Int64)).into())
        };
        let divisor = || nullif(right.clone(), lit(0));
        Ok(PlannerResult::Planned(match raw.op {
            Plus if are_integers => checked("add"),
            Minus if are_integers => checked("subtract"),
            Multiply if are_integers => checked("multiply"),
            Divide => left / divisor(),
            Modulo => left % divisor(),
            MyIntegerDivide if are_integers => left / divisor(),
            MyIntegerDivide => {
                cast(trunc(vec![cast(left, DataType::Float64) / cast(divisor(), DataType::Float64)]), DataType::Int64)
            }
            op => return Ok(PlannerResult::Original(RawBinaryExpr { op, left, right })),
        }))
    }
}
