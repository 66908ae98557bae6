//! The stripes of an ORC file.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Date32Array, Int64Array, StringArray};
use arrow::datatypes::{DataType, Fields, SchemaRef};
use orc_rust::ArrowReaderBuilder;
use orc_rust::projection::ProjectionMask;
use orc_rust::proto::CalendarKind;
use orc_rust::reader::metadata::FileMetadata;
use orc_rust::schema::DataType as OrcType;
use orc_rust::statistics::TypeStatistics;
use tideload_base::{Error, Result, SourceFile};

use super::calendar::OldCounting;
use super::chunks::{Chunks, tail_of};
use super::leaves::{has_leaf, map_arrays};
use super::orc_footer::{read_footer, with_field_ids, writer_zone};
use super::orc_times::{Clocks, StripeTimes, with_times_as_decimals};
use super::{Batches, Bounds, ColumnarFile, ColumnarFormat, Section, batch_rows, footer_error};
use crate::convert::Zone;
use crate::limit::BatchLimit;

const MILLIS_PER_DAY: i128 = 86_400_000;
const NANOS_PER_MILLI: i128 = 1_000_000;
/// The number by which ORC's Java library names itself as a file's writer.
const JAVA_WRITER: u32 = 0;

/// ORC as a source format.
pub(crate) const FORMAT: ColumnarFormat = ColumnarFormat {
    read_footer: |file| Ok(Box::new(OrcFile::open(file)?)),
    has_sections: true,
};

struct OrcFile {
    tail: Chunks,
    metadata: FileMetadata,
    schema: SchemaRef,
    /// The fields of `schema`, with their ids.
    columns: Fields,
    is_from_java: bool,
    is_julian: bool,
    /// The zone in which Spark made wall-clock times of its instants, if Spark wrote the file.
    spark_zone: Option<Zone>,
}

fn has_times(data_type: &DataType) -> bool {
    has_leaf(data_type, |leaf| matches!(leaf, DataType::Timestamp(..)))
}

/// Appends ORC's number for each leaf of a column, in order.
fn add_leaf_ids(column: &OrcType, ids: &mut Vec<usize>) {
    match column {
        OrcType::Struct { children, .. } if !children.is_empty() => {
            for child in children {
                add_leaf_ids(child.data_type(), ids);
            }
        }
        OrcType::List { child, .. } => add_leaf_ids(child, ids),
        OrcType::Map { key, value, .. } => {
            add_leaf_ids(key, ids);
            add_leaf_ids(value, ids);
        }
        leaf => ids.push(leaf.column_index()),
    }
}

impl OrcFile {
    fn open(file: Arc<dyn SourceFile>) -> Result<Self> {
        let tail = Chunks::tail(file)?;
        let builder = ArrowReaderBuilder::try_new(tail.clone())
            .map_err(|error| footer_error("ORC", &error))?;
        let metadata = builder.file_metadata().clone();
        let schema = builder.schema();
        let footer = read_footer(&tail, &metadata)?;
        let columns = with_field_ids(schema.fields(), &footer);
        let is_from_java = footer.writer.unwrap_or(JAVA_WRITER) == JAVA_WRITER;
        // Iceberg stores days as they are, whichever calendar the library notes.
        let is_of_iceberg = columns.iter().any(|column| !column.metadata().is_empty());
        let is_julian = match footer.calendar() {
            CalendarKind::UnknownCalendar => is_from_java,
            calendar => calendar == CalendarKind::JulianGregorian,
        };
        let mut spark_zone = None;
        if metadata
            .user_custom_metadata()
            .contains_key("org.apache.spark.version")
            && !metadata.stripe_metadatas().is_empty()
            && schema
                .fields()
                .iter()
                .any(|field| has_times(field.data_type()))
        {
            spark_zone = writer_zone(&tail, &metadata, 0)?.and_then(|name| name.parse().ok());
        }
        Ok(Self {
            tail,
            metadata,
            schema,
            columns,
            is_from_java,
            is_julian: is_julian && !is_of_iceberg,
            spark_zone,
        })
    }

    /// Returns ORC's number for a top-level column. It counts nested columns too.
    fn column_id(&self, column: usize) -> usize {
        let columns = self.metadata.root_data_type().children();
        columns[column].data_type().column_index()
    }

    fn statistics(&self, section: &Section, id: usize) -> Option<&TypeStatistics> {
        let stripe = &self.metadata.stripe_metadatas()[section.index];
        let statistics = stripe.column_statistics().get(id)?;
        statistics.type_statistics()
    }

    /// Returns what an average row of these columns takes once it is decoded.
    fn row_bytes(&self, section: &Section, columns: &[usize]) -> u64 {
        let all_statistics = self.metadata.stripe_metadatas()[section.index].column_statistics();
        let types = self.metadata.root_data_type().children();
        let mut bytes: u64 = 0;
        for column in columns {
            for id in types[*column].data_type().all_indices() {
                let statistics = all_statistics.get(id);
                let values = statistics.map_or(0, |statistics| statistics.number_of_values());
                bytes = bytes.saturating_add(values.max(section.rows).saturating_mul(8));
                if let Some(TypeStatistics::String { sum, .. } | TypeStatistics::Binary { sum }) =
                    statistics.and_then(|statistics| statistics.type_statistics())
                {
                    bytes = bytes.saturating_add(sum.unsigned_abs());
                }
            }
        }
        // A writer need not keep statistics.
        if all_statistics.is_empty() {
            bytes = bytes.max(section.bytes);
        }
        bytes / section.rows
    }

