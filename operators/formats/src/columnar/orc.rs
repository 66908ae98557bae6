//! The stripes of an ORC file.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Date32Array, Int64Array, RecordBatch, RecordBatchOptions, StringArray};
use arrow::datatypes::*;
use orc_rust::ArrowReaderBuilder;
use orc_rust::projection::ProjectionMask;
use orc_rust::reader::metadata::FileMetadata;
use orc_rust::statistics::TypeStatistics;

use super::chunks::Chunks;
use super::{BATCH_ROWS, Batches, ColumnarFile, Section};
use crate::{Error, Result, SourceFile};

pub(super) struct OrcFile {
    tail: Chunks,
    metadata: FileMetadata,
    schema: SchemaRef,
}

impl OrcFile {
    pub(super) fn open(file: Arc<dyn SourceFile>) -> Result<Self> {
        let tail = Chunks::tail(file)?;
        let builder = ArrowReaderBuilder::try_new(tail.clone()).map_err(|error| {
            Error::find_in(&error).unwrap_or_else(|| {
                Error::source(format_args!("the file is not ORC, or is corrupt or cut short ({error})"))
            })
        })?;
        Ok(Self { tail, metadata: builder.file_metadata().clone(), schema: builder.schema() })
    }

    fn column_id(&self, column: usize) -> usize {
        self.metadata.root_data_type().children()[column].data_type().column_index()
    }
}

impl ColumnarFile for OrcFile {
    fn columns(&self) -> &Fields {
        self.schema.fields()
    }

    fn sections(&self) -> Vec<Section> {
        let sections = self.metadata.stripe_metadatas().iter().enumerate().map(|(index, stripe)| Section {
            index,
            offset: stripe.offset(),
            bytes: stripe.index_length() + stripe.data_length() + stripe.footer_length(),
            rows: stripe.number_of_rows(),
            rows_before: 0,
        });
        sections.collect()
    }

    fn bounds(&self, section: &Section, column: usize) -> Option<(ArrayRef, ArrayRef)> {
        let statistics =
            self.metadata.stripe_metadatas()[section.index].column_statistics().get(self.column_id(column))?;
        let both: ArrayRef = match statistics.type_statistics()? {
            TypeStatistics::Integer { min, max, .. } => Arc::new(Int64Array::from(vec![*min, *max])),
            TypeStatistics::Date { min, max } => Arc::new(Date32Array::from(vec![*min, *max])),
            TypeStatistics::String { lower_bound, upper_bound, is_exact_min: true, is_exact_max: true, .. } => {
                Arc::new(StringArray::from(vec![lower_bound.as_str(), upper_bound]))
            }
            _ => return None,
        };
        Some((both.slice(0, 1), both.slice(1, 1)))
    }

    fn read(&self, section: &Section, columns: &[usize]) -> Result<Batches> {
        // When most columns are wanted, one read of the stripe is cheaper than one for each stream.
        let size = self.tail.file().size();
        let ranges = [size.saturating_sub(64 << 10)..size, section.offset..section.offset + section.bytes];
        let ranges = if columns.len() * 2 > self.columns().len() { &ranges[..] } else { &ranges[..1] };
        let builder = ArrowReaderBuilder::try_new(Chunks::fetch(self.tail.file(), ranges)?).map_err(Error::reading)?;
        let wanted = self.schema.project(columns)?;
        // Only as a decimal does the reader give every ORC time, whatever its year and its fraction.
        let stored = wanted.fields().iter().map(|field| match field.data_type() {
            DataType::Timestamp(..) => field.as_ref().clone().with_data_type(DataType::Decimal128(38, 9)),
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
        Ok(Box::new(reader.map(move |batch| restore_times(&batch.map_err(Error::reading)?, &wanted))))
    }
}

/// Turns nanoseconds held as decimals back into timestamps: exact ones where 64 bits allow, else microseconds.
fn restore_times(batch: &RecordBatch, wanted: &Schema) -> Result<RecordBatch> {
    let columns = batch.columns().iter().zip(wanted.fields()).map(|(array, field)| -> ArrayRef {
        let DataType::Timestamp(_, zone) = field.data_type() else { return array.clone() };
        let nanos = array.as_primitive::<Decimal128Type>();
        match nanos.try_unary::<_, TimestampNanosecondType, _>(i64::try_from) {
            Ok(exact) => Arc::new(exact.with_timezone_opt(zone.clone())),
            Err(_) => {
                let micros =
                    |nanos: i128| (nanos + 500).div_euclid(1000).clamp(i64::MIN.into(), i64::MAX.into()) as i64;
                Arc::new(nanos.unary::<_, TimestampMicrosecondType>(micros).with_timezone_opt(zone.clone()))
            }
        }
    });
    let columns: Vec<ArrayRef> = columns.collect();
    let fields: Fields = columns.iter().map(|array| Field::new("", array.data_type().clone(), true)).collect();
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)?)
}
