//! Hands a process's splits to its workers, and gives each split its epoch.
//!
//! An epoch is a run of consecutive splits. Every process works out the same cuts: those by size from the plan
//! alone, and those by time from process 0, which puts them beyond every split that has been taken.

use std::ops::Range;

use tideload_planner::LoadPlan;

use crate::Epoch;

pub(super) struct SplitQueue {
    /// The next split of this process.
    next: usize,
    stride: usize,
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
        let next = (first..first + plan.scanners).find(|split| split % plan.scanners == process).unwrap_or(usize::MAX);
        Self { next, stride: plan.scanners, is_paused: false, decided: first, cuts: Vec::new(), bytes: None }
    }

    fn decide_before(&mut self, plan: &LoadPlan, end: usize) {
        for split in self.decided..end {
            if self.bytes.zip(plan.settings.epoch_bytes).is_some_and(|(bytes, limit)| bytes >= limit) {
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
        (self.next < wanted.end && !wanted.is_empty()).then(|| self.epoch_of(self.next))
    }

    pub(super) fn claim(&mut self, plan: &LoadPlan, wanted: &Range<usize>) -> Option<(usize, Epoch)> {
        self.next_epoch(wanted).filter(|_| !self.is_paused)?;
        self.next += wanted.start.saturating_sub(self.next).next_multiple_of(self.stride);
        let split = Some(self.next).filter(|split| wanted.contains(split))?;
        self.next += self.stride;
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
