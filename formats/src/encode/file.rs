//! Joins encoded row groups into a file, and sums their statistics into the file's metrics.

use bytes::Bytes;
use parquet::basic::{ColumnOrder, Compression, EncodingMask, GzipLevel, ZstdLevel};
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, ParquetMetaData, ParquetMetaDataWriter, RowGroupMetaData,
};
use parquet::schema::types::{ColumnDescriptor, SchemaDescPtr};
use serde::{Deserialize, Serialize};
use tideload_base::{Result, Slot};

use super::statistics::{compare, statistics};
use super::{Chunk, Codec, EncodedGroup, GroupOutline};

const MAGIC: &[u8] = b"PAR1";
const CREATED_BY: &str = concat!(
    "tideload version ",
    env!("CARGO_PKG_VERSION"),
    " (build release)"
);
/// Stands for the field id of a column that has none.
const NO_FIELD_ID: i32 = -1;

/// The size and the statistics of a finished data file.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct FileMetrics {
    /// The number of rows.
    pub rows: u64,
    /// The length of the file.
    pub bytes: u64,
    /// Where each row group of a Parquet file starts.
    pub row_group_offsets: Vec<i64>,
    /// The metrics of each leaf column that has a field id.
    pub columns: Vec<ColumnMetrics>,
}

/// The size and the statistics of one leaf column of a file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ColumnMetrics {
    /// The id of the column's field in the table's schema.
    pub field_id: i32,
    /// How many bytes the column takes in the file.
    pub bytes: u64,
    /// The number of values, including NULLs.
    pub values: u64,
    /// The number of NULLs, which is unknown inside nested columns.
    pub nulls: Option<u64>,
    /// The number of values that are NaN.
    pub nans: u64,
    /// A plain-encoded lower bound of the values that are neither NULL nor NaN.
    pub lower: Option<Vec<u8>>,
    /// A plain-encoded upper bound of the values that are neither NULL nor NaN.
    pub upper: Option<Vec<u8>>,
}

impl ColumnMetrics {
    fn empty(leaf: &ColumnDescriptor) -> Self {
        let info = leaf.self_type().get_basic_info();
        let field_id = if info.has_id() {
            info.id()
        } else {
            NO_FIELD_ID
        };
        Self {
            field_id,
            bytes: 0,
            values: 0,
            nulls: Some(0),
            nans: 0,
            lower: None,
            upper: None,
        }
    }
}

/// A Parquet file in the making. It does no I/O: each step returns the bytes to append.
pub struct ParquetFile {
    leaves: SchemaDescPtr,
    codec: Codec,
    length: u64,
    groups: Vec<RowGroupMetaData>,
    columns: Vec<ColumnMetrics>,
    /// For each column, whether some row group has values without an upper bound.
    is_unbounded: Vec<bool>,
}

impl Codec {
    pub(super) fn compression(self) -> Compression {
        match self {
            Self::Uncompressed => Compression::UNCOMPRESSED,
            Self::Snappy => Compression::SNAPPY,
            Self::Lz4 => Compression::LZ4,
            Self::Lz4Raw => Compression::LZ4_RAW,
            Self::Gzip(level) => Compression::GZIP(GzipLevel::try_new(level).unwrap_or_default()),
            Self::Zstd(level) => Compression::ZSTD(ZstdLevel::try_new(level).unwrap_or_default()),
        }
    }
}

impl ParquetFile {
    pub(super) fn new(leaves: SchemaDescPtr, codec: Codec) -> Self {
        let columns = leaves
            .columns()
            .iter()
            .map(|leaf| ColumnMetrics::empty(leaf));
        Self {
            columns: columns.collect(),
            is_unbounded: vec![false; leaves.num_columns()],
            leaves,
            codec,
            length: 0,
            groups: Vec::new(),
        }
    }

    /// Returns how many bytes the row groups take so far.
    pub fn length(&self) -> u64 {
        self.length.saturating_sub(MAGIC.len() as u64)
    }

    /// Returns the bytes that a file starts with, unless it has them already.
    pub fn begin(&mut self) -> Vec<Bytes> {
        if self.length > 0 {
            return Vec::new();
        }
        self.length = MAGIC.len() as u64;
        vec![Bytes::from_static(MAGIC)]
    }

    /// Adds a row group, and returns the bytes to append to the file.
    pub fn append(&mut self, group: EncodedGroup) -> Result<Vec<Bytes>> {
        let mut pieces = self.begin();
        let (outline, pages) = group.into_outline();
        self.describe_group(outline)?;
        pieces.extend(pages);
        Ok(pieces)
    }

