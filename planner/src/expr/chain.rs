//! Long chains of operators. DataFusion finds the type of an expression again at each level, which
//! takes time by the cube of its depth. So a chain of arithmetic becomes one call with many
//! arguments, and a chain of AND or OR becomes a shallow tree.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::common::{DFSchema, Result, ScalarValue, plan_err};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{
    ColumnarValue, Operator, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Volatility, binary_expr, col,
};
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};
use sqlparser::ast::{BinaryOperator, Expr, Value, VisitMut, VisitorMut};
use tideload_base::Error;

use super::coerce::Operators;
use super::rewrite::{binary, call};
use super::text_literal;

/// The function `chain_of('+-', a, b, c)`, which is `a + b - c`.
const CHAIN: &str = "chain_of";
/// A shorter chain stays as it is written, so that DataFusion can simplify and match its parts.
const LONG_CHAIN: usize = 24;
/// DataFusion is given no deeper expression.
const MAX_DEPTH: usize = 1000;

/// One of the operators that a call of [`CHAIN`] can name.
struct Link {
    sign: char,
    written: BinaryOperator,
    planned: Operator,
}

const fn link(sign: char, written: BinaryOperator, planned: Operator) -> Link {
    Link {
        sign,
        written,
        planned,
    }
}

static LINKS: [Link; 5] = [
    link('+', BinaryOperator::Plus, Operator::Plus),
    link('-', BinaryOperator::Minus, Operator::Minus),
    link('*', BinaryOperator::Multiply, Operator::Multiply),
    link('/', BinaryOperator::Divide, Operator::Divide),
    link('%', BinaryOperator::Modulo, Operator::Modulo),
];

/// Rewrites the long chains in `node`. Fails if it is too deep even so.
pub(super) fn flatten_chains(node: &mut impl VisitMut) -> tideload_base::Result<()> {
    if node.visit(&mut Flattener { depth: 0 }).is_continue() {
        return Ok(());
    }
    Err(Error::statement(format_args!(
        "the expression is too deep: only arithmetic, AND and OR can be chained over {MAX_DEPTH} times"
    )))
}

struct Flattener {
    depth: usize,
}

impl VisitorMut for Flattener {
    type Break = ();

    fn post_visit_expr(&mut self, _: &mut Expr) -> ControlFlow<()> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return ControlFlow::Break(());
        }
        let Expr::BinaryOp { op, .. } = expr else {
            return ControlFlow::Continue(());
        };
        if matches!(op, BinaryOperator::And | BinaryOperator::Or) {
            let op = op.clone();
            if let Some(chain) = take_chain(expr, |own, _| *own == op) {
                *expr = balanced(chain.terms, &op);
            }
        } else if let Some(chain) = take_chain(expr, is_arithmetic) {
            let signs: String = chain.operators.iter().filter_map(sign_of).collect();
            *expr = call(CHAIN, [text_literal(signs)].into_iter().chain(chain.terms));
        }
        ControlFlow::Continue(())
    }
}

fn sign_of(op: &BinaryOperator) -> Option<char> {
    Some(LINKS.iter().find(|link| link.written == *op)?.sign)
}

/// Adding an interval is no arithmetic, and has its own rewrite.
fn is_arithmetic(op: &BinaryOperator, right: &Expr) -> bool {
    sign_of(op).is_some() && !matches!(right, Expr::Interval(_))
}

/// Terms, and the operators between them, which apply from left to right.
#[derive(Default)]
struct TakenChain {
    terms: Vec<Expr>,
    operators: Vec<BinaryOperator>,
}

/// Takes a chain apart, if it is long. `continues` is asked of each operator and its right side.
fn take_chain(
    expr: &mut Expr,
    continues: impl Fn(&BinaryOperator, &Expr) -> bool,
) -> Option<TakenChain> {
    let mut part = &*expr;
    for _ in 0..LONG_CHAIN {
        match part {
            Expr::BinaryOp { left, op, right } if continues(op, right) => part = left,
            _ => return None,
        }
    }
    let mut chain = TakenChain::default();
    let mut rest = std::mem::replace(expr, Expr::value(Value::Null));
    loop {
        match rest {
            Expr::BinaryOp { left, op, right } if continues(&op, &right) => {
                chain.terms.push(*right);
                chain.operators.push(op);
                rest = *left;
            }
            first => {
                chain.terms.push(first);
                break;
            }
        }
    }
    chain.terms.reverse();
    chain.operators.reverse();
    Some(chain)
}

