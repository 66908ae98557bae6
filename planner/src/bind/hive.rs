//! Checks the definition of a Hive table.

use tideload_base::{ColumnType, Error, Result};
use tideload_routing::{PartitionField, Transform};

use super::table::transformed;
use crate::ast::HiveClauses;
use crate::{Bucketing, Hive, StoredAs, Table};

fn is_only_in_iceberg(kind: &ColumnType) -> bool {
    matches!(
        kind,
        ColumnType::TimestampTzNanos | ColumnType::Time | ColumnType::Uuid | ColumnType::Fixed(_)
    )
}

pub(super) fn define(table: &mut Table, clauses: &HiveClauses) -> Result<()> {
    table
        .columns
        .iter_mut()
        .for_each(|column| column.name = column.name.to_lowercase());
    let count = clauses.partition_columns.len() + table.partitioning.len();
    let last = (table.columns.len().saturating_sub(count)..table.columns.len()).map(|column| {
        PartitionField {
            column,
            transform: Transform::Identity,
        }
    });
    let last: Vec<_> = last.collect();
    if !(table.partitioning.is_empty() || table.partitioning == last)
        || count >= table.columns.len()
    {
        return Err(Error::statement(
            "a Hive table is partitioned by its last columns, as they are, and needs one other column",
        ));
    }
    table.partitioning = last;
    let named = table.properties.take("file_format").map(|name| {
        let name = if name.eq_ignore_ascii_case("text") {
            "TEXTFILE".to_owned()
        } else {
            name.to_uppercase()
        };
        serde_json::from_value(name.into())
            .map_err(|_| Error::statement("file_format is orc, parquet or text"))
    });
    let default = if clauses.is_doris_style {
        StoredAs::Orc
    } else {
        StoredAs::TextFile
    };
    let mut hive = Hive {
        stored_as: clauses.stored_as.or(named.transpose()?).unwrap_or(default),
        text: clauses.text.clone(),
        bucketing: None,
        is_external: clauses.is_external,
    };
    let mut properties = table.properties.clone();
    if properties.take_flag("transactional")? == Some(true) {
        return Err(Error::statement(
            "transactional Hive tables are not supported: use an Iceberg table with a UNIQUE KEY",
        ));
    }
    properties.take_number::<u16>("skip.header.line.count")?;
    hive.text.null = table
        .properties
        .take("serialization.null.format")
        .unwrap_or(hive.text.null);
    hive.text.escapes_line_breaks |= properties
        .take_flag("serialization.escape.crlf")?
        .unwrap_or(false);
    hive.text.check()?;
    let version = properties.take_number("bucketing_version")?.unwrap_or(1);
    if !(1..=2).contains(&version) {
        return Err(Error::statement("bucketing_version is 1 or 2"));
    }
    let stored = table.columns.len() - count;
    if let Some(clustering) = &clauses.clustering {
        let columns = clustering.columns.iter().map(|name| {
            Ok(transformed(table, &(name.clone(), Transform::Identity), "cluster")?.column)
        });
        let columns: Vec<usize> = columns.collect::<Result<_>>()?;
        if columns.iter().any(|column| *column >= stored) {
            return Err(Error::statement(
                "a Hive table cannot be clustered by a partition column",
            ));
        }
        hive.bucketing = Some(Bucketing {
            columns,
            buckets: clustering.buckets,
            version,
        });
    }
    if !table.order.is_empty()
        && (hive.bucketing.is_none()
            || table
                .order
                .iter()
                .any(|key| key.field.transform != Transform::Identity))
    {
        return Err(Error::statement(
            "a Hive table is sorted with CLUSTERED BY (..) SORTED BY (columns) INTO n BUCKETS",
        ));
    }
    for (index, column) in table.columns.iter().enumerate() {
        let kind = &column.kind;
        let is_plain = !kind.is_nested() && *kind != ColumnType::Binary;
        let (fits, place) = match hive.stored_as {
            _ if matches!(kind, ColumnType::TimestampTz | ColumnType::LargeInt) => {
                (false, "a Hive table")
            }
            _ if kind.has_leaf(&is_only_in_iceberg) => (false, "a Hive table"),
            _ if index >= stored => (is_plain, "a partition's name"),
            StoredAs::TextFile => (is_plain, "a TEXTFILE. Use STORED AS PARQUET"),
            StoredAs::Orc => {
                let fits = !kind.is_nested()
                    && !kind.is_temporal()
                    && !matches!(kind, ColumnType::Decimal(..));
                (fits, "the ORC that Tideload writes. Use STORED AS PARQUET")
            }
            StoredAs::Parquet => (true, ""),
        };
        if !fits {
            return Err(Error::statement(format_args!(
                "column {} is {kind}, which is not supported in {place}",
                column.name
            )));
        }
    }
    table.hive = Some(hive);
    Ok(())
}
