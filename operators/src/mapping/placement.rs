//! What a table's layout asks of a row: a named partition, a Hive bucket, or a value that its files
//! can hold.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int32Array};
use arrow::compute::nullif;
use tideload_base::Result;
use tideload_formats::convert::{Change, Issue, Zone, widen};
use tideload_planner::{HIVE_NULL_PARTITION, LoadPlan, Locator, SourcePlan, StoredAs, Table};

use super::verdicts::{ColumnIssues, Verdicts, show};

/// Turns empty partition values into NULL, as Hive does, since no directory can be named for them.
pub(super) fn empty_partitions_to_null<'a>(
    table: &'a Table,
    columns: &mut [ArrayRef],
    noted: &mut Vec<ColumnIssues<'a>>,
) -> Result<()> {
    let all_columns = table.columns.iter().zip(columns);
    for (column, array) in all_columns.skip(table.stored_columns()) {
        if !column.kind.is_text() {
            continue;
        }
        let text = widen(array)?;
        let is_lost: BooleanArray = text
            .as_string::<i32>()
            .iter()
            .map(|text| Some(matches!(text, Some("" | HIVE_NULL_PARTITION))))
            .collect();
        if is_lost.true_count() == 0 {
            continue;
        }
        let mut issues = Vec::new();
        for row in is_lost.values().set_indices() {
            issues.push(Issue {
                row,
                change: Change::Invalid,
                value: String::new(),
            });
        }
        noted.push(ColumnIssues {
            column: &column.name,
            issues,
        });
        *array = nullif(&text, &is_lost)?;
    }
    Ok(())
}

/// Finds the named partition or the Hive bucket of each row.
#[derive(Default)]
pub(super) struct Placer {
    /// The locator of each table that has named partitions, by the table's index in the plan.
    locators: HashMap<usize, Locator>,
}

impl Placer {
    /// Rejects the rows that have no place in their table. Returns the last part of each row's
    /// partition key, if no column gives it.
    pub(super) fn place(
        &mut self,
        plan: &LoadPlan,
        source: &SourcePlan,
        columns: &[ArrayRef],
        verdicts: &mut Verdicts,
    ) -> Result<Option<ArrayRef>> {
        let table = &plan.tables[source.table].table;
        refuse_unwritable(table, columns, verdicts)?;
        if let Some(bucketing) = table.bucketing() {
            let buckets = bucketing.assign(table, &pick(columns, &bucketing.columns))?;
            let buckets = buckets.into_iter().map(|bucket| bucket as i32);
            return Ok(Some(Arc::new(Int32Array::from_iter_values(buckets))));
        }
        let Some(partitions) = table.named_partitions() else {
            return Ok(None);
        };
        let locator = match self.locators.entry(source.table) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(Locator::new(table, partitions, plan.clock)?),
        };
        let values = pick(columns, &locator.columns);
        let names = locator.locate(&values)?;
        let only = &source.mapping.only_partitions;
        for (row, name) in names.iter().enumerate() {
            let has_place = match name {
                Some(name) => only.is_empty() || only.iter().any(|listed| listed == name),
                None => false,
            };
            if !has_place {
                verdicts.reject(row, Some(&partitions.columns[0]), || {
                    why_no_place(&values, row, name, plan.clock.zone)
                });
            }
        }
        Ok(Some(Arc::new(names)))
    }
}

/// Rejects the rows with a value that a Hive table's files cannot hold.
fn refuse_unwritable(table: &Table, columns: &[ArrayRef], verdicts: &mut Verdicts) -> Result<()> {
    let Some(hive) = &table.hive else {
        return Ok(());
    };
    let all_columns = table.columns.iter().zip(columns);
    for (column, array) in all_columns.take(table.stored_columns()) {
        let unwritable = match hive.stored_as {
            StoredAs::TextFile => hive.text.unwritable(array)?,
            StoredAs::Orc => tideload_formats::encode::unwritable_in_orc(array)?,
            StoredAs::Parquet => Vec::new(),
        };
        for (row, value, cause) in unwritable {
            verdicts.reject(row, Some(&column.name), || format!("{value:?} {cause}"));
        }
    }
    Ok(())
}

fn pick(columns: &[ArrayRef], indices: &[usize]) -> Vec<ArrayRef> {
    indices
        .iter()
        .map(|index| columns[*index].clone())
        .collect()
}

/// Explains the rejection of a row whose values belong in `partition`, or in none.
fn why_no_place(values: &[ArrayRef], row: usize, partition: Option<&str>, zone: Zone) -> String {
    let mut texts = Vec::new();
    for array in values {
        texts.push(show(array, row, zone).unwrap_or("NULL".into()));
    }
    let tuple = texts.join(", ");
    match partition {
        Some(name) => {
            format!("({tuple}) belongs in partition {name}, which the PARTITION clause leaves out")
        }
        None => format!("there is no partition for this tuple: ({tuple})"),
    }
}
