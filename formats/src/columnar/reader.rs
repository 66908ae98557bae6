//! Reads a split of a columnar file: skips what statistics rule out, drops deleted rows, and converts the rest.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, UInt32Array};
use arrow::compute::{filter_record_batch, take};
use roaring::RoaringTreemap;
use tideload_base::{ColumnType, Error, Result, SourceFile};

use super::by_name::match_fields;
use super::{Batches, ColumnarFile, Section, open, rules_out};
use crate::convert::{ColumnBuilder, Converted, convert_array};
use crate::table::{Entry, EqualityDeletes, InTable, KeyCache, Projection, Source, positions};
use crate::{Decoded, Origin, ReadSpec, RowPositions, Wanted};

pub(crate) struct ColumnarReader {
    spec: Arc<ReadSpec>,
    file: Option<Box<dyn ColumnarFile>>,
    projection: Projection,
    /// By field. `None` for one that a source file lacks, or that nothing asks for.
    sources: Vec<Option<Source>>,
    /// The file's columns that are read, in order, and those of them that are wanted in nanoseconds.
    columns: Vec<usize>,
    in_nanoseconds: Vec<usize>,
    deleted: RoaringTreemap,
    equality_deletes: Vec<KeyedDeletes>,
    sections: VecDeque<Section>,
    current: Option<(Section, Batches)>,
    rows_before: u64,
    notes: Vec<String>,
}

/// Equality deletes, with where the data file has each column that they compare.
struct KeyedDeletes {
    deletes: EqualityDeletes,
    sources: Vec<Source>,
}

/// The sections that start within `range`.
fn owned_sections(
    file: &dyn ColumnarFile,
    size: u64,
    range: Range<u64>,
) -> Result<VecDeque<Section>> {
    let mut sections = VecDeque::new();
    let mut rows_before = 0;
    for section in file
        .sections()
        .into_iter()
        .filter(|section| section.rows > 0)
    {
        // No split would own it, and its rows would be lost.
        if section.offset >= size {
            return Err(Error::source(
                "the file is corrupt (its footer places rows past its end)",
            ));
        }
        let rows = section.rows;
        if range.contains(&section.offset) {
            sections.push_back(Section {
                rows_before,
                ..section
            });
        }
        rows_before += rows;
    }
    Ok(sections)
}

impl ColumnarReader {
    pub(crate) fn open(
        file: Arc<dyn SourceFile>,
        spec: Arc<ReadSpec>,
        range: Range<u64>,
        entry: &Entry,
    ) -> Result<Self> {
        let size = file.size();
        let mut reader = Self {
            spec: spec.clone(),
            file: None,
            projection: Projection::new(entry),
            sources: Vec::new(),
            columns: Vec::new(),
            in_nanoseconds: Vec::new(),
            deleted: RoaringTreemap::new(),
            equality_deletes: Vec::new(),
            sections: VecDeque::new(),
            current: None,
            rows_before: 0,
            notes: Vec::new(),
        };
        let Some(file) = open(file, &spec.format)? else {
            return Ok(reader);
        };
        reader.sections = owned_sections(&*file, size, range)?;
        for index in match_fields(&spec, file.columns(), &mut reader.notes)? {
            reader.sources.push(index.map(|index| Source::Stored {
                index,
                children: Vec::new(),
            }));
        }
        let wanted_fields = spec.wanted.iter().map(|wanted| wanted.field);
        for index in wanted_fields.chain(spec.filters.iter().map(|filter| filter.field)) {
            if let Some(field) = &spec.fields[index].in_table {
                reader.sources[index] = Some(reader.projection.find(field, file.columns())?);
            }
        }
        for wanted in &spec.wanted {
            let in_table = spec.fields[wanted.field]
                .in_table
                .as_ref()
                .map(|field| &field.kind);
            reader.include(
                reader.column_of(wanted.field),
                in_table.or(wanted.kind.as_ref()),
            );
        }
        reader.file = Some(file);
        Ok(reader)
    }

    fn column_of(&self, field: usize) -> Option<usize> {
        self.sources[field].as_ref()?.index()
    }

    /// Has a column of the file read, for a value of this type.
    fn include(&mut self, column: Option<usize>, kind: Option<&ColumnType>) {
        let Some(column) = column else { return };
        if let Err(place) = self.columns.binary_search(&column) {
            self.columns.insert(place, column);
        }
        if kind.is_some_and(|kind| kind.has_leaf(&ColumnType::is_in_nanoseconds)) {
            self.in_nanoseconds.push(column);
        }
    }

    /// Reads the deletes, unless no row of the split will be read.
    pub(crate) fn load_deletes(&mut self, table: InTable, cache: &mut KeyCache) -> Result<()> {
        let Some(file) = &self.file else {
            return Ok(());
        };
        if table.entry.deletes.is_empty()
            || self
                .sections
                .iter()
                .all(|section| self.is_ruled_out(&**file, section))
        {
            return Ok(());
        }
        let columns = file.columns().clone();
        self.deleted = positions::deleted(table)?;
        for deletes in EqualityDeletes::read_all(table, cache)? {
            let mut sources = Vec::new();
            for key in &deletes.columns {
                let source = self.projection.find(key, &columns)?;
                self.include(source.index(), Some(&key.kind));
                sources.push(source);
            }
            self.equality_deletes
                .push(KeyedDeletes { deletes, sources });
        }
        Ok(())
    }

