//! Fills the columns that a load with `partial_columns` does not feed.

use arrow::array::{Array, RecordBatch};
use arrow::compute::interleave;
use tideload_base::{ColumnType, Error, Result};
use tideload_formats::convert::{Zone, convert_array, widen};
use tideload_planner::TablePlan;

use super::{Matches, key_text};

/// Gives each row the kept values of the old row that it replaces. `replaced` has the match and the
/// row of that, and `None` for a new key, which keeps the defaults that it came with.
pub(super) fn keep_old_values(
    plan: &TablePlan,
    rows: RecordBatch,
    replaced: &[Option<(usize, usize)>],
    matches: &[Matches],
) -> Result<RecordBatch> {
    let kept = &plan.partial.kept;
    if kept.is_empty() {
        return Ok(rows);
    }
    if let Some(column) = &plan.partial.required
        && let Some(row) = replaced.iter().position(Option::is_none)
    {
        return Err(Error::statement(format_args!(
            "the key ({}) is new, and partial_columns gives it no value for {column}, which is NOT NULL",
            key_text(&plan.table, &rows, row)?
        )));
    }
    // The new rows are the array after those of the matches.
    let mut picks = Vec::with_capacity(replaced.len());
    for (row, old) in replaced.iter().enumerate() {
        picks.push(old.unwrap_or((matches.len(), row)));
    }
    let mut columns = rows.columns().to_vec();
    for (place, &column) in kept.iter().enumerate() {
        let mut sources: Vec<&dyn Array> = Vec::new();
        for found in matches {
            // The kept columns are the last that are read of an old row.
            sources.push(&found.columns[found.columns.len() - kept.len() + place]);
        }
        let defaults = widen(&columns[column])?;
        sources.push(&defaults);
        let values = interleave(&sources, &picks)?;
        let kind = ColumnType::exactly(values.data_type());
        columns[column] = convert_array(&values, &kind, Zone::UTC)?.array;
    }
    let unnamed = columns.into_iter().map(|column| ("", column, true));
    Ok(RecordBatch::try_from_iter_with_nullable(unnamed)?)
}
