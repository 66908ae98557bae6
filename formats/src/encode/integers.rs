//! Encodes a column of fixed-width values as a dictionary, as deltas or plainly, whichever promises to be least.

use foldhash::HashMap;
use parquet::basic::Encoding;
use tideload_base::Result;

use super::bits::{delta, width_of};
use super::pages::PageWriter;

/// Values within this range find their codes in a table, with no hashing.
const DENSE_RANGE: u64 = 1 << 16;
const MAX_ENTRIES: usize = 1 << 15;
const NO_CODE: u16 = u16::MAX;

#[derive(Default)]
pub(super) struct IntegerEncoder {
    /// The values that are not NULL. Floats are here as their bits.
    pub values: Vec<i64>,
    codes: Vec<u16>,
    entries: Vec<i64>,
    dense: Vec<u16>,
    sparse: HashMap<i64, u16>,
}

fn plain(values: &[i64], size: usize, page: &mut Vec<u8>) {
    match size {
        4 => page.extend(
            values
                .iter()
                .flat_map(|value| (*value as i32).to_le_bytes()),
        ),
        _ => page.extend(values.iter().flat_map(|value| value.to_le_bytes())),
    }
}

impl IntegerEncoder {
    /// Writes values of `size` bytes, and returns the least and the greatest.
    pub(super) fn write(
        &mut self,
        size: usize,
        allows_delta: bool,
        pages: &mut PageWriter,
    ) -> Result<Option<(i64, i64)>> {
        let count = self.values.len();
        let bounds = (count > 0).then(|| bounds_of(&self.values));
        let (least, greatest) = bounds.unwrap_or_default();
        let range = greatest.wrapping_sub(least) as u64;
        // Readers differ on deltas that overflow, so those are never written.
        let delta_bits = (allows_delta && count >= 16 && width_of(range) < size * 8 - 2)
            .then(|| self.sample_delta_bits());
        let other_bits = delta_bits.unwrap_or(size * 8);
        // The most entries with which a dictionary still wins. Compression about halves an entry.
        let cost = |entries: usize| count * width_of(entries as u64 - 1) + entries * size * 4;
        let limit = (0..=MAX_ENTRIES.ilog2())
            .map(|bits| 1 << bits)
            .take_while(|entries| cost(*entries) <= count * other_bits)
            .last();
        if count > 0 && limit.is_some_and(|limit| self.build_dictionary(least, range, limit)) {
            pages.write_coded(
                self.entries.len(),
                |page| plain(&self.entries, size, page),
                &self.codes,
            )?;
        } else if delta_bits.is_some() {
            pages.write_values(
                Encoding::DELTA_BINARY_PACKED,
                count * other_bits / 8,
                |range, page| delta(page, &self.values[range]),
            )?;
        } else {
            pages.write_values(Encoding::PLAIN, count * size, |range, page| {
                plain(&self.values[range], size, page)
            })?;
        }
        Ok(bounds)
    }

    /// The bits that a delta needs, from a few runs spread over the column.
    fn sample_delta_bits(&self) -> usize {
        let runs = self
            .values
            .chunks(33)
            .step_by(self.values.len().div_ceil(33 * 8))
            .filter(|run| run.len() > 1);
        let widths = runs.map(|run| {
            let deltas = || run.windows(2).map(|pair| pair[1] - pair[0]);
            width_of((deltas().max().unwrap_or(0) - deltas().min().unwrap_or(0)) as u64)
        });
        let (bits, count) = widths.fold((0, 0), |(bits, count), width| (bits + width, count + 1));
        bits.div_ceil(count)
    }

    /// Gives up, with false, past `limit` entries.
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
        let mut add = |value: i64, seen: usize| {
            // So many values with hardly a repeat will not fit.
            let is_hopeless = entries.len() == 1024 && seen < 1024 + 1024 * 1024 / 4 / limit;
            (entries.len() < limit && !is_hopeless).then(|| {
                entries.push(value);
                entries.len() as u16 - 1
            })
        };
        if range < DENSE_RANGE.min(16 * values.len() as u64) {
            dense.clear();
            dense.resize(range as usize + 1, NO_CODE);
            for (seen, (value, code)) in values.iter().zip(codes).enumerate() {
                let slot = &mut dense[(value - least) as usize];
                if *slot == NO_CODE {
                    let Some(added) = add(*value, seen) else {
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
                    let Some(added) = add(*value, seen) else {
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

/// Four running pairs, so that the comparisons do not wait for each other.
fn bounds_of(values: &[i64]) -> (i64, i64) {
    let (mut least, mut greatest) = ([values[0]; 4], [values[0]; 4]);
    let (quads, rest) = values.as_chunks::<4>();
    for quad in quads {
        for lane in 0..4 {
            least[lane] = least[lane].min(quad[lane]);
            greatest[lane] = greatest[lane].max(quad[lane]);
        }
    }
    let all = least.iter().chain(&greatest).chain(rest);
    all.fold((values[0], values[0]), |(least, greatest), value| {
        (least.min(*value), greatest.max(*value))
    })
}
