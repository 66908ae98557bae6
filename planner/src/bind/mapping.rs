//! Decides what feeds each column of the table, and so which fields are decoded as what.

use std::collections::HashSet;

use chrono::Timelike;
use sqlparser::ast::{Expr, FunctionArguments};
use tideload_base::{ColumnType, Error, Result, suggestion};
use tideload_formats::{Field, FieldFilter, Format, ReadSpec, Wanted};

use super::partitions::Chosen;
use super::pushdown::field_filters;
use crate::ast::{Action, DataInfile};
use crate::expr::{Clock, Expression, printable};
use crate::parse::parse_expr;
use crate::table::{quote_text, same_name};
use crate::{Column, ColumnDefault, Feed, KeyModel, Mapping, SimpleSelect, Step, Table};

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
        Ok(ReadSpec {
            fields: self.fields.clone(),
            wanted: self.wanted.clone(),
            filters: self.filters.clone(),
            ..spec
        })
    }

    fn field(&self, name: &str) -> Option<usize> {
        self.fields
            .iter()
            .position(|field| same_name(&field.name, name))
    }

    fn want(&mut self, field: usize, kind: Option<ColumnType>) -> usize {
        let wanted = Wanted { field, kind };
        self.wanted
            .iter()
            .position(|known| *known == wanted)
            .unwrap_or_else(|| {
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
            if self.mapping.path_keys.contains(name)
                || self.mapping.named.iter().any(|(known, _)| known == name)
            {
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
        let feeds = table
            .columns
            .iter()
            .map(|column| Feed::Constant(default_text(column, clock)))
            .collect();
        let path_keys = path_keys.iter().map(|key| key.to_lowercase()).collect();
        Self {
            fields,
            mapping: Mapping {
                feeds,
                path_keys,
                ..Mapping::default()
            },
            ..Self::default()
        }
    }

    /// Applies the PARTITION clause, and checks that every column that needs a value has one.
    pub fn finish(mut self, table: &Table, chosen: &Chosen) -> Result<Self> {
        self.mapping.only_partitions = chosen.names.clone();
        chosen.values.iter().for_each(|(column, value)| {
            self.mapping.feeds[*column] = Feed::Constant(value.clone())
        });
        let doris = table.doris.clone().unwrap_or_default();
        for (column, _) in table
            .columns
            .iter()
            .zip(&self.mapping.feeds)
            .filter(|(_, feed)| **feed == Feed::Constant(None))
        {
            let (name, is_key) = (&column.name, doris.keys.contains(&column.name));
            let fault = match self.mapping.action {
                _ if doris.sequence.as_ref() == Some(name) => {
                    format!(
                        "Table {} has sequence column, need to specify the sequence column: feed {name}, or add ORDER BY",
                        table.name
                    )
                }
                Action::Delete if is_key => {
                    format!("a DELETE needs every key, but nothing feeds {name}")
                }
                Action::Delete => continue,
                _ if column.is_nullable => continue,
                _ => format!("column {name} is NOT NULL and has no default, but nothing feeds it"),
            };
            return Err(Error::statement(fault));
        }
        Ok(self)
    }
}

pub(super) fn default_text(column: &Column, clock: Clock) -> Option<String> {
    let now = clock.wall_clock();
    Some(match (column.default.as_ref()?, &column.kind) {
        (ColumnDefault::Value(value), _) => value.clone(),
        (ColumnDefault::CurrentDate, _) | (_, ColumnType::Date) => now.date().to_string(),
        (_, ColumnType::DateTime(digits)) => {
            let unit = 10u32.pow(9 - u32::from(*digits));
            now.with_nanosecond(now.nanosecond() / unit * unit)?
                .to_string()
        }
        _ => now.to_string(),
    })
}

pub(super) fn refuse_repeats<'a>(
    names: impl Iterator<Item = &'a String>,
    among: &str,
) -> Result<()> {
    let mut seen = HashSet::new();
    let repeated = names
        .into_iter()
        .find(|name| !seen.insert(name.to_lowercase()));
    repeated.map_or(Ok(()), |name| {
        Err(Error::statement(format_args!(
            "{name} appears twice in {among}"
        )))
    })
}

/// `replace_value(old[, new])` swaps a value of the column that it is assigned to.
fn expand_replace_value(
    target: &str,
    expression: &Expression,
    default: Option<String>,
) -> Result<Expression> {
    let Expr::Function(call) = expression.parsed()? else {
        return Ok(expression.clone());
    };
    let (true, FunctionArguments::List(list)) = (
        call.name.to_string().eq_ignore_ascii_case("replace_value"),
        printable(&call.args),
    ) else {
        return Ok(expression.clone());
    };
    let (old, new) = match &list.args[..] {
        [old] => (
            old,
            default.map_or("NULL".to_owned(), |text| quote_text(&text)),
        ),
        [old, new] => (old, new.to_string()),
        _ => {
            return Err(Error::statement(
                "replace_value takes the old value and, if not the column's default, the new one",
            ));
        }
    };
    let column = Expression::column(target);
    Ok(Expression::new(&parse_expr(&format!(
        "if({0} <=> {old}, {new}, {0})",
        column.sql()
    ))?))
}

/// Checks the clauses that need keys, and makes ORDER BY into an assignment.
fn with_sequence(infile: &DataInfile, table: &Table) -> Result<DataInfile> {
    let (doris, mut infile) = (table.doris.clone().unwrap_or_default(), infile.clone());
    let needs = |what: &str, needed: &str| {
        Err(Error::statement(format_args!(
            "{what} needs {needed}, which {} is not",
            table.name
        )))
    };
    match (&infile.action, doris.model) {
        (Action::Append, _)
        | (Action::Negative, KeyModel::Aggregate)
        | (Action::Delete | Action::Merge(_), KeyModel::Unique) => {}
        (Action::Negative, _) => return needs("NEGATIVE", "an AGGREGATE KEY table"),
        _ => return needs("MERGE or DELETE", "a UNIQUE KEY table"),
    }
    if infile.action == Action::Negative
        && doris
            .aggregates
            .values()
            .any(|aggregate| *aggregate != crate::Aggregate::Sum)
    {
        return needs("NEGATIVE", "a table whose aggregates are all SUM");
    }
    match (infile.order_by.take(), doris.sequence) {
        (Some(_), None) => return needs("ORDER BY", "a table with a sequence column"),
        (Some(field), Some(column)) if column == crate::SEQUENCE_COLUMN => infile
            .assignments
            .push((column, Expression::column(&field))),
        (Some(field), Some(column)) if !same_name(&field, &column) => {
            return Err(Error::statement(format_args!(
                "ORDER BY names {field}, but the sequence column of {} is {column}",
                table.name
            )));
        }
        _ => {}
    }
    Ok(infile)
}

pub fn bind_infile(
    infile: &DataInfile,
    table: &Table,
    chosen: &Chosen,
    clock: Clock,
    notes: &mut Vec<String>,
) -> Result<Bound> {
    let infile = &with_sequence(infile, table)?;
    let is_path_key = |name: &str| infile.path_keys.iter().any(|key| same_name(key, name));
    let default_of = |name: &str| {
        table
            .position(name)
            .and_then(|column| default_text(&table.columns[column], clock))
    };
    let names = infile.fields.clone().unwrap_or_else(|| {
        chosen
            .open_columns(table)
            .map(|column| table.columns[column].name.clone())
            .filter(|name| !is_path_key(name))
            .collect()
    });
    refuse_repeats(
        names.iter().chain(&infile.path_keys),
        "the field list and the path keys",
    )?;
    refuse_repeats(infile.assignments.iter().map(|(target, _)| target), "SET")?;
    let fields = names.into_iter().map(|name| Field {
        default: default_of(&name),
        optional: infile.fields.is_none(),
        in_table: None,
        name,
    });
    let mut bound = Bound::new(table, fields.collect(), &infile.path_keys, clock);

    if let Some(filter) = &infile.preceding_filter {
        bound.provide(filter, |_| false, &[])?;
        bound.filters = field_filters(filter, |name| Some((bound.field(name)?, None)))?;
    }
    let mut assigned = HashSet::new();
    let read_later = |name: &str| {
        infile.assignments.iter().any(|(target, value)| {
            value.columns().iter().any(|read| read == name) && !same_name(target, name)
        })
    };
    for (target, expression) in &infile.assignments {
        let (name, column) = (target.to_lowercase(), table.position(target));
        let expression = expand_replace_value(target, expression, default_of(target))?;
        let source = expression
            .as_column()
            .filter(|source| !assigned.contains(*source));
        // A field under another name is still parsed straight into its column.
        if let (Some(field), Some(column), false) = (
            source.and_then(|source| bound.field(source)),
            column,
            read_later(&name),
        ) {
            bound.mapping.feeds[column] =
                Feed::Decoded(bound.want(field, Some(table.columns[column].kind.clone())));
        } else {
            bound.provide(&expression, |read| assigned.contains(read), &[])?;
            bound.add_step(Step {
                name: name.clone(),
                is_strict: source.is_some(),
                expression,
                column,
            });
        }
        assigned.insert(name);
    }
    for (index, column) in table
        .columns
        .iter()
        .enumerate()
        .filter(|(_, column)| !assigned.contains(&column.name.to_lowercase()))
    {
        if let Some(field) = bound.field(&column.name) {
            bound.mapping.feeds[index] =
                Feed::Decoded(bound.want(field, Some(column.kind.clone())));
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
        bound.provide(
            filter,
            |name| assigned.contains(name) || table.position(name).is_some(),
            &[],
        )?;
        let converted = field_filters(filter, |name| {
            match bound.mapping.feeds[table.position(name)?] {
                Feed::Decoded(wanted) => Some((
                    bound.wanted[wanted].field,
                    bound.wanted[wanted].kind.clone(),
                )),
                _ => None,
            }
        })?;
        bound.filters.extend(converted);
    }
    if let Action::Merge(condition) = &infile.action {
        bound.provide(
            condition,
            |name| assigned.contains(name) || table.position(name).is_some(),
            &[],
        )?;
    }
    bound.mapping.action = infile.action.clone();
    (bound.mapping.preceding_filter, bound.mapping.filter) =
        (infile.preceding_filter.clone(), infile.filter.clone());
    note_near_misses(infile, table, &bound, notes);
    bound.finish(table, chosen)
}

/// A misspelt name is a scratch field or a temporary, and leaves its column empty. That deserves a word.
fn note_near_misses(infile: &DataInfile, table: &Table, bound: &Bound, notes: &mut Vec<String>) {
    let unfed = table
        .columns
        .iter()
        .zip(&bound.mapping.feeds)
        .filter(|(_, feed)| matches!(feed, Feed::Constant(_)));
    let unfed: Vec<&str> = unfed.map(|(column, _)| column.name.as_str()).collect();
    let expressions = infile
        .assignments
        .iter()
        .map(|(_, value)| value)
        .chain(&infile.preceding_filter)
        .chain(&infile.filter)
        .chain(infile.action.condition());
    let read: HashSet<&String> = expressions.flat_map(Expression::columns).collect();
    for name in infile
        .fields
        .iter()
        .flatten()
        .chain(&infile.path_keys)
        .chain(infile.assignments.iter().map(|(target, _)| target))
    {
        let hint = suggestion(name, unfed.iter().copied());
        if table.position(name).is_none()
            && !read.contains(&name.to_lowercase())
            && !hint.is_empty()
        {
            notes.push(format!(
                "{name} is not a column of {}, and nothing reads it{hint}",
                table.name
            ));
        }
    }
}

/// The column list and the PARTITION clause of an insert.
pub type Targets<'a> = (Option<&'a [String]>, &'a Chosen);

/// The columns that an insert gives values for, in order.
pub fn insert_targets(
    table: &Table,
    (listed, chosen): Targets,
    values: usize,
) -> Result<Vec<usize>> {
    refuse_repeats(listed.into_iter().flatten(), "the column list")?;
    let targets: Vec<usize> = match listed {
        Some(names) => names
            .iter()
            .map(|name| table.require(name))
            .collect::<Result<_>>()?,
        None => chosen.open_columns(table).collect(),
    };
    if let Some((column, _)) = chosen
        .values
        .iter()
        .find(|(column, _)| targets.contains(column))
    {
        return Err(Error::statement(format_args!(
            "{} is in both the PARTITION clause and the column list",
            table.columns[*column].name
        )));
    }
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
pub fn bind_positional(
    table: &Table,
    targets: &[usize],
    chosen: &Chosen,
    clock: Clock,
) -> Result<Bound> {
    let fields = targets
        .iter()
        .map(|target| Field::named(&table.columns[*target].name))
        .collect();
    let mut bound = Bound::new(table, fields, &[], clock);
    for (field, &target) in targets.iter().enumerate() {
        bound.mapping.feeds[target] =
            Feed::Decoded(bound.want(field, Some(table.columns[target].kind.clone())));
    }
    bound.finish(table, chosen)
}

/// For a select over a relation with these fields and path keys. `kinds` has the fields' types, or is empty if they
/// come as each file has them.
pub fn bind_select(
    select: &SimpleSelect,
    (fields, kinds, path_keys): (&[Field], &[ColumnType], &[(String, ColumnType)]),
    table: &Table,
    (listed, chosen): Targets,
    clock: Clock,
) -> Result<Bound> {
    let (path_keys, path_kinds): (Vec<_>, Vec<_>) = path_keys.iter().cloned().unzip();
    let all = || {
        fields
            .iter()
            .map(|field| &field.name)
            .chain(&path_keys)
            .filter(|name| *name != crate::SEQUENCE_COLUMN)
            .map(|name| Expression::column(name))
            .collect()
    };
    let items: Vec<Expression> = select
        .items
        .iter()
        .flat_map(|item| item.clone().map_or_else(all, |item| vec![item]))
        .collect();
    let mut bound = Bound::new(table, fields.to_vec(), &path_keys, clock);
    bound.mapping.path_kinds = path_kinds;
    if let Some(filter) = &select.filter {
        bound.provide(filter, |_| false, kinds)?;
        bound.filters = field_filters(filter, |name| Some((bound.field(name)?, None)))?;
        bound.mapping.preceding_filter = Some(filter.clone());
    }
    for (column, expression) in insert_targets(table, (listed, chosen), items.len())?
        .into_iter()
        .zip(items)
    {
        match expression.as_column().and_then(|name| bound.field(name)) {
            // A declared type is applied first, unless it is plain text.
            Some(field)
                if kinds.get(field).is_none_or(|kind| {
                    *kind == ColumnType::String || *kind == table.columns[column].kind
                }) =>
            {
                bound.mapping.feeds[column] =
                    Feed::Decoded(bound.want(field, Some(table.columns[column].kind.clone())));
            }
            _ => {
                bound.provide(&expression, |_| false, kinds)?;
                bound.add_step(Step {
                    name: String::new(),
                    expression,
                    column: Some(column),
                    is_strict: true,
                });
            }
        }
    }
    bound.finish(table, chosen)
}
