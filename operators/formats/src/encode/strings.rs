//! Encodes a column of text or bytes: as a dictionary while that pays, and plainly otherwise.

use std::hash::BuildHasher;

use arrow::array::{Array, AsArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::UInt16Type;
use hashbrown::HashTable;
use parquet::basic::Encoding;

use super::pages::PageWriter;
use super::{Chunk, Slice, lower_bound, upper_bound};
use crate::Result;

const MAX_ENTRIES: usize = 1 << 15;
const MAX_DICTIONARY_BYTES: usize = 1 << 20;
/// The characters of a bound that a row group keeps.
const BOUND_LENGTH: usize = 64;
const NO_CODE: u16 = u16::MAX;

/// Values in Parquet's plain encoding: each behind its length.
#[derive(Default)]
struct Plain {
    bytes: Vec<u8>,
    starts: Vec<usize>,
}

impl Plain {
    fn clear(&mut self) {
        self.bytes.clear();
        self.starts.clear();
    }

    #[inline(always)]
    fn push(&mut self, data: &[u8], start: usize, end: usize) {
        let at = self.bytes.len();
        self.starts.push(at);
        self.bytes.extend_from_slice(&((end - start) as u32).to_le_bytes());
        // A copy of a fixed size needs no call and no branch on the length.
        match data[start..].first_chunk::<64>() {
            Some(chunk) if end - start <= 64 => {
                self.bytes.extend_from_slice(chunk);
                self.bytes.truncate(at + 4 + end - start);
            }
            _ => self.bytes.extend_from_slice(&data[start..end]),
        }
    }

    fn start(&self, index: usize) -> usize {
        self.starts.get(index).copied().unwrap_or(self.bytes.len())
    }

    fn value(&self, index: usize) -> &[u8] {
        &self.bytes[self.starts[index] + 4..self.start(index + 1)]
    }

    fn bounds(&self) -> Option<(&[u8], &[u8])> {
        // The first eight bytes settle nearly every comparison.
        let head = |value: &[u8]| value.first_chunk().map(|head| u64::from_be_bytes(*head));
        let first = (!self.starts.is_empty()).then(|| self.value(0))?;
        let (mut least, mut greatest, mut inside) = (first, first, 0..0);
        for value in (1..self.starts.len()).map(|index| self.value(index)) {
            if !head(value).is_some_and(|head| inside.contains(&head)) {
                (least, greatest) = (least.min(value), greatest.max(value));
                let padded =
                    |value: &[u8]| u64::from_be_bytes(std::array::from_fn(|at| value.get(at).copied().unwrap_or(0)));
                inside = padded(least).saturating_add(1)..padded(greatest);
            }
        }
        Some((least, greatest))
    }
}

/// The rows of one slice, each an index into `offsets`.
struct Source<'a> {
    data: &'a [u8],
    offsets: &'a [i32],
    /// Present if the slice is a dictionary; without them a row is its own index.
    codes: Option<&'a [u16]>,
    nulls: Option<&'a NullBuffer>,
    rows: std::ops::Range<usize>,
}

impl<'a> Source<'a> {
    fn new(slice: &Slice<'a>, column: usize) -> Self {
        let array = slice.batch.column(column);
        let dictionary = array.as_dictionary_opt::<UInt16Type>();
        let values = dictionary.map_or(array, |dictionary| dictionary.values());
        let (data, offsets) = match values.as_string_opt::<i32>() {
            Some(text) => (text.value_data(), text.value_offsets()),
            None => (values.as_binary::<i32>().value_data(), values.as_binary::<i32>().value_offsets()),
        };
        let codes = dictionary.map(|dictionary| &dictionary.keys().values()[..]);
        let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0);
        Self { data, offsets, codes, nulls, rows: slice.offset..slice.offset + slice.rows }
    }

    /// Calls `visit` with the index of each value until it returns false.
    #[inline(always)]
    fn all(&self, pages: &mut PageWriter, mut visit: impl FnMut(usize) -> bool) -> bool {
        match (self.nulls, self.codes) {
            (None, None) => self.rows.clone().all(visit).then(|| pages.add_present(self.rows.len())).is_some(),
            (None, Some(codes)) => {
                pages.add_present(self.rows.len());
                codes[self.rows.clone()].iter().all(|code| visit(usize::from(*code)))
            }
            (Some(nulls), codes) => self.rows.clone().all(|row| {
                if nulls.is_null(row) {
                    pages.add_null();
                    return true;
                }
                pages.add_present(1);
                visit(codes.map_or(row, |codes| codes[row].into()))
            }),
        }
    }

    #[inline(always)]
    fn span(&self, index: usize) -> (usize, usize) {
        (self.offsets[index] as usize, self.offsets[index + 1] as usize)
    }
}

