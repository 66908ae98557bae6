//! MySQL's rules for operators, where DataFusion's differ: text beside a number or a time is read as one, a float
//! beside a decimal stays a float, `/` gives a fraction, and a zero divisor gives NULL.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, plan_err};
use datafusion::functions::core::expr_fn::nullif;
use datafusion::functions::math::expr_fn::trunc;
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::*;
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use sqlparser::ast::BinaryOperator;
use tideload_base::ColumnType;
use tideload_formats::convert::{ColumnBuilder, WORKING_DECIMAL};

use super::convert::Conversions;
use super::mixed::{self, COMPARE};

/// What the result of arithmetic is wanted as.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Arithmetic {
    /// In a query, where integers divide to a DOUBLE.
    AsWritten,
    Exact,
    /// Text is read as DOUBLE.
    InDoubles,
}

#[derive(Debug)]
pub(super) struct Operators {
    pub conversions: Conversions,
    pub arithmetic: Arithmetic,
}

type Typed = (Expr, DataType);

impl Operators {
    /// Coerces types and folds constants, as the optimiser does for a query.
    pub(super) fn simplify(&self, expr: Expr, schema: &DFSchema) -> Result<Expr> {
        let expr = expr
            .transform_up(|part| self.rewrite(part, schema, &ConfigOptions::default()))?
            .data;
        let simplifier = ExprSimplifier::new(
            SimplifyContext::builder()
                .with_schema(Arc::new(schema.clone()))
                .build(),
        );
        simplifier.simplify(simplifier.coerce(expr, schema)?)
    }

    /// One side of a comparison, made fit for the type of the other. `None` if only [`COMPARE`] can do it.
    fn beside(&self, (side, own): &Typed, other: &DataType) -> Result<Option<Expr>> {
        let kind = ColumnType::exactly(other);
        let is_time = kind.is_temporal();
        let own_kind = ColumnType::exactly(own);
        Ok(Some(match side {
            _ if is_time
                && own_kind.is_temporal()
                && own_kind.is_in_nanoseconds() != kind.is_in_nanoseconds() =>
            {
                return Ok(None);
            }
            Expr::Literal(value, _) if own.is_string() && (other.is_numeric() || is_time) => {
                let text = value.try_as_str().flatten();
                let is_exact = |kind: &&ColumnType| {
                    ColumnBuilder::single(kind, self.conversions.zone, text)
                        .issues
                        .is_empty()
                };
                let others = if is_time {
                    [ColumnType::DateTime(6), ColumnType::DateTime(6)]
                } else {
                    [WORKING_DECIMAL, ColumnType::Double]
                };
                match [&kind].into_iter().chain(&others).find(is_exact) {
                    Some(ColumnType::Double) if !other.is_floating() => return Ok(None),
                    Some(ColumnType::DateTime(6)) if kind.is_in_nanoseconds() => return Ok(None),
                    Some(kind) => self.conversions.call(side.clone(), kind),
                    None => {
                        return plan_err!("{:?} is not a valid {kind}", text.unwrap_or_default());
                    }
                }
            }
            _ if own.is_string() && (other.is_numeric() || is_time) => return Ok(None),
            _ if own.is_decimal() && other.is_floating() => cast(side.clone(), DataType::Float64),
            _ if *own == DataType::Boolean && other.is_numeric() => {
                cast(side.clone(), DataType::Int32)
            }
            _ if matches!(own, DataType::Date32 | DataType::Timestamp(_, None))
                && kind.is_instant() =>
            {
                self.conversions.call(side.clone(), &kind)
            }
            _ => side.clone(),
        }))
    }

    /// Two values that compare as these do.
    fn comparable(&self, left: Typed, right: Typed) -> Result<(Expr, Expr)> {
        let both = self
            .beside(&left, &right.1)?
            .zip(self.beside(&right, &left.1)?);
        Ok(both.unwrap_or_else(|| {
            (
                mixed::function(COMPARE, &self.conversions).call(vec![left.0, right.0]),
                lit(0),
            )
        }))
    }

