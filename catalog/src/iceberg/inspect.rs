//! The tables `t$files`, `t$partitions` and `t$snapshots`.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, Int64Array, RecordBatch, StringArray, StructArray, TimestampMicrosecondArray,
    new_null_array,
};
use arrow::datatypes::Field;
use tideload_base::{Error, Result};
use tideload_formats::table::single_value;

use super::IcebergTable;
use super::manifest::{Content, PartitionColumn, value_bytes};
use super::scan::LiveFile;

fn numbers<T>(rows: &[T], value: impl Fn(&T) -> Option<i64>) -> ArrayRef {
    Arc::new(rows.iter().map(value).collect::<Int64Array>())
}

fn texts<T>(rows: &[T], value: impl Fn(&T) -> String) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(rows.iter().map(value)))
}

impl IcebergTable {
    pub(crate) fn metadata_table(&self, name: &str) -> Result<RecordBatch> {
        let columns = match name {
            "files" => self.file_columns()?,
            "partitions" => self.partition_totals()?,
            "snapshots" => self.snapshot_columns(),
            _ => {
                return Err(Error::statement(format_args!(
                    "there is no metadata table {name}: there are files, partitions and snapshots"
                )));
            }
        };
        Ok(RecordBatch::try_from_iter(columns)?)
    }

    /// A struct with the fields of every spec. An unpartitioned table has none.
    fn partition_column(&self, files: &[&LiveFile]) -> Result<Option<(&'static str, ArrayRef)>> {
        let mut by_spec = BTreeMap::new();
        for spec in self.metadata.partition_specs_iter() {
            by_spec.insert(spec.spec_id(), self.partition_columns(spec.spec_id())?);
        }
        let columns: BTreeMap<i32, &PartitionColumn> = by_spec
            .values()
            .flatten()
            .map(|column| (column.id, column))
            .collect();
        let mut members = Vec::new();
        for column in columns.into_values() {
            let null = new_null_array(&column.kind.arrow_type(), 1);
            let value = |file: &&LiveFile| {
                let at = by_spec
                    .get(&file.spec_id)?
                    .iter()
                    .position(|own| own.id == column.id)?;
                single_value(
                    &value_bytes(&file.entry.file.partition.0[at], &column.kind)?,
                    &column.kind,
                )
            };
            let mut values = vec![null.slice(0, 0)];
            values.extend(files.iter().map(|file| value(file).unwrap_or(null.clone())));
            let array =
                arrow::compute::concat(&values.iter().map(AsRef::as_ref).collect::<Vec<_>>())?;
            members.push((
                Arc::new(Field::new(&column.name, array.data_type().clone(), true)),
                array,
            ));
        }
        Ok((!members.is_empty()).then(|| {
            (
                "partition",
                Arc::new(StructArray::from(members)) as ArrayRef,
            )
        }))
    }

    fn file_columns(&self) -> Result<Vec<(&'static str, ArrayRef)>> {
        let files = self.live_files()?;
        let mut columns = vec![
            (
                "content",
                numbers(&files, |file| Some(file.entry.file.content as i64)),
            ),
            (
                "file_path",
                texts(&files, |file| file.entry.file.path.clone()),
            ),
            (
                "file_format",
                texts(&files, |file| file.entry.file.format.clone()),
            ),
            ("spec_id", numbers(&files, |file| Some(file.spec_id.into()))),
        ];
        columns.extend(self.partition_column(&files.iter().collect::<Vec<_>>())?);
        columns.push((
            "record_count",
            numbers(&files, |file| Some(file.entry.file.rows as i64)),
        ));
        columns.push((
            "file_size_in_bytes",
            numbers(&files, |file| Some(file.entry.file.bytes as i64)),
        ));
        Ok(columns)
    }

    fn partition_totals(&self) -> Result<Vec<(&'static str, ArrayRef)>> {
        let (files, mut partitions) = (self.live_files()?, BTreeMap::<_, Vec<&LiveFile>>::new());
        for file in &files {
            partitions
                .entry((file.spec_id, &file.entry.file.partition))
                .or_default()
                .push(file);
        }
        let partitions: Vec<Vec<&LiveFile>> = partitions.into_values().collect();
        let sum = |content: Content, of: fn(&LiveFile) -> u64| {
            numbers(&partitions, |files| {
                Some(
                    files
                        .iter()
                        .filter(|file| file.entry.file.content == content)
                        .map(|file| of(file) as i64)
                        .sum(),
                )
            })
        };
        let mut columns = Vec::from_iter(
            self.partition_column(&partitions.iter().map(|files| files[0]).collect::<Vec<_>>())?,
        );
        columns.extend([
            (
                "spec_id",
                numbers(&partitions, |files| Some(files[0].spec_id.into())),
            ),
            (
                "record_count",
                sum(Content::Data, |file| file.entry.file.rows),
            ),
            ("file_count", sum(Content::Data, |_| 1)),
            (
                "total_data_file_size_in_bytes",
                sum(Content::Data, |file| file.entry.file.bytes),
            ),
            (
                "position_delete_record_count",
                sum(Content::PositionDeletes, |file| file.entry.file.rows),
            ),
            (
                "position_delete_file_count",
                sum(Content::PositionDeletes, |_| 1),
            ),
        ]);
        Ok(columns)
    }

    fn snapshot_columns(&self) -> Vec<(&'static str, ArrayRef)> {
        let mut snapshots: Vec<_> = self.metadata.snapshots().collect();
        snapshots.sort_by_key(|snapshot| (snapshot.sequence_number(), snapshot.timestamp_ms()));
        let times = TimestampMicrosecondArray::from_iter_values(
            snapshots
                .iter()
                .map(|snapshot| snapshot.timestamp_ms() * 1000),
        );
        let summary = |snapshot: &&iceberg::spec::SnapshotRef| {
            serde_json::json!(
                snapshot
                    .summary()
                    .additional_properties
                    .iter()
                    .collect::<BTreeMap<_, _>>()
            )
            .to_string()
        };
        vec![
            ("committed_at", Arc::new(times.with_timezone_utc())),
            (
                "snapshot_id",
                numbers(&snapshots, |snapshot| Some(snapshot.snapshot_id())),
            ),
            (
                "parent_id",
                numbers(&snapshots, |snapshot| snapshot.parent_snapshot_id()),
            ),
            (
                "operation",
                texts(&snapshots, |snapshot| {
                    snapshot.summary().operation.as_str().to_owned()
                }),
            ),
            (
                "manifest_list",
                texts(&snapshots, |snapshot| snapshot.manifest_list().to_owned()),
            ),
            ("summary", texts(&snapshots, summary)),
        ]
    }
}