/// Joins at least one term into a shallow tree, in their order.
fn balanced(mut terms: Vec<Expr>, op: &BinaryOperator) -> Expr {
    if terms.len() == 1 {
        return terms.remove(0);
    }
    let second = terms.split_off(terms.len() / 2);
    binary(balanced(terms, op), op.clone(), balanced(second, op))
}

/// Makes the function [`CHAIN`].
pub(super) fn function(operators: &Arc<Operators>) -> ScalarUDF {
    ScalarUDF::from(Chain {
        operators: operators.clone(),
        signature: Signature::variadic_any(Volatility::Immutable),
        steps: Mutex::default(),
    })
}

/// Plans each operator just as it would be planned alone, and applies them one after another.
#[derive(Debug)]
struct Chain {
    operators: Arc<Operators>,
    signature: Signature,
    /// By the operator's sign, and the types of its two sides.
    steps: Mutex<HashMap<(char, DataType, DataType), Step>>,
}

/// One operator, compiled for a batch whose two columns are its sides.
#[derive(Clone, Debug)]
struct Step {
    sides: SchemaRef,
    expr: Arc<dyn PhysicalExpr>,
    result: DataType,
}

impl Chain {
    fn step(&self, sign: char, left: &DataType, right: &DataType) -> Result<Step> {
        let key = (sign, left.clone(), right.clone());
        let mut steps = self.steps.lock().expect("no holder panics");
        if let Some(step) = steps.get(&key) {
            return Ok(step.clone());
        }
        let Some(link) = LINKS.iter().find(|link| link.sign == sign) else {
            return plan_err!("{CHAIN} has no operator {sign}");
        };
        let sides = Arc::new(Schema::new(vec![
            Field::new("left", left.clone(), true),
            Field::new("right", right.clone(), true),
        ]));
        let schema = DFSchema::try_from(sides.clone())?;
        let written = RawBinaryExpr {
            op: link.written.clone(),
            left: col("left"),
            right: col("right"),
        };
        let planned = match self.operators.plan_binary_op(written, &schema)? {
            PlannerResult::Planned(expr) => expr,
            PlannerResult::Original(raw) => binary_expr(raw.left, link.planned, raw.right),
        };
        let coerced = self.operators.simplify(planned, &schema)?;
        let expr = create_physical_expr(&coerced, &schema, &ExecutionProps::new())?;
        let result = expr.data_type(&sides)?;
        let step = Step {
            sides,
            expr,
            result,
        };
        steps.insert(key, step.clone());
        Ok(step)
    }
}

/// Returns the signs that the first of so many arguments gives.
fn signs(first: Option<&ScalarValue>, arguments: usize) -> Result<&str> {
    match first.and_then(ScalarValue::try_as_str).flatten() {
        Some(signs) if signs.len() + 2 == arguments => Ok(signs),
        _ => plan_err!("{CHAIN} takes the signs of its operators, and then their terms"),
    }
}

impl ScalarUDFImpl for Chain {
    fn name(&self) -> &str {
        CHAIN
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        plan_err!("the type of {CHAIN} depends on its arguments")
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let first = call.scalar_arguments.first().copied().flatten();
        let signs = signs(first, call.arg_fields.len())?;
        let mut result = call.arg_fields[1].data_type().clone();
        for (sign, term) in signs.chars().zip(&call.arg_fields[2..]) {
            result = self.step(sign, &result, term.data_type())?.result;
        }
        Ok(Arc::new(Field::new(CHAIN, result, true)))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let first = match call.args.first() {
            Some(ColumnarValue::Scalar(first)) => Some(first),
            _ => None,
        };
        let signs = signs(first, call.args.len())?;
        let rows = call.number_rows;
        let mut result = call.args[1].to_array(rows)?;
        for (sign, term) in signs.chars().zip(&call.args[2..]) {
            let term = term.to_array(rows)?;
            let step = self.step(sign, result.data_type(), term.data_type())?;
            let sides = RecordBatch::try_new(step.sides, vec![result, term])?;
            result = step.expr.evaluate(&sides)?.into_array(rows)?;
        }
        Ok(result.into())
    }
}

impl PartialEq for Chain {
    fn eq(&self, other: &Self) -> bool {
        self.operators.arithmetic == other.operators.arithmetic
    }
}

impl Eq for Chain {}

impl Hash for Chain {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.operators.arithmetic.hash(hasher);
    }
}