    fn arithmetic(
        &self,
        op: BinaryOperator,
        left: Typed,
        right: Typed,
    ) -> PlannerResult<RawBinaryExpr> {
        use BinaryOperator::*;
        let types = [left.1.clone(), right.1.clone()];
        let is_whole = |kind: &DataType| kind.is_integer() || *kind == DataType::Boolean;
        let (are_whole, has_text) = (
            types.iter().all(is_whole),
            types.iter().any(DataType::is_string),
        );
        let in_doubles = types.iter().any(DataType::is_floating)
            || (self.arithmetic == Arithmetic::InDoubles && (has_text || op == Divide))
            || (self.arithmetic == Arithmetic::AsWritten && op == Divide && are_whole)
            // The product of two exact readings would leave room for two digits before the point.
            || (op == Multiply && types.iter().all(DataType::is_string));
        let number = |(side, kind): Typed| match kind {
            _ if kind.is_string() => self.conversions.call(
                side,
                &if in_doubles {
                    ColumnType::Double
                } else {
                    WORKING_DECIMAL
                },
            ),
            DataType::Float64 => side,
            _ if in_doubles => cast(side, DataType::Float64),
            DataType::Boolean => cast(side, DataType::Int32),
            _ => side,
        };
        let (left, right) = (number(left), number(right));
        let (ours, divisor) = (
            |name, left, right| mixed::function(name, &self.conversions).call(vec![left, right]),
            |right| nullif(right, lit(0)),
        );
        PlannerResult::Planned(match op {
            Plus if are_whole => ours("add", left, right),
            Minus if are_whole => ours("subtract", left, right),
            Multiply if are_whole => ours("multiply", left, right),
            Divide if in_doubles => left / divisor(right),
            Divide => ours("divide", left, right),
            Modulo => left % divisor(right),
            MyIntegerDivide if are_whole => left / divisor(right),
            MyIntegerDivide if in_doubles => {
                cast(trunc(vec![left / divisor(right)]), DataType::Int64)
            }
            MyIntegerDivide => self
                .conversions
                .call(ours("divide", left, right), &ColumnType::BigInt),
            op => return PlannerResult::Original(RawBinaryExpr { op, left, right }),
        })
    }
}

impl ExprPlanner for Operators {
    fn plan_binary_op(
        &self,
        raw: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        use BinaryOperator::*;
        let is_arithmetic = matches!(
            raw.op,
            Plus | Minus | Multiply | Divide | Modulo | MyIntegerDivide
        );
        let is_ours =
            is_arithmetic || matches!(raw.op, Eq | NotEq | Lt | LtEq | Gt | GtEq | Spaceship);
        let types = is_ours
            .then(|| {
                raw.left
                    .get_type(schema)
                    .ok()
                    .zip(raw.right.get_type(schema).ok())
            })
            .flatten();
        let is_number =
            |kind: &DataType| kind.is_numeric() || kind.is_string() || *kind == DataType::Boolean;
        let Some(types) =
            types.filter(|(left, right)| !is_arithmetic || (is_number(left) && is_number(right)))
        else {
            return Ok(PlannerResult::Original(raw));
        };
        let (op, left, right) = (raw.op, (raw.left, types.0), (raw.right, types.1));
        if is_arithmetic {
            return Ok(self.arithmetic(op, left, right));
        }
        let are_null = left.0.clone().is_null().and(right.0.clone().is_null());
        let (left, right) = self.comparable(left, right)?;
        Ok(match op {
            Spaceship => PlannerResult::Planned(left.eq(right).is_true().or(are_null)),
            op => PlannerResult::Original(RawBinaryExpr { op, left, right }),
        })
    }
}

/// For the lists and branches that no planner is asked about.
impl FunctionRewrite for Operators {
    fn name(&self) -> &str {
        "mysql_coercions"
    }

    fn rewrite(
        &self,
        mut expr: Expr,
        schema: &DFSchema,
        _: &ConfigOptions,
    ) -> Result<Transformed<Expr>> {
        let typed = |part: &Expr| {
            Ok::<Typed, datafusion::error::DataFusionError>((part.clone(), part.get_type(schema)?))
        };
        match &mut expr {
            Expr::InList(expr::InList {
                expr: value,
                list,
                negated,
            }) => {
                let value = typed(value)?;
                let pairs = list
                    .iter()
                    .map(|item| self.comparable(value.clone(), typed(item)?))
                    .collect::<Result<Vec<_>>>()?;
                if pairs.iter().all(|(own, _)| *own == value.0) {
                    *list = pairs.into_iter().map(|(_, item)| item).collect();
                } else {
                    let any =
                        balanced_or(pairs.into_iter().map(|(own, item)| own.eq(item)).collect());
                    expr = if *negated { !any } else { any };
                }
            }
            Expr::Case(case) => {
                let mut branches: Vec<_> = case
                    .when_then_expr
                    .iter_mut()
                    .map(|(_, then)| then)
                    .chain(&mut case.else_expr)
                    .collect();
                let types = branches
                    .iter()
                    .map(|branch| branch.get_type(schema))
                    .collect::<Result<Vec<_>>>()?;
                let wider = types
                    .iter()
                    .any(DataType::is_string)
                    .then_some(ColumnType::String);
                let Some(wider) = wider.or(types
                    .iter()
                    .any(DataType::is_floating)
                    .then_some(ColumnType::Double))
                else {
                    return Ok(Transformed::no(expr));
                };
                for (branch, _) in branches
                    .iter_mut()
                    .zip(&types)
                    .filter(|(_, own)| own.is_numeric() || (wider.is_text() && own.is_temporal()))
                {
                    ***branch = self.conversions.call(std::mem::take(branch), &wider);
                }
            }
            _ => return Ok(Transformed::no(expr)),
        }
        Ok(Transformed::yes(expr))
    }
}

/// Shallow, however long the list.
fn balanced_or(mut conditions: Vec<Expr>) -> Expr {
    if conditions.len() < 2 {
        return conditions.pop().unwrap_or(lit(false));
    }
    let second = conditions.split_off(conditions.len() / 2);
    balanced_or(conditions).or(balanced_or(second))
}
