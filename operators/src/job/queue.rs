//! Hands a process's splits to its workers, and gives each split its epoch.
//!
//! An epoch is a run of consecutive splits. Every process works out the same cuts: those by size from the plan
//! alone, and those by time from process 0, which puts them beyond every split that has been taken.

use std::collections::VecDeque;
use std::ops::Range;

use tideload_planner::LoadPlan;

use crate::Epoch;

pub(super) struct SplitQueue {
    /// The splits that this process has left, in order.
    left: VecDeque<usize>,
    /// Of all its splits.
    pub total_bytes: u64,
    is_paused: bool,
    /// Splits before this one have their epochs.
    decided: usize,
    /// The first split of each epoch but the first.
    cuts: Vec<usize>,
    /// In the last epoch so far, if it has a split.
    bytes: Option<u64>,
}

impl SplitQueue {
    pub(super) fn new(plan: &LoadPlan, process: usize) -> Self {
        let first = plan.start.split;
        let left: VecDeque<_> = (first..plan.splits.len())
            .filter(|split| plan.splits[*split].process == process)
            .collect();
        let total_bytes = left.iter().map(|split| plan.split_bytes(*split)).sum();
        Self {
            left,
            total_bytes,
            is_paused: false,
            decided: first,
            cuts: Vec::new(),
            bytes: None,
        }
    }

    fn decide_before(&mut self, plan: &LoadPlan, end: usize) {
        for split in self.decided..end {
            if self
                .bytes
                .zip(plan.settings.epoch_bytes)
                .is_some_and(|(bytes, limit)| bytes >= limit)
            {
                self.cuts.push(split);
                self.bytes = None;
            }
            *self.bytes.get_or_insert(0) += plan.split_bytes(split);
        }
        self.decided = self.decided.max(end);
    }

    fn epoch_of(&self, split: usize) -> Epoch {
        self.cuts.partition_point(|cut| *cut <= split) as Epoch
    }

    pub(super) fn next_epoch(&self, wanted: &Range<usize>) -> Option<Epoch> {
        self.left
            .front()
            .filter(|next| **next < wanted.end && !wanted.is_empty())
            .map(|next| self.epoch_of(*next))
    }

    pub(super) fn claim(
        &mut self,
        plan: &LoadPlan,
        wanted: &Range<usize>,
    ) -> Option<(usize, Epoch)> {
        self.next_epoch(wanted).filter(|_| !self.is_paused)?;
        self.left
            .drain(..self.left.partition_point(|split| *split < wanted.start));
        let split = self.left.pop_front_if(|split| wanted.contains(split))?;
        self.decide_before(plan, split + 1);
        Some((split, self.epoch_of(split)))
    }

    /// Returns the first split that may still start an epoch.
    pub(super) fn pause(&mut self) -> usize {
        self.is_paused = true;
        self.decided
    }

    pub(super) fn cut(&mut self, plan: &LoadPlan, split: usize) {
        self.decide_before(plan, split);
        self.cuts.extend(self.bytes.take().map(|_| split));
        self.is_paused = false;
    }
}
