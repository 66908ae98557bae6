//! The tables `t$files`, `t$partitions` and `t$snapshots`.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, Int64Array, RecordBatch, StringArray, StructArray, TimestampMicrosecondArray,
};
use arrow::datatypes::Field;
use iceberg::spec::{DataContentType, Literal, PrimitiveLiteral, Type};
use tideload_formats::convert::{ColumnBuilder, Zone, widen};
use tideload_formats::{ColumnType, Error, Result};

use super::scan::LiveFile;
use super::{IcebergTable, schema};

fn numbers<T>(rows: &[T], value: impl Fn(&T) -> Option<i64>) -> ArrayRef {
    Arc::new(rows.iter().map(value).collect::<Int64Array>())
}

fn texts<T>(rows: &[T], value: impl Fn(&T) -> String) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(rows.iter().map(value)))
}

fn text_of(literal: Literal, kind: &Type) -> Option<String> {
    match literal {
        // JSON has no NaN.
        Literal::Primitive(PrimitiveLiteral::Float(value)) => Some(value.to_string()),
        Literal::Primitive(PrimitiveLiteral::Double(value)) => Some(value.to_string()),
        other => {
            other.try_into_json(kind).ok().map(|json| json.as_str().map_or_else(|| json.to_string(), str::to_owned))
        }
    }
}

impl IcebergTable {
    pub(crate) fn metadata_table(&self, name: &str) -> Result<RecordBatch> {
        let columns = match name {
            "files" => self.file_columns()?,
            "partitions" => self.partition_columns()?,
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
        let types = self
            .metadata
            .partition_specs_iter()
            .filter_map(|spec| Some((spec.spec_id(), self.partition_type(spec.spec_id())?)));
        let types: BTreeMap<_, _> = types.collect();
        let fields: BTreeMap<_, _> =
            types.values().flat_map(|fields| fields.fields()).map(|field| (field.id, field)).collect();
        let mut members = Vec::new();
        for (id, field) in fields {
            let kind = schema::column_type(&field.field_type)?;
            let literals = files.iter().map(|file| {
                let at = types.get(&file.spec_id)?.fields().iter().position(|own| own.id == id)?;
                file.entry.data_file.partition()[at].clone()
            });
            let array: ArrayRef = if kind == ColumnType::Binary {
                let bytes = |literal| {
                    if let Literal::Primitive(PrimitiveLiteral::Binary(bytes)) = literal { Some(bytes) } else { None }
                };
                Arc::new(literals.map(|literal| bytes(literal?)).collect::<BinaryArray>())
            } else {
                let mut builder = ColumnBuilder::new(&kind, Zone::UTC);
                literals.for_each(|literal| {
                    builder.push_option(literal.and_then(|literal| text_of(literal, &field.field_type)).as_deref())
                });
                widen(&builder.finish().array)?
            };
            members.push((Arc::new(Field::new(&field.name, array.data_type().clone(), true)), array));
        }
        Ok((!members.is_empty()).then(|| ("partition", Arc::new(StructArray::from(members)) as ArrayRef)))
    }

    fn file_columns(&self) -> Result<Vec<(&'static str, ArrayRef)>> {
        let files = self.live_files()?;
        let mut columns = vec![
            ("content", numbers(&files, |file| Some(file.entry.content_type() as i64))),
            ("file_path", texts(&files, |file| file.entry.file_path().to_owned())),
            ("file_format", texts(&files, |file| file.entry.file_format().to_string().to_uppercase())),
            ("spec_id", numbers(&files, |file| Some(file.spec_id.into()))),
        ];
        columns.extend(self.partition_column(&files.iter().collect::<Vec<_>>())?);
        columns.push(("record_count", numbers(&files, |file| Some(file.entry.record_count() as i64))));
        columns.push(("file_size_in_bytes", numbers(&files, |file| Some(file.entry.file_size_in_bytes() as i64))));
        Ok(columns)
    }

    fn partition_columns(&self) -> Result<Vec<(&'static str, ArrayRef)>> {
        let (files, mut partitions) = (self.live_files()?, BTreeMap::<_, Vec<&LiveFile>>::new());
        for file in &files {
            let key = super::metrics::partition_key(
                file.entry.data_file.partition(),
                &self.partition_type(file.spec_id).unwrap_or_default(),
            );
            partitions.entry((file.spec_id, key)).or_default().push(file);
        }
        let partitions: Vec<Vec<&LiveFile>> = partitions.into_values().collect();
        let sum = |content: DataContentType, of: fn(&LiveFile) -> u64| {
            numbers(&partitions, |files| {
                Some(files.iter().filter(|file| file.entry.content_type() == content).map(|file| of(file) as i64).sum())
            })
        };
        let mut columns =
            Vec::from_iter(self.partition_column(&partitions.iter().map(|files| files[0]).collect::<Vec<_>>())?);
        columns.extend([
            ("spec_id", numbers(&partitions, |files| Some(files[0].spec_id.into()))),
            ("record_count", sum(DataContentType::Data, |file| file.entry.record_count())),
            ("file_count", sum(DataContentType::Data, |_| 1)),
            ("total_data_file_size_in_bytes", sum(DataContentType::Data, |file| file.entry.file_size_in_bytes())),
            ("position_delete_record_count", sum(DataContentType::PositionDeletes, |file| file.entry.record_count())),
            ("position_delete_file_count", sum(DataContentType::PositionDeletes, |_| 1)),
        ]);
        Ok(columns)
    }

    fn snapshot_columns(&self) -> Vec<(&'static str, ArrayRef)> {
        let mut snapshots: Vec<_> = self.metadata.snapshots().collect();
        snapshots.sort_by_key(|snapshot| (snapshot.sequence_number(), snapshot.timestamp_ms()));
        let times = TimestampMicrosecondArray::from_iter_values(
            snapshots.iter().map(|snapshot| snapshot.timestamp_ms() * 1000),
        );
        let summary = |snapshot: &&iceberg::spec::SnapshotRef| {
            serde_json::json!(snapshot.summary().additional_properties.iter().collect::<BTreeMap<_, _>>()).to_string()
        };
        vec![
            ("committed_at", Arc::new(times.with_timezone_utc())),
            ("snapshot_id", numbers(&snapshots, |snapshot| Some(snapshot.snapshot_id()))),
            ("parent_id", numbers(&snapshots, |snapshot| snapshot.parent_snapshot_id())),
            ("operation", texts(&snapshots, |snapshot| snapshot.summary().operation.as_str().to_owned())),
            ("manifest_list", texts(&snapshots, |snapshot| snapshot.manifest_list().to_owned())),
            ("summary", texts(&snapshots, summary)),
        ]
    }
}
