//! Encodes a column of text or bytes: as a dictionary while that pays, and plainly otherwise.

use std::hash::BuildHasher;
use std::ops::Range;

use arrow::array::{Array, AsArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::UInt16Type;
use hashbrown::HashTable;
use parquet::basic::Encoding;
use tideload_base::Result;

use super::pages::PageWriter;
use super::{Chunk, Slice, lower_bound, upper_bound};
use crate::narrow::prefetch;

const MAX_ENTRIES: usize = 1 << 15;
const MAX_DICTIONARY_BYTES: usize = 1 << 20;
/// The characters of a bound that a row group keeps.
const BOUND_LENGTH: usize = 64;
const NO_CODE: u16 = u16::MAX;

/// Appends a value in Parquet's plain encoding: behind its length.
#[inline(always)]
fn push_plain(out: &mut Vec<u8>, data: &[u8], (start, end): (usize, usize)) {
    let length = out.len() + 4 + end - start;
    out.extend_from_slice(&((end - start) as u32).to_le_bytes());
    // A copy of a fixed size needs no call and no branch on the length.
    match data[start..].first_chunk::<64>() {
        Some(chunk) if end - start <= 64 => out.extend_from_slice(chunk),
        _ => out.extend_from_slice(&data[start..end]),
    }
    out.truncate(length);
}

/// A dictionary's entries, plain-encoded.
#[derive(Default)]
struct Entries {
    bytes: Vec<u8>,
    spans: Vec<Range<usize>>,
}

impl Entries {
    fn value(&self, code: u16) -> &[u8] {
        &self.bytes[self.spans[usize::from(code)].clone()]
    }
}

/// The least and the greatest of the values seen.
#[derive(Default)]
struct Extremes<'a> {
    both: Option<(&'a [u8], &'a [u8])>,
    /// The first eight bytes of values that lie between the two, which settles nearly every comparison.
    inside: Range<u64>,
}

impl<'a> Extremes<'a> {
    #[inline(always)]
    fn see(&mut self, value: &'a [u8]) {
        let padded = |value: &[u8]| {
            u64::from_be_bytes(std::array::from_fn(|at| {
                value.get(at).copied().unwrap_or(0)
            }))
        };
        if !self.inside.contains(
            &value
                .first_chunk()
                .map_or_else(|| padded(value), |head| u64::from_be_bytes(*head)),
        ) {
            let (least, greatest) = self.both.map_or((value, value), |(least, greatest)| {
                (least.min(value), greatest.max(value))
            });
            (self.both, self.inside) = (
                Some((least, greatest)),
                padded(least).saturating_add(1)..padded(greatest),
            );
        }
    }
}

/// The rows of one slice, each an index into `offsets`.
struct Source<'a> {
    data: &'a [u8],
    offsets: &'a [i32],
    /// Present if the slice is a dictionary; without them a row is its own index.
    codes: Option<&'a [u16]>,
    nulls: Option<&'a NullBuffer>,
    rows: Range<usize>,
}

