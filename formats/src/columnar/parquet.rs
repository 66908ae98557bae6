//! The row groups of a Parquet file.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, TimestampMicrosecondArray};
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, TimeUnit};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::basic::{Encoding, LogicalType, Type};
use parquet::file::metadata::ColumnChunkMetaData;
use tideload_base::{ColumnType, Error, Result, SourceFile};

use super::chunks::Chunks;
use super::leaves::{map_arrays, map_fields};
use super::marks::Marks;
use super::parquet_sizes::ChunkSize;
use super::uuids;
use super::{Batches, Bounds, ColumnarFile, ColumnarFormat, Section, batch_rows, footer_error};
use crate::convert::Zone;
use crate::limit::{BatchLimit, plain_bytes};

/// Later steps count a coded value as its code, so only short values may stay coded.
const MAX_CODED_BYTES: u64 = 64;
/// This many rows are decoded to see how large they are, if the footer cannot tell.
const ROWS_TRIED: usize = 32;

/// Parquet as a source format.
pub(crate) const FORMAT: ColumnarFormat = ColumnarFormat {
    read_footer: |file| Ok(Box::new(ParquetFile::open(file)?)),
    has_sections: true,
};

struct ParquetFile {
    file: Arc<dyn SourceFile>,
    metadata: ArrowReaderMetadata,
    /// The top-level column of each leaf. They ascend.
    roots: Vec<usize>,
    /// The fields of the schema, with their UUIDs marked.
    columns: Fields,
    marks: Marks,
}

impl ParquetFile {
    fn open(file: Arc<dyn SourceFile>) -> Result<Self> {
        // The types in the footer are the truth. An embedded Arrow schema only records how its
        // writer held the values.
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let tail = Chunks::tail(file.clone())?;
        let metadata = ArrowReaderMetadata::load(&tail, options)
            .map_err(|error| footer_error("Parquet", &error))?;
        let schema = metadata.parquet_schema();
        let leaves = 0..schema.num_columns();
        let roots = leaves
            .map(|leaf| schema.get_column_root_idx(leaf))
            .collect();
        let mut descriptions = schema.columns().iter();
        let mut mark =
            |leaf: Field| match descriptions.next().and_then(|own| own.logical_type_ref()) {
                Some(LogicalType::Uuid) => uuids::marked(leaf),
                _ => leaf,
            };
        let fields = metadata.schema().fields().iter();
        let columns = fields.map(|field| map_fields(field, &mut mark)).collect();
        let pairs = metadata.metadata().file_metadata().key_value_metadata();
        let marks = Marks::read(|key| {
            let pair = pairs?.iter().find(|pair| pair.key == key)?;
            Some(pair.value.as_deref().unwrap_or_default())
        });
        Ok(Self {
            file,
            metadata,
            roots,
            columns,
            marks,
        })
    }

    fn is_int96(&self, leaf: usize) -> bool {
        self.metadata.parquet_schema().column(leaf).physical_type() == Type::INT96
    }

    /// Returns the leaf columns, which hold the values, under a top-level column.
    fn leaves_of(&self, column: usize) -> Range<usize> {
        let first = self.roots.partition_point(|root| *root < column);
        first..self.roots.partition_point(|root| *root <= column)
    }

    /// Returns the types to read a row group as: those that batches carry, where the file allows.
    /// `with_long_values` has the columns that must not stay coded.
    fn preferred_schema(
        &self,
        chunks: &[ColumnChunkMetaData],
        columns: &[usize],
        in_nanoseconds: &[usize],
        with_long_values: &[usize],
    ) -> Schema {
        let mut fields = Vec::with_capacity(self.columns().len());
        for (column, field) in self.metadata.schema().fields().iter().enumerate() {
            let mut field = Field::clone(field);
            let stays_plain = *field.data_type() == DataType::Utf8
                && with_long_values.binary_search(&column).is_ok();
            if columns.binary_search(&column).is_ok() && !stays_plain {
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
    fn check_nanosecond_range(
        &self,
        section: &Section,
        column: usize,
        limit: BatchLimit,
    ) -> Result<()> {
        if !self.leaves_of(column).any(|leaf| self.is_int96(leaf)) {
            return Ok(());
        }
        for batch in self.read(section, &[column], &[], limit)? {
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

impl ColumnarFile for ParquetFile {
    fn columns(&self) -> &Fields {
        &self.columns
    }

    fn as_meant(&self, column: usize, array: ArrayRef, zone: Zone) -> Result<ArrayRef> {
        let marks = self.marks;
        if marks.are_modern() {
            return Ok(array);
        }
        let mut leaves = self.leaves_of(column);
        map_arrays(array, &mut |values| {
            let is_int96 = leaves.next().is_some_and(|leaf| self.is_int96(leaf));
            let counting = if is_int96 {
                marks.of_int96
            } else {
                marks.of_numbers
            };
            counting.modernise(values, marks.zone.unwrap_or(zone))
        })
    }

    fn writer_zone(&self, column: usize) -> Option<Zone> {
        let has_int96 = self.leaves_of(column).any(|leaf| self.is_int96(leaf));
        self.marks
            .zone
            .filter(|_| has_int96 && self.marks.are_wall_clock)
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
        limit: BatchLimit,
    ) -> Result<Batches> {
        for column in in_nanoseconds {
            self.check_nanosecond_range(section, *column, limit)?;
        }
        let group = self.metadata.metadata().row_group(section.index);
        let mut ranges = Vec::new();
        for leaf in columns.iter().flat_map(|column| self.leaves_of(*column)) {
            let (start, length) = group.column(leaf).byte_range();
            ranges.push(start..start + length);
        }
        let fetched = Chunks::fetch(self.file.clone(), &ranges, limit)?;

        let mut row_bytes: u64 = 0;
        let mut is_guess = false;
        let mut with_long_values = Vec::new();
        for column in columns {
            for leaf in self.leaves_of(*column) {
                let size = ChunkSize::of(group.column(leaf), section.rows, &fetched)?;
                row_bytes = row_bytes.saturating_add(size.row_bytes);
                is_guess |= size.is_guess;
                if size.longest_entry > MAX_CODED_BYTES {
                    with_long_values.push(*column);
                }
            }
        }

        let schema =
            self.preferred_schema(group.columns(), columns, in_nanoseconds, &with_long_values);
        let options = ArrowReaderOptions::new().with_schema(Arc::new(schema));
        let metadata = ArrowReaderMetadata::try_new(self.metadata.metadata().clone(), options)
            .map_err(Error::reading)?;
        let projection =
            ProjectionMask::roots(self.metadata.parquet_schema(), columns.iter().copied());
        let read_in = |rows: usize| {
            ParquetRecordBatchReaderBuilder::new_with_metadata(fetched.clone(), metadata.clone())
                .with_row_groups(vec![section.index])
                .with_projection(projection.clone())
                .with_batch_size(rows)
                .build()
                .map_err(Error::reading)
        };
        if is_guess && let Some(Ok(first)) = read_in(ROWS_TRIED)?.next() {
            row_bytes = row_bytes.max((plain_bytes(&first) / first.num_rows().max(1)) as u64);
        }
        let reader = read_in(batch_rows(section, row_bytes, limit))?;
        Ok(Box::new(reader.map(|batch| batch.map_err(Error::reading))))
    }
}
