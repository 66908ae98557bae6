//! Encodes the rows of one row group.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use parquet::basic::Type as Physical;
use parquet::schema::types::SchemaDescPtr;
use tideload_base::{Error, Result};

use super::flat::{
    encode_booleans, encode_fixed, encode_floats, encode_integers, encode_wide_decimals,
};
use super::integers::IntegerEncoder;
use super::levels::Branch;
use super::pages::PageWriter;
use super::stored::parquet_schema;
use super::strings::StringEncoder;
use super::{Chunk, EncodedGroup, ParquetFile, Slice, WriteSpec};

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
            Branch::of(slices, column).for_each_leaf(field, &mut |leaf, leaf_field| {
                let mut chunk = self.encode_leaf(leaf, leaf_field, chunks.len())?;
                if field.data_type().is_nested() {
                    chunk.forget_statistics();
                }
                chunks.push(chunk);
                Ok(())
            })?;
        }
        Ok(EncodedGroup {
            rows: slices.iter().map(|slice| slice.rows as u64).sum(),
            chunks,
        })
    }

    fn encode_leaf(&mut self, leaf: Branch, field: &Field, index: usize) -> Result<Chunk> {
        let described = self.leaves.column(index);
        let physical = described.physical_type();
        let runs = &leaf.runs;
        let pages = &mut self.pages;
        pages.start(index, physical, leaf.levels);
        let size = match physical {
            Physical::INT32 | Physical::FLOAT => 4,
            _ => 8,
        };
        match field.data_type() {
            _ if physical == Physical::BYTE_ARRAY => self.strings.write(runs, field, pages),
            DataType::Boolean => encode_booleans(runs, pages),
            DataType::Decimal128(..) if physical == Physical::FIXED_LEN_BYTE_ARRAY => {
                encode_wide_decimals(runs, described.type_length() as usize, pages)
            }
            DataType::FixedSizeBinary(_) => encode_fixed(runs, field.data_type(), pages),
            DataType::Int32
            | DataType::Time64(_)
            | DataType::Date32
            | DataType::Int64
            | DataType::Decimal128(..)
            | DataType::Timestamp(..) => {
                let allows_delta = self.spec.allows_delta;
                encode_integers(runs, size, allows_delta, &mut self.integers, pages)
            }
            DataType::Float32 | DataType::Float64 => {
                encode_floats(runs, size, &mut self.integers, pages)
            }
            other => Err(Error::internal(format_args!(
                "there is no encoder for {other}"
            ))),
        }
    }
}
