//! Writes Parquet, and for Hive tables text and ORC. In Parquet, flat columns go through our own page encoders, which choose an encoding from each row group's
//! values; nested columns and footers are left to the parquet crate.

mod bits;
mod bounds;
mod file;
mod group;
mod integers;
mod orc;
mod pages;
mod stored;
mod strings;
mod table;
mod text;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub use bounds::{lower_bound, upper_bound};
pub use file::{ColumnMetrics, FileMetrics, ParquetFile};
pub use group::GroupEncoder;
pub use table::{OpenFile, TableEncoder};
pub use text::DelimitedText;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WriteSpec {
    /// The table's columns, with their field ids.
    pub schema: SchemaRef,
    pub codec: Codec,
    /// Whether integers may be delta-encoded, which some older vectorised readers refuse.
    pub allows_delta: bool,
    pub format: FileFormat,
    /// The ids of the fields, at any depth, whose 16 bytes are a UUID.
    pub uuid_fields: Vec<i32>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum FileFormat {
    Parquet,
    /// With what each file starts with.
    Text(DelimitedText, String),
    /// The schema has the file's own types, which may be narrower than a batch's.
    Orc,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Codec {
    Uncompressed,
    Snappy,
    Gzip(u32),
    /// In Hadoop's frames: Parquet's LZ4, which is what Java's Iceberg writes for `lz4`.
    Lz4,
    /// Bare blocks: Parquet's LZ4_RAW, which Trino and older Spark refuse.
    Lz4Raw,
    Zstd(i32),
}

/// Consecutive rows of a batch.
#[derive(Clone, Copy)]
pub struct Slice<'a> {
    pub batch: &'a RecordBatch,
    pub offset: usize,
    pub rows: usize,
}

/// A finished row group. It holds no offsets, so it can join any file of its table.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EncodedGroup {
    pub rows: u64,
    /// One for each leaf column.
    chunks: Vec<Chunk>,
}

impl EncodedGroup {
    pub fn bytes(&self) -> u64 {
        self.chunks
            .iter()
            .map(|chunk| chunk.pages.len() as u64)
            .sum()
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Chunk {
    pages: Bytes,
    /// How many of the first bytes are the dictionary page.
    dictionary_bytes: u64,
    uncompressed_bytes: u64,
    /// A bit for each encoding, by its number in the format.
    encodings: i32,
    values: u64,
    nulls: Option<u64>,
    nans: u64,
    /// Plain-encoded values that no value is below or above. Text is shortened.
    lower: Option<Vec<u8>>,
    upper: Option<Vec<u8>>,
    are_bounds_exact: bool,
}
