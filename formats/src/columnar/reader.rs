//! Reads a split of a columnar file: skips what statistics rule out, drops deleted rows, and
//! converts the rest.

use std::collections::VecDeque;
use std::iter::Peekable;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, UInt32Array};
use arrow::compute::{filter_record_batch, take};
use arrow::datatypes::{Field, Fields};
use roaring::RoaringTreemap;
use tideload_base::{ColumnType, Error, Result, SourceFile};

use super::by_name::match_fields;
use super::{Batches, ColumnarFile, ColumnarFormat, Section, rules_out, uuids};
use crate::convert::{ColumnBuilder, Converted, Spelling, Zone, convert_array};
use crate::data_file::{Deletes, Entry, EqualityDeletes, Projection, Source};
use crate::decoded::{Decoded, Origin, RowPositions};
use crate::limit::BatchLimit;
use crate::reader::OpenSplit;
use crate::spec::{ReadSpec, Wanted};

/// An open split of a columnar file.
pub(super) struct ColumnarReader {
    spec: Arc<ReadSpec>,
    /// This is `None` for a file of no bytes.
    file: Option<Box<dyn ColumnarFile>>,
    projection: Projection,
    /// Where each field of the spec comes from, unless the file lacks it or nothing asks for it.
    sources: Vec<Option<Source>>,
    /// The file's columns that are read, in order.
    columns: Vec<usize>,
    /// Those of `columns` that are wanted in nanoseconds.
    in_nanoseconds: Vec<usize>,
    /// The rows that are deleted by position.
    deleted: RoaringTreemap,
    equality_deletes: Vec<KeyedDeletes>,
    /// The split's sections that have not been started.
    sections: VecDeque<Section>,
    current: Option<OpenSection>,
    /// The position in the file of the next row.
    rows_before: u64,
    /// The bytes that batches have accounted for, in a file whose rows are uncounted.
    bytes_before: u64,
    /// The notes about the file's columns, which go out with the first batch.
    notes: Vec<String>,
}

/// The section that is being read.
struct OpenSection {
    section: Section,
    batches: Peekable<Batches>,
}

/// Equality deletes, with where the data file has each column that they compare.
struct KeyedDeletes {
    deletes: EqualityDeletes,
    sources: Vec<Source>,
}

/// Returns the sections that start within `range`.
fn owned_sections(
    file: &dyn ColumnarFile,
    size: u64,
    range: Range<u64>,
) -> Result<VecDeque<Section>> {
    let mut sections = VecDeque::new();
    let mut rows_before = 0;
    for mut section in file.sections() {
        if section.rows == 0 {
            continue;
        }
        // No split would own it, and its rows would be lost.
        if section.offset >= size {
            return Err(Error::source(
                "the file is corrupt (its footer places rows past its end)",
            ));
        }
        section.rows_before = rows_before;
        rows_before += section.rows;
        if range.contains(&section.offset) {
            sections.push_back(section);
        }
    }
    Ok(sections)
}

