//! Makes the mapping of a DATA INFILE clause.

use std::collections::HashSet;

use sqlparser::ast::{Expr, FunctionArguments};
use tideload_base::{Error, Result, suggestion};
use tideload_formats::Field;

use super::mapping::{Bound, default_text, refuse_repeats};
use super::partitions::Chosen;
use super::pushdown::field_filters;
use crate::ast::{Action, DataInfile};
use crate::expr::{Clock, Expression, is_place, printable};
use crate::syntax::{parse_expr, quote_text};
use crate::table::same_name;
use crate::{Aggregate, Feed, KeyModel, SEQUENCE_COLUMN, Step, Table};

/// Checks a DATA INFILE clause against its table, and makes its mapping. `notes` gets a line for
/// each name that looks misspelt.
pub fn bind_infile(
    infile: &DataInfile,
    table: &Table,
    chosen: &Chosen,
    clock: Clock,
    notes: &mut Vec<String>,
) -> Result<Bound> {
    check_action(&infile.action, table)?;
    let infile = &with_sequence(infile, table)?;
    let fields = source_fields(infile, table, chosen, clock)?;
    refuse_repeats(infile.assignments.iter().map(|(target, _)| target), "SET")?;
    let mut bound = Bound::new(table, fields, &infile.path_keys, clock);

    if let Some(filter) = &infile.preceding_filter {
        bound.set_preceding_filter(filter, &[])?;
    }
    let assigned = bind_assignments(&mut bound, infile, table, clock)?;
    for (index, column) in table.columns.iter().enumerate() {
        if assigned.contains(&column.name.to_lowercase()) {
            continue;
        }
        if let Some(field) = bound.field(&column.name) {
            bound.decode_into(field, table, index);
        } else if is_path_key(infile, &column.name) {
            bound.compute_into(Expression::column(&column.name), index);
        }
    }

    // WHERE and DELETE ON see the table's columns and the results of SET before any field.
    let is_defined = |name: &str| assigned.contains(name) || table.position(name).is_some();
    if let Some(filter) = &infile.filter {
        bound.provide(filter, is_defined, &[])?;
        push_down_where(&mut bound, filter, table)?;
    }
    if let Some(condition) = infile.action.condition() {
        bound.provide(condition, is_defined, &[])?;
    }
    bound.mapping.action = infile.action.clone();
    bound.mapping.filter = infile.filter.clone();
    note_near_misses(infile, table, &bound, notes);
    bound.finish(table, chosen)
}

fn needs(what: &str, needed: &str, table: &Table) -> Error {
    Error::statement(format_args!(
        "{what} needs {needed}, which {} is not",
        table.name
    ))
}

/// Checks that the table has the key model that the action needs.
fn check_action(action: &Action, table: &Table) -> Result<()> {
    let doris = table.doris.clone().unwrap_or_default();
    match action {
        Action::Append => {}
        Action::Negative => {
            if doris.model != KeyModel::Aggregate {
                return Err(needs("NEGATIVE", "an AGGREGATE KEY table", table));
            }
            if doris.aggregates.values().any(|own| *own != Aggregate::Sum) {
                return Err(needs(
                    "NEGATIVE",
                    "a table whose aggregates are all SUM",
                    table,
                ));
            }
        }
        Action::Delete | Action::Merge(_) => {
            if doris.model != KeyModel::Unique {
                return Err(needs("MERGE or DELETE", "a UNIQUE KEY table", table));
            }
        }
    }
    Ok(())
}

/// Returns the clause without its ORDER BY, which becomes an assignment if the sequence column is
/// hidden.
fn with_sequence(infile: &DataInfile, table: &Table) -> Result<DataInfile> {
    let mut infile = infile.clone();
    let Some(field) = infile.order_by.take() else {
        return Ok(infile);
    };
    let Some(column) = table
        .doris
        .as_ref()
        .and_then(|doris| doris.sequence.clone())
    else {
        return Err(needs("ORDER BY", "a table with a sequence column", table));
    };
    if column == SEQUENCE_COLUMN {
        infile
            .assignments
            .push((column, Expression::column(&field)));
    } else if !same_name(&field, &column) {
        return Err(Error::statement(format_args!(
            "ORDER BY names {field}, but the sequence column of {} is {column}",
            table.name
        )));
    }
    Ok(infile)
}

fn is_path_key(infile: &DataInfile, name: &str) -> bool {
    infile.path_keys.iter().any(|key| same_name(key, name))
}

/// Whether SET gives a column nothing but a row's file or line, which no file has a field for.
fn is_set_to_place(infile: &DataInfile, name: &str) -> bool {
    infile.assignments.iter().any(|(target, value)| {
        let read = value.columns();
        same_name(target, name) && !read.is_empty() && read.iter().all(|read| is_place(read))
    })
}

/// Returns the default of the table's column with this name, if there is one.
fn default_of(table: &Table, name: &str, clock: Clock) -> Option<String> {
    default_text(&table.columns[table.position(name)?], clock)
}

