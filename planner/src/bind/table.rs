//! Checks CREATE TABLE, and reads the table properties that steer the writer.

use tideload_formats::convert::{ColumnBuilder, Zone};
use tideload_formats::encode::Codec;
use tideload_formats::{ColumnType, Error, Result};
use tideload_routing::{PartitionField, Transform};

use super::mapping::refuse_repeats;
use crate::ast::{CreateTable, TableName};
use crate::{Column, ColumnDefault, Properties, SortKey, Table};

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
    table.columns.extend(create.hive.iter().flat_map(|hive| &hive.partition_columns).cloned());
    refuse_repeats(table.columns.iter().map(|column| &column.name), "the table's columns")?;
    table.columns.iter().try_for_each(check_default)?;
    notes.extend(create.without_effect.iter().map(|clause| format!("{clause} has no effect in Tideload")));
    table.partitioning =
        create.partitioning.iter().map(|field| transformed(&table, field, "partition")).collect::<Result<_>>()?;
    for key in &create.order {
        let field = transformed(&table, &key.field, "sort")?;
        table.order.push(SortKey { field, is_descending: key.is_descending, are_nulls_first: key.are_nulls_first });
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
    let mut unknown = table.properties.clone();
    WriteOptions::take(&mut unknown)?;
    let is_read = |key: &str| match table.hive {
        Some(_) => {
            ["bucketing_version", "skip.header.line.count", "serialization.escape.crlf", "transactional"].contains(&key)
        }
        None => [
            "write.data.path",
            "write.metadata.path",
            "history.expire.max-snapshot-age-ms",
            "history.expire.min-snapshots-to-keep",
        ]
        .contains(&key),
    };
    let is_doris = |key: &str| {
        table.doris.is_some() && (key.starts_with("dynamic_partition.") || key.starts_with("function_column."))
    };
    unknown.take_if(|key| is_read(key) || is_doris(key));
    notes.extend(
        unknown
            .0
            .keys()
            .map(|key| format!("the property {key} is stored with the table, and has no effect in Tideload")),
    );
    Ok(table)
}

/// `purpose` is a verb, for the message.
pub(super) fn transformed(
    table: &Table,
    (name, transform): &(String, Transform),
    purpose: &str,
) -> Result<PartitionField> {
    let field = PartitionField { column: table.require(name)?, transform: *transform };
    let kind = &table.columns[field.column].kind;
    let applies = match transform {
        Transform::Identity | Transform::Void => !kind.is_nested(),
        Transform::Bucket(_) => !kind.is_nested() && !kind.is_float() && *kind != ColumnType::Boolean,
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
            ColumnBuilder::single(&column.kind, Zone::UTC, Some(value)).issues.is_empty()
        }
        Some(_) => column.kind.is_temporal(),
    };
    if fits {
        Ok(())
    } else {
        Err(Error::statement(format_args!("the default of column {} is not a valid {}", column.name, column.kind)))
    }
}

pub struct WriteOptions {
    pub codec: Codec,
    pub allows_delta: bool,
    pub row_group_rows: usize,
    pub target_file_bytes: u64,
}

impl WriteOptions {
    /// Takes out the properties that it understands.
    pub fn take(properties: &mut Properties) -> Result<Self> {
        let level: Option<i32> = properties.take_number("write.parquet.compression-level")?;
        let level = |default: i32, greatest: i32| match level.unwrap_or(default) {
            level if (1..=greatest).contains(&level) => Ok(level),
            _ => Err(Error::statement(format_args!(
                "write.parquet.compression-level is from 1 to {greatest} for this codec"
            ))),
        };
        let codec =
            match properties.take("write.parquet.compression-codec").unwrap_or("zstd".into()).to_lowercase().as_str() {
                "zstd" => Codec::Zstd(level(1, 22)?),
                "gzip" => Codec::Gzip(level(6, 9)? as u32),
                "snappy" => Codec::Snappy,
                "lz4" | "lz4_raw" => Codec::Lz4,
                "uncompressed" | "none" => Codec::Uncompressed,
                other => {
                    return Err(Error::statement(format_args!(
                        "the codec {other} is not supported: there are zstd, snappy, gzip, lz4 and uncompressed"
                    )));
                }
            };
        for (key, only) in [("write.format.default", "parquet"), ("write-format", "parquet"), ("format-version", "2")] {
            if properties.take(key).is_some_and(|value| !value.eq_ignore_ascii_case(only)) {
                return Err(Error::statement(format_args!("{key} can only be {only}")));
            }
        }
        let mut positive = |key, default| {
            properties.take_number::<std::num::NonZeroU64>(key).map(|number| number.map_or(default, u64::from))
        };
        Ok(Self {
            codec,
            row_group_rows: positive("write.parquet.row-group-limit", 128 << 10)?.min(16 << 20) as usize,
            target_file_bytes: positive("write.target-file-size-bytes", 512 << 20)?,
            allows_delta: properties.take_flag("write.parquet.delta-encoding")?.unwrap_or(true),
        })
    }
}
