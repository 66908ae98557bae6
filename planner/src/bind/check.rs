//! Type-checks the expressions of a mapping.

use std::collections::HashMap;

use arrow::array::new_empty_array;
use arrow::datatypes::DataType;
use sqlparser::ast::Expr;
use tideload_base::{ColumnType, Error, Result};
use tideload_formats::Field;

use super::Bound;
use crate::Table;
use crate::expr::{Clock, Evaluator, Expression, Losses, PLACE_COLUMNS, is_place, visit_each};

/// Compiles every expression, so that a wrong one fails the statement before a row is read.
/// `kind_of` gives the type of a field that comes as its file has it.
pub fn check_mapping(
    bound: &Bound,
    table: &Table,
    clock: Clock,
    kind_of: impl Fn(&Field) -> ColumnType,
) -> Result<()> {
    let mapping = &bound.mapping;
    let mut scope = Scope {
        types: HashMap::new(),
        evaluator: Evaluator::new(clock, Losses::Counted),
    };
    for (name, index) in &mapping.named {
        let wanted = &bound.wanted[*index];
        match &wanted.kind {
            Some(kind) => scope.define(name, kind),
            None => scope.define(name, &kind_of(&bound.fields[wanted.field])),
        }
    }
    for (name, kind) in &PLACE_COLUMNS {
        scope.define(name, kind);
    }
    for (index, key) in mapping.path_keys.iter().enumerate() {
        let kind = mapping.path_kinds.get(index);
        let data_type = kind.map_or(DataType::Utf8, ColumnType::arrow_type);
        scope.types.insert(key.clone(), data_type);
    }
    if let Some(filter) = &mapping.preceding_filter {
        scope.require_condition(filter)?;
    }
    for step in &mapping.steps {
        let target = step.column.map(|column| &table.columns[column].kind);
        let in_doubles = target.is_some_and(ColumnType::is_float);
        let own_type = scope.type_of(&step.expression, in_doubles)?;
        let data_type = target.map_or(own_type, ColumnType::arrow_type);
        scope.types.insert(step.name.clone(), data_type);
    }
    for column in &table.columns {
        scope.define(&column.name.to_lowercase(), &column.kind);
    }
    if let Some(filter) = &mapping.filter {
        scope.require_condition(filter)?;
    }
    if let Some(condition) = mapping.action.condition() {
        scope.require_condition(condition)?;
    }
    Ok(())
}

/// Fails unless this is a condition on the columns of the table, and on nothing else.
pub fn check_condition(condition: &Expression, table: &Table, clock: Clock) -> Result<()> {
    let mut scope = Scope {
        types: HashMap::new(),
        evaluator: Evaluator::new(clock, Losses::Counted),
    };
    let mut inputs = Vec::new();
    for name in condition.columns() {
        if is_place(name) {
            return Err(Error::statement(format_args!(
                "a table does not remember {name}: load it into a column, as source_file_column does, and name that"
            )));
        }
        let kind = &table.columns[table.require(name)?].kind;
        scope.define(name, kind);
        inputs.push(new_empty_array(&kind.arrow_type()));
    }
    scope.require_condition(condition)?;
    // A row is tested once to find its file, and again when that file is written without it.
    if scope
        .evaluator
        .prepare(condition, &inputs, 0, false)?
        .is_volatile()
    {
        return Err(Error::statement(format_args!(
            "the condition {} may change from one reading of a row to the next. For a share of the rows, \
             test a column, as in id % 100 = 0",
            condition.sql()
        )));
    }
    Ok(())
}

/// The names that an expression may read at one point of a mapping.
struct Scope {
    types: HashMap<String, DataType>,
    evaluator: Evaluator,
}

impl Scope {
    fn define(&mut self, name: &str, kind: &ColumnType) {
        self.types.insert(name.to_owned(), kind.arrow_type());
    }

    fn type_of(&mut self, expression: &Expression, in_doubles: bool) -> Result<DataType> {
        if holds_query(&expression.parsed()?) {
            return Err(Error::statement(format_args!(
                "in {}: a load's expressions cannot hold a query",
                expression.sql()
            )));
        }
        let mut inputs = Vec::new();
        for name in expression.columns() {
            inputs.push(new_empty_array(&self.types[name]));
        }
        if expression.as_column().is_some() {
            return Ok(inputs[0].data_type().clone());
        }
        let prepared = self.evaluator.prepare(expression, &inputs, 0, in_doubles)?;
        prepared.data_type()
    }

    fn require_condition(&mut self, filter: &Expression) -> Result<()> {
        let kind = self.type_of(filter, false)?;
        if kind == DataType::Boolean || kind.is_integer() || kind.is_null() {
            return Ok(());
        }
        Err(Error::statement(format_args!(
            "the filter {} is not a condition",
            filter.sql()
        )))
    }
}

fn holds_query(expr: &Expr) -> bool {
    let mut is_found = false;
    visit_each(expr, |part| {
        if let Expr::Subquery(_) | Expr::InSubquery { .. } | Expr::Exists { .. } = part {
            is_found = true;
        }
    });
    is_found
}
