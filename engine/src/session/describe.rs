//! DESCRIBE, as Doris shows a table, or as Hive shows a Hive table.

use arrow::array::RecordBatch;
use tideload_base::{ColumnType, Result};
use tideload_catalog::StoredTable;
use tideload_planner::{Column, Doris, Hive, StoredAs, Table};

use super::show::{texts, yes_or_no};

/// Runs DESCRIBE for a table.
pub(super) fn table(table: &Table) -> Result<RecordBatch> {
    let visible: Vec<Column> = table
        .visible()
        .map(|column| table.columns[column].clone())
        .collect();
    if table.hive.is_none() {
        return columns(&visible, &table.doris.clone().unwrap_or_default());
    }
    let mut description = HiveDescription::default();
    for column in &visible {
        description.add_column(column.name.clone(), column);
    }
    description.into_batch()
}

/// Describes columns as Doris does. `doris` says which of them are keys and aggregates.
pub(super) fn columns(columns: &[Column], doris: &Doris) -> Result<RecordBatch> {
    let name = |column: &Column| Some(column.name.clone());
    let kind = |column: &Column| Some(column.kind.to_string());
    let is_nullable = |column: &Column| Some(yes_or_no(column.is_nullable));
    let is_key = |column: &Column| Some(doris.keys.contains(&column.name).to_string());
    let aggregate = |column: &Column| match doris.aggregates.get(&column.name) {
        Some(aggregate) => Some(aggregate.name().to_owned()),
        None => Some(String::new()),
    };
    Ok(RecordBatch::try_from_iter([
        ("Field", texts(columns, name)),
        ("Type", texts(columns, kind)),
        ("Null", texts(columns, is_nullable)),
        ("Key", texts(columns, is_key)),
        ("Default", texts(columns, Column::default_text)),
        ("Extra", texts(columns, aggregate)),
    ])?)
}

/// Runs DESCRIBE FORMATTED, which shows a table of any kind as Hive would.
pub(super) fn formatted(stored: &StoredTable) -> Result<RecordBatch> {
    let table = &stored.definition;
    let files = stored.files()?;
    let mut description = HiveDescription::default();
    for index in table.visible().take(table.stored_columns()) {
        let column = &table.columns[index];
        description.add_column(column.name.clone(), column);
    }

    if !table.partitioning.is_empty() {
        description.add_heading("# Partition Information");
        for field in &table.partitioning {
            let name = table.describe_field(field).replace('`', "");
            description.add_column(name, &table.columns[field.column]);
        }
    }

    let kind = match &table.hive {
        Some(hive) if hive.is_external => "EXTERNAL_TABLE",
        Some(_) => "MANAGED_TABLE",
        None => "ICEBERG",
    };
    let total_bytes: u64 = files.iter().map(|file| file.file.size).sum();
    description.add_heading("# Detailed Table Information");
    description.add_fact("Database:", table.name.database());
    description.add_fact("Location:", stored.location());
    description.add_fact("Table Type:", kind);
    description.add_fact("Table Parameters:", "");
    description.add_parameter("numFiles", files.len());
    description.add_parameter("totalSize", total_bytes);
    for (key, value) in &table.properties.0 {
        description.add_parameter(key, value);
    }

    if let Some(hive) = &table.hive {
        describe_storage(table, hive, &mut description);
    }
    description.into_batch()
}

