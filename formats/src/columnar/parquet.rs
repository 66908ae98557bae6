//! The row groups of a Parquet file.

use std::sync::Arc;

use arrow::array::{Array, ArrayData, TimestampMicrosecondArray};
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, TimeUnit};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::basic::{Encoding, Type};
use parquet::file::metadata::ColumnChunkMetaData;
use tideload_base::{ColumnType, Error, Result, SourceFile};

use super::chunks::Chunks;
use super::{BATCH_ROWS, Batches, Bounds, ColumnarFile, ColumnarFormat, Section, footer_error};

/// Batches of wide rows are cut to about this size.
const BATCH_BYTES: u64 = 32 << 20;

/// Parquet as a source format.
pub(crate) const FORMAT: ColumnarFormat = ColumnarFormat {
    read_footer: |file| Ok(Box::new(ParquetFile::open(file)?)),
};

struct ParquetFile {
    file: Arc<dyn SourceFile>,
    metadata: ArrowReaderMetadata,
}

impl ParquetFile {
    fn open(file: Arc<dyn SourceFile>) -> Result<Self> {
        // The types in the footer are the truth. An embedded Arrow schema only records how its
        // writer held the values.
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let tail = Chunks::tail(file.clone())?;
        let metadata = ArrowReaderMetadata::load(&tail, options)
            .map_err(|error| footer_error("Parquet", &error))?;
        Ok(Self { file, metadata })
    }

    /// Returns the leaf columns, which hold the values, under a top-level column.
    fn leaves_of(&self, column: usize) -> impl Iterator<Item = usize> {
        let schema = self.metadata.parquet_schema();
        (0..schema.num_columns()).filter(move |leaf| schema.get_column_root_idx(*leaf) == column)
    }

    /// Returns the types to read a row group as: those that batches carry, where the file allows.
    fn preferred_schema(
        &self,
        chunks: &[ColumnChunkMetaData],
        columns: &[usize],
        in_nanoseconds: &[usize],
    ) -> Schema {
        let mut fields = Vec::with_capacity(self.columns().len());
        for (column, field) in self.columns().iter().enumerate() {
            let mut field = Field::clone(field);
            if columns.contains(&column) {
                // In nanoseconds the years past 2262 would wrap round, so they are not the default.
                let unit = if in_nanoseconds.contains(&column) {
                    TimeUnit::Nanosecond
                } else {
                    TimeUnit::Microsecond
                };
                let own_chunks = self.leaves_of(column).map(|leaf| &chunks[leaf]);
                let data_type = preferred_type(field.data_type(), unit, own_chunks);
                field = field.with_data_type(data_type);
            }
            fields.push(field);
        }
        Schema::new(fields)
    }

