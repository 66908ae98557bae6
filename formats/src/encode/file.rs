//! Joins encoded row groups into a file, and sums their statistics into the file's metrics.

use std::cmp::Ordering;

use bytes::Bytes;
use parquet::basic::{ColumnOrder, Compression, EncodingMask, SortOrder, Type as Physical};
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, ParquetMetaData, ParquetMetaDataWriter, RowGroupMetaData,
};
use parquet::file::statistics::{Statistics, ValueStatistics};
use parquet::schema::types::{ColumnDescriptor, SchemaDescPtr};
use serde::{Deserialize, Serialize};
use tideload_base::Result;

use super::{Chunk, Codec, EncodedGroup};

const MAGIC: &[u8] = b"PAR1";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct FileMetrics {
    pub rows: u64,
    pub bytes: u64,
    pub row_group_offsets: Vec<i64>,
    /// One for each leaf column that has a field id.
    pub columns: Vec<ColumnMetrics>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ColumnMetrics {
    pub field_id: i32,
    pub bytes: u64,
    pub values: u64,
    /// Unknown inside nested columns.
    pub nulls: Option<u64>,
    pub nans: u64,
    /// Plain-encoded bounds of the values that are neither NULL nor NaN.
    pub lower: Option<Vec<u8>>,
    pub upper: Option<Vec<u8>>,
}

/// A file in the making. It does no I/O: each step returns the bytes to append.
pub struct ParquetFile {
    leaves: SchemaDescPtr,
    codec: Codec,
    length: u64,
    groups: Vec<RowGroupMetaData>,
    columns: Vec<ColumnMetrics>,
    /// Whether some row group of the column has values without an upper bound.
    is_unbounded: Vec<bool>,
}

impl Codec {
    pub(super) fn compression(self) -> Compression {
        match self {
            Self::Uncompressed => Compression::UNCOMPRESSED,
            Self::Snappy => Compression::SNAPPY,
            Self::Lz4 => Compression::LZ4,
            Self::Lz4Raw => Compression::LZ4_RAW,
            Self::Gzip(level) => {
                Compression::GZIP(parquet::basic::GzipLevel::try_new(level).unwrap_or_default())
            }
            Self::Zstd(level) => {
                Compression::ZSTD(parquet::basic::ZstdLevel::try_new(level).unwrap_or_default())
            }
        }
    }
}

impl ParquetFile {
    pub(super) fn new(leaves: SchemaDescPtr, codec: Codec) -> Self {
        let columns = leaves.columns().iter().map(|leaf| {
            let info = leaf.self_type().get_basic_info();
            let field_id = if info.has_id() { info.id() } else { -1 };
            ColumnMetrics {
                field_id,
                bytes: 0,
                values: 0,
                nulls: Some(0),
                nans: 0,
                lower: None,
                upper: None,
            }
        });
        Self {
            columns: columns.collect(),
            is_unbounded: vec![false; leaves.num_columns()],
            leaves,
            codec,
            length: 0,
            groups: Vec::new(),
        }
    }

    /// Of its row groups.
    pub fn length(&self) -> u64 {
        self.length.saturating_sub(MAGIC.len() as u64)
    }

    pub fn append(&mut self, group: EncodedGroup) -> Result<Vec<Bytes>> {
        let mut pieces = Vec::with_capacity(group.chunks.len() + 1);
        if self.length == 0 {
            pieces.push(Bytes::from_static(MAGIC));
            self.length = MAGIC.len() as u64;
        }
        let mut metadata = RowGroupMetaData::builder(self.leaves.clone())
            .set_num_rows(group.rows as i64)
            .set_file_offset(self.length as i64)
            .set_total_byte_size(
                group
                    .chunks
                    .iter()
                    .map(|chunk| chunk.uncompressed_bytes as i64)
                    .sum(),
            );
        for (index, chunk) in group.chunks.into_iter().enumerate() {
            let leaf = self.leaves.column(index);
            let mut column = ColumnChunkMetaData::builder(leaf.clone())
                .set_compression(self.codec.compression())
                .set_encodings_mask(EncodingMask::try_new(chunk.encodings)?)
                .set_num_values(chunk.values as i64)
                .set_total_compressed_size(chunk.pages.len() as i64)
                .set_total_uncompressed_size(chunk.uncompressed_bytes as i64)
                .set_dictionary_page_offset(
                    (chunk.dictionary_bytes > 0).then_some(self.length as i64),
                )
                .set_data_page_offset((self.length + chunk.dictionary_bytes) as i64);
            if chunk.nulls.is_some() {
                column = column.set_statistics(statistics(leaf.physical_type(), &chunk));
            }
            metadata = metadata.add_column_metadata(column.build()?);
            self.length += chunk.pages.len() as u64;
            pieces.push(chunk.pages.clone());
            self.add_to_metrics(index, &leaf, chunk);
        }
        self.groups.push(metadata.build()?);
        Ok(pieces)
    }

    fn add_to_metrics(&mut self, index: usize, leaf: &ColumnDescriptor, chunk: Chunk) {
        let column = &mut self.columns[index];
        column.bytes += chunk.pages.len() as u64;
        column.values += chunk.values;
        column.nans += chunk.nans;
        column.nulls = column
            .nulls
            .zip(chunk.nulls)
            .map(|(before, more)| before + more);
        self.is_unbounded[index] |= chunk.lower.is_some() && chunk.upper.is_none();
        let order = |one: &Vec<u8>, other: &Vec<u8>| compare(leaf, one, other);
        column.lower = column
            .lower
            .take()
            .into_iter()
            .chain(chunk.lower)
            .min_by(order);
        column.upper = column
            .upper
            .take()
            .into_iter()
            .chain(chunk.upper)
            .max_by(order)
            .filter(|_| !self.is_unbounded[index]);
    }

    /// Returns the footer.
    pub fn finish(mut self) -> Result<(Bytes, FileMetrics)> {
        let rows: i64 = self.groups.iter().map(RowGroupMetaData::num_rows).sum();
        let row_group_offsets = self
            .groups
            .iter()
            .filter_map(RowGroupMetaData::file_offset)
            .collect();
        let orders = self
            .leaves
            .columns()
            .iter()
            .map(|leaf| ColumnOrder::TYPE_DEFINED_ORDER(leaf.sort_order()))
            .collect();
        let created_by = concat!(
            "tideload version ",
            env!("CARGO_PKG_VERSION"),
            " (build release)"
        )
        .to_owned();
        let file = FileMetaData::new(1, rows, Some(created_by), None, self.leaves, Some(orders));
        let mut footer = if self.length == 0 {
            MAGIC.to_vec()
        } else {
            Vec::new()
        };
        ParquetMetaDataWriter::new(&mut footer, &ParquetMetaData::new(file, self.groups))
            .finish()?;
        self.columns.retain(|column| column.field_id >= 0);
        let metrics = FileMetrics {
            rows: rows as u64,
            bytes: self.length + footer.len() as u64,
            row_group_offsets,
            columns: self.columns,
        };
        Ok((footer.into(), metrics))
    }
}

fn array<const N: usize>(plain: &[u8]) -> [u8; N] {
    plain.try_into().expect("a bound has its type's size")
}

fn compare(leaf: &ColumnDescriptor, one: &[u8], other: &[u8]) -> Ordering {
    match leaf.physical_type() {
        Physical::INT32 => i32::from_le_bytes(array(one)).cmp(&i32::from_le_bytes(array(other))),
        Physical::INT64 => i64::from_le_bytes(array(one)).cmp(&i64::from_le_bytes(array(other))),
        Physical::FLOAT => {
            f32::from_le_bytes(array(one)).total_cmp(&f32::from_le_bytes(array(other)))
        }
        Physical::DOUBLE => {
            f64::from_le_bytes(array(one)).total_cmp(&f64::from_le_bytes(array(other)))
        }
        // Decimals, big-endian with a sign.
        Physical::FIXED_LEN_BYTE_ARRAY if leaf.sort_order() == SortOrder::SIGNED => {
            (one[0] as i8, &one[1..]).cmp(&(other[0] as i8, &other[1..]))
        }
        _ => one.cmp(other),
    }
}

fn statistics(physical: Physical, chunk: &Chunk) -> Statistics {
    fn of<T>(chunk: &Chunk, read: impl Fn(&[u8], bool) -> T) -> ValueStatistics<T> {
        // Some engines sort NaN above every number, and would skip it by a bound that leaves it out.
        let bounds = chunk
            .lower
            .as_ref()
            .zip(chunk.upper.as_ref())
            .filter(|_| chunk.nans == 0);
        let (lower, upper) = bounds
            .map(|(lower, upper)| (read(lower, true), read(upper, false)))
            .unzip();
        let is_exact = chunk.are_bounds_exact && bounds.is_some();
        ValueStatistics::new(lower, upper, None, chunk.nulls, false)
            .with_min_is_exact(is_exact)
            .with_max_is_exact(is_exact)
    }
    // The format wants a zero bound to cover both zeros.
    let cover_zeros = |value: f64, is_lower: bool| {
        if value != 0.0 {
            value
        } else if is_lower {
            -0.0
        } else {
            0.0
        }
    };
    match physical {
        Physical::BOOLEAN => Statistics::Boolean(of(chunk, |plain, _| plain[0] != 0)),
        Physical::INT32 => {
            Statistics::Int32(of(chunk, |plain, _| i32::from_le_bytes(array(plain))))
        }
        Physical::INT64 => {
            Statistics::Int64(of(chunk, |plain, _| i64::from_le_bytes(array(plain))))
        }
        Physical::FLOAT => Statistics::Float(of(chunk, |plain, is_lower| {
            cover_zeros(f32::from_le_bytes(array(plain)).into(), is_lower) as f32
        })),
        Physical::DOUBLE => Statistics::Double(of(chunk, |plain, is_lower| {
            cover_zeros(f64::from_le_bytes(array(plain)), is_lower)
        })),
        Physical::FIXED_LEN_BYTE_ARRAY => {
            Statistics::FixedLenByteArray(of(chunk, |plain, _| plain.to_vec().into()))
        }
        _ => Statistics::ByteArray(of(chunk, |plain, _| plain.to_vec().into())),
    }
}
