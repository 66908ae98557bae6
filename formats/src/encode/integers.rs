//! Encodes a column of fixed-width values as a dictionary, as deltas or plainly, whichever promises
//! to be smallest.

use std::hash::BuildHasher;

use parquet::basic::Encoding;
use tideload_base::{Result, vectorised};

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
    /// The code of each value, by its distance from the least value or else by its hash.
    slots: Vec<u16>,
    hasher: foldhash::fast::RandomState,
}

/// Appends values in Parquet's plain encoding, with `size` bytes each.
fn plain(values: &[i64], size: usize, page: &mut Vec<u8>) {
    let start = page.len();
    page.resize(start + values.len() * size, 0);
    let room = &mut page[start..];
    if size == 4 {
        for (bytes, value) in room.as_chunks_mut().0.iter_mut().zip(values) {
            *bytes = (*value as i32).to_le_bytes();
        }
    } else {
        for (bytes, value) in room.as_chunks_mut().0.iter_mut().zip(values) {
            *bytes = value.to_le_bytes();
        }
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
        } else if pages.is_quick_zstd() && size == 8 {
            // The high bytes that all values share are stored once.
            width_of((least ^ greatest) as u64)
                .next_multiple_of(8)
                .max(8)
        } else if pages.is_quick_zstd() {
            // Huffman codes spend about a bit on each byte, even on one that is always zero.
            (width_of(range) + 5).min(32)
        } else {
            size * 8
        };
        let limit = dictionary_limit(count, bits_without_dictionary);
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
        self.entries.clear();
        self.codes.clear();
        self.slots.clear();
        if range < DENSE_RANGE.min(4 * self.values.len() as u64) {
            self.build_dense(least, range as usize + 1, limit)
        } else {
            self.build_hashed(limit)
        }
    }

    /// Gives the values codes in their own order, in passes that have no branch to mispredict.
    fn build_dense(&mut self, least: i64, slot_count: usize, limit: usize) -> bool {
        self.slots.resize(slot_count, 0);
        let slots = &mut self.slots[..];
        for value in &self.values {
            slots[(value - least) as usize] = 1;
        }
        let count: u32 = slots.iter().map(|slot| u32::from(*slot)).sum();
        if count as usize > limit {
            return false;
        }
        self.entries.resize(count as usize, 0);
        let entries = &mut self.entries[..];
        let mut code = 0;
        // The last slot is that of the greatest value, so an entry is never written past the end.
        for (distance, slot) in slots.iter_mut().enumerate() {
            entries[usize::from(code)] = least + distance as i64;
            code += std::mem::replace(slot, code);
        }
        let codes = self
            .values
            .iter()
            .map(|value| slots[(value - least) as usize]);
        self.codes.extend(codes);
        true
    }

    /// Gives the values codes in the order in which they first appear.
    fn build_hashed(&mut self, limit: usize) -> bool {
        let slot_count = 4 * limit.min(self.values.len()).next_power_of_two();
        self.slots.resize(slot_count, NO_CODE);
        self.codes.resize(self.values.len(), 0);
        let slots = &mut self.slots[..];
        for (seen, (value, code)) in self.values.iter().zip(&mut self.codes).enumerate() {
            let mut slot = self.hasher.hash_one(value) as usize;
            loop {
                slot &= slot_count - 1;
                // The code in an empty slot is past the last entry.
                match self.entries.get(usize::from(slots[slot])) {
                    Some(entry) if entry == value => break,
                    Some(_) => slot += 1,
                    None => match add_entry(&mut self.entries, *value, seen, limit) {
                        Some(added) => slots[slot] = added,
                        None => return false,
                    },
                }
            }
            *code = slots[slot];
        }
        true
    }
}

/// Returns the most entries, as a power of two, with which a dictionary is no larger than
/// `other_bits` for each value. Returns 0 if it is always larger.
fn dictionary_limit(count: usize, other_bits: usize) -> usize {
    let mut limit = 0;
    for code_bits in 0..=MAX_ENTRIES.ilog2() as usize {
        let entries = 1 << code_bits;
        // An entry costs about what a value would without the dictionary.
        let dictionary_bits = count * code_bits + entries * other_bits.min(32);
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
    vectorised(
        #[inline(always)]
        || {
            let mut least = first;
            let mut greatest = first;
            for &value in values {
                least = least.min(value);
                greatest = greatest.max(value);
            }
            Some(Bounds { least, greatest })
        },
    )
}
