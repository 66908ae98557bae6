//! Encodes the rows of one row group.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::Type as Physical;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::schema::types::SchemaDescPtr;
use tideload_base::{Error, Result};

use super::flat::{
    encode_booleans, encode_fixed, encode_floats, encode_integers, encode_wide_decimals,
};
use super::integers::IntegerEncoder;
use super::pages::{LZ4_FRAME_BYTES, PageWriter};
use super::stored::{parquet_schema, to_stored};
use super::strings::StringEncoder;
use super::{Chunk, Codec, EncodedGroup, ParquetFile, Slice, WriteSpec};

/// Encodes the Parquet row groups of one table. Keep one for each worker, because it reuses its
/// buffers.
pub struct GroupEncoder {
    spec: WriteSpec,
    leaves: SchemaDescPtr,
    pages: PageWriter,
    integers: IntegerEncoder,
    strings: StringEncoder,
}

impl GroupEncoder {
    /// Makes an encoder for the table that `spec` describes.
    pub fn new(spec: &WriteSpec) -> Result<Self> {
        Ok(Self {
            spec: spec.clone(),
            leaves: Arc::new(parquet_schema(&spec.schema, &spec.uuid_fields)?),
            pages: PageWriter::new(spec.codec)?,
            integers: IntegerEncoder::default(),
            strings: StringEncoder::default(),
        })
    }

    /// Starts an empty file, to which this table's row groups can be appended.
    pub fn new_file(&self) -> ParquetFile {
        ParquetFile::new(self.leaves.clone(), self.spec.codec)
    }

    /// Encodes the slices as one row group. Their batches have the table's columns first, in the
    /// types that conversion gives.
    pub fn encode(&mut self, slices: &[Slice]) -> Result<EncodedGroup> {
        let mut chunks = Vec::with_capacity(self.leaves.num_columns());
        let schema = self.spec.schema.clone();
        for (column, field) in schema.fields().iter().enumerate() {
            if field.data_type().is_nested() {
                chunks.extend(self.encode_nested(slices, column, field)?);
            } else {
                chunks.push(self.encode_flat(slices, column, field, chunks.len())?);
            }
        }
        Ok(EncodedGroup {
            rows: slices.iter().map(|slice| slice.rows as u64).sum(),
            chunks,
        })
    }

    fn encode_flat(
        &mut self,
        slices: &[Slice],
        column: usize,
        field: &Field,
        leaf_index: usize,
    ) -> Result<Chunk> {
        let leaf = self.leaves.column(leaf_index);
        let physical = leaf.physical_type();
        let pages = &mut self.pages;
        if physical == Physical::BYTE_ARRAY {
            return self.strings.write(slices, column, field, pages);
        }
        pages.start(field.is_nullable());
        let size = match physical {
            Physical::INT32 | Physical::FLOAT => 4,
            _ => 8,
        };
        match field.data_type() {
            DataType::Boolean => encode_booleans(slices, column, pages),
            DataType::Decimal128(..) if physical == Physical::FIXED_LEN_BYTE_ARRAY => {
                encode_wide_decimals(slices, column, leaf.type_length() as usize, pages)
            }
            DataType::FixedSizeBinary(_) => encode_fixed(slices, column, field.data_type(), pages),
            DataType::Int32
            | DataType::Time64(_)
            | DataType::Date32
            | DataType::Int64
            | DataType::Decimal128(..)
            | DataType::Timestamp(..) => {
                let allows_delta = self.spec.allows_delta;
                encode_integers(
                    slices,
                    column,
                    size,
                    allows_delta,
                    &mut self.integers,
                    pages,
                )
            }
            DataType::Float32 | DataType::Float64 => {
                encode_floats(slices, column, size, &mut self.integers, pages)
            }
            other => Err(Error::internal(format_args!(
                "there is no encoder for {other}"
            ))),
        }
    }

    /// Has the parquet crate write the column as a file of its own, and lifts the chunks out of
    /// that.
    fn encode_nested(
        &self,
        slices: &[Slice],
        column: usize,
        field: &FieldRef,
    ) -> Result<Vec<Chunk>> {
        let schema = Arc::new(Schema::new([field.clone()]));
        let options = ArrowWriterOptions::new()
            .with_properties(nested_properties(self.spec.codec))
            .with_parquet_schema(parquet_schema(&schema, &self.spec.uuid_fields)?);
        let mut writer = ArrowWriter::try_new_with_options(Vec::new(), schema.clone(), options)?;
        for slice in slices {
            let array = to_stored(&slice.column(column), field.data_type())?;
            writer.write(&RecordBatch::try_new(schema.clone(), vec![array])?)?;
        }
        let metadata = writer.finish()?;
        let file = Bytes::from(std::mem::take(writer.inner_mut()));
        let chunks = metadata.row_group(0).columns();
        Ok(chunks
            .iter()
            .map(|chunk| lift_chunk(&file, chunk))
            .collect())
    }
}

/// Returns the settings with which the parquet crate writes a nested column as one row group.
fn nested_properties(codec: Codec) -> WriterProperties {
    let mut properties = WriterProperties::builder()
        .set_compression(codec.compression())
        .set_statistics_enabled(EnabledStatistics::None)
        .set_max_row_group_row_count(None);
    // The crate compresses each page as one frame, so a page must fit in a frame.
    if codec == Codec::Lz4 {
        properties = properties
            .set_data_page_size_limit(LZ4_FRAME_BYTES / 2)
            .set_dictionary_page_size_limit(LZ4_FRAME_BYTES / 2)
            .set_write_batch_size(16);
    }
    properties.build()
}

/// Cuts one column chunk out of a file.
fn lift_chunk(file: &Bytes, chunk: &ColumnChunkMetaData) -> Chunk {
    let (start, length) = chunk.byte_range();
    Chunk {
        pages: file.slice(start as usize..(start + length) as usize),
        dictionary_bytes: chunk.data_page_offset() as u64 - start,
        uncompressed_bytes: chunk.uncompressed_size() as u64,
        encodings: chunk.encodings_mask().as_i32(),
        values: chunk.num_values() as u64,
        ..Chunk::default()
    }
}
