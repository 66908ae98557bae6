//! Takes a column apart into its leaves, each with the levels by which Parquet tells where a value
//! belongs.
//!
//! A place is a value of the leaf, or a NULL or an empty list on the way to it. Its definition
//! level counts the optional fields and the lists that it has got past. Its repetition level is the
//! depth of the list that it continues, or 0 if it starts a row.

use std::ops::Range;

use arrow::array::{Array, AsArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Field};
use arrow::util::bit_chunk_iterator::BitChunks;
use arrow::util::bit_iterator::BitSliceIterator;
use tideload_base::{Error, Result, vectorised};

use super::Slice;

/// Consecutive rows of an array.
#[derive(Clone)]
pub(super) struct Run<'a> {
    pub array: &'a dyn Array,
    pub rows: Range<usize>,
}

impl<'a> Run<'a> {
    /// Returns which rows of the whole array are NULL, if any is.
    pub(super) fn nulls(&self) -> Option<&'a NullBuffer> {
        self.array.nulls().filter(|nulls| nulls.null_count() > 0)
    }

    /// Returns a bit for each of the run's rows, which is set if the row has a value.
    pub(super) fn validity(&self) -> Option<BitChunks<'a>> {
        let nulls = self.nulls()?;
        let offset = nulls.offset() + self.rows.start;
        Some(BitChunks::new(nulls.validity(), offset, self.rows.len()))
    }
}

/// The levels of one leaf's places.
#[derive(Clone, Default)]
pub(super) struct Levels {
    pub places: usize,
    /// It is empty if the leaf is in no list.
    pub repetition: Vec<u16>,
    /// It is empty if every place has the greatest level.
    pub definition: Vec<u16>,
    pub max_repetition: u16,
    pub max_definition: u16,
}

/// A column, or a part of a nested one, in one row group.
#[derive(Clone)]
pub(super) struct Branch<'a> {
    pub levels: Levels,
    /// These have one row for each place that reaches the branch. In a leaf that row may be NULL.
    pub runs: Vec<Run<'a>>,
}

