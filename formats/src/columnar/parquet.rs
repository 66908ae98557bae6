//! The row groups of a Parquet file.

use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, TimestampMicrosecondArray};
use arrow::datatypes::{DataType, FieldRef, Fields, Schema, TimeUnit};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::basic::{Encoding, Type};
use parquet::file::metadata::ColumnChunkMetaData;
use tideload_base::{ColumnType, Error, Result, SourceFile};

use super::chunks::Chunks;
use super::{BATCH_ROWS, Batches, ColumnarFile, Section};

/// Batches of wide rows are cut to about this size.
const BATCH_BYTES: u64 = 32 << 20;

pub(super) struct ParquetFile {
    file: Arc<dyn SourceFile>,
    metadata: ArrowReaderMetadata,
}

impl ParquetFile {
    pub(super) fn open(file: Arc<dyn SourceFile>) -> Result<Self> {
        // The types in the footer are the truth; an embedded Arrow schema only records its writer's taste.
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let metadata =
            ArrowReaderMetadata::load(&Chunks::tail(file.clone())?, options).map_err(|error| {
                Error::find_in(&error).unwrap_or_else(|| {
                    Error::source(format_args!(
                        "the file is not Parquet, or is corrupt or cut short ({error})"
                    ))
                })
            })?;
        Ok(Self { file, metadata })
    }

    fn leaves_of(&self, column: usize) -> impl Iterator<Item = usize> {
        let schema = self.metadata.parquet_schema();
        (0..schema.num_columns()).filter(move |leaf| schema.get_column_root_idx(*leaf) == column)
    }

    /// The types to read a row group as: those that batches carry, where the file allows.
    fn preferred_schema(
        &self,
        chunks: &[ColumnChunkMetaData],
        columns: &[usize],
        in_nanoseconds: &[usize],
    ) -> Schema {
        let fields = self.columns().iter().enumerate().map(|(column, field)| {
            if !columns.contains(&column) {
                return field.as_ref().clone();
            }
            let mut own_chunks = self.leaves_of(column).map(|leaf| &chunks[leaf]).peekable();
            let data_type = match (field.data_type(), own_chunks.peek()) {
                (DataType::Utf8, Some(chunk)) if has_small_dictionary(chunk) => {
                    DataType::Dictionary(Box::new(DataType::UInt16), Box::new(DataType::Utf8))
                }
                (
                    &DataType::Decimal128(precision @ ..=ColumnType::NARROW_DIGITS, scale),
                    Some(chunk),
                ) if chunk.column_type() == Type::INT64 => DataType::Decimal64(precision, scale),
                // In nanoseconds the years past 2262 would wrap round, so those are read only when they are wanted.
                (other, _) if in_nanoseconds.contains(&column) => {
                    with_int96_in(TimeUnit::Nanosecond, other, &mut own_chunks)
                }
                (other, _) => with_int96_in(TimeUnit::Microsecond, other, &mut own_chunks),
            };
            field.as_ref().clone().with_data_type(data_type)
        });
        Schema::new(fields.collect::<Fields>())
    }

    /// Fails if a column of INT96 times has one that nanoseconds cannot hold.
    fn check_nanosecond_range(&self, section: &Section, column: usize) -> Result<()> {
        let schema = self.metadata.parquet_schema();
        if self
            .leaves_of(column)
            .all(|leaf| schema.column(leaf).physical_type() != Type::INT96)
        {
            return Ok(());
        }
        for batch in self.read(section, &[column], &[])? {
            if !fits_nanoseconds(&batch?.column(0).to_data()) {
                return Err(Error::source(format_args!(
                    "column {} has a time outside the years 1677 to 2262, which nanoseconds cannot hold",
                    self.columns()[column].name()
                )));
            }
        }
        Ok(())
    }
}

/// Hive and Spark store instants as INT96. `chunks` are those of the type's leaves, in order.
fn with_int96_in(
    unit: TimeUnit,
    data_type: &DataType,
    chunks: &mut dyn Iterator<Item = &ColumnChunkMetaData>,
) -> DataType {
    let mut inner = |field: &FieldRef| {
        Arc::new(field.as_ref().clone().with_data_type(with_int96_in(
            unit,
            field.data_type(),
            chunks,
        )))
    };
    match data_type {
        DataType::Struct(members) => DataType::Struct(members.iter().map(inner).collect()),
        DataType::List(element) => DataType::List(inner(element)),
        DataType::Map(entries, is_sorted) => DataType::Map(inner(entries), *is_sorted),
        leaf => match chunks.next().map(ColumnChunkMetaData::column_type) {
            Some(Type::INT96) => DataType::Timestamp(unit, Some("+00:00".into())),
            _ => leaf.clone(),
        },
    }
}

