//! Confirms where the splits of a text file start. A reader in the middle of a file can only guess, since a line
//! break may lie inside quotes; the split before it knows. Line numbers come down the same chain.

use std::collections::HashMap;

use tideload_formats::SplitBounds;
use tideload_planner::{LoadPlan, Position};

#[derive(Default)]
pub(super) struct Chain {
    /// For each input: the start of the first split whose end is not known.
    cursors: HashMap<usize, Position>,
    read: HashMap<usize, SplitBounds>,
}

impl Chain {
    /// Also returns the starts that follow from a plan that begins in the middle of a file.
    pub(super) fn new(plan: &LoadPlan) -> (Self, Vec<Position>) {
        let mut chain = Self::default();
        let Some(split) = plan
            .splits
            .get(plan.start.split)
            .filter(|split| split.range.start > 0)
        else {
            return (chain, Vec::new());
        };
        chain.cursors.insert(split.input, plan.start);
        let starts = [plan.start]
            .into_iter()
            .chain(chain.advance(plan, split.input))
            .collect();
        (chain, starts)
    }

    /// Returns the starts that are now known.
    pub(super) fn record(
        &mut self,
        plan: &LoadPlan,
        split: usize,
        bounds: SplitBounds,
    ) -> Vec<Position> {
        let input = plan.splits[split].input;
        if plan.splits[split].range.start == 0 {
            self.cursors.insert(
                input,
                Position {
                    split,
                    offset: 0,
                    lines: 0,
                },
            );
        }
        self.read.insert(split, bounds);
        self.advance(plan, input)
    }

    fn advance(&mut self, plan: &LoadPlan, input: usize) -> Vec<Position> {
        let mut starts = Vec::new();
        while let Some(cursor) = self.cursors.get_mut(&input) {
            if plan
                .splits
                .get(cursor.split + 1)
                .is_none_or(|next| next.input != input)
            {
                self.cursors.remove(&input);
                break;
            }
            match self.read.remove(&cursor.split) {
                // The record before reaches over the whole split.
                _ if cursor.offset >= plan.splits[cursor.split].range.end => {}
                Some(bounds) if bounds.start == cursor.offset => {
                    (cursor.offset, cursor.lines) = (bounds.end, cursor.lines + bounds.lines);
                }
                // It is not read yet, or its reader guessed wrong and will read it again.
                _ => break,
            }
            cursor.split += 1;
            starts.push(*cursor);
        }
        starts
    }
}
