//! Decides what feeds each column of the table, and so which fields are decoded as what.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;

use arrow::array::{ArrayRef, new_empty_array};
use arrow::datatypes::DataType;
use chrono::Timelike;
use sqlparser::ast::{Expr, FunctionArguments};
use tideload_formats::{ColumnType, Error, Field, FieldFilter, Format, ReadSpec, Result, Wanted};

use super::pushdown::field_filters;
use crate::ast::DataInfile;
use crate::expr::{Clock, Evaluator, Expression, printable};
use crate::parse::parse_expr;
use crate::table::{quote_text, same_name};
use crate::{Column, ColumnDefault, Feed, Mapping, SimpleSelect, Step, Table, suggestion};

/// A mapping, with what it needs of the decoder.
#[derive(Default)]
pub struct Bound {
    pub fields: Vec<Field>,
    pub wanted: Vec<Wanted>,
    pub filters: Vec<FieldFilter>,
    pub mapping: Mapping,
}

impl Bound {
    /// Completes the spec of one of the source's formats.
    pub fn complete(&self, spec: ReadSpec) -> Result<ReadSpec> {
        if let Format::Json(json) = &spec.format
            && !json.paths.is_empty()
            && json.paths.len() != self.fields.len()
        {
            let (paths, fields) = (json.paths.len(), self.fields.len());
            return Err(Error::statement(format_args!(
                "jsonpaths has {paths} paths for {fields} fields: they pair up by position"
            )));
        }
        Ok(ReadSpec { fields: self.fields.clone(), wanted: self.wanted.clone(), filters: self.filters.clone(), ..spec })
    }

    fn field(&self, name: &str) -> Option<usize> {
        self.fields.iter().position(|field| same_name(&field.name, name))
    }

    fn want(&mut self, field: usize, kind: Option<ColumnType>) -> usize {
        let wanted = Wanted { field, kind };
        self.wanted.iter().position(|known| *known == wanted).unwrap_or_else(|| {
            self.wanted.push(wanted);
            self.wanted.len() - 1
        })
    }

    /// Has the fields that an expression reads decoded. `kinds` gives their types, if they are known.
    fn provide(
        &mut self,
        expression: &Expression,
        is_defined: impl Fn(&str) -> bool,
        kinds: &[ColumnType],
    ) -> Result<()> {
        for name in expression.columns().iter().filter(|name| !is_defined(name)) {
            if self.mapping.path_keys.contains(name) || self.mapping.named.iter().any(|(known, _)| known == name) {
                continue;
            }
            let field = self.field(name).ok_or_else(|| {
                let hint = suggestion(name, self.fields.iter().map(|field| field.name.as_str()));
                Error::statement(format_args!(
                    "{} reads {name}, which is not a field of the source{hint}",
                    expression.sql()
                ))
            })?;
            let wanted = self.want(field, kinds.get(field).cloned());
            self.mapping.named.push((name.clone(), wanted));
        }
        Ok(())
    }

    fn add_step(&mut self, step: Step) {
        if let Some(column) = step.column {
            self.mapping.feeds[column] = Feed::Step(self.mapping.steps.len());
        }
        self.mapping.steps.push(step);
    }

    /// Starts with every column at its default.
    fn new(table: &Table, fields: Vec<Field>, path_keys: &[String], clock: Clock) -> Self {
        let feeds = table.columns.iter().map(|column| Feed::Constant(default_text(column, clock))).collect();
        let path_keys = path_keys.iter().map(|key| key.to_lowercase()).collect();
        Self { fields, mapping: Mapping { feeds, path_keys, ..Mapping::default() }, ..Self::default() }
    }

    fn finish(self, table: &Table) -> Result<Self> {
        match table
            .columns
            .iter()
            .zip(&self.mapping.feeds)
            .find(|(column, feed)| !column.is_nullable && **feed == Feed::Constant(None))
        {
            Some((column, _)) => Err(Error::statement(format_args!(
                "column {} is NOT NULL and has no default, but nothing feeds it",
                column.name
            ))),
            None => Ok(self),
        }
    }
}

