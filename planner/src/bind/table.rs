//! Checks CREATE TABLE.

use tideload_base::{ColumnType, Error, Result, TableName};
use tideload_formats::convert::{ColumnBuilder, Zone};
use tideload_routing::{PartitionField, Transform};

use super::mapping::refuse_repeats;
use super::write_options::unread_properties;
use crate::ast::CreateTable;
use crate::{Column, ColumnDefault, SortKey, Table};

/// Checks a CREATE TABLE statement, and returns the table that it defines.
///
/// `columns` are those declared, or those of the query. Properties that are acted on here and need
/// no storing are gone from the result. `notes` gets a line for each thing that has no effect.
pub fn define_table(
    create: &CreateTable,
    name: TableName,
    columns: Vec<Column>,
    notes: &mut Vec<String>,
) -> Result<Table> {
    let mut table = Table {
        name,
        columns,
        partitioning: Vec::new(),
        comment: create.comment.clone(),
        properties: create.properties.clone(),
        order: Vec::new(),
        doris: None,
        hive: None,
        added_columns: Vec::new(),
    };
    if let Some(hive) = &create.hive {
        table.columns.extend_from_slice(&hive.partition_columns);
    }
    refuse_repeats(
        table.columns.iter().map(|column| &column.name),
        "the table's columns",
    )?;
    for column in &table.columns {
        check_default(column)?;
    }
    for clause in &create.without_effect {
        notes.push(format!("{clause} has no effect in Tideload"));
    }
    for field in &create.partitioning {
        let field = transformed(&table, &field.column, field.transform, "partition")?;
        table.partitioning.push(field);
    }
    for key in &create.order {
        let field = transformed(&table, &key.field.column, key.field.transform, "sort")?;
        table.order.push(SortKey {
            field,
            is_descending: key.is_descending,
            are_nulls_first: key.are_nulls_first,
        });
    }
    if create.hive.is_some() && create.doris.is_some() {
        return Err(Error::statement(
            "a table has Hive's clauses or Doris's keys, distribution and named partitions, not both",
        ));
    }
    if let Some(hive) = &create.hive {
        super::hive::define(&mut table, hive)?;
    }
    if let Some(doris) = &create.doris {
        super::doris::define(&mut table, doris, notes)?;
    }
    choose_format_version(&mut table, notes)?;
    for key in unread_properties(&table)? {
        notes.push(format!(
            "the property {key} is stored with the table, and has no effect in Tideload"
        ));
    }
    Ok(table)
}

/// Checks `format-version`, and raises it to 3 for a column in nanoseconds, which needs that.
fn choose_format_version(table: &mut Table, notes: &mut Vec<String>) -> Result<()> {
    let version = table.properties.get("format-version").map(str::trim);
    if !matches!(version, None | Some("2" | "3")) {
        return Err(Error::statement("format-version can only be 2 or 3"));
    }
    if table.hive.is_some() || !table.has_nanoseconds() {
        return Ok(());
    }
    match version {
        Some("2") => {
            return Err(Error::statement(
                "a column in nanoseconds needs format-version 3",
            ));
        }
        Some(_) => {}
        None => {
            notes.push(
                "the table has format-version 3, which a column in nanoseconds needs".to_owned(),
            );
            table
                .properties
                .0
                .insert("format-version".to_owned(), "3".to_owned());
        }
    }
    Ok(())
}

/// Finds a column, and checks that the transform applies to its type. `purpose` is a verb, for the
/// message.
pub(super) fn transformed(
    table: &Table,
    name: &str,
    transform: Transform,
    purpose: &str,
) -> Result<PartitionField> {
    let field = PartitionField {
        column: table.require(name)?,
        transform,
    };
    let kind = &table.columns[field.column].kind;
    let applies = match transform {
        Transform::Identity | Transform::Void => !kind.is_nested(),
        Transform::Bucket(_) | Transform::BucketOfUuid(_) => {
            !kind.is_nested() && !kind.is_float() && *kind != ColumnType::Boolean
        }
        Transform::Truncate(_) => {
            (kind.is_number() && !kind.is_float()) || kind.is_text() || *kind == ColumnType::Binary
        }
        Transform::Year | Transform::Month | Transform::Day => kind.is_temporal(),
        Transform::Hour => kind.is_temporal() && *kind != ColumnType::Date,
    };
    if !applies {
        return Err(Error::statement(format_args!(
            "cannot {purpose} by {}, since {name} is {kind}",
            table.describe_field(&field)
        )));
    }
    Ok(field)
}

pub(super) fn check_default(column: &Column) -> Result<()> {
    let fits = match &column.default {
        None => true,
        Some(ColumnDefault::Value(value)) => {
            ColumnBuilder::single(&column.kind, Zone::UTC, Some(value))
                .issues
                .is_empty()
        }
        Some(_) => column.kind.is_temporal(),
    };
    if fits {
        Ok(())
    } else {
        Err(Error::statement(format_args!(
            "the default of column {} is not a valid {}",
            column.name, column.kind
        )))
    }
}
