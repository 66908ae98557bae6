//! Reads the values of a text or binary column, whether a batch carries it plainly or as a
//! dictionary.

use std::ops::Range;

use arrow::array::AsArray;
use arrow::buffer::NullBuffer;
use arrow::datatypes::UInt16Type;

use super::levels::Run;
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
    pub(super) fn new(run: &Run<'a>) -> Self {
        let array = run.array;
        let mut values = array;
        let mut codes = None;
        if let Some(dictionary) = array.as_dictionary_opt::<UInt16Type>() {
            values = dictionary.values().as_ref();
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
            nulls: run.nulls(),
            rows: run.rows.clone(),
        }
    }

    /// Returns about how many bytes the values take in Parquet's plain encoding, and never fewer.
    pub(super) fn plain_bytes(&self) -> usize {
        let mut bytes = 4 * self.rows.len();
        let Some(codes) = self.codes else {
            return bytes + (self.offsets[self.rows.end] - self.offsets[self.rows.start]) as usize;
        };
        for row in self.rows.clone() {
            if self.value_at(row).is_some() {
                bytes += self.span(codes[row].into()).len();
            }
        }
        bytes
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
