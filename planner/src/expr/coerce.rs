//! MySQL's rules for operators, where DataFusion's differ: text beside a number or a time is read
//! as one, a float beside a decimal stays a float, `/` gives a fraction, and a zero divisor gives
//! NULL.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, Result, ScalarValue, TableReference, plan_err};
use datafusion::functions::core::expr_ext::FieldAccessor;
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

/// Says what the result of arithmetic is wanted as.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Arithmetic {
    /// The expression is in a query, where integers divide to a DOUBLE.
    AsWritten,
    /// The result is wanted exactly, so text is read as a decimal and `/` gives one.
    Exact,
    /// The result is wanted as a float, so text is read as a DOUBLE and `/` gives one.
    InDoubles,
}

/// Plans comparisons and arithmetic by MySQL's rules.
#[derive(Debug)]
pub(super) struct Operators {
    /// The statement's conversions, which the planned expressions call.
    pub conversions: Conversions,
    /// What the results of arithmetic are wanted as.
    pub arithmetic: Arithmetic,
}

/// An expression with the type of its values.
#[derive(Clone)]
struct Typed {
    expr: Expr,
    data_type: DataType,
}

impl Typed {
    fn new(expr: &Expr, schema: &DFSchema) -> Result<Self> {
        Ok(Self {
            data_type: expr.get_type(schema)?,
            expr: expr.clone(),
        })
    }
}

/// The two sides of a comparison, which DataFusion can compare as they are.
struct Sides {
    left: Expr,
    right: Expr,
}

/// Whether arithmetic takes values of this type.
fn is_read_as_number(kind: &DataType) -> bool {
    kind.is_numeric() || kind.is_string() || *kind == DataType::Boolean
}

fn is_whole(kind: &DataType) -> bool {
    kind.is_integer() || *kind == DataType::Boolean
}

/// Makes a number a DOUBLE. Arrow's cast rounds twice, so a literal of many digits would not equal
/// the value that a load makes of the same digits.
fn as_double(number: Expr) -> Expr {
    let digits = match &number {
        Expr::Literal(ScalarValue::Decimal128(Some(unscaled), _, scale), _) => {
            format!("{unscaled}e{}", -scale)
        }
        Expr::Literal(ScalarValue::Decimal256(Some(unscaled), _, scale), _) => {
            format!("{unscaled}e{}", -scale)
        }
        _ => return cast(number, DataType::Float64),
    };
    lit(digits.parse::<f64>().expect("a float's spelling"))
}

/// Makes a divisor NULL where it is zero.
fn nonzero(divisor: Expr) -> Expr {
    nullif(divisor, lit(0))
}

impl Operators {
    /// Coerces types and folds constants, as the optimiser does for a query.
    pub(super) fn simplify(&self, expr: Expr, schema: &DFSchema) -> Result<Expr> {
        let rewritten =
            expr.transform_up(|part| self.rewrite(part, schema, &ConfigOptions::default()))?;
        let context = SimplifyContext::builder()
            .with_schema(Arc::new(schema.clone()))
            .build();
        let simplifier = ExprSimplifier::new(context);
        simplifier.simplify(simplifier.coerce(rewritten.data, schema)?)
    }

    /// Makes one side of a comparison fit for the type of the other. Returns `None` if only
    /// [`COMPARE`] can compare the two.
    fn beside(&self, side: &Typed, other: &DataType) -> Result<Option<Expr>> {
        let own = &side.data_type;
        let own_kind = ColumnType::exactly(own);
        let other_kind = ColumnType::exactly(other);
        if own_kind.is_temporal()
            && other_kind.is_temporal()
            && own_kind.is_in_nanoseconds() != other_kind.is_in_nanoseconds()
        {
            return Ok(None);
        }
        if own.is_string() && (other.is_numeric() || other_kind.is_temporal()) {
            return self.text_beside(&side.expr, other);
        }
        let expr = side.expr.clone();
        let has_no_zone = matches!(own, DataType::Date32 | DataType::Timestamp(_, None));
        let fitted = if own.is_decimal() && other.is_floating() {
            as_double(expr)
        } else if *own == DataType::Boolean && other.is_numeric() {
            cast(expr, DataType::Int32)
        } else if has_no_zone && other_kind.is_instant() {
            self.conversions.call(expr, &other_kind)
        } else {
            expr
        };
        Ok(Some(fitted))
    }

