//! Parquet and ORC: matches fields to a file's columns, skips what statistics rule out, and converts the rest.

mod chunks;
mod orc;
mod parquet;
mod prune;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use ::parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::datatypes::Fields;

pub use self::prune::rules_out;
use crate::convert::{ColumnBuilder, Converted};
use crate::{ColumnType, Decoded, Error, Field, Format, Origin, ReadSpec, Result, SourceFile, abridge};

const BATCH_ROWS: usize = 64 << 10;

/// A row group or a stripe.
struct Section {
    index: usize,
    offset: u64,
    bytes: u64,
    rows: u64,
    rows_before: u64,
}

type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

trait ColumnarFile: Send {
    fn columns(&self) -> &Fields;

    /// In file order. `rows_before` is left to the caller.
    fn sections(&self) -> Vec<Section>;

    /// Arrays of one value each, the least and the greatest, where the file records them.
    fn bounds(&self, section: &Section, column: usize) -> Option<(ArrayRef, ArrayRef)>;

    /// `columns` ascend.
    fn read(&self, section: &Section, columns: &[usize]) -> Result<Batches>;
}

/// `None` for a file of no bytes, which some writers leave for an empty partition.
fn open(file: Arc<dyn SourceFile>, format: &Format) -> Result<Option<Box<dyn ColumnarFile>>> {
    Ok(match format {
        _ if file.size() == 0 => None,
        Format::Orc => Some(Box::new(orc::OrcFile::open(file)?)),
        _ => Some(Box::new(parquet::ParquetFile::open(file)?)),
    })
}

pub(crate) fn infer_fields(file: Arc<dyn SourceFile>, spec: &ReadSpec) -> Result<Vec<(String, ColumnType)>> {
    let columns = open(file, &spec.format)?.map(|file| file.columns().clone()).unwrap_or_default();
    Ok(columns.iter().map(|column| (column.name().clone(), ColumnType::holding(column.data_type()))).collect())
}

pub(crate) struct ColumnarReader {
    spec: Arc<ReadSpec>,
    file: Option<Box<dyn ColumnarFile>>,
    /// The file's column for each field.
    sources: Vec<Option<usize>>,
    projection: Vec<usize>,
    sections: VecDeque<Section>,
    current: Option<(Section, Batches)>,
    rows_before: u64,
    notes: Vec<String>,
}

impl ColumnarReader {
    pub(crate) fn open(file: Arc<dyn SourceFile>, spec: Arc<ReadSpec>, range: Range<u64>) -> Result<Self> {
        let size = file.size();
        let file = open(file, &spec.format)?;
        let (mut sources, mut sections, mut notes) = (Vec::new(), VecDeque::new(), Vec::new());
        if let Some(file) = &file {
            sources = match_fields(&spec, file.columns(), &mut notes)?;
            let mut rows_before = 0;
            for section in file.sections().into_iter().filter(|section| section.rows > 0) {
                // No split would own it, and its rows would be lost.
                if section.offset >= size {
                    return Err(Error::source("the file is corrupt (its footer places rows past its end)"));
                }
                let rows = section.rows;
                sections.extend(range.contains(&section.offset).then_some(Section { rows_before, ..section }));
                rows_before += rows;
            }
        }
        let mut projection: Vec<usize> = spec.wanted.iter().filter_map(|wanted| *sources.get(wanted.field)?).collect();
        projection.sort_unstable();
        projection.dedup();
        Ok(Self { spec, file, sources, projection, sections, current: None, rows_before: 0, notes })
    }