fn fits_nanoseconds(data: &ArrayData) -> bool {
    if let DataType::Timestamp(TimeUnit::Microsecond, _) = data.data_type() {
        let times = TimestampMicrosecondArray::from(data.clone());
        return times
            .iter()
            .flatten()
            .all(|micros| (i64::MIN / 1000..i64::MAX / 1000).contains(&micros));
    }
    data.child_data().iter().all(fits_nanoseconds)
}

/// Whether every page is coded, by a dictionary too small to overflow 16-bit codes.
fn has_small_dictionary(chunk: &ColumnChunkMetaData) -> bool {
    let is_all_coded = chunk.page_encoding_stats_mask().is_some_and(|encodings| {
        encodings.is_only(Encoding::RLE_DICTIONARY) || encodings.is_only(Encoding::PLAIN_DICTIONARY)
    });
    let stored_bytes = chunk
        .dictionary_page_offset()
        .map(|start| chunk.data_page_offset() - start);
    is_all_coded && stored_bytes.is_some_and(|bytes| (1..4 << 10).contains(&bytes))
}

impl ColumnarFile for ParquetFile {
    fn columns(&self) -> &Fields {
        self.metadata.schema().fields()
    }

    fn sections(&self) -> Vec<Section> {
        let sections = self
            .metadata
            .metadata()
            .row_groups()
            .iter()
            .enumerate()
            .map(|(index, group)| Section {
                index,
                offset: group
                    .columns()
                    .first()
                    .map_or(0, |chunk| chunk.byte_range().0),
                bytes: group.compressed_size() as u64,
                rows: group.num_rows() as u64,
                rows_before: 0,
            });
        sections.collect()
    }

    fn bounds(&self, section: &Section, column: usize) -> Option<(ArrayRef, ArrayRef)> {
        let group = self.metadata.metadata().row_group(section.index);
        // The old statistics fields ordered bytes as signed.
        if group
            .column(self.leaves_of(column).next()?)
            .statistics()?
            .is_min_max_deprecated()
        {
            return None;
        }
        let name = self.columns()[column].name();
        let statistics = StatisticsConverter::try_new(
            name,
            self.metadata.schema(),
            self.metadata.parquet_schema(),
        )
        .ok()?;
        statistics
            .row_group_mins([group])
            .ok()
            .zip(statistics.row_group_maxes([group]).ok())
    }

    fn read(
        &self,
        section: &Section,
        columns: &[usize],
        in_nanoseconds: &[usize],
    ) -> Result<Batches> {
        for column in in_nanoseconds {
            self.check_nanosecond_range(section, *column)?;
        }
        let group = self.metadata.metadata().row_group(section.index);
        let chunks: Vec<_> = columns
            .iter()
            .flat_map(|column| self.leaves_of(*column))
            .map(|leaf| group.column(leaf))
            .collect();
        let ranges: Vec<_> = chunks
            .iter()
            .map(|chunk| chunk.byte_range())
            .map(|(start, length)| start..start + length)
            .collect();
        let row_bytes = chunks
            .iter()
            .map(|chunk| chunk.uncompressed_size() as u64)
            .sum::<u64>()
            / section.rows
            + 8 * chunks.len() as u64;
        let batch_rows = (BATCH_BYTES / row_bytes.max(1)).clamp(1, BATCH_ROWS as u64);

        let schema = self.preferred_schema(group.columns(), columns, in_nanoseconds);
        let options = ArrowReaderOptions::new().with_schema(Arc::new(schema));
        let metadata = ArrowReaderMetadata::try_new(self.metadata.metadata().clone(), options)
            .map_err(Error::reading)?;
        let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(
            Chunks::fetch(self.file.clone(), &ranges)?,
            metadata,
        )
        .with_row_groups(vec![section.index])
        .with_projection(ProjectionMask::roots(
            self.metadata.parquet_schema(),
            columns.iter().copied(),
        ))
        .with_batch_size(section.rows.div_ceil(section.rows.div_ceil(batch_rows)) as usize)
        .build()
        .map_err(Error::reading)?;
        Ok(Box::new(reader.map(|batch| batch.map_err(Error::reading))))
    }
}
