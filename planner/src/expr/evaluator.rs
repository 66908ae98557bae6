//! Sets DataFusion up with our rules, and has it compile and evaluate the expressions of a load.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, DataFusionError, plan_err};
use datafusion::execution::{SessionState, SessionStateBuilder, SessionStateDefaults};
use datafusion::logical_expr::Expr as LogicalExpr;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::prelude::SessionConfig;
use sqlparser::ast::{Expr, ExprWithAlias};
use tideload_base::{Error, Result, suggestion};
use tideload_formats::convert::widen;

use super::coerce::{Arithmetic, Operators};
use super::convert::{CONVERT, Conversions, Losses, NUMBER, SUMMAND, SUMMED};
use super::rewrite::rewrite;
use super::{Clock, Expression, chain, element, functions, mixed};

/// Starts a DataFusion session that has our functions and coercions.
pub fn session(
    clock: Clock,
    config: SessionConfig,
    arithmetic: Arithmetic,
    conversions: &Conversions,
) -> SessionStateBuilder {
    let config = config
        .set_bool("datafusion.sql_parser.parse_float_as_decimal", true)
        .set_bool("datafusion.sql_parser.map_string_types_to_utf8view", false)
        .set_str("datafusion.sql_parser.default_null_ordering", "nulls_min");
    let operators = Arc::new(Operators {
        conversions: conversions.clone(),
        arithmetic,
    });
    let mut planners = SessionStateDefaults::default_expr_planners();
    planners.insert(0, operators.clone());
    let mut builder = SessionStateBuilder::new()
        .with_config(config)
        .with_default_features()
        .with_expr_planners(planners);
    // Our functions come last, and so replace DataFusion's of the same name.
    let registered = builder.scalar_functions().get_or_insert_default();
    registered.extend(functions::all(clock, conversions));
    for name in [CONVERT, NUMBER, SUMMAND, SUMMED] {
        registered.push(Arc::new(conversions.function(name)));
    }
    for name in mixed::BY_NAME {
        registered.push(Arc::new(mixed::function(name, conversions)));
    }
    registered.push(Arc::new(element::function(conversions)));
    registered.push(Arc::new(chain::function(&operators)));
    if arithmetic == Arithmetic::AsWritten {
        let analyzer = builder.analyzer().get_or_insert_default();
        analyzer.add_function_rewrite(operators);
    }
    builder
}

/// Makes DataFusion's error into ours, without the parts that only concern DataFusion's insides.
pub fn query_error(error: DataFusionError) -> Error {
    let mut ours = plain_error(&error);
    if let DataFusionError::SchemaError(cause, _) = error.find_root()
        && matches!(
            **cause,
            datafusion::common::SchemaError::FieldNotFound { .. }
        )
    {
        ours.kind = tideload_base::ErrorKind::MissingColumn;
    }
    ours
}

fn plain_error(error: &DataFusionError) -> Error {
    if let Some(ours) = Error::find_in(error) {
        return ours;
    }
    if let DataFusionError::ResourcesExhausted(_) = error.find_root() {
        return Error::statement(
            "the query has to hold more rows at once than fit in its memory, in a step that cannot spill them: \
             raise --memory",
        );
    }
    let whole = error.find_root().strip_backtrace();
    let mut text = whole.as_str();
    if let Some(end) = text.find("\n\tCandidate functions") {
        text = &text[..end];
    }
    if let Some(start) = text.find("No function matches") {
        text = &text[start..];
    }
    for prefix in [
        "Error during planning: ",
        "Schema error: ",
        "Execution error: ",
        "Arrow error: ",
    ] {
        text = text.trim_start_matches(prefix);
    }
    Error::statement(without_far_suggestion(text))
}

/// DataFusion offers the nearest name that it knows, however far that is.
fn without_far_suggestion(message: &str) -> String {
    let Some((fault, offer)) = message.split_once("Did you mean '") else {
        return message.to_owned();
    };
    let (Some(unknown), Some((offered, _))) = (fault.split('\'').nth(1), offer.split_once('\''))
    else {
        return message.to_owned();
    };
    format!(
        "{}{}",
        fault.trim_end().trim_end_matches('.'),
        suggestion(unknown, [offered])
    )
}

/// Compiles expressions for the types that they meet, which may differ from file to file.
pub struct Evaluator {
    clock: Clock,
    losses: Losses,
    /// Sessions are costly to build, so each is built when it is first needed.
    sessions: HashMap<Arithmetic, SessionState>,
    compiled: HashMap<CacheKey, Arc<dyn PhysicalExpr>>,
}

