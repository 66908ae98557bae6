//! Encodes a column of fixed-width values as a dictionary, as deltas or plainly, whichever promises
//! to be smallest.

use foldhash::HashMap;
use parquet::basic::Encoding;
use tideload_base::Result;

use super::bits::{delta, width_of};
use super::bounds::Bounds;
use super::pages::PageWriter;

/// Values within this range find their codes in a table, with no hashing.
const DENSE_RANGE: u64 = 1 << 16;
const MAX_ENTRIES: usize = 1 << 15;
const NO_CODE: u16 = u16::MAX;

/// Encodes one column after another, and reuses its buffers.
#[derive(Default)]
pub(super) struct IntegerEncoder {
    /// The values that are not NULL. Floats are here as their bits.
    pub values: Vec<i64>,
    codes: Vec<u16>,
    entries: Vec<i64>,
    /// The code of each value, indexed by its distance from the least value.
    dense: Vec<u16>,
    /// The code of each value, when the values are too far apart for `dense`.
    sparse: HashMap<i64, u16>,
}

/// Appends values in Parquet's plain encoding, with `size` bytes each.
fn plain(values: &[i64], size: usize, page: &mut Vec<u8>) {
    if size == 4 {
        let bytes = values
            .iter()
            .flat_map(|value| (*value as i32).to_le_bytes());
        page.extend(bytes);
    } else {
        page.extend(values.iter().flat_map(|value| value.to_le_bytes()));
    }
}

impl IntegerEncoder {
    /// Writes the values, which have `size` bytes each, and returns their bounds.
    pub(super) fn write(
        &mut self,
        size: usize,
        allows_delta: bool,
        pages: &mut PageWriter,
    ) -> Result<Option<Bounds<i64>>> {
        let count = self.values.len();
        let bounds = bounds_of(&self.values);
        let Bounds { least, greatest } = bounds.unwrap_or_default();
        let range = greatest.wrapping_sub(least) as u64;
        // Readers differ on deltas that overflow, so those are never written.
        let can_use_deltas = allows_delta && count >= 16 && width_of(range) < size * 8 - 2;
        let bits_without_dictionary = if can_use_deltas {
            self.sample_delta_bits()
        } else {
            size * 8
        };
        let limit = dictionary_limit(count, size, bits_without_dictionary);
        if count > 0 && limit > 0 && self.build_dictionary(least, range, limit) {
            let write_entries = |page: &mut Vec<u8>| plain(&self.entries, size, page);
            pages.write_coded(self.entries.len(), write_entries, &self.codes)?;
        } else if can_use_deltas {
            let bytes = count * bits_without_dictionary / 8;
            pages.write_values(Encoding::DELTA_BINARY_PACKED, bytes, |range, page| {
                delta(page, &self.values[range])
            })?;
        } else {
            pages.write_values(Encoding::PLAIN, count * size, |range, page| {
                plain(&self.values[range], size, page)
            })?;
        }
        Ok(bounds)
    }

    /// Estimates the bits that a delta needs, from a few runs spread over the column.
    fn sample_delta_bits(&self) -> usize {
        // A run of 33 values has the 32 deltas of one miniblock.
        const RUN_LENGTH: usize = 33;
        const MAX_RUNS: usize = 8;
        let step = self.values.len().div_ceil(RUN_LENGTH * MAX_RUNS);
        let mut total_bits = 0;
        let mut runs = 0;
        for run in self.values.chunks(RUN_LENGTH).step_by(step) {
            if run.len() < 2 {
                continue;
            }
            let mut least = i64::MAX;
            let mut greatest = i64::MIN;
            for pair in run.windows(2) {
                let delta = pair[1] - pair[0];
                least = least.min(delta);
                greatest = greatest.max(delta);
            }
            total_bits += width_of((greatest - least) as u64);
            runs += 1;
        }
        total_bits.div_ceil(runs)
    }

    /// Fills `entries` and `codes`. Returns false if that takes more than `limit` entries.
    fn build_dictionary(&mut self, least: i64, range: u64, limit: usize) -> bool {
        let Self {
            values,
            codes,
            entries,
            dense,
            sparse,
        } = self;
        entries.clear();
        codes.clear();
        codes.resize(values.len(), 0);
        if range < DENSE_RANGE.min(16 * values.len() as u64) {
            dense.clear();
            dense.resize(range as usize + 1, NO_CODE);
            for (seen, (value, code)) in values.iter().zip(codes).enumerate() {
                let slot = &mut dense[(value - least) as usize];
                if *slot == NO_CODE {
                    let Some(added) = add_entry(entries, *value, seen, limit) else {
                        return false;
                    };
                    *slot = added;
                }
                *code = *slot;
            }
        } else {
            sparse.clear();
            for (seen, (value, code)) in values.iter().zip(codes).enumerate() {
                let slot = sparse.entry(*value).or_insert(NO_CODE);
                if *slot == NO_CODE {
                    let Some(added) = add_entry(entries, *value, seen, limit) else {
                        return false;
                    };
                    *slot = added;
                }
                *code = *slot;
            }
        }
        true
    }
}

/// Returns the most entries, as a power of two, with which a dictionary is no larger than
/// `other_bits` for each value. Returns 0 if it is always larger.
fn dictionary_limit(count: usize, size: usize, other_bits: usize) -> usize {
    let mut limit = 0;
    for code_bits in 0..=MAX_ENTRIES.ilog2() as usize {
        let entries = 1 << code_bits;
        // Compression about halves an entry, so each of its bytes costs four bits.
        let dictionary_bits = count * code_bits + entries * size * 4;
        if dictionary_bits > count * other_bits {
            break;
        }
        limit = entries;
    }
    limit
}

/// Adds an entry and returns its code, unless the dictionary should be given up. `seen` is the
/// number of values before this one.
#[inline(always)]
fn add_entry(entries: &mut Vec<i64>, value: i64, seen: usize, limit: usize) -> Option<u16> {
    // If the first 1024 entries came with hardly a repeat, the rest will not fit.
    let is_hopeless = entries.len() == 1024 && seen < 1024 + 1024 * 1024 / 4 / limit;
    if entries.len() >= limit || is_hopeless {
        return None;
    }
    entries.push(value);
    Some(entries.len() as u16 - 1)
}

fn bounds_of(values: &[i64]) -> Option<Bounds<i64>> {
    let first = *values.first()?;
    // There are four running pairs, so that the comparisons do not wait for each other.
    let mut least = [first; 4];
    let mut greatest = [first; 4];
    let (quads, rest) = values.as_chunks::<4>();
    for quad in quads {
        for lane in 0..4 {
            least[lane] = least[lane].min(quad[lane]);
            greatest[lane] = greatest[lane].max(quad[lane]);
        }
    }
    let mut bounds = Bounds {
        least: first,
        greatest: first,
    };
    for &value in least.iter().chain(&greatest).chain(rest) {
        bounds.least = bounds.least.min(value);
        bounds.greatest = bounds.greatest.max(value);
    }
    Some(bounds)
}