    /// Does as [`Self::beside`] for text beside a number or a time. A literal is read as the first
    /// type that holds it exactly, starting with the other side's.
    fn text_beside(&self, side: &Expr, other: &DataType) -> Result<Option<Expr>> {
        let Expr::Literal(value, _) = side else {
            return Ok(None);
        };
        let text = value.try_as_str().flatten();
        let kind = ColumnType::exactly(other);
        let candidates = if kind.is_temporal() {
            vec![kind.clone(), ColumnType::DateTime(6)]
        } else {
            vec![kind.clone(), WORKING_DECIMAL, ColumnType::Double]
        };
        let is_exact = |candidate: &ColumnType| {
            let converted = ColumnBuilder::single(candidate, self.conversions.zone, text);
            converted.issues.is_empty()
        };
        match candidates.into_iter().find(is_exact) {
            Some(ColumnType::Double) if !other.is_floating() => Ok(None),
            Some(ColumnType::DateTime(6)) if kind.is_in_nanoseconds() => Ok(None),
            Some(exact) => Ok(Some(self.conversions.call(side.clone(), &exact))),
            None => plan_err!("{:?} is not a valid {kind}", text.unwrap_or_default()),
        }
    }

    /// Returns two values that DataFusion compares as MySQL compares these.
    fn comparable(&self, left: Typed, right: Typed) -> Result<Sides> {
        let fitted_left = self.beside(&left, &right.data_type)?;
        let fitted_right = self.beside(&right, &left.data_type)?;
        if let Some(left) = fitted_left
            && let Some(right) = fitted_right
        {
            return Ok(Sides { left, right });
        }
        Ok(Sides {
            left: self.call_mixed(COMPARE, left.expr, right.expr),
            right: lit(0),
        })
    }

    fn call_mixed(&self, name: &'static str, left: Expr, right: Expr) -> Expr {
        mixed::function(name, &self.conversions).call(vec![left, right])
    }

    /// Whether an operator computes in doubles, as opposed to integers or decimals.
    fn is_in_doubles(&self, op: &BinaryOperator, left: &DataType, right: &DataType) -> bool {
        if left.is_floating() || right.is_floating() {
            return true;
        }
        // The product of two exact readings would leave room for two digits before the point.
        if *op == BinaryOperator::Multiply && left.is_string() && right.is_string() {
            return true;
        }
        let is_division = *op == BinaryOperator::Divide;
        match self.arithmetic {
            Arithmetic::InDoubles => is_division || left.is_string() || right.is_string(),
            Arithmetic::AsWritten => is_division && is_whole(left) && is_whole(right),
            Arithmetic::Exact => false,
        }
    }

    /// Makes an operand of arithmetic into a number.
    fn to_number(&self, operand: Typed, in_doubles: bool) -> Expr {
        let Typed { expr, data_type } = operand;
        if data_type.is_string() {
            let kind = if in_doubles {
                ColumnType::Double
            } else {
                WORKING_DECIMAL
            };
            return self.conversions.call(expr, &kind);
        }
        match data_type {
            DataType::Float64 => expr,
            _ if in_doubles => as_double(expr),
            DataType::Boolean => cast(expr, DataType::Int32),
            _ => expr,
        }
    }

    fn arithmetic(
        &self,
        op: BinaryOperator,
        left: Typed,
        right: Typed,
    ) -> PlannerResult<RawBinaryExpr> {
        use BinaryOperator::{Divide, Minus, Modulo, Multiply, MyIntegerDivide, Plus};
        let are_whole = is_whole(&left.data_type) && is_whole(&right.data_type);
        let in_doubles = self.is_in_doubles(&op, &left.data_type, &right.data_type);
        let left = self.to_number(left, in_doubles);
        let right = self.to_number(right, in_doubles);
        let planned = match op {
            Plus if are_whole => self.call_mixed("add", left, right),
            Minus if are_whole => self.call_mixed("subtract", left, right),
            Multiply if are_whole => self.call_mixed("multiply", left, right),
            Divide if in_doubles => left / nonzero(right),
            Divide => self.call_mixed("divide", left, right),
            Modulo => left % nonzero(right),
            MyIntegerDivide if are_whole => left / nonzero(right),
            MyIntegerDivide if in_doubles => {
                cast(trunc(vec![left / nonzero(right)]), DataType::Int64)
            }
            MyIntegerDivide => {
                let quotient = self.call_mixed("divide", left, right);
                self.conversions.call(quotient, &ColumnType::BigInt)
            }
            op => return PlannerResult::Original(RawBinaryExpr { op, left, right }),
        };
        PlannerResult::Planned(planned)
    }

    fn comparison(
        &self,
        op: BinaryOperator,
        left: Typed,
        right: Typed,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        if op != BinaryOperator::Spaceship {
            let Sides { left, right } = self.comparable(left, right)?;
            return Ok(PlannerResult::Original(RawBinaryExpr { op, left, right }));
        }
        // `<=>` is never NULL, and takes two NULLs to be equal.
        let are_null = left
            .expr
            .clone()
            .is_null()
            .and(right.expr.clone().is_null());
        let Sides { left, right } = self.comparable(left, right)?;
        Ok(PlannerResult::Planned(
            left.eq(right).is_true().or(are_null),
        ))
    }