pub(super) fn default_text(column: &Column, clock: Clock) -> Option<String> {
    let now = clock.wall_clock();
    Some(match (column.default.as_ref()?, &column.kind) {
        (ColumnDefault::Value(value), _) => value.clone(),
        (ColumnDefault::CurrentDate, _) | (_, ColumnType::Date) => now.date().to_string(),
        (_, ColumnType::DateTime(digits)) => {
            let unit = 10u32.pow(9 - u32::from(*digits));
            now.with_nanosecond(now.nanosecond() / unit * unit)?.to_string()
        }
        _ => now.to_string(),
    })
}

pub(super) fn refuse_repeats<'a>(names: impl Iterator<Item = &'a String>, among: &str) -> Result<()> {
    let mut seen = HashSet::new();
    let repeated = names.into_iter().find(|name| !seen.insert(name.to_lowercase()));
    repeated.map_or(Ok(()), |name| Err(Error::statement(format_args!("{name} appears twice in {among}"))))
}

/// `replace_value(old[, new])` swaps a value of the column that it is assigned to.
fn expand_replace_value(target: &str, expression: &Expression, default: Option<String>) -> Result<Expression> {
    let Expr::Function(call) = expression.parsed()? else { return Ok(expression.clone()) };
    let (true, FunctionArguments::List(list)) =
        (call.name.to_string().eq_ignore_ascii_case("replace_value"), printable(&call.args))
    else {
        return Ok(expression.clone());
    };
    let (old, new) = match &list.args[..] {
        [old] => (old, default.map_or("NULL".to_owned(), |text| quote_text(&text))),
        [old, new] => (old, new.to_string()),
        _ => {
            return Err(Error::statement(
                "replace_value takes the old value and, if not the column's default, the new one",
            ));
        }
    };
    let column = Expression::column(target);
    Ok(Expression::new(&parse_expr(&format!("if({0} <=> {old}, {new}, {0})", column.sql()))?))
}

pub fn bind_infile(infile: &DataInfile, table: &Table, clock: Clock, notes: &mut Vec<String>) -> Result<Bound> {
    let is_path_key = |name: &str| infile.path_keys.iter().any(|key| same_name(key, name));
    let default_of = |name: &str| table.position(name).and_then(|column| default_text(&table.columns[column], clock));
    let names = infile.fields.clone().unwrap_or_else(|| {
        table.columns.iter().map(|column| column.name.clone()).filter(|name| !is_path_key(name)).collect()
    });
    refuse_repeats(names.iter().chain(&infile.path_keys), "the field list and the path keys")?;
    refuse_repeats(infile.assignments.iter().map(|(target, _)| target), "SET")?;
    let fields = names.into_iter().map(|name| Field {
        default: default_of(&name),
        optional: infile.fields.is_none(),
        id: None,
        name,
    });
    let mut bound = Bound::new(table, fields.collect(), &infile.path_keys, clock);

    if let Some(filter) = &infile.preceding_filter {
        bound.provide(filter, |_| false, &[])?;
        bound.filters = field_filters(filter, |name| Some((bound.field(name)?, None)))?;
    }
    let mut assigned = HashSet::new();
    let read_later = |name: &str| {
        infile
            .assignments
            .iter()
            .any(|(target, value)| value.columns().iter().any(|read| read == name) && !same_name(target, name))
    };
    for (target, expression) in &infile.assignments {
        let (name, column) = (target.to_lowercase(), table.position(target));
        let expression = expand_replace_value(target, expression, default_of(target))?;
        let source = expression.as_column().filter(|source| !assigned.contains(*source));
        // A field under another name is still parsed straight into its column.
        if let (Some(field), Some(column), false) =
            (source.and_then(|source| bound.field(source)), column, read_later(&name))
        {
            bound.mapping.feeds[column] = Feed::Decoded(bound.want(field, Some(table.columns[column].kind.clone())));
        } else {
            bound.provide(&expression, |read| assigned.contains(read), &[])?;
            bound.add_step(Step { name: name.clone(), is_strict: source.is_some(), expression, column });
        }
        assigned.insert(name);
    }
    for (index, column) in
        table.columns.iter().enumerate().filter(|(_, column)| !assigned.contains(&column.name.to_lowercase()))
    {
        if let Some(field) = bound.field(&column.name) {
            bound.mapping.feeds[index] = Feed::Decoded(bound.want(field, Some(column.kind.clone())));
        } else if is_path_key(&column.name) {
            let step = Step {
                name: String::new(),
                expression: Expression::column(&column.name),
                column: Some(index),
                is_strict: true,
            };
            bound.add_step(step);
        }
    }
    if let Some(filter) = &infile.filter {
        bound.provide(filter, |name| assigned.contains(name) || table.position(name).is_some(), &[])?;
        let converted = field_filters(filter, |name| match bound.mapping.feeds[table.position(name)?] {
            Feed::Decoded(wanted) => Some((bound.wanted[wanted].field, bound.wanted[wanted].kind.clone())),
            _ => None,
        })?;
        bound.filters.extend(converted);
    }
    (bound.mapping.preceding_filter, bound.mapping.filter) = (infile.preceding_filter.clone(), infile.filter.clone());
    note_near_misses(infile, table, &bound, notes);
    bound.finish(table)
}

