//! Checks the definition of a Hive table.

use tideload_base::{ColumnType, Error, Result};
use tideload_formats::encode::OrcCodec;
use tideload_routing::{PartitionField, Transform};

use super::table::transformed;
use crate::ast::{Clustering, HiveClauses};
use crate::{Bucketing, Hive, StoredAs, Table};

fn is_only_in_iceberg(kind: &ColumnType) -> bool {
    matches!(
        kind,
        ColumnType::TimestampTzNanos | ColumnType::Time | ColumnType::Uuid | ColumnType::Fixed(_)
    )
}

/// Makes `table` into the Hive table that the clauses and its properties describe.
pub(super) fn define(table: &mut Table, clauses: &HiveClauses) -> Result<()> {
    for column in &mut table.columns {
        column.name = column.name.to_lowercase();
    }
    table.partitioning = partition_fields(table, clauses)?;
    let stored_columns = table.columns.len() - table.partitioning.len();
    let named_format = take_file_format(table)?;
    let default_format = if clauses.is_doris_style {
        StoredAs::Orc
    } else {
        StoredAs::TextFile
    };
    let mut hive = Hive {
        stored_as: clauses.stored_as.or(named_format).unwrap_or(default_format),
        text: clauses.text.clone(),
        bucketing: None,
        is_external: clauses.is_external,
        is_shared: false,
    };

    // Properties that are taken from this copy stay with the table.
    let mut properties = table.properties.clone();
    if properties.take_flag("transactional")? == Some(true) {
        return Err(Error::statement(
            "transactional Hive tables are not supported: use an Iceberg table with a UNIQUE KEY",
        ));
    }
    properties.take_number::<u16>("skip.header.line.count")?;
    if let Some(null) = table.properties.take("serialization.null.format") {
        hive.text.null = null;
    }
    if properties.take_flag("serialization.escape.crlf")? == Some(true) {
        hive.text.escapes_line_breaks = true;
    }
    hive.text.check()?;
    let version = properties.take_number("bucketing_version")?.unwrap_or(1);
    if !(1..=2).contains(&version) {
        return Err(Error::statement("bucketing_version is 1 or 2"));
    }

    if let Some(clustering) = &clauses.clustering {
        let columns = bucket_columns(table, clustering, stored_columns)?;
        hive.bucketing = Some(Bucketing {
            columns,
            buckets: clustering.buckets,
            version,
        });
    }
    let sorts_by_transform = table
        .order
        .iter()
        .any(|key| key.field.transform != Transform::Identity);
    if !table.order.is_empty() && (hive.bucketing.is_none() || sorts_by_transform) {
        return Err(Error::statement(
            "a Hive table is sorted with CLUSTERED BY (..) SORTED BY (columns) INTO n BUCKETS",
        ));
    }
    check_types(table, &hive)?;
    if hive.stored_as == StoredAs::Orc {
        orc_codec(table)?;
    }
    table.hive = Some(hive);
    Ok(())
}

/// Fails if the table's files or directories cannot hold one of its columns.
pub(super) fn check_types(table: &Table, hive: &Hive) -> Result<()> {
    let stored_columns = table.columns.len() - table.partitioning.len();
    for (index, column) in table.columns.iter().enumerate() {
        let is_partition_column = index >= stored_columns;
        if let Some(place) = unsupported_in(&column.kind, hive.stored_as, is_partition_column) {
            return Err(Error::statement(format_args!(
                "column {} is {}, which is not supported in {place}",
                column.name, column.kind
            )));
        }
        if hive.stored_as == StoredAs::TextFile {
            hive.text.check_nesting(&column.kind)?;
        }
    }
    Ok(())
}

/// Returns a field for each partition column. They must be the table's last columns.
fn partition_fields(table: &Table, clauses: &HiveClauses) -> Result<Vec<PartitionField>> {
    let count = clauses.partition_columns.len() + table.partitioning.len();
    let columns = table.columns.len();
    let mut fields = Vec::new();
    for column in columns.saturating_sub(count)..columns {
        fields.push(PartitionField {
            column,
            transform: Transform::Identity,
        });
    }
    let are_last = table.partitioning.is_empty() || table.partitioning == fields;
    if !are_last || count >= columns {
        return Err(Error::statement(
            "a Hive table is partitioned by its last columns, as they are, and needs one other column",
        ));
    }
    Ok(fields)
}

/// Takes Doris's property that says what STORED AS does.
fn take_file_format(table: &mut Table) -> Result<Option<StoredAs>> {
    let Some(name) = table.properties.take("file_format") else {
        return Ok(None);
    };
    match name.to_uppercase().as_str() {
        "TEXT" | "TEXTFILE" => Ok(Some(StoredAs::TextFile)),
        "PARQUET" => Ok(Some(StoredAs::Parquet)),
        "ORC" => Ok(Some(StoredAs::Orc)),
        _ => Err(Error::statement("file_format is orc, parquet or text")),
    }
}

fn bucket_columns(
    table: &Table,
    clustering: &Clustering,
    stored_columns: usize,
) -> Result<Vec<usize>> {
    let mut columns = Vec::new();
    for name in &clustering.columns {
        columns.push(transformed(table, name, Transform::Identity, "cluster")?.column);
    }
    if columns.iter().any(|column| *column >= stored_columns) {
        return Err(Error::statement(
            "a Hive table cannot be clustered by a partition column",
        ));
    }
    Ok(columns)
}

/// Names the place that cannot hold a column of this type, if there is one.
fn unsupported_in(
    kind: &ColumnType,
    format: StoredAs,
    is_partition_column: bool,
) -> Option<&'static str> {
    if matches!(kind, ColumnType::TimestampTz | ColumnType::LargeInt)
        || kind.has_leaf(&is_only_in_iceberg)
    {
        return Some("a Hive table");
    }
    if is_partition_column && (kind.is_nested() || *kind == ColumnType::Binary) {
        return Some("a partition's name");
    }
    if format == StoredAs::TextFile && kind.has_leaf(&ColumnType::is_binary) {
        return Some("a TEXTFILE. Use STORED AS PARQUET or ORC");
    }
    None
}

/// Returns the compression of a table's ORC files. The default is Hive's.
pub fn orc_codec(table: &Table) -> Result<OrcCodec> {
    match table
        .properties
        .get("orc.compress")
        .unwrap_or("zlib")
        .to_lowercase()
        .as_str()
    {
        "none" => Ok(OrcCodec::None),
        "zlib" => Ok(OrcCodec::Zlib),
        "snappy" => Ok(OrcCodec::Snappy),
        "lz4" => Ok(OrcCodec::Lz4),
        "zstd" => Ok(OrcCodec::Zstd),
        other => Err(Error::statement(format_args!(
            "orc.compress is none, zlib, snappy, lz4 or zstd, not {other}"
        ))),
    }
}
