//! The fate of each row of a batch. The first verdict on a row stands.

use std::collections::BTreeMap;

use arrow::array::{ArrayRef, BooleanArray};
use tideload_formats::convert::{Zone, to_text};
use tideload_formats::{Decoded, Origin, abridge, count_lines};

use crate::{MAX_REJECTS, Reject, Tally};

/// How much of a rejected row is kept.
const RAW_BYTES: usize = 4096;

pub(super) struct Verdicts {
    rows: usize,
    /// Empty while every row is kept.
    is_dropped: Vec<bool>,
    unselected: u64,
    filtered: u64,
    /// The column and the reason, for the first rejected rows.
    reasons: BTreeMap<usize, (Option<String>, String)>,
}

/// A value as text, unless it is NULL.
pub(super) fn show(array: &ArrayRef, row: usize, zone: Zone) -> Option<String> {
    to_text(&array.slice(row, 1), zone).ok()?.pop()?
}

impl Verdicts {
    pub(super) fn new(rows: usize) -> Self {
        Self {
            rows,
            is_dropped: Vec::new(),
            unselected: 0,
            filtered: 0,
            reasons: BTreeMap::new(),
        }
    }

    pub(super) fn rows(&self) -> usize {
        self.rows
    }

    pub(super) fn is_kept(&self, row: usize) -> bool {
        self.is_dropped.get(row) != Some(&true)
    }

    /// `None` if all are.
    pub(super) fn kept(&self) -> Option<BooleanArray> {
        (!self.is_dropped.is_empty()).then(|| {
            self.is_dropped
                .iter()
                .map(|is_dropped| !is_dropped)
                .collect::<Vec<_>>()
                .into()
        })
    }

    /// Returns whether the row was still kept.
    fn drop_row(&mut self, row: usize) -> bool {
        self.is_dropped.resize(self.rows, false);
        !std::mem::replace(&mut self.is_dropped[row], true)
    }

    pub(super) fn unselect(&mut self, row: usize) {
        self.unselected += u64::from(self.drop_row(row));
    }

    pub(super) fn reject(
        &mut self,
        row: usize,
        column: Option<&str>,
        reason: impl FnOnce() -> String,
    ) {
        if !self.drop_row(row) {
            return;
        }
        self.filtered += 1;
        if self.reasons.len() < MAX_REJECTS
            || self
                .reasons
                .last_key_value()
                .is_some_and(|(last, _)| row < *last)
        {
            self.reasons
                .insert(row, (column.map(str::to_owned), reason()));
        }
        if self.reasons.len() > MAX_REJECTS {
            self.reasons.pop_last();
        }
    }

    /// Counts the batch, and returns the number of its bad rows.
    pub(super) fn settle(
        self,
        input: usize,
        decoded: Decoded,
        zone: Zone,
        tally: &mut Tally,
    ) -> u64 {
        let filtered = self.filtered + decoded.broken.len() as u64;
        tally.loaded += self.rows as u64 - self.filtered - self.unselected;
        tally.filtered += filtered;
        tally.unselected += self.unselected + decoded.skipped_rows;
        decoded
            .notes
            .into_iter()
            .for_each(|note| tally.note(note, input));
        let before = match &decoded.origin {
            Origin::Text { lines_before, .. } => *lines_before,
            Origin::Rows(positions) => positions.rows_before,
        };
        if filtered == 0
            || tally
                .rejects
                .get(MAX_REJECTS - 1)
                .is_some_and(|last| (last.input, last.line) <= (input, before))
        {
            return filtered;
        }
        let rejects = match &decoded.origin {
            Origin::Text {
                bytes,
                rows,
                terminator,
                ..
            } => {
                let broken = decoded
                    .broken
                    .into_iter()
                    .take(MAX_REJECTS)
                    .map(|record| (record.span, (None, record.reason)));
                let mut found: Vec<_> = self
                    .reasons
                    .into_iter()
                    .map(|(row, why)| (rows[row].clone(), why))
                    .chain(broken)
                    .collect();
                found.sort_by_key(|(span, _)| span.start);
                let (mut line, mut counted) = (before + 1, 0);
                let place = |(span, (column, reason)): (std::ops::Range<u32>, _)| {
                    let (start, end) = (span.start as usize, span.end as usize);
                    line += count_lines(
                        &bytes[std::mem::replace(&mut counted, start)..start],
                        terminator,
                    );
                    let raw = String::from_utf8_lossy(&bytes[start..end.min(start + RAW_BYTES)]);
                    Reject {
                        input,
                        line,
                        is_text: true,
                        column,
                        reason,
                        raw: raw.trim_end_matches(['\r', '\n']).to_owned(),
                    }
                };
                found.into_iter().map(place).collect()
            }
            Origin::Rows(positions) => {
                let place = |(row, (column, reason)): (usize, _)| {
                    let values = decoded.columns.iter().map(|converted| {
                        let changed = converted
                            .issues
                            .iter()
                            .find(|issue| issue.row == row)
                            .map(|issue| issue.value.clone());
                        changed
                            .or_else(|| show(&converted.array, row, zone))
                            .map_or("NULL".into(), |text| abridge(text.as_bytes()))
                    });
                    let mut raw = values.collect::<Vec<_>>().join(", ");
                    raw.truncate(raw.floor_char_boundary(RAW_BYTES));
                    Reject {
                        input,
                        line: positions.of(row) + 1,
                        is_text: false,
                        column,
                        reason,
                        raw,
                    }
                };
                self.reasons.into_iter().map(place).collect()
            }
        };
        tally.add_rejects(rejects);
        filtered
    }
}