/// A misspelt name is a scratch field or a temporary, and leaves its column empty. That deserves a word.
fn note_near_misses(infile: &DataInfile, table: &Table, bound: &Bound, notes: &mut Vec<String>) {
    let unfed = table.columns.iter().zip(&bound.mapping.feeds).filter(|(_, feed)| matches!(feed, Feed::Constant(_)));
    let unfed: Vec<&str> = unfed.map(|(column, _)| column.name.as_str()).collect();
    let expressions =
        infile.assignments.iter().map(|(_, value)| value).chain(&infile.preceding_filter).chain(&infile.filter);
    let read: HashSet<&String> = expressions.flat_map(Expression::columns).collect();
    for name in infile
        .fields
        .iter()
        .flatten()
        .chain(&infile.path_keys)
        .chain(infile.assignments.iter().map(|(target, _)| target))
    {
        let hint = suggestion(name, unfed.iter().copied());
        if table.position(name).is_none() && !read.contains(&name.to_lowercase()) && !hint.is_empty() {
            notes.push(format!("{name} is not a column of {}, and nothing reads it{hint}", table.name));
        }
    }
}

/// The columns that an insert gives values for, in order.
pub fn insert_targets(table: &Table, listed: Option<&[String]>, values: usize) -> Result<Vec<usize>> {
    refuse_repeats(listed.into_iter().flatten(), "the column list")?;
    let targets: Vec<usize> = match listed {
        Some(names) => names.iter().map(|name| table.require(name)).collect::<Result<_>>()?,
        None => (0..table.columns.len()).collect(),
    };
    if targets.len() != values {
        return Err(Error::statement(format_args!(
            "the insert gives {values} values for {} columns of {}",
            targets.len(),
            table.name
        )));
    }
    Ok(targets)
}

/// For batches whose columns are the targets, in order.
pub fn bind_positional(table: &Table, targets: &[usize], clock: Clock) -> Result<Bound> {
    let fields = targets.iter().map(|target| Field::named(&table.columns[*target].name)).collect();
    let mut bound = Bound::new(table, fields, &[], clock);
    for (field, &target) in targets.iter().enumerate() {
        bound.mapping.feeds[target] = Feed::Decoded(bound.want(field, Some(table.columns[target].kind.clone())));
    }
    bound.finish(table)
}

