//! Reads and writes the files that delete rows by their position in a data file.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, DictionaryArray, Int64Array, RecordBatch, StringArray, UInt16Array,
};
use arrow::datatypes::{DataType, Field as ArrowField, Int64Type, Schema};
use bytes::Bytes;
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use roaring::RoaringTreemap;
use tideload_base::{ColumnType, Result, SourceFile};

use super::{InTable, in_deletes, read_batches, vector};
use crate::convert::{Zone, widen};
use crate::data_file::{DeleteFile, DeleteKind};
use crate::encode::{Codec, FileFormat, FileMetrics, GroupEncoder, Slice, WriteSpec};
use crate::reader::Span;
use crate::spec::{Field, Format, ReadSpec, Wanted};

/// The field id of the column `file_path` in a file of position deletes.
pub const PATH_FIELD_ID: i32 = 2_147_483_546;
/// The field id of the column `pos` in a file of position deletes.
const POSITION_FIELD_ID: i32 = 2_147_483_545;
const ROWS_PER_GROUP: usize = 1 << 20;

/// Returns the rows of a data file that its position deletes and its deletion vector remove.
pub fn deleted(data: InTable) -> Result<RoaringTreemap> {
    let mut rows = RoaringTreemap::new();
    for deletes in &data.entry.deletes {
        add_deleted(deletes, data, &mut rows).map_err(|error| in_deletes(error, deletes))?;
    }
    Ok(rows)
}

/// Adds the rows of the data file that one file of deletes names by position.
fn add_deleted(deletes: &DeleteFile, data: InTable, rows: &mut RoaringTreemap) -> Result<()> {
    match &deletes.kind {
        DeleteKind::Positions(format) => {
            let file = (data.open)(&deletes.file)?;
            *rows |= read(file, format, data.location)?;
        }
        DeleteKind::Vector(range) => {
            let file = (data.open)(&deletes.file)?;
            *rows |= vector::read(&*file, range)?;
        }
        DeleteKind::Equality { .. } => {}
    }
    Ok(())
}

/// Calls `take` with the data file and the position of each row that a file of position deletes
/// names.
pub fn for_each(
    file: Arc<dyn SourceFile>,
    format: &Format,
    mut take: impl FnMut(&str, u64),
) -> Result<()> {
    let mut spec = ReadSpec::new(format.clone(), Zone::UTC);
    spec.fields = vec![Field::named("file_path"), Field::named("pos")];
    spec.wanted = vec![
        Wanted {
            field: 0,
            kind: Some(ColumnType::String),
        },
        Wanted {
            field: 1,
            kind: Some(ColumnType::BigInt),
        },
    ];
    let span = Span::whole(file.size());
    read_batches(file, span, spec, |batch| {
        let paths = widen(&batch.columns[0].array)?;
        let positions = batch.columns[1].array.as_primitive::<Int64Type>();
        for (path, position) in paths.as_string::<i32>().iter().zip(positions.values()) {
            take(path.unwrap_or_default(), *position as u64);
        }
        Ok(())
    })
}

fn read(file: Arc<dyn SourceFile>, format: &Format, data_file: &str) -> Result<RoaringTreemap> {
    let mut rows = RoaringTreemap::new();
    for_each(file, format, |path, position| {
        if path == data_file {
            rows.insert(position);
        }
    })?;
    Ok(rows)
}

/// Encodes a whole file of position deletes, and returns its pieces and its metrics. `deleted` has
/// each data file with its deleted rows. The files must be in order.
pub fn write(deleted: &[(&str, &RoaringTreemap)]) -> Result<(Vec<Bytes>, FileMetrics)> {
    let fields = vec![
        required_field("file_path", DataType::Utf8, PATH_FIELD_ID),
        required_field("pos", DataType::Int64, POSITION_FIELD_ID),
    ];
    let mut encoder = GroupEncoder::new(&WriteSpec {
        schema: Schema::new(fields).into(),
        codec: Codec::Zstd(1),
        allows_delta: false,
        format: FileFormat::Parquet,
        uuid_fields: Vec::new(),
    })?;
    let mut file = encoder.new_file();
    let mut pieces = Vec::new();
    for (data_file, rows) in deleted {
        let mut unwritten = rows.iter().peekable();
        while unwritten.peek().is_some() {
            let rows: Vec<u64> = unwritten.by_ref().take(ROWS_PER_GROUP).collect();
            let batch = batch_of(data_file, &rows)?;
            let slice = Slice {
                batch: &batch,
                offset: 0,
                rows: rows.len(),
            };
            let group = encoder.encode(&[slice])?;
            pieces.extend(file.append(group)?);
        }
    }
    let (footer, metrics) = file.finish()?;
    pieces.push(footer);
    Ok((pieces, metrics))
}

fn required_field(name: &str, data_type: DataType, id: i32) -> ArrowField {
    let metadata = HashMap::from([(PARQUET_FIELD_ID_META_KEY.into(), id.to_string())]);
    ArrowField::new(name, data_type, false).with_metadata(metadata)
}

/// Makes the rows that delete `rows` of one data file.
fn batch_of(data_file: &str, rows: &[u64]) -> Result<RecordBatch> {
    let path = Arc::new(StringArray::from(vec![data_file]));
    let codes = UInt16Array::from_value(0, rows.len());
    let paths: ArrayRef = Arc::new(DictionaryArray::new(codes, path));
    let positions = rows.iter().map(|row| *row as i64);
    let positions: ArrayRef = Arc::new(Int64Array::from_iter_values(positions));
    Ok(RecordBatch::try_from_iter([("", paths), ("", positions)])?)
}
