//! Encodes a column of text or bytes: as a dictionary while that pays, and plainly otherwise.

use std::hash::BuildHasher;
use std::ops::Range;

use arrow::datatypes::{DataType, Field};
use hashbrown::HashTable;
use parquet::basic::Encoding;
use tideload_base::{Result, vectorised};

use super::bounds::Bounds;
use super::flat::drop_nulls;
use super::levels::Run;
use super::pages::PageWriter;
use super::string_source::{StringSource, prefetch_ahead};
use super::{Chunk, lower_bound, upper_bound};

const MAX_ENTRIES: usize = 1 << 15;
const MAX_DICTIONARY_BYTES: usize = 1 << 20;
const MAX_TRANSLATIONS: usize = 8;
/// The number of characters of a bound that a row group keeps.
const BOUND_LENGTH: usize = 64;
const NO_CODE: u16 = u16::MAX;

/// Appends `data[span]` in Parquet's plain encoding, which puts a value behind its length.
#[inline(always)]
fn push_plain(out: &mut Vec<u8>, data: &[u8], span: Range<usize>) {
    let length = span.end - span.start;
    let end = out.len() + 4 + length;
    out.extend_from_slice(&(length as u32).to_le_bytes());
    // A copy of a fixed size needs no call and no branch on the length.
    match data[span.start..].first_chunk::<64>() {
        Some(chunk) if length <= 64 => out.extend_from_slice(chunk),
        _ => out.extend_from_slice(&data[span]),
    }
    out.truncate(end);
}

/// Tracks the least and the greatest of the values seen.
#[derive(Default)]
struct Extremes<'a> {
    bounds: Option<Bounds<&'a [u8]>>,
    /// A value whose prefix is in this range lies strictly between the bounds. That settles nearly
    /// every comparison.
    inner_prefixes: Range<u64>,
}

impl<'a> Extremes<'a> {
    #[inline(always)]
    fn see(&mut self, value: &'a [u8]) {
        if self.inner_prefixes.contains(&prefix(value)) {
            return;
        }
        let mut least = value;
        let mut greatest = value;
        if let Some(bounds) = self.bounds {
            least = bounds.least.min(value);
            greatest = bounds.greatest.max(value);
        }
        self.bounds = Some(Bounds { least, greatest });
        self.inner_prefixes = prefix(least).saturating_add(1)..prefix(greatest);
    }
}

/// Returns the first eight bytes of a value, padded with zeros, as a number that sorts as they do.
#[inline(always)]
fn prefix(value: &[u8]) -> u64 {
    let bytes = match value.first_chunk() {
        Some(head) => *head,
        None => std::array::from_fn(|at| value.get(at).copied().unwrap_or(0)),
    };
    u64::from_be_bytes(bytes)
}

/// A dictionary's entries, plain-encoded.
#[derive(Default)]
struct Entries {
    bytes: Vec<u8>,
    /// Where the value of each code lies in `bytes`.
    spans: Vec<Range<usize>>,
}

impl Entries {
    fn value(&self, code: u16) -> &[u8] {
        &self.bytes[self.spans[usize::from(code)].clone()]
    }
}

/// The dictionary of one column chunk.
#[derive(Default)]
struct Dictionary {
    entries: Entries,
    table: HashTable<u16>,
    hasher: foldhash::fast::RandomState,
    max_entries: usize,
}

impl Dictionary {
    fn reset(&mut self, max_entries: usize) {
        self.entries.bytes.clear();
        self.entries.spans.clear();
        self.table.clear();
        self.max_entries = max_entries;
    }

    /// Returns the code of a source's value, or `None` if the dictionary should be given up. `seen`
    /// is the number of values before this one.
    #[inline]
    fn code(&mut self, source: &StringSource, index: usize, seen: usize) -> Option<u16> {
        let Self {
            entries,
            table,
            hasher,
            max_entries,
        } = self;
        let span = source.span(index);
        let value = &source.data[span.clone()];
        let hash = hasher.hash_one(value);
        if let Some(code) = table.find(hash, |code| entries.value(*code) == value) {
            return Some(*code);
        }
        let count = entries.spans.len();
        if count >= *max_entries || entries.bytes.len() >= MAX_DICTIONARY_BYTES {
            return None;
        }
        // If the first 512 entries came with hardly a repeat, the rest will not fit.
        if count == 512 && seen < 512 + 512 * 512 / 4 / *max_entries {
            return None;
        }
        push_plain(&mut entries.bytes, source.data, span);
        let end = entries.bytes.len();
        entries.spans.push(end - value.len()..end);
        table.insert_unique(hash, count as u16, |code| {
            hasher.hash_one(entries.value(*code))
        });
        Some(count as u16)
    }
}

/// Our code for each code of a batch's dictionary, so that each of its entries is hashed only once.
struct Translation {
    /// The address of that dictionary's offsets, by which it is recognised.
    address: usize,
    codes: Vec<u16>,
}

/// Returns the translation for a source's dictionary, and starts one if there is none.
fn translation_for<'a>(
    translations: &'a mut Vec<Translation>,
    source: &StringSource,
) -> &'a mut [u16] {
    let address = source.offsets.as_ptr().addr();
    let length = source.offsets.len();
    let is_same = |known: &Translation| known.address == address && known.codes.len() == length;
    let position = match translations.iter().rposition(is_same) {
        Some(position) => position,
        None => {
            translations.truncate(MAX_TRANSLATIONS - 1);
            translations.push(Translation {
                address,
                codes: vec![NO_CODE; length],
            });
            translations.len() - 1
        }
    };
    &mut translations[position].codes
}

