//! Encodes the rows of one row group.

use std::sync::Arc;

use arrow::array::{Array, ArrowPrimitiveType, AsArray, RecordBatch};
use arrow::datatypes::*;
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::{Encoding, Type as Physical};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::schema::types::SchemaDescPtr;
use tideload_base::{Error, Result};

use super::integers::IntegerEncoder;
use super::pages::{LZ4_FRAME_BYTES, PageWriter};
use super::stored::{parquet_schema, to_stored};
use super::strings::StringEncoder;
use super::{Chunk, Codec, EncodedGroup, ParquetFile, Slice, WriteSpec};
use crate::narrow::Integers;

/// One serves a worker: all its buffers are reused.
pub struct GroupEncoder {
    spec: WriteSpec,
    leaves: SchemaDescPtr,
    pages: PageWriter,
    integers: IntegerEncoder,
    strings: StringEncoder,
}

impl GroupEncoder {
    pub fn new(spec: &WriteSpec) -> Result<Self> {
        Ok(Self {
            spec: spec.clone(),
            leaves: Arc::new(parquet_schema(&spec.schema, &spec.uuid_fields)?),
            pages: PageWriter::new(spec.codec)?,
            integers: IntegerEncoder::default(),
            strings: StringEncoder::default(),
        })
    }

    pub fn new_file(&self) -> ParquetFile {
        ParquetFile::new(self.leaves.clone(), self.spec.codec)
    }

