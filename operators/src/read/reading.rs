//! One split at its reader: the batches that have been decoded of it, and whether its start is confirmed.

use std::collections::VecDeque;
use std::sync::Arc;

use tideload_base::{Error, Result, SourceFile};
use tideload_formats::{Decoded, Origin, SplitBounds, SplitReader};
use tideload_planner::{Position, Split};

use crate::Epoch;
use crate::messages::{Outlook, Parsed};

pub(super) struct Reading {
    pub split: Split,
    pub epoch: Epoch,
    pub outlook: Outlook,
    /// `None` for an input that is no file.
    pub file: Option<Arc<dyn SourceFile>>,
    /// Where its first record starts, once `enumerate` has said so.
    pub start: Option<Position>,
    pub pass: Pass,
}

/// One go through a split. After a wrong guess there is a second.
#[derive(Default)]
pub(super) struct Pass {
    pub reader: Option<SplitReader>,
    /// Whether it began without knowing the split's start, and has not been checked against it since.
    pub is_guess: bool,
    /// Where it found its first record.
    pub began_at: Option<u64>,
    pub rows: u64,
    batches: VecDeque<Parsed>,
    /// The memory of the batches that have come since there were last none.
    waiting_bytes: usize,
    /// How it ended, if it has.
    pub end: Option<Result<SplitBounds>>,
}

/// How far a split has come.
pub(super) enum Standing {
    /// It has more to decode or to give, or waits for its start.
    Open,
    /// All its batches have left. The next split starts here.
    Finished(Position),
    Failed(Error),
}

impl Reading {
    pub(super) fn is_unread(&self) -> bool {
        self.pass.end.is_none()
    }

    pub(super) fn is_confirmed(&self) -> bool {
        self.start.is_some() && !self.pass.is_guess
    }

    pub(super) fn has_ready_batch(&self) -> bool {
        self.is_confirmed() && !self.pass.batches.is_empty()
    }

    /// The memory of the batches that have not been given.
    pub(super) fn waiting_bytes(&self) -> usize {
        self.pass.waiting_bytes
    }

    /// Holds the pass against the split's true start, if that is known, and throws away one that began elsewhere.
    pub(super) fn check_guess(&mut self) {
        let Some(start) = self.start else { return };
        if start.offset >= self.split.range.end {
            // A record of an earlier split reaches over this whole one.
            let empty = SplitBounds {
                start: start.offset,
                end: start.offset,
                lines: 0,
            };
            self.pass = Pass {
                end: Some(Ok(empty)),
                ..Pass::default()
            };
        } else if self.pass.is_guess && self.pass.began_at != Some(start.offset) {
            self.pass = Pass::default();
        }
        self.pass.is_guess = false;
    }

    pub(super) fn push(&mut self, decoded: Decoded) {
        let rows_before = self.pass.rows;
        self.pass.rows += decoded.rows as u64;
        self.pass.waiting_bytes += decoded.memory_bytes();
        self.pass.batches.push_back(Parsed {
            split: self.split.clone(),
            rows_before,
            decoded,
            outlook: self.outlook,
        });
    }

    /// The next batch, if the start is confirmed. Its lines now count from the start of the file.
    pub(super) fn pop(&mut self) -> Option<Parsed> {
        if !self.is_confirmed() {
            return None;
        }
        let mut parsed = self.pass.batches.pop_front()?;
        if self.pass.batches.is_empty() {
            self.pass.waiting_bytes = 0;
        }
        if let Origin::Text { lines_before, .. } = &mut parsed.decoded.origin {
            *lines_before += self.start?.lines;
        }
        Some(parsed)
    }

    pub(super) fn standing(&self) -> Standing {
        let is_settled = self.is_confirmed() && self.pass.batches.is_empty();
        match (&self.pass.end, self.start) {
            (Some(Ok(bounds)), Some(start)) if is_settled => Standing::Finished(Position {
                split: self.split.number + 1,
                offset: bounds.end,
                lines: start.lines + bounds.lines,
            }),
            // A wrong guess can make a sound file look broken, but it cannot make a store fail.
            (Some(Err(error)), _)
                if is_settled || error.kind != tideload_base::ErrorKind::Source =>
            {
                Standing::Failed(error.clone())
            }
            _ => Standing::Open,
        }
    }
}