/// Encodes one column after another, and reuses its buffers.
#[derive(Default)]
pub(super) struct StringEncoder {
    dictionary: Dictionary,
    /// The code of each value that is not NULL.
    codes: Vec<u16>,
    translations: Vec<Translation>,
}

impl StringEncoder {
    /// Encodes a leaf as a chunk.
    pub(super) fn write(
        &mut self,
        runs: &[Run],
        field: &Field,
        pages: &mut PageWriter,
    ) -> Result<Chunk> {
        let sources: Vec<StringSource> = runs.iter().map(StringSource::new).collect();
        let bounds = if self.build_dictionary(runs, &sources) {
            self.write_coded(pages)?
        } else {
            write_plain(&sources, pages)?
        };
        let mut chunk = pages.finish(None);
        if let Some(Bounds { least, greatest }) = bounds {
            let is_text = *field.data_type() == DataType::Utf8;
            chunk.lower = Some(lower_bound(least, BOUND_LENGTH, is_text).to_vec());
            chunk.upper = upper_bound(greatest, BOUND_LENGTH, is_text);
            chunk.are_bounds_exact =
                chunk.lower.as_deref() == Some(least) && chunk.upper.as_deref() == Some(greatest);
        }
        Ok(chunk)
    }

    /// Fills the dictionary and the codes. Returns false once the values prove too varied, or if
    /// there are none.
    fn build_dictionary(&mut self, runs: &[Run], sources: &[StringSource]) -> bool {
        let rows: usize = sources.iter().map(|source| source.rows.len()).sum();
        self.dictionary.reset(MAX_ENTRIES.min(rows / 2));
        self.codes.clear();
        self.translations.clear();
        for (position, source) in sources.iter().enumerate() {
            prefetch_ahead(sources, position);
            let fits = match source.codes {
                Some(codes) => self.add_coded_source(&runs[position], source, codes),
                None => self.add_plain_source(source),
            };
            if !fits {
                return false;
            }
        }
        !self.codes.is_empty()
    }

    fn add_plain_source(&mut self, source: &StringSource) -> bool {
        for row in source.rows.clone() {
            if source.value_at(row).is_none() {
                continue;
            }
            let Some(code) = self.dictionary.code(source, row, self.codes.len()) else {
                return false;
            };
            self.codes.push(code);
        }
        true
    }

    /// Appends the source's own codes, and then turns them into ours.
    fn add_coded_source(&mut self, run: &Run, source: &StringSource, codes: &[u16]) -> bool {
        let first = self.codes.len();
        self.codes.extend_from_slice(&codes[run.rows.clone()]);
        drop_nulls(run, &mut self.codes);
        let translation = translation_for(&mut self.translations, source);
        for (seen, code) in (first..).zip(&mut self.codes[first..]) {
            let index = usize::from(*code);
            if translation[index] == NO_CODE {
                let Some(added) = self.dictionary.code(source, index, seen) else {
                    return false;
                };
                translation[index] = added;
            }
            *code = translation[index];
        }
        true
    }

    /// Writes the dictionary and the codes, and returns the bounds of the values.
    fn write_coded(&self, pages: &mut PageWriter) -> Result<Option<Bounds<&[u8]>>> {
        let entries = &self.dictionary.entries;
        let mut extremes = Extremes::default();
        for span in &entries.spans {
            extremes.see(&entries.bytes[span.clone()]);
        }
        let write_entries = |page: &mut Vec<u8>| page.extend_from_slice(&entries.bytes);
        pages.write_coded(entries.spans.len(), write_entries, &self.codes)?;
        Ok(extremes.bounds)
    }
}

/// Writes the values plainly, and returns their bounds.
fn write_plain<'a>(
    sources: &[StringSource<'a>],
    pages: &mut PageWriter,
) -> Result<Option<Bounds<&'a [u8]>>> {
    let plain_bytes = sources.iter().map(StringSource::plain_bytes).sum();
    let mut cursor = PlainCursor {
        sources,
        next_source: 0,
        rows_left: 0..0,
        extremes: Extremes::default(),
    };
    pages.write_values(Encoding::PLAIN, plain_bytes, |range, page| {
        vectorised(
            #[inline(always)]
            || cursor.copy(range.len(), page),
        );
    })?;
    Ok(cursor.extremes.bounds)
}

/// Copies values into pages. A page may end in the middle of a source, so this keeps the place.
struct PlainCursor<'s, 'a> {
    sources: &'s [StringSource<'a>],
    next_source: usize,
    /// The rows that are still to be copied from the source before `next_source`.
    rows_left: Range<usize>,
    extremes: Extremes<'a>,
}

impl PlainCursor<'_, '_> {
    /// Appends the next `count` values that are not NULL. The sources must hold that many.
    #[inline(always)]
    fn copy(&mut self, mut count: usize, out: &mut Vec<u8>) {
        // A local vector keeps its length in a register.
        let mut page = std::mem::take(out);
        while count > 0 {
            if self.rows_left.is_empty() {
                prefetch_ahead(self.sources, self.next_source);
                self.rows_left = self.sources[self.next_source].rows.clone();
                self.next_source += 1;
            }
            let source = &self.sources[self.next_source - 1];
            // A row holds at most one value, so this many rows cannot overfill the page.
            let start = self.rows_left.start;
            let end = self.rows_left.end.min(start + count);
            for row in start..end {
                if let Some(index) = source.value_at(row) {
                    let span = source.span(index);
                    self.extremes.see(&source.data[span.clone()]);
                    push_plain(&mut page, source.data, span);
                    count -= 1;
                }
            }
            self.rows_left.start = end;
        }
        *out = page;
    }
}