    /// Makes the items of `IN (...)` fit the value. If the value would have to change too, the list
    /// becomes comparisons joined by OR.
    fn coerce_in_list(&self, mut in_list: expr::InList, schema: &DFSchema) -> Result<Expr> {
        let value = Typed::new(&in_list.expr, schema)?;
        let mut pairs = Vec::new();
        for item in &in_list.list {
            pairs.push(self.comparable(value.clone(), Typed::new(item, schema)?)?);
        }
        if pairs.iter().all(|pair| pair.left == value.expr) {
            in_list.list = pairs.into_iter().map(|pair| pair.right).collect();
            return Ok(Expr::InList(in_list));
        }
        let comparisons = pairs.into_iter().map(|pair| pair.left.eq(pair.right));
        let any = balanced_or(comparisons.collect());
        Ok(if in_list.negated { !any } else { any })
    }

    /// Makes the branches of CASE text if any is text, or else doubles if any is a float. Returns
    /// whether either was so.
    fn coerce_case(&self, case: &mut expr::Case, schema: &DFSchema) -> Result<bool> {
        let mut branches: Vec<&mut Expr> = Vec::new();
        for (_, then) in &mut case.when_then_expr {
            branches.push(then);
        }
        if let Some(otherwise) = &mut case.else_expr {
            branches.push(otherwise);
        }
        let mut types = Vec::new();
        for branch in &branches {
            types.push(branch.get_type(schema)?);
        }
        let wider = if types.iter().any(DataType::is_string) {
            ColumnType::String
        } else if types.iter().any(DataType::is_floating) {
            ColumnType::Double
        } else {
            return Ok(false);
        };
        for (branch, own) in branches.into_iter().zip(&types) {
            if own.is_numeric() || (wider.is_text() && own.is_temporal()) {
                *branch = self.conversions.call(std::mem::take(branch), &wider);
            }
        }
        Ok(true)
    }
}

/// Finds the member of a struct that a name means. Names reach DataFusion in lower case, and members need not be.
fn member_named<'a>(parent: &'a Field, name: &str) -> Option<&'a Field> {
    let DataType::Struct(members) = parent.data_type() else {
        return None;
    };
    let exact = members.iter().find(|member| member.name() == name);
    let member = exact.or_else(|| {
        members
            .iter()
            .find(|member| member.name().to_lowercase() == name.to_lowercase())
    })?;
    Some(member)
}

impl ExprPlanner for Operators {
    fn plan_compound_identifier(
        &self,
        field: &Field,
        qualifier: Option<&TableReference>,
        nested_names: &[String],
    ) -> Result<PlannerResult<Vec<Expr>>> {
        let mut expr = Expr::Column(Column::from((qualifier, field)));
        let mut parent = Some(field);
        for name in nested_names {
            parent = parent.and_then(|parent| member_named(parent, name));
            expr = expr.field(parent.map_or(name, Field::name).as_str());
        }
        Ok(PlannerResult::Planned(expr))
    }

    fn plan_binary_op(
        &self,
        raw: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        use BinaryOperator::*;
        let is_arithmetic = match raw.op {
            Plus | Minus | Multiply | Divide | Modulo | MyIntegerDivide => true,
            Eq | NotEq | Lt | LtEq | Gt | GtEq | Spaceship => false,
            _ => return Ok(PlannerResult::Original(raw)),
        };
        // An operand without a type is left for DataFusion to explain.
        let Ok(left_type) = raw.left.get_type(schema) else {
            return Ok(PlannerResult::Original(raw));
        };
        let Ok(right_type) = raw.right.get_type(schema) else {
            return Ok(PlannerResult::Original(raw));
        };
        if is_arithmetic && !(is_read_as_number(&left_type) && is_read_as_number(&right_type)) {
            return Ok(PlannerResult::Original(raw));
        }
        let left = Typed {
            expr: raw.left,
            data_type: left_type,
        };
        let right = Typed {
            expr: raw.right,
            data_type: right_type,
        };
        if is_arithmetic {
            Ok(self.arithmetic(raw.op, left, right))
        } else {
            self.comparison(raw.op, left, right)
        }
    }
}

/// Applies the rules to IN lists and CASE branches, which DataFusion asks no planner about.
impl FunctionRewrite for Operators {
    fn name(&self) -> &str {
        "mysql_coercions"
    }

    fn rewrite(
        &self,
        expr: Expr,
        schema: &DFSchema,
        _: &ConfigOptions,
    ) -> Result<Transformed<Expr>> {
        match expr {
            Expr::InList(in_list) => Ok(Transformed::yes(self.coerce_in_list(in_list, schema)?)),
            Expr::Case(mut case) => {
                let is_changed = self.coerce_case(&mut case, schema)?;
                Ok(Transformed::new_transformed(Expr::Case(case), is_changed))
            }
            other => Ok(Transformed::no(other)),
        }
    }
}

/// Joins conditions with OR into a tree that is shallow, however many there are.
fn balanced_or(mut conditions: Vec<Expr>) -> Expr {
    if conditions.len() < 2 {
        return conditions.pop().unwrap_or(lit(false));
    }
    let second = conditions.split_off(conditions.len() / 2);
    balanced_or(conditions).or(balanced_or(second))
}