/// For a select over a relation with these fields and path keys. `kinds` has the fields' types, or is empty if they
/// come as each file has them.
pub fn bind_select(
    select: &SimpleSelect,
    (fields, kinds, path_keys): (&[Field], &[ColumnType], &[String]),
    table: &Table,
    listed: Option<&[String]>,
    clock: Clock,
) -> Result<Bound> {
    let all = || fields.iter().map(|field| &field.name).chain(path_keys).map(|name| Expression::column(name)).collect();
    let items: Vec<Expression> =
        select.items.iter().flat_map(|item| item.clone().map_or_else(all, |item| vec![item])).collect();
    let mut bound = Bound::new(table, fields.to_vec(), path_keys, clock);
    if let Some(filter) = &select.filter {
        bound.provide(filter, |_| false, kinds)?;
        bound.filters = field_filters(filter, |name| Some((bound.field(name)?, None)))?;
        bound.mapping.preceding_filter = Some(filter.clone());
    }
    for (column, expression) in insert_targets(table, listed, items.len())?.into_iter().zip(items) {
        match expression.as_column().and_then(|name| bound.field(name)) {
            // A declared type is applied first, unless it is plain text.
            Some(field)
                if kinds
                    .get(field)
                    .is_none_or(|kind| *kind == ColumnType::String || *kind == table.columns[column].kind) =>
            {
                bound.mapping.feeds[column] =
                    Feed::Decoded(bound.want(field, Some(table.columns[column].kind.clone())));
            }
            _ => {
                bound.provide(&expression, |_| false, kinds)?;
                bound.add_step(Step { name: String::new(), expression, column: Some(column), is_strict: true });
            }
        }
    }
    bound.finish(table)
}

/// Compiles every expression, so that a wrong one fails the statement before a row is read.
/// `kind_of` gives the type of a field that comes as its file has it.
pub fn check_mapping(bound: &Bound, table: &Table, clock: Clock, kind_of: impl Fn(&Field) -> ColumnType) -> Result<()> {
    let Mapping { named, path_keys, preceding_filter, steps, filter, .. } = &bound.mapping;
    let decoded_type =
        |wanted: &Wanted| wanted.kind.clone().unwrap_or_else(|| kind_of(&bound.fields[wanted.field])).arrow_type();
    let mut scope: HashMap<String, DataType> =
        named.iter().map(|(name, wanted)| (name.clone(), decoded_type(&bound.wanted[*wanted]))).collect();
    scope.extend(path_keys.iter().map(|key| (key.clone(), DataType::Utf8)));
    let mut evaluator = Evaluator::new(clock);
    let mut type_of = |expression: &Expression, scope: &HashMap<String, DataType>, in_doubles: bool| {
        let is_nested_query =
            |part: &Expr| matches!(part, Expr::Subquery(_) | Expr::InSubquery { .. } | Expr::Exists { .. });
        if sqlparser::ast::visit_expressions(&expression.parsed()?, |part| {
            if is_nested_query(part) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })
        .is_break()
        {
            return Err(Error::statement(format_args!(
                "in {}: a load's expressions cannot hold a query",
                expression.sql()
            )));
        }
        let inputs: Vec<ArrayRef> = expression.columns().iter().map(|name| new_empty_array(&scope[name])).collect();
        if expression.as_column().is_some() {
            Ok(inputs[0].data_type().clone())
        } else {
            evaluator.prepare(expression, &inputs, 0, in_doubles)?.data_type()
        }
    };
    let require_condition =
        |filter: &Expression, kind: DataType| match kind == DataType::Boolean || kind.is_integer() || kind.is_null() {
            true => Ok(()),
            false => Err(Error::statement(format_args!("the filter {} is not a condition", filter.sql()))),
        };
    if let Some(filter) = preceding_filter {
        require_condition(filter, type_of(filter, &scope, false)?)?;
    }
    for step in steps {
        let target = step.column.map(|column| &table.columns[column].kind);
        let own = type_of(&step.expression, &scope, target.is_some_and(ColumnType::is_float))?;
        scope.insert(step.name.clone(), target.map_or(own, ColumnType::arrow_type));
    }
    scope.extend(table.columns.iter().map(|column| (column.name.to_lowercase(), column.kind.arrow_type())));
    filter.iter().try_for_each(|filter| require_condition(filter, type_of(filter, &scope, false)?))
}