#[derive(Default)]
pub(super) struct StringEncoder {
    /// The dictionary's entries, or all the values.
    plain: Plain,
    table: HashTable<u16>,
    hasher: foldhash::fast::RandomState,
    codes: Vec<u16>,
    /// For the last few dictionaries met, by address: our code for each of theirs.
    translations: Vec<(usize, Vec<u16>)>,
}

impl StringEncoder {
    pub(super) fn write(
        &mut self,
        slices: &[Slice],
        column: usize,
        is_optional: bool,
        is_text: bool,
        pages: &mut PageWriter,
    ) -> Result<Chunk> {
        pages.start(is_optional);
        if self.build_dictionary(slices, column, pages) {
            pages.write_coded(
                self.plain.starts.len(),
                |page| page.extend_from_slice(&self.plain.bytes),
                &self.codes,
            )?;
        } else {
            pages.start(is_optional);
            let plain = &mut self.plain;
            plain.clear();
            for source in slices.iter().map(|slice| Source::new(slice, column)) {
                source.all(pages, |index| {
                    let (start, end) = source.span(index);
                    plain.push(source.data, start, end);
                    true
                });
            }
            pages.write_values(Encoding::PLAIN, plain.bytes.len(), |values, page| {
                page.extend_from_slice(&plain.bytes[plain.start(values.start)..plain.start(values.end)]);
            })?;
        }
        let mut chunk = pages.finish(None);
        if let Some((least, greatest)) = self.plain.bounds() {
            chunk.lower = Some(lower_bound(least, BOUND_LENGTH, is_text).to_vec());
            chunk.upper = upper_bound(greatest, BOUND_LENGTH, is_text);
            chunk.are_bounds_exact = chunk.lower.as_deref() == Some(least) && chunk.upper.as_deref() == Some(greatest);
        }
        Ok(chunk)
    }

    /// Gives up, with false, once the values prove too varied.
    fn build_dictionary(&mut self, slices: &[Slice], column: usize, pages: &mut PageWriter) -> bool {
        let Self { plain: entries, table, hasher, codes, translations } = self;
        entries.clear();
        table.clear();
        codes.clear();
        translations.clear();
        let rows: usize = slices.iter().map(|slice| slice.rows).sum();
        let limit = MAX_ENTRIES.min(rows / 2);
        let mut code_of = |source: &Source, index: usize, seen: usize| {
            let (start, end) = source.span(index);
            let value = &source.data[start..end];
            let hash = hasher.hash_one(value);
            if let Some(code) = table.find(hash, |code| entries.value(usize::from(*code)) == value) {
                return Some(*code);
            }
            let count = entries.starts.len();
            // So many values with hardly a repeat will not fit.
            let is_hopeless = count == 512 && seen < 512 + 512 * 512 / 4 / limit.max(1);
            (count < limit && entries.bytes.len() < MAX_DICTIONARY_BYTES && !is_hopeless).then(|| {
                entries.push(source.data, start, end);
                table.insert_unique(hash, count as u16, |code| hasher.hash_one(entries.value(usize::from(*code))));
                count as u16
            })
        };
        let fits = slices.iter().map(|slice| Source::new(slice, column)).all(|source| {
            if source.codes.is_none() {
                return source
                    .all(pages, |index| code_of(&source, index, codes.len()).map(|code| codes.push(code)).is_some());
            }
            let address = source.offsets.as_ptr().addr();
            let is_same = |(known, codes): &(usize, Vec<u16>)| *known == address && codes.len() == source.offsets.len();
            let place = translations.iter().rposition(is_same).unwrap_or_else(|| {
                translations.truncate(7);
                translations.push((address, vec![NO_CODE; source.offsets.len()]));
                translations.len() - 1
            });
            let translation = &mut translations[place].1[..];
            source.all(pages, |index| {
                if translation[index] == NO_CODE {
                    let Some(code) = code_of(&source, index, codes.len()) else { return false };
                    translation[index] = code;
                }
                codes.push(translation[index]);
                true
            })
        });
        fits && !codes.is_empty()
    }
}
