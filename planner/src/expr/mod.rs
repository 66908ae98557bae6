//! Expressions. DataFusion evaluates them; this module makes it speak MySQL's dialect, as Doris does.

mod coerce;
mod convert;
mod dates;
mod functions;
mod mixed;
mod rewrite;
mod row_function;

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, DataFusionError};
use datafusion::execution::{SessionState, SessionStateBuilder, SessionStateDefaults};
use datafusion::logical_expr::Expr as LogicalExpr;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::prelude::SessionConfig;
use serde::{Deserialize, Serialize};
use sqlparser::ast::{self as sql, Expr, Value, VisitMut};
use tideload_base::{Error, Result};
use tideload_formats::convert::{Zone, widen};

pub use self::coerce::Arithmetic;
use self::coerce::Operators;
pub use self::convert::Conversions;
pub(crate) use self::rewrite::rewrite;
use crate::parse::parse_expr;
use crate::table::quote_text;

/// The time at which a statement began, and its zone. Every row of a load sees the same `now()`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Clock {
    pub micros: i64,
    pub zone: Zone,
}

impl Clock {
    pub fn wall_clock(self) -> chrono::NaiveDateTime {
        dates::time_of(self.zone.wall_clock(self.micros)).unwrap_or_default()
    }
}

/// An expression as text, so that it travels in a plan.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Expression {
    sql: String,
    /// The names that it reads, in lower case.
    columns: Vec<String>,
    is_column: bool,
    /// Whether it asks for NULL, so that a NULL from it is no sign of a lost value.
    intends_null: bool,
}

/// A string or a number, with its sign.
pub(crate) fn literal_text(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Value(value) => match &value.value {
            Value::SingleQuotedString(text) | Value::Number(text, _) => Some(text.clone()),
            Value::Boolean(flag) => Some(flag.to_string()),
            _ => None,
        },
        Expr::UnaryOp {
            op: sql::UnaryOperator::Minus,
            expr,
        } if matches!(&**expr, Expr::Value(value) if matches!(value.value, Value::Number(..))) => {
            Some(format!("-{expr}"))
        }
        _ => None,
    }
}

/// A copy that prints as text which parses back the same. sqlparser does not escape backslashes.
pub(crate) fn printable<T: VisitMut + Clone>(node: &T) -> T {
    let mut copy = node.clone();
    let _ = sql::visit_expressions_mut(&mut copy, |expr| {
        if let Expr::Value(literal) = expr
            && let Value::SingleQuotedString(text) = &literal.value
        {
            literal.value = Value::Placeholder(quote_text(text));
        }
        ControlFlow::<()>::Continue(())
    });
    copy
}

impl Expression {
    pub(crate) fn new(expr: &Expr) -> Self {
        let (mut columns, mut intends_null) = (Vec::new(), false);
        let _ = sql::visit_expressions(expr, |part| {
            match part {
                Expr::Identifier(name) => columns.push(name.value.to_lowercase()),
                Expr::CompoundIdentifier(names) => columns.push(names[0].value.to_lowercase()),
                Expr::Case {
                    else_result: None, ..
                }
                | Expr::CompoundFieldAccess { .. } => intends_null = true,
                Expr::Value(literal) => intends_null |= literal.value == Value::Null,
                Expr::Function(call) => {
                    intends_null |= call.name.to_string().eq_ignore_ascii_case("nullif")
                }
                _ => {}
            }
            ControlFlow::<()>::Continue(())
        });
        let _ = sql::visit_expressions(expr, |part| {
            // The unit of timestampdiff is spelt as a name.
            if let Expr::Function(call) = part
                && let (true, sql::FunctionArguments::List(list)) = (
                    call.name.to_string().eq_ignore_ascii_case("timestampdiff"),
                    &call.args,
                )
                && let Some(at) = columns.iter().position(|name| {
                    list.args
                        .first()
                        .is_some_and(|unit| unit.to_string().eq_ignore_ascii_case(name))
                })
            {
                columns.remove(at);
            }
            ControlFlow::<()>::Continue(())
        });
        columns.sort();
        columns.dedup();
        Self {
            sql: printable(expr).to_string(),
            columns,
            is_column: matches!(expr, Expr::Identifier(_)),
            intends_null,
        }
    }

    pub fn column(name: &str) -> Self {
        Self::new(&Expr::Identifier(sql::Ident::with_quote('`', name)))
    }

    pub fn sql(&self) -> &str {
        &self.sql
    }

    pub fn columns(&self) -> &[String] {
        &self.columns
    }

    /// The name, if the expression is nothing else.
    pub fn as_column(&self) -> Option<&str> {
        self.is_column.then(|| self.columns[0].as_str())
    }

    pub fn intends_null(&self) -> bool {
        self.intends_null
    }

    pub(crate) fn parsed(&self) -> Result<Expr> {
        parse_expr(&self.sql)
    }
}