    fn is_ruled_out(&self, file: &dyn ColumnarFile, section: &Section) -> bool {
        self.spec.filters.iter().any(|filter| {
            // A file may hold wall-clock times for a column that the table takes as instants.
            if self.spec.fields[filter.field]
                .in_table
                .as_ref()
                .is_some_and(|field| field.kind.is_instant())
            {
                return false;
            }
            let bounds = self
                .column_of(filter.field)
                .and_then(|column| file.bounds(section, column));
            bounds.is_some_and(|(least, greatest)| {
                rules_out(filter, &least, &greatest, self.spec.zone)
            })
        })
    }

    pub(crate) fn next(&mut self) -> Result<Option<Decoded>> {
        loop {
            if let Some((section, batches)) = &mut self.current {
                if let Some(batch) = batches.next().transpose()? {
                    let input_bytes = (section.bytes as f64 * batch.num_rows() as f64
                        / section.rows as f64) as u64;
                    return self.decode(batch, input_bytes).map(Some);
                }
                if self.rows_before != section.rows_before + section.rows {
                    return Err(Error::source(
                        "the file is corrupt (its footer and its data disagree on the number of rows)",
                    ));
                }
                self.current = None;
            }
            let Some(file) = &self.file else {
                return Ok(None);
            };
            let Some(section) = self.sections.pop_front() else {
                return Ok(None);
            };
            self.rows_before = section.rows_before;
            if self.is_ruled_out(&**file, &section) {
                return self.skip(&section).map(Some);
            }
            let batches = file.read(&section, &self.columns, &self.in_nanoseconds)?;
            self.current = Some((section, batches));
        }
    }

    /// A batch of no rows, which accounts for a section.
    fn skip(&mut self, section: &Section) -> Result<Decoded> {
        let columns = self
            .spec
            .wanted
            .iter()
            .map(|wanted| self.stand_in(wanted, 0))
            .collect::<Result<_>>()?;
        Ok(Decoded {
            rows: 0,
            columns,
            broken: Vec::new(),
            skipped_rows: section.rows,
            notes: std::mem::take(&mut self.notes),
            input_bytes: section.bytes,
            origin: Origin::Rows(RowPositions {
                rows_before: self.rows_before,
                live: None,
            }),
        })
    }

    fn decode(&mut self, mut batch: RecordBatch, input_bytes: u64) -> Result<Decoded> {
        let mut positions = RowPositions {
            rows_before: self.rows_before,
            live: None,
        };
        self.rows_before += batch.num_rows() as u64;
        if let Some(is_live) = self.live_rows(&batch, positions.rows_before)? {
            positions.live = Some(is_live.values().set_indices_u32().collect());
            batch = filter_record_batch(&batch, &is_live)?;
        }
        let mut columns = Vec::with_capacity(self.spec.wanted.len());
        for wanted in &self.spec.wanted {
            columns.push(self.convert(wanted, &batch, &positions)?);
        }
        Ok(Decoded {
            rows: batch.num_rows(),
            columns,
            broken: Vec::new(),
            skipped_rows: 0,
            notes: std::mem::take(&mut self.notes),
            input_bytes,
            origin: Origin::Rows(positions),
        })
    }

    /// A column of the file, out of a batch that has only those that are read.
    fn array(&self, batch: &RecordBatch, column: usize) -> ArrayRef {
        batch
            .column(self.columns.partition_point(|read| *read < column))
            .clone()
    }

    /// `None` if the file has no deletes.
    fn live_rows(&self, batch: &RecordBatch, first: u64) -> Result<Option<BooleanArray>> {
        if self.deleted.is_empty() && self.equality_deletes.is_empty() {
            return Ok(None);
        }
        let rows = batch.num_rows();
        let mut is_live: Vec<bool> = (first..first + rows as u64)
            .map(|row| !self.deleted.contains(row))
            .collect();
        for KeyedDeletes { deletes, sources } in &self.equality_deletes {
            let mut keys = Vec::new();
            for (key, source) in deletes.columns.iter().zip(sources) {
                keys.push(Projection::read(
                    key,
                    source,
                    &|column| self.array(batch, column),
                    rows,
                )?);
            }
            deletes.apply(&keys, &mut is_live)?;
        }
        Ok(Some(is_live.into()))
    }

    fn convert(
        &self,
        wanted: &Wanted,
        batch: &RecordBatch,
        positions: &RowPositions,
    ) -> Result<Converted> {
        let rows = batch.num_rows();
        match (
            &self.spec.fields[wanted.field].in_table,
            &self.sources[wanted.field],
        ) {
            (Some(field), Some(source)) => {
                let mut column =
                    Projection::read(field, source, &|column| self.array(batch, column), rows)?;
                self.projection
                    .inherit(field, &mut column, &|row| positions.of(row))?;
                let Some(kind) = wanted.kind.as_ref().filter(|kind| **kind != field.kind) else {
                    return Ok(column);
                };
                let mut converted = convert_array(&column.array, kind, self.spec.zone)?;
                converted.issues.append(&mut column.issues);
                converted.issues.sort_by_key(|issue| issue.row);
                Ok(converted)
            }
            (_, Some(Source::Stored { index, .. })) => {
                wanted.convert(&self.array(batch, *index), self.spec.zone)
            }
            _ => self.stand_in(wanted, rows),
        }
    }

    /// The field's default, in every row.
    fn stand_in(&self, wanted: &Wanted, rows: usize) -> Result<Converted> {
        let field = &self.spec.fields[wanted.field];
        let in_table = field.in_table.as_ref().map(|field| &field.kind);
        let kind = wanted
            .kind
            .as_ref()
            .or(in_table)
            .unwrap_or(&ColumnType::String);
        let value = ColumnBuilder::single(kind, self.spec.zone, field.default.as_deref()).array;
        Ok(take(&value, &UInt32Array::from_value(0, rows), None)?.into())
    }
}
