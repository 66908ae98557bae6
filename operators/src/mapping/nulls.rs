//! Rejects the rows that have NULL where the table requires a value.

use arrow::array::{Array, ArrayRef, BooleanArray};
use tideload_formats::Field;
use tideload_formats::convert::Change;
use tideload_formats::table::missing_values;
use tideload_planner::{KeyModel, Table};

use super::verdicts::{ColumnIssues, Verdicts};

/// Rejects the rows that have NULL in a NOT NULL column. A delete needs only its keys.
pub(super) fn refuse_nulls(
    table: &Table,
    columns: &[ArrayRef],
    noted: &[ColumnIssues],
    is_retraction: &BooleanArray,
    verdicts: &mut Verdicts,
) {
    for (column, array) in table.columns.iter().zip(columns) {
        if column.is_nullable {
            continue;
        }
        let Some(nulls) = array.logical_nulls() else {
            continue;
        };
        if nulls.null_count() == 0 {
            continue;
        }
        let deletes_may_omit = table.keyed().is_some_and(|doris| {
            doris.model == KeyModel::Unique && !doris.keys.contains(&column.name)
        });
        let is_needed = |row| !(deletes_may_omit && is_retraction.value(row));
        // The first verdict on a row stands, so those that can name the lost value come first.
        for own in noted.iter().filter(|noted| noted.column == column.name) {
            for issue in &own.issues {
                if issue.change == Change::Invalid && is_needed(issue.row) {
                    verdicts.reject(issue.row, Some(&column.name), || {
                        format!("{:?} becomes NULL, and the column is NOT NULL", issue.value)
                    });
                }
            }
        }
        let is_null = !nulls.inner();
        for row in is_null.set_indices() {
            if is_needed(row) {
                verdicts.reject(row, Some(&column.name), || {
                    "the value is NULL, and the column is NOT NULL".into()
                });
            }
        }
    }
}

/// Rejects the rows that lack a member, an element or a map's value that another engine has made
/// required.
pub(super) fn refuse_nested_nulls(fields: &[Field], columns: &[ArrayRef], verdicts: &mut Verdicts) {
    for (field, array) in fields.iter().zip(columns) {
        let Some(in_table) = &field.in_table else {
            continue;
        };
        for missing in missing_values(in_table, array) {
            verdicts.reject(missing.row, Some(&field.name), || {
                format!("{} is NULL, and it is required", missing.name)
            });
        }
    }
}
