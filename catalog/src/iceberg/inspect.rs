//! The tables `t$files`, `t$partitions` and `t$snapshots`.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, Int64Array, RecordBatch, StringArray, StructArray, TimestampMicrosecondArray,
    new_null_array,
};
use arrow::datatypes::Field;
use iceberg::spec::Snapshot;
use tideload_base::{Error, Result};
use tideload_formats::table::single_value;

use super::IcebergTable;
use super::manifest::{Content, PartitionColumn, value_bytes};
use super::scan::{LiveFile, Partition};

/// The named columns of a metadata table, in order.
type Columns = Vec<(&'static str, ArrayRef)>;

/// The fields of each partition spec, by the id of the spec.
type FieldsBySpec = BTreeMap<i32, Vec<PartitionColumn>>;

/// Builds a column of integers, with one value for each row.
fn numbers<T>(rows: &[T], value: impl Fn(&T) -> i64) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(rows.iter().map(value)))
}

/// Builds a column of text, with one value for each row.
fn texts<T>(rows: &[T], value: impl Fn(&T) -> String) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(rows.iter().map(value)))
}

/// A file's value of a partition field, as an array of one. It is `None` for NULL, and if the
/// file's spec lacks the field.
fn partition_value(
    file: &LiveFile,
    column: &PartitionColumn,
    by_spec: &FieldsBySpec,
) -> Option<ArrayRef> {
    let own_fields = by_spec.get(&file.spec_id)?;
    let position = own_fields.iter().position(|own| own.id == column.id)?;
    let bytes = value_bytes(&file.entry.file.partition.0[position], &column.kind)?;
    single_value(&bytes, &column.kind)
}

/// Builds the column of one partition field, with one value for each file.
fn partition_values(
    files: &[&LiveFile],
    column: &PartitionColumn,
    by_spec: &FieldsBySpec,
) -> Result<ArrayRef> {
    let null = new_null_array(&column.kind.arrow_type(), 1);
    // The empty array gives the result its type when there are no files.
    let mut values = vec![null.slice(0, 0)];
    for file in files {
        values.push(partition_value(file, column, by_spec).unwrap_or(null.clone()));
    }
    let arrays: Vec<&dyn Array> = values.iter().map(AsRef::as_ref).collect();
    Ok(arrow::compute::concat(&arrays)?)
}

/// One row of `t$partitions`.
#[derive(Default)]
struct PartitionTotals {
    spec_id: i64,
    data_rows: i64,
    data_files: i64,
    data_bytes: i64,
    position_delete_rows: i64,
    position_delete_files: i64,
}

impl PartitionTotals {
    /// Adds up the files of one partition, of which there is at least one.
    fn of(files: &[&LiveFile]) -> Self {
        let mut totals = Self {
            spec_id: files[0].spec_id.into(),
            ..Self::default()
        };
        for live in files {
            let file = &live.entry.file;
            match file.content {
                Content::Data => {
                    totals.data_rows += file.rows as i64;
                    totals.data_files += 1;
                    totals.data_bytes += file.bytes as i64;
                }
                Content::PositionDeletes => {
                    totals.position_delete_rows += file.rows as i64;
                    totals.position_delete_files += 1;
                }
                Content::EqualityDeletes => {}
            }
        }
        totals
    }
}

/// The summary of a snapshot as JSON, with its keys in order.
fn summary_json(snapshot: &Snapshot) -> String {
    let properties = &snapshot.summary().additional_properties;
    let sorted: BTreeMap<_, _> = properties.iter().collect();
    serde_json::json!(sorted).to_string()
}

impl IcebergTable {
    /// Returns the rows of the metadata table `files`, `partitions` or `snapshots`.
    pub(crate) fn metadata_table(&self, name: &str) -> Result<RecordBatch> {
        let columns = match name {
            "files" => self.file_columns()?,
            "partitions" => self.partition_totals()?,
            "snapshots" => self.snapshot_columns(),
            _ => {
                return Err(Error::statement(format_args!(
                    "there is no metadata table {name}: there are files, loaded_files, partitions and snapshots"
                )));
            }
        };
        Ok(RecordBatch::try_from_iter(columns)?)
    }

