//! Iceberg's files of position deletes.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, DictionaryArray, Int64Array, RecordBatch, StringArray, UInt16Array};
use arrow::datatypes::{DataType, Int64Type, Schema};
use bytes::Bytes;
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;

use crate::convert::{Zone, widen};
use crate::encode::{Codec, FileFormat, FileMetrics, GroupEncoder, Slice, WriteSpec};
use crate::{ColumnType, Decoder, Field, Format, ReadSpec, Result, SourceFile, Span, Wanted};

/// The field id of `file_path`. That of `pos` is one less.
pub const PATH_FIELD_ID: i32 = 2_147_483_546;

/// The rows of a data file that these files delete, in order.
pub fn read(files: impl IntoIterator<Item = Result<Arc<dyn SourceFile>>>, data_file: &str) -> Result<Vec<u64>> {
    let mut spec = ReadSpec::new(Format::Parquet, Zone::UTC);
    spec.fields = ["file_path", "pos"].map(Field::named).into();
    spec.wanted = (0..)
        .zip([ColumnType::String, ColumnType::BigInt])
        .map(|(field, kind)| Wanted { field, kind: Some(kind) })
        .collect();
    let (mut decoder, mut rows) = (Decoder::new(Arc::new(spec)), Vec::new());
    for file in files {
        let file = file?;
        let mut reader = decoder.open(file.clone(), Span { range: 0..file.size(), starts_on_record: true })?;
        while let Some(decoded) = decoder.next(&mut reader)? {
            let (paths, positions) =
                (widen(&decoded.columns[0].array)?, decoded.columns[1].array.as_primitive::<Int64Type>());
            let pairs = paths.as_string::<i32>().iter().zip(positions.values());
            rows.extend(pairs.filter(|(path, _)| *path == Some(data_file)).map(|(_, position)| *position as u64));
        }
    }
    rows.sort_unstable();
    Ok(rows)
}

/// A whole file that deletes `rows`, which ascend, from one data file.
pub fn write(data_file: &str, rows: &[u64]) -> Result<(Vec<Bytes>, FileMetrics)> {
    let field = |name, kind, id: i32| {
        arrow::datatypes::Field::new(name, kind, false)
            .with_metadata(HashMap::from([(PARQUET_FIELD_ID_META_KEY.into(), id.to_string())]))
    };
    let schema = Schema::new(
        [field("file_path", DataType::Utf8, PATH_FIELD_ID), field("pos", DataType::Int64, PATH_FIELD_ID - 1)].to_vec(),
    );
    let mut encoder = GroupEncoder::new(&WriteSpec {
        schema: schema.into(),
        codec: Codec::Zstd(1),
        allows_delta: false,
        format: FileFormat::Parquet,
    })?;
    let (mut file, mut pieces) = (encoder.new_file(), Vec::new());
    for rows in rows.chunks(1 << 20) {
        let paths =
            DictionaryArray::new(UInt16Array::from_value(0, rows.len()), Arc::new(StringArray::from(vec![data_file])));
        let positions = Int64Array::from_iter_values(rows.iter().map(|row| *row as i64));
        let batch = RecordBatch::try_from_iter([("", Arc::new(paths) as ArrayRef), ("", Arc::new(positions))])?;
        pieces.extend(file.append(encoder.encode(&[Slice { batch: &batch, offset: 0, rows: rows.len() }])?)?);
    }
    let (footer, metrics) = file.finish()?;
    pieces.push(footer);
    Ok((pieces, metrics))
}
