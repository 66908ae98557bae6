//! The results of SHOW and EXPLAIN.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray, UInt64Array};
use arrow::compute::filter;
use arrow::compute::kernels::comparison::ilike;
use tideload_base::{DatabaseName, Error, Result};
use tideload_catalog::StoredTable;
use tideload_stores::without_secrets;

use crate::context::Context;

/// Makes a column of text that holds `value` of each row. `None` becomes NULL.
pub(crate) fn texts<T>(rows: &[T], value: impl Fn(&T) -> Option<String>) -> ArrayRef {
    Arc::new(rows.iter().map(value).collect::<StringArray>())
}

/// Spells a flag as Doris does in its results.
pub(super) fn yes_or_no(flag: bool) -> String {
    let word = if flag { "Yes" } else { "No" };
    word.to_owned()
}

/// Makes the result of an EXPLAIN, with one row for each line.
pub(super) fn explanation(lines: Vec<String>) -> Result<RecordBatch> {
    names("Explain String", lines, None)
}

/// Makes a result of one column, from the names that match a LIKE pattern in either case.
fn names(title: &str, names: Vec<String>, like: Option<&str>) -> Result<RecordBatch> {
    let names = StringArray::from(names);
    let pattern = StringArray::new_scalar(like.unwrap_or("%"));
    let matching = filter(&names, &ilike(&names, &pattern)?)?;
    Ok(RecordBatch::try_from_iter([(title, matching)])?)
}

/// Runs SHOW CATALOGS.
pub(super) fn catalogs(context: &Context) -> Result<RecordBatch> {
    let catalogs = context.engine.warehouse.catalogs()?;
    let current = context.database.catalog.as_ref();
    let names = texts(&catalogs, |(name, _)| Some(name.clone()));
    let kinds = texts(&catalogs, |(_, kind)| Some(kind.clone()));
    let are_current = texts(&catalogs, |(name, _)| {
        Some(yes_or_no(current == Some(name)))
    });
    Ok(RecordBatch::try_from_iter([
        ("CatalogName", names),
        ("Type", kinds),
        ("IsCurrent", are_current),
    ])?)
}

/// Runs SHOW DATABASES, in the current catalog unless another is named.
pub(super) fn databases(
    context: &Context,
    catalog: Option<&str>,
    like: Option<&str>,
) -> Result<RecordBatch> {
    let catalog = match catalog {
        Some(name) => context.catalog(&DatabaseName::initial(name))?,
        None => context.catalog(&context.database)?,
    };
    names("Database", catalog.databases()?, like)
}

/// Runs SHOW TABLES, in the current database unless another is named.
pub(super) fn tables(
    context: &Context,
    database: Option<&DatabaseName>,
    like: Option<&str>,
) -> Result<RecordBatch> {
    let database = context.database.complete(database);
    let tables = context.catalog(&database)?.tables(&database.name)?;
    names(&format!("Tables_in_{}", database.name), tables, like)
}

/// How much a partition holds.
#[derive(Default)]
struct PartitionSize {
    files: u64,
    bytes: u64,
}

/// One row of SHOW PARTITIONS.
struct PartitionRow {
    name: String,
    /// The values that the partition was declared for, if it was declared.
    range: Option<String>,
    size: PartitionSize,
}

/// Runs SHOW PARTITIONS. The declared partitions come first, and then the others that have files.
pub(super) fn partitions(stored: &StoredTable) -> Result<RecordBatch> {
    let table = &stored.definition;
    let files = stored.files()?;
    if !table.is_partitioned() {
        return Err(Error::statement(format_args!(
            "table {} is not partitioned",
            table.name
        )));
    }
    let mut sizes: BTreeMap<String, PartitionSize> = BTreeMap::new();
    for file in &files {
        let name = if file.is_current {
            table.partition_name(&file.partition)
        } else {
            "(of an earlier partitioning)".to_owned()
        };
        let size = sizes.entry(name).or_default();
        size.files += 1;
        size.bytes += file.file.size;
    }
    if table.hive.is_some() {
        return names("partition", sizes.into_keys().collect(), None);
    }

    let mut rows = Vec::new();
    if let Some(named) = table.named_partitions() {
        for partition in &named.declared {
            rows.push(PartitionRow {
                name: partition.name.clone(),
                range: Some(partition.values.to_string()),
                size: sizes.remove(&partition.name).unwrap_or_default(),
            });
        }
    }
    for (name, size) in sizes {
        rows.push(PartitionRow {
            name,
            range: None,
            size,
        });
    }
    let numbers = |value: fn(&PartitionRow) -> u64| -> ArrayRef {
        Arc::new(UInt64Array::from_iter_values(rows.iter().map(value)))
    };
    Ok(RecordBatch::try_from_iter([
        ("PartitionName", texts(&rows, |row| Some(row.name.clone()))),
        ("Range", texts(&rows, |row| row.range.clone())),
        ("FileCount", numbers(|row| row.size.files)),
        ("DataSize", numbers(|row| row.size.bytes)),
    ])?)
}

/// Runs SHOW CREATE TABLE.
pub(super) fn create_table(table: &StoredTable) -> Result<RecordBatch> {
    let mut definition = table.definition.clone();
    let is_internal = definition.name.database().external().is_none();
    let properties = &mut definition.properties;
    if is_internal {
        properties.fill_from(&without_secrets(table.stores().properties()));
    }
    properties
        .0
        .insert("location".into(), table.location().into());
    if let Some(location) = table.metadata_location() {
        properties
            .0
            .insert("metadata_location".into(), location.into());
    }
    let text = |value: String| -> ArrayRef { Arc::new(StringArray::from(vec![value])) };
    Ok(RecordBatch::try_from_iter([
        ("Table", text(definition.name.table.clone())),
        ("Create Table", text(definition.create_statement())),
    ])?)
}
