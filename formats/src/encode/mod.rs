//! Writes Parquet files, and the text and ORC files of Hive tables.
//!
//! In Parquet, columns go through our own page encoders, which choose an encoding from each row
//! group's values. Footers are left to the parquet crate.

mod bits;
mod bounds;
mod compress;
mod file;
mod flat;
mod group;
mod integers;
mod levels;
mod orc;
mod pages;
mod quick_zstd;
mod statistics;
mod stored;
mod strided;
mod string_source;
mod strings;
mod table;
mod text;
mod text_nested;
mod zstd_frame;

use std::ops::Range;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub use bounds::{lower_bound, upper_bound};
pub use file::{ColumnMetrics, FileMetrics, ParquetFile};
pub use group::GroupEncoder;
pub use orc::{OrcCodec, unwritable_in_orc};
pub use table::{OpenFile, TableEncoder};
pub use text::DelimitedText;

/// Describes how the files of one table are written.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WriteSpec {
    /// The table's columns, with their field ids.
    pub schema: SchemaRef,
    /// How Parquet pages are compressed.
    pub codec: Codec,
    /// Whether integers may be delta-encoded, which some older vectorised readers refuse.
    pub allows_delta: bool,
    /// The format of the files.
    pub format: FileFormat,
    /// The ids of the fields, at any depth, whose 16 bytes are a UUID.
    pub uuid_fields: Vec<i32>,
}

/// The format of a table's data files.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum FileFormat {
    /// Apache Parquet.
    Parquet,
    /// Delimited text, with the header that each file starts with.
    Text(DelimitedText, String),
    /// Apache ORC. The schema has the file's own types, which may be narrower than a batch's.
    Orc(OrcCodec),
}

/// The compression of Parquet pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Codec {
    /// Pages are not compressed.
    Uncompressed,
    /// Pages are compressed with Snappy.
    Snappy,
    /// Pages are compressed with gzip, at this level.
    Gzip(u32),
    /// Pages are LZ4 blocks in Hadoop's frames. This is Parquet's LZ4, which is what Java's Iceberg
    /// writes for `lz4`.
    Lz4,
    /// Pages are bare LZ4 blocks. This is Parquet's LZ4_RAW, which Trino and older Spark refuse.
    Lz4Raw,
    /// Pages are compressed with Zstandard, at this level.
    Zstd(i32),
}

/// Consecutive rows of a batch.
#[derive(Clone, Copy)]
pub struct Slice<'a> {
    /// The batch that holds the rows.
    pub batch: &'a RecordBatch,
    /// The position of the first row in the batch.
    pub offset: usize,
    /// The number of rows.
    pub rows: usize,
}

impl Slice<'_> {
    /// Returns the positions of these rows in the batch.
    fn row_range(&self) -> Range<usize> {
        self.offset..self.offset + self.rows
    }

    /// Returns these rows of one column.
    fn column(&self, index: usize) -> ArrayRef {
        self.batch.column(index).slice(self.offset, self.rows)
    }
}

/// A finished row group. It holds no offsets, so it can join any file of its table.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EncodedGroup {
    /// The number of rows.
    pub rows: u64,
    /// There is one chunk for each leaf column.
    chunks: Vec<Chunk>,
}

impl EncodedGroup {
    /// Returns how many bytes the row group takes in a file.
    pub fn bytes(&self) -> u64 {
        let lengths = self.chunks.iter().map(|chunk| chunk.pages.len() as u64);
        lengths.sum()
    }

    /// Separates what a footer says of the row group from the bytes that go into the file.
    pub fn into_outline(mut self) -> (GroupOutline, Vec<Bytes>) {
        let mut pages = Vec::with_capacity(self.chunks.len());
        for chunk in &mut self.chunks {
            pages.push(std::mem::take(&mut chunk.pages));
        }
        let outline = GroupOutline {
            lengths: pages.iter().map(|pages| pages.len() as u64).collect(),
            group: self,
        };
        (outline, pages)
    }
}

/// A row group without its pages.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GroupOutline {
    group: EncodedGroup,
    /// How many bytes the pages of each chunk take.
    lengths: Vec<u64>,
}

impl GroupOutline {
    /// Returns how many bytes the row group takes in a file.
    pub fn bytes(&self) -> u64 {
        self.lengths.iter().sum()
    }
}

/// The pages and the statistics of one leaf column in one row group.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Chunk {
    pages: Bytes,
    /// How many of the first bytes are the dictionary page.
    dictionary_bytes: u64,
    uncompressed_bytes: u64,
    /// A bit for each encoding, by its number in the format.
    encodings: i32,
    /// The number of values, including NULLs.
    values: u64,
    nulls: Option<u64>,
    nans: u64,
    /// A plain-encoded value that no value is below. Text is shortened.
    lower: Option<Vec<u8>>,
    /// A plain-encoded value that no value is above. Text is shortened.
    upper: Option<Vec<u8>>,
    are_bounds_exact: bool,
}

impl Chunk {
    /// Engines disagree on what the statistics of a leaf in a nested column mean, so it has none.
    fn forget_statistics(&mut self) {
        self.nulls = None;
        self.nans = 0;
        self.lower = None;
        self.upper = None;
    }
}
