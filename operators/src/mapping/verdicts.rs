//! Records which rows of a batch are dropped, and why. The first verdict on a row stands.

use std::collections::BTreeMap;
use std::ops::Range;

use arrow::array::{ArrayRef, BooleanArray};
use tideload_formats::convert::{Issue, Zone, to_text};
use tideload_formats::{BrokenRecord, Decoded, Origin, ReadSpec, count_lines};

use super::rejects::{Kept, raw_record, raw_row};
use crate::{MAX_REJECTS, Reject, Tally};

/// The values that conversion changed, and the column that they are counted under.
pub(super) struct ColumnIssues<'a> {
    /// The name of the column.
    pub column: &'a str,
    /// The changed values, each with its row.
    pub issues: Vec<Issue>,
}

/// Why a row was rejected.
struct Fault {
    column: Option<String>,
    reason: String,
}

/// A rejected record of a text file.
struct BadRecord {
    /// Where the record lies in the batch's bytes.
    span: Range<u32>,
    fault: Fault,
}

/// The verdicts on the rows of one batch.
pub(super) struct Verdicts {
    rows: usize,
    /// This stays empty for as long as every row is kept.
    is_dropped: Vec<bool>,
    /// The number of rows that a filter dropped.
    unselected: u64,
    /// The number of rows that were rejected.
    filtered: u64,
    /// The faults of the first rejected rows, by row.
    faults: BTreeMap<usize, Fault>,
    /// How many bad rows are described, and how fully.
    kept: Kept,
}

/// Returns a value as text, or `None` if it is NULL.
pub(super) fn show(array: &ArrayRef, row: usize, zone: Zone) -> Option<String> {
    to_text(&array.slice(row, 1), zone).ok()?.pop()?
}

impl Verdicts {
    pub(super) fn new(rows: usize, kept: Kept) -> Self {
        Self {
            kept,
            rows,
            is_dropped: Vec::new(),
            unselected: 0,
            filtered: 0,
            faults: BTreeMap::new(),
        }
    }

    pub(super) fn rows(&self) -> usize {
        self.rows
    }

    pub(super) fn is_kept(&self, row: usize) -> bool {
        self.is_dropped.get(row) != Some(&true)
    }

    /// Returns whether each row is kept, or `None` if all are.
    pub(super) fn kept(&self) -> Option<BooleanArray> {
        if self.is_dropped.is_empty() {
            return None;
        }
        let is_kept: Vec<bool> = self.is_dropped.iter().map(|dropped| !dropped).collect();
        Some(is_kept.into())
    }

    /// Drops a row, and returns whether it was kept until now.
    fn drop_row(&mut self, row: usize) -> bool {
        self.is_dropped.resize(self.rows, false);
        let was_kept = !self.is_dropped[row];
        self.is_dropped[row] = true;
        was_kept
    }

    /// Drops a row that a filter did not select.
    pub(super) fn unselect(&mut self, row: usize) {
        if self.drop_row(row) {
            self.unselected += 1;
        }
    }

    /// Drops a bad row. `reason` is called only if the row may be among those that are reported.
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
        if self.faults.len() >= self.kept.most_rows()
            && let Some((last, _)) = self.faults.last_key_value()
            && row > *last
        {
            return;
        }
        let fault = Fault {
            column: column.map(str::to_owned),
            reason: reason(),
        };
        self.faults.insert(row, fault);
        if self.faults.len() > self.kept.most_rows() {
            self.faults.pop_last();
        }
    }

    /// Counts the batch, and returns the bad rows that are worth describing.
    pub(super) fn settle(
        self,
        input: usize,
        decoded: Decoded,
        spec: &ReadSpec,
        tally: &mut Tally,
    ) -> Vec<Reject> {
        let kept = self.kept;
        let filtered = self.filtered + decoded.broken.len() as u64;
        tally.loaded += self.rows as u64 - self.filtered - self.unselected;
        tally.filtered += filtered;
        tally.unselected += self.unselected + decoded.skipped_rows;
        tally.blank_rows += decoded.blank_rows;
        for note in decoded.notes {
            match &decoded.member {
                Some(member) => tally.note(format!("{member}: {note}"), input),
                None => tally.note(note, input),
            }
        }
        let lines_before = match &decoded.origin {
            Origin::Text { lines_before, .. } => *lines_before,
            Origin::Rows(positions) => positions.rows_before,
        };
        if filtered == 0 || (kept == Kept::Samples && is_full_before(tally, input, lines_before)) {
            return Vec::new();
        }
        let mut rejects = Vec::new();
        match &decoded.origin {
            Origin::Text {
                bytes,
                rows,
                terminator,
                ..
            } => {
                let mut line = lines_before + 1;
                let mut counted = 0;
                for record in self.bad_records(rows, decoded.broken) {
                    let start = record.span.start as usize;
                    line += count_lines(&bytes[counted..start], terminator);
                    counted = start;
                    rejects.push(Reject {
                        input,
                        member: decoded.member.clone(),
                        line,
                        is_text: true,
                        column: record.fault.column,
                        reason: record.fault.reason,
                        raw: raw_record(&bytes[start..record.span.end as usize], terminator, kept),
                    });
                }
            }
            Origin::Rows(positions) => {
                for (row, fault) in self.faults {
                    rejects.push(Reject {
                        input,
                        member: decoded.member.clone(),
                        line: positions.of(row) + 1,
                        is_text: false,
                        column: fault.column,
                        reason: fault.reason,
                        raw: raw_row(&decoded.columns, spec, row, kept),
                    });
                }
            }
        }
        rejects
    }

    /// Returns the rejected rows and the records that could not be decoded, in the file's order.
    /// `spans` says where each row lies.
    fn bad_records(self, spans: &[Range<u32>], broken: Vec<BrokenRecord>) -> Vec<BadRecord> {
        let mut records = Vec::new();
        for (row, fault) in self.faults {
            let span = spans[row].clone();
            records.push(BadRecord { span, fault });
        }
        for record in broken.into_iter().take(self.kept.most_rows()) {
            records.push(BadRecord {
                span: record.span,
                fault: Fault {
                    column: None,
                    reason: record.reason,
                },
            });
        }
        records.sort_by_key(|record| record.span.start);
        records
    }
}

/// Returns whether the tally already has all the rejects that it keeps, from up to this line.
fn is_full_before(tally: &Tally, input: usize, line: u64) -> bool {
    match tally.rejects.get(MAX_REJECTS - 1) {
        Some(last) => (last.input, last.line) <= (input, line),
        None => false,
    }
}