    /// Builds a struct column with the fields of every spec. An unpartitioned table has none.
    fn partition_column(&self, files: &[&LiveFile]) -> Result<Option<ArrayRef>> {
        let mut by_spec = FieldsBySpec::new();
        for spec in self.metadata.partition_specs_iter() {
            by_spec.insert(spec.spec_id(), self.partition_columns(spec.spec_id())?);
        }
        let mut by_field_id = BTreeMap::new();
        for column in by_spec.values().flatten() {
            by_field_id.insert(column.id, column);
        }
        if by_field_id.is_empty() {
            return Ok(None);
        }
        let mut members = Vec::new();
        for column in by_field_id.into_values() {
            let values = partition_values(files, column, &by_spec)?;
            let field = Field::new(&column.name, values.data_type().clone(), true);
            members.push((Arc::new(field), values));
        }
        Ok(Some(Arc::new(StructArray::from(members))))
    }

    fn file_columns(&self) -> Result<Columns> {
        let live = self.live_files()?;
        let files: Vec<&LiveFile> = live.iter().collect();
        let contents = numbers(&files, |file| file.entry.file.content as i64);
        let paths = texts(&files, |file| file.entry.file.path.clone());
        let formats = texts(&files, |file| file.entry.file.format.clone());
        let spec_ids = numbers(&files, |file| file.spec_id.into());
        let rows = numbers(&files, |file| file.entry.file.rows as i64);
        let sizes = numbers(&files, |file| file.entry.file.bytes as i64);

        let mut columns = vec![
            ("content", contents),
            ("file_path", paths),
            ("file_format", formats),
            ("spec_id", spec_ids),
        ];
        if let Some(partitions) = self.partition_column(&files)? {
            columns.push(("partition", partitions));
        }
        columns.push(("record_count", rows));
        columns.push(("file_size_in_bytes", sizes));
        Ok(columns)
    }

    fn partition_totals(&self) -> Result<Columns> {
        let live = self.live_files()?;
        let mut by_partition: BTreeMap<Partition, Vec<&LiveFile>> = BTreeMap::new();
        for file in &live {
            by_partition.entry(file.partition()).or_default().push(file);
        }
        let mut first_files = Vec::new();
        let mut totals = Vec::new();
        for files in by_partition.values() {
            first_files.push(files[0]);
            totals.push(PartitionTotals::of(files));
        }

        let mut columns = Vec::new();
        if let Some(partitions) = self.partition_column(&first_files)? {
            columns.push(("partition", partitions));
        }
        columns.extend([
            ("spec_id", numbers(&totals, |row| row.spec_id)),
            ("record_count", numbers(&totals, |row| row.data_rows)),
            ("file_count", numbers(&totals, |row| row.data_files)),
            (
                "total_data_file_size_in_bytes",
                numbers(&totals, |row| row.data_bytes),
            ),
            (
                "position_delete_record_count",
                numbers(&totals, |row| row.position_delete_rows),
            ),
            (
                "position_delete_file_count",
                numbers(&totals, |row| row.position_delete_files),
            ),
        ]);
        Ok(columns)
    }

    fn snapshot_columns(&self) -> Columns {
        let mut snapshots: Vec<_> = self.metadata.snapshots().collect();
        snapshots.sort_by_key(|snapshot| (snapshot.sequence_number(), snapshot.timestamp_ms()));
        let micros = snapshots
            .iter()
            .map(|snapshot| snapshot.timestamp_ms() * 1000);
        let times = TimestampMicrosecondArray::from_iter_values(micros).with_timezone_utc();
        let ids = numbers(&snapshots, |snapshot| snapshot.snapshot_id());
        let parent_ids: Int64Array = snapshots
            .iter()
            .map(|snapshot| snapshot.parent_snapshot_id())
            .collect();
        let operations = texts(&snapshots, |snapshot| {
            snapshot.summary().operation.as_str().to_owned()
        });
        let lists = texts(&snapshots, |snapshot| snapshot.manifest_list().to_owned());
        let summaries = texts(&snapshots, |snapshot| summary_json(snapshot));
        vec![
            ("committed_at", Arc::new(times)),
            ("snapshot_id", ids),
            ("parent_id", Arc::new(parent_ids)),
            ("operation", operations),
            ("manifest_list", lists),
            ("summary", summaries),
        ]
    }
}