    /// Returns the nanoseconds within which a column's times lie, with a day to spare for zones.
    fn time_span(&self, section: &Section, id: usize) -> Option<Range<i128>> {
        let TypeStatistics::Timestamp {
            min_utc, max_utc, ..
        } = self.statistics(section, id)?
        else {
            return None;
        };
        let start = (i128::from(*min_utc) - MILLIS_PER_DAY) * NANOS_PER_MILLI;
        let end = (i128::from(*max_utc) + MILLIS_PER_DAY) * NANOS_PER_MILLI;
        Some(start..end)
    }
}

impl ColumnarFile for OrcFile {
    fn columns(&self) -> &Fields {
        &self.columns
    }

    fn as_meant(&self, _column: usize, array: ArrayRef, zone: Zone) -> Result<ArrayRef> {
        if !self.is_julian || !has_leaf(array.data_type(), |leaf| *leaf == DataType::Date32) {
            return Ok(array);
        }
        // Times were mended as they were read.
        map_arrays(array, &mut |values| match values.data_type() {
            DataType::Date32 => OldCounting::IN_ALL.modernise(values, zone),
            _ => values,
        })
    }

    fn writer_zone(&self, column: usize) -> Option<Zone> {
        self.spark_zone
            .filter(|_| has_times(self.schema.field(column).data_type()))
    }

    fn sections(&self) -> Vec<Section> {
        let mut sections = Vec::new();
        for (index, stripe) in self.metadata.stripe_metadatas().iter().enumerate() {
            sections.push(Section {
                index,
                offset: stripe.offset(),
                bytes: stripe.index_length() + stripe.data_length() + stripe.footer_length(),
                rows: stripe.number_of_rows(),
                rows_before: 0,
            });
        }
        sections
    }

    fn bounds(&self, section: &Section, column: usize) -> Option<Bounds> {
        let both: ArrayRef = match self.statistics(section, self.column_id(column))? {
            TypeStatistics::Integer { min, max, .. }
                if self.columns[column].data_type().is_integer() =>
            {
                Arc::new(Int64Array::from(vec![*min, *max]))
            }
            TypeStatistics::Date { min, max } => Arc::new(Date32Array::from(vec![*min, *max])),
            TypeStatistics::String {
                lower_bound,
                upper_bound,
                is_exact_min: true,
                is_exact_max: true,
                ..
            } => Arc::new(StringArray::from(vec![lower_bound.as_str(), upper_bound])),
            _ => return None,
        };
        Some(Bounds {
            least: both.slice(0, 1),
            greatest: both.slice(1, 1),
        })
    }

    fn read(
        &self,
        section: &Section,
        columns: &[usize],
        _in_nanoseconds: &[usize],
        limit: BatchLimit,
    ) -> Result<Batches> {
        let file = self.tail.file();
        let mut ranges = Vec::with_capacity(2);
        ranges.push(tail_of(&*file));
        // When most columns are wanted, one read of the stripe is cheaper than one for each stream.
        if columns.len() * 2 > self.columns().len() {
            ranges.push(section.offset..section.offset + section.bytes);
        }
        let chunks = Chunks::fetch(file, &ranges, limit)?;
        let wanted = self.schema.project(columns)?;
        let mut clocks = Clocks {
            zone: None,
            is_from_java: self.is_from_java,
            is_julian: self.is_julian,
        };
        if wanted
            .fields()
            .iter()
            .any(|field| has_times(field.data_type()))
        {
            let name = writer_zone(&chunks, &self.metadata, section.index)?;
            clocks.zone = name.and_then(|name| name.parse().ok());
        }
        let builder = ArrowReaderBuilder::try_new(chunks).map_err(Error::reading)?;
        let column_ids = columns.iter().map(|column| self.column_id(*column));
        let projection = ProjectionMask::roots(self.metadata.root_data_type(), column_ids);
        let stripe_start = section.offset as usize;
        let reader = builder
            .with_projection(projection)
            .with_schema(Arc::new(with_times_as_decimals(&wanted)))
            .with_file_byte_range(stripe_start..stripe_start + 1)
            .with_batch_size(batch_rows(section, self.row_bytes(section, columns), limit))
            .build();

        let mut leaf_ids = Vec::new();
        for column in columns {
            add_leaf_ids(
                self.metadata.root_data_type().children()[*column].data_type(),
                &mut leaf_ids,
            );
        }
        let spans = leaf_ids.into_iter().map(|id| self.time_span(section, id));
        let times = StripeTimes::new(
            columns.iter().map(|column| &*self.columns[*column]),
            spans,
            clocks,
        );
        Ok(Box::new(reader.map(move |batch| {
            times.restore(&batch.map_err(Error::reading)?)
        })))
    }
}
