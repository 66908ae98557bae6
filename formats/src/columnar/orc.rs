//! The stripes of an ORC file.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, Date32Array, Int64Array, RecordBatch, RecordBatchOptions, StringArray,
};
use arrow::datatypes::{
    DataType, Decimal128Type, Field, Fields, Schema, SchemaRef, TimestampMicrosecondType,
    TimestampNanosecondType,
};
use orc_rust::ArrowReaderBuilder;
use orc_rust::projection::ProjectionMask;
use orc_rust::reader::metadata::FileMetadata;
use orc_rust::statistics::TypeStatistics;
use tideload_base::{Error, Result, SourceFile};

use super::chunks::{Chunks, tail_of};
use super::orc_ids::with_field_ids;
use super::{Batches, Bounds, ColumnarFile, ColumnarFormat, Section, batch_rows, footer_error};
use crate::limit::BatchLimit;

const MILLIS_PER_DAY: i128 = 86_400_000;
const NANOS_PER_MILLI: i128 = 1_000_000;
const NANOS_PER_SECOND: i128 = 1_000_000_000;

/// ORC as a source format.
pub(crate) const FORMAT: ColumnarFormat = ColumnarFormat {
    read_footer: |file| Ok(Box::new(OrcFile::open(file)?)),
};

struct OrcFile {
    tail: Chunks,
    metadata: FileMetadata,
    schema: SchemaRef,
    /// The fields of `schema`, with their ids.
    columns: Fields,
}

impl OrcFile {
    fn open(file: Arc<dyn SourceFile>) -> Result<Self> {
        let tail = Chunks::tail(file)?;
        let builder = ArrowReaderBuilder::try_new(tail.clone())
            .map_err(|error| footer_error("ORC", &error))?;
        let metadata = builder.file_metadata().clone();
        let schema = builder.schema();
        let columns = with_field_ids(schema.fields(), &tail, &metadata)?;
        Ok(Self {
            tail,
            metadata,
            schema,
            columns,
        })
    }

    /// Returns ORC's number for a top-level column. It counts nested columns too.
    fn column_id(&self, column: usize) -> usize {
        let columns = self.metadata.root_data_type().children();
        columns[column].data_type().column_index()
    }

    fn statistics(&self, section: &Section, column: usize) -> Option<&TypeStatistics> {
        let stripe = &self.metadata.stripe_metadatas()[section.index];
        let statistics = stripe.column_statistics().get(self.column_id(column))?;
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
    fn time_span(&self, section: &Section, column: usize) -> Option<Range<i128>> {
        let TypeStatistics::Timestamp {
            min_utc, max_utc, ..
        } = self.statistics(section, column)?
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
        let both: ArrayRef = match self.statistics(section, column)? {
            TypeStatistics::Integer { min, max, .. } => {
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
        let builder = ArrowReaderBuilder::try_new(chunks).map_err(Error::reading)?;

        let wanted = self.schema.project(columns)?;
        let column_ids = columns.iter().map(|column| self.column_id(*column));
        let projection = ProjectionMask::roots(self.metadata.root_data_type(), column_ids);
        let stripe_start = section.offset as usize;
        let reader = builder
            .with_projection(projection)
            .with_schema(Arc::new(with_times_as_decimals(&wanted)))
            .with_file_byte_range(stripe_start..stripe_start + 1)
            .with_batch_size(batch_rows(section, self.row_bytes(section, columns), limit))
            .build();

        let spans: Vec<_> = columns
            .iter()
            .map(|column| self.time_span(section, *column))
            .collect();
        Ok(Box::new(reader.map(move |batch| {
            restore_times(&batch.map_err(Error::reading)?, &wanted, &spans)
        })))
    }
}

/// Only as a decimal does orc-rust give every time, whatever its year and its fraction.
fn with_times_as_decimals(schema: &Schema) -> Schema {
    let mut fields = Vec::new();
    for field in schema.fields() {
        let mut field = Field::clone(field);
        if let DataType::Timestamp(..) = field.data_type() {
            field = field.with_data_type(DataType::Decimal128(38, 9));
        }
        fields.push(field);
    }
    Schema::new(fields)
}

/// Turns the columns that [`with_times_as_decimals`] changed back into timestamps.
fn restore_times(
    batch: &RecordBatch,
    wanted: &Schema,
    spans: &[Option<Range<i128>>],
) -> Result<RecordBatch> {
    let mut fields = Vec::with_capacity(batch.num_columns());
    let mut columns = Vec::with_capacity(batch.num_columns());
    for ((array, field), span) in batch.columns().iter().zip(wanted.fields()).zip(spans) {
        let array = match field.data_type() {
            DataType::Timestamp(_, zone) => to_timestamps(array, zone.clone(), span.as_ref()),
            _ => array.clone(),
        };
        fields.push(Field::new("", array.data_type().clone(), true));
        columns.push(array);
    }
    let schema = Arc::new(Schema::new(fields));
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(
        schema, columns, &options,
    )?)
}

/// Gives exact timestamps where 64 bits of nanoseconds allow, and microseconds otherwise.
fn to_timestamps(
    decimals: &ArrayRef,
    zone: Option<Arc<str>>,
    span: Option<&Range<i128>>,
) -> ArrayRef {
    let mut nanos = decimals.as_primitive::<Decimal128Type>().clone();
    if let Some(span) = span
        && span.start < 0
    {
        nanos = nanos.unary(|nanos| undo_wrapping(nanos, span));
    }
    if let Ok(exact) = nanos.try_unary::<_, TimestampNanosecondType, _>(i64::try_from) {
        return Arc::new(exact.with_timezone_opt(zone));
    }
    let micros = nanos.unary::<_, TimestampMicrosecondType>(round_to_micros);
    Arc::new(micros.with_timezone_opt(zone))
}

fn round_to_micros(nanos: i128) -> i64 {
    let micros = (nanos + 500).div_euclid(1000);
    micros.clamp(i64::MIN.into(), i64::MAX.into()) as i64
}

/// Mends a time before 1970 that Arrow's writer stored.
///
/// That writer stores a negative fraction, which orc-rust reads as unsigned: the time comes out
/// 2^64, 2^63 or 2^61 nanoseconds late. It then lies outside the span of its stripe; or, where the
/// writer had whole microseconds, it ends in the 616 that 2^64 does.
fn undo_wrapping(nanos: i128, span: &Range<i128>) -> i128 {
    for bits in [64, 63, 61] {
        let is_suspect = !span.contains(&nanos) || (bits == 64 && nanos.rem_euclid(1000) == 616);
        if !is_suspect {
            continue;
        }
        let mut earlier = nanos - (1i128 << bits);
        // orc-rust has also taken off a second, unless the time is in the last one of 1969.
        if earlier < -NANOS_PER_SECOND {
            earlier += NANOS_PER_SECOND;
        }
        if earlier < 0 && span.contains(&earlier) {
            return earlier;
        }
    }
    nanos
}
