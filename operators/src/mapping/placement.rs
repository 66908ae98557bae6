//! What a table's layout asks of a row: a named partition, a Hive bucket, a value that its files can hold.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int32Array};
use tideload_base::Result;
use tideload_formats::convert::{Change, Issue, widen};
use tideload_planner::{HIVE_NULL_PARTITION, Locator, SourcePlan, StoredAs, Table};

use super::verdicts::{Verdicts, show};
use super::{Mapper, Noted};

/// No directory can be named for empty text, so Hive puts it with NULL.
pub(super) fn empty_partitions_to_null<'a>(
    table: &'a Table,
    columns: &mut [ArrayRef],
    noted: &mut Vec<Noted<'a>>,
) -> Result<()> {
    for (column, array) in table
        .columns
        .iter()
        .zip(columns)
        .skip(table.stored_columns())
        .filter(|(column, _)| column.kind.is_text())
    {
        let text = widen(array)?;
        let is_lost: BooleanArray = text
            .as_string::<i32>()
            .iter()
            .map(|text| Some(matches!(text, Some("" | HIVE_NULL_PARTITION))))
            .collect();
        if is_lost.true_count() > 0 {
            let issues = is_lost.values().set_indices().map(|row| Issue {
                row,
                change: Change::Invalid,
                value: String::new(),
            });
            noted.push(Noted {
                column: &column.name,
                issues: issues.collect(),
            });
            *array = arrow::compute::nullif(&text, &is_lost)?;
        }
    }
    Ok(())
}

impl Mapper {
    /// Rejects the rows that have no place, and returns the last part of each row's key if no column gives it.
    pub(super) fn place(
        &mut self,
        source: &SourcePlan,
        columns: &[ArrayRef],
        verdicts: &mut Verdicts,
    ) -> Result<Option<ArrayRef>> {
        let (table, clock) = (&self.plan.tables[source.table].table, self.plan.clock);
        let pick = |chosen: &[usize]| {
            chosen
                .iter()
                .map(|column| columns[*column].clone())
                .collect::<Vec<_>>()
        };
        if let Some(hive) = table
            .hive
            .as_ref()
            .filter(|hive| hive.stored_as == StoredAs::TextFile)
        {
            for (column, array) in table
                .columns
                .iter()
                .zip(columns)
                .take(table.stored_columns())
            {
                for (row, value, cause) in hive.text.unwritable(array)? {
                    verdicts.reject(row, Some(&column.name), || format!("{value:?} {cause}"));
                }
            }
        }
        if let Some(bucketing) = table.bucketing() {
            let buckets = bucketing.assign(table, &pick(&bucketing.columns))?;
            return Ok(Some(Arc::new(Int32Array::from_iter_values(
                buckets.into_iter().map(|bucket| bucket as i32),
            ))));
        }
        let Some(partitions) = table.named_partitions() else {
            return Ok(None);
        };
        let locator = match self.locators.entry(source.table) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(Locator::new(table, partitions, clock)?),
        };
        let (values, only) = (pick(&locator.columns), &source.mapping.only_partitions);
        let names = locator.locate(&values)?;
        for (row, name) in names.iter().enumerate() {
            let shown = || {
                values
                    .iter()
                    .map(|array| show(array, row, clock.zone).unwrap_or("NULL".into()))
                    .collect::<Vec<_>>()
                    .join(", ")
            };
            let reason = || match name {
                Some(name) => {
                    format!(
                        "({}) belongs in partition {name}, which the PARTITION clause leaves out",
                        shown()
                    )
                }
                None => format!("there is no partition for this tuple: ({})", shown()),
            };
            if name.is_none_or(|name| !only.is_empty() && !only.iter().any(|listed| listed == name))
            {
                verdicts.reject(row, Some(&partitions.columns[0]), reason);
            }
        }
        Ok(Some(Arc::new(names)))
    }
}
