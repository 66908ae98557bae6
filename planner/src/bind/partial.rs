//! Doris's `partial_columns`: a load into a UNIQUE KEY table that feeds only some of its columns.

use tideload_base::{Error, Result};

use crate::{Feed, KeyModel, Mapping, PartialUpdate, Table};

/// Returns the table as such a load is bound to it, with no need to feed a column outside the key.
pub fn loosen_for_partial_update(table: &Table) -> Result<Table> {
    let Some(doris) = table
        .keyed()
        .filter(|doris| doris.model == KeyModel::Unique)
    else {
        return Err(Error::statement(format_args!(
            "partial_columns needs a UNIQUE KEY table, which {} is not",
            table.name
        )));
    };
    let mut loose = table.clone();
    for column in &mut loose.columns {
        column.is_nullable |= !doris.keys.contains(&column.name);
    }
    Ok(loose)
}

/// Finds the columns that the mappings of a table do not feed. `table` is then changed to let them
/// be NULL until the old values are put in.
pub fn partial_update(table: &mut Table, mappings: &[&Mapping]) -> Result<PartialUpdate> {
    let doris = table.doris.clone().unwrap_or_default();
    let mut partial = PartialUpdate::default();
    for (index, column) in table.columns.iter_mut().enumerate() {
        let is_unfed = |mapping: &&Mapping| matches!(mapping.feeds[index], Feed::Constant(_));
        if !mappings.iter().any(is_unfed) {
            continue;
        }
        let name = &column.name;
        if doris.keys.contains(name) || doris.sequence.as_ref() == Some(name) {
            return Err(Error::statement(format_args!(
                "partial_columns needs {name} in order to find a row, but nothing feeds it"
            )));
        }
        if !mappings.iter().all(is_unfed) {
            return Err(Error::statement(format_args!(
                "with partial_columns, the clauses of a table must feed the same columns, but only some feed {name}"
            )));
        }
        if !column.is_nullable && column.default.is_none() {
            partial.required = Some(name.clone());
        }
        column.is_nullable = true;
        partial.kept.push(index);
    }
    Ok(partial)
}
