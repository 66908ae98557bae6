//! Checks CREATE TABLE.

use tideload_base::{ColumnType, Error, Result, TableName};
use tideload_formats::convert::{ColumnBuilder, Zone};
use tideload_routing::{PartitionField, Transform};

use super::mapping::refuse_repeats;
use super::write_options::unread_properties;
use crate::ast::CreateTable;
use crate::{Column, ColumnDefault, SortKey, Table};

/// `columns` are those declared, or those of the query. Properties that are acted on here and need no storing are
/// gone from the result.
pub fn define_table(
    create: &CreateTable,
    name: TableName,
    columns: Vec<Column>,
    notes: &mut Vec<String>,
) -> Result<Table> {
    let (comment, properties) = (create.comment.clone(), create.properties.clone());
    let mut table = Table {
        name,
        columns,
        partitioning: Vec::new(),
        comment,
        properties,
        order: Vec::new(),
        doris: None,
        hive: None,
    };
    table.columns.extend(
        create
            .hive
            .iter()
            .flat_map(|hive| &hive.partition_columns)
            .cloned(),
    );
    refuse_repeats(
        table.columns.iter().map(|column| &column.name),
        "the table's columns",
    )?;
    table.columns.iter().try_for_each(check_default)?;
    notes.extend(
        create
            .without_effect
            .iter()
            .map(|clause| format!("{clause} has no effect in Tideload")),
    );
    table.partitioning = create
        .partitioning
        .iter()
        .map(|field| transformed(&table, field, "partition"))
        .collect::<Result<_>>()?;
    for key in &create.order {
        let field = transformed(&table, &key.field, "sort")?;
        table.order.push(SortKey {
            field,
            is_descending: key.is_descending,
            are_nulls_first: key.are_nulls_first,
        });
    }
    match (&create.hive, &create.doris) {
        (Some(_), Some(_)) => {
            return Err(Error::statement(
                "a table has Hive's clauses or Doris's keys, distribution and named partitions, not both",
            ));
        }
        (Some(hive), None) => super::hive::define(&mut table, hive)?,
        (None, Some(doris)) => super::doris::define(&mut table, doris, notes)?,
        (None, None) => {}
    }
    choose_format_version(&mut table, notes)?;
    for key in unread_properties(&table)? {
        notes.push(format!(
            "the property {key} is stored with the table, and has no effect in Tideload"
        ));
    }
    Ok(table)
}

/// Iceberg has nanoseconds only from format version 3.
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

/// `purpose` is a verb, for the message.
pub(super) fn transformed(
    table: &Table,
    (name, transform): &(String, Transform),
    purpose: &str,
) -> Result<PartitionField> {
    let field = PartitionField {
        column: table.require(name)?,
        transform: *transform,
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
    match applies {
        true => Ok(field),
        false => Err(Error::statement(format_args!(
            "cannot {purpose} by {}, since {name} is {kind}",
            table.describe_field(&field)
        ))),
    }
}

fn check_default(column: &Column) -> Result<()> {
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
