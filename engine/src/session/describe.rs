//! DESCRIBE, as Doris shows a table, or as Hive shows a Hive table.

use arrow::array::RecordBatch;
use tideload_base::{ColumnType, Result};
use tideload_catalog::StoredTable;
use tideload_planner::{Column, ColumnDefault, Doris, StoredAs, Table};

use super::show::texts;

type Row = [String; 3];

pub(super) fn columns(columns: &[Column], doris: &Doris) -> Result<RecordBatch> {
    let default = |column: &Column| {
        column.default.as_ref().map(|default| match default {
            ColumnDefault::Value(value) => value.clone(),
            ColumnDefault::CurrentDate => "CURRENT_DATE".to_owned(),
            ColumnDefault::CurrentTimestamp => "CURRENT_TIMESTAMP".to_owned(),
        })
    };
    Ok(RecordBatch::try_from_iter([
        ("Field", texts(columns, |column| Some(column.name.clone()))),
        (
            "Type",
            texts(columns, |column| Some(column.kind.to_string())),
        ),
        (
            "Null",
            texts(columns, |column| {
                Some(if column.is_nullable { "Yes" } else { "No" }.into())
            }),
        ),
        (
            "Key",
            texts(columns, |column| {
                Some(doris.keys.contains(&column.name).to_string())
            }),
        ),
        ("Default", texts(columns, default)),
        (
            "Extra",
            texts(columns, |column| {
                Some(
                    doris
                        .aggregates
                        .get(&column.name)
                        .map_or("", |aggregate| aggregate.name())
                        .into(),
                )
            }),
        ),
    ])?)
}

pub(super) fn table(table: &Table) -> Result<RecordBatch> {
    let visible: Vec<Column> = table
        .visible()
        .map(|column| table.columns[column].clone())
        .collect();
    match table.hive {
        Some(_) => hive_result(&visible.iter().map(hive_column).collect::<Vec<_>>()),
        None => columns(&visible, &table.doris.clone().unwrap_or_default()),
    }
}

fn hive_column(column: &Column) -> Row {
    let kind = if let ColumnType::DateTime(_) = column.kind {
        "timestamp".to_owned()
    } else {
        column.kind.to_string().to_lowercase()
    };
    [
        column.name.clone(),
        kind,
        column.comment.clone().unwrap_or_default(),
    ]
}

fn hive_result(rows: &[Row]) -> Result<RecordBatch> {
    let column = |(index, name): (usize, &'static str)| {
        (name, texts(rows, |row: &Row| row.get(index).cloned()))
    };
    Ok(RecordBatch::try_from_iter(
        ["col_name", "data_type", "comment"]
            .into_iter()
            .enumerate()
            .map(column),
    )?)
}

pub(super) fn formatted(stored: &StoredTable) -> Result<RecordBatch> {
    let (table, files) = (&stored.definition, stored.files(&[])?);
    let fact =
        |name: &str, value: &dyn ToString| [name.to_owned(), value.to_string(), String::new()];
    let parameter =
        |name: &str, value: &dyn ToString| [String::new(), name.to_owned(), value.to_string()];
    let heading = |title: &str| [fact("", &""), fact(title, &"")];
    let names = |columns: Vec<usize>| {
        format!(
            "[{}]",
            columns
                .iter()
                .map(|column| &table.columns[*column].name[..])
                .collect::<Vec<_>>()
                .join(", ")
        )
    };

    let mut rows: Vec<Row> = table
        .visible()
        .take(table.stored_columns())
        .map(|column| hive_column(&table.columns[column]))
        .collect();
    if !table.partitioning.is_empty() {
        rows.extend(heading("# Partition Information"));
        rows.extend(table.partitioning.iter().map(|field| {
            let [_, kind, comment] = hive_column(&table.columns[field.column]);
            [table.describe_field(field).replace('`', ""), kind, comment]
        }));
    }
    let kind = table.hive.as_ref().map_or("ICEBERG", |hive| {
        if hive.is_external {
            "EXTERNAL_TABLE"
        } else {
            "MANAGED_TABLE"
        }
    });
    rows.extend(heading("# Detailed Table Information"));
    rows.extend([
        fact("Database:", table.name.database()),
        fact("Location:", &stored.location()),
        fact("Table Type:", &kind),
    ]);
    rows.extend([
        fact("Table Parameters:", &""),
        parameter("numFiles", &files.len()),
    ]);
    rows.push(parameter(
        "totalSize",
        &files.iter().map(|file| file.file.size).sum::<u64>(),
    ));
    rows.extend(
        table
            .properties
            .0
            .iter()
            .map(|(key, value)| parameter(key, value)),
    );
    let Some(hive) = &table.hive else {
        return hive_result(&rows);
    };

    let classes = match hive.stored_as {
        StoredAs::TextFile => [
            "hive.serde2.lazy.LazySimpleSerDe",
            "mapred.TextInputFormat",
            "hive.ql.io.HiveIgnoreKeyTextOutputFormat",
        ]
        .map(String::from),
        StoredAs::Parquet => [
            "serde.ParquetHiveSerDe",
            "MapredParquetInputFormat",
            "MapredParquetOutputFormat",
        ]
        .map(|class| format!("hive.ql.io.parquet.{class}")),
        StoredAs::Orc => ["OrcSerde", "OrcInputFormat", "OrcOutputFormat"]
            .map(|class| format!("hive.ql.io.orc.{class}")),
    };
    rows.extend(heading("# Storage Information"));
    rows.extend(
        ["SerDe Library:", "InputFormat:", "OutputFormat:"]
            .iter()
            .zip(classes)
            .map(|(name, class)| fact(name, &format!("org.apache.hadoop.{class}"))),
    );
    rows.push(fact(
        "Num Buckets:",
        &table
            .bucketing()
            .map_or(-1, |bucketing| i64::from(bucketing.buckets)),
    ));
    rows.push(fact(
        "Bucket Columns:",
        &names(
            table
                .bucketing()
                .map(|bucketing| bucketing.columns.clone())
                .unwrap_or_default(),
        ),
    ));
    rows.push(fact(
        "Sort Columns:",
        &names(table.order.iter().map(|key| key.field.column).collect()),
    ));
    if hive.stored_as == StoredAs::TextFile {
        rows.extend([
            fact("Storage Desc Params:", &""),
            parameter("field.delim", &char::from(hive.text.separator)),
        ]);
        rows.extend(
            hive.text
                .escape
                .map(|escape| parameter("escape.delim", &char::from(escape))),
        );
        rows.push(parameter("serialization.null.format", &hive.text.null));
    }
    hive_result(&rows)
}
