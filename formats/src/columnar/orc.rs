//! The stripes of an ORC file.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, Date32Array, Int64Array, RecordBatch, RecordBatchOptions, StringArray,
};
use arrow::datatypes::*;
use orc_rust::ArrowReaderBuilder;
use orc_rust::projection::ProjectionMask;
use orc_rust::reader::metadata::FileMetadata;
use orc_rust::statistics::TypeStatistics;
use tideload_base::{Error, Result, SourceFile};

use super::chunks::Chunks;
use super::orc_ids::with_field_ids;
use super::{BATCH_ROWS, Batches, ColumnarFile, Section};

const MILLIS_PER_DAY: i128 = 86_400_000;

pub(super) struct OrcFile {
    tail: Chunks,
    metadata: FileMetadata,
    schema: SchemaRef,
    /// The fields of `schema`, with their ids.
    columns: Fields,
}

impl OrcFile {
    pub(super) fn open(file: Arc<dyn SourceFile>) -> Result<Self> {
        let tail = Chunks::tail(file)?;
        let builder = ArrowReaderBuilder::try_new(tail.clone()).map_err(|error| {
            Error::find_in(&error).unwrap_or_else(|| {
                Error::source(format_args!(
                    "the file is not ORC, or is corrupt or cut short ({error})"
                ))
            })
        })?;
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

    fn column_id(&self, column: usize) -> usize {
        self.metadata.root_data_type().children()[column]
            .data_type()
            .column_index()
    }
}

impl ColumnarFile for OrcFile {
    fn columns(&self) -> &Fields {
        &self.columns
    }

    fn sections(&self) -> Vec<Section> {
        let sections =
            self.metadata
                .stripe_metadatas()
                .iter()
                .enumerate()
                .map(|(index, stripe)| Section {
                    index,
                    offset: stripe.offset(),
                    bytes: stripe.index_length() + stripe.data_length() + stripe.footer_length(),
                    rows: stripe.number_of_rows(),
                    rows_before: 0,
                });
        sections.collect()
    }

    fn bounds(&self, section: &Section, column: usize) -> Option<(ArrayRef, ArrayRef)> {
        let statistics = self.metadata.stripe_metadatas()[section.index]
            .column_statistics()
            .get(self.column_id(column))?;
        let both: ArrayRef = match statistics.type_statistics()? {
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
        Some((both.slice(0, 1), both.slice(1, 1)))
    }

    fn read(&self, section: &Section, columns: &[usize], _: &[usize]) -> Result<Batches> {
        // When most columns are wanted, one read of the stripe is cheaper than one for each stream.
        let size = self.tail.file().size();
        let ranges = [
            size.saturating_sub(64 << 10)..size,
            section.offset..section.offset + section.bytes,
        ];
        let ranges = if columns.len() * 2 > self.columns().len() {
            &ranges[..]
        } else {
            &ranges[..1]
        };
        let builder = ArrowReaderBuilder::try_new(Chunks::fetch(self.tail.file(), ranges)?)
            .map_err(Error::reading)?;
        let wanted = self.schema.project(columns)?;
        // Only as a decimal does the reader give every ORC time, whatever its year and its fraction.
        let stored = wanted.fields().iter().map(|field| match field.data_type() {
            DataType::Timestamp(..) => field
                .as_ref()
                .clone()
                .with_data_type(DataType::Decimal128(38, 9)),
            _ => field.as_ref().clone(),
        });
        let reader = builder
            .with_projection(ProjectionMask::roots(
                self.metadata.root_data_type(),
                columns.iter().map(|column| self.column_id(*column)),
            ))
            .with_schema(Arc::new(Schema::new(stored.collect::<Fields>())))
            .with_file_byte_range(section.offset as usize..section.offset as usize + 1)
            .with_batch_size(BATCH_ROWS)
            .build();
        let statistics = self.metadata.stripe_metadatas()[section.index].column_statistics();
        let span =
            |column: &usize| match statistics.get(self.column_id(*column))?.type_statistics()? {
                TypeStatistics::Timestamp {
                    min_utc, max_utc, ..
                } => Some(
                    (i128::from(*min_utc) - MILLIS_PER_DAY) * 1_000_000
                        ..(i128::from(*max_utc) + MILLIS_PER_DAY) * 1_000_000,
                ),
                _ => None,
            };
        let spans: Vec<_> = columns.iter().map(span).collect();
        Ok(Box::new(reader.map(move |batch| {
            restore_times(&batch.map_err(Error::reading)?, &wanted, &spans)
        })))
    }
}

/// Arrow's writer stores a time before 1970 with a negative fraction, which orc-rust reads as unsigned: the time comes
/// out 2^64, 2^63 or 2^61 nanoseconds late. It then lies outside the span of its stripe; or, where the writer had
/// whole microseconds, it ends in the 616 that 2^64 does.
fn undo_wrapping(nanos: i128, span: &Range<i128>) -> i128 {
    let is_suspect =
        |bits: &u32| !span.contains(&nanos) || (*bits == 64 && nanos.rem_euclid(1000) == 616);
    // orc-rust has also taken off a second, unless the time is in the last one of 1969.
    let earlier = |bits| {
        Some(nanos - (1i128 << bits)).map(|early| {
            if early < -1_000_000_000 {
                early + 1_000_000_000
            } else {
                early
            }
        })
    };
    [64, 63, 61]
        .into_iter()
        .filter(is_suspect)
        .filter_map(earlier)
        .find(|early| *early < 0 && span.contains(early))
        .unwrap_or(nanos)
}

/// Turns nanoseconds held as decimals back into timestamps: exact ones where 64 bits allow, else microseconds.
fn restore_times(
    batch: &RecordBatch,
    wanted: &Schema,
    spans: &[Option<Range<i128>>],
) -> Result<RecordBatch> {
    let columns = batch.columns().iter().zip(wanted.fields()).zip(spans).map(
        |((array, field), span)| -> ArrayRef {
            let DataType::Timestamp(_, zone) = field.data_type() else {
                return array.clone();
            };
            let nanos = array.as_primitive::<Decimal128Type>();
            let nanos = span
                .as_ref()
                .filter(|span| span.start < 0)
                .map_or(nanos.clone(), |span| {
                    nanos.unary(|nanos| undo_wrapping(nanos, span))
                });
            match nanos.try_unary::<_, TimestampNanosecondType, _>(i64::try_from) {
                Ok(exact) => Arc::new(exact.with_timezone_opt(zone.clone())),
                Err(_) => {
                    let micros = |nanos: i128| {
                        (nanos + 500)
                            .div_euclid(1000)
                            .clamp(i64::MIN.into(), i64::MAX.into()) as i64
                    };
                    Arc::new(
                        nanos
                            .unary::<_, TimestampMicrosecondType>(micros)
                            .with_timezone_opt(zone.clone()),
                    )
                }
            }
        },
    );
    let columns: Vec<ArrayRef> = columns.collect();
    let fields: Fields = columns
        .iter()
        .map(|array| Field::new("", array.data_type().clone(), true))
        .collect();
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(
        Arc::new(Schema::new(fields)),
        columns,
        &options,
    )?)
}