    /// Adds row groups whose pages another worker writes into a slot, one after another.
    pub fn append_elsewhere(&mut self, outlines: Vec<GroupOutline>, slot: &Slot) -> Result<()> {
        self.length = slot.offset;
        for outline in outlines {
            self.describe_group(outline)?;
        }
        self.length = slot.end;
        Ok(())
    }

    /// Makes the footer's entry for a row group that starts at the current end of the file.
    fn describe_group(&mut self, outline: GroupOutline) -> Result<()> {
        let GroupOutline { group, lengths } = outline;
        let uncompressed_bytes: u64 = group
            .chunks
            .iter()
            .map(|chunk| chunk.uncompressed_bytes)
            .sum();
        let mut metadata = RowGroupMetaData::builder(self.leaves.clone())
            .set_num_rows(group.rows as i64)
            .set_file_offset(self.length as i64)
            .set_total_byte_size(uncompressed_bytes as i64);
        for (index, chunk) in group.chunks.into_iter().enumerate() {
            let bytes = lengths[index];
            metadata = metadata.add_column_metadata(self.describe_chunk(index, &chunk, bytes)?);
            self.length += bytes;
            self.columns[index].bytes += bytes;
            self.add_to_metrics(index, chunk);
        }
        self.groups.push(metadata.build()?);
        Ok(())
    }

    /// Returns the footer's entry for a chunk that starts at the current end of the file.
    fn describe_chunk(
        &self,
        index: usize,
        chunk: &Chunk,
        bytes: u64,
    ) -> Result<ColumnChunkMetaData> {
        let leaf = self.leaves.column(index);
        let physical = leaf.physical_type();
        let mut column = ColumnChunkMetaData::builder(leaf)
            .set_compression(self.codec.compression())
            .set_encodings_mask(EncodingMask::try_new(chunk.encodings)?)
            .set_num_values(chunk.values as i64)
            .set_total_compressed_size(bytes as i64)
            .set_total_uncompressed_size(chunk.uncompressed_bytes as i64)
            .set_data_page_offset((self.length + chunk.dictionary_bytes) as i64);
        if chunk.dictionary_bytes > 0 {
            column = column.set_dictionary_page_offset(Some(self.length as i64));
        }
        if chunk.nulls.is_some() {
            column = column.set_statistics(statistics(physical, chunk));
        }
        Ok(column.build()?)
    }

    fn add_to_metrics(&mut self, index: usize, chunk: Chunk) {
        let leaf = self.leaves.column(index);
        let column = &mut self.columns[index];
        column.values += chunk.values;
        column.nans += chunk.nans;
        column.nulls = match (column.nulls, chunk.nulls) {
            (Some(before), Some(more)) => Some(before + more),
            _ => None,
        };
        if chunk.lower.is_some() && chunk.upper.is_none() {
            self.is_unbounded[index] = true;
        }
        if let Some(lower) = chunk.lower {
            match &column.lower {
                Some(known) if compare(&leaf, known, &lower).is_le() => {}
                _ => column.lower = Some(lower),
            }
        }
        if self.is_unbounded[index] {
            column.upper = None;
        } else if let Some(upper) = chunk.upper {
            match &column.upper {
                Some(known) if compare(&leaf, known, &upper).is_gt() => {}
                _ => column.upper = Some(upper),
            }
        }
    }

    /// Ends the file. Returns its last bytes, which hold the footer, and its metrics.
    pub fn finish(mut self) -> Result<(Bytes, FileMetrics)> {
        let mut rows = 0;
        let mut row_group_offsets = Vec::with_capacity(self.groups.len());
        for group in &self.groups {
            rows += group.num_rows();
            if let Some(offset) = group.file_offset() {
                row_group_offsets.push(offset);
            }
        }
        let mut orders = Vec::with_capacity(self.leaves.num_columns());
        for leaf in self.leaves.columns() {
            orders.push(ColumnOrder::TYPE_DEFINED_ORDER(leaf.sort_order()));
        }
        let created_by = Some(CREATED_BY.to_owned());
        let file = FileMetaData::new(1, rows, created_by, None, self.leaves, Some(orders));
        let mut footer = Vec::new();
        if self.length == 0 {
            footer.extend_from_slice(MAGIC);
        }
        let metadata = ParquetMetaData::new(file, self.groups);
        ParquetMetaDataWriter::new(&mut footer, &metadata).finish()?;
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
