//! Type-checks the expressions of a mapping.

use std::collections::HashMap;
use std::ops::ControlFlow;

use arrow::array::{ArrayRef, new_empty_array};
use arrow::datatypes::DataType;
use sqlparser::ast::Expr;
use tideload_base::{ColumnType, Error, Result};
use tideload_formats::{Field, Wanted};

use super::Bound;
use crate::expr::{Clock, Evaluator, Expression};
use crate::{Mapping, Table};

/// Compiles every expression, so that a wrong one fails the statement before a row is read.
/// `kind_of` gives the type of a field that comes as its file has it.
pub fn check_mapping(
    bound: &Bound,
    table: &Table,
    clock: Clock,
    kind_of: impl Fn(&Field) -> ColumnType,
) -> Result<()> {
    let Mapping {
        named,
        path_keys,
        path_kinds,
        preceding_filter,
        steps,
        filter,
        action,
        ..
    } = &bound.mapping;
    let decoded_type = |wanted: &Wanted| {
        wanted
            .kind
            .clone()
            .unwrap_or_else(|| kind_of(&bound.fields[wanted.field]))
            .arrow_type()
    };
    let mut scope: HashMap<String, DataType> = named
        .iter()
        .map(|(name, wanted)| (name.clone(), decoded_type(&bound.wanted[*wanted])))
        .collect();
    scope.extend(path_keys.iter().enumerate().map(|(at, key)| {
        (
            key.clone(),
            path_kinds
                .get(at)
                .map_or(DataType::Utf8, ColumnType::arrow_type),
        )
    }));
    let mut evaluator = Evaluator::new(clock);
    let mut type_of =
        |expression: &Expression, scope: &HashMap<String, DataType>, in_doubles: bool| {
            let is_nested_query = |part: &Expr| {
                matches!(
                    part,
                    Expr::Subquery(_) | Expr::InSubquery { .. } | Expr::Exists { .. }
                )
            };
            if sqlparser::ast::visit_expressions(&expression.parsed()?, |part| {
                if is_nested_query(part) {
                    ControlFlow::Break(())
                } else {
                    ControlFlow::Continue(())
                }
            })
            .is_break()
            {
                return Err(Error::statement(format_args!(
                    "in {}: a load's expressions cannot hold a query",
                    expression.sql()
                )));
            }
            let inputs: Vec<ArrayRef> = expression
                .columns()
                .iter()
                .map(|name| new_empty_array(&scope[name]))
                .collect();
            if expression.as_column().is_some() {
                Ok(inputs[0].data_type().clone())
            } else {
                evaluator
                    .prepare(expression, &inputs, 0, in_doubles)?
                    .data_type()
            }
        };
    let require_condition = |filter: &Expression, kind: DataType| match kind == DataType::Boolean
        || kind.is_integer()
        || kind.is_null()
    {
        true => Ok(()),
        false => Err(Error::statement(format_args!(
            "the filter {} is not a condition",
            filter.sql()
        ))),
    };
    if let Some(filter) = preceding_filter {
        require_condition(filter, type_of(filter, &scope, false)?)?;
    }
    for step in steps {
        let target = step.column.map(|column| &table.columns[column].kind);
        let own = type_of(
            &step.expression,
            &scope,
            target.is_some_and(ColumnType::is_float),
        )?;
        scope.insert(
            step.name.clone(),
            target.map_or(own, ColumnType::arrow_type),
        );
    }
    scope.extend(
        table
            .columns
            .iter()
            .map(|column| (column.name.to_lowercase(), column.kind.arrow_type())),
    );
    filter
        .iter()
        .chain(action.condition())
        .try_for_each(|filter| require_condition(filter, type_of(filter, &scope, false)?))
}
