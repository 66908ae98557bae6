//! The splits that have been cut and not finished, and where each truly starts.
//!
//! A reader in the middle of a file of text can only guess where its first record starts, since a line break may lie
//! inside quotes. The split before it knows, once its own start is known. Line numbers come down the same chain.

use std::collections::BTreeMap;
use std::ops::Range;

use tideload_formats::SplitBounds;
use tideload_planner::{LoadPlan, Position, Split};

use crate::Epoch;

pub(super) struct Chain {
    splits: BTreeMap<usize, OpenSplit>,
    /// The start of the split that is cut next, if that is known already.
    next_start: Option<Position>,
}

pub(super) struct OpenSplit {
    pub split: Split,
    pub epoch: Epoch,
    /// The worker that it was dealt to.
    pub reader: Option<usize>,
    pub start: Option<Position>,
    /// Where its reader last found its records.
    bounds: Option<SplitBounds>,
    /// Whether the split after it waits to hear where it ends.
    is_awaited: bool,
}

/// A start that a reader is waiting for.
pub(super) struct Confirmed {
    pub reader: usize,
    pub epoch: Epoch,
    pub start: Position,
}

impl OpenSplit {
    /// The start of the split after it, if that follows from what is known.
    fn end(&self) -> Option<Position> {
        let start = self.start?;
        let split = self.split.number + 1;
        // The record before may reach over this whole split.
        if start.offset >= self.split.range.end {
            return Some(Position { split, ..start });
        }
        // A reader that began elsewhere guessed wrong, and will read the split again.
        let bounds = self.bounds.filter(|bounds| bounds.start == start.offset)?;
        Some(Position {
            split,
            offset: bounds.end,
            lines: start.lines + bounds.lines,
        })
    }
}

impl Chain {
    pub(super) fn new(plan: &LoadPlan) -> Self {
        Self {
            splits: BTreeMap::new(),
            next_start: Some(plan.scan.start),
        }
    }

    /// Adds the split that follows the last one.
    pub(super) fn push(&mut self, split: Split, epoch: Epoch, is_chained: bool) {
        let mut start = self.next_start.take();
        if !is_chained || split.range.start == 0 {
            start = Some(Position {
                split: split.number,
                offset: split.range.start,
                lines: 0,
            });
        }
        let is_awaited = is_chained && !split.is_last_of_input();
        let open = OpenSplit {
            split,
            epoch,
            reader: None,
            start,
            bounds: None,
            is_awaited,
        };
        self.next_start = open.end();
        self.splits.insert(open.split.number, open);
    }

    pub(super) fn get(&mut self, number: usize) -> Option<&mut OpenSplit> {
        self.splits.get_mut(&number)
    }

    /// Takes in where a reader found the records of a split. Returns the starts that now follow.
    pub(super) fn record(&mut self, number: usize, bounds: SplitBounds) -> Vec<Confirmed> {
        let mut confirmed = Vec::new();
        let Some(mut open) = self.splits.get_mut(&number) else {
            return confirmed;
        };
        open.bounds = Some(bounds);
        while open.is_awaited
            && let Some(start) = open.end()
        {
            open.is_awaited = false;
            let Some(next) = self.splits.get_mut(&start.split) else {
                self.next_start = Some(start);
                break;
            };
            if next.start.replace(start).is_none()
                && let Some(reader) = next.reader
            {
                confirmed.push(Confirmed {
                    reader,
                    epoch: next.epoch,
                    start,
                });
            }
            open = next;
        }
        confirmed
    }

    pub(super) fn finish(&mut self, number: usize) {
        self.splits.remove(&number);
    }

    pub(super) fn keep_only(&mut self, wanted: &Range<usize>) {
        self.splits.retain(|number, _| wanted.contains(number));
    }

    pub(super) fn first_epoch(&self) -> Option<Epoch> {
        self.splits.first_key_value().map(|(_, open)| open.epoch)
    }
}