/// A DataFusion session with our functions and coercions.
pub fn session(
    clock: Clock,
    config: SessionConfig,
    arithmetic: Arithmetic,
    conversions: &Conversions,
) -> SessionStateBuilder {
    let config = config
        .set_bool("datafusion.sql_parser.parse_float_as_decimal", true)
        .set_bool("datafusion.sql_parser.map_string_types_to_utf8view", false);
    let config = config.set_str("datafusion.sql_parser.default_null_ordering", "nulls_min");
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
    let converters = [
        convert::CONVERT,
        convert::NUMBER,
        convert::SUMMAND,
        convert::SUMMED,
    ]
    .map(|name| Arc::new(conversions.function(name)));
    // Ours come last, and so replace DataFusion's of the same name.
    builder.scalar_functions().get_or_insert_default().extend(
        functions::all(clock, conversions)
            .chain(converters)
            .chain(mixed::functions(conversions)),
    );
    if arithmetic == Arithmetic::AsWritten {
        builder
            .analyzer()
            .get_or_insert_default()
            .add_function_rewrite(operators);
    }
    builder
}

/// DataFusion's error without its internal chatter.
pub fn query_error(error: DataFusionError) -> Error {
    Error::find_in(&error).unwrap_or_else(|| {
        let text = error.find_root().strip_backtrace();
        let text = text
            .split("\n\tCandidate functions")
            .next()
            .unwrap_or_default();
        let text = text
            .find("No function matches")
            .map_or(text, |start| &text[start..]);
        let prefixes = [
            "Error during planning: ",
            "Schema error: ",
            "Execution error: ",
            "Arrow error: ",
        ];
        Error::statement(
            prefixes
                .iter()
                .fold(text, |text, prefix| text.trim_start_matches(prefix)),
        )
    })
}

/// Compiles expressions for the types that they meet, which may differ from file to file.
pub struct Evaluator {
    clock: Clock,
    sessions: [Option<SessionState>; 2],
    compiled: HashMap<(String, bool, Vec<DataType>), Arc<dyn PhysicalExpr>>,
}

impl Evaluator {
    pub fn new(clock: Clock) -> Self {
        Self {
            clock,
            sessions: [None, None],
            compiled: HashMap::new(),
        }
    }

    /// `inputs` has an array for each of the expression's columns. `in_doubles` says that the result is wanted as a float.
    pub fn prepare(
        &mut self,
        expression: &Expression,
        inputs: &[ArrayRef],
        rows: usize,
        in_doubles: bool,
    ) -> Result<Prepared> {
        let inputs = inputs.iter().map(widen).collect::<Result<Vec<_>>>()?;
        let fields = expression
            .columns
            .iter()
            .zip(&inputs)
            .map(|(name, array)| Field::new(name, array.data_type().clone(), true));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let key = (
            expression.sql.clone(),
            in_doubles,
            inputs
                .iter()
                .map(|array| array.data_type().clone())
                .collect(),
        );
        if !self.compiled.contains_key(&key) {
            // A load counts what its expressions lose row by row, so these counts are not read.
            let arithmetic = if in_doubles {
                Arithmetic::InDoubles
            } else {
                Arithmetic::Exact
            };
            let operators = Operators {
                conversions: Conversions::new(self.clock.zone),
                arithmetic,
            };
            let state = self.sessions[usize::from(in_doubles)].get_or_insert_with(|| {
                session(
                    self.clock,
                    SessionConfig::new(),
                    arithmetic,
                    &operators.conversions,
                )
                .build()
            });
            let mut expr = expression.parsed()?;
            rewrite(&mut expr)?;
            let compile = || {
                let schema = DFSchema::try_from(schema.clone())?;
                let logical = state.create_logical_expr_from_sql_expr(
                    sql::ExprWithAlias { expr, alias: None },
                    &schema,
                )?;
                if logical.exists(|part| {
                    Ok(matches!(
                        part,
                        LogicalExpr::AggregateFunction(_) | LogicalExpr::WindowFunction(_)
                    ))
                })? {
                    return datafusion::common::plan_err!(
                        "an expression of a load sees one row, and cannot aggregate"
                    );
                }
                state.create_physical_expr(operators.simplify(logical, &schema)?, &schema)
            };
            self.compiled.insert(
                key.clone(),
                compile().map_err(|error| {
                    query_error(error).at(format_args!("in {}", expression.sql))
                })?,
            );
        }
        let batch = RecordBatch::try_new_with_options(
            schema,
            inputs,
            &RecordBatchOptions::new().with_row_count(Some(rows)),
        )?;
        Ok(Prepared {
            expr: self.compiled[&key].clone(),
            batch,
        })
    }
}

/// A compiled expression with its input.
pub struct Prepared {
    expr: Arc<dyn PhysicalExpr>,
    batch: RecordBatch,
}

impl Prepared {
    pub fn data_type(&self) -> Result<DataType> {
        self.expr
            .data_type(&self.batch.schema())
            .map_err(query_error)
    }

    /// Fails if the expression fails on any of the rows.
    pub fn evaluate(&self, rows: std::ops::Range<usize>) -> Result<ArrayRef> {
        let batch = self.batch.slice(rows.start, rows.len());
        self.expr
            .evaluate(&batch)
            .and_then(|value| value.into_array(rows.len()))
            .map_err(query_error)
    }
}