    pub(crate) fn next(&mut self) -> Result<Option<Decoded>> {
        loop {
            if let Some((section, batches)) = &mut self.current {
                if let Some(batch) = batches.next().transpose()? {
                    let input_bytes = (section.bytes as f64 * batch.num_rows() as f64 / section.rows as f64) as u64;
                    return self.decoded(Some(&batch), 0, input_bytes).map(Some);
                }
                if self.rows_before != section.rows_before + section.rows {
                    return Err(Error::source(
                        "the file is corrupt (its footer and its data disagree on the number of rows)",
                    ));
                }
                self.current = None;
            }
            let (Some(file), Some(section)) = (&self.file, self.sections.pop_front()) else { return Ok(None) };
            self.rows_before = section.rows_before;
            let is_ruled_out = self.spec.filters.iter().any(|filter| {
                let bounds = self.sources[filter.field].and_then(|column| file.bounds(&section, column));
                bounds.is_some_and(|(least, greatest)| rules_out(filter, &least, &greatest, self.spec.zone))
            });
            if is_ruled_out {
                return self.decoded(None, section.rows, section.bytes).map(Some);
            }
            let batches = file.read(&section, &self.projection)?;
            self.current = Some((section, batches));
        }
    }

    fn decoded(&mut self, batch: Option<&RecordBatch>, skipped_rows: u64, input_bytes: u64) -> Result<Decoded> {
        let (rows, zone) = (batch.map_or(0, RecordBatch::num_rows), self.spec.zone);
        let columns = self.spec.wanted.iter().map(|wanted| {
            let place = self.sources[wanted.field].and_then(|column| self.projection.binary_search(&column).ok());
            let Some(array) = batch.zip(place).map(|(batch, place)| batch.column(place)) else {
                let kind = wanted.kind.as_ref().unwrap_or(&ColumnType::String);
                let value = ColumnBuilder::single(kind, zone, self.spec.fields[wanted.field].default.as_deref()).array;
                return Ok(arrow::compute::take(&value, &UInt32Array::from_value(0, rows), None)?.into());
            };
            wanted.convert(array, zone)
        });
        let columns = columns.collect::<Result<Vec<Converted>>>()?;
        let origin = Origin::Rows { rows_before: self.rows_before };
        self.rows_before += rows as u64;
        Ok(Decoded {
            rows,
            columns,
            broken: Vec::new(),
            skipped_rows,
            notes: std::mem::take(&mut self.notes),
            input_bytes,
            origin,
        })
    }
}

fn match_fields(spec: &ReadSpec, columns: &Fields, notes: &mut Vec<String>) -> Result<Vec<Option<usize>>> {
    let ids: Vec<Option<i32>> =
        columns.iter().map(|column| column.metadata().get(PARQUET_FIELD_ID_META_KEY)?.parse().ok()).collect();
    let names: Vec<String> = columns.iter().map(|column| column.name().to_lowercase()).collect();
    let find = |field: &Field| match field.id {
        Some(id) if ids.iter().any(Option::is_some) => ids.iter().position(|own| *own == Some(id)),
        _ => columns
            .find(&field.name)
            .map(|(index, _)| index)
            .or_else(|| names.iter().position(|name| *name == field.name.to_lowercase())),
    };
    let sources: Vec<Option<usize>> = spec.fields.iter().map(find).collect();
    let matches_none = sources.iter().all(Option::is_none);
    // Hive once wrote ORC without names.
    if matches_none && names.len() == sources.len() && names.iter().all(|name| name.starts_with("_col")) {
        return Ok((0..names.len()).map(Some).collect());
    }
    let lacking =
        spec.wanted.iter().filter(|wanted| sources[wanted.field].is_none()).map(|wanted| &spec.fields[wanted.field]);
    // A table's older files lack the columns that were added since.
    for field in lacking.filter(|field| field.id.is_none()) {
        if matches_none || !field.optional {
            let names = abridge(names.join(", ").as_bytes());
            return Err(Error::source(format_args!("the file has no column {}. Its columns are {names}", field.name)));
        }
        notes.push(format!(
            "there is no column {}, so it is loaded as {}",
            field.name,
            field.default.as_deref().unwrap_or("NULL")
        ));
    }
    Ok(sources)
}
