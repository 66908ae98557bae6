//! The results of SHOW and EXPLAIN.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray, UInt64Array};
use tideload_base::{DatabaseName, Error, Result};
use tideload_catalog::{StoredTable, TableFile};
use tideload_stores::without_secrets;

pub(crate) fn texts<T>(rows: &[T], value: impl Fn(&T) -> Option<String>) -> ArrayRef {
    Arc::new(rows.iter().map(value).collect::<StringArray>())
}

pub(super) fn lines(lines: Vec<String>) -> Result<RecordBatch> {
    names("Explain String", lines, &None)
}

pub(super) fn names(title: &str, names: Vec<String>, like: &Option<String>) -> Result<RecordBatch> {
    let (names, pattern) = (
        StringArray::from(names),
        StringArray::new_scalar(like.as_deref().unwrap_or("%")),
    );
    let matching = arrow::compute::filter(
        &names,
        &arrow::compute::kernels::comparison::ilike(&names, &pattern)?,
    )?;
    Ok(RecordBatch::try_from_iter([(title, matching)])?)
}

pub(super) fn catalogs(
    catalogs: &[(String, String)],
    current: &DatabaseName,
) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter([
        (
            "CatalogName",
            texts(catalogs, |(name, _)| Some(name.clone())),
        ),
        ("Type", texts(catalogs, |(_, kind)| Some(kind.clone()))),
        (
            "IsCurrent",
            texts(catalogs, |(name, _)| {
                Some(
                    if current.catalog.as_ref() == Some(name) {
                        "Yes"
                    } else {
                        "No"
                    }
                    .into(),
                )
            }),
        ),
    ])?)
}

/// Those that are declared, and then those that only have files.
pub(super) fn partitions(stored: &StoredTable) -> Result<RecordBatch> {
    let (table, files) = (&stored.definition, stored.files(&[])?);
    if !table.is_partitioned() {
        return Err(Error::statement(format_args!(
            "table {} is not partitioned",
            table.name
        )));
    }
    let mut with_files = BTreeMap::<_, Vec<&TableFile>>::new();
    for file in &files {
        let name = if file.is_current {
            table.partition_name(&file.partition)
        } else {
            "(of an earlier partitioning)".to_owned()
        };
        with_files.entry(name).or_default().push(file);
    }
    if table.hive.is_some() {
        return names("partition", with_files.into_keys().collect(), &None);
    }
    let declared = table
        .named_partitions()
        .into_iter()
        .flat_map(|named| &named.declared);
    let mut rows: Vec<_> = declared
        .map(|one| {
            (
                one.name.clone(),
                Some(one.values.to_string()),
                with_files.remove(&one.name).unwrap_or_default(),
            )
        })
        .collect();
    rows.extend(
        with_files
            .into_iter()
            .map(|(name, files)| (name, None, files)),
    );
    let sum = |of: fn(&TableFile) -> u64| {
        Arc::new(UInt64Array::from_iter_values(
            rows.iter()
                .map(|(.., files)| files.iter().map(|file| of(file)).sum()),
        ))
    };
    Ok(RecordBatch::try_from_iter([
        (
            "PartitionName",
            texts(&rows, |(name, ..)| Some(name.clone())),
        ),
        ("Range", texts(&rows, |(_, values, _)| values.clone())),
        ("FileCount", sum(|_| 1)),
        ("DataSize", sum(|file| file.file.size)),
    ])?)
}

pub(super) fn create_table(table: &StoredTable) -> Result<RecordBatch> {
    let mut definition = table.definition.clone();
    if definition.name.database().external().is_none() {
        definition
            .properties
            .fill_from(&without_secrets(table.stores().properties()));
    }
    definition
        .properties
        .0
        .insert("location".into(), table.location().into());
    definition.properties.0.extend(
        table
            .metadata_location()
            .map(|location| ("metadata_location".into(), location.into())),
    );
    let row = [definition];
    Ok(RecordBatch::try_from_iter([
        ("Table", texts(&row, |table| Some(table.name.table.clone()))),
        (
            "Create Table",
            texts(&row, |table| Some(table.create_statement())),
        ),
    ])?)
}