impl ColumnarReader {
    /// Reads the footer, and decides which sections and columns to read.
    pub(super) fn open(
        format: &ColumnarFormat,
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
            bytes_before: 0,
            notes: Vec::new(),
        };
        let Some(file) = format.open_file(file)? else {
            return Ok(reader);
        };
        reader.sections = owned_sections(&*file, size, range)?;
        reader.find_sources(file.columns())?;
        for wanted in &spec.wanted {
            let kind = match &spec.fields[wanted.field].in_table {
                Some(field) => Some(&field.kind),
                None => wanted.kind.as_ref(),
            };
            reader.include(reader.column_of(wanted.field), kind);
        }
        reader.file = Some(file);
        Ok(reader)
    }

    /// Finds the fields of a statement by their names, and those of a table by its projection.
    fn find_sources(&mut self, columns: &Fields) -> Result<()> {
        for column in match_fields(&self.spec, columns, &mut self.notes)? {
            self.sources.push(column.map(|index| Source::Stored {
                index,
                children: Vec::new(),
            }));
        }
        let wanted = self.spec.wanted.iter().map(|wanted| wanted.field);
        let filtered = self.spec.filters.iter().map(|filter| filter.field);
        let mut indexes = Vec::new();
        let mut fields = Vec::new();
        for index in wanted.chain(filtered) {
            if let Some(field) = &self.spec.fields[index].in_table {
                indexes.push(index);
                fields.push(field);
            }
        }
        let sources = self.projection.find_all(&fields, columns)?;
        for (index, source) in indexes.into_iter().zip(sources) {
            self.sources[index] = Some(source);
        }
        Ok(())
    }

    /// Returns the limit of a batch as the file has it, before the columns that it lacks are added.
    fn limit(&self) -> BatchLimit {
        let mut added = 0;
        for wanted in &self.spec.wanted {
            let default = &self.spec.fields[wanted.field].default;
            added += match &self.sources[wanted.field] {
                Some(Source::Stored { .. }) => 0,
                Some(Source::Constant(value)) => {
                    value.to_data().get_slice_memory_size().unwrap_or(0)
                }
                None => 16 + default.as_ref().map_or(0, String::len),
            };
        }
        self.spec.limit.with_added(added)
    }

    /// Returns the file's column that holds a field of the spec.
    fn column_of(&self, field: usize) -> Option<usize> {
        self.sources[field].as_ref()?.index()
    }

    /// Adds a column of the file to those that are read. `kind` is the type that it is wanted in.
    fn include(&mut self, column: Option<usize>, kind: Option<&ColumnType>) {
        let Some(column) = column else { return };
        if let Err(place) = self.columns.binary_search(&column) {
            self.columns.insert(place, column);
        }
        if kind.is_some_and(|kind| kind.has_leaf(&ColumnType::is_in_nanoseconds)) {
            self.in_nanoseconds.push(column);
        }
    }

    /// Returns whether any section of the split survives the filters.
    pub(super) fn will_read_rows(&self) -> bool {
        self.sections
            .iter()
            .any(|section| !self.is_ruled_out(section))
    }

    /// Makes the reader leave out deleted rows. Call it before the first batch is read.
    pub(super) fn set_deletes(&mut self, deletes: Deletes) -> Result<()> {
        let Some(file) = &self.file else {
            return Ok(());
        };
        let columns = file.columns().clone();
        self.deleted = deletes.positions;
        for deletes in deletes.equality {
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

    /// Returns whether a section's statistics show that none of its rows meets the filters.
    fn is_ruled_out(&self, section: &Section) -> bool {
        let Some(file) = &self.file else {
            return true;
        };
        for filter in &self.spec.filters {
            // A file may hold wall-clock times for a column that the table takes as instants.
            if let Some(field) = &self.spec.fields[filter.field].in_table
                && field.kind.is_instant()
            {
                continue;
            }
            // The bounds are those of the values before any property has changed them.
            if self.spec.spelling_of(filter.field) != *Spelling::PLAIN {
                continue;
            }
            if let Some(column) = self.column_of(filter.field)
                && let Some(bounds) = file.bounds(section, column)
                && let Ok(least) = self.as_meant(filter.field, bounds.least)
                && let Ok(greatest) = self.as_meant(filter.field, bounds.greatest)
                && rules_out(filter, &least, &greatest, self.zone_of(filter.field))
            {
                return true;
            }
        }
        false
    }

    /// Returns the file and its column for a field, unless the field is a table's. Iceberg says how
    /// a table's files are read, whatever their writer noted in them.
    fn marked_column(&self, field: usize) -> Option<(&dyn ColumnarFile, usize)> {
        if self.spec.fields[field].in_table.is_some() {
            return None;
        }
        Some((self.file.as_deref()?, self.column_of(field)?))
    }

    fn as_meant(&self, field: usize, array: ArrayRef) -> Result<ArrayRef> {
        match self.marked_column(field) {
            Some((file, column)) => file.as_meant(column, array, self.spec.zone),
            None => Ok(array),
        }
    }

    /// Returns the zone in which a field's instants and wall-clock times become each other.
    fn zone_of(&self, field: usize) -> Zone {
        let marked = self
            .marked_column(field)
            .and_then(|(file, column)| file.writer_zone(column));
        marked.unwrap_or(self.spec.zone)
    }

    /// Returns the next batch of the section that is being read, and closes that after its last.
    fn next_in_section(&mut self) -> Result<Option<Decoded>> {
        let Some(OpenSection { section, batches }) = &mut self.current else {
            return Ok(None);
        };
        if section.rows == Section::UNCOUNTED {
            let Some(batch) = batches.next().transpose()? else {
                self.current = None;
                return Ok(None);
            };
            let bytes_read = self.file.as_ref().map_or(0, |file| file.bytes_read());
            let input_bytes = bytes_read - std::mem::replace(&mut self.bytes_before, bytes_read);
            return self.decode(batch, input_bytes).map(Some);
        }
        let section_end = section.rows_before + section.rows;
        let Some(batch) = batches.next().transpose()? else {
            if self.rows_before != section_end {
                return Err(Error::source(
                    "the file is corrupt (its footer and its data disagree on the number of rows)",
                ));
            }
            self.current = None;
            return Ok(None);
        };
        let rows = batch.num_rows() as u64;
        let input_bytes = (section.bytes as f64 * rows as f64 / section.rows as f64) as u64;
        // Closing the section now lets `is_done` answer without another call.
        if self.rows_before + rows == section_end && batches.peek().is_none() {
            self.current = None;
        }
        self.decode(batch, input_bytes).map(Some)
    }

    /// Returns a batch of no rows, which accounts for a section that is not read.
    fn skip(&mut self, section: &Section) -> Result<Decoded> {
        let mut columns = Vec::with_capacity(self.spec.wanted.len());
        for wanted in &self.spec.wanted {
            columns.push(self.stand_in(wanted, 0)?);
        }
        Ok(Decoded {
            rows: 0,
            columns,
            broken: Vec::new(),
            skipped_rows: section.rows,
            blank_rows: 0,
            member: None,
            notes: std::mem::take(&mut self.notes),
            input_bytes: section.bytes,
            origin: Origin::Rows(RowPositions::after(self.rows_before)),
        })
    }

    /// Drops the deleted rows of a batch, and converts the rest.
    fn decode(&mut self, mut batch: RecordBatch, input_bytes: u64) -> Result<Decoded> {
        let mut positions = RowPositions::after(self.rows_before);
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
            blank_rows: 0,
            member: None,
            notes: std::mem::take(&mut self.notes),
            input_bytes,
            origin: Origin::Rows(positions),
        })
    }

    /// Returns a column of the file, out of a batch that has only those that are read.
    fn array(&self, batch: &RecordBatch, column: usize) -> ArrayRef {
        let place = self.columns.partition_point(|read| *read < column);
        batch.column(place).clone()
    }

    /// Returns which rows are not deleted, or `None` if the file has no deletes. `first` is the
    /// position of the batch in the file.
    fn live_rows(&self, batch: &RecordBatch, first: u64) -> Result<Option<BooleanArray>> {
        if self.deleted.is_empty() && self.equality_deletes.is_empty() {
            return Ok(None);
        }
        let rows = batch.num_rows();
        let mut is_live = vec![true; rows];
        let mut deleted = self.deleted.iter();
        deleted.advance_to(first);
        for position in deleted.take_while(|position| *position < first + rows as u64) {
            is_live[(position - first) as usize] = false;
        }
        let array = |column| self.array(batch, column);
        for KeyedDeletes { deletes, sources } in &self.equality_deletes {
            let mut keys = Vec::new();
            for (key, source) in deletes.columns.iter().zip(sources) {
                keys.push(Projection::read(key, source, &array, rows)?);
            }
            deletes.apply(&keys, &mut is_live)?;
        }
        Ok(Some(is_live.into()))
    }

    /// Makes one wanted column from a batch of the file.
    fn convert(
        &self,
        wanted: &Wanted,
        batch: &RecordBatch,
        positions: &RowPositions,
    ) -> Result<Converted> {
        let rows = batch.num_rows();
        let Some(source) = &self.sources[wanted.field] else {
            return self.stand_in(wanted, rows);
        };
        let Some(field) = &self.spec.fields[wanted.field].in_table else {
            return match self.marked_column(wanted.field) {
                Some((file, column)) => {
                    self.convert_by_name(wanted, &file.columns()[column], self.array(batch, column))
                }
                None => self.stand_in(wanted, rows),
            };
        };

        // A table's field first takes the table's type, and only then the wanted one.
        let mut column =
            Projection::read(field, source, &|column| self.array(batch, column), rows)?;
        self.projection
            .inherit(field, &mut column, &|row| positions.of(row))?;
        if let Some(kind) = &wanted.kind
            && *kind != field.kind
        {
            return Ok(convert_array(&column.array, kind, self.spec.zone)?.after(column.issues));
        }
        Ok(column)
    }

    /// Makes a wanted column from the file's column of its name.
    fn convert_by_name(
        &self,
        wanted: &Wanted,
        stored: &Field,
        array: ArrayRef,
    ) -> Result<Converted> {
        let zone = self.zone_of(wanted.field);
        let mut column = Converted::from(self.as_meant(wanted.field, array)?);
        if let Some(kind) = uuids::first_kind(stored, wanted.kind.as_ref()) {
            column = convert_array(&column.array, &kind, zone)?;
        }
        Ok(self
            .spec
            .convert(wanted, &column.array, zone)?
            .after(column.issues))
    }

    /// Returns a column that has the field's default in every row.
    fn stand_in(&self, wanted: &Wanted, rows: usize) -> Result<Converted> {
        let field = &self.spec.fields[wanted.field];
        let wanted_kind = self.spec.kind_of(wanted);
        let kind = if let Some(kind) = &wanted_kind {
            kind
        } else if let Some(in_table) = &field.in_table {
            &in_table.kind
        } else {
            &ColumnType::String
        };
        let value = ColumnBuilder::single(kind, self.spec.zone, field.default.as_deref()).array;
        Ok(take(&value, &UInt32Array::from_value(0, rows), None)?.into())
    }
}

impl OpenSplit for ColumnarReader {
    fn next(&mut self, _builders: &mut [ColumnBuilder]) -> Result<Option<Decoded>> {
        loop {
            if let Some(decoded) = self.next_in_section()? {
                return Ok(Some(decoded));
            }
            let Some(file) = &self.file else {
                return Ok(None);
            };
            let Some(section) = self.sections.pop_front() else {
                return Ok(None);
            };
            self.rows_before = section.rows_before;
            if self.is_ruled_out(&section) {
                return self.skip(&section).map(Some);
            }
            let limit = self.limit();
            let batches = file.read(&section, &self.columns, &self.in_nanoseconds, limit)?;
            // The file can only estimate the size of its rows.
            let batches: Batches = Box::new(batches.flat_map(move |batch| match batch {
                Ok(batch) => limit.cut(batch).into_iter().map(Ok).collect(),
                Err(error) => vec![Err(error)],
            }));
            self.current = Some(OpenSection {
                section,
                batches: batches.peekable(),
            });
        }
    }

    fn is_done(&self) -> bool {
        self.current.is_none() && self.sections.is_empty()
    }
}