fn describe_storage(table: &Table, hive: &Hive, description: &mut HiveDescription) {
    description.add_heading("# Storage Information");
    let classes = JavaClasses::of(hive.stored_as);
    description.add_fact("SerDe Library:", classes.serde);
    description.add_fact("InputFormat:", classes.input_format);
    description.add_fact("OutputFormat:", classes.output_format);

    if let Some(bucketing) = table.bucketing() {
        description.add_fact("Num Buckets:", bucketing.buckets);
        description.add_fact("Bucket Columns:", column_list(table, &bucketing.columns));
    } else {
        description.add_fact("Num Buckets:", -1);
        description.add_fact("Bucket Columns:", "[]");
    }
    let sort_columns: Vec<usize> = table.order.iter().map(|key| key.field.column).collect();
    description.add_fact("Sort Columns:", column_list(table, &sort_columns));

    if hive.stored_as == StoredAs::TextFile {
        description.add_fact("Storage Desc Params:", "");
        description.add_parameter("field.delim", char::from(hive.text.separator));
        if let Some(escape) = hive.text.escape {
            description.add_parameter("escape.delim", char::from(escape));
        }
        description.add_parameter("serialization.null.format", &hive.text.null);
    }
}

/// Lists the names of columns, as in `[a, b]`.
fn column_list(table: &Table, columns: &[usize]) -> String {
    let names: Vec<&str> = columns
        .iter()
        .map(|&column| table.columns[column].name.as_str())
        .collect();
    format!("[{}]", names.join(", "))
}

/// The classes with which Hive reads and writes a file format.
struct JavaClasses {
    serde: &'static str,
    input_format: &'static str,
    output_format: &'static str,
}

impl JavaClasses {
    fn of(format: StoredAs) -> Self {
        match format {
            StoredAs::TextFile => Self {
                serde: "org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe",
                input_format: "org.apache.hadoop.mapred.TextInputFormat",
                output_format: "org.apache.hadoop.hive.ql.io.HiveIgnoreKeyTextOutputFormat",
            },
            StoredAs::Parquet => Self {
                serde: "org.apache.hadoop.hive.ql.io.parquet.serde.ParquetHiveSerDe",
                input_format: "org.apache.hadoop.hive.ql.io.parquet.MapredParquetInputFormat",
                output_format: "org.apache.hadoop.hive.ql.io.parquet.MapredParquetOutputFormat",
            },
            StoredAs::Orc => Self {
                serde: "org.apache.hadoop.hive.ql.io.orc.OrcSerde",
                input_format: "org.apache.hadoop.hive.ql.io.orc.OrcInputFormat",
                output_format: "org.apache.hadoop.hive.ql.io.orc.OrcOutputFormat",
            },
        }
    }
}

/// A description in Hive's three columns, which hold headings and facts as well as columns.
#[derive(Default)]
struct HiveDescription {
    rows: Vec<HiveRow>,
}

struct HiveRow {
    col_name: String,
    data_type: String,
    comment: String,
}

impl HiveDescription {
    fn add_column(&mut self, name: String, column: &Column) {
        let data_type = match column.kind {
            ColumnType::DateTime(_) => "timestamp".to_owned(),
            _ => column.kind.to_string().to_lowercase(),
        };
        self.rows.push(HiveRow {
            col_name: name,
            data_type,
            comment: column.comment.clone().unwrap_or_default(),
        });
    }

    /// Adds an empty row, and then the title.
    fn add_heading(&mut self, title: &str) {
        self.add_fact("", "");
        self.add_fact(title, "");
    }

    fn add_fact(&mut self, name: &str, value: impl ToString) {
        self.rows.push(HiveRow {
            col_name: name.to_owned(),
            data_type: value.to_string(),
            comment: String::new(),
        });
    }

    /// Adds a name and a value that are indented by one column.
    fn add_parameter(&mut self, name: &str, value: impl ToString) {
        self.rows.push(HiveRow {
            col_name: String::new(),
            data_type: name.to_owned(),
            comment: value.to_string(),
        });
    }

    fn into_batch(self) -> Result<RecordBatch> {
        let rows = self.rows;
        Ok(RecordBatch::try_from_iter([
            ("col_name", texts(&rows, |row| Some(row.col_name.clone()))),
            ("data_type", texts(&rows, |row| Some(row.data_type.clone()))),
            ("comment", texts(&rows, |row| Some(row.comment.clone()))),
        ])?)
    }
}