    /// The slices have the table's columns first, in the types that conversion gives.
    pub fn encode(&mut self, slices: &[Slice]) -> Result<EncodedGroup> {
        let mut chunks = Vec::with_capacity(self.leaves.num_columns());
        for (column, field) in self.spec.schema.clone().fields().iter().enumerate() {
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
        leaf: usize,
    ) -> Result<Chunk> {
        let leaf = self.leaves.column(leaf);
        let Self {
            pages, integers, ..
        } = self;
        if leaf.physical_type() == Physical::BYTE_ARRAY {
            return self.strings.write(
                slices,
                column,
                field.is_nullable(),
                *field.data_type() == DataType::Utf8,
                pages,
            );
        }
        pages.start(field.is_nullable());
        let values = &mut integers.values;
        values.clear();
        let size = if matches!(leaf.physical_type(), Physical::INT32 | Physical::FLOAT) {
            4
        } else {
            8
        };
        match field.data_type() {
            DataType::Boolean => return encode_booleans(slices, column, pages),
            DataType::Decimal128(..) if leaf.physical_type() == Physical::FIXED_LEN_BYTE_ARRAY => {
                return encode_wide_decimals(slices, column, leaf.type_length() as usize, pages);
            }
            DataType::FixedSizeBinary(_) => {
                return encode_fixed(slices, column, field.data_type(), pages);
            }
            DataType::Int32
            | DataType::Time64(_)
            | DataType::Date32
            | DataType::Int64
            | DataType::Decimal128(..)
            | DataType::Timestamp(..) => gather_integers(slices, column, pages, values)?,
            DataType::Float32 => gather::<Float32Type, _>(slices, column, pages, values, |value| {
                value.to_bits().into()
            }),
            DataType::Float64 => gather::<Float64Type, _>(slices, column, pages, values, |value| {
                value.to_bits() as i64
            }),
            other => {
                return Err(Error::internal(format_args!(
                    "there is no encoder for {other}"
                )));
            }
        }
        let is_float = field.data_type().is_floating();
        let mut bounds = integers.write(size, self.spec.allows_delta && !is_float, pages)?;
        let mut nans = 0;
        if is_float {
            let float = |bits: &i64| {
                if size == 4 {
                    f32::from_bits(*bits as u32).into()
                } else {
                    f64::from_bits(*bits as u64)
                }
            };
            let numbers = || {
                integers
                    .values
                    .iter()
                    .copied()
                    .filter(|bits| !float(bits).is_nan())
            };
            let order = |one: &i64, other: &i64| float(one).total_cmp(&float(other));
            nans = (integers.values.len() - numbers().count()) as u64;
            bounds = numbers().min_by(order).zip(numbers().max_by(order));
        }
        let plain = |value: i64| value.to_le_bytes()[..size].to_vec();
        Ok(Chunk {
            nans,
            ..pages.finish(bounds.map(|(least, greatest)| (plain(least), plain(greatest))))
        })
    }

    /// Has the parquet crate write the column as a file of its own, and lifts the chunks out of that.
    fn encode_nested(
        &self,
        slices: &[Slice],
        column: usize,
        field: &FieldRef,
    ) -> Result<Vec<Chunk>> {
        let schema = Arc::new(Schema::new([field.clone()]));
        let mut properties = WriterProperties::builder()
            .set_compression(self.spec.codec.compression())
            .set_statistics_enabled(EnabledStatistics::None)
            .set_max_row_group_row_count(None);
        // The crate compresses each page as one frame.
        if self.spec.codec == Codec::Lz4 {
            properties = properties
                .set_data_page_size_limit(LZ4_FRAME_BYTES / 2)
                .set_dictionary_page_size_limit(LZ4_FRAME_BYTES / 2)
                .set_write_batch_size(16);
        }
        let options = ArrowWriterOptions::new()
            .with_properties(properties.build())
            .with_parquet_schema(parquet_schema(&schema, &self.spec.uuid_fields)?);
        let mut writer = ArrowWriter::try_new_with_options(Vec::new(), schema.clone(), options)?;
        for slice in slices {
            let array = to_stored(
                &slice.batch.column(column).slice(slice.offset, slice.rows),
                field.data_type(),
            )?;
            writer.write(&RecordBatch::try_new(schema.clone(), vec![array])?)?;
        }
        let metadata = writer.finish()?;
        let file = Bytes::from(std::mem::take(writer.inner_mut()));
        let chunks = metadata.row_group(0).columns().iter().map(|chunk| {
            let (start, length) = chunk.byte_range();
            Chunk {
                pages: file.slice(start as usize..(start + length) as usize),
                dictionary_bytes: chunk.data_page_offset() as u64 - start,
                uncompressed_bytes: chunk.uncompressed_size() as u64,
                encodings: chunk.encodings_mask().as_i32(),
                values: chunk.num_values() as u64,
                ..Chunk::default()
            }
        });
        Ok(chunks.collect())
    }
}

/// As [`gather`] does, from batches that may have narrowed the column.
fn gather_integers(
    slices: &[Slice],
    column: usize,
    pages: &mut PageWriter,
    out: &mut Vec<i64>,
) -> Result<()> {
    let runs = slices.iter().map(|slice| {
        let array = slice.batch.column(column).as_ref();
        let integers = Integers::of(array)
            .ok_or_else(|| Error::internal(format_args!("{} is no integer", array.data_type())))?;
        Ok((
            integers,
            slice.offset..slice.offset + slice.rows,
            array.nulls().filter(|nulls| nulls.null_count() > 0),
        ))
    });
    let runs = runs.collect::<Result<Vec<_>>>()?;
    for (index, (integers, rows, nulls)) in runs.iter().cloned().enumerate() {
        runs.get(index + 2)
            .iter()
            .for_each(|(integers, rows, _)| integers.prefetch(rows.clone()));
        let Some(nulls) = nulls else {
            pages.add_present(rows.len());
            integers.append_to(out, rows);
            continue;
        };
        for row in rows {
            if nulls.is_valid(row) {
                out.push(integers.get(row));
                pages.add_present(1);
            } else {
                pages.add_null();
            }
        }
    }
    Ok(())
}

/// Collects the values that are not NULL, and tells `pages` which rows have one.
fn gather<T: ArrowPrimitiveType, V>(
    slices: &[Slice],
    column: usize,
    pages: &mut PageWriter,
    out: &mut Vec<V>,
    convert: impl Fn(T::Native) -> V,
) {
    for slice in slices {
        let array = slice.batch.column(column).as_primitive::<T>();
        let values = &array.values()[slice.offset..][..slice.rows];
        let Some(nulls) = array.nulls().filter(|nulls| nulls.null_count() > 0) else {
            out.extend(values.iter().map(|value| convert(*value)));
            pages.add_present(values.len());
            continue;
        };
        for (row, value) in (slice.offset..).zip(values) {
            if nulls.is_valid(row) {
                out.push(convert(*value));
                pages.add_present(1);
            } else {
                pages.add_null();
            }
        }
    }
}

fn encode_booleans(slices: &[Slice], column: usize, pages: &mut PageWriter) -> Result<Chunk> {
    let mut values = Vec::new();
    for slice in slices {
        for value in &slice
            .batch
            .column(column)
            .as_boolean()
            .slice(slice.offset, slice.rows)
        {
            values.extend(value.map(u8::from));
            if value.is_some() {
                pages.add_present(1)
            } else {
                pages.add_null()
            }
        }
    }
    pages.write_values(Encoding::PLAIN, values.len() / 8, |range, page| {
        page.extend(
            values[range]
                .chunks(8)
                .map(|bits| bits.iter().rev().fold(0, |byte, bit| byte << 1 | bit)),
        );
    })?;
    Ok(pages.finish(
        values
            .iter()
            .min()
            .zip(values.iter().max())
            .map(|(least, greatest)| (vec![*least], vec![*greatest])),
    ))
}

fn encode_fixed(
    slices: &[Slice],
    column: usize,
    stored_type: &DataType,
    pages: &mut PageWriter,
) -> Result<Chunk> {
    let mut arrays = Vec::new();
    for slice in slices {
        arrays.push(to_stored(
            &slice.batch.column(column).slice(slice.offset, slice.rows),
            stored_type,
        )?);
    }
    let mut values: Vec<&[u8]> = Vec::new();
    for value in arrays.iter().flat_map(|array| array.as_fixed_size_binary()) {
        match value {
            Some(bytes) => {
                values.push(bytes);
                pages.add_present(1);
            }
            None => pages.add_null(),
        }
    }
    let plain_bytes = values.iter().map(|bytes| bytes.len()).sum();
    pages.write_values(Encoding::PLAIN, plain_bytes, |range, page| {
        for bytes in &values[range] {
            page.extend_from_slice(bytes);
        }
    })?;
    let bounds = values.iter().min().zip(values.iter().max());
    Ok(pages.finish(bounds.map(|(least, greatest)| (least.to_vec(), greatest.to_vec()))))
}

fn encode_wide_decimals(
    slices: &[Slice],
    column: usize,
    size: usize,
    pages: &mut PageWriter,
) -> Result<Chunk> {
    let mut values = Vec::new();
    gather::<Decimal128Type, _>(slices, column, pages, &mut values, |value| value);
    pages.write_values(Encoding::PLAIN, values.len() * size, |range, page| {
        values[range]
            .iter()
            .for_each(|value| page.extend_from_slice(&value.to_be_bytes()[16 - size..]));
    })?;
    let plain = |value: &i128| value.to_be_bytes()[16 - size..].to_vec();
    Ok(pages.finish(
        values
            .iter()
            .min()
            .map(plain)
            .zip(values.iter().max().map(plain)),
    ))
}