    /// Fails if a column of INT96 times has one that nanoseconds cannot hold.
    fn check_nanosecond_range(&self, section: &Section, column: usize) -> Result<()> {
        let schema = self.metadata.parquet_schema();
        let is_int96 = |leaf: usize| schema.column(leaf).physical_type() == Type::INT96;
        if !self.leaves_of(column).any(is_int96) {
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

/// Returns the type to read one column as. `chunks` are those of its leaves, in order.
fn preferred_type<'a>(
    stored: &DataType,
    int96_unit: TimeUnit,
    chunks: impl Iterator<Item = &'a ColumnChunkMetaData>,
) -> DataType {
    let mut chunks = chunks.peekable();
    if let Some(chunk) = chunks.peek() {
        if *stored == DataType::Utf8 && has_small_dictionary(chunk) {
            return DataType::Dictionary(Box::new(DataType::UInt16), Box::new(DataType::Utf8));
        }
        if let DataType::Decimal128(precision, scale) = *stored
            && precision <= ColumnType::NARROW_DIGITS
            && chunk.column_type() == Type::INT64
        {
            return DataType::Decimal64(precision, scale);
        }
    }
    with_int96_in(int96_unit, stored, &mut chunks)
}

/// Makes each INT96 leaf an instant in `unit`, since Hive and Spark store instants so. `chunks` are
/// those of the type's leaves, in order.
fn with_int96_in(
    unit: TimeUnit,
    data_type: &DataType,
    chunks: &mut dyn Iterator<Item = &ColumnChunkMetaData>,
) -> DataType {
    let mut inner = |field: &FieldRef| {
        let data_type = with_int96_in(unit, field.data_type(), chunks);
        Arc::new(Field::clone(field).with_data_type(data_type))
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
        let range = i64::MIN / 1000..i64::MAX / 1000;
        return times.iter().flatten().all(|micros| range.contains(&micros));
    }
    data.child_data().iter().all(fits_nanoseconds)
}

/// Returns whether every page is coded, by a dictionary too small to overflow 16-bit codes.
fn has_small_dictionary(chunk: &ColumnChunkMetaData) -> bool {
    let Some(encodings) = chunk.page_encoding_stats_mask() else {
        return false;
    };
    let Some(dictionary_start) = chunk.dictionary_page_offset() else {
        return false;
    };
    let is_all_coded = encodings.is_only(Encoding::RLE_DICTIONARY)
        || encodings.is_only(Encoding::PLAIN_DICTIONARY);
    let stored_bytes = chunk.data_page_offset() - dictionary_start;
    is_all_coded && (1..4 << 10).contains(&stored_bytes)
}

/// Returns the rows of a batch, such that `rows` rows of these chunks make batches of equal size.
fn batch_size(chunks: &[&ColumnChunkMetaData], rows: u64) -> usize {
    let stored_bytes: u64 = chunks
        .iter()
        .map(|chunk| chunk.uncompressed_size() as u64)
        .sum();
    let row_bytes = stored_bytes / rows + 8 * chunks.len() as u64;
    let most_rows = (BATCH_BYTES / row_bytes.max(1)).clamp(1, BATCH_ROWS as u64);
    let batches = rows.div_ceil(most_rows);
    rows.div_ceil(batches) as usize
}

impl ColumnarFile for ParquetFile {
    fn columns(&self) -> &Fields {
        self.metadata.schema().fields()
    }

    fn sections(&self) -> Vec<Section> {
        let mut sections = Vec::new();
        for (index, group) in self.metadata.metadata().row_groups().iter().enumerate() {
            let first_chunk = group.columns().first();
            sections.push(Section {
                index,
                offset: first_chunk.map_or(0, |chunk| chunk.byte_range().0),
                bytes: group.compressed_size() as u64,
                rows: group.num_rows() as u64,
                rows_before: 0,
            });
        }
        sections
    }

    fn bounds(&self, section: &Section, column: usize) -> Option<Bounds> {
        let group = self.metadata.metadata().row_group(section.index);
        let chunk = group.column(self.leaves_of(column).next()?);
        // The old statistics fields ordered bytes as signed.
        if chunk.statistics()?.is_min_max_deprecated() {
            return None;
        }
        let statistics = StatisticsConverter::try_new(
            self.columns()[column].name(),
            self.metadata.schema(),
            self.metadata.parquet_schema(),
        )
        .ok()?;
        Some(Bounds {
            least: statistics.row_group_mins([group]).ok()?,
            greatest: statistics.row_group_maxes([group]).ok()?,
        })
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
        let mut chunks = Vec::new();
        let mut ranges = Vec::new();
        for column in columns {
            for leaf in self.leaves_of(*column) {
                let chunk = group.column(leaf);
                let (start, length) = chunk.byte_range();
                chunks.push(chunk);
                ranges.push(start..start + length);
            }
        }

        let schema = self.preferred_schema(group.columns(), columns, in_nanoseconds);
        let options = ArrowReaderOptions::new().with_schema(Arc::new(schema));
        let metadata = ArrowReaderMetadata::try_new(self.metadata.metadata().clone(), options)
            .map_err(Error::reading)?;
        let fetched = Chunks::fetch(self.file.clone(), &ranges)?;
        let projection =
            ProjectionMask::roots(self.metadata.parquet_schema(), columns.iter().copied());
        let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(fetched, metadata)
            .with_row_groups(vec![section.index])
            .with_projection(projection)
            .with_batch_size(batch_size(&chunks, section.rows))
            .build()
            .map_err(Error::reading)?;
        Ok(Box::new(reader.map(|batch| batch.map_err(Error::reading))))
    }
}