/// Returns the fields of the files: those listed, or else the columns that nothing else gives.
fn source_fields(
    infile: &DataInfile,
    table: &Table,
    chosen: &Chosen,
    clock: Clock,
) -> Result<Vec<Field>> {
    let mut names = Vec::new();
    if let Some(listed) = &infile.fields {
        names.extend_from_slice(listed);
    } else {
        for column in chosen.open_columns(table) {
            let name = &table.columns[column].name;
            if !is_path_key(infile, name) && !is_set_to_place(infile, name) {
                names.push(name.clone());
            }
        }
    }
    refuse_repeats(
        names.iter().chain(&infile.path_keys),
        "the field list and the path keys",
    )?;
    let mut fields = Vec::new();
    let positions = table.positions();
    for name in names {
        let column = positions.get(&name.to_lowercase());
        fields.push(Field {
            default: column.and_then(|column| default_text(&table.columns[*column], clock)),
            optional: infile.fields.is_none(),
            is_late: table.added_columns.contains(&name),
            in_table: None,
            name,
        });
    }
    Ok(fields)
}

/// Adds the items of SET to the mapping, and returns the names that they assign, in lower case.
fn bind_assignments(
    bound: &mut Bound,
    infile: &DataInfile,
    table: &Table,
    clock: Clock,
) -> Result<HashSet<String>> {
    let mut assigned: HashSet<String> = HashSet::new();
    for (target, expression) in &infile.assignments {
        let name = target.to_lowercase();
        let column = table.position(target);
        let expression =
            expand_replace_value(target, expression, default_of(table, target, clock))?;
        // This is the field or path key that is copied, if the assignment does nothing else.
        let source = expression
            .as_column()
            .filter(|source| !assigned.contains(*source));
        if let Some(source) = source
            && let Some(field) = bound.field(source)
            && let Some(column) = column
            && !is_read_by_another(infile, &name)
        {
            // A field under another name is still parsed straight into its column.
            bound.decode_into(field, table, column);
        } else {
            let is_strict = source.is_some();
            bound.provide(&expression, |read| assigned.contains(read), &[])?;
            bound.add_step(Step {
                name: name.clone(),
                is_strict,
                expression,
                column,
            });
        }
        assigned.insert(name);
    }
    Ok(assigned)
}

/// Whether an assignment to some other name reads this name, which is in lower case.
fn is_read_by_another(infile: &DataInfile, name: &str) -> bool {
    for (target, value) in &infile.assignments {
        if value.columns().iter().any(|read| read == name) && !same_name(target, name) {
            return true;
        }
    }
    false
}

/// Expands `replace_value(old[, new])`, which swaps a value of the column that it is assigned to.
/// Any other expression comes back as it is.
fn expand_replace_value(
    target: &str,
    expression: &Expression,
    default: Option<String>,
) -> Result<Expression> {
    let Expr::Function(call) = expression.parsed()? else {
        return Ok(expression.clone());
    };
    if !call.name.to_string().eq_ignore_ascii_case("replace_value") {
        return Ok(expression.clone());
    }
    let FunctionArguments::List(list) = printable(&call.args) else {
        return Ok(expression.clone());
    };
    let new = match &list.args[..] {
        [_old] => default.map_or("NULL".to_owned(), |text| quote_text(&text)),
        [_old, new] => new.to_string(),
        _ => {
            return Err(Error::statement(
                "replace_value takes the old value and, if not the column's default, the new one",
            ));
        }
    };
    let old = &list.args[0];
    let column = Expression::column(target);
    let sql = format!("if({0} <=> {old}, {new}, {0})", column.sql());
    Ok(Expression::new(&parse_expr(&sql)?))
}

/// Hands the reader those comparisons of WHERE that are about columns decoded straight from fields.
fn push_down_where(bound: &mut Bound, filter: &Expression, table: &Table) -> Result<()> {
    let filters = field_filters(filter, |name| {
        let Feed::Decoded(index) = bound.mapping.feeds[table.position(name)?] else {
            return None;
        };
        let wanted = &bound.wanted[index];
        Some((wanted.field, wanted.kind.clone()))
    })?;
    bound.filters.extend(filters);
    Ok(())
}

/// Notes each unused name that resembles a column which nothing feeds. A misspelt name is no error,
/// since it passes for a scratch field or a temporary, but it leaves its column empty.
fn note_near_misses(infile: &DataInfile, table: &Table, bound: &Bound, notes: &mut Vec<String>) {
    let mut unfed = Vec::new();
    for (column, feed) in table.columns.iter().zip(&bound.mapping.feeds) {
        if let Feed::Constant(_) = feed {
            unfed.push(column.name.as_str());
        }
    }
    let mut given: Vec<&String> = Vec::new();
    let mut read: HashSet<&String> = HashSet::new();
    if let Some(fields) = &infile.fields {
        given.extend(fields);
    }
    given.extend(&infile.path_keys);
    for (target, value) in &infile.assignments {
        given.push(target);
        read.extend(value.columns());
    }
    let conditions = [
        infile.preceding_filter.as_ref(),
        infile.filter.as_ref(),
        infile.action.condition(),
    ];
    for condition in conditions.into_iter().flatten() {
        read.extend(condition.columns());
    }
    let positions = table.positions();
    for name in given {
        let lower_case = name.to_lowercase();
        if positions.contains_key(&lower_case) || read.contains(&lower_case) {
            continue;
        }
        let hint = suggestion(name, unfed.iter().copied());
        if !hint.is_empty() {
            notes.push(format!(
                "{name} is not a column of {}, and nothing reads it{hint}",
                table.name
            ));
        }
    }
}