impl<'a> Source<'a> {
    fn new(slice: &Slice<'a>, column: usize) -> Self {
        let array = slice.batch.column(column);
        let dictionary = array.as_dictionary_opt::<UInt16Type>();
        let values = dictionary.map_or(array, |dictionary| dictionary.values());
        let (data, offsets) = match values.as_string_opt::<i32>() {
            Some(text) => (text.value_data(), text.value_offsets()),
            None => (
                values.as_binary::<i32>().value_data(),
                values.as_binary::<i32>().value_offsets(),
            ),
        };
        let codes = dictionary.map(|dictionary| &dictionary.keys().values()[..]);
        let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0);
        Self {
            data,
            offsets,
            codes,
            nulls,
            rows: slice.offset..slice.offset + slice.rows,
        }
    }

    /// Calls `visit` with the index of each value until it returns false.
    #[inline(always)]
    fn all(&self, pages: &mut PageWriter, mut visit: impl FnMut(usize) -> bool) -> bool {
        match (self.nulls, self.codes) {
            (None, None) => self
                .rows
                .clone()
                .all(visit)
                .then(|| pages.add_present(self.rows.len()))
                .is_some(),
            (None, Some(codes)) => {
                pages.add_present(self.rows.len());
                codes[self.rows.clone()]
                    .iter()
                    .all(|code| visit(usize::from(*code)))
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

    /// The index of each value.
    fn values(&self) -> impl Iterator<Item = usize> {
        let rows = self
            .rows
            .clone()
            .filter(|row| self.nulls.is_none_or(|nulls| nulls.is_valid(*row)));
        rows.map(|row| self.codes.map_or(row, |codes| codes[row].into()))
    }

    fn prefetch(&self) {
        match self.codes {
            Some(codes) => prefetch(&codes[self.rows.clone()]),
            None => prefetch(
                &self.data
                    [self.offsets[self.rows.start] as usize..self.offsets[self.rows.end] as usize],
            ),
        }
    }

    #[inline(always)]
    fn span(&self, index: usize) -> (usize, usize) {
        (
            self.offsets[index] as usize,
            self.offsets[index + 1] as usize,
        )
    }
}

#[derive(Default)]
pub(super) struct StringEncoder {
    entries: Entries,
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
        let sources: Vec<Source> = slices
            .iter()
            .map(|slice| Source::new(slice, column))
            .collect();
        let ahead = || {
            sources.iter().enumerate().map(|(index, source)| {
                sources
                    .get(index + 2)
                    .into_iter()
                    .for_each(Source::prefetch);
                source
            })
        };
        let mut extremes = Extremes::default();
        pages.start(is_optional);
        if self.build_dictionary(
            ahead(),
            sources.iter().map(|source| source.rows.len()).sum(),
            pages,
        ) {
            let entries = &self.entries;
            entries
                .spans
                .iter()
                .for_each(|span| extremes.see(&entries.bytes[span.clone()]));
            pages.write_coded(
                entries.spans.len(),
                |page| page.extend_from_slice(&entries.bytes),
                &self.codes,
            )?;
        } else {
            pages.start(is_optional);
            let mut bytes = 0;
            for source in &sources {
                source.all(pages, |index| {
                    bytes += 4 + source.span(index).1 - source.span(index).0;
                    true
                });
            }
            let mut values = ahead().flat_map(|source| {
                source
                    .values()
                    .map(|index| (source.data, source.span(index)))
            });
            pages.write_values(Encoding::PLAIN, bytes, |range, page| {
                values.by_ref().take(range.len()).for_each(|(data, span)| {
                    extremes.see(&data[span.0..span.1]);
                    push_plain(page, data, span);
                })
            })?;
        }
        let mut chunk = pages.finish(None);
        if let Some((least, greatest)) = extremes.both {
            chunk.lower = Some(lower_bound(least, BOUND_LENGTH, is_text).to_vec());
            chunk.upper = upper_bound(greatest, BOUND_LENGTH, is_text);
            chunk.are_bounds_exact =
                chunk.lower.as_deref() == Some(least) && chunk.upper.as_deref() == Some(greatest);
        }
        Ok(chunk)
    }

    /// Gives up, with false, once the values prove too varied.
    fn build_dictionary<'a>(
        &mut self,
        mut sources: impl Iterator<Item = &'a Source<'a>>,
        rows: usize,
        pages: &mut PageWriter,
    ) -> bool {
        let Self {
            entries,
            table,
            hasher,
            codes,
            translations,
        } = self;
        entries.bytes.clear();
        entries.spans.clear();
        table.clear();
        codes.clear();
        translations.clear();
        let limit = MAX_ENTRIES.min(rows / 2);
        let mut code_of = |source: &Source, index: usize, seen: usize| {
            let (start, end) = source.span(index);
            let value = &source.data[start..end];
            let hash = hasher.hash_one(value);
            if let Some(code) = table.find(hash, |code| entries.value(*code) == value) {
                return Some(*code);
            }
            let count = entries.spans.len();
            // So many values with hardly a repeat will not fit.
            let is_hopeless = count == 512 && seen < 512 + 512 * 512 / 4 / limit.max(1);
            (count < limit && entries.bytes.len() < MAX_DICTIONARY_BYTES && !is_hopeless).then(
                || {
                    push_plain(&mut entries.bytes, source.data, (start, end));
                    entries
                        .spans
                        .push(entries.bytes.len() - value.len()..entries.bytes.len());
                    table.insert_unique(hash, count as u16, |code| {
                        hasher.hash_one(entries.value(*code))
                    });
                    count as u16
                },
            )
        };
        let fits = sources.all(|source| {
            if source.codes.is_none() {
                return source.all(pages, |index| {
                    code_of(source, index, codes.len())
                        .map(|code| codes.push(code))
                        .is_some()
                });
            }
            let address = source.offsets.as_ptr().addr();
            let is_same = |(known, codes): &(usize, Vec<u16>)| {
                *known == address && codes.len() == source.offsets.len()
            };
            let place = translations.iter().rposition(is_same).unwrap_or_else(|| {
                translations.truncate(7);
                translations.push((address, vec![NO_CODE; source.offsets.len()]));
                translations.len() - 1
            });
            let translation = &mut translations[place].1[..];
            source.all(pages, |index| {
                if translation[index] == NO_CODE {
                    let Some(code) = code_of(source, index, codes.len()) else {
                        return false;
                    };
                    translation[index] = code;
                }
                codes.push(translation[index]);
                true
            })
        });
        fits && !codes.is_empty()
    }
}