impl<'a> Branch<'a> {
    /// Takes one column of the slices.
    pub(super) fn of(slices: &[Slice<'a>], column: usize) -> Self {
        let mut levels = Levels::default();
        let mut runs = Vec::with_capacity(slices.len());
        for slice in slices {
            levels.places += slice.rows;
            runs.push(Run {
                array: slice.batch.column(column).as_ref(),
                rows: slice.row_range(),
            });
        }
        Self { levels, runs }
    }

    /// Calls `visit` with each leaf of the branch, whose field this is, in the order of the file.
    pub(super) fn for_each_leaf(
        mut self,
        field: &Field,
        visit: &mut dyn FnMut(Branch, &Field) -> Result<()>,
    ) -> Result<()> {
        if field.is_nullable() {
            self.enter_optional();
        } else {
            self.require_values()?;
        }
        match field.data_type() {
            DataType::Struct(members) => {
                self.drop_null_rows();
                for (index, member) in members.iter().enumerate() {
                    let mut branch = self.clone();
                    for run in &mut branch.runs {
                        run.array = run.array.as_struct().column(index).as_ref();
                    }
                    branch.for_each_leaf(member, visit)?;
                }
                Ok(())
            }
            DataType::List(element) | DataType::Map(element, _) => {
                self.drop_null_rows();
                self.enter_lists();
                self.for_each_leaf(element, visit)
            }
            _ => visit(self, field),
        }
    }

    fn require_values(&self) -> Result<()> {
        for run in &self.runs {
            if let Some(nulls) = run.nulls()
                && nulls.slice(run.rows.start, run.rows.len()).null_count() > 0
            {
                return Err(Error::internal("a NULL reached a required column"));
            }
        }
        Ok(())
    }

    /// Raises the definition level of each place that has a value here.
    fn enter_optional(&mut self) {
        let reached = self.levels.max_definition;
        self.levels.max_definition += 1;
        let definition = &mut self.levels.definition;
        if self.runs.iter().all(|run| run.nulls().is_none()) {
            for level in definition {
                *level += u16::from(*level == reached);
            }
            return;
        }
        let mut of_rows = vectorised(
            #[inline(always)]
            || levels_of_rows(&self.runs, reached),
        );
        if definition.is_empty() {
            *definition = of_rows;
            return;
        }
        // The loop looks one row ahead, which saves it a branch.
        of_rows.push(0);
        let mut row = 0;
        for level in definition {
            let has_row = *level == reached;
            let of_row = of_rows[row];
            *level = if has_row { of_row } else { *level };
            row += usize::from(has_row);
        }
    }

    /// Whatever lies under a NULL is no value, even if the array does not mark it.
    fn drop_null_rows(&mut self) {
        let mut kept = Vec::with_capacity(self.runs.len());
        for run in self.runs.drain(..) {
            let Some(nulls) = run.nulls() else {
                kept.push(run);
                continue;
            };
            let first = run.rows.start;
            let offset = nulls.offset() + first;
            for (start, end) in BitSliceIterator::new(nulls.validity(), offset, run.rows.len()) {
                kept.push(Run {
                    array: run.array,
                    rows: first + start..first + end,
                });
            }
        }
        self.runs = kept;
    }

    /// Moves from lists or maps to their elements, which each get a place.
    fn enter_lists(&mut self) {
        let mut lengths = Vec::with_capacity(self.levels.places + 1);
        let mut inner: Vec<Run> = Vec::with_capacity(self.runs.len());
        for run in &self.runs {
            let (offsets, array) = offsets_and_elements(run.array);
            let offsets = &offsets[run.rows.start..=run.rows.end];
            let neighbours = offsets.iter().zip(&offsets[1..]);
            lengths.extend(neighbours.map(|(start, end)| (end - start) as u32));
            let rows = offsets[0] as usize..offsets[offsets.len() - 1] as usize;
            match inner.last_mut() {
                Some(last)
                    if std::ptr::addr_eq(last.array, array) && last.rows.end == rows.start =>
                {
                    last.rows.end = rows.end;
                }
                _ => inner.push(Run { array, rows }),
            }
        }
        self.runs = inner;
        self.levels = self.levels.with_lists(lengths);
    }
}

impl Levels {
    /// Returns the levels inside lists of these lengths, of which each place that has got this far
    /// holds one.
    fn with_lists(&self, mut lengths: Vec<u32>) -> Self {
        let added = lengths
            .iter()
            .map(|length| length.saturating_sub(1) as usize);
        let places = self.places + added.sum::<usize>();
        let max_repetition = self.max_repetition + 1;
        let max_definition = self.max_definition + 1;
        // Only the first place of each list can have other levels than these.
        let mut repetition = vec![max_repetition; places];
        let mut definition = vec![max_definition; places];
        // The loop looks one list ahead, which saves it a branch.
        lengths.push(0);
        let mut list = 0;
        let mut place = 0;
        for outer in 0..self.places {
            let level = *self.definition.get(outer).unwrap_or(&self.max_definition);
            let has_list = level == self.max_definition;
            let length = lengths[list] * u32::from(has_list);
            repetition[place] = *self.repetition.get(outer).unwrap_or(&0);
            definition[place] = level + u16::from(length > 0);
            list += usize::from(has_list);
            place += length.max(1) as usize;
        }
        Self {
            places,
            repetition,
            definition,
            max_repetition,
            max_definition,
        }
    }
}

fn offsets_and_elements(array: &dyn Array) -> (&[i32], &dyn Array) {
    if let Some(map) = array.as_map_opt() {
        return (map.value_offsets(), map.entries());
    }
    let list = array.as_list::<i32>();
    (list.value_offsets(), list.values().as_ref())
}

/// Returns `of_null` for each row that is NULL, and one more for each other row.
#[inline(always)]
fn levels_of_rows(runs: &[Run], of_null: u16) -> Vec<u16> {
    let rows: usize = runs.iter().map(|run| run.rows.len()).sum();
    let mut levels = Vec::with_capacity(rows + 64);
    for run in runs {
        let end = levels.len() + run.rows.len();
        if let Some(validity) = run.validity() {
            for bits in validity.iter_padded() {
                let mut group = [of_null; 64];
                for (index, level) in group.iter_mut().enumerate() {
                    *level += (bits >> index) as u16 & 1;
                }
                levels.extend_from_slice(&group);
            }
        }
        levels.resize(end, of_null + 1);
    }
    levels
}
