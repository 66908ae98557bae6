//! Reads a group of cells that are written in their source's own way, as far as that can be done
//! in bulk. `builder.rs` has the same rules for one value.

use tideload_base::ColumnType;

use super::cells::Cell;
use super::lanes::{self, GROUP_CELLS, REFUSED};
use super::separators::Separators;
use super::spelling::{BinaryFormat, Spelling, Writer};
use super::time_format::TimeFormat;
use super::{Zone, fast};

/// The parts of a [`Spelling`] that matter to one type, ready for use.
pub(super) struct Reading {
    nulls: Vec<Vec<u8>>,
    pub trims: bool,
    pub time_format: Option<TimeFormat>,
    pub separators: Option<Separators>,
    pub binary: Option<BinaryFormat>,
    pub writer: Writer,
}

impl Reading {
    /// Returns `None` if the spelling makes no difference to values of this type.
    pub(super) fn of(spelling: &Spelling, kind: &ColumnType) -> Option<Self> {
        let has_own_form = match spelling.writer {
            Writer::Postgres => kind.is_binary(),
            Writer::MySql => *kind == ColumnType::Boolean,
            Writer::Hive(_) | Writer::Unknown => false,
        };
        let keeps_spaces = kind.is_text() || kind.is_binary() || kind.is_nested();
        let mut reading = Self {
            nulls: spelling
                .nulls
                .iter()
                .map(|text| text.clone().into_bytes())
                .collect(),
            trims: spelling.trims_spaces || !keeps_spaces,
            time_format: spelling.time_format(kind).map(TimeFormat::new),
            separators: spelling.separators().filter(|_| kind.is_number()),
            binary: spelling.binary.filter(|_| kind.is_binary()),
            writer: spelling.writer.clone(),
        };
        if spelling.spares_text && (kind.is_text() || kind.is_binary()) {
            reading.nulls.clear();
            reading.trims = false;
        }
        let matters = has_own_form
            || reading.binary.is_some()
            || !reading.nulls.is_empty()
            || (reading.trims && keeps_spaces)
            || reading.time_format.is_some()
            || reading.separators.is_some();
        matters.then_some(reading)
    }

    pub(super) fn has_nulls(&self) -> bool {
        !self.nulls.is_empty()
    }

    #[inline]
    pub(super) fn means_null(&self, text: &[u8]) -> bool {
        self.nulls
            .iter()
            .any(|null| null.len() == text.len() && null.first() == text.first() && null == text)
    }

    /// Drops the spaces around the values, and marks those that mean NULL.
    pub(super) fn tidy(&self, data: &[u8], cells: &mut [Cell]) {
        for cell in cells.iter_mut().filter(|cell| cell.is_verbatim()) {
            if self.trims {
                *cell = cell.trimmed(data);
            }
            if self.means_null(&data[cell.span()]) {
                *cell = Cell::NULL;
            }
        }
    }

    /// Does as [`lanes::parse`].
    pub(super) fn parse(
        &self,
        kind: &ColumnType,
        zone: Zone,
        data: &[u8],
        cells: &[Cell],
        numbers: &mut [i64],
    ) {
        if let Some(format) = &self.time_format {
            for (cell, number) in cells.iter().zip(numbers) {
                *number = time_of(*cell, data, format, kind, zone).unwrap_or(REFUSED);
            }
        } else if let Some(separators) = &self.separators {
            let mut text = Vec::with_capacity(16 * GROUP_CELLS);
            let mut plain = [Cell::NULL; GROUP_CELLS];
            for (cell, plain) in cells.iter().zip(&mut plain) {
                let start = text.len();
                *plain = if !cell.is_verbatim() {
                    *cell
                } else if separators.rewrite(&data[cell.span()], &mut text).is_some() {
                    Cell::at(start..text.len())
                } else {
                    Cell::INDIRECT
                };
            }
            // The parsers are quickest where they can read past the end of a value.
            text.extend([0; 64]);
            parse_plain(kind, zone, &text, &plain[..cells.len()], numbers);
        } else {
            parse_plain(kind, zone, data, cells, numbers);
        }
    }
}

fn parse_plain(kind: &ColumnType, zone: Zone, data: &[u8], cells: &[Cell], numbers: &mut [i64]) {
    lanes::parse(kind, data, cells, numbers);
    fast::parse_refused(kind, zone, data, cells, numbers);
}

/// Returns the number of a time that is read without any change.
#[inline]
fn time_of(
    cell: Cell,
    data: &[u8],
    format: &TimeFormat,
    kind: &ColumnType,
    zone: Zone,
) -> Option<i64> {
    if lanes::is_blank(cell) {
        return Some(0);
    }
    if !cell.is_verbatim() {
        return None;
    }
    match format.read(&data[cell.span()])?.stored_as(kind, zone)? {
        (number, None) => Some(number),
        (_, Some(_)) => None,
    }
}
