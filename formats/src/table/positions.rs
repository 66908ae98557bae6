//! Rows that are deleted by their position in a data file.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, DictionaryArray, Int64Array, RecordBatch, StringArray, UInt16Array,
};
use arrow::datatypes::{DataType, Int64Type, Schema};
use bytes::Bytes;
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use roaring::RoaringTreemap;
use tideload_base::{ColumnType, Result, SourceFile};

use super::{DeleteKind, InTable, vector};
use crate::convert::{Zone, widen};
use crate::encode::{Codec, FileFormat, FileMetrics, GroupEncoder, Slice, WriteSpec};
use crate::{Decoder, Field, Format, ReadSpec, Span, Wanted};

/// The field ids of the columns `file_path` and `pos`.
pub const PATH_FIELD_ID: i32 = 2_147_483_546;
const POSITION_FIELD_ID: i32 = 2_147_483_545;

/// The rows of a data file that its position deletes and its deletion vector remove.
pub fn deleted(data: InTable) -> Result<RoaringTreemap> {
    let mut rows = RoaringTreemap::new();
    for deletes in &data.entry.deletes {
        let open = || (data.open)(&deletes.file);
        let read = match &deletes.kind {
            DeleteKind::Positions(format) => {
                open().and_then(|file| read(file, format, data.location))
            }
            DeleteKind::Vector(range) => open().and_then(|file| vector::read(&*file, range)),
            DeleteKind::Equality { .. } => continue,
        };
        rows |=
            read.map_err(|error| error.at(format_args!("its deletes in {}", deletes.file.name())))?;
    }
    Ok(rows)
}

/// Calls `take` with the data file and the position of each row that a file of position deletes names.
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
    let mut decoder = Decoder::new(Arc::new(spec));
    let mut reader = decoder.open(file.clone(), Span::whole(file.size()))?;
    while let Some(decoded) = decoder.next(&mut reader)? {
        let paths = widen(&decoded.columns[0].array)?;
        let positions = decoded.columns[1].array.as_primitive::<Int64Type>();
        for (path, position) in paths.as_string::<i32>().iter().zip(positions.values()) {
            take(path.unwrap_or_default(), *position as u64);
        }
    }
    Ok(())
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

/// A whole file of position deletes. The data files must be in order, and the rows of each must ascend.
pub fn write(deleted: &[(&str, &[u64])]) -> Result<(Vec<Bytes>, FileMetrics)> {
    let field = |name, kind, id: i32| {
        arrow::datatypes::Field::new(name, kind, false).with_metadata(HashMap::from([(
            PARQUET_FIELD_ID_META_KEY.into(),
            id.to_string(),
        )]))
    };
    let fields = vec![
        field("file_path", DataType::Utf8, PATH_FIELD_ID),
        field("pos", DataType::Int64, POSITION_FIELD_ID),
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
        for rows in rows.chunks(1 << 20) {
            let path = Arc::new(StringArray::from(vec![*data_file]));
            let paths = DictionaryArray::new(UInt16Array::from_value(0, rows.len()), path);
            let positions = Int64Array::from_iter_values(rows.iter().map(|row| *row as i64));
            let batch = RecordBatch::try_from_iter([
                ("", Arc::new(paths) as ArrayRef),
                ("", Arc::new(positions)),
            ])?;
            pieces.extend(file.append(encoder.encode(&[Slice {
                batch: &batch,
                offset: 0,
                rows: rows.len(),
            }])?)?);
        }
    }
    let (footer, metrics) = file.finish()?;
    pieces.push(footer);
    Ok((pieces, metrics))
}