/// All that decides what an expression compiles to.
#[derive(Clone, PartialEq, Eq, Hash)]
struct CacheKey {
    sql: String,
    arithmetic: Arithmetic,
    input_types: Vec<DataType>,
}

impl Evaluator {
    /// Makes an evaluator whose expressions see the time and the zone of `clock`.
    pub fn new(clock: Clock, losses: Losses) -> Self {
        Self {
            clock,
            losses,
            sessions: HashMap::new(),
            compiled: HashMap::new(),
        }
    }

    /// Gets an expression ready to be evaluated. `inputs` has an array of `rows` values for each of
    /// the expression's columns. `in_doubles` says that the result is wanted as a float.
    pub fn prepare(
        &mut self,
        expression: &Expression,
        inputs: &[ArrayRef],
        rows: usize,
        in_doubles: bool,
    ) -> Result<Prepared> {
        let inputs = inputs.iter().map(widen).collect::<Result<Vec<_>>>()?;
        let mut fields = Vec::with_capacity(inputs.len());
        for (name, array) in expression.columns.iter().zip(&inputs) {
            fields.push(Field::new(name, array.data_type().clone(), true));
        }
        let schema = Arc::new(Schema::new(fields));
        let arithmetic = if in_doubles {
            Arithmetic::InDoubles
        } else {
            Arithmetic::Exact
        };
        let input_types = inputs.iter().map(|array| array.data_type().clone());
        let key = CacheKey {
            sql: expression.sql.clone(),
            arithmetic,
            input_types: input_types.collect(),
        };
        let expr = match self.compiled.get(&key) {
            Some(known) => known.clone(),
            None => {
                let compiled = self.compile(expression, schema.clone(), arithmetic)?;
                self.compiled.insert(key, compiled.clone());
                compiled
            }
        };
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = RecordBatch::try_new_with_options(schema, inputs, &options)?;
        Ok(Prepared { expr, batch })
    }

    fn compile(
        &mut self,
        expression: &Expression,
        schema: SchemaRef,
        arithmetic: Arithmetic,
    ) -> Result<Arc<dyn PhysicalExpr>> {
        // A load counts what its expressions lose row by row, so nothing reads these counts.
        let conversions = Conversions::new(self.clock.zone, self.losses);
        let state = self.sessions.entry(arithmetic).or_insert_with(|| {
            session(self.clock, SessionConfig::new(), arithmetic, &conversions).build()
        });
        let operators = Operators {
            conversions,
            arithmetic,
        };
        let mut expr = expression.parsed()?;
        rewrite(&mut expr)?;
        plan_expression(state, &operators, expr, schema)
            .map_err(|error| query_error(error).at(format_args!("in {}", expression.sql)))
    }
}

fn plan_expression(
    state: &SessionState,
    operators: &Operators,
    expr: Expr,
    schema: SchemaRef,
) -> datafusion::common::Result<Arc<dyn PhysicalExpr>> {
    let schema = DFSchema::try_from(schema)?;
    let unnamed = ExprWithAlias { expr, alias: None };
    let logical = state.create_logical_expr_from_sql_expr(unnamed, &schema)?;
    if logical.exists(|part| Ok(reads_many_rows(part)))? {
        return plan_err!("an expression of a load sees one row, and cannot aggregate");
    }
    state.create_physical_expr(operators.simplify(logical, &schema)?, &schema)
}

fn reads_many_rows(expr: &LogicalExpr) -> bool {
    matches!(
        expr,
        LogicalExpr::AggregateFunction(_) | LogicalExpr::WindowFunction(_)
    )
}

/// Holds a compiled expression with its input.
pub struct Prepared {
    expr: Arc<dyn PhysicalExpr>,
    batch: RecordBatch,
}

impl Prepared {
    /// Returns the type of the expression's values.
    pub fn data_type(&self) -> Result<DataType> {
        self.expr
            .data_type(&self.batch.schema())
            .map_err(query_error)
    }

    /// Returns whether the same row may give another value the next time.
    pub(crate) fn is_volatile(&self) -> bool {
        datafusion::physical_expr_common::physical_expr::is_volatile(&self.expr)
    }

    /// Evaluates the expression on some rows of its input. Fails if it fails on any of them.
    pub fn evaluate(&self, rows: std::ops::Range<usize>) -> Result<ArrayRef> {
        let batch = self.batch.slice(rows.start, rows.len());
        self.expr
            .evaluate(&batch)
            .and_then(|value| value.into_array(rows.len()))
            .map_err(query_error)
    }
}
