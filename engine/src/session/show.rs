//! The results of SHOW and EXPLAIN.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray, UInt64Array};
use arrow::compute::kernels::comparison::ilike;
use arrow::compute::{filter, filter_record_batch};
use tideload_base::{DatabaseName, Error, Result};
use tideload_catalog::StoredTable;
use tideload_planner::{Spelling, Table};
use tideload_stores::without_secrets;

use crate::context::Context;
pub(crate) use crate::query::texts;
use crate::query::{CHARACTER_SET, COLLATION, ColumnFacts, visible_databases};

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
    let mut catalogs = context.engine.warehouse.catalogs()?;
    catalogs.retain(|(name, _)| context.rights.sees_catalog(name));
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
    let within = catalog.map_or(context.database.clone(), DatabaseName::initial);
    let databases = visible_databases(&within, context)?.into_iter();
    names(
        "Database",
        databases.map(|database| database.name).collect(),
        like,
    )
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

/// Returns the rows of SHOW FULL TABLES.
pub(super) fn full_tables(
    context: &Context,
    database: Option<&DatabaseName>,
    like: Option<&str>,
) -> Result<RecordBatch> {
    let names = tables(context, database, like)?;
    let kinds: ArrayRef = Arc::new(StringArray::from(vec!["BASE TABLE"; names.num_rows()]));
    Ok(RecordBatch::try_from_iter([
        (
            names.schema_ref().field(0).name().as_str(),
            names.column(0).clone(),
        ),
        ("Table_type", kinds),
    ])?)
}

/// Runs SHOW FULL COLUMNS.
pub(super) fn full_columns(table: &Table, like: Option<&str>) -> Result<RecordBatch> {
    let rows: Vec<ColumnFacts> = ColumnFacts::all_of(table).collect();
    let all = RecordBatch::try_from_iter([
        ("Field", texts(&rows, |row| Some(row.column.name.clone()))),
        ("Type", texts(&rows, |row| Some(row.column_type()))),
        ("Collation", texts(&rows, ColumnFacts::collation)),
        ("Null", texts(&rows, |row| Some(row.is_nullable()))),
        ("Key", texts(&rows, |row| Some(row.key()))),
        ("Default", texts(&rows, |row| row.column.default_text())),
        ("Extra", texts(&rows, |_| Some(String::new()))),
        ("Privileges", texts(&rows, |_| Some(String::new()))),
        (
            "Comment",
            texts(&rows, |row| {
                Some(row.column.comment.clone().unwrap_or_default())
            }),
        ),
    ])?;
    let pattern = StringArray::new_scalar(like.unwrap_or("%"));
    Ok(filter_record_batch(&all, &ilike(all.column(0), &pattern)?)?)
}

fn one_text(value: &str) -> ArrayRef {
    Arc::new(StringArray::from(vec![value]))
}

fn one_number(value: u64) -> ArrayRef {
    Arc::new(UInt64Array::from(vec![value]))
}

/// Returns the row of SHOW COLLATION. Texts are always compared by their bytes.
pub(super) fn collations() -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter([
        ("Collation", one_text(COLLATION)),
        ("Charset", one_text(CHARACTER_SET)),
        ("Id", one_number(46)),
        ("Default", one_text("Yes")),
        ("Compiled", one_text("Yes")),
        ("Sortlen", one_number(1)),
    ])?)
}

/// Returns the row of SHOW CHARACTER SET.
pub(super) fn character_sets() -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter([
        ("Charset", one_text(CHARACTER_SET)),
        ("Description", one_text("UTF-8 Unicode")),
        ("Default collation", one_text(COLLATION)),
        ("Maxlen", one_number(4)),
    ])?)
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
pub(super) fn create_table(table: &StoredTable, spelling: Spelling) -> Result<RecordBatch> {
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
    Ok(RecordBatch::try_from_iter([
        ("Table", one_text(&definition.name.table)),
        (
            "Create Table",
            one_text(&definition.create_statement_in(spelling)),
        ),
    ])?)
}
