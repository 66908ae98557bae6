//! Makes the mapping of an insert, whose values pair up with columns by position.

use tideload_base::{ColumnType, Error, Result};
use tideload_formats::Field;

use super::mapping::{Bound, refuse_repeats};
use super::partitions::Chosen;
use crate::expr::{Clock, Expression};
use crate::{SEQUENCE_COLUMN, SimpleSelect, Table};

/// Pairs the column list of an insert, if it has one, with its PARTITION clause.
pub type Targets<'a> = (Option<&'a [String]>, &'a Chosen);

/// Returns the columns that an insert gives values for, in order. Fails unless there are `values`
/// of them.
pub fn insert_targets(table: &Table, targets: Targets, values: usize) -> Result<Vec<usize>> {
    let (listed, chosen) = targets;
    let mut columns = Vec::new();
    if let Some(names) = listed {
        refuse_repeats(names.iter(), "the column list")?;
        let positions = table.positions();
        for name in names {
            match positions.get(&name.to_lowercase()) {
                Some(column) => columns.push(*column),
                None => columns.push(table.require(name)?),
            }
        }
    } else {
        columns.extend(chosen.open_columns(table));
    }
    for (column, _) in &chosen.values {
        if columns.contains(column) {
            return Err(Error::statement(format_args!(
                "{} is in both the PARTITION clause and the column list",
                table.columns[*column].name
            )));
        }
    }
    if columns.len() != values {
        return Err(Error::statement(format_args!(
            "the insert gives {values} values for {} columns of {}",
            columns.len(),
            table.name
        )));
    }
    Ok(columns)
}

/// Makes the mapping for batches whose columns are the `targets`, in order.
pub fn bind_positional(
    table: &Table,
    targets: &[usize],
    chosen: &Chosen,
    clock: Clock,
) -> Result<Bound> {
    let mut fields = Vec::new();
    for target in targets {
        fields.push(Field::named(&table.columns[*target].name));
    }
    let mut bound = Bound::new(table, fields, &[], clock);
    for (field, target) in targets.iter().enumerate() {
        bound.decode_into(field, table, *target);
    }
    bound.finish(table, chosen)
}

/// Makes the mapping for a select over one relation.
///
/// `relation` has the relation's fields, their types, and its path keys with theirs. The list of
/// the fields' types is empty if they come as each file has them.
pub fn bind_select(
    select: &SimpleSelect,
    relation: (&[Field], &[ColumnType], &[(String, ColumnType)]),
    table: &Table,
    targets: Targets,
    clock: Clock,
) -> Result<Bound> {
    let (fields, kinds, typed_path_keys) = relation;
    let (path_keys, path_kinds): (Vec<_>, Vec<_>) = typed_path_keys.iter().cloned().unzip();
    let items = expand_stars(select, fields, &path_keys);
    let mut bound = Bound::new(table, fields.to_vec(), &path_keys, clock);
    bound.mapping.path_kinds = path_kinds;
    if let Some(filter) = &select.filter {
        bound.set_preceding_filter(filter, kinds)?;
    }
    let columns = insert_targets(table, targets, items.len())?;
    for (column, expression) in columns.into_iter().zip(items) {
        if let Some(name) = expression.as_column()
            && let Some(field) = bound.field(name)
            && can_skip(kinds.get(field), &table.columns[column].kind)
        {
            bound.decode_into(field, table, column);
        } else {
            bound.provide(&expression, |_| false, kinds)?;
            bound.compute_into(expression, column);
        }
    }
    let (_, chosen) = targets;
    bound.finish(table, chosen)
}

/// Whether a field can be decoded as the `target` type without being given its declared type first.
fn can_skip(declared: Option<&ColumnType>, target: &ColumnType) -> bool {
    declared.is_none_or(|kind| *kind == ColumnType::String || kind == target)
}

/// Returns the selected expressions, with the relation's columns in place of each `*`.
fn expand_stars(select: &SimpleSelect, fields: &[Field], path_keys: &[String]) -> Vec<Expression> {
    let mut items = Vec::new();
    for item in &select.items {
        if let Some(expression) = item {
            items.push(expression.clone());
            continue;
        }
        for name in fields.iter().map(|field| &field.name).chain(path_keys) {
            if name != SEQUENCE_COLUMN {
                items.push(Expression::column(name));
            }
        }
    }
    items
}
