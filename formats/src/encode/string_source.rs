//! Reads the values of a text or binary column, whether a batch carries it plainly or as a
//! dictionary.

use std::ops::Range;

use arrow::array::AsArray;
use arrow::buffer::NullBuffer;
use arrow::datatypes::UInt16Type;

use super::Slice;
use super::flat::nulls_of;
use super::pages::PageWriter;
use crate::narrow::prefetch;

/// One slice of a text or binary column. Each value is known by its index into `offsets`.
pub(super) struct StringSource<'a> {
    /// The bytes of all values, end to end.
    pub data: &'a [u8],
    /// Where each value starts in `data`, and then where the last one ends.
    pub offsets: &'a [i32],
    /// The index of each row's value, if the slice is a dictionary. Otherwise a row is its own
    /// index.
    pub codes: Option<&'a [u16]>,
    nulls: Option<&'a NullBuffer>,
    /// The rows of the batch that belong to the slice.
    pub rows: Range<usize>,
}

impl<'a> StringSource<'a> {
    pub(super) fn new(slice: &Slice<'a>, column: usize) -> Self {
        let array = slice.batch.column(column);
        let mut values = array;
        let mut codes = None;
        if let Some(dictionary) = array.as_dictionary_opt::<UInt16Type>() {
            values = dictionary.values();
            codes = Some(&dictionary.keys().values()[..]);
        }
        let data;
        let offsets;
        if let Some(text) = values.as_string_opt::<i32>() {
            data = text.value_data();
            offsets = text.value_offsets();
        } else {
            let binary = values.as_binary::<i32>();
            data = binary.value_data();
            offsets = binary.value_offsets();
        }
        Self {
            data,
            offsets,
            codes,
            nulls: nulls_of(array.as_ref()),
            rows: slice.row_range(),
        }
    }

    /// Calls `visit` with the index of each value that is not NULL, and tells `pages` which rows
    /// have one. If `visit` returns false, this stops and returns false too.
    #[inline(always)]
    pub(super) fn visit(
        &self,
        pages: &mut PageWriter,
        mut visit: impl FnMut(usize) -> bool,
    ) -> bool {
        let mut rows = self.rows.clone();
        let Some(nulls) = self.nulls else {
            pages.add_present(rows.len());
            return match self.codes {
                Some(codes) => codes[rows].iter().all(|code| visit(usize::from(*code))),
                None => rows.all(visit),
            };
        };
        for row in rows {
            if nulls.is_null(row) {
                pages.add_null();
                continue;
            }
            pages.add_present(1);
            if !visit(self.index_of(row)) {
                return false;
            }
        }
        true
    }

    #[inline(always)]
    fn index_of(&self, row: usize) -> usize {
        match self.codes {
            Some(codes) => usize::from(codes[row]),
            None => row,
        }
    }

    /// Returns the index of a row's value, or `None` if the row is NULL.
    #[inline(always)]
    pub(super) fn value_at(&self, row: usize) -> Option<usize> {
        match self.nulls {
            Some(nulls) if nulls.is_null(row) => None,
            _ => Some(self.index_of(row)),
        }
    }

    /// Returns where the value with this index lies in `data`.
    #[inline(always)]
    pub(super) fn span(&self, index: usize) -> Range<usize> {
        self.offsets[index] as usize..self.offsets[index + 1] as usize
    }

    fn prefetch(&self) {
        if let Some(codes) = self.codes {
            prefetch(&codes[self.rows.clone()]);
        } else {
            let start = self.offsets[self.rows.start] as usize;
            let end = self.offsets[self.rows.end] as usize;
            prefetch(&self.data[start..end]);
        }
    }
}

/// Has the processor start to fetch the source that is read two after the `current` one.
#[inline]
pub(super) fn prefetch_ahead(sources: &[StringSource], current: usize) {
    if let Some(source) = sources.get(current + 2) {
        source.prefetch();
    }
}
